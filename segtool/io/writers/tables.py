"""Encoding tables as CSV that a spreadsheet opens correctly and safely."""

import codecs
import csv
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

_SIGNIFICANT_DIGITS = 12  # further digits are rounding noise
_FORMULA_PATTERN = re.compile(r"\s*[=+\-@]")
# csv.writer quotes each field that contains a character of its line terminator. Spreadsheets in some locales split
# at semicolons or tabs, so those are included, and `_LineEncoder` replaces the terminator with a newline.
_QUOTING_TERMINATOR = ";\t\r\n"

Row = Sequence[str]


def round_value(value: float) -> float:
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}")


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return "'" + text if _FORMULA_PATTERN.match(text) else text


def format_rows(table: Mapping[str, np.ndarray]) -> Iterator[Row]:
    return zip(*map(_format_column, table.values()), strict=True)


def _format_column(column: np.ndarray) -> Iterator[str]:
    if column.dtype == float:
        return map(_format_float, column)
    if column.dtype == object:
        return map(escape_formula, column)
    return map(str, column)


def _format_float(value: float) -> str:
    return "" if math.isnan(value) else repr(round_value(value))


class _LineEncoder:
    """A file object for csv.writer, whose `writerow` then returns the encoded line."""

    def write(self, line: str) -> bytes:
        return (line.removesuffix(_QUOTING_TERMINATOR) + "\n").encode(errors="backslashreplace")


def encode_csv(header: Row, rows: Iterable[Row], is_ascii: bool) -> Iterator[bytes]:
    """Yield the lines in UTF-8, after a byte order mark unless `is_ascii` is true.

    Excel detects UTF-8 only by that mark, but many scripts mishandle it.
    """
    if not is_ascii:
        yield codecs.BOM_UTF8
    writer = csv.writer(_LineEncoder(), lineterminator=_QUOTING_TERMINATOR)
    yield from map(writer.writerow, chain([header], rows))
