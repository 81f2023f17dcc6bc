"""The mapping from frames to TIFF pages. A frame is one page, unless the metadata describes another layout."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from segtool.errors import ImageError, format_message
from segtool.image.picture import MAX_VALUES, PixelSize
from segtool.io.readers.arrays import AXES_NOT_APPLICABLE, AxisLayout, parse_layout
from segtool.io.readers.formats import create_corrupt_error
from segtool.io.readers.frame import MAX_INFERRED_BAND_COUNT, Header, check_frame
from segtool.io.readers.microscopy import read_imagej_channel_names, read_pixel_size
from segtool.parallel import get_thread_count

if TYPE_CHECKING:
    from segtool.io.readers.ome import OmeFrame

_GENERIC_SERIES_KINDS = ("generic", "uniform")  # tifffile series that merely group pages of equal shape
_AUXILIARY_SERIES_NAMES = ("Thumbnail", "Label", "Macro", "Map", "Overview")


class TiffFrame(NamedTuple):
    header: Header
    page: Any  # the page whose tags describe the frame
    read_pixels: Callable[[], np.ndarray]  # returns the stored values, with shape (H, W, C)
    pixel_size: PixelSize | None = None
    band_names: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    pages: Sequence[Any] = ()  # the pages whose samples are the frame's bands; empty for any other layout

    @property
    def is_one_page(self) -> bool:
        return self.header[:3] == _get_page_layout(self.page).to_header()[:3]


FrameIndex = Callable[[int | None], TiffFrame]  # looks up a frame by its number, in constant time


class _FrameLocator:
    """Maps a frame number to one of several images, each of which holds one or more frames."""

    def __init__(self, layouts: list[AxisLayout]) -> None:
        self.layouts = layouts
        self.first_frames = list(accumulate((layout.to_header().frame_count for layout in layouts), initial=0))

    def locate_frame(self, frame: int | None) -> tuple[int, int, Header]:
        """Return the image's index, the frame's index within that image, and the frame's header."""
        frame_count = self.first_frames[-1]
        frame = check_frame(frame, frame_count)
        image_index = bisect_right(self.first_frames, frame) - 1
        header = self.layouts[image_index].to_header()._replace(frame_count=frame_count)
        return image_index, frame - self.first_frames[image_index], header


def build_frame_index(tiff: Any, file_name: str, axes: str | None) -> FrameIndex:
    if not len(tiff.pages):
        raise create_corrupt_error("it holds no image")
    if tiff.is_ome and not axes:
        from segtool.io.readers.ome import parse_ome_frames

        if frames := parse_ome_frames(tiff.ome_metadata or "", file_name, len(tiff.pages)):
            return partial(_get_ome_frame, tiff, frames)
    is_bare_array = bool(tiff.series) and tiff.series[0].kind == "shaped"
    if axes and not is_bare_array:
        raise ImageError(AXES_NOT_APPLICABLE)
    if all(series.kind in _GENERIC_SERIES_KINDS for series in tiff.series):
        pages = _list_image_pages(tiff)
        return partial(_get_page_frame, tiff, pages, _FrameLocator([_get_page_layout(page) for page in pages]))
    images = _list_image_series(tiff)
    locator = _FrameLocator([_get_series_layout(series, axes) for series in images])
    return partial(_get_series_frame, tiff, images, locator, axes)


def find_mask_page(page: Any) -> Any:
    """Return the mask of `page`, or None. A mask is a SubIFD of its image, or follows it before the next image."""
    pages = page.parent.pages
    following_pages = (pages.get(index).aspage() for index in range(page.index + 1, len(pages)))
    for candidates in (page.pages or (), following_pages):
        for candidate in candidates:
            if candidate.is_mask and candidate.shape == (page.imagelength, page.imagewidth):
                check_complete([candidate])
                return candidate
            if not (candidate.is_mask or candidate.is_reduced):
                break
    return None


def check_complete(pages: list[Any]) -> None:
    """Raise ImageError if pixel data is missing from `pages`. tifffile would substitute zeros."""
    for page in pages:
        if page is None:
            raise ImageError("the file is truncated")
        blocks = list(zip(page.dataoffsets, page.databytecounts, strict=False))
        if not blocks or not all(isinstance(number, Integral) for block in blocks for number in block):
            raise create_corrupt_error("the offsets of its pixel data are invalid")
        if max(offset + length for offset, length in blocks) > page.parent.filehandle.size:
            raise ImageError("the file is truncated")


