import os
import subprocess
import sys

import pytest


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Return a function that runs segtool in an empty directory, and checks its exit status and standard error.

    The function returns the CompletedProcess. Its extra attribute `errors` is standard error as text, with POSIX
    line endings and path separators.
    """
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0, **run_options):
        command = [sys.executable, "-m", "segtool", *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, timeout=120, **run_options)
        process.errors = process.stderr.decode().replace(os.linesep, "\n").replace(os.sep, "/")
        assert process.returncode == status, process.errors
        assert "Traceback" not in process.errors
        assert "unexpected" not in process.errors
        return process

    return run_command
