"""Shape measurements of the labels from 1: intercept counts and convex hulls.

A hull encloses the midpoints of the pixel edges, as in scikit-image. Its coordinates are doubled, so that they are
integers. Each of its two sides is a chain of (x, y) vertices with ascending y, and the right side is mirrored in x.
"""

import cython
import numpy as np

if not cython.compiled:
    from .c_types import Double, Double2D, Double3D, Int, Int1D, Int2D, Long1D, Long2D
    from .labels import allocate_run_starts, find_runs


def count_intercepts_inplace(padded: Int2D, counts: Long2D) -> None:
    """Add to `counts`, int64 (labels, 4), how often the lines along (1, 0), (1, 1), (0, 1) and (-1, 1) enter a label.

    `padded` is a window with a margin of one pixel.
    """
    with cython.nogil:
        for row in range(1, padded.shape[0] - 1):
            for column in range(1, padded.shape[1] - 1):
                label: Int = padded[row, column]
                if label > 0:
                    counts[label, 0] += label != padded[row, column - 1]
                    counts[label, 1] += label != padded[row - 1, column - 1]
                    counts[label, 2] += label != padded[row - 1, column]
                    counts[label, 3] += label != padded[row - 1, column + 1]


def find_row_extents(labels: Int2D, label_to_extent: Int1D) -> np.ndarray:
    """Return (label, row, first column, last column) for each label in each row, int32 (n, 4).

    `label_to_extent`, int32 (label_count,), is a scratch buffer that may hold any non-negative values.
    """
    extents: Int2D = np.empty((labels.shape[0] * labels.shape[1], 4), np.int32)  # allocated lazily by the OS
    run_starts: Int1D = allocate_run_starts(labels)
    count: Int = 0
    with cython.nogil:
        for row in range(labels.shape[0]):
            row_start: Int = count
            for run in range(find_runs(labels, row, run_starts)):
                label: Int = labels[row, run_starts[run]]
                if label <= 0:
                    continue
                index: Int = label_to_extent[label]
                if not (row_start <= index < count and extents[index, 0] == label):
                    index = count
                    count += 1
                    label_to_extent[label] = index
                    extents[index, 0] = label
                    extents[index, 1] = row
                    extents[index, 2] = run_starts[run]
                extents[index, 3] = run_starts[run + 1] - 1
    return np.array(extents[:count])


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def push_hull_vertex(chain: Long2D, count: Int, x: Int, y: Int) -> Int:
    """Extend the first `count` vertices of `chain` as in Andrew's monotone chain algorithm. Return the new count."""
    if count > 0 and chain[count - 1, 1] == y:
        if chain[count - 1, 0] <= x:
            return count
        count -= 1
    while count >= 2:
        previous_x: Int = chain[count - 2, 0]
        previous_y: Int = chain[count - 2, 1]
        if (chain[count - 1, 0] - previous_x) * (y - previous_y) < (x - previous_x) * (
            chain[count - 1, 1] - previous_y
        ):
            break
        count -= 1
    chain[count, 0] = x
    chain[count, 1] = y
    return count + 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def push_hull_pixel(chain: Long2D, count: Int, column: Int, row: Int) -> Int:
    """Push the midpoints of a pixel's top, left and bottom edges."""
    count = push_hull_vertex(chain, count, 2 * column, 2 * row - 1)
    count = push_hull_vertex(chain, count, 2 * column - 1, 2 * row)
    return push_hull_vertex(chain, count, 2 * column, 2 * row + 1)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def build_hull_chain(extents: Int2D, start: Int, stop: Int, sign: Int, out_chain: Long2D) -> Int:
    """Build the left (`sign` 1) or right (`sign` -1) side of the hull of `extents[start:stop]`. Return its length."""
    field: Int = 2 if sign > 0 else 3
    count: Int = 0
    index: Int = start
    while index < stop:
        row: Int = extents[index, 1]
        column: Int = sign * extents[index, field]
        while index < stop and extents[index, 1] == row:
            column = min(column, sign * extents[index, field])
            index += 1
        count = push_hull_pixel(out_chain, count, column, row)
    return count


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def find_first_hull_column(chain: Long2D, vertex: Int, row: Int) -> Int:
    """Return the first column of `row` whose center is on or inside the edge from `vertex` to the next vertex."""
    height: Int = chain[vertex + 1, 1] - chain[vertex, 1]
    numerator: Int = chain[vertex, 0] * height + (chain[vertex + 1, 0] - chain[vertex, 0]) * (
        2 * row - chain[vertex, 1]
    )
    quotient: Int = numerator // (2 * height)
    return quotient + (quotient * 2 * height < numerator)  # the ceiling, however the division rounds


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_squared_ferets(vertices: Double2D, count: Int, out_measures: Double2D, index: Int) -> cython.void:
    """Write the squared maximum and minimum caliper width of a convex polygon to `out_measures[index, 1:]`."""
    max_squared_length: Double = 0
    min_squared_width: Double = -1
    for first in range(count):
        second: Int = first + 1 if first + 1 < count else 0
        edge_x: Double = vertices[second, 0] - vertices[first, 0]
        edge_y: Double = vertices[second, 1] - vertices[first, 1]
        max_squared_cross: Double = 0
        for other in range(count):
            dx: Double = vertices[other, 0] - vertices[first, 0]
            dy: Double = vertices[other, 1] - vertices[first, 1]
            cross: Double = edge_x * dy - edge_y * dx
            max_squared_length = max(max_squared_length, dx * dx + dy * dy)
            max_squared_cross = max(max_squared_cross, cross * cross)
        if max_squared_cross > 0:  # the two sides may share their end vertices
            squared_width: Double = max_squared_cross / (edge_x * edge_x + edge_y * edge_y)
            if min_squared_width < 0 or squared_width < min_squared_width:
                min_squared_width = squared_width
    out_measures[index, 1] = max_squared_length
    out_measures[index, 2] = max(min_squared_width, 0)


