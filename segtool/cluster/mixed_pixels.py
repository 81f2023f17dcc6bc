"""Mixed pixels: those on a boundary, whose colors are mixtures of the colors on its two sides."""

import numpy as np

from segtool.cluster.histogram import Histogram
from segtool.image.raster import Raster

_NEIGHBOR_DISTANCES = (1, 2)  # pixels; JPEG chroma subsampling spreads color over two
_MIN_CONTRAST = 0.1  # fraction of the maximum intensity
_PURE_TOLERANCE = 0.1  # fraction of the contrast, within which a pixel has the color of one side
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # sampling at its multiples does not alias with the image columns
_MIXED_PIXEL_WEIGHT = 0.01  # relative to a pure pixel
_BACKGROUND_CANDIDATE_COUNT = 8  # one side of a boundary is assumed to be among this many commonest colors


def sample_mixed_pixels(raster: Raster, histogram: Histogram, sample_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Sample about `sample_size` valid pixels. Return the bin of each, and whether it is a mixed pixel."""
    if sample_size >= raster.pixel_count:
        indices = np.arange(raster.pixel_count)
    else:
        indices = np.sort((np.arange(sample_size) * _GOLDEN_RATIO % 1 * raster.pixel_count).astype(int))
    indices = indices[histogram.point_to_bin.take(indices) >= 0]
    pixels = raster.intensities.reshape(-1, raster.channel_count)
    colors = pixels.take(indices, axis=0).astype(np.float32)

    def get_neighbor_colors(offset: int) -> np.ndarray:
        return pixels.take(indices + offset, axis=0, mode="clip").astype(np.float32)

    is_mixed = np.zeros(len(indices), bool)
    for offset in (distance * stride for distance in _NEIGHBOR_DISTANCES for stride in (1, raster.shape[1])):
        before = get_neighbor_colors(-offset)
        difference = get_neighbor_colors(offset) - before
        squared_contrast = np.einsum("ij,ij->i", difference, difference)
        projection = np.einsum("ij,ij->i", colors - before, difference)
        is_between = (projection > _PURE_TOLERANCE * squared_contrast) & (
            projection < (1 - _PURE_TOLERANCE) * squared_contrast
        )
        is_mixed |= is_between & (squared_contrast > (_MIN_CONTRAST * raster.max_intensity) ** 2)
    return histogram.point_to_bin.take(indices), is_mixed


def compute_pure_fractions(bins: np.ndarray, is_mixed: np.ndarray, bin_count: int) -> np.ndarray:
    """Return the fraction of each bin's sampled pixels that are not mixed, at least `_MIXED_PIXEL_WEIGHT`."""
    sample_counts = np.bincount(bins, minlength=bin_count)
    pure_counts = np.bincount(bins, ~is_mixed, bin_count)
    return np.maximum(pure_counts / np.maximum(sample_counts, 1), _MIXED_PIXEL_WEIGHT)


def find_dominant_components(mixed_colors: np.ndarray, palette: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fit each of the (N, C) colors as a mixture of two `palette` colors, and return the index of the major one.

    The nearest palette color may be neither of the two: a mixture of yellow and blue is gray.
    """
    min_errors = np.full(len(mixed_colors), np.inf)
    dominant = np.zeros(len(mixed_colors), int)
    rows = np.arange(len(mixed_colors))
    for background in np.argsort(-weights, kind="stable")[:_BACKGROUND_CANDIDATE_COUNT]:
        offsets = mixed_colors - palette[background]
        directions = palette - palette[background]
        squared_lengths = np.maximum(np.square(directions).sum(1), np.finfo(float).eps)
        projections = offsets @ directions.T
        fractions = (projections / squared_lengths).clip(0, 1)
        errors = np.square(offsets).sum(1, keepdims=True) - 2 * fractions * projections + fractions**2 * squared_lengths
        foregrounds = errors.argmin(1)
        is_better = errors[rows, foregrounds] < min_errors
        dominant[is_better] = np.where(fractions[rows, foregrounds] > 0.5, foregrounds, background)[is_better]
        min_errors[is_better] = errors[rows, foregrounds][is_better]
    return dominant
