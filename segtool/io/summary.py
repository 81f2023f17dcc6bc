"""Reading and validating the JSON summary, and the format of its checksum."""

import json
import math
import os
from types import UnionType
from typing import Any, NamedTuple

from segtool.errors import ImageError
from segtool.io.digest import compute_digest
from segtool.options import RESULT_METHODS

SCHEMA = 1
SUMMARY_TYPE = "json"
SUMMARY_SUFFIX = ".json"

_CHECKSUM_KEY = b',\n  "checksum": '
_AFFINE_COEFFICIENT_COUNT = 6
_NUMBER = int | float
_TYPE_NAMES: dict[type | UnionType, str] = {
    str: "a string",
    int: "an integer",
    _NUMBER: "a number",
    list: "an array",
    dict: "an object",
}


class StoredSummary(NamedTuple):
    fields: dict[str, Any]
    expected_sha256: str  # equals the file's digest unless the file was edited


def encode_trailer(checksum: str) -> bytes:
    """Encode the last member: the digest of all bytes before it, which reveals an edit of the summary itself."""
    return _CHECKSUM_KEY + f'"{checksum}"\n}}\n'.encode()


def read_summary(path: str) -> StoredSummary | None:
    """Return None if `path` is not a regular file. Raise ImageError if the file is not a valid summary."""
    if not os.path.isfile(path):  # reading a named pipe would block
        return None
    try:
        with open(path, "rb") as file:
            content = file.read()
        fields = json.loads(content)
        _validate_summary(fields)
    except OSError as error:
        raise ImageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, OverflowError, RecursionError) as error:
        raise ImageError(f"{path} is not a valid segtool summary: {error}") from None
    if "manifest" in fields or "checksum" in fields:  # earlier releases wrote neither
        body = content.rpartition(_CHECKSUM_KEY)[0]
        content = body + encode_trailer(compute_digest(body))
    return StoredSummary(fields, compute_digest(content))


def _validate_summary(summary: Any) -> None:
    """Check every value that segtool reads back. Raise ValueError, naming the key."""
    _check_type(summary, dict, "the top level")
    if (schema := _get_field(summary, "schema", int)) > SCHEMA:
        raise ValueError(f"schema {schema} needs a newer segtool")
    _get_field(summary, "version", str)
    if (method := _get_field(summary, "method", str)) not in RESULT_METHODS:
        raise ValueError(f"'method' must be one of {', '.join(RESULT_METHODS)}, got {method!r}")
    source = _get_field(summary, "input", dict)
    if "\0" in _get_field(source, "input.path", str):
        raise ValueError("'input.path' must not contain a null character")
    _get_field(source, "input.sha256", str)
    _get_field(source, "input.width", int)
    _get_field(source, "input.height", int)
    _validate_segments(summary, _get_field(source, "input.channels", int))
    validate_request(_get_field(summary, "request", dict))
    _get_optional_field(_get_field(summary, "parameters", dict), "parameters.scene", str)
    _check_values(_get_field(summary, "outputs", dict), str, "outputs")
    _get_optional_field(summary, "unit", str)
    _get_optional_field(summary, "confidence", _NUMBER)
    for index, notice in enumerate(_get_optional_field(summary, "notices", list) or ()):
        _check_type(notice, str, f"'notices[{index}]'")
    if "simplify" in summary:
        _check_values(_get_field(summary, "simplify", dict), _NUMBER, "simplify")
    if "pixel_size" in summary:
        _validate_pixel_size(_get_field(summary, "pixel_size", dict))
    if "georeference" in summary:
        _validate_georeference(_get_field(summary, "georeference", dict))
    if "manifest" in summary:
        manifest = _get_field(summary, "manifest", dict)
        _get_optional_field(manifest, "manifest.source", str)
        _check_values(_get_field(manifest, "manifest.suffixes", dict), str, "manifest.suffixes")


def validate_request(request: dict[str, Any]) -> None:
    _get_optional_field(request, "request.frame", int)
    _get_optional_field(request, "request.axes", str)
    _get_optional_field(request, "request.alpha", str)


def _validate_segments(summary: dict[str, Any], channel_count: int) -> None:
    segment_count = _get_field(summary, "segment_count", int)
    segments = _get_field(summary, "segments", list)
    if len(segments) != segment_count:
        raise ValueError(f"'segments' has {len(segments)} items, but 'segment_count' is {segment_count}")
    for index, segment in enumerate(segments):
        _check_type(segment, dict, f"'segments[{index}]'")
        _get_field(segment, f"segments[{index}].pixels", int)
        centroid = _get_field(segment, f"segments[{index}].centroid", list)
        if len(centroid) != 2 or not all(isinstance(coordinate, _NUMBER) for coordinate in centroid):
            raise ValueError(f"'segments[{index}].centroid' must hold the numbers x and y, got {centroid}")
        _get_field(segment, f"segments[{index}].label", int)
        means = _get_field(segment, f"segments[{index}].mean", list)
        if len(means) != channel_count or not all(mean is None or isinstance(mean, _NUMBER) for mean in means):
            raise ValueError(f"'segments[{index}].mean' must hold {channel_count} numbers, as 'input.channels' says")


def _validate_pixel_size(pixel_size: dict[str, Any]) -> None:
    _get_field(pixel_size, "pixel_size.unit", str)
    for key_path in ("pixel_size.x", "pixel_size.y"):
        if not 0 < (length := float(_get_field(pixel_size, key_path, _NUMBER))) < math.inf:
            raise ValueError(f"'{key_path}' must be positive and finite, got {length}")


def _validate_georeference(georeference: dict[str, Any]) -> None:
    _get_optional_field(georeference, "georeference.crs", str)
    transform = _get_optional_field(georeference, "georeference.transform", list)
    if transform is None:
        return
    if len(transform) != _AFFINE_COEFFICIENT_COUNT or not all(isinstance(value, _NUMBER) for value in transform):
        raise ValueError(f"'georeference.transform' must hold {_AFFINE_COEFFICIENT_COUNT} numbers, got {transform}")


def _get_field(parent: dict[str, Any], key_path: str, expected_type: type | UnionType) -> Any:
    """`key_path` is the dotted path from the top level, whose last component is the key in `parent`."""
    key = key_path.rpartition(".")[2]
    if key not in parent:
        raise ValueError(f"'{key_path}' is missing")
    _check_type(parent[key], expected_type, f"'{key_path}'")
    return parent[key]


def _get_optional_field(parent: dict[str, Any], key_path: str, expected_type: type | UnionType) -> Any:
    is_absent = parent.get(key_path.rpartition(".")[2]) is None
    return None if is_absent else _get_field(parent, key_path, expected_type)


def _check_values(mapping: dict[str, Any], expected_type: type | UnionType, key_path: str) -> None:
    for key, value in mapping.items():
        _check_type(value, expected_type, repr(f"{key_path}.{key}"))


def _check_type(value: Any, expected_type: type | UnionType, description: str) -> None:
    if not isinstance(value, expected_type) or isinstance(value, bool):
        raise ValueError(f"{description} must be {_TYPE_NAMES[expected_type]}")
