"""Non-RGB bands are not compared as sRGB and have no order. Missing values count only in the bands in use."""

import csv
import json
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from helpers import COLORS, VARIANTS, add_noise, compute_best_iou, make_rectangle_labels, save_image
from scipy import ndimage

import segtool
from segtool.options import InputOptions
from segtool.scenes.objects import ObjectsScene
from segtool.scenes.scene import load_scene
from segtool.scenes.scene_file import encode_scene
from segtool.training.dataset import read_annotated_image
from segtool.training.tuning import propose_tunings

REGIONS = make_rectangle_labels(64, 96)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_channels(path, pixels, **metadata):
    metadata["axes"] = "CYX"
    is_imagej = ".ome." not in path
    tifffile.imwrite(path, np.moveaxis(pixels, 2, 0), imagej=is_imagej, photometric="minisblack", metadata=metadata)
    return path


def write_geotiff(path, pixels, **profile):
    height, width, band_count = pixels.shape
    profile |= {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 5e6), "dtype": pixels.dtype}
    with rasterio.open(path, "w", "GTiff", width, height, band_count, photometric="minisblack", **profile) as dataset:
        dataset.write(np.moveaxis(pixels, 2, 0))
    return path


def generate_nuclei(band_count):
    """Return ground truth labels, and an image with dim nuclei and two bright ones in band 1 and noise in all."""
    rng = np.random.default_rng(0)
    y, x = np.indices((192, 192)) % 32 - 16
    truth, count = ndimage.label(np.hypot(y, x) < 6)
    intensities = np.concatenate([[0, 2600, 2600], rng.uniform(300, 650, count - 2)])
    clean = np.zeros((*truth.shape, band_count))
    clean[..., 0] = ndimage.gaussian_filter(intensities[truth], 1)
    return truth, rng.normal(100 + clean, 5).astype(np.uint16)


def generate_texture(band_count):
    """Return an image with no clear boundaries, whose partition any change in the distances alters."""
    rng = np.random.default_rng(band_count)
    smooth = ndimage.gaussian_filter(rng.normal(0, 1, (48, 64, band_count)), (3, 3, 0))
    return rng.normal(2000 + smooth * rng.uniform(500, 6000, band_count), 20).clip(1).astype(np.uint16)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0), (0, 1, 2, 3, 4)])
@pytest.mark.parametrize("name", ["a.ome.tif", "imagej.tif"])
def test_mean_shift_finds_dim_nuclei_in_any_channel(name, order):
    truth, pixels = generate_nuclei(len(order))
    result = segtool.mean_shift(write_channels(name, pixels[..., order]))
    assert result.segment_count == truth.max()
    assert min(compute_best_iou(result.labels, truth == label) for label in range(1, truth.max() + 1)) > 0.5


@pytest.mark.parametrize("band_count", [2, 3, 8])
@pytest.mark.parametrize(
    ("method", "options"), [*VARIANTS, *(("meanshift", {"scene": name}) for name in ("photo", "aerial", "objects"))]
)
def test_segment_ignores_band_order(method, options, band_count):
    pixels = generate_texture(band_count)
    first, second = (
        segtool.segment(write_channels("a.ome.tif", np.roll(pixels, shift, axis=2)), method, **options)
        for shift in (0, 1)
    )
    assert np.array_equal(first.labels, second.labels)
    assert first.parameters == second.parameters


@pytest.mark.parametrize("tile_size", [None, 64])
def test_bands_option_ignores_order(tile_size):
    path = write_geotiff("a.tif", np.tile(generate_texture(5), (2, 2, 1)))
    expected, *others = (
        segtool.mean_shift(path, bands=bands, tile_size=tile_size) for bands in permutations((1, 3, 4))
    )
    assert expected.segment_count > 1
    assert all(np.array_equal(other.labels, expected.labels) for other in others)


@pytest.mark.parametrize("options", [{}, {"features": "color"}])
def test_mode_features_of_three_channels_are_linear_and_in_band_order(options):
    path = write_channels("a.ome.tif", COLORS[REGIONS], Channel={"Name": ["DAPI", "GFP", "RFP"]})
    segment = segtool.mean_shift(path, scene="photo", **options).segments[0]
    assert segment.mode["features"] == pytest.approx(np.array(segment.mean) * 100 / 255, abs=0.5)


