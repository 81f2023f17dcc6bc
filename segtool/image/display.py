"""The intensities from which output images are rendered. Photographs keep their colors; measurements are stretched."""

import numpy as np

from segtool.image.band_statistics import BandStatistics, compute_band_statistics
from segtool.image.normalization import (
    IntensityRange,
    Scaling,
    choose_scaling,
    is_color,
    is_plain_8_bit,
    normalize_intensities,
)
from segtool.image.picture import Picture

_STRETCH_QUANTILES = (0.005, 0.995)
_HEADROOM = 0.2  # keeps the values beyond those quantiles distinguishable
_MIN_RANGE_SIGMAS = 12  # of noise, so that the noise of a flat background is not amplified to full contrast
_MIN_NATURAL_BRIGHTNESS = 0.5  # as a fraction of white; 11-bit data on a 12-bit scale does not exceed it
_MAX_NATURAL_BAND_COUNT = 4  # RGB and infrared; more bands come from a scientific instrument


def choose_display_scaling(image: Picture, bands: list[int], statistics: list[BandStatistics] | None) -> Scaling:
    """Choose the scaling of the displayed `bands`. Their `statistics` are computed if needed and None."""
    if is_plain_8_bit(image, bands) and image.pixels.shape[2] <= _MAX_NATURAL_BAND_COUNT:
        return choose_scaling(image, bands)
    statistics = statistics or compute_band_statistics(image, bands)
    scaling = choose_scaling(image, bands, statistics)
    if scaling.is_natural and _is_displayable(image, scaling, statistics):
        return scaling
    ranges = [_compute_stretch_range(band) for band in statistics]
    if len(scaling.ranges) == 1 and is_color(image, bands) and not image.georeference:
        lows, highs, minima, maxima, _ = zip(*ranges, strict=True)
        # A common range preserves hues.
        ranges = [IntensityRange(min(lows), max(highs), min(minima), max(maxima), _HEADROOM)]
    return Scaling(tuple(ranges), bits=8, inverted=image.inverted)


def scale_for_display(image: Picture, bands: list[int], scaling: Scaling) -> np.ndarray:
    """Return the intensities (H, W, len(bands)). Nearly transparent pixels are included, although they are masked."""
    is_visible = image.valid if image.opacity is None else image.opacity > 0
    return normalize_intensities(image, bands, scaling, is_visible)


def _is_displayable(image: Picture, scaling: Scaling, statistics: list[BandStatistics]) -> bool:
    """Whether the natural `scaling` can be displayed without a contrast stretch."""
    if image.pixels.shape[2] > _MAX_NATURAL_BAND_COUNT and not image.rgb_bands:
        return False
    if scaling.bits == 8:
        return True
    brightest = max(np.quantile(band.values, _STRETCH_QUANTILES[1]) for band in statistics)
    return not image.georeference and brightest > _MIN_NATURAL_BRIGHTNESS * scaling.ranges[0].high


def _compute_stretch_range(band: BandStatistics) -> IntensityRange:
    low, high = np.quantile(band.values, _STRETCH_QUANTILES).clip(*band.inlier_range).tolist()
    if low == high:
        return IntensityRange.from_limits(*band.extremes)
    high = max(high, low + _MIN_RANGE_SIGMAS * band.noise)
    high = min(high, band.inlier_range[1])
    return IntensityRange(low, high, *band.extremes, _HEADROOM)


def convert_to_rgb(values: np.ndarray) -> np.ndarray:
    """Convert (..., C) to (..., 3). One band becomes gray, two become magenta and green; extra bands are dropped."""
    band_count = values.shape[-1]
    return values if band_count == 3 else values[..., [band % band_count for band in range(3)]]


def format_hex_colors(colors: np.ndarray) -> list[str]:
    """Format `colors` (n, C), whose values are in [0, 1], as '#rrggbb'."""
    rgb = (convert_to_rgb(colors).clip(0, 1) * 255).round().astype(int)
    packed_colors = rgb @ [1 << 16, 1 << 8, 1]
    return [f"#{value:06x}" for value in packed_colors.tolist()]
