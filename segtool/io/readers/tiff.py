"""Reader for TIFF: any bit depth, planar, multiband, stacks and OME. Geospatial pages are delegated to GDAL."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO, Literal

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from segtool.errors import ImageError
from segtool.image.window import Window
from segtool.io.readers.formats import create_corrupt_error, create_unsupported_error
from segtool.io.readers.frame import (
    DecodedImage,
    DecodedWindow,
    Frame,
    Header,
    ReadOptions,
    assemble_image,
    is_readable_by_windows,
    is_upright,
    list_read_windows,
    split_alpha,
    unpremultiply,
)
from segtool.io.readers.imagej_calibration import apply_intensity_calibration, is_calibrated
from segtool.io.readers.sem import read_sem_metadata
from segtool.io.readers.sidecars import find_sidecars, get_file_path
from segtool.io.readers.stack_cache import get_stack_state
from segtool.io.readers.tiff_frames import FrameIndex, TiffFrame, build_frame_index, check_complete, find_mask_page
from segtool.io.readers.tiff_windows import get_block_shape, read_window

_GDAL_TAGS = (
    "ModelPixelScaleTag",
    "ModelTiepointTag",
    "ModelTransformationTag",
    "GeoKeyDirectoryTag",
    "RPCCoefficientTag",
    "GDAL_NODATA",
)
_JPEG_COMPRESSIONS = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_PACKED_RGB_BITS = (5, 6, 5)
_PHOTOMETRIC_TO_MODE = {
    (PHOTOMETRIC.MINISBLACK, 1): "L",
    (PHOTOMETRIC.RGB, 3): "RGB",
    (PHOTOMETRIC.YCBCR, 3): "RGB",
    (PHOTOMETRIC.PALETTE, 3): "RGB",
    (PHOTOMETRIC.SEPARATED, 4): "CMYK",
    (PHOTOMETRIC.CIELAB, 3): "LAB",
}
_RAW_SENSOR_PHOTOMETRICS = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_MAX_DISPLAY_LUT_STEP = 16  # the median difference of consecutive entries, summed over red, green and blue


def open_frame(file: BinaryIO, options: ReadOptions) -> Frame:
    path = get_file_path(file)
    file_name = os.path.basename(path or "")
    find_frame = get_stack_state(
        file, (file_name, options.axes), lambda stream: _index_tiff(stream, file_name, options.axes)
    )
    tiff_frame = find_frame(options.frame)
    _check_tags(tiff_frame.page)
    requires_gdal = _requires_gdal(tiff_frame.page)
    if requires_gdal or find_sidecars(path):
        return _open_with_gdal(file, tiff_frame, options, requires_gdal)
    return _open_with_tifffile(tiff_frame, options, tiff_frame.header)


def _index_tiff(file: BinaryIO, file_name: str, axes: str | None) -> FrameIndex:
    # tifffile would open the other files that multi-file OME, Micro-Manager and NDTiff data sets refer to.
    tiff = tifffile.TiffFile(file, name="image", _multifile=False, is_mmstack=False, is_ndtiff=False)
    _check_last_page(tiff)
    return build_frame_index(tiff, file_name, axes)


def _open_with_tifffile(tiff_frame: TiffFrame, options: ReadOptions, header: Header, **spatial_metadata: Any) -> Frame:
    # A georeference refers to the stored pixel grid.
    orientation = 1 if header.is_georeferenced else tiff_frame.page.tags.valueof("Orientation")

    sem_metadata = read_sem_metadata(tiff_frame.page)
    spatial_metadata["pixel_size"] = (
        spatial_metadata.get("pixel_size") or tiff_frame.pixel_size or sem_metadata.pixel_size
    )
    scan_height = sem_metadata.scan_height if is_upright(orientation) else None

    def interpret_window(window: Window, pixels: np.ndarray, valid: np.ndarray | None) -> DecodedImage:
        decoded = _interpret_pixels(tiff_frame, pixels, valid, options, orientation, **spatial_metadata)
        if scan_height is None:
            return decoded
        is_scanned = np.arange(window.top, window.bottom)[:, None] < scan_height
        image = decoded.image.restrict_valid(np.broadcast_to(is_scanned, window.shape))
        return decoded._replace(image=replace(image, field_of_view=Window(0, 0, scan_height, header.width)))

    def decode_frame() -> DecodedImage:
        pixels = tiff_frame.read_pixels()
        mask = find_mask_page(tiff_frame.page) if tiff_frame.is_one_page else None
        valid = None if mask is None else mask.asarray() != 0
        return interpret_window(Window.from_shape(pixels.shape), pixels, valid)

    def read_windows(_temporary_directory: str) -> Iterator[DecodedWindow]:
        check_complete(list(tiff_frame.pages))
        pages = [page.aspage() for page in tiff_frame.pages]
        mask = find_mask_page(tiff_frame.page) if tiff_frame.is_one_page else None
        for window in list_read_windows(header, get_block_shape(tiff_frame.page)):
            pixels = np.dstack([read_window(page, window) for page in pages])
            valid = None if mask is None else read_window(mask, window)[..., 0] != 0
            yield window, interpret_window(window, pixels, valid)

    supports_windows = is_upright(orientation) and _supports_windows(tiff_frame)
    return Frame(header._replace(supports_windows=supports_windows), decode_frame, read_windows)


def _supports_windows(tiff_frame: TiffFrame) -> bool:
    page = tiff_frame.page
    is_2d = set(page.axes) <= set("YXS")
    has_all_bands = len(tiff_frame.pages) * page.samplesperpixel == tiff_frame.header.band_count
    if not (is_2d and has_all_bands) or _may_have_display_lut(page):
        return False
    return is_readable_by_windows(tiff_frame.header, get_block_shape(page))


def _may_have_display_lut(page: Any) -> bool:
    """Test whether the palette may be a display LUT. Deciding that requires all the pixels of `page`."""
    return page.photometric == PHOTOMETRIC.PALETTE and (page.parent.is_imagej or page.parent.is_ome)


def _requires_gdal(page: Any) -> bool:
    """Detect GDAL's tags, and the compression schemes for which tifffile loses the mask or the colors."""
    has_separate_bands = page.photometric == PHOTOMETRIC.MINISBLACK or page.planarconfig == PLANARCONFIG.SEPARATE
    is_banded_jpeg = page.compression == COMPRESSION.JPEG and page.samplesperpixel > 1 and has_separate_bands
    describes_bands = re.search('role="(description|scale|offset)"', str(page.tags.valueof("GDAL_METADATA")))
    has_gdal_tags = bool(describes_bands) or any(tag in page.tags for tag in _GDAL_TAGS)
    return has_gdal_tags or is_banded_jpeg or page.compression == COMPRESSION.LERC


