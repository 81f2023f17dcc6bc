"""The hierarchy whose leaves are the shift network's candidate objects and the components of the background.

A candidate merges with the background at a level that rises with its confidence. Two confident objects merge at a
level that rises with the divergence of their shifts. `MIN_CONFIDENCE` maps to the scene's level, so the default cut
gives the detected objects.
"""

from functools import partial

import numpy as np

from segtool import _kernels
from segtool.hierarchy.build import assemble_hierarchy
from segtool.hierarchy.modes import SegmentModes
from segtool.hierarchy.tree import Hierarchy, SizeLimits
from segtool.image.labels import LabelMap, encode_label_pairs, find_largest_members
from segtool.image.raster import Raster
from segtool.models.shift_network.detection import MIN_CONFIDENCE
from segtool.models.shift_network.objects import MAX_DIVERGENCE, Objects, measure_divergences

_MIN_DIVERGENCE_FRACTION = 0.02  # keeps the level between two confident objects above the scene's level


def confidence_to_level(confidences: np.ndarray, scene_level: float) -> np.ndarray:
    """Multiply the odds of `confidences` by the factor that maps `MIN_CONFIDENCE` to `scene_level`."""
    factor = scene_level / (1 - scene_level) * (1 - MIN_CONFIDENCE) / MIN_CONFIDENCE
    return factor * confidences / (factor * confidences + 1 - confidences)


def build_basin_hierarchy(
    objects: Objects, raster: Raster, limits: SizeLimits, scene_level: float, default_level: float
) -> tuple[Hierarchy, np.ndarray]:
    """Return the hierarchy and leaf_to_object, shape (leaves,), which is 0 for the background."""
    labels = objects.labels.copy()
    if raster.valid is not None:
        labels[~raster.valid] = -1
    regions, region_to_object = LabelMap(labels, len(objects.areas)).label_components_inplace(limits.is_8_connected)
    # An object is the largest connected component of its pixels.
    largest_regions = find_largest_members(region_to_object, regions.measure_areas())
    region_to_object = region_to_object * (largest_regions[region_to_object] == np.arange(regions.count))
    sort_pairs = partial(_sort_by_level, objects, *measure_divergences(objects.labels, objects.shifts), scene_level)
    return assemble_hierarchy(regions, region_to_object, sort_pairs, raster, limits, default_level)


def _sort_by_level(
    objects: Objects,
    adjacent_objects: np.ndarray,
    divergences: np.ndarray,
    scene_level: float,
    pairs: np.ndarray,
    region_to_object: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Sort the (n, 2) region `pairs` by level. `divergences` are those of the ascending pairs `adjacent_objects`."""
    first, second = np.sort(region_to_object[pairs], axis=1).T
    known_keys = np.append(encode_label_pairs(*adjacent_objects.T), np.iinfo(np.int64).max)
    keys = encode_label_pairs(first, second)
    indices = np.searchsorted(known_keys, keys)
    # Merging a small region can make two objects adjacent that have no measured boundary.
    fractions = np.where(known_keys[indices] == keys, np.append(divergences, 0)[indices] / MAX_DIVERGENCE, 1)
    separations = MIN_CONFIDENCE + (1 - MIN_CONFIDENCE) * fractions.clip(_MIN_DIVERGENCE_FRACTION, 1)

    lower, higher = np.sort(objects.confidences[[first, second]], axis=0)
    scores = np.where(lower > MIN_CONFIDENCE, np.minimum(higher, separations), higher)
    levels = confidence_to_level(scores * (first != second), scene_level)
    order = np.argsort(levels, kind="stable")
    return pairs.take(order, axis=0), levels[order]


def find_leaf_modes(
    objects: Objects, hierarchy: Hierarchy, leaf_to_object: np.ndarray, color_space: str
) -> SegmentModes:
    """Return each leaf's mode, with the color of the leaf's pixel that is nearest to it.

    The background has no shift, so each of its pixels is a fixed point. Its mode is the one nearest to its centroid.
    """
    is_object = leaf_to_object > 0
    centers = np.where(is_object[:, None], objects.modes[leaf_to_object], hierarchy.regions.measure_centroids())
    no_colors = np.empty((0, *hierarchy.leaves.shape), np.float32)
    radii = np.ones(len(centers), np.float32)
    rows, columns = _kernels.find_central_pixels(hierarchy.leaves, centers.astype(np.float32), radii, no_colors, 1).T
    raster = hierarchy.raster
    colors = raster.with_intensities(raster.intensities[None, rows, columns]).compute_color_features(color_space)
    positions = np.where(is_object[:, None], centers, np.column_stack([columns, rows]))
    support = np.where(is_object, objects.basin_areas[leaf_to_object], 1).astype(int)
    return SegmentModes(colors[:, 0].T.astype(float), positions, support)
