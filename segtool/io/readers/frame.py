"""The interface of the format readers, and the decoding steps that they have in common."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from segtool.errors import ImageError, format_message
from segtool.image.picture import Picture, get_full_scale
from segtool.image.window import Window, split_into_windows

MAX_INFERRED_BAND_COUNT = 16  # An unnamed axis up to this size, beside two longer ones, is taken to be the band axis.
WINDOW_ALIGNMENT = 512  # Read windows start at multiples of this many columns, and have about this many rows.
_WINDOW_VALUE_COUNT = 1 << 24  # the target number of values in a read window
_MAX_BLOCK_VALUE_COUNT = 1 << 28

# The EXIF orientations that need each operation. The transposition is applied before the flips.
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_VERTICALLY_FLIPPED_ORIENTATIONS = (3, 4, 7, 8)
_HORIZONTALLY_FLIPPED_ORIENTATIONS = (2, 3, 6, 7)


class ReadOptions(NamedTuple):
    """Options for reading a file. A value of None is taken from the file, or inferred."""

    frame: int | None = None
    axes: str | None = None
    alpha: str | None = None
    convert_colors: bool = True  # False keeps palette indices and applies no color profile.


class Header(NamedTuple):
    height: int
    width: int
    band_count: int
    frame_count: int = 1
    is_georeferenced: bool = False
    supports_windows: bool = False  # True if the file can be read window by window


class DecodedImage(NamedTuple):
    image: Picture
    alpha: np.ndarray | None = None  # the band that the file declares as alpha, not yet applied


DecodedWindow = tuple[Window, DecodedImage]


class Frame(NamedTuple):
    """One image of an open file, whose pixels have not been read yet."""

    header: Header
    decode: Callable[[], DecodedImage]
    read_windows: Callable[[str], Iterator[DecodedWindow]] | None = None  # takes a temporary directory


def is_readable_by_windows(header: Header, block_shape: tuple[int, int]) -> bool:
    """Test whether a block, the smallest unit that the file can decode, is small enough to hold in memory."""
    return math.prod(block_shape) * header.band_count <= _MAX_BLOCK_VALUE_COUNT


def list_read_windows(header: Header, block_shape: tuple[int, int] = (1, 1)) -> list[Window]:
    """Split the image into a regular grid of windows that consist of whole blocks, so no block is decoded twice."""
    block_height, block_width = block_shape
    pixel_count = _WINDOW_VALUE_COUNT // header.band_count
    min_width = min(math.lcm(block_width, WINDOW_ALIGNMENT), header.width)
    target_height = min(WINDOW_ALIGNMENT, pixel_count // min_width)
    window_height = max(target_height // block_height, 1) * block_height
    window_width = max(pixel_count // window_height // min_width, 1) * min_width
    return split_into_windows((header.height, header.width), (window_height, window_width))


def check_frame(frame: int | None, frame_count: int) -> int:
    """Return the index `frame`, or 0 for None. Raise ImageError if it is out of range."""
    if frame is not None and not 0 <= frame < frame_count:
        template = "`frame={}` does not exist: the file has {}, counted from 0"
        raise ImageError(format_message(template, frame, frame_count))
    return frame or 0


def split_alpha(pixels: np.ndarray, band: int = -1) -> tuple[np.ndarray, np.ndarray]:
    """Split (H, W, C) pixels into the other bands, of shape (H, W, C - 1), and `band`, of shape (H, W)."""
    return np.delete(pixels, band, axis=2), pixels[..., band]


def unpremultiply(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Convert (H, W, C) pixels that are premultiplied by the (H, W) `alpha` to straight alpha."""
    opaque = get_full_scale(alpha.dtype)
    if alpha.dtype == bool or (alpha == opaque).all():
        return pixels
    gain = np.float32(opaque) / np.where(alpha > 0, alpha, opaque)
    straight = pixels * gain[..., None]
    return straight if alpha.dtype.kind == "f" else np.minimum(straight.round(), opaque).astype(pixels.dtype)


def is_upright(orientation: Any) -> bool:
    return orientation not in (
        *_TRANSPOSED_ORIENTATIONS,
        *_VERTICALLY_FLIPPED_ORIENTATIONS,
        *_HORIZONTALLY_FLIPPED_ORIENTATIONS,
    )


def apply_orientation(array: np.ndarray, orientation: Any) -> np.ndarray:
    """Transform an (H, W) or (H, W, C) array with an EXIF or TIFF `orientation` so that it is upright."""
    if is_upright(orientation):
        return array
    # NumPy transposes several times faster if each pixel is viewed as a single element.
    bands = np.ascontiguousarray(np.atleast_3d(array))
    pixels = bands.view(f"V{bands[0, 0].nbytes}")
    if orientation in _TRANSPOSED_ORIENTATIONS:
        pixels = pixels.swapaxes(0, 1)
    if orientation in _VERTICALLY_FLIPPED_ORIENTATIONS:
        pixels = pixels[::-1]
    if orientation in _HORIZONTALLY_FLIPPED_ORIENTATIONS:
        pixels = pixels[:, ::-1]
    return pixels.copy().view(array.dtype).reshape(pixels.shape[:2] + array.shape[2:])


def assemble_image(
    pixels: np.ndarray,
    alpha: np.ndarray | None = None,
    valid: np.ndarray | None = None,
    orientation: Any = 1,
    **metadata: Any,
) -> DecodedImage:
    """Orient the (H, W, C) `pixels` and the (H, W) `alpha` and `valid`. `metadata` holds further Picture fields."""
    image = Picture.from_array(apply_orientation(pixels, orientation), **metadata)
    if valid is not None:
        image = image.restrict_valid(apply_orientation(valid, orientation))
    return DecodedImage(image, None if alpha is None else apply_orientation(alpha, orientation))


def get_rgb_bands(pixels: np.ndarray) -> tuple[int, ...]:
    """Return `Picture.rgb_bands` for a format that holds only grayscale or RGB."""
    return (0, 1, 2) if pixels.shape[2] == 3 else ()
