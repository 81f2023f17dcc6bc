"""The physical size of a pixel at any position in an image.

It varies with latitude in a geographic CRS. In a projected CRS it varies with the projection's scale distortion,
which is sampled on a grid over the raster. Offsets "on the ground" are measured on the ellipsoid.
"""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from segtool.image.picture import Georeference, PixelSize, PixelSizeOverride, Transform
from segtool.records import record

_SCALE_TOLERANCE = 0.01  # smaller scale errors, such as UTM's, are not corrected, so that measures match a GIS's
_PROBE_GRID_SIZE = 9  # nodes per side, to decide whether a correction is needed
_GRID_SIZE = 129  # nodes per side; interpolation errs by about 0.1% on a Mercator map of the world

# From pixel coordinates (n, 2) to the Jacobians (n, 3, 2) of geocentric with respect to map coordinates.
# They are NaN outside the projection's domain.
JacobianFunction = Callable[[np.ndarray], np.ndarray]

_ELLIPSOID_PATTERN = re.compile(r'(?:SPHEROID|ELLIPSOID)\["[^"]*",\s*([^,]+),\s*([^,\]]+)')  # radius, 1 / flattening
_DIFFERENCE_STEP_METERS = 100  # for numerical derivatives; far above the error of PROJ's iterative inverses


