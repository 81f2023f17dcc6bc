"""The columns that derive from a segment's convex hull and from its Crofton perimeter.

Each segment is measured at the scale of its centroid.
"""

from collections.abc import Iterable

import numpy as np

from segtool import _kernels
from segtool.image.labels import encode_label_pairs
from segtool.image.window import Window, WindowedArray, read_padded_window
from segtool.measurement.region_sums import RegionSums

# As (x, y), in the order of `_kernels.count_intercepts_inplace`, which is that of their angles.
_INTERCEPT_DIRECTIONS = np.array([(1, 0), (1, 1), (0, 1), (-1, 1)])
_LABEL_FIELD, _ROW_FIELD = 0, 1  # of a row extent


def measure_shape_descriptors(
    labels: WindowedArray, windows: list[Window], sums: RegionSums, areas: np.ndarray, jacobians: np.ndarray
) -> dict[str, np.ndarray]:
    """Measure the labels from 1, which lie within `windows`, in row-major order.

    `sums` has the labels from 0. `areas` (n,) and `jacobians` (n, 2, 2) or (1, 2, 2) have those from 1.
    """
    pixel_counts = sums.areas[1:]
    all_jacobians = np.broadcast_to(jacobians, (len(areas), 2, 2))
    convex_counts, max_ferets, min_ferets = _measure_hulls(labels, windows, sums.bboxes, all_jacobians).T
    pixel_areas = abs(np.linalg.det(jacobians))
    perimeters = (_count_intercepts(labels, windows, len(areas)) * _compute_crofton_weights(jacobians)).sum(1)
    return {
        "equivalent_diameter": np.sqrt(4 * areas / np.pi),
        "feret_diameter_max": max_ferets,
        "feret_diameter_min": min_ferets,
        "solidity": pixel_counts / convex_counts,
        "circularity": 4 * np.pi * pixel_counts * pixel_areas / perimeters**2,
    }


def _count_intercepts(labels: WindowedArray, windows: Iterable[Window], segment_count: int) -> np.ndarray:
    """Count how often the pixel lines in each direction enter each label from 1, as (n, 4)."""
    counts = np.zeros((segment_count + 1, len(_INTERCEPT_DIRECTIONS)), np.int64)
    for window in windows:
        _kernels.count_intercepts_inplace(read_padded_window(labels, window, 1), counts)
    return counts[1:]


def _compute_crofton_weights(jacobians: np.ndarray) -> np.ndarray:
    """Return the perimeter per intercept in each direction, as (n, 4).

    By Crofton's formula, it is the distance between the lines times the range of angles that the direction represents.
    """
    steps = jacobians @ _INTERCEPT_DIRECTIONS.T  # (n, 2, 4)
    pixel_areas = abs(np.linalg.det(jacobians))[:, None]
    line_spacings = pixel_areas / np.linalg.norm(steps, axis=1)
    next_steps = np.dstack([steps[..., 1:], -steps[..., :1]])
    # Consecutive steps span a parallelogram of one pixel, so their cross product is the pixel area.
    angles_to_next = np.arctan2(pixel_areas, (steps * next_steps).sum(1))
    return line_spacings * (angles_to_next + np.roll(angles_to_next, 1, axis=1)) / 2


def _measure_hulls(
    labels: WindowedArray, windows: list[Window], bboxes: np.ndarray, jacobians: np.ndarray
) -> np.ndarray:
    """Return the (n, 3) result of `_kernels.measure_convex_hulls` for the labels from 1.

    A label's row extents are kept only until its last window, so that memory does not grow with the image's height.
    """
    measures = np.empty((len(jacobians), 3))
    label_to_extent = np.zeros(len(bboxes), np.int32)
    pending = np.empty((0, 4), np.int32)
    for window in windows:
        extents = _kernels.find_row_extents(np.ascontiguousarray(labels[window.slices]), label_to_extent)
        extents += (0, window.top, window.left, window.left)
        pending = np.concatenate([pending, extents])
        right, bottom = bboxes[:, 2].take(pending[:, _LABEL_FIELD]), bboxes[:, 3].take(pending[:, _LABEL_FIELD])
        is_complete = (bottom <= window.top) | ((bottom <= window.bottom) & (right <= window.right))
        _measure_extents_inplace(pending.compress(is_complete, axis=0), jacobians, measures)
        pending = pending.compress(~is_complete, axis=0)
    _measure_extents_inplace(pending, jacobians, measures)
    return measures


def _measure_extents_inplace(extents: np.ndarray, jacobians: np.ndarray, measures: np.ndarray) -> None:
    """Fill the rows of `measures` for the labels in `extents`, which has all row extents of each."""
    if not len(extents):
        return
    rows = extents[:, _ROW_FIELD]
    sorted_extents = extents.take(np.argsort(encode_label_pairs(extents[:, _LABEL_FIELD], rows)), axis=0)
    sorted_labels = sorted_extents[:, _LABEL_FIELD]
    indptr = np.flatnonzero(np.diff(sorted_labels, prepend=0, append=0))
    indices = sorted_labels[indptr[:-1]] - 1
    label_jacobians = np.ascontiguousarray(jacobians[indices])
    measures[indices] = _kernels.measure_convex_hulls(sorted_extents, indptr, label_jacobians, int(np.ptp(rows)) + 1)
