"""Tiled segmentation, compared with untiled results and with synthetic ground truth."""

import json
import math
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import shapely
from helpers import SAMPLES, add_noise, compute_best_iou, count_components, get_internal_result
from scipy import ndimage

import segtool
from segtool.execution import segment_image
from segtool.image.picture import Picture
from segtool.image.preprocessing import Preprocessing, preprocess_image
from segtool.image.window import split_into_windows
from segtool.io.temporary_directory import TemporaryDirectory
from segtool.measurement.regionprops import measure_segments
from segtool.options import MeanShiftOptions
from segtool.scenes import pipeline as pipeline
from segtool.scenes.calibration import Tuning
from segtool.scenes.classifier import Classification, classify_scene, describe_views
from segtool.scenes.pipeline import build_scene_hierarchy
from segtool.scenes.scene import load_scene
from segtool.scenes.views import extract_views
from segtool.tiling import sampling as sampling
from segtool.tiling import stitching as stitching
from segtool.tiling.sampling import SourceSampler
from segtool.tiling.source import ImageSource
from segtool.vectorize import polygons as vectorize_polygons
from segtool.vectorize.polygons import trace_polygons


def compute_covering(ground_truth, labels):
    pairs, overlaps = np.unique([ground_truth.ravel(), labels.ravel()], axis=1, return_counts=True)
    true_areas, areas = np.bincount(ground_truth.ravel()), np.bincount(labels.ravel())
    best_ious = np.zeros(len(true_areas))
    np.maximum.at(best_ious, pairs[0], overlaps / (true_areas[pairs[0]] + areas[pairs[1]] - overlaps))
    return best_ious @ true_areas / ground_truth.size


def make_disc_mask(shape, spacing, radius):
    """Return a mask of discs centered on the multiples of `spacing`, except near the image border."""
    y, x = np.indices(shape)
    mask = np.hypot((y + spacing / 2) % spacing - spacing / 2, (x + spacing / 2) % spacing - spacing / 2) < radius
    mask &= (np.minimum(x, y) > spacing / 2) & (y < shape[0] - spacing / 2) & (x < shape[1] - spacing / 2)
    return mask


@pytest.fixture
def small_sample_windows(monkeypatch):
    """Make small images calibrate from a sample, as large images do."""
    monkeypatch.setattr(sampling, "_WINDOW_SIZES", (128,))


@pytest.fixture(scope="module")
def farmland():
    path = SAMPLES / "farmland.tif"
    return segtool.mean_shift(path), segtool.mean_shift(path, tile_size=128)


def test_tiled_result_matches_untiled_without_seams(farmland):
    untiled, tiled = farmland
    assert tiled.details["tile_count"] > 8
    assert compute_covering(untiled.labels, tiled.labels) > 0.9
    seam_boundary_lengths = [
        sum(np.diff(labels, axis=0)[127::128].astype(bool).sum() for labels in (result.labels, result.labels.T))
        for result in farmland
    ]
    assert seam_boundary_lengths[1] < 1.2 * seam_boundary_lengths[0]
    assert untiled.parameters | {"tile_size": 128} == tiled.parameters


def test_tiled_result_describes_its_labels(farmland):
    result = farmland[1]
    labels, pixels = result.labels, get_internal_result(result).image.pixels
    areas = [segment.pixels for segment in result.segments]
    assert areas == np.bincount(labels.ravel())[1:].tolist() == sorted(areas, reverse=True)
    assert areas[-1] >= result.parameters["min_size"]
    for segment, (rows, columns) in zip(result.segments, ndimage.find_objects(labels), strict=True):
        mask = labels == segment.label
        assert segment.bbox == [columns.start, rows.start, columns.stop, rows.stop]
        assert segment.centroid == pytest.approx(ndimage.center_of_mass(mask)[::-1], abs=0.01)
        assert segment.mean == pytest.approx(pixels[mask].mean(0))
        assert count_components(mask, is_8_connected=False) == 1
        x, y = map(round, segment.mode["position"])
        assert ndimage.binary_dilation(mask, iterations=8)[y, x]
    for name, column in measure_segments(labels, result.segment_count, get_internal_result(result).image).items():
        assert result.table()[name].tolist() == pytest.approx(column.tolist()), name
    assert np.array_equal(result.hierarchy.cut(), labels)
    assert result.hierarchy.cut(segments=5).max() == 5


def test_region_across_twenty_tiles_is_one_segment(farmland):
    land = np.tile(get_internal_result(farmland[0]).image.pixels[:320, :384], (2, 2, 1))
    y, x = np.indices(land.shape[:2])
    lake = np.hypot((y - 320) / 270, (x - 384) / 340) < 1
    image = np.where(lake[..., None], add_noise(np.broadcast_to((15, 35, 70), land.shape), 2), land)
    assert sum(lake[window.slices].any() for window in split_into_windows(lake.shape, (128, 128))) >= 20
    assert compute_best_iou(segtool.mean_shift(image, scene="aerial", tile_size=128).labels, lake) > 0.97


