import numpy as np
import pytest
from helpers import is_same_partition, load_sample
from scipy.spatial import KDTree
from sklearn.cluster import DBSCAN

import segtool
from segtool.methods import dbscan


@pytest.mark.parametrize(("eps", "min_samples"), [(4, 25), (2.5, 8)])
def test_dbscan_matches_scikit_learn(eps, min_samples):
    image = load_sample("coffee.png")[::5, ::5]
    reference = DBSCAN(eps=eps, min_samples=min_samples).fit(image.reshape(-1, 3))
    result = segtool.segment(image, "dbscan", eps=eps, min_samples=min_samples, color_space="rgb", min_size=1)
    labels = result.labels.ravel()
    cores = reference.core_sample_indices_
    assert result.segment_count > 2
    assert is_same_partition(labels[cores], reference.labels_[cores])
    assert np.array_equal(labels == 0, reference.labels_ < 0)
    assert (result.details["outlier_pixels"], result.details["masked_pixels"]) == ((labels == 0).sum(), 0)


def test_dbscan_matches_scikit_learn_on_five_bands():
    image = np.dstack([load_sample("coffee.png")[::5, ::5], load_sample("coffee.png")[1::5, 1::5, :2]])
    reference = DBSCAN(eps=5, min_samples=8).fit(image.reshape(-1, 5))  # many pairs are exactly 5 apart
    labels = segtool.segment(image, "dbscan", eps=5, min_samples=8, color_space="rgb", min_size=1).labels.ravel()
    cores = reference.core_sample_indices_
    assert is_same_partition(labels[cores], reference.labels_[cores])
    assert np.array_equal(labels == 0, reference.labels_ < 0)


@pytest.mark.parametrize("probe_quantile", [0.25, 0.01], ids=["sufficient cap", "cap too low"])
def test_dbscan_default_min_samples_is_20th_percentile(monkeypatch, probe_quantile):
    monkeypatch.setattr(dbscan, "_PROBE_QUANTILE", probe_quantile)
    image = load_sample("coffee.png")[::3, ::3]
    pixels = image.reshape(-1, 3)
    counts = np.sort(KDTree(pixels).query_ball_point(pixels, 5.5, return_length=True))
    min_samples = segtool.segment(image, "dbscan", eps=5.5, color_space="rgb").parameters["min_samples"]
    assert min_samples == counts[len(counts) // 5 - 1]
    assert min_samples < 0.003 * len(counts)
