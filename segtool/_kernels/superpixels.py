"""Superpixel construction: nearest-neighbor merging by color, and bisection.

All regions of a round merge simultaneously, so the result has no scan-order bias. `channels` is float32 (C, H, W).
`partition`, int32 (H, W), restricts merging to pixels of equal value, and is -1 for masked pixels. `colors` is float32
(N, C), with any strides. `pairs` is int32 (P, 2). A neighbor key packs a squared color distance and the index of a
neighbor, so that the minimum key is the nearest neighbor.
"""

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, sqrtf

if not cython.compiled:
    from .c_types import (
        Byte1D,
        Double,
        Double2D,
        Double3D,
        Float,
        Float1D,
        Float2D,
        Float3D,
        FloatBits,
        Int,
        Int1D,
        Int2D,
        Key,
        Key1D,
        StridedFloat2D,
    )
    from .constants import BISECTION_TERM_COUNT, HALF_KEY_BITS, KEY_CACHE_SIZE, LANE_COUNT
    from .hash_table import check_and_cache_key, pack_key, pack_pair_key
    from .labels import allocate_run_starts, find_runs
    from .vector_math import square


def compute_pixel_weights(channels: Float3D, min_step: Float) -> np.ndarray:
    """Return pixel weights, float32 (H, W): 1, or nearly 0 for a mixed pixel.

    A pixel is mixed if its color lies between those of two opposite neighbors: the dot product of the two differences
    exceeds `min_step` squared.
    """
    height, width = channels.shape[1], channels.shape[2]
    weights: Float2D = np.empty((height, width), np.float32)
    horizontal: Float1D = np.empty(width, np.float32)
    vertical: Float1D = np.empty(width, np.float32)
    full_weight: Float = 1
    mixed_weight: Float = 1.0 / 64  # nonzero, so that a region of mixed pixels has a mean color
    with cython.nogil:
        for row in range(height):
            above, below = max(row - 1, 0), min(row + 1, height - 1)
            horizontal[:] = 0
            vertical[:] = 0
            for channel in range(channels.shape[0]):
                for column in range(1, width - 1):
                    value: Float = channels[channel, row, column]
                    horizontal[column] += (value - channels[channel, row, column - 1]) * (
                        channels[channel, row, column + 1] - value
                    )
                for column in range(width):
                    value = channels[channel, row, column]
                    vertical[column] += (value - channels[channel, above, column]) * (
                        channels[channel, below, column] - value
                    )
            for column in range(width):
                weights[row, column] = (
                    full_weight if max(horizontal[column], vertical[column]) <= min_step * min_step else mixed_weight
                )
    return np.asarray(weights)


