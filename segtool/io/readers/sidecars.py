"""Discovery of the sidecar files that hold a raster's georeference, nodata value or mask. No other files are read."""

import io
import os
from itertools import islice
from typing import BinaryIO

MASK_SUFFIX = ".img.msk"
WORLD_FILE_SUFFIX = ".wld"
_MAX_DIRECTORY_ENTRIES = 1000  # as in GDAL: listing a large directory for each of its images would be quadratic


def get_file_path(file: BinaryIO) -> str | None:
    """Return the path of an open file, or None for a stream or an archive member."""
    name = file.name if isinstance(file, io.BufferedReader) else None
    return name if isinstance(name, str) and os.path.isfile(name) else None


def find_sidecars(path: str | None) -> dict[str, str]:
    """Return the paths of the sidecars of `path`, keyed by the suffix that each would have for a raster named x.img."""
    if path is None:
        return {}
    directory, name = os.path.split(path)
    base_name, extension = os.path.splitext(name)
    short_extension = extension[:2] + extension[-1:]  # ".tif" becomes ".tf", for the world file ".tfw".
    world_file_extensions = [f"{short_extension}w", f"{extension}w", ".wld"] if extension else [".wld"]
    # Each pattern is a (prefix, suffix) pair. The first one that exists is used.
    key_to_patterns = {
        ".img.aux.xml": [(name, ".aux.xml")],
        MASK_SUFFIX: [(name, ".msk")],
        WORLD_FILE_SUFFIX: [(base_name, suffix) for suffix in world_file_extensions],
        ".tab": [(base_name, ".tab")],
        ".rpb": [(base_name, ".rpb")],
        "_rpc.txt": [(base_name, "_rpc.txt")],
    }
    siblings = _list_siblings(directory, base_name)
    # Where a.tif and A.tif both exist, A.tfw belongs to A.tif alone.
    is_ambiguous = sum(sibling.lower() == name.lower() for sibling in siblings) > 1
    sidecars = {}
    for key, patterns in key_to_patterns.items():
        candidates = [prefix + variant for prefix, suffix in patterns for variant in (suffix.lower(), suffix.upper())]
        if not is_ambiguous:
            candidates += _list_case_variants(candidates, siblings)
        candidate_paths = (os.path.join(directory, candidate) for candidate in candidates)
        if sidecar := next(filter(os.path.isfile, candidate_paths), None):
            sidecars[key] = sidecar
    return sidecars


def _list_case_variants(names: list[str], siblings: list[str]) -> list[str]:
    """Return the `siblings` that match `names` in any letter case. Without siblings, guess lowercase and uppercase."""
    if not siblings:
        return [variant for name in names for variant in (name.lower(), name.upper())]
    lowercase_names = {name.lower() for name in names}
    return [sibling for sibling in siblings if sibling.lower() in lowercase_names]


def _list_siblings(directory: str, base_name: str) -> list[str]:
    """List the names that start with `base_name` in any letter case; none if `directory` is unreadable or too large."""
    try:
        with os.scandir(directory or os.curdir) as entries:
            names = [entry.name for entry in islice(entries, _MAX_DIRECTORY_ENTRIES + 1)]
    except OSError:
        return []
    if len(names) > _MAX_DIRECTORY_ENTRIES:
        return []
    prefix = base_name.lower()
    return sorted(name for name in names if name.lower().startswith(prefix))