@pytest.mark.parametrize(("spacing", "radius", "tile_size"), [(32, 9, 128), (50, 12, 100), (200, 60, 200)])
def test_object_on_tile_corner_is_counted_once(small_sample_windows, spacing, radius, tile_size):
    mask = make_disc_mask((20 * spacing, 20 * spacing) if radius < 50 else (800, 1000), spacing, radius)
    image = add_noise(20 + 150 * ndimage.gaussian_filter(mask * 1.0, 1), 4)
    result = segtool.mean_shift(image, scene="objects", tile_size=tile_size)
    ground_truth, count = ndimage.label(mask)
    assert result.segment_count == count
    assert compute_covering(ground_truth, result.labels) > 0.9
    assert result.ground.pixels == (result.labels == 0).sum()


def test_object_size_above_sample_window_is_estimated_from_overview(small_sample_windows):
    mask = make_disc_mask((1200, 1500), 300, 100)
    result = segtool.mean_shift(add_noise(20 + 150.0 * mask, 4), scene="objects", tile_size=1000)
    assert 140 < result.parameters["object_size"] < 280
    assert result.segment_count == count_components(mask) == 12


@pytest.mark.parametrize("radius", [9, 45])
def test_fitted_scene_tiled_matches_untiled(small_sample_windows, radius):
    mask = make_disc_mask((900, 900), 4 * radius, radius)
    image = add_noise(40 + np.multiply.outer(mask, (0, 150, 0)), 4)
    scene = replace(load_scene("objects"), tuning=Tuning(2 * radius, axes=np.array([[0.5, -0.6, 0.6]])))
    untiled, tiled = (segtool.mean_shift(image, scene=scene, tile_size=size) for size in (None, 4 * 90))
    assert tiled.segment_count == untiled.segment_count == count_components(mask)
    assert compute_covering(untiled.labels, tiled.labels) > 0.98


def test_tiles_match_when_object_size_exceeds_tile_size():
    image = add_noise(np.full((300, 3000), 90), 4)
    result = segtool.mean_shift(image, scene="objects", object_size=3000, tile_size=1500)
    assert result.details["tile_count"] == 2
    assert result.ground.pixels == image.size


def test_tiles_share_scaling_and_calibration(small_sample_windows):
    """With per-tile scaling, the noise of an empty tile would be amplified into objects."""
    mask = make_disc_mask((900, 900), 30, 8)
    mask[:, 285:] = mask[285:] = False
    image = np.random.default_rng(0).normal(100 + 300 * mask, 6).astype(np.float32)
    image[-20:, -20:] = -9999
    untiled, tiled = (segtool.mean_shift(image, scene="objects", tile_size=size) for size in (None, 256))
    assert tiled.segment_count == untiled.segment_count == count_components(mask)
    assert get_internal_result(tiled).scaling.white == pytest.approx(
        get_internal_result(untiled).scaling.white, rel=0.05
    )
    assert tiled.details["masked_pixels"] == 400
    assert "pixels at -9999" in tiled.notices[0]


def test_masked_tiles_are_skipped(monkeypatch, farmland):
    build_hierarchy = Mock(wraps=build_scene_hierarchy)
    monkeypatch.setattr("segtool.tiling.tile.build_scene_hierarchy", build_hierarchy)
    image = np.zeros((1024, 1024, 3), np.uint8)
    image[600:760, 600:760] = get_internal_result(farmland[0]).image.pixels[:160, :160].clip(1)
    result = segtool.mean_shift(image, scene="aerial", nodata=0, tile_size=256)
    assert build_hierarchy.call_count == 1
    assert np.array_equal(result.labels > 0, image.any(2))


def test_min_size_may_exceed_tile_area():
    result = segtool.mean_shift(SAMPLES / "farmland.tif", tile_size=128, min_size=20_000)
    assert result.segment_count > 2
    assert result.segments[-1].pixels >= 20_000


@pytest.mark.parametrize("tile_size", [None, 128])
def test_auto_scene_falls_back_from_objects_to_photo(monkeypatch, tile_size):
    image = add_noise(np.repeat([[60.0] * 150 + [180.0] * 150], 300, axis=0), 2)
    objects = load_scene("objects")
    single_region_scene = replace(objects, level=1 - 1e-9)
    monkeypatch.setattr(pipeline, "classify_scene", lambda *arguments: Classification("objects"))
    monkeypatch.setattr(pipeline, "load_scene", {"objects": single_region_scene, "photo": load_scene("photo")}.get)
    result = segtool.mean_shift(image, tile_size=tile_size)
    assert result.parameters["scene"] == "photo"
    assert np.array_equal(result.labels, segtool.mean_shift(image, scene="photo").labels)


