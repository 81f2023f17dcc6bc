"""The cutout: the input with a transparent background.

A pixel near the boundary is a mixture of the nearby foreground and background colors. Its alpha is estimated from its
color, and the background's contribution is then removed from that color (blur fusion: Forte and Pitié, 2021).
"""

import math

import numpy as np

from segtool.image.filters import gaussian_blur
from segtool.image.window import Window, split_into_windows
from segtool.outputs.images import render_input
from segtool.results.result import InMemoryResult

# In pixels, for small and for large images. Mixed pixels extend 1.6 sigmas to each side of the boundary.
_BOUNDARY_SIGMA_RANGE = (1.5, 4.0)
_MIN_PURE_FRACTION = 0.95  # a pixel is unmixed if this fraction of its neighborhood is of its own class
_SAMPLING_SIGMA_FACTOR = 1.5  # the sigma for averaging nearby colors, in boundary sigmas
_MIXED_PIXEL_WEIGHT = 1e-3  # relative to an unmixed pixel; not 0, since a thin structure has only mixed pixels
_ANTIALIASING_SIGMA = 0.8  # in pixels; just enough to smooth the mask's jagged boundary
_MIN_RELIABLE_CONTRAST = 20  # in 8-bit intensities; below it, the mask has more weight than the color
# A class's weight in a pixel is at most this multiple of its fraction of the neighborhood, which removes stray pixels.
_MAX_FRACTION_RATIO = 4
_ALPHA_NOISE = 0.08  # an alpha within this distance of 0 or 1 is rounded to it
_OPAQUE = 255
_TILE_SIZE = 192  # side length, in pixels
_HALO_SIGMAS = 7  # the combined radius of two successive blurs, in boundary sigmas


def render_cutout(result: InMemoryResult) -> np.ndarray:
    """Return the cutout as (height, width, 4) uint8."""
    canvas = np.ascontiguousarray(render_input(result))
    if canvas.shape[2] == 3:
        canvas = _add_alpha(canvas)
    background_label = _find_background_label(result)
    if background_label is not None:
        _remove_background_inplace(canvas, result, background_label)
    # Clear the color of transparent pixels, so that the background cannot be recovered from the file.
    canvas.view(np.uint32)[..., 0] *= canvas[..., 3] > 0
    return canvas


def build_cutout_notice(result: InMemoryResult) -> str | None:
    background_label = _find_background_label(result)
    if background_label is None:
        return "the cutout removes nothing: most of the image border is already transparent or masked"
    background_segment_count = 1 if background_label else 0  # label 0 is not counted as a segment
    if result.segment_count == background_segment_count:
        return "the cutout is empty: the image has only background"
    return None


def _add_alpha(rgb: np.ndarray) -> np.ndarray:
    rgba = np.full((*rgb.shape[:2], 4), _OPAQUE, np.uint8)
    for channel in range(3):  # several times faster than one assignment
        rgba[..., channel] = rgb[..., channel]
    return rgba


def _find_background_label(result: InMemoryResult) -> int | None:
    """Return 0 if the result has a background, and otherwise the most frequent label on the image border.

    Return None if masked pixels are more frequent there than any label.
    """
    if result.background:
        return 0
    field_of_view = result.image.get_field_of_view(result.shape)
    labels = result.labels[field_of_view.slices]
    if result.details["removed_count"] and not _covers_border(labels):
        return 0
    if result.segments and result.segments[0].marker is not None:  # with markers, one class is always removed
        return int(np.bincount(_find_outermost_labels(labels))[1:].argmax()) + 1
    border_counts = np.bincount(_extract_border(labels))
    valid = result.raster.valid
    border_counts[0] = 0 if valid is None else np.count_nonzero(~_extract_border(valid[field_of_view.slices]))
    return int(border_counts.argmax()) or None


def _covers_border(labels: np.ndarray) -> bool:
    """Return whether segments cover most of the border, so that one of them is still the background."""
    return bool(np.median(_extract_border(labels)) > 0)


def _extract_border(array: np.ndarray) -> np.ndarray:
    return np.concatenate([array[0], array[-1], array[1:-1, 0], array[1:-1, -1]])


def _find_outermost_labels(labels: np.ndarray) -> np.ndarray:
    """Return the first nonzero label from each end of each row and column."""
    border_labels = _extract_border(labels)
    if border_labels.all():
        return border_labels
    views = (lines[:, ::direction] for lines in (labels, labels.T) for direction in (1, -1))
    return np.concatenate([view[np.arange(len(view)), (view > 0).argmax(1)] for view in views])


