"""Reader for JPEG, PNG, GIF, BMP, PNM, WebP and AVIF.

Pillow decodes them, except where it would lose bit depth or transparency.
"""

import math
import re
import struct
import threading
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from segtool.errors import ImageError
from segtool.image.picture import BANDS_WITH_ALPHA
from segtool.io.readers.color_profiles import convert_to_srgb
from segtool.io.readers.formats import create_corrupt_error, create_unknown_format_error, create_unsupported_error
from segtool.io.readers.frame import (
    DecodedImage,
    Frame,
    Header,
    ReadOptions,
    assemble_image,
    check_frame,
    get_rgb_bands,
    split_alpha,
)
from segtool.io.readers.png_chunks import strip_large_text_chunks
from segtool.io.readers.sidecars import find_sidecars, get_file_path
from segtool.io.readers.stack_cache import get_stack_state

# Other formats are excluded because some start external programs. WEBP and AVIF make Pillow load all its plug-ins.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "AVIF")
_GDAL_DRIVERS = {"JPEG": "JPEG", "MPO": "JPEG", "PNG": "PNG", "GIF": "GIF", "BMP": "BMP", "WEBP": "WEBP"}
_MODE_CONVERSIONS = {"1": "L", "P": "RGB", "RGBX": "RGB", "YCbCr": "RGB", "HSV": "RGB", "La": "LA", "RGBa": "RGBA"}
_SUPPORTED_SIGNATURE_PATTERN = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|P[1-6f]\s|RIFF....WEBP|....ftypavi", re.DOTALL)
# A start-of-frame marker with a precision of 9 to 16 bits.
_HIGH_BIT_DEPTH_JPEG_PATTERN = re.compile(rb"\xff[\xc1\xc2\xc3\xc9\xca]\0[\x0b\x11\x14](?P<bits>[\x09-\x10])")
_16_BIT_COLOR_PNG_MODES = ("RGB;16B", "RGBA;16B", "LA;16B")  # Pillow keeps 16 bits only in plain grayscale
_MAX_HEADER_SIZE = 1 << 20  # bytes
_MAX_8_BIT_VALUE = 255
# The flags byte of an AVIF's codec configuration. The offset is from the box type, "av1C".
_AV1_FLAGS_OFFSET = 6
_AV1_HIGH_BIT_DEPTH = 0x40
_AV1_TWELVE_BITS = 0x20
_size_limit_lock = threading.Lock()


def open_frame(file: BinaryIO, options: ReadOptions) -> Frame:
    # Later frames are drawn over earlier ones, so the decoder continues from the previous frame where it can.
    content, image = get_stack_state(file, "decoder", _open_decoder) if options.frame else _open_decoder(file)
    frame_count = getattr(image, "n_frames", 1)
    if frame := check_frame(options.frame, frame_count):
        if image.format == "PNG" and image.tell() == frame and not image.tile:
            image.seek(0)  # A cached decoder has discarded this frame's tile, which identifies 16-bit data.
        image.seek(frame)
    if image.format == "MPO":  # The additional frames of a phone's JPEG are previews and depth maps.
        frame_count = 1
    header = Header(image.height, image.width, len(image.getbands()), frame_count)
    sidecars = find_sidecars(get_file_path(file)) if image.format in _GDAL_DRIVERS else {}
    if sidecars:
        from segtool.io.readers.gdal import has_relevant_sidecars, open_raster, read_georeference
        from segtool.io.readers.gdal_sandbox import RasterSource

        source = RasterSource(file, _GDAL_DRIVERS[str(image.format)])
        if header.frame_count > 1:
            metadata = get_stack_state(file, "georeference", lambda _: read_georeference(source))
            return _open_with_georeference(image, content, options, header, metadata)
        if has_relevant_sidecars(source):
            raster = open_raster(source, options, _read_orientation(image))
            if source.driver == "JPEG":
                return raster._replace(decode=lambda: _decode_with_gdal(raster, file))
            return raster
    return Frame(header, lambda: _decode_file(image, content, options))


def _open_decoder(file: BinaryIO) -> tuple[BinaryIO, ImageFile.ImageFile]:
    content = strip_large_text_chunks(file)
    return content, _open_without_size_limit(content)


