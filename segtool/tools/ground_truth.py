"""Matching label files to image names, for `evaluate`, `fit` and `measure`."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from segtool.batch.discovery import IMAGE_SUFFIXES
from segtool.batch.naming import find_latest_labels, is_own_output
from segtool.errors import UsageError
from segtool.options import METHODS
from segtool.outputs.registry import LABELS

_RESULT_STEM = re.compile(rf"(?P<name>.+?)(\.(?P<method>{'|'.join(METHODS)}))?{re.escape(LABELS.infix)}", re.DOTALL)
_TRUTH_TAG = r"(cp_)?masks?|label(s|l?ed)?|seg(mentation)?|gt|(ground[_-]?)?truth|annotations?|instances?"
_TAGGED_STEMS = (
    _RESULT_STEM,
    re.compile(rf"(?P<name>.+?)[_. -]({_TRUTH_TAG})", re.DOTALL | re.IGNORECASE),
    re.compile(rf"({_TRUTH_TAG})[_-](?P<name>.+)", re.DOTALL | re.IGNORECASE),
)
# An image's stem may have a tag that its ground truth lacks: a_img.tif and a_masks.png, or a.ome.tif and a.png.
_IMAGE_TAG = re.compile(r"(\.ome|[_-](img|image|raw))$|(?<![^/])(img|image|raw)[_-](?=[^/]+$)", re.IGNORECASE)
_MAX_LISTED_FILES = 5


class GroundTruthMatches(NamedTuple):
    paths: dict[str, Path]  # by image name
    unmatched_paths: list[Path]  # ground truth files of no image


def find_result_labels(root: Path, method: str | None = None) -> dict[str, Path]:
    """Return the results under `root` by image name. If any file is named *.labels.*, only those are results."""
    if not root.is_dir():
        match = _RESULT_STEM.fullmatch(root.stem)
        return {match["name"] if match else root.stem: root}
    paths = _list_label_files(root)
    tagged = [(match, path) for path in paths if (match := _RESULT_STEM.fullmatch(path.stem))]
    if tagged:
        named = [(match["name"], path) for match, path in tagged if method in (None, match["method"])]
    else:
        named = [(path.stem, path) for path in paths if not is_own_output(str(path))]
    files: dict[str, Path] = {}
    for stem, path in named:
        name = _get_image_name(root, path, stem)
        if files.setdefault(name, path) == path:
            continue
        if latest_path := find_latest_labels(str(files[name]), str(path)):
            files[name] = Path(latest_path)
        else:
            hint = "; choose one with --method" if tagged and not method else ""
            raise UsageError(f"{files[name]} and {path} are both labels of {name}{hint}")
    return files


def find_ground_truth_files(
    root: Path, names: Iterable[str], is_image_file: Callable[[str, Path], bool]
) -> GroundTruthMatches:
    """Match the files under `root` to image names, which are relative paths without a suffix.

    If any file with a tag, such as a_mask.png, matches, the untagged files are not ground truth: they may be the
    images. `is_image_file(name, path)` tells whether `path` is the image `name` itself.
    """
    lookup_names = {name: (name, _IMAGE_TAG.sub("", name)) for name in names}
    by_stem: dict[str, list[Path]] = defaultdict(list)
    by_untagged_stem: dict[str, list[Path]] = defaultdict(list)
    for path in _list_label_files(root):
        name = _get_image_name(root, path, path.stem)
        is_image = name in lookup_names and is_image_file(name, path)
        if not is_image and not is_own_output(str(path)):
            by_stem[name].append(path)
        # face_mask.png is the ground truth of an image of that name, if there is one, and not of face.png.
        is_exact_match = name in lookup_names and not is_image
        if not is_exact_match and (stem := remove_ground_truth_tag(path.stem)):
            by_untagged_stem[_get_image_name(root, path, stem)].append(path)
    has_tagged_match = any(key in by_untagged_stem for keys in lookup_names.values() for key in keys)
    candidates = by_untagged_stem if has_tagged_match else by_stem
    matches = {}
    for name, keys in lookup_names.items():
        paths = next((candidates[key] for key in keys if key in candidates), [])
        if len(paths) > 1:
            raise UsageError(f"{paths[0]} and {paths[1]} are both labels of {name}")
        if paths:
            matches[name] = paths[0]
    unmatched_paths = {path for paths in candidates.values() for path in paths} - set(matches.values())
    return GroundTruthMatches(matches, sorted(unmatched_paths))


def remove_ground_truth_tag(stem: str) -> str | None:
    """Return the image's stem for a ground truth stem such as a_mask, or None if `stem` has no tag."""
    stem = stem.removesuffix(".ome")
    return next((match["name"] for pattern in _TAGGED_STEMS if (match := pattern.fullmatch(stem))), None)


