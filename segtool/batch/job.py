"""The job of one image: read it, segment it and write its outputs, in a thread, a process or a cluster worker."""

import io
import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, BinaryIO

from segtool.batch.naming import STREAM, OutputPrefix, load_manifest
from segtool.batch.reading import copy_masked_image, read_job_labels, read_masked_image
from segtool.batch.writing import OutputFile, check_outputs, describe_other_runs, write_outputs
from segtool.errors import ImageError, describe_error, to_command_line
from segtool.execution import measure_image, segment_image
from segtool.image.picture import Picture
from segtool.io.digest import compute_digest, try_compute_digest
from segtool.io.manifest import Entry, Run
from segtool.io.readers.dispatch import read_header
from segtool.io.readers.frame import Header, ReadOptions
from segtool.io.readers.sidecars import find_sidecars, get_file_path
from segtool.io.readers.stack_cache import use_stack_cache
from segtool.io.summary import SUMMARY_SUFFIX
from segtool.io.temporary_directory import TemporaryDirectory
from segtool.options import ALL_FRAMES, CommonOptions, MeasureOptions, Options
from segtool.outputs.encoding import check_output_size, concatenate_chunks, drop_unused_hierarchy, encode_outputs
from segtool.outputs.registry import LABELS, SUMMARY, VectorOutput, configure_output_type
from segtool.outputs.summary import encode_summary
from segtool.parallel import ClusterMap, ProgressCallback, Runtime, time_stage, use_runtime
from segtool.records import record
from segtool.results.result import Result
from segtool.scenes.scene import get_file_scene
from segtool.tiling.policy import check_tiling_size, is_read_by_windows
from segtool.version import __version__

if TYPE_CHECKING:
    from segtool.tiling.source import ImageSource

_COLOR_BAND_COUNT = 3


@record
class JobConfig:
    """The settings that all jobs of a run share."""

    options: CommonOptions
    output_types: tuple[str, ...]
    mask: str | None = None
    frame: int | str | None = None  # or ALL_FRAMES
    resume: bool = False
    force: bool = False
    base_directory: str = ""  # The base of relative paths, if it is not the worker's working directory.
    simplify: float | None = None
    polygon_format: str | None = None
    is_check_only: bool = False  # Compare the outputs with the existing files, and write nothing.

    def resolve_path(self, path: str) -> str:
        return os.path.join(self.base_directory, path)

    @property
    def shared_inputs(self) -> list[str]:
        """The files besides the images that the run reads."""
        scene = get_file_scene(self.options)
        markers = getattr(self.options, "markers", None)
        return [path for path in (self.mask, scene and scene.name, markers and markers.name) if path]

    @property
    def tolerances(self) -> dict[str, float]:
        """The simplification tolerance of each vector output type. `to_dict` omits them, as labels do not use them."""
        output_types = [configure_output_type(name, self.simplify) for name in self.output_types]
        return {
            output_type.name: output_type.tolerance
            for output_type in output_types
            if isinstance(output_type, VectorOutput)
        }

    def to_dict(self, frame: int | None, source: str | None, labels: str | None = None) -> dict[str, Any]:
        """Return everything that determines an image's result, except the content of its file at path `source`."""
        mask_path = self.resolve_path(self.mask) if self.mask else None
        mask_digest = try_compute_digest(mask_path) if mask_path else None
        values = self.options.to_dict() | {"frame": frame, "mask_sha256": mask_digest}
        for name, path in (("sidecars_sha256", source), ("mask_sidecars_sha256", mask_path)):
            if sidecars := find_sidecars(path).values():
                values[name] = list(map(try_compute_digest, sidecars))
        if markers := getattr(self.options, "markers", None):
            del values["markers"]  # As with a mask, the content matters and the name does not.
            values["markers_sha256"] = markers.file_sha256
        if labels:
            values["labels_sha256"] = try_compute_digest(self.resolve_path(labels))
        if scene := get_file_scene(self.options):
            values["scene_sha256"] = scene.file_sha256
        return values


@dataclass(frozen=True, slots=True)
class Job:
    source: str
    prefix: OutputPrefix
    header: Header  # Its size is zero if the file cannot be read.
    content: bytes | None = None  # The bytes of a source that can be read only once, such as a pipe.
    frame: int | None = None
    source_digest: str | None = None  # Precomputed if several jobs share the source.
    tiff_label_problem: str | None = None  # Why the labels must not fall back to their TIFF path.
    labels: str | None = None  # The path of the label image that `measure` reads.

    @property
    def weighted_pixel_count(self) -> int:
        """The pixel count, scaled by the band count relative to three bands if there are more."""
        return (
            self.header.height * self.header.width * max(self.header.band_count, _COLOR_BAND_COUNT) // _COLOR_BAND_COUNT
        )

    def get_output_paths(self, output_types: tuple[str, ...]) -> dict[str, str]:
        return {output_type: self.prefix.get_output_path(output_type) for output_type in output_types}


