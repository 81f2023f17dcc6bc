"""Calibration for the objects scene's contrast detector.

The background is subtracted, and a typical object is scaled to a fixed intensity. Sizes are in pixels.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from segtool import _kernels
from segtool.hierarchy.calibrated_image import CalibratedImage, choose_downsample_factor, quantize_ratio
from segtool.image.filters import (
    apply_separable_filter,
    compute_block_maxima,
    compute_block_means,
    gaussian_blur,
    upsample_blocks,
)
from segtool.image.raster import Raster
from segtool.image.statistics import compute_quantile, sample_pixels
from segtool.options import MeanShiftOptions, round_significant
from segtool.records import record
from segtool.scenes.background import estimate_background, estimate_median_background
from segtool.scenes.base import CalibrationSettings, Geometry, Overview, SceneType, copy_read_only
from segtool.scenes.blobs import BlobStatistics, estimate_blob_statistics
from segtool.scenes.color import (
    NEGLIGIBLE_NOISE,
    ColorCalibration,
    apply_color_calibration,
    calibrate_color,
    estimate_noise,
    project_channels,
)

UNITS_PER_OBJECT = 20  # the scene's unit length is one pixel when objects are this many pixels wide
_MIN_SCALE = 0.4

# These were set manually, and validated on the training micrographs.
COLOR_SIGMA = 4.0
_SUPERPIXEL_SIZE = 20  # in square units
_SMOOTHING_ROUNDS = 3
_MIN_SMOOTHING_NOISE = 4.0  # with less noise, boundaries are more accurate without smoothing
_MIN_SIZE_FRACTION = 0.025  # of the squared object size
_MIN_AREA = 4  # in pixels for a segment, and in downsampled pixels for a superpixel

# For background subtraction and intensity normalization.
_BACKGROUND_WINDOW = 5 * UNITS_PER_OBJECT
_MIN_BACKGROUND_WINDOW = 72  # in downsampled pixels, so that large objects among tiny ones are not subtracted
_BACKGROUND_QUANTILE = 0.2  # at least this fraction of the image is background, even among dense objects
OBJECT_INTENSITY = 60.0  # of a typical object after calibration
_BACKGROUND_LIGHTNESS = 10.0
_MIN_CONTRAST = {255: 2.0, 65535: 0.1}  # in Lab units, by maximum intensity; a lower contrast is quantization error
_MIN_CONTRAST_TO_NOISE = 4.0  # so that pure noise is not amplified into objects
_GAIN_SIGMA = 1.5  # in units; the blur before object intensities are measured
_MAX_BLOCK_WEIGHT = 8  # in minimum contrasts
_MAX_CHROMA_GAIN = 2.0
_TOLERATED_BAND_NOISE = 0.75  # in Lab units; scaling amplifies an empty band's noise, which would hide dim objects

# For the seed regions.
_LOCAL_MAX_BLOCKS_PER_OBJECT = 4
_LOCAL_MAX_WINDOW = 5  # in blocks
_RELATIVE_THRESHOLD = 0.45  # of the local maximum intensity
_MIN_THRESHOLD = 0.12 * OBJECT_INTENSITY
_MIN_THRESHOLD_SIGMA = 0.4  # in downsampled pixels; the blur before thresholding, to which noise adds up to 1
_NOISE_PER_SIGMA = 12.0
_SMOOTHING_SIGMA = 2.0  # in units
_MAX_FLAT_CONTRAST = 5.0  # in intensity; halved for chroma, which has a lower gain
_DISTANCE_WEIGHT = 5.0  # in intensity per unit of the distance transform

# For calibrating a large image from its overview.
_MIN_OVERVIEW_SIZE = 10  # in overview pixels; the overview does not resolve smaller objects
_MIN_LARGE_OBJECT_SIZE = 64  # in pixels; the sample windows show smaller objects well

# For detecting objects that differ from the background in several color directions.
_MIN_OUTLIER_TO_MEDIAN = 6.0  # an outlier's color distance from the background, relative to the median distance
_MIN_OUTLIER_TO_MAX = 0.25  # the same, relative to the robust maximum
_ROBUST_MAX_QUANTILE = 0.995
_MIN_BRIGHT_FRACTION = 0.4  # of a bright outlier's distance lies along the first channel
_MAX_NON_BRIGHT_FRACTION = 0.12  # of the outliers
_DENOISING_SIGMA = 1.0  # in downsampled pixels


class _Normalization(NamedTuple):
    """The map from color channels to contrast against the background."""

    center: np.ndarray  # the median color, shape (channels,)
    uses_color_distance: bool  # objects differ from the background in several directions, not just in brightness
    background_level: np.ndarray  # float32, shape (1,): the noise floor that background subtraction leaves
    gain: float


@record
class ObjectsParameters:
    geometry: Geometry
    color: ColorCalibration
    blobs: BlobStatistics
    normalization: _Normalization
    noise: float  # after the gain
    skips_flat_background: bool  # False for a tuned scene, which may have been trained on faint detail


class ObjectsScene(SceneType[ObjectsParameters]):
    name = "objects"
    score_name = "object F1"
    has_background = True
    halo_object_sizes = _BACKGROUND_WINDOW / UNITS_PER_OBJECT  # the background is estimated over this window
    max_full_resolution_size = 28
    fallback = "photo"

    def calibrate(self, sample: Raster, settings: CalibrationSettings) -> tuple[ObjectsParameters, CalibratedImage]:
        parameters, downsampled, channels = _estimate_parameters(sample, settings)
        return parameters, _build_calibrated_image(sample, downsampled, channels, parameters)

    def apply_calibration(self, image: Raster, parameters: ObjectsParameters) -> CalibratedImage:
        downsampled, channels = _normalize_image(image, parameters)
        return _build_calibrated_image(image, downsampled, channels, parameters)

    def calibrate_from_overview(
        self,
        sample: Raster,
        overview: Overview,
        settings: list[CalibrationSettings],
        sample_parameters: ObjectsParameters,
    ) -> list[tuple[ObjectsParameters, CalibratedImage]] | None:
        min_object_size = max(_MIN_OVERVIEW_SIZE * overview.stride, _MIN_LARGE_OBJECT_SIZE)
        known_size = settings[0].unzoomed_object_size
        if known_size and known_size < min_object_size:
            return None
        if overview.raster.valid is not None and not overview.raster.valid.any():
            return None
        estimates = [_estimate_from_overview(overview, each) for each in settings]
        blobs = estimates[0].blobs
        has_more_votes = blobs.votes > sample_parameters.blobs.votes / overview.sample_fraction
        if not known_size and not (blobs.diameter >= min_object_size and has_more_votes):
            return None
        return [_reestimate_noise(sample, parameters) for parameters in estimates]


def _estimate_parameters(sample: Raster, settings: CalibrationSettings) -> tuple[ObjectsParameters, Raster, np.ndarray]:
    """Return the parameters, and the result of `_normalize_image(sample, parameters)`."""
    min_contrast = _MIN_CONTRAST[sample.max_intensity]
    if settings.axes is None:
        tolerated_noise = _TOLERATED_BAND_NOISE if sample.is_multichannel else NEGLIGIBLE_NOISE
        color, channels = calibrate_color(sample, settings, tolerated_noise)
        blobs = estimate_blob_statistics(channels, sample.valid, min_contrast, settings.options.polarity)
    else:
        color, channels = calibrate_color(sample, settings)
        blobs = BlobStatistics(UNITS_PER_OBJECT, np.eye(len(channels)))
    blobs = blobs._replace(axes=copy_read_only(blobs.axes))
    geometry = _compute_geometry(blobs, settings.options)
    downsampled, channels = _downsample_image(sample, channels, geometry.downsample_factor)
    valid = downsampled.valid

    center = copy_read_only(compute_quantile(sample_pixels(channels, valid), 0.5))
    channels = _project_channels(channels, valid, blobs, center)
    offsets = _subtract_local_median(channels, geometry)
    has_free_direction = settings.axes is None and settings.options.polarity == "auto"
    uses_color_distance = has_free_direction and _has_mixed_object_colors(offsets, valid)
    _remove_background_inplace(channels, offsets, geometry, uses_color_distance)
    del offsets  # lowers the peak memory
    noise_floor = compute_quantile(sample_pixels(channels[:1], valid), _BACKGROUND_QUANTILE)
    background_level = copy_read_only(noise_floor.astype(np.float32))
    channels[0] -= background_level
    gain = _estimate_gain(channels, valid, geometry.scale, min_contrast)
    _scale_intensity_inplace(channels, gain)

    normalization = _Normalization(center, uses_color_distance, background_level, gain)
    noise = estimate_noise(channels, valid)
    parameters = ObjectsParameters(geometry, color, blobs, normalization, noise, not settings.is_tuned)
    return parameters, downsampled, channels


def _normalize_image(image: Raster, parameters: ObjectsParameters) -> tuple[Raster, np.ndarray]:
    """Return the downsampled image, and its channels with the background at 0 and objects near OBJECT_INTENSITY."""
    geometry = parameters.geometry
    normalization = parameters.normalization
    channels = apply_color_calibration(image, parameters.color)
    downsampled, channels = _downsample_image(image, channels, geometry.downsample_factor)
    channels = _project_channels(channels, downsampled.valid, parameters.blobs, normalization.center)
    offsets = _subtract_local_median(channels, geometry)
    _remove_background_inplace(channels, offsets, geometry, normalization.uses_color_distance)
    channels[0] -= normalization.background_level
    _scale_intensity_inplace(channels, normalization.gain)
    return downsampled, channels


def _estimate_from_overview(overview: Overview, settings: CalibrationSettings) -> ObjectsParameters:
    """Estimate the parameters on the overview, and convert its lengths to full-resolution pixels."""
    object_size = settings.options.object_size
    if object_size:
        object_size = max(object_size / overview.stride, 1)
    options = replace(settings.options, object_size=object_size)
    parameters, _, _ = _estimate_parameters(overview.raster, settings._replace(options=options))
    blobs = parameters.blobs.rescale(overview.stride)
    return replace(parameters, blobs=blobs, geometry=_compute_geometry(blobs, settings.options))


def _reestimate_noise(sample: Raster, parameters: ObjectsParameters) -> tuple[ObjectsParameters, CalibratedImage]:
    """Replace the noise, which only full resolution shows, with that of `sample`."""
    downsampled, channels = _normalize_image(sample, parameters)
    parameters = replace(parameters, noise=estimate_noise(channels, downsampled.valid))
    return parameters, _build_calibrated_image(sample, downsampled, channels, parameters)


def _compute_geometry(blobs: BlobStatistics, options: MeanShiftOptions) -> Geometry:
    estimated_size = round_significant(UNITS_PER_OBJECT * quantize_ratio(blobs.diameter / UNITS_PER_OBJECT))
    object_size = options.object_size or estimated_size
    min_size = max(round(_MIN_SIZE_FRACTION * object_size**2), _MIN_AREA)
    factor = choose_downsample_factor(object_size / UNITS_PER_OBJECT, 2 * min_size, options)
    scale = max(object_size / factor / UNITS_PER_OBJECT, _MIN_SCALE)
    return Geometry(object_size, min_size, factor, scale)


def _build_calibrated_image(
    image: Raster, downsampled: Raster, channels: np.ndarray, parameters: ObjectsParameters
) -> CalibratedImage:
    """Find the seed regions. The result takes ownership of `channels`, and modifies them."""
    geometry = parameters.geometry
    noise = parameters.noise
    scale = geometry.scale
    smoothed = gaussian_blur(channels[0], _SMOOTHING_SIGMA * scale)
    seed_regions, distance_map = _find_seed_regions(channels[0], smoothed, downsampled.valid, scale, noise)
    is_flat_background = None
    if parameters.skips_flat_background:
        is_flat_background = _find_flat_background(smoothed, channels[1:], seed_regions, scale)
    if is_flat_background is not None:
        seed_regions -= is_flat_background  # changes their label from 0 to -1
    channels[0] += _BACKGROUND_LIGHTNESS
    return CalibratedImage(
        image,
        geometry.downsample_factor,
        downsampled,
        scale,
        channels,
        parameters.normalization.gain,
        noise,
        noiseless_sigma=COLOR_SIGMA,
        superpixel_size=max(_SUPERPIXEL_SIZE * scale**2, _MIN_AREA),
        min_size=geometry.min_size,
        smoothing_rounds=_SMOOTHING_ROUNDS if noise > _MIN_SMOOTHING_NOISE else 0,
        object_size=geometry.object_size,
        has_dark_objects=bool(parameters.blobs.axes[0, 0] < 0),
        seed_regions=seed_regions,
        is_flat_background=is_flat_background,
        distance_map=distance_map,
    )


def _downsample_image(image: Raster, channels: np.ndarray, factor: int) -> tuple[Raster, np.ndarray]:
    downsampled = image.downsample(factor)
    if factor > 1:
        channels = np.array([compute_block_means(channel, factor, image.valid) for channel in channels])
    return downsampled, channels


def _project_channels(
    channels: np.ndarray, valid: np.ndarray | None, blobs: BlobStatistics, center: np.ndarray
) -> np.ndarray:
    """Rotate the channels so that objects are bright in the first. `center` and masked pixels become 0."""
    channels = project_channels(channels, blobs.axes, center, 0)
    if valid is not None:
        channels[:, ~valid] = 0
    return channels


def _get_background_window(geometry: Geometry) -> float:
    return max(_BACKGROUND_WINDOW * geometry.scale, _MIN_BACKGROUND_WINDOW)


def _subtract_local_median(channels: np.ndarray, geometry: Geometry) -> np.ndarray:
    offsets = np.empty_like(channels)
    for channel, offset in zip(channels, offsets, strict=True):
        np.subtract(channel, estimate_median_background(channel, _get_background_window(geometry)), out=offset)
    return offsets


def _remove_background_inplace(
    channels: np.ndarray, offsets: np.ndarray, geometry: Geometry, uses_color_distance: bool
) -> None:
    """Leave the contrast against the background in the first channel, and the chroma `offsets` in the others."""
    channels[1:] = offsets[1:]
    if uses_color_distance:
        channels[0] = np.sqrt(np.einsum("bij,bij->ij", offsets, offsets))
        channels[1:2] = offsets[:1] if len(channels) > 1 else 0
    else:
        channels[0] -= estimate_background(channels[0], _get_background_window(geometry))


def _has_mixed_object_colors(offsets: np.ndarray, valid: np.ndarray | None) -> bool:
    """Return whether the background is uniform, and many outliers differ from it other than by being brighter.

    `offsets` (C, H, W) are the channels minus their local median.
    """
    denoised = np.empty_like(offsets)
    for offset, output in zip(offsets, denoised, strict=True):
        gaussian_blur(offset, _DENOISING_SIGMA, out=output)
    sample = sample_pixels(denoised, valid)
    distances = np.sqrt(np.einsum("bi,bi->i", sample, sample))
    median_distance = compute_quantile(distances, 0.5)
    max_distance = compute_quantile(distances, _ROBUST_MAX_QUANTILE)
    is_outlier = distances > max(_MIN_OUTLIER_TO_MEDIAN * median_distance, _MIN_OUTLIER_TO_MAX * max_distance)
    is_non_bright = is_outlier & (sample[0] < _MIN_BRIGHT_FRACTION * distances)
    return bool(is_non_bright.sum() > _MAX_NON_BRIGHT_FRACTION * is_outlier.sum())


def _estimate_gain(channels: np.ndarray, valid: np.ndarray | None, scale: float, min_contrast: float) -> float:
    """Estimate the gain that scales a typical object in the first of `channels` (C, H, W) to OBJECT_INTENSITY."""
    noise = estimate_noise(channels[:1], valid)
    min_contrast = max(_MIN_CONTRAST_TO_NOISE * noise, min_contrast)
    block_size = round(UNITS_PER_OBJECT * scale)
    block_maxima = compute_block_maxima(gaussian_blur(channels[0], _GAIN_SIGMA * scale), block_size)
    maxima = np.sort(block_maxima, axis=None)
    # In this weighted median, background blocks have no weight, and all clearly visible objects have the same.
    weights = (maxima - min_contrast / 2).clip(0, _MAX_BLOCK_WEIGHT * min_contrast)
    cumulative_weights = weights.cumsum(dtype=float)
    median_index = np.searchsorted(cumulative_weights, cumulative_weights[-1] / 2)
    contrast = max(float(maxima[median_index]), min_contrast)
    return quantize_ratio(OBJECT_INTENSITY / contrast)


def _scale_intensity_inplace(channels: np.ndarray, gain: float) -> None:
    """Apply `gain`, and compress the objects that are brighter than a typical one with arcsinh."""
    channels[0] *= np.float32(gain / OBJECT_INTENSITY)
    np.arcsinh(channels[0], out=channels[0])
    channels[0] *= OBJECT_INTENSITY
    channels[1:] *= np.float32(min(gain, _MAX_CHROMA_GAIN))


def _find_seed_regions(
    intensity: np.ndarray, smoothed: np.ndarray, valid: np.ndarray | None, scale: float, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """Threshold the foreground, and split it at every constriction by a watershed of its distance transform.

    This oversegments; the merge cost decides which boundaries remain. `smoothed` is `intensity` blurred, both float32
    (H, W). Returns the int32 seed regions, with 0 for background and -1 for masked pixels, and the float32 distance
    transform in the scene's units.
    """
    block_size = round(UNITS_PER_OBJECT * scale / _LOCAL_MAX_BLOCKS_PER_OBJECT)
    local_maxima = apply_separable_filter(compute_block_maxima(smoothed, block_size), _LOCAL_MAX_WINDOW, np.max)
    thresholds = upsample_blocks(_RELATIVE_THRESHOLD * local_maxima, block_size, smoothed.shape)
    denoised = gaussian_blur(intensity, _MIN_THRESHOLD_SIGMA + min(noise / _NOISE_PER_SIGMA, 1))
    is_foreground = (denoised > thresholds) & (denoised > _MIN_THRESHOLD)
    if valid is not None:
        is_foreground &= valid
    distance_map = _kernels.compute_chamfer_distance(is_foreground.view(np.uint8), _BACKGROUND_WINDOW * scale)
    distance_map *= np.float32(1 / scale)
    elevation = gaussian_blur(distance_map, scale, out=denoised)
    elevation *= _DISTANCE_WEIGHT
    elevation += smoothed
    seed_regions = _kernels.label_watershed_basins(elevation, is_foreground.view(np.uint8))
    if valid is not None:
        seed_regions[~valid] = -1
    return seed_regions, distance_map


def _find_flat_background(
    smoothed: np.ndarray, chroma: np.ndarray, seed_regions: np.ndarray, scale: float
) -> np.ndarray | None:
    """Return a bool mask (H, W) of the background pixels with no contrast nearby, or None if there are none.

    In most images these are the majority of the pixels.
    """
    is_flat = (seed_regions == 0) & (abs(smoothed) < _MAX_FLAT_CONTRAST)
    for channel in chroma:
        is_flat &= abs(gaussian_blur(channel, _SMOOTHING_SIGMA * scale)) < _MAX_FLAT_CONTRAST / 2
    return is_flat if is_flat.any() else None
