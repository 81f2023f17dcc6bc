"""An image with its stored values, validity mask and metadata, and the limits on its size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from segtool.errors import ImageError
from segtool.image.window import Window

MAX_BANDS = 1024
MAX_PIXELS, MAX_VALUES = 400_000_000, 2_000_000_000  # of an image that is loaded into memory
MAX_TILED_PIXELS, MAX_TILED_SIDE = 50_000_000_000, 1_000_000
BANDS_WITH_ALPHA = (2, 4)  # the band counts of gray and RGB images with an alpha band
HUGE_NODATA = 1e20  # nodata values beyond this magnitude are written with any number of digits
_HUGE_NODATA_TOLERANCE = 0.01  # relative

Transform = tuple[float, float, float, float, float, float]


class ControlPoint(NamedTuple):
    row: float
    column: float
    x: float
    y: float
    z: float


@dataclass(frozen=True)
class Georeference:
    """A transform (a, b, c, d, e, f) gives x = a column + b row + c and y = d column + e row + f.

    Columns and rows count from the top left corner of the image, not from the center of the top left pixel.
    """

    crs: str | None  # as WKT; applies to the control points if there is no transform
    transform: Transform | None
    control_points: tuple[ControlPoint, ...] = ()
    rpcs: dict[str, Any] | None = None  # a satellite's rational polynomial coefficients, by GDAL's names


class PixelSize(NamedTuple):
    """The width and height of a pixel, in a unit of length such as m, ft or µm. Never in degrees."""

    x: float
    y: float
    unit: str


class PixelSizeOverride(PixelSize):
    """A pixel size that the user set. It determines lengths and areas even if the image is georeferenced."""


def describe_size_excess(height: int, width: int, band_count: int) -> str | None:
    """Describe the limit for images in memory that this size exceeds, or return None if it exceeds none."""
    if height * width > MAX_PIXELS:
        return f"{width}x{height} pixels is over the limit of {MAX_PIXELS // 10**6} megapixels"
    if height * width * band_count > MAX_VALUES:
        return f"{width}x{height} pixels in {band_count} bands is over the limit of {MAX_VALUES:,} values"
    return None


def check_size(height: int, width: int, band_count: int, is_tiled: bool = False) -> None:
    if height * width * band_count == 0:
        raise ImageError("the image is empty")
    if band_count > MAX_BANDS:
        raise ImageError(f"{band_count} bands is over the limit of {MAX_BANDS}")
    excess = describe_size_excess(height, width, band_count)
    if excess is None:
        return
    if not is_tiled:
        raise ImageError(
            f"{excess}; only the command `segtool meanshift` reads larger images, from a tiled or striped TIFF"
        )
    if height * width > MAX_TILED_PIXELS or max(height, width) > MAX_TILED_SIDE:
        limit = f"{MAX_TILED_PIXELS // 10**6:,} megapixels and {MAX_TILED_SIDE:,} pixels a side"
        raise ImageError(f"{width}x{height} pixels is over the limit of {limit}")


def check_mask_shape(mask_shape: tuple[int, ...], image_shape: tuple[int, ...]) -> None:
    if mask_shape[:2] != image_shape[:2]:
        raise ImageError(
            f"the mask is {mask_shape[1]}x{mask_shape[0]} but the image is {image_shape[1]}x{image_shape[0]}"
        )


def get_full_scale(dtype: np.dtype) -> int:
    """Return the value that represents white, or full opacity, in `dtype`."""
    return 1 if dtype.kind in "bf" else np.iinfo(dtype).max


def match_nodata(pixels: np.ndarray, value: float) -> np.ndarray:
    """Return a boolean array of the shape of `pixels` that is True where they hold the nodata `value`."""
    with np.errstate(over="ignore"):
        if abs(value) >= HUGE_NODATA and pixels.dtype.kind == "f":
            return abs(np.divide(pixels, value, dtype=float) - 1) <= _HUGE_NODATA_TOLERANCE
        return pixels == value


@dataclass(frozen=True, eq=False)
class Picture:
    """An upright image at its full bit depth, without its alpha band. Colors are sRGB.

    Attributes
    ----------
    pixels : ndarray of shape (H, W, C)
        The stored values, of any boolean, integer or floating-point dtype.
    valid : ndarray of shape (H, W), dtype bool, or None
        False for transparent, nodata and masked pixels. None if there are none.
    pixel_size : PixelSize or None
        The physical size of a pixel, if the file gives it.
    georeference : Georeference or None
        The `crs` and `transform` of a georeferenced raster.

    Examples
    --------
    >>> import numpy as np
    >>> import segtool
    >>> image = segtool.Picture.from_array(np.array([[0.5, np.nan]]))
    >>> image.pixels.shape, image.valid.tolist()
    ((1, 2, 1), [[True, False]])
    """

    pixels: np.ndarray
    valid: np.ndarray | None = None
    inverted: bool = False  # the lowest value is white
    lossy: bool = False
    notices: tuple[str, ...] = ()
    opacity: np.ndarray | None = None  # uint8 (H, W); None unless some pixel is partly transparent
    georeference: Georeference | None = None
    pixel_size: PixelSize | None = None
    band_names: tuple[str, ...] = ()  # one for each band, "" where it has none; empty if the file names none
    scales: tuple[float, ...] = ()  # for each band: physical value = stored value x scale + offset; or empty
    offsets: tuple[float, ...] = ()
    rgb_bands: tuple[int, ...] = ()  # the zero-based indices of the bands that the file marks as red, green and blue
    is_multichannel: bool = False  # the file declares its bands as separate channels, not as color components
    missing_values: tuple[float, ...] = ()  # nodata values that, like NaN, mark one band of a pixel as missing
    field_of_view: Window | None = None  # the part within a crop and without a data bar; None for the whole image

    @classmethod
    def from_array(cls, array: np.ndarray, **metadata: Any) -> "Picture":
        """Create an image from an array (H, W) or (H, W, C). Pixels that are missing in every band are masked."""
        if array.ndim not in (2, 3):
            raise ImageError(f"an image has 2 or 3 axes, but this array has shape {array.shape}")
        if array.dtype.kind not in "buif":
            raise ImageError(f"an image holds real numbers, not {array.dtype}")
        pixels = np.atleast_3d(np.asarray(array))
        check_size(*pixels.shape)
        image = cls(np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("=")), **metadata)
        if pixels.dtype.kind == "f" and not (is_finite := np.isfinite(pixels)).all():
            image = image.restrict_valid(np.asarray(is_finite.any(axis=2)))
        array_mask = getattr(array, "mask", None)  # avoids importing numpy.ma
        if array_mask is not None and array_mask.any():
            image = image._apply_array_mask(np.atleast_3d(array_mask))
        return image

    def _apply_array_mask(self, is_masked: np.ndarray) -> "Picture":
        """Apply the mask of a NumPy masked array, of shape (H, W, C), band by band."""
        valid = np.asarray(~is_masked.all(axis=2))
        if not is_masked[valid].any():
            return self.restrict_valid(valid)
        if self.pixels.dtype.kind == "f":
            return replace(self, pixels=np.where(is_masked, np.nan, self.pixels)).restrict_valid(valid)
        fill = self.pixels[is_masked][0].item()
        if np.array_equal(self.pixels == fill, is_masked):
            return replace(self, missing_values=(fill,)).restrict_valid(valid)
        # No integer is known to be free as a nodata value, so a value that is masked in any band masks its pixel.
        return self.restrict_valid(np.asarray(~is_masked.any(axis=2)))

    def find_missing(self, bands: list[int] | None = None) -> np.ndarray | None:
        """Find the values of valid pixels that are NaN, infinite or in `missing_values`.

        Returns a boolean array of shape (H, W, len(bands)), or None if there are none. Default: all bands.
        """
        if self.pixels.dtype.kind != "f" and not self.missing_values:
            return None
        is_every_band = bands is None or bands == list(range(self.pixels.shape[2]))
        pixels = self.pixels if is_every_band else self.pixels[..., bands]
        is_missing = ~np.isfinite(pixels)
        for value in self.missing_values:
            is_missing |= match_nodata(pixels, value)
        if self.valid is not None:
            is_missing &= self.valid[..., None]
        return is_missing if is_missing.any() else None

    def mask_missing(self, bands: list[int] | None = None) -> "Picture":
        """Also mask the pixels that have a missing value in any of `bands` (default: all)."""
        is_missing = self.find_missing(bands)
        return self if is_missing is None else self.restrict_valid(np.asarray(~is_missing.any(axis=2)))

    @property
    def valid_count(self) -> int:
        return self.pixels.shape[0] * self.pixels.shape[1] if self.valid is None else int(np.count_nonzero(self.valid))

    def get_field_of_view(self, shape: Sequence[int]) -> Window:
        """`shape` is that of the whole image, whose pixels this object need not hold."""
        return self.field_of_view or Window.from_shape(shape)

    def to_physical_units(self, values: np.ndarray) -> np.ndarray:
        """Apply `scales` and `offsets` to stored `values` (..., C). A negative scale swaps minimum and maximum."""
        return values * np.array(self.scales) + np.array(self.offsets) if self.scales else values

    def restrict_valid(self, is_valid: np.ndarray) -> "Picture":
        """Also mask the pixels where `is_valid` (H, W) is False."""
        if is_valid.all():
            return self
        valid = np.ascontiguousarray(is_valid if self.valid is None else is_valid & self.valid)
        return replace(self, valid=valid, opacity=None if self.opacity is None else self.opacity * is_valid)

    def with_notice(self, notice: str) -> "Picture":
        return replace(self, notices=(*self.notices, notice))

    def trim_band_metadata(self) -> "Picture":
        """Remove the metadata of a last band that was split off as alpha."""
        band_count = self.pixels.shape[2]
        return replace(
            self,
            band_names=self.band_names[:band_count],
            scales=self.scales[:band_count],
            offsets=self.offsets[:band_count],
            rgb_bands=self.rgb_bands if max(self.rgb_bands, default=0) < band_count else (),
        )

    def apply_mask(self, mask: "Picture") -> "Picture":
        """Also mask the pixels that are zero or masked in `mask`."""
        check_mask_shape(mask.pixels.shape, self.pixels.shape)
        return self.restrict_valid(mask.to_mask())

    def to_mask(self) -> np.ndarray:
        """Return a boolean array (H, W) that is True for valid pixels with a nonzero band."""
        # Lossy compression causes ringing in the black pixels beside every edge, so it needs a threshold.
        is_nonzero = self.pixels > self.pixels.max() // 2 if self.lossy else self.pixels != 0
        is_valid = np.asarray(is_nonzero.any(axis=2))
        del is_nonzero
        valid = self.mask_missing().valid
        return is_valid if valid is None else is_valid & valid

    def crop(self, slices: tuple[slice, slice]) -> "Picture":
        """Return a crop whose arrays are views. Its georeference and field of view remain those of the entire image."""
        arrays = {"pixels": self.pixels, "valid": self.valid, "opacity": self.opacity}
        crops: dict[str, Any] = {name: array[slices] for name, array in arrays.items() if array is not None}
        return replace(self, **crops)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.pixels[..., 0] if self.pixels.shape[2] == 1 else self.pixels, dtype, copy=copy)


def strip_pixels(image: Picture) -> Picture:
    return replace(image, pixels=image.pixels[:0, :0].copy(), valid=None, opacity=None)
