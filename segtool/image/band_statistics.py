"""Robust statistics of each band from a regular sample: extremes, noise, outliers and the inlier range."""

import math
from typing import NamedTuple

import numpy as np

from segtool.image.picture import Picture
from segtool.image.statistics import get_sorted_quantile

_SAMPLE_VALUE_COUNT = 1 << 19
_MIN_SAMPLE_PIXEL_COUNT = 1 << 14  # whatever the band count
_NOISE_SAMPLE_SIZE = 1 << 15
_MIN_VALUE_COUNT = 16  # with fewer values, neither noise nor outliers are estimated

_HOT_PIXEL_FRACTION = 1e-4  # half the default minimum segment size, so that no retained object counts as hot pixels
_MIN_OUTLIER_GAP = 4  # between an outlier and the other values, as a multiple of their robust range
_ROBUST_RANGE_QUANTILES = (0.001, 0.999)
_MAX_OUTLIER_VALUE_COUNT = 3

_DIFFERENCE_QUANTILE = 0.75  # of the absolute differences between neighboring pixels
_DIFFERENCE_PER_SIGMA = 1.63  # that quantile in Gaussian noise of unit variance
_QUANTIZATION_NOISE = 0.5  # the minimum noise of integer data
_MIN_CONTRAST_SIGMAS = 5
_MIN_NOISELESS_CONTRAST = 1e-3  # as a fraction of the range
_TYPICAL_CONTRAST_QUANTILE = 0.8  # of the significant contrasts, so under a fifth of them can be outliers
_INLIER_RADIUS = 3  # around the median, in typical contrasts
_MAX_UNTRIMMED_RADIUS = 10  # in typical contrasts; a wider range would leave the inliers too little contrast


class BandStatistics(NamedTuple):
    values: np.ndarray  # a sorted float64 sample without hot pixels, plus the extremes of objects that it missed
    noise: float  # standard deviation
    outlier_counts: dict[float, int]  # the sample count of each isolated extreme value, such as a fill value
    inlier_range: tuple[float, float]  # the full range, unless a few extreme values would dominate it
    has_outlier_objects: bool = False  # `inlier_range` excludes more than the values in `outlier_counts`

    @property
    def extremes(self) -> tuple[float, float]:
        return float(self.values[0]), float(self.values[-1])


