"""Mean shift filtering in the joint spatial-range domain (Comaniciu and Meer, 2002).

`find_pixel_modes` moves the window in position and color. With an approximate `Precision`, it differs from the paper
in three ways: a trajectory that enters a small bin of feature space visited by an earlier one adopts that one's mode;
the convergence tolerance is larger; and a very wide window samples the pixels on a lattice.

`filter_fixed_window` is the fast default. It shifts only the color, with a fixed, sparsely sampled spatial window.
Each pixel iterates independently until it converges, so the result does not depend on the processing order.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from segtool import _kernels
from segtool.cluster.mean_shift import KERNEL_TRUNCATE, SIGMAS_PER_BANDWIDTH
from segtool.hierarchy.superpixels import MergeThresholds, PixelGroups
from segtool.image.labels import LabelMap, create_empty_labels
from segtool.parallel import map_chunks
from segtool.records import record

MAX_PIXEL_ITERATIONS = 100
MODE_TOLERANCE = 0.5  # the maximum color distance, in sigmas, between adjacent filtered pixels of one mode
_MAX_LATTICE_RADIUS = 16  # the maximum window radius, in lattice points
_SPATIAL_DIMENSIONS = 2  # (x, y) precede the color in a mode
_MIN_LATTICE_CHANNELS = 3
_EXACT_CHUNK_PIXELS = 8192
_APPROXIMATE_CHUNK_PAIR_PIXELS = 65536  # the number of chunks is even, and two of them have about this area at most

_MIN_FIXED_WINDOW_ITERATIONS = 2  # the merge costs in scene files were trained on at least this much smoothing
_FIXED_WINDOW_TOLERANCE = 0.15  # in bandwidths; a shorter shift ends the iteration
_SAMPLED_RADIUS_FRACTION = 2 / 3  # of the window radius, which is two sigmas of the Gaussian
_CHUNK_PIXELS = 1 << 17
_MIN_CHUNK_MARGINS = 8  # the minimum chunk height in margins, which bounds the cost of copying the overlap

# One offset per ring, in steps of the sampled radius. Quarter turns complete each ring, which is mirror-symmetric.
_SAMPLE_RINGS = ((1, 0), (1, 1), (2, 0), (2, 2), (4, 0))
_RING_STEPS_PER_RADIUS = 4


class Precision(NamedTuple):
    """The convergence tolerance, and the size of the bins in which trajectories share a mode (0 for no sharing)."""

    tolerance: float  # in bandwidths; a shorter shift ends the iteration
    spatial_bin_width: float  # in window radii
    color_bin_width: float  # in sigmas


# Near a mode, the shifts of the Gaussian kernel decay slowly, whereas those of the flat kernel soon reach zero.
EXACT_PRECISION = {"gaussian": Precision(0.01, 0, 0), "flat": Precision(0.025, 0, 0)}
APPROXIMATE_PRECISION = Precision(0.02, 0.4, 0.7)


class JointKernel(NamedTuple):
    profile: str  # "gaussian" or "flat"
    spatial_bandwidth: float
    color_bandwidth: float

    @property
    def color_sigma(self) -> float:
        return self.color_bandwidth * SIGMAS_PER_BANDWIDTH[self.profile]

    @property
    def radius(self) -> float:
        return self.spatial_bandwidth * KERNEL_TRUNCATE[self.profile]


@record
class PixelModes:
    """The mode to which each pixel converged."""

    kernel: JointKernel
    pixel_to_mode: np.ndarray  # (h, w) int32 indices into `modes`; -1 for masked pixels
    modes: np.ndarray  # (n, 2 + channels) float32: x, y and color
    unconverged_count: int

    def render_filtered(self) -> np.ndarray:
        """Return the color of each pixel's mode, shape (channels, h, w)."""
        return self.modes.T[_SPATIAL_DIMENSIONS:].take(self.pixel_to_mode, axis=1)

    def label_basins(self) -> LabelMap:
        """Label the basins of attraction: the connected components of pixels that converge to one mode."""
        tolerance = MODE_TOLERANCE * self.kernel.color_sigma
        is_valid = self.pixel_to_mode >= 0
        colors = self.modes[:, _SPATIAL_DIMENSIONS:].take(self.pixel_to_mode.ravel(), axis=0)
        seed_regions = create_empty_labels(is_valid.shape, is_valid)
        pixels = PixelGroups(np.arange(len(colors), dtype=np.int32), colors, np.ones(len(colors), np.float32))
        axial_pairs = _kernels.find_adjacent_pairs(pixels.pixel_to_region.reshape(seed_regions.shape), seed_regions)
        diagonal_pairs = _kernels.find_diagonal_pairs(seed_regions, self.render_filtered(), tolerance, tolerance)
        pairs = np.concatenate([_kernels.filter_similar_pairs_inplace(axial_pairs, colors, tolerance), diagonal_pairs])
        # Small differences accumulate, so the means must also be similar. Otherwise a basin leaks across soft edges.
        basins = pixels.merge_neighbors_inplace(pairs, MergeThresholds.uniform(2 * tolerance)).to_label_map(
            seed_regions.shape
        )
        is_valid_basin = np.ones(basins.count, bool)
        is_valid_basin[basins.labels[~is_valid]] = False
        return basins.select_labels(is_valid_basin)

    def find_basin_modes(self, basins: LabelMap, requested_labels: np.ndarray) -> np.ndarray:
        """Return one row of `modes` per requested basin. Of the many modes of a plateau, the most central is used."""
        unique_labels, requested_to_unique = np.unique(requested_labels, return_inverse=True)
        basin_to_unique = np.full(basins.count, -1, np.int32)
        basin_to_unique[unique_labels] = np.arange(len(unique_labels))
        scales = np.full(self.modes.shape[1], self.kernel.color_bandwidth, np.float32)
        scales[:_SPATIAL_DIMENSIONS] = self.kernel.spatial_bandwidth
        central_modes = _kernels.find_central_modes(
            basins.labels, basin_to_unique, len(unique_labels), self.pixel_to_mode, self.modes, scales
        )
        return self.modes[central_modes[requested_to_unique]]


