"""Writing a raster of any size as a tiled BigTIFF, a window at a time.

The writer is tifffile, because GDAL's tile order depends on its cache, and GDAL may not report a full disk.
"""

import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from imagecodecs import deflate_encode

from segtool.image.picture import Georeference
from segtool.image.window import Window, split_into_windows
from segtool.io.chunked_array import ChunkedArray
from segtool.io.temporary_directory import TemporaryDirectory
from segtool.parallel import imap_threads

RenderWindow = Callable[[Window], np.ndarray]

_TILE_SHAPE = (512, 512)
_WINDOW_SHAPE = (512, 2048)  # one tile high, so that the tiles are produced in the file's order
_OVERVIEW_CHUNK_SHAPE = (256, 1024)  # a window, downsampled by 2
# The tags of GeoTIFF, GDAL's metadata and nodata value, and the RPCs.
_GEOREFERENCE_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 42112, 42113, 50844)


def write_bigtiff(
    directory: TemporaryDirectory,
    render_window: RenderWindow,
    is_empty: Callable[[Window], bool],
    shape: tuple[int, int],
    georeference: Georeference | None,
    nodata: int | None = None,
    **settings: Any,
) -> Path:
    """Write a gray, RGB or RGBA raster to a new file in `directory`, and return its path.

    A georeferenced raster has overviews, down to the size of one tile. A window for which `is_empty` is true is
    written as 0 without being rendered. `settings` are passed to tifffile for the first page.
    """
    first_pixel = render_window(Window(0, 0, 1, 1))
    band_shape = first_pixel.shape[2:]
    common_settings: dict[str, Any] = {
        "dtype": first_pixel.dtype,
        "tile": _TILE_SHAPE,
        "compression": "zlib",
        "photometric": "rgb" if band_shape else "minisblack",
        "extrasamples": ["unassalpha"] if band_shape == (4,) else None,
        "metadata": None,
        "software": False,
    }
    settings["extratags"] = _build_georeference_tags(first_pixel, georeference, nodata) if georeference else None
    empty_tile = _compress_tile(np.zeros_like(first_pixel))
    path = directory.create_path()
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        while True:
            overview_shape = (shape[0] + 1) // 2, (shape[1] + 1) // 2
            overview = None
            if georeference is not None and max(shape) > max(_TILE_SHAPE):
                overview = ChunkedArray.create(
                    directory, overview_shape + band_shape, first_pixel.dtype, _OVERVIEW_CHUNK_SHAPE
                )
            tiles = _encode_tiles(render_window, is_empty, empty_tile, shape, overview)
            tiff.write(tiles, shape=shape + band_shape, **common_settings, **settings)
            if overview is None:
                break
            render_window = partial(_read_window, overview)
            is_empty = overview.is_unwritten
            shape = overview_shape
            settings = {"subfiletype": tifffile.FILETYPE.REDUCEDIMAGE}
    return path


def _read_window(array: ChunkedArray, window: Window) -> np.ndarray:
    return array[window.slices]


def _encode_tiles(
    render_window: RenderWindow,
    is_empty: Callable[[Window], bool],
    empty_tile: bytes,
    shape: tuple[int, int],
    overview: ChunkedArray | None,
) -> Iterator[bytes]:
    """Yield the compressed tiles in row-major order, and fill `overview`.

    The overview takes every second pixel, since labels cannot be averaged.
    """

    def encode_window(window: Window) -> list[bytes]:
        tiles = split_into_windows(window.shape, _TILE_SHAPE)
        if is_empty(window):
            return [empty_tile] * len(tiles)
        values = render_window(window)
        if overview:
            overview_window = Window(*((coordinate + 1) // 2 for coordinate in window))
            overview[overview_window.slices] = values[::2, ::2]
        return [_compress_tile(values[tile.slices]) for tile in tiles]

    for tiles in imap_threads(encode_window, split_into_windows(shape, _WINDOW_SHAPE)):
        yield from tiles


def _compress_tile(values: np.ndarray) -> bytes:
    """Pad `values` with 0 to the tile shape, and compress them."""
    tile = np.zeros(_TILE_SHAPE + values.shape[2:], values.dtype)
    tile[Window.from_shape(values.shape).slices] = values
    return bytes(deflate_encode(tile, level=1))


def _build_georeference_tags(
    pixel: np.ndarray, georeference: Georeference, nodata: int | None
) -> list[tuple[Any, ...]]:
    """Return the tags that GDAL writes for a raster of one pixel with this georeference."""
    from segtool.io.writers.geotiff import encode_geotiff

    with tifffile.TiffFile(io.BytesIO(encode_geotiff(pixel, georeference, nodata))) as tiff:
        return [tag.astuple() for tag in tiff.pages.first.tags.values() if tag.code in _GEOREFERENCE_TAGS]
