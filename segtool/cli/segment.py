"""One command for each method and for `measure`, built from their declared options."""

import json
import os
from contextlib import closing
from dataclasses import Field, fields
from typing import TYPE_CHECKING, Any

import click

from segtool.batch.naming import STREAM, parse_output_path
from segtool.cli.console import escape_control_characters, require_stdout, write_stdout_line
from segtool.cli.help import GroupedCommand
from segtool.cli.reporter import Reporter
from segtool.errors import ImageError, UsageError, format_flag, format_message
from segtool.io.writers.images import LABEL_SUFFIXES
from segtool.option_spec import OptionSpec
from segtool.options import ALL_FRAMES, SIMPLIFY, CommonOptions, InputOptions, MeasureOptions, Options
from segtool.outputs.registry import (
    COLOR,
    DEFAULT_MEASURE_OUTPUT_NAMES,
    DEFAULT_OUTPUT_NAMES,
    LABELS,
    POLYGON_SUFFIXES,
    POLYGONS,
    SUMMARY,
    SVG,
    TABLE,
    list_output_names,
    require_geopackage,
    validate_output_names,
)

if TYPE_CHECKING:
    from segtool.batch.job import Job, JobConfig
    from segtool.batch.pools import Pool

MASK = click.Option(
    ["--mask"],
    type=click.Path(exists=True, dir_okay=False),
    help="An image of the same size; pixels where it is zero are masked.",
)
JOBS = click.Option(
    ["-j", "--jobs"], type=click.IntRange(min=1), metavar="N", help="Cores to use in total. [default: all available]"
)
QUIET = click.Option(["-q", "--quiet"], is_flag=True, help="Print errors only.")
FORCE = click.Option(
    ["--force"],
    is_flag=True,
    help="Replace files that segtool did not write, that were edited, or that belong to another image.",
)


_LABELS = click.Option(
    ["--labels"],
    type=click.Path(exists=True),
    required=True,
    metavar="FILE|DIRECTORY",
    help="A label image for all inputs, or a directory with one for each: a.png, a_mask.png or "
    "a.meanshift.labels.png for a.tif. 0 is the background.",
)


def parse_value(spec: OptionSpec, text: str) -> Any:
    """Convert `text` to a number if possible. `Options` validates it, so that Python callers get the same messages."""
    try:
        return spec.value_type(text) if spec.value_type in (int, float) else text
    except ValueError:
        return text


def create_click_option(option_field: Field[Any]) -> click.Option:
    spec: OptionSpec = option_field.metadata["option"]
    flags = [format_flag(option_field.name)]
    if spec.value_type is bool:
        return click.Option(flags, is_flag=True, help=spec.help)
    if spec.multiple:
        return click.Option(flags, multiple=True, metavar=spec.metavar, help=spec.help)
    return click.Option(
        flags,
        type=click.Choice(spec.choices) if spec.value_type is None else str,
        callback=lambda _context, _parameter, text: None if text is None else parse_value(spec, text),
        metavar=spec.metavar,
        default=option_field.default,
        show_default=option_field.default is not None,
        help=spec.help,
    )


def create_input_options() -> list[click.Option]:
    return [create_click_option(field) for field in fields(InputOptions)]


def _create_frame_option(allows_all: bool) -> click.Option:
    all_help = "; or all, to NAME.f000.*" if allows_all else ""
    return click.Option(
        ["--frame"],
        metavar="N|all" if allows_all else "N",
        callback=_parse_frame,
        help=f"The frame of a stack or animation, counted from 0{all_help}. [default: the first]",
    )


def _parse_frame(_context: click.Context, _parameter: click.Parameter, text: str | None) -> int | str | None:
    if text is None or text == ALL_FRAMES:
        return text
    if not text.isdecimal():
        raise UsageError(f"--frame must be an integer from 0, or all, not {text!r}")
    return int(text)