def sample_pixel_indices(image: Picture) -> np.ndarray:
    """Return the flat indices of a regular sample of the valid pixels."""
    height, width, band_count = image.pixels.shape
    valid_count = image.valid_count
    sample_size = max(_SAMPLE_VALUE_COUNT // band_count, _MIN_SAMPLE_PIXEL_COUNT)
    stride = math.ceil(valid_count / sample_size)
    while math.gcd(stride, width) > 1:  # a common factor would make the sample miss entire columns
        stride += 1
    if image.valid is None:
        return np.arange(0, height * width, stride)
    return np.flatnonzero(image.valid)[::stride]


def compute_band_statistics(image: Picture, bands: list[int]) -> list[BandStatistics]:
    indices = sample_pixel_indices(image)
    pixels = image.pixels.reshape(-1, image.pixels.shape[2])
    neighbor_indices = np.minimum(indices + 1, len(pixels) - 1)
    if image.valid is not None:
        neighbor_indices = np.where(image.valid.ravel()[neighbor_indices], neighbor_indices, indices)
    sample = pixels.take(indices, axis=0)
    neighbors = pixels.take(neighbor_indices, axis=0)
    return [_analyze_band(sample[:, band], neighbors[:, band], image.pixels[..., band], image.valid) for band in bands]


@np.errstate(over="ignore")  # a fill value may be the largest finite float
def _analyze_band(
    sample: np.ndarray, neighbors: np.ndarray, band: np.ndarray, valid: np.ndarray | None
) -> BandStatistics:
    """Compute the statistics of `band` (H, W) from its `sample` (n,) and the value after each sampled pixel (n,)."""
    values = np.sort(sample).astype(float)
    if len(values) < _MIN_VALUE_COUNT:
        return BandStatistics(values, 0.0, {}, (float(values[0]), float(values[-1])))
    valid_values = np.ascontiguousarray(band) if valid is None else band[valid]
    extremes = float(valid_values.min()), float(valid_values.max())
    _, outlier_counts = _remove_outliers(np.concatenate([extremes[:1], values, extremes[1:]]))
    values = _remove_hot_pixels(values, extremes, band, valid)
    retained, _ = _remove_outliers(values)
    retained_range = retained[0], retained[-1]
    noise = _estimate_noise(sample, neighbors, *retained_range)
    inlier_range = _estimate_inlier_range(retained, noise, is_quantized=band.dtype.kind != "f")
    return BandStatistics(values, noise, outlier_counts, inlier_range, inlier_range != retained_range)


def _estimate_noise(sample: np.ndarray, neighbors: np.ndarray, low: float, high: float) -> float:
    """Estimate the noise's standard deviation from the sampled pixels whose values are in [`low`, `high`]."""
    stride = len(sample) // _NOISE_SAMPLE_SIZE + 1
    subsample = sample[::stride]
    is_in_range = (subsample >= low) & (subsample <= high)
    differences = abs(np.subtract(subsample, neighbors[::stride], dtype=float))[is_in_range]
    if not len(differences):
        return 0.0
    return float(np.quantile(differences, _DIFFERENCE_QUANTILE)) / _DIFFERENCE_PER_SIGMA


def _remove_hot_pixels(
    sorted_values: np.ndarray, extremes: tuple[float, float], band: np.ndarray, valid: np.ndarray | None
) -> np.ndarray:
    """Remove rare values far outside the range of the others, unless they are adjacent, as in a small bright object."""
    trim_count = math.ceil(_HOT_PIXEL_FRACTION * len(sorted_values))
    low, high = sorted_values[trim_count], sorted_values[-1 - trim_count]
    margin = high / 2 - low / 2
    lower_limit, upper_limit = low - margin, high + margin
    if lower_limit <= extremes[0] and extremes[1] <= upper_limit:
        return sorted_values
    if margin:
        sorted_values = sorted_values[(sorted_values >= lower_limit) & (sorted_values <= upper_limit)]
    is_extreme = (band < lower_limit) | (band > upper_limit)
    if valid is not None:
        is_extreme &= valid
    center, below, right = np.s_[:-1, :-1], np.s_[1:, :-1], np.s_[:-1, 1:]
    is_object = is_extreme[center] & is_extreme[below] & is_extreme[right]
    object_values = np.concatenate([band[slices][is_object] for slices in (center, below, right)])
    if not object_values.size:
        return sorted_values
    return np.sort(np.append(sorted_values, [object_values.min(), object_values.max()]))


def _remove_outliers(sorted_values: np.ndarray) -> tuple[np.ndarray, dict[float, int]]:
    """Remove the minimum or maximum for as long as a wide gap separates it from a non-constant remainder.

    Returns the remaining values and the count of each removed value.
    """
    outlier_counts: dict[float, int] = {}
    while len(outlier_counts) < _MAX_OUTLIER_VALUE_COUNT:
        minimum, maximum = sorted_values[0], sorted_values[-1]
        start = int(np.searchsorted(sorted_values, minimum, "right"))
        stop = int(np.searchsorted(sorted_values, maximum, "left"))
        inner_range = _compute_robust_range(sorted_values[start:stop])  # both extremes may be outliers
        above, below = sorted_values[start:], sorted_values[:stop]
        if len(above) and _is_outlier_gap(above[0] - minimum, above, inner_range):
            outlier_counts[float(minimum)] = start
            sorted_values = above
        elif len(below) and _is_outlier_gap(maximum - below[-1], below, inner_range):
            outlier_counts[float(maximum)] = len(sorted_values) - stop
            sorted_values = below
        else:
            break
    return sorted_values, outlier_counts


def _is_outlier_gap(gap: float, remainder: np.ndarray, inner_range: float) -> bool:
    reference_range = inner_range or _compute_robust_range(remainder)
    return 0 < _MIN_OUTLIER_GAP * reference_range < gap


def _compute_robust_range(sorted_values: np.ndarray) -> float:
    """Return the distance between `_ROBUST_RANGE_QUANTILES`, or between the extremes if those are equal."""
    if len(sorted_values) < _MIN_VALUE_COUNT:
        return 0.0
    low, high = (get_sorted_quantile(sorted_values, fraction) for fraction in _ROBUST_RANGE_QUANTILES)
    if low == high:
        return float(sorted_values[-1]) - float(sorted_values[0])
    return high - low


def _estimate_inlier_range(sorted_values: np.ndarray, noise: float, is_quantized: bool) -> tuple[float, float]:
    """Estimate the inlier range from the values that differ significantly from the median.

    Ignoring the other values makes sparse objects on a flat background inliers.
    """
    low, high = float(sorted_values[0]), float(sorted_values[-1])
    median = float(sorted_values[len(sorted_values) // 2])
    if noise:
        min_noise = _QUANTIZATION_NOISE if is_quantized else 0
        min_contrast = _MIN_CONTRAST_SIGMAS * max(noise, min_noise)
    else:
        min_contrast = _MIN_NOISELESS_CONTRAST * (high - low)
    contrasts = abs(sorted_values - median)
    significant_contrasts = contrasts[contrasts > min_contrast]
    if not len(significant_contrasts):
        return low, high
    typical_contrast = float(np.quantile(significant_contrasts, _TYPICAL_CONTRAST_QUANTILE))
    inliers = sorted_values[contrasts <= _INLIER_RADIUS * typical_contrast]
    if median - low > _MAX_UNTRIMMED_RADIUS * typical_contrast:
        low = float(inliers[0])
    if high - median > _MAX_UNTRIMMED_RADIUS * typical_contrast:
        high = float(inliers[-1])
    return low, high
