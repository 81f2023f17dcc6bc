"""Separable blur, and local derivative filters."""

import cython
import numpy as np
from cython.cimports.libc.math import copysignf, fabsf, sqrtf

if not cython.compiled:
    from .c_types import Float, Float1D, Float2D, Int, Long1D, Long2D, StridedFloat3D
    from .constants import BLUR_BLOCK_SIZE, FLOATS_PER_CACHE_LINE
    from .vector_math import allocate_aligned_floats, copy_floats, square


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def reflect_index(index: Int, size: Int) -> Int:
    """Reflect `index` once at the borders of [0, size), and clamp the result."""
    return min(max(index, -1 - index, 0), max(2 * size - 1 - max(index, -1 - index), 0), size - 1)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def convolve_block(
    values: Float1D, start: Int, offsets: Long2D, taps: Float1D, out: cython.p_float, count: Int
) -> cython.void:
    """Filter BLUR_BLOCK_SIZE values and write the first `count` to `out`. Each tap has two `offsets` from `start`."""
    totals = cython.declare(cython.float[BLUR_BLOCK_SIZE])
    for lane in range(BLUR_BLOCK_SIZE):
        totals[lane] = taps[0] * values[start + offsets[0, 0] + lane]
    for tap in range(1, taps.shape[0]):
        before, after = start + offsets[tap, 0], start + offsets[tap, 1]
        for lane in range(BLUR_BLOCK_SIZE):
            totals[lane] += taps[tap] * (values[before + lane] + values[after + lane])
    copy_floats(totals, out, count, BLUR_BLOCK_SIZE)


def blur_channel(image: Float2D, taps: Float1D, out: Float2D) -> None:
    """Convolve `image` along both axes into `out`, both float32 (H, W), with reflected borders.

    `taps`, float32 (radius + 1,), is half of a symmetric kernel, from the center outward.
    """
    height, width = image.shape[0], image.shape[1]
    radius: Int = taps.shape[0] - 1
    stride: Int = (
        (width + BLUR_BLOCK_SIZE - 1) // BLUR_BLOCK_SIZE * BLUR_BLOCK_SIZE + FLOATS_PER_CACHE_LINE
    )  # an odd number of cache lines avoids cache set conflicts
    ring_rows: Int = min(2 * radius + 1, height)
    ring: Float1D = allocate_aligned_floats(ring_rows * stride)  # ring buffer of horizontally blurred rows
    padded_row: Float1D = np.zeros(stride + 2 * radius, np.float32)
    horizontal_offsets: Long2D = np.empty((radius + 1, 2), np.int64)
    vertical_offsets: Long2D = np.empty((radius + 1, 2), np.int64)
    row_to_offset: Long1D = np.empty(height, np.int64)  # offset of each row in the ring buffer
    with cython.nogil:
        for tap in range(radius + 1):
            horizontal_offsets[tap, 0], horizontal_offsets[tap, 1] = radius - tap, radius + tap
        for row in range(-radius, height):
            input_row: Int = row + radius
            if input_row < height:
                row_to_offset[input_row] = input_row % ring_rows * stride
                for column in range(width):
                    padded_row[radius + column] = image[input_row, column]
                for tap in range(1, radius + 1):
                    padded_row[radius - tap] = image[input_row, reflect_index(-tap, width)]
                    padded_row[radius + width - 1 + tap] = image[input_row, reflect_index(width - 1 + tap, width)]
                for left in range(0, width, BLUR_BLOCK_SIZE):
                    convolve_block(
                        padded_row,
                        left,
                        horizontal_offsets,
                        taps,
                        cython.address(ring[row_to_offset[input_row] + left]),
                        BLUR_BLOCK_SIZE,
                    )
            if row >= 0:
                for tap in range(radius + 1):
                    vertical_offsets[tap, 0], vertical_offsets[tap, 1] = (
                        row_to_offset[reflect_index(row - tap, height)],
                        row_to_offset[reflect_index(row + tap, height)],
                    )
                for left in range(0, width, BLUR_BLOCK_SIZE):
                    convolve_block(
                        ring,
                        left,
                        vertical_offsets,
                        taps,
                        cython.address(out[row, left]),
                        min(BLUR_BLOCK_SIZE, width - left),
                    )


def compute_diagonal_energy(channels: StridedFloat3D, stride: Int) -> np.ndarray:
    """Return the energy of the diagonal Haar detail of 2 x 2 blocks that are `stride` apart, float32 (h, w).

    `channels` is float32 (C, H, W), with any strides. The detail is zero for linear shading and axis-aligned edges.
    """
    shape = (channels.shape[1] + stride - 2) // stride, (channels.shape[2] + stride - 2) // stride
    energy: Float2D = np.zeros(shape, np.float32)
    quarter: Float = 0.25
    with cython.nogil:
        for row in range(energy.shape[0]):
            for channel in range(channels.shape[0]):
                for column in range(energy.shape[1]):
                    y, x = row * stride, column * stride
                    upper_difference: Float = channels[channel, y, x] - channels[channel, y, x + 1]
                    energy[row, column] += quarter * square(
                        upper_difference - channels[channel, y + 1, x] + channels[channel, y + 1, x + 1]
                    )
    return np.asarray(energy)


def sum_blob_responses(image: Float2D, sigma: Float, threshold: Float) -> tuple[float, float]:
    """Return the sums of the squared blob responses above `threshold`, for bright and for dark blobs.

    `image` is float32 (H, W), already blurred by `sigma`. The response is the scale-normalized Hessian eigenvalue of
    smaller magnitude, which is near zero on edges and lines.
    """
    responses: Float1D = np.zeros(image.shape[1], np.float32)
    bright: Float1D = np.zeros(image.shape[1], np.float32)
    dark: Float1D = np.zeros(image.shape[1], np.float32)
    zero: Float = 0
    half: Float = 0.5
    quarter: Float = 0.25
    with cython.nogil:
        for row in range(1, image.shape[0] - 1):
            for x in range(1, image.shape[1] - 1):
                doubled: Float = image[row, x] + image[row, x]
                xx: Float = doubled - (image[row, x - 1] + image[row, x + 1])
                yy: Float = doubled - (image[row - 1, x] + image[row + 1, x])
                main_diagonal: Float = image[row - 1, x - 1] + image[row + 1, x + 1]
                xy: Float = quarter * (main_diagonal - (image[row - 1, x + 1] + image[row + 1, x - 1]))
                mean: Float = half * (xx + yy)
                min_curvature: Float = fabsf(mean) - sqrtf(square(half * (xx - yy)) + square(xy))
                responses[x] = copysignf(max(min_curvature * square(sigma) - threshold, zero), mean)
            for x in range(image.shape[1]):
                bright[x] += square(max(responses[x], zero))
                dark[x] += square(min(responses[x], zero))
    return float(np.sum(bright, dtype=float)), float(np.sum(dark, dtype=float))
