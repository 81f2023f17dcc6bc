"""Agglomerative merging of adjacent regions, in ascending order of cost, until no edge remains.

The merge cost of an edge is the log-odds that its two regions belong to different objects. Merging proceeds in rounds
with an increasing threshold, so that costs are evaluated in batches and distant regions merge independently.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from segtool import _kernels
from segtool.models.tree_ensemble import sigmoid

CostFunction = Callable[[_kernels.RegionGraph, np.ndarray], np.ndarray]  # (graph, edge indices) -> merge costs

# The thresholds and LOOK_AHEAD are in log-odds.
FIRST_THRESHOLD = -5.0
THRESHOLD_STEP = 0.2
MAX_GROWTH_FRACTION = 0.3  # the fraction of its area that a region may absorb in one round, before costs are updated
LOOK_AHEAD = 1.0  # a stale cost is evaluated again only when the threshold is within this distance of it


class MergeSequence(NamedTuple):
    """Merges in ascending order of level.

    The level of a merge is the maximum probability among it and the merges in its subtree.
    """

    pairs: np.ndarray  # (merges, 2) int32: one leaf of each of the two regions
    levels: np.ndarray  # (merges,) float64

    def cut_at_level(self, level: float, leaf_count: int) -> np.ndarray:
        """Return leaf_to_region, shape (leaf_count,), after all merges below `level`."""
        return _kernels.union_pairs(leaf_count, self.pairs[: np.searchsorted(self.levels, level)])

    def find_merge_ranks(self, pairs: np.ndarray, leaf_count: int) -> np.ndarray:
        """Return 1 + the index of the merge that connects each of the (n, 2) leaf `pairs`; 0 for identical leaves."""
        return _kernels.find_merge_indices(leaf_count, self.pairs, pairs) + 1

    def get_levels(self, ranks: np.ndarray) -> np.ndarray:
        """Map the results of `find_merge_ranks` to levels. Leaves that no merge connects get level 1."""
        return np.concatenate([[0], self.levels, [1]])[ranks]


def agglomerate_inplace(
    graph: _kernels.RegionGraph, compute_costs: CostFunction, on_merge: Callable[[np.ndarray], None] | None = None
) -> MergeSequence:
    """Merge the regions of `graph` until it has no edges.

    `on_merge` is called after each round with its merges, an (n, 2) array of (destination, source) regions.
    """
    altitudes = np.full(graph.region_count, -np.inf, np.float32)
    pairs_by_round = [np.empty((0, 2), np.int32)]
    altitudes_by_round = [np.empty(0, np.float32)]
    threshold = FIRST_THRESHOLD
    while graph.boundary_count:
        stale_edges = graph.find_stale_boundaries(threshold + LOOK_AHEAD)
        if len(stale_edges):
            graph.set_costs(stale_edges, compute_costs(graph, stale_edges).astype(np.float32, copy=False))
        pairs, merge_altitudes = _kernels.select_merges_inplace(graph, threshold, MAX_GROWTH_FRACTION, altitudes)
        threshold += THRESHOLD_STEP
        if not len(pairs):
            continue
        graph.merge_regions(pairs)
        pairs_by_round.append(pairs)
        altitudes_by_round.append(merge_altitudes)
        if on_merge:
            on_merge(pairs)
    levels = sigmoid(np.concatenate(altitudes_by_round))
    order = np.argsort(levels, kind="stable")
    return MergeSequence(np.concatenate(pairs_by_round)[order], levels[order])
