"""Upsample superpixels to full resolution, with boundaries that are smooth in texture and exact at intensity edges."""

from functools import cache

import numpy as np

from segtool import _kernels
from segtool.hierarchy.calibrated_image import CalibratedImage
from segtool.image.labels import LabelMap
from segtool.image.raster import Raster
from segtool.image.statistics import find_unique
from segtool.parallel import map_chunks, map_row_chunks

# Tuned on BSDS train and by visual inspection.
_MAJORITY_WEIGHT = 5.0  # of the majority vote, relative to the color term
_SAMPLE_SPACING = 2.0  # between the outer samples of the window, in scene units
_MAX_SCALE = 3.0  # above this scale, the window size and the number of rounds are constant
_MIN_NOISE = 2 / 255  # as a fraction of the maximum intensity
_FULL_RESOLUTION_ROUNDS = 2

# The Gaussian window of the vote. The sparse window's outer samples and sigma are in units of the sample spacing.
_WINDOW_RADIUS = 3
_INNER_SQUARED_RADIUS = 2  # the 3 x 3 neighborhood
_DENSE_SQUARED_RADIUS = 4
_DENSE_SIGMA = 1.2
_SPARSE_SQUARED_RADIUS = 10
_SPARSE_SIGMA = 1.6

_POSITIONS_PER_TASK = 8192
_UPSAMPLE_CHUNK_PIXELS = 1 << 16
_SCAN_CHUNK_PIXELS = 1 << 20


def refine_boundaries(
    image: CalibratedImage, superpixels: LabelMap, label_to_group: np.ndarray, min_size: int
) -> np.ndarray:
    """Smooth the boundaries between groups of superpixels, and return the (H, W) int32 labels at full resolution.

    Groups stay connected, and none is reduced below `min_size`. A superpixel may split or disappear.
    """
    scale = min(max(image.scale, 1), _MAX_SCALE)
    downsampled_min_size = min_size // image.downsample_factor**2
    smoothed = LabelMap(superpixels.labels.copy(), superpixels.count)
    round_count = round(image.smoothing_rounds * scale)
    _smooth_boundaries_inplace(
        image.downsampled,
        image.gain,
        smoothed,
        label_to_group,
        downsampled_min_size,
        round(_SAMPLE_SPACING * scale),
        round_count,
    )
    if image.downsample_factor == 1:
        return smoothed.labels
    upsampled = upsample_labels(image, smoothed)
    _smooth_boundaries_inplace(
        image.full_resolution,
        image.gain,
        upsampled,
        label_to_group,
        min_size,
        spacing=1,
        round_count=_FULL_RESOLUTION_ROUNDS,
    )
    return upsampled.labels


def upsample_labels(image: CalibratedImage, superpixels: LabelMap) -> LabelMap:
    """Upsample by nearest neighbor, then reassign each pixel near a boundary by a vote."""
    full_resolution = image.full_resolution
    factor = image.downsample_factor
    labels = np.empty(full_resolution.shape, np.int32)

    def upsample_chunk(top: int, bottom: int) -> None:
        _kernels.upsample_label_rows(superpixels.labels, factor, labels, top, bottom)

    map_row_chunks(upsample_chunk, superpixels.labels.shape, _UPSAMPLE_CHUNK_PIXELS)
    if full_resolution.valid is not None:
        labels[~full_resolution.valid] = -1
    identity = np.arange(superpixels.count, dtype=np.int32)
    positions = _find_boundary_pixels(superpixels.labels, identity)
    moves = _propose_moves(
        image.downsampled, full_resolution, image.gain, superpixels.labels, identity, positions, factor, spacing=1
    )
    areas = superpixels.measure_areas() * factor**2
    _kernels.apply_moves_inplace(labels, identity, moves, areas, np.zeros_like(areas))
    return LabelMap(labels, superpixels.count)


