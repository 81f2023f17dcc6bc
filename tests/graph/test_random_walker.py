import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from segtool import _kernels
from segtool.graph import random_walker
from segtool.graph.csr import Graph


def make_random_graph(rng, count):
    chain = np.column_stack([np.arange(count - 1), np.arange(1, count)])
    pairs = np.unique(np.sort(np.vstack([chain, rng.integers(0, count, (count, 2))])), axis=0)
    pairs = pairs[pairs[:, 0] < pairs[:, 1]]
    graph = Graph.from_pairs(pairs, np.exp(-8 * rng.random(len(pairs))), np.zeros(count), np.ones(count))
    return graph, sparse.csr_array((graph.data, graph.indices, graph.indptr)).toarray().astype(float)


@pytest.mark.parametrize("count", [20, 700])  # solved densely, and by multigrid
def test_random_walker_matches_dense_solve(count):
    rng = np.random.default_rng(count)
    graph, weights = make_random_graph(rng, count)
    seed_classes = np.full(count, -1)
    priors = 1e-4 * rng.random((count, 6))
    seed_classes[:12] = np.arange(12) % 6
    system = np.diag(weights.sum(1) + priors.sum(1)) - weights
    probabilities = np.linalg.solve(system[12:, 12:], weights[12:, :12] @ np.eye(6)[seed_classes[:12]] + priors[12:])
    classes = random_walker.solve_random_walker(graph, seed_classes, priors).node_to_class
    assert np.array_equal(classes[:12], seed_classes[:12])
    assert (probabilities.max(1) - probabilities[np.arange(count - 12), classes[12:]]).max() < 5e-3


def test_random_walker_uses_priors_for_unseeded_components():
    count = 6000  # a dense solve of them would take minutes
    pairs = np.arange(count).reshape(-1, 2)
    graph = Graph.from_pairs(pairs, np.ones(len(pairs)), np.zeros(count), np.ones(count))
    seed_classes = np.full(count, -1)
    priors = 1e-3 * np.random.default_rng(0).random((count, 2))
    seed_classes[:2] = 0, 1
    sums = priors[pairs].sum(1).repeat(2, axis=0)
    is_unambiguous = (abs(sums[:, 0] - sums[:, 1]) > 2e-5) & (seed_classes < 0)
    assert np.array_equal(
        random_walker.solve_random_walker(graph, seed_classes, priors).node_to_class[is_unambiguous],
        sums.argmax(1)[is_unambiguous],
    )


def test_geodesic_distances_match_dijkstra():
    rng = np.random.default_rng(0)
    graph, weights = make_random_graph(rng, 200)
    distances = np.where(np.arange(200) == 77, 0, np.inf).astype(np.float32)
    _kernels.relax_graph_distances_inplace(*graph.csr_arrays, distances)
    assert np.allclose(distances, dijkstra(weights, indices=77), rtol=1e-5)

    pixels = rng.integers(0, 9, (9, 11, 2), np.uint8)
    is_inside = rng.random((9, 11)) > 0.2
    positions = np.argwhere(is_inside)
    colors = pixels[is_inside].astype(float)
    lengths = np.linalg.norm(positions[:, None] - positions, axis=2)
    edge_costs = (lengths + (np.square(colors[:, None] - colors).sum(2) / 20) ** 2) * (lengths < 2)
    distances = np.full(is_inside.shape, np.inf, np.float32)
    distances[tuple(positions[40])] = 0
    _kernels.relax_pixel_distances_inplace(pixels, is_inside.view(np.uint8), 20, distances, 30)
    assert np.allclose(distances[is_inside], dijkstra(edge_costs, indices=40), rtol=1e-5)