def test_rgb_file_equals_rgb_array_in_any_band_order():
    pixels = (generate_texture(3) // 16).astype(np.uint8)
    expected = segtool.mean_shift(pixels, scene="photo")
    result = segtool.mean_shift(save_image("a.png", pixels), scene="photo", bands=(3, 1, 2))
    assert np.array_equal(result.labels, expected.labels)
    assert result.segments[0].mode["features"] == expected.segments[0].mode["features"]


def test_scene_file_without_assumes_rgb_compares_three_bands_as_rgb():
    fields = json.loads(encode_scene(load_scene("photo")))
    del fields["assumes_rgb"]
    Path("old.scene").write_text(json.dumps(fields | {"version": 1}))
    pixels = generate_texture(3)
    result = segtool.mean_shift(write_channels("a.ome.tif", pixels), scene="old.scene")
    assert np.array_equal(result.labels, segtool.mean_shift(pixels, scene="photo").labels)


def test_fitted_axes_follow_band_order_of_multichannel_images():
    truth, pixels = generate_nuclei(3)
    path = write_channels("a.ome.tif", pixels[..., [1, 2, 0]])
    (tuning,) = propose_tunings([read_annotated_image(path, truth, 0, InputOptions(), "objects")], ObjectsScene())
    assert abs(tuning.axes[0]).argmax() == 2
    replace(load_scene("objects"), tuning=tuning).save("a.scene")
    result = segtool.mean_shift(path, scene="a.scene")
    assert np.mean(result.labels[truth > 0] > 0) > 0.8
    with pytest.raises(segtool.ImageError, match="fitted on images of 3 non-RGB bands, but this image is RGB"):
        segtool.mean_shift(pixels, scene="a.scene")


def test_halves_of_training_image_keep_channel_layout():
    truth, pixels = generate_nuclei(3)
    image = read_annotated_image(write_channels("a.ome.tif", pixels[..., ::-1]), truth, 0, InputOptions(), "objects")
    for half in image.split_in_half():
        assert half.raster.is_multichannel
        assert half.raster.band_to_channel[2] == 0


def generate_missing_values(dtype, nodata):
    """Return four regions in bands 1 to 3, and a band 4 that is `nodata` in all of region 0 and part of the others."""
    fourth_band = np.random.default_rng(1).integers(500, 600, REGIONS.shape)
    pixels = np.dstack([add_noise(COLORS[REGIONS], 2), fourth_band]).astype(dtype)
    is_missing = (REGIONS == 0) | (np.indices(REGIONS.shape)[1] % 3 == 0)
    pixels[is_missing, 3] = nodata
    return pixels, is_missing


@pytest.mark.parametrize("tiling", [[], ["--tile-size", "64"]])
@pytest.mark.parametrize(
    ("dtype", "nodata", "profile", "arguments"),
    [
        ("f4", np.nan, {}, []),
        ("f4", np.inf, {}, ["--show-bands", "4"]),
        ("f4", np.nan, {"nodata": np.nan}, []),
        ("i2", -9999, {"nodata": -9999}, ["--show-bands", "4,2,1"]),
        ("f4", -9999, {}, []),
        ("u2", 65535, {}, ["--nodata", "65535"]),
    ],
)
def test_missing_values_in_unused_band_mask_nothing(cli, dtype, nodata, profile, arguments, tiling):
    pixels, is_missing = generate_missing_values(dtype, nodata)
    path = write_geotiff("a.tif", pixels, **profile)
    outputs = ["--write", "color,labels,json,table", "-o", "out/"]
    cli("meanshift", path, "--bands", "1-3", *outputs, *arguments, *tiling)
    summary = json.loads(Path("out/a.meanshift.json").read_text(), parse_constant=pytest.fail)
    assert summary["masked_pixels"] == 0
    assert summary["segment_count"] == 4
    labels = tifffile.imread("out/a.meanshift.labels.tif")
    rows = list(csv.DictReader(Path("out/a.meanshift.csv").read_text("utf-8-sig").splitlines()))
    for segment, row in zip(summary["segments"], rows, strict=True):
        values = pixels[(labels == segment["label"]) & ~is_missing, 3].astype(float)
        expected = [values.mean(), values.std(), values.min(), values.max()] if len(values) else [None] * 4
        fields = [row[f"{name}_4"] for name in ("mean", "std", "min", "max")]
        assert [float(field) if field else None for field in fields] == pytest.approx(expected)
        assert segment["mean"][3] == pytest.approx(expected[0])


@pytest.mark.parametrize("dtype", ["f4", "i2"])
@pytest.mark.parametrize("bands", [(1, 2, 3), (1, 4), None])
def test_masked_array_masks_only_by_bands_in_use(dtype, bands):
    pixels, is_missing = generate_missing_values(dtype, -5)
    result = segtool.mean_shift(np.ma.masked_equal(pixels, -5), bands=bands, scene="photo")
    assert np.array_equal(result.labels == 0, is_missing & (bands != (1, 2, 3)))
