"""Combining stored results into one CSV table or one COCO data set.

The records are spooled to a temporary file, so that only one result is in memory at a time.
"""

import csv
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from segtool import _kernels
from segtool.batch.naming import load_manifest
from segtool.errors import ImageError, SegtoolError
from segtool.image.field_of_view import apply_geometry_options
from segtool.image.picture import Georeference, Picture, PixelSize, PixelSizeOverride
from segtool.io.manifest import check_standalone_output
from segtool.io.readers.dispatch import read_image
from segtool.io.readers.labels import relabel_sequential
from segtool.io.writers.tables import Row, encode_csv, escape_formula, format_rows
from segtool.measurement.regionprops import BAND_STATISTICS, Table, encode_runs, measure_geometry, measure_segments
from segtool.options import CommonOptions
from segtool.outputs.registry import LABELS, TABLE
from segtool.tools.stored_results import StoredResult

_COCO_CATEGORY = {"id": 1, "name": "segment", "supercategory": "segment"}
_COCO_METADATA = {"info": {"description": "Segments found by segtool"}, "licenses": [], "categories": [_COCO_CATEGORY]}


def check_collection_output(path: str, force: bool) -> None:
    """Raise UsageError unless `path` may be written. A result's own file is an input, so even `force` rejects it."""
    prefix, suffix = os.path.splitext(path)
    entry = load_manifest(prefix).entries.get(suffix)
    check_standalone_output(path, [path] if entry and entry.run else [], force)


class Collection:
    """Base class of the output formats."""

    def __init__(self) -> None:
        self.segment_count = 0
        self._spool_file = tempfile.TemporaryFile("w+", encoding="ascii")  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool_file.close()

    def add(self, result: StoredResult) -> str | None:
        """Add the segments of `result`, and return a notice or None. If this raises, nothing was added."""
        raise NotImplementedError

    def iter_chunks(self) -> Iterator[bytes]:
        raise NotImplementedError

    def _spool_record(self, value: Any) -> None:
        self._spool_file.write(json.dumps(value, separators=(",", ":")) + "\n")

    def _iter_spooled_lines(self) -> Iterator[str]:
        self._spool_file.seek(0)
        return (line.removesuffix("\n") for line in self._spool_file)


class TableCollection(Collection):
    """A table with the union of the results' columns. A field is empty where its result lacks the column."""

    def __init__(self) -> None:
        super().__init__()
        self.header: list[str] = []
        self.is_ascii = True

    def add(self, result: StoredResult) -> str | None:
        (names, *rows), notice = load_table(result)
        self._add_rows(result, names, rows)
        self.segment_count += len(rows)
        if rows:
            return notice
        frame_text = "" if result.run.frame is None else f"frame {result.run.frame} of "
        return f"{frame_text}{result.run.source} has no segments, so it has no rows; --per-image lists every image"

    def _add_rows(self, result: StoredResult, names: Row, rows: list[Row]) -> None:
        """Add `rows`, whose columns are `names`, after the columns that identify `result`."""
        source_fields = {"image": escape_formula(result.run.source), "method": result.run.method}
        if result.run.frame is not None:
            source_fields["frame"] = str(result.run.frame)
        header = [*source_fields, *names]
        records = [[*source_fields.values(), *row] for row in rows]
        self._spool_record([header, records])
        self._extend_header(header)
        # The text fields are equal in all rows of one result.
        self.is_ascii &= all(field.isascii() for row in records[:1] for field in row)

    def _extend_header(self, names: list[str]) -> None:
        """Insert each new column after the column that precedes it in `names`."""
        for index, name in enumerate(names):
            if name not in self.header:
                position = self.header.index(names[index - 1]) + 1 if index else 0
                self.header.insert(position, name)

    def iter_chunks(self) -> Iterator[bytes]:
        return encode_csv(self.header, self._iter_rows(), self.is_ascii)

    def _iter_rows(self) -> Iterator[Row]:
        for header, rows in map(json.loads, self._iter_spooled_lines()):
            for row in rows:
                fields = dict(zip(header, row, strict=True))
                yield [fields.get(name, "") for name in self.header]


def load_table(result: StoredResult) -> tuple[list[Row], str | None]:
    """Return the header and rows, from the result's own table or else measured now, and a notice."""
    result.find_file(LABELS)  # raises if the labels were edited, which makes the stored table obsolete
    if path := result.find_file(TABLE):
        with open(path, encoding="utf-8-sig", newline="") as file:
            return list(csv.reader(file)), None
    stored = result.read_labels()
    labels, numbers = _renumber_labels(stored)
    segment_count = len(numbers) - 1
    request = result.run.request
    options = CommonOptions(crop=request.get("crop"), pixel_size=request.get("pixel_size"))
    notice = None
    if image := _read_source(result, labels.shape):
        table = measure_segments(labels, segment_count, apply_geometry_options(image, labels.shape, options))
    else:
        summary = result.summary or {}
        pixel_size, georeference = get_summary_calibration(summary)
        recorded = replace(stored, pixel_size=pixel_size or stored.pixel_size)
        # The summary's crop also excludes a data bar.
        options = replace(options, crop=summary.get("parameters", {}).get("crop", options.crop))
        recorded = apply_geometry_options(recorded, labels.shape, options)
        table = measure_geometry(
            labels,
            segment_count,
            recorded.pixel_size,
            georeference or stored.georeference,
            recorded.field_of_view,
            _get_summary_means(result, segment_count),
        )
        notice = f"cannot read {result.run.source} as it was segmented, so some band statistics are missing"
    table["label"] = numbers[1:]
    return [list(table), *format_rows(table)], notice


