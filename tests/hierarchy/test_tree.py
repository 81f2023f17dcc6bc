"""The public hierarchy, its cuts and the size limits."""

import numpy as np
import pytest
from helpers import (
    COLORS,
    add_noise,
    count_components,
    is_refinement,
    is_same_partition,
    load_sample,
)

import segtool
from segtool.measurement.metrics import score_regions


@pytest.mark.parametrize("zoom", [1, 3])
def test_hierarchy_cuts_match_results(zoom):
    image = load_sample("chelsea.png").repeat(zoom, 0).repeat(zoom, 1)
    result = segtool.mean_shift(image)
    tree = result.hierarchy
    nodes = np.arange(2 * tree.leaf_count - 1)
    assert (tree.parents[:-1] > nodes[:-1]).all()
    assert tree.parents[-1] == nodes[-1]
    assert (np.diff(tree.levels) >= 0).all()
    assert 0 == tree.levels[0] < tree.levels[-1] <= 1
    for level in (0.05, 0.3, tree.default_level):
        node_to_root = nodes.copy()
        for node in nodes[::-1]:
            node_to_root[node] = node_to_root[tree.parents[node]] if tree.levels[tree.parents[node]] < level else node
        assert is_same_partition(tree.cut(level=level), node_to_root[tree.leaves])
    assert np.array_equal(tree.cut(), result.labels)
    for segments in (7, tree.leaf_count + 500):
        assert np.array_equal(tree.cut(segments=segments), segtool.mean_shift(image, segments=segments).labels)
    assert is_refinement(tree.leaves, segtool.normalized_cut(image).labels)


def test_segmentation_is_nearly_mirror_invariant():
    images = [load_sample(name) for name in ("coffee.png", "chelsea.png", "rocket.jpg", "camera.png")]
    pairs = [(segtool.mean_shift(image[:, ::-1]).labels[:, ::-1], segtool.mean_shift(image).labels) for image in images]
    assert np.mean([score_regions(*pair).covering for pair in pairs]) > 0.98


@pytest.mark.parametrize(("method", "segment_count"), [("meanshift", 5000), ("ncut", 150), ("kmeans", 300)])
def test_segment_count_overrides_default_min_size(method, segment_count):
    result = segtool.segment(load_sample("coffee.png"), method, segments=segment_count)
    assert result.segment_count == segment_count
    assert not result.notices
    assert result.parameters["min_size"] <= result.segments[-1].pixels


def test_notice_names_option_that_limits_segment_count():
    image = load_sample("coffee.png")
    result = segtool.mean_shift(image, segments=3000, min_size=10)
    assert result.segment_count == 3000
    assert result.segments[-1].pixels >= 10
    assert "min_size=900" in segtool.mean_shift(image, segments=3000, min_size=900).notices[0]
    assert "max_size=900" in segtool.mean_shift(image, segments=30, max_size=900).notices[0]


def test_superpixels_are_connected_bounded_and_follow_edges():
    y, x = np.indices((240, 320))
    ground_truth = np.where(np.hypot(y - 100, x - 130) < 61, 2, y + 0.4 * x > 230)
    labels = segtool.mean_shift(add_noise(COLORS[ground_truth], 3), segments=200, max_size=800).labels
    assert labels.max() == 200
    assert np.bincount(labels.ravel()).max() <= 800
    assert all(count_components(labels == label) == 1 for label in range(1, 201))
    assert is_refinement(labels, ground_truth)
