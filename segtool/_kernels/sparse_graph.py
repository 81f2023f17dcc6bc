"""Weighted undirected graphs: construction, contraction, cuts, and the Laplacian operations of multigrid.

A graph of N nodes is a symmetric CSR matrix: `indptr` int64 (N + 1,), `indices` int32 (E,), `data` float32 (E,).
"""

import cython
import numpy as np
from cython.cimports.libc.math import expf

if not cython.compiled:
    from .c_types import Byte1D, Double, Double1D, Double2D, Float, Float1D, Float2D, Float3D, Int, Int1D, Int2D, Long1D
    from .constants import LAPLACIAN_LANE_COUNT, MIN_AFFINITY_EXPONENT, MIN_MATCH_WEIGHT_RATIO
    from .union_find import label_sets_inplace, union_sets_inplace
    from .vector_math import square


def build_pixel_graph(
    channels: Float3D,
    pixel_to_node: Int2D,
    node_count: Int,
    offsets: Int2D,
    spatial_weights: Float1D,
    sigma: Float,
    min_weight: Float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Build the CSR affinity graph of an image: a Gaussian of color distance times a spatial weight, plus `min_weight`.

    `channels` is float32 (C, H, W). `pixel_to_node` is int32 (H, W), in row-major order, with -1 for masked pixels.
    `offsets`, int32 (S, 2), are the (dy, dx) of the neighbors, and `spatial_weights` is float32 (S,).
    """
    height, width = pixel_to_node.shape[0], pixel_to_node.shape[1]
    indptr: Long1D = np.zeros(node_count + 1, np.int64)
    indices: Int1D = np.empty(node_count * min(offsets.shape[0], node_count), np.int32)
    data: Float1D = np.empty(indices.shape[0], np.float32)
    exponent_scale: Float = -0.5 / (sigma * sigma)
    edge: Int = 0
    with cython.nogil:
        for row in range(height):
            for column in range(width):
                if pixel_to_node[row, column] < 0:
                    continue
                for offset in range(offsets.shape[0]):
                    y, x = row + offsets[offset, 0], column + offsets[offset, 1]
                    if 0 <= y < height and 0 <= x < width and pixel_to_node[y, x] >= 0:
                        distance_sq: Float = 0
                        for channel in range(channels.shape[0]):
                            distance_sq += square(channels[channel, y, x] - channels[channel, row, column])
                        indices[edge] = pixel_to_node[y, x]
                        data[edge] = (
                            expf(max(distance_sq * exponent_scale, MIN_AFFINITY_EXPONENT)) * spatial_weights[offset]
                            + min_weight
                        )
                        edge += 1
                indptr[pixel_to_node[row, column] + 1] = edge
    return np.asarray(indptr), np.asarray(indices)[:edge], np.asarray(data)[:edge]


def contract_graph(
    indptr: Long1D, indices: Int1D, data: Float1D, node_to_group: Int1D, group_count: Int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Contract each group of nodes to one node. `node_to_group` is int32 (N,); nodes of group -1 are dropped.

    Returns the CSR arrays of the contracted graph, and the weight inside each group, float64 (group_count,).
    """
    first_member: Int1D = np.full(group_count, -1, np.int32)
    next_member: Int1D = np.empty(node_to_group.shape[0], np.int32)
    out_indptr: Long1D = np.zeros(group_count + 1, np.int64)
    out_indices: Int1D = np.empty(min(indices.shape[0], group_count * group_count) + 1, np.int32)
    out_data: Float1D = np.empty(out_indices.shape[0], np.float32)
    internal_weights: Double1D = np.zeros(group_count)
    totals: Double1D = np.zeros(group_count)
    edge_count: Int = 0
    with cython.nogil:
        for node in range(node_to_group.shape[0] - 1, -1, -1):
            if node_to_group[node] >= 0:
                next_member[node], first_member[node_to_group[node]] = first_member[node_to_group[node]], node
        for group in range(group_count):
            member = first_member[group]
            while member >= 0:
                for edge in range(indptr[member], indptr[member + 1]):
                    neighbor = node_to_group[indices[edge]]
                    if neighbor >= 0:
                        out_indices[edge_count] = neighbor
                        edge_count += (totals[neighbor] == 0) & (neighbor != group)  # weights are positive
                        totals[neighbor] += data[edge]
                member = next_member[member]
            for edge in range(out_indptr[group], edge_count):
                out_data[edge] = totals[out_indices[edge]]
                totals[out_indices[edge]] = 0
            internal_weights[group], totals[group], out_indptr[group + 1] = totals[group], 0, edge_count
    return (
        np.asarray(out_indptr),
        np.asarray(out_indices)[:edge_count],
        np.asarray(out_data)[:edge_count],
        np.asarray(internal_weights),
    )


def find_components(indptr: Long1D, indices: Int1D, labels: Int1D) -> np.ndarray:
    """Return each node's connected component, int32 (N,), using only edges between equal `labels`, int32 (N,)."""
    parents: Int1D = np.arange(labels.shape[0], dtype=np.int32)
    with cython.nogil:
        for node in range(labels.shape[0]):
            for edge in range(indptr[node], indptr[node + 1]):
                neighbor = indices[edge]
                if neighbor < node and labels[neighbor] == labels[node] and parents[neighbor] != parents[node]:
                    union_sets_inplace(parents, node, neighbor)
        label_sets_inplace(parents, labels.shape[0])
    return np.asarray(parents)


def sum_forward_weights(indptr: Long1D, indices: Int1D, data: Float1D, ranks: Int1D) -> np.ndarray:
    """Sum each node's edge weights to nodes of equal or higher rank. `ranks` is int32 (N,); returns float64 (N,)."""
    totals: Double1D = np.empty(ranks.shape[0])
    with cython.nogil:
        for node in range(ranks.shape[0]):
            total: Double = 0
            for edge in range(indptr[node], indptr[node + 1]):
                total += data[edge] * (ranks[indices[edge]] >= ranks[node])
            totals[node] = total
    return np.asarray(totals)


def sum_factors(factors: Float2D, node_to_group: Int1D, group_count: Int) -> np.ndarray:
    """Sum the rows of `factors`, float32 (N, K), by `node_to_group`, int32 (N,). Returns float64 (group_count, K)."""
    sums: Double2D = np.zeros((group_count, factors.shape[1]))
    with cython.nogil:
        for node in range(factors.shape[0]):
            group = node_to_group[node]
            for column in range(factors.shape[1]):
                sums[group, column] += factors[node, column]
    return np.asarray(sums)


def compute_low_rank_cuts(factors: Float2D, column_sums: Double1D, order: Long1D) -> np.ndarray:
    """Return the cut weight after each proper prefix of `order`, float64 (N - 1,), for the affinity matrix F Fᵀ.

    `factors` is F, float32 (N, K). `column_sums` is float64 (K,), and `order` is int64 (N,).
    """
    cuts: Double1D = np.empty(order.shape[0] - 1)
    prefix_sums: Double1D = np.zeros(factors.shape[1])
    with cython.nogil:
        for position in range(cuts.shape[0]):
            node = order[position]
            cut: Double = 0
            for column in range(factors.shape[1]):
                prefix_sums[column] += factors[node, column]
                cut += prefix_sums[column] * (column_sums[column] - prefix_sums[column])
            cuts[position] = max(cut, 0)
    return np.asarray(cuts)


def match_heavy_edges(indptr: Long1D, indices: Int1D, data: Float1D, is_protected: Byte1D) -> np.ndarray:
    """Aggregate nodes by heavy-edge matching, and return each node's aggregate, int32 (N,).

    A node pairs with its heaviest unmatched neighbor or, if that edge is too light, joins its heaviest neighbor. A node
    marked in `is_protected`, uint8 (N,), selects no partner, and is selected only as a heaviest neighbor.
    """
    node_to_group: Int1D = np.full(is_protected.shape[0], -1, np.int32)
    group_count: Int = 0
    with cython.nogil:
        for node in range(node_to_group.shape[0]):
            if node_to_group[node] >= 0:
                continue
            partner: Int = node
            heaviest: Int = node
            partner_weight: Float = 0
            max_weight: Float = 0
            for edge in range(indptr[node], indptr[node] if is_protected[node] else indptr[node + 1]):
                neighbor = indices[edge]
                if data[edge] > max_weight:
                    heaviest, max_weight = neighbor, data[edge]
                if data[edge] > partner_weight and node_to_group[neighbor] < 0 and not is_protected[neighbor]:
                    partner, partner_weight = neighbor, data[edge]
            if partner_weight < MIN_MATCH_WEIGHT_RATIO * max_weight:
                partner = heaviest
            if node_to_group[partner] < 0:
                node_to_group[partner] = group_count
                group_count += 1
            node_to_group[node] = node_to_group[partner]
    return np.asarray(node_to_group)


@cython.final
@cython.cclass
class Laplacian:
    """The operator L = diag(diagonal) - W, for a CSR matrix W and `diagonal` float64 (N,).

    `vectors` and `rhs` are float64 (N, K), where K is a multiple of LAPLACIAN_LANE_COUNT.
    """

    indptr: Long1D
    indices: Int1D
    data: Float1D
    diagonal: Double1D

    def __init__(self, indptr: Long1D, indices: Int1D, data: Float1D, diagonal: Double1D) -> None:
        self.indptr, self.indices, self.data, self.diagonal = indptr, indices, data, diagonal

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def multiply_row(self, vectors: Double2D, node: Int, first_column: Int, out: cython.p_double) -> cython.void:
        """Write LAPLACIAN_LANE_COUNT entries of row `node` of W @ vectors to `out`."""
        for lane in range(LAPLACIAN_LANE_COUNT):
            out[lane] = 0
        for edge in range(self.indptr[node], self.indptr[node + 1]):
            weight: Double = self.data[edge]
            neighbor = self.indices[edge]
            for lane in range(LAPLACIAN_LANE_COUNT):
                out[lane] += weight * vectors[neighbor, first_column + lane]

    def multiply_shifted(
        self, vectors: Double2D, mass: Double1D, shifts: Double1D, out: Double2D, start: Int, stop: Int
    ) -> None:
        """Write rows [start, stop) of (L - shift * diag(mass)) @ vectors to `out`, float64 (N, K).

        `mass` is float64 (N,), and `shifts`, float64 (K,), has the shift of each column.
        """
        sums = cython.declare(cython.double[LAPLACIAN_LANE_COUNT])
        with cython.nogil:
            for node in range(start, stop):
                for first_column in range(0, vectors.shape[1], LAPLACIAN_LANE_COUNT):
                    self.multiply_row(vectors, node, first_column, sums)
                    for lane in range(LAPLACIAN_LANE_COUNT):
                        shifted_diagonal: Double = self.diagonal[node] - shifts[first_column + lane] * mass[node]
                        sums[lane] = shifted_diagonal * vectors[node, first_column + lane] - sums[lane]
                    for lane in range(LAPLACIAN_LANE_COUNT):
                        out[node, first_column + lane] = sums[lane]

    def relax_inplace(self, vectors: Double2D, rhs: Double2D, reverse: cython.bint) -> None:
        """Update `vectors` by one Gauss-Seidel sweep for L @ vectors = rhs."""
        node_count: Int = vectors.shape[0]
        sums = cython.declare(cython.double[LAPLACIAN_LANE_COUNT])
        with cython.nogil:
            for position in range(node_count):
                node = node_count - 1 - position if reverse else position
                inverse: Double = 1 / self.diagonal[node] if self.diagonal[node] > 0 else 0
                for first_column in range(0, vectors.shape[1], LAPLACIAN_LANE_COUNT):
                    self.multiply_row(vectors, node, first_column, sums)
                    for lane in range(LAPLACIAN_LANE_COUNT):
                        sums[lane] = (rhs[node, first_column + lane] + sums[lane]) * inverse
                    for lane in range(LAPLACIAN_LANE_COUNT):
                        vectors[node, first_column + lane] = sums[lane]

    def restrict_residual_inplace(
        self, vectors: Double2D, rhs: Double2D, node_to_group: Int1D, coarse_residuals: Double2D
    ) -> None:
        """Add rhs - L @ vectors to `coarse_residuals`, float64 (groups, K), by `node_to_group`, int32 (N,)."""
        sums = cython.declare(cython.double[LAPLACIAN_LANE_COUNT])
        with cython.nogil:
            for node in range(vectors.shape[0]):
                group = node_to_group[node]
                for first_column in range(0, vectors.shape[1], LAPLACIAN_LANE_COUNT):
                    self.multiply_row(vectors, node, first_column, sums)
                    for lane in range(LAPLACIAN_LANE_COUNT):
                        sums[lane] += (
                            rhs[node, first_column + lane] - self.diagonal[node] * vectors[node, first_column + lane]
                        )
                        sums[lane] += coarse_residuals[group, first_column + lane]
                    for lane in range(LAPLACIAN_LANE_COUNT):
                        coarse_residuals[group, first_column + lane] = sums[lane]


def prolongate_inplace(vectors: Double2D, node_to_group: Int1D, correction: Double2D, gain: Double) -> None:
    """Add `gain` * correction[node_to_group] to `vectors`.

    `vectors` is float64 (N, K), `node_to_group` is int32 (N,), and `correction` is float64 (groups, K).
    """
    with cython.nogil:
        for node in range(vectors.shape[0]):
            group = node_to_group[node]
            for column in range(vectors.shape[1]):
                vectors[node, column] += gain * correction[group, column]
