"""Encoding polygons and their attributes as GeoJSON or as a GeoPackage."""

import io
import json
import math
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import shapely

from segtool.errors import ImageError
from segtool.io.atomic import Content
from segtool.io.temporary_directory import TemporaryDirectory
from segtool.io.writers.tables import round_value

GEOPACKAGE_SUFFIX = ".gpkg"

_LAYER_NAME = "segments"
_UNDEFINED_CRS = 'LOCAL_CS["Undefined Cartesian SRS"]'  # GeoPackage's name for coordinates without a CRS
_GEOPACKAGE_VERSION = "1.2"  # older GDAL and QGIS warn about newer versions
_DATE_OPTION = "OGR_CURRENT_DATE"
_FIXED_DATE = "2000-01-01T00:00:00.000Z"  # makes the output reproducible

_config_lock = threading.Lock()  # GDAL's configuration is global


def encode_geojson(polygons: Iterable[shapely.Geometry], table: Mapping[str, np.ndarray]) -> Iterator[bytes]:
    """Yield a FeatureCollection in chunks. Each feature has its own line, for grep and diff."""
    return map(str.encode, _format_geojson(polygons, table))


def _format_geojson(polygons: Iterable[shapely.Geometry], table: Mapping[str, np.ndarray]) -> Iterator[str]:
    yield '{"type":"FeatureCollection","features":['
    for index, polygon in enumerate(polygons):
        row = {name: _convert_to_json(column.item(index)) for name, column in table.items()}
        properties = json.dumps(row, separators=(",", ":"))
        yield ",\n" if index else "\n"
        yield f'{{"type":"Feature","properties":{properties},"geometry":{shapely.to_geojson(polygon)}}}'
    yield "\n]}\n"


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, float):
        return round_value(value) if math.isfinite(value) else None
    return value


def encode_geopackage(
    batches: Iterable[np.ndarray],
    table: Mapping[str, np.ndarray],
    crs: str | None,
    directory: TemporaryDirectory | None,
) -> Content:
    """Write to a file in `directory`, or to memory if it is None.

    Only a file can take more than one batch of polygons. The first batch determines the layer's geometry type.
    """
    from pyogrio.errors import DataLayerError, DataSourceError

    target = directory.create_path(GEOPACKAGE_SUFFIX) if directory else io.BytesIO()
    start = 0
    try:
        for polygons in batches:
            rows = {name: column[start : start + len(polygons)] for name, column in table.items()}
            _write_features(target, polygons, rows, crs, append=start > 0)
            start += len(polygons)
    except (DataLayerError, DataSourceError) as error:
        raise ImageError(f"cannot write the GeoPackage: {str(error).splitlines()[0]}") from error
    return target.getvalue() if isinstance(target, io.BytesIO) else target


def _write_features(
    target: Any, polygons: np.ndarray, rows: Mapping[str, np.ndarray], crs: str | None, append: bool
) -> None:
    import pyogrio.raw

    has_multipolygons = not (shapely.get_type_id(polygons) == shapely.GeometryType.POLYGON).all()
    mode_settings = {"append": True} if append else {"dataset_options": {"VERSION": _GEOPACKAGE_VERSION}}
    with _config_lock:
        previous_date = pyogrio.get_gdal_config_option(_DATE_OPTION)
        pyogrio.set_gdal_config_options({_DATE_OPTION: _FIXED_DATE})
        try:
            pyogrio.raw.write(
                target,
                shapely.to_wkb(polygons),
                list(rows.values()),
                list(rows),
                layer=_LAYER_NAME,
                driver="GPKG",
                geometry_type="MultiPolygon" if has_multipolygons else "Polygon",
                promote_to_multi=has_multipolygons,
                crs=crs or _UNDEFINED_CRS,
                **mode_settings,
            )
        finally:
            pyogrio.set_gdal_config_options({_DATE_OPTION: previous_date})
