"""Sufficient statistics of regions and boundaries. All are sums, so merging adds them.

The per-map arrays have FEATURE_MAP_COUNT entries, and are processed as one vector.
"""

import cython
from cython.cimports.libc.math import sqrt

if not cython.compiled:
    from .c_types import Double, Float
    from .constants import FEATURE_MAP_COUNT, TOTAL_BIN_COUNT, UNIFORM_VARIANCE_DIVISOR


# Raw moments of a set of positions, up to second order.
Moments = cython.struct(count=Double, x=Double, y=Double, xx=Double, xy=Double, yy=Double)

RegionSums = cython.struct(
    moments=Moments,
    image_border_length=Double,  # pixel edges on the image border
    perimeter=Double,  # pixel edges shared with other regions
    values=cython.double[FEATURE_MAP_COUNT],  # sum of each feature map
    squares=cython.double[FEATURE_MAP_COUNT],
    contour_abs_differences=cython.float[FEATURE_MAP_COUNT],  # `abs_differences`, summed over all its boundaries
    histograms=cython.float[TOTAL_BIN_COUNT],  # HISTOGRAM_COUNT histograms, concatenated
)

BoundarySums = cython.struct(
    moments=Moments,
    values=cython.float[FEATURE_MAP_COUNT],  # sum of each feature map, averaged over the two pixels of an edge
    abs_differences=cython.float[FEATURE_MAP_COUNT],  # between the two pixels of an edge
    signed_differences=cython.float[FEATURE_MAP_COUNT],  # second region minus first region
)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def add_run_inplace(moments: cython.pointer[Moments], left: Double, y: Double, length: Double) -> cython.void:
    """Add a horizontal run of `length` positions, one pixel apart, starting at (left, y)."""
    center_x: Double = left + (length - 1) / 2
    moments.count += length
    moments.x += length * center_x
    moments.y += length * y
    moments.xx += length * (center_x * center_x + (length * length - 1) / UNIFORM_VARIANCE_DIVISOR)
    moments.xy += length * center_x * y
    moments.yy += length * y * y


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def add_moments_inplace(total: cython.pointer[Moments], addend: cython.pointer[Moments]) -> cython.void:
    total.count += addend.count
    total.x += addend.x
    total.y += addend.y
    total.xx += addend.xx
    total.xy += addend.xy
    total.yy += addend.yy


# Variances of a set of positions along its major and minor axes.
PrincipalVariances = cython.struct(major=Float, minor=Float)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_principal_variances(moments: cython.pointer[Moments]) -> PrincipalVariances:
    """Return the eigenvalues of the covariance matrix, with each pixel treated as a unit square."""
    inverse_count: Double = 1 / moments.count
    x: Double = moments.x * inverse_count
    y: Double = moments.y * inverse_count
    xx: Double = moments.xx * inverse_count - x * x
    xy: Double = moments.xy * inverse_count - x * y
    yy: Double = moments.yy * inverse_count - y * y
    pixel_variance: Double = 1.0 / UNIFORM_VARIANCE_DIVISOR
    mean: Double = (xx + yy) / 2 + pixel_variance
    half_difference: Double = sqrt((xx - yy) * (xx - yy) / 4 + xy * xy)
    variances = cython.declare(PrincipalVariances)
    variances.major = mean + half_difference
    variances.minor = max(mean - half_difference, pixel_variance)
    return variances


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def add_region_inplace(total: cython.pointer[RegionSums], addend: cython.pointer[RegionSums]) -> cython.void:
    add_moments_inplace(cython.address(total.moments), cython.address(addend.moments))
    total.image_border_length += addend.image_border_length
    total.perimeter += addend.perimeter
    for lane in range(FEATURE_MAP_COUNT):
        total.values[lane] += addend.values[lane]
        total.squares[lane] += addend.squares[lane]
        total.contour_abs_differences[lane] += addend.contour_abs_differences[lane]
    for index in range(TOTAL_BIN_COUNT):
        total.histograms[index] += addend.histograms[index]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def add_boundary_inplace(
    total: cython.pointer[BoundarySums], addend: cython.pointer[BoundarySums], is_same_orientation: cython.bint
) -> cython.void:
    sign: Float = 1 if is_same_orientation else -1
    add_moments_inplace(cython.address(total.moments), cython.address(addend.moments))
    for lane in range(FEATURE_MAP_COUNT):
        total.values[lane] += addend.values[lane]
        total.abs_differences[lane] += addend.abs_differences[lane]
        total.signed_differences[lane] += sign * addend.signed_differences[lane]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def add_to_contour_inplace(
    region: cython.pointer[RegionSums], boundary: cython.pointer[BoundarySums], multiplier: Float
) -> cython.void:
    region.perimeter += multiplier * boundary.moments.count
    for lane in range(FEATURE_MAP_COUNT):
        region.contour_abs_differences[lane] += multiplier * boundary.abs_differences[lane]