def test_tiled_run_never_normalizes_whole_image(monkeypatch, small_sample_windows):
    normalized_shapes = []
    normalize_image = Preprocessing.normalize_image

    def record_shape(preprocessing, image):
        normalized_shapes.append(image.pixels.shape[:2])
        return normalize_image(preprocessing, image)

    monkeypatch.setattr(Preprocessing, "normalize_image", record_shape)
    image = Picture.from_array(add_noise(20 + 150.0 * make_disc_mask((640, 640), 32, 9), 4))
    with TemporaryDirectory() as temporary_directory:
        result = segment_image(image, MeanShiftOptions(tile_size=320), temporary_directory, include_modes=False)
    assert result.details["tile_count"] == 4
    assert normalized_shapes
    assert (640, 640) not in normalized_shapes


@pytest.mark.parametrize("tile_size", [None, 256])
def test_segment_image_computes_modes_only_on_request(tile_size):
    image = segtool.read_image(SAMPLES / "nuclei.tif")
    options = MeanShiftOptions(tile_size=tile_size)
    with TemporaryDirectory() as temporary_directory:
        with_modes = segment_image(image, options, temporary_directory, include_modes=True).load_into_memory()
        without_modes = segment_image(image, options, temporary_directory, include_modes=False).load_into_memory()
    assert with_modes.segments[0].mode is not None
    assert without_modes.segments[0].mode is None
    assert np.array_equal(with_modes.labels, without_modes.labels)


@pytest.mark.parametrize(("name", "expected"), [("coffee.png", "photo"), ("coins.png", "objects")])
@pytest.mark.parametrize("margin", [0, 1500])
def test_sampler_selects_same_scene_as_whole_image(small_sample_windows, name, expected, margin):
    pixels = np.atleast_3d(segtool.read_image(SAMPLES / name).pixels)
    padding = (margin, 0), (margin, 0)
    valid = np.pad(np.ones(pixels.shape[:2], bool), padding)
    image = Picture.from_array(np.pad(pixels, (*padding, (0, 0)))).restrict_valid(valid)
    options = MeanShiftOptions()
    assert classify_scene(preprocess_image(image, options).raster).scene_name == expected
    assert classify_scene(SourceSampler(ImageSource.from_image(image), options)).scene_name == expected


@pytest.mark.parametrize("margin", [0, 700])
def test_sampler_reads_same_views_as_whole_image(small_sample_windows, margin):
    pixels = np.tile(segtool.read_image(SAMPLES / "coffee.png").pixels, (2, 2, 1))
    image = Picture.from_array(pixels).restrict_valid(np.indices(pixels.shape[:2])[1] >= margin)
    options = MeanShiftOptions()
    expected = describe_views(extract_views(preprocess_image(image, options).raster))
    assert describe_views(SourceSampler(ImageSource.from_image(image), options).read_views()) == expected


@pytest.mark.parametrize("options", [{"scene": "photo"}, {"segments": 5}, {"max_size": 99}, {"no_merge": True}])
def test_tile_size_rejects_whole_image_options(options):
    with pytest.raises(segtool.UsageError, match="tile_size has no effect with " + next(iter(options))):
        segtool.mean_shift(np.zeros((9, 9)), tile_size=64, **options)


@pytest.mark.parametrize("tolerance", [0, 2])
def test_windowed_polygons_form_valid_coverage(monkeypatch, tmp_path, farmland, tolerance):
    monkeypatch.setattr(vectorize_polygons, "_WINDOW_SHAPE", (50, 64))
    monkeypatch.setattr(vectorize_polygons, "_BATCH_BYTES", 5000)
    labels = farmland[1].labels[:200, :256].copy()
    labels[50:100, 64:100] = labels.max() + 1  # its boundaries coincide with window boundaries
    labels[140:160, 120:140] = 0
    labels = np.unique(labels, return_inverse=True)[1].reshape(labels.shape).astype(np.int32)
    batches = list(vectorize_polygons.trace_polygons_by_windows(labels, tolerance, tmp_path / "parts"))
    polygons, exact = np.concatenate(batches), trace_polygons(labels, labels.max(), 0)
    assert shapely.is_valid(polygons).all()
    assert shapely.coverage_is_valid(polygons)
    assert shapely.hausdorff_distance(polygons.tolist(), exact).max() <= tolerance
    if tolerance == 0:
        assert len(batches) > 1
        assert shapely.equals(polygons, exact).all()


def test_tiled_outputs_are_independent_of_job_count(cli):
    output_types = "color,labels,json,overlay,false-color,table,polygons,svg,cutout,boundaries"
    for jobs in (1, 3):
        cli("meanshift", SAMPLES / "nuclei.tif", "--tile-size", 200, "--write", output_types, "-j", jobs, "-o", jobs)
    serial, parallel = ({path.name: path.read_bytes() for path in Path(directory).iterdir()} for directory in "13")
    assert len(serial) == 10
    assert serial == parallel
    summary = json.loads(serial["nuclei.meanshift.json"])
    expected_count = segtool.mean_shift(SAMPLES / "nuclei.tif").segment_count
    assert summary["tile_count"] == 9
    assert math.isclose(summary["segment_count"], expected_count, rel_tol=0.02)
