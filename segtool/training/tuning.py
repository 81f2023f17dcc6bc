"""Estimating from the ground truth the object size and color axes that a built-in scene estimates per image."""

from typing import Any

import numpy as np

from segtool._kernels.constants import MAX_CHANNEL_COUNT
from segtool.image.filters import gaussian_blur
from segtool.options import round_significant
from segtool.scenes.base import SceneType
from segtool.scenes.calibration import MAX_OBJECT_SIZE, MIN_ZOOM, Tuning
from segtool.scenes.color import find_color_axes
from segtool.training.dataset import AnnotatedImage

_MAX_TRIAL_ZOOM = 0.7  # a zoom closer to 1 has too little effect to justify a trial
_DENOISING_SIGMA = 1.0  # in pixels; regions average out pixel noise, so it should have little weight
_MAX_SAMPLES_PER_IMAGE = 20_000
_MIN_VARIANCE = 0.01  # in squared Lab units, along any direction
_SHRINKAGE = 1e-4  # of the total clutter variance, added along every direction so that an axis tolerates color shifts
_MIN_DISCRIMINANT_RATIO = 2.0  # of the variance of the objects to that of the background
_AXIS_DECIMALS = 4


def propose_tunings(images: list[AnnotatedImage], scene_type: SceneType[Any]) -> list[Tuning]:
    """Return the tuning for the median object size and, for large objects, a second one that resolves finer detail."""
    object_size = _compute_median_diameter(images)
    axes = _estimate_discriminant_axes(images, scene_type)
    is_multichannel = axes is not None and not images[0].raster.is_gray_or_rgb
    detail_zoom = max(round_significant(scene_type.max_full_resolution_size / object_size), MIN_ZOOM)
    zooms = [1.0, detail_zoom] if detail_zoom < _MAX_TRIAL_ZOOM else [1.0]
    return [Tuning(object_size, zoom, axes, is_multichannel) for zoom in zooms]


def _compute_median_diameter(images: list[AnnotatedImage]) -> float:
    """Return the equivalent diameter, in pixels, of the ground truth segment of median area."""
    areas = np.concatenate([np.bincount(image.annotations[0].ravel())[1:] for image in images])
    diameter = 2 * np.sqrt(np.median(areas[areas > 0]) / np.pi)
    return min(round_significant(diameter), MAX_OBJECT_SIZE)


def _estimate_discriminant_axes(images: list[AnnotatedImage], scene_type: SceneType[Any]) -> np.ndarray | None:
    """Return Fisher's linear discriminants (K, C), which maximize the ratio of signal to clutter variance.

    Returns None if the scene should estimate the axes from each image instead.
    """
    band_counts = {image.raster.channel_count for image in images}
    is_lab = all(image.raster.is_gray_or_rgb for image in images)
    has_mixed_sensors = len(band_counts) > 1 or any(image.raster.is_rgb for image in images)
    if is_lab and not scene_type.has_background:
        return None  # the Lab axes are already the same in every image
    if not is_lab and has_mixed_sensors:
        return None  # different sensors have no axes in common
    samples = [_sample_signal_and_clutter(image, scene_type, max(band_counts)) for image in images]
    signal, clutter = (np.concatenate(arrays, axis=1) for arrays in zip(*samples, strict=True))
    if not signal.size or not clutter.size:
        return None
    signal_moments = signal @ signal.T / signal.shape[1]
    clutter_moments = clutter @ clutter.T / clutter.shape[1]
    clutter_moments += np.eye(len(clutter)) * (_MIN_VARIANCE + _SHRINKAGE * np.trace(clutter_moments))

    whitening = np.linalg.inv(np.linalg.cholesky(clutter_moments))
    variance_ratios, directions = np.linalg.eigh(whitening @ signal_moments @ whitening.T)
    axes = (directions.T @ whitening)[::-1][:MAX_CHANNEL_COUNT]
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    if scene_type.has_background and variance_ratios.max() < _MIN_DISCRIMINANT_RATIO:
        # Only texture can discriminate, and the first principal component shows it best.
        axes = find_color_axes(signal)
    if axes[0] @ signal.mean(1) < 0:
        axes[0] *= -1

    # Limit the clutter along the other axes to the signal along the first.
    clutter_deviations = np.sqrt(np.einsum("ab,bc,ac->a", axes, clutter_moments, axes))
    signal_deviation = np.sqrt(axes[0] @ signal_moments @ axes[0])
    axes[1:] *= np.minimum(signal_deviation / clutter_deviations[1:], 1)[:, None]
    return axes.round(_AXIS_DECIMALS)


def _sample_signal_and_clutter(
    image: AnnotatedImage, scene_type: SceneType[Any], channel_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return float64 color offsets of shape (channel_count, samples), for the signal and for the clutter.

    With a background, these are the object pixels and the background pixels, both minus the mean background.
    Otherwise they are the segment means minus the overall mean, and the pixels minus their segment's mean.
    """
    raster = image.raster
    ground_truth = image.annotations[0].ravel()
    features = raster.compute_color_features("lab")
    feature_order = raster.order_features(np.arange(raster.channel_count), "lab")
    channels = [gaussian_blur(features[index], _DENOISING_SIGMA, raster.valid).ravel() for index in feature_order]
    channels += [np.zeros_like(channels[0])] * (channel_count - len(channels))

    def sample_colors(is_selected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        indices = np.flatnonzero(is_selected if raster.valid is None else is_selected & raster.valid.ravel())
        indices = indices[:: len(indices) // _MAX_SAMPLES_PER_IMAGE + 1]
        return np.array([channel[indices] for channel in channels], float), ground_truth[indices]

    colors, labels = sample_colors(ground_truth > 0)
    if scene_type.has_background:
        background, _ = sample_colors(ground_truth == 0)
        center = (background if background.size else colors).mean(1, keepdims=True)
        return colors - center, background - center
    segment_sums = np.array([np.bincount(labels, channel)[labels] for channel in colors])
    segment_means = segment_sums / np.bincount(labels)[labels]
    return segment_means - colors.mean(1, keepdims=True), colors - segment_means
