"""Operations on label images: run-length scanning, connected components, adjacency and measurements.

`labels` is int32 (H, W), with values in [-1, label_count).
"""

import cython
import numpy as np

if not cython.compiled:
    from .c_types import (
        Byte2D,
        Byte3D,
        Double,
        Double2D,
        DoubleImage,
        Int,
        Int1D,
        Int2D,
        Key,
        Key1D,
        Long1D,
        Long2D,
        NumericImage,
    )
    from .constants import EDGES_PER_REGION, HALF_KEY_BITS, KEY_CACHE_SIZE, OVERLAPS_PER_LABEL, RUN_MASK_BITS
    from .hash_table import KeyTable, check_and_cache_key, pack_key, pack_pair_key
    from .union_find import union_sets_inplace
    from .vector_math import find_lowest_bit


LANE_BITS = cython.declare(cython.uint[RUN_MASK_BITS])
LANE_BITS = (2 ** np.arange(RUN_MASK_BITS, dtype=np.uint32)).tolist()


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def find_joint_runs(labels: Int2D, row: Int, other_row: Int, out_starts: Int1D) -> Int:
    """Find the runs of columns over which neither of two rows changes label, and return their count.

    Writes the first column of each run to `out_starts`, followed by the width.
    """
    width: Int = labels.shape[1]
    run_count: Int = 1
    out_starts[0] = 0
    for left in range(1, width if width > RUN_MASK_BITS else 0, RUN_MASK_BITS):
        first: Int = min(left, width - RUN_MASK_BITS)  # the last block overlaps the previous one
        changes: cython.uint = 0
        for lane in range(RUN_MASK_BITS):
            changes |= LANE_BITS[lane] & -cython.cast(
                cython.uint, compare_with_left(labels, row, other_row, first + lane) != 0
            )
        changes >>= left - first
        while changes:
            out_starts[run_count] = left + find_lowest_bit(changes)
            run_count += 1
            changes &= changes - 1
    for column in range(1, width if width <= RUN_MASK_BITS else 0):
        out_starts[run_count] = column
        run_count += compare_with_left(labels, row, other_row, column) != 0
    out_starts[run_count] = width
    return run_count


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compare_with_left(labels: Int2D, row: Int, other_row: Int, column: Int) -> cython.int:
    """Return nonzero if the label at `column` differs from its left neighbor in either row."""
    return (labels[row, column] ^ labels[row, column - 1]) | (labels[other_row, column] ^ labels[other_row, column - 1])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def find_runs(labels: Int2D, row: Int, out_starts: Int1D) -> Int:
    """Find the runs of equal labels in one row, with the same output as `find_joint_runs`."""
    return find_joint_runs(labels, row, row, out_starts)


def allocate_run_starts(labels: Int2D) -> np.ndarray:
    """Return an uninitialized int32 (W + 1,) buffer for `find_runs`."""
    return np.empty(labels.shape[1] + 1, np.int32)


def label_components_inplace(labels: Int2D, include_diagonals: cython.bint) -> np.ndarray:
    """Overwrite `labels` with connected components, and return the old label of each, int32 (components,)."""
    height, width = labels.shape[0], labels.shape[1]
    run_to_component: Int1D = np.empty(
        height * width, np.int32
    )  # union-find parents of the runs; allocated lazily by the OS
    source_labels: Int1D = np.empty(height * width, np.int32)
    run_ends: Int1D = np.empty(height * width, np.int32)
    run_starts: Int1D = allocate_run_starts(labels)
    margin: Int = 1 if include_diagonals else 0
    row: Int
    start: Int
    run_count: Int = 0
    first_run_above: Int = 0  # first run of the previous row that can still touch this row
    with cython.nogil:
        for row in range(height):
            row_first_run: Int = run_count
            for run in range(find_runs(labels, row, run_starts)):
                start, end = run_starts[run], run_starts[run + 1]
                run_to_component[run_count], source_labels[run_count], run_ends[run_count] = (
                    run_count,
                    labels[row, start],
                    end,
                )
                while first_run_above < row_first_run and run_ends[first_run_above] + margin <= start:
                    first_run_above += 1
                for other_run in range(first_run_above, row_first_run):
                    if source_labels[other_run] == source_labels[run_count]:
                        union_sets_inplace(run_to_component, run_count, other_run)
                    if run_ends[other_run] >= end + margin:
                        break
                run_count += 1
            first_run_above = row_first_run
        component_count: Int = 0
        row = 0
        start = 0
        for run in range(run_count):
            if source_labels[run] < 0:
                run_to_component[run] = -1
            elif run_to_component[run] == run:
                run_to_component[run], source_labels[component_count] = component_count, source_labels[run]
                component_count += 1
            else:
                run_to_component[run] = run_to_component[run_to_component[run]]
            component = run_to_component[run]
            for column in range(start, run_ends[run]):
                labels[row, column] = component
            start = run_ends[run] if run_ends[run] < width else 0
            row += start == 0
    return np.array(source_labels[:component_count])


