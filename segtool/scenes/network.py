"""Calibration for the objects scene's network detector: the normalization of the bands, and the scales to run at."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from segtool.hierarchy.calibrated_image import CalibratedImage, quantize_ratio
from segtool.image.filters import compute_block_means, upsample_blocks
from segtool.image.raster import Raster
from segtool.models.shift_network.detection import (
    MIN_CONFIDENCE,
    compute_mean_confidence,
    detect_at_scales,
    select_scales,
)
from segtool.models.shift_network.field import predict_field
from segtool.models.shift_network.inputs import BandNormalization, estimate_normalization, normalize_bands
from segtool.models.shift_network.objects import MIN_AREA, Objects, compute_diameters, extract_objects
from segtool.models.shift_network.runtime import load_network
from segtool.options import round_significant
from segtool.records import record
from segtool.scenes.base import CalibrationSettings, Overview, SceneType
from segtool.scenes.objects import COLOR_SIGMA, OBJECT_INTENSITY, UNITS_PER_OBJECT, ObjectsScene

# The network is most accurate on objects in this range of diameters, in pixels of its input.
_MIN_DIAMETER = 10
_MAX_DIAMETER = 48
_MAX_SCALE = 4.0
# An object far smaller than the typical one is more often noise than its shifts suggest.
_MAX_SPECK_FRACTION = 1 / 3
_SPECK_CONFIDENCE_FACTOR = 0.8
_MAX_LIGHTNESS = 100
_MIN_BACKGROUND_FRACTION = 1e-3  # of a neighborhood; with less, objects are compared with the image's median


@record
class NetworkParameters:
    normalization: BandNormalization
    scales: tuple[float, ...]  # of the forward passes, whose objects are fused in this order
    object_size: float  # in pixels
    polarity: str
    confidence: float  # of the sample


class NetworkObjectsScene(SceneType[NetworkParameters]):
    """The objects scene with the network detector. The `objects` of its calibrated image replace the superpixels."""

    name = ObjectsScene.name
    score_name = ObjectsScene.score_name
    has_background = True
    halo_object_sizes = 3
    filters_colors = False

    def calibrate(self, sample: Raster, settings: CalibrationSettings) -> tuple[NetworkParameters, CalibratedImage]:
        options = settings.options
        normalization = estimate_normalization(sample.intensities, sample.valid)
        channels = _normalize_image(sample, normalization)
        scales, objects = select_scales(partial(_detect, channels, sample.valid), _choose_scale(options.object_size))
        object_size = options.object_size or _estimate_object_size(objects)
        confidence = compute_mean_confidence(objects.areas, objects.confidences)
        parameters = NetworkParameters(normalization, scales, object_size, options.polarity, confidence)
        return parameters, _build_calibrated_image(sample, channels, objects, parameters)

    def apply_calibration(self, image: Raster, parameters: NetworkParameters) -> CalibratedImage:
        channels = _normalize_image(image, parameters.normalization)
        objects = detect_at_scales(partial(_detect, channels, image.valid), parameters.scales)
        return _build_calibrated_image(image, channels, objects, parameters)

    def calibrate_from_overview(
        self,
        sample: Raster,
        overview: Overview,
        settings: list[CalibrationSettings],
        sample_parameters: NetworkParameters,
    ) -> list[tuple[NetworkParameters, CalibratedImage]] | None:
        has_valid_pixels = overview.raster.valid is None or overview.raster.valid.any()
        if settings[0].options.object_size or len(sample_parameters.scales) == 1 or not has_valid_pixels:
            return None
        parameters, _ = self.calibrate(overview.raster, settings[0])
        if parameters.object_size < _MIN_DIAMETER or parameters.confidence <= sample_parameters.confidence:
            return None
        scales = tuple(scale / overview.stride for scale in parameters.scales)
        parameters = replace(parameters, scales=scales, object_size=parameters.object_size * overview.stride)
        return [(parameters, self.apply_calibration(sample, parameters))]


def _normalize_image(image: Raster, normalization: BandNormalization) -> np.ndarray:
    """Return the network's input channels. Masked pixels get the median color."""
    channels = normalize_bands(image.intensities, normalization)
    if image.valid is not None:
        channels *= image.valid
    return channels


def _detect(channels: np.ndarray, valid: np.ndarray | None, scale: float) -> Objects:
    return extract_objects(predict_field(load_network(), channels, scale), valid)


def _choose_scale(object_size: float | None) -> float:
    """Return the power of 2 nearest to 1 that brings `object_size` into the network's range."""
    if object_size is None:
        return 1.0
    if object_size < _MIN_DIAMETER:
        return min(2.0 ** math.ceil(math.log2(_MIN_DIAMETER / object_size)), _MAX_SCALE)
    return min(2.0 ** math.floor(math.log2(_MAX_DIAMETER / object_size)), 1.0)


def _estimate_object_size(objects: Objects) -> float:
    """Return the median diameter of the confident objects, weighted by diameter."""
    diameters = np.sort(compute_diameters(objects.areas[objects.confidences > MIN_CONFIDENCE]))
    if not len(diameters):
        return float(UNITS_PER_OBJECT)
    median = diameters[np.searchsorted(diameters.cumsum(), diameters.sum() / 2)]
    return round_significant(UNITS_PER_OBJECT * quantize_ratio(median / UNITS_PER_OBJECT))


def _build_calibrated_image(
    image: Raster, channels: np.ndarray, objects: Objects, parameters: NetworkParameters
) -> CalibratedImage:
    if parameters.polarity != "auto":
        contrasts = _measure_contrasts(objects, channels.mean(0), image.valid, parameters.object_size)
        objects = objects.select(contrasts > 0 if parameters.polarity == "bright" else contrasts < 0)
    is_speck = compute_diameters(objects.areas) < _MAX_SPECK_FRACTION * parameters.object_size
    objects = objects._replace(confidences=objects.confidences * np.where(is_speck, _SPECK_CONFIDENCE_FACTOR, 1))
    lightness_range = _MAX_LIGHTNESS * max(*parameters.normalization.ranges, 1) / image.max_intensity
    return CalibratedImage(
        image,
        downsample_factor=1,
        downsampled=image,
        scale=parameters.object_size / UNITS_PER_OBJECT,
        channels=channels,
        gain=quantize_ratio(OBJECT_INTENSITY / lightness_range),
        noise=0,
        noiseless_sigma=COLOR_SIGMA,
        superpixel_size=parameters.object_size**2,
        min_size=MIN_AREA,
        smoothing_rounds=0,
        object_size=parameters.object_size,
        objects=objects,
    )


def _measure_contrasts(
    objects: Objects, intensity: np.ndarray, valid: np.ndarray | None, object_size: float
) -> np.ndarray:
    """Return each object's mean `intensity`, float32 (H, W), minus that of the background around it."""
    is_background = objects.labels == 0 if valid is None else (objects.labels == 0) & valid
    block_size = math.ceil(object_size)
    sums, weights = (
        upsample_blocks(compute_block_means(values, block_size), block_size, intensity.shape)
        for values in (intensity * is_background, is_background.astype(np.float32))
    )
    offsets = intensity - sums / np.maximum(weights, _MIN_BACKGROUND_FRACTION)
    return np.bincount(objects.labels.ravel(), offsets.ravel(), len(objects.areas)) / objects.areas.clip(1)
