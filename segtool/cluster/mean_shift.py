"""Mean shift on points of any dimension (Fukunaga and Hostetler, 1975; Cheng, 1995).

Each point moves to the kernel-weighted mean of its neighbors until it converges to a mode.

Above `_EXACT_POINT_LIMIT` points, three approximations apply unless `exact` is set. Points in one small bin share a
seed. The density is estimated from a coarser histogram, which is subsampled where a window holds thousands of bins.
A trajectory that meets an earlier one takes its mode. Above three dimensions, each seed also takes the mode of the
nearest seed in a sample.

With `exact`, only trajectories are shared, and only in bins so small that they nearly coincide.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from segtool.cluster.bandwidth import estimate_bandwidth
from segtool.cluster.histogram import Histogram, subsample_weights
from segtool.cluster.kdtree import KDTree
from segtool.errors import UsageError
from segtool.options import ModesOptions, round_significant
from segtool.parallel import Runtime, use_runtime
from segtool.resources import count_available_cores

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

SEED_BIN_WIDTH = 0.25  # sigmas
MAX_POINT_ITERATIONS = 1000
_DENSITY_BIN_WIDTH = {"gaussian": 0.5, "flat": 0.25}  # sigmas; the flat kernel is more sensitive to binning
SEARCH_RADIUS = {"gaussian": 5.0, "flat": 1.0}  # bandwidths
_EXACT_PATH_BIN_WIDTH = 1 / 32  # sigmas; avoids repeating the slow final iterations along a shared ridge
_TOLERANCE = 1e-4  # bandwidths; a shorter shift ends the iteration
_EXACT_POINT_LIMIT = 2000  # points
_TARGET_NEIGHBOR_COUNT = 1000  # bins within two sigmas
_TARGET_LEADER_COUNT = 100  # iterated seeds within two sigmas
_LEADERS_PER_MODE = 2
_BANDWIDTH_PER_SPREAD = 0.15  # gives a photograph 5 to 15 color modes

SIGMAS_PER_BANDWIDTH = {"gaussian": 1.0, "flat": 0.5}  # a flat ball of radius 2 smooths about as a Gaussian of sigma 1
KERNEL_TRUNCATE = {"gaussian": 3.0, "flat": 1.0}  # bandwidths, in both the spatial and the color domain
_MAX_COORDINATE = 1e100  # its square must not overflow
_MAX_EXTENT = 1e12  # bandwidths; beyond it, float64 cannot resolve `_TOLERANCE`
_ORIGIN_SAMPLE_SIZE = 1000
_PROBE_COUNT = 32  # bins whose neighbors are counted


@dataclass(frozen=True, eq=False)
class Modes:
    """The result of `find_modes`, for n points in d dimensions that converge to k modes.

    Attributes
    ----------
    modes : ndarray of shape (k, d), dtype float64
        The modes, by descending support.
    labels : ndarray of shape (n,), dtype intp
        Each point's index into `modes`.
    support : ndarray of shape (k,), dtype int64
        The number of points that converge to each mode.
    bandwidth : float
        The bandwidth that was used.
    unconverged : int
        The number of points that reached the iteration limit.
    trajectories : dict of int to ndarray of shape (iterations + 1, d), or None
        With `return_trajectories`, the positions from a point to its convergence, by the point's index.
        Above 2,000 points, a random sample of 2,000 has them.

    Examples
    --------
    >>> import segtool
    >>> found = segtool.find_modes([0.0, 9.0, 9.2], bandwidth=1)
    >>> found.labels.tolist(), found.support.tolist()
    ([1, 0, 0], [2, 1])
    """

    modes: np.ndarray
    labels: np.ndarray
    support: np.ndarray
    bandwidth: float
    unconverged: int
    trajectories: dict[int, np.ndarray] | None = None


def find_modes(
    points: "ArrayLike",
    bandwidth: float | Literal["auto"] = "auto",
    kernel: Literal["gaussian", "flat"] = "gaussian",
    *,
    exact: bool = False,
    standardize: bool = False,
    return_trajectories: bool = False,
    jobs: int | None = None,
) -> Modes:
    """Cluster points by mean shift. Each point belongs to the mode that it converges to.

    Parameters
    ----------
    points : array_like of shape (n,) or (n, d)
        Finite coordinates.
    bandwidth : float or "auto"
        The Gaussian kernel's sigma, or the flat kernel's radius. A larger value gives fewer modes.
        "auto" selects the scale with the most modes that are statistically significant.
    kernel : {"gaussian", "flat"}
        The kernel that weights the neighbors.
    exact : bool
        Iterate from every point. By default, more than 2,000 points are binned first.
    standardize : bool
        Divide each coordinate by its standard deviation, which is then the unit of `bandwidth`.
        The modes and the trajectories keep the units of `points`.
    return_trajectories : bool
        Also set the result's `trajectories`.
    jobs : int, optional
        The number of threads. By default, all available cores.

    Returns
    -------
    Modes

    Raises
    ------
    UsageError
        If `points` is empty or not finite, or an option is out of range.

    Examples
    --------
    >>> import segtool
    >>> points = [(0, 0), (0, 1), (1, 0), (1, 1), (9, 9), (9, 10)]
    >>> segtool.find_modes(points, bandwidth=1).modes.round(1).tolist()
    [[0.5, 0.5], [9.0, 9.5]]
    """
    options = ModesOptions(bandwidth=bandwidth, kernel=kernel, exact=exact, standardize=standardize)
    points = _validate_points(points)
    origin = np.median(points[:: len(points) // _ORIGIN_SAMPLE_SIZE + 1], axis=0)
    units = compute_axis_units(points, standardize)
    offsets = np.ascontiguousarray((points - origin) / units)
    if isinstance(options.bandwidth, str):
        bandwidth = estimate_bandwidth(offsets, kernel, SIGMAS_PER_BANDWIDTH[kernel])
    else:
        bandwidth = options.bandwidth
    if abs(offsets).max() > _MAX_EXTENT * bandwidth:
        raise UsageError(f"bandwidth {bandwidth:g} is too small: the points span over {_MAX_EXTENT:g} bandwidths")
    exact = exact or len(points) <= _EXACT_POINT_LIMIT
    seeds = Histogram(offsets, np.ones(len(points)), np.arange(len(points)))
    trajectories = None
    with use_runtime(Runtime(jobs or count_available_cores())):
        if not exact:
            seeds = seeds.rebin(SEED_BIN_WIDTH * SIGMAS_PER_BANDWIDTH[kernel] * bandwidth)
        result = find_histogram_modes(seeds, bandwidth, kernel, exact)
    if return_trajectories:
        indices = sample_indices(len(points), _EXACT_POINT_LIMIT)
        paths = trace_trajectories(offsets, indices, bandwidth, kernel, exact)
        trajectories = {int(index): path * units + origin for index, path in zip(indices, paths, strict=True)}
    labels = result.labels[seeds.point_to_bin]
    return Modes(result.modes * units + origin, labels, result.support, bandwidth, result.unconverged, trajectories)


def _validate_points(points: "ArrayLike") -> np.ndarray:
    """Return `points` as float64 of shape (N, D)."""
    try:
        array = np.asarray(points, float)
    except (TypeError, ValueError) as error:
        raise UsageError(f"points must be an array of numbers: {error}") from None
    if array.ndim not in (1, 2) or array.size == 0:
        raise UsageError(f"points must be a non-empty array of shape (n,) or (n, d), got shape {array.shape}")
    if not (max_magnitude := abs(array).max()) <= _MAX_COORDINATE:
        raise UsageError(f"points must be finite and within ±{_MAX_COORDINATE:g}, got a magnitude of {max_magnitude:g}")
    return array.reshape(len(array), -1)


def compute_axis_units(points: np.ndarray, standardize: bool) -> np.ndarray:
    """Return the (D,) divisors of the coordinates: with `standardize`, the standard deviation of each varying axis."""
    if not standardize:
        return np.ones(points.shape[1])
    return np.where(np.ptp(points, axis=0) > 0, points.std(0), 1)


def sample_indices(point_count: int, sample_size: int) -> np.ndarray:
    """Return a reproducible random sample of at most `sample_size` indices, in ascending order."""
    return np.sort(np.random.default_rng(0).choice(point_count, min(point_count, sample_size), replace=False))


def trace_trajectories(
    points: np.ndarray, indices: np.ndarray, bandwidth: float, kernel: str, exact: bool
) -> list[np.ndarray]:
    """Return the (iterations + 1, D) positions of each of `points[indices]` during mean shift."""
    if exact or len(points) <= _EXACT_POINT_LIMIT:
        density = KDTree(points)
    else:
        sigma = SIGMAS_PER_BANDWIDTH[kernel] * bandwidth
        histogram = Histogram(points, np.ones(len(points)), np.arange(len(points)))
        density, _, _ = _build_subsampled_tree(histogram.rebin(_DENSITY_BIN_WIDTH[kernel] * sigma), sigma)
    search = density.create_search(SEARCH_RADIUS[kernel] * bandwidth)
    gaussian_sigma = bandwidth if kernel == "gaussian" else 0.0
    positions = points[indices]
    active = np.arange(len(indices))
    history = [(active, positions)]
    while len(active) and len(history) <= MAX_POINT_ITERATIONS:
        _, shifted, _ = search.find_modes(positions, gaussian_sigma, 0, _TOLERANCE * bandwidth, 1)
        history.append((active, shifted))
        is_unconverged = np.linalg.norm(shifted - positions, axis=1) >= _TOLERANCE * bandwidth
        active = active[is_unconverged]
        positions = shifted[is_unconverged]
    path_indices, all_positions = map(np.concatenate, zip(*history, strict=True))
    return np.split(all_positions[np.argsort(path_indices, kind="stable")], np.bincount(path_indices).cumsum()[:-1])


def find_histogram_modes(
    seeds: Histogram, bandwidth: float, kernel: str, exact: bool, merge_within: float = 1.0, min_support: int = 1
) -> Modes:
    """Find the modes of the bins. A mode absorbs those of less support within `merge_within` bandwidths.

    Modes whose support is below `min_support` may be missed.
    """
    sigma = SIGMAS_PER_BANDWIDTH[kernel] * bandwidth
    if exact or len(seeds.weights) <= _EXACT_POINT_LIMIT:
        density = KDTree(seeds.centers, seeds.weights)
        order = density.order
        path_bin_width = _EXACT_PATH_BIN_WIDTH * sigma * (len(seeds.weights) > _EXACT_POINT_LIMIT)
        seed_to_mode, modes, is_unconverged = _shift_seeds(
            density, seeds.centers, order, bandwidth, kernel, path_bin_width
        )
    else:
        coarse = seeds.rebin(_DENSITY_BIN_WIDTH[kernel] * sigma)
        density, ranks, neighbor_count = _build_subsampled_tree(coarse, sigma)
        order = np.argsort(ranks[coarse.point_to_bin], kind="stable")
        seed_to_leader = _assign_leaders(seeds, order, neighbor_count, sigma, min_support)
        leader_order = order[seed_to_leader[order] == order]
        seed_to_mode, modes, is_unconverged = _shift_seeds(
            density, seeds.centers, leader_order, bandwidth, kernel, SEED_BIN_WIDTH * sigma
        )
        seed_to_mode = seed_to_mode[seed_to_leader]
    basin_weights = np.bincount(seed_to_mode, seeds.weights)

    descending_order = np.argsort(-basin_weights, kind="stable").astype(np.int32)
    mode_to_leader = KDTree(modes).create_search(merge_within * bandwidth).assign_leaders(modes, descending_order)
    support = np.bincount(mode_to_leader, basin_weights)
    retained = np.argsort(-support, kind="stable")[: np.count_nonzero(support)]
    labels = np.empty(len(modes), np.intp)
    labels[retained] = np.arange(len(retained))
    unconverged = int(basin_weights[is_unconverged].sum())
    return Modes(
        modes[retained],
        labels[mode_to_leader[seed_to_mode]],
        support[retained].astype(np.int64),
        bandwidth,
        unconverged,
    )


def _shift_seeds(
    density: KDTree, seeds: np.ndarray, order: np.ndarray, bandwidth: float, kernel: str, path_bin_width: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run mean shift from the seeds listed in `order`.

    Return each seed's mode index, the (K, D) modes, and whether each mode reached the iteration limit.
    """
    gaussian_sigma = bandwidth if kernel == "gaussian" else 0.0
    settings = gaussian_sigma, path_bin_width, _TOLERANCE * bandwidth, MAX_POINT_ITERATIONS
    radius = SEARCH_RADIUS[kernel] * bandwidth
    batches = density.map_searches(lambda search, batch: search.find_modes(batch, *settings), seeds[order], radius)
    indices, batch_modes, is_unconverged = zip(*batches, strict=True)
    seed_to_mode = np.empty(len(seeds), np.intp)
    batch_offsets = np.cumsum([0, *map(len, batch_modes)])
    seed_to_mode[order] = np.concatenate(list(map(np.add, indices, batch_offsets)))
    return seed_to_mode, np.concatenate(batch_modes), np.concatenate(is_unconverged)


