"""Conversion of integer intensities to CIE color spaces."""

import cython
import numpy as np

if not cython.compiled:
    from .c_types import Float, Float1D, Float2D, Float3D, FloatBits, Int, IntegerImage
    from .constants import (
        LAB_A_SCALE,
        LAB_B_SCALE,
        LIGHTNESS_OFFSET,
        LIGHTNESS_SCALE,
        LUV_CHROMA_SCALE,
        WHITE_U,
        WHITE_V,
        WHITE_X,
        WHITE_Z,
    )


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def apply_lab_curve(value: Float) -> Float:
    """Apply the CIE cube root with its linear segment. Two Halley iterations vectorize, whereas cbrt does not."""
    threshold: Float = 216.0 / 24389.0
    slope: Float = 841.0 / 108.0
    offset: Float = 4.0 / 29.0
    third: Float = 1.0 / 3
    bias: cython.int = 709921077  # restores 2/3 of the exponent bias, as a float's bits approximate its logarithm
    estimate = cython.declare(FloatBits)
    estimate.value = max(value, threshold)
    estimate.bits = cython.cast(cython.int, cython.cast(cython.int, estimate.bits) * third) + bias
    root: Float = estimate.value
    for _ in range(2):
        cube: Float = root * root * root
        root *= (cube + value + value) / (cube + cube + value)
    return root if value > threshold else slope * value + offset


def convert_srgb_rows(
    image: IntegerImage, intensity_to_linear: Float1D, use_luv: cython.bint, out: Float3D, top: Int, bottom: Int
) -> None:
    """Convert rows [top, bottom) of an sRGB `image`, uint8 or uint16 (H, W, 3), to Lab or Luv (D65).

    `intensity_to_linear`, float32 (intensities,), decodes the gamma. `out` is float32 (3, H, W).
    """
    width: Int = image.shape[1]
    buffer: Float2D = np.empty((3, width), np.float32)
    with cython.nogil:
        for row in range(top, bottom):
            for column in range(width):
                for channel in range(3):
                    buffer[channel, column] = intensity_to_linear[image[row, column, channel]]
            for column in range(width):
                # sRGB to XYZ relative to white, expressed as offsets from green so that grays have exactly zero chroma.
                green: Float = buffer[1, column]
                red: Float = buffer[0, column] - green
                blue: Float = buffer[2, column] - green
                buffer[0, column] = green + cython.cast(Float, 0.433953) * red + cython.cast(Float, 0.189828) * blue
                buffer[1, column] = green + cython.cast(Float, 0.212671) * red + cython.cast(Float, 0.072169) * blue
                buffer[2, column] = green + cython.cast(Float, 0.017758) * red + cython.cast(Float, 0.872766) * blue
            if use_luv:
                for column in range(width):
                    x, y, z = WHITE_X * buffer[0, column], buffer[1, column], WHITE_Z * buffer[2, column]
                    lightness = LIGHTNESS_SCALE * apply_lab_curve(y) - LIGHTNESS_OFFSET
                    # CIE 1976 chromaticity: u' = 4 X / (X + 15 Y + 3 Z), and v' = 9 Y / (X + 15 Y + 3 Z).
                    denominator = x + 15.0 * y + 3.0 * z + 1e-20
                    out[0, row, column] = lightness
                    out[1, row, column] = LUV_CHROMA_SCALE * lightness * (4.0 * x / denominator - WHITE_U)
                    out[2, row, column] = LUV_CHROMA_SCALE * lightness * (9.0 * y / denominator - WHITE_V)
                continue
            for channel in range(3):
                for column in range(width):
                    buffer[channel, column] = apply_lab_curve(buffer[channel, column])
            for column in range(width):
                out[0, row, column] = LIGHTNESS_SCALE * buffer[1, column] - LIGHTNESS_OFFSET
            for column in range(width):
                out[1, row, column] = LAB_A_SCALE * (buffer[0, column] - buffer[1, column])
            for column in range(width):
                out[2, row, column] = LAB_B_SCALE * (buffer[1, column] - buffer[2, column])


def map_intensities(image: IntegerImage, lookup_table: Float1D) -> np.ndarray:
    """Map channel 0 of `image`, uint8 or uint16 (H, W, C), through `lookup_table`, float32 (intensities,).

    Returns float32 (1, H, W).
    """
    result: Float2D = np.empty((image.shape[0], image.shape[1]), np.float32)
    with cython.nogil:
        for row in range(image.shape[0]):
            for column in range(image.shape[1]):
                result[row, column] = lookup_table[image[row, column, 0]]
    return np.asarray(result)[None]
