"""Georeferenced outputs keep a CRS that GeoTIFF keys cannot express."""

from pathlib import Path

import numpy as np
import pyogrio
import pytest
import rasterio
import tifffile
from helpers import COLORS, add_noise, make_rectangle_labels
from rasterio import Affine
from rasterio.crs import CRS
from shapes import save_raster

TRANSFORM = Affine(0.11, 0, -5, 0, -0.11, 5)
PIXELS = add_noise(COLORS[make_rectangle_labels(80, 100)], 3)


@pytest.mark.parametrize("options", [(), ("--tile-size", 64)])
@pytest.mark.parametrize(
    "crs",
    [
        "+proj=ob_tran +o_proj=longlat +o_lon_p=0 +o_lat_p=39.25 +lon_0=18 +R=6371229",
        "+proj=ob_tran +o_proj=eqc +o_lat_p=30 +lon_0=18 +R=6371229",
        "+proj=eqearth +lon_0=10 +datum=WGS84",
        "+proj=geos +h=35786023 +lon_0=-75 +sweep=x +ellps=GRS80",
    ],
)
def test_outputs_keep_crs_without_geotiff_keys(cli, crs, options):
    save_raster("a.tif", PIXELS, crs, TRANSFORM)
    with rasterio.open("a.tif") as source:
        expected_crs = source.crs
    cli("meanshift", "a.tif", "--write", "labels,polygons", "--polygon-format", "gpkg", *options)
    cli("meanshift", "a.tif", "-o", "color.tif", *options)
    for path in ("segmented/a.meanshift.labels.tif", "color.tif"):
        with rasterio.open(path) as output:
            assert output.crs == expected_crs
            assert output.transform == TRANSFORM
            assert np.count_nonzero(output.read(1)) == 80 * 100
    assert CRS.from_user_input(pyogrio.read_info("segmented/a.meanshift.gpkg")["crs"]) == expected_crs
    assert not list(Path("segmented").glob("*.aux.xml"))


def test_label_tiff_has_standard_keys_for_epsg_crs(cli):
    cli("kmeans", save_raster("a.tif", PIXELS, "EPSG:32633", TRANSFORM), "--write", "labels")
    with tifffile.TiffFile("segmented/a.kmeans.labels.tif") as tiff:
        assert tiff.geotiff_metadata["ProjectedCSTypeGeoKey"] == 32633
