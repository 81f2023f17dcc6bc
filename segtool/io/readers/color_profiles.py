"""Conversion to sRGB from an embedded ICC profile, from CMYK and from Lab."""

import io
import itertools
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from segtool.errors import ImageError
from segtool.image.picture import get_full_scale
from segtool.parallel import map_row_chunks

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

_MODE_TO_ICC_COLOR_SPACE = {"L": b"GRAY", "RGB": b"RGB ", "CMYK": b"CMYK"}
_ICC_COLOR_SPACE_FIELD = slice(16, 20)  # bytes of the ICC header
_PROBE_INTENSITIES = np.linspace(0, 255, 6).astype(np.uint8)
_CHUNK_SIZE = 1 << 20


def convert_to_srgb(pixels: np.ndarray, mode: str, profile: bytes | None, bit_depth: int | None = None) -> np.ndarray:
    """Convert (H, W, C) pixels in Pillow's mode L, RGB, CMYK or LAB to sRGB. Grayscale remains one band.

    `bit_depth` is the number of bits per sample, if they may not fill the dtype. The result has the same scale and
    dtype as `pixels`, except that Lab is reduced to uint8.
    """
    white = 2**bit_depth - 1 if bit_depth and pixels.dtype == np.uint16 else get_full_scale(pixels.dtype)
    # Editors often leave the profile of a color original on its grayscale copy. Viewers ignore such a profile.
    if profile and profile[_ICC_COLOR_SPACE_FIELD] != _MODE_TO_ICC_COLOR_SPACE.get(mode):
        profile = None
    if profile is None and mode in ("L", "RGB"):
        return pixels
    if profile is None and mode == "CMYK":
        return _convert_device_cmyk(pixels, white)

    transform = _build_transform(mode, profile)
    if mode in ("L", "RGB") and _is_identity(transform, mode, pixels.shape[2]):
        return pixels
    if mode == "LAB" and pixels.dtype != np.uint8:
        pixels = (pixels >> 8).astype(np.uint8)
    if pixels.dtype not in (np.uint8, np.uint16, np.float32):
        return pixels
    band_count = 1 if mode == "L" else 3
    converted = np.empty((*pixels.shape[:2], band_count), pixels.dtype)

    def convert_rows(top: int, bottom: int) -> None:
        if pixels.dtype == np.uint8:
            srgb = _convert_8_bit(pixels[top:bottom], mode, transform)
        else:
            srgb = _convert_high_bit_depth(pixels[top:bottom], mode, profile, white)
        converted[top:bottom] = srgb[..., :band_count]

    map_row_chunks(convert_rows, pixels.shape, _CHUNK_SIZE)
    return converted


def _convert_device_cmyk(pixels: np.ndarray, white: int) -> np.ndarray:
    """Convert CMYK without a profile: R = (1 - C)(1 - K), and likewise for G and B."""
    transmittance = (white - pixels).astype(np.float32)
    rgb = transmittance[..., :3] * transmittance[..., 3:] / white
    return rgb if pixels.dtype.kind == "f" else rgb.round().astype(pixels.dtype)


def _build_transform(mode: str, profile: bytes | None) -> "ImageCmsTransform":
    """Build the 8-bit transform to sRGB from `profile`, or from Lab if it is None."""
    from PIL import ImageCms

    srgb_profile = ImageCms.createProfile("sRGB")
    try:
        source_profile = io.BytesIO(profile) if profile else ImageCms.createProfile("LAB")
        return ImageCms.buildTransform(source_profile, srgb_profile, mode, "RGB")
    except ImageCms.PyCMSError as error:
        raise ImageError(f"its color profile is corrupt ({error})") from error


def _is_identity(transform: "ImageCmsTransform", mode: str, band_count: int) -> bool:
    """Detect the many sRGB profiles that differ only by rounding. Skipping them is faster and preserves the values."""
    probe = np.array([list(itertools.product(_PROBE_INTENSITIES, repeat=band_count))])
    differences = _convert_8_bit(probe, mode, transform).astype(int) - probe
    return bool(abs(differences).max() <= 1)


def _convert_8_bit(pixels: np.ndarray, mode: str, transform: "ImageCmsTransform") -> np.ndarray:
    height, width = pixels.shape[:2]
    return np.asarray(transform.apply(Image.frombytes(mode, (width, height), pixels.tobytes())))


def _convert_high_bit_depth(pixels: np.ndarray, mode: str, profile: bytes | None, white: int) -> np.ndarray:
    from imagecodecs import cms_profile, cms_transform

    color_space = "gray" if mode == "L" else mode.lower()
    samples = pixels[..., 0] if mode == "L" else pixels
    gain = get_full_scale(pixels.dtype) / white
    if gain != 1:
        samples = np.rint(samples * gain).astype(pixels.dtype)
    srgb = cms_transform(samples, profile or b"", cms_profile("srgb"), colorspace=color_space, outcolorspace="rgb")
    return srgb if gain == 1 else np.rint(srgb / gain)
