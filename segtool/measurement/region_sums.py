"""Per-region sums from which segments are ranked and described. They are additive over tiles and over merges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segtool import _kernels
from segtool.image.labels import sum_by_label
from segtool.image.window import Window
from segtool.parallel import run_concurrently


class RegionSums(NamedTuple):
    """Each array has one row per label."""

    areas: np.ndarray
    coordinate_sums: np.ndarray  # the sums of x and of y
    bboxes: np.ndarray  # x0, y0, x1, y1, with x1 and y1 exclusive
    band_sums: np.ndarray  # of each band's stored values, without the missing ones
    missing_counts: np.ndarray  # of each band's missing values
    display_sums: np.ndarray  # of each display band, with values scaled to [0, 1]

    @classmethod
    def from_labels(
        cls,
        labels: np.ndarray,
        label_count: int,
        pixels: np.ndarray | None = None,
        display_pixels: np.ndarray | None = None,
        is_missing: np.ndarray | None = None,
    ) -> "RegionSums":
        """Sum `pixels` and `display_pixels`, both (H, W, bands), over `labels` (H, W), which are below `label_count`.

        `is_missing` has the shape of `pixels`, as returned by `Picture.find_missing`.
        """
        if pixels is not None and is_missing is not None:
            pixels = np.where(is_missing, pixels.dtype.type(0), pixels)

        def sum_values(values: np.ndarray | None) -> np.ndarray:
            return np.zeros((label_count, 0)) if values is None else sum_by_label(labels, label_count, values)

        (areas, coordinate_sums, bboxes), band_sums = run_concurrently(
            lambda: _kernels.measure_labels(labels, label_count), lambda: sum_values(pixels)
        )
        intensity_sums = band_sums if display_pixels is pixels else sum_values(display_pixels)
        missing_counts = np.zeros(band_sums.shape) if is_missing is None else sum_values(is_missing.view(np.uint8))
        display_sums = intensity_sums if display_pixels is None else intensity_sums / np.iinfo(display_pixels.dtype).max
        return cls(areas, coordinate_sums, bboxes, band_sums, missing_counts, display_sums)

    @classmethod
    def concatenate(cls, parts: Sequence["RegionSums"]) -> "RegionSums":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def translate(self, x: int, y: int) -> "RegionSums":
        coordinate_sums = self.coordinate_sums + np.outer(self.areas, (x, y))
        return self._replace(coordinate_sums=coordinate_sums, bboxes=self.bboxes + np.array([x, y, x, y], np.int32))

    def select(self, indices: np.ndarray) -> "RegionSums":
        return RegionSums(*(column[indices] for column in self))

    def find_border_contacts(self, bounds: Window) -> np.ndarray:
        """Return whether each region has a pixel in the outermost rows or columns of `bounds`."""
        return np.asarray((self.bboxes == bounds.bbox).any(axis=1))

    def merge_regions(self, region_to_group: np.ndarray) -> "RegionSums":
        """Merge the rows by `region_to_group`. A group without a region has area 0."""
        group_count = int(region_to_group.max(initial=0)) + 1

        def reduce_rows(rows: np.ndarray, operation: np.ufunc = np.add, initial: int = 0) -> np.ndarray:
            result = np.full((group_count, *rows.shape[1:]), initial, rows.dtype)
            operation.at(result, region_to_group, rows)
            return result

        top_left = reduce_rows(self.bboxes[:, :2], np.minimum, np.iinfo(np.int32).max)
        bottom_right = reduce_rows(self.bboxes[:, 2:], np.maximum)
        bboxes = np.hstack([top_left, bottom_right])
        per_band_sums = map(reduce_rows, (self.band_sums, self.missing_counts, self.display_sums))
        return RegionSums(reduce_rows(self.areas), reduce_rows(self.coordinate_sums), bboxes, *per_band_sums)

    def divide_by_area(self, sums: np.ndarray) -> np.ndarray:
        return sums / np.maximum(self.areas, 1)[:, None]

    def average_bands(self, sums: np.ndarray) -> np.ndarray:
        """Divide `sums` (labels, bands) by the counts of values that are not missing. NaN where there are none."""
        counts = self.areas[:, None] - self.missing_counts
        return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)
