from itertools import product

import numpy as np
import pytest
import scipy.linalg
from reference_graphs import compute_reference_ncut

from segtool.graph.csr import Graph
from segtool.graph.cut_problem import CutProblem
from segtool.graph.eigensolver import SolverLog
from segtool.graph.min_cut import find_minimum_cut
from segtool.graph.normalized_cut import find_normalized_cut


def build_problem(weights):
    pairs = np.argwhere(np.triu(weights))
    graph = Graph.from_pairs(pairs, weights[tuple(pairs.T)], np.zeros(len(weights)), np.ones(len(weights)))
    return CutProblem(graph, graph, np.arange(len(weights)), 1, is_pixel_graph=False)


def list_bipartitions(count):
    return [np.array([True, *rest]) for rest in product([False, True], repeat=count - 1) if not all(rest)]


@pytest.mark.parametrize("seed", range(10))
def test_two_way_cuts_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(9) < rng.integers(2, 5)
    weights = np.triu(rng.uniform(0.5, 1, (9, 9)) * np.where(groups == groups[:, None], 1, 0.05), 1)
    weights += weights.T
    cut = find_normalized_cut(build_problem(weights), SolverLog())
    assert cut.value == pytest.approx(
        min(compute_reference_ncut(weights, side) for side in list_bipartitions(9)), rel=1e-5
    )

    weights = np.triu(rng.random((9, 9)) ** 6, 1)
    weights += weights.T
    min_weight = min(weights[side][:, ~side].sum() for side in list_bipartitions(9))
    assert find_minimum_cut(build_problem(weights)).value == pytest.approx(min_weight, rel=1e-5)


def test_find_normalized_cut_selects_best_eigenvector():
    rng = np.random.default_rng(0)
    gains = []
    for _ in range(12):
        weights = np.triu(rng.uniform(0.1, 1, (14, 14)) ** 4, 1)
        weights += weights.T
        degrees = np.diag(weights.sum(1))
        values, vectors = scipy.linalg.eigh(degrees - weights, degrees, subset_by_index=(1, 6))
        min_values = [
            min(compute_reference_ncut(weights, vector > threshold) for threshold in np.sort(vector)[:-1])
            for vector in vectors.T
        ]
        cut = find_normalized_cut(build_problem(weights), SolverLog())
        assert cut.value == pytest.approx(min(min_values), rel=1e-5)
        assert cut.eigenvalue == pytest.approx(values[0])
        gains.append(min_values[0] / cut.value)
    assert max(gains) > 1.01
