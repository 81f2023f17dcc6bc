"""The table of segment measurements as a CSV file."""

from collections.abc import Iterator

from segtool.io.writers.tables import encode_csv, format_rows
from segtool.results.result import Result


def encode_table(result: Result, suffix: str) -> Iterator[bytes]:
    return encode_csv(list(result.columns), format_rows(result.columns), result.unit.isascii())
