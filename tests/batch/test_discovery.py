"""The expansion of directories and globs to image files."""

import os
import sys
from pathlib import Path

import click
import pytest
from batch_helpers import parse_statuses
from helpers import posix_only, read_files, save_image

from segtool.cli import _run_command


def test_scan_mirrors_subdirectories(cli):
    for name in ("in/a.PNG", "in/sub [1]/é b.jpg", "in/sub [1]/deep/-c.png", "in/.hidden.png", "in/.cache/d.png"):
        save_image(name)
    Path("in/notes.txt").write_text("not an image")
    arguments_to_names = {
        ("in",): {"a"},
        ("-r", "in"): {"a", "sub [1]/é b", "sub [1]/deep/-c"},
        ("in/**/*.png",): {"sub [1]/deep/-c"},
        ("in/**",): {"a", "sub [1]/é b", "sub [1]/deep/-c"},
        ("in/sub [1]/*/*",): {"deep/-c"},
        ("in/sub [1]/é b.jpg", "./in/sub [1]/é b.jpg"): {"é b"},
    }
    for index, (arguments, expected_names) in enumerate(arguments_to_names.items()):
        cli("kmeans", *arguments, "-o", f"out{index}", "--write", "json")
        assert set(read_files(f"out{index}")) == {f"{name}.kmeans.json" for name in expected_names}


@posix_only
def test_glob_follows_symlinks_without_cycles(cli):
    for path in ("p/a.png", "p/real/b.png", "elsewhere/c.png", "sibling.png"):
        save_image(path)
    link_to_target = {
        "p/self": ".",
        "p/up": "..",
        "p/real/back": "..",
        "p/alias": "real",
        "p/out": "../elsewhere",
        "elsewhere/in": "../p",
        "p/loop": "loop",
    }
    for link, target in link_to_target.items():
        Path(link).symlink_to(target)
    for pattern in ("p/**/*.png", "p/**", "p/**/**/*.png"):
        statuses = parse_statuses(cli("kmeans", pattern, "-n", "--json").stdout)
        assert set(statuses) == {"p/a.png", "p/real/b.png", "p/out/c.png"}


def test_scan_includes_user_file_named_like_output(cli):
    user_files = {save_image("in/fig.kmeans.png"), save_image("in/x.meanshift.overlay.png"), save_image("in/a.png")}
    cli("ncut", "in/a.png", "-o", "in", "--write", "color,labels,overlay", "--label-format", "npy")
    assert set(parse_statuses(cli("meanshift", "in", "-n", "--json").stdout)) == user_files


@posix_only
@pytest.mark.parametrize("text", ["[" * 200_000, '{"method": []}', "null"], ids=["deep", "wrong type", "null"])
def test_scan_ignores_unrelated_json(cli, text):
    save_image("in/a.png")
    Path("in/a.json").write_text(text)
    save_image("in/b.png")
    os.mkfifo("in/b.json")
    assert parse_statuses(cli("kmeans", "in", "--json").stdout) == {"in/a.png": "done", "in/b.png": "done"}


def test_scan_skips_outputs_of_earlier_runs(cli):
    save_image("a.jpg")
    save_image("-b.png")
    cli("meanshift", "a.jpg", "-o", "a.png", "--write", "color,labels,json,overlay")
    cli("ncut", "-o", ".", "--", "-b.png")
    assert set(parse_statuses(cli("meanshift", "-r", ".", "--json").stdout)) == {"./-b.png", "./a.jpg"}
    assert set(parse_statuses(cli("meanshift", "**/*.png", "--json").stdout)) == {"-b.png"}


def test_glob_is_not_expanded_by_click_on_windows(tmp_path, monkeypatch, capfd):
    class WindowsOsModule:
        name = "nt"

        def __getattr__(self, name):
            return getattr(os, name)

    monkeypatch.chdir(tmp_path)
    save_image("in/sub/a.png")
    monkeypatch.setattr(click.core, "os", WindowsOsModule())
    monkeypatch.setattr(sys, "argv", ["segtool", "kmeans", "in/**/*.png", "-n"])
    assert _run_command() == 0
    assert os.path.join("segmented", "sub", "a.kmeans.png") in capfd.readouterr().out
