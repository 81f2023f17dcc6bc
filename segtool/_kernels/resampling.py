"""Downsampling and upsampling by integer factors."""

import cython
import numpy as np

if not cython.compiled:
    from .c_types import Byte2D, Float, Float1D, Float2D, Int, Int1D, Int2D, IntegerImage, UShort3D


def upsample_label_rows(coarse_labels: Int2D, factor: Int, out: Int2D, top: Int, bottom: Int) -> None:
    """Upsample rows [top, bottom) of `coarse_labels`, int32 (h, w), by `factor` into `out`, int32 (H, W), by
    repetition.
    """
    with cython.nogil:
        for coarse_row in range(top, bottom):
            first_row = coarse_row * factor
            for coarse_column in range(coarse_labels.shape[1]):
                for column in range(coarse_column * factor, min(coarse_column * factor + factor, out.shape[1])):
                    out[first_row, column] = coarse_labels[coarse_row, coarse_column]
            for row in range(first_row + 1, min(first_row + factor, out.shape[0])):
                for column in range(out.shape[1]):
                    out[row, column] = out[first_row, column]


def downsample_rows(
    image: IntegerImage,
    valid: Byte2D,
    factor: Int,
    gain: Float,
    out: UShort3D,
    out_valid: Byte2D,
    top: Int,
    bottom: Int,
) -> None:
    """Write `gain` times the mean of the valid pixels of each `factor` x `factor` block to rows [top, bottom) of `out`.

    `image` is uint8 or uint16 (H, W, C), and must be 0 at invalid pixels. `valid` is uint8 (H, W), or empty if all
    pixels are valid. `out` is uint16 (h, w, C), and `out_valid` is uint8 (h, w).
    """
    height, width, channel_count = image.shape[0], image.shape[1], image.shape[2]
    has_mask: cython.bint = valid.shape[0] > 0
    sums: Int1D = np.empty(width * channel_count, np.int32)
    counts: Int1D = np.empty(width, np.int32)
    with cython.nogil:
        for coarse_row in range(top, bottom):
            row_count = min(factor, height - coarse_row * factor)
            sums[:] = 0
            counts[:] = 0
            for row in range(coarse_row * factor, coarse_row * factor + row_count):
                row_values = cython.address(image[row, 0, 0])
                for index in range(width * channel_count):
                    sums[index] += row_values[index]
                if has_mask:
                    for column in range(width):
                        counts[column] += valid[row, column]
            for coarse_column in range(out.shape[1]):
                left, right = coarse_column * factor, min(coarse_column * factor + factor, width)
                count: Int = row_count * (right - left)
                if has_mask:
                    count = 0
                    for column in range(left, right):
                        count += counts[column]
                out_valid[coarse_row, coarse_column] = count > 0
                scale: Float = gain / max(count, 1)
                for channel in range(channel_count):
                    total: Int = 0
                    index = channel_count * left + channel
                    while index < channel_count * right:  # too short to benefit from vectorization
                        total += sums[index]
                        index += channel_count
                    out[coarse_row, coarse_column, channel] = cython.cast(cython.ushort, total * scale + 0.5)


def reduce_blocks(image: Float2D, block_size: Int, use_maximum: cython.bint) -> np.ndarray:
    """Return the mean or maximum of each square block of `image`, float32 (H, W), as float32 (h, w).

    The last block along each axis may be smaller.
    """
    height, width = image.shape[0], image.shape[1]
    blocks: Float2D = np.empty(
        ((height + block_size - 1) // block_size, (width + block_size - 1) // block_size), np.float32
    )
    column_totals: Float1D = np.empty(width, np.float32)
    with cython.nogil:
        for row in range(blocks.shape[0]):
            top, bottom = row * block_size, min(row * block_size + block_size, height)
            for x in range(width):
                column_totals[x] = image[top, x]
            for y in range(top + 1, bottom):
                for x in range(width):
                    column_totals[x] = (
                        max(column_totals[x], image[y, x]) if use_maximum else column_totals[x] + image[y, x]
                    )
            fast_column_count: Int = (
                width // 2 if block_size == 2 and not use_maximum else 0
            )  # the most common case vectorizes
            for column in range(fast_column_count):
                blocks[row, column] = (column_totals[2 * column] + column_totals[2 * column + 1]) / cython.cast(
                    Float, 2 * (bottom - top)
                )
            for column in range(fast_column_count, blocks.shape[1]):
                left, right = column * block_size, min(column * block_size + block_size, width)
                total: Float = column_totals[left]
                for x in range(left + 1, right):
                    total = max(total, column_totals[x]) if use_maximum else total + column_totals[x]
                blocks[row, column] = total if use_maximum else total / ((right - left) * (bottom - top))
    return np.asarray(blocks)


def upsample_bilinear(blocks: Float2D, block_size: Int, out: Float2D) -> None:
    """Upsample `blocks`, float32 (h, w), into `out`, float32 (H, W), bilinearly between the block centers."""
    width: Int = out.shape[1]
    upsampled_rows: Float2D = np.empty((blocks.shape[0], width), np.float32)
    with cython.nogil:
        for x in range(width):
            coordinate: Float = compute_block_coordinate(x, block_size, blocks.shape[1])
            lower: Int = cython.cast(Int, coordinate)
            upper: Int = min(lower + 1, blocks.shape[1] - 1)
            for row in range(blocks.shape[0]):
                upsampled_rows[row, x] = blocks[row, lower] + (coordinate - lower) * (
                    blocks[row, upper] - blocks[row, lower]
                )
        for row in range(out.shape[0]):
            coordinate = compute_block_coordinate(row, block_size, blocks.shape[0])
            lower = cython.cast(Int, coordinate)
            upper = min(lower + 1, blocks.shape[0] - 1)
            for x in range(width):
                out[row, x] = upsampled_rows[lower, x] + (coordinate - lower) * (
                    upsampled_rows[upper, x] - upsampled_rows[lower, x]
                )


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_block_coordinate(pixel: Int, block_size: Int, block_count: Int) -> Float:
    """Convert a pixel index to a block coordinate, clamped to the first and last block centers."""
    return min(max((pixel + 0.5) / block_size - 0.5, 0), block_count - 1)
