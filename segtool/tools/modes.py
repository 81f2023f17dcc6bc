"""Mean shift on a table of points, and its output files."""

import os
from collections.abc import Collection, Iterator
from dataclasses import asdict, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from segtool.cluster.mean_shift import MAX_POINT_ITERATIONS, Modes, compute_axis_units, find_modes
from segtool.errors import TableError, UsageError, format_message
from segtool.io.digest import compute_digest
from segtool.io.manifest import (
    Entry,
    Manifest,
    describe_conflicts,
    find_directory_problem,
    find_path_problem,
    get_file_ids,
    lock_prefix,
)
from segtool.io.readers.delimited import is_number
from segtool.io.readers.points import PointTable
from segtool.io.summary import SCHEMA
from segtool.io.writers.images import encode_image
from segtool.io.writers.tables import encode_csv, escape_formula, round_value
from segtool.options import ModesOptions
from segtool.outputs.registry import MODES_SUFFIXES
from segtool.outputs.summary import format_members
from segtool.version import __version__

_LABEL_COLUMN = "label"
_MAX_SPREAD_RATIO = 20  # between columns; beyond it, the narrower one has almost no effect


class Clustering(NamedTuple):
    table: PointTable
    options: ModesOptions
    is_valid: np.ndarray  # the rows that have all coordinates
    modes: Modes  # of the valid rows

    @property
    def axis_names(self) -> list[str]:
        return [self.table.names[index] for index in self.table.selected]


def cluster_table(table: PointTable, options: ModesOptions, jobs: int | None) -> Clustering:
    is_valid = ~np.isnan(table.points).any(axis=1)
    if not is_valid.any():
        raise TableError(format_message("no row has a number in every coordinate column; select some with `columns`"))
    return Clustering(table, options, is_valid, find_modes(table.points[is_valid], **asdict(options), jobs=jobs))


def list_notices(clustering: Clustering) -> list[str]:
    notices = list(clustering.table.notices)
    if skipped_count := np.count_nonzero(~clustering.is_valid):
        notices.append(f"rows with a missing coordinate have label 0: {skipped_count:,}")
    spreads = np.array([column[clustering.is_valid].std() for column in clustering.table.points.T])
    if not clustering.options.standardize and spreads.max() > _MAX_SPREAD_RATIO * spreads[spreads > 0].min(
        initial=np.inf
    ):
        name = clustering.axis_names[spreads.argmax()]
        notices.append(format_message("column {} dominates the distances; `standardize` weights all equally", name))
    return notices


def check_outputs(prefix: str, output_names: Collection[str], source: str, force: bool) -> None:
    """Raise UsageError if an output cannot be written, or if writing it would lose data."""
    if problem := find_directory_problem(os.path.dirname(prefix)):
        raise UsageError(problem)
    suffixes = [MODES_SUFFIXES[name] for name in output_names]
    for suffix in suffixes:
        if problem := find_path_problem(prefix + suffix, get_file_ids([source])):
            raise UsageError(problem)
    if force:
        return
    manifest = Manifest(prefix)
    conflicts = [
        manifest.find_conflict(suffix) or _find_source_conflict(manifest, suffix, source) for suffix in suffixes
    ]
    if any(conflicts):
        raise UsageError(describe_conflicts(list(filter(None, conflicts))))


def _find_source_conflict(manifest: Manifest, suffix: str, source: str) -> str | None:
    """Two tables of the same name get the same prefix."""
    entry = manifest.entries.get(suffix)
    if entry is None or entry.source is None:
        return None
    previous_source = os.path.join(os.path.realpath(os.path.dirname(manifest.prefix)), entry.source)
    if get_file_ids([previous_source]) <= get_file_ids([source]):
        return None
    return f"{manifest.prefix + suffix} is a result of {os.path.relpath(previous_source)}, not of {source}"


