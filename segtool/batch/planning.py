"""Resolving every output path, and rejecting a run that would lose data, before anything is written."""

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from segtool.batch.job import Job, JobConfig, run_job
from segtool.batch.naming import STREAM, OutputPrefix, load_manifest, parse_output_path
from segtool.errors import UsageError
from segtool.io.atomic import lock_directory
from segtool.io.digest import compute_digest, try_compute_digest
from segtool.io.manifest import (
    Manifest,
    describe_conflicts,
    describe_problems,
    find_directory_problem,
    find_path_problem,
    get_file_id,
    get_file_ids,
)
from segtool.io.readers.dispatch import read_header
from segtool.io.readers.frame import Header
from segtool.io.writers.images import LABEL_SUFFIXES, MAX_16_BIT_LABEL, TIFF_SUFFIXES
from segtool.options import ALL_FRAMES
from segtool.outputs.registry import (
    LABELS,
    OUTPUT_TYPES_BY_NAME,
    POLYGON_SUFFIXES,
    POLYGONS,
    SUMMARY,
    WINDOWED_IMAGE_NAMES,
)
from segtool.tiling.policy import has_tiff_outputs


class _Source(NamedTuple):
    header: Header  # Its size is zero if the file cannot be read.
    content: bytes | None
    digest: str | None


def plan_jobs(
    images: Iterable[tuple[str, str]],
    output: str,
    label_format: str | None,
    config: JobConfig,
    label_paths: dict[str, str] | None = None,
) -> list[Job]:
    """Return one job per image or frame. `images` yields each source path and its subdirectory under `output`.

    For `measure`, `label_paths` has the label image of each source path.
    """
    explicit_file = parse_output_path(output)
    is_single_output = output == STREAM or explicit_file is not None
    if is_single_output and config.frame == ALL_FRAMES:
        raise UsageError(f"-o {output} takes one frame; --frame all needs a directory")
    jobs: dict[str, Job] = {}
    sources: dict[str, _Source] = {}  # A pipe that is named twice can be read only once.
    collisions = []
    for path, subdirectory in images:
        source = sources.get(path) or _inspect_source(path, config)
        if source.content is not None:
            sources[path] = source
        extensions = _choose_extensions(source.header, label_format, config)
        if explicit_file:
            extensions[explicit_file.output_type.name] = explicit_file.suffix
        for name, frame in _list_frames(path, source.header, config.frame):
            if explicit_file:
                prefix_path = explicit_file.prefix
            elif output == STREAM:
                prefix_path = STREAM
            else:
                prefix_path = os.path.join(output, subdirectory, f"{name}.{config.options.method}")
            # File names on macOS and Windows are case-insensitive.
            key = prefix_path.casefold() if sys.platform in ("darwin", "win32") else prefix_path
            if key not in jobs:
                prefix = OutputPrefix(prefix_path, extensions, explicit_file is not None, label_format is None)
                labels = label_paths[path] if label_paths else None
                jobs[key] = Job(path, prefix, source.header, source.content, frame, source.digest, labels=labels)
            elif os.path.realpath(jobs[key].source) != os.path.realpath(path):
                if is_single_output:
                    raise UsageError(f"-o {output} takes one input, but there are {jobs[key].source} and {path}")
                collisions.append(f"{jobs[key].source} and {path} would both write {prefix_path}.*")
    if collisions:
        raise UsageError(describe_problems(collisions))
    if output == STREAM:
        return list(jobs.values())
    checked_jobs = _check_paths(list(jobs.values()), config)
    if not config.force:
        _check_conflicts(checked_jobs, config)
    return checked_jobs


def _inspect_source(path: str, config: JobConfig) -> _Source:
    if path == STREAM and sys.stdin is None:
        raise UsageError("standard input is closed")
    content = None
    header = Header(0, 0, 0)
    try:
        if path == STREAM:
            content = sys.stdin.buffer.read()
        elif not os.path.isfile(path):  # a named pipe
            with open(path, "rb") as pipe:
                content = pipe.read()
        frame = config.frame if isinstance(config.frame, int) else None
        header = read_header(path if content is None else io.BytesIO(content), frame, config.options.axes)
    except Exception:
        pass  # The job raises the same error again, and reports it.
    if config.frame != ALL_FRAMES or header.frame_count == 1:
        return _Source(header, content, None)
    digest = try_compute_digest(path) if content is None else compute_digest(content)
    return _Source(header, content, digest)


def _list_frames(path: str, header: Header, requested_frame: int | str | None) -> list[tuple[str, int | None]]:
    """Return the base name and the frame index of each of an image's jobs."""
    name = "stdin" if path == STREAM else os.path.splitext(os.path.basename(path))[0]
    if isinstance(requested_frame, str):
        return [(f"{name}.f{frame:03}", frame) for frame in range(header.frame_count)]
    return [(name, requested_frame)]


