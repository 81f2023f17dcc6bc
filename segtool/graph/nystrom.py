"""The fully connected graph as W = F Fᵀ, by Nyström's method (Fowlkes, Belongie, Chung and Malik, 2004)."""

from functools import cached_property

import numpy as np

from segtool import _kernels
from segtool.graph.csr import Graph
from segtool.parallel import map_chunks
from segtool.records import record

LANDMARK_COUNT = 160
_CANDIDATE_COUNT = 4096
_CHUNK_SIZE = 4096
_MIN_EDGE_WEIGHT = 1e-20
_MIN_EIGENVALUE = 1e-5
_MIN_EXPONENT = -30  # lower exponents lead to denormal numbers, which are slow
_RESIDUAL_TOLERANCE = 1e-4


@record
class NystromGraph:
    """A low-rank graph with the cutting interface of `Graph`. Each pixel also has a self-loop."""

    factors: np.ndarray  # float32 (pixels, rank)

    def __len__(self) -> int:
        return len(self.factors)

    @property
    def node_areas(self) -> np.ndarray:
        return np.ones(len(self))

    @cached_property
    def factor_sums(self) -> np.ndarray:
        return _kernels.sum_factors(self.factors, np.zeros(len(self), np.int32), 1)[0]

    @cached_property
    def degrees(self) -> np.ndarray:
        # The approximation can give an outlier a degree below its self-weight of 1.
        return np.maximum(self.factors @ self.factor_sums.astype(np.float32), 1, dtype=float)

    def extract_subgraph(self, is_selected: np.ndarray) -> "NystromGraph":
        return NystromGraph(self.factors[is_selected])

    def contract(self, node_to_group: np.ndarray) -> Graph:
        sums = _kernels.sum_factors(self.factors, node_to_group.astype(np.int32), node_to_group.max() + 1)
        weights = np.maximum(sums @ sums.T, _MIN_EDGE_WEIGHT)
        upper = np.triu_indices(len(sums), 1)
        return Graph.from_pairs(
            np.column_stack(upper), weights[upper], weights.diagonal(), np.bincount(node_to_group) * 1.0
        )

    def compute_prefix_cuts(self, order: np.ndarray) -> np.ndarray:
        return _kernels.compute_low_rank_cuts(self.factors, self.factor_sums, np.ascontiguousarray(order))


def build_nystrom_graph(points: np.ndarray, floor: float) -> tuple[NystromGraph, float]:
    """Approximate exp(-distance² / 2) + `floor` on (N, D) points. Also return the unexplained fraction of the trace."""
    landmarks = _choose_landmarks(points)
    values, vectors = np.linalg.eigh(_compute_affinities(landmarks, landmarks))
    is_retained = values > _MIN_EIGENVALUE
    projection = (vectors[:, is_retained] / np.sqrt(values[is_retained])).astype(np.float32)
    factors = np.full((len(points), projection.shape[1] + 1), np.sqrt(floor), np.float32)

    def fill_chunk(start: int, stop: int) -> float:
        chunk = factors[start:stop, 1:] = _compute_affinities(points[start:stop], landmarks, np.float32) @ projection
        return float(np.vdot(chunk, chunk))

    trace = sum(map_chunks(fill_chunk, len(points), _CHUNK_SIZE))
    return NystromGraph(factors), max(1 - trace / len(points), 0)


def _compute_affinities(first: np.ndarray, second: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    exponents = first @ second.T
    exponents -= (first**2).sum(1, keepdims=True) / 2
    exponents -= (second**2).sum(1) / 2
    return np.exp(exponents.clip(_MIN_EXPONENT, 0, out=exponents).astype(dtype))


def _choose_landmarks(points: np.ndarray) -> np.ndarray:
    """Draw landmarks by randomly pivoted Cholesky, with a fixed seed: in proportion to the residual diagonal."""
    rng = np.random.default_rng(0)
    candidates = points[rng.choice(len(points), min(len(points), _CANDIDATE_COUNT), replace=False)]
    columns = np.zeros((LANDMARK_COUNT, len(candidates)))
    residuals = np.ones(len(candidates))
    pivots: list[int] = []
    while len(pivots) < LANDMARK_COUNT and residuals.max() > _RESIDUAL_TOLERANCE:
        pivot = rng.choice(len(candidates), p=residuals / residuals.sum())
        column = _compute_affinities(candidates[[pivot]], candidates)[0] - columns[:, pivot] @ columns
        columns[len(pivots)] = column / np.sqrt(residuals[pivot])
        residuals = (residuals - columns[len(pivots)] ** 2).clip(0)
        residuals[pivot] = 0
        pivots.append(pivot)
    return candidates[pivots]
