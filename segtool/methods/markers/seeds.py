"""Seeds: the marked pixels of one image, and their classes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from segtool.errors import ImageError, UsageError, format_message
from segtool.image.raster import Raster
from segtool.image.window import Window
from segtool.option_spec import LoadedMarkers, MarkerValue
from segtool.options import NcutOptions
from segtool.records import record

MAX_CLASS_COUNT = 255
_COLOR_TOLERANCE = 16  # 8-bit intensity values, per channel
_STROKE_OPACITIES = np.linspace(0.65, 1, 8)  # the maximum opacities that a soft stroke may reach


@record
class MarkerImage(LoadedMarkers):
    """A decoded marker image."""

    name: str
    shape: tuple[int, int]
    pixel_indices: np.ndarray  # flat indices
    classes: np.ndarray  # per marked pixel: an index into `values`
    values: list[MarkerValue]
    file_sha256: str | None = None


class Seeds(NamedTuple):
    pixel_indices: np.ndarray  # flat indices
    classes: np.ndarray  # per marked pixel: an index into `values`
    values: list[MarkerValue]  # per class, ascending


def list_class_values(options: NcutOptions) -> list[MarkerValue]:
    """Return the class values of strokes and points: numbers, then colors. Raise UsageError for an invalid count."""
    stroke_values = options.markers.values if isinstance(options.markers, MarkerImage) else []
    values = set(stroke_values) | {value for _, _, value in _resolve_points(options)}
    if len(values) < 2:
        subject = f"only class {min(values)} is" if values else "nothing is"
        hint = " (the canvas and transparent pixels are unmarked)" if options.markers else ""
        raise UsageError(f"{subject} marked{hint}; mark two or more classes, such as an object and its background")
    if len(values) > MAX_CLASS_COUNT:
        raise UsageError(f"{len(values):,} classes are marked, and the limit is {MAX_CLASS_COUNT}")
    return sorted(values, key=lambda value: (isinstance(value, str), value))


def _resolve_points(options: NcutOptions) -> list[tuple[int, int, MarkerValue]]:
    stroke_values = options.markers.values if isinstance(options.markers, MarkerImage) else []
    return [(x, y, _match_stroke_value(value, stroke_values)) for x, y, value in options.point or ()]


def _match_stroke_value(value: MarkerValue, stroke_values: list[MarkerValue]) -> MarkerValue:
    """Map a point's color to the most similar stroke class, if one is within `_COLOR_TOLERANCE`.

    Gray classes have numbers as their values. A point's number is returned unchanged.
    """
    if not isinstance(value, str) or value in stroke_values:
        return value
    attenuated_colors = np.outer(_STROKE_OPACITIES, _parse_rgb(value))
    distances = [abs(attenuated_colors - _parse_rgb(candidate)).max(1).min() for candidate in stroke_values]
    matches = [
        candidate for candidate, distance in zip(stroke_values, distances, strict=True) if distance <= _COLOR_TOLERANCE
    ]
    return min(matches, key=lambda candidate: abs(_parse_rgb(candidate) - _parse_rgb(value)).max(), default=value)


def _parse_rgb(value: MarkerValue) -> np.ndarray:
    if not isinstance(value, str):
        return np.full(3, float(value))
    return np.array(list(bytes.fromhex(value[1:])), float).reshape(3, -1)[:, 0]  # the high bytes


def _combine_markers(shape: tuple[int, int], options: NcutOptions) -> Seeds:
    """Combine the strokes and the points, which take precedence, for an image of `shape`."""
    values = list_class_values(options)
    height, width = shape
    points = _resolve_points(options)
    for x, y, value in points:
        if x >= width or y >= height:
            template = "`point='{},{},{}'` is outside the image, which is {}x{}"
            raise ImageError(format_message(template, x, y, value, width, height))
    pixel_indices = np.array([y * width + x for x, y, _ in points], np.int64)
    classes = np.array([values.index(value) for _, _, value in points], np.uint8)
    if isinstance(markers := options.markers, MarkerImage):
        if markers.shape != shape:
            raise ImageError(f"the markers are {markers.shape[1]}x{markers.shape[0]} but the image is {width}x{height}")
        stroke_to_class = np.array([values.index(value) for value in markers.values], np.uint8)
        is_uncovered = ~np.isin(markers.pixel_indices, pixel_indices)
        pixel_indices = np.concatenate([markers.pixel_indices[is_uncovered], pixel_indices])
        classes = np.concatenate([stroke_to_class[markers.classes[is_uncovered]], classes])
    return Seeds(pixel_indices, classes, values)


def crop_markers(options: NcutOptions, shape: tuple[int, int], crop: Window) -> NcutOptions:
    """Return `options` with the strokes and points within `crop` of an image of `shape`, in the crop's coordinates."""
    pixel_indices, classes, values = _combine_markers(shape, options)
    rows, columns = np.divmod(pixel_indices, shape[1])
    is_inside = (crop.top <= rows) & (rows < crop.bottom) & (crop.left <= columns) & (columns < crop.right)
    counts = np.bincount(classes[is_inside], minlength=len(values))
    if not counts.all():
        raise ImageError(format_message("class {} marks no pixel within `crop`", values[counts.argmin()]))
    cropped_indices = (rows - crop.top) * crop.shape[1] + columns - crop.left
    markers = MarkerImage("(cropped)", crop.shape, cropped_indices[is_inside], classes[is_inside], values)
    return replace(options, markers=markers, point=None)


def build_seeds(raster: Raster, options: NcutOptions) -> Seeds:
    """Return the seeds of the strokes and the points, except those on masked pixels."""
    pixel_indices, classes, values = _combine_markers(raster.shape, options)
    if raster.valid is not None:
        is_valid = raster.valid.take(pixel_indices)
        pixel_indices = pixel_indices[is_valid]
        classes = classes[is_valid]
    counts = np.bincount(classes, minlength=len(values))
    if not counts.all():
        template = "class {} marks only pixels that are masked or covered by a `point`"
        raise ImageError(format_message(template, values[counts.argmin()]))
    return Seeds(pixel_indices, classes, values)
