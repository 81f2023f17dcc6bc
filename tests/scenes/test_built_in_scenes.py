"""The objects and aerial scenes, on synthetic images of each type that the manual lists."""

import numpy as np
import pytest
from helpers import COLORS, SAMPLES, add_noise, count_components, load_sample, make_rectangle_labels, render_output
from object_images import count_matched_objects
from PIL import Image, ImageDraw, ImageFont
from scene_images import generate_voronoi_labels
from scipy import ndimage
from scipy.spatial import KDTree

import segtool
from segtool.scenes import build

SAMPLE_SCENES = [("nuclei.tif", "objects"), ("farmland.tif", "aerial")]


def generate_disc_grid(diameter, discs_per_side=5):
    """Return the labels of a jittered square grid of discs that do not touch."""
    rng = np.random.default_rng(0)
    pitch = round(2.2 * diameter) + 6
    y, x = np.indices((discs_per_side * pitch, discs_per_side * pitch))
    squares = y // pitch * discs_per_side + x // pitch
    center_y, center_x = rng.uniform(-0.3, 0.3, (2, discs_per_side**2)) * diameter + pitch / 2
    radii = rng.uniform(0.45, 0.55, discs_per_side**2) * diameter
    distances = np.hypot(y % pitch - center_y[squares], x % pitch - center_x[squares])
    return (squares + 1) * (distances < radii[squares])


@pytest.mark.parametrize("diameter", [5, 12, 40, 200])
@pytest.mark.parametrize(("background", "foreground"), [(15, 120), (170, 230), (220, 90), (70, 20)])
def test_objects_scene_finds_any_size_and_polarity_under_uneven_illumination(diameter, background, foreground):
    truth = generate_disc_grid(diameter, discs_per_side=3 if diameter > 100 else 7)
    illumination = np.linspace(0.7, 1.05, truth.shape[1])
    clean = ndimage.gaussian_filter(np.where(truth, foreground, background) * illumination, 0.6)
    result = segtool.mean_shift(add_noise(clean, 3))
    assert result.parameters["scene"] == "objects"
    assert result.segment_count == truth.max()
    assert count_matched_objects(result.labels, truth) == truth.max()
    assert 0.6 * diameter < result.parameters["object_size"] < 1.6 * diameter
    assert result.ground.pixels == (result.labels == 0).sum()
    assert result.ground.mean[0] == pytest.approx(background * illumination.mean(), rel=0.03, abs=1.5)


@pytest.mark.parametrize(("dim", "bright", "dtype"), [(45, 230, np.uint8), (500, 20_000, np.uint16)])
def test_objects_scene_finds_dim_objects_beside_bright_ones(dim, bright, dtype):
    truth = generate_disc_grid(16, discs_per_side=10)
    intensities = np.where(np.arange(101) % 20 == 7, bright, dim)
    intensities[0] = dim / 3
    image = np.random.default_rng(0).normal(ndimage.gaussian_filter(intensities[truth] * 1.0, 1), dim / 15)
    result = segtool.mean_shift(image.clip(0).astype(dtype))
    assert result.segment_count == 100
    assert count_matched_objects(result.labels, truth) == 100


@pytest.mark.parametrize("diameter", [12, 30, 90])
def test_objects_scene_splits_touching_objects(diameter):
    y, x = np.indices((9 * diameter, 12 * diameter)) / diameter
    centers = [
        (row + 0.1 * index, column + 0.9 * index) for row in (1.5, 4.2, 7) for column in (1.5, 7) for index in range(3)
    ]
    distances, nearest = KDTree(centers).query(np.dstack([y, x]))
    truth = (nearest + 1) * (distances < 0.5)
    assert count_components(truth > 0) == 6
    result = segtool.mean_shift(add_noise(np.where(truth, 150, 20), 4), scene="objects")
    assert result.segment_count == 18
    assert count_matched_objects(result.labels, truth) == 18


@pytest.mark.parametrize("shape", [(200, 300), (512, 512), (300, 300, 3)], ids=str)
@pytest.mark.parametrize("sigma", [0, 1, 8, 30])
def test_objects_scene_finds_nothing_in_noise(shape, sigma):
    result = segtool.mean_shift(add_noise(np.full(shape, 100), sigma), scene="objects")
    assert result.segment_count == 0
    assert not result.labels.any()
    assert "blank" in result.notices[0]


@pytest.mark.parametrize(("method", "options"), [("meanshift", {"segments": 26}), ("ncut", {})])
def test_objects_scene_labels_background_with_segment_count_or_ncut(method, options):
    truth = generate_disc_grid(14)
    result = segtool.segment(add_noise(np.where(truth, 150, 20), 4), method, **options)
    assert result.parameters["scene"] == "objects"
    assert result.ground is None
    assert result.segment_count == 26
    assert count_matched_objects(result.labels, truth + 1) == 26


def test_objects_scene_keeps_text_legible_in_color_output():
    text_mask = Image.new("L", (1400, 1000))
    line = "five dozen quick jugs of plum brandy " * 2
    for top in range(40, 950, 70):
        ImageDraw.Draw(text_mask).text((40, top), line, 255, ImageFont.load_default(34))
    opacity = np.asarray(text_mask) / 255
    background = np.linspace(235, 190, 1400)
    result = segtool.mean_shift(add_noise(background * (1 - 0.8 * opacity), 2))
    is_dark = render_output("color", result)[..., 0] < 150
    assert is_dark[opacity > 0.8].mean() > 0.98
    assert is_dark[opacity < 0.1].mean() < 0.01


