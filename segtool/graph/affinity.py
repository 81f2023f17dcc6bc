"""Affinity graphs whose nodes are the pixels of an image, at full resolution."""

import math
from typing import NamedTuple

import numpy as np

from segtool import _kernels
from segtool.errors import ImageError, format_message
from segtool.graph.csr import Graph
from segtool.graph.cut_problem import CutProblem
from segtool.graph.eigensolver import DENSE_NODES_PER_VECTOR
from segtool.graph.min_cut import MAX_NODE_COUNT
from segtool.graph.nystrom import LANDMARK_COUNT, NystromGraph, build_nystrom_graph
from segtool.graph.spectral_clustering import MAX_AUTO_CLUSTER_COUNT
from segtool.image.filters import compute_block_means
from segtool.image.labels import create_empty_labels
from segtool.image.raster import Raster, get_color_unit
from segtool.image.statistics import REFERENCE_PIXEL_COUNT, compute_quantile, estimate_noise_variance
from segtool.options import NcutOptions, round_significant
from segtool.resources import get_memory_limit

_WEIGHT_FLOOR = 1e-4  # added to every weight, so that none underflows and only a mask disconnects the graph
MAX_EXACT_FULL_NODE_COUNT = 2500

# In Lab units and pixels. Thresholds are at the reference size; they were chosen on 20 BSDS train photographs.
_SIGMA_COLOR = {"grid": 4.0, "local": 4.0, "full": 8.0}
_SIGMAS_PER_NOISE = 1.4
_DEFAULT_THRESHOLD = {"grid": 1e-3, "local": 1.5e-3, "full": 0.25}

# The texture term for two segments, chosen on thumbnails of BSDS train photographs. Above the maximum, in Lab units,
# many cuts are straight lines that ignore the image.
_SIGMAS_PER_TEXTURE = 3.0
_MAX_TEXTURE_SIGMA = {"grid": 12.0, "local": 14.0, "full": 8.0}
_TEXTURE_QUANTILE = 0.75  # of the color distances between neighbors; fewer than a quarter cross an object boundary
_NOISE_DISTANCE_QUANTILE = 1.65  # that quantile in pure Gaussian noise, in standard deviations
_TEXTURE_BLOCK_SIZE = 4  # the downsampling factor that distinguishes texture from noise

_DEFAULT_RADIUS = 3.0
_GRID_RADIUS = 1.5  # includes the diagonal neighbors
_FULL_SIGMAS_PER_DIAGONAL = 4
_MAX_SQUARED_DISTANCE = 80  # squared sigmas; the affinity is negligible beyond it
_LATTICE_BYTES_PER_PIXEL = 250  # includes the multigrid levels
_BYTES_PER_CHANNEL = 4
_BYTES_PER_VECTOR = 50
_BYTES_PER_EDGE = 20
_BYTES_PER_DENSE_ENTRY = 32
_VECTOR_COUNT = {"recursive": 4, "mincut": 4, "eigen": 8}
# The memory estimate, from measured peak usage.


class PixelProblem(NamedTuple):
    problem: CutProblem
    pixel_to_node: np.ndarray  # (H, W); -1 for masked pixels
    resolved_options: dict[str, float | None]  # None for options that do not apply
    threshold: float  # the default Ncut threshold
    sampling: dict[str, float]  # the Nyström landmark count and error; empty for an exact graph


def build_pixel_problem(raster: Raster, options: NcutOptions, min_size: int) -> PixelProblem:
    node_count = raster.pixel_count if raster.valid is None else int(raster.valid.sum())
    radius = options.radius or _DEFAULT_RADIUS
    _check_size_limits(raster, node_count, options, radius)
    channels = raster.compute_color_features(options.color_space)
    sigma_color = options.sigma_color or _estimate_sigma_color(options.graph, options, raster, channels)
    default_sigma_space = radius
    if options.graph == "full":
        default_sigma_space = round(math.hypot(*raster.shape) / _FULL_SIGMAS_PER_DIAGONAL, 2)
    sigma_space = options.sigma_space or default_sigma_space
    sampling: dict[str, float] = {}
    pixel_to_node = create_empty_labels(raster.shape, raster.valid)
    pixel_to_node[pixel_to_node == 0] = np.arange(node_count)
    # The sigma of the full graph suits distant colors. Contrast between neighbors needs a smaller one.
    lattice_sigma = _estimate_sigma_color("grid", options, raster, channels) if options.graph == "full" else sigma_color
    lattice = _build_local_graph(channels, pixel_to_node, _GRID_RADIUS, math.inf, lattice_sigma)
    affinity: Graph | NystromGraph = lattice
    if options.graph == "local":
        affinity = _build_local_graph(channels, pixel_to_node, radius, sigma_space, sigma_color)
    elif options.graph == "full" and node_count <= MAX_EXACT_FULL_NODE_COUNT:
        affinity = _build_complete_graph(_compute_node_features(channels, pixel_to_node, sigma_space, sigma_color))
    elif options.graph == "full":
        affinity, unexplained_fraction = build_nystrom_graph(
            _compute_node_features(channels, pixel_to_node, sigma_space, sigma_color), _WEIGHT_FLOOR
        )
        sampling = {"landmarks": affinity.factors.shape[1] - 1, "unexplained": round(unexplained_fraction, 4)}
    problem = CutProblem(
        affinity, lattice, np.arange(node_count), min_size, requires_connectivity=options.graph != "full"
    )
    resolved_options = {
        "min_size": min_size,
        "sigma_color": sigma_color,
        "sigma_space": None if options.graph == "grid" else sigma_space,
        "radius": radius if options.graph == "local" else None,
    }
    threshold = _compute_default_threshold(options.graph, radius, sigma_space, raster)
    return PixelProblem(problem, pixel_to_node, resolved_options, threshold, sampling)


