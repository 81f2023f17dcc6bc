"""Mean shift: the shared mode-seeking loop, and the moving-window and fixed-window filters for images."""

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, ceil, fabsf, floor, sqrtf

if not cython.compiled:
    from .c_types import (
        Byte1D,
        Byte2D,
        Double,
        Double2D,
        Float,
        Float1D,
        Float2D,
        Float3D,
        Int,
        Int1D,
        Int2D,
        Key,
        Key1D,
        Long1D,
    )
    from .constants import LANE_COUNT, MASKED_COLOR, MAX_CHANNEL_COUNT, MIN_BLOCK_LANE_COUNT
    from .hash_table import KeyTable, extend_bin_key
    from .vector_math import approximate_gaussian, copy_floats, find_lowest_bit, square, sum_lanes


@cython.cclass
class ModeSeeker:
    """Base class that iterates mean shift to convergence. Subclasses store the current point and the density.

    With `use_path_cache`, a trajectory that enters a feature-space bin visited by an earlier one takes its mode.
    """

    tolerance_sq: Double
    use_path_cache: cython.bint
    bin_to_mode: KeyTable
    path_keys: Key1D
    is_unconverged: Byte1D  # per mode: whether it was stored at the iteration limit
    mode_count: Int

    @cython.cfunc
    def reset(
        self, seed_count: Int, tolerance: Double, max_iterations: Int, use_path_cache: cython.bint
    ) -> cython.void:
        self.tolerance_sq, self.use_path_cache, self.mode_count = tolerance * tolerance, use_path_cache, 0
        self.bin_to_mode = KeyTable(seed_count // 2 if use_path_cache else 0)
        self.path_keys, self.is_unconverged = np.empty(max_iterations, np.uint64), np.empty(seed_count, np.uint8)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def shift_point(self) -> Double:
        """Move the current point to the mean of its window, and return the squared length of the shift."""
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def compute_bin_key(self) -> Key:
        """Return the key of the bin that contains the current point."""
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def store_mode(self, mode: Int) -> cython.void:
        """Store the current point at index `mode`."""

    @cython.final
    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def find_mode(self) -> Int:
        """Iterate from the current point, and return the index of its mode."""
        mode: Int = -1
        iteration_count: Int = 0
        is_unconverged: cython.bint = True
        while is_unconverged and iteration_count < self.path_keys.shape[0]:
            if self.use_path_cache:
                self.path_keys[iteration_count] = self.compute_bin_key()
                mode = self.bin_to_mode.get(self.path_keys[iteration_count])
                if mode >= 0:
                    break
            is_unconverged = self.shift_point() > self.tolerance_sq
            iteration_count += 1
        if mode < 0:
            mode = self.mode_count
            self.mode_count += 1
            self.is_unconverged[mode] = is_unconverged
            self.store_mode(mode)
        for iteration in range(iteration_count if self.use_path_cache else 0):
            self.bin_to_mode.setdefault(self.path_keys[iteration], mode)
        return mode


@cython.final
@cython.cclass
class MovingWindowFilter(ModeSeeker):
    """Joint spatial-range mean shift with a moving window. The current point is (x, y, color...).

    `lattice` is float32 (C, rows, columns + LANE_COUNT), with C >= 3, and contains every `stride`th pixel. Masked
    pixels and the padding columns have a color outside any window, so the inner loop has a fixed width and no bounds
    test. The window radius is `truncate` bandwidths.
    """

    lattice: Float3D
    stride: Float
    inverse_stride: Float
    radius: Float  # in lattice units
    max_color_sq: Float
    spatial_scale: Float  # 1 / bandwidth², in lattice units
    color_scale: Float
    is_gaussian: cython.bint
    point: Float1D
    extra_channel_sums: Float2D
    bins_per_pixel: Double  # bins per pixel, for the path cache
    bins_per_color_unit: Double
    modes: Float2D

    def __init__(
        self,
        lattice: Float3D,
        stride: Int,
        spatial_bandwidth: Double,
        color_bandwidth: Double,
        truncate: Double,
        is_gaussian: cython.bint,
    ) -> None:
        self.lattice, self.stride, self.inverse_stride, self.is_gaussian = lattice, stride, 1.0 / stride, is_gaussian
        self.radius, self.max_color_sq = (
            truncate * spatial_bandwidth / stride,
            (truncate * color_bandwidth) * (truncate * color_bandwidth),
        )
        self.spatial_scale, self.color_scale = (
            (stride / spatial_bandwidth) * (stride / spatial_bandwidth),
            1 / (color_bandwidth * color_bandwidth),
        )
        self.point = np.zeros(2 + lattice.shape[0], np.float32)
        self.extra_channel_sums = np.zeros((lattice.shape[0], LANE_COUNT), np.float32)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def shift_point(self) -> Double:
        """Apply one shift and return its squared length in bandwidths, or -1 if the window contains no pixel."""
        # Constant arguments specialize the loop.
        if self.lattice.shape[0] > 3:
            return self.shift_specialized(self.lattice.shape[0], self.is_gaussian)
        return self.shift_specialized(3, True) if self.is_gaussian else self.shift_specialized(3, False)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def shift_specialized(self, channel_count: Int, is_gaussian: cython.bint) -> Float:
        zero: Float = 0.0
        one: Float = 1.0
        x: Float = self.point[0] * self.inverse_stride
        y: Float = self.point[1] * self.inverse_stride
        color_0: Float = self.point[2]
        color_1: Float = self.point[3]
        color_2: Float = self.point[4]
        max_spatial_sq, max_color_sq = square(self.radius), self.max_color_sq
        spatial_scale, color_scale = self.spatial_scale, self.color_scale
        top: Int = max(cython.cast(Int, ceil(y - self.radius)), 0)
        bottom: Int = min(cython.cast(Int, floor(y + self.radius)) + 1, self.lattice.shape[1])
        left: Int = max(cython.cast(Int, ceil(x - self.radius)), 0)
        right: Int = min(cython.cast(Int, floor(x + self.radius)) + 1, self.lattice.shape[2] - LANE_COUNT)
        sum_x = cython.declare(cython.float[LANE_COUNT])
        sum_y = cython.declare(cython.float[LANE_COUNT])
        sum_0 = cython.declare(cython.float[LANE_COUNT])
        sum_1 = cython.declare(cython.float[LANE_COUNT])
        sum_2 = cython.declare(cython.float[LANE_COUNT])
        sum_weight = cython.declare(cython.float[LANE_COUNT])
        dx = cython.declare(cython.float[LANE_COUNT])
        color_sq = cython.declare(cython.float[LANE_COUNT])
        weights = cython.declare(cython.float[LANE_COUNT])
        for lane in range(LANE_COUNT):
            sum_x[lane] = sum_y[lane] = sum_0[lane] = sum_1[lane] = sum_2[lane] = sum_weight[lane] = zero
        while left < right:
            start: Float = cython.cast(Float, left)
            for lane in range(LANE_COUNT):
                dx[lane] = (start + cython.cast(Float, cython.cast(cython.int, lane))) - x
            # The rows in which these columns intersect the circular window, with a margin for rounding.
            min_dx: Float = max(dx[0], -dx[LANE_COUNT - 1], zero)
            max_dy: Float = sqrtf(max(max_spatial_sq - square(min_dx), zero)) + one
            block_top: Int = max(top, cython.cast(Int, y - max_dy))
            block_bottom: Int = min(bottom, cython.cast(Int, y + max_dy) + 1)
            for row in range(block_top, block_bottom):
                dy: Float = cython.cast(Float, row) - y
                for lane in range(LANE_COUNT):
                    delta_0: Float = self.lattice[0, row, left + lane] - color_0
                    delta_1: Float = self.lattice[1, row, left + lane] - color_1
                    delta_2: Float = self.lattice[2, row, left + lane] - color_2
                    color_sq[lane] = delta_0 * delta_0 + delta_1 * delta_1 + delta_2 * delta_2
                for channel in range(3, channel_count):
                    for lane in range(LANE_COUNT):
                        color_sq[lane] += square(self.lattice[channel, row, left + lane] - self.point[2 + channel])
                # GCC vectorizes these loops only in this form; fusing them is up to five times slower.
                if is_gaussian:
                    for lane in range(LANE_COUNT):
                        weights[lane] = approximate_gaussian(
                            (dx[lane] * dx[lane] + dy * dy) * spatial_scale + color_sq[lane] * color_scale
                        )
                else:
                    for lane in range(LANE_COUNT):
                        weights[lane] = one
                for lane in range(LANE_COUNT):
                    weight: Float = weights[lane]
                    weight = weight if dx[lane] * dx[lane] + dy * dy <= max_spatial_sq else zero
                    weight = weight if color_sq[lane] <= max_color_sq else zero
                    weights[lane] = weight
                    sum_weight[lane] += weight
                    sum_x[lane] += weight * dx[lane]
                    sum_y[lane] += weight * dy
                    sum_0[lane] += weight * (self.lattice[0, row, left + lane] - color_0)
                    sum_1[lane] += weight * (self.lattice[1, row, left + lane] - color_1)
                    sum_2[lane] += weight * (self.lattice[2, row, left + lane] - color_2)
                for channel in range(3, channel_count):
                    for lane in range(LANE_COUNT):
                        delta_0 = self.lattice[channel, row, left + lane] - self.point[2 + channel]
                        self.extra_channel_sums[channel, lane] += weights[lane] * delta_0
            left += LANE_COUNT

        weight = sum_lanes(sum_weight)
        if weight == zero:
            return -one
        inverse_weight: Float = one / weight
        x, y = sum_lanes(sum_x) * inverse_weight, sum_lanes(sum_y) * inverse_weight
        delta_0, delta_1, delta_2 = (
            sum_lanes(sum_0) * inverse_weight,
            sum_lanes(sum_1) * inverse_weight,
            sum_lanes(sum_2) * inverse_weight,
        )
        self.point[0] += x * self.stride
        self.point[1] += y * self.stride
        self.point[2], self.point[3], self.point[4] = color_0 + delta_0, color_1 + delta_1, color_2 + delta_2
        length_sq: Float = (x * x + y * y) * spatial_scale + (
            delta_0 * delta_0 + delta_1 * delta_1 + delta_2 * delta_2
        ) * color_scale
        for channel in range(3, channel_count):
            delta_0 = sum_lanes(cython.address(self.extra_channel_sums[channel, 0])) * inverse_weight
            self.point[2 + channel] += delta_0
            length_sq += delta_0 * delta_0 * color_scale
            for lane in range(LANE_COUNT):
                self.extra_channel_sums[channel, lane] = zero
        return length_sq

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def compute_bin_key(self) -> Key:
        key: Key = extend_bin_key(
            extend_bin_key(0, self.point[0] * self.bins_per_pixel), self.point[1] * self.bins_per_pixel
        )
        # The three channels that are always present have their own loop, which unrolls.
        for index in range(2, 5):
            key = extend_bin_key(key, self.point[index] * self.bins_per_color_unit)
        for index in range(5, self.point.shape[0]):
            key = extend_bin_key(key, self.point[index] * self.bins_per_color_unit)
        return key

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def store_mode(self, mode: Int) -> cython.void:
        for index in range(self.point.shape[0]):
            self.modes[mode, index] = self.point[index]

    def find_modes_inplace(
        self,
        seed_colors: Float3D,
        top: Int,
        bottom: Int,
        spatial_bin_width: Double,
        color_bin_width: Double,
        tolerance: Double,
        max_iterations: Int,
        pixel_to_mode: Int2D,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Run mean shift from the pixels in rows [top, bottom), and overwrite their entries of `pixel_to_mode`.

        `seed_colors` is float32 (C, H, W). `pixel_to_mode` is int32 (H, W); pixels where it is -1 are skipped. A bin
        width of 0 disables the path cache. Returns the modes, float32 (M, 2 + C), and whether each is unconverged, bool
        (M,).
        """
        width: Int = pixel_to_mode.shape[1]
        self.reset((bottom - top) * width, tolerance, max_iterations, spatial_bin_width > 0)
        self.modes = np.empty(((bottom - top) * width, self.point.shape[0]), np.float32)
        if self.use_path_cache:
            self.bins_per_pixel, self.bins_per_color_unit = 1 / spatial_bin_width, 1 / color_bin_width
        with cython.nogil:
            for row in range(top, bottom):
                for column in range(width):
                    if pixel_to_mode[row, column] >= 0:
                        self.point[0], self.point[1] = column, row
                        for channel in range(seed_colors.shape[0]):
                            self.point[2 + channel] = seed_colors[channel, row, column]
                        pixel_to_mode[row, column] = self.find_mode()
        return np.array(self.modes[: self.mode_count]), np.array(self.is_unconverged[: self.mode_count], bool)

    def converge_points_inplace(
        self, points: Float2D, bounds: Float1D, tolerance: Double, max_iterations: Int
    ) -> np.ndarray:
        """Iterate each of `points`, float32 (N, 2 + C), and return whether it converged, bool (N,).

        A converged point is one whose next shift is at most `tolerance` bandwidths; that shift is not applied. A point
        also stops when it leaves `bounds`, which is (min x, min y, max x, max y). The stride must be 1.
        """
        is_converged: Byte1D = np.zeros(points.shape[0], np.uint8)
        with cython.nogil:
            for index in range(points.shape[0]):
                for axis in range(points.shape[1]):
                    self.point[axis] = points[index, axis]
                for _ in range(max_iterations):
                    length_sq: Double = self.shift_point()
                    if length_sq < 0:
                        self.move_to_nearest_pixel()
                    elif length_sq <= tolerance * tolerance:
                        is_converged[index] = True
                        break
                    for axis in range(points.shape[1]):
                        points[index, axis] = self.point[axis]
                    if not (bounds[0] <= self.point[0] <= bounds[2] and bounds[1] <= self.point[1] <= bounds[3]):
                        break
        return np.asarray(is_converged).view(bool)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def move_to_nearest_pixel(self) -> cython.void:
        """Move the current point to the pixel around its spatial window that is nearest in position and color."""
        x: Float = self.point[0]
        y: Float = self.point[1]
        top: Int = max(cython.cast(Int, floor(y - self.radius)), 0)
        bottom: Int = min(cython.cast(Int, ceil(y + self.radius)) + 1, self.lattice.shape[1])
        left: Int = max(cython.cast(Int, floor(x - self.radius)), 0)
        right: Int = min(cython.cast(Int, ceil(x + self.radius)) + 1, self.lattice.shape[2] - LANE_COUNT)
        min_distance_sq: Double = INFINITY
        nearest_row: Int = -1
        nearest_column: Int = -1
        for row in range(top, bottom):
            for column in range(left, right):
                distance_sq: Double = (square(column - x) + square(row - y)) * self.spatial_scale
                for channel in range(self.lattice.shape[0]):
                    delta: Float = self.lattice[channel, row, column] - self.point[2 + channel]
                    distance_sq += square(delta) * self.color_scale
                if distance_sq < min_distance_sq and self.lattice[0, row, column] < MASKED_COLOR / 2:
                    min_distance_sq, nearest_row, nearest_column = distance_sq, row, column
        if nearest_row >= 0:
            self.point[0], self.point[1] = nearest_column, nearest_row
            for channel in range(self.lattice.shape[0]):
                self.point[2 + channel] = self.lattice[channel, nearest_row, nearest_column]


def find_central_modes(
    labels: Int2D, label_to_output: Int1D, output_count: Int, pixel_to_mode: Int2D, modes: Float2D, scales: Float1D
) -> np.ndarray:
    """For each selected label, find the mode that is nearest to the mean of its pixels' modes.

    `labels` and `pixel_to_mode` are int32 (H, W). `label_to_output` is int32 (labels,), with -1 for unselected labels.
    `modes` is float32 (M, D), and `scales`, float32 (D,), is the unit of each axis. Returns mode indices, int32
    (output_count,).
    """
    sums: Double2D = np.zeros((output_count, modes.shape[1] + 1))
    min_distances_sq: Float1D = np.full(output_count, np.inf, np.float32)
    central_modes: Int1D = np.zeros(output_count, np.int32)
    with cython.nogil:
        for pass_index in range(2):
            for row in range(labels.shape[0]):
                for column in range(labels.shape[1]):
                    output: Int = label_to_output[labels[row, column]] if labels[row, column] >= 0 else -1
                    mode = pixel_to_mode[row, column]
                    if output < 0 or (pass_index and column and mode == pixel_to_mode[row, column - 1]):
                        continue
                    if pass_index == 0:
                        sums[output, 0] += 1
                        for axis in range(modes.shape[1]):
                            sums[output, 1 + axis] += modes[mode, axis]
                        continue
                    distance_sq: Float = 0
                    for axis in range(modes.shape[1]):
                        distance_sq += square(
                            (modes[mode, axis] - sums[output, 1 + axis] / sums[output, 0]) / scales[axis]
                        )
                    if distance_sq < min_distances_sq[output]:
                        min_distances_sq[output], central_modes[output] = distance_sq, mode
    return np.asarray(central_modes)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def find_lanes_above(values: cython.p_float, threshold: Float) -> cython.uint:
    """Return a bit mask of the LANE_COUNT `values` that exceed `threshold`."""
    lane_bits: cython.uint = 0
    lane: cython.uint
    for lane in range(LANE_COUNT):
        lane_bits |= cython.cast(cython.uint, values[lane] > threshold) << lane
    return lane_bits


# The state of LANE_COUNT pixels that are iterated together. `colors` is indexed by (channel, lane).
PixelLanes = cython.struct(
    colors=cython.float[MAX_CHANNEL_COUNT * LANE_COUNT],
    is_active=cython.float[LANE_COUNT],  # 1, or 0 for a lane that keeps its color
    shifts_sq=cython.float[LANE_COUNT],  # the squared length of the last shift
)


@cython.final
@cython.cclass
class FixedWindowFilter:
    """Mean shift in color with a fixed spatial window, vectorized over LANE_COUNT pixels.

    `padded` is float32 (C, rows, columns), with C <= `MAX_CHANNEL_COUNT`. Its margin, LANE_COUNT further columns and
    masked pixels have a color outside any window. `offsets`, int32 (S, 2), are the (dy, dx) from an image pixel to its
    samples in `padded`; the last sample is the pixel itself. `spatial_weights` is float32 (S,). The filtered colors
    are written to `out`, float32 (C, H, W).

    The samples are summed in groups, which `group_bounds`, int64 (G + 1,), delimits. If the first two groups are mirror
    images of each other and the rest are on the axis, mirroring the image mirrors the result, including its rounding.

    A pixel stops when its last shift is within `tolerance`, after `min_iterations` to `max_iterations`. Adjacent pixels
    are iterated as a block while at least `MIN_BLOCK_LANE_COUNT` of them move. Each remaining pixel then takes a lane
    of the queue, with a copy of its samples. The arithmetic is the same in both.
    """

    padded: Float2D  # (C, padded pixels), row-major
    stride: Int
    offsets: Long1D
    group_bounds: Long1D
    spatial_weights: Float1D
    inverse_radius_sq: Float
    is_gaussian: cython.bint
    tolerance_sq: Float
    min_iterations: Int
    max_iterations: Int
    out: Float3D
    unconverged_count: Int

    queue: PixelLanes
    queue_samples: Float2D  # (C, S * LANE_COUNT), indexed by (channel, sample, lane)
    queue_offsets: Long1D
    queue_rows: Long1D
    queue_columns: Long1D
    queue_iteration_counts: Long1D
    free_lanes: Long1D  # a stack
    free_lane_count: Int

    def __init__(
        self,
        padded: Float3D,
        offsets: Int2D,
        group_bounds: Long1D,
        spatial_weights: Float1D,
        color_radius: Float,
        is_gaussian: cython.bint,
        tolerance: Float,
        min_iterations: Int,
        max_iterations: Int,
        out: Float3D,
    ) -> None:
        self.padded, self.stride = np.asarray(padded).reshape(padded.shape[0], -1), padded.shape[2]
        self.offsets, self.spatial_weights = np.dot(offsets, np.array([self.stride, 1], np.int64)), spatial_weights
        self.inverse_radius_sq, self.is_gaussian = 1 / square(color_radius), is_gaussian
        self.tolerance_sq, self.min_iterations, self.max_iterations = square(tolerance), min_iterations, max_iterations
        self.group_bounds = group_bounds
        self.out = out
        self.queue_samples = np.zeros((padded.shape[0], offsets.shape[0] * LANE_COUNT), np.float32)
        self.queue_offsets = np.arange(offsets.shape[0], dtype=np.int64) * LANE_COUNT
        self.queue_rows, self.queue_columns, self.queue_iteration_counts = np.zeros((3, LANE_COUNT), np.int64)
        self.free_lanes, self.free_lane_count = np.arange(LANE_COUNT, dtype=np.int64), LANE_COUNT

    def filter_rows(self, top: Int, bottom: Int, is_skipped: Byte2D) -> int:
        """Filter rows [top, bottom), and return the number of pixels that are unconverged after `max_iterations`.

        `is_skipped`, uint8 (H, W + LANE_COUNT), marks the pixels that keep their color, and the padding.
        """
        self.unconverged_count = 0
        with cython.nogil:
            for row in range(top, bottom):
                for block in range((self.out.shape[2] + LANE_COUNT - 1) // LANE_COUNT):
                    self.filter_block(row, LANE_COUNT * block, is_skipped)
            while self.free_lane_count < LANE_COUNT:
                self.shift_queue()
        return self.unconverged_count

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def filter_block(self, row: Int, left: Int, is_skipped: Byte2D) -> cython.void:
        """Iterate LANE_COUNT pixels from (row, left), and enqueue the few that remain unconverged."""
        block = cython.declare(PixelLanes)
        tolerance_sq: Float = self.tolerance_sq
        pixel: Int = row * self.stride + left
        center: Int = pixel + self.offsets[self.offsets.shape[0] - 1]
        pixel_count: Int = min(LANE_COUNT, self.out.shape[2] - left)
        active_count: cython.int = 0
        for lane in range(LANE_COUNT):
            block.is_active[lane] = is_skipped[row, left + lane] == 0
            active_count += is_skipped[row, left + lane] == 0
        for channel in range(self.padded.shape[0]):
            for lane in range(LANE_COUNT):
                block.colors[LANE_COUNT * channel + lane] = self.padded[channel, center + lane]
        iteration_count: Int = 0
        min_active_count: cython.int = 1
        while active_count >= min_active_count and iteration_count < self.max_iterations:
            self.shift_lanes(
                cython.address(block),
                cython.address(self.padded[0, 0]) + pixel,
                self.padded.shape[1],
                cython.address(self.offsets[0]),
            )
            iteration_count += 1
            if iteration_count >= self.min_iterations:
                min_active_count = MIN_BLOCK_LANE_COUNT
                active_count = 0
                for lane in range(LANE_COUNT):
                    block.is_active[lane] = block.shifts_sq[lane] > tolerance_sq
                    active_count += block.shifts_sq[lane] > tolerance_sq
        for channel in range(self.padded.shape[0]):
            copy_floats(
                cython.address(block.colors[LANE_COUNT * channel]),
                cython.address(self.out[channel, row, left]),
                pixel_count,
                LANE_COUNT,
            )
        if iteration_count == self.max_iterations:
            self.unconverged_count += active_count
        elif active_count:
            lane_bits: cython.uint = find_lanes_above(block.shifts_sq, tolerance_sq)
            while lane_bits:
                self.enqueue_pixel(row, left + find_lowest_bit(lane_bits), iteration_count)
                lane_bits &= lane_bits - 1

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def enqueue_pixel(self, row: Int, column: Int, iteration_count: Int) -> cython.void:
        """Copy the pixel's samples and its color in `out` to a free lane. A full queue is iterated first."""
        while self.free_lane_count == 0:
            self.shift_queue()
        self.free_lane_count -= 1
        lane: Int = self.free_lanes[self.free_lane_count]
        self.queue.is_active[lane] = 1
        self.queue_rows[lane], self.queue_columns[lane] = row, column
        self.queue_iteration_counts[lane] = iteration_count
        pixel: Int = row * self.stride + column
        for channel in range(self.padded.shape[0]):
            self.queue.colors[LANE_COUNT * channel + lane] = self.out[channel, row, column]
            for sample in range(self.offsets.shape[0]):
                self.queue_samples[channel, LANE_COUNT * sample + lane] = self.padded[
                    channel, pixel + self.offsets[sample]
                ]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def shift_queue(self) -> cython.void:
        """Apply one iteration to the queue. Write each pixel that is finished to `out`, and free its lane."""
        self.shift_lanes(
            cython.address(self.queue),
            cython.address(self.queue_samples[0, 0]),
            self.queue_samples.shape[1],
            cython.address(self.queue_offsets[0]),
        )
        # Bit masks avoid an unpredictable branch for each lane.
        unconverged_bits: cython.uint = find_lanes_above(self.queue.shifts_sq, self.tolerance_sq)
        finished_bits: cython.uint = ~unconverged_bits
        for lane in range(LANE_COUNT):
            self.queue_iteration_counts[lane] += 1
            finished_bits |= cython.cast(cython.uint, self.queue_iteration_counts[lane] >= self.max_iterations) << lane
        finished_bits &= find_lanes_above(self.queue.is_active, 0)
        while finished_bits:
            lane = find_lowest_bit(finished_bits)
            finished_bits &= finished_bits - 1
            row, column = self.queue_rows[lane], self.queue_columns[lane]
            for channel in range(self.padded.shape[0]):
                self.out[channel, row, column] = self.queue.colors[LANE_COUNT * channel + lane]
            self.unconverged_count += unconverged_bits >> lane & 1
            self.queue.is_active[lane] = 0
            self.free_lanes[self.free_lane_count] = lane
            self.free_lane_count += 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def shift_lanes(
        self,
        lanes: cython.pointer[PixelLanes],
        samples: cython.p_float,
        channel_stride: Int,
        offsets: cython.p_longlong,
    ) -> cython.void:
        """Apply one iteration. A lane's sample is `samples[channel * channel_stride + offsets[sample] + lane]`."""
        # A constant channel count lets the compiler keep the state in registers.
        if self.padded.shape[0] == 1:
            self.shift_specialized(1, lanes, samples, channel_stride, offsets)
        elif self.padded.shape[0] == 3:
            self.shift_specialized(3, lanes, samples, channel_stride, offsets)
        else:
            self.shift_specialized(self.padded.shape[0], lanes, samples, channel_stride, offsets)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def shift_specialized(
        self,
        channel_count: Int,
        lanes: cython.pointer[PixelLanes],
        samples: cython.p_float,
        channel_stride: Int,
        offsets: cython.p_longlong,
    ) -> cython.void:
        weighted_totals = cython.declare(cython.float[MAX_CHANNEL_COUNT * LANE_COUNT])  # indexed by (channel, lane)
        weighted_sums = cython.declare(cython.float[MAX_CHANNEL_COUNT * LANE_COUNT])  # of one group of samples
        differences = cython.declare(cython.float[MAX_CHANNEL_COUNT * LANE_COUNT])
        weight_totals = cython.declare(cython.float[LANE_COUNT])
        weight_sums = cython.declare(cython.float[LANE_COUNT])
        normalizers = cython.declare(cython.float[LANE_COUNT])
        weights = cython.declare(cython.float[LANE_COUNT])
        lengths_sq = cython.declare(cython.float[LANE_COUNT])
        zero: Float = 0
        one: Float = 1
        negative_zero: Float = -0.0  # GCC would clear an array to +0 with a slow string instruction
        epsilon: Float = 1e-20
        inverse_radius_sq: Float = self.inverse_radius_sq
        half: Float = 0.5
        for lane in range(LANE_COUNT):
            weight_totals[lane] = zero
        for index in range(LANE_COUNT * channel_count):
            weighted_totals[index] = negative_zero
        for group in range(self.group_bounds.shape[0] - 1):
            for lane in range(LANE_COUNT):
                weight_sums[lane] = epsilon
            for index in range(LANE_COUNT * channel_count):
                weighted_sums[index] = negative_zero
            for sample in range(self.group_bounds[group], self.group_bounds[group + 1]):
                sample_index: Int = offsets[sample]
                spatial_weight: Float = self.spatial_weights[sample]
                for lane in range(LANE_COUNT):
                    differences[lane] = samples[sample_index + lane] - lanes.colors[lane]
                    lengths_sq[lane] = square(differences[lane])
                for channel in range(1, channel_count):
                    for lane in range(LANE_COUNT):
                        differences[LANE_COUNT * channel + lane] = (
                            samples[channel * channel_stride + sample_index + lane]
                            - lanes.colors[LANE_COUNT * channel + lane]
                        )
                        lengths_sq[lane] += square(differences[LANE_COUNT * channel + lane])
                if self.is_gaussian:
                    # (1 - d²)⁴ approximates a Gaussian truncated at 3 sigma. x + |x| clamps without a branch.
                    for lane in range(LANE_COUNT):
                        half_profile: Float = half - lengths_sq[lane] * (half * inverse_radius_sq)
                        weights[lane] = spatial_weight * square(square(half_profile + fabsf(half_profile)))
                else:
                    for lane in range(LANE_COUNT):
                        weights[lane] = spatial_weight if lengths_sq[lane] * inverse_radius_sq < one else zero
                for lane in range(LANE_COUNT):
                    weight_sums[lane] += weights[lane]
                for channel in range(channel_count):
                    for lane in range(LANE_COUNT):
                        weighted_sums[LANE_COUNT * channel + lane] += (
                            weights[lane] * differences[LANE_COUNT * channel + lane]
                        )
            for lane in range(LANE_COUNT):
                weight_totals[lane] += weight_sums[lane]
            for index in range(LANE_COUNT * channel_count):
                weighted_totals[index] += weighted_sums[index]
        for lane in range(LANE_COUNT):
            lanes.shifts_sq[lane] = zero
            normalizers[lane] = lanes.is_active[lane] / weight_totals[lane]
        for channel in range(channel_count):
            for lane in range(LANE_COUNT):
                shift: Float = weighted_totals[LANE_COUNT * channel + lane] * normalizers[lane]
                lanes.colors[LANE_COUNT * channel + lane] += shift
                lanes.shifts_sq[lane] += square(shift)
