"""Reading a window of a TIFF page from only the blocks (tiles or strips) that overlap it."""

import math
from typing import Any

import numpy as np

from segtool.image.window import Window
from segtool.io.readers.formats import create_corrupt_error
from segtool.parallel import imap_threads


def get_block_shape(page: Any) -> tuple[int, int]:
    """Return the (height, width) of the smallest unit of `page` that can be read independently."""
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    block_height = 1 if page.is_final else min(page.rowsperstrip, page.imagelength)
    return block_height, page.imagewidth


def read_window(page: Any, window: Window) -> np.ndarray:
    """Return the samples in `window`, with shape (H, W, samples per pixel) and the dtype of `page`."""
    read_plane = _read_uncompressed_rows if page.is_final and not page.is_tiled else _read_blocks
    plane_count = page.shaped[0]  # A planar TIFF stores each sample in a separate plane.
    planes = [read_plane(page, plane, window) for plane in range(plane_count)]
    return planes[0] if plane_count == 1 else np.dstack(planes)


def _read_uncompressed_rows(page: Any, plane: int, window: Window) -> np.ndarray:
    """Read by file offset, because an uncompressed page is often a single strip of any size."""
    _, _, height, width, sample_count = page.shaped
    values_per_row = width * sample_count
    first_row = plane * height + window.top
    file = page.parent.filehandle
    file.seek(page.dataoffsets[0] + first_row * values_per_row * page.dtype.itemsize)
    values = file.read_array(page.parent.byteorder + page.dtype.char, window.shape[0] * values_per_row)
    return values.reshape(-1, width, sample_count)[:, window.left : window.right]


def _read_blocks(page: Any, plane: int, window: Window) -> np.ndarray:
    plane_count, _, height, width, sample_count = page.shaped
    block_height, block_width = get_block_shape(page)
    grid_height = math.ceil(height / block_height)
    grid_width = math.ceil(width / block_width)
    if len(page.dataoffsets) < plane_count * grid_height * grid_width:
        raise create_corrupt_error("the pixel data does not match the declared size")
    index_to_block = {
        (plane * grid_height + block.top // block_height) * grid_width + block.left // block_width: block
        for block in window.list_overlapping_tiles((block_height, block_width))
    }
    offsets = [page.dataoffsets[index] for index in index_to_block]
    byte_counts = [page.databytecounts[index] for index in index_to_block]
    values = np.zeros((*window.shape, sample_count), page.dtype)

    def decode_block(encoded_block: tuple[bytes | None, int]) -> None:
        content, index = encoded_block
        decoded, *_ = page.decode(content, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader)
        if decoded is not None:  # A sparse file omits its empty blocks.
            block = index_to_block[index]
            overlap = block.intersect(window)
            values[overlap.get_relative_slices(window)] = decoded[0][overlap.get_relative_slices(block)]

    encoded_blocks = list(page.parent.filehandle.read_segments(offsets, byte_counts, list(index_to_block)))
    list(imap_threads(decode_block, encoded_blocks))
    return values
