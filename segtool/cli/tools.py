"""The `compare` and `evaluate` commands."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from itertools import product
from typing import Any

import click

from segtool.cli.console import escape_control_characters, print_message, write_stdout_line
from segtool.cli.reporter import format_count
from segtool.cli.segment import FORCE, JOBS, MASK, create_input_options, parse_value
from segtool.errors import ImageError, UsageError, format_flag, format_message, to_command_line
from segtool.io.writers.images import encode_image, get_image_suffix
from segtool.options import METHODS, Options
from segtool.outputs.registry import COLOR, WINDOWED_IMAGE_NAMES

# Each score's heading in the table.
_SCORE_HEADINGS = {"covering": "covering", "pri": "  PRI", "vi": "   VI"} | {
    name: name for name in ("object_f1", "object_precision", "object_recall")
}


@click.command(params=[*create_input_options(), MASK, FORCE, JOBS])
@click.argument("image", type=click.Path(exists=True, dir_okay=False))
@click.option(
    "-o", "--output", required=True, type=click.Path(dir_okay=False), metavar="SHEET.png", help="The image to write."
)
@click.option(
    "--method", "methods", multiple=True, type=click.Choice(list(METHODS)), help="May be repeated. [default: all]"
)
@click.option(
    "--sweep",
    "sweeps",
    multiple=True,
    metavar="OPTION=A,B,...",
    help="One panel for each value, such as bandwidth=2,4,8,16. Repeat it for a grid.",
)
@click.option(
    "--set",
    "fixed_settings",
    multiple=True,
    metavar="OPTION=VALUE",
    help="An option for each method that has it. May be repeated.",
)
@click.option(
    "--show",
    type=click.Choice(WINDOWED_IMAGE_NAMES),
    default=COLOR.name,
    show_default=True,
    help="How each result is drawn.",
)
@click.option("--frame", type=click.IntRange(min=0), metavar="N", help="The frame of a stack, counted from 0.")
def compare(
    image: str,
    output: str,
    methods: tuple[str, ...],
    sweeps: tuple[str, ...],
    fixed_settings: tuple[str, ...],
    show: str,
    mask: str | None,
    frame: int | None,
    force: bool,
    jobs: int | None,
    **input_values: str | None,
) -> None:
    """Draw the results of several methods or settings side by side, with captions."""
    suffix = get_image_suffix(output)
    sweep_axes = _parse_sweeps(sweeps)
    variations = list(product(*sweep_axes))
    grid_columns = len(sweep_axes[-1]) if len(sweep_axes) > 1 else None
    option_classes = [METHODS[method] for method in methods] or _find_methods_accepting(
        (*fixed_settings, *variations[0])
    )
    panels = [
        _build_panel_options(
            option_class, (*_select_settings(fixed_settings, option_class, option_classes), *settings), input_values
        )
        for option_class in option_classes
        for settings in variations
    ]

    from segtool.batch.reading import read_masked_image
    from segtool.io.manifest import check_standalone_output, write_standalone_file
    from segtool.methods.markers import load_marker_option
    from segtool.parallel import Runtime, use_runtime
    from segtool.resources import count_available_cores
    from segtool.scenes.scene import get_file_scene, load_scene_option
    from segtool.tools.compare import compare_methods

    marker_files = [getattr(options, "markers", None) for options, _ in panels]
    panels = [(load_marker_option(load_scene_option(options)), arguments) for options, arguments in panels]
    if len({(options.axes, options.alpha) for options, _ in panels}) > 1:
        raise UsageError("the image is read once for all panels, so set the scene's --axes or --alpha explicitly")
    scene_files = [scene.name for options, _ in panels if (scene := get_file_scene(options))]
    check_standalone_output(output, [path for path in (image, mask, *scene_files, *marker_files) if path], force)

    def render_sheet() -> bytes:
        shared_values = input_values | {"mask": mask, "frame": frame}
        shared_arguments = [
            f"{format_flag(name)}={value}" for name, value in shared_values.items() if value is not None
        ]
        with use_runtime(Runtime(jobs or count_available_cores())):
            masked_image = read_masked_image(image, frame, mask, panels[0][0])
            title = escape_control_characters(os.path.basename(image))
            sheet, notices = compare_methods(masked_image, title, panels, show, shared_arguments, grid_columns)
        for notice in notices:
            print_message(f"{image}: note: {to_command_line(notice)}")
        return encode_image(sheet, suffix)

    try:
        # Render on a background thread, so that the main thread can handle Ctrl-C.
        content = ThreadPoolExecutor(1).submit(render_sheet).result()
        write_standalone_file(output, "sheet", [content])
    except ImageError as error:
        raise ImageError(format_message("{}: {}", image, error)) from None
    print_message(f"{image}: {format_count(len(panels), 'result')} -> {output}")


def _parse_sweeps(sweeps: tuple[str, ...]) -> list[list[str]]:
    """Return the OPTION=VALUE settings of each --sweep."""
    used_names = set()
    sweep_axes = []
    for sweep in sweeps:
        name, values = _split_setting(sweep)
        if not values:
            raise UsageError(f"--sweep takes OPTION=A,B,..., such as bandwidth=2,4,8, not {sweep!r}")
        if name in used_names:
            raise UsageError(f"--sweep {sweep}: {format_flag(name)} is swept twice; list all its values in one --sweep")
        used_names.add(name)
        sweep_axes.append([f"{name}={value}" for value in values.split(",")])
    return sweep_axes


def _split_setting(setting: str) -> tuple[str, str]:
    """Split OPTION=VALUE into the option's Python name and the text of its value."""
    name, _, text = setting.partition("=")
    return name.lstrip("-").replace("-", "_"), text.strip()


