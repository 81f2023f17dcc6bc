"""Interpretation of an alpha band: as opacity, or as a measurement that the file mislabels.

In this module, `alpha_mode` is the value of the option `alpha`: "opacity", "band", or None to decide from the data.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from segtool.errors import ImageError, format_message
from segtool.image.nodata import format_pixel_count
from segtool.image.picture import BANDS_WITH_ALPHA, Picture, get_full_scale
from segtool.io.readers.frame import DecodedImage

_OPAQUE = 255
_MIN_RELATIVE_OPACITY = 0.5  # Pixels below this fraction of the image's maximum opacity are faint, and are masked.
# These two are fractions of the pixels with nonzero alpha.
_MAX_UNREPORTED_FAINT_FRACTION = 0.25  # An anti-aliased contour stays below this.
_MIN_OPAQUE_FRACTION = 0.1  # A true alpha band exceeds this.
_OPACITY_HINT = format_message("`alpha='opacity'` reads it as transparency")


class AlphaStatistics(NamedTuple):
    """Properties of a whole alpha band, with which all its windows are interpreted consistently."""

    is_measurement: bool
    opaque_value: float  # as stored
    max_opacity: int  # of the valid pixels, from 0 to 255
    is_sample: bool  # True if the statistics were estimated from a subset of the pixels


def estimate_alpha_statistics(
    decoded: DecodedImage, alpha_mode: str | None, is_sample: bool = False
) -> AlphaStatistics | None:
    """Return the statistics of the band that may be opacity, or None if there is no such band."""
    image, alpha = decoded
    if alpha is None and alpha_mode == "opacity":
        alpha = image.pixels[..., -1]
    if alpha is None or alpha_mode == "band":
        return None
    is_measurement = alpha_mode is None and bool(image.georeference) and _is_measurement(alpha)
    opaque_value = _estimate_opaque_value(alpha)
    valid_alpha = alpha if image.valid is None else alpha[image.valid]
    max_alpha = np.fmax.reduce(valid_alpha, axis=None, keepdims=True, initial=0)
    max_opacity = _convert_to_opacity(max_alpha, opaque_value).item()
    return AlphaStatistics(is_measurement, opaque_value, max_opacity, is_sample)


def apply_alpha(decoded: DecodedImage, alpha_mode: str | None, statistics: AlphaStatistics | None = None) -> Picture:
    """Apply the alpha band as opacity, or append it as a band. `statistics` defaults to those of `decoded`."""
    image, alpha = decoded
    statistics = statistics or estimate_alpha_statistics(decoded, alpha_mode)
    if statistics is None:
        return image if alpha is None else _append_band(image, alpha)
    if alpha is None:
        return _apply_last_band_as_opacity(image, statistics)
    if statistics.is_measurement:
        band_number = image.pixels.shape[2] + 1
        template = "band {} is marked as alpha but looks like a measurement, and was used as one; {}"
        return _append_band(image, alpha).with_notice(format_message(template, band_number, _OPACITY_HINT))
    return _apply_opacity(image, alpha, statistics)


def list_undeclared_alpha_notices(pixels: np.ndarray) -> tuple[str, ...]:
    """Return a notice if the last band of an (H, W, C) array resembles alpha, which an array cannot declare."""
    band_count = pixels.shape[2]
    last_band = pixels[..., -1]
    if band_count not in BANDS_WITH_ALPHA or last_band.max() != _estimate_opaque_value(last_band):
        return ()
    if last_band.min() == last_band.max() or _is_measurement(last_band):
        return ()
    return (format_message("band {} looks like alpha but was used as a measurement; {}", band_count, _OPACITY_HINT),)


def _estimate_opaque_value(alpha: np.ndarray) -> float:
    """Return the maximum if it is 2^n - 1 with n >= 8, and otherwise the full scale of the dtype.

    Some programs write 255 for opaque into deeper bands, and 12-bit files use 4095.
    """
    max_alpha = float(np.nanmax(alpha, initial=0))
    is_all_ones = max_alpha >= _OPAQUE and np.log2(max_alpha + 1).is_integer()
    return max_alpha if is_all_ones else get_full_scale(alpha.dtype)


def _is_measurement(alpha: np.ndarray) -> bool:
    """Detect a band that varies and is rarely opaque. True alpha is either largely opaque or constant."""
    nonzero_alpha = alpha[alpha > 0]
    if not nonzero_alpha.size or nonzero_alpha.min() == nonzero_alpha.max():
        return False
    opaque_fraction = np.mean(nonzero_alpha == _estimate_opaque_value(alpha))
    return bool(opaque_fraction < _MIN_OPAQUE_FRACTION)


def _append_band(image: Picture, band: np.ndarray) -> Picture:
    return replace(image, pixels=np.dstack([image.pixels, band]))


def _apply_last_band_as_opacity(image: Picture, statistics: AlphaStatistics) -> Picture:
    if image.pixels.shape[2] == 1:
        raise ImageError(format_message("`alpha='opacity'` needs at least two bands, but the image has only one"))
    color_image = replace(image, pixels=image.pixels[..., :-1].copy())
    return _apply_opacity(color_image, image.pixels[..., -1], statistics)


def _apply_opacity(image: Picture, alpha: np.ndarray, statistics: AlphaStatistics) -> Picture:
    """Mask the faint pixels, whose color is barely visible. Their opacity is retained for the output images."""
    image = image.trim_band_metadata()
    opacity = _convert_to_opacity(alpha, statistics.opaque_value)
    if image.valid is not None:
        opacity = opacity * image.valid
    is_valid = opacity >= max(_MIN_RELATIVE_OPACITY * statistics.max_opacity, 1)
    image = image.restrict_valid(is_valid)
    visible_count = np.count_nonzero(opacity)
    if visible_count == np.count_nonzero(opacity == _OPAQUE):
        return image
    image = replace(image, opacity=np.ascontiguousarray(opacity))
    faint_count = visible_count - np.count_nonzero(is_valid)
    if faint_count <= _MAX_UNREPORTED_FAINT_FRACTION * visible_count:
        return image
    count_text = format_pixel_count(int(faint_count), statistics.is_sample)
    notice = format_message("{} faint pixels are in no segment; `alpha='band'` segments them too", count_text)
    return image.with_notice(notice)


def _convert_to_opacity(alpha: np.ndarray, opaque_value: float) -> np.ndarray:
    """Rescale `alpha` to uint8, so that `opaque_value` becomes 255 and NaN becomes 0."""
    if alpha.dtype == np.uint8:
        return alpha
    fractions = np.nan_to_num(alpha / np.float32(opaque_value)).clip(0, 1)
    return np.rint(fractions * _OPAQUE).astype(np.uint8)
