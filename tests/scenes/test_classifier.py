"""The classifier behind `--scene auto`."""

import io
import subprocess
import sys

import numpy as np
import pytest
from helpers import COLORS, add_noise, load_sample, make_rectangle_labels
from PIL import Image, ImageDraw, ImageFont
from scene_images import generate_voronoi_labels
from scipy import ndimage

import segtool
from segtool.image.raster import Raster
from segtool.options import MeanShiftOptions
from segtool.scenes import pipeline
from segtool.scenes.classifier import classify_scene, describe_views
from segtool.scenes.views import extract_views

PHOTOGRAPHS = ["coffee.png", "chelsea.png", "rocket.jpg", "camera.png"]


def make_raster(pixels, valid=None):
    return Raster(np.ascontiguousarray(np.atleast_3d(pixels)), valid)


def predict_scene(raster, **options):
    return classify_scene(raster, **options).scene_name


def compute_statistics(pixels, valid=None):
    return describe_views(extract_views(make_raster(pixels, valid)))


def generate_discs(width, count, background=20, foreground=180):
    side = max(8 * width, 300)
    image = Image.new("L", (side, side), background)
    for center in np.random.default_rng(0).uniform(0, side, (count, 2)):
        ImageDraw.Draw(image).circle(tuple(center), width / 2, foreground)
    return add_noise(np.asarray(image), 3)


def generate_mosaic(band_count, count=300, side=300):
    rng = np.random.default_rng(0)
    labels = generate_voronoi_labels((side, side), count, rng)
    return add_noise(rng.uniform(40, 215, (count, band_count))[labels - 1], 2)


def generate_grains(count, interior, boundary):
    rng = np.random.default_rng(1)
    labels = generate_voronoi_labels((400, 500), count, rng)
    is_boundary = ndimage.maximum_filter(labels, 3) != ndimage.minimum_filter(labels, 3)
    clean = np.where(is_boundary, boundary, rng.normal(interior, 10, count + 1)[labels])
    return add_noise(ndimage.gaussian_filter(clean, 1), 5)


def generate_well(cell_count, vignetting=0.0):
    """Return a uint16 image with Poisson noise. `vignetting` is the fraction of the light lost in the corners."""
    rng = np.random.default_rng(2)
    y, x = np.indices((400, 400))
    clean = 300 * (1 - vignetting * ((y - 200) ** 2 + (x - 200) ** 2) / 80_000)
    for row, column in rng.uniform(30, 370, (cell_count, 2)):
        clean += 900 * (np.hypot(y - row, x - column) < 7)
    return rng.poisson(ndimage.gaussian_filter(clean, 1)).astype(np.uint16)


@pytest.mark.parametrize("name", PHOTOGRAPHS)
@pytest.mark.parametrize("ratio", [0.25, 1, 6])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_classify_scene_returns_photo_for_photograph_of_any_size(name, ratio, mode):
    image = Image.fromarray(load_sample(name)).convert(mode)
    assert predict_scene(make_raster(image.resize((int(ratio * image.width), int(ratio * image.height))))) == "photo"


def test_classify_scene_returns_photo_for_simple_images():
    single_object = np.where(np.hypot(*np.indices((200, 300)) - 100) < 50, 60, 240)
    ramp = np.indices((200, 300))[1] / 2
    for clean in (COLORS[make_rectangle_labels(200, 300)], single_object, ramp, np.full((200, 300), 128)):
        assert [predict_scene(make_raster(add_noise(clean, sigma))) for sigma in (0, 8)] == ["photo", "photo"]


@pytest.mark.parametrize(("width", "count"), [(6, 150), (20, 12), (20, 80), (150, 14)])
@pytest.mark.parametrize(("background", "foreground"), [(20, 180), (220, 90), (150, 220)])
@pytest.mark.parametrize("repeat_count", [1, 3])
def test_classify_scene_returns_objects_for_discs(width, count, background, foreground, repeat_count):
    assert (
        predict_scene(
            make_raster(np.tile(generate_discs(width, count, background, foreground), (repeat_count, repeat_count)))
        )
        == "objects"
    )


def test_classify_scene_returns_objects_for_coins_and_text():
    page = Image.new("L", (600, 800), 235)
    ImageDraw.Draw(page).text((30, 30), "the quick brown fox jumps over a dog\n" * 20, 30, ImageFont.load_default(30))
    assert predict_scene(make_raster(page)) == "objects"
    assert predict_scene(make_raster(load_sample("coins.png"))) == "objects"


@pytest.mark.parametrize("count", [40, 300])
@pytest.mark.parametrize(("interior", "boundary"), [(190, 70), (50, 180)])
def test_classify_scene_returns_objects_for_grains(count, interior, boundary):
    assert predict_scene(make_raster(generate_grains(count, interior, boundary))) == "objects"


def test_classify_scene_returns_objects_for_large_touching_spheres():
    y, x = np.indices((400, 480))
    heights = np.zeros((400, 480))
    for row, column in [(110, 120), (120, 215), (200, 160), (210, 260), (130, 320), (290, 210), (295, 310), (220, 370)]:
        heights = np.maximum(heights, 1 - ((y - row) ** 2 + (x - column) ** 2) / 50**2)
    assert predict_scene(make_raster(add_noise(np.where(heights > 0, 130 + 50 * heights, 45), 5))) == "objects"


