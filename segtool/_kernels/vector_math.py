"""Inline arithmetic and memory helpers for vectorized loops."""

import cython
import numpy as np
from cython.cimports.libc.string import memcpy

if not cython.compiled:
    from .c_types import Float, Float1D, FloatBits, Int
    from .constants import (
        CACHE_LINE_BYTES,
        FLOAT_BYTES,
        FLOAT_EXPONENT_BIAS,
        FLOAT_EXPONENT_MASK,
        FLOAT_MANTISSA_BITS,
        FLOATS_PER_CACHE_LINE,
        LANE_COUNT,
    )


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def square(value: Float) -> Float:
    return value * value


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def approximate_gaussian(distance_sq: Float) -> Float:
    """Approximate exp(-distance_sq / 2) within 2e-5, up to five standard deviations.

    The cubic Taylor polynomial of exp(-distance_sq / 64) is squared five times, which raises it to the power 32.
    """
    one: Float = 1.0
    linear: Float = -1.0 / 64
    quadratic: Float = 1.0 / (2 * 64 * 64)
    cubic: Float = -1.0 / (6 * 64 * 64 * 64)
    value: Float = one + distance_sq * (linear + distance_sq * (quadratic + distance_sq * cubic))
    value *= value
    value *= value
    value *= value
    value *= value
    return value * value


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def sum_lanes(lanes: cython.p_float) -> Float:
    """Sum LANE_COUNT floats pairwise, in an order that does not depend on the vector width."""
    quarter_sums = cython.declare(cython.float[LANE_COUNT // 4])
    half_sums = cython.declare(cython.float[LANE_COUNT // 2])
    for lane in range(LANE_COUNT // 2):
        half_sums[lane] = lanes[lane] + lanes[lane + LANE_COUNT // 2]
    for lane in range(LANE_COUNT // 4):
        quarter_sums[lane] = half_sums[lane] + half_sums[lane + LANE_COUNT // 4]
    return (quarter_sums[0] + quarter_sums[2]) + (quarter_sums[1] + quarter_sums[3])


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def find_lowest_bit(bits: cython.uint) -> cython.int:
    """Return the index of the lowest set bit, computed as the exponent of that bit converted to float."""
    lowest = cython.declare(FloatBits)
    lowest.value = cython.cast(cython.int, bits & ~(bits - 1))
    return (lowest.bits >> FLOAT_MANTISSA_BITS & FLOAT_EXPONENT_MASK) - FLOAT_EXPONENT_BIAS


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def transpose_tile(source: cython.p_float, source_stride: Int, out: cython.p_float, out_stride: Int) -> cython.void:
    """Transpose a square tile of LANE_COUNT rows into `out`, by two four-way interleaves, which vectorize."""
    tile = cython.declare(cython.float[LANE_COUNT * LANE_COUNT])
    interleaved = cython.declare(cython.float[LANE_COUNT * LANE_COUNT])
    for row in range(LANE_COUNT):
        for lane in range(LANE_COUNT):
            tile[LANE_COUNT * row + lane] = source[row * source_stride + lane]
    for index in range(LANE_COUNT * LANE_COUNT // 4):
        for quarter in range(4):
            interleaved[4 * index + quarter] = tile[LANE_COUNT * LANE_COUNT // 4 * quarter + index]
    for index in range(LANE_COUNT * LANE_COUNT // 4):
        for quarter in range(4):
            tile[4 * index + quarter] = interleaved[LANE_COUNT * LANE_COUNT // 4 * quarter + index]
    for row in range(LANE_COUNT):
        for lane in range(LANE_COUNT):
            out[row * out_stride + lane] = tile[LANE_COUNT * row + lane]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def copy_floats(source: cython.p_float, out: cython.p_float, count: Int, constant_count: Int) -> cython.void:
    """Copy `count` floats. The copy is several times faster if `count` equals the compile-time `constant_count`."""
    if count == constant_count:
        memcpy(out, source, constant_count * cython.sizeof(Float))
    else:
        memcpy(out, source, count * cython.sizeof(Float))


def allocate_aligned_floats(count: Int) -> np.ndarray:
    """Return an uninitialized float32 (count,) array that is aligned to a cache line.

    A vector load that crosses a cache line takes twice as long.
    """
    buffer = np.empty(count + FLOATS_PER_CACHE_LINE, np.float32)
    floats: Float1D = buffer
    start: Int = -cython.cast(cython.size_t, cython.address(floats[0])) % CACHE_LINE_BYTES // FLOAT_BYTES
    return buffer[start : start + count]
