"""The color conversion and contrast normalization that all scene types use."""

import math
from typing import NamedTuple

import numpy as np

from segtool._kernels.constants import MAX_CHANNEL_COUNT
from segtool.cluster.color_projection import compute_principal_axes
from segtool.hierarchy.calibrated_image import quantize_ratio
from segtool.image.raster import Raster, get_color_unit
from segtool.image.statistics import estimate_noise_variance, sample_pixels
from segtool.scenes.base import CalibrationSettings, copy_read_only

MID_LIGHTNESS = 50.0
NEGLIGIBLE_NOISE = 3.0  # Lab units


class ColorCalibration(NamedTuple):
    """The map from a raster to its color channels: gray, Lab, or the leading principal components; all in Lab units."""

    color_space: str
    unit: float  # feature units per Lab unit
    is_gray: bool = False  # only the first feature is kept
    projection: tuple[np.ndarray, np.ndarray] | None = None  # axes (channels, features), and the mean (features,)
    chroma_divisors: tuple[float, ...] = ()  # for each channel after the first


def calibrate_color(
    sample: Raster, settings: CalibrationSettings, tolerated_noise: float | None = None
) -> tuple[ColorCalibration, np.ndarray]:
    """Estimate the color calibration, and return it with the float32 channels (channels, rows, columns) of `sample`.

    Unless `tolerated_noise` is None, chroma channels are attenuated to that noise level or to that of the lightness.
    """
    axes = settings.axes
    unit = get_color_unit(settings.color_space, sample.channel_count) if axes is None else 1.0
    calibration = ColorCalibration(settings.color_space, unit)
    features = _compute_features(sample, calibration)
    if axes is None and sample.is_gray_or_rgb:
        calibration = calibration._replace(is_gray=not features[1:].any())
    else:
        colors = sample_pixels(features, sample.valid)
        mean = colors.mean(1)
        axes = find_color_axes(colors - mean[:, None]) if axes is None else axes
        calibration = calibration._replace(projection=(copy_read_only(axes), copy_read_only(mean)))
    channels = _project_features(features, calibration)
    if tolerated_noise is not None:
        divisors = _estimate_chroma_divisors(channels, sample.valid, tolerated_noise)
        calibration = calibration._replace(chroma_divisors=divisors)
    _attenuate_chroma_inplace(channels, calibration)
    return calibration, channels


def apply_color_calibration(image: Raster, calibration: ColorCalibration) -> np.ndarray:
    """Return the float32 channels of `image`, of shape (channels, rows, columns)."""
    channels = _project_features(_compute_features(image, calibration), calibration)
    _attenuate_chroma_inplace(channels, calibration)
    return channels


def _compute_features(image: Raster, calibration: ColorCalibration) -> np.ndarray:
    features = image.compute_color_features(calibration.color_space)
    if calibration.unit != 1:
        features /= np.float32(calibration.unit)
    return features


def _project_features(features: np.ndarray, calibration: ColorCalibration) -> np.ndarray:
    if calibration.projection:
        return project_channels(features, *calibration.projection, MID_LIGHTNESS)
    return features[:1] if calibration.is_gray else features


def _estimate_chroma_divisors(
    channels: np.ndarray, valid: np.ndarray | None, tolerated_noise: float
) -> tuple[float, ...]:
    """Return the factor by which to attenuate each chroma channel.

    Sensor noise is over twice as strong in chroma, and a bandwidth wide enough for it would blur lightness edges.
    """
    if len(channels) == 1:
        return ()
    lightness_noise, *chroma_noises = (estimate_noise(channel[None], valid) for channel in channels)
    limit = max(lightness_noise, tolerated_noise)
    return tuple(quantize_ratio(noise / limit) if noise > limit else 1.0 for noise in chroma_noises)


def _attenuate_chroma_inplace(channels: np.ndarray, calibration: ColorCalibration) -> None:
    for channel, divisor in zip(channels[1:], calibration.chroma_divisors, strict=False):
        if divisor != 1:
            channel /= np.float32(divisor)


def estimate_noise(channels: np.ndarray, valid: np.ndarray | None) -> float:
    """Estimate the standard deviation of the pixel noise, as a distance over all `channels`."""
    return math.sqrt(estimate_noise_variance(channels, valid))


def stretch_contrast_inplace(channels: np.ndarray, center: np.ndarray, gain: float) -> None:
    """Move the color `center` to mid-gray, and multiply the differences from it by `gain`."""
    channels -= center.astype(np.float32)[:, None, None]
    channels *= np.float32(gain)
    channels[0] += MID_LIGHTNESS


def find_color_axes(offsets: np.ndarray) -> np.ndarray:
    """Return the leading principal axes of the color `offsets` (C, N), one per row."""
    return compute_principal_axes(offsets, MAX_CHANNEL_COUNT)


def project_channels(channels: np.ndarray, axes: np.ndarray, center: np.ndarray, lightness: float) -> np.ndarray:
    """Project float32 `channels` (C, H, W) on `axes` (K, C), so that `center` (C,) maps to (`lightness`, 0, ...)."""
    weights = axes.astype(np.float32)
    projected = weights[..., None] * channels if len(channels) == 1 else np.tensordot(weights, channels, 1)
    projected -= (axes @ center).astype(np.float32)[:, None, None]
    projected[0] += lightness
    return projected
