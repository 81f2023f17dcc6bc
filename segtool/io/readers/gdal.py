"""Reader for georeferenced rasters. GDAL, through rasterio, provides their pixels, masks, georeference and units."""

import math
from base64 import b64decode
from collections.abc import Iterator
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import CRSError

from segtool.image.nodata import COLLAR_HALO, find_collar, is_sentinel
from segtool.image.picture import ControlPoint, Georeference, PixelSize
from segtool.image.window import Window
from segtool.io.readers.color_profiles import convert_to_srgb
from segtool.io.readers.formats import create_unsupported_error
from segtool.io.readers.frame import (
    DecodedImage,
    DecodedWindow,
    Frame,
    Header,
    ReadOptions,
    assemble_image,
    get_rgb_bands,
    is_readable_by_windows,
    is_upright,
    list_read_windows,
    split_alpha,
)
from segtool.io.readers.gdal_sandbox import RasterSource, open_dataset, suppress_warnings

_RGB_INTERPRETATIONS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_LOSSY_COMPRESSIONS = ("JPEG", "YCbCr JPEG", "WEBP", "JXL")
_PALETTE_DTYPES = ("uint8", "int8", "uint16", "int16")
_PALETTE_SIZE = 1 << 16
_UNIT_SYMBOLS = {"metre": "m", "meter": "m", "kilometre": "km", "foot": "ft", "us survey foot": "ftUS"}


def open_raster(source: RasterSource, options: ReadOptions, orientation: Any = 1) -> Frame:
    """Open a raster. `orientation` is ignored if there is a georeference, which refers to the stored pixel grid."""
    with open_dataset(source) as dataset:
        dtypes = sorted(set(dataset.dtypes))
        if len(dtypes) > 1 or dtypes[0].startswith("complex"):
            raise create_unsupported_error(f"a raster of {' and '.join(dtypes)} values")
        is_georeferenced = _read_georeference(dataset) is not None
        header = Header(dataset.height, dataset.width, dataset.count, is_georeferenced=is_georeferenced)
        block_shape = dataset.block_shapes[0]
    orientation = 1 if is_georeferenced else orientation

    def decode_frame() -> DecodedImage:
        with open_dataset(source) as dataset:
            return _decode_window(dataset, Window.from_shape(header), options.convert_colors, orientation)

    def read_windows(temporary_directory: str) -> Iterator[DecodedWindow]:
        with open_dataset(source, temporary_directory) as dataset:
            for window in list_read_windows(header, block_shape):
                yield window, _decode_window(dataset, window, options.convert_colors, orientation)

    supports_windows = (
        source.driver == "GTiff" and is_upright(orientation) and is_readable_by_windows(header, block_shape)
    )
    return Frame(header._replace(supports_windows=supports_windows), decode_frame, read_windows)


def has_relevant_sidecars(source: RasterSource) -> bool:
    """Test whether the sidecars hold more than the statistics that a GIS writes for any image that it displays."""
    with open_dataset(source) as dataset:
        is_masked = any(map(_has_own_mask, dataset.mask_flag_enums))
        return bool(
            _read_georeference(dataset)
            or is_masked
            or _read_scales_and_offsets(dataset)
            or any(_read_band_names(dataset))
        )


def read_georeference(source: RasterSource) -> dict[str, Any]:
    """Return the Picture fields `georeference` and `pixel_size`."""
    with open_dataset(source) as dataset:
        return _read_spatial_metadata(dataset)


