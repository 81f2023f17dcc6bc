"""Writing one image's outputs. Files under its prefix that the run did not request are never modified."""

import os
from collections.abc import Callable, Mapping
from typing import NamedTuple

from segtool.batch.naming import load_manifest
from segtool.errors import ImageError
from segtool.io.atomic import Content
from segtool.io.digest import compute_digest
from segtool.io.manifest import Entry, Manifest, Run, describe_conflicts, lock_prefix
from segtool.io.summary import SUMMARY_TYPE


class OutputFile(NamedTuple):
    suffix: str  # The part of the path after the prefix.
    content: Content


# Takes the entries that the summary lists, by output type.
SummaryEncoder = Callable[[Mapping[str, Entry]], OutputFile]


def write_outputs(
    prefix: str, run: Run, files: Mapping[str, OutputFile], encode_summary: SummaryEncoder | None, force: bool
) -> tuple[str, ...]:
    """Write `files`, which are keyed by output type, and then the summary. Return the warnings."""
    new_entries = _create_entries(files, run)
    contents = [(new_entries[output_type], file.content) for output_type, file in files.items()]
    with lock_prefix(prefix):
        manifest = load_manifest(prefix)
        listed_entries: dict[str, Entry] = {}
        if encode_summary:
            listed_entries = _merge_run_entries(manifest, run, new_entries)
            suffix, summary = encode_summary(listed_entries)
            contents.append((Entry(suffix, SUMMARY_TYPE, compute_digest(summary), run), summary))
        written_entries = [entry for entry, _ in contents]
        if not force:
            _check_conflicts(manifest, written_entries)
        warnings = describe_other_runs(manifest, run, {entry.suffix for entry in written_entries})
        manifest.write_files(contents, [entry.suffix for entry in listed_entries.values()])
    return warnings


def check_outputs(prefix: str, run: Run, files: Mapping[str, OutputFile]) -> None:
    """Raise ImageError if writing `files` would lose data."""
    _check_conflicts(load_manifest(prefix), list(_create_entries(files, run).values()))


def describe_other_runs(manifest: Manifest, run: Run, replaced_suffixes: set[str]) -> tuple[str, ...]:
    """Return a warning that names the remaining outputs of other runs, if there are any."""
    names = [
        os.path.basename(manifest.prefix + suffix)
        for suffix, entry in manifest.entries.items()
        if entry.run not in (None, run) and suffix not in replaced_suffixes
    ]
    return (f"outputs of another segmentation remain under the same prefix: {', '.join(names)}",) if names else ()


def _create_entries(files: Mapping[str, OutputFile], run: Run) -> dict[str, Entry]:
    return {name: Entry(file.suffix, name, compute_digest(file.content), run) for name, file in files.items()}


def _merge_run_entries(manifest: Manifest, run: Run, new_entries: dict[str, Entry]) -> dict[str, Entry]:
    """Add the files of the other output types that an equal run wrote earlier."""
    earlier_entries = {
        entry.output_type: entry
        for entry in manifest.entries.values()
        if entry.run == run and entry.output_type not in (SUMMARY_TYPE, *new_entries)
    }
    return new_entries | earlier_entries


def _check_conflicts(manifest: Manifest, new_entries: list[Entry]) -> None:
    """Repeat the plan's check, since a file can be edited during a batch. Identical content loses nothing."""
    conflicts = [
        conflict
        for entry in new_entries
        if (conflict := manifest.find_conflict(entry.suffix)) and not manifest.is_unmodified(entry)
    ]
    if conflicts:
        raise ImageError(describe_conflicts(conflicts))
