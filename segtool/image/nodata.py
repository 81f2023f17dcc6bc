"""Masking of nodata pixels.

A nodata value is either passed as an option or detected as a common fill value. In a lossily compressed image the
nodata collar needs a tolerance, because ringing moves its pixels off the nodata value.
"""

import re
from dataclasses import replace

import numpy as np

from segtool.errors import ImageError, format_message
from segtool.image.band_statistics import BandStatistics, compute_band_statistics, sample_pixel_indices
from segtool.image.picture import HUGE_NODATA, Picture, get_full_scale, match_nodata

_INTEGER_FILLS = (-32768, -32767, -(2**31), 1 - 2**31)
_NINES_FILL_PATTERN = re.compile(r"-999+(\.9+)?")
_JPEG_COLOR_TOLERANCE = 12  # in 8-bit intensities
_MIN_REPORTED_OUTLIER_COUNT = 16  # in the sample

NODATA_IS_ABSENT = format_message("no pixel has the value of `nodata`")

_BLOCK_SIZE = 16  # of JPEG with chroma subsampling; ringing stays within a block
_SEED_SIZE = 5
_SEED_TOLERANCE = 2  # quantization error of a uniform block, in 8-bit intensities
_MIN_RINGING, _MAX_RINGING = 6, 64
_MIN_VALID_SIZE = 3
# The collar grows in two passes. Each has a radius in pixels, and a threshold as a fraction of the local contrast.
_WEAK_RINGING = (24, 1 / 6)  # up to a block's diagonal
_STRONG_RINGING = (3, 1 / 2)  # only beside the valid area

COLLAR_HALO = 4 * _BLOCK_SIZE  # a window with this margin gives the result of the whole image


def is_sentinel(nodata: float | None, dtype: np.dtype) -> bool:
    """Whether `nodata` cannot be a real value of one band, as -9999 cannot. Zero and any 8-bit value can."""
    return nodata != 0 and dtype.itemsize > 1


def mask_nodata(image: Picture, nodata: float | str | None, bands: list[int] | None = None) -> Picture:
    """Mask the pixels that match the option `nodata`, or have a missing value in any of `bands` (default: all)."""
    if isinstance(nodata, float):
        matches = match_nodata(image.pixels, nodata)
        is_masked = np.asarray(matches.all(axis=2))
        if image.lossy and image.pixels.dtype == np.uint8 and 0 <= nodata <= 255:
            is_masked |= find_collar(image.pixels, nodata)
        is_present = is_masked.any()
        if is_sentinel(nodata, image.pixels.dtype):
            image = add_missing_values(image, [nodata])
            is_present = matches.any()
    elif nodata and nodata.startswith("#"):
        is_masked = _match_color(image, nodata)
        is_present = is_masked.any()
    else:
        return image.mask_missing(bands)
    image = image.restrict_valid(~is_masked) if is_present else image.with_notice(NODATA_IS_ABSENT)
    return image.mask_missing(bands)


def format_pixel_count(count: int, is_sample: bool) -> str:
    """Format `count` for a notice. A count in a sample would be misleading, so it is omitted."""
    return "some" if is_sample else f"{count:,}"


def find_fill_values(
    image: Picture, bands: list[int], statistics: list[BandStatistics], is_sample: bool
) -> tuple[list[float], tuple[str, ...]]:
    """Find the outliers in `statistics` that are common fill values. Also return notices on all outliers."""
    if image.pixels.itemsize == 1:
        return [], ()
    has_noise = any(
        band_statistics.noise for band_statistics in statistics
    )  # in a noiseless drawing, any color may be an outlier
    outlier_counts = {
        value: count for band_statistics in statistics for value, count in band_statistics.outlier_counts.items()
    }
    fills, notices = [], []
    for value in sorted(outlier_counts):
        value_text = _format_value(value, image.pixels.dtype)
        is_fill = _is_common_fill(value, image.pixels.dtype)
        is_reported = has_noise and outlier_counts[value] >= _MIN_REPORTED_OUTLIER_COUNT
        if not (is_fill or is_reported):
            continue
        masked_image = add_missing_values(image, [value]).mask_missing(bands)
        count = format_pixel_count(image.valid_count - masked_image.valid_count, is_sample)
        if is_fill:
            image = masked_image
            fills.append(value)
            template = (
                "masked {0} pixels at {1}, which looks like a fill value; "
                "`nodata={1}` confirms that, and `nodata='none'` keeps them"
            )
        else:
            template = "{0} pixels are at {1}, far from the other values; `nodata={1}` masks them"
        notices.append(format_message(template, count, value_text))
    return fills, tuple(notices)


