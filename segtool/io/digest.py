"""SHA-256 digests of files."""

import hashlib
import os
from typing import BinaryIO


def compute_digest(source: bytes | str | os.PathLike[str] | BinaryIO) -> str:
    """Return the hexadecimal SHA-256 of a file, given its content, its path or a seekable file object."""
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            return compute_digest(file)
    source.seek(0)
    return hashlib.file_digest(source, "sha256").hexdigest()  # type: ignore[call-overload]


def try_compute_digest(path: str) -> str | None:
    """Return None if `path` is not a readable regular file. Opening a named pipe would block."""
    try:
        return compute_digest(path) if os.path.isfile(path) else None
    except OSError:
        return None
