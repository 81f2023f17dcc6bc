"""Refinement of region boundaries by a per-pixel vote.

`labels`, int32 (H, W), contains superpixels, and `label_to_region`, int32 (superpixels,), gives their regions. Only
boundaries between regions move.
"""

import cython
import numpy as np
from cython.cimports.libc.math import logf

if not cython.compiled:
    from .c_types import CoarseImage, Float, Float1D, Float2D, Int, Int1D, Int2D, IntegerImage, Long1D
    from .constants import LANE_COUNT, NEIGHBOR_COUNT, NEIGHBORHOOD_SIZE
    from .labels import allocate_run_starts, find_runs
    from .vector_math import allocate_aligned_floats, square, sum_lanes


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def get_region_at(labels: Int2D, label_to_region: Int1D, row: Int, column: Int) -> cython.int:
    """Return the region of a pixel, or -1 if it is masked or out of bounds."""
    if 0 <= row < labels.shape[0] and 0 <= column < labels.shape[1] and labels[row, column] >= 0:
        return label_to_region[labels[row, column]]
    return -1


def find_boundary_pixels(labels: Int2D, label_to_region: Int1D, top: Int, bottom: Int) -> np.ndarray:
    """Return (row, column), int32 (N, 2), of the pixels in rows [top, bottom) with a 4-neighbor in another region."""
    width: Int = labels.shape[1]
    coordinates: Int2D = np.empty(((bottom - top) * width + 1, 2), np.int32)
    row_buffer: Int2D = np.empty(
        (3, width + 2 + LANE_COUNT), np.int32
    )  # ring buffer of three rows of regions, with replicated ends
    run_starts: Int1D = allocate_run_starts(labels)
    changes = cython.declare(cython.int[LANE_COUNT])
    count: Int = 0
    with cython.nogil:
        for row in range(top - 2, bottom):
            above, current, below = (row + 2) % 3, (row + 3) % 3, (row + 4) % 3
            source_row: Int = min(max(row + 1, 0), labels.shape[0] - 1)
            for run in range(find_runs(labels, source_row, run_starts)):
                region = get_region_at(labels, label_to_region, source_row, run_starts[run])
                for block in range(
                    run_starts[run], run_starts[run + 1], LANE_COUNT
                ):  # the next run overwrites the excess
                    for lane in range(LANE_COUNT):
                        row_buffer[below, 1 + block + lane] = region
            row_buffer[below, 0], row_buffer[below, width + 1] = row_buffer[below, 1], row_buffer[below, width]
            for left in range(0, width if row >= top else 0, LANE_COUNT):
                has_change: cython.int = 0
                for lane in range(LANE_COUNT):
                    x = 1 + left + lane
                    region = row_buffer[current, x]
                    vertical = (row_buffer[above, x] ^ region) | (row_buffer[below, x] ^ region)
                    changes[lane] = (
                        vertical | (row_buffer[current, x - 1] ^ region) | (row_buffer[current, x + 1] ^ region)
                    )
                    has_change |= changes[lane]
                for lane in range(min(LANE_COUNT, width - left) if has_change else 0):
                    coordinates[count, 0], coordinates[count, 1] = row, left + lane
                    count += changes[lane] != 0
    return np.array(coordinates[:count])


