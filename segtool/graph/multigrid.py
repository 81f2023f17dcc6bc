"""Aggregation multigrid (after Notay, 2010): successively coarser eigenproblems, and an approximate inverse."""

from functools import cached_property
from typing import Any

import numpy as np

from segtool import _kernels
from segtool.graph.csr import Graph
from segtool.records import record

_MAX_DENSE_NODE_COUNT = 120
_OVERCORRECTION = 1.4  # a piecewise constant correction is too small; this factor took the fewest iterations
_COARSEST_NODES_PER_VECTOR = 8
_MAX_COARSENING_RATIO = 0.9  # coarsening stops when a level would retain this fraction of the nodes
_MIN_W_CYCLE_REDUCTION = 2.5  # with less reduction per level, a second coarse cycle makes the cost superlinear
_RELATIVE_SHIFT = 1e-4
_MIN_SHIFT = 1e-14


@record
class Pencil:
    """The eigenproblem (L + diag(diagonal_shift)) y = λ diag(mass) y, where L is the Laplacian of `graph`."""

    graph: Graph
    mass: np.ndarray
    diagonal_shift: np.ndarray

    @cached_property
    def diagonal(self) -> np.ndarray:
        return self.graph.external_degrees + self.diagonal_shift

    @cached_property
    def operator(self) -> Any:
        return _kernels.Laplacian(*self.graph.csr_arrays, self.diagonal)

    def contract(self, node_to_group: np.ndarray) -> "Pencil":
        return Pencil(
            self.graph.contract(node_to_group),
            np.bincount(node_to_group, self.mass),
            np.bincount(node_to_group, self.diagonal_shift),
        )

    def build_symmetric_matrix(self) -> np.ndarray:
        """Return the dense (N, N) matrix of the equivalent standard eigenproblem for √mass · y."""
        matrix = np.diag(self.diagonal)
        matrix[self.graph.list_edge_sources(), self.graph.indices] = -self.graph.data
        sqrt_mass = np.sqrt(self.mass)
        return matrix / sqrt_mass / sqrt_mass[:, None]

    def solve_dense(self) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = np.linalg.eigh(self.build_symmetric_matrix())
        return values, vectors / np.sqrt(self.mass)[:, None]


class Multigrid:
    """A hierarchy whose level 0 is `pencil`. The coarsest level is solved densely, for `vector_count` vectors."""

    def __init__(self, pencil: Pencil, vector_count: int) -> None:
        self.levels = [pencil]
        self.groups = []
        while len(pencil.graph) > max(_COARSEST_NODES_PER_VECTOR * vector_count, _MAX_DENSE_NODE_COUNT):
            first_matching = _match_nodes(pencil, 2 * vector_count)
            intermediate = pencil.contract(first_matching)
            second_matching = _match_nodes(intermediate, 2 * vector_count)
            if second_matching.max() >= _MAX_COARSENING_RATIO * len(first_matching):
                break
            self.groups.append(second_matching[first_matching])
            pencil = intermediate.contract(second_matching)
            self.levels.append(pencil)
        self.values, self.vectors = pencil.solve_dense()
        # The shift keeps the null space of a Laplacian from dominating the inverse.
        shift = _RELATIVE_SHIFT * abs(self.values[min(vector_count, len(self.values) - 1)]) + _MIN_SHIFT
        self.inverse = self.vectors / (abs(self.values) + shift) @ self.vectors.T

    def run_cycle(self, level: int, rhs: np.ndarray, block: np.ndarray | None = None) -> np.ndarray:
        """Run one W-cycle for L x = `rhs`, of shape (N, K). It updates `block` in place, or else starts from zero."""
        if level == len(self.groups):
            return self.inverse @ rhs
        operator = self.levels[level].operator
        groups = self.groups[level]
        block = np.zeros_like(rhs) if block is None else block
        operator.relax_inplace(block, rhs, False)
        residual = np.zeros((len(self.levels[level + 1].graph), rhs.shape[1]))
        operator.restrict_residual_inplace(block, rhs, groups, residual)
        correction = self.run_cycle(level + 1, residual)
        if level + 1 < len(self.groups) and _MIN_W_CYCLE_REDUCTION * len(residual) < len(rhs):
            correction = self.run_cycle(level + 1, residual, correction)
        _kernels.prolongate_inplace(block, groups, correction, _OVERCORRECTION)
        operator.relax_inplace(block, rhs, True)
        return block


def _match_nodes(pencil: Pencil, protected_count: int) -> np.ndarray:
    """Return each node's group under heavy-edge matching.

    An object that has contracted to one node is nearly an eigenvector, so the `protected_count` nodes of lowest
    Rayleigh quotient stay unmatched.
    """
    rayleigh_quotients = pencil.diagonal / pencil.mass
    is_protected = np.zeros(len(rayleigh_quotients), np.uint8)
    count = min(protected_count, len(rayleigh_quotients) - 1)
    max_quotient = np.partition(rayleigh_quotients, count)[count]
    is_protected[np.flatnonzero(rayleigh_quotients <= max_quotient)[:count]] = 1
    node_to_group = _kernels.match_heavy_edges(*pencil.graph.csr_arrays, is_protected)
    # Isolated nodes never match, and would all reach the dense solve. Relaxation solves them, so they share a group.
    isolated = np.flatnonzero((pencil.graph.external_degrees == 0) & (is_protected == 0))
    if len(isolated) > _MAX_DENSE_NODE_COUNT // 2:
        node_to_group[isolated] = node_to_group[isolated[0]]
        return np.unique(node_to_group, return_inverse=True)[1].astype(np.int32)
    return node_to_group
