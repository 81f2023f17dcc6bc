"""A graph with the constraints on its cuts, and the aggregation of large pixel graphs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from segtool import _kernels
from segtool.graph.csr import Graph, compute_ncut_value
from segtool.graph.nystrom import NystromGraph
from segtool.image.labels import LabelMap
from segtool.records import record

MAX_UNAGGREGATED_PIXELS = 300_000  # a larger graph is aggregated
_TARGET_AGGREGATE_COUNT = 100_000
_MIN_AGGREGATES_PER_SEGMENT = 16  # so that the smallest segment still has a shape
_MAX_OBJECT_COUPLING = 0.01  # the external weight of an object, relative to its internal weight
_MAX_COARSENING_RATIO = 0.9  # aggregation stops when a round would retain more of the nodes
_DEGREE_EPSILON = 1e-30  # avoids dividing by zero for isolated nodes
_FLAT_MIN_AFFINITY_RATIO = 0.7
_FLAT_MAX_DISSIMILARITY_RATIO = 2
_FLAT_DISSIMILARITY_MARGIN = 0.05
# soft boundaries between smooth areas. The dissimilarity is 1 minus the affinity.
# A flat boundary passes two tests on its mean affinity: the first is for texture and noise, and the second for


class Cut(NamedTuple):
    side: np.ndarray  # True for the nodes of one part
    value: float
    is_flat: bool = False  # the contrast across the cut is no higher than inside its parts
    eigenvalue: float | None = None


@record
class CutProblem:
    affinity: Graph | NystromGraph
    adjacency: Graph  # connects adjacent nodes; pixel edges are weighted by color alone
    node_to_global: np.ndarray  # each node's index in the graph of the whole image
    min_size: float
    requires_connectivity: bool = True  # whether each part must be one connected component of `adjacency`
    is_pixel_graph: bool = True
    contact_graph: Graph | None = None  # for aggregated pixels: `adjacency` with a weight of 1 per pixel edge

    def __len__(self) -> int:
        return len(self.node_to_global)

    def extract_subproblem(self, is_selected: np.ndarray) -> "CutProblem":
        if is_selected.all():
            return self
        adjacency = self.adjacency.extract_subgraph(is_selected)
        affinity = adjacency if self.affinity is self.adjacency else self.affinity.extract_subgraph(is_selected)
        contact_graph = None if self.contact_graph is None else self.contact_graph.extract_subgraph(is_selected)
        return replace(
            self,
            affinity=affinity,
            adjacency=adjacency,
            node_to_global=self.node_to_global[is_selected],
            contact_graph=contact_graph,
        )

    def aggregate(self, node_to_aggregate: np.ndarray) -> "CutProblem":
        """Return the problem restricted to cuts that split no aggregate. The values of those cuts are unchanged."""
        adjacency = self.adjacency.contract(node_to_aggregate)
        affinity = adjacency if self.affinity is self.adjacency else self.affinity.contract(node_to_aggregate)
        contact_graph = self._build_contact_graph().contract(node_to_aggregate)
        return replace(
            self,
            affinity=affinity,
            adjacency=adjacency,
            node_to_global=np.arange(len(adjacency)),
            contact_graph=contact_graph,
        )

    def iter_subproblems(self, node_to_group: np.ndarray) -> Iterator["CutProblem"]:
        """Yield the subproblem of each group. Bisecting the list of groups avoids quadratic time."""
        low = node_to_group.min()
        high = node_to_group.max()
        if low == high:
            yield self
            return
        is_lower = node_to_group <= (low + high) // 2
        for is_selected in (is_lower, ~is_lower):
            yield from self.extract_subproblem(is_selected).iter_subproblems(node_to_group[is_selected])

    def can_split(self) -> bool:
        return len(self) > 1 and self.adjacency.node_areas.sum() >= 2 * self.min_size

    def _build_contact_graph(self) -> Graph:
        if self.contact_graph is not None:
            return self.contact_graph
        return replace(self.adjacency, data=np.ones_like(self.adjacency.data))

    def label_components(self) -> np.ndarray:
        return self.adjacency.label_components() if self.requires_connectivity else np.zeros(len(self), np.int32)

    def is_uniform(self) -> bool:
        """Return whether all pixels have one color, so that no cut is better than another."""
        if not (self.is_pixel_graph and self.requires_connectivity):
            return False
        if self.contact_graph is None:
            return bool(self.adjacency.data.min(initial=1) >= 1)
        return bool((self.adjacency.degrees >= self.contact_graph.degrees).all())

    def find_best_prefix(self, order: np.ndarray) -> np.ndarray | None:
        """Return the mask of the prefix of `order` with the lowest Ncut, or None if none satisfies `min_size`."""
        degrees = self.affinity.degrees[order] + _DEGREE_EPSILON
        prefix_volumes = degrees.cumsum()[:-1]
        suffix_volumes = degrees[::-1].cumsum()[-2::-1]
        prefix_areas = self.adjacency.node_areas[order].cumsum()
        is_feasible = np.minimum(prefix_areas[:-1], prefix_areas[-1] - prefix_areas[:-1]) >= self.min_size
        if not is_feasible.any():
            return None
        values = np.where(
            is_feasible, self.affinity.compute_prefix_cuts(order) * (1 / prefix_volumes + 1 / suffix_volumes), np.inf
        )
        side = np.zeros(len(self), bool)
        side[order[: values.argmin() + 1]] = True
        return side

    def connect_sides(self, side: np.ndarray) -> np.ndarray:
        """Return a side after moving all but the largest component of each side to the other."""
        if not self.requires_connectivity:
            return side
        for _ in range(2):  # once per side
            components = self.adjacency.label_components(side)
            if components.max() == 1:
                break
            side = components != np.bincount(components, self.adjacency.node_areas * side).argmax()
        return side

    def evaluate_cut(self, side: np.ndarray) -> Cut | None:
        """Return the cut with its exact Ncut value, or None if a side is under `min_size`."""
        parts = self.affinity.contract(side.astype(np.int32))
        if len(parts) < 2 or parts.node_areas.min() < self.min_size:
            return None
        _, is_flat = self.find_flat_boundaries(side.astype(np.int32))
        return Cut(side, compute_ncut_value(parts), bool(is_flat.any()))

    def find_flat_boundaries(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (E, 2) adjacent label pairs, and whether each boundary has about their internal affinity."""
        if not self.is_pixel_graph:  # the affinity of regions already depends on their boundary contrast
            return np.zeros((0, 2), np.int32), np.zeros(0, bool)
        weight_graph = self.adjacency.contract(labels)
        count_graph = self._build_contact_graph().contract(labels)
        pairs, weights = weight_graph.list_edges()
        boundary_affinity = weights / count_graph.list_edges()[1]
        internal_affinity = (weight_graph.self_weights[pairs].sum(1) + 1) / (count_graph.self_weights[pairs].sum(1) + 1)
        has_high_affinity = boundary_affinity > _FLAT_MIN_AFFINITY_RATIO * internal_affinity
        has_low_contrast = (
            1 - boundary_affinity < _FLAT_MAX_DISSIMILARITY_RATIO * (1 - internal_affinity) + _FLAT_DISSIMILARITY_MARGIN
        )
        return pairs, has_high_affinity & has_low_contrast


