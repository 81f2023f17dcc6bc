"""Training targets: the direction to each object's center, and its diameter."""

import numba
import numpy as np
from scipy import ndimage

# The targets are stored as int8, multiplied by these factors.
SHIFT_FACTOR = 127
LOG_DIAMETER_FACTOR = 12


@numba.njit(fastmath=True)
def _diffuse_heat(mask: np.ndarray, source_row: int, source_column: int, iteration_count: int) -> np.ndarray:
    """Diffuse heat from a source pixel by repeated 3×3 averaging, with zero heat outside `mask`."""
    height, width = mask.shape
    weights = mask.ravel() / 9.0
    heat = np.zeros(height * width)
    row_sums = np.zeros(height * width)
    for _ in range(iteration_count):
        heat[source_row * width + source_column] += 1
        for index in range(len(heat) - 2):
            row_sums[index + 1] = heat[index] + heat[index + 1] + heat[index + 2]
        above, level, below = row_sums, row_sums[width:], row_sums[2 * width :]
        inner_heat, inner_weights = heat[width:], weights[width:]
        for index in range(len(below)):
            inner_heat[index] = inner_weights[index] * (above[index] + level[index] + below[index])
    return heat.reshape(height, width)


@numba.njit
def _write_object_targets(is_object: np.ndarray, top: int, left: int, targets: np.ndarray) -> None:
    """Write the targets of one object, whose mask `is_object` starts at row `top` and column `left`."""
    height, width = is_object.shape
    mask = np.zeros((height + 2, width + 2), np.bool_)
    mask[1:-1, 1:-1] = is_object
    rows, columns = np.nonzero(mask)
    source = np.argmin((rows - rows.mean()) ** 2 + (columns - columns.mean()) ** 2)
    heat = _diffuse_heat(mask, rows[source], columns[source], height + width)
    log_diameter = round(LOG_DIAMETER_FACTOR * np.log2(np.sqrt(4 * len(rows) / np.pi)))
    for row, column in zip(rows, columns):  # noqa: B905 (Numba has no `strict`)
        row_gradient = heat[row + 1, column] - heat[row - 1, column]
        column_gradient = heat[row, column + 1] - heat[row, column - 1]
        length = np.hypot(row_gradient, column_gradient) + 1e-300
        targets[0, top + row - 1, left + column - 1] = round(SHIFT_FACTOR * row_gradient / length)
        targets[1, top + row - 1, left + column - 1] = round(SHIFT_FACTOR * column_gradient / length)
        targets[2, top + row - 1, left + column - 1] = log_diameter


def compute_targets(labels: np.ndarray) -> np.ndarray:
    """Return the row shift, column shift and log2 diameter of each pixel as int8. All are 0 in the background."""
    targets = np.zeros((3, *labels.shape), np.int8)
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        if box is not None:
            _write_object_targets(labels[box] == label, box[0].start, box[1].start, targets)
    return targets
