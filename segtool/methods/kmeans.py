"""k-means (Lloyd, 1982) on the weighted color histogram, initialized by Ward's clustering.

In a drawing, the mixed pixels along boundaries are down-weighted, so that the centers are the original colors.
"""

import numpy as np

from segtool.cluster.color_projection import ColorProjection
from segtool.cluster.histogram import (
    MIN_BIN_WIDTH,
    Histogram,
    build_color_histogram,
    choose_bin_width,
    subsample_weights,
)
from segtool.cluster.kdtree import KDTree
from segtool.cluster.mixed_pixels import compute_pure_fractions, find_dominant_components, sample_mixed_pixels
from segtool.cluster.ward import cluster_ward, merge_small_clusters
from segtool.image.display import format_hex_colors
from segtool.image.labels import find_largest_members
from segtool.image.raster import Raster
from segtool.methods import resolve_min_size
from segtool.options import KMeansOptions
from segtool.parallel import map_chunks, time_stage
from segtool.results.result import Partition

_BINS_PER_SPREAD = 24
_INITIAL_BIN_COUNT = 200
_SAMPLE_BIN_COUNT = 40_000
_SAMPLE_BINS_PER_CLUSTER = 100
_MAX_BRUTE_FORCE_CENTERS = 256  # with more centers, a k-d tree is faster
_MAX_ITERATIONS = 300
_TOLERANCE = 0.002  # of the color spread; a smaller RMS shift of the centers ends the iteration
_DETECTION_SAMPLE_SIZE = 10_000
_PURITY_SAMPLE_SIZE = 250_000  # pixels
_MIXED_ERROR_RATIO = 12  # the 100 photographs of BSDS val reach 10, and logos 15 to 400
_MAX_BIN_WIDTH_RATIO = 8
_BIN_WIDTH_GROWTH = 1.5
_INITIAL_BINS_PER_CLUSTER = 4
_CHUNK_DISTANCE_COUNT = 1 << 18


def segment_kmeans(raster: Raster, options: KMeansOptions) -> Partition:
    min_size = resolve_min_size(raster, options)
    with time_stage("features"):
        projection = ColorProjection.fit(raster, options.color_space)
        spread = projection.measure_spread(raster)
        min_bin_width = max(spread / max(_BINS_PER_SPREAD, options.segments / 2), MIN_BIN_WIDTH)
        bin_width = choose_bin_width(raster, projection, min_bin_width, _MAX_BIN_WIDTH_RATIO * min_bin_width)
        histogram = build_color_histogram(raster, projection, bin_width)
    with time_stage("cluster"):
        clusters, iterations = _fit_clusters(histogram, bin_width, options.segments, spread)
        bin_to_cluster = clusters.point_to_bin
        palette = None
        if _is_error_dominated_by_mixed_pixels(raster, histogram, clusters):
            bins, is_mixed = sample_mixed_pixels(raster, histogram, _PURITY_SAMPLE_SIZE)
            purity = compute_pure_fractions(bins, is_mixed, len(histogram.weights))
            pure_histogram = histogram._replace(weights=histogram.weights * purity)
            clusters, iterations = _fit_clusters(pure_histogram, bin_width, options.segments, spread)
            palette = projection.to_band_values(raster, clusters.centers)
            bin_colors = projection.to_band_values(raster, histogram.centers)
            bin_to_cluster = _reassign_mixed_bins(clusters, palette, bin_colors, purity)
        sizes = np.bincount(bin_to_cluster, histogram.weights)
        groups = merge_small_clusters(clusters.centers, sizes, min_size)
    segment_fields = {}
    if palette is not None:
        segment_fields["color"] = format_hex_colors(palette[find_largest_members(groups, sizes)])
    return Partition(
        histogram.map_bins_inplace(groups[bin_to_cluster]),
        int(groups.max()) + 1,
        resolved_options={"min_size": min_size},
        details={"iterations": iterations},
        segment_fields=segment_fields,
    )