def _assign_leaders(
    seeds: Histogram, order: np.ndarray, neighbor_count: float, sigma: float, min_support: int
) -> np.ndarray:
    """Return each seed's leader, which is the seed whose mode it takes.

    Above three dimensions trajectories seldom meet, so only a sample of the seeds is iterated. The sample must have
    enough leaders in each window, or in the smallest mode of at least `min_support`.
    """
    identity = np.arange(len(order))
    dimension_count = seeds.centers.shape[1]
    median_weight = np.median(seeds.weights)
    window_quota = median_weight * min(neighbor_count / _TARGET_LEADER_COUNT, len(order) / _EXACT_POINT_LIMIT)
    mode_quota = min(min_support / _LEADERS_PER_MODE, seeds.weights.sum() / _EXACT_POINT_LIMIT)
    quota = max(window_quota, mode_quota)
    if dimension_count <= 3 or quota < 2 * median_weight:
        return identity
    sample = order[subsample_weights(seeds.weights[order], quota) > 0]
    radius = np.inf if mode_quota > window_quota else _compute_neighborhood_radius(sigma, dimension_count)
    nearest = KDTree(seeds.centers[sample]).find_nearest(seeds.centers, radius)
    return np.where(nearest >= 0, sample[nearest], identity)


def _compute_neighborhood_radius(sigma: float, dimension_count: int) -> float:
    """Return the radius within which bins count as neighbors, from 2 to 4 sigmas.

    It grows with the dimension, because noise in many bands spreads a cluster beyond the center of the kernel.
    """
    return sigma * min(max(2, math.sqrt(dimension_count)), 4)


