"""Normalization, display scaling, fill values, transparency and array input, through the public API."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import (
    COLORS,
    add_noise,
    compute_best_iou,
    get_internal_result,
    is_same_partition,
    load_array,
    make_rectangle_labels,
    render_output,
    save_image,
)
from PIL import ExifTags, Image, ImageOps
from scipy import ndimage

import segtool

TRUTH = make_rectangle_labels(80, 120)
RGB = COLORS[TRUTH]
LUMA_WEIGHTS = [0.299, 0.587, 0.114]
IS_LEFT = TRUTH % 2 == 0
IS_TOP = TRUTH < 2


def add_sensor_noise(clean, sigma, dtype=np.float32):
    return np.random.default_rng(0).normal(clean, sigma).astype(dtype)


def make_disc_labels(side=300, spacing=50):
    y, x = np.indices((side, side)) % spacing - spacing // 2
    return ndimage.label(np.hypot(y, x) < 9)[0]


def has_all_objects(labels, truth):
    return all(compute_best_iou(labels, truth == label) > 0.5 for label in np.unique(truth[truth > 0]))


@pytest.mark.parametrize("bright_intensity", [5000, 60_000])
@pytest.mark.parametrize("blur_sigma", [0, 1.2])
def test_normalization_preserves_dim_objects_beside_bright_ones(bright_intensity, blur_sigma):
    truth = make_disc_labels()
    clean = ndimage.gaussian_filter(np.where(truth % 17 == 3, bright_intensity, 100.0) * (truth > 0), blur_sigma)
    result = segtool.mean_shift(add_sensor_noise(200 + clean, 8, np.uint16))
    assert result.segment_count == truth.max()
    assert has_all_objects(result.labels, truth)


def test_normalization_does_not_clip_object_missed_by_sample():
    pixels = add_sensor_noise(np.full((1500, 1500), 200), 5, np.uint16)
    pixels[700:706, 700:706] = 3000 + 400 * np.arange(6)
    intensities = get_internal_result(segtool.segment(pixels, "kmeans", segments=2)).raster.intensities
    assert (np.diff(intensities[702, 700:706, 0].astype(int)) > 1000).all()


@pytest.mark.parametrize("outlier", [0, 65535])
@pytest.mark.parametrize("row_count", [2, 120])
def test_normalization_preserves_contrast_despite_outlier_value(outlier, row_count):
    pixels = np.vstack(
        [add_sensor_noise(30_000 + 60 * TRUTH, 4, np.uint16), np.full((row_count, 120), outlier, np.uint16)]
    )
    result = segtool.mean_shift(pixels)
    assert has_all_objects(result.labels[:80], TRUTH + 1)
    assert f"nodata={outlier}" in result.notices[0]
    assert is_same_partition(segtool.mean_shift(pixels, nodata=outlier).labels[:80], TRUTH)


def test_normalization_separates_bright_objects_beside_weak_boundary():
    clean = np.where(make_rectangle_labels(240, 320) % 2, 22, 20)
    clean[50:66, 50:66], clean[50:66, 66:82] = 60, 120
    means = [round(segment.mean[0]) for segment in segtool.mean_shift(add_sensor_noise(clean, 0.05)).segments]
    assert sorted(means) == [20, 22, 60, 120]


@pytest.mark.parametrize("fill", [-9999, -32768, np.finfo(np.float32).min, 9.96921e36, np.finfo(float).min])
def test_nodata_masks_undeclared_fill_value_with_notice(fill):
    pixels = add_sensor_noise(0.1 + 0.2 * TRUTH, 0.01, np.result_type(np.float32, fill))
    pixels[:, 0] = fill
    result = segtool.mean_shift(pixels)
    assert not result.labels[:, 0].any()
    assert is_same_partition(result.labels[:, 1:], TRUTH[:, 1:])
    suggested_nodata = result.notices[0].split("nodata=")[1].split()[0]
    confirmed = segtool.mean_shift(pixels, nodata=suggested_nodata)
    assert np.array_equal(confirmed.labels, result.labels)
    assert not confirmed.notices
    unmasked = segtool.mean_shift(pixels, nodata="none")
    assert unmasked.details["masked_pixels"] == 0
    assert has_all_objects(unmasked.labels, TRUTH + 1)


def test_nodata_excludes_rare_fill_value_from_means():
    pixels = np.float32(make_rectangle_labels(1000, 1200) % 2)
    pixels[501, 1] = -9999
    result = segtool.segment(pixels, "kmeans", segments=2)
    assert [segment.mean for segment in result.segments] == [[1], [0]]
    assert result.labels[501, 1] == 0


@pytest.mark.parametrize("noise_band_count", [0, 1, 3])
def test_normalization_scales_bands_of_different_units_separately(noise_band_count):
    bands = [add_sensor_noise(400 + 300 * IS_LEFT, 8), add_sensor_noise(0.1 + 0.7 * IS_TOP, 0.02)[:, ::-1]]
    noise = [np.random.default_rng(seed).normal(5, 10.0**-seed, TRUTH.shape) for seed in range(noise_band_count)]
    result = segtool.mean_shift(np.dstack(bands + noise))
    assert is_same_partition(result.labels, TRUTH)
    assert result.segments[0].mean[:2] == pytest.approx([400, 0.1], rel=0.01)


@pytest.mark.parametrize("classes", [(0, 1, 1, 0), (0, 1, 2, 3), (1, 2, 3, 255)])
def test_normalization_separates_small_class_numbers(classes):
    result = segtool.mean_shift(np.uint8(classes)[TRUTH], scene="aerial")
    assert is_same_partition(result.labels, TRUTH)


@pytest.mark.parametrize("band_count", [1, 3, 5])
def test_display_stretches_11_bit_data(band_count):
    pixels = add_sensor_noise(np.dstack([200 + 150 * TRUTH] * band_count), 5, np.uint16)
    pixels[:2, :8] = 2047 - np.arange(8)[:, None]
    result = segtool.mean_shift(pixels)
    for rendered in (render_output("overlay", result), render_output("color", result)):
        assert rendered[-5, -5].min() > 180
        assert rendered[15, 15].max() < 60


def test_display_brightens_dark_photograph_only_in_overlay():
    result = segtool.mean_shift(RGB // 5)
    assert render_output("overlay", result)[-5, -5].max() > 200
    assert np.array_equal(render_output("color", result), RGB // 5)


@pytest.mark.parametrize("color", [(255, 235, 0), (255, 255, 255), (0, 0, 0), (128, 128, 128), (40, 0, 130)])
def test_overlay_boundaries_contrast_with_any_color(color):
    pixels = np.where(IS_LEFT[..., None], np.uint8(color), np.uint8((200, 30, 30)))
    boundary_color = render_output("overlay", segtool.mean_shift(pixels))[40, 39]
    assert abs((boundary_color - np.array(color)) @ LUMA_WEIGHTS) > 80


def test_band_options_select_input_and_display_but_not_measurements(cli):
    channels = np.uint8([50 + 100 * IS_LEFT, 30 + 200 * IS_TOP])
    tifffile.imwrite("a.tif", channels, imagej=True, metadata={"axes": "CYX", "Labels": ["DAPI", "GFP"]})
    for band in ("2", "gfp"):
        cli("meanshift", "a.tif", "--bands", band, "-o", "x.png")
        assert is_same_partition(load_array("x.labels.png"), IS_TOP)
        assert np.array_equal(load_array("x.png")[..., 0], channels[1])
    assert json.loads(Path("x.json").read_text())["segments"][0]["mean"] == pytest.approx([50 + 100 / 3, 30])
    cli("meanshift", "a.tif", "--bands", "2", "--show-bands", "1", "-o", "x.png", "--write", "overlay")
    assert np.array_equal(load_array("x.overlay.png")[5, :, 1], channels[0, 5])
    assert "no band 3; the image has 1 (DAPI), 2 (GFP)" in cli("ncut", "a.tif", "--bands", "1-3", status=1).errors
    cli("compare", "a.tif", "--bands", "2", "--method", "kmeans", "-o", "sheet.png")


def test_display_uses_rgb_when_one_band_is_selected(tmp_path):
    result = segtool.mean_shift(save_image(tmp_path / "a.png", RGB), bands="green")
    assert result.parameters["bands"] == [2]
    assert np.array_equal(render_output("color", result), RGB)


@pytest.mark.parametrize(
    "options",
    [{"bands": "0"}, {"bands": "1,,2"}, {"bands": [1.5]}, {"show_bands": [1, 2]}, {"nodata": "white"}, {"axes": "cy"}],
)
def test_input_options_reject_malformed_values(options):
    with pytest.raises(segtool.UsageError, match=next(iter(options))):
        segtool.mean_shift(RGB, **options)


def test_nodata_accepts_hex_color(cli):
    save_image("a.png", np.where((TRUTH == 2)[..., None], np.uint8(255), RGB))
    cli("meanshift", "a.png", "--nodata", "#FFFFFF", "-o", "x.png")
    assert np.array_equal(load_array("x.labels.png") > 0, TRUTH != 2)
    assert "no pixel has" in cli("meanshift", "a.png", "--nodata", "-9999", "-o", "x.png").errors


@pytest.mark.parametrize("method", ["meanshift", "kmeans"])
def test_alpha_masks_soft_shadow_and_preserves_its_opacity(method, cli):
    distance = np.hypot(*np.indices((100, 100)) - 50)
    alpha = np.where(distance < 20, 255 - distance, (90 - 2 * distance).clip(0)).astype(np.uint8)
    rgba = np.dstack([(distance < 20)[..., None] * np.uint8((230, 120, 20)), alpha])
    cli(method, save_image("a.png", rgba), "-o", "x.png")
    assert [segment["color"] for segment in json.loads(Path("x.json").read_text())["segments"]] == ["#e67814"]
    assert np.array_equal(load_array("x.png"), rgba)


STACK = np.array([np.roll(np.uint8(50 * TRUTH), frame, axis=1) for frame in range(30)])


@pytest.mark.parametrize(
    ("array", "options", "expected", "has_notice"),
    [
        (RGB, {}, RGB, False),
        (RGB.transpose(2, 0, 1), {}, RGB, True),
        (RGB.transpose(2, 0, 1), {"axes": "cyx"}, RGB, False),
        (STACK, {"frame": 7}, STACK[7], True),
        (STACK, {"axes": "cyx"}, STACK.transpose(1, 2, 0), False),
        (STACK.transpose(1, 2, 0), {}, STACK.transpose(1, 2, 0), True),
        (np.array([0 * RGB, RGB]), {"axes": "tyxc", "frame": 1}, RGB, False),
    ],
)
def test_axes_are_interpreted_equally_for_array_and_npy_file(array, options, expected, has_notice, tmp_path):
    np.save(tmp_path / "a.npy", array)
    for image in (array, tmp_path / "a.npy"):
        result = segtool.segment(image, "kmeans", segments=4, **options)
        assert np.array_equal(get_internal_result(result).image, expected)
        assert any("axes=" in notice for notice in result.notices) == has_notice


def test_alpha_in_array_gives_notice_unless_declared():
    rgba = np.dstack([RGB, np.uint8(255) * IS_TOP])
    assert "alpha='opacity'" in segtool.mean_shift(rgba).notices[0]
    assert np.array_equal(segtool.mean_shift(rgba, alpha="opacity").labels > 0, IS_TOP)


@pytest.mark.parametrize("mode", ["RGB", "P", "RGBA", "CMYK", "YCbCr", "L", "LA", "I", "F", "I;16"])
def test_pillow_image_applies_exif_orientation(mode):
    image = Image.fromarray(RGB)
    if mode == "P":
        image = image.quantize()
    elif "I" in mode:
        image = image.convert("L").convert(mode)
    else:
        image = image.convert(mode)
    image.getexif()[ExifTags.Base.Orientation] = 6  # displayed after a clockwise rotation by 90 degrees
    assert is_same_partition(segtool.mean_shift(image).labels, np.rot90(TRUTH, -1))


def test_pillow_image_matches_its_file(tmp_path):
    path = save_image(tmp_path / "a.png", np.dstack([add_noise(RGB, 5), np.uint8(255) * IS_TOP]))
    with Image.open(path) as image:
        assert np.array_equal(
            segtool.mean_shift(ImageOps.exif_transpose(image)).labels, segtool.mean_shift(path).labels
        )
