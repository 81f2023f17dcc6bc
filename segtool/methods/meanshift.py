"""Mean shift segmentation (Comaniciu and Meer, 2002).

The paper's result is one region per mode, typically hundreds. Here those regions are the leaves of a hierarchy, and
the result is its horizontal cut at a level that the bandwidth determines.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from segtool.cluster.color_modes import refine_color_modes
from segtool.cluster.color_projection import ColorProjection
from segtool.cluster.histogram import MIN_BIN_WIDTH, build_color_histogram, choose_bin_width
from segtool.cluster.mean_shift import (
    MAX_POINT_ITERATIONS,
    SEED_BIN_WIDTH,
    SIGMAS_PER_BANDWIDTH,
    estimate_color_bandwidth,
    find_histogram_modes,
)
from segtool.cluster.ward import cluster_ward, merge_small_clusters
from segtool.hierarchy.build import resolve_size_limits
from segtool.hierarchy.calibrated_image import CalibratedImage
from segtool.hierarchy.mean_shift_filter import (
    APPROXIMATE_PRECISION,
    EXACT_PRECISION,
    MAX_PIXEL_ITERATIONS,
    JointKernel,
    find_pixel_modes,
)
from segtool.hierarchy.mode_seeds import upsample_positions
from segtool.hierarchy.modes import JointDensity, SegmentModes, converge_modes
from segtool.hierarchy.refinement import upsample_labels
from segtool.hierarchy.superpixels import merge_small_components
from segtool.hierarchy.tree import bisect_oversized_regions
from segtool.image.labels import LabelMap, find_largest_members
from segtool.image.raster import Raster, get_color_unit
from segtool.methods import resolve_min_size
from segtool.methods.oversized_objects import split_oversized_objects
from segtool.models.shift_network.detection import compute_mean_confidence
from segtool.options import MeanShiftOptions
from segtool.parallel import time_stage
from segtool.results.result import Partition
from segtool.scenes.calibration import calibrate_image
from segtool.scenes.hierarchies import HierarchyResult
from segtool.scenes.photo import PhotoScene
from segtool.scenes.pipeline import (
    SceneSelection,
    build_scene_hierarchy,
    get_mean_shift_parameters,
    run_with_fallback,
    select_scene,
)
from segtool.scenes.scene import Scene

_DOWNSAMPLED_MIN_SIZE_FRACTION = (
    0.7  # below 1, since the mixed pixels on a small object's contour may go to its neighbor
)
_CONFIDENCE_DECIMALS = 3
_MAX_BIN_WIDTH_RATIO = 4  # the widest histogram bin, relative to the preferred width

# A color mode suppresses weaker modes within this many bandwidths.
_SUPPRESSION_RADIUS = 1
_NO_MERGE_SUPPRESSION_RADIUS = 0.5


def segment_mean_shift(
    raster: Raster, options: MeanShiftOptions, *, include_modes: bool = True, scene: Scene | None = None
) -> Partition:
    """Segment by mean shift.

    `scene` overrides `options.scene`. Without `include_modes`, the modes of merged segments are not computed.
    """
    if options.features == "color":
        return _segment_by_color(raster, options)
    if options.no_merge:
        return _segment_by_basins(raster, options)

    def build_hierarchy(candidate: Scene) -> HierarchyResult:
        tree_options = replace(options, max_size=None) if _splits_after_cut(candidate, options) else options
        return build_scene_hierarchy(raster, tree_options, candidate)

    selection = SceneSelection(scene, None) if scene else select_scene(raster, options)
    return cut_hierarchy(run_with_fallback(selection, build_hierarchy), options, include_modes)


def _splits_after_cut(scene: Scene, options: MeanShiftOptions) -> bool:
    """Return whether `max_size` applies to the final objects. In the hierarchy it would divide the background."""
    return options.max_size is not None and scene.type.has_background and not options.segments


def cut_hierarchy(result: HierarchyResult, options: MeanShiftOptions, include_modes: bool) -> Partition:
    """Cut the hierarchy into `options.segments` segments, or else at its default level."""
    image = result.image
    background_label = None
    segment_fields: dict[str, list[Any]] = {}
    details: dict[str, Any] = {}
    with time_stage("cut"):
        leaf_to_segment = result.hierarchy.group_leaves_by_level(result.hierarchy.default_level)
        foreground = result.foreground
        hierarchy, new_to_old = result.hierarchy.subdivide_leaves(options.segments or 1)
        if options.segments:
            leaf_to_segment = hierarchy.group_leaves_by_count(options.segments)
        elif foreground:
            leaf_to_segment, background_label = merge_background(leaf_to_segment, foreground.is_background)
        if foreground:
            confidences, details["confidence"] = summarize_confidences(
                leaf_to_segment, hierarchy.regions.measure_areas(), foreground.leaf_confidences[new_to_old]
            )
            segment_fields["confidence"] = [
                None if label == background_label else confidence
                for label, confidence in enumerate(confidences.tolist())
            ]
    mode_count = None
    if include_modes:
        with time_stage("modes"):
            leaf_areas = hierarchy.regions.measure_areas()
            largest_leaves = find_largest_members(leaf_to_segment, leaf_areas)
            segment_areas = np.bincount(leaf_to_segment, leaf_areas).astype(int)
            segment_modes = result.select_seeds(options.color_space, hierarchy.regions, new_to_old, largest_leaves)
            segment_modes = segment_modes.limit_support(segment_areas)
            if image.objects is None:
                segment_modes = _converge_seeds(image, options, segment_modes)
            segment_fields["mode"] = segment_modes.to_records(image.full_resolution, options.color_space)
            mode_count = segment_modes.select(slice(background_label)).count_unique()
    segments = hierarchy.regions.relabel(leaf_to_segment)
    resolved_options = get_mean_shift_parameters(result.scene, image, options)
    if options.segments and hierarchy is not result.hierarchy and hierarchy.limits.is_default_min_size:
        resolved_options["min_size"] = min(resolved_options["min_size"], int(segments.measure_areas().min()))
    details |= describe_convergence(
        mode_count, result.superpixels.count, result.unconverged_count, MAX_PIXEL_ITERATIONS, image.downsample_factor
    )
    partition = Partition(
        *segments,
        resolved_options=resolved_options,
        details=details,
        segment_fields=segment_fields,
        hierarchy=result.hierarchy,
        background_label=background_label,
    )
    if _splits_after_cut(result.scene, options):
        return split_oversized_objects(partition, image.full_resolution, resolve_size_limits(image, options))
    return partition


def merge_background(leaf_to_segment: np.ndarray, is_background: np.ndarray) -> tuple[np.ndarray, int | None]:
    """Merge the segments marked by `is_background` into one, which gets the last label.

    Returns the new leaf_to_segment and the background label, which is None if there is no background.
    """
    if not is_background.any():
        return leaf_to_segment, None
    is_foreground = ~is_background
    background_label = int(is_foreground.sum())
    old_to_new = np.where(is_background, background_label, is_foreground.cumsum() - 1)
    return old_to_new[leaf_to_segment], background_label


def summarize_confidences(
    leaf_to_segment: np.ndarray, leaf_areas: np.ndarray, leaf_confidences: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return each segment's confidence, which is the mean over its area, and the confidence of the whole result."""
    segment_areas = np.bincount(leaf_to_segment, leaf_areas).clip(1)
    confidences = np.bincount(leaf_to_segment, leaf_areas * leaf_confidences) / segment_areas
    mean_confidence = compute_mean_confidence(leaf_areas, leaf_confidences)
    return confidences.round(_CONFIDENCE_DECIMALS), round(mean_confidence, _CONFIDENCE_DECIMALS)