def _open_with_georeference(
    image: ImageFile.ImageFile, content: BinaryIO, options: ReadOptions, header: Header, metadata: dict[str, Any]
) -> Frame:
    """Open a frame of an animation. GDAL reads only the first, so it provides only the georeference."""

    def decode_frame() -> DecodedImage:
        decoded = _decode_file(image, content, options)
        return decoded._replace(image=replace(decoded.image, **metadata))

    return Frame(header._replace(is_georeferenced=metadata["georeference"] is not None), decode_frame)


def _decode_with_gdal(raster: Frame, jpeg_file: BinaryIO) -> DecodedImage:
    """GDAL either rejects every libjpeg warning or accepts a truncated JPEG, so Pillow checks the file first."""
    jpeg_file.seek(0)
    image = _open_without_size_limit(jpeg_file)
    image.draft("L", (1, 1))  # the fastest decoding that still reads all the data
    image.load()
    return raster.decode()


def open_image(image: Image.Image, options: ReadOptions) -> Frame:
    """Open the current frame of an in-memory Pillow image."""
    if options.frame is not None or options.axes:
        raise ImageError("frame and axes have no effect on a Pillow image; choose its frame with seek()")
    return Frame(Header(image.height, image.width, len(image.getbands())), lambda: _decode_image(image, options))


def _open_without_size_limit(file: BinaryIO) -> ImageFile.ImageFile:
    """Open `file` without Pillow's pixel limit, which is below segtool's, and restore the limit for the caller."""
    with _size_limit_lock:
        limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = None
        try:
            return Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError:
            raise _create_open_error(file) from None
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _create_open_error(file: BinaryIO) -> ImageError:
    file.seek(0)
    prefix = file.read(_MAX_HEADER_SIZE)
    if prefix.startswith(b"\xff\xd8") and (match := _HIGH_BIT_DEPTH_JPEG_PATTERN.search(prefix)):
        return create_unsupported_error(f"a {ord(match['bits'])}-bit JPEG")
    if _SUPPORTED_SIGNATURE_PATTERN.match(prefix):
        return create_corrupt_error("its header cannot be read")
    return create_unknown_format_error(file)


def _decode_file(image: ImageFile.ImageFile, file: BinaryIO, options: ReadOptions) -> DecodedImage:
    if stored := _read_stored_pixels(image, file):
        pixels, bit_depth = stored
        return _interpret_pixels(pixels, image, options, bit_depth)
    is_depth_reduced = _is_16_bit_color_png(image)  # Decoding discards the tile that this inspects.
    decoded = _decode_image(image, options)
    if is_depth_reduced:
        notice = "this 16-bit APNG frame is drawn over the previous one, and was read at 8 bits"
        return decoded._replace(image=decoded.image.with_notice(notice))
    return decoded


def _decode_image(image: Image.Image, options: ReadOptions) -> DecodedImage:
    keeps_indices = image.mode == "P" and not options.convert_colors
    return _interpret_pixels(np.asarray(image if keeps_indices else _convert_to_standard_mode(image)), image, options)


def _interpret_pixels(
    pixels: np.ndarray, image: Image.Image, options: ReadOptions, bit_depth: int | None = None
) -> DecodedImage:
    """Separate the alpha band of (H, W) or (H, W, C) `pixels`, and apply the profile and orientation of `image`."""
    pixels = np.atleast_3d(pixels)
    alpha = None
    if pixels.shape[2] in BANDS_WITH_ALPHA and image.mode != "CMYK":
        pixels, alpha = split_alpha(pixels)
    elif image.mode.startswith("I") and "transparency" in image.info:
        alpha = pixels[..., 0] != image.info["transparency"]
    mode = "LAB" if image.mode == "LAB" else {1: "L", 3: "RGB", 4: "CMYK"}[pixels.shape[2]]
    profile = image.info.get("icc_profile") if options.convert_colors else None
    pixels = convert_to_srgb(pixels, mode, profile, bit_depth)
    is_lossy = image.format in ("JPEG", "MPO")
    orientation = _read_orientation(image)
    return assemble_image(pixels, alpha, orientation=orientation, lossy=is_lossy, rgb_bands=get_rgb_bands(pixels))


def _read_orientation(image: Image.Image) -> Any:
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, TypeError, struct.error):  # Viewers also ignore corrupt EXIF data.
        return None


def _convert_to_standard_mode(image: Image.Image) -> Image.Image:
    mode = _MODE_CONVERSIONS.get(image.mode, image.mode)
    if image.has_transparency_data and not mode.startswith("I"):
        mode = "LA" if mode in ("L", "LA") else "RGBA"
    return image if mode == image.mode else image.convert(mode)


