"""Selection of bands, and their order as the channels of a raster.

Users name bands or number them from 1. Band indices in the code start at 0.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segtool.errors import ImageError, format_message, format_parameter
from segtool.image.band_statistics import sample_pixel_indices
from segtool.image.picture import BANDS_WITH_ALPHA, Picture, get_full_scale
from segtool.option_spec import parse_band_range

_RGB_NAMES = ("red", "green", "blue")


class ChannelLayout(NamedTuple):
    is_multichannel: bool  # as in Raster
    channel_to_band: list[int]  # indices into the list of bands in use


def select_bands(image: Picture, requested: Sequence[int | str] | None) -> list[int]:
    """Return the indices of the `requested` bands. Default: all, except an opaque alpha band."""
    if requested:
        bands = _find_bands(image, requested, "bands")
        if len(set(bands)) < len(bands):
            raise ImageError(format_message("`bands` names one band twice"))
        return bands
    band_count = image.pixels.shape[2]
    return list(range(band_count - 1 if _has_opaque_alpha_band(image) else band_count))


def select_display_bands(image: Picture, requested: Sequence[int | str] | None, bands_in_use: list[int]) -> list[int]:
    """Return the indices of the bands to display. Default: the RGB bands, or else the first three in use."""
    if not requested:
        return list(image.rgb_bands) or bands_in_use[:3]
    bands = _find_bands(image, requested, "show_bands")
    if len(bands) not in (1, 3):
        raise ImageError(format_message("`show_bands` takes one band or three, not {}", len(bands)))
    return bands


def _has_opaque_alpha_band(image: Picture) -> bool:
    """Whether the last band is uniformly at full scale. Arrays do not mark alpha; such a band is uninformative."""
    if image.pixels.shape[2] not in BANDS_WITH_ALPHA:
        return False
    last_band = image.pixels[..., -1] if image.valid is None else image.pixels[image.valid, -1]
    return bool(last_band.min() == last_band.max() and last_band.max() in (255, get_full_scale(last_band.dtype)))


def _find_bands(image: Picture, requested: Sequence[int | str], parameter: str) -> list[int]:
    names = _list_band_names(image)
    return [_find_band(names, band, parameter) for item in requested for band in _expand_range(item, len(names))]


def _expand_range(item: int | str, band_count: int) -> Sequence[int | str]:
    """Return the numbers of a range whose bands all exist. Any other item is one number or name."""
    numbers = parse_band_range(item)
    return numbers if numbers and min(numbers) >= 1 and max(numbers) <= band_count else [item]


def _list_band_names(image: Picture) -> list[str]:
    """Return one name per band. An unnamed band has the name of its color if it is RGB, and otherwise an empty name."""
    names = list(image.band_names) or [""] * image.pixels.shape[2]
    for band, color_name in zip(image.rgb_bands, _RGB_NAMES, strict=False):
        names[band] = names[band] or color_name
    return names


def _find_band(names: list[str], band: int | str, parameter: str) -> int:
    """Return the index of `band`, a one-based number or a name. An exact name precedes a case-insensitive match."""
    if isinstance(band, int) and band <= len(names):
        return band - 1
    exact_matches = [index for index, name in enumerate(names) if name == str(band)]
    matches = exact_matches or [index for index, name in enumerate(names) if name.casefold() == str(band).casefold()]
    if len(matches) == 1:
        return matches[0]
    if any(names):
        available_bands = ", ".join(
            f"{number} ({name})" if name else str(number) for number, name in enumerate(names, 1)
        )
    else:
        available_bands = f"1 to {len(names)}" if len(names) > 1 else "1 only"
    problem = "several bands are named" if matches else "there is no band"
    raise ImageError(
        format_message("{}: {} {}; the image has {}", format_parameter(parameter), problem, band, available_bands)
    )


def choose_channel_layout(image: Picture, bands: list[int], assumes_rgb: bool) -> ChannelLayout:
    """Order RGB as red, green, blue, and other bands by their content.

    Sorting by content makes every result independent of the order of the bands, down to floating-point rounding.
    With `assumes_rgb`, for a scene that was fitted so, `bands` keep their order and any three are RGB.
    """
    if assumes_rgb or len(bands) == 1:
        return ChannelLayout(False, list(range(len(bands))))
    rgb_bands = _find_rgb_bands(image, bands)
    if len(bands) == len(_RGB_NAMES) and set(bands) == set(rgb_bands):
        return ChannelLayout(False, [bands.index(band) for band in rgb_bands])
    return ChannelLayout(True, _sort_by_content(image, bands))


def _find_rgb_bands(image: Picture, bands: list[int]) -> list[int]:
    """Return the red, green and blue bands of `image`, or an empty list if it has none."""
    if image.rgb_bands:
        return list(image.rgb_bands)
    names = [name.casefold() for name in image.band_names]
    if all(names.count(name) == 1 for name in _RGB_NAMES):
        return [names.index(name) for name in _RGB_NAMES]
    if names or image.georeference or image.is_multichannel:
        return []
    # An array has no metadata. Its three color components are RGB in the order requested, so BGR can be reversed.
    return bands if sorted(bands) == select_bands(image, None) else []


def _sort_by_content(image: Picture, bands: list[int]) -> list[int]:
    """Return indices into `bands`, by descending mean of a sample. The sampled values break ties."""
    sample = image.pixels.reshape(-1, image.pixels.shape[2]).take(sample_pixel_indices(image), axis=0)
    columns = [np.ascontiguousarray(sample[:, band]) for band in bands]
    keys = [(np.divide(column, len(column), dtype=float).sum(), column.tobytes()) for column in columns]
    return sorted(range(len(bands)), key=keys.__getitem__, reverse=True)
