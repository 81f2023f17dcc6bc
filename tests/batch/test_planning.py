"""The checks that precede a run, and --dry-run."""

from pathlib import Path

import pytest
from helpers import posix_only, read_files, save_image


@posix_only
@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("a.png a.jpg", "a.png and a.jpg"),
        ("a.png missing.png", "missing.png"),
        ("a.png *.gif", "*.gif"),
        ("a.png -o a.png", "also an input"),
        ("link.png -o a.png", "also an input"),
        ("a.jpg --mask a.png -o a.png", "also an input"),
        ("a.png -o mine.png", "mine.json"),
        ("a.png a.jpg -o x.png", "one input"),
        ("a.png -o mine.json/below", "not a directory"),
    ],
)
def test_plan_rejects_invalid_run_without_writing(cli, arguments, expected_text):
    save_image("a.png")
    save_image("a.jpg")
    Path("link.png").symlink_to("a.png")
    Path("mine.json").write_text('{"schema": 1}')
    before = read_files(".")
    assert expected_text in cli("meanshift", *arguments.split(), status=2).errors
    assert read_files(".") == before


def test_dry_run_prints_plan_without_writing(cli):
    plan = cli("ncut", save_image("a.png"), "-n").stdout.decode()
    assert str(Path("segmented/a.ncut.labels.png")) in plan
    assert list(read_files(".")) == ["a.png"]
