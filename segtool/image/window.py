"""Rectangular windows of an image, and windowed access to arrays in memory or on disk."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from segtool.records import record


class SparseArray(Protocol):
    """An array that is read by windows and knows which of them were never written, such as one on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, slices: tuple[slice, slice]) -> np.ndarray: ...

    def is_unwritten(self, window: "Window") -> bool: ...


WindowedArray: TypeAlias = np.ndarray | SparseArray


class Window(NamedTuple):
    top: int
    left: int
    bottom: int  # exclusive, as is `right`
    right: int

    @classmethod
    def from_shape(cls, shape: Sequence[int]) -> "Window":
        return cls(0, 0, shape[0], shape[1])

    @classmethod
    def from_slices(cls, slices: tuple[slice, slice]) -> "Window":
        rows, columns = slices
        return cls(rows.start, columns.start, rows.stop, columns.stop)

    @classmethod
    def from_bbox(cls, bbox: Sequence[int]) -> "Window":
        """Convert from (x0, y0, x1, y1)."""
        left, top, right, bottom = bbox
        return cls(top, left, bottom, right)

    @property
    def bbox(self) -> tuple[int, int, int, int]:
        return self.left, self.top, self.right, self.bottom

    @property
    def is_empty(self) -> bool:
        return self.bottom <= self.top or self.right <= self.left

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def expand(self, margin: int) -> "Window":
        return Window(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def intersect(self, bounds: "Window") -> "Window":
        top, left = max(self.top, bounds.top), max(self.left, bounds.left)
        return Window(top, left, min(self.bottom, bounds.bottom), min(self.right, bounds.right))

    def translate(self, rows: int, columns: int) -> "Window":
        return Window(self.top + rows, self.left + columns, self.bottom + rows, self.right + columns)

    def relative_to(self, outer: "Window") -> "Window":
        """Return this window in the coordinates of an array that covers `outer`."""
        return self.translate(-outer.top, -outer.left)

    def get_relative_slices(self, outer: "Window") -> tuple[slice, slice]:
        """Return the slices that select this window from an array that covers `outer`."""
        return self.relative_to(outer).slices

    def list_overlapping_tiles(self, tile_shape: Sequence[int]) -> list["Window"]:
        """List, in row-major order, the tiles that this window overlaps in a grid anchored at the image origin."""
        height, width = tile_shape[:2]
        return [
            Window(top, left, top + height, left + width)
            for top in range(self.top // height * height, self.bottom, height)
            for left in range(self.left // width * width, self.right, width)
        ]


def split_into_windows(shape: Sequence[int], window_shape: Sequence[int]) -> list[Window]:
    """Cover an image of `shape` in row-major order. Windows at the bottom and right border may be smaller."""
    bounds = Window.from_shape(shape)
    return [window.intersect(bounds) for window in bounds.list_overlapping_tiles(window_shape)]


def list_nonempty_windows(values: WindowedArray, window_shape: Sequence[int]) -> list[Window]:
    """Return the result of `split_into_windows` without the windows that a sparse array has never written."""
    windows = split_into_windows(values.shape, window_shape)
    if isinstance(values, np.ndarray):
        return windows
    return [window for window in windows if not values.is_unwritten(window)]


def read_padded_window(values: WindowedArray, window: Window, margin: int) -> np.ndarray:
    """Read `window` of a 2-D array with `margin` pixels on every side. Pixels outside the image are 0."""
    return read_window(values, window.expand(margin))


def read_window(values: WindowedArray, window: Window, fill_value: int = 0) -> np.ndarray:
    """Copy `window` of an (H, W) or (H, W, C) array. Pixels outside the image are `fill_value`."""
    padded = np.zeros((*window.shape, *values.shape[2:]), values.dtype)
    if fill_value:
        padded.fill(fill_value)
    clipped = window.intersect(Window.from_shape(values.shape))
    if not clipped.is_empty:
        padded[clipped.get_relative_slices(window)] = values[clipped.slices]
    return padded


@record
class ArrayView:
    """A `SparseArray` that shows `window` of `base`. It is 0 where `window` extends beyond `base`."""

    base: WindowedArray
    window: Window

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.window.shape, *self.base.shape[2:])

    @property
    def dtype(self) -> np.dtype:
        return self.base.dtype

    def __getitem__(self, slices: tuple[slice, slice]) -> np.ndarray:
        return read_window(self.base, Window.from_slices(slices).translate(self.window.top, self.window.left))

    def is_unwritten(self, window: Window) -> bool:
        overlap = window.translate(self.window.top, self.window.left).intersect(Window.from_shape(self.base.shape))
        return overlap.is_empty or (not isinstance(self.base, np.ndarray) and self.base.is_unwritten(overlap))
