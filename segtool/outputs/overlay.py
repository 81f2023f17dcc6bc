"""The colors of an overlay, and drawing it on a uint8 RGB or RGBA canvas."""

from typing import NamedTuple

import numpy as np

_BOUNDARY_COLORS = np.array([(255, 235, 0), (40, 0, 130)], np.uint8)  # on dark pixels, and on light pixels
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601
_LIGHT_LUMA_THRESHOLD = 150

# Both tints are saturated and of medium luma, so they are visible on black and on white.
_AZURE_TINT = (0, 170, 255)
_ORANGE_TINT = (255, 110, 0)
_MAX_AZURE_BLUE_RATIO = 1.25  # an image whose ratio of blue to red exceeds this gets the orange tint
_TINT_OPACITY = 0.3

_DARK_IMAGE_THRESHOLD = 80  # the overlay brightens an image whose white point is below this intensity
_WHITE_POINT_QUANTILE = 0.999
_MAX_GAIN = 16


class OverlayStyle(NamedTuple):
    """The choices that depend on the whole image, so that all of its windows agree."""

    gain: float = 1.0
    tint: tuple[int, int, int] = _AZURE_TINT

    def brighten_inplace(self, canvas: np.ndarray) -> None:
        if self.gain != 1:
            lookup_table = (np.arange(256) * self.gain).clip(max=255).astype(np.uint8)
            canvas[..., :3] = lookup_table[canvas[..., :3]]

    def draw_inplace(self, canvas: np.ndarray, is_boundary: np.ndarray, is_object: np.ndarray | None) -> None:
        """Tint the pixels of `is_object`, unless it is None, and draw those of `is_boundary`. Both are (H, W)."""
        pixels = canvas.reshape(is_boundary.size, -1)  # flat indices are faster than a Boolean mask
        indices = np.flatnonzero(is_boundary)
        boundary_colors = _BOUNDARY_COLORS[_find_light_pixels(pixels[indices]).astype(int)]
        if is_object is not None:
            for channel, tint_value in enumerate(self.tint):
                blended = (1 - _TINT_OPACITY) * np.arange(256) + _TINT_OPACITY * tint_value
                values = canvas[..., channel]
                np.copyto(values, blended.round().astype(np.uint8)[values], where=is_object)
        pixels[indices, :3] = boundary_colors

    def render_layer(
        self, canvas: np.ndarray, is_boundary: np.ndarray, is_object: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return what `draw_inplace` draws as a separate layer: (H, W) uint8 indices, and their (4, 4) RGBA palette."""
        transparent = (0, 0, 0, 0)
        tint = (*self.tint, round(255 * _TINT_OPACITY))
        palette = np.array([transparent, tint, *((*color, 255) for color in _BOUNDARY_COLORS)], np.uint8)
        first_boundary_index = len(palette) - len(_BOUNDARY_COLORS)
        indices = np.zeros(is_boundary.shape, np.uint8) if is_object is None else is_object.astype(np.uint8)
        indices[is_boundary] = first_boundary_index + _find_light_pixels(canvas[is_boundary])
        return indices, palette


def choose_overlay_style(colors: np.ndarray) -> OverlayStyle:
    """Choose the style from `colors` (n, 3), a uint8 sample of the image."""
    if not len(colors):
        return OverlayStyle()
    white_point = np.quantile(colors.max(axis=1), _WHITE_POINT_QUANTILE)
    gain = min(255 / white_point, _MAX_GAIN) if 0 < white_point < _DARK_IMAGE_THRESHOLD else 1.0
    red, _, blue = colors.mean(axis=0)
    return OverlayStyle(gain, _ORANGE_TINT if blue > _MAX_AZURE_BLUE_RATIO * red else _AZURE_TINT)


def _find_light_pixels(pixels: np.ndarray) -> np.ndarray:
    return pixels[:, :3] @ _LUMA_WEIGHTS > _LIGHT_LUMA_THRESHOLD


def find_boundaries(labels: np.ndarray, thickness: int) -> np.ndarray:
    """Return the mask (H, W) of the boundaries between different `labels`, which are `thickness` pixels thick."""
    is_boundary = np.zeros(labels.shape, bool)
    _mark_row_boundaries_inplace(labels, is_boundary, thickness)
    _mark_row_boundaries_inplace(labels.T, is_boundary.T, thickness)
    return is_boundary


def _mark_row_boundaries_inplace(labels: np.ndarray, is_boundary: np.ndarray, thickness: int) -> None:
    """Set `thickness` rows of `is_boundary` around each pixel whose label differs from the label below it."""
    differs_from_below = labels[:-1] != labels[1:]
    rows_below = thickness // 2
    for shift in range(rows_below + 1):
        shifted = differs_from_below[: max(len(is_boundary) - shift, 0)]
        is_boundary[shift : shift + len(shifted)] |= shifted
    for shift in range(1, thickness - rows_below):
        shifted = differs_from_below[shift:]
        is_boundary[: len(shifted)] |= shifted