def find_adjacent_pairs(labels: Int2D, partition: Int2D) -> np.ndarray:
    """Return the pairs of `labels`, int32 (H, W), that are 4-adjacent within a part, with some duplicates."""
    height, width = partition.shape[0], partition.shape[1]
    pairs: Int2D = np.empty((2 * height * width + 1, 2), np.int32)  # allocated lazily by the OS
    is_new: Int2D = np.zeros((2, width + LANE_COUNT), np.int32)  # per pixel: its left edge and its upper edge
    count: Int = 0
    with cython.nogil:
        for row in range(height):
            above: Int = max(row - 1, 0)
            is_new[1, 0] = is_mergeable_edge(labels, partition, row, 0, above, 0)
            for x in range(1, width):
                repeats_above: cython.int = (labels[row, x] == labels[above, x]) & (
                    labels[row, x - 1] == labels[above, x - 1]
                )
                is_new[0, x] = is_mergeable_edge(labels, partition, row, x, row, x - 1) & (
                    (repeats_above == 0) | (row == 0)
                )
            for x in range(1, width):
                repeats_left: cython.int = (labels[row, x] == labels[row, x - 1]) & (
                    labels[above, x] == labels[above, x - 1]
                )
                is_new[1, x] = is_mergeable_edge(labels, partition, row, x, above, x) & (repeats_left == 0)
            for left in range(0, width, LANE_COUNT):
                has_new: cython.int = 0
                for lane in range(LANE_COUNT):
                    has_new |= is_new[0, left + lane] | is_new[1, left + lane]
                left_label = labels[row, max(left - 1, 0)]
                for x in range(left, min(left + LANE_COUNT, width) if has_new else 0):
                    label = labels[row, x]
                    pairs[count, 0], pairs[count, 1] = left_label, label
                    count += is_new[0, x]
                    pairs[count, 0], pairs[count, 1] = labels[above, x], label
                    count += is_new[1, x]
                    left_label = label
    return np.asarray(pairs)[:count]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def is_mergeable_edge(labels: Int2D, partition: Int2D, row: Int, column: Int, y: Int, x: Int) -> cython.int:
    """Return whether two pixels have different labels and are in the same unmasked part."""
    return (labels[row, column] != labels[y, x]) & (partition[row, column] == partition[y, x]) & (partition[y, x] >= 0)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_distance_sq(colors: StridedFloat2D, first: Int, second: Int) -> Float:
    total: Float = square(colors[first, 0] - colors[second, 0])
    if colors.shape[1] == 3:
        total += square(colors[first, 1] - colors[second, 1])
        return total + square(colors[first, 2] - colors[second, 2])
    for channel in range(1, colors.shape[1]):
        total += square(colors[first, channel] - colors[second, channel])
    return total


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_row_distances(channels: Float3D, row: Int, other_row: Int, shift: Int, out: Float1D) -> cython.void:
    """Write the squared color distances from `row` to `other_row`, offset by `shift` columns, to `out`."""
    for x in range(channels.shape[2] - shift):
        out[x] = square(channels[0, row, x] - channels[0, other_row, x + shift])
    for channel in range(1, channels.shape[0]):
        for x in range(channels.shape[2] - shift):
            out[x] += square(channels[channel, row, x] - channels[channel, other_row, x + shift])


def find_diagonal_pairs(partition: Int2D, channels: Float3D, max_distance: Float, min_contrast: Float) -> np.ndarray:
    """Return the pairs of flat pixel indices that lie on a thin diagonal line.

    The two pixels are diagonal neighbors within `max_distance` in color, and the upper one differs by at least
    `min_contrast` from the other two pixels of their 2 x 2 block.
    """
    height, width = partition.shape[0], partition.shape[1]
    pairs: Int2D = np.empty((2 * height * width, 2), np.int32)  # allocated lazily by the OS
    colors: StridedFloat2D = np.asarray(channels).reshape(channels.shape[0], -1).T
    horizontal: Float1D = np.empty(width, np.float32)
    vertical: Float1D = np.empty(width, np.float32)
    columns: Int1D = np.empty(width, np.int32)
    count: Int = 0
    with cython.nogil:
        for row in range(1, height):
            compute_row_distances(channels, row - 1, row - 1, 1, horizontal)
            compute_row_distances(channels, row - 1, row, 0, vertical)
            candidate_count: Int = 0
            for column in range(1, width):
                horizontal[column - 1] = min(horizontal[column - 1], max(vertical[column - 1], vertical[column]))
            for column in range(1, width):
                columns[candidate_count] = column
                candidate_count += horizontal[column - 1] >= square(min_contrast)
            for candidate in range(candidate_count):
                column = columns[candidate]
                for diagonal in range(2):
                    upper_column, lower_column = column - diagonal, column - 1 + diagonal
                    if vertical[upper_column] < square(min_contrast):
                        continue
                    upper, lower = (row - 1) * width + upper_column, row * width + lower_column
                    part = partition[row, lower_column]
                    is_mergeable: cython.bint = (
                        part >= 0 and partition[row - 1, upper_column] == part and partition[row, upper_column] >= 0
                    )
                    if is_mergeable and compute_distance_sq(colors, upper, lower) <= square(max_distance):
                        pairs[count, 0], pairs[count, 1] = upper, lower
                        count += 1
    return np.array(pairs[:count])