def _converge_seeds(image: CalibratedImage, options: MeanShiftOptions, seeds: SegmentModes) -> SegmentModes:
    """Iterate `seeds` to modes of the full-resolution image, with the bandwidths that the summary reports."""
    raster = image.full_resolution
    bandwidth, spatial_bandwidth = image.resolve_bandwidths(options)
    kernel = JointKernel(options.kernel, spatial_bandwidth, bandwidth)
    return converge_modes(JointDensity(raster.crop, raster.shape, options.color_space, kernel), seeds)


def _segment_by_basins(raster: Raster, options: MeanShiftOptions) -> Partition:
    """Segment as in the paper: the pixels that converge to one mode form one segment."""
    with time_stage("features"):
        image = calibrate_image(raster, PhotoScene(), replace(options, color_space="lab")).image
        limits = resolve_size_limits(image, options)
        factor = image.downsample_factor
        bandwidth, spatial_bandwidth = image.resolve_bandwidths(options)
        projection = _create_color_projection(image.downsampled, options)
        channels = projection.transform(image.downsampled).astype(np.float32, copy=False)
    with time_stage("mean shift"):
        kernel = JointKernel(options.kernel, spatial_bandwidth / factor, bandwidth)
        precision = EXACT_PRECISION[options.kernel] if options.exact else APPROXIMATE_PRECISION
        pixel_modes = find_pixel_modes(channels, image.downsampled.valid, kernel, precision)
    with time_stage("regions"):
        basins = pixel_modes.label_basins()
        segments = basins
        if factor > 1:
            downsampled_min_size = int(_DOWNSAMPLED_MIN_SIZE_FRACTION * limits.min_size / factor**2)
            segments = merge_small_components(segments, image.downsampled, downsampled_min_size)
            segments, _ = upsample_labels(image, segments).label_components_inplace(is_8_connected=True)
        segments = merge_small_components(segments, raster, limits.min_size)
        segments, _ = bisect_oversized_regions(segments, raster, limits)
    with time_stage("modes"):
        dominant_basins, support = segments.find_dominant_labels(basins.labels, factor)
        modes = pixel_modes.find_basin_modes(basins, dominant_basins).astype(float)
        seeds = SegmentModes(
            projection.inverse_transform(modes[:, 2:]), upsample_positions(modes[:, :2], factor, raster), support
        )
        segment_modes = _converge_seeds(image, options, seeds)
    return Partition(
        *segments,
        resolved_options={
            "bandwidth": bandwidth,
            "spatial_bandwidth": spatial_bandwidth,
            "min_size": limits.min_size,
            "scene": None,
        },
        details=describe_convergence(
            segment_modes.count_unique(),
            basins.count,
            pixel_modes.unconverged_count * factor**2,
            MAX_PIXEL_ITERATIONS,
            factor,
        ),
        segment_fields={"mode": segment_modes.to_records(raster, projection.color_space)},
    )