@record
class Distortion:
    shape: tuple[int, ...]  # of the raster
    # Each has shape (_GRID_SIZE, _GRID_SIZE), with nodes from the first pixel's center to the last one's.
    x_scale: np.ndarray  # the three entries of the upper triangular matrix from map offsets to ground offsets
    shear: np.ndarray
    y_scale: np.ndarray
    preserves_area: bool

    def interpolate_matrices(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return, for each pixel (x, y), the 2 x 2 matrix from map offsets to ground offsets."""
        from scipy.ndimage import map_coordinates

        node_spacing = np.maximum(np.subtract(self.shape, 1), 1) / (_GRID_SIZE - 1)
        coordinates = np.stack([y, x]) / node_spacing[:, None]
        matrices = np.zeros((len(x), 2, 2))
        for (row, column), grid in {(0, 0): self.x_scale, (0, 1): self.shear, (1, 1): self.y_scale}.items():
            matrices[:, row, column] = map_coordinates(grid, coordinates, order=1, mode="nearest")
        return matrices


def estimate_distortion(compute_jacobians: JacobianFunction, shape: tuple[int, ...]) -> Distortion | None:
    """Return None if lengths and areas on the map are within `_SCALE_TOLERANCE` of those on the ground."""
    probes = compute_jacobians(_make_grid(shape, _PROBE_GRID_SIZE))
    scales = np.linalg.svd(probes[_is_finite(probes)], compute_uv=False)
    preserves_area = _is_near_one(scales.prod(1))
    if preserves_area and _is_near_one(scales):
        return None

    from scipy.ndimage import distance_transform_edt

    jacobians = compute_jacobians(_make_grid(shape, _GRID_SIZE)).reshape(_GRID_SIZE, _GRID_SIZE, 3, 2)
    nearest_valid = distance_transform_edt(~_is_finite(jacobians), return_distances=False, return_indices=True)
    factors = np.linalg.qr(jacobians[tuple(nearest_valid)]).R
    factors *= np.sign(factors.diagonal(axis1=-2, axis2=-1))[..., None]
    return Distortion(shape, factors[..., 0, 0], factors[..., 0, 1], factors[..., 1, 1], preserves_area)


def _make_grid(shape: tuple[int, ...], size: int) -> np.ndarray:
    """Return the (x, y) of `size` x `size` nodes in row-major order, measured from the raster's corner."""
    height, width = shape
    x, y = np.meshgrid(np.linspace(0.5, width - 0.5, size), np.linspace(0.5, height - 0.5, size))
    return np.column_stack([x.ravel(), y.ravel()])


def _is_finite(matrices: np.ndarray) -> np.ndarray:
    return np.isfinite(matrices).all(axis=(-2, -1))


def _is_near_one(scales: np.ndarray) -> bool:
    return bool((abs(scales - 1) <= _SCALE_TOLERANCE).all())


@record
class Ellipsoid:
    """The ellipsoid of a geographic coordinate system."""

    radius: float  # at the equator, in meters
    flattening: float
    radians_per_unit: float

    def compute_meters_per_unit(self, latitudes: np.ndarray) -> np.ndarray:
        """Return the (east, north) length in meters of one angular unit at each of `latitudes`, as (n, 2)."""
        angles = latitudes * self.radians_per_unit
        squared_eccentricity = self.flattening * (2 - self.flattening)
        # The radii of curvature of the parallel and of the meridian.
        curvature_term = 1 - squared_eccentricity * np.sin(angles) ** 2
        east = self.radius * np.cos(angles) / np.sqrt(curvature_term)
        north = self.radius * (1 - squared_eccentricity) / curvature_term**1.5
        return np.column_stack([east, north]) * self.radians_per_unit

    def to_geocentric(self, points: np.ndarray) -> np.ndarray:
        """Convert rows of (longitude, latitude) to rows of (x, y, z) in meters."""
        longitudes, latitudes = points.T * self.radians_per_unit
        squared_eccentricity = self.flattening * (2 - self.flattening)
        normal_radii = self.radius / np.sqrt(1 - squared_eccentricity * np.sin(latitudes) ** 2)
        axis_distances = normal_radii * np.cos(latitudes)
        z = normal_radii * (1 - squared_eccentricity) * np.sin(latitudes)
        return np.column_stack([axis_distances * np.cos(longitudes), axis_distances * np.sin(longitudes), z])


@record
class PixelSpacing:
    unit: str
    transform: Transform  # from pixels to that unit, or to the angular unit of a geographic CRS
    ellipsoid: Ellipsoid | None = None  # of a geographic CRS
    distortion: Distortion | None = None  # of a projected CRS

    @property
    def is_uniform(self) -> bool:
        return self.ellipsoid is None and self.distortion is None

    def compute_jacobians(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return a matrix per pixel (x, y), as (n, 2, 2), whose columns are the offsets of one column and one row.

        If the spacing is uniform the shape is (1, 2, 2), which broadcasts.
        """
        a, b, _, d, e, _ = self.transform
        linear_part = np.array([[[a, b], [d, e]]], float)
        if self.distortion:
            return self.distortion.interpolate_matrices(x, y) @ linear_part
        if self.ellipsoid is None:
            return linear_part
        latitudes = transform_points(np.column_stack([x, y]) + 0.5, self.transform)[:, 1]
        return self.ellipsoid.compute_meters_per_unit(latitudes)[:, :, None] * linear_part

    def compute_pixel_areas(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        if self.distortion and self.distortion.preserves_area:
            return replace(self, distortion=None).compute_pixel_areas(x, y)
        (a, b), (d, e) = self.compute_jacobians(x, y).transpose(1, 2, 0)
        return abs(a * e - b * d)


def transform_points(points: np.ndarray, transform: Transform) -> np.ndarray:
    """Apply an affine `transform` to `points` (n, 2), given as (x, y).

    A matrix product is avoided because it could round equal points differently, and so separate adjacent polygons.
    """
    a, b, c, d, e, f = transform
    x, y = points.T
    return np.column_stack([a * x + b * y + c, d * x + e * y + f])


def get_pixel_spacing(pixel_size: PixelSize | None, georeference: Georeference | None) -> PixelSpacing:
    """Return the spacing in meters for a geographic CRS, else in the unit of `pixel_size`, else in pixels."""
    if isinstance(pixel_size, PixelSizeOverride):
        georeference = None
    if georeference and georeference.transform and georeference.crs:
        ellipsoid = _parse_ellipsoid(georeference.crs)
        if ellipsoid:
            return PixelSpacing("m", georeference.transform, ellipsoid)
    if pixel_size is None:
        return PixelSpacing("px", (1, 0, 0, 0, 1, 0))
    if georeference and georeference.transform:  # the transform may be rotated or sheared
        a, b, _, d, e, _ = georeference.transform
        scale = pixel_size.x / float(np.hypot(a, d))
        return PixelSpacing(pixel_size.unit, (scale * a, scale * b, 0, scale * d, scale * e, 0))
    return PixelSpacing(pixel_size.unit, (pixel_size.x, 0, 0, 0, pixel_size.y, 0))


def compute_ground_spacing(
    pixel_size: PixelSize | None, georeference: Georeference | None, shape: tuple[int, ...]
) -> PixelSpacing:
    """Return the pixel spacing, with the scale distortion of a raster of `shape` if its CRS is projected."""
    spacing = get_pixel_spacing(pixel_size, georeference)
    if isinstance(pixel_size, PixelSizeOverride) or not (georeference and georeference.transform and georeference.crs):
        return spacing
    from rasterio.crs import CRS

    crs = CRS.from_wkt(georeference.crs)
    transform = georeference.transform
    if not crs.is_projected:
        return spacing
    base_crs = CRS.from_user_input(json.dumps(_find_base_crs(crs.to_dict(projjson=True))))
    ellipsoid = _parse_ellipsoid(base_crs.to_wkt())
    if ellipsoid is None:
        return spacing
    offsets = np.eye(2) * _DIFFERENCE_STEP_METERS / crs.units_factor[1] / 2

    def to_geocentric(map_points: np.ndarray) -> np.ndarray:
        return ellipsoid.to_geocentric(_unproject_points(map_points, crs, base_crs))

    def compute_jacobians(pixel_points: np.ndarray) -> np.ndarray:
        points = transform_points(pixel_points, transform)
        differences = [to_geocentric(points + offset) - to_geocentric(points - offset) for offset in offsets]
        return np.stack(differences, axis=-1) / _DIFFERENCE_STEP_METERS

    return replace(spacing, distortion=estimate_distortion(compute_jacobians, shape))


def _find_base_crs(projjson: dict[str, Any]) -> dict[str, Any]:
    """Return the geographic CRS of a projected one, which may be wrapped in a compound or bound CRS."""
    if "components" in projjson:
        return _find_base_crs(projjson["components"][0])
    for key in ("source_crs", "base_crs"):
        if key in projjson:
            return _find_base_crs(projjson[key])
    return {"type": "GeographicCRS"} | projjson


def _unproject_points(points: np.ndarray, crs: Any, base_crs: Any) -> np.ndarray:
    """Return rows of (longitude, latitude), with NaN outside the projection's domain.

    GDAL either returns infinity for such a point or fails the whole call, which is then bisected.
    """
    from rasterio import warp
    from rasterio._err import CPLE_BaseError

    try:
        angles = np.column_stack(warp.transform(crs, base_crs, *points.T))
    except CPLE_BaseError:
        if len(points) == 1:
            return np.full((1, 2), np.nan)
        return np.concatenate([_unproject_points(half, crs, base_crs) for half in np.array_split(points, 2)])
    return np.where(np.isfinite(angles), angles, np.nan)


def _parse_ellipsoid(wkt: str) -> Ellipsoid | None:
    """Return the ellipsoid of a geographic CRS, or None for any other CRS."""
    from rasterio.crs import CRS

    crs = CRS.from_wkt(wkt)
    match = _ELLIPSOID_PATTERN.search(wkt)
    if not crs.is_geographic or match is None:
        return None
    radius, inverse_flattening = map(float, match.groups())
    flattening = 1 / inverse_flattening if inverse_flattening else 0  # WKT writes 0 for a sphere
    return Ellipsoid(radius, flattening, crs.units_factor[1])