def filter_similar_pairs_inplace(pairs: Int2D, colors: StridedFloat2D, tolerance: Float) -> np.ndarray:
    """Move the `pairs` whose color distance is within `tolerance` to the front, and return a view of them."""
    count: Int = 0
    with cython.nogil:
        for pair in range(pairs.shape[0]):
            first, second = pairs[pair, 0], pairs[pair, 1]
            pairs[count, 0], pairs[count, 1] = first, second
            count += compute_distance_sq(colors, first, second) <= square(tolerance)
    return np.asarray(pairs)[:count]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def pack_neighbor_key(distance_sq: Float, neighbor: cython.uint) -> Key:
    """Pack a distance and a neighbor. The bits of a non-negative float sort in the same order as its value."""
    distance = cython.declare(FloatBits)
    distance.value = distance_sq
    return pack_key(distance.bits, neighbor)


def create_neighbor_keys(region_count: Int) -> np.ndarray:
    """Return initial neighbor keys, uint64 (region_count,): each region itself, at infinite distance."""
    return np.arange(pack_neighbor_key(INFINITY, 0), pack_neighbor_key(INFINITY, region_count), dtype=np.uint64)


def update_neighbor_keys_inplace(pairs: Int2D, colors: StridedFloat2D, neighbor_keys: Key1D) -> None:
    """Lower `neighbor_keys`, uint64 (N,), to the keys of the neighbors in `pairs`."""
    with cython.nogil:
        for pair in range(pairs.shape[0]):
            first, second = pairs[pair, 0], pairs[pair, 1]
            distance_sq: Float = compute_distance_sq(colors, first, second)
            neighbor_keys[first] = min(neighbor_keys[first], pack_neighbor_key(distance_sq, second))
            neighbor_keys[second] = min(neighbor_keys[second], pack_neighbor_key(distance_sq, first))


def compute_pixel_neighbor_keys(channels: Float3D, partition: Int2D) -> np.ndarray:
    """Return the key of each pixel's nearest 4-neighbor in its part, uint64 (H * W,). Masked pixels get neighbor -1."""
    height, width = partition.shape[0], partition.shape[1]
    neighbor_keys: Key1D = np.empty(height * width, np.uint64)
    distances_sq: Float1D = np.empty(width, np.float32)
    horizontal: Float1D = np.full(width + 1, np.inf, np.float32)  # distance to the left neighbor
    upward: Float1D = np.empty(width, np.float32)
    downward: Float1D = np.full(width, np.inf, np.float32)
    infinity: Float = INFINITY
    stride: cython.int = width
    with cython.nogil:
        for row in range(height):
            upward, downward = downward, upward
            below: Int = min(row + 1, height - 1)
            compute_row_distances(channels, row, row, 1, distances_sq)
            for x in range(width - 1):
                distance_sq: Float = distances_sq[x]
                horizontal[x + 1] = (
                    distance_sq if (partition[row, x] == partition[row, x + 1]) & (partition[row, x] >= 0) else infinity
                )
            compute_row_distances(channels, row, below, 0, distances_sq)
            for x in range(width):
                distance_sq = distances_sq[x]
                downward[x] = (
                    distance_sq
                    if (partition[row, x] == partition[below, x]) & (partition[row, x] >= 0) & (below > row)
                    else infinity
                )
            row_start: cython.int = row * width
            for x in range(width):
                upper, left, right, lower = upward[x], horizontal[x], horizontal[x + 1], downward[x]
                min_distance_sq: Float = min(min(upper, left), min(right, lower))
                offset: cython.int = 1 if right == min_distance_sq else stride
                offset = -1 if left == min_distance_sq else offset
                offset = -stride if upper == min_distance_sq else offset
                offset = offset if min_distance_sq < infinity else 0
                key: Key = pack_neighbor_key(min_distance_sq, row_start + cython.cast(cython.int, x) + offset)
                neighbor_keys[row * width + x] = key if partition[row, x] >= 0 else pack_neighbor_key(0, -1)
    return np.asarray(neighbor_keys)


