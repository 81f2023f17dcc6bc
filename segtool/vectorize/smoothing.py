"""Smoothing of the pixel staircase out of arcs, with corners preserved.

In an anti-aliased image, the mixed pixels along a boundary also give its subpixel position.
"""

from typing import NamedTuple

import numpy as np

from segtool.vectorize.polylines import Polylines, compute_norms, dot_rows

# From RGB to luma and attenuated chroma, since JPEG blurs the chroma.
_RGB_TO_LUMA_CHROMA = np.array([(0.3, 0.59, 0.11), (0.15, -0.15, 0), (-0.075, -0.075, 0.15)]).T
_MAX_MIXTURE_RESIDUAL = 0.25  # of the contrast; a pixel farther from the line between two colors is not their mixture
_MIN_SHIFT = 0.1  # pixels; a smaller shift is noise on an aliased boundary
_MIN_SHIFTED_FRACTION = 0.3  # of the pixel edges of an anti-aliased arc; an aliased arc has fewer shifts
_MIN_MIXTURE_FRACTION = 0.9  # of the pixel edges of an anti-aliased arc; a photograph has fewer mixtures

_MIN_CORNER_ANGLE = np.radians(50)
_MAX_CORNER_ANGLE_RATIO = 1.55  # a smooth curve turns about twice as much at the far radius as at the near radius
_MIN_SMOOTHED_LOOP_LENGTH = 12  # pixel edges; smoothing would collapse a smaller loop
_MAX_CORNER_SHIFT = 1.0  # pixels


class PaletteImage(NamedTuple):
    pixels: np.ndarray  # uint8 (H, W, 3 or 4), RGB or RGBA
    pixel_to_color: np.ndarray  # (H, W) indices into the palette; 0 for masked pixels
    palette: np.ndarray  # (n, 3), RGB


class EdgeShifts(NamedTuple):
    shifts: np.ndarray  # per point, the (x, y) offset of the boundary from the pixel edge that follows it
    is_thin: np.ndarray  # per point: that edge is beside a line one pixel wide
    is_antialiased: np.ndarray  # per arc


