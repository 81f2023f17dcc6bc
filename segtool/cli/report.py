"""The command that writes an HTML report of a batch's results."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from segtool.cli.console import print_message
from segtool.cli.reporter import can_show_bar, create_progress_bar
from segtool.cli.segment import FORCE, JOBS, QUIET
from segtool.cli.stored_results import METHOD, RESULTS, read_results
from segtool.errors import UsageError

if TYPE_CHECKING:
    from segtool.tools.report.contents import ReportContents, ReportRow
    from segtool.tools.report.previews import Preview


@click.command()
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False), metavar="FILE", help="The .html file.")
def report(
    results: tuple[str, ...], output: str, method: str | None, force: bool, jobs: int | None, quiet: bool
) -> int:
    """Write one HTML page for reviewing a batch's results.

    The page opens offline. It has each result's overlay, counts and warnings, the least confident first.

    RESULTS are directories, which are searched recursively, or files of single results. A result that
    cannot be used is reported and skipped, and the exit status is then 1.
    """
    if os.path.splitext(output)[1].lower() not in (".html", ".htm"):
        raise UsageError(f"-o {output}: report writes a page as .html")

    from segtool.io.manifest import check_standalone_output, write_standalone_file
    from segtool.parallel import Runtime, use_runtime
    from segtool.resources import count_available_cores
    from segtool.tools.report.contents import ReportContents
    from segtool.tools.report.page import encode_page

    check_standalone_output(output, [], force)
    contents = ReportContents()
    outcome = read_results(results, method, contents.add, quiet)
    rows = contents.select_rows()
    title = results[0] if len(results) == 1 else f"{results[0]} and {len(results) - 1} more"
    with use_runtime(Runtime(jobs or count_available_cores())):
        chunks = encode_page(title, contents, rows, _iter_previews(contents, rows, quiet), outcome.errors)
        write_standalone_file(output, "report", chunks)
    if not quiet:
        if len(rows) < outcome.result_count:
            print_message(f"segtool: note: the page shows a sample of {len(rows)} results; its counts cover all")
        outcome.print_totals(contents.segment_count, output)
    return outcome.exit_status


report.params += [RESULTS, METHOD, FORCE, JOBS, QUIET]


def _iter_previews(contents: "ReportContents", rows: "list[ReportRow]", quiet: bool) -> "Iterator[Preview]":
    """Yield the previews of `rows`, with a progress bar, and print their notices."""
    with create_progress_bar(iterable=rows, unit="preview", disable=quiet or not can_show_bar()) as bar:
        for row, preview in zip(bar, contents.iter_previews(rows), strict=True):
            if preview.notice and not quiet:
                bar.clear()
                print_message(f"{row.prefix}: note: {preview.notice}")
            yield preview