def _decode_window(dataset: Any, window: Window, convert_colors: bool, orientation: Any) -> DecodedImage:
    window_ranges = (window.top, window.bottom), (window.left, window.right)
    pixels = np.empty((*window.shape, dataset.count), dataset.dtypes[0])
    dataset.read(out=pixels.transpose(2, 0, 1), window=window_ranges)
    interpretations = list(dataset.colorinterp)
    bands = list(range(dataset.count))
    alpha = None
    alpha_bands = []
    if ColorInterp.alpha in interpretations[1:]:
        alpha_band = interpretations.index(ColorInterp.alpha, 1)
        bands.remove(alpha_band)
        alpha_bands.append(alpha_band)
        pixels, alpha = split_alpha(pixels, alpha_band)
    valid = _read_valid_mask(dataset, bands, window_ranges)
    is_lossy = _is_lossy(dataset)
    if is_lossy and valid is not None and _has_8_bit_nodata(dataset):
        valid &= ~_read_collar(dataset, bands, window)
    metadata = _read_spatial_metadata(dataset) | {"lossy": is_lossy}
    if convert_colors and len(bands) == 1 and (palette := _read_palette(dataset)) is not None:
        pixels, palette_alpha = split_alpha(palette[pixels[..., 0]])
        alpha = palette_alpha if alpha is None else alpha
        metadata["rgb_bands"] = get_rgb_bands(pixels)
    else:
        metadata |= _read_band_metadata(dataset, bands + alpha_bands)
        metadata["missing_values"] = _get_missing_values(dataset, bands) if len(bands) > 1 else ()
        if convert_colors and len(bands) == len(_RGB_INTERPRETATIONS) and _is_photograph(metadata):
            pixels = convert_to_srgb(pixels, "RGB", _read_icc_profile(dataset))
    return assemble_image(pixels, alpha, valid, orientation, **metadata)


def _is_photograph(metadata: dict[str, Any]) -> bool:
    """Test for RGB whose values are colors, not measurements that must stay as a GIS reports them."""
    is_measurement = metadata["georeference"] or metadata["missing_values"] or "scales" in metadata
    return metadata.get("rgb_bands") == (0, 1, 2) and not is_measurement


def _read_icc_profile(dataset: Any) -> bytes | None:
    encoded_profile = dataset.get_tag_item("SOURCE_ICC_PROFILE", "COLOR_PROFILE")
    return b64decode(encoded_profile) if encoded_profile else None


def _is_lossy(dataset: Any) -> bool:
    structure = dataset.tags(ns="IMAGE_STRUCTURE")
    if reversibility := dataset.get_tag_item("COMPRESSION_REVERSIBILITY", "IMAGE_STRUCTURE"):
        return bool(reversibility == "LOSSY")
    return dataset.driver == "JPEG" or structure.get("COMPRESSION") in _LOSSY_COMPRESSIONS


def _has_8_bit_nodata(dataset: Any) -> bool:
    """Test whether the mask comes from a nodata value. An explicit mask is stored losslessly, and is exact."""
    return (
        dataset.dtypes[0] == "uint8" and dataset.nodata is not None and MaskFlags.nodata in dataset.mask_flag_enums[0]
    )


def _read_collar(dataset: Any, bands: list[int], window: Window) -> np.ndarray:
    """Return the (H, W) mask of the nodata collar and its compression ringing in `window`, read with a halo."""
    top = max(window.top - COLLAR_HALO, 0)
    left = max(window.left - COLLAR_HALO, 0)
    bottom = min(window.bottom + COLLAR_HALO, dataset.height)
    right = min(window.right + COLLAR_HALO, dataset.width)
    pixels = dataset.read([band + 1 for band in bands], window=((top, bottom), (left, right)))
    collar = find_collar(np.moveaxis(pixels, 0, 2), dataset.nodata)
    return collar[window.top - top : window.bottom - top, window.left - left : window.right - left]


def _read_palette(dataset: Any) -> np.ndarray | None:
    """Return a uint8 row of RGBA, or of gray and alpha, for every index; or None if the values are not indices."""
    if dataset.colorinterp[0] != ColorInterp.palette or dataset.dtypes[0] not in _PALETTE_DTYPES:
        return None
    try:
        color_table = dataset.colormap(1)
    except ValueError:  # The band is marked as a palette, but has no color table.
        return None
    palette = np.zeros((max(_PALETTE_SIZE, len(color_table)), 4), np.uint8)
    palette[list(color_table)] = list(color_table.values())
    is_gray = (palette[:, :3] == palette[:, :1]).all()
    return palette[:, 2:] if is_gray else palette


