"""Encoding several output types from one result."""

from collections.abc import Iterable

from segtool.errors import ImageError
from segtool.image.picture import describe_size_excess
from segtool.io.atomic import Content
from segtool.io.readers.frame import Header
from segtool.outputs.registry import OUTPUT_TYPES, OUTPUT_TYPES_BY_NAME, OutputType
from segtool.parallel import map_threads
from segtool.results.result import Result


def check_output_size(header: Header, suffixes: dict[str, str]) -> None:
    """Raise ImageError if the image exceeds the in-memory limits and an output cannot be written by windows."""
    size_excess = describe_size_excess(header.height, header.width, header.band_count)
    if not size_excess:
        return
    for name, suffix in suffixes.items():
        windowed_suffixes = OUTPUT_TYPES_BY_NAME[name].windowed_suffixes
        if not windowed_suffixes:
            windowed_names = ", ".join(output.name for output in OUTPUT_TYPES if output.windowed_suffixes)
            raise ImageError(
                f"{size_excess} for --write {name}; the outputs available at any size are {windowed_names}"
            )
        if suffix.lower() not in windowed_suffixes:
            raise ImageError(f"{size_excess} for {name} as {suffix}; write it as {windowed_suffixes[0]}")


def drop_unused_hierarchy(result: Result, output_types: Iterable[OutputType]) -> Result:
    """Drop the hierarchy unless an output type uses it, since its leaf map takes as much memory as the labels."""
    if result.temporary_directory:
        return result
    return _load_into_memory(result, output_types)


def encode_outputs(result: Result, suffixes: dict[OutputType, str]) -> tuple[dict[str, Content], tuple[str, ...]]:
    """Encode the output types concurrently. Return their contents by name, and their notices."""
    results = dict.fromkeys(suffixes, result)
    if in_memory_types := [output_type for output_type in suffixes if not output_type.windowed_suffixes]:
        results |= dict.fromkeys(in_memory_types, _load_into_memory(result, in_memory_types))

    def encode_output(output_type: OutputType) -> tuple[str, Content]:
        content = output_type.encode(results[output_type], suffixes[output_type])
        return output_type.name, concatenate_chunks(content, result)

    contents = dict(map_threads(encode_output, list(suffixes)))
    notices = [output_type.build_notice(results[output_type]) for output_type in suffixes]
    return contents, tuple(notice for notice in notices if notice)


def concatenate_chunks(content: Content | Iterable[bytes], result: Result) -> Content:
    """Concatenate chunks into a file in the result's temporary directory, or in memory if it has none."""
    if isinstance(content, Content):
        return content
    if result.temporary_directory:
        return result.temporary_directory.write_file(content)
    return b"".join(content)


def _load_into_memory(result: Result, output_types: Iterable[OutputType]) -> Result:
    return result.load_into_memory(any(output_type.uses_hierarchy for output_type in output_types))
