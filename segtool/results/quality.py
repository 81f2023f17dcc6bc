"""Notices for a result of the objects scene that is probably wrong, or whose image is blank, defocused or saturated."""

import math

import numpy as np

from segtool.errors import format_message
from segtool.image.filters import gaussian_blur
from segtool.image.statistics import compute_quantile, find_unique
from segtool.image.window import Window
from segtool.results.result import Result

MIN_RELIABLE_CONFIDENCE = 0.6

_MAX_SAMPLE_SIDE = 256  # in samples
_MIN_SATURATED_FRACTION = 0.02  # of the valid pixels
_MAX_BACKGROUND_INTENSITY = 0.9  # of white; a brighter background, such as paper, may be clipped without harm
_MAX_DRAWING_INTENSITY_COUNT = 16  # an image with no more distinct intensities is a mask or a drawing

_MAX_FOCUS_RADIUS = 128  # in pixels, around the border of the first segment
_MIN_FOCUS_RADIUS = 24
_FINE_SIGMA = 1.5
_COARSE_SIGMA = 3.0
_EDGE_QUANTILE = 0.998  # of the gradient magnitudes
_MIN_DEFOCUS_SIGMA = 2.5  # in pixels
_MIN_DEFOCUS_FRACTION = 0.1  # of the object size


def build_quality_warnings(result: Result, is_blank: bool) -> tuple[str, ...]:
    """Return at most one notice, for the most specific cause. `is_blank` says that the image holds only noise."""
    is_unreliable = result.details["confidence"] < MIN_RELIABLE_CONFIDENCE
    if saturated_fraction := _measure_saturation(result, is_unreliable):
        return (
            f"the image is saturated: {saturated_fraction:.0%} of its pixels are clipped, so objects may be merged",
        )
    if is_blank:
        return ("the image is blank: it has no objects, and no contrast beyond its noise",)
    if result.segment_count and _is_defocused(result):
        return ("the image looks defocused, so counts and sizes may be wrong",)
    if is_unreliable:
        other_detector = "contrast" if result.parameters["detector"] == "network" else "network"
        template = (
            "the confidence is low ({:.2f}), so check the overlay; "
            "try `object_size=N`, `polarity`, `bands`, `detector={!r}`, or a scene from segtool fit"
        )
        return (format_message(template, result.details["confidence"], other_detector),)
    return ()


def _measure_saturation(result: Result, is_unreliable: bool) -> float:
    """Return the fraction of the pixels that are clipped, or 0 if they are few or a white background."""
    raster = result.get_overview().raster
    stride = math.ceil(math.sqrt(raster.pixel_count) / _MAX_SAMPLE_SIDE)
    # A stain or a paint may fill one band, so only pixels that are clipped in every band count.
    darkest = raster.intensities[::stride, ::stride].min(axis=2)
    if raster.valid is not None:
        darkest = darkest[raster.valid[::stride, ::stride]]
    fraction = np.count_nonzero(darkest == raster.max_intensity) / max(darkest.size, 1)
    if fraction < _MIN_SATURATED_FRACTION:
        return 0
    if not result.segment_count:
        return fraction
    if len(find_unique(darkest.astype(int))) <= _MAX_DRAWING_INTENSITY_COUNT:
        return 0
    has_white_background = np.median(darkest) > _MAX_BACKGROUND_INTENSITY * raster.max_intensity
    return fraction if is_unreliable or not has_white_background else 0


def _is_defocused(result: Result) -> bool:
    """Return whether the sharpest edges around the largest segment are wide, in pixels and relative to the objects."""
    sums = result.segment_table.sums
    left, top, _, bottom = sums.bboxes[1].tolist()
    row, column = (top + bottom) // 2, left
    radius = min(_MIN_FOCUS_RADIUS + 2 * (bottom - top), _MAX_FOCUS_RADIUS)
    window = Window(row, column, row, column).expand(radius).intersect(Window.from_shape(result.shape))
    intensity = result.read_display(window).display_pixels.mean(axis=2, dtype=np.float32)
    return estimate_blur(intensity) > max(_MIN_DEFOCUS_SIGMA, _MIN_DEFOCUS_FRACTION * result.parameters["object_size"])


def estimate_blur(intensity: np.ndarray) -> float:
    """Estimate the sigma, in pixels, of the Gaussian blur of the strongest edges in the float32 (H, W) `intensity`.

    After a further blur by s, the gradient of a step edge is proportional to 1 / sqrt(sigma² + s²).
    """
    if min(intensity.shape) < 2:
        return 0
    fine, coarse = (_measure_edge_energy(gaussian_blur(intensity, sigma)) for sigma in (_FINE_SIGMA, _COARSE_SIGMA))
    if fine <= coarse:
        return math.inf if coarse else 0
    return math.sqrt(max(coarse * _COARSE_SIGMA**2 - fine * _FINE_SIGMA**2, 0) / (fine - coarse))


def _measure_edge_energy(intensity: np.ndarray) -> float:
    energy = np.diff(intensity, axis=0)[:, 1:] ** 2 + np.diff(intensity, axis=1)[1:] ** 2
    return float(compute_quantile(energy.ravel(), _EDGE_QUANTILE))