def _build_subsampled_tree(histogram: Histogram, sigma: float) -> tuple[KDTree, np.ndarray, float]:
    """Return a tree of the bins, each bin's rank in leaf order, and the median neighbor count.

    The tree holds a subsample if that count is over twice `_TARGET_NEIGHBOR_COUNT`.
    """
    centers = histogram.centers
    weights = histogram.weights
    unweighted_tree = KDTree(centers)
    order = unweighted_tree.order
    probes = centers[order[:: len(order) // _PROBE_COUNT + 1]]
    neighbor_count = float(
        np.median(unweighted_tree.sum_weights_within(probes, _compute_neighborhood_radius(sigma, centers.shape[1])))
    )
    oversampling = neighbor_count / _TARGET_NEIGHBOR_COUNT
    if oversampling > 2:
        weights = subsample_weights(weights[order], oversampling * np.median(weights))
        centers = centers[order[weights > 0]]
        weights = weights[weights > 0]
    return KDTree(centers, weights), np.argsort(order), neighbor_count


def estimate_color_bandwidth(spread: float, unit: float, kernel: str) -> float:
    """Return the automatic color-only bandwidth for an RMS `spread`. `unit` is one Lab unit in the color space."""
    return round_significant(max(_BANDWIDTH_PER_SPREAD * spread, unit) / SIGMAS_PER_BANDWIDTH[kernel])
