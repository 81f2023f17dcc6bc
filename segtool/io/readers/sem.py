"""The metadata of scanning electron microscopes in TIFF tags: FEI (now Thermo Fisher) and Zeiss."""

import re
from typing import Any, NamedTuple

from segtool.image.picture import PixelSize
from segtool.io.readers.microscopy import parse_pixel_size
from segtool.units import METERS_PER_UNIT

_FEI_TAGS = ("FEI_HELIOS", "FEI_SFEG")
_ZEISS_TAG = "CZ_SEM"
_ZEISS_DISPLAY_WIDTH = 1024  # `ap_pixel_size` refers to an image of this many columns
_DECIMALS = 9  # removes the rounding error of the unit conversion
_UNIT = "nm"  # at every magnification, so that the tables and area limits of a batch share one unit


class SemMetadata(NamedTuple):
    pixel_size: PixelSize | None = None
    scan_height: int | None = None  # the number of rows above the data bar; None if no data bar is known


def read_sem_metadata(page: Any) -> SemMetadata:
    """Read the tags of a `tifffile.TiffPage`. They are ignored if the image was resized after they were written."""
    for name in _FEI_TAGS:
        if isinstance(sections := page.tags.valueof(name), dict) and "Scan" in sections:
            return _parse_fei_tag(sections, page)
    if isinstance(entries := page.tags.valueof(_ZEISS_TAG), dict):
        return _parse_zeiss_tag(entries, page)
    return SemMetadata()


def _parse_fei_tag(sections: dict[str, Any], page: Any) -> SemMetadata:
    scan = sections["Scan"]
    resolution = sections.get("Image", {})
    if resolution.get("ResolutionX", page.imagewidth) != page.imagewidth:
        return SemMetadata()
    size = parse_pixel_size(scan.get("PixelWidth"), "m", scan.get("PixelHeight"), "m")
    return SemMetadata(size and _convert_unit(size), _validate_scan_height(resolution.get("ResolutionY"), page))


def _parse_zeiss_tag(entries: dict[str, Any], page: Any) -> SemMetadata:
    """tifffile gives each entry as (name, value) or (name, value, unit). The data bar usually covers scanned rows."""
    scan_height = None
    if resolution := re.search(r"(\d+) \* (\d+)", str(entries.get("dp_image_store"))):
        scan_width, scan_height = map(int, resolution.groups())
        if scan_width != page.imagewidth:
            return SemMetadata()
    size = None
    match entries:
        case {"ap_image_pixel_size": (_, length, unit)}:
            size = parse_pixel_size(length, unit, None, unit)
        case {"ap_pixel_size": (_, int() | float() as length, unit)}:
            size = parse_pixel_size(length * _ZEISS_DISPLAY_WIDTH / page.imagewidth, unit, None, unit)
    return SemMetadata(size and _convert_unit(size), _validate_scan_height(scan_height, page))


def _validate_scan_height(scan_height: Any, page: Any) -> int | None:
    return scan_height if isinstance(scan_height, int) and 0 < scan_height < page.imagelength else None


def _convert_unit(size: PixelSize) -> PixelSize | None:
    factor = METERS_PER_UNIT[size.unit] / METERS_PER_UNIT[_UNIT]
    return parse_pixel_size(round(size.x * factor, _DECIMALS), _UNIT, round(size.y * factor, _DECIMALS), _UNIT)