def _segment_by_color(raster: Raster, options: MeanShiftOptions) -> Partition:
    """Segment by the modes of the color histogram, ignoring position."""
    bandwidth = options.bandwidth
    min_size = resolve_min_size(raster, options)
    with time_stage("features"):
        projection = _create_color_projection(raster, options)
        if isinstance(bandwidth, str):
            color_unit = get_color_unit(projection.color_space, raster.channel_count)
            bandwidth = estimate_color_bandwidth(projection.measure_spread(raster), color_unit, options.kernel)
        if options.exact:
            bin_width = MIN_BIN_WIDTH
        else:
            preferred_width = SEED_BIN_WIDTH * SIGMAS_PER_BANDWIDTH[options.kernel] * bandwidth
            bin_width = choose_bin_width(raster, projection, preferred_width, _MAX_BIN_WIDTH_RATIO * preferred_width)
        histogram = build_color_histogram(raster, projection, bin_width)
    with time_stage("mean shift"):
        suppression_radius = _NO_MERGE_SUPPRESSION_RADIUS if options.no_merge else _SUPPRESSION_RADIUS
        clusters = find_histogram_modes(
            histogram, bandwidth, options.kernel, options.exact, suppression_radius, min_size
        )
    with time_stage("merge"):
        mode_to_segment = merge_small_clusters(clusters.modes, clusters.support, min_size)
        if options.segments:
            old_to_new = cluster_ward(histogram.merge_bins(mode_to_segment[clusters.labels]), options.segments)
            mode_to_segment = old_to_new[mode_to_segment]
        # Modes are sorted by descending strength, so the first mode of each segment is its dominant mode.
        dominant_modes = np.unique(mode_to_segment, return_index=True)[1]
        basins = LabelMap(histogram.map_bins_inplace(clusters.labels), len(mode_to_segment))
    with time_stage("modes"):
        colors = refine_color_modes(raster, projection, clusters.modes[dominant_modes], bandwidth, options.kernel)
        segment_modes = SegmentModes(
            colors, basins.measure_centroids()[dominant_modes], clusters.support[dominant_modes]
        )
    return Partition(
        *basins.relabel(mode_to_segment),
        resolved_options={"bandwidth": bandwidth, "min_size": min_size, "scene": None},
        details=describe_convergence(
            segment_modes.count_unique(), basins.count, clusters.unconverged, MAX_POINT_ITERATIONS
        ),
        segment_fields={"mode": segment_modes.to_records(raster, projection.color_space)},
    )


def _create_color_projection(raster: Raster, options: MeanShiftOptions) -> ColorProjection:
    return ColorProjection(options.color_space) if options.exact else ColorProjection.fit(raster, options.color_space)


def describe_convergence(
    mode_count: int | None,
    superpixel_count: int,
    unconverged_count: int,
    max_iterations: int,
    downsample_factor: int | None = None,
) -> dict[str, Any]:
    """Return the diagnostics of mean shift, under the keys of the JSON summary.

    `mode_count` is None if the modes were not computed.
    """
    convergence = {"iteration_limit": max_iterations, "unconverged_pixels": unconverged_count}
    details = {"mode_count": mode_count, "superpixel_count": superpixel_count, "convergence": convergence}
    if downsample_factor:
        details["working_factor"] = downsample_factor
    return details
