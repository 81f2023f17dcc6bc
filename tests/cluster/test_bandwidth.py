import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import segtool

# The point counts, centers and standard deviations of Gaussian clusters.
MIXTURES = {
    "few points": ([10, 10], [[2], [6]], 0.3),
    "one cluster": (500, [[0, 0]], 1),
    "grid": (1600, [[8 * x, 8 * y] for x in range(4) for y in range(4)], 1),
    "two scales": (600, [[0, 0], [7, 0], [100, 0]], 1),
    "unequal sizes": ([2000, 200, 60], [[0, 0], [10, 0], [0, 10]], [1.5, 0.5, 0.7]),
    "50 dimensions": (400, 10 * np.eye(4, 50), 1),
}


@pytest.mark.parametrize("kernel", ["gaussian", "flat"])
@pytest.mark.parametrize(("counts", "centers", "deviations"), MIXTURES.values(), ids=MIXTURES)
def test_automatic_bandwidth_recovers_mixture(counts, centers, deviations, kernel):
    points, ground_truth = make_blobs(counts, centers=np.array(centers), cluster_std=deviations, random_state=11)
    assert adjusted_rand_score(ground_truth, segtool.find_modes(points, kernel=kernel).labels) > 0.98


def test_automatic_bandwidth_ignores_rounding():
    points, _ = make_blobs(3000, centers=[[0], [30]], cluster_std=4, random_state=11)
    assert len(segtool.find_modes(points.round()).modes) == 2


def test_automatic_bandwidth_ignores_outlier():
    points, _ = make_blobs(400, centers=[[0, 0], [9, 0]], random_state=11)
    assert segtool.find_modes(np.vstack([points, (1e6, 1e6)])).support.tolist() == [200, 200, 1]


def test_automatic_bandwidth_scales_with_units():
    points, _ = make_blobs(300, centers=[[0, 0], [9, 0]], random_state=11)
    assert segtool.find_modes(1e-9 * points + 1).bandwidth == pytest.approx(1e-9 * segtool.find_modes(points).bandwidth)
