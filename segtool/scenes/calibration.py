"""Estimating a calibration from a sample, and applying it to an image or to any of its tiles."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from segtool.errors import ImageError
from segtool.hierarchy.calibrated_image import CalibratedImage
from segtool.hierarchy.features import measure_global_features
from segtool.image.raster import Raster
from segtool.options import MeanShiftOptions
from segtool.records import record
from segtool.scenes.base import CalibrationSettings, Overview, SceneType

MIN_ZOOM = 0.01
MAX_OBJECT_SIZE = 10_000  # in pixels, as for the option `object_size`
_FEATURE_SPACE = "lab"  # the merge costs were trained in it, whatever the color space of the mean shift filter


class Tuning(NamedTuple):
    """What a fitted scene has taken from its ground truth, instead of estimating it from each image."""

    object_size: float  # in pixels
    zoom: float = 1.0  # calibration works as for objects this many times as wide; under 1, it sees finer detail
    axes: np.ndarray | None = None  # shape (channels, features): weights of the Lab channels, or of the bands
    is_multichannel: bool = False  # `axes` weight the bands in use, not the Lab channels


@record
class Calibration:
    """Everything that a scene estimates from a whole image."""

    scene_type: SceneType[Any]
    parameters: tuple[Any, ...]  # of `scene_type`: for Lab, then for the filter's color space if that differs
    object_size: float | None  # in pixels, before a tuning's zoom
    global_features: tuple[float, ...]


class CalibratedImages(NamedTuple):
    image: CalibratedImage  # in Lab
    filter_channels: np.ndarray  # float32, the shape of `image.channels`: the input of the mean shift filter


def apply_calibration(image: Raster, calibration: Calibration) -> CalibratedImages:
    outputs = [calibration.scene_type.apply_calibration(image, parameters) for parameters in calibration.parameters]
    return _combine_outputs(outputs, calibration)


def calibrate_image(
    image: Raster, scene_type: SceneType[Any], options: MeanShiftOptions, tuning: Tuning | None = None
) -> CalibratedImages:
    return calibrate_sample(image, scene_type, options, tuning)[1]


def calibrate_sample(
    sample: Raster,
    scene_type: SceneType[Any],
    options: MeanShiftOptions,
    tuning: Tuning | None = None,
    overview: Overview | None = None,
) -> tuple[Calibration, CalibratedImages]:
    """Estimate the calibration from `sample`: an image, or windows of a large one, of which `overview` is the whole.

    Also returns `apply_calibration(sample, calibration)`, which the same pass computes.
    """
    object_size = options.object_size
    axes = None
    if tuning:
        object_size = object_size or tuning.object_size
        options = replace(options, object_size=max(object_size * tuning.zoom, 1))
        axes = None if tuning.axes is None else _adapt_axes(tuning.axes, tuning.is_multichannel, sample)
    color_spaces = dict.fromkeys(
        [_FEATURE_SPACE, options.color_space] if scene_type.filters_colors else [_FEATURE_SPACE]
    )
    settings = [CalibrationSettings(options, space, axes, tuning is not None, object_size) for space in color_spaces]

    results = [scene_type.calibrate(sample, each) for each in settings]
    if overview:
        results = scene_type.calibrate_from_overview(sample, overview, settings, results[0][0]) or results
    parameters, outputs = zip(*results, strict=True)
    calibrated = replace(outputs[0], object_size=object_size or outputs[0].object_size)
    global_features = measure_global_features(calibrated) if scene_type.filters_colors else ()
    calibration = Calibration(scene_type, parameters, calibrated.object_size, global_features)
    return calibration, _combine_outputs(list(outputs), calibration)


def _combine_outputs(outputs: list[CalibratedImage], calibration: Calibration) -> CalibratedImages:
    image = replace(outputs[0], object_size=calibration.object_size, global_features=calibration.global_features)
    return CalibratedImages(image, outputs[-1].channels)


def _adapt_axes(axes: np.ndarray, is_multichannel: bool, raster: Raster) -> np.ndarray:
    """Return `axes` with one column per feature of `raster`. Gray is Lab without chroma, so Lab axes fit both."""
    fitted_count = axes.shape[1]
    is_lab = fitted_count in (1, 3) and not is_multichannel
    if is_lab and raster.is_gray_or_rgb:
        return np.pad(axes, ((0, 0), (0, 2)))[:, : raster.channel_count]
    if is_lab or raster.is_gray_or_rgb or raster.channel_count != fitted_count:
        expected = "gray or RGB images" if is_lab else f"images of {fitted_count} non-RGB bands"
        raise ImageError(f"the scene was fitted on {expected}, but this image {_describe_bands(raster)}")
    return axes[:, np.argsort(raster.band_to_channel)] if raster.band_to_channel else axes


def _describe_bands(raster: Raster) -> str:
    if raster.is_rgb:
        return "is RGB"
    if raster.channel_count == 1:
        return "is gray"
    return f"has {raster.channel_count} non-RGB bands"