def sample_pixels(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the pixels at rows of (x, y), which are clipped to the image."""
    height, width = image.shape[:2]
    return image[points[:, 1].clip(0, height - 1), points[:, 0].clip(0, width - 1)]


def estimate_coverage(
    image: PaletteImage, points: np.ndarray, first: np.ndarray, second: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fraction of each pixel that color index `first` covers, and whether it is a mixture with `second`.

    Against index 0 the fraction comes from the opacity, and otherwise from the color.
    """
    pixels = sample_pixels(image.pixels, points)
    contrast = (image.palette[first] - image.palette[second]) @ _RGB_TO_LUMA_CHROMA
    squared_contrast = np.maximum(np.square(contrast).sum(1), 1)
    colors = (pixels[:, :3] - image.palette[second]) @ _RGB_TO_LUMA_CHROMA
    coverage = ((colors * contrast).sum(1) / squared_contrast).clip(0, 1)
    squared_residuals = np.square(colors - coverage[:, None] * contrast).sum(1)
    is_mixture = squared_residuals < _MAX_MIXTURE_RESIDUAL**2 * squared_contrast
    is_opaque_pair = (first > 0) & (second > 0)
    if pixels.shape[1] == 3:
        return coverage, is_mixture & is_opaque_pair
    opacity = pixels[:, 3] / 255
    coverage = np.where(is_opaque_pair, coverage, np.where(first > 0, opacity, 1 - opacity))
    is_masked_despite_opacity = (sample_pixels(image.pixel_to_color, points) == 0) & (opacity > 1 / 2)
    return coverage, np.where(is_opaque_pair, is_mixture, ~is_masked_despite_opacity)


def estimate_subpixel_offsets(dense_arcs: Polylines, image: PaletteImage) -> EdgeShifts:
    """Estimate the boundary's offset from each pixel edge of `dense_arcs`, whose points are one pixel apart."""
    points = dense_arcs.points
    directions = np.diff(points, axis=0, append=points[-1:])
    directions[dense_arcs.last_indices] = 0
    normals = abs(directions[:, ::-1])  # to the right or down
    second_pixels = np.minimum(points, points + directions)  # on the side that the normal points to
    before_first, first, second, after_second = (
        sample_pixels(image.pixel_to_color, second_pixels + distance * normals) for distance in (-2, -1, 0, 1)
    )
    first_coverage, is_first_mixture = estimate_coverage(image, second_pixels - normals, first, second)
    second_coverage, is_second_mixture = estimate_coverage(image, second_pixels, first, second)
    is_mixture = is_first_mixture & is_second_mixture & (first != second)
    # A line one pixel wide has two boundaries in that pixel, which share its missing coverage.
    is_first_thin = before_first == second
    is_second_thin = after_second == first
    shifts = (second_coverage / (1 + is_second_thin) - (1 - first_coverage) / (1 + is_first_thin)) * is_mixture

    edge_counts = dense_arcs.last_indices - dense_arcs.first_indices
    shifted_counts = np.add.reduceat(abs(shifts) > _MIN_SHIFT, dense_arcs.first_indices, dtype=int)
    mixture_counts = np.add.reduceat(is_mixture, dense_arcs.first_indices, dtype=int)
    is_antialiased = shifted_counts >= _MIN_SHIFTED_FRACTION * edge_counts
    is_antialiased &= mixture_counts >= _MIN_MIXTURE_FRACTION * edge_counts
    shifts *= is_antialiased[dense_arcs.point_to_polyline]
    is_thin = (is_first_thin | is_second_thin) & is_mixture
    return EdgeShifts(normals * shifts[:, None], is_thin, is_antialiased)


class _SmoothingParameters(NamedTuple):
    """A corner turns sharply at both radii. A staircase does so only at the near one, and a curve only at the far."""

    near_radius: int  # in pixel edges
    far_radius: int
    pass_count: int  # of the binomial filter (1/4, 1/2, 1/4)


_ALIASED_PARAMETERS = _SmoothingParameters(near_radius=3, far_radius=7, pass_count=8)
_ANTIALIASED_PARAMETERS = _SmoothingParameters(near_radius=2, far_radius=4, pass_count=1)


class SmoothedArcs(NamedTuple):
    arcs: Polylines  # with one point per pixel corner of the original arcs
    is_corner: np.ndarray  # per point; junctions count as corners
    is_subpixel: np.ndarray  # per point: its position was estimated from anti-aliasing
    is_thin: np.ndarray  # per point: it is beside a line one pixel wide


class _ArcIndexer:
    """Relative indexing along dense arcs. Indices wrap around a loop, and are clipped to any other arc."""

    def __init__(self, dense_arcs: Polylines, is_loop: np.ndarray) -> None:
        point_to_arc = dense_arcs.point_to_polyline
        # Each attribute has one element per point.
        self.first_indices = dense_arcs.first_indices[point_to_arc]
        self.positions = np.arange(len(point_to_arc)) - self.first_indices
        self.edge_counts = (dense_arcs.last_indices - dense_arcs.first_indices)[point_to_arc]
        self.is_loop = is_loop[point_to_arc]

    def index_points(self, offset: int | np.ndarray) -> np.ndarray:
        """Return the index of the point `offset` steps after each point."""
        positions = self.positions + offset
        positions = np.where(self.is_loop, positions % self.edge_counts, positions.clip(0, self.edge_counts))
        return self.first_indices + positions

    def index_edges(self, offset: int | np.ndarray) -> np.ndarray:
        """Return the first point's index of the edge at `offset`: 0 is the next edge, and -1 the previous one."""
        return np.minimum(self.index_points(offset), self.first_indices + self.edge_counts - 1)


def smooth_arcs(arcs: Polylines, is_loop: np.ndarray, image: PaletteImage, max_distance: float) -> SmoothedArcs:
    """Smooth `arcs` between their corners. No point moves farther than `max_distance` pixels."""
    dense_arcs, vertex_indices = arcs.densify()
    indexer = _ArcIndexer(dense_arcs, is_loop)
    original_points = dense_arcs.points.astype(float)
    shifts, is_thin, is_antialiased = estimate_subpixel_offsets(dense_arcs, image)
    is_subpixel = is_antialiased[dense_arcs.point_to_polyline]
    near_radii, far_radii, pass_counts = np.where(is_subpixel[:, None], _ANTIALIASED_PARAMETERS, _ALIASED_PARAMETERS).T
    previous_indices, next_indices = indexer.index_points(-1), indexer.index_points(1)
    midpoints = (original_points + original_points[next_indices]) / 2 + shifts
    points = (midpoints[indexer.index_edges(-1)] + midpoints[indexer.index_edges(0)]) / 2

    is_corner = _detect_corners(np.where(is_subpixel[:, None], points, original_points), indexer, near_radii, far_radii)
    points[is_corner] = _intersect_tangents(points, midpoints, indexer, near_radii, far_radii)[is_corner]
    is_closed = (arcs.points[arcs.first_indices] == arcs.points[arcs.last_indices]).all(1)
    is_small_loop = is_closed[dense_arcs.point_to_polyline] & (indexer.edge_counts < _MIN_SMOOTHED_LOOP_LENGTH)
    is_junction = dense_arcs.mark_endpoints() & ~indexer.is_loop
    is_fixed = is_small_loop | is_junction
    points[is_fixed] = original_points[is_fixed]
    is_corner = (is_corner & ~is_small_loop) | is_junction
    is_corner[vertex_indices] |= is_small_loop[vertex_indices]

    for pass_index in range(_ALIASED_PARAMETERS.pass_count):
        is_filtered = ~is_corner & (pass_index < pass_counts)
        points = np.where(
            is_filtered[:, None], (points[previous_indices] + points[next_indices]) / 4 + points / 2, points
        )
    displacements = points - original_points
    scales = max_distance / np.maximum(compute_norms(displacements), max_distance)
    smoothed = Polylines(original_points + displacements * scales[:, None], dense_arcs.offsets)
    is_thin = is_thin[indexer.index_edges(-1)] | is_thin[indexer.index_edges(0)]
    return SmoothedArcs(smoothed, is_corner, is_subpixel, is_thin)


def _detect_corners(
    points: np.ndarray, indexer: _ArcIndexer, near_radii: np.ndarray, far_radii: np.ndarray
) -> np.ndarray:
    """Return whether each point is a corner, by its turning angles and non-maximum suppression."""
    near_angles = _measure_turning_angles(points, indexer, near_radii)
    far_angles = _measure_turning_angles(points, indexer, far_radii)
    is_corner = (near_angles > _MIN_CORNER_ANGLE) & (far_angles > _MIN_CORNER_ANGLE)
    is_corner &= far_angles < _MAX_CORNER_ANGLE_RATIO * near_angles
    is_interior = (indexer.positions >= near_radii) & (indexer.positions <= indexer.edge_counts - near_radii)
    is_corner &= indexer.is_loop | is_interior
    responses = np.where(is_corner, near_angles, 0)
    for offset in range(1, _ALIASED_PARAMETERS.near_radius):
        is_corner &= responses >= responses[indexer.index_points(offset)]
        is_corner &= responses > responses[indexer.index_points(-offset)]
    return is_corner


def _measure_turning_angles(points: np.ndarray, indexer: _ArcIndexer, radii: np.ndarray) -> np.ndarray:
    """Return the unsigned angle between each point's incoming and outgoing chord, which span `radii` edges."""
    incoming = points - points[indexer.index_points(-radii)]
    outgoing = points[indexer.index_points(radii)] - points
    return abs(np.arctan2(_cross_rows(incoming, outgoing), dot_rows(incoming, outgoing)))


def _intersect_tangents(
    points: np.ndarray, midpoints: np.ndarray, indexer: _ArcIndexer, near_radii: np.ndarray, far_radii: np.ndarray
) -> np.ndarray:
    """Intersect the lines through the edge midpoints on both sides of each point.

    A point is returned unchanged if the intersection is farther from it than `_MAX_CORNER_SHIFT`.
    """
    before = midpoints[indexer.index_edges(-near_radii)]
    after = midpoints[indexer.index_edges(near_radii - 1)]
    incoming = before - midpoints[indexer.index_edges(-far_radii)]
    outgoing = midpoints[indexer.index_edges(far_radii - 1)] - after
    with np.errstate(divide="ignore", invalid="ignore"):  # parallel lines have no intersection
        line_parameters = _cross_rows(after - before, outgoing) / _cross_rows(incoming, outgoing)
        intersections = before + incoming * line_parameters[:, None]
        is_near = compute_norms(intersections - points) <= _MAX_CORNER_SHIFT
    return np.where(is_near[:, None], intersections, points)


def _cross_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]
