"""The reported modes, checked by one iteration of an independent mean shift on the input image."""

import numpy as np
import pytest
from helpers import add_noise, load_sample
from skimage import color

import segtool
from segtool.hierarchy import modes
from segtool.hierarchy.mean_shift_filter import JointKernel
from segtool.hierarchy.mode_seeds import select_leaf_seeds
from segtool.image.labels import LabelMap
from segtool.image.raster import Raster
from segtool.options import MeanShiftOptions
from segtool.scenes.pipeline import apply_scene

MAX_SHIFT = 0.1  # in bandwidths


def compute_features(image, color_space):
    """Return the documented color features of an 8-bit image, shape (H, W, channels)."""
    image = np.atleast_3d(image)
    band_count = image.shape[2]
    if color_space == "rgb":
        return image.astype(float)
    if band_count > 3:
        return image / 255 * 100 * np.sqrt(3 / band_count)
    convert = color.rgb2lab if color_space == "lab" else color.rgb2luv
    return convert(np.broadcast_to(image, (*image.shape[:2], 3)))[..., :band_count]


def measure_shifts(image, result, valid=None, truncate=8):
    """Return the length in bandwidths of one mean shift iteration from the mode of each segment."""
    parameters = result.parameters
    is_joint = parameters["features"] == "joint"
    features = compute_features(image, parameters["color_space"])
    valid = np.ones(image.shape[:2], bool) if valid is None else valid
    lengths = []
    for segment in [*result.segments, *filter(None, [result.ground])]:
        x, y = segment.mode["position"]
        radius = truncate * parameters["spatial_bandwidth"] + 1 if is_joint else max(image.shape)
        top, left = max(int(y - radius), 0), max(int(x - radius), 0)
        window = np.s_[top : int(y + radius), left : int(x + radius)]
        color_offsets = (features[window][valid[window]] - segment.mode["features"]) / parameters["bandwidth"]
        spatial_offsets = np.zeros((len(color_offsets), 2))
        if is_joint:
            spatial_offsets = (np.argwhere(valid[window]) + np.array([top - y, left - x])) / parameters[
                "spatial_bandwidth"
            ]
        spatial_sq = np.square(spatial_offsets).sum(1)
        color_sq = np.square(color_offsets).sum(1)
        if parameters["kernel"] == "gaussian":
            weights = np.exp(-(spatial_sq + color_sq) / 2) * (spatial_sq <= truncate**2) * (color_sq <= truncate**2)
        else:
            weights = (spatial_sq <= 1) & (color_sq <= 1)
        lengths.append(np.linalg.norm(weights @ np.hstack([spatial_offsets, color_offsets]) / weights.sum()))
    return np.array(lengths)


def load_photograph(band_count=3):
    """Return a textured photograph. Other band counts are noisy mixtures of its red, green and blue."""
    image = load_sample("chelsea.png")[40:200, 100:340]
    if band_count == 3:
        return image
    rng = np.random.default_rng(0)
    bands = image @ rng.dirichlet([0.5] * 3, band_count).T
    return add_noise(bands, 3)


@pytest.mark.parametrize("kernel", ["gaussian", "flat"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"color_space": "luv"},
        {"color_space": "rgb"},
        {"bandwidth": 1, "spatial_bandwidth": 7},
        {"segments": 300},
        {"scene": "aerial"},
        {"detector": "contrast"},
        {"scene": "aerial", "tile_size": 96, "object_size": 20},
        {"scene": "objects", "tile_size": 96, "object_size": 12, "spatial_bandwidth": 40},
        {"no_merge": True},
        {"exact": True},
        {"features": "color"},
    ],
    ids=str,
)
def test_segment_mode_is_fixed_point(kernel, options):
    image = load_photograph()
    result = segtool.mean_shift(image, kernel=kernel, **options)
    assert measure_shifts(image, result).max() < MAX_SHIFT


@pytest.mark.parametrize("kernel", ["gaussian", "flat"])
@pytest.mark.parametrize(
    "options", [{"segments": 30, "scene": "photo"}, {"no_merge": True}, {"features": "color"}], ids=str
)
@pytest.mark.parametrize("band_count", [1, 6, 24])
def test_segment_mode_is_fixed_point_of_masked_bands(band_count, options, kernel):
    image = load_photograph(band_count)[:90, :120]
    valid = np.indices(image.shape[:2]).sum(0) % 40 > 8
    result = segtool.mean_shift(image, kernel=kernel, mask=valid, axes="yxc", **options)
    assert measure_shifts(image, result, valid).max() < MAX_SHIFT


