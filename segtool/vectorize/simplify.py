"""Douglas-Peucker simplification of arcs, with Saalfeld's (1999) test to preserve their topology.

shapely's `coverage_simplify` bounds the removed area instead of the distance, so it removes long, thin parts.
"""

import numpy as np
import shapely

from segtool.vectorize.polylines import Polylines, Spans, decode_points, encode_points, list_spans

_SPAN_BATCH_SIZE = 20_000  # bounds the memory for their geometries


def simplify_arcs(arcs: Polylines, tolerance: float) -> Polylines:
    """Simplify int32 `arcs` so that every removed point is within `tolerance` and every ring stays valid."""
    is_retained = arcs.mark_endpoints()
    while True:
        _retain_distant_points_inplace(arcs, is_retained, tolerance)
        first_indices, last_indices = list_spans(arcs, is_retained)
        breaks_topology = _find_duplicate_chords(arcs.points[first_indices], arcs.points[last_indices])
        breaks_topology |= _find_spans_enclosing_points(
            arcs.points, first_indices, last_indices, arcs.points[is_retained]
        )
        breaks_topology &= last_indices > first_indices + 1
        if not breaks_topology.any():
            return arcs.select_points(is_retained)
        conflicting_spans = Spans.from_endpoints(first_indices[breaks_topology], last_indices[breaks_topology])
        _, farthest_indices = conflicting_spans.find_max_errors(conflicting_spans.measure_chord_distances(arcs.points))
        is_retained[farthest_indices] = True


def _retain_distant_points_inplace(arcs: Polylines, is_retained: np.ndarray, tolerance: float) -> None:
    """Run Douglas-Peucker on all spans between retained points, setting `is_retained` at each split."""
    first_indices, last_indices = list_spans(arcs, is_retained)
    while len(first_indices):
        spans = Spans.from_endpoints(first_indices, last_indices)
        distances, farthest_indices = spans.find_max_errors(spans.measure_chord_distances(arcs.points))
        is_closed = (arcs.points[first_indices] == arcs.points[last_indices]).all(1)
        is_split = (distances > tolerance) | is_closed
        split_indices = farthest_indices[is_split]
        is_retained[split_indices] = True
        first_indices = np.append(first_indices[is_split], split_indices)
        last_indices = np.append(split_indices, last_indices[is_split])


def _find_duplicate_chords(start_points: np.ndarray, end_points: np.ndarray) -> np.ndarray:
    """Return whether each chord has the same endpoints as another, which would collapse the area between them."""
    endpoint_keys = np.sort(np.column_stack([encode_points(start_points), encode_points(end_points)]), axis=1)
    order = np.lexsort(endpoint_keys.T)
    is_repeat = (endpoint_keys[order[1:]] == endpoint_keys[order[:-1]]).all(1)
    is_duplicate = np.zeros(len(endpoint_keys), bool)
    is_duplicate[order[1:][is_repeat]] = True
    is_duplicate[order[:-1][is_repeat]] = True
    return is_duplicate


def _find_spans_enclosing_points(
    points: np.ndarray, first_indices: np.ndarray, last_indices: np.ndarray, retained_points: np.ndarray
) -> np.ndarray:
    """Return whether a retained point other than a span's endpoints lies on its chord or between chord and span."""
    vertices = decode_points(np.unique(encode_points(retained_points)))
    tree = shapely.STRtree(shapely.points(vertices))
    encloses_point = np.zeros(len(first_indices), bool)
    shortened_spans = np.flatnonzero(last_indices > first_indices + 1)
    for start in range(0, len(shortened_spans), _SPAN_BATCH_SIZE):
        batch = shortened_spans[start : start + _SPAN_BATCH_SIZE]
        spans = Spans.from_endpoints(first_indices[batch], last_indices[batch])
        slivers = shapely.polygons(shapely.linearrings(points[spans.point_indices], indices=spans.point_to_span))
        sliver_indices, vertex_indices = tree.query(slivers)
        is_endpoint = (vertices[vertex_indices] == points[spans.first_indices[sliver_indices]]).all(1)
        is_endpoint |= (vertices[vertex_indices] == points[spans.last_indices[sliver_indices]]).all(1)
        sliver_indices, vertex_indices = sliver_indices[~is_endpoint], vertex_indices[~is_endpoint]
        is_inside = shapely.intersects_xy(slivers[sliver_indices], vertices[vertex_indices])
        encloses_point[batch[sliver_indices[is_inside]]] = True
    return encloses_point