def _list_image_pages(tiff: Any) -> list[Any]:
    pages = [tiff.pages.get(index).aspage() for index in range(len(tiff.pages))]
    if all(page.is_reduced for page in pages):  # Cameras store a preview first, and the image in a SubIFD.
        pages += [subpage.aspage() for page in pages for subpage in page.pages or ()]
    return _drop_masks_and_overviews([page for page in pages if page.size], lambda page: page)


def _get_page_frame(tiff: Any, pages: list[Any], locator: _FrameLocator, frame: int | None) -> TiffFrame:
    page_index, index, header = locator.locate_frame(frame)
    page = pages[page_index]
    return TiffFrame(header, page, partial(_read_pages, [page], index), read_pixel_size(tiff), pages=[page])


def _get_ome_frame(tiff: Any, frames: list["OmeFrame"], frame: int | None) -> TiffFrame:
    ome_frame = frames[check_frame(frame, len(frames))]
    pages = [tiff.pages.get(index).aspage() for index in ome_frame.page_indices]
    if len({page.shape for page in pages}) > 1:
        raise create_corrupt_error("its channels differ in size")
    height, width, sample_count, *_ = _get_page_layout(pages[0]).to_header()
    notices: tuple[str, ...] = ()
    if ome_frame.has_external_channels:
        notices = ("its other channels are in other files, which were not read",)
    header = Header(height, width, sample_count * len(pages), len(frames))
    read_pixels = partial(_read_pages, pages, 0)
    return TiffFrame(header, pages[0], read_pixels, ome_frame.pixel_size, ome_frame.channel_names, notices, pages)


def _list_image_series(tiff: Any) -> list[Any]:
    images = [series for series in tiff.series if series.size]
    images = [series for series in images if series.kind == "shaped" or series.name not in _AUXILIARY_SERIES_NAMES]
    return _drop_masks_and_overviews(images, lambda series: series.keyframe)


def _get_series_frame(
    tiff: Any, images: list[Any], locator: _FrameLocator, axes: str | None, frame: int | None
) -> TiffFrame:
    series_index, index, header = locator.locate_frame(frame)
    series = images[series_index]
    layout = locator.layouts[series_index]
    page_indices = _list_frame_page_indices(series, layout, index)
    first_page = series[page_indices[0]] if page_indices else None
    is_inferred_stack = not axes and series.axes == "QYX" and layout.axes == "ZYX"
    could_be_bands = is_inferred_stack and 1 < series.shape[0] <= MAX_INFERRED_BAND_COUNT
    return TiffFrame(
        header,
        series.keyframe if first_page is None else first_page.aspage(),
        partial(_read_series, series, layout, index),
        read_pixel_size(tiff),
        read_imagej_channel_names(tiff, index, header.band_count),
        (layout.describe_inferred_axes(),) if could_be_bands else (),
        _list_band_pages(series, layout, page_indices),
    )


def _list_band_pages(series: Any, layout: AxisLayout, page_indices: list[int] | None) -> list[Any]:
    """Return the frame's pages if each holds whole bands of the frame, and otherwise an empty list."""
    page_axes = series.keyframe.axes.replace("S", "C")
    if not layout.axes.replace("S", "C").endswith(page_axes):
        return []
    if page_indices:
        return [series[index] for index in page_indices]
    if layout.to_header().frame_count == 1:
        return [series[index] for index in range(len(series))]
    return []


def _drop_masks_and_overviews(images: list[Any], get_page: Callable[[Any], Any]) -> list[Any]:
    """Drop the pages or series that only accompany another. Overviews are retained if there is nothing else."""
    images = [image for image in images if not get_page(image).is_mask]
    if not images:
        raise create_corrupt_error("it holds no image")
    return [image for image in images if not get_page(image).is_reduced] or images


def _get_page_layout(page: Any) -> AxisLayout:
    if not all(isinstance(size, Integral) for size in page.shape):
        raise create_corrupt_error("its width or height is invalid")
    return AxisLayout(page.shape, page.axes)


