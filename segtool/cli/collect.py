"""The command that collects a batch's results into one file."""

import os

import click

from segtool.cli.console import require_stdout, write_stdout
from segtool.cli.segment import FORCE, QUIET
from segtool.cli.stored_results import METHOD, RESULTS, read_results
from segtool.errors import UsageError


@click.command()
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, allow_dash=True),
    metavar="FILE",
    help="A .csv for a table, a .json for a COCO data set, or - for the table on standard output.",
)
@click.option("--per-image", is_flag=True, help="Write a row for each image or frame, instead of each segment.")
def collect(
    results: tuple[str, ...], output: str, per_image: bool, method: str | None, force: bool, quiet: bool
) -> int:
    """Collect a batch's results into one table or one COCO data set.

    RESULTS are directories, which are searched recursively, or files of single results. A result that
    cannot be used is reported and skipped, and the exit status is then 1.
    """
    from segtool.batch.naming import STREAM

    suffix = ".csv" if output == STREAM else os.path.splitext(output)[1].lower()
    if suffix not in (".csv", ".json"):
        raise UsageError(f"-o {output}: collect writes a table as .csv, or a COCO data set as .json")
    if per_image and suffix != ".csv":
        raise UsageError(f"-o {output}: --per-image writes a table as .csv")

    from segtool.io.manifest import write_standalone_file
    from segtool.tools.collect import CocoCollection, TableCollection, check_collection_output
    from segtool.tools.per_image import PerImageCollection

    if output == STREAM:
        require_stdout()
    else:
        check_collection_output(output, force)
    table_type = PerImageCollection if per_image else TableCollection
    with table_type() if suffix == ".csv" else CocoCollection() as collection:
        outcome = read_results(results, method, collection.add, quiet)
        if output == STREAM:
            for chunk in collection.iter_chunks():
                write_stdout(chunk)
        else:
            write_standalone_file(output, "collection", collection.iter_chunks())
    if not quiet:
        outcome.print_totals(collection.segment_count, output)
    return outcome.exit_status


collect.params += [RESULTS, METHOD, FORCE, QUIET]
