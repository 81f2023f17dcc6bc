"""The basins of attraction of a shift field, and sums of the field over regions."""

import cython
import numpy as np
from cython.cimports.libc.math import fabsf, sqrtf

if not cython.compiled:
    from .c_types import Byte1D, Byte2D, Double, Double2D, Float, Float2D, Float3D, Int, Int1D, Int2D
    from .labels import allocate_run_starts, find_runs


def find_shift_successors(shifts: Float3D, mask: Byte2D) -> np.ndarray:
    """Return the flat index of each pixel's successor, int32 (H * W,), or -1 outside `mask`, uint8 (H, W).

    The successor is the one of the 8 neighbors that is nearest to the direction of `shifts`, float32 (2, H, W), along
    rows and columns. If that neighbor is outside `mask`, it is the pixel itself.
    """
    height, width = mask.shape[0], mask.shape[1]
    successors: Int1D = np.full(height * width, -1, np.int32)
    axis_threshold: Float = 0.41421357  # tan(pi / 8), which divides the directions equally among the neighbors
    with cython.nogil:
        for row in range(height):
            for column in range(width):
                if not mask[row, column]:
                    continue
                dy: Float = shifts[0, row, column]
                dx: Float = shifts[1, row, column]
                row_step: Int = (1 if dy > 0 else -1) if fabsf(dy) > axis_threshold * fabsf(dx) else 0
                column_step: Int = (1 if dx > 0 else -1) if fabsf(dx) > axis_threshold * fabsf(dy) else 0
                y: Int = min(max(row + row_step, 0), height - 1)
                x: Int = min(max(column + column_step, 0), width - 1)
                successors[row * width + column] = y * width + x if mask[y, x] else row * width + column
    return np.asarray(successors)


def label_successor_cycles(successors: Int1D) -> tuple[np.ndarray, np.ndarray]:
    """Label each item by the cycle in which its path through `successors`, int32 (N,), ends.

    Returns the labels, int32 (N,), from 1 and with 0 where the successor is -1; and whether each item is on a cycle.
    """
    labels: Int1D = np.zeros(successors.shape[0], np.int32)
    is_on_cycle: Byte1D = np.zeros(successors.shape[0], np.uint8)
    cycle_count: cython.int = 0
    item: Int
    with cython.nogil:
        for start in range(successors.shape[0]):
            if successors[start] < 0 or labels[start]:
                continue
            item = start
            while not labels[item]:
                labels[item] = -1  # on the current path
                item = successors[item]
            label: cython.int = labels[item]
            if label < 0:
                cycle_count += 1
                label = cycle_count
                while not is_on_cycle[item]:
                    is_on_cycle[item] = True
                    item = successors[item]
            item = start
            while labels[item] < 0:
                labels[item] = label
                item = successors[item]
    return np.asarray(labels), np.asarray(is_on_cycle).view(bool)


def sum_shift_field(labels: Int2D, label_count: Int, shifts: Float3D, values: Float2D) -> np.ndarray:
    """Return float64 (3, label_count): each label's area, sum of shift lengths, and sum of `values`, float32 (H, W).

    Labels below 1 are skipped.
    """
    sums: Double2D = np.zeros((3, label_count))
    run_starts: Int1D = allocate_run_starts(labels)
    with cython.nogil:
        for row in range(labels.shape[0]):
            for run in range(find_runs(labels, row, run_starts)):
                start, end = run_starts[run], run_starts[run + 1]
                label = labels[row, start]
                if label < 1:
                    continue
                length_sum: Double = 0
                value_sum: Double = 0
                for column in range(start, end):
                    dy: Float = shifts[0, row, column]
                    dx: Float = shifts[1, row, column]
                    length_sum += sqrtf(dy * dy + dx * dx)
                    value_sum += values[row, column]
                sums[0, label] += end - start
                sums[1, label] += length_sum
                sums[2, label] += value_sum
    return np.asarray(sums)
