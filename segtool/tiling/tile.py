"""Segment one tile together with its halo, and keep the results for the tile itself."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from segtool.hierarchy.modes import SegmentModes
from segtool.image.labels import LabelMap, find_largest_members
from segtool.image.window import Window
from segtool.io.chunked_array import ChunkedArray
from segtool.measurement.region_sums import RegionSums
from segtool.parallel import Runtime, single_threaded_blas, use_runtime
from segtool.scenes.hierarchies import HierarchyResult
from segtool.scenes.pipeline import build_scene_hierarchy
from segtool.tiling.plan import TileConfig
from segtool.tiling.stitching import BoundaryEdges, SeamSide, extract_seam_sides

_PREMERGE_LEVEL = 0.1  # tiles rarely disagree on merges below this level, so each tile applies them before stitching
# In downsampled pixels on each side of a seam. A boundary that two tiles locate one pixel apart then causes no match.
_STRIP_RADIUS = 8
_HALO_AREA_PER_MIN_SIZE = 4  # within a tile, min_size is at most the area of a square half as wide as the halo


class Fragments(NamedTuple):
    """The connected parts of regions within a tile, one per row. Coordinates refer to the whole image."""

    sums: RegionSums
    is_background: np.ndarray
    confidences: np.ndarray  # as in `ForegroundEstimate`
    seeds: SegmentModes | None  # of the largest leaf in each fragment's region; None unless modes are requested
    leaf_areas: np.ndarray  # the areas of those leaves


class TileResult(NamedTuple):
    fragments: Fragments
    edges: BoundaryEdges
    seams: dict[str, SeamSide]
    has_opacity: bool
    superpixel_count: int
    unconverged_pixels: int  # the count for the tile and its halo, scaled by the tile's fraction of the valid pixels


def segment_tile(
    config: TileConfig, fragment_labels: ChunkedArray, core: Window, *, include_modes: bool
) -> TileResult | None:
    """Segment the tile `core`, and write its fragments, numbered from 1, to `fragment_labels`.

    Returns None if all of its pixels are masked.
    """
    if config.source.is_masked(core):
        return None
    window = _add_halo(config, core)
    image = config.read_image(window)
    core_slices = core.get_relative_slices(window)
    if image.valid is not None and not image.valid[core_slices].any():
        return None
    with use_runtime(Runtime()), single_threaded_blas():
        preprocessed = config.preprocessing.normalize_image(image)
        min_size = config.options.min_size
        if min_size:
            # A larger minimum size can be enforced only after stitching.
            min_size = min(min_size, (config.halo**2) // _HALO_AREA_PER_MIN_SIZE)
        result = build_scene_hierarchy(
            preprocessed.raster, replace(config.options, min_size=min_size), config.scene, config.calibration
        )
        hierarchy = result.hierarchy
        leaf_to_region = hierarchy.group_leaves_by_level(min(_PREMERGE_LEVEL, hierarchy.default_level))
        leaf_areas = hierarchy.regions.measure_areas()
        regions = hierarchy.regions.relabel(leaf_to_region)
        region_to_largest_leaf = find_largest_members(leaf_to_region, leaf_areas).astype(np.int32)
        core_regions = LabelMap(regions.labels[core_slices].copy(), regions.count)
        fragments, fragment_to_region = core_regions.label_components_inplace(is_8_connected=False)
        fragment_labels[core.slices] = fragments.labels + 1

        def find_levels(region_pairs: np.ndarray) -> np.ndarray:
            return hierarchy.find_merge_levels(region_to_largest_leaf[region_pairs])

        pixels = np.ascontiguousarray(image.pixels[core_slices])
        if preprocessed.display_pixels is image.pixels:
            display_pixels = pixels
        else:
            display_pixels = np.ascontiguousarray(preprocessed.display_pixels[core_slices])
        sums = RegionSums.from_labels(*fragments, pixels, display_pixels, image.crop(core_slices).find_missing())
        sums = sums.translate(core.left, core.top)
        fragment_to_leaf = region_to_largest_leaf[fragment_to_region]
        seeds = None
        if include_modes:
            identity = np.arange(hierarchy.regions.count)
            seeds = result.select_seeds(config.options.color_space, hierarchy.regions, identity, fragment_to_leaf)
            seeds = seeds.limit_support(leaf_areas[fragment_to_leaf])
            seeds = seeds._replace(positions=seeds.positions + np.array([window.left, window.top]))
        pairs = fragments.find_adjacent_pairs(is_8_connected=False)
        strip_radius = min(_STRIP_RADIUS * config.downsample_factor, config.halo)
        is_background, confidences = _classify_leaves(result)
        return TileResult(
            fragments=Fragments(
                sums,
                is_background[fragment_to_leaf],
                confidences[fragment_to_leaf],
                seeds,
                leaf_areas[fragment_to_leaf],
            ),
            edges=BoundaryEdges(
                pairs, find_levels(fragment_to_region[pairs]), fragments.measure_boundary_lengths(pairs)
            ),
            seams=extract_seam_sides(regions.labels, window, fragments.labels, core, strip_radius, find_levels),
            has_opacity=image.opacity is not None,
            superpixel_count=_count_superpixels(result, window, core),
            unconverged_pixels=round(result.unconverged_count * sums.areas.sum() / image.valid_count),
        )


def _add_halo(config: TileConfig, core: Window) -> Window:
    """Expand `core` by the halo, and align it so that all tiles share one grid of downsampled pixels."""
    window = core.expand(config.halo).intersect(Window.from_shape(config.source.shape))
    return window._replace(
        top=window.top - window.top % config.downsample_factor,
        left=window.left - window.left % config.downsample_factor,
    )


def _classify_leaves(result: HierarchyResult) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each leaf of the hierarchy is background, and its confidence, both of shape (leaves,)."""
    leaf_to_segment = result.hierarchy.group_leaves_by_level(result.hierarchy.default_level)
    estimate = result.foreground
    if estimate is None:
        return np.zeros(len(leaf_to_segment), bool), np.zeros(len(leaf_to_segment))
    return estimate.is_background[leaf_to_segment], estimate.leaf_confidences


def _count_superpixels(result: HierarchyResult, window: Window, core: Window) -> int:
    """Count the superpixels whose centroids lie in `core`."""
    x, y = result.superpixels.measure_centroids().T * result.image.downsample_factor
    x += window.left
    y += window.top
    return int(np.count_nonzero((core.left <= x) & (x < core.right) & (core.top <= y) & (y < core.bottom)))
