"""The leading eigenpairs of a graph. Every solve is verified by its residual.

Small graphs are solved densely, and large ones by LOBPCG (Knyazev, 2001) on each multigrid level in turn.

SciPy's lobpcg is not used: importing it takes as long as the whole solve, and its convergence test uses a residual
that says little about eigenvalues as small as these.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from segtool import _kernels
from segtool.graph.csr import Graph
from segtool.graph.multigrid import Multigrid, Pencil
from segtool.graph.nystrom import NystromGraph
from segtool.parallel import map_chunks

_MAX_DENSE_NODE_COUNT = 256
_RECORDED_VECTOR_COUNT = 6

LOBPCG_TOLERANCE = 3e-4  # the estimated relative error of each eigenvalue
MAX_RESIDUAL = 5e-4
MAX_ITERATIONS = 200
_COARSE_TOLERANCE = 3e-2
_MAX_COARSE_ITERATIONS = 8
_ROUNDING_ERROR = 1e-14  # eigenvalues are at most 2, so smaller ones are zero
_CHUNK_SIZE = 1 << 13
_RESIDUAL_CHUNK_SIZE = 8 * _CHUNK_SIZE
_LOW_RANK_CHUNK_SIZE = 1 << 14
DENSE_NODES_PER_VECTOR = 10  # a graph with at most this many nodes per requested eigenvector is solved densely
_NULL_EIGENVALUE_TOLERANCE = 1e-13
_RANK_TOLERANCE = 1e-6  # relative to the largest eigenvalue of a float32 low-rank graph
_DEPENDENCE_TOLERANCE = 1e-9  # on the eigenvalues of the normalized Gram matrix
_MIN_SQUARED_NORM = 1e-200
_MIN_RELATIVE_EIGENVALUE = 1e-3  # smaller eigenvalues get the absolute tolerance of this fraction of the largest


class Spectrum(NamedTuple):
    values: np.ndarray
    vectors: np.ndarray  # (nodes, values)
    residual: float  # the largest ‖Ay − λMy‖ / ‖y‖, in the norms of the mass M
    iterations: int = 0
    converged: bool = True


def compute_laplacian_spectrum(graph: Graph | NystromGraph, count: int) -> Spectrum:
    """Return the `count` lowest nonconstant solutions of (D − W) y = λ D y, or fewer if the graph is too small."""
    count = min(count, len(graph) - 1)
    if isinstance(graph, NystromGraph):
        values, vectors, residual = _solve_low_rank(graph, graph.degrees, count + 1)
        return Spectrum((1 - values[1:]).clip(0), vectors[:, 1:], residual)
    # A node without edges has no degree; any positive mass gives it the eigenvalue 0.
    mass = np.where(graph.degrees > 0, graph.degrees, 1)
    return _solve_pencil(Pencil(graph, mass, np.zeros(len(graph))), count, skip_constant=True)


def compute_affinity_spectrum(graph: Graph | NystromGraph, count: int) -> Spectrum:
    """Return the `count` largest eigenpairs of W, descending. The mass of a node is its area in pixels."""
    count = min(count, len(graph))
    if isinstance(graph, NystromGraph):
        return Spectrum(*_solve_low_rank(graph, graph.node_areas, count))
    upper_bound = (graph.degrees / graph.node_areas).max()
    pencil = Pencil(graph, graph.node_areas, (upper_bound * graph.node_areas - graph.degrees).clip(0))
    spectrum = _solve_pencil(pencil, count, skip_constant=False)
    return spectrum._replace(values=upper_bound - spectrum.values)


def _compute_block_size(count: int) -> int:
    """Return the smallest multiple of the Laplacian kernel's lane count that exceeds `count`."""
    return _kernels.LAPLACIAN_LANE_COUNT * (count // _kernels.LAPLACIAN_LANE_COUNT + 1)


def _solve_pencil(pencil: Pencil, count: int, skip_constant: bool) -> Spectrum:
    if len(pencil.graph) <= max(_MAX_DENSE_NODE_COUNT, DENSE_NODES_PER_VECTOR * count):
        values, vectors = pencil.solve_dense()
        if skip_constant:
            nullity = max(np.count_nonzero(values < _NULL_EIGENVALUE_TOLERANCE), 1)
            values = values[1:]
            vectors = np.hstack([deflate_constant(vectors[:, :nullity], pencil.mass), vectors[:, nullity:]])
        # Repeat the last column to fill the lanes of the Laplacian kernel.
        columns = np.arange(_compute_block_size(count) if count else 0).clip(max=count - 1)
        solution = EigenSolution(values[columns], np.ascontiguousarray(vectors[:, columns]), 0, True)
    else:
        solution = solve_lobpcg(pencil, count, skip_constant)
    residual = compute_max_norm(compute_residuals(pencil, solution.vectors, solution.values)[:, :count], pencil.mass)
    return Spectrum(
        solution.values[:count].clip(0), solution.vectors[:, :count], residual, solution.iterations, solution.converged
    )


def _solve_low_rank(graph: NystromGraph, mass: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the largest eigenvalues, eigenvectors and residual of F Fᵀ y = λ M y, by the small matrix Fᵀ M⁻¹ F."""
    factors = graph.factors
    sqrt_mass = np.sqrt(mass).astype(np.float32)[:, None]

    def multiply_chunk(start: int, stop: int) -> np.ndarray:
        scaled = factors[start:stop] / sqrt_mass[start:stop]
        return (scaled.T @ scaled).astype(float)

    values, eigenvectors = np.linalg.eigh(
        np.sum(map_chunks(multiply_chunk, len(factors), _LOW_RANK_CHUNK_SIZE), axis=0)
    )
    retained = np.flatnonzero(values > _RANK_TOLERANCE * values[-1])[::-1][:count]
    vectors = factors @ (eigenvectors[:, retained] / np.sqrt(values[retained])).astype(np.float32) / sqrt_mass**2
    errors = factors @ (factors.T @ vectors) / sqrt_mass - vectors * sqrt_mass * values[retained]
    return values[retained], vectors.astype(float), float(np.linalg.norm(errors, axis=0).max())


class NodeEigenvectors(NamedTuple):
    """The eigenvectors that a result exposes, stored per node."""

    pixel_to_node: np.ndarray  # (H, W); -1 for masked pixels
    vectors: np.ndarray  # (vectors, nodes + 1); the last column is NaN, for masked pixels
    values: tuple[float, ...]
    first_number: int  # 2 if the constant eigenvector precedes these, else 1

    def to_images(self, stride: int = 1) -> np.ndarray:
        return self.vectors.take(self.pixel_to_node[::stride, ::stride], axis=1)


@dataclass
class SolverLog:
    """Statistics of all solves for one image, and the leading eigenpairs of the first solve."""

    solve_count: int = 0
    iterations: int = 0
    residual: float = 0.0
    unconverged_count: int = 0
    values: tuple[float, ...] = ()
    first_eigenvectors: tuple[np.ndarray, np.ndarray] | None = None  # node indices, and the vectors on those nodes

    def record_solve(self, spectrum: Spectrum, node_indices: np.ndarray) -> Spectrum:
        if not self.solve_count:
            self.values = tuple(spectrum.values.tolist())
            self.first_eigenvectors = node_indices, spectrum.vectors[:, :_RECORDED_VECTOR_COUNT].astype(np.float32)
        self.solve_count += 1
        self.iterations += spectrum.iterations
        self.residual = max(self.residual, spectrum.residual)
        self.unconverged_count += not spectrum.converged
        return spectrum

    def get_node_eigenvectors(self, pixel_to_node: np.ndarray, node_count: int, first_number: int) -> NodeEigenvectors:
        node_indices, vectors = self.first_eigenvectors or (np.zeros(0, int), np.zeros((0, 0)))
        table = np.full((vectors.shape[1], node_count + 1), np.nan, np.float32)
        table[:, node_indices] = vectors.T
        return NodeEigenvectors(
            pixel_to_node.astype(np.min_scalar_type(-node_count)), table, self.values[: len(table)], first_number
        )

    def to_dict(self) -> dict[str, Any]:
        counts = {"solves": self.solve_count, "iterations": self.iterations}
        return {"residual": float(f"{self.residual:.3g}"), "converged": not self.unconverged_count, **counts}


class EigenSolution(NamedTuple):
    values: np.ndarray
    vectors: np.ndarray
    iterations: int
    converged: bool


def solve_lobpcg(pencil: Pencil, count: int, skip_constant: bool) -> EigenSolution:
    """Return at least `count` eigenpairs. Only the first `count` must converge; the others accelerate them."""
    block_size = _compute_block_size(count)
    multigrid = Multigrid(pencil, block_size + 1)
    block = multigrid.vectors[:, : block_size + 1]
    if skip_constant:
        block = deflate_constant(block, multigrid.levels[-1].mass)
    for level in reversed(range(len(multigrid.groups))):
        limits = (_COARSE_TOLERANCE, _MAX_COARSE_ITERATIONS) if level else (LOBPCG_TOLERANCE, MAX_ITERATIONS)
        solution = _run_lobpcg_level(
            multigrid, level, block[:, :block_size].take(multigrid.groups[level], 0), count, skip_constant, *limits
        )
        block = solution.vectors
    if not multigrid.groups:
        return EigenSolution(
            multigrid.values[skip_constant:][:block_size], np.ascontiguousarray(block[:, :block_size]), 0, True
        )
    return solution


def deflate_constant(vectors: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Remove the constant vector from (N, K) eigenvectors by a Householder reflection, and return (N, K - 1).

    A disconnected graph mixes the constant vector into its other null vectors.
    """
    overlap = mass @ vectors / np.sqrt(mass.sum())
    householder = overlap + np.eye(1, len(overlap))[0] * np.copysign(np.linalg.norm(overlap), overlap[0])
    vectors = (vectors - np.outer(vectors @ householder, 2 * householder / (householder @ householder or 1)))[:, 1:]
    return vectors - mass @ vectors / mass.sum()


def compute_residuals(
    pencil: Pencil, block: np.ndarray, values: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    """Return A Y − M Y diag(`values`) for the float64 (N, K) block Y, where A and M are the pencil's matrices."""
    result = np.empty_like(block) if out is None else out
    map_chunks(
        lambda *rows: pencil.operator.multiply_shifted(block, pencil.mass, values, result, *rows),
        len(block),
        _RESIDUAL_CHUNK_SIZE,
    )
    return result


def compute_max_norm(errors: np.ndarray, mass: np.ndarray) -> float:
    """Return the largest column norm of `errors`, weighted by the inverse of `mass`."""
    return float(np.sqrt(np.einsum("ij,ij,i->j", errors, errors, 1 / mass).max(initial=0)))


def _run_lobpcg_level(
    multigrid: Multigrid,
    level: int,
    block: np.ndarray,
    count: int,
    skip_constant: bool,
    tolerance: float,
    max_iterations: int,
) -> EigenSolution:
    pencil = multigrid.levels[level]
    block_size = block.shape[1]
    mass_fractions = pencil.mass / pencil.mass.sum()
    buffer = np.empty_like(block)
    basis: list[np.ndarray] = []  # the vectors, the previous step, and the new direction
    grams = np.zeros((2, 0, 0))  # of the basis, under the Laplacian and under the mass
    direction = block
    for iteration in range(max_iterations + 1):
        basis.append(direction)
        grams = _extend_gram_matrices(
            grams, basis, compute_residuals(pencil, direction, np.zeros(block_size), buffer), pencil.mass
        )
        values, coefficients = _compute_ritz_pairs(grams[0], grams[1], block_size)
        if len(basis) > 1:
            coefficients = np.hstack(
                [coefficients, np.vstack([0 * coefficients[:block_size], coefficients[block_size:]])]
            )
        grams = coefficients.T @ grams @ coefficients
        basis = _update_basis_inplace(basis, coefficients)
        residual = compute_residuals(pencil, basis[0], values, buffer)
        direction = multigrid.run_cycle(level, residual)
        if skip_constant:
            direction -= mass_fractions @ direction
        # The preconditioned residual energy estimates the remaining error of each eigenvalue.
        errors = np.einsum("ij,ij->j", residual, direction)[:count]
        scales = np.maximum(values[:count], _MIN_RELATIVE_EIGENVALUE * values[count - 1])
        is_converged = (abs(errors) <= tolerance * scales + _ROUNDING_ERROR).all()
        if is_converged and (level or compute_max_norm(residual[:, :count], pencil.mass) <= MAX_RESIDUAL):
            return EigenSolution(values, basis[0], iteration, True)
    return EigenSolution(values, basis[0], max_iterations, False)


def _extend_gram_matrices(
    grams: np.ndarray, basis: list[np.ndarray], laplacian_product: np.ndarray, mass: np.ndarray
) -> np.ndarray:
    """Extend the Gram matrices by the last block of `basis`, whose Laplacian product is `laplacian_product`."""

    def multiply_chunk(start: int, stop: int) -> np.ndarray:
        operands = laplacian_product[start:stop], basis[-1][start:stop] * mass[start:stop, None]
        return np.array([np.vstack([block[start:stop].T @ operand for block in basis]) for operand in operands])

    columns = np.sum(map_chunks(multiply_chunk, len(mass), _CHUNK_SIZE), axis=0)
    previous_size = grams.shape[1]
    grams = np.pad(grams, ((0, 0), (0, laplacian_product.shape[1]), (0, laplacian_product.shape[1])))
    grams[:, :, previous_size:] = columns
    grams[:, previous_size:] = columns.transpose(0, 2, 1)
    return grams


def _compute_ritz_pairs(stiffness: np.ndarray, mass: np.ndarray, block_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest Rayleigh-Ritz pairs of the basis, after dropping its nearly dependent directions."""
    scales = 1 / np.sqrt(np.maximum(mass.diagonal(), _MIN_SQUARED_NORM))
    gram_eigenvalues, eigenvectors = np.linalg.eigh(mass * scales * scales[:, None])
    retained = gram_eigenvalues >= min(_DEPENDENCE_TOLERANCE, gram_eigenvalues[-block_size])
    orthonormal = scales[:, None] * eigenvectors[:, retained] / np.sqrt(gram_eigenvalues[retained])
    values, vectors = np.linalg.eigh(orthonormal.T @ stiffness @ orthonormal)
    return values[:block_size].copy(), orthonormal @ vectors[:, :block_size]


def _update_basis_inplace(basis: list[np.ndarray], coefficients: np.ndarray) -> list[np.ndarray]:
    """Overwrite the first two blocks of `basis` with the new vectors and the new step, and return those blocks."""
    block_size = basis[0].shape[1]

    def update_chunk(start: int, stop: int) -> None:
        chunks = [block[start:stop] for block in basis]
        vectors = chunks[0] @ coefficients[:block_size, :block_size]
        if len(chunks) > 1:
            steps = [
                chunk @ coefficients[index * block_size :][:block_size, :block_size]
                for index, chunk in enumerate(chunks)
                if index
            ]
            chunks[1][:] = sum(steps[1:], steps[0])
            vectors += chunks[1]
        chunks[0][:] = vectors

    map_chunks(update_chunk, len(basis[0]), _CHUNK_SIZE)
    return basis[:2]
