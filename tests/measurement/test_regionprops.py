"""The measurement table, compared with scikit-image's regionprops and with PROJ."""

import codecs
import io
import json
from pathlib import Path

import numpy as np
import pandas
import pyproj
import pytest
import rasterio.warp
import shapely
import shapely.affinity
from helpers import COLORS, VARIANTS, add_noise, load_array, make_rectangle_labels, save_image
from rasterio import Affine
from rasterio.crs import CRS
from scipy.spatial import ConvexHull
from shapes import make_disc_image, make_random_labels, save_raster
from skimage.measure import find_contours, regionprops

import segtool
from segtool.image.picture import Georeference, PixelSize
from segtool.io.writers.tables import encode_csv, format_rows
from segtool.measurement.regionprops import measure_geometry, measure_segments

SHAPE_COLUMNS = (
    "area",
    "perimeter",
    "axis_major_length",
    "axis_minor_length",
    "eccentricity",
    "feret_diameter_max",
    "solidity",
)


def compute_min_feret(region, spacing):
    """The minimum caliper width of the contour whose maximum is scikit-image's feret_diameter_max."""
    points = np.vstack(find_contours(np.pad(region.image_convex, 1), 0.5)) * spacing
    normals = ConvexHull(points).equations[:, :2]
    return np.ptp(points @ normals.T, axis=0).min()


def assert_matches_regionprops(table, labels, pixels, spacing=(1, 1), names=SHAPE_COLUMNS):
    regions = regionprops(labels, np.atleast_3d(pixels).astype(float), spacing=spacing)
    assert list(table["label"]) == [region.label for region in regions]
    for name in names:
        assert np.allclose(table[name], [region[name] for region in regions], atol=1e-5), name
    assert np.allclose(table["equivalent_diameter"], [region.equivalent_diameter_area for region in regions])
    assert np.allclose(table["feret_diameter_min"], [compute_min_feret(region, spacing) for region in regions])
    if spacing[0] == spacing[1]:
        circularities = [4 * np.pi * region.area / region.perimeter_crofton**2 for region in regions]
        assert np.allclose(table["circularity"], circularities)
    assert np.allclose(np.c_[table["y"], table["x"]] * spacing, [region.centroid for region in regions])
    assert np.array_equal(
        np.c_[table["y0"], table["x0"], table["y1"], table["x1"]], [region.bbox for region in regions]
    )
    border_labels = {*labels[[0, -1]].ravel(), *labels[:, [0, -1]].ravel()}
    assert list(table["touches_rim"]) == [region.label in border_labels for region in regions]
    angle_errors = np.asarray(table["orientation"]) - [region.orientation for region in regions]
    is_elongated = np.asarray(table["eccentricity"]) > 0.01
    assert np.allclose(np.sin(angle_errors)[is_elongated], 0, atol=1e-6)
    for name in ("mean", "std", "min", "max"):
        for band, expected in enumerate(np.array([region[f"intensity_{name}"] for region in regions]).T, 1):
            assert np.allclose(table[f"{name}_{band}"], expected), name


@pytest.mark.parametrize("seed", range(12))
def test_table_matches_regionprops(seed, monkeypatch):
    window_shape = (1 + seed, 5 + 4 * seed)  # small, so that segments cross windows
    monkeypatch.setattr("segtool.measurement.regionprops._WINDOW_SHAPE", window_shape)
    labels, count = make_random_labels(seed)
    dtype = [np.uint8, np.int16, np.float32, np.uint32][seed % 4]
    pixels = np.random.default_rng(seed).uniform(0, 200, (*labels.shape, 1 + seed % 5)).astype(dtype)
    assert_matches_regionprops(measure_segments(labels, count, segtool.Picture(pixels)), labels, pixels)


@pytest.mark.parametrize("pixel_size", [(0.25, 0.25), (0.5, 2.0)])
def test_table_uses_physical_units(pixel_size):
    labels, count = make_random_labels(3)
    pixels = np.random.default_rng(0).integers(0, 999, (*labels.shape, 2))
    image = segtool.Picture(pixels, pixel_size=PixelSize(*pixel_size, "µm"), scales=(0.1, -2), offsets=(5, 0))
    table = measure_segments(labels, count, image)
    names = [name for name in SHAPE_COLUMNS if name != "perimeter" or pixel_size[0] == pixel_size[1]]
    assert_matches_regionprops(table, labels, pixels * (0.1, -2) + (5, 0), pixel_size[::-1], names)
    assert set(table["unit"]) == {"µm"}


def test_perimeter_supports_anisotropic_pixels():
    table = measure_geometry(np.ones((11, 31), np.int32), 1, PixelSize(0.5, 2, "m"), None)
    assert table["perimeter"][0] == pytest.approx(2 * 30 * 0.5 + 2 * 10 * 2)


