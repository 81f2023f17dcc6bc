"""Agglomeration of color clusters, for the methods that ignore pixel positions."""

import math

import numpy as np

from segtool import _kernels
from segtool.cluster.histogram import Histogram
from segtool.cluster.kdtree import KDTree

_MAX_WARD_CLUSTER_COUNT = 2000  # the running time is quadratic in the cluster count
_SPLIT_FRACTION = 0.25  # of the groups, per round


def merge_small_clusters(centers: np.ndarray, weights: np.ndarray, min_size: int) -> np.ndarray:
    """Merge each cluster under `min_size` into the nearest larger one. Return the group of each cluster."""
    is_retained = weights >= min(min_size, weights.max())
    if weights.max() < min_size:
        # No cluster reaches `min_size`, so the largest few absorb the others.
        retained_count = max(int(weights.sum()) // min_size // 2, 1)
        largest = np.argsort(-weights, kind="stable")[:retained_count]
        is_retained = np.isin(np.arange(len(weights)), largest)
    cluster_to_group = np.cumsum(is_retained) - 1
    if not is_retained.all():
        cluster_to_group[~is_retained] = KDTree(centers[is_retained]).find_nearest(centers[~is_retained])
    group_weights = np.bincount(cluster_to_group, weights)
    if group_weights.min() >= min_size or len(group_weights) == 1:
        return cluster_to_group
    return merge_small_clusters(centers[is_retained], group_weights, min_size)[cluster_to_group]


def cluster_ward(clusters: Histogram, count: int) -> np.ndarray:
    """Merge clusters by Ward's minimum variance criterion until `count` remain. Return the group of each cluster.

    This is the nearest-neighbor chain algorithm. Very many clusters are first reduced by divisive clustering.
    """
    if len(clusters.weights) > max(_MAX_WARD_CLUSTER_COUNT, count):
        coarse = clusters.merge_bins(_split_groups(clusters, max(_MAX_WARD_CLUSTER_COUNT, count)))
        return cluster_ward(coarse, count)[coarse.point_to_bin]
    if len(clusters.weights) <= count:
        return np.arange(len(clusters.weights))
    centers = clusters.centers.T.copy()
    weights = clusters.weights.copy()
    is_merged = np.zeros(len(weights), bool)
    merges: list[tuple[float, int, int]] = []
    chain: list[int] = []  # each entry is the nearest neighbor of the previous one
    while len(merges) < len(weights) - 1:
        if not chain:
            chain.append(int(is_merged.argmin()))
        last = chain[-1]
        pair_weights = weights * weights[last] / (weights + weights[last])
        costs = np.square(centers - centers[:, last, None]).sum(0) * pair_weights
        costs[is_merged] = costs[last] = np.inf
        if len(chain) == 1 or costs[chain[-2]] > costs.min():
            chain.append(int(costs.argmin()))
            continue
        pair = chain[-2:]
        del chain[-2:]
        merges.append((costs[pair[0]], pair[0], last))
        total = weights[pair].sum()
        centers[:, pair[0]] = centers[:, pair] @ weights[pair] / total
        weights[pair[0]] = total
        is_merged[last] = True
    pairs = np.array([merge[1:] for merge in sorted(merges)], np.int32).reshape(-1, 2)
    return _kernels.union_pairs(len(weights), pairs, count)


def _split_groups(clusters: Histogram, count: int) -> np.ndarray:
    """Bisect the groups of largest scatter at their means until there are `count`. Return each cluster's group."""
    cluster_to_group = np.zeros(len(clusters.weights), np.intp)
    group_count = 1
    while group_count < count:
        offsets = clusters.centers - clusters.merge_bins(cluster_to_group).centers[cluster_to_group]
        scatter = np.column_stack([np.bincount(cluster_to_group, clusters.weights * axis**2) for axis in offsets.T])
        is_above_mean = offsets[np.arange(len(cluster_to_group)), scatter.argmax(1)[cluster_to_group]] > 0
        above_mean_counts = np.bincount(cluster_to_group, is_above_mean)
        divisible = np.flatnonzero((above_mean_counts > 0) & (above_mean_counts < np.bincount(cluster_to_group)))
        if not len(divisible):
            break
        by_descending_scatter = divisible[np.argsort(-scatter.max(1)[divisible], kind="stable")]
        selected = by_descending_scatter[: min(math.ceil(_SPLIT_FRACTION * group_count), count - group_count)]
        new_groups = np.arange(group_count)
        new_groups[selected] = group_count + np.arange(len(selected))
        cluster_to_group = np.where(is_above_mean, new_groups[cluster_to_group], cluster_to_group)
        group_count += len(selected)
    return cluster_to_group