def create_method_command(option_class: type[CommonOptions]) -> click.Command:
    option_fields = sorted(
        fields(option_class), key=lambda field: field in fields(Options)
    )  # Shared options come last.

    def callback(write: str | None, **arguments: Any) -> int:
        options = option_class(**{field.name: arguments.pop(field.name) for field in option_fields})
        return _run_segmentation(options, _resolve_output_types(write, options, arguments["output"]), **arguments)

    return GroupedCommand(
        option_class.method,
        callback=callback,
        help=f"{option_class.__doc__}\n\nINPUT is a file, a directory, a quoted glob (** too), "
        "or - for standard input.",
        params=[
            click.Argument(["inputs"], nargs=-1, required=True, metavar="INPUT...", type=click.Path(readable=False)),
            *([_LABELS] if option_class is MeasureOptions else []),
            *map(create_click_option, option_fields),
            MASK,
            _create_frame_option(allows_all=option_class is not MeasureOptions),
            *_create_run_options(list_output_names(option_class.method), _get_default_output_names(option_class)),
        ],
    )


def _get_default_output_names(option_class: type[CommonOptions]) -> tuple[str, ...]:
    return DEFAULT_MEASURE_OUTPUT_NAMES if option_class is MeasureOptions else DEFAULT_OUTPUT_NAMES


def _create_run_options(output_types: tuple[str, ...], default_types: tuple[str, ...]) -> list[click.Option]:
    return [
        click.Option(
            ["-o", "--output"],
            type=click.Path(readable=False),
            default="segmented",
            show_default=True,
            help="A directory; or a file, for one input: an image extension names the mean-color image, and .csv, "
            ".geojson, .gpkg or .svg writes only that output type; or - for standard output.",
        ),
        click.Option(
            ["--write"],
            metavar="LIST",
            help=f"Any of {', '.join(output_types)}. [default: {','.join(default_types)}]",
        ),
        click.Option(
            ["--label-format"],
            type=click.Choice(list(LABEL_SUFFIXES)),
            help="The file format of the label image. [default: png; tiff for a georeferenced input]",
        ),
        click.Option(
            ["--polygon-format"],
            type=click.Choice(list(POLYGON_SUFFIXES)),
            help="geojson is in WGS 84, and gpkg in the raster's coordinate reference system. [default: geojson]",
        ),
        click.Option(["--simplify"], metavar=SIMPLIFY.metavar, help=SIMPLIFY.help, callback=_parse_tolerance),
        click.Option(["-r", "--recursive"], is_flag=True, help="Search subdirectories, and mirror them in the output."),
        click.Option(["--resume"], is_flag=True, help="Skip images whose outputs are complete and up to date."),
        FORCE,
        click.Option(["-n", "--dry-run"], is_flag=True, help="Print the plan, and write nothing."),
        JOBS,
        click.Option(["--scheduler"], metavar="ADDRESS", help="Run on a Dask cluster that shares this file system."),
        QUIET,
        click.Option(["-v", "--verbose"], is_flag=True, help="Also print stage timings and solver diagnostics."),
        click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON line per input on standard output."),
    ]


def _parse_tolerance(_context: click.Context, _parameter: click.Parameter, text: str | None) -> float | None:
    return None if text is None else SIMPLIFY.validate("simplify", parse_value(SIMPLIFY, text))


def _resolve_output_types(write: str | None, options: CommonOptions, output: str) -> tuple[str, ...]:
    """Return the names of the output types that --write and -o request."""
    explicit_file = parse_output_path(output)
    implied_type = None
    if explicit_file and explicit_file.output_type is not COLOR:
        implied_type = explicit_file.output_type.name
    if write is None:
        if implied_type:
            return (implied_type,)
        if output == STREAM:
            return (TABLE.name,) if isinstance(options, MeasureOptions) else (COLOR.name,)
        return DEFAULT_OUTPUT_NAMES if explicit_file else _get_default_output_names(type(options))
    output_types = validate_output_names({name.strip() for name in write.split(",")}, options)
    if implied_type and implied_type not in output_types:
        raise UsageError(f"-o {output} is for {implied_type}, which --write omits")
    return output_types


def _resolve_polygon_format(requested_format: str | None, output: str) -> str | None:
    """Return the format that --polygon-format or the extension of -o requests, or None if neither does."""
    explicit_file = parse_output_path(output)
    implied_format = None
    if explicit_file and explicit_file.output_type is POLYGONS:
        implied_format = explicit_file.suffix.lower().removeprefix(".")
    if requested_format and implied_format and requested_format != implied_format:
        raise UsageError(f"--polygon-format {requested_format} contradicts -o {output}")
    if "gpkg" in (requested_format, implied_format):
        require_geopackage()
    return requested_format or implied_format


