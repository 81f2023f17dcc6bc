"""Separating the strokes of a marker image from its unmarked canvas, which is transparent or of one color."""

import numpy as np

from segtool.methods.markers.strokes import (
    MIN_SOFT_INTENSITY,
    compute_channel_max,
    find_unique_rows,
    label_components,
    sample_neighborhood_max,
)

_MIN_RELATIVE_OPACITY = 1 / 3  # of the stroke's peak opacity
_MIN_STROKE_OPACITY = 1 / 16  # of the layer's peak opacity; anything fainter is eraser residue
_LOCAL_MAXIMUM_RADIUS = 4  # pixels
_COLOR_STEPS = 2  # quantization steps per channel that tell touching strokes apart

_SAMPLE_COUNT = 20_000
_CANVAS_TOLERANCE = 1 / 32  # of the maximum value, for compression noise
_MIN_EXACT_FRACTION = 0.25  # of the pixels, that have exactly the canvas color; a photograph has sensor noise
_MIN_CANVAS_FRACTION = 0.5
_MIN_CANVAS_FRACTION_WITH_BLACK = 0.8  # for a canvas that is not white; below it, black is the canvas


def find_painted_pixels(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return the mask of a layer's strokes. Each stroke is thresholded relative to its own peak opacity."""
    opacity = alpha.astype(np.float32)
    if opacity.min() == opacity.max():
        return opacity > 0
    opacity -= opacity.min()
    is_painted = opacity > _MIN_RELATIVE_OPACITY * opacity.max()
    indices = np.flatnonzero(opacity > _MIN_STROKE_OPACITY * opacity.max())
    colors = pixels.reshape(opacity.size, -1)[indices].astype(float)
    quantized_colors = (_COLOR_STEPS * colors / (colors.max() or 1)).round()
    _, color_codes = find_unique_rows(quantized_colors)
    strokes = label_components(indices, opacity.shape, color_codes)
    max_opacities = np.zeros(strokes.max() + 1)
    np.maximum.at(max_opacities, strokes, opacity.take(indices))
    # The soft edge of a stronger stroke may differ in color, but it has no local maximum of opacity.
    is_local_maximum = opacity.take(indices) >= sample_neighborhood_max(opacity, indices, _LOCAL_MAXIMUM_RADIUS)
    is_stroke = np.bincount(strokes, is_local_maximum)[strokes] > 0
    is_opaque = opacity.take(indices) > _MIN_RELATIVE_OPACITY * max_opacities[strokes]
    is_painted.put(indices[is_stroke & is_opaque], True)
    return is_painted


def find_canvas_color(pixels: np.ndarray) -> np.ndarray | None:
    """Return the color of an opaque canvas, or None if black is the unmarked color."""
    max_value = float(pixels.max())
    if pixels.dtype.kind != "f" and max_value < MIN_SOFT_INTENSITY:  # class IDs
        return None
    colors = pixels.reshape(-1, pixels.shape[2])
    sample = colors[np.random.default_rng(0).integers(len(colors), size=_SAMPLE_COUNT)]
    unique_colors, inverse = find_unique_rows(sample)
    counts = np.bincount(inverse)
    if counts.max() < _MIN_EXACT_FRACTION * _SAMPLE_COUNT:
        return None
    canvas = unique_colors[counts.argmax()]
    tolerance = _CANVAS_TOLERANCE * max_value
    fraction = np.mean(compute_channel_max(abs(sample - canvas.astype(float))) <= tolerance)
    if canvas.max() <= tolerance or fraction <= _MIN_CANVAS_FRACTION:
        return None
    is_black = compute_channel_max(pixels) == 0
    if not is_black.any():
        return canvas
    is_white = canvas.min() >= max_value - tolerance
    if not is_white and fraction < _MIN_CANVAS_FRACTION_WITH_BLACK:
        return None
    return None if _is_trimap(compute_channel_max(pixels != canvas) == 0, is_black) else canvas


def _is_trimap(is_canvas: np.ndarray, is_black: np.ndarray) -> bool:
    """Return whether black separates the commonest color from all others, as a trimap's unmarked band does."""
    is_other = ~is_canvas & ~is_black
    touches_canvas = (is_other[:, 1:] & is_canvas[:, :-1]).any() or (is_other[1:] & is_canvas[:-1]).any()
    return bool(is_other.any() and not touches_canvas)


def subtract_canvas(pixels: np.ndarray, canvas: np.ndarray) -> np.ndarray:
    """Return the strokes as if drawn on black: the positive and negative parts of `pixels - canvas`, as channels."""
    parts = [np.maximum(pixels, canvas) - canvas, canvas - np.minimum(pixels, canvas)]
    return np.concatenate([part for part in parts if part.any()] or parts[:1], axis=2)