def describe_missing_ground_truth(root: Path, paths_by_name: dict[str, Any]) -> str:
    """Name the images without ground truth, the file names that were expected, and the files under `root`."""
    name = next(iter(paths_by_name))
    expected = ", ".join(f"{name}{tag}.png" for tag in ("", "_mask", "_masks", "_cp_masks", LABELS.infix))
    found = [path.relative_to(root if root.is_dir() else root.parent) for path in _list_label_files(root)]
    image_paths = _format_paths(list(paths_by_name.values()))
    return (
        f"no ground truth in {root} for {image_paths}; expected a name such as {expected}, "
        f"in any image format; found {_format_paths(found) or 'no image file'}"
    )


def _format_paths(paths: list[Any]) -> str:
    listed = ", ".join(map(str, paths[:_MAX_LISTED_FILES]))
    omitted_count = len(paths) - _MAX_LISTED_FILES
    return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed


def _list_label_files(root: Path) -> list[Path]:
    if not root.is_dir():
        return [root]
    return [
        path
        for path in sorted(root.rglob("*"))
        if path.suffix.lower() in IMAGE_SUFFIXES | {".mat"}
        and not any(part.startswith(".") for part in path.relative_to(root).parts)
    ]


def _get_image_name(root: Path, path: Path, stem: str) -> str:
    return stem if path == root else (path.parent.relative_to(root) / stem).as_posix()


def match_ground_truth(images: Iterable[tuple[str, str]], truth: str) -> dict[str, Path]:
    """Return the ground truth file of each image, by path.

    Each item of `images` is a path, and its directory relative to the input directory.
    """
    names = {path: Path(subdirectory, Path(path).stem).as_posix() for path, subdirectory in images}
    if os.path.isfile(truth) and len(names) == 1:
        return dict.fromkeys(names, Path(truth))
    image_paths = {os.path.realpath(path) for path in names}
    truths, unmatched_truths = find_ground_truth_files(
        Path(truth), names.values(), lambda _, path: os.path.realpath(path) in image_paths
    )
    # Ground truth files may lie beside or below the images, and are not images themselves.
    truth_paths = {os.path.realpath(path) for path in (*truths.values(), *unmatched_truths)}
    image_stems = {Path(path).stem for path in names}
    names = {
        path: name
        for path, name in names.items()
        if os.path.realpath(path) not in truth_paths
        and (name in truths or remove_ground_truth_tag(Path(path).stem) not in image_stems)
    }
    if not names:
        raise UsageError(
            f"every image is a ground truth file in {truth}; "
            "use a name such as a_mask.png for the ground truth of a.png, or another directory"
        )
    if missing := {name: path for path, name in names.items() if name not in truths}:
        raise UsageError(describe_missing_ground_truth(Path(truth), missing))
    paths_by_name: dict[str, str] = {}
    for path, name in names.items():
        if not os.path.samefile(paths_by_name.setdefault(name, path), path):
            raise UsageError(f"{paths_by_name[name]} and {path} both match the ground truth {truths[name]}")
    return {path: truths[name] for name, path in paths_by_name.items()}


def match_label_images(images: list[tuple[str, str]], labels: str) -> dict[str, str]:
    """Return the label image of each of `images`, by path. A single file serves them all."""
    if os.path.isdir(labels):
        return {path: str(label_path) for path, label_path in match_ground_truth(images, labels).items()}
    other_paths = [path for path, _ in images if os.path.realpath(path) != os.path.realpath(labels)]
    return dict.fromkeys(other_paths or [path for path, _ in images], labels)  # labels may be measured on themselves
