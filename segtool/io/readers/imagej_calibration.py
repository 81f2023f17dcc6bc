"""ImageJ's intensity calibration: function `cf`, with coefficients `c0` to `c4`, maps stored to physical values."""

from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval

from segtool.image.picture import Picture

_STRAIGHT_LINE, _NO_FUNCTION, _OPTICAL_DENSITY = 0, 20, 21
_MAX_COEFFICIENT_COUNT = 5
_LOG_OF_ZERO = -1000  # ImageJ's substitute for minus infinity
_MIN_TRANSMITTED_INTENSITY = 0.5  # keeps the optical density of black finite

# Indexed by `cf`. The arguments are the stored values and the coefficients.
_FUNCTIONS: dict[int, Callable[..., Any]] = {
    _STRAIGHT_LINE: lambda x, a, b: a + b * x,
    1: lambda x, a, b, c: polyval(x, (a, b, c)),
    2: lambda x, a, b, c, d: polyval(x, (a, b, c, d)),
    3: lambda x, a, b, c, d, e: polyval(x, (a, b, c, d, e)),
    4: lambda x, a, b: a * np.exp(b * x),
    5: lambda x, a, b: a * x**b,
    6: lambda x, a, b: a * np.where(x > 0, np.log(b * x), _LOG_OF_ZERO),
    7: lambda x, a, b, c, d: d + (a - d) / (1 + (x / c) ** b),  # Rodbard
    8: lambda x, a, b, c, d: np.where(x > a, b * (x - a) ** c * np.exp((a - x) / d), 0),  # gamma variate
    9: lambda x, a, b, c: a + b * np.log(x - c),
    10: lambda x, a, b, c, d: np.where((a <= x) & (x < d), c * ((x - a) / (d - x)) ** np.divide(1, b), 0),  # NIH Image
    11: lambda x, a, b, c: a * np.exp(-b * x) + c,
    12: lambda x, a, b, c, d: a + (b - a) * np.exp(-(((x - c) / d) ** 2) / 2),
    13: lambda x, a, b, c: a * (1 - np.exp(-b * x)) + c,
}


def is_calibrated(page: Any) -> bool:
    """Test whether a TIFF page has a calibration function. ImageJ applies one only to 8- and 16-bit grayscale."""
    metadata = page.parent.imagej_metadata or {}
    has_function = metadata.get("cf", _NO_FUNCTION) != _NO_FUNCTION
    return has_function and page.samplesperpixel == 1 and page.dtype in (np.uint8, np.uint16)


def apply_intensity_calibration(image: Picture, metadata: dict[str, Any]) -> Picture:
    """Record a linear function as scale and offset. Apply any other to the pixels, since it changes their means."""
    lookup_table = _build_lookup_table(metadata, image.pixels.dtype, image.inverted)
    if lookup_table is None:
        return image.with_notice(
            f"ImageJ calibration cf={metadata['cf']} is unknown or has invalid coefficients; values are as stored"
        )
    is_clipped = metadata.get("zeroclip") is True and bool((lookup_table < 0).any())
    if metadata["cf"] == _STRAIGHT_LINE and not is_clipped:
        band_count = image.pixels.shape[2]
        scales = (float(metadata["c1"]),) * band_count
        offsets = (float(metadata["c0"]),) * band_count
        return replace(image, scales=scales, offsets=offsets)
    if is_clipped:
        lookup_table = lookup_table.clip(min=0)
    finite_values = lookup_table[np.isfinite(lookup_table)]
    is_decreasing = bool(finite_values[-1] < finite_values[0])
    pixels = lookup_table[image.pixels]
    calibrated = replace(image, pixels=pixels, inverted=image.inverted != is_decreasing)
    return calibrated.restrict_valid(np.asarray(np.isfinite(pixels).all(axis=2)))


def _build_lookup_table(metadata: dict[str, Any], dtype: np.dtype, is_inverted: bool) -> np.ndarray | None:
    """Return the physical value of every stored value, or None if `metadata` defines no function."""
    max_value = np.iinfo(dtype).max
    stored_values = np.arange(max_value + 1.0)
    if metadata["cf"] == _OPTICAL_DENSITY and dtype == np.uint8:
        transmitted = max_value - stored_values if is_inverted else stored_values
        return np.log10(max_value / transmitted.clip(min=_MIN_TRANSMITTED_INTENSITY)).astype(np.float32)
    function = _FUNCTIONS.get(metadata["cf"])
    if function is None:
        return None
    coefficient_count = function.__code__.co_argcount - 1
    entries = (metadata.get(f"c{index}") for index in range(_MAX_COEFFICIENT_COUNT))
    coefficients = list(takewhile(lambda entry: isinstance(entry, int | float), entries))
    if len(coefficients) < coefficient_count:
        return None
    with np.errstate(all="ignore"):  # Stored values outside the function's domain become NaN.
        lookup_table = function(stored_values, *coefficients[:coefficient_count]).astype(np.float32)
    return lookup_table if np.isfinite(lookup_table).any() else None
