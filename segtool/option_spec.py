"""Validation and parsing of option values. This module imports no NumPy."""

import math
import re
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any

from segtool.errors import UsageError, format_message, format_parameter
from segtool.records import record
from segtool.units import METERS_PER_UNIT, normalize_unit

_OPTIONAL_DECIMALS = r"(?:\.[0-9]*)?"  # Image viewers report fractional coordinates.
_POINT = re.compile(
    rf"(?P<x>[0-9]{{1,9}}){_OPTIONAL_DECIMALS},(?P<y>[0-9]{{1,9}}){_OPTIONAL_DECIMALS},"
    r"(?:(?P<number>[1-9][0-9]{0,17})(?:\.0)?|(?P<color>#(?:[0-9a-f]{6}){1,2}))"
)
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_PIXEL_SIZE = re.compile(rf"(?P<x>{_NUMBER})(?:x(?P<y>{_NUMBER}))?(?P<unit>[^\W\d]+)")
_PIXEL_SIZE_BOUNDS = (1e-12, 1e12)
_DPI_UNIT = "mm"  # the unit of a pixel size that is given in dpi
_BBOX = re.compile(",".join([rf"([0-9]{{1,9}}){_OPTIONAL_DECIMALS}"] * 4))


class LoadedScene:
    """Base class of `segtool.Scene`, so that options can recognize a scene without importing NumPy."""

    name: str
    assumes_rgb: bool

    @property
    def is_frame_relative(self) -> bool:
        """Whether sizes are relative to the image size, as in `SceneType`."""
        raise NotImplementedError


class LoadedMarkers:
    """Base class of decoded markers, so that options can recognize them without importing NumPy."""

    name: str
    file_sha256: str | None


MarkerValue = int | float | str  # A marker class: a number, or a color as #rrggbb.


# The option dataclasses omit __eq__ and __repr__, which would be compiled at every startup.
@record
class OptionSpec:
    """An option's help text and its valid values: one of `choices`, or a `value_type` within `bounds`."""

    help: str
    metavar: str | None = None
    value_type: type | None = None
    bounds: tuple[float, float] = (1e-6, 1e6)
    choices: tuple[str, ...] = ()
    parse: Callable[[str, Any], Any] | None = None  # Replaces the default validation; takes the name and the value.
    multiple: bool = False  # The flag may be repeated on the command line.

    def validate(self, name: str, value: Any) -> Any:
        """Return `value` in normalized form, or raise a UsageError that names the option `name`."""
        if self.parse:
            return self.parse(name, value)
        if isinstance(value, str) and value in self.choices:
            return value
        if self.value_type is str and isinstance(value, str | PathLike) and value:
            return fspath(value)
        if name == "scene" and isinstance(value, LoadedScene):
            return value
        if self.value_type is bool and value in (False, True):
            return bool(value)
        low, high = self.bounds
        is_number = isinstance(value, Integral if self.value_type is int else Real) and not isinstance(value, bool)
        if self.value_type in (int, float) and is_number and low <= value <= high:
            return self.value_type(value)
        type_descriptions: dict[type | None, list[str]] = {
            bool: ["True or False"],
            str: ["a name or a path"],
            int: [f"an integer from {low} to {high}"],
            float: [f"a number from {low:g} to {high:g}"],
        }
        allowed = " or ".join([*type_descriptions.get(self.value_type, []), *self.choices])
        raise _create_value_error(name, f"must be {allowed}, not {value!r}")


def _create_value_error(name: str, problem: str) -> UsageError:
    return UsageError(format_message("{} {}", format_parameter(name), problem))


def parse_bands(name: str, value: Any) -> tuple[int | str, ...]:
    """Parse band numbers and names from an iterable, a single number, or text such as 1-3,nir."""
    if isinstance(value, str):
        value_items: Iterable[Any] = value.split(",")
    elif isinstance(value, Iterable):
        value_items = value
    else:
        value_items = [value]
    bands: list[int | str] = []
    for item in value_items:
        text = str(item).strip()
        # Any other range may be a name, such as 450-490 or 0-5, so it remains text until the image is known.
        if re.fullmatch("[1-9]-[1-9]", text):
            bands += parse_band_range(text)
        elif re.fullmatch("-?[0-9]+", text):
            bands.append(int(text))
        else:
            bands.append(text if isinstance(item, str) else "")
    if not bands or "" in bands or any(isinstance(band, int) and band < 1 for band in bands):
        raise _create_value_error(name, f"takes bands numbered from 1, or their names, such as 4,1,2; not {value!r}")
    return tuple(bands)


