"""The compiled kernels, compared with libraries and with simple reference implementations."""

import numpy as np
import pytest
from helpers import is_same_partition
from PIL import Image
from scipy import ndimage, sparse
from skimage import measure

import segtool
from segtool import _kernels
from segtool.hierarchy.features import EdgeFeatures, build_region_graph, list_feature_names
from segtool.hierarchy.superpixels import MergeThresholds, PixelGroups
from segtool.image.filters import compute_block_maxima, compute_block_means, gaussian_blur
from segtool.image.labels import LabelMap, sum_by_label
from segtool.image.raster import Raster
from segtool.models.tree_ensemble import TreeEnsemble
from segtool.options import MeanShiftOptions
from segtool.scenes.calibration import Tuning, calibrate_image
from segtool.scenes.hierarchies import build_contour_graph
from segtool.scenes.objects import ObjectsScene

# Widths on both sides of the block sizes of the vectorized loops.
SHAPES = [(1, 1), (1, 40), (37, 1), (5, 16), (6, 17), (20, 33), (9, 64), (31, 131)]
parametrize_shape = pytest.mark.parametrize("shape", SHAPES, ids=str)


def make_random_image(shape, seed=0):
    return np.random.default_rng(seed).uniform(0, 100, shape).astype(np.float32)


def make_labels(shape, label_count, seed=0):
    """Return labels in [-1, label_count), with both long and short runs."""
    field = ndimage.gaussian_filter(make_random_image(shape, seed), (2, 9)) * 0.4
    return (field.astype(np.int32) + (make_random_image(shape, seed + 1) < 3)) % (label_count + 1) - 1


def label_components(node_count, sources, targets):
    adjacency = sparse.coo_array((np.ones(len(sources)), (sources, targets)), (node_count, node_count))
    return sparse.csgraph.connected_components(adjacency, directed=False)[1]


@parametrize_shape
@pytest.mark.parametrize("sigma", [0.5, 2, 6])
def test_blur_matches_scipy(shape, sigma):
    image, radius = make_random_image(shape), int(2.5 * sigma + 0.3)
    expected = ndimage.gaussian_filter(image, sigma, radius=radius)
    # The kernel reflects only once, so it differs from SciPy when the radius exceeds the image size.
    tolerance = 1e-3 if all(side > radius or side == 1 for side in shape) else 3
    assert np.allclose(gaussian_blur(image, sigma), expected, atol=tolerance)


@parametrize_shape
@pytest.mark.parametrize("block_size", [1, 2, 5])
def test_block_resampling_matches_libraries(shape, block_size):
    image = make_random_image(shape)
    means = compute_block_means(image, block_size)
    assert np.allclose(means, Image.fromarray(image).reduce(block_size), atol=1e-3)
    assert np.array_equal(compute_block_maxima(image, block_size), measure.block_reduce(image, block_size, np.max))
    upsampled = np.empty_like(image)
    _kernels.upsample_bilinear(means, block_size, upsampled)
    coordinates = (np.indices(shape) + 0.5) / block_size - 0.5
    assert np.allclose(upsampled, ndimage.map_coordinates(means, coordinates, order=1, mode="nearest"), atol=1e-2)


@parametrize_shape
def test_label_measurements_match_masks(shape):
    labels, other_labels = LabelMap(make_labels(shape, 4), 4), make_labels(shape, 3, seed=5) + 1
    masks = labels.labels == np.arange(4)[:, None, None]
    assert np.array_equal(labels.measure_areas(), masks.sum((1, 2)))
    intensities = make_random_image((*shape, 1)).astype(np.uint8)
    assert np.array_equal(sum_by_label(*labels, intensities)[:, 0], (masks * intensities[..., 0]).sum((1, 2)))
    coarse_labels = other_labels[::3, ::3].copy()
    upsampled = coarse_labels.repeat(3, 0).repeat(3, 1)[: shape[0], : shape[1]]
    expected_overlaps = [np.bincount(upsampled[mask], minlength=1).max() for mask in masks]
    assert np.array_equal(labels.find_dominant_labels(coarse_labels, 3)[1], expected_overlaps)


