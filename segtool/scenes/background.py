"""Background estimation under uneven illumination. For speed, the filters run on block means."""

import math

import numpy as np

from segtool.image.filters import apply_separable_filter, compute_block_means, upsample_blocks

_MEDIAN_SIZE = 9  # in blocks
_OPENING_RADIUS = 9  # in blocks


def estimate_background(channel: np.ndarray, window_size: float) -> np.ndarray:
    """Estimate the background of a float32 `channel` (H, W) by a grayscale opening of size `window_size`.

    The estimate holds even where bright objects are densely packed.
    """
    block_size = math.ceil(window_size / _OPENING_RADIUS / 2)
    filter_size = 2 * _OPENING_RADIUS + 1
    eroded = apply_separable_filter(compute_block_means(channel, block_size), filter_size, np.min)
    opened = apply_separable_filter(eroded, filter_size, np.max)
    return upsample_blocks(opened, block_size, channel.shape)


def estimate_median_background(channel: np.ndarray, window_size: float) -> np.ndarray:
    """Estimate the background of a float32 `channel` (H, W) by a separable median filter of size `window_size`.

    Objects may be brighter or darker than the background, but must cover less than half of the window.
    """
    block_size = math.ceil(window_size / _MEDIAN_SIZE)
    medians = apply_separable_filter(compute_block_means(channel, block_size), _MEDIAN_SIZE, _compute_median)
    return upsample_blocks(medians, block_size, channel.shape)


def _compute_median(values: np.ndarray, axis: int) -> np.ndarray:
    """Return the median along an `axis` of odd length. This is several times faster than np.median."""
    return np.sort(values, axis).take(values.shape[axis] // 2, axis)
