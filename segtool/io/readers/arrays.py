"""Axis layouts of arrays. Unnamed axes are inferred by the same rule for Python arrays and for .npy files."""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from segtool.errors import ImageError, format_message, join_messages
from segtool.image.picture import Picture, check_size
from segtool.io.readers.alpha import list_undeclared_alpha_notices
from segtool.io.readers.frame import MAX_INFERRED_BAND_COUNT, DecodedImage, Frame, Header, ReadOptions, check_frame

AXES_NOT_APPLICABLE = format_message("`axes` is for arrays and for TIFFs that do not name their axes")

_IMAGE_AXES = "YXCS"  # Rows, columns, channels and TIFF samples. Every other axis indexes frames.
_AXES_DESCRIPTIONS = {"YXC": "rows, columns, bands", "CYX": "bands, rows, columns", "ZYX": "frames, rows, columns"}


class AxisLayout(NamedTuple):
    shape: tuple[int, ...]
    axes: str  # one uppercase letter per axis

    def to_header(self) -> Header:
        return Header(
            height=self._multiply_sizes("Y"),
            width=self._multiply_sizes("X"),
            band_count=self._multiply_sizes("CS"),
            frame_count=self._multiply_sizes(set(self.axes) - set(_IMAGE_AXES)),
        )

    def _multiply_sizes(self, selected_axes: Container[str]) -> int:
        return int(np.prod([size for axis, size in zip(self.axes, self.shape, strict=True) if axis in selected_axes]))

    def get_frame_index(self, frame: int) -> tuple[int | slice, ...]:
        """Return the NumPy index that selects `frame` from the whole array."""
        frame_axes = [position for position, axis in enumerate(self.axes) if axis not in _IMAGE_AXES]
        coordinates = np.unravel_index(frame, [self.shape[position] for position in frame_axes])
        index: list[int | slice] = [slice(None)] * len(self.axes)
        for position, coordinate in zip(frame_axes, coordinates, strict=True):
            index[position] = int(coordinate)
        return tuple(index)

    def to_pixels(self, values: np.ndarray) -> np.ndarray:
        """Rearrange the values of one frame from their stored order to shape (H, W, C)."""
        axes = [axis for axis in self.axes if axis in _IMAGE_AXES]
        shape = [size for axis, size in zip(self.axes, self.shape, strict=True) if axis in _IMAGE_AXES]
        pixels = np.moveaxis(values.reshape(shape), [axes.index("Y"), axes.index("X")], [0, 1])
        return pixels.reshape(*pixels.shape[:2], -1)

    def describe_inferred_axes(self) -> str:
        """Return the notice that states how three unnamed axes were interpreted."""
        alternatives = [
            format_message("`axes={!r}` ({})", axes.lower(), description)
            for axes, description in _AXES_DESCRIPTIONS.items()
            if axes != self.axes
        ]
        template = "the shape {} was read as {}; override this with {}"
        return format_message(template, self.shape, _AXES_DESCRIPTIONS[self.axes], join_messages(" or ", alternatives))


def parse_layout(shape: tuple[int, ...], axes: str) -> AxisLayout:
    if len(axes) != len(shape):
        template = "`axes={!r}` names {} axes, but the array has shape {}"
        raise ImageError(format_message(template, axes, len(axes), shape))
    return AxisLayout(shape, axes.upper())


def open_array(array: np.ndarray, options: ReadOptions) -> Frame:
    return open_lazy_array(array.shape, array.dtype, lambda: array, options)


def open_lazy_array(
    shape: tuple[int, ...], dtype: np.dtype, load_array: Callable[[], np.ndarray], options: ReadOptions
) -> Frame:
    """Validate `shape` and `dtype`, and defer the call of `load_array` until the frame is decoded."""
    if dtype.kind not in "buif":
        raise ImageError(f"the array has dtype {dtype}, but must hold real numbers")
    layout = parse_layout(shape, options.axes) if options.axes else _infer_layout(shape)
    header = layout.to_header()
    check_size(header.height, header.width, header.band_count if header.frame_count else 0)
    index = layout.get_frame_index(check_frame(options.frame, header.frame_count))

    def decode_frame() -> DecodedImage:
        image = Picture.from_array(layout.to_pixels(load_array()[index]))
        notices: tuple[str, ...] = ()
        if not options.axes and _is_ambiguous(layout):
            notices += (layout.describe_inferred_axes(),)
        if options.alpha is None:
            notices += list_undeclared_alpha_notices(image.pixels)
        return DecodedImage(replace(image, notices=notices))

    return Frame(header, decode_frame)


def _is_ambiguous(layout: AxisLayout) -> bool:
    if len(layout.shape) == 2 or layout.shape[0] == 1:
        return False
    return layout.axes != "YXC" or layout.shape[2] > MAX_INFERRED_BAND_COUNT


def _infer_layout(shape: tuple[int, ...]) -> AxisLayout:
    """Apply the rules in the section "Arrays" of docs/inputs.md."""
    if len(shape) == 2:
        return AxisLayout(shape, "YX")
    if len(shape) != 3:
        hint = format_message("; name them with `axes`, such as zcyx") if len(shape) > 3 else ""
        raise ImageError(format_message("an image has 2 or 3 axes, but this array has shape {}{}", shape, hint))
    first, second, third = shape
    if min(second, third) <= MAX_INFERRED_BAND_COUNT:
        return AxisLayout(shape, "YXC")
    if first <= MAX_INFERRED_BAND_COUNT:
        return AxisLayout(shape, "CYX")
    has_square_frames = second == third != first
    has_short_first_axis = 2 * first <= min(second, third)
    return AxisLayout(shape, "ZYX" if has_square_frames or has_short_first_axis else "YXC")