def test_find_dominant_labels_ignores_masked_pixels():
    labels = LabelMap(np.array([[0, 0, 0, 0, 1, 1, 1, 1]], np.int32), 2)
    other_labels = np.array([[-1, -1, -1, 2, 5, 5, 5, -1]], np.int32)
    dominant_labels, overlaps = labels.find_dominant_labels(other_labels)
    assert dominant_labels.tolist() == [2, 5]
    assert overlaps.tolist() == [1, 3]


@parametrize_shape
def test_watershed_basins_follow_steepest_ascent(shape):
    elevation, mask = (make_random_image(shape) // 20), make_labels(shape, 2) >= 0  # quantized, to create plateaus
    pixels, successors = np.flatnonzero(mask), []
    for position in np.argwhere(mask):
        offsets = [offset for offset in np.argwhere(np.ones((3, 3))) - 1 if offset.any()]
        neighbors = [
            position + offset
            for offset in offsets
            if (position + offset >= 0).all() and (position + offset < shape).all()
        ]
        slopes = {
            (*neighbor,): (elevation[*neighbor] - elevation[*position]) / np.hypot(*neighbor - position)
            for neighbor in neighbors
        }
        candidates = [neighbor for neighbor, slope in slopes.items() if mask[neighbor] and slope >= 0]
        successors.append(np.ravel_multi_index(max(candidates, key=slopes.get, default=position), shape))
    expected = (label_components(mask.size, pixels, np.array(successors, int)).reshape(shape) + 1) * mask
    basins = _kernels.label_watershed_basins(elevation, mask.view(np.uint8))
    assert is_same_partition(basins, expected)
    assert np.array_equal(basins > 0, mask)


@parametrize_shape
@pytest.mark.parametrize("channel_count", [1, 3, 4])
def test_superpixel_merging_matches_reference(shape, channel_count):
    channels = make_random_image((channel_count, *shape))
    partition = make_labels(shape, 2)
    thresholds_by_weight = MergeThresholds((2, 6), (np.inf, 40, 5))
    pixel_indices = np.arange(partition.size).reshape(shape)
    colors = channels.reshape(channel_count, -1).T
    edges = np.concatenate(
        [np.stack([grid[1:], grid[:-1]], -1).reshape(-1, 2) for grid in (pixel_indices, pixel_indices.T)]
    )
    edges = edges[(np.ptp(partition.take(edges), axis=1) == 0) & (partition.take(edges[:, 0]) >= 0)]
    pixel_to_region = pixel_indices.ravel()
    while True:
        sizes = np.bincount(pixel_to_region)
        means = np.array([np.bincount(pixel_to_region, channel) for channel in colors.T]).T / sizes[:, None]
        nearest = {}
        for first, second in pixel_to_region[np.concatenate([edges, edges[:, ::-1]])].tolist():
            candidate = np.linalg.norm(means[first] - means[second]), second
            if (
                first != second
                and candidate[0]
                <= thresholds_by_weight.distances[
                    np.searchsorted(thresholds_by_weight.min_weights, sizes[first], "right")
                ]
            ):
                nearest[first] = min(nearest.get(first, candidate), candidate)
        if not nearest:
            break
        pixel_to_region = label_components(len(sizes), list(nearest), [second for _, second in nearest.values()])[
            pixel_to_region
        ]
    regions = PixelGroups.from_image(
        channels, np.ones(partition.size, "f"), partition, np.empty((0, 2), np.int32), thresholds_by_weight
    )
    assert is_same_partition(regions.pixel_to_region + 1, (pixel_to_region + 1) * (partition.ravel() >= 0))


@pytest.mark.parametrize("leaf_count", [2, 7, _kernels.MAX_LEAF_COUNT])
def test_tree_ensemble_matches_traversal(leaf_count):
    rng, ensemble = np.random.default_rng(leaf_count), TreeEnsemble.create_empty(40, leaf_count)
    ensemble.split_leaves[:20] = rng.integers(0, np.arange(1, leaf_count), (20, leaf_count - 1))
    ensemble.split_leaves[20:39] = rng.integers(-1, leaf_count, (19, leaf_count - 1))  # includes unreachable splits
    ensemble.split_leaves[39] = range(leaf_count - 1)  # a chain, whose last leaf takes the highest bit
    ensemble.split_features[:] = rng.integers(0, 5, ensemble.split_features.shape)
    ensemble.leaf_values[:] = rng.normal(size=ensemble.leaf_values.shape)
    ensemble.thresholds[:] = rng.normal(size=ensemble.thresholds.shape)
    samples = np.vstack([rng.normal(size=(70, 5)), np.full(5, 9), np.full(5, np.nan)]).astype(np.float32)
    expected = np.zeros(len(samples))
    for split_to_leaf, features, thresholds, values in zip(
        ensemble.split_leaves, ensemble.split_features, ensemble.thresholds, ensemble.leaf_values, strict=True
    ):
        sample_to_leaf = np.zeros(len(samples), int)
        for split, leaf in enumerate(split_to_leaf):
            sample_to_leaf[(sample_to_leaf == leaf) & (samples[:, features[split]] > thresholds[split])] = split + 1
        expected += values[sample_to_leaf]
    assert np.allclose(ensemble.predict(samples), expected, atol=1e-4)


def make_disc_image(diameter=14, first_intensity=110):
    """Return an image of 3 x 3 bright discs on a background of 20, and its mask. The first disc is dimmer."""
    y, x = np.indices((12 * diameter, 12 * diameter))
    is_disc = np.hypot(y % (4 * diameter) - 2 * diameter, x % (4 * diameter) - 2 * diameter) < diameter / 2
    intensities = np.where(is_disc, np.where(np.maximum(x, y) < 4 * diameter, first_intensity, 200), 20)
    noise = np.random.default_rng(0).normal(0, 1.5, intensities.shape)
    return (intensities + noise).astype(np.uint8)[..., None], is_disc


def test_contour_features_match_two_region_graph():
    pixels, is_disc = make_disc_image()
    calibrated = calibrate_image(Raster(pixels), ObjectsScene(), MeanShiftOptions()).image
    halves = np.indices(is_disc.shape)[1] % 56 < 28
    superpixels = LabelMap((is_disc * 2 + halves).astype(np.int32), 4)
    contour_graph, enclosed_groups = build_contour_graph(
        build_region_graph(calibrated, superpixels), np.array([0, 0, 1, 1])
    )
    expected = EdgeFeatures(calibrated).compute_rows(
        build_region_graph(calibrated, LabelMap(is_disc.astype(np.int32), 2)), np.arange(1), False
    )
    assert enclosed_groups.tolist() == [0, 1]
    actual = EdgeFeatures(calibrated).compute_rows(contour_graph, enclosed_groups[:1], False)
    assert dict(zip(list_feature_names(), actual[0], strict=True)) == pytest.approx(
        dict(zip(list_feature_names(), expected[0], strict=True)), rel=2e-3, abs=2e-3
    )


def test_flat_background_excludes_dim_object():
    pixels, is_disc = make_disc_image(first_intensity=50)
    is_flat_background = calibrate_image(Raster(pixels), ObjectsScene(), MeanShiftOptions()).image.is_flat_background
    assert is_flat_background.mean() > 0.8
    assert not is_flat_background[is_disc].any()
    assert segtool.mean_shift(pixels, scene="objects").segment_count == 9


def test_tuned_scene_has_no_flat_background_mask():
    raster, options = Raster(make_disc_image(36)[0]), MeanShiftOptions(object_size=36)
    built_in, tuned = (calibrate_image(raster, ObjectsScene(), options, tuning).image for tuning in (None, Tuning(36)))
    assert built_in.is_flat_background.any()
    assert tuned.is_flat_background is None
