"""Encoding a georeferenced raster as a GeoTIFF, through rasterio."""

import io

import numpy as np
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.io import MemoryFile
from rasterio.transform import Affine

from segtool.image.picture import Georeference
from segtool.io.readers.gdal_sandbox import suppress_warnings

_COLOR_SETTINGS = {1: {}, 3: {"photometric": "rgb"}, 4: {"photometric": "rgb", "alpha": "yes"}}  # by band count

_KEY_DIRECTORY_TAG = 34735
_ASCII_PARAMS_TAG = 34737
_KEY_DIRECTORY_VERSION = (1, 1, 0)
_MODEL_TYPE_KEY = 1024
_RASTER_TYPE_KEY = 1025
_PCS_CITATION_KEY = 3073
_USER_DEFINED = 32767
_PIXEL_IS_AREA = 1
_PLACEHOLDER_EPSG = 4326  # makes GDAL write the two tags that `_embed_wkt` overwrites


def encode_geotiff(pixels: np.ndarray, georeference: Georeference, nodata: int | None = None) -> bytes:
    """Encode gray, RGB or RGBA `pixels`. A CRS that GeoTIFF keys cannot express is embedded as WKT."""
    crs = CRS.from_wkt(georeference.crs) if georeference.crs else CRS()
    if georeference.crs and _needs_embedded_wkt(georeference, crs):
        return _embed_wkt(_encode_with_keys(pixels, georeference, CRS.from_epsg(_PLACEHOLDER_EPSG), nodata), crs)
    return _encode_with_keys(pixels, georeference, crs, nodata)


def _needs_embedded_wkt(georeference: Georeference, crs: CRS) -> bool:
    """Return whether GDAL reads another CRS, or none, from the keys that it writes for `crs`."""
    probe = _encode_with_keys(np.zeros((1, 1), np.uint8), georeference, crs, None)
    with MemoryFile(probe) as file, suppress_warnings(), file.open() as dataset:
        stored_crs = dataset.crs or dataset.gcps[1]
    # Equal PROJ parameters leave only names or axis order to differ, and more programs read keys than WKT.
    return not stored_crs or (stored_crs != crs and stored_crs.to_dict() != crs.to_dict())


def _embed_wkt(content: bytes, crs: CRS) -> bytes:
    """Replace the GeoTIFF keys by a user-defined model with an ESRI PE string, from which GDAL reads any WKT."""
    import tifffile

    citation = f"ESRI PE String = {crs.to_wkt()}|".encode()
    keys = [  # ID, tag that holds the value, count, value or offset
        (_MODEL_TYPE_KEY, 0, 1, _USER_DEFINED),
        (_RASTER_TYPE_KEY, 0, 1, _PIXEL_IS_AREA),
        (_PCS_CITATION_KEY, _ASCII_PARAMS_TAG, len(citation), 0),
    ]
    file = io.BytesIO(content)
    with tifffile.TiffFile(file) as tiff:
        tags = tiff.pages.first.tags
        tags[_KEY_DIRECTORY_TAG].overwrite([*_KEY_DIRECTORY_VERSION, len(keys), *np.ravel(keys).tolist()])
        tags[_ASCII_PARAMS_TAG].overwrite(citation)
    return file.getvalue()


def _encode_with_keys(pixels: np.ndarray, georeference: Georeference, crs: CRS, nodata: int | None) -> bytes:
    bands = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    band_count, height, width = bands.shape
    settings = {"compress": "deflate", "zlevel": 1, "bigtiff": "if_safer", **_COLOR_SETTINGS[band_count]}
    if georeference.transform:
        settings["transform"] = Affine(*georeference.transform)
    elif georeference.control_points:
        settings["gcps"] = [
            GroundControlPoint(*point, id=str(number)) for number, point in enumerate(georeference.control_points, 1)
        ]
    with MemoryFile() as file:
        with suppress_warnings():
            dataset = file.open("GTiff", width, height, band_count, crs, dtype=bands.dtype, nodata=nodata, **settings)
        with dataset:
            if georeference.rpcs:
                dataset.update_tags(ns="RPC", **georeference.rpcs)
            dataset.write(bands)
        return file.read()
