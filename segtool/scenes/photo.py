"""Calibration for photographs. Sizes are relative to the image size, so the resolution has no effect."""

import math
from typing import NamedTuple

import numpy as np

from segtool.hierarchy.calibrated_image import CalibratedImage, choose_downsample_factor, quantize_ratio
from segtool.image.raster import Raster, get_default_min_size
from segtool.image.statistics import REFERENCE_PIXEL_COUNT, sample_pixels
from segtool.scenes.base import CalibrationSettings, Geometry, SceneType, copy_read_only
from segtool.scenes.color import (
    NEGLIGIBLE_NOISE,
    ColorCalibration,
    apply_color_calibration,
    calibrate_color,
    estimate_noise,
    stretch_contrast_inplace,
)

_MAX_DOWNSAMPLED_PIXELS = 800_000  # at 1920x1080, a line three pixels wide still covers whole downsampled pixels
_THUMBNAIL_EXPONENT = 0.7  # a thumbnail also has sharper edges, so its sizes are scaled less than proportionally

# These were tuned on BSDS: the superpixel size on the validation split, and the others on the training split.
_COLOR_SIGMA = 3.3  # in Lab units
_SUPERPIXEL_SIZE = 30  # in square units
_SMOOTHING_ROUNDS = 6

_MIN_SUPERPIXEL_SIZE = 4  # in downsampled pixels
_MIN_COLOR_RANGE = 50.0  # in Lab units; a smaller range is stretched to this
_MAX_GAIN = 4.0
_OUTLIER_FRACTION = 0.001  # of the pixels, ignored at each end of the range


class PhotoParameters(NamedTuple):
    geometry: Geometry
    color: ColorCalibration
    center: np.ndarray  # the mean color, shape (channels,)
    gain: float
    noise: float  # after the gain


class PhotoScene(SceneType[PhotoParameters]):
    name = "photo"
    score_name = "covering"
    is_frame_relative = True

    def calibrate(self, sample: Raster, settings: CalibrationSettings) -> tuple[PhotoParameters, CalibratedImage]:
        min_size = get_default_min_size(sample)
        preferred_factor = math.ceil(math.sqrt(sample.pixel_count / _MAX_DOWNSAMPLED_PIXELS))
        factor = choose_downsample_factor(preferred_factor, min_size, settings.options)
        downsampled = sample.downsample(factor)
        scale = math.sqrt(downsampled.pixel_count / REFERENCE_PIXEL_COUNT)
        geometry = Geometry(None, min_size, factor, scale if scale > 1 else scale**_THUMBNAIL_EXPONENT)

        attenuates_chroma = settings.color_space != "rgb" and not settings.options.no_merge
        color, channels = calibrate_color(downsampled, settings, NEGLIGIBLE_NOISE if attenuates_chroma else None)
        center, gain = _estimate_contrast_stretch(channels, downsampled.valid)
        if gain > 1:
            stretch_contrast_inplace(channels, center, gain)
        parameters = PhotoParameters(geometry, color, center, gain, estimate_noise(channels, downsampled.valid))
        return parameters, _build_calibrated_image(sample, downsampled, channels, parameters)

    def apply_calibration(self, image: Raster, parameters: PhotoParameters) -> CalibratedImage:
        downsampled = image.downsample(parameters.geometry.downsample_factor)
        channels = apply_color_calibration(downsampled, parameters.color)
        if parameters.gain > 1:
            stretch_contrast_inplace(channels, parameters.center, parameters.gain)
        return _build_calibrated_image(image, downsampled, channels, parameters)


def _build_calibrated_image(
    image: Raster, downsampled: Raster, channels: np.ndarray, parameters: PhotoParameters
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
        superpixel_size=max(_SUPERPIXEL_SIZE * geometry.scale**2, _MIN_SUPERPIXEL_SIZE),
        min_size=geometry.min_size,
        smoothing_rounds=_SMOOTHING_ROUNDS,
        is_8_connected=True,
    )


def _estimate_contrast_stretch(channels: np.ndarray, valid: np.ndarray | None) -> tuple[np.ndarray, float]:
    """Return the mean color, and the gain that a low-contrast image needs."""
    sample = sample_pixels(channels, valid)
    outlier_count = math.ceil(_OUTLIER_FRACTION * sample.shape[1]) if sample.shape[1] > 2 else 0
    sample = np.sort(sample.astype(np.float32), axis=1).astype(float)  # lossless, and float32 sorts twice as fast
    color_range = float(np.linalg.norm(sample[:, -1 - outlier_count] - sample[:, outlier_count]))
    clipped_range = min(max(color_range, _MIN_COLOR_RANGE / _MAX_GAIN), _MIN_COLOR_RANGE)
    gain = quantize_ratio(_MIN_COLOR_RANGE / clipped_range)
    return copy_read_only(sample.mean(1)), gain
