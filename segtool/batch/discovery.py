"""Expand the command line's files, directories and globs to image paths."""

import glob
import os
from collections import deque
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path, PurePath

from segtool.batch.naming import STREAM, is_own_output
from segtool.errors import UsageError

IMAGE_SUFFIXES = frozenset(
    f".{suffix}"
    for family in (
        "jpg jpeg jpe jfif jif jfi pjpeg pjp mpo png apng gif bmp dib webp avif avifs",
        "pbm pgm ppm pnm pfm heic heics heif heifs hif npy",
        "jp2 j2k j2c jpc jpf jpx",
        "tif tiff btf tf2 tf8 ptif ptiff gtif gtiff geotiff cog svs ndpi scn bif qptiff lsm stk",
    )
    for suffix in family.split()
)


def find_images(inputs: tuple[str, ...], recursive: bool) -> Iterator[tuple[str, str]]:
    """Yield each image's path and its subdirectory relative to its input argument, which the output mirrors."""
    unmatched = []
    for argument in inputs:
        has_match = False
        for image in _expand_argument(argument, recursive):
            has_match = True
            yield image
        if not has_match:
            hint = " (-r searches its subdirectories)" if os.path.isdir(argument) and not recursive else ""
            unmatched.append(f"{argument}{hint}")
    if unmatched:
        raise UsageError(f"no image found for {', '.join(unmatched)}")


def _expand_argument(argument: str, recursive: bool) -> Iterator[tuple[str, str]]:
    if os.path.isdir(argument):
        base, paths = argument, walk_directory(argument, recursive)
    elif argument == STREAM or os.path.lexists(argument):
        yield argument, ""
        return
    else:
        base, pattern = _split_glob(argument)
        matches = sorted(set(_iter_matches(base, pattern))) if pattern else []
        paths = (
            path
            for match in matches
            for path in (walk_directory(match, recursive) if os.path.isdir(match) else [match])
        )
    for path in paths:
        if os.path.splitext(path)[1].lower() in IMAGE_SUFFIXES and not is_own_output(path):
            subdirectory = os.path.relpath(os.path.dirname(path) or ".", base or ".")
            yield path, os.sep.join(part for part in subdirectory.split(os.sep) if part not in (".", ".."))


def _split_glob(pattern: str) -> tuple[str, tuple[str, ...]]:
    """Return the literal prefix of a glob and its remaining components.

    An existing directory is literal, even if its name contains brackets.
    """
    parts = PurePath(pattern).parts
    prefixes = (os.path.join(*parts[:end]) for end in range(1, len(parts)))
    literal_prefixes = list(takewhile(os.path.isdir, prefixes))
    return literal_prefixes[-1] if literal_prefixes else "", parts[len(literal_prefixes) :]


def _iter_matches(path: str, pattern: tuple[str, ...]) -> Iterator[str]:
    """Yield the matches of the glob components `pattern` under `path`.

    `**` is expanded here, because `glob` follows cycles of symbolic links.
    """
    if not pattern:
        yield path or os.curdir
    elif not os.path.isdir(path or os.curdir):
        return
    elif pattern[:2] == ("**", "**"):
        yield from _iter_matches(path, pattern[1:])
    elif pattern[0] == "**":
        for directory in _iter_directories(path):
            yield from _iter_matches(directory, pattern[1:])
    else:
        for name in glob.iglob(pattern[0], root_dir=path or None):
            yield from _iter_matches(os.path.join(path, name), pattern[1:])


def _iter_directories(top: str) -> Iterator[str]:
    """Yield `top` and each directory under it once. Symbolic links are followed last, and never to an ancestor."""
    visited = set()
    pending = deque([top])
    while pending:
        directory = pending.popleft()
        real_directory = Path(directory).resolve()
        if real_directory in visited:
            continue
        visited.add(real_directory)
        yield directory
        for name in sorted(glob.glob(f"*{os.sep}", root_dir=directory or None)):
            child = os.path.join(directory, name.rstrip(os.sep))
            if not os.path.islink(child):
                pending.appendleft(child)
            elif not real_directory.is_relative_to(Path(child).resolve()):
                pending.append(child)


def walk_directory(directory: str, recursive: bool) -> Iterator[str]:
    """Yield the paths of the files in `directory` in sorted order, without hidden files and directories."""

    def raise_usage_error(error: OSError) -> None:
        raise UsageError(f"cannot list {error.filename}: {error.strerror}")

    for parent, subdirectories, names in os.walk(directory, onerror=raise_usage_error):
        subdirectories[:] = sorted(name for name in subdirectories if recursive and not name.startswith("."))
        yield from (os.path.join(parent, name) for name in sorted(names) if not name.startswith("."))
