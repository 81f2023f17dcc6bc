"""Encoding the JSON summary. `segtool.io.summary` reads and validates it."""

import hashlib
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from segtool.io.summary import SCHEMA, encode_trailer
from segtool.version import __version__

if TYPE_CHECKING:
    from segtool.image.normalization import Scaling
    from segtool.image.picture import Picture
    from segtool.results.result import Result
    from segtool.results.segment_table import Segment


def encode_summary(
    result: "Result",
    source: dict[str, Any],
    request: dict[str, Any],
    outputs: dict[str, str],
    manifest: dict[str, Any],
) -> Iterator[bytes]:
    """Yield the summary in chunks, ending with its checksum.

    The arguments after `result` are the values of the keys `input`, `request`, `outputs` and `manifest`.
    """
    summary = {
        "schema": SCHEMA,
        "version": __version__,
        "method": result.method,
        "input": source,
        "parameters": result.parameters,
        "scaling": _serialize_scaling(result.scaling),
        **_serialize_metadata(result.image),
        "segment_count": result.segment_count,
        "segments": map(_serialize_segment, result.segment_table) if result.segment_count else [],
        **({"ground": _serialize_segment(result.background)} if result.background else {}),
        **result.details,
        "notices": result.notices,
        "request": request,
        "outputs": outputs,
        "manifest": manifest,
    }
    checksum = hashlib.sha256()
    for chunk in map(str.encode, format_members(summary)):
        checksum.update(chunk)
        yield chunk
    yield encode_trailer(checksum.hexdigest())


def format_members(summary: dict[str, Any]) -> Iterator[str]:
    """Format a JSON object, one member per line, without its closing brace."""
    for index, (key, value) in enumerate(summary.items()):
        yield (",\n" if index else "{\n") + f'  "{key}": '
        yield from _format_value(value)


def _serialize_scaling(scaling: "Scaling") -> dict[str, Any]:
    endpoints = {"black": scaling.black, "white": scaling.white}
    if len(scaling.ranges) == 1 and scaling.ranges[0].is_linear:
        return endpoints
    bands = [{"range": [band.minimum, band.maximum], "linear": [band.low, band.high]} for band in scaling.ranges]
    return endpoints | {"bands": bands}


def _serialize_metadata(image: "Picture") -> dict[str, Any]:
    """Return the metadata that the input file has."""
    georeference = image.georeference
    metadata = {
        "pixel_size": image.pixel_size and image.pixel_size._asdict(),
        "georeference": georeference and {"crs": georeference.crs, "transform": georeference.transform},
        "band_names": image.band_names,
    }
    return {name: value for name, value in metadata.items() if value}


def _serialize_segment(segment: "Segment") -> dict[str, Any]:
    return {name: value for name, value in vars(segment).items() if value is not None}


def _format_value(value: Any) -> Iterator[str]:
    """Format `value` as JSON. Each item of an iterator or a list of objects has its own line, for grep and diff."""
    is_object_list = isinstance(value, list) and len(value) > 0 and isinstance(value[0], dict)
    if not is_object_list and not isinstance(value, Iterator):
        yield json.dumps(value)
        return
    for index, item in enumerate(value):
        yield (",\n    " if index else "[\n    ") + json.dumps(item)
    yield "\n  ]"