def map_labels(labels: Int2D, lookup_table: Int1D, out: Int2D, masked_value: Int = -1) -> None:
    """Map `labels` through `lookup_table`, int32 (label_count,), to `out`, int32 (H, W), which may be `labels`."""
    with cython.nogil:
        for row in range(labels.shape[0]):
            for column in range(labels.shape[1]):
                out[row, column] = lookup_table[labels[row, column]] if labels[row, column] >= 0 else masked_value


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def insert_pair(pair_table: KeyTable, key_cache: Key1D, first: Int, second: Int) -> cython.int:
    key: Key = pack_pair_key(first, second)
    if not check_and_cache_key(key_cache, key) and first != second and min(first, second) >= 0:
        pair_table.setdefault(key, pair_table.count)
    return 0


def find_adjacent_labels(labels: Int2D, label_count: Int, include_diagonals: cython.bint = True) -> np.ndarray:
    """Return the pairs of adjacent labels, int32 (P, 2), each once and with the lower label first."""
    pair_table: KeyTable = KeyTable(EDGES_PER_REGION * label_count)
    key_cache: Key1D = np.zeros(KEY_CACHE_SIZE, np.uint64)
    run_starts: Int1D = allocate_run_starts(labels)
    with cython.nogil:
        for row in range(labels.shape[0]):
            above: Int = max(row - 1, 0)
            for run in range(find_joint_runs(labels, row, above, run_starts)):
                column, left = run_starts[run], max(run_starts[run] - 1, 0)
                insert_pair(pair_table, key_cache, labels[row, column], labels[row, left])
                insert_pair(pair_table, key_cache, labels[row, column], labels[above, column])
                if include_diagonals:
                    insert_pair(pair_table, key_cache, labels[row, column], labels[above, left])
                    insert_pair(pair_table, key_cache, labels[row, left], labels[above, column])
    slot_to_index = np.asarray(pair_table.values)
    used_slots = np.flatnonzero(slot_to_index >= 0)
    keys = np.empty(pair_table.count, np.uint64)
    keys[slot_to_index[used_slots]] = np.asarray(pair_table.keys)[used_slots]
    return np.column_stack([(keys >> HALF_KEY_BITS).astype(np.int32), keys.astype(np.int32)])


def count_pixels(labels: Int2D, label_count: Int) -> np.ndarray:
    """Return the area of each label, int64 (label_count,)."""
    areas: Long1D = np.zeros(label_count + 1, np.int64)  # index 0 counts the masked pixels
    run_starts: Int1D = allocate_run_starts(labels)
    with cython.nogil:
        for row in range(labels.shape[0]):
            for run in range(find_runs(labels, row, run_starts)):
                areas[1 + labels[row, run_starts[run]]] += run_starts[run + 1] - run_starts[run]
    return np.asarray(areas)[1:]


