"""Encoding rasters that are rendered by windows: the label image and the images of the input's size.

A large TIFF is written a window at a time. Any other raster is assembled in memory first.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from segtool.image.window import Window, split_into_windows
from segtool.io.atomic import Content
from segtool.io.writers.images import (
    TIFF_SUFFIXES,
    build_resolution_tags,
    choose_label_dtype,
    encode_image,
    encode_labels,
)
from segtool.results.result import Result
from segtool.tiling.policy import LARGE_PIXEL_COUNT

RenderWindow = Callable[[Window], np.ndarray]

_WINDOW_SHAPE = (1024, 2048)


def encode_rendered_image(result: Result, render_window: RenderWindow, suffix: str) -> Content:
    if path := _try_write_bigtiff(result, render_window, suffix):
        return path
    return encode_image(render_full_image(result, render_window), suffix, result.image.georeference)


def encode_label_image(result: Result, suffix: str) -> Content:
    dtype = choose_label_dtype(result.segment_table.max_number, suffix)
    georeference = result.image.georeference
    pixel_size = result.image.pixel_size

    def render_window(window: Window) -> np.ndarray:
        return result.segment_table.to_numbers(result.labels[window.slices]).astype(dtype, copy=False)

    settings = {"nodata": 0} if georeference else build_resolution_tags(pixel_size)
    if path := _try_write_bigtiff(result, render_window, suffix, **settings):
        return path
    return encode_labels(render_full_image(result, render_window), suffix, georeference, pixel_size)


def render_full_image(result: Result, render_window: RenderWindow) -> np.ndarray:
    """Return the whole raster. A result on disk is rendered by windows, which bounds the temporary arrays."""
    if not result.temporary_directory:
        return render_window(Window.from_shape(result.shape))
    first_pixel = render_window(Window(0, 0, 1, 1))
    canvas = np.empty(result.shape + first_pixel.shape[2:], first_pixel.dtype)
    for window in split_into_windows(result.shape, _WINDOW_SHAPE):
        canvas[window.slices] = render_window(window)
    return canvas


def _try_write_bigtiff(result: Result, render_window: RenderWindow, suffix: str, **settings: Any) -> Path | None:
    """Write a tiled BigTIFF if the result is on disk, and is large or georeferenced. Otherwise return None.

    More programs can open a classic TIFF, so that is preferred for other results.
    """
    if not result.temporary_directory or suffix.lower() not in TIFF_SUFFIXES:
        return None
    georeference = result.image.georeference
    if not georeference and math.prod(result.shape) <= LARGE_PIXEL_COUNT:
        return None
    from segtool.io.writers.bigtiff import write_bigtiff

    return write_bigtiff(
        result.temporary_directory, render_window, result.is_empty, result.shape, georeference, **settings
    )
