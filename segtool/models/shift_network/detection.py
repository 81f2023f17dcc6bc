"""Detection of objects of unknown size: one pass at the image's scale, and more where that pass is unreliable."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from segtool.image.labels import compute_contingency_table
from segtool.models.shift_network.objects import Objects

# Returns the candidate objects of one image, found in a forward pass at the given scale.
ScaleDetector = Callable[[float], Objects]

MIN_CONFIDENCE = 0.5  # candidates below it are background
_SUFFICIENT_CONFIDENCE = 0.7  # objects above it cause no further pass
_MAX_NOISY_CONFIDENCE = 0.6  # of a whole pass
_MIN_DENOISED_COUNT = 3  # of objects; fewer may be a dish or a colony of the real ones
_CACHED_PASS_COUNT = 3
_MIN_SIDE = 32  # of a downsampled image, in pixels
_LARGE_DIAMETER = 36  # in pixels of the network's input
_MIN_LARGE_FRACTION = 0.15  # of the foreground area
_SMALL_DIAMETER = 20
_MAX_OVERLAP = 0.3  # an object that loses this fraction of its area to another pass is suppressed
_MAX_REPLACED_COUNT = 30  # of confident objects, by one object of another pass
_MIN_SUPPORT = 0.5  # the fraction of a coarser pass's object that the finer passes must have as foreground
_MIN_FUSED_CONFIDENCE = 0.55  # for an object from a further pass


def select_scales(detect: ScaleDetector, first_scale: float = 1.0) -> tuple[tuple[float, ...], Objects]:
    """Return the scales that the image needs, and the result of `detect_at_scales` for them."""
    detect = lru_cache(_CACHED_PASS_COUNT)(detect)
    if _measure_confidence(detect(first_scale)) < _MAX_NOISY_CONFIDENCE:
        first_scale = _find_denoising_scale(detect, first_scale)
    objects = detect(first_scale)
    if _has_small_objects(objects, first_scale):
        return (first_scale, 2 * first_scale), fuse_objects(objects, detect(2 * first_scale))
    scales = [first_scale]
    # After the first pass, confident large objects also count: a still larger one may have left no trace.
    has_large_objects = _has_large_objects(objects, first_scale, _SUFFICIENT_CONFIDENCE)
    while has_large_objects and _can_downsample(objects, scales[-1]):
        scales.append(scales[-1] / 2)
        coarse = detect(scales[-1])
        objects = fuse_objects(objects, _select_supported(coarse, objects))
        has_large_objects = _has_large_objects(coarse, scales[-1], max_confidence=1)
    return tuple(scales), objects


def _find_denoising_scale(detect: ScaleDetector, scale: float) -> float:
    """Return a half or a quarter of `scale` if that pass is confident, or else `scale`. Coarse noise averages out."""
    for coarse_scale in (scale / 2, scale / 4):
        if _can_downsample(detect(scale), 2 * coarse_scale):
            coarse = detect(coarse_scale)
            object_count = np.count_nonzero(coarse.confidences > MIN_CONFIDENCE)
            if _measure_confidence(coarse) > _SUFFICIENT_CONFIDENCE and object_count >= _MIN_DENOISED_COUNT:
                return coarse_scale
    return scale


def detect_at_scales(detect: ScaleDetector, scales: Sequence[float]) -> Objects:
    objects = detect(scales[0])
    for scale in scales[1:]:
        latest = detect(scale)
        objects = fuse_objects(objects, _select_supported(latest, objects) if scale < scales[0] else latest)
    return objects


def _select_supported(coarse: Objects, fine: Objects) -> Objects:
    """Drop the unconfident `coarse` objects that are mostly background in `fine`, such as patches of a glow."""
    supported_areas = np.bincount(coarse.labels[fine.labels > 0], minlength=len(coarse.areas))
    return coarse.select(
        (supported_areas >= _MIN_SUPPORT * coarse.areas) | (coarse.confidences > _SUFFICIENT_CONFIDENCE)
    )


def fuse_objects(first: Objects, second: Objects) -> Objects:
    """Combine the objects of two passes by non-maximum suppression.

    An object of `second` is accepted if it is more confident than the area-weighted mean of those it overlaps.
    """
    first_labels, second_labels, overlaps = compute_contingency_table(first.labels, second.labels)
    overlaps = overlaps * ((first_labels > 0) & (second_labels > 0))
    covered_areas = np.bincount(second_labels, overlaps, len(second.areas))
    rival_sums = np.bincount(second_labels, overlaps * first.confidences[first_labels], len(second.areas))
    is_accepted = second.confidences > np.maximum(rival_sums / np.maximum(covered_areas, 1), _MIN_FUSED_CONFIDENCE)
    # A dish is not one object if it holds many.
    is_confident_rival = (overlaps > 0) & (first.confidences[first_labels] > MIN_CONFIDENCE)
    is_accepted &= np.bincount(second_labels, is_confident_rival, len(second.areas)) <= _MAX_REPLACED_COUNT
    if not is_accepted.any():
        return first
    lost_areas = np.bincount(first_labels, overlaps * is_accepted[second_labels], len(first.areas))
    first = first.select(lost_areas < _MAX_OVERLAP * first.areas)
    second = second.select(is_accepted)

    is_second = (first.labels == 0) & (second.labels > 0)
    labels = np.where(is_second, second.labels + np.int32(len(first.areas) - 1), first.labels)
    shifts = np.where(is_second, second.shifts, first.shifts)
    columns = (np.concatenate([old, new[1:]]) for old, new in zip(first[2:], second[2:], strict=True))
    objects = Objects(labels, shifts, *columns)
    objects.areas[1:] = np.bincount(labels.ravel(), minlength=len(objects.areas))[1:]
    return objects.select(objects.areas > 0)


def compute_mean_confidence(areas: np.ndarray, confidences: np.ndarray) -> float:
    """Return the mean of the positive `confidences`, weighted by diameter, or 0 if there are none."""
    weights = np.sqrt(areas) * (confidences > 0)
    return float((weights * confidences).sum() / max(weights.sum(), 1))


def _measure_confidence(objects: Objects) -> float:
    return compute_mean_confidence(objects.areas, objects.confidences)


def _can_downsample(objects: Objects, scale: float) -> bool:
    return scale * min(objects.labels.shape) >= 2 * _MIN_SIDE


def _has_large_objects(objects: Objects, scale: float, max_confidence: float) -> bool:
    """Return whether objects up to `max_confidence` that may be too large at `scale` cover much of the foreground.

    An object that is far too large gives no foreground at all.
    """
    is_large = scale * objects.predicted_diameters > _LARGE_DIAMETER
    is_unconfident = objects.confidences <= max_confidence
    return bool(objects.areas[is_large & is_unconfident].sum() >= _MIN_LARGE_FRACTION * objects.areas.sum())


def _has_small_objects(objects: Objects, scale: float) -> bool:
    """Return whether the result is unconfident and most of its objects are small."""
    if len(objects.areas) == 1 or _measure_confidence(objects) > _SUFFICIENT_CONFIDENCE:
        return False
    return bool(scale * np.average(objects.predicted_diameters, weights=objects.areas) < _SMALL_DIAMETER)