def _read_stored_pixels(image: ImageFile.ImageFile, file: BinaryIO) -> tuple[np.ndarray, int] | None:
    """Return the pixels and their bit depth, or None to let Pillow decode the frame.

    Pillow truncates or rescales most color formats to 8 bits, and misapplies the color key of 2- and 4-bit PNGs.
    """
    if image.format == "PNG" and image.tile:
        return _read_png(image, file)
    if image.format == "PPM" and image.tile:
        return _read_pnm(image, file)
    if image.format == "AVIF":
        return _read_avif(image, file)
    return None


def _read_png(image: ImageFile.ImageFile, file: BinaryIO) -> tuple[np.ndarray, int] | None:
    raw_mode = image.tile[0].args
    if image.tell() > 0:
        if _is_16_bit_color_png(image) and not _depends_on_previous_frame(image):
            return _read_16_bit_apng_frame(image, file), 16
        return None
    has_packed_color_key = raw_mode in ("L;2", "L;4") and "transparency" in image.info
    if not (has_packed_color_key or ";16" in str(raw_mode)):
        return None
    from imagecodecs import png_decode

    file.seek(0)
    return png_decode(file.read()), 8 if has_packed_color_key else 16


def _is_16_bit_color_png(image: ImageFile.ImageFile) -> bool:
    return image.format == "PNG" and any(tile.args in _16_BIT_COLOR_PNG_MODES for tile in image.tile)


def _depends_on_previous_frame(apng: ImageFile.ImageFile) -> bool:
    from PIL.PngImagePlugin import Blend

    is_blended = apng.info["blend"] == Blend.OP_OVER and apng.has_transparency_data
    return is_blended or apng.info["bbox"] != (0, 0, *apng.size)


def _read_16_bit_apng_frame(image: ImageFile.ImageFile, file: BinaryIO) -> np.ndarray:
    """Decode with imagecodecs, which keeps 16 bits but cannot composite a frame over the previous one."""
    from imagecodecs import apng_decode

    position = file.tell()  # where Pillow's decoder continues
    file.seek(0)
    content = file.read()
    file.seek(position)
    return apng_decode(content, image.tell())


def _read_pnm(image: ImageFile.ImageFile, file: BinaryIO) -> tuple[np.ndarray, int] | None:
    tile: Any = image.tile[0]
    is_binary = tile.codec_name == "ppm" and isinstance(tile.args, tuple)
    is_plain_text_color = tile.codec_name == "ppm_plain" and image.mode == "RGB"
    if not (is_binary or is_plain_text_color):
        return None
    max_value = tile.args[-1]
    if max_value <= _MAX_8_BIT_VALUE:
        return None
    shape = image.height, image.width, len(image.getbands())
    file.seek(tile.offset)
    if is_binary:
        samples = _parse_binary_samples(file.read(), math.prod(shape))
    else:
        samples = _parse_text_samples(file.read(), math.prod(shape), max_value)
    return samples.reshape(shape), max_value.bit_length()


def _parse_binary_samples(content: bytes, sample_count: int) -> np.ndarray:
    dtype = np.dtype(">u2")
    if len(content) < sample_count * dtype.itemsize:
        raise ImageError("the file is truncated")
    return np.frombuffer(content, dtype, sample_count)


def _parse_text_samples(content: bytes, sample_count: int, max_value: int) -> np.ndarray:
    tokens = re.sub(rb"#[^\r\n]*", b"", content).split()[:sample_count]
    if len(tokens) < sample_count:
        raise ImageError("the file is truncated")
    if not all(token.isdigit() and int(token) <= max_value for token in tokens):
        raise create_corrupt_error(f"a sample is not an integer from 0 to {max_value}")
    return np.array(list(map(int, tokens)), np.uint16)


def _read_avif(image: ImageFile.ImageFile, file: BinaryIO) -> tuple[np.ndarray, int] | None:
    file.seek(0)
    content = file.read()
    flags = content[content.find(b"av1C") + _AV1_FLAGS_OFFSET]
    if not flags & _AV1_HIGH_BIT_DEPTH:
        return None
    from imagecodecs import avif_decode

    return avif_decode(content, image.tell()), 12 if flags & _AV1_TWELVE_BITS else 10
