"""Normalization of stored values of any dtype to uint8 or uint16 intensities that run from black to white."""

from typing import NamedTuple

import numpy as np

from segtool.image.band_statistics import BandStatistics, compute_band_statistics
from segtool.image.picture import Picture, get_full_scale
from segtool.parallel import map_row_chunks

_FULL_SCALES = (1, 255, 1023, 4095, 65535)
_MAX_FULL_SCALE_RATIO = 4  # data keeps a standard full scale that is at most this many times its range

# The value of 8-bit white after conversion to another bit depth, by shifting or by scaling.
_WIDENED_WHITES = (1, 1020, 1023, 4080, 4095, 16320, 16383, 65280, 65535)
_MAX_WIDENED_SCALE_RATIO = 8  # as _MAX_FULL_SCALE_RATIO, for those values
_INTEGER_TOLERANCE, _FLOAT_TOLERANCE = 0.5, 1e-6  # the rounding error of that conversion
_PRECHECK_STRIDE = 1000

# A tail holds the values beyond the linear range. Its lengths are multiples of the linear range's width.
_OBJECT_HEADROOM = 4.0  # for outlier objects
_SINGLE_VALUE_HEADROOM = 0.5  # for isolated outlier values
_TAIL_KNEE = 0.5  # where the logarithmic term begins to flatten
_TAIL_LOG_WEIGHT = 0.12
_MAX_TAIL_LENGTH = 1e4  # values beyond it are clipped
_MAX_MAGNITUDE = 1e307  # keeps the width of a range finite

_MIN_INTENSITY_RANGE = 16  # of 255; data that stays below it holds counts or class numbers, not intensities
_MIN_CLASS_MAP_FLAT_FRACTION = 0.9  # of the pixels, which equal their neighbor

# A band, or an inlier range, that is narrower than this fraction of the common range would have negligible weight.
_MIN_RANGE_FRACTION = 1 / 6
_MIN_COLOR_RANGE_FRACTION = 1 / 32
_MIN_RANGE_SIGMAS = 24  # of noise, so that a band of pure noise is not amplified until it dominates the others

_CHUNK_VALUE_COUNT = 1 << 17


class IntensityRange(NamedTuple):
    """A mapping that is linear from `low` to `high`, and compresses the tails out to `lowest` and `highest`."""

    low: float
    high: float
    minimum: float
    maximum: float
    headroom: float = 0  # the maximum output width of each tail, as a multiple of that of the linear range

    @classmethod
    def from_limits(cls, low: float, high: float) -> "IntensityRange":
        """Create a linear range. An empty one is extended to 0, or becomes [0, 1] if it is at 0."""
        low, high = (min(max(limit, -_MAX_MAGNITUDE), _MAX_MAGNITUDE) for limit in (low, high))
        if high == low:
            low = min(low, 0)
            high = max(high, 0) if high else 1
        return cls(low, high, low, high)

    @property
    def is_linear(self) -> bool:
        return (self.low, self.high) == (self.minimum, self.maximum)

    def map_values(self, values: np.ndarray, max_intensity: int) -> np.ndarray:
        """Map `values` to float64 intensities on a scale of 0 to `max_intensity`, without rounding or clipping."""
        width = self.high - self.low
        shifted = np.subtract(values, self.low, dtype=np.float64)
        if self.is_linear:
            return np.multiply(shifted, max_intensity / width, out=shifted)
        fractions = shifted / width
        lower_length = abs(self.minimum - self.low) / width
        upper_length = abs(self.maximum - self.high) / width
        is_below, is_above = fractions < 0, fractions > 1
        fractions[is_below] = -self._compress_tail(-fractions[is_below], lower_length)
        fractions[is_above] = 1 + self._compress_tail(fractions[is_above] - 1, upper_length)
        black = -self._compress_tail(lower_length, lower_length)
        white = 1 + self._compress_tail(upper_length, upper_length)
        return (fractions - black) * (max_intensity / (white - black))

    def _compress_tail(self, excess: np.ndarray | float, length: float) -> np.ndarray:
        """Compress `excess`, the distance from the linear range, in a tail of `length`.

        The linear term preserves the profile of very bright objects. The logarithmic term preserves the contrast
        of values just outside the linear range.
        """
        length = min(length, _MAX_TAIL_LENGTH)
        if not length:
            return np.zeros_like(excess)
        excess = np.minimum(excess, length)
        logarithmic = np.log1p(excess / _TAIL_KNEE) / np.log1p(length / _TAIL_KNEE)
        return min(length, self.headroom) * (_TAIL_LOG_WEIGHT * logarithmic + (1 - _TAIL_LOG_WEIGHT) * excess / length)


