"""Encoding images and label images in memory.

`--help` reads this module's constants, so NumPy and the encoders are imported on first use.
"""

import io
import os
from typing import TYPE_CHECKING, Any

from segtool.errors import ImageError, UsageError

if TYPE_CHECKING:
    import numpy as np

    from segtool.image.picture import Georeference, PixelSize

# Pillow's format name and settings for each image suffix.
_JPEG = "JPEG", {"quality": 95, "subsampling": 0}
_TIFF = "TIFF", {"compression": "tiff_adobe_deflate"}
IMAGE_FORMATS: dict[str, tuple[str, dict[str, Any]]] = {
    ".png": ("PNG", {}),
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".tif": _TIFF,
    ".tiff": _TIFF,
    ".webp": ("WEBP", {"lossless": True}),
    ".avif": ("AVIF", {"quality": 90, "max_threads": 1}),
    ".gif": ("GIF", {}),
    ".bmp": ("BMP", {}),
    ".ppm": ("PPM", {}),
}
LABEL_SUFFIXES = {"png": ".png", "tiff": ".tif", "npy": ".npy"}
TIFF_SUFFIXES = (".tif", ".tiff")

MAX_16_BIT_LABEL = 65535
_MAX_32_BIT_LABEL = 2**31 - 1
_IMAGEJ_UNITS = {"µm": "um", "Å": "angstrom", "in": "inch"}  # TIFF text tags are ASCII


def get_image_suffix(path: str) -> str:
    """Return the suffix of an output image. Raise UsageError if it is not in IMAGE_FORMATS."""
    suffix = os.path.splitext(path)[1]
    if suffix.lower() not in IMAGE_FORMATS:
        raise UsageError(f"-o {path}: segtool writes images as {', '.join(IMAGE_FORMATS)}")
    return suffix


def encode_image(pixels: "np.ndarray", suffix: str = ".png", georeference: "Georeference | None" = None) -> bytes:
    """Encode uint8 RGB or RGBA in any format, or uint16 gray as PNG. Only a TIFF stores `georeference`."""
    format_name, settings = IMAGE_FORMATS[suffix.lower()]
    if format_name == "PNG":
        return _encode_png(pixels)
    if format_name == "TIFF" and georeference:
        from segtool.io.writers.geotiff import encode_geotiff

        return encode_geotiff(pixels, georeference)
    has_alpha = pixels.shape[2:] == (4,)
    if has_alpha and format_name in ("JPEG", "PPM", "BMP"):
        raise ImageError(f"the image is partly transparent, which {format_name} cannot store; write a .png")
    return _encode_with_pillow(pixels, format_name, settings)


def _encode_png(pixels: "np.ndarray") -> bytes:
    """Use one row filter, and run-length Deflate, which suits uniform regions.

    Pillow tries every row filter, which takes three times as long.
    """
    from imagecodecs import PNG, png_encode

    return bytes(png_encode(pixels, level=1, strategy=PNG.STRATEGY.RLE, filter=PNG.FILTER.UP))


def _encode_with_pillow(pixels: "np.ndarray", format_name: str, settings: dict[str, Any]) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format_name, **settings)
    return file.getvalue()


def choose_label_dtype(max_label: int, suffix: str) -> str:
    if max_label <= MAX_16_BIT_LABEL:
        return "uint16"
    if suffix == ".png":
        raise ImageError(f"labels up to {max_label} do not fit in a 16-bit PNG; use --label-format tiff or npy")
    return "int32" if max_label <= _MAX_32_BIT_LABEL else "int64"


def encode_labels(
    labels: "np.ndarray", suffix: str, georeference: "Georeference | None", pixel_size: "PixelSize | None"
) -> bytes:
    """Encode (height, width) `labels` of the dtype from `choose_label_dtype`. Only a TIFF stores the metadata."""
    import numpy as np

    if suffix == ".png":
        return encode_image(labels)
    if suffix == ".tif" and georeference:
        from segtool.io.writers.geotiff import encode_geotiff

        return encode_geotiff(labels, georeference, nodata=0)
    if suffix == ".tif":
        return _encode_label_tiff(labels, pixel_size)
    file = io.BytesIO()
    np.save(file, labels)
    return file.getvalue()


def build_resolution_tags(pixel_size: "PixelSize | None") -> dict[str, Any]:
    """Return tifffile's settings that store the pixel size in ImageJ's format, which Bio-Formats also reads."""
    from segtool.io.readers.microscopy import convert_for_tiff

    size = convert_for_tiff(pixel_size) if pixel_size else None
    if size is None:
        return {}
    description = f"ImageJ=1.11a\nunit={_IMAGEJ_UNITS.get(size.unit, size.unit)}\n"
    return {"description": description, "resolution": (1 / size.x, 1 / size.y), "resolutionunit": "none"}


def _encode_label_tiff(labels: "np.ndarray", pixel_size: "PixelSize | None") -> bytes:
    import tifffile

    file = io.BytesIO()
    tifffile.imwrite(
        file,
        labels,
        photometric="minisblack",
        compression="zlib",
        compressionargs={"level": 1},
        metadata=None,
        maxworkers=1,
        software=False,
        **build_resolution_tags(pixel_size),
    )
    return file.getvalue()