@dataclass(frozen=True)
class JobResult:
    source: str
    status: str  # "done", "skipped" or "failed"
    error: str | None = None
    segment_count: int | None = None
    scene: str | None = None
    outputs: dict[str, str] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    seconds: float = 0.0
    stage_seconds: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    stream: bytes | None = None  # The content for standard output.
    is_unfinished: bool = False  # The job failed because the pool was lost, not because of its image.


def run_job(
    job: Job,
    config: JobConfig,
    thread_count: int = 1,
    progress: ProgressCallback | None = None,
    cluster_map: ClusterMap | None = None,
) -> JobResult:
    """Run one job. An exception becomes a failed result, so that the rest of the batch continues."""
    try:
        with (
            use_runtime(Runtime(thread_count, progress, cluster_map)) as runtime,
            _open_source(job, config) as file,
            use_stack_cache(file, job.source_digest),
            TemporaryDirectory(_get_temporary_parent(job, config)) as temporary_directory,
        ):
            return _process_file(file, job, config, runtime, temporary_directory)
    except Exception as error:
        frame_prefix = f"frame {job.frame}: " if config.frame == ALL_FRAMES else ""
        return JobResult(job.source, "failed", frame_prefix + describe_error(error))


def _get_temporary_parent(job: Job, config: JobConfig) -> str | None:
    """Return the output directory, in which finished files can be renamed atomically and cluster workers see them."""
    if job.prefix.path == STREAM:
        return config.base_directory or None
    return os.path.dirname(config.resolve_path(job.prefix.path))


def _open_source(job: Job, config: JobConfig) -> BinaryIO:
    return open(config.resolve_path(job.source), "rb") if job.content is None else io.BytesIO(job.content)


def _process_file(
    file: BinaryIO, job: Job, config: JobConfig, runtime: Runtime, temporary_directory: TemporaryDirectory
) -> JobResult:
    start = time.perf_counter()
    # If planning could not read the header, reading it again raises the error before the whole file is hashed.
    header = job.header if job.header.height else read_header(file, job.frame, config.options.axes)
    check_tiling_size(header, config.options)
    check_output_size(header, {name: job.prefix.get_extension(name) for name in config.output_types})
    source_digest = job.source_digest or compute_digest(file)
    # The JSON round trip makes the request comparable with one that was loaded from a manifest.
    request_data = json.loads(json.dumps(config.to_dict(job.frame, get_file_path(file), job.labels)))
    relative_source = _get_relative_source(job, config)
    run = Run(__version__, config.options.method, request_data, source_digest, job.source, relative_source)
    if config.resume and (job_result := _find_resumable_result(job, config, run)):
        return job_result

    output_types = [
        configure_output_type(name, config.simplify) for name in config.output_types if name != SUMMARY.name
    ]
    include_modes = SUMMARY.name in config.output_types  # No other output reports the modes.
    mask = config.resolve_path(config.mask) if config.mask else None
    if isinstance(config.options, Options):
        result = _segment_file(
            file, header, job.frame, mask, config.options, temporary_directory, include_modes=include_modes
        )
    else:
        result = _measure_file(file, job, mask, config)
    result = replace(result, notices=tuple(map(to_command_line, result.notices)))
    result = drop_unused_hierarchy(result, output_types)
    job, format_notices = _resolve_label_format(job, config, result.segment_table.max_number)

    def create_summary(entries: Mapping[str, Entry]) -> OutputFile:
        height, width = result.shape
        band_count = result.image.pixels.shape[2]
        source = {"path": job.source, "sha256": source_digest, "width": width, "height": height, "channels": band_count}
        details = result.details | {"unit": result.unit}
        if config.tolerances:
            details["simplify"] = config.tolerances
        digests = {name: entry.sha256 for name, entry in entries.items()}
        manifest = {"source": relative_source, "suffixes": {name: entry.suffix for name, entry in entries.items()}}
        chunks = encode_summary(replace(result, details=details), source, request_data, digests, manifest)
        return OutputFile(job.prefix.get_suffix(SUMMARY.name), concatenate_chunks(chunks, result))

    stream = None
    with time_stage("write"):
        extensions = {output_type: job.prefix.get_extension(output_type.name) for output_type in output_types}
        contents, notices = encode_outputs(result, extensions)
        files = {name: OutputFile(job.prefix.get_suffix(name), content) for name, content in contents.items()}
        prefix_path = config.resolve_path(job.prefix.path)
        if job.prefix.path == STREAM:
            (content,) = contents.values() or [create_summary({}).content]
            stream = content if isinstance(content, bytes) else content.read_bytes()
        elif config.is_check_only:
            check_outputs(prefix_path, run, files)
        else:
            summary_encoder = create_summary if SUMMARY.name in config.output_types else None
            notices += write_outputs(prefix_path, run, files, summary_encoder, config.force)
    return JobResult(
        job.source,
        "done",
        segment_count=result.segment_count,
        scene=result.parameters.get("scene"),
        outputs=job.get_output_paths(config.output_types),
        notices=result.notices + format_notices + notices,
        seconds=time.perf_counter() - start,
        stage_seconds=runtime.stage_seconds,
        details={name: value for name, value in result.details.items() if not isinstance(value, list)},
        stream=stream,
    )