class Scaling(NamedTuple):
    ranges: tuple[IntensityRange, ...]  # one common to all bands in use, or one per band
    bits: int = 16  # the bit depth of the intensities
    is_natural: bool = False  # the values keep a standard full scale, as those of a photograph do
    inverted: bool = False

    @property
    def black(self) -> float:
        minimum, maximum = self._get_extremes()
        return maximum if self.inverted else minimum

    @property
    def white(self) -> float:
        minimum, maximum = self._get_extremes()
        return minimum if self.inverted else maximum

    def reorder(self, order: list[int]) -> "Scaling":
        """Return the scaling of the same bands, taken at the indices `order`."""
        return self if len(self.ranges) == 1 else self._replace(ranges=tuple(self.ranges[index] for index in order))

    def _get_extremes(self) -> tuple[float, float]:
        return min(limits.minimum for limits in self.ranges), max(limits.maximum for limits in self.ranges)


def is_plain_8_bit(image: Picture, bands: list[int]) -> bool:
    """Whether `bands` are 8-bit or boolean gray or color, whose scaling needs no band statistics."""
    return image.pixels.dtype in (np.uint8, np.bool_) and (len(bands) == 1 or is_color(image, bands))


def is_color(image: Picture, bands: list[int]) -> bool:
    """Whether `bands` are color components. Three bands are, unless they are named, multichannel or georeferenced."""
    if image.rgb_bands:
        return set(bands) <= set(image.rgb_bands)
    return image.pixels.shape[2] == 3 and not (image.band_names or image.georeference or image.is_multichannel)


def choose_scaling(image: Picture, bands: list[int], statistics: list[BandStatistics] | None = None) -> Scaling:
    """Choose the scaling of `bands` for segmentation. Their `statistics` are computed if needed and None."""
    if is_plain_8_bit(image, bands):
        scaling = _choose_8_bit_scaling(image, bands)
    else:
        statistics = statistics or compute_band_statistics(image, bands)
        scaling = _choose_scaling_from_statistics(image, bands, statistics)
    return scaling._replace(inverted=image.inverted)


def _create_natural_scaling(white: float, bits: int) -> Scaling:
    return Scaling((IntensityRange.from_limits(0, white),), bits, is_natural=True)


def _choose_8_bit_scaling(image: Picture, bands: list[int]) -> Scaling:
    """Keep the scale of 8-bit data, unless it is nearly black, as a mask of 0 and 1 is."""
    white = get_full_scale(image.pixels.dtype)
    natural_scaling = _create_natural_scaling(white, bits=8)
    middle = len(image.pixels) // 2
    middle_row = image.pixels[middle, :, bands]
    if image.valid is not None:
        middle_row = middle_row[:, image.valid[middle]]
    # One row is enough to decide most images.
    if white == 1 or ((middle_row >= _MIN_INTENSITY_RANGE) & (middle_row < white)).any():
        return natural_scaling
    values = image.pixels[..., bands] if image.valid is None else image.pixels[image.valid][:, bands]
    is_white = values == white
    max_nonwhite = int(values.max(where=~is_white, initial=0))
    if not values.min() < max_nonwhite < _MIN_INTENSITY_RANGE:
        return natural_scaling
    if not is_white.any():
        return Scaling((IntensityRange.from_limits(0, max_nonwhite),), bits=8)
    # In a class map, white marks the unknown class.
    if len(bands) == 1 and not image.lossy and _is_piecewise_constant(values.ravel()):
        return Scaling((IntensityRange(0, max_nonwhite, 0, white, _SINGLE_VALUE_HEADROOM),), bits=8)
    return natural_scaling


def _is_piecewise_constant(values: np.ndarray) -> bool:
    return bool(np.mean(values[1:] == values[:-1]) > _MIN_CLASS_MAP_FLAT_FRACTION)


def _choose_scaling_from_statistics(image: Picture, bands: list[int], statistics: list[BandStatistics]) -> Scaling:
    """Keep a standard full scale that the data fills, and stretch other data.

    A photograph thus gives the same intensities at any bit depth.
    """
    minimum = min(band.extremes[0] for band in statistics)
    maximum = max(band.extremes[1] for band in statistics)
    inlier_low = min(band.inlier_range[0] for band in statistics)
    inlier_high = max(band.inlier_range[1] for band in statistics)
    inlier_width = inlier_high - inlier_low
    has_color = len(bands) > 1 and is_color(image, bands)

    original_scaling = _find_original_8_bit_scaling(statistics, minimum, maximum)
    if original_scaling and (has_color or len(bands) == 1):
        return original_scaling

    has_photograph_values = image.pixels.dtype.kind == "u" or 0 <= minimum <= maximum <= 1
    is_photograph = has_color and not image.georeference and has_photograph_values
    min_band_fraction = _MIN_COLOR_RANGE_FRACTION if has_color else _MIN_RANGE_FRACTION
    if not is_photograph and _has_narrow_band(statistics, min_band_fraction * inlier_width):
        return Scaling(tuple(_compute_band_range(band) for band in statistics))

    if image.pixels.dtype == np.uint8 and maximum >= _MIN_INTENSITY_RANGE:
        return _create_natural_scaling(255, bits=8)
    if original_scaling:
        return original_scaling

    min_inlier_fraction = _MIN_COLOR_RANGE_FRACTION if has_color else 1
    if 0 < inlier_width < min_inlier_fraction * (maximum - minimum):
        headroom = max(_choose_headroom(band) for band in statistics)
        return Scaling((IntensityRange(inlier_low, inlier_high, minimum, maximum, headroom),))

    for white in _FULL_SCALES:
        if minimum >= 0 and maximum <= white <= _MAX_FULL_SCALE_RATIO * (maximum - minimum):
            return _create_natural_scaling(white, bits=16)
    return Scaling((IntensityRange.from_limits(minimum, maximum),))