@cython.final
@cython.cclass
class BoundaryVote:
    """Scores the regions that meet at one pixel of `labels`. Each thread needs its own instance.

    A region's score is a spatial prior, the log of its weight in a window, minus the squared distance to its mean color
    in the window divided by the pooled variance. Color thus dominates between flat regions, and the prior in texture.
    """

    labels: Int2D
    label_to_region: Int1D
    offsets: Int2D  # (dy, dx) of the samples; their count is a multiple of LANE_COUNT
    flat_offsets: Long1D  # the same as row-major offsets
    radius: Int  # maximum absolute offset
    weights: Float1D  # spatial weight of each sample
    log_weight_gradients: Float2D  # gradient (x, y) of the log weights
    prior_weight: Float  # weight of the spatial prior relative to color
    sample_to_region: Int1D  # region of each sample
    differences: Float2D  # sample color minus center color, by channel; the last row is the squared norm
    candidates: Int1D  # regions in the 3 x 3 neighborhood, the center's first
    candidate_count: Int
    means: Float2D  # mean color difference of each candidate
    priors: Float2D  # per candidate: the log prior and its gradient (x, y)
    variance: Float
    masked_weights: Float1D  # `weights`, zeroed outside the current candidate

    def __init__(
        self,
        labels: Int2D,
        label_to_region: Int1D,
        channel_count: Int,
        offsets: Int2D,
        window: Float2D,
        prior_weight: Float,
    ):
        """`offsets` is int32 (S, 2). `window` is float32 (3, S): the weights and the (x, y) gradient of their log."""
        self.labels, self.label_to_region, self.offsets, self.prior_weight = (
            labels,
            label_to_region,
            offsets,
            prior_weight,
        )
        self.weights, self.log_weight_gradients = window[0], window[1:]
        self.flat_offsets = np.dot(offsets, np.array([labels.shape[1], 1], np.int64))
        self.radius = int(np.abs(offsets).max())
        self.sample_to_region = allocate_aligned_floats(offsets.shape[0]).view(np.int32)
        self.differences = allocate_aligned_floats((channel_count + 1) * offsets.shape[0]).reshape(
            channel_count + 1, -1
        )
        self.masked_weights = allocate_aligned_floats(offsets.shape[0])
        self.candidates = np.empty(NEIGHBORHOOD_SIZE + 1, np.int32)
        self.means = np.empty((NEIGHBORHOOD_SIZE, channel_count), np.float32)
        self.priors = np.empty((NEIGHBORHOOD_SIZE, 3), np.float32)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def find_candidates(self, row: Int, column: Int) -> cython.bint:
        """Collect the regions in the 3 x 3 neighborhood. Return whether the pixel is unmasked and there are several."""
        own_region: cython.int = get_region_at(self.labels, self.label_to_region, row, column)
        self.candidates[0] = own_region
        self.candidate_count = 1
        for y in range(row - 1, row + 2):
            for x in range(column - 1, column + 2):
                region = get_region_at(self.labels, self.label_to_region, y, x)
                if region == own_region:
                    continue
                self.candidates[self.candidate_count] = region
                match: Int = 0
                while self.candidates[match] != region:
                    match += 1
                self.candidate_count += match == self.candidate_count and region >= 0
        return self.candidate_count > 1 and self.candidates[0] >= 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def fit_candidates(self, with_gradients: cython.bint) -> cython.void:
        """Compute the prior and mean color of each candidate, and the pooled variance, from the sampled window."""
        channel_count: Int = self.means.shape[1]
        weight_sums = cython.declare(cython.float[LANE_COUNT])
        squares = cython.declare(cython.float[LANE_COUNT])
        block_weights = cython.declare(cython.float[LANE_COUNT])
        scatter: Float = 0
        total_weight: Float = 0
        for lane in range(LANE_COUNT):
            squares[lane] = 0
        for candidate in range(self.candidate_count):
            region = self.candidates[candidate]
            for lane in range(LANE_COUNT):
                weight_sums[lane] = 0
            for block in range(0, self.sample_to_region.shape[0], LANE_COUNT):
                for lane in range(LANE_COUNT):
                    # Multiply instead of selecting: GCC 12 miscompiles the masked loads of a select for AVX2.
                    weight: Float = (
                        cython.cast(Float, self.sample_to_region[block + lane] == region) * self.weights[block + lane]
                    )
                    block_weights[lane] = weight
                    weight_sums[lane] += weight
                    squares[lane] += weight * self.differences[channel_count, block + lane]
                for lane in range(LANE_COUNT):
                    self.masked_weights[block + lane] = block_weights[lane]
            weight_sum: Float = sum_lanes(weight_sums)
            inverse_weight_sum: Float = 1 / weight_sum
            total_weight += weight_sum
            self.priors[candidate, 0] = self.prior_weight * logf(weight_sum)
            for axis in range(2):
                gradient: Float = (
                    self.compute_weighted_sum(cython.address(self.log_weight_gradients[axis, 0]))
                    if with_gradients
                    else 0
                )
                self.priors[candidate, 1 + axis] = self.prior_weight * gradient * inverse_weight_sum
            for channel in range(channel_count):
                self.means[candidate, channel] = (
                    self.compute_weighted_sum(cython.address(self.differences[channel, 0])) * inverse_weight_sum
                )
                scatter -= square(self.means[candidate, channel]) * weight_sum
        self.variance = max(scatter + sum_lanes(squares), 0) / total_weight

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def compute_weighted_sum(self, values: cython.p_float) -> Float:
        lanes = cython.declare(cython.float[LANE_COUNT])
        for lane in range(LANE_COUNT):
            lanes[lane] = self.masked_weights[lane] * values[lane]
        for block in range(LANE_COUNT, self.sample_to_region.shape[0], LANE_COUNT):
            for lane in range(LANE_COUNT):
                lanes[lane] += self.masked_weights[block + lane] * values[block + lane]
        return sum_lanes(lanes)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def select_candidate(
        self, difference: cython.p_float, channel_count: Int, dx: Float, dy: Float, inverse_variance: Float
    ) -> Int:
        """Return the best candidate for a pixel at color offset `difference` and position (dx, dy) from the center."""
        best: Int = 0
        best_score: Float = 0
        for candidate in range(self.candidate_count):
            distance_sq: Float = 0
            for channel in range(channel_count):
                distance_sq += square(difference[channel] - self.means[candidate, channel])
            prior: Float = self.priors[candidate, 0] + self.priors[candidate, 1] * dx + self.priors[candidate, 2] * dy
            score: Float = prior - distance_sq * inverse_variance
            if candidate == 0 or score > best_score:
                best, best_score = candidate, score
        return best


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def sample_interior_window(
    vote: BoundaryVote, coarse_image: CoarseImage, row: Int, column: Int, channel_count: Int
) -> cython.void:
    """Sample a window that lies entirely inside the image."""
    labels, intensities = cython.address(vote.labels[row, column]), cython.address(coarse_image[row, column, 0])
    label_to_region, sample_to_region = (
        cython.address(vote.label_to_region[0]),
        cython.address(vote.sample_to_region[0]),
    )
    for sample in range(vote.sample_to_region.shape[0]):
        offset: Int = vote.flat_offsets[sample]
        sample_to_region[sample] = label_to_region[labels[offset]] if labels[offset] >= 0 else -1
        for channel in range(channel_count):
            vote.differences[channel, sample] = intensities[channel_count * offset + channel]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def sample_window(vote: BoundaryVote, coarse_image: CoarseImage, row: Int, column: Int) -> cython.void:
    """Fill the sample regions and color differences of `vote`. Coordinates are clamped to the image."""
    channel_count, sample_count = coarse_image.shape[2], vote.sample_to_region.shape[0]
    radius: Int = vote.radius
    is_interior: cython.bint = (
        radius <= row < coarse_image.shape[0] - radius and radius <= column < coarse_image.shape[1] - radius
    )
    if is_interior and channel_count == 3:  # a constant channel count unrolls
        sample_interior_window(vote, coarse_image, row, column, 3)
    elif is_interior and channel_count == 1:
        sample_interior_window(vote, coarse_image, row, column, 1)
    else:
        for sample in range(sample_count):
            y = min(max(row + vote.offsets[sample, 0], 0), coarse_image.shape[0] - 1)
            x = min(max(column + vote.offsets[sample, 1], 0), coarse_image.shape[1] - 1)
            label = vote.labels[y, x]
            vote.sample_to_region[sample] = vote.label_to_region[label] if label >= 0 else -1
            for channel in range(channel_count):
                vote.differences[channel, sample] = coarse_image[y, x, channel]
    lengths_sq = cython.declare(cython.float[LANE_COUNT])
    for block in range(0, sample_count, LANE_COUNT):
        for lane in range(LANE_COUNT):
            lengths_sq[lane] = 0
        for channel in range(channel_count):
            center: Float = coarse_image[row, column, channel]
            differences = cython.address(vote.differences[channel, block])
            for lane in range(LANE_COUNT):
                differences[lane] -= center
                lengths_sq[lane] += square(differences[lane])
        for lane in range(LANE_COUNT):
            vote.differences[channel_count, block + lane] = lengths_sq[lane]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def estimate_noise_variance(image: IntegerImage, top: Int, bottom: Int, left: Int, right: Int) -> Float:
    """Estimate the noise variance in a box. The smaller of the two horizontal differences is insensitive to edges."""
    total: Float = 0
    for row in range(top, bottom):
        for column in range(max(left, 1), min(right, image.shape[1] - 1)):
            left_sq: Float = 0
            right_sq: Float = 0
            for channel in range(image.shape[2]):
                value: Float = image[row, column, channel]
                left_sq += square(value - image[row, column - 1, channel])
                right_sq += square(value - image[row, column + 1, channel])
            total += min(left_sq, right_sq)
    return total / ((bottom - top) * (right - left))


