"""Named statistics of a small view of an image, which are the features of the scene classifier.

Only the color statistics depend on contrast or polarity.
classifier.json refers to the statistics by name.
"""

import math
from typing import NamedTuple

import numpy as np

from segtool import _kernels
from segtool.image.filters import gaussian_blur
from segtool.image.raster import Raster
from segtool.image.statistics import get_sorted_quantile
from segtool.scenes.color import find_color_axes

Statistics = dict[str, float]

_PERCENTILES = (0.2, 2, 10, 25, 50, 75, 90, 98, 99.8)
_OCTAVE_COUNT = 3
_MAGNITUDE_STRIDE = 5  # between the pixels that are sampled for the percentiles of the band-pass magnitude
_COLOR_LAG = 3  # the distance in pixels over which color differences are sampled
_COLOR_STRIDE = 7  # between color samples
_DENOISING_SIGMA = 0.7  # keeps noise from creating connected components
_BACKGROUND_SIGMA = 6.0  # of the blur that estimates the local background
_FINE_SIGMA = 1  # of the difference of Gaussians, in the pixels of each octave
_COARSE_SIGMA = 2
_STRUCTURE_TENSOR_SIGMA = 2
_BLOCKS_PER_SIDE = 4  # of the grid on which spatial uniformity is measured
_MIN_KNEE_TO_MEDIAN = 4.0  # deviations below this multiple of the median deviation are never compressed
_MIN_KNEE_TO_MAX = 0.01  # relative to the maximum deviation
_VARIANCE_DECIMALS = 4  # rounding makes the off-axis variance of a gray image exactly 0, for any band count
_EPSILON = 1e-9  # keeps the ratios of a uniform view finite


class MaskedChannel(NamedTuple):
    values: np.ndarray  # float32, shape (H, W)
    valid: np.ndarray | None  # bool, shape (H, W)

    def select_valid(self, values: np.ndarray) -> np.ndarray:
        """Return the elements of `values` (H, W) at the valid pixels, as a 1-D array."""
        return values.ravel() if self.valid is None else values[self.valid]

    def blur(self, sigma: float) -> np.ndarray:
        return gaussian_blur(self.values, sigma, self.valid)

    def downsample(self, blurred: np.ndarray) -> "MaskedChannel":
        """Return the next octave: every second row and column of `blurred`, a low-pass copy of `values`."""
        valid = None if self.valid is None else self.valid[::2, ::2]
        return MaskedChannel(blurred[::2, ::2].copy(), valid)


def describe_frame(view: Raster) -> Statistics:
    """Compute the statistics of a thumbnail of the whole image. `view` must not be uniform."""
    bands = _to_float_bands(view)
    signal = _extract_signal(bands, view.valid)
    denoised = signal.blur(_DENOISING_SIGMA)
    sample = signal.select_valid(denoised)
    groups = {
        "color": _describe_color(_select_valid_colors(bands, view.valid), view.is_rgb),
        "coarse color": _describe_coarse_color(bands),
        "intensity": _describe_intensity(signal),
        "layout": _describe_layout(signal),
        "above-mean components": _describe_components(denoised > _compute_mean(sample), signal),
        "half-max components": _describe_components(denoised > _compute_robust_max(sample) / 2, signal),
    }
    return flatten_statistics(groups) | _describe_structure(signal, denoised)


def describe_detail(view: Raster) -> Statistics:
    """Compute the statistics of a crop at or near full resolution."""
    signal = _extract_signal(_to_float_bands(view), view.valid)
    return _describe_structure(signal, signal.blur(_DENOISING_SIGMA))


def is_uniform(view: Raster) -> bool:
    colors = view.intensities.reshape(-1, view.channel_count) if view.valid is None else view.intensities[view.valid]
    return np.array_equal(colors[1:], colors[:-1])


def flatten_statistics(groups: dict[str, Statistics]) -> Statistics:
    return {f"{group} {name}": value for group, members in groups.items() for name, value in members.items()}