def _open_with_gdal(file: BinaryIO, tiff_frame: TiffFrame, options: ReadOptions, requires_gdal: bool) -> Frame:
    from segtool.io.readers.gdal import has_relevant_sidecars, open_raster, read_georeference
    from segtool.io.readers.gdal_sandbox import RasterSource

    page = tiff_frame.page
    source = RasterSource(file, "GTiff", page.offset if page.index else None)
    # GDAL would read only the first page of a multi-page frame, and it applies sidecars only to the file's first page.
    uses_gdal_pixels = tiff_frame.is_one_page and (requires_gdal or (page.index == 0 and has_relevant_sidecars(source)))
    if not uses_gdal_pixels:
        shares_sidecars = not requires_gdal and page.shape == page.parent.pages.first.shape
        spatial_metadata = read_georeference(RasterSource(file, "GTiff") if shares_sidecars else source)
        header = tiff_frame.header._replace(is_georeferenced=spatial_metadata["georeference"] is not None)
        return _open_with_tifffile(tiff_frame, options, header, **spatial_metadata)
    has_calibration = options.convert_colors and is_calibrated(page)
    raster_options = options._replace(convert_colors=False) if has_calibration else options
    raster = open_raster(source, raster_options, page.tags.valueof("Orientation"))

    def add_tiff_metadata(decoded: DecodedImage) -> DecodedImage:
        pixel_size = decoded.image.pixel_size or tiff_frame.pixel_size
        image = replace(decoded.image, pixel_size=pixel_size, notices=tiff_frame.notices)
        if has_calibration and not image.scales:
            image = apply_intensity_calibration(image, page.parent.imagej_metadata)
        return decoded._replace(image=image)

    def decode_frame() -> DecodedImage:
        check_complete([page])
        return add_tiff_metadata(raster.decode())

    def read_windows(temporary_directory: str) -> Iterator[DecodedWindow]:
        check_complete([page])
        assert raster.read_windows
        return ((window, add_tiff_metadata(decoded)) for window, decoded in raster.read_windows(temporary_directory))

    return Frame(raster.header._replace(frame_count=tiff_frame.header.frame_count), decode_frame, read_windows)


def _check_last_page(tiff: tifffile.TiffFile) -> None:
    """Reject a page offset beyond the end of the file. tifffile only logs it, and would return a partial stack."""
    if len(tiff.pages) and (position := tiff.pages.next_page_offset):
        tiff.filehandle.seek(position)
        byte_order: Literal["little", "big"] = "little" if tiff.byteorder == "<" else "big"
        next_offset = int.from_bytes(tiff.filehandle.read(tiff.tiff.offsetsize), byte_order)
        if next_offset >= tiff.filehandle.size:
            raise ImageError("the file is truncated")


