"""One shapely geometry per segment, in pixel coordinates, in the raster's CRS or in WGS 84.

A label image on disk is traced window by window into a temporary file, and each segment's fragments are then merged.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np
import shapely
import shapely.affinity
from rasterio import warp
from rasterio.crs import CRS

from segtool.errors import ImageError
from segtool.image.picture import Transform
from segtool.image.window import Window, WindowedArray, list_nonempty_windows, read_padded_window
from segtool.measurement.geodesy import transform_points
from segtool.parallel import imap_threads
from segtool.vectorize.simplify import simplify_arcs
from segtool.vectorize.tracing import split_into_arcs, trace_contours

_WGS84 = "EPSG:4326"
_MAX_EDGE_PIXELS = 16
_MAX_EDGE_METERS = 20_000
_SUBPIXEL_GRID = 1 << 20  # steps per pixel; points inserted on an edge are rounded so that both its sides agree
_DEGREE_DECIMALS = 10  # about 0.01 mm
_METERS_PER_DEGREE = 111_000
_LONGITUDE_PERIOD = 360
_MAX_LONGITUDE = 180
_MAX_LATITUDE = 90
_MAX_LONGITUDE_STEP = 90  # degrees; an edge spans more only at a pole or across the antimeridian

_WINDOW_SHAPE = (2048, 2048)
_BATCH_BYTES = 1 << 21  # of WKB; reprojection and serialization need many times as much memory


def trace_polygons(
    labels: np.ndarray, segment_count: int, tolerance: float, padded_labels: np.ndarray | None = None
) -> np.ndarray:
    """Return the geometries of the labels 1 to `segment_count` in pixel coordinates, simplified within `tolerance`.

    `labels` and `padded_labels` are as for `trace_contours`.
    """
    if segment_count == 0:
        return np.empty(0, object)
    contours, is_junction = trace_contours(labels, segment_count, padded_labels)
    if tolerance:
        arcs = split_into_arcs(contours.rings, is_junction)
        simplified = simplify_arcs(arcs.polylines, tolerance)
        contours = contours._replace(rings=arcs.assemble_rings(simplified))
    return contours.to_geometries()


def transform_polygons(polygons: np.ndarray, transform: Transform | None) -> np.ndarray:
    """Apply `transform`, if any, and orient shells counterclockwise with y pointing up, as GeoJSON requires."""
    if transform:
        polygons = shapely.transform(polygons, lambda points: transform_points(points, transform))
    return shapely.orient_polygons(polygons)


def reproject_to_wgs84(polygons: np.ndarray, transform: Transform, wkt: str) -> np.ndarray:
    """Reproject `polygons` from pixel coordinates. They are split at the antimeridian, as RFC 7946 requires."""
    crs = CRS.from_wkt(wkt)

    def to_degrees(points: np.ndarray) -> np.ndarray:
        map_points = transform_points(np.round(points * _SUBPIXEL_GRID) / _SUBPIXEL_GRID, transform)
        try:
            degrees = np.column_stack(warp.transform(crs, _WGS84, *map_points.T))
        except Exception as error:  # rasterio does not export the classes of GDAL's errors
            raise _create_reprojection_error() from error
        if not np.isfinite(degrees).all():
            raise _create_reprojection_error()
        return degrees

    max_edge_length = _compute_max_edge_length(transform, crs)
    reprojected = shapely.transform(shapely.segmentize(polygons, max_edge_length), to_degrees)
    west, south, east, north = shapely.bounds(reprojected).T
    crosses_antimeridian = (east - west > _MAX_LONGITUDE_STEP) | (west < -_MAX_LONGITUDE) | (east > _MAX_LONGITUDE)
    passes_pole = (south < -_MAX_LATITUDE) | (north > _MAX_LATITUDE)
    for index in np.flatnonzero(crosses_antimeridian | passes_pole):
        reprojected[index] = _clip_to_world(reprojected[index])
    return shapely.orient_polygons(shapely.transform(reprojected, lambda points: points.round(_DEGREE_DECIMALS)))


def _compute_max_edge_length(transform: Transform, crs: CRS) -> float:
    """Return the length in pixels above which an edge could be visibly curved in longitude and latitude."""
    a, _, _, d, _, _ = transform
    meters_per_unit = crs.linear_units_factor[1] if crs.is_projected else _METERS_PER_DEGREE
    pixel_meters = math.hypot(a, d) * meters_per_unit
    return min(_MAX_EDGE_PIXELS, max(_MAX_EDGE_METERS / pixel_meters, 1))


def _clip_to_world(polygon: shapely.Geometry) -> shapely.Geometry:
    """Split a geometry whose longitudes wrap around or exceed ±180 degrees, and clip it at the poles."""
    components = [_unwrap_longitudes(component) for component in shapely.get_parts(polygon)]
    world = shapely.box(-_MAX_LONGITUDE, -_MAX_LATITUDE, _MAX_LONGITUDE, _MAX_LATITUDE)
    copies = [
        shapely.affinity.translate(component, _LONGITUDE_PERIOD * period_count)
        for component in components
        for period_count in (-1, 0, 1)
    ]
    parts = shapely.get_parts(shapely.intersection(copies, world))
    clipped = shapely.union_all(parts[shapely.area(parts) > 0])
    if clipped.is_empty:
        raise _create_reprojection_error()
    return clipped


def _unwrap_longitudes(component: shapely.Polygon) -> shapely.Polygon:
    """Make the longitudes continuous. This fails for a polygon that contains or touches a pole."""
    rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(component)]
    shell, *holes = rings
    for ring in rings:
        longitudes = ring[:, 0]
        longitudes[1:] -= _LONGITUDE_PERIOD * np.round(np.diff(longitudes) / _LONGITUDE_PERIOD).cumsum()
        shell_center = (shell[:, 0].min() + shell[:, 0].max()) / 2
        longitudes -= _LONGITUDE_PERIOD * np.round((longitudes.mean() - shell_center) / _LONGITUDE_PERIOD)
        if abs(np.diff(longitudes, append=longitudes[0])).max() > _MAX_LONGITUDE_STEP:
            raise _create_reprojection_error()
    unwrapped = shapely.Polygon(shell, holes)
    if not unwrapped.is_valid:
        raise _create_reprojection_error()
    return unwrapped


def _create_reprojection_error() -> ImageError:
    return ImageError(
        "the coordinates cannot be converted to WGS 84, which GeoJSON requires; use --polygon-format gpkg"
    )


def trace_polygons_by_windows(labels: WindowedArray, tolerance: float, path: Path) -> Iterator[np.ndarray]:
    """Yield batches of geometries in label order. Labels are consecutive from 1. `path` is for a temporary file."""
    windows = list_nonempty_windows(labels, _WINDOW_SHAPE)
    fragment_labels = [np.empty(0, int)]
    byte_counts = [np.empty(0, int)]
    with open(path, "x+b") as file:
        for present_labels, fragments in imap_threads(partial(_trace_window, labels, tolerance), windows):
            fragment_labels.append(present_labels)
            byte_counts.append(np.fromiter(map(len, fragments), int))
            file.writelines(fragments)
        yield from _merge_fragments(file, np.concatenate(fragment_labels), np.concatenate(byte_counts))
    path.unlink()


def _trace_window(labels: WindowedArray, tolerance: float, window: Window) -> tuple[np.ndarray, list[bytes]]:
    """Return the labels that occur in `window`, and the WKB of each one's fragment."""
    padded_labels = read_padded_window(labels, window, 1)
    window_labels = padded_labels[1:-1, 1:-1]
    is_present = np.zeros(window_labels.max() + 1, bool)
    is_present[window_labels] = True
    is_present[0] = False
    present_labels = np.flatnonzero(is_present)
    sequential_labels = is_present.cumsum(dtype=np.int32).take(window_labels)
    polygons = trace_polygons(sequential_labels, len(present_labels), tolerance, padded_labels)
    origin = np.array([window.left, window.top])
    return present_labels, shapely.to_wkb(shapely.transform(polygons, lambda points: points + origin)).tolist()


def _merge_fragments(file: BinaryIO, fragment_labels: np.ndarray, byte_counts: np.ndarray) -> Iterator[np.ndarray]:
    """Yield batches with the union of each label's fragments, which `file` holds as consecutive WKB records."""
    offsets = byte_counts.cumsum() - byte_counts
    order = np.argsort(fragment_labels, kind="stable")
    label_starts = np.flatnonzero(np.diff(fragment_labels[order], prepend=0))
    batch = []
    batch_bytes = 0
    for start, stop in pairwise(np.append(label_starts, len(order))):
        fragments = []
        for index in order[start:stop]:
            file.seek(offsets[index])
            fragments.append(shapely.from_wkb(file.read(byte_counts[index])))
            batch_bytes += byte_counts[index]
        batch.append(fragments[0] if len(fragments) == 1 else shapely.union_all(fragments))
        if batch_bytes > _BATCH_BYTES and stop < len(order):
            yield np.array(batch, object)
            batch = []
            batch_bytes = 0
    yield np.array(batch, object)
