"""Polygon output, validated by shapely, and read and rasterized by GDAL."""

import json
from pathlib import Path

import numpy as np
import pyogrio.raw
import pytest
import rasterio.features
import rasterio.warp
import shapely
from helpers import COLORS, VARIANTS, add_noise, make_rectangle_labels, save_image
from rasterio import Affine
from rasterio.crs import CRS
from shapes import make_random_labels, save_raster

import segtool
from segtool.vectorize.polygons import trace_polygons

IDENTITY = Affine.identity()
ROTATED = Affine(1.6, 1.8, 500_000, 1.2, -2.4, 5_200_000)  # pixels of 2 by 3


def rasterize_polygons(polygons, shape, transform=IDENTITY):
    labeled_polygons = [(polygon, label) for label, polygon in enumerate(polygons, 1)]
    return rasterio.features.rasterize(labeled_polygons, shape, transform=transform, dtype="int32")


def read_features(path):
    metadata, _, geometries, columns = pyogrio.raw.read(path)
    return shapely.from_wkb(geometries), dict(zip(metadata["fields"], columns, strict=True)), metadata["crs"]


def assert_valid_coverage(polygons):
    assert shapely.is_valid(polygons).all()
    assert shapely.coverage_is_valid(polygons)


@pytest.mark.parametrize("seed", range(30))
def test_trace_polygons_rasterizes_to_input_labels(seed):
    labels, count = make_random_labels(seed)
    polygons = trace_polygons(labels, count, 0)
    assert_valid_coverage(polygons)
    assert np.array_equal(rasterize_polygons(polygons, labels.shape), labels)
    assert np.array_equal(shapely.area(polygons), np.bincount(labels.ravel())[1:])


@pytest.mark.parametrize("tolerance", [0.5, 1, 3, 1000])
@pytest.mark.parametrize("seed", range(20))
def test_simplify_preserves_shared_boundaries(seed, tolerance):
    labels, count = make_random_labels(seed)
    exact, simplified = trace_polygons(labels, count, 0), trace_polygons(labels, count, tolerance)
    assert_valid_coverage(simplified)
    assert np.array_equal(shapely.get_num_geometries(simplified), shapely.get_num_geometries(exact))
    assert shapely.area(simplified).sum() == pytest.approx(shapely.union_all(simplified).area)
    if labels.all():
        assert shapely.area(simplified).sum() == pytest.approx(labels.size)
    distances = shapely.hausdorff_distance(shapely.boundary(exact), shapely.boundary(simplified), densify=0.5)
    assert distances.max() <= tolerance + 1e-9


def test_simplify_removes_staircase_and_retains_thin_spike():
    y, x = np.indices((200, 200))
    labels = 1 + ((np.hypot(x - 80, y - 100) < 60) | ((y == 100) & (x > 80) & (x < 150))).astype(np.int32)
    exact, simplified = (trace_polygons(labels, 2, tolerance)[1] for tolerance in (0, 3))
    assert shapely.count_coordinates(simplified) < shapely.count_coordinates(exact) / 8
    assert simplified.bounds[2] >= 147


@pytest.mark.parametrize(("method", "options"), VARIANTS)
def test_polygons_match_labels_for_every_method(method, options):
    result = segtool.segment(add_noise(COLORS[make_rectangle_labels()], 2), method, **options)
    assert np.array_equal(rasterize_polygons(result.polygons(), result.labels.shape), result.labels)
    assert_valid_coverage(result.polygons(simplify=1))


def test_polygons_rejects_negative_tolerance():
    with pytest.raises(segtool.UsageError, match="simplify"):
        segtool.segment(COLORS[make_rectangle_labels()], "kmeans").polygons(simplify=-1)


