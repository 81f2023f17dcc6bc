"""The region adjacency graph of the superpixels, and the features of its edges.

_kernels/feature_maps.py computes the per-pixel maps and histograms that describe regions and boundaries.
_kernels/features.py derives edge features from each map, and names them after it.
"""

import math
from collections.abc import Iterable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from segtool import _kernels
from segtool.hierarchy.calibrated_image import CalibratedImage
from segtool.image.filters import gaussian_blur
from segtool.image.labels import LabelMap
from segtool.image.statistics import sample_pixels
from segtool.models.tree_ensemble import TreeEnsemble
from segtool.parallel import map_chunks, run_concurrently

SMOOTHED_HISTOGRAM_COUNT = 3  # lightness and the two chroma axes, which have ordered bins; the fourth is texture

# In scene units.
_FINE_SIGMAS = (0.7, 1.2, 1.2, 1.2, 1.2)  # one per color map
_COARSE_SIGMAS = (2.2, 2.5, 2.5, 2.5, 2.5)
_SURROUND_SIGMAS = (6, 6, 3)  # for the difference of Gaussians, the relative gradient and texture
_MAX_FILTER_RADIUS = 20  # of two successive blurs
_MASK_FILL_SIGMA = 2.0

# In downsampled pixels.
_MIN_SIGMA = 0.5
_MARGIN_PADDING = 4
_CHUNK_PIXELS = 1 << 18  # the maps are computed in chunks of rows, because they take up to 80 bytes per pixel

_MIN_CHUNK_MARGINS = 6  # the minimum chunk height in margins, which bounds the cost of computing the overlap
_EDGES_PER_BATCH = 256  # small enough for the features of a batch to stay in the CPU cache
_EDGES_PER_TASK = 4096


class FeatureMaps(NamedTuple):
    """The per-pixel feature maps. There must be exactly `_kernels.FEATURE_MAP_COUNT` fields."""

    lightness: np.ndarray
    color_2: np.ndarray
    color_3: np.ndarray
    color_4: np.ndarray
    color_5: np.ndarray
    fine_lightness: np.ndarray
    coarse_lightness: np.ndarray
    fine_dog: np.ndarray  # difference of Gaussians: positive on thin bright lines, negative on dark lines
    coarse_dog: np.ndarray  # the same at the scale of blobs
    lightness_gradient: np.ndarray
    chroma_gradient: np.ndarray
    coarse_gradient: np.ndarray
    relative_gradient: np.ndarray  # the gradient magnitude relative to its local mean
    inverse_gradient: np.ndarray  # high where the gradient vanishes, so it marks gaps in a boundary
    texture: np.ndarray
    distance: np.ndarray


FEATURE_MAP_NAMES = tuple(name.replace("_", " ") for name in FeatureMaps._fields)


def compute_map_margin(scale: float) -> int:
    """Return the maximum distance, in downsampled pixels, at which a pixel affects the feature maps."""
    return math.ceil(_MAX_FILTER_RADIUS * max(scale, _MIN_SIGMA)) + _MARGIN_PADDING


def compute_feature_maps(
    channels: np.ndarray, distance_map: np.ndarray | None, scale: float
) -> _kernels.FeatureMapRows:
    """Blur the (channels, h, w) float32 `channels`, and return the object that computes the maps row by row."""

    def blur_channels(sources: Iterable[np.ndarray], sigmas: Iterable[float], blurred: np.ndarray) -> None:
        for source, sigma, out in zip(sources, sigmas, blurred, strict=False):
            gaussian_blur(source, max(sigma * scale, _MIN_SIGMA), out=out)

    channels = np.ascontiguousarray(channels)
    fine = np.empty_like(channels)
    coarse = np.empty_like(channels)
    surround = np.empty((len(_SURROUND_SIGMAS), *channels.shape[1:]), np.float32)
    distances = np.empty((0, 0), np.float32) if distance_map is None else np.ascontiguousarray(distance_map)
    rows = _kernels.FeatureMapRows(channels, fine, coarse, surround, distances, scale, FeatureMaps)
    blur_channels(channels, _FINE_SIGMAS, fine)
    blur_channels(channels, _COARSE_SIGMAS, coarse)
    blur_channels([channels[0], *rows.compute_texture_channels()], _SURROUND_SIGMAS, surround)
    return rows


# Features of the whole image, by name.
_GLOBAL_FEATURES = {
    "noise": lambda image: image.noise,
    "scale": lambda image: image.scale,
    "object size": lambda image: (image.object_size or 0) / image.downsample_factor,
    "has dark objects": lambda image: image.has_dark_objects,
    "foreground fraction": lambda image: (
        0 if image.distance_map is None else _compute_image_mean(image, image.distance_map, np.sign)
    ),
    "colorfulness": lambda image: sum(_compute_image_mean(image, channel, np.abs) for channel in image.channels[1:]),
}


