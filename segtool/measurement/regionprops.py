"""The measurement table: one row per segment, stored as a dictionary of columns.

Size, position, shape and band statistics follow the definitions of scikit-image's `regionprops`. The label image is
read window by window and run-length encoded, so it need not fit in memory.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from segtool.image.picture import Georeference, Picture, PixelSize
from segtool.image.window import ArrayView, Window, WindowedArray, list_nonempty_windows, read_padded_window
from segtool.measurement.geodesy import PixelSpacing, compute_ground_spacing, transform_points
from segtool.measurement.region_sums import RegionSums
from segtool.measurement.shape_descriptors import measure_shape_descriptors

Table = dict[str, np.ndarray]

_WINDOW_SHAPE = (512, 1024)  # small enough to stay in the CPU cache
_MOMENT_TOLERANCE = 1e-10  # relative; smaller moments are rounding error, and must not orient a disc or a square
_MIN_RUNS_PER_ROW = 64  # in a distorted projection, since a run is measured at the scale of its midpoint

_DIRECTIONS = np.array([(1, 0), (0, 1), (1, 1), (1, -1)])  # as (x, y): two axial and two diagonal
_NEIGHBOR_OFFSETS = np.concatenate([_DIRECTIONS, -_DIRECTIONS])
_PERIMETER_HALO = 2  # a pixel's contribution depends on the neighbors of its neighbors

# From a boundary pixel's counts of (axial, diagonal) boundary neighbors to its (axial, diagonal) step counts.
_NEIGHBOR_COUNTS_TO_STEPS = {(axial, diagonal): (1.0, 0.0) for axial in (2, 3) for diagonal in (0, 1, 2)} | {
    (0, 2): (0.0, 1.0),
    (1, 3): (0.0, 1.0),
    (1, 1): (0.5, 0.5),
    (1, 2): (0.5, 0.5),
}

BAND_STATISTICS = ("mean", "std", "min", "max")


def measure_segments(labels: np.ndarray, segment_count: int, image: Picture) -> Table:
    """Measure the labels 1 to `segment_count` of `labels` (H, W), each of which must have a pixel."""
    sums = RegionSums.from_labels(labels, segment_count + 1, image.pixels, is_missing=image.find_missing())
    return measure_by_windows(labels, sums, image, lambda window: image.crop(window.slices))


def measure_by_windows(
    labels: WindowedArray, sums: RegionSums, image: Picture, read_window: Callable[[Window], Picture]
) -> Table:
    """Measure a label image that may be on disk. The rows of `sums` are the labels from 0.

    Only the metadata of `image` is used; `read_window` supplies the pixels.
    """
    labels = _restrict_to_field_of_view(labels, image)
    band_columns = measure_bands(labels, sums, image, read_window)
    return _build_table(labels, sums, image.pixel_size, image.georeference, image.field_of_view, band_columns)


def measure_geometry(
    labels: np.ndarray,
    segment_count: int,
    pixel_size: PixelSize | None,
    georeference: Georeference | None,
    field_of_view: Window | None = None,
    band_columns: Table | None = None,
) -> Table:
    """Return the columns that do not depend on pixel values, with any `band_columns` at their usual position."""
    sums = RegionSums.from_labels(labels, segment_count + 1)
    return _build_table(labels, sums, pixel_size, georeference, field_of_view, band_columns or {})


def measure_areas(labels: WindowedArray, sums: RegionSums, image: Picture) -> np.ndarray:
    """Return the column `area` alone. The arguments are those of `measure_by_windows`."""
    spacing = compute_ground_spacing(image.pixel_size, image.georeference, labels.shape)
    centroids = sums.divide_by_area(sums.coordinate_sums)
    if spacing.is_uniform:
        return (sums.areas * spacing.compute_pixel_areas(*centroids.T))[1:]
    areas, _ = _measure_areas_and_scatter(_restrict_to_field_of_view(labels, image), centroids, spacing)
    return areas[1:]


def _restrict_to_field_of_view(labels: WindowedArray, image: Picture) -> WindowedArray:
    """Return equal labels, of which `list_label_windows` skips the part outside the field of view."""
    if image.field_of_view is None:
        return labels
    bounds = Window.from_shape(labels.shape).relative_to(image.field_of_view)
    return ArrayView(ArrayView(labels, image.field_of_view), bounds)


def _build_table(
    labels: WindowedArray,
    sums: RegionSums,
    pixel_size: PixelSize | None,
    georeference: Georeference | None,
    field_of_view: Window | None,
    band_columns: Table,
) -> Table:
    spacing = compute_ground_spacing(pixel_size, georeference, labels.shape)
    table = measure_shapes(labels, sums, spacing, field_of_view or Window.from_shape(labels.shape))
    table["unit"] = np.full(len(table["label"]), spacing.unit, object)
    if georeference and georeference.transform:
        corner_coordinates = np.column_stack([table["x"], table["y"]]) + 0.5
        table["map_x"], table["map_y"] = transform_points(corner_coordinates, georeference.transform).T
    jacobians = spacing.compute_jacobians(table["x"], table["y"])
    descriptors = measure_shape_descriptors(labels, list_label_windows(labels), sums, table["area"], jacobians)
    return table | band_columns | descriptors  # the order of the columns is part of the CSV format


class Runs(NamedTuple):
    starts: np.ndarray  # indices into the flattened array
    lengths: np.ndarray
    labels: np.ndarray


def list_label_windows(labels: WindowedArray) -> list[Window]:
    """List windows that cover at least every nonzero label."""
    return list_nonempty_windows(labels, _WINDOW_SHAPE)


def encode_runs(labels: np.ndarray, max_length: int | None = None) -> Runs:
    """Run-length encode `labels` (H, W). No run continues into the next row or is longer than `max_length`."""
    is_start = np.ones(labels.shape, bool)
    is_start[:, 1:] = labels[:, 1:] != labels[:, :-1]
    if max_length:
        is_start[:, ::max_length] = True
    starts = np.flatnonzero(is_start)
    return Runs(starts, np.diff(starts, append=labels.size), labels.ravel()[starts])


def measure_shapes(labels: WindowedArray, sums: RegionSums, spacing: PixelSpacing, field_of_view: Window) -> Table:
    """Return the size, position and shape columns for the labels from 1, each of which must have a pixel."""
    pixel_counts = sums.areas
    segment_count = len(pixel_counts) - 1
    centroids = sums.divide_by_area(sums.coordinate_sums)
    areas, scatter = _measure_areas_and_scatter(labels, centroids, spacing)
    x, y = centroids[1:].T
    left, top, right, bottom = sums.bboxes[1:].T.astype(np.int64)
    covariances = scatter[1:] / pixel_counts[1:, None, None]
    return {
        "label": np.arange(1, segment_count + 1),
        "pixels": pixel_counts[1:],
        "area": areas[1:],
        "perimeter": measure_perimeters(labels, segment_count, spacing)[1:],
        "x": x,
        "y": y,
        **_fit_ellipses(covariances, spacing.compute_jacobians(x, y)),
        "touches_rim": sums.find_border_contacts(field_of_view)[1:].astype(np.int64),
        "x0": left,
        "y0": top,
        "x1": right,
        "y1": bottom,
    }


def _measure_areas_and_scatter(
    labels: WindowedArray, centroids: np.ndarray, spacing: PixelSpacing
) -> tuple[np.ndarray, np.ndarray]:
    """Return each label's physical area (n,) and the scatter matrix (n, 2, 2) of its pixels about its centroid."""
    areas, xx, xy, yy = np.zeros((4, len(centroids)))
    max_run_length = max(labels.shape[1] // _MIN_RUNS_PER_ROW, 1) if spacing.distortion else None
    for window in list_label_windows(labels):
        starts, lengths, run_labels = encode_runs(labels[window.slices], max_run_length)
        row, column = np.divmod(starts, window.shape[1])
        x = window.left + column + (lengths - 1) / 2  # the midpoint of each run
        y = window.top + row
        dx = x - centroids[run_labels, 0]
        dy = y - centroids[run_labels, 1]
        variance_within_run = (lengths**2 - 1) / 12  # of a discrete uniform distribution
        np.add.at(areas, run_labels, lengths * spacing.compute_pixel_areas(x, y))
        np.add.at(xx, run_labels, lengths * (dx**2 + variance_within_run))
        np.add.at(xy, run_labels, lengths * dx * dy)
        np.add.at(yy, run_labels, lengths * dy**2)
    return areas, np.column_stack([xx, xy, xy, yy]).reshape(-1, 2, 2)


def _fit_ellipses(covariances: np.ndarray, jacobians: np.ndarray) -> Table:
    """Return the columns of the ellipses with the second moments `covariances` (n, 2, 2), which are in pixels."""
    aligned = np.linalg.qr(jacobians).R  # the Jacobians, rotated so that image rows run along x
    aligned *= np.sign(aligned.diagonal(axis1=1, axis2=2))[..., None]
    (xx, xy), (_, yy) = (aligned @ covariances @ aligned.mT).transpose(1, 2, 0)
    trace = xx + yy
    variance_difference, double_covariance = (
        np.where(abs(moment) > _MOMENT_TOLERANCE * trace, moment, 0.0) for moment in (yy - xx, 2 * xy)
    )
    eigenvalue_gap = np.hypot(variance_difference, double_covariance)
    major = (trace + eigenvalue_gap) / 2  # the two eigenvalues
    minor = np.maximum(trace - eigenvalue_gap, 0) / 2
    diagonal_angle = np.where(double_covariance > 0, np.pi / 4, -np.pi / 4)
    return {
        "axis_major_length": 4 * np.sqrt(major),
        "axis_minor_length": 4 * np.sqrt(minor),
        "eccentricity": np.sqrt(1 - np.divide(minor, major, out=np.ones_like(major), where=major > 0)),
        "orientation": np.where(
            variance_difference == 0, diagonal_angle, np.arctan2(double_covariance, variance_difference) / 2
        ),
    }


def measure_perimeters(labels: WindowedArray, segment_count: int, spacing: PixelSpacing) -> np.ndarray:
    """Return the perimeters of the labels 0 to `segment_count`, through the centers of their boundary pixels.

    Each boundary pixel contributes a length that depends on which of its neighbors are boundary pixels (Benkrid and
    Crookes, 2000). The length is accumulated per direction, so that pixels need not be square.
    """
    perimeters = np.zeros(segment_count + 1)
    for window in list_label_windows(labels):
        x, y, pixel_labels, patterns = _find_boundary_pixels(read_padded_window(labels, window, _PERIMETER_HALO))
        jacobians = spacing.compute_jacobians(x + window.left, y + window.top)
        step_lengths = np.linalg.norm(jacobians @ _DIRECTIONS.T, axis=1)
        np.add.at(perimeters, pixel_labels, (_build_step_table()[patterns] * step_lengths).sum(1))
    return perimeters


def _find_boundary_pixels(padded: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the x, y, label and neighbor pattern of each boundary pixel in a window padded by `_PERIMETER_HALO`.

    A pattern has one bit for each of `_NEIGHBOR_OFFSETS`, set if that neighbor is a boundary pixel of the same label.
    """
    center = padded[1:-1, 1:-1]
    is_boundary = (center != padded[:-2, 1:-1]) | (center != padded[2:, 1:-1])
    is_boundary |= (center != padded[1:-1, :-2]) | (center != padded[1:-1, 2:])
    boundary_labels = center * is_boundary
    y, x = np.nonzero(boundary_labels[1:-1, 1:-1])
    width = boundary_labels.shape[1]
    indices = (y + 1) * width + x + 1
    pixel_labels = boundary_labels.take(indices)
    patterns = np.zeros(len(indices), np.uint8)
    for bit, (dx, dy) in enumerate(_NEIGHBOR_OFFSETS.tolist()):
        patterns |= (boundary_labels.take(indices + dy * width + dx) == pixel_labels).view(np.uint8) << bit
    return x, y, pixel_labels, patterns


@cache
def _build_step_table() -> np.ndarray:
    """Return the step count along each of `_DIRECTIONS` for each neighbor pattern, as (256, 4)."""
    patterns = np.arange(1 << len(_NEIGHBOR_OFFSETS), dtype=np.uint8)
    bits = np.unpackbits(patterns[:, None], axis=1, bitorder="little")
    neighbor_counts = bits.reshape(-1, 2, 2, 2).sum(1)  # axes: pattern, axial or diagonal, direction
    counts = neighbor_counts.sum(2)
    steps = np.array([_NEIGHBOR_COUNTS_TO_STEPS.get((axial, diagonal), (0, 0)) for axial, diagonal in counts.tolist()])
    fractions = neighbor_counts / np.maximum(counts, 1)[..., None]
    return (steps[..., None] * fractions).reshape(-1, len(_DIRECTIONS))


def measure_bands(
    labels: WindowedArray, sums: RegionSums, image: Picture, read_window: Callable[[Window], Picture]
) -> Table:
    """Return the columns of `BAND_STATISTICS`, such as mean_1, in physical units, for the labels from 1."""
    with np.errstate(invalid="ignore", over="ignore"):  # label 0 may hold NaN, or a huge fill value
        means = sums.average_bands(sums.band_sums)
        squared_deviations, minima, maxima = _measure_dispersion(labels, read_window, means)
    extremes = image.to_physical_units(np.stack([minima[1:], maxima[1:]]))
    standard_deviations = np.sqrt(sums.average_bands(squared_deviations))[1:] * np.abs(image.scales or 1)
    statistics = image.to_physical_units(means[1:]), standard_deviations, extremes.min(0), extremes.max(0)
    return {
        f"{name}_{band + 1}": values[:, band]
        for band in range(image.pixels.shape[2])
        for name, values in zip(BAND_STATISTICS, statistics, strict=True)
    }


def _measure_dispersion(
    labels: WindowedArray, read_window: Callable[[Window], Picture], means: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sum of squared deviations from `means`, the minimum and the maximum, each as (labels, bands)."""
    squared_deviations = np.zeros(means.shape)
    minima = np.full(means.shape, np.nan)
    maxima = np.full(means.shape, np.nan)
    for window in list_label_windows(labels):
        starts, lengths, run_labels = encode_runs(labels[window.slices])
        image = read_window(window)
        pixels = image.pixels
        is_missing = image.find_missing()
        for band in range(pixels.shape[2]):
            values = pixels[..., band].astype(float).ravel()
            missing_indices = np.empty(0, int) if is_missing is None else np.flatnonzero(is_missing[..., band])
            values[missing_indices] = np.nan  # which fmin and fmax ignore
            np.fmin.at(minima[:, band], run_labels, np.fmin.reduceat(values, starts))
            np.fmax.at(maxima[:, band], run_labels, np.fmax.reduceat(values, starts))
            values -= means[run_labels, band].repeat(lengths)
            values[missing_indices] = 0
            np.add.at(squared_deviations[:, band], run_labels, np.add.reduceat(np.square(values, out=values), starts))
    return squared_deviations, minima, maxima
