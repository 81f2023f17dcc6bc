"""Seeded segmentation of a graph by the random walker (Grady, 2006).

Each node takes the class whose seeds a random walk from it most probably reaches first. The probabilities x of the
unseeded nodes solve (L + diag(Σ b)) x = b, where b is a node's edge weight to the seeds of a class, plus any prior,
and the sum is over the classes.
"""

from typing import Any, NamedTuple

import numpy as np

from segtool import _kernels
from segtool.graph.csr import Graph
from segtool.graph.multigrid import Multigrid, Pencil

WALKER_TOLERANCE = 1e-3  # the estimated error of each probability
MAX_WALKER_ITERATIONS = 300
_BLOCK_SIZE = _kernels.LAPLACIAN_LANE_COUNT  # classes per solve
_MIN_DIAGONAL_SHIFT = 1e-10  # keeps the system nonsingular for a component without seeds


class RandomWalkerSolution(NamedTuple):
    node_to_class: np.ndarray
    iterations: int
    error: float

    def to_dict(self) -> dict[str, Any]:
        converged = self.error <= WALKER_TOLERANCE
        return {
            "residual": float(f"{self.error:.3g}"),
            "converged": converged,
            "solves": 1,
            "iterations": self.iterations,
        }


def solve_random_walker(
    graph: Graph, seed_classes: np.ndarray, priors: np.ndarray | None = None
) -> RandomWalkerSolution:
    """Classify the nodes. `seed_classes` is (N,), with -1 for unseeded nodes, and `priors` is (N, classes)."""
    is_unseeded = seed_classes < 0
    node_to_class = seed_classes.copy()
    class_count = int(seed_classes.max()) + 1
    if not is_unseeded.any():
        return RandomWalkerSolution(node_to_class, 0, 0.0)
    edges = np.flatnonzero(~is_unseeded[graph.indices])
    sources = graph.list_edge_sources()[edges]
    target_classes = seed_classes[graph.indices[edges]]
    weights = graph.data[edges]

    def compute_class_weights(class_index: int) -> np.ndarray:
        class_weights = np.bincount(sources, weights * (target_classes == class_index), len(graph))
        if priors is not None and class_index < class_count:
            class_weights = class_weights + priors[:, class_index]
        return class_weights[is_unseeded]

    unseeded_graph = graph.extract_subgraph(is_unseeded)
    diagonal_shift = sum(
        map(compute_class_weights, range(class_count)), np.full(len(unseeded_graph), _MIN_DIAGONAL_SHIFT)
    )
    multigrid = Multigrid(Pencil(unseeded_graph, unseeded_graph.external_degrees + diagonal_shift, diagonal_shift), 1)
    max_probabilities = np.full(len(unseeded_graph), -np.inf)
    best_classes = np.zeros(len(unseeded_graph), int)
    iterations = 0
    error = 0.0
    for first_class in range(0, class_count, _BLOCK_SIZE):
        block = np.column_stack(
            [compute_class_weights(class_index) for class_index in range(first_class, first_class + _BLOCK_SIZE)]
        )
        probabilities, block_iterations, block_error = _solve_conjugate_gradients(multigrid, block)
        probabilities = probabilities[:, : class_count - first_class]
        is_better = probabilities.max(1) > max_probabilities
        best_classes = np.where(is_better, first_class + probabilities.argmax(1), best_classes)
        max_probabilities = np.maximum(max_probabilities, probabilities.max(1))
        iterations += block_iterations
        error = max(error, block_error)
    node_to_class[is_unseeded] = best_classes
    return RandomWalkerSolution(node_to_class, iterations, error)


def _solve_conjugate_gradients(multigrid: Multigrid, rhs: np.ndarray) -> tuple[np.ndarray, int, float]:
    """Solve each column of `rhs` by preconditioned CG. Return the solution, iteration count and estimated error."""
    pencil = multigrid.levels[0]
    tiny = np.finfo(float).tiny
    solution = np.zeros_like(rhs)
    direction = np.zeros_like(rhs)
    product = np.empty_like(rhs)
    residual = rhs.copy()
    previous_energy = np.ones(_BLOCK_SIZE)
    for iteration in range(MAX_WALKER_ITERATIONS + 1):
        correction = multigrid.run_cycle(0, residual)
        error = float(abs(correction).max())
        if error <= WALKER_TOLERANCE or iteration == MAX_WALKER_ITERATIONS:
            break
        energy = np.einsum("ij,ij->j", residual, correction)
        direction = correction + energy / np.maximum(previous_energy, tiny) * direction
        pencil.operator.multiply_shifted(direction, pencil.mass, np.zeros(_BLOCK_SIZE), product, 0, len(rhs))
        step = energy / np.maximum(np.einsum("ij,ij->j", direction, product), tiny)
        solution += step * direction
        residual -= step * product
        previous_energy = energy
    return solution, iteration, error
