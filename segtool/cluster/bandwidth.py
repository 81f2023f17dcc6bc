"""Automatic bandwidth selection for mean shift on points.

The modes of a sample are tracked through a geometric series of Gaussian sigmas, as in a mode tree (Minnotte and Scott,
1993). A mode is significant if its density exceeds that of the saddle toward a higher mode by more than sampling noise
explains. The selected sigma gives the most significant modes, provided that they attract nearly all the points.
"""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from segtool.cluster.kdtree import KDTree
from segtool.options import round_significant

_SAMPLE_SIZE = 3000  # points that define the density
_SEED_COUNT = 400  # points from which modes are tracked
_MAX_MODE_COUNT = 150  # the seeds cannot represent more
_PROBE_COUNT = 100  # points whose nearest neighbor is sought
_MIN_RADIUS_PER_SPACING = 1.25  # a flat window without neighbors does not move
_SIGMA_RATIO = 1.15  # between consecutive scales
_MAX_SCALE_COUNT = 150
_SEARCH_RADIUS = 5.0  # sigmas
_TOLERANCE = 3e-3  # sigmas
_MAX_ITERATIONS = 200
_MERGE_RADIUS = 0.5  # sigmas
_MIN_Z_SCORE = 2.5
_MIN_Z_SCORE_PER_ROOT_COUNT = 0.4  # a cluster of n points scores at most sqrt(n), so small samples need less
_MIN_COVERAGE = 0.9  # the fraction of the points that significant modes must attract
_MIN_PERSISTENCE = 2  # consecutive scales
_SADDLE_NEIGHBOR_COUNT = 2  # the higher modes toward which a saddle is sought
_SADDLE_POSITIONS = np.linspace(0, 1, 8)[1:-1, None]  # fractions of the line between two modes


class _Scale(NamedTuple):
    sigma: float
    cluster_count: int  # the significant modes, or 0 if they attract too few points
    mode_count: int


def estimate_bandwidth(points: np.ndarray, kernel: str, sigmas_per_bandwidth: float) -> float:
    """Return the bandwidth that resolves the clusters of the (N, D) `points`."""
    sample = points[np.random.default_rng(0).choice(len(points), min(len(points), _SAMPLE_SIZE), replace=False)]
    if not np.ptp(sample, axis=0).any():
        return 1.0
    spacing = _measure_spacing(sample)
    bandwidth = _select_sigma(sample, spacing) / sigmas_per_bandwidth
    if kernel == "flat":  # in few dimensions, a large spacing is that between clusters of equal points
        bandwidth = max(bandwidth, min(_MIN_RADIUS_PER_SPACING * spacing, sample.shape[1] * bandwidth))
    return round_significant(bandwidth)


def _select_sigma(sample: np.ndarray, spacing: float) -> float:
    spread = math.sqrt(sample.var(0).sum())
    # Half the spacing smooths over rounded coordinates. In many dimensions, the spacing overstates a cluster's width.
    min_sigma = min(spacing / 2 / sample.shape[1] ** 0.25, spread / 4)
    sigmas = spread / _SIGMA_RATIO ** np.arange(_MAX_SCALE_COUNT)
    scales = _track_modes(sample, sigmas[sigmas >= min_sigma][::-1])
    runs = [list(run) for _, run in groupby(scales, lambda scale: scale.cluster_count)]
    persistent_runs = [run for run in runs if len(run) >= _MIN_PERSISTENCE and run[0].cluster_count]
    if not persistent_runs:
        return spread
    best_run = max(persistent_runs, key=lambda run: (run[0].cluster_count, len(run)))
    # Of the scales with the fewest noise modes, the middle one is farthest from both a split and a merge.
    candidates = [scale for scale in best_run if scale.mode_count == best_run[-1].mode_count]
    return math.sqrt(candidates[0].sigma * candidates[-1].sigma)


