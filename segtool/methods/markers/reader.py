"""Decoding of the `markers` option, from a file or from memory."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from segtool.errors import ImageError, UsageError, describe_error, format_message
from segtool.image.picture import BANDS_WITH_ALPHA, Picture
from segtool.io.digest import compute_digest
from segtool.io.readers.dispatch import decode_raw
from segtool.io.readers.frame import split_alpha
from segtool.methods.markers.canvas import find_canvas_color, find_painted_pixels, subtract_canvas
from segtool.methods.markers.seeds import MarkerImage
from segtool.methods.markers.strokes import add_dark_class, classify_strokes, compute_channel_max
from segtool.option_spec import MarkerValue

_IN_MEMORY = "(in memory)"


def read_markers(source: Any) -> MarkerImage:
    is_file = isinstance(source, str)
    name = source if is_file else _IN_MEMORY
    try:
        if not is_file:
            return _decode_markers(name, source)
        content = Path(source).read_bytes()
        return replace(_decode_markers(name, io.BytesIO(content)), file_sha256=compute_digest(content))
    except (ImageError, OSError) as error:
        cause = error if isinstance(error, ImageError) else describe_error(error)
        raise UsageError(format_message("`markers={!r}`: {}", name, cause)) from None


class _Layer(NamedTuple):
    pixels: np.ndarray  # one channel or three, and 0 outside `is_painted`
    is_painted: np.ndarray
    is_lossy: bool


def _decode_markers(name: str, source: Any) -> MarkerImage:
    layer, indices = _decode_layer_and_indices(source)
    drawing = layer.pixels
    if indices is None and layer.is_painted.all() and (canvas := find_canvas_color(drawing)) is not None:
        drawing = subtract_canvas(drawing, canvas)
    stroke_classes = classify_strokes(drawing, layer.is_lossy)
    black_count = np.count_nonzero(layer.is_painted & (compute_channel_max(drawing) == 0))
    if black_count < np.count_nonzero(~layer.is_painted):  # the canvas is transparent, so black is paint
        stroke_classes = add_dark_class(stroke_classes, drawing, layer.is_painted)
    colors = drawing.reshape(-1, drawing.shape[2])[stroke_classes.pixel_indices]
    representatives = [
        stroke_classes.pixel_indices[(colors == color).all(1).argmax()] for color in stroke_classes.palette
    ]
    if indices is None:
        values = [
            _format_class_value(layer.pixels[np.unravel_index(index, drawing.shape[:2])]) for index in representatives
        ]
    else:
        values = [int(indices.flat[index]) for index in representatives]
    return MarkerImage(name, drawing.shape[:2], stroke_classes.pixel_indices, stroke_classes.classes, values)


def _decode_layer_and_indices(source: Any) -> tuple[_Layer, np.ndarray | None]:
    """Return the layer, and the palette indices if they are class IDs as in a label image, with 0 as the canvas."""
    if isinstance(source, Picture):
        return _make_layer(source, source.opacity), None
    codes = _make_layer(*decode_raw(source, convert_colors=False))
    if codes.pixels.shape[2] > 1:
        return codes, None
    colors = _make_layer(*decode_raw(source, convert_colors=True))
    if colors.pixels.shape[2] == 1 or not colors.pixels.any():
        return codes, None
    if 2 * np.count_nonzero(codes.pixels) > codes.pixels.size:
        return colors, None
    if colors.is_painted.all() and (canvas := find_canvas_color(colors.pixels)) is not None:
        return _Layer(subtract_canvas(colors.pixels, canvas), colors.is_painted, False), codes.pixels
    return colors._replace(pixels=colors.pixels * (codes.pixels > 0)), codes.pixels


def _make_layer(image: Picture, alpha: np.ndarray | None) -> _Layer:
    pixels = image.pixels
    if alpha is None and pixels.shape[2] in BANDS_WITH_ALPHA:  # an array has no metadata to identify an alpha band
        pixels, alpha = split_alpha(pixels)
    if pixels.shape[2] not in (1, 3):
        raise ImageError(f"the marker image has {pixels.shape[2]} bands, expected gray or RGB")
    is_painted = np.ones(pixels.shape[:2], bool) if image.valid is None else image.valid
    if alpha is not None:
        is_painted = is_painted & find_painted_pixels(pixels, alpha)
    pixels = np.where(is_painted[..., None], pixels, pixels.dtype.type(0))
    if pixels.min() < 0:
        raise ImageError("the marker image has negative values; unmarked pixels must be 0, and classes positive")
    return _Layer(pixels, is_painted, image.lossy)


def _format_class_value(color: np.ndarray) -> MarkerValue:
    """Return a gray value as a number, and any other color as #rrggbb, with four digits per channel for uint16."""
    if (color == color[0]).all():
        return int(color[0]) if float(color[0]).is_integer() else float(color[0])
    is_unit_range = color.dtype.kind == "f" and color.max() <= 1
    intensities = (color * (255 if is_unit_range else 1)).round().astype(int)
    digit_count = 4 if color.dtype == np.uint16 else 2
    return "#" + "".join(f"{intensity:0{digit_count}x}" for intensity in intensities)
