"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996) on the colors of an image, weighted by their pixel counts.

A non-core color within `eps` of two clusters joins the nearer one, so the pixel order does not matter. Clusters
under `min_size` count as outliers.
"""

import numpy as np

from segtool.cluster.color_projection import ColorProjection
from segtool.cluster.histogram import MIN_BIN_WIDTH, build_color_histogram, choose_bin_width, subsample_weights
from segtool.cluster.kdtree import KDTree
from segtool.image.raster import Raster, get_color_unit
from segtool.methods import resolve_min_size
from segtool.options import DbscanOptions
from segtool.parallel import time_stage
from segtool.results.result import Partition

_DEFAULT_EPS = 2.0  # Lab units
_MAX_EXACT_PIXEL_COUNT = 300_000  # the colors of a larger image are binned
_BINS_PER_EPS = 4  # unless that gives too many bins
# By default, the sparsest fifth of the pixels are not core points, but a neighborhood of 0.3% of the image is dense.
_SPARSE_FRACTION = 0.2
_DENSE_FRACTION = 0.003
_PROBE_COUNT = 1000
_PROBE_QUANTILE = 0.25  # in the sample; nearly always an upper bound for `_SPARSE_FRACTION` of all pixels
_EPS_TOLERANCE = 1e-9  # relative; a color exactly eps away stays a neighbor after rotation to principal axes


def segment_dbscan(raster: Raster, options: DbscanOptions) -> Partition:
    min_size = resolve_min_size(raster, options)
    eps = options.eps or _DEFAULT_EPS * get_color_unit(options.color_space, raster.channel_count)
    with time_stage("features"):
        projection = ColorProjection.fit(raster, options.color_space)
        bin_width = MIN_BIN_WIDTH
        if raster.pixel_count > _MAX_EXACT_PIXEL_COUNT:
            bin_width = choose_bin_width(raster, projection, eps / _BINS_PER_EPS, eps)
        histogram = build_color_histogram(raster, projection, bin_width)
        centers = histogram.centers
        weights = histogram.weights
    with time_stage("cluster"):
        radius = eps * (1 + _EPS_TOLERANCE)
        tree = KDTree(centers, weights)
        if min_samples := options.min_samples:
            densities = tree.sum_neighbor_weights(radius, min_samples)
        else:
            densities, min_samples = _estimate_min_samples(tree, weights, radius)
        labels = _label_clusters(centers, densities >= min_samples, radius)
        is_retained = np.bincount(labels + 1, weights)[1:] >= min_size
        labels = np.append(is_retained.cumsum() * is_retained - 1, -1)[labels]
    return Partition(
        histogram.map_bins_inplace(labels),
        int(is_retained.sum()),
        resolved_options={"min_size": min_size, "eps": eps, "min_samples": min_samples},
        details={"outlier_pixels": int(weights[labels < 0].sum())},
    )


def _estimate_min_samples(tree: KDTree, weights: np.ndarray, radius: float) -> tuple[np.ndarray, int]:
    """Return the pixel count within `radius` of each color, and the default `min_samples`.

    The counts are capped for speed, at no less than that default.
    """
    max_min_samples = max(int(_DENSE_FRACTION * weights.sum()), 1)
    probe_weights = subsample_weights(weights, weights.sum() / _PROBE_COUNT)
    probe_densities = tree.sum_weights_within(tree.points[probe_weights > 0], radius, max_min_samples)
    density_cap = min(
        _compute_weighted_quantile(probe_densities, probe_weights[probe_weights > 0], _PROBE_QUANTILE) + 1,
        max_min_samples,
    )
    densities = tree.sum_neighbor_weights(radius, density_cap)
    if _compute_weighted_quantile(densities, weights, _SPARSE_FRACTION) == density_cap < max_min_samples:
        densities = tree.sum_neighbor_weights(radius, max_min_samples)
    return densities, _compute_weighted_quantile(densities, weights, _SPARSE_FRACTION)


def _compute_weighted_quantile(counts: np.ndarray, weights: np.ndarray, quantile: float) -> int:
    return int(np.quantile(counts, quantile, weights=weights, method="inverted_cdf"))


def _label_clusters(colors: np.ndarray, is_core: np.ndarray, radius: float) -> np.ndarray:
    """Return each color's cluster, or -1. Core points within `radius` are connected; others join the nearest one."""
    labels = np.full(len(colors), -1)
    if is_core.any():
        core_tree = KDTree(colors[is_core])
        labels[is_core] = clusters = core_tree.create_search(radius).label_components(colors[is_core])
        if not is_core.all():
            labels[~is_core] = np.append(clusters, [-1])[core_tree.find_nearest(colors[~is_core], radius)]
    return labels
