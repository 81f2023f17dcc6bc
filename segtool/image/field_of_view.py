"""The options `crop` and `pixel_size`, and an image's field of view."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from segtool.errors import ImageError, format_message
from segtool.image.picture import Picture, PixelSizeOverride, get_full_scale
from segtool.image.window import Window
from segtool.option_spec import split_pixel_size
from segtool.options import CommonOptions


def apply_geometry_options(image: Picture, shape: Sequence[int], options: CommonOptions) -> Picture:
    """Set the pixel size and the field of view of an image of `shape`. Its pixels are not used."""
    if options.pixel_size:
        image = replace(image, pixel_size=PixelSizeOverride(*split_pixel_size(options.pixel_size)))
    if options.crop is None:
        return image
    crop = Window.from_bbox(options.crop)
    bounds = image.get_field_of_view(shape)
    field_of_view = crop.intersect(bounds)
    name = format_message("`crop={!r}`", ",".join(map(str, options.crop)))
    if field_of_view.is_empty:
        raise ImageError(format_message("{} is outside the image, which is {}x{}", name, bounds.right, bounds.bottom))
    if crop.right > shape[1] or crop.bottom > shape[0]:
        image = image.with_notice(
            format_message("{} was clipped to the image, which is {}x{}", name, shape[1], shape[0])
        )
    return replace(image, field_of_view=field_of_view)


def crop_to_field_of_view(image: Picture) -> tuple[Picture, Window | None]:
    """Return a contiguous copy of the field of view and its window, or `image` and None if it has none."""
    window = image.field_of_view
    if window is None:
        return image, None
    view = image.crop(window.slices)
    is_opaque = view.opacity is None or view.opacity.min() == get_full_scale(view.opacity.dtype)
    cropped = replace(
        view,
        pixels=np.ascontiguousarray(view.pixels),
        valid=None if view.valid is None or view.valid.all() else np.ascontiguousarray(view.valid),
        opacity=None if is_opaque else np.ascontiguousarray(view.opacity),
        field_of_view=None,
    )
    return cropped, window