def find_pixel_modes(
    channels: np.ndarray, valid: np.ndarray | None, kernel: JointKernel, precision: Precision
) -> PixelModes:
    """Iterate mean shift from every valid pixel of `channels`, (channels, h, w) float32. `valid` is (h, w) bool."""
    is_exact = precision.spatial_bin_width == 0
    channel_count, height, width = channels.shape
    stride = 1 if is_exact else math.ceil(min(kernel.radius, max(height, width)) / _MAX_LATTICE_RADIUS)
    lattice = build_lattice(channels, valid, stride)
    spatial_bin_width = precision.spatial_bin_width * kernel.radius
    color_bin_width = precision.color_bin_width * kernel.color_sigma
    pixel_to_mode = create_empty_labels((height, width), valid)

    def find_chunk_modes(top: int, bottom: int) -> tuple[Any, ...]:
        window = _kernels.MovingWindowFilter(
            lattice,
            stride,
            kernel.spatial_bandwidth,
            kernel.color_bandwidth,
            KERNEL_TRUNCATE[kernel.profile],
            kernel.profile == "gaussian",
        )
        modes, is_unconverged = window.find_modes_inplace(
            channels,
            top,
            bottom,
            spatial_bin_width,
            color_bin_width,
            precision.tolerance,
            MAX_PIXEL_ITERATIONS,
            pixel_to_mode,
        )
        return slice(top, bottom), modes, is_unconverged

    if is_exact:
        chunk_height = max(_EXACT_CHUNK_PIXELS // width, 1)
    else:
        chunk_count = 2 * math.ceil(height * width / _APPROXIMATE_CHUNK_PAIR_PIXELS)
        chunk_height = math.ceil(height / chunk_count)
    chunks = map_chunks(find_chunk_modes, height, chunk_height)

    # Each chunk numbers its modes from 0, so the indices are offset to refer to the concatenated array.
    mode_count = 0
    unconverged_count = 0
    for rows, chunk_modes, is_unconverged in chunks:
        mode_indices = pixel_to_mode[rows]
        is_valid = True if valid is None else valid[rows]
        if is_unconverged.any():
            unconverged_count += int((is_unconverged[mode_indices] & is_valid).sum())
        np.add(mode_indices, mode_count, out=mode_indices, where=is_valid)
        mode_count += len(chunk_modes)
    modes = np.concatenate([chunk_modes[:, : _SPATIAL_DIMENSIONS + channel_count] for _, chunk_modes, _ in chunks])
    return PixelModes(kernel, pixel_to_mode, np.ascontiguousarray(modes), unconverged_count)


def build_lattice(channels: np.ndarray, valid: np.ndarray | None, stride: int) -> np.ndarray:
    """Subsample `channels` by `stride`, and pad each row by one vector, as `_kernels.MovingWindowFilter` requires."""
    sampled = channels[:, ::stride, ::stride]
    channel_count, height, width = sampled.shape
    lattice = np.zeros((max(channel_count, _MIN_LATTICE_CHANNELS), height, width + _kernels.LANE_COUNT), np.float32)
    lattice[:channel_count, :, :width] = sampled
    lattice[0, :, width:] = _kernels.MASKED_COLOR
    if valid is not None:
        lattice[0, :, :width][~valid[::stride, ::stride]] = _kernels.MASKED_COLOR
    return lattice


def filter_fixed_window(
    channels: np.ndarray, valid: np.ndarray | None, kernel: JointKernel, is_skipped: np.ndarray | None = None
) -> tuple[np.ndarray, int]:
    """Return the filtered `channels`, (channels, h, w) float32, and the number of unconverged pixels.

    `valid` and `is_skipped` are (h, w) bool. Skipped pixels keep their color.
    """
    height, width = channels.shape[1:]
    offsets, group_bounds = _build_sample_offsets(min(_SAMPLED_RADIUS_FRACTION * kernel.radius, max(height, width)))
    is_gaussian = kernel.profile == "gaussian"
    spatial_weights = np.exp(-0.5 * is_gaussian * np.square(offsets).sum(1) / kernel.spatial_bandwidth**2).astype(
        np.float32
    )

    margin = int(offsets.max())
    color_radius = KERNEL_TRUNCATE[kernel.profile] * kernel.color_bandwidth
    skip_mask = np.ones((height, width + _kernels.LANE_COUNT), np.uint8)
    skip_mask[:, :width] = False if is_skipped is None else is_skipped
    filtered = np.empty_like(channels)

    def filter_chunk(top: int, bottom: int) -> int:
        padded = _pad_rows(channels, valid, top - margin, bottom + margin, margin)
        padded_offsets = offsets + np.array([margin - top, margin], np.int32)
        window = _kernels.FixedWindowFilter(
            padded,
            padded_offsets,
            group_bounds,
            spatial_weights,
            color_radius,
            is_gaussian,
            _FIXED_WINDOW_TOLERANCE * kernel.color_bandwidth,
            _MIN_FIXED_WINDOW_ITERATIONS,
            MAX_PIXEL_ITERATIONS,
            filtered,
        )
        return window.filter_rows(top, bottom, skip_mask)

    unconverged_counts = map_chunks(filter_chunk, height, max(_CHUNK_PIXELS // width, _MIN_CHUNK_MARGINS * margin, 1))
    if valid is not None:
        filtered[:, ~valid] = 0
    return filtered, sum(unconverged_counts)


def _pad_rows(channels: np.ndarray, valid: np.ndarray | None, top: int, bottom: int, margin: int) -> np.ndarray:
    """Copy rows `top:bottom`, which may extend beyond the image, in the layout of `_kernels.FixedWindowFilter`."""
    channel_count, height, width = channels.shape
    padded = np.full(
        (channel_count, bottom - top, width + 2 * margin + _kernels.LANE_COUNT), _kernels.MASKED_COLOR, np.float32
    )
    rows = slice(max(top, 0), min(bottom, height))
    interior = padded[:, rows.start - top : rows.stop - top, margin : margin + width]
    np.copyto(interior, channels[:, rows], where=True if valid is None else valid[rows])
    return padded


def _build_sample_offsets(radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the (row, column) offsets of the window's samples, shape (n, 2), and the bounds of their three groups.

    The groups are the samples left of the center, their mirror images, and the central column, ending with the center.
    """
    samples = set()
    for ring in _SAMPLE_RINGS:
        row, column = (round(steps * radius / _RING_STEPS_PER_RADIUS) for steps in ring)
        samples.update([(row, column), (-column, row), (-row, -column), (column, -row)])
    left = sorted((row, column) for row, column in samples if column < 0)
    right = [(row, -column) for row, column in left]
    central = [*sorted((row, column) for row, column in samples if column == 0 and row != 0), (0, 0)]
    group_bounds = np.cumsum([0, len(left), len(right), len(central)], dtype=np.int64)
    return np.array(left + right + central, np.int32), group_bounds
