"""A temporary directory for data that exceed memory. It is removed even if this process is killed."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING

from segtool.errors import ImageError
from segtool.io.atomic import create_temporary_name, exit_callbacks

if TYPE_CHECKING:
    from subprocess import Popen

# A killed process cannot clean up, so a second process removes the directory when the pipe from its parent closes.
# It renames the directory first, so that workers that are still running cannot create more files in it.
_CLEANUP_SCRIPT = """
import contextlib, os, shutil, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
signal.signal(signal.SIGINT, signal.SIG_IGN)
directory = sys.argv[1]
sys.stdin.read()
with contextlib.suppress(OSError):
    os.rename(directory, directory + "~")
    directory += "~"
shutil.rmtree(directory, ignore_errors=True)
"""
_CLEANUP_TIMEOUT_SECONDS = 10  # after this, the cleanup process continues in the background


class TemporaryDirectory:
    """A directory that is created on first use, in `location` or its nearest existing ancestor.

    If `location` is None, it is created in the system's directory for temporary files.
    """

    def __init__(self, location: str | None = None) -> None:
        self.location = location
        self._cleanup_process: Popen[bytes] | None = None

    @cached_property
    def path(self) -> Path:
        import subprocess
        import tempfile

        if self.location is None:
            self.location = tempfile.gettempdir()
        elif not self.location:
            self.location = os.curdir
        location = Path(os.path.abspath(self.location))
        parent = next(path for path in (location, *location.parents) if path.is_dir())
        directory = Path(create_temporary_name(f"{parent}{os.sep}"))
        command = [sys.executable, "-I", "-S", "-c", _CLEANUP_SCRIPT, str(directory)]
        self._cleanup_process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        exit_callbacks.add(self.close)
        directory.mkdir()
        return directory

    def create_path(self, suffix: str = "") -> Path:
        return self.path / (os.urandom(8).hex() + suffix)

    def write_file(self, chunks: Iterable[bytes]) -> Path:
        path = self.create_path()
        with open(path, "xb") as file:
            file.writelines(chunks)
        return path

    def close(self) -> None:
        if self._cleanup_process and self._cleanup_process.stdin:
            from subprocess import TimeoutExpired

            self._cleanup_process.stdin.close()
            with suppress(TimeoutExpired):
                self._cleanup_process.wait(_CLEANUP_TIMEOUT_SECONDS)
            exit_callbacks.discard(self.close)

    def __enter__(self) -> "TemporaryDirectory":
        return self

    def __exit__(self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()
        if self._cleanup_process and isinstance(error, OSError) and error.strerror:
            raise ImageError(f"cannot write temporary files for {self.location}: {error.strerror}") from error
