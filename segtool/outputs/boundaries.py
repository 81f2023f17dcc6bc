"""The whole hierarchy in one image: an ultrametric contour map."""

import numpy as np

from segtool import _kernels
from segtool.hierarchy.tree import Hierarchy
from segtool.results.result import InMemoryResult

_MAX_INTENSITY = 65535
_MAX_EDGES_PER_LEAF = 3  # the bound for a planar graph


def render_boundaries(result: InMemoryResult) -> np.ndarray:
    """Return the map as (height, width) uint16.

    Each pixel holds the level of its boundary with its right or its lower neighbor, whichever is higher.
    """
    hierarchy = result.hierarchy
    assert hierarchy is not None
    leaves = hierarchy.leaves
    width = leaves.shape[1]
    differs_from_right = np.zeros(leaves.shape, bool)
    np.not_equal(leaves[:, :-1], leaves[:, 1:], out=differs_from_right[:, :-1])
    differs_from_below = leaves[:-1] != leaves[1:]

    canvas = np.zeros(leaves.size, np.uint16)
    for is_boundary, neighbor_offset in ((differs_from_right, 1), (differs_from_below, width)):
        indices = np.flatnonzero(is_boundary)
        leaf_pairs = np.column_stack([leaves.take(indices), leaves.take(indices + neighbor_offset)])
        if result.raster.valid is not None:
            is_valid = (leaf_pairs >= 0).all(axis=1)
            indices = indices[is_valid]
            leaf_pairs = leaf_pairs[is_valid]
        if len(indices):
            canvas[indices] = np.maximum(canvas[indices], _compute_intensities(hierarchy, leaf_pairs))
    return canvas.reshape(leaves.shape)


def _compute_intensities(hierarchy: Hierarchy, leaf_pairs: np.ndarray) -> np.ndarray:
    """Return the merge level of each of the (n, 2) int32 `leaf_pairs`, scaled to uint16.

    Many pixels have the same pair, so each unique pair is looked up once.
    """
    table = _kernels.KeyTable(_MAX_EDGES_PER_LEAF * hierarchy.leaf_count)
    pair_to_unique = table.index_keys(leaf_pairs.view(np.uint64).ravel())
    unique_to_pair = np.empty(pair_to_unique.max() + 1, int)
    unique_to_pair[pair_to_unique] = np.arange(len(pair_to_unique))
    levels = hierarchy.find_merge_levels(leaf_pairs[unique_to_pair])
    return np.rint(levels * _MAX_INTENSITY).astype(np.uint16)[pair_to_unique]
