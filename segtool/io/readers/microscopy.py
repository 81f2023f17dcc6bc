"""Pixel sizes and channel names in ImageJ and Aperio TIFFs."""

import math
import re
from typing import Any

from segtool.image.picture import PixelSize
from segtool.units import METERS_PER_UNIT, normalize_unit

_DEFAULT_DPI_VALUES = (72, 96, 150, 300, 600)
_PRINT_UNITS = ("in", "cm")  # the units of a TIFF's resolution tags
_ROUNDED_DPI_TOLERANCE = 1e-3  # 72 dpi is stored as 28.35 pixels per cm
_CONVERTED_DPI_TOLERANCE = 1e-6
_MAX_TIFF_RESOLUTION = 1e9  # a TIFF rational has 32-bit terms
_APERIO_PIXEL_SIZE_PATTERN = re.compile(r"\|MPP = ([\d.]+)")


def parse_pixel_size(x_size: Any, x_unit: str, y_size: Any, y_unit: str) -> PixelSize | None:
    """Return the pixel size in `x_unit`, or None if it is not a physical length. A `y_size` of None means square."""
    unit = normalize_unit(x_unit)
    y_unit = normalize_unit(y_unit)
    if unit not in METERS_PER_UNIT or y_unit not in METERS_PER_UNIT:
        return None
    try:
        x = float(x_size)
        y = x if y_size is None else float(y_size) * (METERS_PER_UNIT[y_unit] / METERS_PER_UNIT[unit])
    except (TypeError, ValueError):
        return None
    if not (0 < x < math.inf and 0 < y < math.inf):
        return None
    size = PixelSize(x, y, unit)
    return None if unit in _PRINT_UNITS and _matches_print_resolution(size, _ROUNDED_DPI_TOLERANCE) else size


def is_converted_print_resolution(size: PixelSize) -> bool:
    """Test whether `size` is exactly a default dpi value, which converters to OME-TIFF restate in micrometers."""
    return _matches_print_resolution(size, _CONVERTED_DPI_TOLERANCE)


def _matches_print_resolution(size: PixelSize, tolerance: float) -> bool:
    inches = size.x * METERS_PER_UNIT[size.unit] / METERS_PER_UNIT["in"]
    return any(math.isclose(inches, 1 / dpi, rel_tol=tolerance) for dpi in _DEFAULT_DPI_VALUES)


def convert_for_tiff(size: PixelSize) -> PixelSize | None:
    """Return `size` in a unit in which a TIFF's resolution tags can store it, preferably its own; or else None."""
    unit_to_factor = {size.unit: 1.0}
    if size.unit in METERS_PER_UNIT:
        unit_to_factor |= {
            unit: METERS_PER_UNIT[size.unit] / METERS_PER_UNIT[unit] for unit in ("µm", "nm", "pm", "m", "km")
        }
    for unit, factor in unit_to_factor.items():
        x = size.x * factor
        y = size.y * factor
        if all(1 / _MAX_TIFF_RESOLUTION <= side <= _MAX_TIFF_RESOLUTION for side in (x, y)):
            return PixelSize(x, y, unit)
    return None


def read_pixel_size(tiff: Any) -> PixelSize | None:
    """Return the pixel size in the Aperio or ImageJ metadata of a `tifffile.TiffFile`, if there is one."""
    first_page = tiff.pages.first
    if tiff.is_svs and (aperio_match := _APERIO_PIXEL_SIZE_PATTERN.search(first_page.description)):
        return parse_pixel_size(aperio_match[1], "µm", None, "µm")
    metadata = tiff.imagej_metadata or {}
    if "unit" not in metadata:
        return None
    x_size = _convert_resolution_to_size(first_page.tags.valueof("XResolution"))
    y_size = _convert_resolution_to_size(first_page.tags.valueof("YResolution"))
    return parse_pixel_size(x_size, metadata["unit"], y_size, metadata.get("yunit", metadata["unit"]))


def _convert_resolution_to_size(resolution: Any) -> float | None:
    """Invert a TIFF resolution, which is a rational number of pixels per unit."""
    match resolution:
        case (pixels, units) if pixels:
            return units / pixels
    return None


def read_imagej_channel_names(tiff: Any, frame: int, band_count: int) -> tuple[str, ...]:
    """Return the first line of the label of each page of `frame`.

    ImageJ labels every page, and channels vary fastest. The label of an RGB page names a slice, not a band.
    """
    labels = (tiff.imagej_metadata or {}).get("Labels")
    if not isinstance(labels, list) or band_count == 1 or tiff.pages.first.samplesperpixel > 1:
        return ()
    return tuple(str(label).partition("\n")[0] for label in labels[frame * band_count : (frame + 1) * band_count])
