"""The region hierarchy and its horizontal cuts.

Leaves are bisected when a cut needs more of them, or when they exceed the maximum size.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from segtool import _kernels
from segtool.errors import UsageError
from segtool.hierarchy.agglomeration import MergeSequence
from segtool.image.filters import gaussian_blur
from segtool.image.labels import LabelMap, find_largest_members, merge_small_groups, relabel_by_area_inplace
from segtool.image.raster import Raster
from segtool.option_spec import OptionSpec
from segtool.options import MeanShiftOptions

_LEVEL_SPEC = OptionSpec("", value_type=float, bounds=(0, 1))

_GUIDE_SIGMA = 1.5  # in pixels; large enough that noise does not make a boundary ragged
_GUIDE_WEIGHT = 0.8  # relative to position: large enough to follow an edge, small enough not to fragment the halves
_FLAT_VARIANCE = 1e-3  # in Lab units; a smaller variance is rounding error
_MAX_LIGHTNESS = 100


class SizeLimits(NamedTuple):
    """The size and connectivity constraints on every segment."""

    min_size: int
    is_default_min_size: bool  # if so, an explicit segment count takes precedence over min_size
    max_size: float
    is_8_connected: bool


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """A binary tree of regions, of which every result is a cut.

    Nodes 0 to leaf_count - 1 are the leaves. Each further node merges two earlier nodes, in ascending order of level.
    A level is the scene's probability that a node's two children are different objects, raised where necessary to the
    level of its descendants. If a mask or `max_size` prevents some merges, there are several roots.

    Attributes
    ----------
    leaves : ndarray of shape (H, W), dtype int32
        Each pixel's leaf, from 0; -1 for excluded pixels.
    leaf_count : int
        The number of leaves.
    parents : ndarray of shape (node_count,), dtype int32
        Each node's parent. A root is its own parent.
    levels : ndarray of shape (node_count,), dtype float64
        Each node's level, from 0 to 1. Leaves have 0.
    default_level : float
        The level at which the default result is cut.

    Examples
    --------
    >>> import numpy as np
    >>> import segtool
    >>> image = np.repeat(np.uint8([[20, 120, 240]]), 20, axis=1).repeat(40, axis=0)
    >>> hierarchy = segtool.mean_shift(image, scene="photo").hierarchy
    >>> np.unique(hierarchy.cut(segments=2)).tolist()
    [1, 2]
    """

    regions: LabelMap = field(repr=False)
    merges: MergeSequence = field(repr=False)
    default_level: float
    limits: SizeLimits = field(repr=False)
    raster: Raster = field(repr=False)

    @property
    def leaves(self) -> np.ndarray:
        """Each pixel's leaf; -1 for masked pixels."""
        return self.regions.labels

    @property
    def leaf_count(self) -> int:
        return self.regions.count

    @cached_property
    def parents(self) -> np.ndarray:
        """Each node's parent. A root is its own parent."""
        return _kernels.build_parent_array(self.leaf_count, self.merges.pairs)

    @cached_property
    def levels(self) -> np.ndarray:
        """Each node's level, from 0 to 1. Leaves have 0."""
        return np.concatenate([np.zeros(self.leaf_count), self.merges.levels])

    def cut(self, *, segments: int | None = None, level: float | None = None) -> np.ndarray:
        """Cut the tree horizontally, by default at `default_level`.

        Parameters
        ----------
        segments : int, optional
            The number of segments. Beyond `leaf_count`, the largest leaves are bisected.
        level : float, optional
            Apply every merge below this level, from 0 to 1.

        Returns
        -------
        ndarray of shape (H, W), dtype int32
            Labels from 1 by descending area, and 0 for excluded pixels.
        """
        if segments is not None and level is not None:
            raise UsageError(f"cut takes segments or level, not both: got segments={segments!r} and level={level!r}")
        if segments is None:
            cut_level = self.default_level if level is None else _LEVEL_SPEC.validate("level", level)
            leaf_to_region = self.group_leaves_by_level(cut_level)
            return relabel_by_area_inplace(self.regions.relabel(leaf_to_region))
        MeanShiftOptions(segments=segments)  # validates `segments`
        subdivided, _ = self.subdivide_leaves(segments)
        return relabel_by_area_inplace(subdivided.regions.relabel(subdivided.group_leaves_by_count(segments)))

    def group_leaves_by_count(self, count: int) -> np.ndarray:
        """Return leaf_to_region for the cut whose number of regions is nearest to `count`."""
        return _kernels.union_pairs(self.leaf_count, self.merges.pairs, count)

    def group_leaves_by_level(self, level: float) -> np.ndarray:
        return self.merges.cut_at_level(level, self.leaf_count)

    def find_merge_levels(self, pairs: np.ndarray) -> np.ndarray:
        """Return the level at which each of the (n, 2) leaf `pairs` is merged."""
        return self.merges.get_levels(self.merges.find_merge_ranks(pairs, self.leaf_count))

    def subdivide_leaves(self, count: int) -> tuple["Hierarchy", np.ndarray]:
        """Bisect leaves until there are at least `count`, if possible. Return the tree and the new_to_old leaf map."""
        regions = self.regions
        pairs = self.merges.pairs
        new_to_old = np.arange(self.leaf_count)
        if count <= self.leaf_count:
            return self, new_to_old
        guide = compute_guide_image(self.raster)
        min_size = 1 if self.limits.is_default_min_size else self.limits.min_size
        is_indivisible = np.zeros(regions.count, bool)  # true after a failed bisection
        while regions.count < count:
            areas = regions.measure_areas()
            is_divisible = (areas >= 2 * min_size) & ~is_indivisible
            if not is_divisible.any():
                break
            # The selection does not depend on `count`, so that the cuts for all counts are nested.
            is_selected = is_divisible & (2 * areas > areas[is_divisible].max())
            bisection = bisect_regions(regions, is_selected, guide, min_size, self.limits.is_8_connected)
            sibling_pairs = np.column_stack([bisection.split_labels, np.arange(regions.count, bisection.regions.count)])
            area_order = np.argsort(areas[bisection.split_labels], kind="stable")
            pairs = np.concatenate([sibling_pairs[area_order], pairs], dtype=np.int32)
            is_selected[bisection.split_labels] = False
            is_indivisible = np.pad(is_indivisible | is_selected, (0, len(bisection.split_labels)))
            regions = bisection.regions
            new_to_old = np.concatenate([new_to_old, new_to_old[bisection.split_labels]])
        levels = np.pad(self.merges.levels, (len(pairs) - len(self.merges.levels), 0))
        return replace(self, regions=regions, merges=MergeSequence(pairs, levels)), new_to_old