def _smooth_boundaries_inplace(
    raster: Raster,
    gain: float,
    superpixels: LabelMap,
    label_to_group: np.ndarray,
    min_size: int,
    spacing: int,
    round_count: int,
) -> None:
    """Move the boundaries between groups by at most one pixel per round, overwriting `superpixels.labels`."""
    if not round_count:
        return
    areas = np.bincount(label_to_group, superpixels.measure_areas()).astype(np.int64)
    min_areas = np.minimum(areas, max(min_size, 1))
    positions = _find_boundary_pixels(superpixels.labels, label_to_group)
    for _ in range(round_count):
        moves = _propose_moves(raster, raster, gain, superpixels.labels, label_to_group, positions, 1, spacing)
        positions = _find_unique_positions(
            _kernels.apply_moves_inplace(superpixels.labels, label_to_group, moves, areas, min_areas)
        )


def _find_unique_positions(positions: np.ndarray) -> np.ndarray:
    """Return the unique rows of an (n, 2) int32 array, in any order. This is much faster than np.unique(axis=0)."""
    return find_unique(positions.view(np.int64)).view(np.int32).reshape(-1, 2)


def _find_boundary_pixels(labels: np.ndarray, label_to_group: np.ndarray) -> np.ndarray:
    chunks = map_row_chunks(
        lambda *rows: _kernels.find_boundary_pixels(labels, label_to_group, *rows), labels.shape, _SCAN_CHUNK_PIXELS
    )
    return np.concatenate(chunks)


def _propose_moves(
    label_raster: Raster,
    target_raster: Raster,
    gain: float,
    labels: np.ndarray,
    label_to_group: np.ndarray,
    positions: np.ndarray,
    factor: int,
    spacing: int,
) -> np.ndarray:
    """Vote on the pixels at the (n, 2) `positions` in `labels`, and return the label changes, (moves, 3) int32.

    `label_raster` has the resolution of `labels`. `target_raster`, whose pixels change label, is `factor` times larger.
    """
    min_variance = label_raster.channel_count * (_MIN_NOISE * label_raster.max_intensity / max(gain, 1)) ** 2
    intensity_ratio = label_raster.max_intensity / target_raster.max_intensity

    def propose_chunk(start: int, stop: int) -> np.ndarray:
        vote = _kernels.BoundaryVote(
            labels, label_to_group, label_raster.channel_count, *_build_vote_window(spacing), _MAJORITY_WEIGHT
        )
        return _kernels.propose_moves(
            vote,
            positions[start:stop],
            label_raster.intensities,
            target_raster.intensities,
            factor,
            intensity_ratio,
            min_variance,
        )

    no_moves = np.empty((0, 3), np.int32)
    return np.concatenate([no_moves, *map_chunks(propose_chunk, len(positions), _POSITIONS_PER_TASK)])


@cache
def _build_vote_window(spacing: int) -> tuple[np.ndarray, np.ndarray]:
    """Sample a Gaussian densely in the 3 x 3 neighborhood and sparsely beyond it, for `_kernels.BoundaryVote`.

    Returns the (n, 2) int32 offsets, and (3, n) float32 rows of weights, x / sigma^2 and y / sigma^2.
    """
    side = 2 * _WINDOW_RADIUS + 1
    grid = np.argwhere(np.ones((side, side))) - _WINDOW_RADIUS
    squared_distances = np.square(grid).sum(1)
    inner_offsets = grid[squared_distances <= _INNER_SQUARED_RADIUS]
    if spacing > 1:
        outer_offsets = spacing * grid[(squared_distances > 0) & (squared_distances <= _SPARSE_SQUARED_RADIUS)]
        sigma = _SPARSE_SIGMA * spacing
    else:
        outer_offsets = grid[squared_distances == _DENSE_SQUARED_RADIUS]
        sigma = _DENSE_SIGMA
    offsets = np.concatenate([inner_offsets, outer_offsets])
    areas = np.repeat([1, spacing**2], [len(inner_offsets), len(outer_offsets)])
    weights = areas * np.exp(-0.5 * np.square(offsets).sum(1) / sigma**2)
    rows, columns = offsets.T
    window = np.stack([weights, columns / sigma**2, rows / sigma**2])

    padding = (0, -len(offsets) % _kernels.LANE_COUNT)
    offsets = np.pad(offsets, (padding, (0, 0)))
    window = np.pad(window, ((0, 0), padding))
    return offsets.astype(np.int32, "C"), window.astype(np.float32, "C")
