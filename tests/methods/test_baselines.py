import numpy as np
import pytest
from helpers import add_noise, is_same_partition, load_sample, make_rectangle_labels

import segtool


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("kmeans", {"segments": 4}),
        ("dbscan", {"eps": 6}),
        ("meanshift", {"features": "color"}),
        ("meanshift", {"no_merge": True, "bandwidth": 6, "min_size": 20}),
    ],
)
def test_color_clustering_separates_hyperspectral_regions(method, options):
    spectra = np.random.default_rng(0).integers(30, 225, (4, 60))
    result = segtool.segment(
        add_noise(spectra[make_rectangle_labels()], 3), method, axes="yxc", color_space="lab", **options
    )
    assert is_same_partition(result.labels, make_rectangle_labels())
    if method == "meanshift":
        features = np.array(result.segments[0].mode["features"]) / (100 * np.sqrt(3 / 60)) * 255
        assert abs(features - spectra[3]).max() < 6


@pytest.mark.parametrize("method", ["kmeans", "dbscan", "felzenszwalb"])
def test_baseline_defaults_give_plausible_segments_on_photograph(method):
    result = segtool.segment(load_sample("coffee.png"), method)
    assert 2 < result.segment_count < 400
    assert (result.labels > 0).mean() > 0.7