@pytest.mark.parametrize(("name", "scene"), SAMPLE_SCENES)
def test_scene_is_independent_of_field_of_view(name, scene):
    tile = segtool.read_image(SAMPLES / name).pixels[-256:, -256:]
    small = segtool.mean_shift(tile.copy(), scene=scene)
    large = segtool.mean_shift(np.tile(tile, (4, 4, 1)), scene=scene)
    assert large.segment_count == pytest.approx(16 * small.segment_count, rel=0.25)
    assert large.parameters["min_size"] < 1.5 * small.parameters["min_size"]


@pytest.mark.parametrize("band_count", [1, 2, 3, 8, 200])
def test_aerial_scene_segments_mosaic_of_any_band_count(band_count):
    truth = generate_voronoi_labels((160, 160), 40, np.random.default_rng(0))
    rng = np.random.default_rng(band_count)
    spectra = 2000 + 300 * rng.normal(size=(41, 6)) @ rng.normal(size=(6, band_count))
    result = segtool.mean_shift(rng.normal(spectra[truth], 25).clip(0).astype(np.uint16), scene="aerial")
    assert count_matched_objects(result.labels, truth) >= (32 if band_count == 1 else 37)
    assert result.segment_count <= 43
    for segment in result.segments:
        assert count_components(result.labels == segment.label, is_8_connected=False) == 1


def test_aerial_scene_separates_thousand_uniform_regions():
    truth = generate_voronoi_labels((700, 1000), 1000, np.random.default_rng(0))
    result = segtool.mean_shift(np.random.default_rng(0).integers(0, 256, (1001, 3), np.uint8)[truth])
    assert result.parameters["scene"] == "aerial"
    assert count_matched_objects(result.labels, truth) > 950


def test_aerial_scene_keeps_textured_area_in_few_segments():
    truth = generate_voronoi_labels((500, 500), 16, np.random.default_rng(0))
    rng = np.random.default_rng(1)
    is_woodland = np.indices(truth.shape)[1] < 220
    texture = ndimage.gaussian_filter(rng.normal(size=truth.shape), 2)
    woodland = (50 + 18 * texture / texture.std())[..., None] * (0.9, 1.2, 0.8)
    image = add_noise(np.where(is_woodland[..., None], woodland, rng.uniform(100, 190, (17, 3))[truth]), 3)
    labels = segtool.mean_shift(image, scene="aerial").labels
    assert len(np.unique(labels[:, :210])) <= 4
    assert len(np.unique(labels[:, 230:])) >= 8


@pytest.mark.parametrize(("name", "scene"), SAMPLE_SCENES)
def test_scene_segment_count_decreases_with_bandwidth(name, scene):
    default = segtool.mean_shift(SAMPLES / name)
    assert default.parameters["scene"] == scene
    assert np.array_equal(segtool.mean_shift(SAMPLES / name, **default.parameters).labels, default.labels)
    bandwidth = default.parameters["bandwidth"]
    assert segtool.mean_shift(SAMPLES / name, bandwidth=0.3 * bandwidth).segment_count > default.segment_count
    assert segtool.mean_shift(SAMPLES / name, bandwidth=5 * bandwidth).segment_count < default.segment_count


def test_aerial_scene_segment_count_decreases_with_object_size():
    counts = [segtool.mean_shift(SAMPLES / "farmland.tif", object_size=size).segment_count for size in (15, 60, 240)]
    assert counts[0] > 1.5 * counts[1]
    assert counts[1] > 1.5 * counts[2]


def test_undersegmentation_notice_suggests_automatic_bandwidth():
    (notice,) = segtool.mean_shift(load_sample("chelsea.png"), bandwidth=1000).notices
    assert "bandwidth='auto'" in notice


def test_undersegmentation_notice_is_absent_for_simple_images():
    assert not segtool.mean_shift(COLORS[make_rectangle_labels()]).notices
    assert not segtool.mean_shift(add_noise(np.full((90, 90), 100), 9), scene="photo").notices


@pytest.mark.parametrize(
    "options",
    [
        {"scene": "photo", "object_size": 9},
        {"scene": "objects", "features": "color"},
        {"scene": "aerial", "no_merge": True},
        {"max_size": 5, "min_size": 6},
        {"scene": "unknown"},
    ],
    ids=str,
)
def test_mean_shift_rejects_inapplicable_options(options):
    with pytest.raises(segtool.UsageError, match="|".join(options)):
        segtool.mean_shift(COLORS[make_rectangle_labels()], **options)


def test_memory_check_rejects_large_image_and_suggests_photo(monkeypatch):
    monkeypatch.setattr(build, "get_memory_limit", lambda: 128 * 2**20)
    image = np.tile(COLORS[make_rectangle_labels()], (50, 40, 1))
    with pytest.raises(segtool.ImageError, match="scene='photo'"):
        segtool.mean_shift(image, scene="aerial")
    assert segtool.mean_shift(image, scene="photo").labels.all()
