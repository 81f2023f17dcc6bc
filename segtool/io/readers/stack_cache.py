"""Reuse of a stack's index or decoder between its frames, without which reading all frames is quadratic.

Each frame is a separate job that opens the file again. The cached state reads through a proxy, which is bound to the
current job's file, so no file stays open between jobs. Each thread caches one stack, identified by its content hash.
"""

import io
import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, TypeVar, cast

State = TypeVar("State")


class _FileProxy(io.RawIOBase):
    """A stream that keeps its position when its `target` is replaced."""

    def __init__(self) -> None:
        self.target: Any = None
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.target.seek(self.position)
        self.position = self.target.seek(offset, whence)
        return self.position

    def readinto(self, buffer: Any) -> int:
        self.target.seek(self.position)
        byte_count: int = self.target.readinto(buffer)
        self.position += byte_count
        return byte_count


class _Cache(threading.local):
    def __init__(self) -> None:
        self.proxy = _FileProxy()
        self.digest: str | None = None
        self.states: dict[Hashable, Any] = {}


_cache = _Cache()


@contextmanager
def use_stack_cache(file: BinaryIO, digest: str | None) -> Iterator[None]:
    """Let reads of `file` reuse the state of earlier files with the content hash `digest`. None disables the cache."""
    if digest != _cache.digest:
        clear_stack_cache()
    _cache.digest = digest
    _cache.proxy.target = file if digest else None
    try:
        yield
    finally:
        _cache.proxy.target = None


def get_stack_state(file: BinaryIO, key: Hashable, build_state: Callable[[BinaryIO], State]) -> State:
    """Return `build_state(file)`, which within `use_stack_cache` is called once for each `key`."""
    if file is not _cache.proxy.target:
        return build_state(file)
    if key not in _cache.states:
        _cache.proxy.seek(0)
        _cache.states[key] = build_state(cast(BinaryIO, _cache.proxy))
    return cast(State, _cache.states[key])


def clear_stack_cache() -> None:
    _cache.states.clear()
