"""The manifest of an output prefix: which run wrote each of its files, and the file's SHA-256.

The summary is the manifest of its own run. Files that no summary lists, because their run wrote none or because its
summary was replaced, are listed in `.segtool/NAME` beside the prefix. That file exists only while there are such files.

The `check_*` and `find_*` functions reject an output path that cannot be written, or whose replacement would lose data.
"""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from segtool.errors import ImageError, UsageError, format_message
from segtool.io.atomic import (
    Content,
    create_write_error,
    lock_directory,
    write_atomically,
    write_lock,
    write_temporary_file,
)
from segtool.io.digest import compute_digest, try_compute_digest
from segtool.io.summary import SUMMARY_SUFFIX, SUMMARY_TYPE, read_summary, validate_request

MANIFEST_DIRECTORY = ".segtool"
_SCHEMA = 1
_MAX_REPORTED_PROBLEMS = 10

FileId = tuple[int, int]


@dataclass(frozen=True)
class Run:
    """One segmentation of one image. Equal runs give the same result, whichever output types they write."""

    version: str
    method: str
    request: dict[str, Any]  # as in the summary
    source_sha256: str
    source: str = field(compare=False)  # the input's path, as given
    relative_source: str | None = field(compare=False)  # from the prefix's directory, unless `source` is absolute

    @property
    def frame(self) -> int | None:
        return self.request.get("frame")

    def list_source_paths(self, prefix: str) -> list[str]:
        """List the paths at which the input may be, the most reliable first."""
        if self.relative_source is None:
            return [self.source]
        directory = os.path.realpath(os.path.dirname(prefix))
        return [os.path.normpath(os.path.join(directory, self.relative_source)), self.source]


@dataclass(frozen=True)
class Entry:
    """One file, whose path is the prefix followed by `suffix`."""

    suffix: str  # any text, such as ".labels.png" or ".labels.tif.aux.xml"
    output_type: str
    sha256: str
    run: Run | None  # None for a file that is not the result of one run, such as a scene file
    precedes_summary: bool = False  # the summary was written later
    source: str | None = None  # without a run: the path of the input, if there is one, from the prefix's directory


