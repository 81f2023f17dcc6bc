"""Failed, interrupted and resumed jobs."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from batch_helpers import count_summaries, parse_statuses, save_photographs
from helpers import COLORS, SAMPLES, limit_file_size, make_rectangle_labels, posix_only, read_files, save_image
from processes import BIN, start_process, wait_until


@posix_only
@pytest.mark.parametrize("jobs", [1, 2])
def test_batch_continues_after_corrupt_image(cli, jobs):
    save_image("in/a.png")
    Path("in/b\n\x1b.png").write_text("corrupt")
    save_image("in/c.png")
    process = cli("meanshift", "in", "-q", "--json", "-j", jobs, status=1)
    expected = [("in/a.png", "done"), ("in/b\n\x1b.png", "failed"), ("in/c.png", "done")]
    assert list(parse_statuses(process.stdout).items()) == expected
    assert process.errors.splitlines()[1:] == ["segtool: 1 of 3 images failed:", r"  in/b\n\x1b.png"]
    assert len(read_files("segmented")) == 6


def test_resume_skips_only_up_to_date_images(cli):
    def resume_batch(*arguments):
        """Return the names of the images that were segmented again."""
        statuses = parse_statuses(cli("meanshift", "in", "--resume", "--json", *arguments).stdout)
        return {Path(path).stem for path, status in statuses.items() if status == "done"}

    for path in ("in/a.png", "in/b.png", "mask.png"):
        save_image(path)
    assert resume_batch() == {"a", "b"}
    assert resume_batch() == set()

    save_image("in/a.png", COLORS[3 - make_rectangle_labels()])
    assert resume_batch() == {"a"}

    Path("segmented/b.meanshift.labels.png").unlink()
    assert resume_batch() == {"b"}

    cli("meanshift", "in/a.png", "--segments", "2", "--write", "color")
    assert resume_batch() == {"a"}

    summary_path = Path("segmented/b.meanshift.json")
    summary = json.loads(summary_path.read_text()) | {"version": "0.0.0"}
    del summary["manifest"], summary["checksum"]  # Earlier releases did not write these keys.
    summary_path.write_text(json.dumps(summary))
    assert resume_batch() == {"b"}

    for arguments in (("--bandwidth", "5"), ("--write", "json,overlay"), ("--mask", "mask.png")):
        assert resume_batch(*arguments) == {"a", "b"}
        assert resume_batch(*arguments) == set()

    save_image("mask.png", make_rectangle_labels() > 0)
    assert resume_batch("--mask", "mask.png") == {"a", "b"}


@posix_only
def test_job_keeps_earlier_outputs_when_disk_is_full(cli):
    cli("meanshift", SAMPLES / "coffee.png", "--segments", "2")
    before = read_files("segmented")
    # The images fit within this limit and the summary does not, so only the last write fails.
    process = cli("meanshift", SAMPLES / "coffee.png", "--no-merge", preexec_fn=limit_file_size(200_000), status=1)
    assert "cannot write segmented/coffee.meanshift.json" in process.errors
    assert read_files("segmented") == before


@posix_only
@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize(("signal_name", "expected_status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_resume_completes_interrupted_run(cli, jobs, signal_name, expected_status):
    save_photographs(30)
    with start_process(BIN / "segtool", "meanshift", "in", "-j", jobs) as process:
        wait_until(lambda: count_summaries() > 0)
        os.killpg(process.pid, signal.Signals[signal_name])
        assert process.wait(30) == expected_status
    if signal_name == "SIGINT":
        assert list(Path("segmented").glob(".*")) == []
    statuses = parse_statuses(cli("meanshift", "in", "--resume", "--json").stdout)
    assert set(statuses.values()) == {"skipped", "done"}
    cli("meanshift", "in", "-o", "uninterrupted")
    assert read_files("uninterrupted").items() <= read_files("segmented").items()


@posix_only
def test_documented_makefile_rebuilds_only_stale_targets(cli):
    def run_make(expected_status=0):
        """Return the names of the images for which the recipe ran."""
        environment = {"PATH": f"{BIN}:{os.environ['PATH']}"}
        process = subprocess.run(["make", "-j2"], env=environment, capture_output=True, text=True)
        assert process.returncode == expected_status, process.stderr
        return sorted(re.findall(r"photos/(\w+)\.jpg", process.stdout))

    manual = (SAMPLES.parent / "docs" / "batches.md").read_text()
    Path("Makefile").write_text(re.search(r"(?s)```make\n(.*?)```", manual)[1])
    save_image("photos/a.jpg")
    save_image("photos/b.jpg")
    assert run_make() == ["a", "b"]
    assert run_make() == []

    time.sleep(0.05)  # The new modification time must be later than that of the outputs.
    Path("photos/a.jpg").touch()
    assert run_make() == ["a"]
    assert run_make() == []

    Path("segmented/b.meanshift.labels.png").unlink()
    assert run_make() == ["b"]
    assert run_make() == []

    Path("photos/c.jpg").write_text("corrupt")
    assert run_make(expected_status=2) == ["c"]
    assert len(read_files("segmented")) == 6
