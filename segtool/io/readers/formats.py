"""Format detection from file signatures, and the errors for corrupt and unsupported files."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import BinaryIO

from segtool.errors import ImageError


class FileFormat(Enum):
    TIFF = auto()
    NPY = auto()
    COLOR_PFM = auto()
    JPEG_2000 = auto()
    HEIF = auto()
    OTHER = auto()  # Pillow identifies the remaining formats.


_SIGNATURE_SIZE = 512  # bytes

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SIGNATURE_TO_FORMAT = {
    b"|".join(map(re.escape, TIFF_SIGNATURES)): FileFormat.TIFF,
    rb"\x93NUMPY": FileFormat.NPY,
    rb"PF\s": FileFormat.COLOR_PFM,
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51": FileFormat.JPEG_2000,
    rb"(?!.{0,60}avif)....ftyp(hei[cxms]|hev[cx]|m[is]f1)": FileFormat.HEIF,
}
_UNSUPPORTED_SIGNATURE_TO_DESCRIPTION = {
    rb"%PDF": "a PDF",
    rb"%!PS|\xc5\xd0\xd3\xc6": "PostScript",
    rb"[^\0]*<svg": "an SVG drawing",
    rb"[^\0]*<VRTDataset": "a GDAL virtual raster, made of other files",
    rb"\xff\x0a|\0\0\0\x0cJXL ": "JPEG XL",
    rb"II\xbc": "JPEG XR",
    rb"8BPS": "a Photoshop document",
    rb"gimp xcf": "a GIMP document",
    rb"\x76\x2f\x31\x01": "OpenEXR",
    rb"#\?(RADIANCE|RGBE)": "Radiance HDR",
    rb"P7\s": "a PAM image",
    rb"qoif": "a QOI image",
    rb"DDS ": "a DDS texture",
    rb"\0\0\x01\0[^\0]\0": "an icon",
    rb"\x0a[\0\x02-\x05]\x01[\x01\x02\x04\x08]": "a PCX image",
    rb"IIR[OS]|IIU\0|FUJIFILMCCD|....ftypcrx": "a camera's raw file",
    rb"....ftyp(isom|mp4|qt|M4V)|RIFF....AVI |\x1a\x45\xdf\xa3": "a video",
    rb".{128}DICM": "DICOM",
    rb".{344}n\+1\0": "NIfTI",
    rb".{208}MAP ": "an MRC volume",
    rb"SIMPLE  =": "FITS",
    rb"\x89HDF|\x0e\x03\x13\x01": "HDF or netCDF",
    rb"CDF[\x01\x02\x05]": "netCDF",
    rb"GRIB": "GRIB",
    rb"NITF": "NITF",
    rb"EHFA_HEADER": "an ERDAS Imagine raster",
    rb"(?i:ncols)\s": "an ASCII grid",
    rb"SQLite format": "a GeoPackage or another database",
    rb"ZISRAW": "Zeiss CZI",
    rb"\xda\xce\xbe\x0a": "Nikon ND2",
    rb"\x70\0\0\0....\x2a": "Leica LIF",
    rb"MATLAB": "a MATLAB file",
    rb"PK\x03\x04|\x1f\x8b": "an archive",
}

# These modules raise arbitrary exception types for a corrupt file, so an error is classified by its traceback.
_DECODER_MODULES = (
    "PIL",
    "imagecodecs",
    "numpy.lib._format_impl",
    "numpy.lib.format",
    "pillow_heif",
    "rasterio",
    "scipy.io",
    "tifffile",
)
_UNSUPPORTED_FEATURE_PATTERN = re.compile("unsupported|not supported|not implemented|missing codec", re.IGNORECASE)
_SANDBOX_PATH_PATTERN = re.compile(r"\S*\bx\.img'?[:,]? ?")  # the path of the file in `gdal_sandbox`


def detect_format(file: BinaryIO) -> FileFormat:
    prefix = _read_prefix(file)
    if not prefix:
        raise ImageError("the file is empty")
    for signature, file_format in _SIGNATURE_TO_FORMAT.items():
        if re.match(signature, prefix, re.DOTALL):
            return file_format
    return FileFormat.OTHER


def create_unknown_format_error(file: BinaryIO) -> ImageError:
    """Create the error for a file that no reader accepts. It names the format if the signature is known."""
    prefix = _read_prefix(file)
    for signature, description in _UNSUPPORTED_SIGNATURE_TO_DESCRIPTION.items():
        if re.match(signature, prefix, re.DOTALL):
            return create_unsupported_error(description)
    return ImageError("not an image in a format that segtool reads")


def _read_prefix(file: BinaryIO) -> bytes:
    file.seek(0)
    prefix = file.read(_SIGNATURE_SIZE)
    file.seek(0)
    return prefix


@contextmanager
def translate_decoder_errors() -> Iterator[None]:
    """Convert operating system and decoder errors to ImageError. Any other exception is a bug, and propagates."""
    try:
        yield
    except (ImageError, ImportError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise ImageError(error.strerror) from error
        if _is_decoder_error(error):
            detail = _SANDBOX_PATH_PATTERN.sub("", str(error.__cause__ or error))
            if isinstance(error, NotImplementedError) or _UNSUPPORTED_FEATURE_PATTERN.search(detail):
                raise create_unsupported_error(f"an unusual variant of its format ({detail})") from error
            raise create_corrupt_error(detail) from error
        raise


def create_corrupt_error(detail: str) -> ImageError:
    return ImageError(f"the file is corrupt or truncated ({detail})")


def create_unsupported_error(description: str) -> ImageError:
    return ImageError(f"it is {description}, which segtool does not read; convert it to TIFF or PNG")


def _is_decoder_error(error: Exception) -> bool:
    for frame, _ in traceback.walk_tb(error.__traceback__):
        # A Cython frame has no `__name__`, but its function name starts with the module name.
        module = frame.f_globals.get("__name__") or frame.f_code.co_name
        if module.startswith(_DECODER_MODULES):
            return True
    return False