def _measure_spacing(sample: np.ndarray) -> float:
    """Return the median distance from a unique point to its nearest neighbor."""
    unique_points = np.unique(sample, axis=0)
    probes = unique_points[:: len(unique_points) // _PROBE_COUNT + 1]
    return float(np.median([np.partition(np.linalg.norm(unique_points - probe, axis=1), 1)[1] for probe in probes]))


def _track_modes(sample: np.ndarray, sigmas: np.ndarray) -> Iterator[_Scale]:
    """Run mean shift at each of the ascending `sigmas`, from the modes of the previous one."""
    density = KDTree(sample)
    modes = sample[:_SEED_COUNT]
    support = np.full(len(modes), 1 / len(modes))
    for sigma in sigmas:
        search = density.create_search(_SEARCH_RADIUS * sigma)
        seed_to_mode, modes, _ = search.find_modes(modes, sigma, 0, _TOLERANCE * sigma, _MAX_ITERATIONS)
        order = np.arange(len(modes), dtype=np.int32)
        mode_to_leader = KDTree(modes).create_search(_MERGE_RADIUS * sigma).assign_leaders(modes, order)
        leaders, mode_to_group = np.unique(mode_to_leader, return_inverse=True)
        modes = modes[leaders]
        support = np.bincount(mode_to_group[seed_to_mode], support)
        yield _Scale(sigma, _count_clusters(sample / sigma, modes / sigma, support), len(modes))


def _count_clusters(sample: np.ndarray, modes: np.ndarray, support: np.ndarray) -> int:
    """Count the significant modes, or return 0 if they attract too few points. Coordinates are in sigmas."""
    min_z_score = min(_MIN_Z_SCORE, _MIN_Z_SCORE_PER_ROOT_COUNT * math.sqrt(len(sample)))
    is_significant = support * len(sample) > min_z_score**2  # an upper bound, until each mode is tested
    if len(modes) > _MAX_MODE_COUNT or support[is_significant].sum() < _MIN_COVERAGE:
        return 0
    distances_sq = np.zeros((len(modes), len(sample)))
    for mode_axis, sample_axis in zip(modes.T, sample.T, strict=True):
        distances_sq += np.subtract.outer(mode_axis, sample_axis) ** 2
    weights = _evaluate_gaussian(distances_sq)
    order = np.argsort(-weights.sum(1), kind="stable")
    for rank in range(len(order) - 1, 0, -1):
        mode = order[rank]
        if is_significant[mode]:
            saddle = _find_saddle_weights(modes, distances_sq, mode, order[:rank])
            differences = weights[mode] - saddle
            is_significant[mode] = differences.sum() > min_z_score * np.linalg.norm(differences)
        if support[is_significant].sum() < _MIN_COVERAGE:
            return 0
    return int(is_significant.sum())


def _find_saddle_weights(
    modes: np.ndarray, distances_sq: np.ndarray, mode: int, higher_modes: np.ndarray
) -> np.ndarray:
    """Return the kernel weights at the highest of the density minima on lines from `mode` to nearby higher modes.

    `distances_sq` is from each mode to each sample point, and yields those along a line by Stewart's theorem.
    """
    lengths_sq = ((modes[higher_modes] - modes[mode]) ** 2).sum(1)
    minima = []
    for index in np.argsort(lengths_sq)[:_SADDLE_NEIGHBOR_COUNT]:
        slopes = distances_sq[higher_modes[index]] - distances_sq[mode] - lengths_sq[index]
        weights = _evaluate_gaussian(
            distances_sq[mode] + _SADDLE_POSITIONS * slopes + _SADDLE_POSITIONS**2 * lengths_sq[index]
        )
        minima.append(weights[weights.sum(1).argmin()])
    return max(minima, key=np.sum)


def _evaluate_gaussian(distances_sq: np.ndarray) -> np.ndarray:
    """Return unit Gaussian weights, as float32 for speed."""
    return np.exp(-0.5 * distances_sq.clip(0, _SEARCH_RADIUS**2).astype(np.float32))