def _get_relative_source(job: Job, config: JobConfig) -> str | None:
    """Return the input's path from the output directory, which is valid from any working directory."""
    if job.content is None and job.prefix.path != STREAM and not os.path.isabs(job.source):
        output_directory = os.path.realpath(os.path.dirname(config.resolve_path(job.prefix.path)))
        with suppress(ValueError):  # On Windows, the paths may be on different drives.
            return os.path.relpath(config.resolve_path(job.source), output_directory)
    return None


def _resolve_label_format(job: Job, config: JobConfig, max_label: int) -> tuple[Job, tuple[str, ...]]:
    """Return the job with TIFF labels and a warning, if its default PNG cannot hold `max_label`."""
    prefix = job.prefix.resolve_label_format(max_label)
    if LABELS.name not in config.output_types or prefix == job.prefix:
        return job, ()
    if job.tiff_label_problem:
        raise ImageError(f"labels up to {max_label} need a TIFF, but {job.tiff_label_problem}")
    warning = f"labels up to {max_label} do not fit in a 16-bit PNG, so the label image is a TIFF"
    return replace(job, prefix=prefix), (warning,)


def _find_resumable_result(job: Job, config: JobConfig, run: Run) -> JobResult | None:
    """Return the result of a skipped job if an equal run's summary lists every requested file, unmodified."""
    manifest = load_manifest(config.resolve_path(job.prefix.path))
    summary = manifest.summary
    if summary is None or not config.tolerances.items() <= summary.get("simplify", {}).items():
        return None
    max_label = max((segment["label"] for segment in summary["segments"]), default=0)
    job, _ = _resolve_label_format(job, config, max_label)
    digests = summary["outputs"] | {SUMMARY.name: manifest.entries[SUMMARY_SUFFIX].sha256}
    for output_type in config.output_types:
        entry = manifest.entries.get(job.prefix.get_suffix(output_type))
        if entry is None or entry.run != run or manifest.get_digest(entry.suffix) != digests.get(output_type):
            return None
    return JobResult(
        job.source,
        "skipped",
        segment_count=summary["segment_count"],
        scene=summary["parameters"].get("scene"),
        outputs=job.get_output_paths(config.output_types),
        notices=describe_other_runs(manifest, run, set()),
    )


def _segment_file(
    file: BinaryIO,
    header: Header,
    frame: int | None,
    mask: str | None,
    options: Options,
    temporary_directory: TemporaryDirectory,
    *,
    include_modes: bool,
) -> Result:
    image: Picture | ImageSource
    with time_stage("read"):
        if is_read_by_windows(header, options):
            read_options = ReadOptions(frame, options.axes, options.alpha)
            image = copy_masked_image(file, header, read_options, mask, temporary_directory)
        else:
            image = read_masked_image(file, frame, mask, options)
    return segment_image(image, options, temporary_directory, include_modes=include_modes)


def _measure_file(file: BinaryIO, job: Job, mask: str | None, config: JobConfig) -> Result:
    assert job.labels and isinstance(config.options, MeasureOptions)
    with time_stage("read"):
        image = read_masked_image(file, job.frame, mask, config.options)
        instances = read_job_labels(config.resolve_path(job.labels))
    result = measure_image(image, instances, config.options)
    return replace(result, parameters=result.parameters | {"labels": job.labels})
