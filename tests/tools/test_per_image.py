"""`segtool collect --per-image`, and the images that have no rows in the table of segments."""

import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
import rasterio
import tifffile
from helpers import SAMPLES, load_array, make_rectangle_labels, save_image

RECTANGLES = (60 * make_rectangle_labels()).astype(np.uint8)
RECTANGLE_AREAS = np.bincount(make_rectangle_labels().ravel())


def collect_per_image(cli, *arguments, **settings):
    cli("collect", *arguments, "-o", "images.csv", "--per-image", **settings)
    return pandas.read_csv("images.csv")


def test_per_image_includes_image_without_objects(cli):
    save_image("in/blank.png", np.full((80, 80), 20, np.uint8))
    shutil.copy(SAMPLES / "coins.png", "in")
    cli("meanshift", "in", "--scene", "objects", "-o", "out")
    blank, coins = collect_per_image(cli, "out").itertuples()
    areas = np.bincount(load_array("out/coins.meanshift.labels.png").ravel())[1:]
    assert (coins.scene, coins.segment_count, coins.unit) == ("objects", len(areas), "px")
    assert (coins.total_area, coins.median_area) == (areas.sum(), np.median(areas))
    assert (Path(blank.image).name, blank.segment_count, blank.total_area) == ("blank.png", 0, 0)
    assert np.isnan(blank.median_area)

    errors = cli("collect", "out", "-o", "all.csv").errors
    assert "in/blank.png has no segments" in errors
    assert "coins" not in errors


@pytest.mark.parametrize("output_types", ["json", "table", "labels"])
def test_per_image_has_calibrated_row_for_each_frame(cli, output_types):
    metadata = {"axes": "TYX", "unit": "um"}
    tifffile.imwrite("a.tif", np.stack([RECTANGLES] * 2), imagej=True, resolution=(2, 2), metadata=metadata)
    cli("kmeans", "a.tif", "--segments", 4, "--frame", "all", "--write", output_types)
    table = collect_per_image(cli, "segmented")
    assert table["frame"].tolist() == [0, 1]
    assert table["unit"].tolist() == ["µm"] * 2
    assert table["total_area"].tolist() == [RECTANGLES.size / 4] * 2
    assert table["median_area"].tolist() == [np.median(RECTANGLE_AREAS) / 4] * 2


@pytest.mark.parametrize(("crs", "pixel_size", "top"), [("EPSG:4326", 0.001, 60), ("EPSG:3857", 10, 8e6)])
def test_per_image_summary_areas_match_table_on_ellipsoid(cli, crs, pixel_size, top):
    transform = rasterio.Affine(pixel_size, 0, 10, 0, -pixel_size, top)
    with rasterio.open("a.tif", "w", "GTiff", 60, 40, 1, crs, transform, "uint8") as dataset:
        dataset.write(RECTANGLES, 1)
    cli("kmeans", "a.tif", "--segments", 4, "--write", "json", "-o", "out")
    cli("kmeans", "a.tif", "-o", "table.csv", "--segments", 4)
    expected_area = pandas.read_csv("table.csv")["area"].sum()
    assert collect_per_image(cli, "out")["total_area"][0] == pytest.approx(expected_area, rel=1e-6)


def test_per_image_has_warnings_and_escapes_formulas(cli):
    cli("kmeans", save_image("=a.png"), "--segments", 9)
    (row,) = collect_per_image(cli, "segmented").itertuples()
    assert row.image == "'=a.png"
    assert "instead of the 9 requested" in row.warnings


@pytest.mark.parametrize("suffix", [".json", ".labels.png"])
def test_per_image_skips_edited_result(cli, suffix):
    cli("kmeans", save_image("a.png"), save_image("b.png"), "--segments", 4)
    path = Path(f"segmented/a.kmeans{suffix}")
    path.write_bytes(path.read_bytes().replace(b'"pixels": 960', b'"pixels": 1').replace(b"IEND", b"IEND "))
    assert collect_per_image(cli, "segmented", status=1)["image"].tolist() == ["b.png"]


def test_per_image_rejects_coco_output(cli):
    assert "--per-image writes a table" in cli("collect", ".", "-o", "a.json", "--per-image", status=2).errors
