"""The two small views from which an image's scene is classified: a thumbnail (frame) and a central crop (detail).

The pixels are sampled symmetrically about the center, and each view is then given a canonical orientation. A mirrored
or transposed image therefore has identical views. Their cost does not depend on the image size.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from segtool.image.raster import Raster
from segtool.image.window import Window

_FRAME_SIDE = 120  # in pixels; approximate, and for a square image
_DETAIL_SIDE = 96
_MIN_SIDE = 24  # a narrower image has too little content to classify
_MAX_ASPECT_RATIO = 6  # a more elongated image is cropped to its center
_MAX_BAND_COUNT = 6
_MAX_BLOCK_SIZE = 3  # a larger block of pixels is subsampled before it is averaged
_SAMPLES_PER_BLOCK_SIDE = 2

GridReader = Callable[[np.ndarray, np.ndarray], Raster]  # returns the pixels at ascending row and column indices


class Views(NamedTuple):
    frame: Raster
    detail: Raster


class _Grid(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    block_size: int  # the samples per side of one pixel of the view


def extract_views(raster: Raster) -> Views | None:
    """Return the views of `raster`, or None if its valid area is too small to classify."""
    return sample_views(raster.shape, partial(_gather_pixels, _select_bands(raster)))


def sample_views(shape: Sequence[int], read_grid: GridReader) -> Views | None:
    """Return the result of `extract_views` for an image of `shape` whose pixels `read_grid` reads."""
    bounds = Window.from_shape(shape)
    if min(bounds.shape) < _MIN_SIDE:
        return None
    frame_grid = _build_grid(bounds, _compute_frame_factor(bounds))
    frame = read_grid(frame_grid.rows, frame_grid.columns)
    box = bounds if frame.valid is None else _find_valid_box(frame.valid, frame_grid, bounds)
    if min(box.shape) < _MIN_SIDE:
        return None
    box = _crop_center(box, _MAX_ASPECT_RATIO * min(box.shape))
    frame_factor = _compute_frame_factor(box)
    if box != bounds:
        frame_grid = _build_grid(box, frame_factor)
        frame = read_grid(frame_grid.rows, frame_grid.columns)
    detail_factor = 1 if frame_factor <= _MAX_BLOCK_SIZE else 2
    detail_grid = _build_grid(_crop_center(box, detail_factor * _DETAIL_SIDE), detail_factor)
    detail = read_grid(detail_grid.rows, detail_grid.columns)
    return Views(_build_view(frame, frame_grid.block_size), _build_view(detail, detail_grid.block_size))


def _compute_frame_factor(box: Window) -> int:
    factor = round(math.sqrt(math.prod(box.shape)) / _FRAME_SIDE)
    return max(min(factor, min(box.shape) // 2), 1)  # each half of the shorter side needs one block


def _build_grid(box: Window, factor: int) -> _Grid:
    """Return the samples of `box` that downsample it by approximately `factor`."""
    block_size = factor if factor <= _MAX_BLOCK_SIZE else _SAMPLES_PER_BLOCK_SIDE
    stride = factor // block_size
    height, width = box.shape
    rows = box.top + _sample_symmetric_indices(height, stride, block_size)
    columns = box.left + _sample_symmetric_indices(width, stride, block_size)
    return _Grid(rows, columns, block_size)


def _sample_symmetric_indices(length: int, stride: int, block_size: int) -> np.ndarray:
    """Return whole blocks of every `stride`-th index below `length`, as a set that reversing the axis preserves."""
    half_count = length // 2 // (stride * block_size) * block_size
    second_half = (length + stride) // 2 + stride * np.arange(half_count)
    return np.concatenate([length - 1 - second_half[::-1], second_half])


def _find_valid_box(valid: np.ndarray, grid: _Grid, bounds: Window) -> Window:
    """Return the bounding box of the `valid` samples of `grid`."""
    if not valid.any():
        return Window(0, 0, 0, 0)
    top, bottom = _find_valid_range(np.any(valid, axis=1), grid.rows, bounds.bottom)
    left, right = _find_valid_range(np.any(valid, axis=0), grid.columns, bounds.right)
    return Window(top, left, bottom, right)


def _find_valid_range(is_valid: np.ndarray, indices: np.ndarray, length: int) -> tuple[int, int]:
    """Return the range of the valid `indices`. It extends to an end of the axis whose nearest sample is valid."""
    start = 0 if is_valid[0] else int(indices[is_valid][0])
    stop = length if is_valid[-1] else int(indices[is_valid][-1]) + 1
    return start, stop


def _crop_center(box: Window, side: int) -> Window:
    """Crop `box` by equal margins, to at most `side` + 1 pixels per axis."""
    row_margin, column_margin = (max(length - side, 0) // 2 for length in box.shape)
    return Window(box.top + row_margin, box.left + column_margin, box.bottom - row_margin, box.right - column_margin)


def _select_bands(raster: Raster) -> Raster:
    """Keep at most _MAX_BAND_COUNT evenly spaced bands, without copying."""
    stride = math.ceil(raster.channel_count / _MAX_BAND_COUNT)
    return raster.with_intensities(raster.intensities[..., ::stride], raster.valid)


def gather_grid(values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return `values[np.ix_(rows, columns)]` for ascending indices. This order of operations is faster."""
    return values[rows, columns[0] : columns[-1] + 1].take(columns - columns[0], axis=1)


def _gather_pixels(raster: Raster, rows: np.ndarray, columns: np.ndarray) -> Raster:
    valid = None if raster.valid is None else gather_grid(raster.valid, rows, columns)
    return raster.with_intensities(gather_grid(raster.intensities, rows, columns), valid)


def _build_view(samples: Raster, block_size: int) -> Raster:
    """Average blocks of `samples`, and orient the result."""
    intensities = np.ascontiguousarray(_select_bands(samples).intensities)
    if samples.valid is not None:
        intensities = intensities * samples.valid[..., None]
    return _orient_canonically(samples.with_intensities(intensities, samples.valid).downsample(block_size))


def _orient_canonically(view: Raster) -> Raster:
    """Return the same one of the eight mirror images and rotations of `view`, whichever of them it is."""
    channels = np.moveaxis(view.intensities, 2, 0)
    valid = np.ones(view.shape, bool) if view.valid is None else view.valid
    layers = np.concatenate([channels, valid[None]])
    landscapes = [candidate for candidate in (layers, layers.swapaxes(1, 2)) if candidate.shape[1] == min(view.shape)]
    candidates = [landscape[:, ::row, ::column] for landscape in landscapes for row in (1, -1) for column in (1, -1)]
    corner = np.s_[:, : min(view.shape) // 2, : max(view.shape) // 4]  # no two orientations share this rectangle
    corner_sums = np.array([candidate[corner].sum() for candidate in candidates], np.int64)
    deviations = abs(len(candidates) * corner_sums - corner_sums.sum())  # unchanged by inverting the intensities
    tied = [candidates[index] for index in np.flatnonzero(deviations == deviations.max())]
    oriented = tied[0] if len(tied) == 1 else max(tied, key=np.ndarray.tobytes)
    oriented_valid = None if valid.all() else oriented[-1].astype(bool, order="C")
    return view.with_intensities(np.moveaxis(oriented[:-1], 0, 2), oriented_valid)
