"""Tracing of the rings around each segment's components and holes, and their decomposition into arcs.

An arc is a boundary from one junction to the next. It is stored once, and shared by the rings on both of its sides.
"""

from collections.abc import Sequence, Sized
from itertools import chain
from typing import NamedTuple

import numpy as np
import shapely
from rasterio.features import shapes

from segtool.vectorize.polylines import Polylines, Spans, counts_to_offsets, encode_points, expand_counts, list_spans

_OUTSIDE_LABEL = -1
_SIGN_COUNT = 3  # -1, 0 and 1


class Contours(NamedTuple):
    """Segments in the order of their labels, which count from 1. A component is its shell followed by its holes."""

    rings: Polylines  # closed: the last point equals the first
    component_offsets: np.ndarray  # into the rings
    segment_offsets: np.ndarray  # into the components

    @property
    def ring_offsets(self) -> np.ndarray:
        """The index of each segment's first ring, followed by the ring count."""
        return self.component_offsets[self.segment_offsets]

    def to_geometries(self) -> np.ndarray:
        """Return a Polygon for each segment with one component, and a MultiPolygon for any other."""
        offsets = self.rings.offsets, self.component_offsets, self.segment_offsets
        points = self.rings.points.astype(float)
        segments = shapely.from_ragged_array(shapely.GeometryType.MULTIPOLYGON, points, offsets)
        is_connected = np.diff(self.segment_offsets) == 1
        segments[is_connected] = shapely.get_geometry(segments[is_connected], 0)
        return segments


def trace_contours(
    labels: np.ndarray, segment_count: int, padded_labels: np.ndarray | None = None
) -> tuple[Contours, np.ndarray]:
    """Trace the labels 1 to `segment_count` of int32 `labels` (H, W). Also return whether each point is a junction.

    Adjacent segments have the same points along their boundary, so it stays shared when those points are moved.
    If `labels` is a window of a larger label image, `padded_labels` is that window with a margin of one pixel.
    """
    contours = _trace_components(labels, segment_count)
    dense_rings, vertex_indices = contours.rings.densify()
    is_junction = _find_junctions(labels, dense_rings.points, padded_labels)
    is_retained = is_junction.copy()
    is_retained[vertex_indices] = True
    return contours._replace(rings=dense_rings.select_points(is_retained)), is_junction[is_retained]


def _trace_components(labels: np.ndarray, segment_count: int) -> Contours:
    """Trace the 4-connected components with GDAL. With 8-connectivity a ring could touch itself, which is invalid."""
    segment_components: list[list[list[bytes]]] = [[] for _ in range(segment_count)]
    for polygon, label in shapes(labels, labels > 0, connectivity=4):
        rings = [np.fromiter(chain.from_iterable(ring), np.int32).tobytes() for ring in polygon["coordinates"]]
        segment_components[int(label) - 1].append(rings)
    components = list(chain.from_iterable(segment_components))
    all_rings = list(chain.from_iterable(components))
    points = np.frombuffer(b"".join(all_rings), np.int32).reshape(-1, 2)
    point_offsets = _compute_offsets(all_rings) // points[0].nbytes
    return Contours(
        Polylines(points, point_offsets), _compute_offsets(components), _compute_offsets(segment_components)
    )


def _compute_offsets(groups: Sequence[Sized]) -> np.ndarray:
    return counts_to_offsets(np.array([len(group) for group in groups]))


def _find_junctions(labels: np.ndarray, points: np.ndarray, padded_labels: np.ndarray | None) -> np.ndarray:
    """Return whether three or four boundaries meet at each pixel corner in `points`, or it is an image corner."""
    # The margin is negative, so that it differs from every label inside.
    framed_labels = (
        np.full(np.add(labels.shape, 2), _OUTSIDE_LABEL, np.int32)
        if padded_labels is None
        else _OUTSIDE_LABEL - padded_labels
    )
    framed_labels[1:-1, 1:-1] = labels
    x, y = points.T
    neighbors = [
        framed_labels[y, x],
        framed_labels[y, x + 1],
        framed_labels[y + 1, x + 1],
        framed_labels[y + 1, x],
    ]  # clockwise
    boundary_counts = sum((neighbors[index] != neighbors[index - 1]).view(np.uint8) for index in range(len(neighbors)))
    height, width = labels.shape
    return (boundary_counts > 2) | ((x % width == 0) & (y % height == 0))


