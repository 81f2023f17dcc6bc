"""Writing a set of files atomically."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from segtool.errors import ImageError

_EXIT_TIMEOUT_SECONDS = 0.4  # enough for the renames, and short enough for Ctrl-C

Content = bytes | Path  # a path names a finished file on the same file system, which is moved

exit_callbacks: set[Callable[[], None]] = set()
write_lock = threading.RLock()  # `exit_immediately` waits for it


def write_atomically(contents: Mapping[str, Content]) -> None:
    """Write the files in order, by path. A failure changes none of them.

    All old files are moved away before a new one appears, so that even a kill leaves no mixture of the two.
    """
    temporary_paths = {path: create_temporary_name(path) for path in contents}
    backup_paths = {path: create_temporary_name(path) for path in reversed(list(contents))} if len(contents) > 1 else {}
    renames: list[tuple[str, str]] = []

    def rename(source: str, destination: str) -> None:
        os.replace(source, destination)
        renames.append((source, destination))

    with write_lock:
        try:
            for path, temporary_path in temporary_paths.items():
                _write_new_file(temporary_path, contents[path])
            for path, backup_path in backup_paths.items():
                with suppress(FileNotFoundError):
                    rename(path, backup_path)
            for path, temporary_path in temporary_paths.items():
                rename(temporary_path, path)
        except OSError as error:
            for source, destination in reversed(renames):
                with suppress(OSError):
                    os.replace(destination, source)
            raise create_write_error(path, error) from error
        finally:
            _remove_files(temporary_paths.values())
        _remove_files(backup_paths.values())


@contextmanager
def write_temporary_file(path: str, chunks: Iterable[bytes]) -> Iterator[Path]:
    """Yield a file that holds `chunks`, in the directory of `path`. It is removed on exit unless it was moved."""
    temporary_path = create_temporary_name(path)
    remove = partial(_remove_files, [temporary_path])
    exit_callbacks.add(remove)
    try:
        _write_new_file(temporary_path, chunks)
        yield Path(temporary_path)
    except OSError as error:
        raise create_write_error(path, error) from error
    finally:
        remove()
        exit_callbacks.discard(remove)


@contextmanager
def lock_directory(directory: str) -> Iterator[None]:
    """Hold an exclusive advisory lock on `directory`, if it exists and its file system supports `flock`."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(directory or os.curdir, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked child may share the descriptor
        yield


def create_write_error(path: str, error: OSError) -> ImageError:
    return ImageError(f"cannot write {path}: {error.strerror}")


def _write_new_file(path: str, content: Content | Iterable[bytes]) -> None:
    os.makedirs(os.path.dirname(path) or os.curdir, exist_ok=True)
    if isinstance(content, Path):
        content.rename(path)
        return
    with open(path, "xb") as file:
        file.writelines([content] if isinstance(content, bytes) else content)


def create_temporary_name(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".segtool-{os.urandom(8).hex()}.tmp")


def _remove_files(paths: Iterable[str]) -> None:
    for path in paths:
        with suppress(OSError):
            os.remove(path)


def exit_immediately(status: int) -> NoReturn:
    """Exit at once, whatever other threads are computing, but let a write in progress finish first."""
    write_lock.acquire(timeout=_EXIT_TIMEOUT_SECONDS)
    for callback in list(exit_callbacks):
        callback()
    os._exit(status)
