"""A k-d tree of weighted points, laid out for the compiled radius search."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from segtool import _kernels
from segtool.parallel import map_chunks

_MAX_LEAF_SIZE = 64
_QUERY_BATCH_SIZE = 4096


class KDTree:
    """A complete balanced tree of (N, D) points, in which node n has the children 2n and 2n + 1.

    Duplicate points of zero weight pad all leaves to the same size.
    """

    def __init__(self, points: np.ndarray, weights: np.ndarray | None = None) -> None:
        point_count, dimension_count = points.shape
        leaf_count = 1 << max(math.ceil(math.log2(point_count / _MAX_LEAF_SIZE)), 0)
        leaf_size = _kernels.DOUBLE_LANE_COUNT * math.ceil(point_count / leaf_count / _kernels.DOUBLE_LANE_COUNT)
        slots = np.arange(leaf_count * leaf_size)
        slot_to_point = slots * point_count // len(slots)
        coordinates = points.T.take(slot_to_point, axis=1)
        self.lower_bounds, self.upper_bounds = np.zeros((2, 2 * leaf_count, dimension_count))
        for node_count in (1 << level for level in range(leaf_count.bit_length())):
            blocks = coordinates.reshape(dimension_count, node_count, -1)
            lower_bounds = blocks.min(2).T
            upper_bounds = blocks.max(2).T
            self.lower_bounds[node_count : 2 * node_count] = lower_bounds
            self.upper_bounds[node_count : 2 * node_count] = upper_bounds
            if node_count < leaf_count:
                split_coordinates = blocks[(upper_bounds - lower_bounds).argmax(1), np.arange(node_count)]
                node_size = split_coordinates.shape[1]
                order = split_coordinates.argpartition(node_size // 2) + np.arange(0, len(slots), node_size)[:, None]
                slots = slots[order.ravel()]
                coordinates = coordinates.take(order.ravel(), axis=1)
        is_original = np.diff(slot_to_point, prepend=-1)[slots] > 0
        self.coordinates = coordinates
        self.slot_to_point = slot_to_point[slots].astype(np.int32)
        self.weights = is_original * (1.0 if weights is None else weights[self.slot_to_point].astype(float))
        leaf_weights = self.weights.reshape(leaf_count, -1).sum(1)
        self.node_weights = np.zeros(2 * leaf_count)  # the total weight of each subtree
        for node_count in (1 << level for level in range(leaf_count.bit_length())):
            self.node_weights[node_count : 2 * node_count] = leaf_weights.reshape(node_count, -1).sum(1)
        self.points = points
        self.order = self.slot_to_point[is_original]  # point indices in leaf order, which is spatially coherent

    def create_search(self, radius: float) -> Any:
        return _kernels.RadiusSearch(
            self.coordinates,
            self.weights,
            self.slot_to_point,
            self.lower_bounds,
            self.upper_bounds,
            self.node_weights,
            radius,
        )

    def map_searches(self, function: Callable[[Any, np.ndarray], Any], queries: np.ndarray, radius: float) -> list[Any]:
        """Call `function(search, batch)` in threads, on batches of the (M, D) `queries`."""
        return map_chunks(
            lambda start, stop: function(self.create_search(radius), queries[start:stop]),
            len(queries),
            _QUERY_BATCH_SIZE,
        )

    def sum_weights_within(self, queries: np.ndarray, radius: float, max_weight: float = np.inf) -> np.ndarray:
        """Return the total weight within `radius` of each query, capped at `max_weight`."""
        return np.concatenate(
            self.map_searches(lambda search, batch: search.sum_weights(batch, max_weight), queries, radius)
        )

    def sum_neighbor_weights(self, radius: float, max_weight: float) -> np.ndarray:
        """Apply `sum_weights_within` to the tree's own points, in leaf order for cache locality."""
        weights = np.empty(len(self.points))
        weights[self.order] = self.sum_weights_within(self.points[self.order], radius, max_weight)
        return weights

    def find_nearest(self, queries: np.ndarray, radius: float = np.inf) -> np.ndarray:
        """Return the index of the nearest point to each query, or -1 where none is within `radius`."""
        return np.concatenate(self.map_searches(_kernels.RadiusSearch.find_nearest, queries, radius))