def _fit_clusters(histogram: Histogram, bin_width: float, cluster_count: int, spread: float) -> tuple[Histogram, int]:
    """Return the clusters and the iteration count. With very many bins, the centers are fitted to a sample."""
    sample_size = max(_SAMPLE_BIN_COUNT, _SAMPLE_BINS_PER_CLUSTER * cluster_count)
    if len(histogram.weights) <= 2 * sample_size:
        return _run_lloyd(histogram, bin_width, cluster_count, spread)
    weights = subsample_weights(histogram.weights, len(histogram.weights) / sample_size * np.median(histogram.weights))
    sample = np.flatnonzero(weights)
    clusters, iterations = _run_lloyd(
        Histogram(histogram.centers[sample], weights[sample], sample), bin_width, cluster_count, spread
    )
    bin_to_cluster = _find_nearest_centers(histogram.centers, clusters.centers)
    bin_to_cluster[sample] = clusters.point_to_bin  # so that no cluster is left empty
    return histogram.merge_bins(bin_to_cluster), iterations


def _run_lloyd(histogram: Histogram, bin_width: float, cluster_count: int, spread: float) -> tuple[Histogram, int]:
    clusters = histogram.merge_bins(_initialize_clusters(histogram, bin_width, cluster_count))
    iterations = 0
    shift = np.inf
    while iterations < _MAX_ITERATIONS and shift > _TOLERANCE * spread:
        bin_to_cluster = _find_nearest_centers(histogram.centers, clusters.centers)
        if not np.bincount(bin_to_cluster, minlength=len(clusters.weights)).all():
            break  # a cluster would become empty
        previous_centers = clusters.centers
        clusters = histogram.merge_bins(bin_to_cluster)
        iterations += 1
        shift = np.sqrt(np.average(np.square(clusters.centers - previous_centers).sum(1), weights=clusters.weights))
    return clusters, iterations


def _is_error_dominated_by_mixed_pixels(raster: Raster, histogram: Histogram, clusters: Histogram) -> bool:
    """Return whether only mixed pixels are far from their centers, as in a drawing but not in a photograph."""
    bins, is_mixed = sample_mixed_pixels(raster, histogram, _DETECTION_SAMPLE_SIZE)
    if is_mixed.all() or not is_mixed.any():
        return False
    errors = np.square(histogram.centers[bins] - clusters.centers[clusters.point_to_bin[bins]]).sum(1)
    return bool(errors[is_mixed].mean() > _MIXED_ERROR_RATIO * errors[~is_mixed].mean())


def _reassign_mixed_bins(
    clusters: Histogram, palette: np.ndarray, bin_colors: np.ndarray, purity: np.ndarray
) -> np.ndarray:
    """Return each bin's cluster, after assigning each bin of mostly mixed pixels to its dominant component."""
    is_mixed = purity < 0.5
    is_mixed[find_largest_members(clusters.point_to_bin, purity)] = False  # so that no cluster is left empty
    bin_to_cluster = clusters.point_to_bin.copy()
    bin_to_cluster[is_mixed] = find_dominant_components(bin_colors[is_mixed], palette, clusters.weights)
    return bin_to_cluster


def _find_nearest_centers(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    if len(centers) > _MAX_BRUTE_FORCE_CENTERS:
        return KDTree(centers).find_nearest(points)
    half_squared_norms = np.square(centers).sum(1) / 2

    def assign_chunk(start: int, stop: int) -> np.ndarray:
        return (points[start:stop] @ centers.T - half_squared_norms).argmax(1)

    return np.concatenate(map_chunks(assign_chunk, len(points), _CHUNK_DISTANCE_COUNT // len(centers) + 1))


def _initialize_clusters(histogram: Histogram, bin_width: float, cluster_count: int) -> np.ndarray:
    """Return each bin's initial cluster, by Ward's clustering of a coarser histogram."""
    coarse = histogram
    bin_to_coarse = np.arange(len(histogram.weights))
    while len(coarse.weights) > max(_INITIAL_BIN_COUNT, _INITIAL_BINS_PER_CLUSTER * cluster_count):
        bin_width *= _BIN_WIDTH_GROWTH
        coarser = coarse.rebin(bin_width)
        if len(coarser.weights) < cluster_count:
            break
        coarse = coarser
        bin_to_coarse = coarser.point_to_bin[bin_to_coarse]
    return cluster_ward(coarse, cluster_count)[bin_to_coarse]