def _build_local_graph(
    channels: np.ndarray, pixel_to_node: np.ndarray, radius: float, sigma_space: float, sigma_color: float
) -> Graph:
    """Connect pixels within `radius`, weighted by Gaussians of their color and spatial distances."""
    offsets = _list_neighbor_offsets(radius, pixel_to_node.shape)
    node_count = int(pixel_to_node.max()) + 1
    spatial_weights = np.exp(-0.5 * (offsets**2).sum(1) / sigma_space**2).astype(np.float32)
    indptr, indices, weights = _kernels.build_pixel_graph(
        channels, pixel_to_node, node_count, offsets, spatial_weights, sigma_color, _WEIGHT_FLOOR
    )
    return Graph(indptr, indices, weights, np.zeros(node_count), np.ones(node_count))


def _compute_node_features(
    channels: np.ndarray, pixel_to_node: np.ndarray, sigma_space: float, sigma_color: float
) -> np.ndarray:
    """Return the centered (N, 2 + C) position and color of each node, in units of the two sigmas."""
    points = np.column_stack(
        [np.argwhere(pixel_to_node >= 0) / sigma_space, channels[:, pixel_to_node >= 0].T.astype(float) / sigma_color]
    )
    return points - points.mean(0)


def _build_complete_graph(points: np.ndarray) -> Graph:
    node_count = len(points)
    squared_distances = np.asarray(sum(np.subtract.outer(axis, axis) ** 2 for axis in points.T))
    is_off_diagonal = ~np.eye(node_count, dtype=bool)
    weights = (
        np.exp(-0.5 * np.minimum(squared_distances, _MAX_SQUARED_DISTANCE)[is_off_diagonal]) + _WEIGHT_FLOOR
    ).astype(np.float32)
    indices = np.nonzero(is_off_diagonal)[1].astype(np.int32)
    return Graph(
        np.arange(node_count + 1) * (node_count - 1), indices, weights, np.zeros(node_count), np.ones(node_count)
    )


def _list_neighbor_offsets(radius: float, shape: tuple[int, ...]) -> np.ndarray:
    """Return the nonzero (row, column) offsets within `radius` that fit in `shape`, as int32 (K, 2)."""
    half_extent = np.minimum(int(radius), np.array(shape) - 1)
    offsets = np.argwhere(np.ones(2 * half_extent + 1)) - half_extent
    squared_lengths = (offsets**2).sum(1)
    return np.ascontiguousarray(offsets[(squared_lengths > 0) & (squared_lengths <= radius**2)], np.int32)


def _estimate_sigma_color(graph: str, options: NcutOptions, raster: Raster, channels: np.ndarray) -> float:
    """Return the root sum of squares of the base sigma of `graph`, a noise term and a texture term.

    If sigma is below the texture contrast, a small object in the texture has a boundary weight near zero, and a lower
    Ncut value than any balanced cut. The texture term prevents that in a two-way cut. It is 0 unless
    `options.segments` is 2, because it lowers the covering of finer partitions, which should separate small objects.
    """
    noise = math.sqrt(estimate_noise_variance(channels, raster.valid))
    color_unit = get_color_unit(options.color_space, raster.channel_count)
    base_sigma = _SIGMA_COLOR[graph] * color_unit
    texture_sigma = 0.0
    if options.segments == 2:
        texture_contrast = _estimate_texture_contrast(channels, raster.valid, noise)
        texture_sigma = min(_SIGMAS_PER_TEXTURE * texture_contrast, _MAX_TEXTURE_SIGMA[graph] * color_unit)
    return round_significant(math.hypot(base_sigma, _SIGMAS_PER_NOISE * noise, texture_sigma))


