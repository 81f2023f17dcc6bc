"""Decide which images are tiled. Only the header and the options are used, so that planning can name the outputs."""

import math
from collections.abc import Sequence

from segtool.errors import ImageError, format_message
from segtool.image.picture import describe_size_excess
from segtool.image.window import Window
from segtool.io.readers.frame import Header
from segtool.options import CommonOptions, MeanShiftOptions, Options

_MAX_UNTILED_PIXELS = 13_000_000  # about 1 to 1.5 GB, in the scenes that work at full resolution
# Above this size, a 16-bit PNG has less than one label per 1,000 pixels, and some programs reject PNG files.
LARGE_PIXEL_COUNT = 64_000_000
_MAX_UNTILED_VALUES = 200_000_000


def _find_tiling_conflict(options: CommonOptions) -> str | None:
    """Return the option or method that rules out tiling, or None if there is none."""
    return options.find_conflicts()["tile_size"] if isinstance(options, MeanShiftOptions) else options.method


def may_tile(shape: Sequence[int], options: CommonOptions) -> bool:
    """Return whether the image is tiled, unless it proves to be a photograph or its objects are too large for tiles."""
    if not isinstance(options, MeanShiftOptions) or _find_tiling_conflict(options):
        return False
    if options.tile_size and max(shape[:2]) > options.tile_size:
        return True
    return math.prod(shape[:2]) > _MAX_UNTILED_PIXELS or math.prod(shape[:3]) > _MAX_UNTILED_VALUES


def should_distribute_tiles(header: Header, options: CommonOptions, is_alone: bool) -> bool:
    """Return whether to distribute the image's tiles. A batch of large photographs is better distributed by image."""
    is_explicit = isinstance(options, MeanShiftOptions) and (options.scene != "auto" or options.tile_size is not None)
    is_likely = is_explicit or header.is_georeferenced or math.prod(header[:2]) > LARGE_PIXEL_COUNT
    return may_tile(header[:3], options) and (is_alone or is_likely)


def has_tiff_outputs(header: Header, options: CommonOptions) -> bool:
    """Return whether the label image and the rendered outputs are TIFF files by default."""
    if not is_read_by_windows(header, options):
        return False
    return math.prod(header[:2]) > LARGE_PIXEL_COUNT or bool(describe_size_excess(*header[:3]))


def is_read_by_windows(header: Header, options: CommonOptions) -> bool:
    exceeds_threshold = math.prod(header[:2]) > LARGE_PIXEL_COUNT or math.prod(header[:3]) > _MAX_UNTILED_VALUES
    has_crop = isinstance(options, Options) and options.crop is not None
    return exceeds_threshold and header.supports_windows and (has_crop or may_tile(header[:3], options))


def check_tiling_size(header: Header, options: CommonOptions) -> None:
    """Raise ImageError if the image exceeds the in-memory limits and the options rule out tiles."""
    window = Window.from_shape(header)
    if options.crop and is_read_by_windows(header, options):
        window = window.intersect(Window.from_bbox(options.crop))
    size_excess = not window.is_empty and describe_size_excess(*window.shape, header.band_count)
    if not size_excess:
        return
    conflict = _find_tiling_conflict(options)
    if conflict:
        hint = format_message(
            "meanshift can segment it by tiles, in the aerial and objects scenes and without `segments` or `max_size`"
        )
        raise ImageError(format_message("{} for {}; {}", size_excess, conflict, hint))