def measure_convex_hulls(extents: Int2D, indptr: Long1D, jacobians: Double3D, max_height: Int) -> np.ndarray:
    """Return each label's convex image's pixel count, and its maximum and minimum Feret diameter, float64 (n, 3).

    Label i has `extents[indptr[i]:indptr[i + 1]]`, sorted by row, and the (2, 2) matrix `jacobians[i]` from pixel
    offsets to physical offsets. No label spans more than `max_height` rows.
    The convex image holds the pixels whose centers are in the hull.
    """
    max_chain_length: Int = 2 * max_height + 1
    chain: Long2D = np.empty((max_chain_length, 2), np.int64)
    image_chain: Long2D = np.empty((max_chain_length, 2), np.int64)  # of the hull of the convex image
    vertices: Double2D = np.empty((2 * max_chain_length, 2))
    result = np.empty((indptr.shape[0] - 1, 3))
    measures: Double2D = result
    row: Int
    with cython.nogil:
        for index in range(measures.shape[0]):
            top: Int = extents[indptr[index], 1]
            bottom: Int = extents[indptr[index + 1] - 1, 1] + 1
            pixel_count: Int = bottom - top
            vertex_count: Int = 0
            for side in range(2):
                sign: Int = 1 - 2 * side
                build_hull_chain(extents, indptr[index], indptr[index + 1], sign, chain)
                vertex: Int = 0
                count: Int = 0
                for row in range(top, bottom):
                    while chain[vertex + 1, 1] < 2 * row:
                        vertex += 1
                    column: Int = find_first_hull_column(chain, vertex, row)
                    pixel_count -= column
                    count = push_hull_pixel(image_chain, count, column, row)
                for step in range(count):  # down the left side, and up the right side
                    vertex = count - 1 - step if side else step
                    x: Double = 0.5 * sign * image_chain[vertex, 0]
                    y: Double = 0.5 * image_chain[vertex, 1]
                    vertices[vertex_count, 0] = jacobians[index, 0, 0] * x + jacobians[index, 0, 1] * y
                    vertices[vertex_count, 1] = jacobians[index, 1, 0] * x + jacobians[index, 1, 1] * y
                    vertex_count += 1
            measures[index, 0] = pixel_count
            compute_squared_ferets(vertices, vertex_count, measures, index)
    result[:, 1:] = np.sqrt(result[:, 1:])
    return result