@pytest.mark.parametrize("extension", ["geojson", "gpkg"])
@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32633", ROTATED),
        ("EPSG:32633", Affine(5000, 0, 400_000, 0, -5000, 7_000_000)),
        ("EPSG:4326", Affine(0.01, 0, 12, 0, -0.01, 48)),
    ],
)
def test_polygon_file_aligns_with_source_raster(cli, crs, transform, extension):
    pixels = COLORS[make_random_labels(9)[0] % 4]
    cli("kmeans", save_raster("a.tif", pixels, crs, transform), "-o", f"a.{extension}")
    result = segtool.segment("a.tif", "kmeans")
    polygons, columns, written_crs = read_features(f"a.{extension}")
    assert_valid_coverage(polygons)
    assert CRS.from_user_input(written_crs) == CRS.from_user_input(crs if extension == "gpkg" else "EPSG:4326")
    assert all(component.exterior.is_ccw for component in shapely.get_parts(polygons))
    reprojected = rasterio.warp.transform_geom(written_crs, crs, list(polygons))
    assert np.array_equal(rasterize_polygons(reprojected, result.labels.shape, transform), result.labels)
    homogeneous_points = np.insert(shapely.get_coordinates(result.polygons()), 2, 1, axis=1)
    pixel_coordinates = np.linalg.solve(np.reshape(transform, (3, 3)), homogeneous_points.T)
    assert np.allclose(pixel_coordinates, pixel_coordinates.round(), atol=1e-6)
    assert list(columns) == list(result.table())
    assert np.allclose(columns["area"], result.table()["area"])
    if crs != "EPSG:4326":
        assert np.allclose(columns["area"], shapely.area(result.polygons()))


@pytest.mark.parametrize(
    ("crs", "transform"),
    [("EPSG:32660", Affine(1000, 0, 640_000, 0, -1000, 6_700_000)), ("EPSG:4326", Affine(0.1, 0, 177, 0, -0.1, 9))],
)
def test_geojson_is_split_at_antimeridian(cli, crs, transform):
    cli("kmeans", save_raster("a.tif", COLORS[make_rectangle_labels()], crs, transform), "-o", "a.geojson")
    polygons = read_features("a.geojson")[0]
    west, _, east, _ = shapely.bounds(shapely.get_parts(polygons)).T
    assert (west.min(), east.max()) == pytest.approx((-180, 180))
    assert (east - west).max() < 6
    assert len(polygons) == 4
    assert shapely.is_valid(polygons).all()


@pytest.mark.parametrize("crs", ['LOCAL_CS["site",UNIT["metre",1]]', "EPSG:3031"])
def test_geojson_rejects_local_and_polar_crs_that_geopackage_accepts(cli, crs):
    save_raster("a.tif", COLORS[make_rectangle_labels()], crs, Affine(1000, 0, -30_000, 0, -1000, 30_000))
    assert "--polygon-format gpkg" in cli("kmeans", "a.tif", "-o", "a.geojson", status=1).errors
    cli("kmeans", "a.tif", "-o", "a.gpkg")


@pytest.mark.parametrize("extension", ["geojson", "gpkg"])
def test_polygon_file_uses_pixel_coordinates_without_georeference(cli, extension):
    cli("kmeans", save_image("a.png"), "--write", "polygons", "--polygon-format", extension)
    polygons = read_features(f"segmented/a.kmeans.{extension}")[0]
    assert np.array_equal(rasterize_polygons(polygons, (40, 60)), segtool.segment("a.png", "kmeans").labels)


def test_exports_are_empty_for_image_without_objects(cli):
    save_image("a.png", np.full((40, 60), 9, np.uint8))
    cli("meanshift", "a.png", "--scene", "objects", "--write", "table,polygons,svg,cutout")
    cli("meanshift", "a.png", "--scene", "objects", "-o", "a.gpkg")
    assert json.loads(Path("segmented/a.meanshift.geojson").read_text())["features"] == []
    assert len(read_features("a.gpkg")[0]) == 0
    assert len(Path("segmented/a.meanshift.csv").read_text().splitlines()) == 1


@pytest.mark.parametrize("west", [0, 170])
def test_geojson_is_clipped_at_the_poles(cli, west):
    pixel_centers_at_poles = Affine(1, 0, west, 0, -1, 90.5)
    save_raster("a.tif", COLORS[make_rectangle_labels(181, 30)], "EPSG:4326", pixel_centers_at_poles)
    cli("kmeans", "a.tif", "-o", "a.geojson")
    polygons = read_features("a.geojson")[0]
    assert shapely.total_bounds(polygons)[1::2].tolist() == [-90, 90]
    assert shapely.area(polygons).sum() == pytest.approx(180 * 30)


def test_geojson_rejects_segment_beyond_a_pole(cli):
    save_raster("a.tif", COLORS[make_rectangle_labels()], "EPSG:4326", Affine(1, 0, 0, 0, -1, 150))
    assert "WGS 84" in cli("kmeans", "a.tif", "-o", "a.geojson", status=1).errors
