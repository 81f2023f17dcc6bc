"""Agglomerative merging, compared with a reference implementation."""

from functools import partial
from itertools import count

import numpy as np
import pytest
from helpers import (
    COLORS,
    add_noise,
    load_sample,
    make_rectangle_labels,
)

from segtool import _kernels
from segtool.hierarchy import agglomeration
from segtool.hierarchy.build import oversegment
from segtool.hierarchy.features import EdgeFeatures, build_region_graph, list_feature_names
from segtool.image.labels import LabelMap
from segtool.image.raster import Raster
from segtool.options import MeanShiftOptions
from segtool.scenes.calibration import calibrate_image
from segtool.scenes.photo import PhotoScene
from segtool.scenes.scene import load_scene


def oversegment_pixels(pixels, valid=None):
    image = calibrate_image(Raster(np.ascontiguousarray(pixels), valid), PhotoScene(), MeanShiftOptions()).image
    return oversegment(image, image.channels, MeanShiftOptions())


def compute_features_by_pair(image, graph):
    rows = EdgeFeatures(image).compute_rows(graph, np.arange(graph.boundary_count))
    return {tuple(sorted(pair)): row for pair, row in zip(graph.pairs.tolist(), rows, strict=True)}


def agglomerate_reference(labels, compute_reference_cost):
    """Merge by the rules of agglomeration.py, computing every cost from the pixels. Return the merge altitudes."""
    labels = labels.copy()
    altitudes = {}
    merge_altitudes = {}
    for round_index in count():
        sides = [np.stack([array[1:], array[:-1]], -1).reshape(-1, 2) for array in (labels, labels.T)]
        pairs = {(max(pair), min(pair)) for pair in np.concatenate(sides).tolist() if pair[0] != pair[1]}
        if not pairs:
            return merge_altitudes
        areas = np.bincount(labels.ravel())
        previous_labels = labels.copy()
        absorbed_areas = {}
        for edge_cost, *pair in sorted(
            (compute_reference_cost(previous_labels == first, previous_labels == second), first, second)
            for first, second in pairs
        ):
            small, large = sorted(pair, key=areas.__getitem__)
            if edge_cost >= agglomeration.FIRST_THRESHOLD + round_index * agglomeration.THRESHOLD_STEP:
                break
            if small in absorbed_areas or not (labels == small).any() or not (labels == large).any():
                continue
            if (
                large in absorbed_areas
                and absorbed_areas[large] + areas[small] > agglomeration.MAX_GROWTH_FRACTION * areas[large]
            ):
                continue
            absorbed_areas[large] = absorbed_areas.get(large, 0) + areas[small]
            labels[labels == small] = large
            merge_altitudes[small] = altitudes[large] = max(
                edge_cost, altitudes.get(small, -np.inf), altitudes.get(large, -np.inf)
            )


@pytest.mark.parametrize("seed", range(6))
def test_agglomerate_matches_reference(seed, monkeypatch):
    monkeypatch.setattr(agglomeration, "LOOK_AHEAD", np.inf)
    rng = np.random.default_rng(seed)
    image = oversegment_pixels(add_noise(COLORS[make_rectangle_labels(30, 40)], 25, seed)).image
    labels = np.argmin(
        [np.hypot(*(np.indices((30, 40)) - center[:, None, None])) for center in rng.uniform(0, 36, (14, 2))], 0
    )
    labels = np.unique(labels, return_inverse=True)[1].reshape(30, 40).astype(np.int32)

    def compute_reference_cost(first, second):
        contrast = np.linalg.norm(image.channels[:, first].mean(1) - image.channels[:, second].mean(1))
        length = sum(
            (a[1:] & b[:-1]).sum()
            for a, b in ((first, second), (second, first), (first.T, second.T), (second.T, first.T))
        )
        return np.log(contrast * min(first.sum(), second.sum()) / length) - 7

    def compute_costs(graph, edges):
        features = dict(zip(list_feature_names(), EdgeFeatures(image).compute_rows(graph, edges).T, strict=True))
        return (
            np.log(features["color contrast"] * features["first area"] / features["boundary length"] * image.scale) - 7
        )

    merges = agglomeration.agglomerate_inplace(
        build_region_graph(image, LabelMap(labels, labels.max() + 1)), compute_costs
    )
    expected = agglomerate_reference(labels, compute_reference_cost)
    assert len(merges.levels) == labels.max()
    assert np.allclose(np.log(merges.levels / (1 - merges.levels)), sorted(expected.values()), atol=1e-3)


def test_merged_graph_features_match_rebuilt_graph():
    valid = np.random.default_rng(0).random((100, 150)) < 0.97
    oversegmentation = oversegment_pixels(load_sample("coffee.png")[::4, ::4] * valid[..., None], valid)
    image = oversegmentation.image
    graph = oversegmentation.graph.copy()
    superpixel_to_region = np.arange(oversegmentation.superpixels.count)
    edge_counts = []

    def check_features(merged_pairs):
        for destination, source in merged_pairs:
            superpixel_to_region[superpixel_to_region == source] = destination
        rebuilt = build_region_graph(
            image,
            LabelMap(oversegmentation.superpixels.relabel(superpixel_to_region).labels, len(superpixel_to_region)),
        )
        merged, expected = compute_features_by_pair(image, graph), compute_features_by_pair(image, rebuilt)
        assert merged.keys() == expected.keys()
        areas = graph.get_areas()
        for pair in (pair for pair in merged if areas[pair[0]] != areas[pair[1]]):
            assert np.allclose(merged[pair], expected[pair], rtol=2e-3, atol=2e-3)
        edge_counts.append(len(merged))

    agglomeration.agglomerate_inplace(
        graph, partial(EdgeFeatures(image).predict, load_scene("photo").merge_cost), check_features
    )
    assert len(edge_counts) > 10
    assert edge_counts[0] > 100


def test_look_ahead_skips_evaluations_without_stale_merges(monkeypatch):
    oversegmentation = oversegment_pixels(load_sample("coffee.png")[::3, ::3])
    predict_costs = partial(EdgeFeatures(oversegmentation.image).predict, load_scene("photo").merge_cost)

    def count_evaluations():
        graph, counts = oversegmentation.graph.copy(), []

        def compute_costs(graph, edges):
            counts.append(len(edges))
            return predict_costs(graph, edges)

        def select_merges(graph, threshold, *arguments, original=_kernels.select_merges_inplace):
            assert not len(graph.find_stale_boundaries(threshold))
            return original(graph, threshold, *arguments)

        with monkeypatch.context() as patch:
            patch.setattr(_kernels, "select_merges_inplace", select_merges)
            assert (
                len(agglomeration.agglomerate_inplace(graph, compute_costs).levels)
                == oversegmentation.superpixels.count - 1
            )
        return sum(counts)

    lazy_count = count_evaluations()
    monkeypatch.setattr(agglomeration, "LOOK_AHEAD", np.inf)
    assert lazy_count < 0.9 * count_evaluations()
