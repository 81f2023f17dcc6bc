"""Geodesic distances by alternating forward and backward sweeps.

On input, `distances` is 0 at the sources and infinite elsewhere. It is updated in place.
"""

import cython
import numpy as np

if not cython.compiled:
    from .c_types import Byte2D, Float, Float1D, Float2D, Int, Int1D, IntegerImage, Long1D
    from .vector_math import square


def relax_graph_distances_inplace(indptr: Long1D, indices: Int1D, data: Float1D, distances: Float1D) -> None:
    """Relax `distances`, float32 (N,), to convergence over a CSR graph of edge lengths.

    `indptr` is int64 (N + 1,), `indices` is int32 (E,), and `data` is float32 (E,).
    """
    node_count: Int = distances.shape[0]
    reverse: cython.bint = False
    has_changed: cython.bint = True
    with cython.nogil:
        while has_changed:
            has_changed = False
            for position in range(node_count):
                node = node_count - 1 - position if reverse else position
                min_distance: Float = distances[node]
                for edge in range(indptr[node], indptr[node + 1]):
                    min_distance = min(min_distance, distances[indices[edge]] + data[edge])
                has_changed |= min_distance < distances[node]
                distances[node] = min_distance
            reverse = not reverse


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_color_distance_sq(image: IntegerImage, row: Int, column: Int, y: Int, x: Int) -> Float:
    total: Float = 0
    for channel in range(image.shape[2]):
        total += square(cython.cast(Float, image[row, column, channel]) - image[y, x, channel])
    return total


def relax_pixel_distances_inplace(
    image: IntegerImage, mask: Byte2D, color_unit: Float, distances: Float2D, sweep_count: Int
) -> None:
    """Relax `distances`, float32 (H, W), over the 8-connected pixels of `mask`, uint8 (H, W).

    `image` is uint8 or uint16 (H, W, C). An edge costs its length plus (squared color distance / `color_unit`)².
    """
    height, width = mask.shape[0], mask.shape[1]
    lengths: Float1D = np.sqrt([2, 1, 2, 1], dtype=np.float32)  # to the three neighbors above, and the left one
    inverse_unit: Float = 1 / color_unit
    with cython.nogil:
        for pass_index in range(sweep_count):
            direction: Int = -1 if pass_index % 2 else 1
            for row_step in range(height):
                row = row_step if direction > 0 else height - 1 - row_step
                for column_step in range(width):
                    column = column_step if direction > 0 else width - 1 - column_step
                    if not mask[row, column]:
                        continue
                    min_distance: Float = distances[row, column]
                    for neighbor in range(4):
                        y, x = row + direction * (neighbor // 3 - 1), column + direction * (neighbor % 3 - 1)
                        if 0 <= y < height and 0 <= x < width and distances[y, x] + lengths[neighbor] < min_distance:
                            color_cost: Float = square(
                                compute_color_distance_sq(image, row, column, y, x) * inverse_unit
                            )
                            min_distance = min(min_distance, distances[y, x] + lengths[neighbor] + color_cost)
                    distances[row, column] = min_distance
