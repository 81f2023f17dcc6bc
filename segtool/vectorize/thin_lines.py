"""Reconnection of thin lines before tracing, where their pixels meet only at corners or are under half covered."""

from itertools import product

import numpy as np

from segtool.vectorize.smoothing import PaletteImage, estimate_coverage, sample_pixels

_AXES = np.array([(1, 0), (0, 1)])  # as (x, y), like all points here
_NEIGHBOR_OFFSETS = np.array([offset for offset in product((-1, 0, 1), repeat=2) if any(offset)])
_WINDOW_OFFSETS = np.array(list(product(range(-3, 4), repeat=2)))
_MIN_RIDGE_COVERAGE = 0.25  # a line of half a pixel that straddles two pixels covers this much of each
_MAX_FLANK_RATIO = 0.25  # of a ridge's coverage, at two pixels from it
_MAX_GAP = 32  # pixels that a line is extended from each end


def connect_thin_lines(image: PaletteImage) -> PaletteImage:
    """Return `image` with background pixels added to thin lines, so that each line is 4-connected.

    `estimate_subpixel_offsets` later restores the line's width from the coverage of those pixels.
    """
    image = image._replace(pixel_to_color=image.pixel_to_color.copy())
    _extend_ridges_inplace(image)
    _bridge_diagonals_inplace(image)
    return image


def _extend_ridges_inplace(image: PaletteImage) -> None:
    """Grow lines that are one pixel wide along ridges of partial coverage, as in hysteresis thresholding."""
    pixel_to_color = image.pixel_to_color
    is_thin = np.zeros(pixel_to_color.shape, bool)
    is_thin[1:-1] = (pixel_to_color[1:-1] != pixel_to_color[:-2]) & (pixel_to_color[:-2] == pixel_to_color[2:])
    is_thin[:, 1:-1] |= (pixel_to_color[:, 1:-1] != pixel_to_color[:, :-2]) & (
        pixel_to_color[:, :-2] == pixel_to_color[:, 2:]
    )
    frontier = np.argwhere(is_thin & (pixel_to_color > 0))[:, ::-1]
    for _ in range(_MAX_GAP):
        line_colors = sample_pixels(pixel_to_color, frontier)
        added = []
        for offset in _NEIGHBOR_OFFSETS:
            points = (frontier + offset).clip(0, np.array(pixel_to_color.shape[::-1]) - 1)
            selected = np.flatnonzero(sample_pixels(pixel_to_color, points) != line_colors)
            selected = selected[_is_ridge(image, points[selected], line_colors[selected])]
            selected = selected[_is_background(pixel_to_color, points[selected])]
            pixel_to_color[points[selected, 1], points[selected, 0]] = line_colors[selected]
            added.append(points[selected])
        frontier = np.concatenate(added)
        if len(frontier) == 0:
            break


def _is_ridge(image: PaletteImage, points: np.ndarray, line_colors: np.ndarray) -> np.ndarray:
    """Return whether the line's coverage has a local maximum at each point, between flanks of pure background."""
    background_colors = sample_pixels(image.pixel_to_color, points)

    def sample_coverage(offset: np.ndarray | int) -> np.ndarray:
        coverage, is_mixture = estimate_coverage(image, points + offset, line_colors, background_colors)
        return np.where(is_mixture, coverage, np.nan)

    center = sample_coverage(0)
    is_ridge = np.zeros(len(points), bool)
    for axis in _AXES:
        is_local_maximum = center >= np.maximum(sample_coverage(-axis), sample_coverage(axis))
        flanks = np.maximum(sample_coverage(-2 * axis), sample_coverage(2 * axis))
        is_ridge |= is_local_maximum & (flanks <= _MAX_FLANK_RATIO * center)
    return is_ridge & (center >= _MIN_RIDGE_COVERAGE)


def _bridge_diagonals_inplace(image: PaletteImage) -> None:
    """Where a line's pixels meet at a corner, add whichever of the two background pixels it covers more."""
    pixel_to_color = image.pixel_to_color
    is_saddle = (pixel_to_color[:-1, :-1] == pixel_to_color[1:, 1:]) & (
        pixel_to_color[:-1, 1:] == pixel_to_color[1:, :-1]
    )
    corners = np.argwhere(is_saddle & (pixel_to_color[:-1, :-1] != pixel_to_color[:-1, 1:]))[:, ::-1]
    right, down = _AXES
    diagonals = np.array([(corners, corners + right + down), (corners + right, corners + down)])
    original = pixel_to_color.copy()
    for (line_points, _), (first, second) in (diagonals, diagonals[::-1]):
        line_colors = sample_pixels(original, line_points)
        background_colors = sample_pixels(original, first)
        first_coverage, second_coverage = (
            estimate_coverage(image, points, line_colors, background_colors)[0] for points in (first, second)
        )
        bridges = np.where((first_coverage >= second_coverage)[:, None], first, second)
        is_bridged = _is_background(original, bridges)
        pixel_to_color[bridges[is_bridged, 1], bridges[is_bridged, 0]] = line_colors[is_bridged]


def _is_background(pixel_to_color: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return whether each point's color index fills most of the window around it."""
    center_colors = sample_pixels(pixel_to_color, points)
    counts = np.zeros(len(points), int)
    for offset in _WINDOW_OFFSETS:
        counts += sample_pixels(pixel_to_color, points + offset) == center_colors
    return 2 * counts > len(_WINDOW_OFFSETS)
