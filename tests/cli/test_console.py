"""Standard streams and progress bars."""

import os
import subprocess
import sys

import pytest
from helpers import SAMPLES, limit_file_size, posix_only, read_files, save_image
from processes import BIN

PROGRESS_BAR_PROGRAM = """
import multiprocessing, os
from segtool.cli.reporter import create_progress_bar

multiprocessing.set_start_method("spawn")
create_progress_bar(total=1)
os._exit(0)
"""


@posix_only
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("arguments", ["-o - --write overlay", "--dry-run"])
def test_write_stdout_fails_on_partial_write(tmp_path, arguments, unbuffered):
    with (tmp_path / "out").open("wb") as output:
        process = subprocess.run(
            [sys.executable, "-m", "segtool", "kmeans", SAMPLES / "coffee.png", *arguments.split()],
            stdout=output,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            preexec_fn=limit_file_size(50),
        )
    assert process.stderr == b"segtool: cannot write to standard output: File too large\n"
    assert process.returncode == 1


@posix_only
@pytest.mark.parametrize(
    ("descriptor", "arguments", "stream_name"),
    [(0, "-", "input"), (1, "a.png -o -", "output"), (1, "a.png --json", "output"), (1, "a.png -n", "output")],
)
def test_command_rejects_closed_required_stream(cli, descriptor, arguments, stream_name):
    save_image("a.png")
    process = cli("kmeans", *arguments.split(), preexec_fn=lambda: os.close(descriptor), status=2)
    assert process.errors == f"segtool: standard {stream_name} is closed\n"
    assert list(read_files(".")) == ["a.png"]


@posix_only
@pytest.mark.parametrize("descriptor", [0, 1, 2])
def test_command_accepts_closed_unused_stream(cli, descriptor):
    cli("kmeans", save_image("a.png"), save_image("b.png"), "-j", 2, preexec_fn=lambda: os.close(descriptor))
    assert len(read_files("segmented")) == 6


@posix_only
def test_progress_bar_appears_only_on_terminal(cli):
    import pty
    import termios

    save_image("in/a.png")
    save_image("in/b.png")
    assert "%|" not in cli("meanshift", "in").errors
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    subprocess.run([BIN / "segtool", "meanshift", "in"], stderr=terminal, check=True)
    assert b"%|" in os.read(controller, 1 << 16)


def test_progress_bar_leaks_no_semaphore():
    process = subprocess.run([sys.executable, "-c", PROGRESS_BAR_PROGRAM], capture_output=True)
    assert process.returncode == 0
    assert b"0/1" in process.stderr
    assert b"leaked" not in process.stderr
