"""`crop`, `pixel_size` and the segment filters, compared with slicing and masking an unrestricted result."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas
import pytest
import rasterio.features
import shapely
import tifffile
from helpers import COLORS, VARIANTS, add_noise, load_array, make_rectangle_labels, render_output, save_image
from rasterio import Affine
from shapes import format_fei_tag, make_disc_image, save_raster, save_sem_image
from skimage.segmentation import clear_border, relabel_sequential

import segtool
from segtool.batch.job import JobConfig, run_job
from segtool.batch.planning import plan_jobs
from segtool.options import KMeansOptions, MeanShiftOptions

RECTANGLES = add_noise(COLORS[make_rectangle_labels()], 2)
DISCS, _ = make_disc_image()
CROP = (13, 9, 170, 141)
CROP_SLICES = np.s_[9:141, 13:170]
OBJECT_VARIANTS = [{"scene": "objects"}, {"scene": "objects", "tile_size": 64}]


def pad_labels(labels, shape, slices):
    padded = np.zeros(shape[:2], labels.dtype)
    padded[slices] = labels
    return padded


@pytest.mark.parametrize(("method", "options"), VARIANTS)
def test_crop_gives_segments_of_cropped_image(method, options):
    expected = segtool.segment(RECTANGLES[5:33, 7:50], method, **options).labels
    result = segtool.segment(RECTANGLES, method, crop=(7, 5, 50, 33), **options)
    assert np.array_equal(result.labels, pad_labels(expected, RECTANGLES.shape, np.s_[5:33, 7:50]))


@pytest.mark.parametrize("options", OBJECT_VARIANTS)
def test_crop_keeps_image_coordinates(options):
    expected = segtool.mean_shift(DISCS[CROP_SLICES], **options)
    result = segtool.mean_shift(DISCS, crop=CROP, **options)
    expected_table = pandas.DataFrame(expected.table())
    expected_table[["x", "x0", "x1"]] += 13
    expected_table[["y", "y0", "y1"]] += 9
    pandas.testing.assert_frame_equal(pandas.DataFrame(result.table()), expected_table)
    assert result.segments[0].mode["position"] == pytest.approx(np.add(expected.segments[0].mode["position"], (13, 9)))
    assert result.details["masked_pixels"] == DISCS.size - expected.labels.size
    assert np.array_equal(result.hierarchy.cut(), pad_labels(expected.hierarchy.cut(), DISCS.shape, CROP_SLICES))


def test_crop_translates_markers():
    points = [(10, 8, 1), (45, 30, 2), (2, 2, 2)]
    expected = segtool.normalized_cut(RECTANGLES[5:33, 7:50], point=[(3, 3, 1), (38, 25, 2)])
    result = segtool.normalized_cut(RECTANGLES, crop=(7, 5, 50, 33), point=points)
    assert np.array_equal(result.labels[5:33, 7:50], expected.labels)
    assert (result.parameters["point"], result.parameters["markers"]) == (tuple(points), None)


def test_crop_masks_eigenvectors():
    eigenvectors = segtool.normalized_cut(RECTANGLES, crop=(7, 5, 50, 33)).eigenvectors
    assert np.count_nonzero(np.isfinite(eigenvectors[0])) == 28 * 43


def test_crop_sets_border_of_cutout():
    result = segtool.segment(DISCS, "kmeans", segments=2, crop=CROP)
    assert np.array_equal(render_output("cutout", result)[..., 3] > 127, result.labels == 2)


def test_crop_beyond_image_is_clipped_with_notice():
    result = segtool.segment(RECTANGLES, "kmeans", crop="10,0,999,20")
    assert result.parameters["crop"] == (10, 0, 60, 20)
    assert "clipped to the image, which is 60x40" in result.notices[0]


def test_crop_outside_image_is_rejected():
    with pytest.raises(segtool.ImageError, match="outside the image, which is 60x40"):
        segtool.segment(RECTANGLES, "kmeans", crop=(60, 0, 70, 10))


@pytest.mark.parametrize(
    "options",
    [
        *({"crop": crop} for crop in ("1,2,3", (5, 0, 5, 9), (-1, 0, 5, 9), 7)),
        *({"pixel_size": size} for size in (0.25, "0um", "-1um", "5px", "1e999nm")),
        {"min_area": -1},
        {"max_area": 0},
        {"min_area": 5, "max_area": 4},
    ],
    ids=str,
)
def test_invalid_option_is_rejected(options):
    with pytest.raises(segtool.UsageError, match=next(iter(options))):
        segtool.segment(RECTANGLES, "kmeans", **options)


@pytest.mark.parametrize(
    ("pixel_size", "unit", "pixel_area"),
    [("0.25um", "µm", 0.0625), ("5 nm", "nm", 25), ("2x3mm", "mm", 6), ("254dpi", "mm", 0.01)],
)
def test_pixel_size_sets_unit_and_area(pixel_size, unit, pixel_area):
    result = segtool.segment(RECTANGLES, "kmeans", pixel_size=pixel_size)
    assert (result.unit, result.table()["area"].sum()) == (unit, pytest.approx(2400 * pixel_area))


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857"])
def test_pixel_size_overrides_georeference(tmp_path, crs):
    path = save_raster(tmp_path / "a.tif", RECTANGLES, crs, Affine(0.1, 0, 10, 0, -0.1, 60))
    table = segtool.segment(path, "kmeans", pixel_size="2m").table()
    assert table["area"].sum() == 4 * 2400
    assert table["map_x"] == pytest.approx(10 + 0.1 * (table["x"] + 0.5))


@pytest.mark.parametrize(("method", "options"), VARIANTS)
def test_area_limits_remove_segments_for_every_method(method, options):
    unfiltered = segtool.segment(RECTANGLES, method, **options).labels
    areas = np.bincount(unfiltered.ravel())
    is_kept = (areas >= 400) & (areas <= 900)
    result = segtool.segment(RECTANGLES, method, min_area=4, max_area=9, pixel_size="0.1mm", **options)
    assert np.array_equal(result.labels, relabel_sequential(unfiltered * is_kept[unfiltered])[0])
    assert result.removed_count == np.count_nonzero(~is_kept[1:])


def test_area_limits_are_inclusive():
    result = segtool.segment(COLORS[make_rectangle_labels()], "kmeans", pixel_size="0.1mm", min_area=4.8, max_area=6.4)
    assert [segment.pixels for segment in result.segments] == [640, 480]


def test_area_limits_use_ground_area(tmp_path):
    path = save_raster(tmp_path / "a.tif", RECTANGLES, "EPSG:3857", Affine(20, 0, 1.2e6, 0, -20, 8.4e6))
    areas = segtool.segment(path, "kmeans", segments=4).table()["area"]
    assert segtool.segment(path, "kmeans", segments=4, max_area=areas[1]).table()["area"] == pytest.approx(areas[1:])


@pytest.mark.parametrize("options", OBJECT_VARIANTS)
@pytest.mark.parametrize("crop", [None, CROP])
def test_exclude_border_keeps_other_segments_and_background(options, crop):
    unfiltered = segtool.mean_shift(DISCS, crop=crop, **options)
    result = segtool.mean_shift(DISCS, crop=crop, exclude_border=True, **options)
    slices = CROP_SLICES if crop else np.s_[:, :]
    assert result.removed_count == unfiltered.table()["touches_rim"].sum() > 0
    assert np.array_equal(result.labels[slices], relabel_sequential(clear_border(unfiltered.labels[slices]))[0])
    assert result.ground == unfiltered.ground
    interior_segments = np.compress(unfiltered.table()["touches_rim"] == 0, unfiltered.segments)
    assert [segment.mode for segment in result.segments] == [segment.mode for segment in interior_segments]


def test_removing_every_segment_reports_area_range():
    result = segtool.segment(COLORS[make_rectangle_labels()], "kmeans", segments=4, min_area=1000)
    assert result.notices == ("the filters removed every segment; the areas were 320 to 960 px²",)
    assert len(result.table()["label"]) == 0


def test_data_bar_bounds_field_of_view(tmp_path):
    path = save_sem_image(tmp_path / "a.tif", DISCS, format_fei_tag(DISCS.shape[1], 141))
    expected = segtool.mean_shift(DISCS[:141], scene="objects", exclude_border=True)
    result = segtool.mean_shift(path, scene="objects", exclude_border=True)
    assert np.array_equal(result.labels, pad_labels(expected.labels, DISCS.shape, np.s_[:141]))


@pytest.mark.parametrize("tiling", [(), ("--tile-size", 64)])
def test_command_outputs_agree(cli, tiling):
    outputs = "color,labels,json,table,polygons,svg,overlay,false-color,cutout,boundaries"
    filters = ("--crop", "13,9,170,141", "--pixel-size", "0.5um", "--min-area", 40, "--exclude-border")
    command = ("meanshift", save_image("a.png", DISCS), "--scene", "objects", *filters, *tiling)
    cli(*command, "--write", outputs)
    prefix = "segmented/a.meanshift"
    labels = load_array(f"{prefix}.labels.png")
    table = pandas.read_csv(f"{prefix}.csv")
    summary = json.loads(Path(f"{prefix}.json").read_text())
    features = json.loads(Path(f"{prefix}.geojson").read_text())["features"]
    shapes = [(shapely.geometry.shape(feature["geometry"]), feature["properties"]["label"]) for feature in features]
    assert summary["removed_count"] > 0
    assert summary["segment_count"] == labels.max() > 0
    assert list(table["area"]) == list(np.bincount(labels.ravel())[1:] / 4)
    assert table["area"].min() >= 40
    assert np.array_equal(rasterio.features.rasterize(shapes, labels.shape), labels)
    assert Path(f"{prefix}.svg").read_text().count('id="segment-') == labels.max()
    is_in_crop = pad_labels(np.True_, labels.shape, CROP_SLICES)
    for suffix in (".png", ".overlay.png", ".false-color.png"):
        assert np.array_equal(load_array(prefix + suffix)[..., 3] > 0, is_in_crop), suffix
    assert json.loads(cli(*command, "--resume", "--json").stdout)["status"] == "skipped"
    assert json.loads(cli(*command, "--max-area", 90, "--resume", "--json").stdout)["status"] == "done"


@pytest.mark.parametrize("create_options", [KMeansOptions, partial(MeanShiftOptions, scene="objects", tile_size=64)])
def test_crop_of_file_read_by_windows_matches_memory(tmp_path, monkeypatch, create_options):
    source = str(tmp_path / "a.tif")
    tifffile.imwrite(source, DISCS, tile=(64, 64))
    config = JobConfig(create_options(crop=CROP), ("labels", "table", "overlay", "polygons"))

    def run_into(directory):
        (job,) = plan_jobs([(source, "")], str(tmp_path / directory), None, config)
        outputs = run_job(job, config).outputs
        texts = [Path(outputs[name]).read_text() for name in ("table", "polygons")]
        return texts, [load_array(outputs[name]).tolist() for name in ("labels", "overlay")]

    expected = run_into("memory")
    monkeypatch.setattr("segtool.tiling.policy.LARGE_PIXEL_COUNT", 1000)
    assert run_into("windows") == expected
