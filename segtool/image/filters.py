"""Gaussian blur, block reduction and separable rank filters for float32 channels of shape (H, W)."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from segtool import _kernels

_TRUNCATE = 2.5  # the radius of the Gaussian kernel, in sigmas
_TAP_COUNT_OFFSET = 1.3  # 1 for the center tap, and 0.3 to round a fractional radius up from 0.7
_UPSAMPLING_SIGMA = 0.8  # in blocks; suppresses grid artifacts
_MIN_BLUR_WEIGHT = np.float32(1e-12)  # this and the next prevent division by zero where all pixels are masked
_MIN_VALID_FRACTION = np.float32(1e-6)


def gaussian_blur(
    channel: np.ndarray, sigma: float, valid: np.ndarray | None = None, out: np.ndarray | None = None
) -> np.ndarray:
    """Blur `channel` by normalized convolution, in which pixels where `valid` is False have zero weight."""
    if valid is not None:
        weights = np.maximum(gaussian_blur(valid.astype(np.float32), sigma), _MIN_BLUR_WEIGHT)
        return np.divide(gaussian_blur(channel * valid, sigma), weights, out=out)
    blurred = np.empty(channel.shape, np.float32) if out is None else out
    _kernels.blur_channel(channel, _compute_gaussian_taps(sigma), blurred)
    return blurred


@lru_cache(64)
def _compute_gaussian_taps(sigma: float) -> np.ndarray:
    """Return one half of a normalized Gaussian kernel, starting at its center."""
    offsets = np.arange(int(_TRUNCATE * sigma + _TAP_COUNT_OFFSET))
    taps = np.exp(-0.5 * (offsets / sigma) ** 2)
    return (taps / (2 * taps.sum() - 1)).astype(np.float32)


def compute_block_means(channel: np.ndarray, block_size: int, valid: np.ndarray | None = None) -> np.ndarray:
    """Return the mean of the valid pixels of each square block, or 0 for a block with none.

    The last block along each axis may be smaller than `block_size`.
    """
    if valid is not None:
        valid_fractions = compute_block_means(valid.astype(np.float32), block_size)
        return compute_block_means(channel * valid, block_size) / np.maximum(valid_fractions, _MIN_VALID_FRACTION)
    return _kernels.reduce_blocks(np.ascontiguousarray(channel), block_size, False)


def compute_block_maxima(channel: np.ndarray, block_size: int) -> np.ndarray:
    return _kernels.reduce_blocks(np.ascontiguousarray(channel), block_size, True)


def upsample_blocks(blocks: np.ndarray, block_size: int, shape: tuple[int, ...]) -> np.ndarray:
    """Smooth one value per block, and interpolate the result bilinearly to a channel of `shape`."""
    channel = np.empty(shape, np.float32)
    smoothed = gaussian_blur(np.ascontiguousarray(blocks), _UPSAMPLING_SIGMA)
    _kernels.upsample_bilinear(smoothed, block_size, channel)
    return channel


def apply_separable_filter(channel: np.ndarray, window_size: int, reduce: Callable[..., np.ndarray]) -> np.ndarray:
    """Apply `reduce(values, axis=0)` over a sliding window, first along the columns and then along the rows.

    `window_size` must be odd. The channel is reflected at its border.
    """
    for _ in range(2):
        window_indices = _build_window_indices(len(channel), window_size)
        channel = reduce(channel.take(window_indices, axis=0), axis=0).T
    return channel


@lru_cache(256)
def _build_window_indices(length: int, window_size: int) -> np.ndarray:
    """Return an array (window_size, length) whose column i holds the indices of the window centered on i."""
    padded_indices = np.pad(np.arange(length), window_size // 2, "reflect")
    return sliding_window_view(padded_indices, length).copy()
