"""Per-pixel feature maps and histogram bins, computed one row at a time so that they stay in the CPU cache."""

import cython
import numpy as np
from cython.cimports.libc.math import copysignf, fabsf, sqrtf

if not cython.compiled:
    from .c_types import Float, Float1D, Float2D, Float3D, Int, Int2D
    from .constants import (
        FEATURE_MAP_COUNT,
        HISTOGRAM_BIN_COUNT,
        HISTOGRAM_COUNT,
        LANE_COUNT,
        ORIENTATION_COUNT,
        TEXTURE_HISTOGRAM,
    )
    from .vector_math import allocate_aligned_floats, square, transpose_tile


@cython.final
@cython.cclass
class FeatureMapRows:
    """Computes the feature maps of a chunk of rows.

    `channels` is float32 (C, H, W); `fine` and `coarse` are the same, blurred at two scales. `context` is float32 (3,
    H, W), and `distances` is float32 (H, W) or empty. The `dog` maps are differences of Gaussians.
    """

    channels: Float3D
    fine: Float3D
    coarse: Float3D
    context: Float3D  # heavily blurred: lightness, then the two channels of `MapRows.roughness`
    distances: Float2D  # distance transform; empty if the scene has none
    scale: Float
    dx: Float1D
    dy: Float1D
    bins: Int2D  # bin of each pixel of the current row, in each histogram
    map_rows: Float2D  # current row of each map; the fields below are views of single maps
    fine_lightness: Float1D
    coarse_lightness: Float1D
    fine_dog: Float1D
    coarse_dog: Float1D
    lightness_gradient: Float1D
    chroma_gradient: Float1D
    coarse_gradient: Float1D
    relative_gradient: Float1D
    inverse_gradient: Float1D
    texture: Float1D
    distance: Float1D

    def __init__(
        self,
        channels: Float3D,
        fine: Float3D,
        coarse: Float3D,
        context: Float3D,
        distances: Float2D,
        scale: Float,
        maps_type: type,
    ) -> None:
        """`maps_type` is a named tuple class with one field per feature map, in storage order."""
        self.channels, self.fine, self.coarse, self.context = channels, fine, coarse, context
        self.distances, self.scale = distances, scale
        width: Int = channels.shape[2]
        self.dx, self.dy = np.empty((2, width), np.float32)
        self.bins = np.zeros((HISTOGRAM_COUNT, width), np.int32)
        # An odd number of cache lines per map avoids cache set conflicts.
        map_rows = allocate_aligned_floats(
            FEATURE_MAP_COUNT * LANE_COUNT * ((width + LANE_COUNT - 1) // LANE_COUNT | 1)
        ).reshape(FEATURE_MAP_COUNT, -1)
        map_rows.fill(0)
        named = maps_type(*map_rows)
        self.map_rows, self.texture, self.distance = map_rows, named.texture, named.distance
        self.fine_lightness, self.coarse_lightness = named.fine_lightness, named.coarse_lightness
        self.fine_dog, self.coarse_dog, self.relative_gradient, self.inverse_gradient = (
            named.fine_dog,
            named.coarse_dog,
            named.relative_gradient,
            named.inverse_gradient,
        )
        self.lightness_gradient, self.chroma_gradient = named.lightness_gradient, named.chroma_gradient
        self.coarse_gradient = named.coarse_gradient

    def compute_texture_channels(self) -> np.ndarray:
        """Return float32 (2, H, W): the fine gradient magnitude, and the square root of the absolute `fine_dog`."""
        result: Float3D = np.empty((2, self.channels.shape[1], self.channels.shape[2]), np.float32)
        with cython.nogil:
            for row in range(result.shape[1]):
                self.compute_fine_gradients(row)
                for x in range(result.shape[2]):
                    result[0, row, x] = self.lightness_gradient[x] + self.chroma_gradient[x]
                for x in range(result.shape[2]):
                    result[1, row, x] = sqrtf(fabsf(self.fine[0, row, x] - self.coarse[0, row, x]))
        return np.asarray(result)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def compute_row(self, row: Int, out: Float2D) -> cython.void:
        """Set `bins` for `row`, and write its map values to `out`, of shape (W + LANE_COUNT, FEATURE_MAP_COUNT)."""
        width: Int = self.channels.shape[2]
        one: Float = 1
        epsilon: Float = 0.3  # keeps ratios finite in flat regions
        self.compute_gradient_magnitude(self.coarse, 0, self.channels.shape[0], row, self.coarse_gradient)
        self.compute_fine_gradients(row)
        self.bin_texture()
        self.bin_colors(row)
        for channel in range(self.channels.shape[0]):
            for x in range(width):
                self.map_rows[channel, x] = self.channels[channel, row, x]
        for x in range(width):
            self.fine_lightness[x] = self.fine[0, row, x]
            self.fine_dog[x] = self.fine[0, row, x] - self.coarse[0, row, x]
        for x in range(width):
            self.coarse_lightness[x] = self.coarse[0, row, x]
            self.coarse_dog[x] = self.coarse[0, row, x] - self.context[0, row, x]
        for x in range(width):
            fine_gradient: Float = self.lightness_gradient[x] + self.chroma_gradient[x]
            self.relative_gradient[x] = fine_gradient / (self.context[1, row, x] + epsilon)
        for x in range(width):
            self.inverse_gradient[x] = one / (self.coarse_gradient[x] + epsilon)
            self.texture[x] = self.context[2, row, x]
        for x in range(self.distances.shape[1]):
            self.distance[x] = self.distances[row, x]
        for x in range(0, width, LANE_COUNT):
            transpose_tile(
                cython.address(self.map_rows[0, x]),
                self.map_rows.shape[1],
                cython.address(out[x, 0]),
                FEATURE_MAP_COUNT,
            )

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def compute_fine_gradients(self, row: Int) -> cython.void:
        """Compute both fine gradient magnitudes, and leave the lightness derivatives in `dx` and `dy`."""
        if self.channels.shape[0] > 1:
            self.compute_gradient_magnitude(self.fine, 1, self.channels.shape[0], row, self.chroma_gradient)
        self.compute_gradient_magnitude(self.fine, 0, 1, row, self.lightness_gradient)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def compute_gradient_magnitude(
        self, channels: Float3D, start: Int, stop: Int, row: Int, out: Float1D
    ) -> cython.void:
        """Write the gradient magnitude of channels [start, stop), by central differences with reflected borders."""
        last: Int = channels.shape[2] - 1
        above, below = max(row - 1, 0), min(row + 1, channels.shape[1] - 1)
        chroma_weight: Float = 2  # chroma indicates a boundary more reliably than lightness
        for x in range(last + 1):
            out[x] = 0
        for channel in range(start, stop):
            gain: Float = self.scale * (chroma_weight if channel else 1) / 2
            for x in range(1, last):
                self.dx[x] = gain * (channels[channel, row, x + 1] - channels[channel, row, x - 1])
            self.dx[0] = gain * (channels[channel, row, min(1, last)] - channels[channel, row, 0])
            self.dx[last] = gain * (channels[channel, row, last] - channels[channel, row, max(last - 1, 0)])
            for x in range(last + 1):
                self.dy[x] = gain * (channels[channel, below, x] - channels[channel, above, x])
                out[x] += square(self.dx[x]) + square(self.dy[x])
        for x in range(last + 1):
            out[x] = sqrtf(out[x])

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def bin_texture(self) -> cython.void:
        """Assign bin 0 to flat pixels, otherwise one of 3 gradient strengths times ORIENTATION_COUNT orientations."""
        weak: Float = 0.5  # thresholds on the squared gradient magnitude
        medium: Float = 4
        strong: Float = 25
        tangent: Float = 0.41421356  # tan(22.5°), half a bin
        for x in range(self.dx.shape[0]):
            dx, dy = self.dx[x], self.dy[x]
            magnitude_sq: Float = square(dx) + square(dy)
            strength: cython.int = (magnitude_sq > weak) + (magnitude_sq > medium) + (magnitude_sq > strong)
            # Doubling the angle identifies opposite directions. Rotating by half a bin centers the bins on the axes.
            cosine: Float = square(dx) - square(dy)
            sine: Float = (dx + dx) * dy
            rotated_cosine: Float = cosine - tangent * sine
            rotated_sine: Float = sine + tangent * cosine
            octant: cython.int = (
                4 * (rotated_cosine > 0) + 2 * (rotated_sine > 0) + (fabsf(rotated_cosine) > fabsf(rotated_sine))
            )
            self.bins[TEXTURE_HISTOGRAM, x] = ORIENTATION_COUNT * strength + octant * (strength > 0)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def bin_colors(self, row: Int) -> cython.void:
        """Bin lightness linearly, and chroma by its square root, so that common low chroma gets the narrowest bins."""
        bins_per_lightness: Float = HISTOGRAM_BIN_COUNT / 100.0  # lightness is in [0, 100]
        center_bin: Float = HISTOGRAM_BIN_COUNT // 2
        chroma_gain: Float = 2.4  # the bins span ±60 Lab units
        knee: Float = 2  # limits the slope of the square root near gray
        for x in range(self.channels.shape[2]):
            self.bins[0, x] = clamp_to_bin(self.channels[0, row, x] * bins_per_lightness)
        for channel in range(1, min(self.channels.shape[0], TEXTURE_HISTOGRAM)):
            for x in range(self.channels.shape[2]):
                chroma: Float = self.fine[channel, row, x]
                offset: Float = chroma_gain * (sqrtf(fabsf(chroma) + knee) - sqrtf(knee))
                self.bins[channel, x] = clamp_to_bin(center_bin + copysignf(offset, chroma))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def clamp_to_bin(value: Float) -> cython.int:
    first: cython.int = 0
    last: cython.int = HISTOGRAM_BIN_COUNT - 1
    return min(max(cython.cast(cython.int, value), first), last)