class Manifest:
    """A snapshot of the manifest of `prefix`.

    The summaries of earlier releases give each output type's digest but not its file name, which is then sought among
    `candidate_suffixes[output_type]`.
    """

    def __init__(self, prefix: str, candidate_suffixes: Mapping[str, Sequence[str]] | None = None) -> None:
        self.prefix = prefix
        self.summary: dict[str, Any] | None = None
        self.summary_error: str | None = None  # why the file with the summary's name is not a valid summary
        self._digests: dict[str, str | None] = {}
        self._hidden_entries = read_hidden_entries(prefix)
        self._summary_entries = self._load_summary(candidate_suffixes or {})

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """The entries of the files that exist, by suffix, the oldest first."""
        older_entries = [entry for entry in self._hidden_entries if entry.precedes_summary]
        newer_entries = [entry for entry in self._hidden_entries if not entry.precedes_summary]
        entries: dict[str, Entry] = {}
        for entry in (*older_entries, *self._summary_entries, *newer_entries):
            if not os.path.isfile(self.prefix + entry.suffix):
                continue
            previous = entries.get(entry.suffix)
            # An interrupted run may have listed a file without replacing it.
            if previous is None or self.is_unmodified(entry) or not self.is_unmodified(previous):
                entries.pop(entry.suffix, None)
                entries[entry.suffix] = entry
        return entries

    def get_digest(self, suffix: str) -> str | None:
        """Return the digest of the file on disk, which is computed once."""
        if suffix not in self._digests:
            self._digests[suffix] = try_compute_digest(self.prefix + suffix)
        return self._digests[suffix]

    def is_unmodified(self, entry: Entry) -> bool:
        return self.get_digest(entry.suffix) == entry.sha256

    def find_conflict(self, suffix: str) -> str | None:
        """Describe the data that replacing the file would lose. An empty file, as mktemp creates, holds none."""
        path = self.prefix + suffix
        if not os.path.lexists(path) or (os.path.isfile(path) and os.path.getsize(path) == 0):
            return None
        if entry := self.entries.get(suffix):
            return None if self.is_unmodified(entry) else f"{path} was changed after segtool wrote it"
        if suffix == SUMMARY_SUFFIX and self.summary_error:
            return self.summary_error
        return f"{path} was not written by segtool"

    def write_files(self, files: Sequence[tuple[Entry, Content]], listed_in_summary: Iterable[str] = ()) -> None:
        """Write the files atomically, in order, and record them. The caller holds `lock_prefix`.

        If a summary is among them, `listed_in_summary` has the suffixes that it lists.
        """
        new_entries = [entry for entry, _ in files]
        new_suffixes = {entry.suffix for entry in new_entries}
        current_entries = list(self.entries.values())
        hidden_entries = [entry for entry in current_entries if entry not in self._summary_entries]
        if SUMMARY_SUFFIX in new_suffixes:  # the old summary's entries must be preserved
            hidden_entries = [replace(entry, precedes_summary=True) for entry in current_entries]
        retained_entries = [entry for entry in hidden_entries if entry.suffix not in new_suffixes]
        excluded_suffixes = set(listed_in_summary)
        final_entries = [
            entry
            for entry in (*retained_entries, *new_entries)
            if entry.suffix not in excluded_suffixes and entry.output_type != SUMMARY_TYPE
        ]
        with write_lock:
            try:
                # List the old and the new files first, so that a kill at any point leaves none unlisted.
                _write_hidden_entries(self.prefix, [*hidden_entries, *new_entries])
                write_atomically({self.prefix + entry.suffix: content for entry, content in files})
            except ImageError:
                _write_hidden_entries(self.prefix, self._hidden_entries)
                raise
            _write_hidden_entries(self.prefix, final_entries)

    def _load_summary(self, candidate_suffixes: Mapping[str, Sequence[str]]) -> list[Entry]:
        """Set `summary` or `summary_error`, and return the summary's entries, its own last."""
        for entry in self._hidden_entries:
            if entry.suffix == SUMMARY_SUFFIX and entry.run is None and self.is_unmodified(entry):
                return []  # a COCO file, which may be too large to parse
        try:
            stored = read_summary(self.prefix + SUMMARY_SUFFIX)
        except ImageError as error:
            self.summary_error = str(error)
            return []
        if stored is None:
            return []
        self.summary = summary = stored.fields
        source = summary["input"]
        manifest = summary.get("manifest", {})
        run = Run(
            summary["version"],
            summary["method"],
            summary["request"],
            source["sha256"],
            source["path"],
            manifest.get("source"),
        )
        entries = []
        for output_type, sha256 in summary["outputs"].items():
            suffix = manifest.get("suffixes", {}).get(output_type)
            if not suffix:
                suffix = self._infer_suffix(sha256, candidate_suffixes.get(output_type, ()))
            if suffix:
                entries.append(Entry(suffix, output_type, sha256, run))
        return [*entries, Entry(SUMMARY_SUFFIX, SUMMARY_TYPE, stored.expected_sha256, run)]

    def _infer_suffix(self, sha256: str, candidates: Sequence[str]) -> str | None:
        """Return the candidate whose file has this digest, or else the first that exists, as an edited file."""
        existing = [suffix for suffix in candidates if os.path.isfile(self.prefix + suffix)]
        matching = [suffix for suffix in existing if self.get_digest(suffix) == sha256]
        return next(iter(matching or existing), None)


@contextmanager
def lock_prefix(prefix: str) -> Iterator[None]:
    """Create the prefix's directory, and exclude other writers of its manifest, such as the jobs of `make -j`."""
    directory = os.path.dirname(prefix)
    try:
        os.makedirs(directory or os.curdir, exist_ok=True)
    except OSError as error:
        raise create_write_error(directory, error) from error
    with lock_directory(directory):
        yield


