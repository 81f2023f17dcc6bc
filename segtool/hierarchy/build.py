"""Build the hierarchy of a calibrated image. No step depends on the level at which the hierarchy is later cut."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from segtool import _kernels
from segtool.cluster.mean_shift import SIGMAS_PER_BANDWIDTH
from segtool.hierarchy.agglomeration import MergeSequence, agglomerate_inplace
from segtool.hierarchy.calibrated_image import CalibratedImage
from segtool.hierarchy.features import EdgeFeatures, build_region_graph
from segtool.hierarchy.mean_shift_filter import (
    EXACT_PRECISION,
    JointKernel,
    filter_fixed_window,
    find_pixel_modes,
)
from segtool.hierarchy.refinement import refine_boundaries
from segtool.hierarchy.superpixels import find_superpixels
from segtool.hierarchy.tree import Hierarchy, SizeLimits, bisect_oversized_regions
from segtool.image.labels import LabelMap, argsort_nonnegative, find_largest_members, merge_small_groups
from segtool.image.raster import Raster
from segtool.models.tree_ensemble import TreeEnsemble
from segtool.options import MeanShiftOptions
from segtool.parallel import run_concurrently, time_stage
from segtool.records import record

# Takes (n, 2) pairs of regions and region_to_source. Returns the pairs in merge order, and their levels.
PairSorter = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_MIN_SIZES_PER_MAX_SIZE = 8  # the default min_size is at most max_size divided by this
_MIN_REFINED_LEVEL = 0.3  # boundaries below this level are not smoothed: they are numerous and rarely in a result


class FilterResult(NamedTuple):
    """The output of mean shift filtering. The bandwidths are in the units of the options."""

    bandwidth: float
    spatial_bandwidth: float
    bandwidth_ratio: float  # the bandwidth divided by the automatic bandwidth
    filtered: np.ndarray  # (channels, h, w) float32
    unconverged_count: int  # in downsampled pixels


@record
class Oversegmentation:
    """The superpixels of an image and their adjacency graph, which do not depend on the merge cost."""

    image: CalibratedImage
    limits: SizeLimits
    filter_result: FilterResult
    superpixels: LabelMap  # at the downsampled resolution
    mean_colors: np.ndarray  # (superpixels, channels): the means of the filtered channels
    graph: _kernels.RegionGraph


def resolve_size_limits(image: CalibratedImage, options: MeanShiftOptions) -> SizeLimits:
    max_size = options.max_size or math.inf
    default_min_size = max(int(min(image.min_size, max_size / _MIN_SIZES_PER_MAX_SIZE)), 1)
    return SizeLimits(options.min_size or default_min_size, options.min_size is None, max_size, image.is_8_connected)


def oversegment(image: CalibratedImage, channels: np.ndarray, options: MeanShiftOptions) -> Oversegmentation:
    """Filter `channels` by mean shift, and group the downsampled pixels into superpixels.

    `channels`, (channels, h, w) float32, is the downsampled image as calibrated from `options.color_space`.
    """
    limits = resolve_size_limits(image, options)
    with time_stage("mean shift"):
        filter_result = _filter_channels(image, channels, options)
    with time_stage("regions"):
        downsampled_min_size = limits.min_size / image.downsample_factor**2
        superpixels, mean_colors = find_superpixels(image, filter_result.filtered, downsampled_min_size)
        graph = build_region_graph(image, superpixels)
    return Oversegmentation(image, limits, filter_result, superpixels, mean_colors, graph)


def _filter_channels(image: CalibratedImage, channels: np.ndarray, options: MeanShiftOptions) -> FilterResult:
    bandwidth, spatial_bandwidth = image.resolve_bandwidths(options)
    bandwidth_ratio = image.compute_bandwidth_ratio(options)
    color_bandwidth = bandwidth_ratio * image.color_sigma / SIGMAS_PER_BANDWIDTH[options.kernel]
    kernel = JointKernel(options.kernel, spatial_bandwidth / image.downsample_factor, color_bandwidth)
    valid = image.downsampled.valid
    if options.exact:
        modes = find_pixel_modes(channels, valid, kernel, EXACT_PRECISION[options.kernel])
        filtered = modes.render_filtered()
        unconverged_count = modes.unconverged_count
    else:
        filtered, unconverged_count = filter_fixed_window(channels, valid, kernel, image.is_flat_background)
    return FilterResult(bandwidth, spatial_bandwidth, bandwidth_ratio, filtered, unconverged_count)


def build_hierarchy_inplace(
    oversegmentation: Oversegmentation, graph: _kernels.RegionGraph, merge_cost: TreeEnsemble, default_level: float
) -> tuple[Hierarchy, np.ndarray]:
    """Return the hierarchy and leaf_to_superpixel, shape (leaves,). The regions of `graph` are merged in place."""
    image = oversegmentation.image
    limits = oversegmentation.limits
    superpixels = oversegmentation.superpixels
    with time_stage("merge"):
        merges = agglomerate_inplace(graph, partial(EdgeFeatures(image).predict, merge_cost))
    with time_stage("boundaries"):
        superpixel_to_group = merges.cut_at_level(_MIN_REFINED_LEVEL, superpixels.count)
        labels = refine_boundaries(image, superpixels, superpixel_to_group, limits.min_size)
        regions, region_to_superpixel = LabelMap(labels, superpixels.count).label_components_inplace(
            limits.is_8_connected
        )
    with time_stage("tree"):
        sort_pairs = partial(_sort_by_merge_order, oversegmentation, merges)
        return assemble_hierarchy(
            regions, region_to_superpixel, sort_pairs, image.full_resolution, limits, default_level
        )


def assemble_hierarchy(
    regions: LabelMap,
    region_to_source: np.ndarray,
    sort_pairs: PairSorter,
    raster: Raster,
    limits: SizeLimits,
    default_level: float,
) -> tuple[Hierarchy, np.ndarray]:
    """Merge the regions below the minimum size, bisect those above the maximum size, and connect the rest in a tree.

    A source is the superpixel or object from which a region originates. Returns the hierarchy and leaf_to_source.
    `regions` must be connected, and may be overwritten.
    """
    # Without a mask, diagonal neighbors are always connected through a third region, which gives a better shape.
    is_8_connected = limits.is_8_connected and raster.valid is not None
    areas, pairs = run_concurrently(regions.measure_areas, lambda: regions.find_adjacent_pairs(is_8_connected))
    if areas.min() < limits.min_size:
        region_to_group = merge_small_groups(areas, sort_pairs(pairs, region_to_source)[0], limits.min_size)
        regions = regions.relabel(region_to_group, in_place=True)
        region_to_source = region_to_source[find_largest_members(region_to_group, areas)]
        areas = np.bincount(region_to_group, areas)
        pairs = _kernels.relabel_pairs_inplace(pairs, region_to_group)
    if areas.max() > limits.max_size:
        regions, new_to_old = bisect_oversized_regions(regions, raster, limits)
        region_to_source = region_to_source[new_to_old]
        areas = regions.measure_areas()
        pairs = regions.find_adjacent_pairs(is_8_connected)
    pairs, levels = sort_pairs(pairs, region_to_source)
    tree_edges = _kernels.select_spanning_edges(areas, pairs, limits.max_size)
    leaf_merges = MergeSequence(pairs[tree_edges], levels[tree_edges])
    return Hierarchy(regions, leaf_merges, default_level, limits, raster), region_to_source


def _sort_by_merge_order(
    oversegmentation: Oversegmentation, merges: MergeSequence, pairs: np.ndarray, region_to_superpixel: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sort the (n, 2) region `pairs` by merge rank, then by color distance. Return them and their levels."""
    superpixel_pairs = region_to_superpixel.take(pairs)
    ranks = merges.find_merge_ranks(superpixel_pairs, oversegmentation.superpixels.count)
    first, second = oversegmentation.mean_colors.take(superpixel_pairs.T, axis=0)
    color_order = argsort_nonnegative(np.einsum("ij,ij->i", first - second, first - second))
    order = color_order[argsort_nonnegative(ranks[color_order])]
    return pairs.take(order, axis=0), merges.get_levels(ranks[order])
