import numpy as np
from helpers import COLORS, add_noise, is_same_partition, make_rectangle_labels

import segtool
from segtool.graph import affinity, nystrom


def test_ncut_nystrom_approximates_full_graph(monkeypatch):
    image = add_noise(COLORS[make_rectangle_labels(30, 40)], 4)
    options = {"graph": "full", "partition": "kway", "segments": 4}
    exact = segtool.normalized_cut(image, **options)
    monkeypatch.setattr(affinity, "MAX_EXACT_FULL_NODE_COUNT", 100)
    sampled = segtool.normalized_cut(image, **options)
    assert (exact.details["graph"]["method"], sampled.details["graph"]["method"]) == ("exact", "nystrom")
    assert is_same_partition(sampled.labels, make_rectangle_labels(30, 40))
    assert np.allclose(sampled.details["eigenvalues"], exact.details["eigenvalues"], rtol=0.05)


def test_nystrom_graph_cuts_match_dense_matrix():
    rng = np.random.default_rng(0)
    factors = rng.random((30, 5), np.float32)
    order = rng.permutation(30)
    graph = nystrom.NystromGraph(factors)
    weights = factors.astype(float) @ factors.T
    assert np.allclose(graph.compute_prefix_cuts(order), [weights[order[:n]][:, order[n:]].sum() for n in range(1, 30)])
    assert np.allclose(graph.contract(order % 3).degrees, np.bincount(order % 3, weights.sum(1)))