def measure_labels(labels: Int2D, label_count: Int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the area, coordinate sums and bounding box of each label.

    Areas are int64 (label_count,), and the sums of (x, y) are int64 (label_count, 2). Boxes are int32 (label_count, 4),
    as (x0, y0, x1, y1) with x1 and y1 exclusive.
    """
    height, width = labels.shape[0], labels.shape[1]
    areas: Long1D = np.zeros(label_count, np.int64)
    sums: Long2D = np.zeros((label_count, 2), np.int64)
    boxes: Int2D = np.tile(np.array([width, height, 0, 0], np.int32), (label_count, 1))
    run_starts: Int1D = allocate_run_starts(labels)
    with cython.nogil:
        for row in range(height):
            for run in range(find_runs(labels, row, run_starts)):
                start: Int = run_starts[run]
                end: Int = run_starts[run + 1]
                label = labels[row, start]
                if label >= 0:
                    areas[label] += end - start
                    sums[label, 0] += (start + end - 1) * (end - start) // 2
                    sums[label, 1] += row * (end - start)
                    boxes[label, 0], boxes[label, 1] = min(boxes[label, 0], start), min(boxes[label, 1], row)
                    boxes[label, 2], boxes[label, 3] = max(boxes[label, 2], end), row + 1
    return np.asarray(areas), np.asarray(sums), np.asarray(boxes)


def sum_pixels_inplace(labels: Int2D, image: NumericImage, sums: Double2D) -> None:
    """Add `image`, uint8, uint16 or float64 (H, W, C), to `sums`, float64 (label_count, C), by label."""
    channel_count: Int = image.shape[2]
    run_starts: Int1D = allocate_run_starts(labels)
    with cython.nogil:
        for row in range(labels.shape[0]):
            for run in range(find_runs(labels, row, run_starts)):
                start, end = run_starts[run], run_starts[run + 1]
                label = labels[row, start]
                if NumericImage is not DoubleImage and channel_count == 1 and label >= 0:  # integer sums vectorize
                    total: cython.longlong = 0
                    intensities = cython.address(image[row, 0, 0])
                    for column in range(start, end):
                        total += intensities[column]
                    sums[label, 0] += total
                    continue
                for channel in range(0, channel_count if label >= 0 else 0, 3):  # three independent sums hide latency
                    second, third = min(channel + 1, channel_count - 1), min(channel + 2, channel_count - 1)
                    first_sum: Double = sums[label, channel]
                    second_sum: Double = sums[label, second]
                    third_sum: Double = sums[label, third]
                    for column in range(start, end):
                        first_sum += image[row, column, channel]
                        second_sum += image[row, column, second]
                        third_sum += image[row, column, third]
                    sums[label, channel], sums[label, second], sums[label, third] = first_sum, second_sum, third_sum


def apply_palette(labels: Int2D, palette: Byte2D, out: Byte3D) -> None:
    """Map non-negative `labels` through `palette`, uint8 (label_count, C), to `out`, uint8 (H, W, C). C is 3 or 4."""
    with cython.nogil:
        for row in range(labels.shape[0]):
            for column in range(labels.shape[1]):
                label = labels[row, column]
                red, green, blue = palette[label, 0], palette[label, 1], palette[label, 2]
                out[row, column, 0], out[row, column, 1], out[row, column, 2] = red, green, blue
                if out.shape[2] == 4:
                    out[row, column, 3] = palette[label, 3]


def find_max_overlaps(
    labels: Int2D, label_count: Int, coarse_labels: Int2D, factor: Int
) -> tuple[np.ndarray, np.ndarray]:
    """For each label, return the coarse label that overlaps it most and the overlap area, both int32 (label_count,).

    `coarse_labels` is int32, and downsampled by `factor`. Its masked pixels (-1) overlap nothing.
    """
    width: Int = labels.shape[1]
    overlap_table: KeyTable = KeyTable(OVERLAPS_PER_LABEL * label_count)
    overlap_areas: Int1D = np.zeros(labels.shape[0] * width, np.int32)  # allocated lazily by the OS
    label_to_coarse: Int1D = np.zeros(label_count, np.int32)
    max_overlaps: Int1D = np.zeros(label_count, np.int32)
    run_starts: Int1D = allocate_run_starts(labels)
    coarse_starts: Int1D = allocate_run_starts(coarse_labels)
    with cython.nogil:
        for row in range(labels.shape[0]):
            coarse_row = row // factor
            find_runs(labels, row, run_starts)
            find_runs(coarse_labels, coarse_row, coarse_starts)
            run: Int = 0
            coarse_run: Int = 0
            start: Int = 0
            while start < width:
                label, coarse_label = labels[row, start], coarse_labels[coarse_row, coarse_starts[coarse_run]]
                end: Int = min(run_starts[run + 1], coarse_starts[coarse_run + 1] * factor)
                if label >= 0 and coarse_label >= 0:
                    overlap = overlap_table.setdefault(pack_key(label, coarse_label), overlap_table.count)
                    overlap_areas[overlap] += end - start
                    if overlap_areas[overlap] > max_overlaps[label]:
                        label_to_coarse[label], max_overlaps[label] = coarse_label, overlap_areas[overlap]
                run += end == run_starts[run + 1]
                coarse_run += end == coarse_starts[coarse_run + 1] * factor
                start = end
    return np.asarray(label_to_coarse), np.asarray(max_overlaps)