def _estimate_texture_contrast(channels: np.ndarray, valid: np.ndarray | None, noise: float) -> float:
    """Return the upper quartile of the color distance between neighbors, less the contribution of `noise`.

    Return 0 if downsampling does not increase the median distance. It does in a photograph, but not in noise, including
    the correlated noise of a JPEG file, which `noise` underestimates.
    """
    downsampled = np.stack([compute_block_means(channel, _TEXTURE_BLOCK_SIZE, valid) for channel in channels])
    downsampled_valid = (
        None if valid is None else compute_block_means(valid.astype(np.float32), _TEXTURE_BLOCK_SIZE) > 0
    )
    block_distances = _compute_neighbor_distances(downsampled, downsampled_valid)
    pixel_distances = _compute_neighbor_distances(channels, valid)
    if not len(block_distances) or not len(pixel_distances):
        return 0.0
    if compute_quantile(block_distances, 0.5) <= compute_quantile(pixel_distances, 0.5):
        return 0.0
    contrast = float(compute_quantile(pixel_distances, _TEXTURE_QUANTILE))
    return math.sqrt(max(contrast**2 - (_NOISE_DISTANCE_QUANTILE * noise) ** 2, 0))


def _compute_neighbor_distances(channels: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """Return the color distance of each pair of valid 4-neighbors in `channels` (C, H, W), as a 1-D array."""
    distances_by_axis = []
    for first, second in (np.s_[:-1, :], np.s_[1:, :]), (np.s_[:, :-1], np.s_[:, 1:]):
        distances = np.sqrt(sum((channel[first] - channel[second]) ** 2 for channel in channels))
        if valid is not None:
            distances = distances[valid[first] & valid[second]]
        distances_by_axis.append(distances.ravel())
    return np.concatenate(distances_by_axis)


def _compute_default_threshold(graph: str, radius: float, sigma_space: float, raster: Raster) -> float:
    """Scale the threshold: a cut grows with the radius and the image width, and the association with the area."""
    if graph == "full":
        return _DEFAULT_THRESHOLD["full"]
    relative_radius = min(radius, 2 * sigma_space) / _DEFAULT_RADIUS
    return round_significant(
        _DEFAULT_THRESHOLD[graph] * relative_radius * math.sqrt(REFERENCE_PIXEL_COUNT / raster.pixel_count)
    )


def _check_size_limits(raster: Raster, node_count: int, options: NcutOptions, radius: float) -> None:
    """Raise ImageError if the graph has too many nodes for the minimum cut, or would not fit in memory."""
    max_node_count = MAX_EXACT_FULL_NODE_COUNT if options.graph == "full" else MAX_NODE_COUNT
    if options.partition == "mincut" and node_count > max_node_count:
        template = "`partition='mincut'` takes at most {:,} nodes with `graph={!r}`, got {:,}; use `graph='regions'`"
        raise ImageError(format_message(template, max_node_count, options.graph, node_count))
    if options.partition == "kway":
        vector_count = min(options.segments or MAX_AUTO_CLUSTER_COUNT[True], node_count)
    else:
        vector_count = _VECTOR_COUNT[options.partition]
    pixel_bytes = _LATTICE_BYTES_PER_PIXEL + _BYTES_PER_CHANNEL * raster.channel_count
    pixel_bytes += _BYTES_PER_VECTOR * (vector_count + _kernels.LAPLACIAN_LANE_COUNT)
    edges_per_pixel = {
        "grid": 0,
        "local": len(_list_neighbor_offsets(radius, raster.shape)),
        "full": LANDMARK_COUNT // 2,
    }
    required_bytes = node_count * (pixel_bytes + _BYTES_PER_EDGE * edges_per_pixel[options.graph])
    required_bytes += _BYTES_PER_DENSE_ENTRY * min(DENSE_NODES_PER_VECTOR * vector_count, node_count) ** 2
    available_bytes = get_memory_limit()
    if required_bytes > available_bytes:
        hint = format_message("`graph='regions'`")
        if options.graph == "local" and node_count * pixel_bytes < available_bytes:
            hint = format_message("a smaller `radius`, or `graph='grid'`")
        template = "`graph={!r}` needs about {:,.1f} GiB for this image, and {:.1f} GiB is available; use {}"
        raise ImageError(format_message(template, options.graph, required_bytes / 2**30, available_bytes / 2**30, hint))