def _run_segmentation(
    options: CommonOptions,
    output_types: tuple[str, ...],
    *,
    inputs: tuple[str, ...],
    output: str,
    label_format: str | None,
    polygon_format: str | None,
    simplify: float | None,
    mask: str | None,
    frame: int | str | None,
    recursive: bool,
    resume: bool,
    force: bool,
    dry_run: bool,
    jobs: int | None,
    scheduler: str | None,
    quiet: bool,
    verbose: bool,
    as_json: bool,
    labels: str | None = None,
) -> int:
    """Check the options, plan the batch and run it. Return the exit status."""
    if not output:
        raise UsageError("-o needs a path")
    if output == STREAM and len(output_types) > 1:
        raise UsageError("-o - writes one output type, so --write must name only one")
    if output == STREAM and as_json:
        raise UsageError("--json and -o - would both use standard output")
    if resume and (output == STREAM or SUMMARY.name not in output_types):
        raise UsageError("--resume needs a JSON summary on disk, so --write must include json")
    if label_format and LABELS.name not in output_types:
        raise UsageError("--label-format has no effect unless --write has labels")
    if polygon_format and POLYGONS.name not in output_types:
        raise UsageError("--polygon-format has no effect unless --write has polygons")
    if simplify is not None and POLYGONS.name not in output_types and SVG.name not in output_types:
        raise UsageError("--simplify has no effect unless --write has polygons or svg")
    if labels and frame == ALL_FRAMES:
        raise UsageError("--labels holds one label image for each input, so --frame must be a number")
    if quiet and verbose:
        raise UsageError("-q and -v contradict each other")
    polygon_format = _resolve_polygon_format(polygon_format, output)
    if output == STREAM or as_json:
        require_stdout()

    from segtool.batch.discovery import find_images
    from segtool.batch.job import JobConfig
    from segtool.batch.planning import plan_jobs
    from segtool.batch.scheduler import run_batch
    from segtool.io.readers.dispatch import read_header
    from segtool.methods.markers import load_marker_option
    from segtool.scenes.scene import load_scene_option

    if mask:
        try:
            read_header(mask)
        except ImageError as error:
            raise UsageError(format_message("`mask={!r}`: {}", mask, error)) from None
    if isinstance(options, Options):
        options = load_scene_option(load_marker_option(options))
    config = JobConfig(
        options,
        output_types,
        mask=mask,
        frame=frame,
        resume=resume,
        force=force,
        base_directory=os.getcwd() if scheduler else "",
        simplify=simplify,
        polygon_format=polygon_format,
    )
    images = list(find_images(inputs, recursive))
    label_paths = None
    if labels:
        from segtool.tools.ground_truth import match_label_images

        label_paths = match_label_images(images, labels)
        images = [(path, subdirectory) for path, subdirectory in images if path in label_paths]
    planned_jobs = plan_jobs(images, output, label_format, config, label_paths)
    if dry_run:
        _print_plan(planned_jobs, config, as_json)
        return 0
    with (
        closing(Reporter(len(planned_jobs), quiet, verbose, as_json)) as reporter,
        closing(_create_pool(scheduler, jobs, len(planned_jobs), reporter)) as pool,
    ):
        for job_result in run_batch(planned_jobs, config, pool):
            reporter.add_result(job_result)
    return 1 if reporter.failed or reporter.unfinished else 0


def _print_plan(planned_jobs: "list[Job]", config: "JobConfig", as_json: bool) -> None:
    for job in planned_jobs:
        outputs = job.get_output_paths(config.output_types)
        if as_json:
            write_stdout_line(json.dumps({"input": job.source, "status": "planned", "outputs": outputs}))
        else:
            write_stdout_line(escape_control_characters(f"{job.source} -> {', '.join(outputs.values())}"))


def _create_pool(scheduler: str | None, core_count: int | None, batch_size: int, reporter: Reporter) -> "Pool":
    if scheduler:
        from segtool.batch.dask_pool import ClusterPool

        return ClusterPool(scheduler, core_count, batch_size, reporter.show_progress)
    from segtool.batch.pools import create_local_pool

    return create_local_pool(core_count, batch_size, reporter.show_progress)