@pytest.mark.parametrize("kernel", ["gaussian", "flat"])
def test_segment_mode_is_fixed_point_at_full_resolution(kernel):
    image = add_noise(load_sample("coffee.png").repeat(2, 0).repeat(2, 1), 8)
    result = segtool.mean_shift(image, kernel=kernel, scene="photo")
    assert result.details["working_factor"] == 2
    assert measure_shifts(image, result).max() < MAX_SHIFT


@pytest.mark.parametrize("options", [{}, {"segments": 300, "max_size": 1500}], ids=str)
@pytest.mark.parametrize("name", ["coffee.png", "camera.png"])
def test_segment_mode_is_usually_inside_segment(name, options):
    result = segtool.mean_shift(load_sample(name), **options)
    columns, rows = np.rint([segment.mode["position"] for segment in result.segments]).astype(int).T
    assert np.mean(result.labels[rows, columns] == np.arange(1, result.segment_count + 1)) > 0.9


@pytest.mark.parametrize(
    "options",
    [{}, {"scene": "objects"}, {"scene": "objects", "tile_size": 128}, {"no_merge": True}, {"features": "color"}],
    ids=str,
)
def test_mode_count_counts_reported_modes(options):
    result = segtool.mean_shift(load_sample("coins.png"), **options)
    reported_modes = {(*segment.mode["position"], *segment.mode["features"]) for segment in result.segments}
    assert result.details["mode_count"] == len(reported_modes)
    assert result.details["superpixel_count"] >= result.segment_count


def test_select_leaf_seeds_finds_leaf_between_downsampled_centers():
    raster = Raster(load_sample("coffee.png").repeat(2, 0).repeat(2, 1))
    oversegmentation = apply_scene(raster, MeanShiftOptions(scene="photo")).oversegmentation
    labels = np.zeros(raster.shape, np.int32)
    labels[100, 50:300] = 1  # only the odd rows are sampled
    seeds = select_leaf_seeds(oversegmentation, LabelMap(labels, 2), np.zeros(2, int), np.array([1]), "rgb")
    assert seeds.positions.tolist() == [[50, 100]]
    assert np.allclose(seeds.colors, raster.intensities[100, 50], atol=0.01)


def converge_gray_seed(intensities, kernel, position, intensity):
    raster = Raster(np.uint8(intensities)[..., None])
    seeds = modes.SegmentModes(np.array([[intensity]]), np.array([position]), np.ones(1, int))
    return modes.converge_modes(modes.JointDensity(raster.crop, raster.shape, "rgb", kernel), seeds)


def test_converge_modes_starts_from_nearest_pixel_if_window_is_empty():
    checkerboard = np.indices((21, 21)).sum(0) % 2 * 200
    mode = converge_gray_seed(checkerboard, JointKernel("flat", 3, 10), (10, 10), 120)
    assert mode.colors.tolist() == [[200]]


@pytest.mark.parametrize("kernel", [JointKernel("gaussian", 12, 10), JointKernel("flat", 36, 20)], ids=str)
def test_converge_modes_keeps_line_that_subsampling_misses(kernel):
    intensities = np.zeros((60, 60))
    intensities[31] = 200
    mode = converge_gray_seed(intensities, kernel, (20, 31), 200)
    assert mode.colors.tolist() == [[200]]


@pytest.mark.parametrize(("kernel", "spatial_bandwidth"), [("gaussian", 12), ("flat", 36)])
def test_segment_mode_is_fixed_point_of_wide_kernel(kernel, spatial_bandwidth):
    image = load_photograph()
    result = segtool.mean_shift(image, kernel=kernel, spatial_bandwidth=spatial_bandwidth, segments=60)
    assert measure_shifts(image, result).max() < MAX_SHIFT


def test_converge_modes_does_not_depend_on_windows(monkeypatch):
    image = load_photograph()
    expected = [segment.mode["position"] for segment in segtool.mean_shift(image, segments=200).segments]
    monkeypatch.setattr(modes, "_BLOCK_VALUE_COUNT", 1)
    monkeypatch.setattr(modes, "_WINDOW_MARGIN", 1)
    actual = [segment.mode["position"] for segment in segtool.mean_shift(image, segments=200).segments]
    assert np.allclose(actual, expected, atol=0.01)