@pytest.mark.parametrize("cell_count", [0, 1, 3])
@pytest.mark.parametrize("vignetting", [0, 0.3])
def test_mean_shift_counts_cells_of_sparse_well(cell_count, vignetting):
    result = segtool.mean_shift(generate_well(cell_count, vignetting))
    assert result.parameters["scene"] == "objects"
    assert result.segment_count == cell_count


@pytest.mark.parametrize(("cell_count", "expected_fallback"), [(0, None), (3, "photo")])
def test_select_scene_has_no_fallback_for_empty_well(cell_count, expected_fallback):
    raster = make_raster((generate_well(cell_count) // 10).astype(np.uint8))
    selection = pipeline.select_scene(raster, MeanShiftOptions())
    assert selection.scene.name == "objects"
    assert selection.fallback == expected_fallback


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_mean_shift_selects_photo_for_dark_gradients_and_halves(dtype):
    y, x = np.indices((200, 300))
    for pixels in (x / 5, np.hypot(y - 100, x - 150) / 3, add_noise(np.where(x < 150, 20, 45), 4)):
        assert segtool.mean_shift(pixels.astype(dtype)).parameters["scene"] == "photo"


@pytest.mark.parametrize("shape", [(64, 64, 1), (321, 481, 3), (1001, 1000, 1), (25, 900, 8)])
@pytest.mark.parametrize("is_masked", [False, True])
def test_describe_views_is_invariant_to_mirroring_and_rotation(shape, is_masked):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    valid = np.indices(shape[:2]).prod(0) > 5 * shape[0] if is_masked else np.ones(shape[:2], bool)
    expected = compute_statistics(pixels, valid)
    assert expected
    for transform in (np.fliplr, np.flipud, np.rot90):
        assert compute_statistics(transform(pixels), transform(valid)) == expected


@pytest.mark.parametrize("name", [*PHOTOGRAPHS, "coins.png"])
def test_classify_scene_is_stable_under_cropping_and_jpeg(name):
    pixels = load_sample(name)
    expected = predict_scene(make_raster(pixels))
    Image.fromarray(pixels.squeeze()).save(file := io.BytesIO(), "JPEG")
    assert predict_scene(make_raster(pixels[1:, 1:])) == expected
    assert predict_scene(make_raster(np.array(Image.open(file)))) == expected


@pytest.mark.parametrize("band_count", [1, 3, 8, 40])
def test_classify_scene_returns_aerial_for_mosaic(band_count):
    assert predict_scene(make_raster(generate_mosaic(band_count))) == "aerial"


def test_classify_scene_returns_aerial_for_georeferenced_raster():
    assert predict_scene(Raster(load_sample("coffee.png"), is_georeferenced=True)) == "aerial"


def test_classify_scene_excludes_photo_on_request():
    assert predict_scene(make_raster(generate_mosaic(3, count=12)), allow_photo=False) == "aerial"
    assert predict_scene(make_raster(generate_discs(60, 2)), allow_photo=False) == "objects"
    assert predict_scene(make_raster(np.zeros((1, 1), np.uint8)), allow_photo=False) == "objects"


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 5000, 3), (5000, 2, 2), (24, 24, 1), (25, 9000, 3), (30, 30, 1024)])
def test_classify_scene_returns_photo_for_uniform_image_of_any_shape(shape):
    assert predict_scene(make_raster(np.full(shape, 7, np.uint16))) == "photo"


@pytest.mark.parametrize("valid_fraction", [0, 0.0002, 0.002, 0.05, 0.9])
@pytest.mark.parametrize("shape", [(24, 24), (25, 900), (301, 203)])
def test_describe_views_is_finite_for_any_mask(shape, valid_fraction):
    rng = np.random.default_rng(0)
    valid = rng.random(shape) < valid_fraction
    statistics = compute_statistics(rng.integers(0, 256, (*shape, 3), np.uint8) * valid[..., None], valid)
    assert np.isfinite(list(statistics.values())).all()


def test_describe_views_ignores_masked_pixels():
    coffee = load_sample("coffee.png")
    valid = np.hypot(*np.indices(coffee.shape[:2]) - 200) < 190
    expected = compute_statistics(coffee, valid)
    assert expected
    assert compute_statistics(coffee * valid[..., None], valid) == expected


def test_classify_scene_ignores_masked_margin():
    for pixels, scene in (
        (load_sample("coffee.png"), "photo"),
        (generate_mosaic(3), "aerial"),
        (generate_discs(20, 40), "objects"),
    ):
        padded = np.pad(np.atleast_3d(pixels), ((0, 900), (700, 0), (0, 0)))
        valid = np.pad(np.ones(pixels.shape[:2], bool), ((0, 900), (700, 0)))
        assert predict_scene(make_raster(padded, valid)) == scene


def test_describe_views_depends_on_bit_depth_and_polarity_only_in_color():
    coins = load_sample("coins.png")
    original = compute_statistics(coins)
    inverted = compute_statistics(257 * (255 - coins).astype(np.uint16))
    changed = [name for name in original if inverted[name] != pytest.approx(original[name], rel=0.05, abs=0.01)]
    assert changed == ["frame color shadows", "frame color lightness"]


def test_classify_scene_imports_no_heavy_library():
    script = """
import sys, numpy
from segtool.image.raster import Raster
from segtool.scenes.classifier import classify_scene
classify_scene(Raster(numpy.arange(9000, dtype="u2").reshape(90, 100, 1)))
print(sorted({"scipy", "sklearn", "onnxruntime"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
