"""The edge features of the region adjacency graph."""

import numpy as np
import pytest
from helpers import (
    load_sample,
)
from skimage import measure

from segtool.hierarchy.build import oversegment
from segtool.hierarchy.features import FEATURE_MAP_NAMES, EdgeFeatures, build_region_graph, list_feature_names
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


def test_edge_features_match_definitions():
    image = oversegment_pixels(load_sample("chelsea.png")[:90, :120]).image
    y, x = np.indices((90, 120))
    mask = np.hypot((y - 40) / 12, (x - y - 20) / 30) < 1
    row = compute_features_by_pair(image, build_region_graph(image, LabelMap(mask.astype(np.int32), 2)))[0, 1]
    features = dict(zip(list_feature_names(), row, strict=True))
    (shape,), lightness = measure.regionprops(mask.astype(int)), image.channels[0]
    crossings = [
        (array[1:][edge], array[:-1][edge])
        for array, edge in ((lightness, np.diff(mask, axis=0)), (lightness.T, np.diff(mask).T))
    ]
    first_side, second_side = np.concatenate(crossings, axis=1)
    expected = {
        "first area": shape.area / image.scale**2,
        "first elongation": (shape.axis_major_length / shape.axis_minor_length) ** 2,
        "first ellipse fill": 1,
        "boundary length": len(first_side) / image.scale,
        "boundary fraction of first": 1,
        "second image border fraction": 420 / (420 + len(first_side)),  # the image's perimeter is 420 pixels
        "first lightness": lightness[mask].mean(),
        "second std of lightness": lightness[~mask].std(),
        "boundary lightness": (first_side + second_side).mean() / 2,
        "color contrast": np.linalg.norm(image.channels[:, mask].mean(1) - image.channels[:, ~mask].mean(1)),
    }
    assert {name: features[name] for name in expected} == pytest.approx(expected, rel=0.02)
    assert len(set(list_feature_names())) == len(list_feature_names())
    assert len(FEATURE_MAP_NAMES) == 16


def test_edge_features_are_independent_of_chunk_size(monkeypatch):
    oversegmentation = oversegment_pixels(load_sample("coffee.png")[:, :200])
    expected = compute_features_by_pair(oversegmentation.image, oversegmentation.graph)
    monkeypatch.setattr("segtool.hierarchy.features._CHUNK_PIXELS", 1)
    monkeypatch.setattr("segtool.hierarchy.features._MIN_CHUNK_MARGINS", 1)
    chunked = compute_features_by_pair(
        oversegmentation.image, build_region_graph(oversegmentation.image, oversegmentation.superpixels)
    )
    assert np.array_equal(list(expected.values()), list(chunked.values()))


def test_edge_features_predict_matches_tree_traversal():
    oversegmentation, ensemble = oversegment_pixels(load_sample("coffee.png")[::4, ::4]), load_scene("photo").merge_cost
    features, edges = EdgeFeatures(oversegmentation.image), np.arange(45)

    def traverse_tree(tree, row):
        leaf = 0
        for split, split_leaf in enumerate(ensemble.split_leaves[tree]):
            if split_leaf == leaf and row[ensemble.split_features[tree, split]] > ensemble.thresholds[tree, split]:
                leaf = split + 1
        return ensemble.leaf_values[tree, leaf]

    expected = [
        sum(traverse_tree(tree, row) for tree in range(len(ensemble.leaf_values)))
        for row in features.compute_rows(oversegmentation.graph, edges)
    ]
    assert np.allclose(features.predict(ensemble, oversegmentation.graph, edges), expected, atol=1e-4)


def test_edge_features_of_equal_areas_are_independent_of_region_indices():
    image = oversegment_pixels(load_sample("chelsea.png")[:40, :60]).image
    labels = (np.indices((40, 60))[0] >= 20).astype(np.int32)
    expected = compute_features_by_pair(image, build_region_graph(image, LabelMap(labels, 2)))[0, 1]
    swapped = compute_features_by_pair(image, build_region_graph(image, LabelMap(1 - labels, 2)))[0, 1]
    assert np.array_equal(swapped, expected)
