"""Refinement of the modes of a color histogram into fixed points of mean shift on the pixels' own colors."""

import numpy as np

from segtool.cluster.color_projection import MAX_COMPONENT_COUNT, ColorProjection, split_row_chunks
from segtool.cluster.histogram import build_color_histogram
from segtool.cluster.kdtree import KDTree
from segtool.cluster.mean_shift import MAX_POINT_ITERATIONS, SEARCH_RADIUS
from segtool.image.raster import Raster

# In bandwidths.
_BIN_WIDTH = 1 / 32
_HISTOGRAM_TOLERANCE = 0.002
_PIXEL_TOLERANCE = 0.05  # larger, because each iteration is a pass over the image

_MAX_DISTANCE_COUNT = 1 << 21  # per matrix of distances between modes and pixels


def refine_color_modes(
    raster: Raster, projection: ColorProjection, modes: np.ndarray, bandwidth: float, kernel: str
) -> np.ndarray:
    """Iterate from `modes`, (n, D) in the coordinates of `projection`. Return (n, channels) color features."""
    if raster.channel_count > MAX_COMPONENT_COUNT:
        # The projection has discarded components, and a histogram of all bands would be larger than the image.
        colors = projection.inverse_transform(modes)
        return _converge_on_pixels(raster, projection.color_space, colors, bandwidth, kernel)
    if kernel == "flat" or raster.channel_count > 3:
        # Otherwise the bins are narrow and the kernel is smooth, so the error is already near 0.01 bandwidths.
        modes = _converge_on_fine_histogram(raster, projection, modes, bandwidth, kernel)
    return projection.inverse_transform(modes)


def _converge_on_fine_histogram(
    raster: Raster, projection: ColorProjection, modes: np.ndarray, bandwidth: float, kernel: str
) -> np.ndarray:
    histogram = build_color_histogram(raster, projection, _BIN_WIDTH * bandwidth)
    search = KDTree(histogram.centers, histogram.weights).create_search(SEARCH_RADIUS[kernel] * bandwidth)
    gaussian_sigma = bandwidth if kernel == "gaussian" else 0.0
    seed_to_mode, converged_modes, _ = search.find_modes(
        modes, gaussian_sigma, 0, _HISTOGRAM_TOLERANCE * bandwidth, MAX_POINT_ITERATIONS
    )
    return converged_modes[seed_to_mode]


def _converge_on_pixels(
    raster: Raster, color_space: str, colors: np.ndarray, bandwidth: float, kernel: str
) -> np.ndarray:
    points = colors / bandwidth
    pending = np.arange(len(points))
    for _ in range(MAX_POINT_ITERATIONS):
        means = _compute_window_means(raster, color_space, points[pending], bandwidth, kernel)
        is_unconverged = np.linalg.norm(means - points[pending], axis=1) > _PIXEL_TOLERANCE
        pending = pending[is_unconverged]
        points[pending] = means[is_unconverged]
        if not len(pending):
            break
    return points * bandwidth


def _compute_window_means(
    raster: Raster, color_space: str, points: np.ndarray, bandwidth: float, kernel: str
) -> np.ndarray:
    """Return the kernel-weighted mean color around each of `points`, or the nearest color if all weights are 0.

    `points` and the result are (n, channels), in bandwidths.
    """
    weight_sums = np.zeros(len(points))
    color_sums = np.zeros_like(points)
    min_distances_sq = np.full(len(points), np.inf)
    nearest_colors = np.zeros_like(points)
    for _, chunk in split_row_chunks(raster):
        features = chunk.compute_color_features(color_space).reshape(raster.channel_count, -1)
        if chunk.valid is not None:
            features = features[:, chunk.valid.ravel()]
        chunk_colors = np.divide(features.T, bandwidth, dtype=float)
        batch_size = max(_MAX_DISTANCE_COUNT // len(points), 1)
        for start in range(0, len(chunk_colors), batch_size):
            colors = chunk_colors[start : start + batch_size]
            distances_sq = np.square(points).sum(1)[:, None] - 2 * points @ colors.T + np.square(colors).sum(1)
            weights = np.exp(-distances_sq / 2) if kernel == "gaussian" else distances_sq <= 1
            weight_sums += weights.sum(1)
            color_sums += weights @ colors
            is_nearer = distances_sq.min(1) < min_distances_sq
            min_distances_sq[is_nearer] = distances_sq[is_nearer].min(1)
            nearest_colors[is_nearer] = colors[distances_sq[is_nearer].argmin(1)]
    return np.divide(color_sums, weight_sums[:, None], out=nearest_colors, where=weight_sums[:, None] > 0)
