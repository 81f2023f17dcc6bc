import numpy as np
import pytest
from helpers import is_same_partition
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from segtool.cluster.kdtree import KDTree


@pytest.mark.parametrize("seed", range(12))
def test_kdtree_queries_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    point_count = rng.choice([1, 2, 63, 65, 700])
    dimension_count = rng.integers(1, 6)
    points = rng.normal(size=(point_count, dimension_count)).round(1)
    weights = rng.random(point_count)
    centers = rng.normal(size=(40, dimension_count))
    distances = np.linalg.norm(centers[:, None] - points, axis=2)
    tree = KDTree(points, weights)
    assert np.allclose(tree.sum_weights_within(centers, 1.2), (distances <= 1.2) @ weights)
    assert np.allclose(tree.sum_weights_within(centers, 3, 5), np.minimum((distances <= 3) @ weights, 5))
    assert np.allclose(distances[np.arange(40), tree.find_nearest(centers)], distances.min(1))


@pytest.mark.parametrize("radius", [0.05, 0.15, 0.4, 10])
@pytest.mark.parametrize("point_count", [1, 65, 1500])
def test_radius_search_components_match_scipy(point_count, radius):
    points = np.random.default_rng(point_count).normal(size=(point_count, 2))
    _, components = connected_components(cdist(points, points) <= radius)
    assert is_same_partition(KDTree(points).create_search(radius).label_components(points), components)
