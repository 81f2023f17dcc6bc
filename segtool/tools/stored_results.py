"""Finding stored results, and reading those of their files that belong to one run and are unmodified."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from segtool.batch.discovery import walk_directory
from segtool.batch.naming import load_manifest, split_output_path
from segtool.errors import ImageError
from segtool.image.picture import Picture
from segtool.io.digest import try_compute_digest
from segtool.io.manifest import Manifest, Run, read_hidden_entries
from segtool.io.readers.dispatch import read_raw_values
from segtool.io.readers.stack_cache import use_stack_cache
from segtool.io.summary import SUMMARY_SUFFIX
from segtool.options import RESULT_METHODS
from segtool.outputs.registry import LABELS, SUMMARY, TABLE, OutputType

_METHOD_SUFFIX = re.compile(rf"\.({'|'.join(RESULT_METHODS)})$")
_FRAME_INFIX = re.compile(rf"\.f\d{{3,}}(?={_METHOD_SUFFIX.pattern})")
_RESULT_TYPES = (LABELS.name, TABLE.name, SUMMARY.name)
_MEASURE_HINT = "; to use it, run segtool measure with it as --labels, and then select --method measure"
_FIRST_SUMMARY_KEY = b'"schema"'
_SUMMARY_HEADER_BYTES = 32  # enough to contain that key


@dataclass(frozen=True)
class StoredResult:
    """The files that `run` wrote under one prefix. Those of other runs are ignored."""

    manifest: Manifest
    run: Run

    @property
    def summary(self) -> dict[str, Any] | None:
        entry = self.manifest.entries.get(SUMMARY_SUFFIX)
        return self.manifest.summary if entry and entry.run == self.run else None

    def find_file(self, output_type: OutputType) -> str | None:
        """Return the path of this output, or None if the run has none. Raise ImageError if it was edited."""
        path = None
        for entry in self.manifest.entries.values():
            if entry.output_type == output_type.name and entry.run == self.run:
                path = self.manifest.prefix + entry.suffix
                if not self.manifest.is_unmodified(entry):
                    hint = _MEASURE_HINT if output_type is LABELS else ""
                    raise ImageError(f"{path} was changed after segtool wrote it{hint}")
        return path

    def read_labels(self) -> Picture:
        path = self.find_file(LABELS)
        if path is None:
            raise ImageError("its latest run has no label image; repeat it with labels in --write")
        return read_raw_values(path)

    @contextmanager
    def open_source(self, path: str) -> Iterator[BinaryIO]:
        """Open the `path` that `find_source` returned. The results of one stack's frames share its index."""
        stack_digest = None if self.run.frame is None else self.run.source_sha256
        with open(path, "rb") as file, use_stack_cache(file, stack_digest):
            yield file

    def find_source(self) -> str | None:
        return _find_source(self.manifest.prefix, self.run)


class Exclusion(NamedTuple):
    """Why a result is not collected, and whether that makes the command fail."""

    reason: str
    is_error: bool


def find_prefixes(paths: tuple[str, ...]) -> list[str]:
    """List each result's prefix once, in the order of `paths` and then by name."""
    prefixes: dict[str, str] = {}
    for path in paths:
        files = filter(_is_result_file, walk_directory(path, recursive=True)) if os.path.isdir(path) else [path]
        for file in files:
            prefix, _ = split_output_path(file)
            prefixes.setdefault(os.path.realpath(prefix), prefix)
    return list(prefixes.values())


def open_result(prefix: str, method: str | None) -> StoredResult | None:
    """Open the latest run that wrote labels, a table or a summary, or return None if it is not of `method`.

    Raise ImageError if no manifest lists such a run.
    """
    manifest = load_manifest(prefix)
    runs = [entry.run for entry in manifest.entries.values() if entry.run and entry.output_type in _RESULT_TYPES]
    stored_method = None
    if runs:
        stored_method = runs[-1].method
    elif name_match := _METHOD_SUFFIX.search(prefix):
        stored_method = name_match[1]
    if method not in (None, stored_method):
        return None
    if manifest.summary_error and (not runs or _has_summary_header(prefix + SUMMARY_SUFFIX)):
        raise ImageError(manifest.summary_error)
    if not runs:
        raise ImageError("no summary or manifest names its image; segment again with --force")
    return StoredResult(manifest, runs[-1])


