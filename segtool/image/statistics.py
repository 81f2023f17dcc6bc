"""Pixel sampling, nearest-rank quantiles and noise estimation."""

import math
from functools import lru_cache

import numpy as np

from segtool import _kernels
from segtool.image.filters import compute_block_means

REFERENCE_PIXEL_COUNT = 481 * 321  # sizes in pixels are tuned for images of this size, and are scaled from it
_SAMPLE_PIXEL_COUNT = 20_000
_MIN_SAMPLE_PIXEL_COUNT = _SAMPLE_PIXEL_COUNT // 10
_NOISE_BLOCK_SIZE = 5
_NOISE_MEAN_PER_QUARTILE = 1.2  # in pure noise, the mean block energy divided by its lower quartile


def sample_pixels(channels: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """Return evenly spaced valid pixels of `channels` (C, H, W) as float64 (C, n).

    The sampling grid is symmetric, so that an image and its horizontal mirror image give the same sample.
    """
    height, width = channels.shape[1:]
    stride = math.ceil(math.sqrt(height * width / _SAMPLE_PIXEL_COUNT))
    indices = _build_sample_indices(height, width, stride)
    if valid is not None:
        indices = indices[valid.ravel()[indices]]
        if len(indices) < _MIN_SAMPLE_PIXEL_COUNT:
            indices = np.flatnonzero(valid)
            indices = indices[:: len(indices) // _SAMPLE_PIXEL_COUNT + 1]
    return channels.reshape(len(channels), -1).take(indices, axis=1).astype(float)


@lru_cache(32)
def _build_sample_indices(height: int, width: int, stride: int) -> np.ndarray:
    rows = np.arange(0, height, min(stride, height))[:, None]
    row_offsets = rows // stride % stride  # staggered rows avoid aliasing with a periodic pattern
    left_columns = (np.arange(0, max(width // 2, 1), stride) + row_offsets) % width
    right_columns = width - 1 - left_columns
    return find_unique(np.concatenate([rows * width + left_columns, rows * width + right_columns]))


def find_unique(values: np.ndarray) -> np.ndarray:
    """Return `np.unique(values)` for non-negative integers, several times faster."""
    sorted_values = np.sort(values, axis=None)
    return sorted_values[np.diff(sorted_values, prepend=-1) > 0]


def compute_quantile(values: np.ndarray, fraction: float) -> np.ndarray:
    """Return the nearest-rank quantile along the last axis.

    This takes a fifth of the time of `np.quantile`, and does not import `numpy.ma`.
    """
    rank = _compute_nearest_rank(values.shape[-1], fraction)
    return np.partition(values, rank)[..., rank]


def get_sorted_quantile(sorted_values: np.ndarray, fraction: float) -> float:
    """Return `compute_quantile` of a non-empty 1-D array that is already in ascending order."""
    return float(sorted_values[_compute_nearest_rank(len(sorted_values), fraction)])


def _compute_nearest_rank(count: int, fraction: float) -> int:
    return round(fraction * (count - 1))


def estimate_noise_variance(channels: np.ndarray, valid: np.ndarray | None) -> float:
    """Estimate the pixel noise variance of `channels` (C, H, W), summed over the channels.

    The estimate is the lower quartile of the block means of the diagonal detail energy, so that it comes from the
    smoothest quarter of the image. It is 0 if every block has a masked pixel. The grid of blocks is aligned with the
    left or the right border, whichever gives the lower estimate, so that horizontal mirroring has no effect.
    """
    mirrored_valid = None if valid is None else valid[:, ::-1]
    return min(_estimate_noise_on_grid(channels, valid), _estimate_noise_on_grid(channels[..., ::-1], mirrored_valid))


def _estimate_noise_on_grid(channels: np.ndarray, valid: np.ndarray | None) -> float:
    """Estimate the noise variance from a grid of blocks that starts at the top left pixel."""
    stride = 2 * math.ceil(math.sqrt(channels[0].size / REFERENCE_PIXEL_COUNT))
    energy = _kernels.compute_diagonal_energy(channels.astype(np.float32, copy=False), stride)
    if valid is not None:
        height, width = valid.shape
        corners = [np.s_[y : height - 1 + y : stride, x : width - 1 + x : stride] for y in (0, 1) for x in (0, 1)]
        energy[~np.logical_and.reduce([valid[corner] for corner in corners])] = np.nan
    row_count, column_count = (length // _NOISE_BLOCK_SIZE for length in energy.shape)
    block_means = compute_block_means(energy, _NOISE_BLOCK_SIZE)[:row_count, :column_count]  # complete blocks only
    block_means = np.sort(block_means[np.isfinite(block_means)])
    if not len(block_means):
        return 0.0
    return _NOISE_MEAN_PER_QUARTILE * float(block_means[len(block_means) // 4])
