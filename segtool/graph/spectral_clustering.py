"""Spectral clustering of a graph, and the conversion of clusters to connected segments.

`cluster_kway` finds all k parts at once from k Laplacian eigenvectors, by pivoted QR (Damle, Minden and Ying, 2019).

`cluster_affinity_eigenvectors` thresholds eigenvectors of the affinity matrix (Perona and Freeman, 1998). One with a
large eigenvalue is large on one tight cluster and decays away from it. Unlike in the paper, the threshold is the one
of lowest Ncut, because a fixed threshold would exclude the periphery of the cluster. The vector decays below the
solver's precision long before that periphery, so it is also tried after diffusion over the graph.
"""

import math

import numpy as np

from segtool import _kernels
from segtool.graph.csr import Graph
from segtool.graph.cut_problem import Cut, CutProblem
from segtool.graph.eigensolver import SolverLog, compute_affinity_spectrum, compute_laplacian_spectrum
from segtool.graph.multigrid import Multigrid, Pencil
from segtool.image.labels import argsort_nonnegative, merge_small_groups

MAX_AUTO_CLUSTER_COUNT = {True: 12, False: 24}  # the largest automatic k, keyed by `is_pixel_graph`

_VECTORS_PER_SOLVE = 7
_DIFFUSION_CYCLES = 4
_DIFFUSION_DECAY = 0.1  # the absorption rate of the random walk, as a fraction of the Ncut threshold


def cluster_kway(problem: CutProblem, log: SolverLog, count: int | None, threshold: float) -> np.ndarray:
    """Return each node's cluster. Without `count`, k is the number of eigenvalues below `threshold`."""
    components = problem.label_components()
    max_count = count or MAX_AUTO_CLUSTER_COUNT[problem.is_pixel_graph]
    if components.max() + 1 >= max_count:
        return components
    spectrum = log.record_solve(compute_laplacian_spectrum(problem.affinity, max_count - 1), problem.node_to_global)
    vector_count = len(spectrum.values) if count else np.count_nonzero(spectrum.values < threshold)
    embedding = np.empty((len(problem), vector_count + 1))
    embedding[:, 0] = 1 / np.sqrt(problem.affinity.degrees.sum() or 1)
    embedding[:, 1:] = spectrum.vectors[:, :vector_count]
    left, _, right = np.linalg.svd(embedding[_select_pivots(embedding)].T)
    return abs(embedding @ (left @ right)).argmax(1)


def _select_pivots(embedding: np.ndarray) -> list[int]:
    """Select one node per cluster: repeatedly, the row of `embedding` farthest from the span of the selected rows."""
    squared_norms = np.einsum("ij,ij->i", embedding, embedding)
    pivots: list[int] = []
    basis = np.zeros((embedding.shape[1],) * 2)  # an orthonormal basis of the pivot rows
    for rank in range(len(basis)):
        pivots.append(int(squared_norms.argmax()))
        residual = embedding[pivots[-1]]
        for _ in range(2):  # Gram-Schmidt needs a second pass to stay orthogonal
            residual = residual - (basis[:rank] @ residual) @ basis[:rank]
        basis[rank] = residual / (np.linalg.norm(residual) or 1)
        squared_norms -= (embedding @ basis[rank]) ** 2
    return pivots


def cluster_affinity_eigenvectors(
    problem: CutProblem, initial_groups: np.ndarray, log: SolverLog, count: int | None, threshold: float
) -> np.ndarray:
    """Cluster within each initial group. Several groups stop at `threshold`, because `count` is only their total."""
    if not initial_groups.any():
        return _extract_clusters(problem, log, count, threshold)
    labels = initial_groups.astype(np.int32)
    label_count = int(initial_groups.max()) + 1
    if count and label_count >= count:
        return labels
    for subproblem in problem.iter_subproblems(initial_groups):
        # The second eigenvalue is a lower bound for every cut, and is cheaper than clustering.
        if (
            subproblem.can_split()
            and not subproblem.is_uniform()
            and compute_laplacian_spectrum(subproblem.affinity, 1).values[0] <= threshold
        ):
            clusters = _extract_clusters(subproblem, log, None, threshold)
            labels[subproblem.node_to_global[clusters > 0]] = label_count + clusters[clusters > 0] - 1
            label_count += int(clusters.max())
    return labels