def _find_original_8_bit_scaling(statistics: list[BandStatistics], minimum: float, maximum: float) -> Scaling | None:
    """Return the scaling that restores 8-bit data that was converted to a wider dtype, or None for other data."""
    if minimum < 0:
        return None
    width = maximum - minimum
    for white in _WIDENED_WHITES:
        tolerance = _INTEGER_TOLERANCE if white > 1 else _FLOAT_TOLERANCE
        if maximum <= white <= _MAX_WIDENED_SCALE_RATIO * width and _is_quantized(statistics, white / 255, tolerance):
            return _create_natural_scaling(white, bits=8)
    if maximum <= 255 <= _MAX_FULL_SCALE_RATIO * width and _is_quantized(statistics, step=1, tolerance=0):
        return _create_natural_scaling(255, bits=8)
    return None


def _is_quantized(statistics: list[BandStatistics], step: float, tolerance: float) -> bool:
    """Whether every sampled value is within `tolerance` of a multiple of `step`."""
    for stride in (_PRECHECK_STRIDE, 1):  # a small subsample is enough to reject most data
        for band in statistics:
            values = band.values[::stride]
            if not (abs(values - np.round(values / step) * step) <= tolerance).all():
                return False
    return True


def _has_narrow_band(statistics: list[BandStatistics], min_width: float) -> bool:
    """Whether the linear range of a non-constant band is narrower than `min_width`."""
    ranges = [_compute_band_range(band) for band in statistics if band.inlier_range[0] < band.inlier_range[1]]
    return any(limits.high - limits.low < min_width for limits in ranges)


def _compute_band_range(band: BandStatistics) -> IntensityRange:
    """Return the range for scaling one band independently of the others."""
    inliers = IntensityRange.from_limits(*band.inlier_range)
    if band.inlier_range[0] == band.inlier_range[1]:
        return inliers
    high = max(inliers.high, inliers.low + _MIN_RANGE_SIGMAS * band.noise)
    minimum, maximum = band.extremes
    return IntensityRange(inliers.low, high, minimum, max(high, maximum), _choose_headroom(band))


def _choose_headroom(band: BandStatistics) -> float:
    return _OBJECT_HEADROOM if band.has_outlier_objects else _SINGLE_VALUE_HEADROOM


def normalize_intensities(image: Picture, bands: list[int], scaling: Scaling, valid: np.ndarray | None) -> np.ndarray:
    """Return the intensities of `bands` as uint8 or uint16 (H, W, len(bands)), with 0 where `valid` is False.

    The result is `image.pixels` itself if no value changes.
    """
    pixels = image.pixels
    is_every_band = bands == list(range(pixels.shape[2]))
    if pixels.dtype == np.uint8 and scaling == _create_natural_scaling(255, bits=8):
        stored = pixels if is_every_band else pixels.take(bands, axis=2)
        return stored if valid is None else stored * valid[..., None]
    band_index = slice(None) if is_every_band else bands
    intensities = np.empty((*pixels.shape[:2], len(bands)), np.uint8 if scaling.bits == 8 else np.uint16)
    max_intensity = 2**scaling.bits - 1

    def scale_rows(top: int, bottom: int) -> None:
        band_groups = np.split(pixels[top:bottom, :, band_index], len(scaling.ranges), axis=2)
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = [
                limits.map_values(group, max_intensity)
                for limits, group in zip(scaling.ranges, band_groups, strict=True)
            ]
        values = scaled[0] if len(scaled) == 1 else np.dstack(scaled)
        if scaling.inverted:
            values = max_intensity - values
        if valid is not None:
            values[~valid[top:bottom]] = 0
        values.clip(0, max_intensity, out=values)
        intensities[top:bottom] = np.rint(values, out=values)

    map_row_chunks(scale_rows, pixels.shape, _CHUNK_VALUE_COUNT // len(bands))
    return intensities