def find_superseded_frames(prefixes: list[str], method: str | None) -> dict[str, Exclusion]:
    """Find, by prefix, the results that would repeat a frame or mix two runs on one stack.

    `--frame all` writes `a.f000.METHOD` and so on, beside any `a.METHOD` and any further frames of earlier runs.
    """
    groups = defaultdict(list)
    for prefix in prefixes:
        groups[os.path.abspath(_FRAME_INFIX.sub("", prefix))].append(prefix)
    exclusions: dict[str, Exclusion] = {}
    for group in groups.values():
        if len(group) > 1:
            exclusions |= _find_exclusions(dict(_load_stack_runs(group, method)))
    return exclusions


def _load_stack_runs(prefixes: list[str], method: str | None) -> Iterator[tuple[str, Run]]:
    for prefix in prefixes:
        try:
            result = open_result(prefix, method)
        except ImageError:
            continue  # reported when the result is collected
        if result is None:
            continue
        stack_name = Path(_FRAME_INFIX.sub("", prefix)).stem
        if Path(result.run.source).stem in (stack_name, "-"):  # an input may itself be named a.f000.png
            yield prefix, result.run


def _find_exclusions(runs: dict[str, Run]) -> dict[str, Exclusion]:
    """Keep the run whose input is unchanged; among several, the `--frame all` run that wrote the first frame."""

    def get_sort_key(prefix: str) -> tuple[bool, bool, int]:
        run = runs[prefix]
        return _find_source(prefix, run) is None, _FRAME_INFIX.search(prefix) is None, run.frame or 0

    prefixes = sorted(runs, key=get_sort_key)
    prefixes_by_frame: dict[int, str] = {}
    exclusions = {}
    for prefix in prefixes:
        run = runs[prefix]
        current_run = runs[prefixes[0]]
        frame = run.frame or 0
        if run.source_sha256 != current_run.source_sha256:
            exclusions[prefix] = Exclusion(f"it is of another version of the input than {prefixes[0]}", is_error=False)
        elif frame in prefixes_by_frame:
            exclusions[prefix] = Exclusion(f"{prefixes_by_frame[frame]} has the same frame, {frame}", is_error=False)
        elif _remove_frame(run) != _remove_frame(current_run):
            exclusions[prefix] = Exclusion(f"it has other options or another version than {prefixes[0]}", is_error=True)
        else:
            prefixes_by_frame[frame] = prefix
    return exclusions


def _remove_frame(run: Run) -> Run:
    return replace(run, request=run.request | {"frame": None})


def _find_source(prefix: str, run: Run) -> str | None:
    """Find the input, if it is unchanged. Its path may also be relative to any directory above the result."""
    ancestor_paths = [str(directory / run.source) for directory in Path(prefix).absolute().parents]
    for path in filter(os.path.isfile, [*run.list_source_paths(prefix), *ancestor_paths]):
        if _get_source_digest(os.path.realpath(path), os.stat(path).st_mtime_ns) == run.source_sha256:
            return path
    return None


@lru_cache
def _get_source_digest(path: str, _modification_time: int) -> str | None:
    """Cached, since all frames of a stack have one source."""
    return try_compute_digest(path)


def _is_result_file(path: str) -> bool:
    """Other tables and JSON files, such as an earlier collection, are not results."""
    prefix, output_type = split_output_path(path)
    if output_type == LABELS.name:
        return True
    if not path.endswith((*SUMMARY.full_suffixes, *TABLE.full_suffixes)):
        return False
    for entry in read_hidden_entries(prefix):
        if prefix + entry.suffix == path:
            return entry.run is not None
    return _METHOD_SUFFIX.search(prefix) is not None or _has_summary_header(path)


def _has_summary_header(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return _FIRST_SUMMARY_KEY in file.read(_SUMMARY_HEADER_BYTES)