def write_standalone_file(path: str, output_type: str, chunks: Iterable[bytes]) -> None:
    """Write and record a file that belongs to no run: a comparison sheet, a collection or a scene file."""
    prefix, suffix = os.path.splitext(path)
    with write_temporary_file(path, chunks) as content:
        entry = Entry(suffix, output_type, compute_digest(content), run=None)
        with lock_prefix(prefix):
            Manifest(prefix).write_files([(entry, content)])


def read_hidden_entries(prefix: str) -> list[Entry]:
    """Return no entries if the hidden file is missing or corrupt, so that the prefix's files count as the user's."""
    try:
        with open(_get_hidden_path(prefix), "rb") as file:
            return [_decode_entry(fields) for fields in json.load(file)["files"]]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return []


def _decode_entry(fields: Any) -> Entry:
    match fields:
        case {"suffix": str(), "output_type": str(), "sha256": str(), "run": None} if isinstance(
            fields.get("source"), str | None
        ):
            return Entry(**fields)
        case {
            "suffix": str(),
            "output_type": str(),
            "sha256": str(),
            "run": {"method": str(), "request": dict(), "source": str(), "relative_source": str() | None},
        }:
            validate_request(fields["run"]["request"])
            return Entry(**fields | {"run": Run(**fields["run"])})
    raise ValueError("invalid manifest entry")


def _write_hidden_entries(prefix: str, entries: list[Entry]) -> None:
    path = _get_hidden_path(prefix)
    if entries:
        lines = ",\n".join(json.dumps(asdict(entry)) for entry in entries)
        write_atomically({path: f'{{"schema": {_SCHEMA}, "files": [\n{lines}\n]}}\n'.encode()})
        return
    with suppress(OSError):
        os.remove(path)
    with suppress(OSError):
        os.rmdir(os.path.dirname(path))  # fails unless it is empty


def _get_hidden_path(prefix: str) -> str:
    directory, name = os.path.split(prefix)
    return os.path.join(directory, MANIFEST_DIRECTORY, name)


def check_standalone_output(path: str, inputs: Iterable[str], force: bool) -> None:
    """Raise UsageError unless `write_standalone_file` may write `path`."""
    problem = find_directory_problem(os.path.dirname(path)) or find_path_problem(path, get_file_ids(inputs))
    if problem:
        raise UsageError(problem)
    if os.path.lexists(path) and not force:
        prefix, suffix = os.path.splitext(path)
        if conflict := Manifest(prefix).find_conflict(suffix):
            raise UsageError(describe_conflicts([conflict]))


def find_directory_problem(directory: str) -> str | None:
    while directory and not os.path.lexists(directory):
        directory = os.path.dirname(directory)
    return None if os.path.isdir(directory or os.curdir) else f"cannot write into {directory}: it is not a directory"


def find_path_problem(path: str, input_ids: Collection[FileId]) -> str | None:
    """Describe why `path` must not be written, even with --force."""
    file_id = get_file_id(path)
    if file_id is None:
        return None
    if file_id in input_ids:
        return f"the output {path} is also an input"
    return None if os.path.isfile(path) else f"the output {path} exists and is not a file"


def describe_problems(problems: list[str]) -> str:
    reported = problems[:_MAX_REPORTED_PROBLEMS]
    if len(problems) > len(reported):
        reported.append(f"and {len(problems) - len(reported)} more")
    return "; ".join(reported)


def describe_conflicts(conflicts: list[str]) -> str:
    pronoun = "it" if len(conflicts) == 1 else "them"
    return format_message("{}; `force=True` replaces {}", describe_problems(conflicts), pronoun)


def get_file_ids(paths: Iterable[str]) -> set[FileId]:
    return {file_id for path in paths if (file_id := get_file_id(path))}


def get_file_id(path: str) -> FileId | None:
    """Return the device and inode, which all names of a file share, or None if there is no such file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