@pytest.mark.parametrize("pixel_size", [(1, 1), (1, 2), (3, 1)])
def test_circularity_of_disc_is_near_one(pixel_size):
    y, x = np.indices((250, 250)) - 125
    labels = (np.hypot(x * pixel_size[0], y * pixel_size[1]) < 120).astype(np.int32)
    assert measure_geometry(labels, 1, PixelSize(*pixel_size, "m"), None)["circularity"][0] == pytest.approx(
        1, abs=0.02
    )


def test_shape_descriptors_use_ground_lengths():
    y, x = np.indices((200, 400))
    labels = (np.hypot((x - 200) / 2, y - 100) < 90).astype(np.int32)  # a disc on the ground, at 60° N
    georeference = Georeference(CRS.from_epsg(4326).to_wkt(), (1e-4, 0, 10, 0, -1e-4, 60.01))
    table = measure_geometry(labels, 1, None, georeference)
    _, _, diameter = pyproj.Geod(ellps="WGS84").inv(10, 59.991, 10, 60.009)
    diameters = [table[name][0] for name in ("equivalent_diameter", "feret_diameter_max", "feret_diameter_min")]
    assert diameters == pytest.approx([diameter] * 3, rel=0.015)
    assert table["circularity"][0] == pytest.approx(1, abs=0.02)


def test_shape_descriptors_follow_band_columns():
    names = list(segtool.segment(COLORS[make_rectangle_labels()], "kmeans").table())
    assert names[-6:-4] == ["max_3", "equivalent_diameter"]


def test_tiled_table_matches_regionprops(cli):
    pixels, _ = make_disc_image()
    cli("meanshift", save_image("a.png", pixels), "--scene", "objects", "--tile-size", 64, "--write", "table,labels")
    prefix = "segmented/a.meanshift"
    assert_matches_regionprops(pandas.read_csv(f"{prefix}.csv"), load_array(f"{prefix}.labels.png"), pixels)


def test_std_is_accurate_with_large_mean():
    pixels = 1e9 + np.arange(12.0).reshape(3, 4, 1) % 2
    assert measure_segments(np.ones((3, 4), np.int32), 1, segtool.Picture(pixels))["std_1"][0] == pytest.approx(0.5)


@pytest.mark.parametrize(("latitude", "step"), [(0, 0.001), (60, 0.001), (-45, 0.001), (80, 0.5)])
def test_table_measures_geographic_crs_in_meters(latitude, step):
    georeference = Georeference(CRS.from_epsg(4326).to_wkt(), (step, 0, 10, 0, -step, latitude))
    table = measure_geometry(np.ones((100, 60), np.int32), 1, None, georeference)

    def project_box(inset, projection):
        box = shapely.box(10 + inset, latitude - 100 * step + inset, 10 + 60 * step - inset, latitude - inset)
        return shapely.geometry.shape(rasterio.warp.transform_geom("EPSG:4326", projection, box.segmentize(step)))

    assert table["unit"][0] == "m"
    assert table["area"][0] == pytest.approx(project_box(0, "EPSG:6933").area, rel=1e-4)  # an equal-area projection
    local_projection = f"+proj=tmerc +lon_0={10 + 30 * step} +datum=WGS84"
    assert table["perimeter"][0] == pytest.approx(
        project_box(step / 2, local_projection).length, rel=0.02 if step > 0.1 else 1e-4
    )
    assert (table["map_x"][0], table["map_y"][0]) == pytest.approx((10 + 30 * step, latitude - 50 * step))


@pytest.mark.parametrize(("method", "options"), VARIANTS)
def test_table_matches_regionprops_for_every_method(method, options):
    pixels = add_noise(COLORS[make_rectangle_labels()], 2)
    result = segtool.segment(pixels, method, **options)
    assert_matches_regionprops(pandas.DataFrame(result.table()), result.labels, pixels)


def test_command_writes_table(cli):
    pixels = add_noise(COLORS[make_rectangle_labels()], 4)
    cli("meanshift", save_image("a.png", pixels), "--write", "table,labels,json")
    prefix = "segmented/a.meanshift"
    assert_matches_regionprops(pandas.read_csv(f"{prefix}.csv"), load_array(f"{prefix}.labels.png"), pixels)
    assert json.loads(Path(f"{prefix}.json").read_text())["unit"] == "px"


@pytest.mark.parametrize("unit", ["=1+1", " @SUM(A1)", '-2,"x";=3', "+µm"])
def test_csv_escapes_unit_that_resembles_formula(unit):
    table = measure_geometry(*make_random_labels(0), PixelSize(1, 1, unit), None)
    content = b"".join(encode_csv(list(table), format_rows(table), unit.isascii()))
    assert set(pandas.read_csv(io.BytesIO(content))["unit"]) == {"'" + unit}
    assert content.startswith(codecs.BOM_UTF8) == ("µ" in unit)