def select_nearest_neighbors(
    neighbor_keys: Key1D, weights: Float1D, weight_thresholds: tuple, max_distances: tuple
) -> np.ndarray:
    """Return each region's nearest neighbor, int32 (N,), or the region itself if the neighbor is too distant.

    `neighbor_keys` is uint64 (N,) and `weights` is float32 (N,). The two ascending `weight_thresholds` define three
    weight classes, and `max_distances` has the limit of each.
    """
    region_to_neighbor: Int1D = np.empty(neighbor_keys.shape[0], np.int32)
    medium_weight: Float = weight_thresholds[0]
    heavy_weight: Float = weight_thresholds[1]
    light_limit_sq: Float = square(max_distances[0])
    medium_limit_sq: Float = square(max_distances[1])
    heavy_limit_sq: Float = square(max_distances[2])
    distance = cython.declare(FloatBits)
    with cython.nogil:
        for region in range(neighbor_keys.shape[0]):
            limit_sq: Float = medium_limit_sq if weights[region] >= medium_weight else light_limit_sq
            limit_sq = heavy_limit_sq if weights[region] >= heavy_weight else limit_sq
            distance.bits = neighbor_keys[region] >> HALF_KEY_BITS
            nearest: cython.int = cython.cast(cython.int, neighbor_keys[region])
            region_to_neighbor[region] = nearest if distance.value <= limit_sq else cython.cast(cython.int, region)
    return np.asarray(region_to_neighbor)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def add_colors_inplace(
    region_to_group: Int1D, colors: StridedFloat2D, weights: Float1D, sums: Double2D, channel_count: Int
) -> cython.void:
    for region in range(region_to_group.shape[0]):
        group = region_to_group[region]
        if group < 0:
            continue
        weight: cython.double = weights[region]
        sums[group, 0] += weight
        for channel in range(channel_count):
            sums[group, 1 + channel] += weight * colors[region, channel]