def aggregate_pixels(
    problem: CutProblem, pixel_to_node: np.ndarray, segment_count: int | None
) -> tuple[CutProblem, np.ndarray]:
    """Coarsen a large pixel graph that is solved once per cut. Return the new problem and each pixel's node in it.

    Pixels are matched with their most similar neighbors, as in multigrid. A good cut seldom separates such a pair,
    and has the same value on both graphs. `pixel_to_node` is overwritten.
    """
    graph = problem.adjacency
    node_to_aggregate = np.arange(len(problem), dtype=np.int32)
    target_count = max(_TARGET_AGGREGATE_COUNT, _MIN_AGGREGATES_PER_SEGMENT * (segment_count or 0))
    while len(graph) > target_count:
        # An aggregate with far more internal than external weight may be an object, and stays unmatched.
        is_object = (graph.external_degrees < _MAX_OBJECT_COUPLING * graph.self_weights) & (
            graph.node_areas >= problem.min_size
        )
        matching = _kernels.match_heavy_edges(*graph.csr_arrays, is_object.view(np.uint8))
        if matching.max() > _MAX_COARSENING_RATIO * len(graph):
            break
        graph = graph.contract(matching)
        node_to_aggregate = matching[node_to_aggregate]
    return problem.aggregate(node_to_aggregate), LabelMap(pixel_to_node, len(problem)).relabel(
        node_to_aggregate, in_place=True
    ).labels