def _choose_extensions(header: Header, label_format: str | None, config: JobConfig) -> dict[str, str]:
    """Return the file extensions by output type."""
    needs_tiff = has_tiff_outputs(header, config.options)
    suffixes = {name: OUTPUT_TYPES_BY_NAME[name].suffixes[0] for name in config.output_types}
    if needs_tiff:
        suffixes |= {name: TIFF_SUFFIXES[0] for name in WINDOWED_IMAGE_NAMES if name in suffixes}
    default_label_format = "tiff" if header.is_georeferenced or needs_tiff else "png"
    suffixes[LABELS.name] = LABEL_SUFFIXES[label_format or default_label_format]
    if config.polygon_format:
        suffixes[POLYGONS.name] = POLYGON_SUFFIXES[config.polygon_format]
    return suffixes


def _check_paths(jobs: list[Job], config: JobConfig) -> list[Job]:
    """Reject the output paths that not even --force allows. Return the jobs, with `tiff_label_problem` set."""
    label_paths = [job.labels for job in jobs if job.labels]
    input_ids = get_file_ids([*(job.source for job in jobs), *label_paths, *config.shared_inputs])
    directories = sorted({os.path.dirname(job.prefix.path) for job in jobs})
    problems = [problem for directory in directories if (problem := find_directory_problem(directory))]
    checked_jobs = []
    for job in jobs:
        paths = job.get_output_paths(config.output_types).values()
        problems += [problem for path in paths if (problem := find_path_problem(path, input_ids))]
        tiff_path = job.prefix.resolve_label_format(MAX_16_BIT_LABEL + 1).get_output_path(LABELS.name)
        checked_jobs.append(replace(job, tiff_label_problem=find_path_problem(tiff_path, input_ids)))
    if problems:
        raise UsageError(describe_problems(problems))
    return checked_jobs


def _check_conflicts(jobs: list[Job], config: JobConfig) -> None:
    """Reject a run that would replace a user's file, an edited output, or the result of another image."""
    get_digest = lru_cache(try_compute_digest)  # The frames of a stack share their source.
    conflicts: list[str] = []
    jobs_without_summary: list[Job] = []
    conflicts_without_summary: list[str] = []
    for job in jobs:
        suffixes = [job.prefix.get_suffix(output_type) for output_type in config.output_types]
        existing_suffixes = [suffix for suffix in suffixes if os.path.lexists(job.prefix.path + suffix)]
        if not existing_suffixes:
            continue
        with lock_directory(os.path.dirname(job.prefix.path)):
            manifest = load_manifest(job.prefix.path)
            job_conflicts = [conflict for suffix in existing_suffixes if (conflict := manifest.find_conflict(suffix))]
        if job_conflicts and _may_have_lost_summary(job, config, manifest):
            jobs_without_summary.append(job)
            conflicts_without_summary += job_conflicts
        else:
            conflicts += job_conflicts
            conflicts += _find_source_conflicts(job, manifest, existing_suffixes, get_digest)
    if jobs_without_summary and (conflicts or not _reproduces_outputs(jobs_without_summary, config)):
        conflicts += conflicts_without_summary
    if conflicts:
        raise UsageError(describe_conflicts(conflicts))


def _may_have_lost_summary(job: Job, config: JobConfig, manifest: Manifest) -> bool:
    """Return whether the summary is the only requested file that is missing, and no manifest lists the others."""
    paths = job.get_output_paths(config.output_types)
    missing_types = [output_type for output_type, path in paths.items() if not os.path.lexists(path)]
    is_listed = any(job.prefix.get_suffix(output_type) in manifest.entries for output_type in paths)
    return missing_types == [SUMMARY.name] and not is_listed


def _reproduces_outputs(jobs: list[Job], config: JobConfig) -> bool:
    """Segment the smallest image without writing, and return whether its existing files would stay the same.

    A deleted summary can thus be recreated without --force. Each job repeats the comparison before it writes.
    """
    smallest_job = min(jobs, key=lambda job: job.weighted_pixel_count)
    return run_job(smallest_job, replace(config, is_check_only=True)).error is None


def _find_source_conflicts(
    job: Job, manifest: Manifest, suffixes: list[str], get_digest: Callable[[str], str | None]
) -> Iterator[str]:
    """Two images of the same name get the same prefix. A prefix that -o names explicitly may be reused."""
    if job.prefix.is_explicit:
        return
    for suffix in suffixes:
        entry = manifest.entries.get(suffix)
        paths = entry.run.list_source_paths(manifest.prefix) if entry and entry.run else []
        source = next(filter(os.path.isfile, paths), None)
        if source is None or get_file_id(source) == get_file_id(job.source):
            continue
        job_digest = get_digest(job.source) if job.content is None else compute_digest(job.content)
        if get_digest(source) != job_digest:
            yield f"{manifest.prefix + suffix} is a result of {os.path.relpath(source)}, not of {job.source}"
            return
