"""A vector feature for each segment, with the table's columns as attributes."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from segtool.io.atomic import Content
from segtool.io.writers.vectors import GEOPACKAGE_SUFFIX, encode_geojson, encode_geopackage
from segtool.results.result import Result
from segtool.vectorize.polygons import reproject_to_wgs84, transform_polygons

_GEOJSON_BATCH_SIZE = 2000  # limits memory, since reprojection copies the vertices several times


def encode_polygons(result: Result, suffix: str, tolerance: float) -> Content | Iterator[bytes]:
    """Encode a GeoPackage in the raster's CRS, or GeoJSON in WGS 84. Without a transform, coordinates are pixels."""
    georeference = result.image.georeference
    transform = crs = None
    if georeference and georeference.transform:
        transform = georeference.transform
        crs = georeference.crs
    batches = result.iter_polygon_batches(tolerance)
    if suffix.lower() == GEOPACKAGE_SUFFIX:
        transformed_batches = (transform_polygons(batch, transform) for batch in batches)
        return encode_geopackage(transformed_batches, result.columns, crs, result.temporary_directory)
    batches = chain.from_iterable(map(_split_batch, batches))
    if transform and crs:
        transformed_batches = (reproject_to_wgs84(batch, transform, crs) for batch in batches)
    else:
        transformed_batches = (transform_polygons(batch, transform) for batch in batches)
    return encode_geojson(chain.from_iterable(transformed_batches), result.columns)


def _split_batch(polygons: np.ndarray) -> Iterator[np.ndarray]:
    return (polygons[start : start + _GEOJSON_BATCH_SIZE] for start in range(0, len(polygons), _GEOJSON_BATCH_SIZE))


def build_polygons_notice(result: Result) -> str | None:
    georeference = result.image.georeference
    if georeference and not georeference.transform:
        return "the polygons are in pixels: the raster has no affine transform; warp it first, as with gdalwarp"
    if georeference and not georeference.crs:
        return "the polygons are in the raster's own coordinates: the file specifies no CRS"
    return None