def find_unused_band_fill_values(image: Picture, bands: list[int]) -> tuple[list[float], tuple[str, ...]]:
    """Find the fill values that occur only outside `bands`, and a notice for each. They mask no pixel."""
    dtype, band_count = image.pixels.dtype, image.pixels.shape[2]
    if dtype.itemsize == 1 or len(bands) == band_count:
        return [], ()
    sample = image.pixels.reshape(-1, band_count).take(sample_pixel_indices(image), axis=0)
    extremes = np.stack([np.fmin.reduce(sample), np.fmax.reduce(sample)], axis=1).tolist()
    fills: list[float] = []
    for band in sorted(set(range(band_count)) - set(bands)):
        candidates = [value for value in extremes[band] if value not in fills and _is_common_fill(value, dtype)]
        if not candidates:
            continue
        masked_image = image.mask_missing([band])
        if masked_image.valid_count:
            (band_statistics,) = compute_band_statistics(masked_image, [band])
            fills += [value for value in band_statistics.outlier_counts if value in candidates]
    fills = [value for value in fills if add_missing_values(image, [value]).find_missing(bands) is None]
    template = "{} looks like a fill value in a band not in use, whose statistics skip it; `nodata='none'` counts it"
    return fills, tuple(format_message(template, _format_value(value, dtype)) for value in fills)


def _is_common_fill(value: float, dtype: np.dtype) -> bool:
    if abs(value) >= HUGE_NODATA or value in _INTEGER_FILLS:
        return True
    return bool(_NINES_FILL_PATTERN.fullmatch(_format_value(value, dtype)))


def _format_value(value: float, dtype: np.dtype) -> str:
    return str(np.float32(value) if dtype == np.float32 else value).removesuffix(".0")


def add_missing_values(image: Picture, values: list[float]) -> Picture:
    return replace(image, missing_values=(*image.missing_values, *values))


def _match_color(image: Picture, color: str) -> np.ndarray:
    """Return a boolean array (H, W) that is True where the image has `color`, written as '#rrggbb'."""
    pixels = image.pixels[..., image.rgb_bands] if image.rgb_bands else image.pixels
    if pixels.shape[2] not in (1, 3):
        template = "`nodata={!r}` needs a gray or color image, but this image has {} bands"
        raise ImageError(format_message(template, color, pixels.shape[2]))
    intensity_step = get_full_scale(pixels.dtype) / 255
    expected = np.float32(intensity_step) * np.frombuffer(bytes.fromhex(color[1:]), np.uint8)
    if image.inverted:
        expected = get_full_scale(pixels.dtype) - expected
    tolerance = intensity_step * (_JPEG_COLOR_TOLERANCE if image.lossy else 0.5)
    differs = (pixels < expected - tolerance) | (pixels > expected + tolerance)
    return np.asarray(~differs.any(axis=2))


def find_collar(pixels: np.ndarray, nodata: float) -> np.ndarray:
    """Return the mask of uniform `nodata` areas in 8-bit `pixels`, and of the ringing around them.

    A pixel is ringing if it is connected to such an area, and is closer to `nodata` than to the valid pixels nearby.
    The threshold is local, so that dark water beside a black collar stays valid.
    """
    from scipy import ndimage

    deviation = np.zeros(pixels.shape[:2], np.int16)
    for band in range(pixels.shape[2]):
        np.maximum(deviation, abs(pixels[..., band].astype(np.int16) - round(nodata)), out=deviation)
    seeds = ndimage.maximum_filter(deviation, _SEED_SIZE) <= _SEED_TOLERANCE
    if not seeds.any():
        return seeds
    # The opening removes ringing peaks and thin bright lines, which do not represent the valid pixels around them.
    opened = ndimage.grey_opening(deviation, _MIN_VALID_SIZE)
    contrast = ndimage.maximum_filter(opened, 2 * _BLOCK_SIZE + 1)
    collar = seeds
    for radius, fraction in (_WEAK_RINGING, _STRONG_RINGING):
        threshold = (contrast * np.float32(fraction)).clip(_MIN_RINGING, _MAX_RINGING)
        collar = ndimage.binary_dilation(collar, np.ones((3, 3), bool), radius, mask=deviation <= threshold)
    # Ringing peaks above the threshold remain as isolated components, which are smaller than any valid area.
    valid_areas = ndimage.binary_opening(~collar, np.ones((_MIN_VALID_SIZE, _MIN_VALID_SIZE), bool))
    return ~valid_areas