def _renumber_labels(stored: Picture) -> tuple[np.ndarray, np.ndarray]:
    """Return consecutive int32 labels, and the stored number of each from 0. Those of `measure` may be sparse."""
    labels, numbers = relabel_sequential(stored.pixels[..., 0])
    return labels.astype(np.int32), numbers


def get_summary_calibration(summary: dict[str, Any]) -> tuple[PixelSize | None, Georeference | None]:
    size = summary.get("pixel_size")
    recorded = summary.get("georeference")
    size_type = PixelSizeOverride if summary.get("request", {}).get("pixel_size") else PixelSize
    pixel_size = size_type(size["x"], size["y"], size["unit"]) if size else None
    georeference = Georeference(recorded.get("crs"), recorded.get("transform")) if recorded else None
    return pixel_size, georeference


def _read_source(result: StoredResult, shape: tuple[int, ...]) -> Picture | None:
    """Read the input as it was segmented, or return None if it is missing, changed or unreadable."""
    path = result.find_source()
    if path is None:
        return None
    request = result.run.request
    try:
        with result.open_source(path) as file:
            image = read_image(file, result.run.frame, axes=request.get("axes"), alpha=request.get("alpha"))
    except (SegtoolError, OSError):
        return None
    channel_count = result.summary["input"]["channels"] if result.summary else image.pixels.shape[2]
    return image if image.pixels.shape == (*shape, channel_count) else None


def _get_summary_means(result: StoredResult, segment_count: int) -> Table:
    """Return the band columns. A summary has only the means, so the other statistics are NaN."""
    if result.summary is None:
        return {}
    means = np.array([segment["mean"] for segment in result.summary["segments"]], float)
    if len(means) != segment_count:
        raise ImageError(f"its summary has {len(means)} segments, but its label image has {segment_count}")
    unknown = np.full(len(means), np.nan)
    return {
        f"{name}_{band}": column if name == "mean" else unknown
        for band, column in enumerate(means.T, 1)
        for name in BAND_STATISTICS
    }


class CocoCollection(Collection):
    """A COCO data set with an annotation for each segment, whose exact mask is run-length encoded."""

    def __init__(self) -> None:
        super().__init__()
        self.images: list[str] = []  # as JSON

    def add(self, result: StoredResult) -> None:
        labels, numbers = _renumber_labels(result.read_labels())
        height, width = labels.shape
        image_id = len(self.images) + 1
        for annotation in _build_annotations(labels, numbers):
            self.segment_count += 1
            self._spool_record({"id": self.segment_count, "image_id": image_id, **annotation})
        image = {
            "id": image_id,
            "file_name": result.run.source,
            "width": width,
            "height": height,
            "method": result.run.method,
        }
        if result.run.frame is not None:
            image["frame"] = result.run.frame
        self.images.append(json.dumps(image))

    def iter_chunks(self) -> Iterator[bytes]:
        return map(str.encode, self._iter_text())

    def _iter_text(self) -> Iterator[str]:
        yield json.dumps(_COCO_METADATA).removesuffix("}")
        yield from _format_array_member("images", self.images)
        yield from _format_array_member("annotations", self._iter_spooled_lines())
        yield "}\n"


def _format_array_member(name: str, items: Iterable[str]) -> Iterator[str]:
    yield f',\n"{name}": ['
    for index, item in enumerate(items):
        yield f"{',' if index else ''}\n{item}"
    yield "\n]"


def _build_annotations(labels: np.ndarray, numbers: np.ndarray) -> list[dict[str, Any]]:
    segment_count = int(labels.max())
    areas, _, boxes = _kernels.measure_labels(labels, segment_count + 1)
    boxes[:, 2:] -= boxes[:, :2]  # COCO's boxes are (x, y, width, height)
    return [
        {
            "category_id": _COCO_CATEGORY["id"],
            "segment_label": int(numbers[label]),
            "iscrowd": 0,
            "area": int(areas[label]),
            "bbox": boxes[label].tolist(),
            "segmentation": {"size": labels.shape, "counts": counts},
        }
        for label, counts in enumerate(_iter_run_lengths(labels, segment_count), 1)
    ]


def _iter_run_lengths(labels: np.ndarray, segment_count: int) -> Iterator[list[int]]:
    """Yield COCO's run lengths for each label from 1: alternately outside and inside it, in column-major order."""
    run_starts, run_lengths, run_to_label = encode_runs(labels.T.reshape(1, -1))
    order = np.argsort(run_to_label, kind="stable")
    run_bounds = np.column_stack([run_starts, run_starts + run_lengths])[order]
    _, *bounds_by_label = np.split(run_bounds, np.searchsorted(run_to_label[order], np.arange(1, segment_count + 1)))
    for label_bounds in bounds_by_label:
        counts = np.diff(label_bounds.ravel(), prepend=0, append=labels.size)
        yield np.trim_zeros(counts, "b").tolist()