def propose_moves(
    vote: BoundaryVote,
    coordinates: Int2D,
    coarse_image: CoarseImage,
    image: IntegerImage,
    factor: Int,
    gain: Float,
    min_variance: Float,
) -> np.ndarray:
    """Return (row, column, region), int32 (M, 3), of the pixels for which a neighboring region wins the vote.

    `image` is uint8 or uint16 (H, W, C). `coarse_image`, also uint8 or uint16, and the labels of `vote` are downsampled
    by `factor`. `coordinates`, int32 (N, 2), are the coarse pixels to examine. `gain` converts intensities of `image`
    to those of `coarse_image`.
    """
    moves: Int2D = np.empty((coordinates.shape[0] * factor * factor, 3), np.int32)
    difference: Float1D = np.empty(image.shape[2], np.float32)
    center_offset: Float = 0.5 * (factor - 1)
    inverse_factor: Float = 1.0 / factor
    count: Int = 0
    with cython.nogil:
        for index in range(coordinates.shape[0]):
            row, column = coordinates[index, 0], coordinates[index, 1]
            if not vote.find_candidates(row, column):
                continue
            sample_window(vote, coarse_image, row, column)
            vote.fit_candidates(factor > 1)
            top, bottom = row * factor, min(row * factor + factor, image.shape[0])
            left, right = column * factor, min(column * factor + factor, image.shape[1])
            variance: Float = vote.variance + min_variance
            if factor > 1:
                variance += square(gain) * estimate_noise_variance(image, top, bottom, left, right)
            inverse_variance: Float = 1 / variance
            for y in range(top, bottom):
                for x in range(left, right):
                    for channel in range(image.shape[2]):
                        difference[channel] = gain * image[y, x, channel] - coarse_image[row, column, channel]
                    dx: Float = (x - left - center_offset) * inverse_factor
                    dy: Float = (y - top - center_offset) * inverse_factor
                    # A constant channel count unrolls.
                    if image.shape[2] == 1:
                        best = vote.select_candidate(cython.address(difference[0]), 1, dx, dy, inverse_variance)
                    elif image.shape[2] == 3:
                        best = vote.select_candidate(cython.address(difference[0]), 3, dx, dy, inverse_variance)
                    else:
                        best = vote.select_candidate(
                            cython.address(difference[0]), image.shape[2], dx, dy, inverse_variance
                        )
                    moves[count, 0], moves[count, 1], moves[count, 2] = y, x, vote.candidates[best]
                    count += best > 0
    return np.array(moves[:count])