class Arcs(NamedTuple):
    """The unique arcs, and each ring as a sequence of uses. A use traverses one arc forward or in reverse."""

    polylines: Polylines
    is_loop: np.ndarray  # per arc: it is an entire ring without a junction, so its first point is arbitrary
    use_to_arc: np.ndarray
    is_reversed: np.ndarray  # per use
    use_offsets: np.ndarray  # the index of each ring's first use, followed by the use count

    def assemble_rings(self, polylines: Polylines) -> Polylines:
        """Reassemble the rings from `polylines`, which replace the arcs and have the same endpoints."""
        counts = np.diff(polylines.offsets)[self.use_to_arc] - 1  # an arc's last point is the next one's first
        counts[self.use_offsets[1:] - 1] += 1
        point_to_use, steps = expand_counts(counts)
        point_to_arc = self.use_to_arc[point_to_use]
        point_indices = np.where(
            self.is_reversed[point_to_use],
            polylines.last_indices[point_to_arc] - steps,
            polylines.first_indices[point_to_arc] + steps,
        )
        return Polylines(polylines.points[point_indices], counts_to_offsets(counts)[self.use_offsets])


def split_into_arcs(rings: Polylines, is_junction: np.ndarray) -> Arcs:
    order = _compute_rotation_order(rings, is_junction)
    rings = Polylines(rings.points[order], rings.offsets)
    is_junction = is_junction[order]
    first_indices, last_indices = list_spans(rings, is_junction | rings.mark_endpoints())
    # An endpoint and a direction identify an arc. Its two uses start at opposite ends, so both take the smaller key.
    forward_keys = _encode_directed_edges(rings.points, first_indices, first_indices + 1)
    reverse_keys = _encode_directed_edges(rings.points, last_indices, last_indices - 1)
    arc_keys = np.minimum(forward_keys, reverse_keys)
    _, arc_to_use, use_to_arc = np.unique(arc_keys, return_index=True, return_inverse=True)
    spans = Spans.from_endpoints(first_indices[arc_to_use], last_indices[arc_to_use])
    return Arcs(
        polylines=Polylines(rings.points[spans.point_indices], np.append(spans.offsets, len(spans.point_indices))),
        is_loop=~is_junction[spans.first_indices],
        use_to_arc=use_to_arc,
        is_reversed=forward_keys != forward_keys[arc_to_use][use_to_arc],
        use_offsets=np.searchsorted(first_indices, rings.offsets),
    )


def _compute_rotation_order(rings: Polylines, is_junction: np.ndarray) -> np.ndarray:
    """Return the point order in which each ring starts at its first junction.

    A ring without one starts at its first point in row-major order, as does the ring on its other side.
    """
    point_to_ring = rings.point_to_polyline
    ranks = np.where(is_junction, -1, encode_points(rings.points))
    min_ranks = np.minimum.reduceat(ranks, rings.first_indices)
    candidates = np.flatnonzero(ranks == min_ranks[point_to_ring])
    shifts = candidates[np.searchsorted(candidates, rings.first_indices)] - rings.first_indices
    edge_counts = rings.last_indices - rings.first_indices
    ring_starts = rings.first_indices[point_to_ring]
    positions = np.arange(len(point_to_ring)) - ring_starts
    return ring_starts + (positions + shifts[point_to_ring]) % edge_counts[point_to_ring]


def _encode_directed_edges(points: np.ndarray, source_indices: np.ndarray, target_indices: np.ndarray) -> np.ndarray:
    """Return a key for each edge's source point and direction. Keys sort by y, x, and then the direction."""
    sources = points[source_indices]
    dx, dy = np.sign(points[target_indices] - sources).T
    x, y = sources.T
    max_x, max_y = int(points[:, 0].max()), int(points[:, 1].max())
    key_shape = max_y + 1, max_x + 1, _SIGN_COUNT, _SIGN_COUNT
    return np.ravel_multi_index((y, x, dx + 1, dy + 1), key_shape)
