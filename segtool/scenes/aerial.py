"""Calibration for aerial images and other mosaics. Sizes are in pixels, so the field of view has no effect."""

from typing import NamedTuple

import numpy as np

from segtool.hierarchy.calibrated_image import CalibratedImage, choose_downsample_factor, quantize_ratio
from segtool.image.raster import Raster
from segtool.image.statistics import compute_quantile, sample_pixels
from segtool.options import round_significant
from segtool.scenes.base import CalibrationSettings, Geometry, SceneType, copy_read_only
from segtool.scenes.color import (
    ColorCalibration,
    apply_color_calibration,
    calibrate_color,
    estimate_noise,
    stretch_contrast_inplace,
)

_UNITS_PER_PATCH = 96  # the scene's unit length is one pixel when patches are this many pixels wide
_MIN_SCALE = 0.125

# These were set manually, and validated on the farmland images.
_COLOR_SIGMA = 2.4
_SUPERPIXEL_SIZE = 50  # in square units
_SMOOTHING_ROUNDS = 5

_MIN_SUPERPIXEL_SIZE = 6  # in downsampled pixels
_MIN_SIZE_FRACTION = 1 / 14  # of the squared patch size, for a fully textured image
_TEXTURED_NUGGET = 0.2  # the normalized variogram at lag 1 is at least this in aerial photographs
_MIN_TEXTURE_FACTOR = 1 / 16  # scales the minimum size in the smoothest image
_TARGET_SPREAD = 20.0  # of the colors after calibration
_SPREAD_QUANTILE = 0.75  # of the distances from the median color
_MAX_GAIN = 16.0
_MAX_NOISE = 8.0  # the gain is limited so that the noise does not exceed this

_LAGS = (1, 2, 4, 8, 16, 32, 64, 128)  # in pixels
_MAX_SAMPLED_LINES = 96  # along each axis
_SILL_FRACTION = 0.88  # the variogram of a mosaic attains this fraction of its sill at slightly under the patch size
_MAX_FINAL_INCREASE = 0.05  # a larger increase over the last lag means that patches are at least that wide
_PATCH_SIZE_PER_LAG = 1.2


class AerialParameters(NamedTuple):
    geometry: Geometry
    color: ColorCalibration
    center: np.ndarray  # the median color, shape (channels,)
    gain: float
    noise: float  # after the gain


class AerialScene(SceneType[AerialParameters]):
    name = "aerial"
    score_name = "object F1"
    halo_object_sizes = 2.5  # a patch is compared with its neighbors
    max_full_resolution_size = 135

    def calibrate(self, sample: Raster, settings: CalibrationSettings) -> tuple[AerialParameters, CalibratedImage]:
        variogram = _compute_variogram(sample)
        patch_size = settings.options.object_size or _estimate_patch_size(variogram, sample)
        min_size = _compute_min_size(variogram, patch_size)
        factor = choose_downsample_factor(patch_size / _UNITS_PER_PATCH, min_size, settings.options)
        scale = max(patch_size / factor / _UNITS_PER_PATCH, _MIN_SCALE)
        geometry = Geometry(patch_size, min_size, factor, scale)

        downsampled = sample.downsample(factor)
        color, channels = calibrate_color(downsampled, settings)
        noise = estimate_noise(channels, downsampled.valid)
        center, spread = _estimate_center_and_spread(sample_pixels(channels, downsampled.valid))
        gain = quantize_ratio(1 / max(spread / _TARGET_SPREAD, noise / _MAX_NOISE, 1 / _MAX_GAIN))
        parameters = AerialParameters(geometry, color, copy_read_only(center), gain, noise * gain)
        stretch_contrast_inplace(channels, center, gain)
        return parameters, _build_calibrated_image(sample, downsampled, channels, parameters)

    def apply_calibration(self, image: Raster, parameters: AerialParameters) -> CalibratedImage:
        downsampled = image.downsample(parameters.geometry.downsample_factor)
        channels = apply_color_calibration(downsampled, parameters.color)
        stretch_contrast_inplace(channels, parameters.center, parameters.gain)
        return _build_calibrated_image(image, downsampled, channels, parameters)


