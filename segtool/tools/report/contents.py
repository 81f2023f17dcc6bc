"""What a report contains: the statistics of every result, and previews of as many as its size allows."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from segtool.errors import ImageError, describe_error
from segtool.io.manifest import Run
from segtool.parallel import imap_threads
from segtool.resources import get_memory_limit
from segtool.tools.per_image import ImageStatistics, compute_image_statistics
from segtool.tools.report.histogram import AreaHistogram
from segtool.tools.report.previews import Preview, build_preview
from segtool.tools.stored_results import StoredResult, open_result

MAX_ROW_COUNT = 1000
_TOTAL_PREVIEW_BYTES = 45_000_000  # leaves 5 MB of a 50 MB page for text
_MAX_PREVIEW_BYTES = 600_000
_MEMORY_BYTES_PER_VALUE = 32  # of an input whose preview is being built, with a margin for other processes


class ReportRow(NamedTuple):
    prefix: str
    run: Run
    statistics: ImageStatistics


class ReportContents:
    """Holds a small record of each result. Previews are built later, one at a time, as the page is written."""

    def __init__(self) -> None:
        self.rows: list[ReportRow] = []
        self.histograms: dict[tuple[str, str | None], AreaHistogram] = defaultdict(AreaHistogram)  # by method and unit
        self._max_value_count = 1

    @property
    def segment_count(self) -> int:
        return sum(row.statistics.segment_count for row in self.rows)

    def add(self, result: StoredResult) -> None:
        """Add the statistics of `result`. If this raises, nothing was added."""
        statistics, areas = compute_image_statistics(result)
        self.rows.append(ReportRow(result.manifest.prefix, result.run, statistics))
        self.histograms[result.run.method, statistics.unit].add_areas(areas)
        if result.summary:
            value_count = math.prod(result.summary["input"][key] for key in ("width", "height", "channels"))
            self._max_value_count = max(self._max_value_count, value_count)

    def select_rows(self) -> list[ReportRow]:
        """List the rows in review order. Of too many, take the first ones, and a regular sample of the rest."""
        rows = sorted(self.rows, key=_get_review_order)
        if len(rows) <= MAX_ROW_COUNT:
            return rows
        leading_count = MAX_ROW_COUNT // 2
        indices = np.linspace(leading_count, len(rows) - 1, MAX_ROW_COUNT - leading_count).round().astype(int)
        return rows[:leading_count] + [rows[index] for index in indices]

    def iter_previews(self, rows: list[ReportRow]) -> Iterator[Preview]:
        max_bytes = min(_TOTAL_PREVIEW_BYTES // len(rows), _MAX_PREVIEW_BYTES)
        max_threads = max(get_memory_limit() // (_MEMORY_BYTES_PER_VALUE * self._max_value_count), 1)
        return imap_threads(partial(_try_build_preview, max_bytes=max_bytes), rows, max_threads)


def _get_review_order(row: ReportRow) -> tuple[float, bool]:
    """Sort by ascending confidence, with no confidence last, and then put results with warnings first."""
    confidence = row.statistics.confidence
    return math.inf if confidence is None else confidence, not row.statistics.warnings


def _try_build_preview(row: ReportRow, max_bytes: int) -> Preview:
    """An error becomes the preview's notice, so that one result cannot fail the whole report."""
    try:
        result = open_result(row.prefix, None)
        if result is None or result.run != row.run:
            raise ImageError("another run replaced the result while the report was being written")
        return build_preview(result, max_bytes)
    except Exception as error:
        return Preview(notice=f"no preview: {describe_error(error)}")