def write_outputs(prefix: str, contents: dict[str, bytes], source: str, force: bool) -> list[str]:
    """Write and record `contents`, by output name. Return a notice if files of an earlier run remain."""
    with lock_prefix(prefix):
        check_outputs(prefix, contents, source, force)  # again, since a file may have been edited meanwhile
        relative_source = _get_relative_path(source, os.path.dirname(prefix))
        files = [
            (
                Entry(MODES_SUFFIXES[name], f"modes-{name}", compute_digest(content), None, source=relative_source),
                content,
            )
            for name, content in contents.items()
        ]
        manifest = Manifest(prefix)
        remaining = [prefix + entry.suffix for entry in manifest.entries.values()]
        manifest.write_files(files)
    remaining = [path for path in remaining if path not in (prefix + entry.suffix for entry, _ in files)]
    return [f"outputs of an earlier run remain: {', '.join(remaining)}"] if remaining else []


def _get_relative_path(path: str, directory: str) -> str:
    try:
        return os.path.relpath(os.path.realpath(path), os.path.realpath(directory))
    except ValueError:  # On Windows, the paths may be on different drives.
        return os.path.realpath(path)


def encode_table(clustering: Clustering) -> bytes:
    """Encode the input rows with their labels, from 1."""
    table = clustering.table
    labels = np.zeros(len(table.points), np.intp)
    labels[clustering.is_valid] = clustering.modes.labels + 1
    header = [*(escape_formula(_rename_label_column(name, table.names)) for name in table.names), _LABEL_COLUMN]
    text_columns = {index: column for index, column in enumerate(table.columns) if index not in table.selected}
    is_ascii = all("".join(column).isascii() for column in (header, *text_columns.values()))
    if table.numeric_rows is not None:  # numbers need no quoting, and joining them is several times faster
        line_endings = np.array([f",{label}\n" for label in range(labels.max() + 1)], object)[labels].tolist()
        body = "".join(chain.from_iterable(zip(table.numeric_rows, line_endings, strict=True)))
        return b"".join([*encode_csv(header, [], is_ascii), body.encode()])
    columns = [_escape_cells(column) if index in text_columns else column for index, column in enumerate(table.columns)]
    return b"".join(encode_csv(header, zip(*columns, map(str, labels.tolist()), strict=True), is_ascii))


def _rename_label_column(name: str, names: list[str]) -> str:
    if name != _LABEL_COLUMN:
        return name
    while name in names:
        name = f"input_{name}"
    return name


def _escape_cells(cells: list[str]) -> Iterator[str]:
    """Escape formulas, but not signed numbers."""
    return (cell if is_number(cell) else escape_formula(cell) for cell in cells)


def encode_json(clustering: Clustering, source: str, source_sha256: str) -> bytes:
    result = clustering.modes
    modes = [
        {"label": label, "position": list(map(round_value, position)), "point_count": point_count}
        for label, (position, point_count) in enumerate(zip(result.modes, result.support.tolist(), strict=True), 1)
    ]
    summary = {
        "schema": SCHEMA,
        "version": __version__,
        "method": "modes",
        "input": {"path": source, "sha256": source_sha256},
        "columns": clustering.axis_names,
        **asdict(replace(clustering.options, bandwidth=result.bandwidth)),
        "point_count": len(result.labels),
        "skipped_count": len(clustering.is_valid) - len(result.labels),
        "mode_count": len(modes),
        "modes": modes,
        "convergence": {"iteration_limit": MAX_POINT_ITERATIONS, "unconverged_points": result.unconverged},
    }
    return ("".join(format_members(summary)) + "\n}\n").encode()


def encode_plot(clustering: Clustering) -> bytes:
    from segtool.outputs.trajectories import render_point_trajectories

    options = clustering.options
    points = clustering.table.points[clustering.is_valid]
    units = compute_axis_units(points, options.standardize)
    modes = replace(clustering.modes, modes=clustering.modes.modes / units)
    names = [f"{name} / standard deviation" if options.standardize else name for name in clustering.axis_names]
    return encode_image(render_point_trajectories(points / units, modes, options.kernel, names), ".png")