def parse_band_range(band: int | str) -> range:
    """Return the band numbers of text such as 1-3 or 3-1; an empty range if `band` has another form."""
    match = re.fullmatch(r"([0-9]{1,4})-([0-9]{1,4})", str(band))
    if match is None:
        return range(0)
    first, last = map(int, match.groups())
    return range(first, last + 1) if first <= last else range(first, last - 1, -1)


def parse_nodata(name: str, value: Any) -> float | str:
    text = str(value).lower()
    if text == "none" or re.fullmatch("#[0-9a-f]{6}", text):
        return text
    try:
        number = float(text)
    except ValueError:
        raise _create_value_error(
            name, f"must be a number, a color such as '#ffffff', or none; not {value!r}"
        ) from None
    return number if math.isfinite(number) else text  # JSON has no NaN or infinity.


def parse_axes(name: str, value: Any) -> str:
    letters = str(value).lower()
    has_duplicates = len(set(letters)) < len(letters)
    if has_duplicates or not set("yx") <= set(letters) <= set("tzcyx"):
        raise _create_value_error(name, f"must have y and x, and may have c, z and t, such as cyx; not {value!r}")
    return letters


def parse_bbox(name: str, value: Any) -> tuple[int, ...]:
    """Parse (x0, y0, x1, y1) from an iterable or from text."""
    text = _join_items(value)
    match = _BBOX.fullmatch(text.replace(" ", ""))
    bbox = tuple(map(int, match.groups())) if match else ()
    if not bbox or bbox[0] >= bbox[2] or bbox[1] >= bbox[3]:
        raise _create_value_error(
            name, f"takes X0,Y0,X1,Y1: pixel coordinates from 0,0 at the top left, X0 < X1 and Y0 < Y1; not {text!r}"
        )
    return bbox


def _join_items(value: Any) -> str:
    is_sequence = isinstance(value, Iterable) and not isinstance(value, str)
    return ",".join(map(str, value)) if is_sequence else str(value)


def parse_pixel_size(name: str, value: Any) -> str:
    text = str(value).replace(" ", "")
    try:
        split_pixel_size(text)
    except ValueError:
        raise _create_value_error(
            name, f"takes a positive number and a unit, such as 0.25um, 5nm, 2x3mm or 300dpi; not {value!r}"
        ) from None
    return text


def split_pixel_size(text: str) -> tuple[float, float, str]:
    """Return the width, the height and the unit in text such as 5nm, 2x3um or 300dpi, or raise ValueError."""
    match = _PIXEL_SIZE.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r} is not a number and a unit")
    x = float(match["x"])
    y = float(match["y"] or x)
    low, high = _PIXEL_SIZE_BOUNDS
    if not (low <= x <= high and low <= y <= high):
        raise ValueError(f"{text!r} is not within {low} and {high}")
    if match["unit"].lower() == "dpi":
        inch = METERS_PER_UNIT["in"] / METERS_PER_UNIT[_DPI_UNIT]
        return inch / x, inch / y, _DPI_UNIT
    unit = normalize_unit(match["unit"])
    if unit not in METERS_PER_UNIT:
        raise ValueError(f"{unit!r} is not a unit of length")
    return x, y, unit


def parse_markers(name: str, value: Any) -> Any:
    if isinstance(value, str | PathLike) and value:
        return fspath(value)
    if isinstance(value, LoadedMarkers | list) or hasattr(value, "__array__") or hasattr(value, "getbands"):
        return value
    raise _create_value_error(name, f"takes a path, an array or a Pillow image, not {value!r}")


def parse_points(name: str, value: Any) -> tuple[tuple[int, int, MarkerValue], ...] | None:
    """Parse one point or an iterable of points, each as (x, y, class) or as text. Return None if there are none."""
    points = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    is_single_tuple = len(points) > 1 and isinstance(points[0], Real)
    if is_single_tuple:
        points = [points]
    position_to_class: dict[tuple[int, int], MarkerValue] = {}
    for point in points:
        x, y, marker_class = _parse_point(name, point)
        previous_class = position_to_class.setdefault((x, y), marker_class)
        if previous_class != marker_class:
            raise _create_value_error(name, f"assigns two classes to {x},{y}: {previous_class} and {marker_class}")
    return tuple((x, y, marker_class) for (x, y), marker_class in position_to_class.items()) or None


def _parse_point(name: str, point: Any) -> tuple[int, int, MarkerValue]:
    text = _join_items(point)
    match = _POINT.fullmatch(text.lower().replace(" ", ""))
    if match is None:
        raise _create_value_error(
            name,
            "takes X,Y,CLASS: pixel coordinates from 0,0 at the top left, and an integer from 1 or a color "
            f"such as '#ff0000'; not {text!r}",
        )
    return int(match["x"]), int(match["y"]), match["color"] or int(match["number"])