# The 8-neighborhood, clockwise from the right. Even indices are the 4-neighbors.
NEIGHBOR_DY = cython.declare(cython.int[NEIGHBOR_COUNT], [0, 1, 1, 1, 0, -1, -1, -1])
NEIGHBOR_DX = cython.declare(cython.int[NEIGHBOR_COUNT], [1, 1, 0, -1, -1, -1, 0, 1])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def find_target_superpixel(labels: Int2D, label_to_region: Int1D, row: Int, column: Int, target_region: Int) -> Int:
    """Return a 4-adjacent superpixel in `target_region`, or -1 if there is none or the move would split a region."""
    own_region = get_region_at(labels, label_to_region, row, column)
    ring = cython.declare(cython.int[NEIGHBOR_COUNT])
    for index in range(NEIGHBOR_COUNT):
        ring[index] = get_region_at(labels, label_to_region, row + NEIGHBOR_DY[index], column + NEIGHBOR_DX[index])
    superpixel: Int = -1
    arc_count: Int = 0  # Yokoi's connectivity number
    for index in range(0, NEIGHBOR_COUNT, 2):
        if ring[index] == target_region:
            superpixel = labels[row + NEIGHBOR_DY[index], column + NEIGHBOR_DX[index]]
        arc_count += ring[index] != own_region and (
            ring[index + 1] == own_region or ring[(index + 2) % NEIGHBOR_COUNT] == own_region
        )
    return superpixel if arc_count == 1 else -1


def apply_moves_inplace(
    labels: Int2D, label_to_region: Int1D, moves: Int2D, areas: Long1D, min_areas: Long1D
) -> np.ndarray:
    """Apply the moves that keep every region connected and no smaller than its entry of `min_areas`.

    `moves` is int32 (M, 3), from `propose_moves`; `areas` and `min_areas` are int64 (regions,). Overwrites `labels`,
    `areas` and `moves`. Returns (row, column), int32 (N, 2), of the new boundary pixels, with duplicates.
    """
    exposed: Int2D = np.empty((4 * moves.shape[0] + 1, 2), np.int32)
    count: Int = 0
    pending_count: Int = moves.shape[0]
    attempted_count: Int = 0
    with cython.nogil:
        while pending_count != attempted_count:
            attempted_count, pending_count = pending_count, 0
            for move in range(attempted_count):
                row, column, target_region = moves[move, 0], moves[move, 1], moves[move, 2]
                own_region = get_region_at(labels, label_to_region, row, column)
                can_shrink: cython.bint = own_region >= 0 and areas[own_region] > min_areas[own_region]
                superpixel = (
                    find_target_superpixel(labels, label_to_region, row, column, target_region) if can_shrink else -1
                )
                if superpixel < 0:
                    moves[pending_count, 0], moves[pending_count, 1], moves[pending_count, 2] = (
                        row,
                        column,
                        target_region,
                    )
                    pending_count += 1
                    continue
                labels[row, column] = superpixel
                areas[own_region] -= 1
                areas[target_region] += 1
                for index in range(0, NEIGHBOR_COUNT, 2):
                    y, x = row + NEIGHBOR_DY[index], column + NEIGHBOR_DX[index]
                    exposed[count, 0], exposed[count, 1] = y, x
                    count += get_region_at(labels, label_to_region, y, x) == own_region
            # A move can enable its predecessor, so reverse the order for the next pass.
            for move in range(pending_count // 2):
                last = pending_count - 1 - move
                for field in range(3):
                    moves[move, field], moves[last, field] = moves[last, field], moves[move, field]
    return np.array(exposed[:count])
