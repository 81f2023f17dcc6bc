"""The global minimum cut, by Stoer and Wagner's orderings (1997) with Nagamochi and Ibaraki's contractions (1992)."""

import math
from collections.abc import Iterator

import numpy as np

from segtool import _kernels
from segtool.graph.csr import Graph
from segtool.graph.cut_problem import Cut, CutProblem

MAX_NODE_COUNT = 10_000
_CONTRACTION_FRACTION = 0.15  # of the nodes, per round of the heuristic search


def find_minimum_cut(problem: CutProblem) -> Cut | None:
    """Return the minimum cut or, if one of its sides is under `min_size`, the best cut of a heuristic search."""
    graph = problem.affinity
    assert isinstance(graph, Graph)
    if exact_cut := _build_feasible_cut(problem, _find_minimum_side(graph)):
        return exact_cut
    cuts = (_build_feasible_cut(problem, side) for side in _iter_heuristic_sides(graph, problem.min_size))
    return min(filter(None, cuts), key=lambda cut: cut.value, default=None)


def _build_feasible_cut(problem: CutProblem, side: np.ndarray) -> Cut | None:
    """Make both sides connected, and return the cut with its weight as the value, or None if a side is too small."""
    side = problem.connect_sides(side)
    parts = problem.affinity.contract(side.astype(np.int32))
    if len(parts) != 2 or parts.node_areas.min() < problem.min_size:
        return None
    return Cut(side, float(parts.external_degrees[0]))


def _find_minimum_side(graph: Graph) -> np.ndarray:
    node_to_group = np.arange(len(graph))
    best_side = np.zeros(len(graph), bool)
    min_weight = math.inf
    while len(graph) > 1:
        order, attachments = _compute_maximum_adjacency_order(graph)
        for weight, members in _iter_candidates(graph, order, min_size=0):
            if weight < min_weight:
                best_side = np.isin(node_to_group, members)
                min_weight = weight
        # A cut that separates a node from its predecessor in the order weighs at least the node's attachment.
        starts_group = attachments < min_weight
        starts_group[0] = True
        starts_group[-1] = False
        contraction = (starts_group.cumsum() - 1)[np.argsort(order)]
        graph = graph.contract(contraction)
        node_to_group = contraction[node_to_group]
    return best_side


def _iter_heuristic_sides(graph: Graph, min_size: float) -> Iterator[np.ndarray]:
    """Yield the best candidate sides of at least `min_size` on successively contracted graphs."""
    node_to_group = np.arange(len(graph))
    while len(graph.indices):
        for _, members in _iter_candidates(graph, _compute_maximum_adjacency_order(graph)[0], min_size):
            yield np.isin(node_to_group, members)
        contraction = _kernels.union_pairs(len(graph), _select_contraction_pairs(graph))
        graph = graph.contract(contraction)
        node_to_group = contraction[node_to_group]


def _iter_candidates(graph: Graph, order: np.ndarray, min_size: float) -> Iterator[tuple[float, np.ndarray]]:
    """Yield the weight and nodes of the best single-node cut and the best prefix cut that satisfy `min_size`."""
    total_area = graph.node_areas.sum()

    def find_minimum(weights: np.ndarray, areas: np.ndarray) -> tuple[float, int]:
        feasible_weights = np.where(np.minimum(areas, total_area - areas) >= min_size, weights, np.inf)
        return float(feasible_weights.min()), int(feasible_weights.argmin())

    weight, node = find_minimum(graph.external_degrees, graph.node_areas)
    if weight < math.inf:
        yield weight, np.array([node])
    weight, last = find_minimum(graph.compute_prefix_cuts(order), graph.node_areas[order[:-1]].cumsum())
    if weight < math.inf:
        yield weight, order[: last + 1]


def _select_contraction_pairs(graph: Graph) -> np.ndarray:
    """Pair nodes with their heaviest neighbors, for the nodes with the highest ratio of edge weight to area."""
    nodes = np.flatnonzero(np.diff(graph.indptr))
    row_ranges = zip(graph.indptr[nodes].tolist(), graph.indptr[nodes + 1].tolist(), strict=True)
    heaviest_edges = np.array([start + graph.data[start:stop].argmax() for start, stop in row_ranges])
    order = np.argsort(-graph.data[heaviest_edges] / graph.node_areas[nodes], kind="stable")
    selected = order[: math.ceil(_CONTRACTION_FRACTION * len(nodes))]
    return np.column_stack([nodes[selected], graph.indices[heaviest_edges[selected]]]).astype(np.int32)


def _compute_maximum_adjacency_order(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Repeatedly select the node with the largest weight to the selected nodes. Return the order and those weights."""
    connectivity = np.zeros(len(graph))
    order = np.empty(len(graph), np.intp)
    attachments = np.empty(len(graph))
    for rank in range(len(graph)):
        node = order[rank] = connectivity.argmax()
        attachments[rank] = connectivity[node]
        connectivity[node] = -np.inf
        edges = slice(graph.indptr[node], graph.indptr[node + 1])
        connectivity[graph.indices[edges]] += graph.data[edges]
    return order, attachments
