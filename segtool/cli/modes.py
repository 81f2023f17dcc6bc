"""The command that clusters a table of points by mean shift."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from segtool.cli.console import print_message
from segtool.cli.reporter import format_count
from segtool.cli.segment import FORCE, JOBS, QUIET, create_click_option
from segtool.errors import TableError, UsageError, format_message, to_command_line
from segtool.options import ModesOptions, TableOptions
from segtool.outputs.registry import MODES_SUFFIXES, TRAJECTORIES, require_matplotlib


@click.command(params=[*map(create_click_option, (*fields(ModesOptions), *fields(TableOptions)))])
@click.argument("points", type=click.Path(exists=True, dir_okay=False))
@click.option(
    "-o", "--output", type=click.Path(), default="segmented", show_default=True, metavar="DIRECTORY", help="Write here."
)
@click.option(
    "--write", default="table,json", show_default=True, metavar="LIST", help=f"Any of {', '.join(MODES_SUFFIXES)}."
)
def modes(points: str, output: str, write: str, force: bool, jobs: int | None, quiet: bool, **values: Any) -> None:
    """Cluster a table of points by mean shift.

    POINTS is a CSV, TSV or .npy file with one point in each row, in any number of dimensions. Each row is labeled
    with the mode of the density that it converges to.
    """
    table_options = TableOptions(**{field.name: values.pop(field.name) for field in fields(TableOptions)})
    options = ModesOptions(**values)
    output_names = _parse_output_names(write)
    if output in ("", "-") or (output.lower().endswith((".csv", ".json", ".png")) and not os.path.isdir(output)):
        raise UsageError(f"-o takes a directory, not {output!r}")
    prefix = os.path.join(output, f"{Path(points).stem}.modes")

    from segtool.io.digest import compute_digest
    from segtool.io.readers.points import read_points
    from segtool.tools import modes as tool

    tool.check_outputs(prefix, output_names, points, force)
    content = Path(points).read_bytes()
    try:
        table = read_points(content, table_options)
        # Cluster on a background thread, so that the main thread can handle Ctrl-C.
        clustering = ThreadPoolExecutor(1).submit(tool.cluster_table, table, options, jobs).result()
    except (TableError, UsageError) as error:
        raise type(error)(format_message("{}: {}", points, error)) from None
    encoders = {
        "table": lambda: tool.encode_table(clustering),
        "json": lambda: tool.encode_json(clustering, points, compute_digest(content)),
        "trajectories": lambda: tool.encode_plot(clustering),
    }
    notices = tool.write_outputs(prefix, {name: encoders[name]() for name in output_names}, points, force)
    if quiet:
        return
    for notice in (*tool.list_notices(clustering), *notices):
        print_message(f"{points}: note: {to_command_line(notice)}")
    result = clustering.modes
    sizes = f"{format_count(len(result.labels), 'point')} in {format_count(len(table.selected), 'dimension')}"
    paths = ", ".join(prefix + MODES_SUFFIXES[name] for name in output_names)
    mode_count = format_count(len(result.modes), "mode")
    print_message(f"{points}: {sizes}, {mode_count} at bandwidth {result.bandwidth:g} -> {paths}")


modes.params += [FORCE, JOBS, QUIET]


def _parse_output_names(write: str) -> list[str]:
    requested_names = {name.strip() for name in write.split(",")}
    if unknown_names := requested_names - set(MODES_SUFFIXES):
        raise UsageError(f"--write takes any of {','.join(MODES_SUFFIXES)}, not {min(unknown_names)!r}")
    if TRAJECTORIES.name in requested_names:
        require_matplotlib()
    return [name for name in MODES_SUFFIXES if name in requested_names]
