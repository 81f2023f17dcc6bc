"""Least-squares fitting of line segments and cubic Bézier curves to arcs (after Schneider, 1990)."""

from typing import NamedTuple

import numpy as np

from segtool.vectorize.polylines import Polylines, Spans, compute_norms, counts_to_offsets, dot_rows, list_spans
from segtool.vectorize.smoothing import PaletteImage, smooth_arcs

_MAX_SMOOTHING_DISTANCE = 1.0  # pixels; the height of one step of a staircase
_SMOOTHING_FRACTION = 0.5  # of the tolerance; the remainder is the fitting tolerance
_SUBPIXEL_FRACTION = 0.37  # of the fitting tolerance, where the boundary has a subpixel position
_CURVE_FRACTION = 0.67  # of the fitting tolerance, for other curves; a line needs all of it to span long steps
_MAX_THIN_LINE_ERROR = 0.2  # pixels; with more, the two sides of a thin line could cross
_REPARAMETERIZATION_COUNT = 3
_REGULARIZATION = 1e-3  # biases the handles toward a straight line where too few points constrain them


class Curves(NamedTuple):
    control_points: np.ndarray  # (n, 4, 2): the start, two handles and end of each curve, as (x, y)
    is_straight: np.ndarray
    offsets: np.ndarray  # the index of each arc's first curve, followed by the curve count


def fit_curves(arcs: Polylines, is_loop: np.ndarray, image: PaletteImage, tolerance: float) -> Curves:
    """Fit curves that stay within `tolerance` pixels of `arcs`. With a `tolerance` of 0 they equal the arcs."""
    smoothing_distance = min(_SMOOTHING_FRACTION * tolerance, _MAX_SMOOTHING_DISTANCE)
    is_corner = is_subpixel = is_thin = np.ones(len(arcs.points), bool)
    if tolerance:
        arcs, is_corner, is_subpixel, is_thin = smooth_arcs(arcs, is_loop, image, smoothing_distance)
    points = arcs.points.astype(float)
    fitting_tolerance = tolerance - smoothing_distance
    line_tolerances = fitting_tolerance * np.where(is_subpixel, _SUBPIXEL_FRACTION, 1)
    curve_tolerances = fitting_tolerance * np.where(is_subpixel, _SUBPIXEL_FRACTION, _CURVE_FRACTION)
    error_weights = np.where(is_thin, np.maximum(line_tolerances / _MAX_THIN_LINE_ERROR, 1), 1)
    first_indices, last_indices = list_spans(arcs, is_corner | arcs.mark_endpoints())
    accepted = []
    while len(first_indices):
        spans = Spans.from_endpoints(first_indices, last_indices)
        weights = error_weights[spans.point_indices]
        deviations, farthest_indices = spans.find_max_errors(weights * spans.measure_chord_distances(points))
        control_points, errors = _fit_cubics(points, spans)
        errors, _ = spans.find_max_errors(weights * errors)
        is_closed = (points[first_indices] == points[last_indices]).all(1)
        is_curve = errors <= curve_tolerances[first_indices]
        is_straight = deviations <= np.where(is_curve, curve_tolerances[first_indices], line_tolerances[first_indices])
        is_accepted = (is_straight | is_curve) & ~(is_closed & (last_indices > first_indices + 1))
        accepted.append((first_indices[is_accepted], control_points[is_accepted], is_straight[is_accepted]))
        split_indices = farthest_indices[~is_accepted]
        first_indices = np.append(first_indices[~is_accepted], split_indices)
        last_indices = np.append(split_indices, last_indices[~is_accepted])
    first_indices, control_points, is_straight = map(np.concatenate, zip(*accepted, strict=True))
    order = np.argsort(first_indices)
    return Curves(control_points[order], is_straight[order], np.searchsorted(first_indices[order], arcs.offsets))


def _fit_cubics(points: np.ndarray, spans: Spans) -> tuple[np.ndarray, np.ndarray]:
    """Return each span's control points (n, 4, 2), and each member's distance from its span's curve."""
    point_to_span = spans.point_to_span
    targets = points[spans.point_indices]
    t = _parameterize_by_chord_length(targets, spans)
    start_points, end_points = points[spans.first_indices], points[spans.last_indices]
    chords = (end_points - start_points)[point_to_span]
    for _ in range(_REPARAMETERIZATION_COUNT):
        # B(t) = start + t chord + b1(t) first_offset + b2(t) second_offset, where b1 and b2 are Bernstein polynomials
        # and the offsets are those of the handles from one third and two thirds of the chord.
        first_basis = (3 * t * (1 - t) ** 2)[:, None]
        second_basis = (3 * t**2 * (1 - t))[:, None]
        deviations = targets - start_points[point_to_span] - t[:, None] * chords
        first_offsets, second_offsets = _solve_handle_offsets(spans, first_basis, second_basis, deviations)
        residuals = deviations - first_basis * first_offsets[point_to_span]
        residuals -= second_basis * second_offsets[point_to_span]
        # One Gauss-Newton step moves each t toward the nearest point of the curve.
        tangents = chords + (3 * (1 - t) * (1 - 3 * t))[:, None] * first_offsets[point_to_span]
        tangents += (3 * t * (2 - 3 * t))[:, None] * second_offsets[point_to_span]
        t = (t + dot_rows(residuals, tangents) / np.maximum(dot_rows(tangents, tangents), 1)).clip(0, 1)
    chord_thirds = (end_points - start_points) / 3
    first_handles = start_points + chord_thirds + first_offsets
    second_handles = end_points - chord_thirds + second_offsets
    return np.stack([start_points, first_handles, second_handles, end_points], axis=1), compute_norms(residuals)


def _parameterize_by_chord_length(members: np.ndarray, spans: Spans) -> np.ndarray:
    """Return the path length from the start of its span to each of `members` (m, 2), normalized to [0, 1]."""
    path_lengths = counts_to_offsets(compute_norms(np.diff(members, axis=0)))
    path_lengths -= path_lengths[spans.offsets][spans.point_to_span]
    span_lengths = np.maximum(np.maximum.reduceat(path_lengths, spans.offsets), np.finfo(float).tiny)
    return path_lengths / span_lengths[spans.point_to_span]


def _solve_handle_offsets(
    spans: Spans, first_basis: np.ndarray, second_basis: np.ndarray, deviations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Minimize |first_basis * first + second_basis * second - deviations|² per span, by the 2 x 2 normal equations."""
    first_norm = spans.sum_values(first_basis**2) + _REGULARIZATION
    second_norm = spans.sum_values(second_basis**2) + _REGULARIZATION
    cross_term = spans.sum_values(first_basis * second_basis)
    first_projection = spans.sum_values(first_basis * deviations)
    second_projection = spans.sum_values(second_basis * deviations)
    determinant = first_norm * second_norm - cross_term**2
    first = (second_norm * first_projection - cross_term * second_projection) / determinant
    second = (first_norm * second_projection - cross_term * first_projection) / determinant
    return first, second
