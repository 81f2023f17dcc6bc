"""Sparse weighted histograms, which summarize many points by a few bin centers."""

from typing import NamedTuple

import numpy as np

from segtool import _kernels
from segtool.cluster.color_projection import ColorProjection, split_row_chunks
from segtool.image.labels import create_empty_labels
from segtool.image.raster import Raster

MIN_BIN_WIDTH = 2.0**-20  # narrow enough to give every unique color its own bin
_OCCUPANCY_SAMPLE_SIZE = 65_537
_INITIAL_TABLE_CAPACITY = 4096
_BIN_WIDTH_GROWTH = 1.4


class Histogram(NamedTuple):
    centers: np.ndarray  # (bins, D): the mean of the points in each bin
    weights: np.ndarray
    point_to_bin: np.ndarray  # -1 for masked pixels

    def merge_bins(self, bin_to_group: np.ndarray) -> "Histogram":
        """Return a histogram with one bin per group, numbered from 0. Its points are the bins of this histogram."""
        weights = np.bincount(bin_to_group, self.weights)
        sums = np.column_stack([np.bincount(bin_to_group, axis * self.weights) for axis in self.centers.T])
        return Histogram(sums / weights[:, None], weights, bin_to_group)

    def rebin(self, bin_width: float) -> "Histogram":
        keys = _kernels.compute_bin_keys(np.ascontiguousarray(self.centers.T), bin_width)
        return self.merge_bins(_kernels.KeyTable(_INITIAL_TABLE_CAPACITY).index_keys(keys))

    def map_bins_inplace(self, bin_to_label: np.ndarray) -> np.ndarray:
        """Overwrite `point_to_bin` with the label of each point's bin, and return it."""
        _kernels.map_labels(self.point_to_bin, bin_to_label.astype(np.int32), self.point_to_bin)
        return self.point_to_bin


def build_color_histogram(raster: Raster, projection: ColorProjection, bin_width: float) -> Histogram:
    """Build the color histogram in row chunks, so that the features of the whole image are never in memory."""
    table = _kernels.KeyTable(_INITIAL_TABLE_CAPACITY)
    pixel_to_bin = create_empty_labels(raster.shape, raster.valid)
    dimension_count = raster.channel_count if projection.axes is None else len(projection.axes)
    sums = np.zeros((0, 1 + dimension_count))  # per bin: the pixel count, then the coordinate sums
    for rows, chunk in split_row_chunks(raster):
        valid_indices = slice(None) if chunk.valid is None else np.flatnonzero(chunk.valid)
        coordinates = np.ascontiguousarray(projection.transform(chunk).reshape(-1, chunk.pixel_count)[:, valid_indices])
        bin_indices = table.index_keys(_kernels.compute_bin_keys(coordinates, bin_width))
        pixel_to_bin[rows].reshape(-1)[valid_indices] = bin_indices
        if bin_indices.max(initial=-1) >= len(sums):
            sums = np.concatenate([sums, np.zeros((bin_indices.max() + 1, sums.shape[1]))])
        _kernels.accumulate_bins_inplace(bin_indices, coordinates, sums)
    sums = sums[: np.count_nonzero(sums[:, 0])]
    return Histogram(sums[:, 1:] / sums[:, :1], sums[:, 0].copy(), pixel_to_bin)


def choose_bin_width(raster: Raster, projection: ColorProjection, bin_width: float, max_bin_width: float) -> float:
    """Increase `bin_width`, up to `max_bin_width`, while most pixels of a large sample occupy a bin alone.

    That happens with many noisy bands.
    """
    if raster.pixel_count > 2 * _OCCUPANCY_SAMPLE_SIZE:
        sample = projection.sample_colors(raster, _OCCUPANCY_SAMPLE_SIZE)
        while bin_width < max_bin_width:
            keys = _kernels.compute_bin_keys(sample, bin_width)
            if _kernels.KeyTable(_INITIAL_TABLE_CAPACITY).index_keys(keys).max() <= _OCCUPANCY_SAMPLE_SIZE / 2:
                break
            bin_width = min(_BIN_WIDTH_GROWTH * bin_width, max_bin_width)
    return max(bin_width, MIN_BIN_WIDTH)


def subsample_weights(weights: np.ndarray, min_weight: float) -> np.ndarray:
    """Subsample systematically: each run of small weights that sums to `min_weight` is pooled in its last element.

    The other elements of the run become 0. Weights of at least `min_weight` are unchanged.
    """
    is_small = weights < min_weight
    pooled_weights = np.diff(np.cumsum(weights * is_small) // min_weight, prepend=0) * min_weight
    return np.where(is_small, pooled_weights, weights)