def _extract_clusters(problem: CutProblem, log: SolverLog, count: int | None, threshold: float) -> np.ndarray:
    """Extract one cluster per eigenvector, then solve again on the remaining nodes. The last ones get label 0."""
    labels = np.zeros(problem.node_to_global.max() + 1, np.int32)
    remaining = problem
    cluster_count = 0
    previous_count = -1
    while previous_count < cluster_count < (count or math.inf) - 1 and len(remaining) > 1:
        previous_count = cluster_count
        solved_nodes = remaining.node_to_global
        vectors = abs(_solve_affinity_vectors(remaining, log))
        for variants in zip(vectors.T, _diffuse_vectors(remaining, vectors, threshold).T, strict=True):
            is_unassigned = labels[solved_nodes] == 0
            if cluster_count + 1 == count or not is_unassigned[variants[0].argmax()]:
                continue
            cuts = [
                (cut, scores[is_unassigned])
                for scores in variants
                if (cut := _find_threshold_cut(remaining, scores[is_unassigned]))
            ]
            if not cuts:
                continue
            cut, scores = min(cuts, key=lambda pair: pair[0].value)
            if count or cut.value <= threshold:
                cluster_count += 1
                members = _find_innermost_cluster(remaining.extract_subproblem(cut.side), scores[cut.side], threshold)
                labels[members] = cluster_count
                remaining = remaining.extract_subproblem(labels[remaining.node_to_global] == 0)
    return labels[problem.node_to_global]


def _solve_affinity_vectors(problem: CutProblem, log: SolverLog) -> np.ndarray:
    spectrum = compute_affinity_spectrum(problem.affinity, _VECTORS_PER_SOLVE)
    return log.record_solve(spectrum, problem.node_to_global).vectors


def _find_threshold_cut(problem: CutProblem, scores: np.ndarray) -> Cut | None:
    side = problem.find_best_prefix(argsort_nonnegative(scores.astype(np.float32))[::-1])
    cut = None if side is None else problem.evaluate_cut(side)
    return None if cut is None or cut.is_flat else cut


def _find_innermost_cluster(cluster: CutProblem, scores: np.ndarray, threshold: float) -> np.ndarray:
    """Cut the cluster again while the Ncut is within `threshold`, because the best cut may include nearby clusters."""
    while (cut := _find_threshold_cut(cluster, scores)) and cut.value <= threshold:
        cluster = cluster.extract_subproblem(cut.side)
        scores = scores[cut.side]
    return cluster.node_to_global


def _diffuse_vectors(problem: CutProblem, vectors: np.ndarray, threshold: float) -> np.ndarray:
    """Diffuse each squared vector by a random walk that is absorbed at about the escape rate of a separable cluster."""
    graph = problem.affinity
    if not isinstance(graph, Graph):  # low-rank eigenvectors come from a dense solve, and are accurate everywhere
        return vectors
    mass = np.where(graph.degrees > 0, graph.degrees, 1)
    multigrid = Multigrid(Pencil(graph, mass, _DIFFUSION_DECAY * threshold * mass), 1)
    sources = np.pad(vectors**2, ((0, 0), (0, -vectors.shape[1] % _kernels.LAPLACIAN_LANE_COUNT)))
    scores = np.zeros(sources.shape)
    for _ in range(_DIFFUSION_CYCLES):
        scores = multigrid.run_cycle(0, np.ascontiguousarray(sources), scores)
    return scores[:, : vectors.shape[1]].clip(0)


def enforce_connectivity(problem: CutProblem, labels: np.ndarray, count: int | None) -> np.ndarray:
    """Convert clusters to segments that are connected, have at least `min_size`, and number at most `count`."""
    if problem.requires_connectivity:
        components = problem.adjacency.label_components(labels)
        graph = problem.adjacency.contract(components)
    else:
        components = np.unique(labels, return_inverse=True)[1]
        graph = problem.affinity.contract(components)
    pairs, weights = graph.list_edges()
    merge_order = np.argsort(-weights / graph.degrees[pairs].min(1), kind="stable")
    groups = merge_small_groups(graph.node_areas, pairs[merge_order], int(problem.min_size))
    if count:
        return _merge_to_count(graph.contract(groups), count)[groups][components]
    pairs, is_flat = problem.find_flat_boundaries(groups[components])
    return _kernels.union_pairs(groups.max() + 1, pairs[is_flat])[groups][components]


def _merge_to_count(graph: Graph, count: int) -> np.ndarray:
    """Merge the pair that reduces the k-way Ncut most, until `count` parts remain."""
    node_to_group = np.arange(len(graph))
    while len(graph) > count and len(graph.indices):
        pairs, weights = graph.list_edges()
        cuts = graph.external_degrees[pairs]
        volumes = graph.degrees[pairs]
        gains = (cuts / volumes).sum(1) - (cuts.sum(1) - 2 * weights) / volumes.sum(1)
        contraction = _kernels.union_pairs(len(graph), pairs[[gains.argmax()]])
        graph = graph.contract(contraction)
        node_to_group = contraction[node_to_group]
    return node_to_group