def build_region_graph(image: CalibratedImage, superpixels: LabelMap) -> _kernels.RegionGraph:
    """Build the adjacency graph of `superpixels`, with the feature maps summed over each region and boundary."""
    channels = _inpaint_masked_pixels(image)
    height, width = image.downsampled.shape
    margin = compute_map_margin(image.scale)
    chunk_height = max(_CHUNK_PIXELS // width, _MIN_CHUNK_MARGINS * margin)

    def create_graph() -> _kernels.RegionGraph:
        return _kernels.RegionGraph(superpixels.count, superpixels.find_adjacent_pairs(is_8_connected=False))

    def compute_chunk(top: int) -> tuple[_kernels.FeatureMapRows, int]:
        rows = slice(max(top - margin, 0), top + chunk_height + margin)
        distance_map = None if image.distance_map is None else image.distance_map[rows]
        return compute_feature_maps(channels[:, rows], distance_map, image.scale), rows.start

    # Chunks are added in order, so that the sums do not depend on the thread count. The next one is computed meanwhile.
    graph, chunk = run_concurrently(create_graph, partial(compute_chunk, 0))
    for top in range(0, height, chunk_height):
        bottom = min(top + chunk_height, height)
        add_chunk = partial(graph.add_rows, superpixels.labels, top, bottom, *chunk)
        if bottom < height:
            _, chunk = run_concurrently(add_chunk, partial(compute_chunk, bottom))
        else:
            add_chunk()
    graph.finalize_sums(SMOOTHED_HISTOGRAM_COUNT)
    return graph


def _inpaint_masked_pixels(image: CalibratedImage) -> np.ndarray:
    """Return the channels, extrapolated smoothly into masked pixels so that the mask's contour has no gradient."""
    valid = image.downsampled.valid
    if valid is None:
        return image.channels
    sigma = _MASK_FILL_SIGMA * max(image.scale, 1)
    return np.where(valid, image.channels, [gaussian_blur(channel, sigma, valid) for channel in image.channels])


def _compute_image_mean(image: CalibratedImage, channel: np.ndarray, transform: np.ufunc) -> float:
    samples = sample_pixels(channel[None], image.downsampled.valid)
    return float(transform(samples).mean())


def measure_global_features(image: CalibratedImage) -> tuple[float, ...]:
    """Measure the features that describe the whole image, and so are the same for every boundary."""
    return tuple(float(measure(image)) for measure in _GLOBAL_FEATURES.values())


class EdgeFeatures:
    """Computes the edge features of the region graphs of one image."""

    def __init__(self, image: CalibratedImage) -> None:
        self.scale = image.scale
        self.global_features = np.array(image.global_features or measure_global_features(image), np.float32)

    def compute_blocks(self, graph: _kernels.RegionGraph, edges: np.ndarray, smaller_first: bool = True) -> np.ndarray:
        """Return float32 features of shape (blocks, features, SAMPLE_BLOCK_SIZE).

        The last two axes may be padded with uninitialized values.
        """
        extractor = _kernels.FeatureExtractor(graph, self.scale, self.global_features)
        return extractor.compute_features(edges.astype(np.int32, copy=False), len(list_feature_names()), smaller_first)

    def compute_rows(self, graph: _kernels.RegionGraph, edges: np.ndarray, smaller_first: bool = True) -> np.ndarray:
        """Return float32 features of shape (edges, features)."""
        feature_count = len(list_feature_names())
        blocks = self.compute_blocks(graph, edges, smaller_first)[:, :feature_count]
        return blocks.swapaxes(1, 2).reshape(-1, feature_count)[: len(edges)]

    def predict(
        self, ensemble: TreeEnsemble, graph: _kernels.RegionGraph, edges: np.ndarray, smaller_first: bool = True
    ) -> np.ndarray:
        """Return the float32 log-odds, shape (edges,), that `ensemble` predicts from the features of `edges`."""
        log_odds = np.empty(len(edges), np.float32)

        def predict_chunk(start: int, stop: int) -> None:
            for first in range(start, stop, _EDGES_PER_BATCH):
                batch = edges[first : first + _EDGES_PER_BATCH]
                predictions = ensemble.predict_blocks(self.compute_blocks(graph, batch, smaller_first))
                log_odds[first : first + len(batch)] = predictions[: len(batch)]

        map_chunks(predict_chunk, len(edges), _EDGES_PER_TASK)
        return log_odds


@cache
def list_feature_names() -> tuple[str, ...]:
    """Return the names of the edge features, in column order."""
    single_edge_graph = _kernels.RegionGraph(2, np.array([[0, 1]], np.int32))
    patterns = _kernels.FeatureExtractor(single_edge_graph, 1, np.zeros(0, np.float32)).get_feature_names()
    names = list(_GLOBAL_FEATURES)
    for pattern in patterns:
        names += [pattern.format(name) for name in FEATURE_MAP_NAMES] if "{}" in pattern else [pattern]
    return tuple(names)