def measure_raster(crs, transform, labels):
    crs = CRS.from_user_input(crs)
    pixel_size = PixelSize(np.hypot(transform.a, transform.d), np.hypot(transform.b, transform.e), "map unit")
    return measure_geometry(labels, 1, pixel_size, Georeference(crs.to_wkt(), transform[:6]))


def measure_geodesic_box(crs, transform, *bounds):
    """Return the area and perimeter of a box in pixel coordinates, in the unit of `crs`."""
    crs = pyproj.CRS(crs)
    box = shapely.affinity.affine_transform(shapely.box(*bounds).segmentize(0.25), transform.to_shapely())
    x, y = shapely.get_coordinates(box).T
    to_angles = pyproj.Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True)
    area, perimeter = crs.get_geod().polygon_area_perimeter(*to_angles.transform(x, y, radians=True), radians=True)
    meters_per_unit = crs.axis_info[0].unit_conversion_factor
    return abs(area) / meters_per_unit**2, perimeter / meters_per_unit


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:3857", Affine(2, 0, 1.2e6, 0, -2, 8.4e6)),
        ("EPSG:3857+5773", Affine(20, 9, 1.2e6, 5, -30, -5e6)),  # compound, rotated and sheared
        ("EPSG:3857", Affine(1e5, 0, 1.7e7, 0, -2e5, 2e7)),  # across the antimeridian, from 85° N
        ("EPSG:3413", Affine(8e4, 0, -4e6, 0, -8e4, 4e6)),  # around the pole
        ("EPSG:4087", Affine(500, 0, 0, 0, -500, 6e6)),  # plate carrée
        ("EPSG:6933", Affine(500, 0, 0, 0, -500, 6e6)),  # equal-area, with wrong lengths
        ("+proj=sinu +R=6371007", Affine(500, 0, 8e6, 0, -500, 6e6)),
        ("+proj=merc +ellps=intl +towgs84=-87,-98,-121 +units=ft", Affine(5, 0, 0, 0, -5, 2e7)),
        ("+proj=eqc +R=3396190", Affine(100, 0, 0, 0, -100, 3e6)),  # Mars
        ("+proj=ortho +R=6371000", Affine(1.3e5, 0, -6.5e6, 0, -1.3e5, 6.5e6)),  # corners outside the domain
    ],
)
def test_table_has_ground_measures_in_distorted_projection(crs, transform):
    labels = np.zeros((100, 100), np.int32)
    labels[30:75, 20:80] = 1
    table = measure_raster(crs, transform, labels)
    expected_area, _ = measure_geodesic_box(crs, transform, 20, 30, 80, 75)
    _, expected_perimeter = measure_geodesic_box(crs, transform, 20.5, 30.5, 79.5, 74.5)
    assert table["area"][0] == pytest.approx(expected_area, rel=3e-3)
    assert table["perimeter"][0] == pytest.approx(expected_perimeter, rel=3e-3)


@pytest.mark.parametrize(("crs", "x", "y"), [("EPSG:32633", 2e5, 5e6), ("EPSG:6933", 0, 6e6), ("EPSG:5070", 0, 2e6)])
def test_table_keeps_map_area_in_utm_and_equal_area_projections(crs, x, y):
    table = measure_raster(crs, Affine(10, 0, x, 0, -10, y), np.ones((30, 40), np.int32))
    assert table["area"][0] == 120_000


@pytest.mark.parametrize("options", [(), ("--tile-size", 64)])
def test_command_writes_ground_area_for_web_mercator(cli, options):
    transform = Affine(2000, 0, 1.2e6, 0, -2000, 8.4e6)
    save_raster("a.tif", add_noise(COLORS[make_rectangle_labels(100, 150)], 3), "EPSG:3857", transform)
    cli("meanshift", "a.tif", "-o", "a.csv", *options)
    expected_area, _ = measure_geodesic_box("EPSG:3857", transform, 0, 0, 150, 100)
    assert pandas.read_csv("a.csv")["area"].sum() == pytest.approx(expected_area, rel=1e-4)


def test_collect_measures_ground_area_from_png_labels_without_source(cli):
    transform = Affine(20, 0, 1.2e6, 0, -20, 8.4e6)
    save_raster("a.tif", COLORS[make_rectangle_labels()], "EPSG:3857", transform)
    cli("kmeans", "a.tif", "--write", "labels,json", "--label-format", "png")
    Path("a.tif").unlink()
    cli("collect", "segmented", "-o", "all.csv")
    expected_area, _ = measure_geodesic_box("EPSG:3857", transform, 0, 0, 60, 40)
    assert pandas.read_csv("all.csv")["area"].sum() == pytest.approx(expected_area, rel=1e-4)
