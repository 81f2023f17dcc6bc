"""The statistics of each stored result as a whole, and the table that has a row for each."""

import math
from typing import Any, NamedTuple

import numpy as np

from segtool.io.writers.tables import format_rows
from segtool.measurement.geodesy import compute_ground_spacing
from segtool.outputs.registry import LABELS, SUMMARY, TABLE
from segtool.tools.collect import TableCollection, get_summary_calibration, load_table
from segtool.tools.stored_results import StoredResult

_WARNING_SEPARATOR = " | "  # a warning may itself contain commas and semicolons


class ImageStatistics(NamedTuple):
    """The fields are the columns of `collect --per-image`. None is a value that is unknown or undefined."""

    scene: str | None
    segment_count: int
    total_area: float
    median_area: float | None
    unit: str | None  # of length
    confidence: float | None
    warnings: tuple[str, ...]


def compute_image_statistics(result: StoredResult) -> tuple[ImageStatistics, np.ndarray]:
    """Return the statistics, and the area of each segment. Raise ImageError if the result was edited."""
    for output_type in (LABELS, SUMMARY):
        result.find_file(output_type)
    areas, unit = _load_areas(result)
    summary = result.summary or {}
    requested_scene = result.run.request.get("scene")
    statistics = ImageStatistics(
        scene=summary.get("parameters", {}).get("scene", None if requested_scene == "auto" else requested_scene),
        segment_count=len(areas),
        total_area=float(areas.sum()),
        median_area=float(np.median(areas)) if len(areas) else None,
        unit=summary.get("unit", unit),
        confidence=summary.get("confidence"),
        warnings=tuple(summary.get("notices", ())),
    )
    return statistics, areas


def _load_areas(result: StoredResult) -> tuple[np.ndarray, str | None]:
    """Return the areas and their length unit from the stored table, or else the summary, or else the labels."""
    if result.summary and not result.find_file(TABLE):
        return _compute_summary_areas(result.summary)
    (header, *rows), _ = load_table(result)
    area_index = header.index("area")
    unit = rows[0][header.index("unit")] if rows else None
    return np.array([row[area_index] for row in rows], float), unit


def _compute_summary_areas(summary: dict[str, Any]) -> tuple[np.ndarray, str]:
    """Where the scale varies across a raster, a segment is measured at the scale of its centroid."""
    pixel_size, georeference = get_summary_calibration(summary)
    shape = summary["input"]["height"], summary["input"]["width"]
    spacing = compute_ground_spacing(pixel_size, georeference, shape)
    segments = summary["segments"]
    pixel_counts = np.array([segment["pixels"] for segment in segments], float)
    x, y = np.reshape([segment["centroid"] for segment in segments], (-1, 2)).T
    return pixel_counts * spacing.compute_pixel_areas(x, y), spacing.unit


class PerImageCollection(TableCollection):
    """A table with one row for each result, including those that have no segment."""

    def add(self, result: StoredResult) -> str | None:
        statistics, _ = compute_image_statistics(result)
        fields = statistics._asdict() | {"warnings": _WARNING_SEPARATOR.join(statistics.warnings)}
        columns = {name: _create_column(value) for name, value in fields.items()}
        self._add_rows(result, list(columns), list(format_rows(columns)))
        self.segment_count += statistics.segment_count
        return None if result.summary else "it has no summary, so its confidence and warnings are unknown"


def _create_column(value: str | float | None) -> np.ndarray:
    """Return a column of one row for `format_rows`, which writes NaN as an empty field."""
    if isinstance(value, str):
        return np.array([value], object)
    return np.array([math.nan if value is None else value])
