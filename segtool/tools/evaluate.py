"""Matching label images with their ground truth, and scoring them."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from segtool.batch.naming import load_manifest, split_output_path
from segtool.errors import UsageError
from segtool.image.instances import extract_instances, extract_labeled_regions
from segtool.io.readers.labels import check_same_size, read_annotations
from segtool.io.summary import SUMMARY_SUFFIX
from segtool.measurement.metrics import (
    ObjectCounts,
    RegionScores,
    aggregate_object_scores,
    aggregate_region_scores,
    count_objects,
    score_regions,
)
from segtool.options import METHODS
from segtool.parallel import Runtime, map_threads, use_runtime
from segtool.resources import count_available_cores
from segtool.tools.ground_truth import (
    GroundTruthMatches,
    describe_missing_ground_truth,
    find_ground_truth_files,
    find_result_labels,
    remove_ground_truth_tag,
)

_MAX_THREAD_COUNT = 4  # each thread holds a whole label image and its ground truth


class _Source(NamedTuple):
    """The input image of a result, as its manifest records it."""

    paths: list[str]  # the candidate locations
    sha256: str


class _ImageScores(NamedTuple):
    """The scores of one image against each of its annotations."""

    regions: list[RegionScores]
    objects: list[ObjectCounts]


def evaluate_files(results: str, truth: str, method: str | None, partial: bool = False) -> dict[str, Any]:
    """Return the overall scores, the scores of each image, and the number of ground truth files without a result."""
    result_paths = find_result_labels(Path(results), method)
    if not result_paths:
        raise UsageError(f"no label images{f' of {method}' if method else ''} in {results}")
    if os.path.isfile(results) and os.path.isfile(truth):
        matches = dict.fromkeys(result_paths, Path(truth))
        unmatched_truths: list[Path] = []
    else:
        matches, unmatched_truths = _match_results(result_paths, Path(truth))
    _check_shared_ground_truth(result_paths, matches)
    with use_runtime(Runtime(min(count_available_cores(), _MAX_THREAD_COUNT))):
        image_scores = map_threads(lambda name: _score_image(result_paths[name], matches[name], partial), list(matches))
    return {
        **_aggregate_scores(image_scores),
        "images": [
            {"name": name, **_aggregate_scores([scores]), "annotators": len(scores.regions)}
            for name, scores in zip(matches, image_scores, strict=True)
        ],
        "truths_without_result": len(unmatched_truths),
    }


def _match_results(results: dict[str, Path], truth_root: Path) -> GroundTruthMatches:
    sources = {name: _find_source(path) for name, path in results.items()}
    image_names = {name: _list_image_names(name, path, sources[name]) for name, path in results.items()}
    sources_by_image_name = {image_name: sources[name] for name in results for image_name in image_names[name]}

    def is_image_file(image_name: str, path: Path) -> bool:
        source = sources_by_image_name[image_name]
        return source is not None and path.resolve() in {Path(candidate).resolve() for candidate in source.paths}

    truths, unmatched_truths = find_ground_truth_files(truth_root, sources_by_image_name, is_image_file)
    matches = {}
    for name in results:
        if match := next((truths[image_name] for image_name in image_names[name] if image_name in truths), None):
            matches[name] = match
    # A run on a directory also segments the ground truth files that lie beside the images.
    truth_paths = {*truths.values(), *unmatched_truths}
    truth_names = {path.stem for path in truth_paths if remove_ground_truth_tag(path.stem)}
    skipped_names = {name for name in results if matches and PurePosixPath(name).name in truth_names}
    missing = {name: path for name, path in results.items() if name not in matches and name not in skipped_names}
    if missing:
        raise UsageError(describe_missing_ground_truth(truth_root, missing))
    return GroundTruthMatches(matches, sorted(truth_paths - set(matches.values())))


def _list_image_names(name: str, result: Path, source: _Source | None) -> list[str]:
    """Return the names under which the ground truth of `result` may be stored, in order of preference."""
    if source is None:
        # Another program's result may have a tag of its own, as in a_cp_masks.png.
        stem = remove_ground_truth_tag(PurePosixPath(name).name)
        return [name, (PurePosixPath(name).parent / stem).as_posix()] if stem else [name]
    source_name = Path(source.paths[0]).stem
    if re.match(rf"{re.escape(source_name)}(\.f\d+)?\.({'|'.join(METHODS)})\.", result.name):
        return [name]
    # A result written with `-o x.png` has its source's name only in its manifest, and its directory may be unrelated.
    return [name, (PurePosixPath(name).parent / source_name).as_posix(), source_name]


def _find_source(result: Path) -> _Source | None:
    """Return the input's paths and digest. A summary beside the labels may be of another run, so it comes second."""
    prefix, _ = split_output_path(str(result))
    entries = load_manifest(prefix).entries
    entry = entries.get(str(result).removeprefix(prefix)) or entries.get(SUMMARY_SUFFIX)
    return _Source(entry.run.list_source_paths(prefix), entry.run.source_sha256) if entry and entry.run else None


def _check_shared_ground_truth(result_paths: dict[str, Path], matches: dict[str, Path]) -> None:
    """Raise UsageError if results share a ground truth file, unless their manifests record the same input."""
    first_results: dict[Path, Path] = {}
    for name, truth in matches.items():
        result = result_paths[name]
        first = first_results.setdefault(truth, result)
        if first == result:
            continue
        first_source = _find_source(first)
        source = _find_source(result)
        if first_source is None or source is None or first_source.sha256 != source.sha256:
            raise UsageError(f"{first} and {result} are of different images, but both match the ground truth {truth}")


def _score_image(result: Path, truth: Path, partial: bool) -> _ImageScores:
    predicted = read_annotations(result, result)[0]
    annotations = read_annotations(truth, truth)
    check_same_size(result, predicted.labels.shape, truth, annotations)
    predicted_objects = extract_instances(predicted.labels, predicted.white_label).labels
    scores = _ImageScores([], [])
    for annotation in annotations:
        # Region scores compare the labels as stored. Masked pixels, at -1, are a region of their own.
        true_regions = extract_labeled_regions(annotation.labels) if partial else annotation.labels + 1
        true_objects = extract_instances(annotation.labels, annotation.white_label).labels
        scores.regions.append(score_regions(predicted.labels + 1, true_regions, partial=partial))
        scores.objects.append(count_objects(predicted_objects, true_objects, partial=partial))
    return scores


def _aggregate_scores(images: list[_ImageScores]) -> dict[str, float]:
    regions = aggregate_region_scores([image.regions for image in images])
    objects = aggregate_object_scores([image.objects for image in images])
    return regions._asdict() | objects._asdict()
