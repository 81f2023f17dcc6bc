"""Iteration over stored results with progress and messages, for the commands `collect` and `report`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import click

from segtool.cli.console import print_message
from segtool.cli.reporter import can_show_bar, create_progress_bar, format_count
from segtool.errors import ImageError, UsageError, describe_error
from segtool.options import RESULT_METHODS

if TYPE_CHECKING:
    from segtool.tools.stored_results import StoredResult

RESULTS = click.Argument(["results"], nargs=-1, required=True, type=click.Path(exists=True))
METHOD = click.Option(["--method"], type=click.Choice(list(RESULT_METHODS)), help="Use only this method's results.")


class ReadOutcome(NamedTuple):
    result_count: int
    errors: dict[str, str]  # by prefix, why a result could not be used

    @property
    def exit_status(self) -> int:
        return 1 if self.errors else 0

    def print_totals(self, segment_count: int, output: str) -> None:
        skipped_text = f", {len(self.errors)} skipped" if self.errors else ""
        counts = f"{format_count(self.result_count, 'result')}, {format_count(segment_count, 'segment')}"
        print_message(f"{counts}{skipped_text} -> {output}")


def read_results(
    paths: tuple[str, ...], method: str | None, add_result: "Callable[[StoredResult], str | None]", quiet: bool
) -> ReadOutcome:
    """Pass each result in `paths` to `add_result`, and print the notice that it returns. Raise if none is usable."""
    from segtool.tools.stored_results import find_prefixes, find_superseded_frames, open_result

    prefixes = find_prefixes(paths)
    exclusions = find_superseded_frames(prefixes, method)
    result_count = 0
    errors = {}
    with create_progress_bar(iterable=prefixes, unit="result", disable=quiet or not can_show_bar()) as bar:

        def print_above_bar(line: str) -> None:
            bar.clear()
            print_message(line)

        for prefix in bar:
            if exclusion := exclusions.get(prefix):
                if exclusion.is_error:
                    errors[prefix] = exclusion.reason
                if exclusion.is_error or not quiet:
                    print_above_bar(f"segtool: {prefix}: skipped: {exclusion.reason}")
                continue
            try:
                result = open_result(prefix, method)
                notice = add_result(result) if result else None
            except Exception as error:
                errors[prefix] = describe_error(error)
                print_above_bar(f"segtool: {prefix}: skipped: {errors[prefix]}")
                continue
            result_count += result is not None
            if notice and not quiet:
                print_above_bar(f"{prefix}: note: {notice}")
    if not result_count:
        error_type = ImageError if errors else UsageError
        method_text = f" of {method}" if method else ""
        raise error_type(f"no usable result{method_text} in {', '.join(paths)}")
    return ReadOutcome(result_count, errors)
