"""The mean shift mode of each segment, as the summary reports it.

A mode is a fixed point of the joint mean shift on the full-resolution image, before any calibration. It is found by
iterating from a seed. The seeds are grouped by blocks of the image, and only the window around each group is read.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from segtool import _kernels
from segtool.cluster.mean_shift import KERNEL_TRUNCATE
from segtool.hierarchy.mean_shift_filter import MAX_PIXEL_ITERATIONS, JointKernel, build_lattice
from segtool.image.display import format_hex_colors
from segtool.image.raster import Raster
from segtool.image.window import Window
from segtool.parallel import map_threads
from segtool.records import record


class _Precision(NamedTuple):
    tolerance: float  # in bandwidths; the longest shift at a mode
    truncate: dict[str, float]  # the radius of each kernel, in bandwidths


_FINAL_PRECISION = _Precision(0.05, {"gaussian": 4.0, "flat": 1.0})
_SUBSAMPLED_PRECISION = _Precision(0.04, KERNEL_TRUNCATE)
_SUBSAMPLED_RADII = (6, 16)  # the minimum kernel radius on each successive subsampled lattice, in lattice points
_DECIMALS = 4  # coarser rounding would often move pixels across the boundary of a flat kernel
_BLOCK_VALUE_COUNT = 1 << 20  # pixels times channels
_WINDOW_MARGIN = 2  # in kernel radii; a point can move by one radius before it needs another window
_MAX_WINDOW_COUNT = 100  # per point


class SegmentModes(NamedTuple):
    colors: np.ndarray  # (n, channels), in the color space of the options
    positions: np.ndarray  # (n, 2), as (x, y)
    support: np.ndarray  # (n,): the number of pixels that converge to each mode

    def select(self, indices: np.ndarray | slice) -> "SegmentModes":
        return SegmentModes(*(column[indices] for column in self))

    def limit_support(self, areas: np.ndarray) -> "SegmentModes":
        return self._replace(support=np.minimum(self.support, areas))

    def count_unique(self) -> int:
        """Count the modes that differ in their records. Several segments can converge to one mode."""
        points = np.column_stack([self.positions, self.colors]).round(_DECIMALS)
        return len(set(map(tuple, points.tolist())))

    def to_records(self, raster: Raster, color_space: str) -> list[dict[str, Any]]:
        columns = {
            "color": format_hex_colors(raster.invert_color_features(self.colors, color_space)),
            "features": raster.order_features(self.colors, color_space).round(_DECIMALS).tolist(),
            "position": self.positions.round(_DECIMALS).tolist(),
            "pixels": self.support.tolist(),
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@record
class JointDensity:
    """The kernel density estimate of an image's pixels in position and color."""

    read_raster: Callable[[Window], Raster]
    shape: tuple[int, ...]  # of the image; starts with the height and width
    color_space: str
    kernel: JointKernel  # in full-resolution pixels and the units of `color_space`

    @property
    def radius(self) -> int:
        return math.ceil(_FINAL_PRECISION.truncate[self.kernel.profile] * self.kernel.spatial_bandwidth)


def converge_modes(density: JointDensity, seeds: SegmentModes) -> SegmentModes:
    """Iterate mean shift from each seed to a mode of `density`. The support is unchanged."""
    points = np.column_stack([seeds.positions, seeds.colors]).astype(float)
    block_size = max(math.isqrt(_BLOCK_VALUE_COUNT // seeds.colors.shape[1]), _WINDOW_MARGIN * density.radius)

    def converge_group(strides: Sequence[int], indices: np.ndarray) -> np.ndarray:
        points[indices], is_converged = _iterate_in_window(density, points[indices], strides)
        return indices[~is_converged]

    # An iteration costs the area of the kernel, so a wide kernel does most iterations on subsampled pixels.
    strides = [int(density.kernel.radius / radius) for radius in _SUBSAMPLED_RADII]
    strides = [stride for stride in strides if stride > 1]
    pending = np.arange(len(points))
    for _ in range(_MAX_WINDOW_COUNT):
        if not len(pending):
            break
        groups = [pending[indices] for indices in _group_by_block(points[pending, :2], block_size)]
        pending = np.concatenate(map_threads(partial(converge_group, strides), groups))
        strides = []  # subsampling again could move a pending point back
    return SegmentModes(points[:, 2:], points[:, :2], seeds.support)


def _group_by_block(positions: np.ndarray, block_size: int) -> list[np.ndarray]:
    """Return the indices of the (n, 2) `positions` in each occupied square block of side `block_size`."""
    blocks = positions // block_size
    order = np.lexsort(blocks.T)
    is_last_in_block = np.diff(blocks[order], axis=0).any(axis=1)
    return np.split(order, np.flatnonzero(is_last_in_block) + 1)


def _iterate_in_window(
    density: JointDensity, points: np.ndarray, strides: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Iterate the (n, 2 + channels) `points` in one window around them. Return them and whether each converged.

    The points first approach their modes on the pixels subsampled by each of `strides`. A point stops before its kernel
    extends beyond the window.
    """
    left, top = map(math.floor, points[:, :2].min(axis=0))
    right, bottom = map(math.ceil, points[:, :2].max(axis=0) + 1)
    outer = Window(top, left, bottom, right).expand(_WINDOW_MARGIN * density.radius)
    window = outer.intersect(Window.from_shape(density.shape))
    raster = density.read_raster(window)
    features = raster.compute_color_features(density.color_space)
    origin = np.zeros(points.shape[1])
    origin[:2] = window.left, window.top
    inner = outer.expand(-density.radius)
    bounds = np.array([[inner.left, inner.top], [inner.right - 1, inner.bottom - 1]]) - origin[:2]
    kernel = density.kernel

    def iterate_on_lattice(seeds: np.ndarray, stride: int, precision: _Precision) -> tuple[np.ndarray, np.ndarray]:
        lattice = build_lattice(features, raster.valid, stride)
        moving_window = _kernels.MovingWindowFilter(
            lattice,
            1,
            kernel.spatial_bandwidth / stride,
            kernel.color_bandwidth,
            precision.truncate[kernel.profile],
            kernel.profile == "gaussian",
        )
        scales = np.ones_like(origin)
        scales[:2] = stride
        lattice_points = np.zeros((len(seeds), 2 + len(lattice)), np.float32)  # extra channels of the lattice are 0
        lattice_points[:, : len(origin)] = (seeds - origin) / scales
        is_converged = moving_window.converge_points_inplace(
            lattice_points, (bounds / stride).astype(np.float32).ravel(), precision.tolerance, MAX_PIXEL_ITERATIONS
        )
        return lattice_points[:, : len(origin)] * scales + origin, is_converged

    for stride in strides:
        candidates, is_converged = iterate_on_lattice(points, stride, _SUBSAMPLED_PRECISION)
        # A larger change of color indicates that the lattice misses the structure, such as a thin line.
        is_similar = np.linalg.norm(candidates[:, 2:] - points[:, 2:], axis=1) <= kernel.color_bandwidth
        points = np.where((is_converged & is_similar)[:, None], candidates, points)
    return iterate_on_lattice(points, 1, _FINAL_PRECISION)
