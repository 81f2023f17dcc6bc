"""Weighted undirected graphs in compressed sparse row (CSR) form, and their cut values."""

from functools import cached_property

import numpy as np

from segtool import _kernels
from segtool.records import record

_MIN_DEGREE = 1e-300  # avoids dividing by zero for an isolated node


@record
class Graph:
    """A symmetric CSR matrix with positive float32 weights. Its diagonal is stored apart, as `self_weights`."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray
    self_weights: np.ndarray
    node_areas: np.ndarray

    @classmethod
    def from_pairs(
        cls, pairs: np.ndarray, weights: np.ndarray, self_weights: np.ndarray, node_areas: np.ndarray
    ) -> "Graph":
        """Build a graph from (E, 2) node pairs that list each edge once, and their (E,) weights."""
        order = np.argsort(pairs.ravel(), kind="stable")
        indptr = np.searchsorted(pairs.ravel()[order], np.arange(len(node_areas) + 1))
        indices = pairs[:, ::-1].ravel()[order].astype(np.int32)
        return cls(indptr, indices, weights.repeat(2)[order].astype(np.float32), self_weights, node_areas)

    def __len__(self) -> int:
        return len(self.node_areas)

    @property
    def csr_arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.indptr, self.indices, self.data

    @cached_property
    def external_degrees(self) -> np.ndarray:
        """The total weight of the edges from each node to other nodes."""
        return _kernels.sum_forward_weights(*self.csr_arrays, np.zeros(len(self), np.int32))

    @cached_property
    def degrees(self) -> np.ndarray:
        return self.external_degrees + self.self_weights

    def list_edge_sources(self) -> np.ndarray:
        """Return the source node of each entry of `indices`."""
        return np.arange(len(self), dtype=np.int32).repeat(np.diff(self.indptr))

    def list_edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (E, 2) node pairs, with each edge once, and their float64 weights."""
        directed_edges = np.column_stack([self.list_edge_sources(), self.indices])
        is_forward = directed_edges[:, 0] < directed_edges[:, 1]
        return directed_edges[is_forward], self.data[is_forward].astype(float)

    def contract(self, node_to_group: np.ndarray) -> "Graph":
        """Return the graph with one node per group. Groups are numbered from 0."""
        indptr, indices, weights, internal_weights = _kernels.contract_graph(
            *self.csr_arrays, node_to_group.astype(np.int32, copy=False), node_to_group.max() + 1
        )
        self_weights = internal_weights + np.bincount(node_to_group, self.self_weights)
        return Graph(indptr, indices, weights, self_weights, np.bincount(node_to_group, self.node_areas))

    def extract_subgraph(self, is_selected: np.ndarray) -> "Graph":
        cumulative_counts = is_selected.cumsum(dtype=np.int32)
        indptr, indices, weights, _ = _kernels.contract_graph(
            *self.csr_arrays, cumulative_counts * is_selected - 1, int(cumulative_counts[-1])
        )
        return Graph(indptr, indices, weights, self.self_weights[is_selected], self.node_areas[is_selected])

    def label_components(self, labels: np.ndarray | None = None) -> np.ndarray:
        """Return the connected component of each node, using only edges between nodes of equal `labels`."""
        labels = np.zeros(len(self), np.int32) if labels is None else labels.astype(np.int32, copy=False)
        return _kernels.find_components(self.indptr, self.indices, labels)

    def compute_prefix_cuts(self, order: np.ndarray) -> np.ndarray:
        """Return the weight of the cut between the first 1, 2, ..., N - 1 nodes of `order` and the rest."""
        ranks = np.empty(len(self), np.int32)
        ranks[order] = np.arange(len(self))
        increments = 2 * _kernels.sum_forward_weights(*self.csr_arrays, ranks) - self.external_degrees
        return np.cumsum(increments[order[:-1]])


def compute_ncut_value(parts: Graph) -> float:
    """Return the sum of cut(A, V - A) / assoc(A, V) over all parts A, which are the nodes of a contracted graph."""
    return float(np.sum(parts.external_degrees / np.maximum(parts.degrees, _MIN_DEGREE)))