def bisect_oversized_regions(regions: LabelMap, raster: Raster, limits: SizeLimits) -> tuple[LabelMap, np.ndarray]:
    """Bisect regions until none exceeds `limits.max_size`. Return the regions and the new_to_old label map."""
    new_to_old = np.arange(regions.count)
    if math.isinf(limits.max_size):
        return regions, new_to_old
    guide = compute_guide_image(raster)
    while (is_oversized := regions.measure_areas() > limits.max_size).any():
        bisection = bisect_regions(regions, is_oversized, guide, limits.min_size, limits.is_8_connected)
        if not len(bisection.split_labels):  # max_size takes precedence where it conflicts with min_size
            bisection = bisect_regions(regions, is_oversized, guide, 1, limits.is_8_connected)
        regions = bisection.regions
        new_to_old = np.concatenate([new_to_old, new_to_old[bisection.split_labels]])
    return regions, new_to_old


class Bisection(NamedTuple):
    regions: LabelMap  # one half of each split region keeps its label; the other halves are appended in order
    split_labels: np.ndarray  # the labels of the regions that were split


def compute_guide_image(raster: Raster) -> np.ndarray:
    """Return the smoothed lightness, (H, W) float32, whose edges the new boundaries follow."""
    lightness = raster.intensities.mean(axis=2, dtype=np.float32) * np.float32(_MAX_LIGHTNESS / raster.max_intensity)
    return gaussian_blur(lightness, _GUIDE_SIGMA, raster.valid)


def bisect_regions(
    regions: LabelMap, is_selected: np.ndarray, guide: np.ndarray, min_size: int, is_8_connected: bool
) -> Bisection:
    """Split each selected region into two connected halves, unless a half would be smaller than `min_size`."""
    planes = np.zeros((regions.count, 4))  # the coefficients of (x, y, guide, 1)
    planes[is_selected] = _fit_separating_planes(
        _kernels.compute_gram_matrices(regions.labels, is_selected.view(np.uint8), guide)[is_selected]
    )
    # The two sides of the plane of region r have labels 2r and 2r + 1.
    sides = LabelMap(_kernels.bisect_labels(regions.labels, guide, planes), 2 * regions.count)
    components, component_to_side = sides.label_components_inplace(is_8_connected=False)
    component_to_region = component_to_side // 2

    # The largest component of each side absorbs the other components of its region.
    areas = components.measure_areas()
    side_to_largest = find_largest_members(component_to_side, areas)
    side_to_largest = np.pad(side_to_largest, (0, sides.count - len(side_to_largest)), constant_values=-1)
    is_largest = np.isin(np.arange(components.count), side_to_largest)
    pairs = components.find_adjacent_pairs(is_8_connected=False)
    if is_8_connected:
        pairs = np.concatenate([pairs, components.find_adjacent_pairs(is_8_connected=True)])
    is_within_region = component_to_region[pairs[:, 0]] == component_to_region[pairs[:, 1]]
    component_to_half = merge_small_groups(is_largest, pairs[is_within_region], 1)

    region_to_largest = side_to_largest.reshape(-1, 2)
    has_both_sides = (region_to_largest >= 0).all(1)
    region_to_halves = component_to_half[region_to_largest]
    has_large_halves = np.bincount(component_to_half, areas)[region_to_halves].min(1) >= min_size
    split_labels = np.flatnonzero(has_both_sides & has_large_halves)
    half_to_label = np.empty(component_to_half.max() + 1, np.int32)
    half_to_label[component_to_half] = component_to_region
    half_to_label[region_to_halves[split_labels, 1]] = regions.count + np.arange(len(split_labels))
    return Bisection(components.relabel(half_to_label[component_to_half]), split_labels)


def _fit_separating_planes(gram_matrices: np.ndarray) -> np.ndarray:
    """Return (n, 4) coefficients of (x, y, guide, 1), from the (n, 4, 4) Gram matrices of those variables.

    The linear combination changes sign at the middle of each region's major axis.
    """
    moments = gram_matrices / gram_matrices[:, 3:, 3:]
    means = moments[:, 3, :3]
    covariances = moments[:, :3, :3] - means[:, :, None] * means[:, None, :]
    variances, axes = np.linalg.eigh(covariances[:, :2, :2])
    major_axes = axes[:, :, -1] / np.sqrt(variances[:, -1:])
    # The guide gets the sign of its correlation with position, so that the two terms cannot cancel.
    guide_signs = np.where((major_axes * covariances[:, 2, :2]).sum(1) < 0, -1, 1)
    guide_weights = _GUIDE_WEIGHT * guide_signs / np.sqrt(covariances[:, 2, 2].clip(0) + _FLAT_VARIANCE)
    weights = np.column_stack([major_axes, guide_weights])
    return np.column_stack([weights, -(weights * means).sum(1)])
