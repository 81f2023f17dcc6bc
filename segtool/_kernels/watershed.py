"""The distance transform of a mask, and watershed basins by steepest ascent."""

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY

if not cython.compiled:
    from .c_types import Byte2D, Float, Float1D, Float2D, Int, Int1D, Int2D
    from .constants import LANE_COUNT, NEIGHBOR_COUNT
    from .labels import allocate_run_starts, find_runs, map_labels
    from .union_find import label_successor_trees_inplace


def compute_chamfer_distance(mask: Byte2D, max_distance: Float) -> np.ndarray:
    """Return the 3 x 3 chamfer distance transform of `mask`, uint8 (H, W), as float32 (H, W), clipped to
    `max_distance`.
    """
    height, width = mask.shape[0], mask.shape[1]
    distances: Float2D = np.empty((height, width), np.float32)
    previous_row: Float1D = np.empty(width + 2, np.float32)  # the previous row, padded by one column on each side
    mask_row: Int2D = np.empty((1, width), np.int32)  # one row of `mask`
    run_starts: Int1D = allocate_run_starts(mask_row)
    axial_step: Float = 1
    diagonal_step: Float = 1.4142135  # sqrt(2)
    with cython.nogil:
        for row in range(height):
            for column in range(width):
                distances[row, column] = max_distance * mask[row, column]
        for direction in range(1, -2, -2):
            previous_row[:] = max_distance
            for y in range(height):
                row = y if direction > 0 else height - 1 - y
                for column in range(width):
                    diagonal_distance: Float = min(previous_row[column], previous_row[column + 2]) + diagonal_step
                    distances[row, column] = min(
                        distances[row, column], previous_row[column + 1] + axial_step, diagonal_distance
                    )
                for column in range(width):
                    mask_row[0, column] = mask[row, column]
                for run in range(find_runs(mask_row, 0, run_starts)):
                    start, end = run_starts[run], run_starts[run + 1]
                    if mask_row[0, start] and direction > 0:
                        for x in range(max(start, 1), end):
                            distances[row, x] = min(distances[row, x], distances[row, x - 1] + axial_step)
                    elif mask_row[0, start]:
                        for x in range(min(end, width - 1) - 1, start - 1, -1):
                            distances[row, x] = min(distances[row, x], distances[row, x + 1] + axial_step)
                for column in range(width):
                    previous_row[column + 1] = distances[row, column]
    return np.asarray(distances)


def label_watershed_basins(elevation: Float2D, mask: Byte2D) -> np.ndarray:
    """Label the pixels of `mask` by the local maximum of `elevation` to which steepest ascent leads.

    `elevation` is float32 (H, W), and `mask` is uint8 (H, W), with values 0 and 1. Returns int32 (H, W), with basins
    from 1 and 0 outside the mask.
    """
    height, width = elevation.shape[0], elevation.shape[1]
    pixel_to_node: Int1D = np.zeros(height * width, np.int32)  # consecutive from 1, over the mask
    successors: Int1D = np.zeros(height * width + 2, np.int32)  # by node; allocated lazily by the OS
    node_count: cython.int = 1
    row_buffer: Float2D = np.full(
        (3, width + 2 + LANE_COUNT), -np.inf, np.float32
    )  # ring buffer of three rows, padded with -inf
    max_slopes = cython.declare(cython.float[LANE_COUNT])
    best_offsets = cython.declare(cython.int[LANE_COUNT])
    padding: Float = -INFINITY
    inverse_diagonal: Float = 0.70710678  # 1 / sqrt(2)
    with cython.nogil:
        for row in range(-1, height):
            below: Int = min(row + 1, height - 1)
            for x in range(width):
                value: Float = elevation[below, x]
                row_buffer[(row + 1) % 3, x + 1] = value if (mask[below, x] != 0) & (below > row) else padding
            for left in range(0, width if row >= 0 else 0, LANE_COUNT):
                has_foreground: cython.int = 0
                for lane in range(LANE_COUNT):
                    has_foreground |= row_buffer[row % 3, left + 1 + lane] > padding
                    max_slopes[lane], best_offsets[lane] = 0, 0
                if not has_foreground:
                    continue
                # Iterate in reverse, so that ties on a plateau go to the first neighbor.
                for neighbor in range(NEIGHBOR_COUNT, -1, -1):
                    dy, dx = neighbor // 3 - 1, neighbor % 3 - 1
                    offset: cython.int = dy * width + dx
                    inverse_length: Float = inverse_diagonal if dy and dx else 1
                    for lane in range(LANE_COUNT if dy or dx else 0):
                        difference: Float = (
                            row_buffer[(row + 3 + dy) % 3, left + 1 + dx + lane] - row_buffer[row % 3, left + 1 + lane]
                        )
                        is_steeper: cython.bint = difference * inverse_length >= max_slopes[lane]
                        best_offsets[lane] = offset if is_steeper else best_offsets[lane]
                        max_slopes[lane] = difference * inverse_length if is_steeper else max_slopes[lane]
                for lane in range(min(LANE_COUNT, width - left)):
                    pixel: Int = row * width + left + lane
                    pixel_to_node[pixel], successors[node_count] = (
                        node_count * mask[row, left + lane],
                        pixel + best_offsets[lane],
                    )
                    node_count += mask[row, left + lane]
        for index in range(1, node_count):
            successors[index] = pixel_to_node[successors[index]]
    basins = np.asarray(pixel_to_node).reshape(height, width)
    map_labels(basins, label_successor_trees_inplace(successors[:node_count])[0], basins)
    return basins