def _get_series_layout(series: Any, axes: str | None) -> AxisLayout:
    if axes:
        return parse_layout(series.shape, axes)
    if series.kind == "shaped" and series.axes == "QYX":
        # Without metadata, tifffile stores an (H, W, C) array as one narrow page per row.
        has_bands_last = series.shape[2] <= MAX_INFERRED_BAND_COUNT < min(series.shape[:2])
        return AxisLayout(series.shape, "YXC" if has_bands_last else "ZYX")
    if not {"Y", "X"} <= set(series.axes):
        raise ImageError(format_message("its axes {} have no rows and columns; name them with `axes`", series.axes))
    return AxisLayout(series.shape, series.axes)


def _list_frame_page_indices(series: Any, layout: AxisLayout, frame: int) -> list[int] | None:
    """Return the indices in `series` of the pages of `frame`, or None if it has no pages of its own."""
    index = layout.get_frame_index(frame)
    page_axis_count = max(len(index) - len(series.keyframe.shape), 0)  # The leading axes index pages.
    page_grid = series.shape[:page_axis_count]
    if layout.to_header().frame_count == 1 or len(series) != math.prod(page_grid):
        return None
    if any(isinstance(selector, int) for selector in index[page_axis_count:]):
        return None
    page_indices = [0]
    for size, selector in zip(page_grid, index, strict=False):
        positions = [selector] if isinstance(selector, int) else range(size)
        page_indices = [page_index * size + position for page_index in page_indices for position in positions]
    return page_indices


def _read_series(series: Any, layout: AxisLayout, frame: int) -> np.ndarray:
    if page_indices := _list_frame_page_indices(series, layout, frame):
        check_complete([series[key] for key in page_indices])
        values = series.parent.asarray(key=page_indices, series=series, maxworkers=get_thread_count())
        return _convert_to_pixels(values, layout)
    if series.dataoffset is not None and _has_contiguous_frames(layout):
        return _convert_to_pixels(_read_contiguous_frame(series, layout, frame), layout)
    if series.size > MAX_VALUES:
        raise ImageError(f"its frames can only be read together, which is over the limit of {MAX_VALUES:,} values")
    check_complete(list(series))
    return _convert_to_pixels(_read_all_values(series, layout)[layout.get_frame_index(frame)], layout)


def _has_contiguous_frames(layout: AxisLayout) -> bool:
    """Test whether there are several frames, and their axes precede all others."""
    is_frame_axis = [isinstance(selector, int) for selector in layout.get_frame_index(0)]
    return layout.to_header().frame_count > 1 and is_frame_axis == sorted(is_frame_axis, reverse=True)


def _read_contiguous_frame(series: Any, layout: AxisLayout, frame: int) -> np.ndarray:
    """Read from an uncompressed stack without a page for each frame, which is how ImageJ saves over 4 GB."""
    file = series.parent.filehandle
    if series.dataoffset + series.nbytes > file.size:
        raise ImageError("the file is truncated")
    value_count = math.prod(layout.to_header()[:3])
    file.seek(series.dataoffset + frame * value_count * series.dtype.itemsize)
    return np.asarray(file.read_array(series.parent.byteorder + series.dtype.char, value_count))


def _read_pages(pages: list[Any], frame: int) -> np.ndarray:
    """Stack the bands of `pages` into shape (H, W, C). `frame` is an index within a page, which may hold a volume."""
    check_complete(pages)
    layout = _get_page_layout(pages[0])
    channels = [
        _convert_to_pixels(_read_all_values(page, layout)[layout.get_frame_index(frame)], layout) for page in pages
    ]
    return channels[0] if len(channels) == 1 else np.dstack(channels)


def _read_all_values(image: Any, layout: AxisLayout) -> np.ndarray:
    values = image.asarray(maxworkers=get_thread_count())
    if values.size != math.prod(layout.shape):
        raise create_corrupt_error("the pixel data does not match the declared size")
    return values.reshape(layout.shape)


def _convert_to_pixels(values: np.ndarray, layout: AxisLayout) -> np.ndarray:
    if values.size != math.prod(layout.to_header()[:3]):
        raise create_corrupt_error("the pixel data does not match the declared size")
    return layout.to_pixels(values)