def _to_float_bands(view: Raster) -> np.ndarray:
    """Return the intensities as float32 in [0, 1], of shape (C, H, W)."""
    return np.divide(np.moveaxis(view.intensities, 2, 0), view.max_intensity, dtype=np.float32, order="C")


def _select_valid_colors(bands: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    return bands.reshape(len(bands), -1) if valid is None else bands[:, valid]


def _sample_color_differences(colors: np.ndarray) -> np.ndarray:
    """Sample short-range differences of `colors` (C, N), which uneven illumination does not affect."""
    return colors[:, _COLOR_LAG::_COLOR_STRIDE] - colors[:, :-_COLOR_LAG:_COLOR_STRIDE]


def _extract_signal(bands: np.ndarray, valid: np.ndarray | None) -> MaskedChannel:
    """Project `bands` (C, H, W) on the principal axis of their local differences, and standardize the result."""
    differences = _sample_color_differences(_select_valid_colors(bands, valid))
    axis = find_color_axes(differences)[0].astype(np.float32)
    return _standardize_channel(MaskedChannel(np.einsum("b,bij->ij", axis, bands), valid))


def _standardize_channel(channel: MaskedChannel) -> MaskedChannel:
    """Return `channel` with median 0, mean square 1 and a positive third moment. Outliers are compressed by arcsinh."""
    (median,) = _compute_percentiles(channel.select_valid(channel.values), 50)
    deviations = channel.values - np.float32(median)
    magnitudes = abs(channel.select_valid(deviations))
    median_deviation, high_deviation, max_deviation = _compute_percentiles(magnitudes, 50, 98, 100)
    knee = max(high_deviation, _MIN_KNEE_TO_MEDIAN * median_deviation, _MIN_KNEE_TO_MAX * max_deviation, _EPSILON)
    compressed = np.arcsinh(deviations / np.float32(knee))
    if channel.valid is not None:
        compressed[~channel.valid] = 0
    sample = channel.select_valid(compressed)
    third_moment = _compute_mean(sample * sample * sample)
    gain = math.copysign(1 / math.sqrt(_compute_mean_square(sample)), third_moment)
    return MaskedChannel(compressed * np.float32(gain), channel.valid)


def _describe_color(colors: np.ndarray, is_rgb: bool) -> Statistics:
    """Describe `colors` (C, N). Stains are purple, farmland is hazy green or tan, and fluorescence images are dark."""
    sample = colors[:, ::_COLOR_STRIDE]
    differences = _sample_color_differences(colors)
    mean_color = sample.mean(1)
    red, green, blue = mean_color.tolist() if is_rgb else (0, 0, 0)
    shadows, lightness, highlights = _compute_percentiles(sample.mean(0), 2, 50, 98)
    return {
        "shadows": shadows,
        "lightness": lightness,
        "contrast": highlights - shadows,
        "purple": (min(red, blue) - green) / (red + green + blue + _EPSILON),
        "blue": (blue - green) / (red + green + blue + _EPSILON),
        "off-axis variance": _compute_off_axis_variance(sample - mean_color[:, None]),
        "local off-axis variance": _compute_off_axis_variance(differences),
        "local contrast": _compute_mean(abs(differences).ravel()),
        "saturation": _compute_mean(np.ptp(sample, axis=0)),
    }


def _describe_coarse_color(bands: np.ndarray) -> Statistics:
    """Describe the block means of `bands` (C, H, W). A field of objects has similar colors everywhere."""
    colors = np.array([_compute_grid_means(band).ravel() for band in bands])
    offsets = colors - colors.mean(1, keepdims=True)
    return {
        "lightness deviation": _compute_mean(abs(offsets.mean(0))),
        "chroma deviation": _compute_mean(np.ptp(offsets, axis=0)),
    }


def _compute_off_axis_variance(offsets: np.ndarray) -> float:
    """Return the fraction of the variance of `offsets` (C, N) that the first principal component does not explain."""
    variances = np.linalg.eigvalsh((offsets @ offsets.T).astype(float))
    return round(float(variances[:-1].sum() / (variances.sum() + _EPSILON)), _VARIANCE_DECIMALS)


def _describe_intensity(signal: MaskedChannel) -> Statistics:
    """Normalize the inner percentiles to the range of the outer two. A background makes most of them nearly equal."""
    low, *inner, high = _compute_percentiles(signal.select_valid(signal.values), *_PERCENTILES)
    intensity_range = high - low + _EPSILON
    statistics = {
        f"percentile {percentile}": (intensity - low) / intensity_range
        for percentile, intensity in zip(_PERCENTILES[1:-1], inner, strict=True)
    }
    statistics["interquartile range"] = statistics["percentile 75"] - statistics["percentile 25"]
    return statistics


def _describe_layout(signal: MaskedChannel) -> Statistics:
    """Measure the variance of the row, column and block means. A photograph's horizon or subject raises them."""
    profile_variances = [float(signal.values.mean(axis).var()) for axis in (0, 1)]
    border = np.concatenate([*signal.values[[0, -1]], *signal.values.T[[0, -1]]])
    return {
        "border mean": _compute_mean(border),
        "border variance": float(border.var()),
        "border roughness": _compute_mean(abs(np.diff(border))),
        "max profile variance": max(profile_variances),
        "min profile variance": min(profile_variances),
        "block variance": float(_compute_grid_means(signal.values).var()),
    }


def _describe_structure(signal: MaskedChannel, denoised: np.ndarray) -> Statistics:
    """Describe the components that are brighter than their surroundings, and the texture and gradients per octave."""
    high_pass = denoised - signal.blur(_BACKGROUND_SIGMA)
    threshold = _compute_robust_max(signal.select_valid(high_pass)) / 3
    groups = {"high-pass components": _describe_components(high_pass > threshold, signal)}
    for octave in range(_OCTAVE_COUNT):
        fine = signal.blur(_FINE_SIGMA)
        coarse = signal.blur(_COARSE_SIGMA)
        groups[f"octave {octave}"] = _describe_texture(signal, fine, coarse) | _describe_gradients(signal, fine)
        signal = signal.downsample(fine)
    return flatten_statistics(groups)


def _describe_components(foreground: np.ndarray, signal: MaskedChannel) -> Statistics:
    """Describe the connected components of the bool mask `foreground` (H, W).

    Objects are typically numerous, compact and of similar size, and their background is connected.
    """
    components = foreground.astype(np.int32)
    is_foreground = _kernels.label_components_inplace(components, False) == 1
    areas = np.bincount(signal.select_valid(components), minlength=len(is_foreground))
    is_object = is_foreground & (areas > 0)
    object_areas = areas[is_object].astype(float)
    background_areas = areas[~is_object].astype(float)
    total_area = object_areas.sum() + _EPSILON
    total_width = np.sqrt(object_areas).sum() + _EPSILON
    perimeter = np.count_nonzero(foreground[1:] != foreground[:-1])
    perimeter += np.count_nonzero(foreground[:, 1:] != foreground[:, :-1])
    effective_count = total_area**2 / (object_areas @ object_areas + _EPSILON)  # the inverse Simpson index
    return {
        "coverage": total_area / max(areas.sum(), 1),
        "count": len(object_areas),
        "effective count": effective_count,
        "size uniformity": effective_count / max(len(object_areas), 1),
        "width": total_area / total_width,
        "perimeter ratio": perimeter / total_width,
        "effective background count": background_areas.sum() ** 2 / (background_areas @ background_areas + _EPSILON),
        "largest background fraction": background_areas.max(initial=0) / (background_areas.sum() + _EPSILON),
    }


def _describe_texture(signal: MaskedChannel, fine: np.ndarray, coarse: np.ndarray) -> Statistics:
    """Describe the difference of Gaussians `fine - coarse`: its power, skew, sparsity, blobs and spatial uniformity."""
    band_pass = fine - coarse
    if signal.valid is not None:
        band_pass *= signal.valid
    sample = signal.select_valid(band_pass)
    power = _compute_mean_square(sample)
    magnitudes = abs(sample) / np.float32(math.sqrt(power))
    quartile, median = _compute_percentiles(magnitudes[::_MAGNITUDE_STRIDE], 25, 50)
    block_magnitudes = np.sort(_compute_grid_means(abs(band_pass)).ravel())
    mean_block_magnitude = _compute_mean(block_magnitudes) + _EPSILON
    bright_response, dark_response = _kernels.sum_blob_responses(fine, _FINE_SIGMA, 0)
    return {
        "power": power,
        "noise ratio": _compute_mean_square(signal.select_valid(signal.values - fine)) / power,
        "skew": _compute_mean(sample * sample * sample) / power**1.5,
        "mean magnitude": _compute_mean(magnitudes),
        "quartile magnitude": quartile,
        "median magnitude": median,
        "bright blob response": bright_response / (power * max(len(sample), 1)),
        "bright blob fraction": bright_response / (bright_response + dark_response + _EPSILON),
        "nonuniformity": _compute_mean_square(block_magnitudes) / mean_block_magnitude**2,
        "smoothest block magnitude": _compute_mean(block_magnitudes[:1]) / mean_block_magnitude,
    }


def _describe_gradients(signal: MaskedChannel, fine: np.ndarray) -> Statistics:
    """Describe the sparsity of the gradients of `fine`, and the coherence of their structure tensor."""
    gradient_x = fine[1:-1, 2:] - fine[1:-1, :-2]
    gradient_y = fine[2:, 1:-1] - fine[:-2, 1:-1]
    if signal.valid is not None:
        gradient_x *= signal.valid[1:-1, 1:-1]
        gradient_y *= signal.valid[1:-1, 1:-1]
    energy = gradient_x * gradient_x + gradient_y * gradient_y
    mean_energy = _compute_mean(energy.ravel()) + _EPSILON

    # In the double-angle representation, opposite gradients add up instead of canceling.
    axial = gradient_x * gradient_x - gradient_y * gradient_y
    diagonal = 2 * gradient_x * gradient_y
    local_axial = gaussian_blur(axial, _STRUCTURE_TENSOR_SIGMA)
    local_diagonal = gaussian_blur(diagonal, _STRUCTURE_TENSOR_SIGMA)
    local_anisotropy = np.sqrt(local_axial**2 + local_diagonal**2)
    global_anisotropy = math.hypot(_compute_mean(axial.ravel()), _compute_mean(diagonal.ravel()))
    return {
        "mean gradient": _compute_mean(np.sqrt(energy).ravel()) / math.sqrt(mean_energy),
        "local coherence": _compute_mean(local_anisotropy.ravel()) / mean_energy,
        "global coherence": global_anisotropy / mean_energy,
        "axis alignment": _compute_mean_square(axial.ravel()) / _compute_mean_square(energy.ravel()),
    }


def _compute_grid_means(values: np.ndarray) -> np.ndarray:
    """Average `values` (H, W) over a square grid of equal, rectangular blocks. The remainder is cropped."""
    count = min(_BLOCKS_PER_SIDE, *values.shape)
    block_height = values.shape[0] // count
    block_width = values.shape[1] // count
    cropped = values[: count * block_height, : count * block_width]
    strip_sums = cropped.reshape(count, block_height, -1).sum(1)
    return strip_sums.reshape(count, count, block_width).sum(2) / (block_height * block_width)


def _compute_mean(values: np.ndarray) -> float:
    """Return the mean of 1-D `values`, or 0 if they are empty."""
    return float(values.sum()) / max(len(values), 1)


def _compute_mean_square(values: np.ndarray) -> float:
    """Return the mean square of 1-D `values`, plus _EPSILON so that it can be a divisor."""
    return float(values @ values) / max(len(values), 1) + _EPSILON


def _compute_robust_max(values: np.ndarray) -> float:
    return _compute_percentiles(values, _PERCENTILES[-1])[0]


def _compute_percentiles(values: np.ndarray, *percentiles: float) -> list[float]:
    """Return nearest-rank percentiles, or zeros for empty `values`. Several times faster here than np.percentile."""
    if not len(values):
        return [0.0] * len(percentiles)
    sorted_values = np.sort(values)
    return [get_sorted_quantile(sorted_values, percentile / 100) for percentile in percentiles]
