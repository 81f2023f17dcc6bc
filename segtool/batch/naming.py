"""Output prefixes, and the parsing of -o.

A prefix, such as `out/a.kmeans`, is the common start of the paths of one image's outputs. -o names a directory,
standard output, or the file of one output type.
"""

import os
import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from segtool.errors import UsageError
from segtool.io.manifest import Manifest
from segtool.io.writers.images import IMAGE_FORMATS, MAX_16_BIT_LABEL, TIFF_SUFFIXES
from segtool.options import RESULT_METHODS
from segtool.outputs.registry import COLOR, LABELS, OUTPUT_TYPES, OUTPUT_TYPES_BY_NAME, OutputType

STREAM = "-"
_GENERATED_COLOR_SUFFIXES = tuple(f".{method}{suffix}" for method in RESULT_METHODS for suffix in COLOR.full_suffixes)
_CANDIDATE_SUFFIXES = {output_type.name: output_type.full_suffixes for output_type in OUTPUT_TYPES} | {
    COLOR.name: (*IMAGE_FORMATS, *map(str.upper, IMAGE_FORMATS))
}

_EXTENSION_TO_OUTPUT_TYPE = dict.fromkeys(IMAGE_FORMATS, COLOR) | {
    suffix: output_type for output_type in OUTPUT_TYPES if not output_type.infix for suffix in output_type.suffixes
}
# A file extension is short and starts with a letter, or is a known long one.
# Names such as run.2, run.v2 and run.meanshift are directories.
_FILE_EXTENSION = re.compile(
    r"\.(?!v\d+$|ncut$)([a-z][a-z\d]{1,3}|(geo|topo|nd)?jsonl?|(geo)?parquet|geotiff|sqlite|feather|arrow|pickle)"
)


@dataclass(frozen=True, slots=True)
class OutputPrefix:
    path: str  # or STREAM
    extensions: dict[str, str] = field(default_factory=dict)  # by output type, where the run overrides the default
    is_explicit: bool = False  # -o named a file, not a directory
    is_label_format_automatic: bool = False  # there was no --label-format

    def get_extension(self, output_type: str) -> str:
        return self.extensions.get(output_type, OUTPUT_TYPES_BY_NAME[output_type].suffixes[0])

    def get_suffix(self, output_type: str) -> str:
        """Return what follows the prefix in the output's path, such as `.labels.png`."""
        return OUTPUT_TYPES_BY_NAME[output_type].infix + self.get_extension(output_type)

    def get_output_path(self, output_type: str) -> str:
        return STREAM if self.path == STREAM else self.path + self.get_suffix(output_type)

    def resolve_label_format(self, max_label: int) -> "OutputPrefix":
        """Switch to TIFF labels if no format was requested and `max_label` is too large for a PNG."""
        if self.is_label_format_automatic and max_label > MAX_16_BIT_LABEL:
            return replace(self, extensions=self.extensions | {LABELS.name: TIFF_SUFFIXES[0]})
        return self


def load_manifest(prefix: str) -> Manifest:
    return Manifest(prefix, _CANDIDATE_SUFFIXES)


def split_output_path(path: str) -> tuple[str, str]:
    """Return the prefix and the output type that an image file would have if it were an output."""
    for output_type in OUTPUT_TYPES:
        if output_type.infix and path.endswith(output_type.full_suffixes):
            return os.path.splitext(path)[0].removesuffix(output_type.infix), output_type.name
    return os.path.splitext(path)[0], COLOR.name


def find_latest_labels(*paths: str) -> str | None:
    """Return the last written of several label formats under one prefix, or None unless its manifest lists them all."""
    prefix, _ = split_output_path(paths[0])
    listed_paths = [prefix + suffix for suffix in load_manifest(prefix).entries if prefix + suffix in paths]
    return listed_paths[-1] if len(listed_paths) == len(paths) else None


def is_own_output(path: str) -> bool:
    """Return whether a scan should skip an image file. A name is no proof: a user's figure may be `fig.kmeans.png`.

    An edited output is skipped only if segtool generated its name.
    """
    prefix, output_type = split_output_path(path)
    has_generated_name = output_type != COLOR.name or path.endswith(_GENERATED_COLOR_SUFFIXES)
    for candidate_prefix in {prefix, os.path.splitext(path)[0]}:  # `-o x.overlay.png` has the prefix `x.overlay`
        manifest = load_manifest(candidate_prefix)
        entry = manifest.entries.get(path.removeprefix(candidate_prefix))
        if entry and (has_generated_name or manifest.is_unmodified(entry)):
            return True
    return False


class ExplicitOutput(NamedTuple):
    prefix: str
    suffix: str
    output_type: OutputType


def parse_output_path(output: str) -> ExplicitOutput | None:
    """Parse the value of -o. Return None for a directory or a stream; raise UsageError for an unsupported extension."""
    prefix, suffix = os.path.splitext(output)
    if output_type := _EXTENSION_TO_OUTPUT_TYPE.get(suffix.lower()):
        return ExplicitOutput(prefix, suffix, output_type)
    if _FILE_EXTENSION.fullmatch(suffix.lower()) and not os.path.isdir(output):
        supported = ", ".join(_EXTENSION_TO_OUTPUT_TYPE)
        raise UsageError(
            f"-o {output}: segtool cannot write {suffix}, only {supported}; for a directory, end it with /"
        )
    return None
