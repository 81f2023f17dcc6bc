"""Conversion of an image with any band count and value range to the network's input channels."""

from typing import NamedTuple

import numpy as np

from segtool.image.statistics import get_sorted_quantile

INPUT_CHANNEL_COUNT = 3
INPUT_RANGE = 3.0  # a band's intensity range maps to an interval of this length, before arcsinh
_QUANTILES = (0.005, 0.5, 0.998)
_MAX_SAMPLE_COUNT = 20_000
_MAX_INPUT = 4.0


class BandNormalization(NamedTuple):
    """Each band's median and intensity range. The tiles of one image must share them."""

    medians: tuple[float, ...]
    ranges: tuple[float, ...]


def estimate_normalization(image: np.ndarray, valid: np.ndarray | None = None) -> BandNormalization:
    """Measure a subsample of the `valid` pixels of `image`, which is finite and has the bands as its last axis."""
    pixels = image.reshape(-1, image.shape[-1]) if valid is None else image[valid]
    # An odd stride avoids sampling the same few columns of an image whose width is a power of 2.
    samples = np.sort(pixels[:: (len(pixels) // _MAX_SAMPLE_COUNT) | 1].T)
    lows, medians, highs = np.array([[get_sorted_quantile(band, each) for band in samples] for each in _QUANTILES])
    ranges = highs - lows
    if not ranges.any():
        ranges = pixels.max(0).astype(float) - pixels.min(0)
    return BandNormalization(tuple(medians.tolist()), tuple(ranges.tolist()))


def normalize_bands(image: np.ndarray, normalization: BandNormalization) -> np.ndarray:
    """Return float32 channels (C, H, W) for `image` (H, W, bands), with C = 1 for one band and otherwise 3.

    A band is divided by the geometric mean of its own range and the largest range: a dim stain becomes visible,
    and a band of pure noise stays weak. Two bands get a zero channel. Of more than three, the two with the largest
    ranges are kept and the others are averaged.
    """
    band_count = image.shape[2]
    largest_range = max(normalization.ranges) or 1.0
    band_to_channel = np.arange(band_count)
    if band_count > INPUT_CHANNEL_COUNT:
        ranks = np.argsort(np.argsort(np.negative(normalization.ranges), kind="stable"))
        band_to_channel = np.minimum(ranks, INPUT_CHANNEL_COUNT - 1)
    channels = np.zeros((1 if band_count == 1 else INPUT_CHANNEL_COUNT, *image.shape[:2]), np.float32)
    for band, (median, band_range) in enumerate(zip(*normalization, strict=True)):
        gain = INPUT_RANGE / np.sqrt(band_range or largest_range) / np.sqrt(largest_range)
        channels[band_to_channel[band]] += _compress_band(image[..., band], median, gain)
    if band_count > INPUT_CHANNEL_COUNT:
        channels[-1] /= band_count - (INPUT_CHANNEL_COUNT - 1)
    return channels


def _compress_band(band: np.ndarray, median: float, gain: float) -> np.ndarray:
    if band.dtype in (np.uint8, np.uint16):  # a lookup table is several times faster
        table = _compress_band(np.arange(int(band.max()) + 1, dtype=np.float32), median, gain)
        return table[band]
    values = (band.astype(np.float32) - np.float32(median)) * np.float32(gain)
    return np.arcsinh(values, out=values).clip(-_MAX_INPUT, _MAX_INPUT, out=values)
