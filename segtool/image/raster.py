"""The normalized image that every method receives, and its conversion to and from color features."""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from segtool import _kernels
from segtool.image.statistics import REFERENCE_PIXEL_COUNT
from segtool.image.window import Window
from segtool.parallel import map_row_chunks
from segtool.records import record

RGB_PER_LAB = 3.0  # a typical color difference, in 0-255 RGB units per Lab unit
_MIN_SIZE_FRACTION = 0.0002  # the default minimum segment size, as a fraction of the image area
_DOWNSAMPLE_CHUNK_PIXEL_COUNT = 1 << 16

# From linear sRGB to CIE XYZ relative to the D65 white point.
_LINEAR_RGB_TO_XYZ = np.array(
    [[0.433953, 0.376219, 0.189828], [0.212671, 0.71516, 0.072169], [0.017758, 0.109476, 0.872766]]
)
_WHITE_X, _WHITE_Z = 0.95047, 1.08883  # of D65, whose Y is 1
_WHITE_UV = np.array([[0.19783982], [0.4683363]])  # the chromaticity (u', v') of D65
_MIN_LIGHTNESS = 1e-6  # prevents division by zero at black


@record
class Raster:
    """Intensities of shape (H, W, C) and dtype uint8 or uint16, which are 0 where `valid` (H, W) is False."""

    intensities: np.ndarray
    valid: np.ndarray | None = None
    is_georeferenced: bool = False
    is_multichannel: bool = False  # the channels are not red, green and blue, even if there are three
    band_to_channel: tuple[int, ...] = ()  # the channel index of each band in use; empty for the identity
    has_uint16_source: bool = False  # the stored pixels are uint16, as those of a scientific camera are

    @property
    def shape(self) -> tuple[int, int]:
        return self.intensities.shape[0], self.intensities.shape[1]

    @property
    def pixel_count(self) -> int:
        return math.prod(self.shape)

    @property
    def channel_count(self) -> int:
        return self.intensities.shape[2]

    @property
    def is_rgb(self) -> bool:
        return self.channel_count == 3 and not self.is_multichannel

    @property
    def is_gray_or_rgb(self) -> bool:
        """Whether the channels are sRGB, so that they can be converted to Lab or Luv."""
        return self.channel_count == 1 or self.is_rgb

    @property
    def max_intensity(self) -> int:
        return 255 if self.intensities.dtype == np.uint8 else 65535

    @property
    def scale(self) -> float:
        """The linear size relative to an image of `REFERENCE_PIXEL_COUNT` pixels; at least 1."""
        return max(math.sqrt(self.pixel_count / REFERENCE_PIXEL_COUNT), 1.0)

    def with_intensities(self, intensities: np.ndarray, valid: np.ndarray | None = None) -> "Raster":
        """Return a raster of other pixels whose channels have the same meaning."""
        return replace(self, intensities=intensities, valid=valid)

    def restore_band_order(self, values: np.ndarray) -> np.ndarray:
        """Reorder the last axis of `values` from the order of the channels to that of the bands in use."""
        return values[..., self.band_to_channel] if self.band_to_channel else values

    def slice_rows(self, top: int, bottom: int) -> "Raster":
        valid = None if self.valid is None else self.valid[top:bottom]
        return self.with_intensities(self.intensities[top:bottom], valid)

    def crop(self, window: Window) -> "Raster":
        """Return the pixels of `window`, in C-contiguous arrays."""
        valid = None if self.valid is None else np.ascontiguousarray(self.valid[window.slices])
        return self.with_intensities(np.ascontiguousarray(self.intensities[window.slices]), valid)

    def downsample(self, factor: int) -> "Raster":
        """Average blocks of `factor` x `factor` pixels into uint16. A block is valid if any of its pixels is."""
        if factor == 1:
            return self
        height, width = self.shape
        shape = math.ceil(height / factor), math.ceil(width / factor)
        intensities = np.empty((*shape, self.channel_count), np.uint16)
        valid = np.empty(shape, np.uint8)
        source_valid = np.empty((0, 0), np.uint8) if self.valid is None else self.valid.view(np.uint8)
        gain = 65535 / self.max_intensity

        def downsample_rows(top: int, bottom: int) -> None:
            _kernels.downsample_rows(self.intensities, source_valid, factor, gain, intensities, valid, top, bottom)

        map_row_chunks(downsample_rows, shape, _DOWNSAMPLE_CHUNK_PIXEL_COUNT)
        return self.with_intensities(intensities, None if valid.all() else valid.view(bool))

    def compute_color_features(self, space: str) -> np.ndarray:
        """Convert to the color space "lab", "luv" or "rgb", as float32 (C, H, W).

        In Lab and Luv, a gray image gives its lightness, and non-RGB channels are scaled linearly to a similar range.
        """
        if space != "rgb" and self.channel_count == 1:
            lightness_table = _build_lightness_table(self.max_intensity)
            return _kernels.map_intensities(np.ascontiguousarray(self.intensities), lightness_table)
        features = np.empty((self.channel_count, *self.shape), np.float32)
        if space != "rgb" and self.is_rgb:
            linear_table = _build_linear_rgb_table(self.max_intensity)

            def convert_rows(top: int, bottom: int) -> None:
                _kernels.convert_srgb_rows(self.intensities, linear_table, space == "luv", features, top, bottom)

            map_row_chunks(convert_rows, self.shape)
            return features
        gain = np.float32(self._get_feature_range(space) / self.max_intensity)
        return np.multiply(np.moveaxis(self.intensities, 2, 0), gain, out=features)

    def _get_feature_range(self, space: str) -> float:
        """Return the feature value of the maximum intensity in a linearly scaled channel."""
        # Without the square root, distances and hence bandwidths would grow with the channel count.
        return 255.0 if space == "rgb" else 100 * math.sqrt(3 / max(self.channel_count, 3))

    def order_features(self, colors: np.ndarray, space: str) -> np.ndarray:
        """Reorder the last axis of feature values to the order of the bands in use, unless they are Lab or Luv."""
        return colors if space != "rgb" and self.is_rgb else self.restore_band_order(colors)

    def invert_color_features(self, colors: np.ndarray, space: str) -> np.ndarray:
        """Invert `compute_color_features`: convert `colors` (n, C) to the bands in use (n, C), scaled to [0, 1]."""
        if space == "rgb" or not self.is_gray_or_rgb:
            return self.restore_band_order(colors / self._get_feature_range(space))
        components = np.pad(colors.astype(float), ((0, 0), (0, 3 - self.channel_count))).T  # gray has zero chroma
        xyz = _convert_lab_to_xyz(*components) if space == "lab" else _convert_luv_to_xyz(*components)
        linear_rgb = np.linalg.solve(_LINEAR_RGB_TO_XYZ, xyz).clip(0, 1).T
        return self.restore_band_order(_encode_srgb(linear_rgb[:, : self.channel_count]))