def _read_band_metadata(dataset: Any, bands: list[int]) -> dict[str, Any]:
    """Return the Picture fields that describe `bands`, a list of zero-based band indices."""
    interpretations = [dataset.colorinterp[band] for band in bands]
    metadata: dict[str, Any] = {}
    for field, values in _read_scales_and_offsets(dataset).items():
        metadata[field] = tuple(values[band] for band in bands)
    if any(names := _read_band_names(dataset)):
        metadata["band_names"] = tuple(names[band] or "" for band in bands)
    if set(_RGB_INTERPRETATIONS) <= set(interpretations):
        metadata["rgb_bands"] = tuple(map(interpretations.index, _RGB_INTERPRETATIONS))
    elif dataset.driver == "GTiff":  # A JPEG 2000 codestream may be RGB without declaring it.
        metadata["is_multichannel"] = True
    metadata["inverted"] = dataset.get_tag_item("MINISWHITE", "IMAGE_STRUCTURE") == "YES"
    return metadata


def _read_band_names(dataset: Any) -> tuple[str | None, ...]:
    try:
        return tuple(dataset.descriptions)
    except UnicodeDecodeError:  # rasterio cannot decode a TIFF tag that is not UTF-8. The pixels are intact.
        return ()


def _read_scales_and_offsets(dataset: Any) -> dict[str, tuple[float, ...]]:
    is_identity = set(dataset.scales) == {1} and set(dataset.offsets) == {0}
    return {} if is_identity else {"scales": dataset.scales, "offsets": dataset.offsets}


def _has_own_mask(flags: list[MaskFlags]) -> bool:
    return MaskFlags.all_valid not in flags and MaskFlags.alpha not in flags


def _read_valid_mask(dataset: Any, bands: list[int], window_ranges: Any) -> np.ndarray | None:
    """Return the (H, W) mask of the pixels that are valid in any of `bands`, or None if no band has a mask."""
    flags = dataset.mask_flag_enums[bands[0]]
    if not any(_has_own_mask(dataset.mask_flag_enums[band]) for band in bands):
        return None
    with suppress_warnings():
        if MaskFlags.per_dataset in flags:
            return dataset.read_masks(bands[0] + 1, window=window_ranges) > 0
        masks = dataset.read_masks([band + 1 for band in bands], window=window_ranges)
    return np.asarray(masks.any(axis=0))


def _get_missing_values(dataset: Any, bands: list[int]) -> tuple[float, ...]:
    """Return the nodata values that mask a pixel if a band in use has them. NaN always does."""
    values = {dataset.nodatavals[band] for band in bands if MaskFlags.nodata in dataset.mask_flag_enums[band]}
    dtype = np.dtype(dataset.dtypes[0])
    return tuple(sorted(value for value in values if math.isfinite(value) and is_sentinel(value, dtype)))


def _read_spatial_metadata(dataset: Any) -> dict[str, Any]:
    return {"georeference": _read_georeference(dataset), "pixel_size": _read_pixel_size(dataset)}


def _read_georeference(dataset: Any) -> Georeference | None:
    points, points_crs = dataset.gcps
    crs = dataset.crs or points_crs
    transform = None if dataset.transform.is_identity else dataset.transform[:6]
    rpcs = dataset.tags(ns="RPC") or None
    if not (crs or transform or points or rpcs):
        return None
    control_points = tuple(ControlPoint(point.row, point.col, point.x, point.y, point.z) for point in points)
    return Georeference(crs.to_wkt() if crs else None, transform, control_points, rpcs)


def _read_pixel_size(dataset: Any) -> PixelSize | None:
    if not dataset.crs or dataset.crs.is_geographic or dataset.transform.is_identity:
        return None
    try:
        unit, _ = dataset.crs.units_factor
    except CRSError:
        return None
    if unit == "unknown":
        return None
    transform = dataset.transform
    pixel_width = math.hypot(transform.a, transform.d)
    pixel_height = math.hypot(transform.b, transform.e)
    return PixelSize(pixel_width, pixel_height, _UNIT_SYMBOLS.get(unit.lower(), unit))
