"""Execute a tile plan: segment each tile, stitch the tiles, and cut the joint hierarchy."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from segtool import _kernels
from segtool.hierarchy.mean_shift_filter import MAX_PIXEL_ITERATIONS, JointKernel
from segtool.hierarchy.modes import JointDensity, SegmentModes, converge_modes
from segtool.image.labels import find_largest_members, merge_small_groups
from segtool.image.raster import Raster
from segtool.image.window import Window, split_into_windows
from segtool.io.chunked_array import ChunkedArray
from segtool.io.temporary_directory import TemporaryDirectory
from segtool.measurement.region_sums import RegionSums
from segtool.methods.meanshift import describe_convergence, merge_background, summarize_confidences
from segtool.parallel import imap_distributed, map_threads, time_stage
from segtool.resources import get_memory_limit
from segtool.results.result import build_metadata
from segtool.results.segment_table import SegmentTable, rank_regions
from segtool.tiling.plan import TileConfig, TilePlan
from segtool.tiling.result import TiledHierarchy, TiledResult
from segtool.tiling.stitching import BoundaryEdges, SeamSide, match_seam, run_average_linkage
from segtool.tiling.tile import Fragments, segment_tile

_CHUNK_SIZE = 512
_MIN_CHUNK_SIZE = 128
_TILE_MEMORY_DIVISOR = 2  # concurrent tiles may use half of the memory limit


class _StitchedTiles(NamedTuple):
    """The fragments of all tiles, numbered consecutively across tiles."""

    fragments: Fragments
    tile_to_fragments: dict[Window, slice]  # each tile's range of fragment indices
    matched_pairs: np.ndarray  # (n, 2) fragments that belong to one region
    edges: BoundaryEdges
    has_opacity: bool
    superpixel_count: int
    unconverged_count: int
    tile_count: int


def segment_by_tiles(plan: TilePlan, temporary_directory: TemporaryDirectory, include_modes: bool) -> TiledResult:
    with time_stage("read"):
        config = replace(plan.config, source=plan.config.source.copy_to_disk(temporary_directory))
    fragment_labels = _create_label_array(config, temporary_directory)
    with time_stage("tiles"):
        stitched = _segment_tiles(config, fragment_labels, include_modes)
    with time_stage("stitch"):
        return _cut_hierarchy(plan._replace(config=config), stitched, fragment_labels, temporary_directory)


def _create_label_array(config: TileConfig, temporary_directory: TemporaryDirectory) -> ChunkedArray:
    """Create an (H, W) int32 array on disk, in which no chunk is shared by two tiles."""
    chunk_size = math.gcd(config.tile_size, _CHUNK_SIZE)
    if chunk_size < _MIN_CHUNK_SIZE:
        chunk_size = config.tile_size
    return ChunkedArray.create(
        temporary_directory, config.source.shape[:2], np.dtype(np.int32), (chunk_size, chunk_size)
    )


def _segment_tiles(config: TileConfig, fragment_labels: ChunkedArray, include_modes: bool) -> _StitchedTiles:
    cores = split_into_windows(config.source.shape, (config.tile_size, config.tile_size))
    max_concurrent_tiles = max(get_memory_limit() // _TILE_MEMORY_DIVISOR // config.tile_bytes, 1)
    tiles = []
    tile_to_fragments = {}
    fragment_count = 0
    matched_pairs = [np.empty((0, 2), np.int32)]
    edges = []
    pending_seams: dict[tuple[str, int, int], SeamSide] = {}  # keyed by (side, top, left) of the tile that they face
    run_tile = partial(segment_tile, config, fragment_labels, include_modes=include_modes)
    for core, tile in zip(cores, imap_distributed(run_tile, cores, max_concurrent_tiles), strict=True):
        neighbor_seams = {side: pending_seams.pop((side, core.top, core.left), None) for side in ("top", "left")}
        if tile is None:
            continue
        seams = {side: seam.offset_labels(fragment_count) for side, seam in tile.seams.items()}
        for side, neighbor_seam in neighbor_seams.items():
            if neighbor_seam:
                pairs, seam_edges = match_seam(neighbor_seam, seams[side])
                matched_pairs.append(pairs)
                edges.append(seam_edges)
        if "bottom" in seams:
            pending_seams["top", core.bottom, core.left] = seams["bottom"]
        if "right" in seams:
            pending_seams["left", core.top, core.right] = seams["right"]
        edges.append(tile.edges._replace(pairs=tile.edges.pairs + fragment_count))
        tile_to_fragments[core] = slice(fragment_count, fragment_count + len(tile.fragments.is_background))
        fragment_count = tile_to_fragments[core].stop
        tiles.append(tile._replace(seams={}, edges=edges[-1]))

    sums, is_background, confidences, tile_seeds, leaf_areas = zip(*(tile.fragments for tile in tiles), strict=True)
    seeds = SegmentModes(*map(np.concatenate, zip(*tile_seeds, strict=True))) if include_modes else None
    fragments = Fragments(
        RegionSums.concatenate(sums),
        np.concatenate(is_background),
        np.concatenate(confidences),
        seeds,
        np.concatenate(leaf_areas),
    )
    has_opacity = any(tile.has_opacity for tile in tiles)
    return _StitchedTiles(
        fragments,
        tile_to_fragments,
        np.concatenate(matched_pairs),
        BoundaryEdges.concatenate(edges),
        has_opacity,
        superpixel_count=sum(tile.superpixel_count for tile in tiles),
        unconverged_count=sum(tile.unconverged_pixels for tile in tiles),
        tile_count=len(cores),
    )


def _cut_hierarchy(
    plan: TilePlan, stitched: _StitchedTiles, fragment_labels: ChunkedArray, temporary_directory: TemporaryDirectory
) -> TiledResult:
    """Build one hierarchy over the fragments of all tiles, cut it at `plan.level`, and write the final labels."""
    config = plan.config
    fragments = stitched.fragments
    areas = fragments.sums.areas
    fragment_to_region = _kernels.union_pairs(len(areas), stitched.matched_pairs)
    edges = stitched.edges.relabel(fragment_to_region)
    region_to_leaf = merge_small_groups(np.bincount(fragment_to_region, areas), edges.pairs, config.limits.min_size)
    fragment_to_leaf = region_to_leaf[fragment_to_region]
    del fragment_to_region
    edges = edges.relabel(region_to_leaf)
    leaf_count = int(fragment_to_leaf.max()) + 1
    merges = run_average_linkage(leaf_count, edges)

    fragment_to_segment = merges.cut_at_level(plan.level, leaf_count)[fragment_to_leaf]
    # A segment is background if more than half of its area is.
    is_background = 2 * np.bincount(fragment_to_segment, areas * fragments.is_background) > np.bincount(
        fragment_to_segment, areas
    )
    fragment_to_segment, background_label = merge_background(fragment_to_segment, is_background)
    sums = fragments.sums.merge_regions(fragment_to_segment)
    segment_to_label = rank_regions(sums, background_label)
    fragment_to_label = segment_to_label[fragment_to_segment]

    labels = _create_label_array(config, temporary_directory)
    map_threads(
        partial(_relabel_tile, fragment_labels, labels, fragment_to_label), list(stitched.tile_to_fragments.items())
    )
    leaf_to_label = fragment_to_label[find_largest_members(fragment_to_leaf, areas)]
    height, width, _ = config.source.shape
    sums = sums.merge_regions(segment_to_label)
    modes = None
    mode_count = None
    if fragments.seeds is not None:
        seeds = fragments.seeds.select(find_largest_members(fragment_to_label, fragments.leaf_areas))
        seeds = seeds.limit_support(sums.areas)
        modes = converge_modes(_create_density(plan), seeds) if config.calibration.scene_type.filters_colors else seeds
        mode_count = modes.select(slice(1, None)).count_unique()  # label 0 is the background
    details = describe_convergence(
        mode_count,
        stitched.superpixel_count,
        stitched.unconverged_count,
        MAX_PIXEL_ITERATIONS,
        config.downsample_factor,
    )
    confidences = None
    if config.scene.type.has_background:
        confidences, details["confidence"] = summarize_confidences(fragment_to_label, areas, fragments.confidences)
    metadata = build_metadata(
        config.options,
        config.preprocessing,
        plan.metadata,
        masked_pixel_count=height * width - int(areas.sum()),
        resolved_parameters=plan.resolved_options,
        details=details | {"tile_count": stitched.tile_count},
    )
    return TiledResult(
        **metadata,
        segment_table=SegmentTable(
            sums, partial(_get_extra_fields, plan, modes, confidences), plan.metadata, height * width
        ),
        labels=labels,
        plan=plan,
        hierarchy=TiledHierarchy(fragment_labels, stitched.tile_to_fragments, fragment_to_leaf, merges, plan.level),
        adjacent_pairs=edges.relabel(leaf_to_label).pairs,
        has_opacity=stitched.has_opacity,
        temporary_directory=temporary_directory,
    )


def _create_density(plan: TilePlan) -> JointDensity:
    """Return the density of the whole image, so that a mode does not depend on the tile that contains its seed."""
    config = plan.config

    def read_raster(window: Window) -> Raster:
        return config.preprocessing.normalize_image(config.read_image(window)).raster

    resolved = plan.resolved_options
    kernel = JointKernel(config.options.kernel, resolved["spatial_bandwidth"], resolved["bandwidth"])
    return JointDensity(read_raster, config.source.shape, config.options.color_space, kernel)


def _relabel_tile(
    fragment_labels: ChunkedArray, labels: ChunkedArray, fragment_to_label: np.ndarray, tile: tuple[Window, slice]
) -> None:
    """Write the final labels of one tile to `labels`."""
    core, fragment_range = tile
    local_to_label = np.insert(fragment_to_label[fragment_range], 0, 0)
    labels[core.slices] = local_to_label.take(fragment_labels[core.slices])


def _get_extra_fields(
    plan: TilePlan, modes: SegmentModes | None, confidences: np.ndarray | None, labels: np.ndarray
) -> dict[str, list[Any]]:
    fields: dict[str, list[Any]] = {}
    if modes is not None:
        fields["mode"] = modes.select(labels).to_records(plan.overview.raster, plan.config.options.color_space)
    if confidences is not None:
        fields["confidence"] = [float(confidences[label]) if label else None for label in labels.tolist()]
    return fields
