"""Conversion of an image and the input options to the raster that a method segments and the pixels to display."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from segtool.errors import ImageError
from segtool.image.band_statistics import compute_band_statistics
from segtool.image.bands import ChannelLayout, choose_channel_layout, select_bands, select_display_bands
from segtool.image.display import choose_display_scaling, scale_for_display
from segtool.image.nodata import add_missing_values, find_fill_values, find_unused_band_fill_values, mask_nodata
from segtool.image.normalization import Scaling, choose_scaling, is_plain_8_bit, normalize_intensities
from segtool.image.picture import Picture
from segtool.image.raster import Raster
from segtool.option_spec import LoadedScene
from segtool.options import InputOptions


class Preprocessing(NamedTuple):
    """Parameters that are estimated once for an entire image, and then apply to any window of it."""

    nodata: float | str | None
    fill_values: list[float]
    bands: list[int]  # in use
    scaling: Scaling
    layout: ChannelLayout
    display_bands: list[int]
    display_scaling: Scaling

    @property
    def is_display_identical(self) -> bool:
        return (self.display_bands, self.display_scaling) == (self.bands, self.scaling)

    def mask_image(self, image: Picture) -> Picture:
        return mask_nodata(add_missing_values(image, self.fill_values), self.nodata, self.bands)

    def render_display(self, image: Picture) -> np.ndarray:
        if not set(self.display_bands) <= set(self.bands):
            image = image.mask_missing(self.display_bands)
        return scale_for_display(image, self.display_bands, self.display_scaling)

    def normalize_image(self, image: Picture) -> "PreprocessedImage":
        """Normalize an image that is already masked, as by `mask_image`."""
        order = self.layout.channel_to_band
        is_reordered = order != sorted(order)
        channel_bands = [self.bands[index] for index in order]
        intensities = normalize_intensities(image, channel_bands, self.scaling.reorder(order), image.valid)
        raster = Raster(
            intensities,
            image.valid,
            is_georeferenced=bool(image.georeference),
            is_multichannel=self.layout.is_multichannel,
            band_to_channel=tuple(np.argsort(order).tolist()) if is_reordered else (),
            has_uint16_source=image.pixels.dtype == np.uint16,
        )
        can_display_intensities = self.is_display_identical and not is_reordered and image.opacity is None
        display_pixels = intensities if can_display_intensities else self.render_display(image)
        return PreprocessedImage(self, image, raster, display_pixels)


class PreprocessedImage(NamedTuple):
    preprocessing: Preprocessing
    image: Picture  # with its nodata pixels masked
    raster: Raster
    display_pixels: np.ndarray  # the same array as `raster.intensities` if the two are equal


def preprocess_image(image: Picture, options: InputOptions, is_sample: bool = False) -> PreprocessedImage:
    """Mask nodata, select the bands and normalize them.

    If `is_sample` is True, `image` is a sample of a larger image, so notices omit pixel counts.
    """
    scene = getattr(options, "scene", None)
    assumes_rgb = isinstance(scene, LoadedScene) and scene.assumes_rgb
    if assumes_rgb:
        image = replace(image, is_multichannel=False)
    requested_bands = select_bands(image, options.bands) if options.bands else None
    image = mask_nodata(image, options.nodata, requested_bands)
    _check_not_empty(image)
    bands = select_bands(image, options.bands)
    statistics = None if is_plain_8_bit(image, bands) else compute_band_statistics(image, bands)
    fill_values: list[float] = []
    if statistics and options.nodata != "none":
        fill_values, notices = find_fill_values(image, bands, statistics, is_sample)
        image = replace(image, notices=image.notices + notices)
    if fill_values:
        image = add_missing_values(image, fill_values).mask_missing(bands)
        _check_not_empty(image)
        statistics = compute_band_statistics(image, bands)
    if options.nodata != "none":
        unused_fill_values, notices = find_unused_band_fill_values(image, bands)
        image = replace(add_missing_values(image, unused_fill_values), notices=image.notices + notices)
        fill_values += unused_fill_values
    scaling = choose_scaling(image, bands, statistics)
    layout = choose_channel_layout(image, bands, assumes_rgb)
    display_bands = select_display_bands(image, options.show_bands, bands)
    display_image = image if set(display_bands) <= set(bands) else image.mask_missing(display_bands)
    if not display_image.valid_count:
        # The display bands are missing at every valid pixel.
        display_bands = bands[:3]
        display_image = image
    display_statistics = statistics if display_bands == bands else None
    display_scaling = choose_display_scaling(display_image, display_bands, display_statistics)
    preprocessing = Preprocessing(options.nodata, fill_values, bands, scaling, layout, display_bands, display_scaling)
    return preprocessing.normalize_image(image)


def _check_not_empty(image: Picture) -> None:
    if image.valid is not None and not image.valid.any():
        raise ImageError("no valid pixel: all are transparent, nodata, NaN or masked")