def _check_tags(page: Any) -> None:
    """Reject unsupported and inconsistent tags, which tifffile does not validate."""
    if page.is_dng or page.photometric in _RAW_SENSOR_PHOTOMETRICS:
        raise create_unsupported_error("a camera's raw file")
    if page.dtype is None or (not isinstance(page.bitspersample, int) and page.bitspersample != _PACKED_RGB_BITS):
        raise ImageError(f"samples of {page.bitspersample} bits in this format cannot be read")
    if page.dtype.kind == "c":
        raise create_unsupported_error("a raster of complex values")
    if isinstance(page.compression, COMPRESSION) and page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise create_unsupported_error(f"a TIFF with {page.compression.name} compression")
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is None:
        raise create_corrupt_error("its palette is missing")
    if len(page.extrasamples) >= page.samplesperpixel:
        raise create_corrupt_error("all its samples are declared as extra samples")


def _interpret_pixels(
    tiff_frame: TiffFrame,
    pixels: np.ndarray,
    valid: np.ndarray | None,
    options: ReadOptions,
    orientation: Any,
    **spatial_metadata: Any,
) -> DecodedImage:
    """Apply the tags of the frame to its stored (H, W, C) `pixels`. `valid` is its (H, W) mask, if it has one."""
    page = tiff_frame.page
    alpha = None
    extra_samples = enumerate(page.extrasamples, start=pixels.shape[2] - len(page.extrasamples))
    alpha_samples = [(band, kind) for band, kind in extra_samples if kind != EXTRASAMPLE.UNSPECIFIED]
    if alpha_samples and not options.axes:
        alpha_band, alpha_kind = alpha_samples[0]
        pixels, alpha = split_alpha(pixels, alpha_band)
        if alpha_kind == EXTRASAMPLE.ASSOCALPHA and options.alpha != "band":
            pixels = unpremultiply(pixels, alpha)
    has_calibration = options.convert_colors and is_calibrated(page)
    if options.convert_colors and not options.axes and not has_calibration:
        pixels = _convert_colors(pixels, page)
    is_gray = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    has_names = any(tiff_frame.band_names) and len(tiff_frame.band_names) == pixels.shape[2]
    image, alpha = assemble_image(
        pixels,
        alpha,
        valid,
        orientation,
        inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
        lossy=page.compression in _JPEG_COMPRESSIONS,
        georeference=spatial_metadata.get("georeference"),
        pixel_size=spatial_metadata["pixel_size"],
        band_names=tiff_frame.band_names if has_names else (),
        rgb_bands=(0, 1, 2) if not is_gray and tiff_frame.is_one_page and pixels.shape[2] >= 3 else (),
        is_multichannel=is_gray and not options.axes,
        notices=tiff_frame.notices,
    )
    if has_calibration:
        image = apply_intensity_calibration(image, page.parent.imagej_metadata)
    return DecodedImage(image, alpha)


def _convert_colors(pixels: np.ndarray, page: Any) -> np.ndarray:
    """Apply the palette, the color model and the ICC profile of `page` to (H, W, C) `pixels`."""
    bit_depth = page.bitspersample if isinstance(page.bitspersample, int) else 8
    if page.photometric == PHOTOMETRIC.PALETTE and pixels.shape[2] == 1:
        if pixels.dtype.kind not in "bu" or pixels.max() >= page.colormap.shape[1]:
            return pixels  # The values are measurements with a display LUT, not palette indices.
        palette = page.colormap.T
        if palette.max() > 255:  # The standard specifies 16-bit entries, but some programs write 8-bit ones.
            palette = palette >> 8
        if _may_have_display_lut(page) and _is_display_lut(palette, pixels):
            return pixels
        pixels = palette.astype(np.uint8)[pixels[..., 0].astype(np.uint16)]
        bit_depth = 8
    elif page.photometric == PHOTOMETRIC.YCBCR and page.compression not in _JPEG_COMPRESSIONS:
        from PIL import Image

        pixels = np.asarray(Image.frombytes("YCbCr", pixels.shape[1::-1], pixels.tobytes()).convert("RGB"))
    elif bit_depth in range(2, 8):
        pixels = (pixels * (255 / (2**bit_depth - 1))).round().astype(np.uint8)
        bit_depth = 8
    if mode := _PHOTOMETRIC_TO_MODE.get((page.photometric, pixels.shape[2])):
        from segtool.io.readers.color_profiles import convert_to_srgb

        pixels = convert_to_srgb(pixels, mode, page.iccprofile, bit_depth)
    return pixels


def _is_display_lut(palette: np.ndarray, indices: np.ndarray) -> bool:
    """Detect a smooth ramp, which colors measurements. The palette of a color image is discontinuous."""
    used_entries = palette[int(indices.min()) : int(indices.max()) + 1].astype(int)
    steps = abs(np.diff(used_entries, axis=0)).sum(1)
    return not len(steps) or bool(np.median(steps) <= _MAX_DISPLAY_LUT_STEP)
