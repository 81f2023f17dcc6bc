"""Rendering the report as HTML. The template escapes every value, so file names and warnings stay text."""

import os
from collections.abc import Iterable, Iterator
from statistics import median

import jinja2
import numpy as np

from segtool.tools.report.contents import ReportContents, ReportRow
from segtool.tools.report.previews import Preview
from segtool.version import __version__

_SIGNIFICANT_DIGITS = 3  # of a displayed number; the integer part is never rounded


def encode_page(
    title: str, contents: ReportContents, rows: list[ReportRow], previews: Iterable[Preview], errors: dict[str, str]
) -> Iterator[bytes]:
    """Yield the page in chunks. `previews` are those of `rows`. `errors` describes the skipped results, by prefix."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": format_number, "area_unit": _format_area_unit, "split_path": os.path.split}
    statistics = [row.statistics for row in contents.rows]
    chunks = environment.get_template("report.html").generate(
        title=title,
        version=__version__,
        result_count=len(statistics),
        segment_count=contents.segment_count,
        median_segment_count=median(item.segment_count for item in statistics),
        empty_count=sum(item.segment_count == 0 for item in statistics),
        warning_count=sum(bool(item.warnings) for item in statistics),
        has_confidence=any(item.confidence is not None for item in statistics),
        has_frames=any(row.run.frame is not None for row in rows),
        histograms=contents.histograms,
        row_count=len(rows),
        rows=zip(rows, previews, strict=True),
        errors=errors,
    )
    return (chunk.encode(errors="backslashreplace") for chunk in chunks)  # a file name may not be valid UTF-8


def format_number(value: float) -> str:
    if value >= 10 ** (_SIGNIFICANT_DIGITS - 1):
        return f"{value:,.0f}"
    return np.format_float_positional(value, _SIGNIFICANT_DIGITS, fractional=False, trim="-")


def _format_area_unit(length_unit: str | None) -> str:
    if length_unit is None:
        return ""
    return length_unit if length_unit == "px" else f"{length_unit}²"
