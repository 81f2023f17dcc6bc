"""The affinity graph whose nodes are small regions of the hierarchy.

The distance between two adjacent regions is the color bandwidth at which mean shift would merge them. It therefore
combines color, texture and boundary strength, in color units. An edge weight is the boundary length times a Gaussian
of that distance, and each node has a self-loop for its internal pixel edges.
"""

from dataclasses import fields
from typing import NamedTuple

import numpy as np

from segtool.graph.csr import Graph
from segtool.graph.cut_problem import CutProblem
from segtool.image.labels import find_largest_members
from segtool.image.raster import Raster
from segtool.options import MeanShiftOptions, NcutOptions, SceneOptions, round_significant
from segtool.scenes.build import bandwidth_ratio_to_level, level_to_bandwidth_ratio
from segtool.scenes.hierarchies import HierarchyResult
from segtool.scenes.pipeline import apply_scene

# Chosen together on BSDS train.
REGION_NCUT_THRESHOLD = 2e-4
_SIGMA_PER_BANDWIDTH = 0.35
_NODE_BANDWIDTH_RATIO = 0.5  # the nodes are the segments at this fraction of the automatic bandwidth

MAX_PHOTO_NODE_COUNT = 200
_NODES_PER_SEGMENT = 3
SIDES_PER_PIXEL = 4
_WEIGHT_FLOOR = 1e-8


class RegionProblem(NamedTuple):
    problem: CutProblem
    pixel_to_node: np.ndarray  # (H, W); -1 for masked pixels
    sigma_color: float


def build_node_hierarchy(raster: Raster, options: NcutOptions) -> HierarchyResult:
    scene_options = {field.name: getattr(options, field.name) for field in fields(SceneOptions)}
    return apply_scene(raster, MeanShiftOptions(**scene_options))


def build_region_problem(hierarchy_result: HierarchyResult, options: NcutOptions) -> RegionProblem:
    calibrated_image = hierarchy_result.image
    bandwidth = hierarchy_result.bandwidth
    hierarchy, _ = hierarchy_result.hierarchy.subdivide_leaves(options.segments or 1)
    node_level = bandwidth_ratio_to_level(hierarchy.default_level, _NODE_BANDWIDTH_RATIO)
    node_count = hierarchy.group_leaves_by_level(node_level).max() + 1
    if hierarchy_result.scene.is_frame_relative:
        node_count = min(node_count, MAX_PHOTO_NODE_COUNT)
    leaf_to_node = hierarchy.group_leaves_by_count(max(node_count, _NODES_PER_SEGMENT * (options.segments or 0)))
    nodes = hierarchy.regions.relabel(leaf_to_node)
    pairs = nodes.find_adjacent_pairs(hierarchy.limits.is_8_connected)

    node_to_leaf = find_largest_members(leaf_to_node, np.ones(len(leaf_to_node))).astype(np.int32)
    merge_levels = hierarchy.find_merge_levels(node_to_leaf[pairs])
    distances = bandwidth * level_to_bandwidth_ratio(hierarchy.default_level, merge_levels)
    sigma = options.sigma_color or round_significant(_SIGMA_PER_BANDWIDTH * bandwidth)
    exponents = np.square(distances / sigma)
    if options.sigma_space:
        first, second = nodes.measure_centroids()[pairs.T]
        exponents += np.square(first - second).sum(1) / options.sigma_space**2

    # Lengths and areas are in the scene's units, so that one threshold serves every resolution.
    pixel_size = 1 / (calibrated_image.scale * calibrated_image.downsample_factor)
    areas = nodes.measure_areas().astype(float)
    weights = (
        np.maximum(nodes.measure_boundary_lengths(pairs), 1) * pixel_size * (np.exp(-0.5 * exponents) + _WEIGHT_FLOOR)
    )
    graph = Graph.from_pairs(pairs, weights, SIDES_PER_PIXEL * areas * pixel_size**2, areas)
    # Every node already has the minimum size.
    problem = CutProblem(graph, graph, np.arange(len(graph)), min_size=1, is_pixel_graph=False)
    return RegionProblem(problem, nodes.labels, sigma)