def _find_methods_accepting(settings: tuple[str, ...]) -> list[type[Options]]:
    """Return the option classes of the methods that accept every option in `settings`."""
    names = {_split_setting(setting)[0] for setting in settings}
    methods = [
        option_class for option_class in METHODS.values() if names <= {field.name for field in fields(option_class)}
    ]
    if not methods:
        raise UsageError(f"no method has {' and '.join(map(format_flag, sorted(names)))}")
    return methods


def _select_settings(
    settings: tuple[str, ...], option_class: type[Options], all_classes: list[type[Options]]
) -> list[str]:
    """Omit the settings that only the other methods have. A setting that no method has remains, to be rejected."""
    own_names = {field.name for field in fields(option_class)}
    foreign_names = {field.name for other_class in all_classes for field in fields(other_class)} - own_names
    return [setting for setting in settings if _split_setting(setting)[0] not in foreign_names]


def _build_panel_options(
    option_class: type[Options], settings: tuple[str, ...], input_values: dict[str, Any]
) -> tuple[Options, list[str]]:
    """Return one panel's options, and the equivalent command-line arguments for its caption."""
    specs = {field.name: field.metadata["option"] for field in fields(option_class)}
    values = dict(input_values)
    arguments = []
    for name, text in map(_split_setting, settings):
        if name not in specs:
            raise UsageError(f"{option_class.method} has no option {format_flag(name)}")
        if name in ("axes", "alpha"):
            raise UsageError(f"the image is read once for all panels, so pass {format_flag(name)} directly")
        if specs[name].value_type is bool:
            values[name] = click.BOOL.convert(text or "true", None, None)
            if values[name]:
                arguments.append(format_flag(name))
        else:
            if specs[name].multiple:
                values[name] = [*values.get(name, ()), text]
            else:
                values[name] = parse_value(specs[name], text)
            arguments.append(f"{format_flag(name)} {text}")
    return option_class(**values), arguments


@click.command()
@click.argument("results", type=click.Path(exists=True))
@click.option(
    "--truth", required=True, type=click.Path(exists=True), help="Ground truth label images, or BSDS .mat files."
)
@click.option(
    "--method", type=click.Choice(list(METHODS)), help="Score only this method's results, if the directory has several."
)
@click.option("--partial", is_flag=True, help='Ground truth 0 means "unlabeled", and is not scored.')
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of the table.")
def evaluate(results: str, truth: str, method: str | None, partial: bool, as_json: bool) -> None:
    """Score label images against ground truth.

    RESULTS and TRUTH are two files, or two directories matched by the source images' names. Higher covering and
    PRI (probabilistic Rand index) are better, and lower VI (variation of information, in bits). An object
    is detected if a segment overlaps it with an intersection over union above 0.5; label 0 is the background.
    """
    from segtool.tools.evaluate import evaluate_files

    report = evaluate_files(results, truth, method, partial)
    if report["truths_without_result"]:
        count_text = format_count(report["truths_without_result"], "ground truth file")
        print_message(f"segtool: note: skipped {count_text} without a result")
    if as_json:
        write_stdout_line(json.dumps(report))
        return
    overall = report | {"name": f"overall ({format_count(len(report['images']), 'image')})"}
    rows = [*report["images"], overall]
    width = max(len(escape_control_characters(row["name"])) for row in rows)
    write_stdout_line("  ".join(["image".ljust(width), *_SCORE_HEADINGS.values()]))
    for row in rows:
        columns = [f"{row[name]:{len(heading)}.3f}" for name, heading in _SCORE_HEADINGS.items()]
        write_stdout_line("  ".join([escape_control_characters(row["name"]).ljust(width), *columns]))