def _build_calibrated_image(
    image: Raster, downsampled: Raster, channels: np.ndarray, parameters: AerialParameters
) -> CalibratedImage:
    geometry = parameters.geometry
    return CalibratedImage(
        image,
        geometry.downsample_factor,
        downsampled,
        geometry.scale,
        channels,
        parameters.gain,
        noise=parameters.noise,
        noiseless_sigma=_COLOR_SIGMA,
        superpixel_size=max(_SUPERPIXEL_SIZE * geometry.scale, _MIN_SUPERPIXEL_SIZE),
        min_size=geometry.min_size,
        smoothing_rounds=_SMOOTHING_ROUNDS,
        object_size=geometry.object_size,
    )


def _estimate_center_and_spread(colors: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the median (C,) of `colors` (C, N), and a robust measure of their distance from it."""
    center = compute_quantile(colors, 0.5)
    distances = np.linalg.norm(colors.T - center, axis=1)
    return center, float(compute_quantile(distances, _SPREAD_QUANTILE))


def _compute_variogram(raster: Raster) -> np.ndarray:
    """Return the mean color distance at each lag that fits in `raster`, normalized to a maximum of 1.

    The result is empty for a uniform image.
    """
    lags = [lag for lag in _LAGS if lag <= max(raster.shape) / 2]
    totals, counts = np.sum([_sum_lagged_distances(raster, axis, lags) for axis in (0, 1)], axis=0)
    mean_distances = totals / np.maximum(counts, 1)
    if not mean_distances.any():
        return np.empty(0)
    return mean_distances / mean_distances.max()


def _sum_lagged_distances(raster: Raster, axis: int, lags: list[int]) -> np.ndarray:
    """Sum the color distances along sampled rows (`axis` 0) or columns (`axis` 1).

    The result has shape (2, len(lags)): the sums, and the numbers of pixel pairs.
    """
    lines = np.s_[:: raster.shape[axis] // _MAX_SAMPLED_LINES + 1]
    sampled_lines = raster.intensities.swapaxes(0, axis)[lines]
    bands = np.moveaxis(sampled_lines, 2, 0).astype(np.float32, "C")
    valid = None if raster.valid is None else raster.valid.swapaxes(0, axis)[lines]
    sums = np.zeros((2, len(lags)))
    for index, lag in enumerate(lags):
        differences = bands[..., lag:] - bands[..., :-lag]
        distances = np.sqrt(np.einsum("bij,bij->ij", differences, differences))
        if valid is not None:
            distances = distances[valid[:, lag:] & valid[:, :-lag]]
        sums[:, index] = distances.sum(dtype=float), distances.size
    return sums


def _estimate_patch_size(variogram: np.ndarray, raster: Raster) -> float:
    """Estimate the patch size from the range of `variogram`: the lag at which pixels are nearly uncorrelated."""
    if not len(variogram) or variogram[0] == 1:
        return float(min(max(raster.shape), _UNITS_PER_PATCH))
    if len(variogram) == len(_LAGS) and variogram[-1] - variogram[-2] > _MAX_FINAL_INCREASE:
        return float(_UNITS_PER_PATCH)
    nugget = variogram[0]  # the distance between adjacent pixels, which is mostly noise
    sill_fractions = np.maximum.accumulate((variogram - nugget) / (1 - nugget))
    log_lag = np.interp(_SILL_FRACTION, sill_fractions, np.log2(_LAGS[: len(variogram)]))
    patch_size = _PATCH_SIZE_PER_LAG * 2**log_lag
    return round_significant(_UNITS_PER_PATCH * quantize_ratio(min(patch_size / _UNITS_PER_PATCH, 1)))


def _compute_min_size(variogram: np.ndarray, patch_size: float) -> int:
    """Return the default minimum segment area. It is lower in a smooth image, where a small patch is not texture."""
    texture = (variogram[0] / _TEXTURED_NUGGET) ** 2 if len(variogram) else 0
    texture_factor = min(max(texture, _MIN_TEXTURE_FACTOR), 1)
    fraction = _MIN_SIZE_FRACTION * quantize_ratio(texture_factor)
    return max(round(fraction * patch_size**2), _MIN_SUPERPIXEL_SIZE)