def _convert_lab_to_xyz(lightness: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Convert CIE 1976 L*a*b* to XYZ (3, n) relative to the white point."""
    f_y = (lightness + 16) / 116
    return _invert_lab_transfer(np.stack([f_y + a / 500, f_y, f_y - b / 200]))


def _convert_luv_to_xyz(lightness: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Convert CIE 1976 L*u*v* to XYZ (3, n) relative to the white point."""
    luminance = _invert_lab_transfer((lightness + 16) / 116)
    u_prime, v_prime = np.stack([u, v]) / (13 * np.maximum(lightness, _MIN_LIGHTNESS)) + _WHITE_UV
    numerators = np.stack([9 * u_prime / _WHITE_X, 4 * v_prime, (12 - 3 * u_prime - 20 * v_prime) / _WHITE_Z])
    return luminance * numerators / (4 * v_prime)


def _invert_lab_transfer(values: np.ndarray) -> np.ndarray:
    """Invert the function f of CIE 1976 L*a*b*, which is a cube root with a linear segment near 0."""
    return np.where(values > 6 / 29, values**3, (values - 4 / 29) * 108 / 841)


def _encode_srgb(linear: np.ndarray) -> np.ndarray:
    """Apply the sRGB transfer function (IEC 61966-2-1) to linear values in [0, 1]."""
    return np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)


@cache
def _build_linear_rgb_table(max_intensity: int) -> np.ndarray:
    """Tabulate the inverse of `_encode_srgb` for every intensity, as float32."""
    encoded = np.arange(max_intensity + 1) / max_intensity
    return np.where(encoded > 0.04045, ((encoded + 0.055) / 1.055) ** 2.4, encoded / 12.92).astype(np.float32)


@cache
def _build_lightness_table(max_intensity: int) -> np.ndarray:
    """Tabulate the lightness L* of every gray intensity, as float32."""
    grays = np.arange(max_intensity + 1, dtype=np.min_scalar_type(max_intensity))
    gray_ramp = grays.repeat(3).reshape(1, -1, 3)
    return Raster(gray_ramp).compute_color_features("lab")[0, 0]


def get_color_unit(space: str, channel_count: int) -> float:
    """Return the size of one Lab unit in `space`, which converts default parameters to that space."""
    return RGB_PER_LAB * math.sqrt(max(channel_count, 3) / 3) if space == "rgb" else 1.0


def get_default_min_size(raster: Raster) -> int:
    return max(round(_MIN_SIZE_FRACTION * raster.pixel_count), 1)
