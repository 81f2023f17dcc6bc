"""Mean shift segmentation through the Python API."""

from itertools import pairwise

import numpy as np
import pytest
from helpers import COLORS, add_noise, is_refinement, is_same_partition, load_sample, make_rectangle_labels
from scipy import ndimage
from shapes import make_disc_image

import segtool
from segtool.hierarchy import mean_shift_filter
from segtool.measurement.metrics import score_regions


def test_mean_shift_counts_unconverged_pixels(monkeypatch):
    image = add_noise(COLORS[make_rectangle_labels()], 10)
    assert segtool.mean_shift(image, kernel="flat", exact=True).details["convergence"]["unconverged_pixels"] == 0
    monkeypatch.setattr(mean_shift_filter, "MAX_PIXEL_ITERATIONS", 1)
    assert segtool.mean_shift(image, kernel="flat", exact=True).details["convergence"]["unconverged_pixels"] > 2000


@pytest.mark.parametrize("kernel", ["gaussian", "flat"])
@pytest.mark.parametrize("features", ["joint", "color"])
def test_unmerged_segmentation_agrees_with_exact(kernel, features):
    image = load_sample("coffee.png")[::3, ::3]
    options = {"kernel": kernel, "features": features, "no_merge": True}
    exact = segtool.mean_shift(image, exact=True, **options).labels
    approximate = segtool.mean_shift(image, **options).labels
    min_covering = 0.9 if features == "color" else 0.6  # hundreds of small basins vary more than a few large ones
    assert score_regions(approximate, exact).covering > min_covering
    assert min_covering > 1.5 * score_regions(make_grid_labels(exact.shape), exact).covering


def make_grid_labels(shape):
    """Return an 8 x 8 grid, the baseline for a segmentation that ignores the image."""
    rows, columns = np.indices(shape) * 8 // np.reshape(shape, (2, 1, 1))
    return 8 * rows + columns


@pytest.mark.parametrize("kernel", ["gaussian", "flat"])
def test_default_segmentation_agrees_with_exact(kernel):
    image = load_sample("coffee.png")[::3, ::3]
    default = segtool.mean_shift(image, kernel=kernel)
    exact = segtool.mean_shift(image, kernel=kernel, exact=True)
    assert default.details["convergence"]["unconverged_pixels"] < 0.01 * default.labels.size
    assert score_regions(default.labels, exact.labels).covering > 0.7
    assert score_regions(make_grid_labels(exact.labels.shape), exact.labels).covering < 0.3


def test_mean_shift_is_stable_under_single_pixel_change():
    rectangles = np.uint8([40, 60, 160, 220])[make_rectangle_labels(200, 300)]
    for image in (rectangles, rectangles // 8 + 100, load_sample("chelsea.png")):
        before = segtool.mean_shift(image)
        for value in (0, image[20, 20] + 1, 255):
            changed = image.copy()
            changed[20, 20] = value
            after = segtool.mean_shift(changed)
            assert after.parameters == before.parameters
            if image.ndim == 2:
                assert after.segment_count == before.segment_count == 4


@pytest.mark.parametrize("options", [{"segments": 40}, {"no_merge": True}, {"no_merge": True, "exact": True}], ids=str)
def test_boundaries_in_smooth_image_are_not_axis_aligned(options):
    rng = np.random.default_rng(0)
    smooth_field = ndimage.gaussian_filter(rng.normal(size=(300, 300)), 30)
    labels = segtool.mean_shift(
        add_noise(120 + 9 * smooth_field / smooth_field.std(), 2), scene="photo", **options
    ).labels
    assert labels.max() > 3
    for oriented_labels in (labels, labels.T):
        assert not ndimage.binary_erosion(oriented_labels[1:] != oriented_labels[:-1], np.ones((1, 30))).any()


@pytest.mark.parametrize("features", ["joint", "color"])
@pytest.mark.parametrize("name", ["coffee.png", "camera.png"])
def test_bandwidth_controls_segment_count(name, features):
    counts = [
        segtool.mean_shift(load_sample(name), bandwidth=bandwidth, features=features).segment_count
        for bandwidth in (0.7, 2, 6, 18, 54)
    ]
    assert counts == sorted(counts, reverse=True)
    assert counts[0] > 5
    assert counts[-1] <= 2


@pytest.mark.parametrize("features", ["joint", "color"])
def test_automatic_bandwidth_is_positive_and_reproducible(features):
    for intensities in ([7], [107, 108, 109]):
        result = segtool.mean_shift(np.resize(np.uint8(intensities), (12, 12)), features=features)
        assert result.parameters["bandwidth"] > 0
        assert result.segment_count == 1
    first = segtool.mean_shift(load_sample("chelsea.png"), features=features)
    assert np.array_equal(segtool.mean_shift(load_sample("chelsea.png"), **first.parameters).labels, first.labels)


@pytest.mark.parametrize(
    ("zoom", "options", "counts"),
    [
        (1, {}, (1, 2, 5, 12, 30, 200, 3000, 9000)),
        (2, {}, (3, 9, 60)),
        (1, {"features": "color", "bandwidth": 1.5}, (1, 2, 5, 9)),
    ],
)
def test_segment_counts_are_exact_and_nested(zoom, options, counts):
    image = load_sample("coffee.png").repeat(zoom, 0).repeat(zoom, 1)
    results = [segtool.mean_shift(image, segments=count, **options) for count in counts]
    assert tuple(result.segment_count for result in results) == counts
    results.append(segtool.mean_shift(image, **options))
    for coarse, fine in pairwise(sorted(results, key=lambda result: result.segment_count)):
        assert is_refinement(fine.labels, coarse.labels)


def test_color_features_ignore_position():
    stripes = np.indices((30, 40))[1] // 10 % 2
    assert segtool.mean_shift(COLORS[stripes]).segment_count == 4
    assert is_same_partition(segtool.mean_shift(add_noise(COLORS[stripes], 3), features="color").labels, stripes)


@pytest.mark.parametrize("features", ["joint", "color"])
@pytest.mark.parametrize("space", ["lab", "luv", "rgb"])
def test_segment_mode_ignores_outliers(features, space):
    ground_truth = make_rectangle_labels()
    image = COLORS[ground_truth]
    image[3::9, 3::9] = 0  # these outliers are merged into the segments, and move each mean away from its mode
    result = segtool.mean_shift(image, features=features, color_space=space, min_size=40)
    for segment in result.segments:
        x, y = np.round(segment.mode["position"]).astype(int)
        assert result.labels[y, x] == segment.label
        assert segment.mode["color"] == "#" + COLORS[ground_truth[y, x]].tobytes().hex()
        assert segment.mode["pixels"] == (image[ground_truth == ground_truth[y, x]].any(1)).sum()
    assert any(segment.color != segment.mode["color"] for segment in result.segments)


@pytest.mark.parametrize("max_size", [20, 200, 5000])
def test_max_size_splits_only_objects(max_size):
    pixels, _ = make_disc_image()
    unlimited = segtool.mean_shift(pixels, scene="objects")
    result = segtool.mean_shift(pixels, scene="objects", max_size=max_size)
    assert np.array_equal(result.labels == 0, unlimited.labels == 0)
    assert is_refinement(result.labels, unlimited.labels)
    assert result.segments[0].pixels <= max_size
    fitting_boxes = {tuple(segment.bbox) for segment in unlimited.segments if segment.pixels <= max_size}
    assert fitting_boxes <= {tuple(segment.bbox) for segment in result.segments}