def _remove_background_inplace(canvas: np.ndarray, result: InMemoryResult, background_label: int) -> None:
    """Process the RGBA `canvas` by tiles, since most tiles contain no boundary and need no blurring."""
    sigma = float(np.clip(result.raster.scale / 2, *_BOUNDARY_SIGMA_RANGE))
    halo = math.ceil(_HALO_SIGMAS * sigma)
    valid = result.raster.valid
    transparent_labels = [background_label, 0] if result.details["removed_count"] else [background_label]
    updates: list[tuple[Window, np.ndarray | int]] = []
    for tile in split_into_windows(result.shape, (_TILE_SIZE, _TILE_SIZE)):
        padded_tile = tile.expand(halo).intersect(Window.from_shape(result.shape))
        is_valid = np.True_ if valid is None else valid[padded_tile.slices]
        is_background = is_valid & np.isin(result.labels[padded_tile.slices], transparent_labels)
        is_foreground = is_valid & ~is_background
        if not is_foreground.any():
            updates.append((tile, 0))
        elif is_background.any():
            patch = canvas[padded_tile.slices].copy()
            _apply_matte_inplace(patch, is_background, is_foreground, sigma)
            updates.append((tile, patch[tile.get_relative_slices(padded_tile)]))
    for tile, pixels in updates:  # deferred, since each halo must be read with its original colors
        canvas[tile.slices] = pixels


def _apply_matte_inplace(patch: np.ndarray, is_background: np.ndarray, is_foreground: np.ndarray, sigma: float) -> None:
    """Make the background of the uint8 RGBA `patch` transparent, and unmix the pixels near the boundary."""
    is_valid = is_background | is_foreground
    blur_mask = None if is_valid.all() else is_valid
    indicator = is_foreground.astype(np.float32)
    foreground_fraction = gaussian_blur(indicator, sigma, blur_mask)
    is_pure = np.where(is_foreground, foreground_fraction, 1 - foreground_fraction) >= _MIN_PURE_FRACTION
    mixed_indices = np.nonzero(is_valid & ~is_pure)

    weights = np.where(is_pure, np.float32(1), np.float32(_MIXED_PIXEL_WEIGHT))
    sampling_sigma = _SAMPLING_SIGMA_FACTOR * sigma
    colors = patch[mixed_indices][:, :3].astype(np.float32)
    foreground = _average_nearby_colors(patch, weights * is_foreground, sampling_sigma, mixed_indices)
    background = _average_nearby_colors(patch, weights * is_background, sampling_sigma, mixed_indices)

    mask_alpha = gaussian_blur(indicator, _ANTIALIASING_SIGMA, blur_mask)[mixed_indices]
    alpha = _estimate_alpha(colors, foreground, background, mask_alpha)
    fractions = foreground_fraction[mixed_indices]
    alpha = alpha.clip(1 - _MAX_FRACTION_RATIO * (1 - fractions), _MAX_FRACTION_RATIO * fractions)[:, None]

    residual = colors - alpha * foreground - (1 - alpha) * background
    denoised_alpha = ((alpha - _ALPHA_NOISE) / (1 - 2 * _ALPHA_NOISE)).clip(0, 1)
    unmixed = np.hstack([foreground + alpha * residual, denoised_alpha * patch[mixed_indices][:, 3:]])
    patch[..., 3] *= is_foreground
    patch[mixed_indices] = unmixed.round().clip(0, _OPAQUE)


def _average_nearby_colors(
    patch: np.ndarray, weights: np.ndarray, sigma: float, indices: tuple[np.ndarray, ...]
) -> np.ndarray:
    """Return the weighted Gaussian mean of the colors around each of the n pixels at `indices`, as (n, 3)."""
    total_weights = np.maximum(gaussian_blur(weights, sigma)[indices], np.finfo(np.float32).tiny)
    means = [gaussian_blur(weights * patch[..., channel], sigma)[indices] / total_weights for channel in range(3)]
    return np.column_stack(means)


def _estimate_alpha(
    colors: np.ndarray, foreground: np.ndarray, background: np.ndarray, mask_alpha: np.ndarray
) -> np.ndarray:
    """Project each color onto the line from its background to its foreground color. All three are (n, 3).

    The (n,) `mask_alpha` has more weight where those two colors are similar, and where a color is far from the line.
    """
    contrast = foreground - background
    squared_contrast = np.square(contrast).sum(1)
    color_alpha = (((colors - background) * contrast).sum(1) / np.maximum(squared_contrast, 1)).clip(0, 1)
    squared_residual = np.square(colors - background - color_alpha[:, None] * contrast).sum(1)
    color_weight = squared_contrast / (squared_contrast + squared_residual + _MIN_RELIABLE_CONTRAST**2)
    return color_weight * color_alpha + (1 - color_weight) * mask_alpha