def compute_mean_colors(
    region_to_group: Int1D, group_count: Int, colors: StridedFloat2D, weights: Float1D
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted mean color, float32 (group_count, C), and total weight, float32 (group_count,), of each
    group.

    `region_to_group` is int32 (N,), with -1 for skipped regions. `weights` is float32 (N,).
    """
    channel_count: Int = colors.shape[1]
    sums: Double2D = np.zeros((group_count, channel_count + 1))
    means: Float2D = np.empty((group_count, channel_count), np.float32)
    group_weights: Float1D = np.empty(group_count, np.float32)
    with cython.nogil:
        if channel_count == 3:  # a constant channel count unrolls
            add_colors_inplace(region_to_group, colors, weights, sums, 3)
        else:
            add_colors_inplace(region_to_group, colors, weights, sums, channel_count)
        for group in range(group_count):
            group_weights[group] = sums[group, 0]
            inverse_weight: cython.double = 1 / sums[group, 0]
            for channel in range(channel_count):
                means[group, channel] = sums[group, 1 + channel] * inverse_weight
    return np.asarray(means), np.asarray(group_weights)


def relabel_pairs_inplace(pairs: Int2D, region_to_group: Int1D) -> np.ndarray:
    """Map `pairs` through `region_to_group`, int32 (N,), dropping self-pairs and most duplicates.

    Overwrites `pairs`, and returns a view of its first rows, each with the lower group first.
    """
    key_cache: Key1D = np.zeros(KEY_CACHE_SIZE, np.uint64)
    external_count: Int = 0
    count: Int = 0
    with cython.nogil:
        for pair in range(pairs.shape[0]):
            first, second = region_to_group[pairs[pair, 0]], region_to_group[pairs[pair, 1]]
            pairs[external_count, 0], pairs[external_count, 1] = min(first, second), max(first, second)
            external_count += first != second
        for pair in range(external_count):
            first, second = pairs[pair, 0], pairs[pair, 1]
            pairs[count, 0], pairs[count, 1] = first, second
            count += not check_and_cache_key(key_cache, pack_pair_key(first, second))
    return np.asarray(pairs)[:count]


def find_central_pixels(labels: Int2D, centers: Float2D, radii: Float1D, channels: Float3D, sigma: Float) -> np.ndarray:
    """Return (row, column), int32 (N, 2), of the pixel of each label that is nearest to its center.

    `labels` is int32 (H, W). `centers` is float32 (N, 2 + C), as (x, y, color...). Position is measured in units of
    `radii`, float32 (N,), and color in units of `sigma`.
    """
    min_costs: Float1D = np.full(centers.shape[0], INFINITY, np.float32)
    coordinates: Int2D = np.zeros((centers.shape[0], 2), np.int32)
    run_starts: Int1D = allocate_run_starts(labels)
    with cython.nogil:
        for row in range(labels.shape[0]):
            for run in range(find_runs(labels, row, run_starts)):
                label = labels[row, run_starts[run]]
                if label < 0:
                    continue
                x, y = centers[label, 0], centers[label, 1]
                # A pixel beyond this distance from the center cannot improve on the current minimum.
                search_radius: Float = min(
                    sqrtf(min_costs[label]) * radii[label] + 1, labels.shape[0] + labels.shape[1]
                )
                left: Int = max(run_starts[run], cython.cast(Int, x - search_radius))
                right: Int = min(run_starts[run + 1], cython.cast(Int, x + search_radius) + 1)
                for column in range(left, right if square(row - y) <= square(search_radius) else 0):
                    spatial_sq: Float = square(column - x) + square(row - y)
                    color_sq: Float = 0
                    for channel in range(channels.shape[0]):
                        color_sq += square(channels[channel, row, column] - centers[label, 2 + channel])
                    cost: Float = spatial_sq / square(radii[label]) + color_sq / square(sigma)
                    if cost < min_costs[label]:
                        min_costs[label] = cost
                        coordinates[label, 0], coordinates[label, 1] = row, column
    return np.asarray(coordinates)


def mask_color_outliers_inplace(labels: Int2D, colors: Float2D, channels: Float3D, tolerance: Float) -> None:
    """Set `labels`, int32 (H, W), to -1 where a pixel is farther than `tolerance` from its label's row of `colors`."""
    run_starts: Int1D = allocate_run_starts(labels)
    distances_sq: Float1D = np.zeros(labels.shape[1], np.float32)
    with cython.nogil:
        for row in range(labels.shape[0]):
            for run in range(find_runs(labels, row, run_starts)):
                label = labels[row, run_starts[run]]
                start, end = run_starts[run], run_starts[run + 1]
                if label < 0:
                    continue
                for channel in range(channels.shape[0]):
                    color: Float = colors[label, channel]
                    for column in range(start, end):
                        distances_sq[column] += square(channels[channel, row, column] - color)
            for column in range(labels.shape[1]):
                labels[row, column] = -1 if distances_sq[column] > square(tolerance) else labels[row, column]
                distances_sq[column] = 0


def compute_gram_matrices(labels: Int2D, is_selected: Byte1D, guide: Float2D) -> np.ndarray:
    """Return the Gram matrix of (x, y, guide, 1) over the pixels of each selected label, float64 (N, 4, 4).

    `labels` is int32 (H, W), `is_selected` is uint8 (N,), and `guide` is float32 (H, W).
    """
    sums: Double3D = np.zeros((is_selected.shape[0], BISECTION_TERM_COUNT, BISECTION_TERM_COUNT))
    terms = cython.declare(cython.double[BISECTION_TERM_COUNT])
    with cython.nogil:
        for row in range(labels.shape[0]):
            for column in range(labels.shape[1]):
                label = labels[row, column]
                if label >= 0 and is_selected[label]:
                    terms[0], terms[1], terms[2], terms[3] = column, row, guide[row, column], 1
                    for first in range(BISECTION_TERM_COUNT):
                        for second in range(BISECTION_TERM_COUNT):
                            sums[label, first, second] += terms[first] * terms[second]
    return np.asarray(sums)


def bisect_labels(labels: Int2D, guide: Float2D, hyperplanes: Double2D) -> np.ndarray:
    """Return 2 * label, plus 1 where (x, y, guide, 1) is on the positive side of the label's hyperplane.

    `labels` and the result are int32 (H, W), `guide` is float32 (H, W), and `hyperplanes` is float64 (N, 4).
    """
    half_labels: Int2D = np.empty((labels.shape[0], labels.shape[1]), np.int32)
    with cython.nogil:
        for row in range(labels.shape[0]):
            for column in range(labels.shape[1]):
                label = labels[row, column]
                if label < 0:
                    half_labels[row, column] = -1
                    continue
                spatial_term: Double = hyperplanes[label, 0] * column + hyperplanes[label, 1] * row
                half_labels[row, column] = 2 * label + (
                    spatial_term + hyperplanes[label, 2] * guide[row, column] > -hyperplanes[label, 3]
                )
    return np.asarray(half_labels)
