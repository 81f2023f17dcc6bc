"""Reader for CSV and TSV files from spreadsheets. It finds the delimiter, the header and the numeric columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, islice, zip_longest
from typing import NamedTuple

from charset_normalizer import from_bytes

from segtool.errors import TableError, format_message

MISSING_VALUES = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})  # in lower case

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # numbers hold too few letters to tell other code pages from these
_DELIMITERS = (",", ";", "\t", "|", " ")  # the first wins a tie
_SAMPLE_ROW_COUNT = 1000
_SAMPLE_CHARACTER_COUNT = 1 << 20
# Any notation of a number, even an unsupported one such as (1.5) or 15%, so that its column is not taken for text.
_NUMBER = re.compile(r"[-+−–(]?[$€£]?(\d+([.,'’ \xa0\u202f]\d{3})*([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?([-)]|\s?[%€])?")
_TOTAL_LABEL = re.compile(r"(grand )?(totals?|totale?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)
_CSV_FIELD_SIZE_LIMIT = 2**31 - 1  # the default rejects a long text cell


class DelimitedTable(NamedTuple):
    header: list[str] | None
    columns: list[list[str]]  # the cells of the data rows
    is_numeric: list[bool]  # whether most of a column's values are numbers
    delimiter: str
    text: str
    skipped_row_count: int  # the non-blank rows before the data
    has_total_row: bool = False  # the last row was a total, and is omitted

    def find_line_number(self, row_index: int) -> int:
        """Return the line of the file, from 1, on which a data row ends."""
        reader = csv.reader(io.StringIO(self.text, newline=None), delimiter=self.delimiter, skipinitialspace=True)
        line_numbers = (reader.line_num for row in reader if any(row))
        return next(islice(line_numbers, self.skipped_row_count + row_index, None))


def decode_text(content: bytes, encoding: str | None) -> tuple[str, str]:
    """Return the text and the name of its encoding."""
    matches = from_bytes(content, cp_isolation=[encoding] if encoding else _ENCODINGS, threshold=float("inf"))
    # Valid Unicode wins, because the library's language statistics mean little in a table of numbers.
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if match is None or "\0" in str(match):
        expected = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise TableError(format_message("not a text file in {}; save it as CSV, or set `encoding`", expected))
    return str(match), match.encoding


def parse_delimited(text: str, delimiter: str | None) -> DelimitedTable:
    """Split `text` into columns. Blank rows, and title rows before the header, are skipped."""
    csv.field_size_limit(_CSV_FIELD_SIZE_LIMIT)
    delimiter = delimiter or _choose_delimiter(text)
    rows = _read_rows(text, delimiter)
    sample = list(islice(rows, _SAMPLE_ROW_COUNT))
    is_numeric = _find_numeric_columns(sample)
    if not any(is_numeric):
        raise TableError("no column holds numbers")
    header, data_start = _find_header(sample, is_numeric)
    width = max(len(header or ()), Counter(map(len, sample[data_start:])).most_common(1)[0][0])
    table = DelimitedTable(header, [], _pad(is_numeric, width, False), delimiter, text, data_start)
    cells: list[str] = []
    for row in chain(sample[data_start:], rows):
        if len(row) != width:
            if "".join(row[width:]).strip():
                line_number = table.find_line_number(len(cells) // width)
                raise TableError(f"line {line_number} has {len(row)} cells, but the table has {width} columns")
            row = _pad(row, width, "")
        cells += row
    has_total_row = any(_TOTAL_LABEL.fullmatch(cell.strip()) and cells.count(cell) == 1 for cell in cells[-width:])
    if has_total_row:
        del cells[-width:]
    if not cells:
        raise TableError("the table has no data rows")
    columns = [cells[index::width] for index in range(width)]
    return table._replace(header=header and _pad(header, width, ""), columns=columns, has_total_row=has_total_row)


def _pad(values: list, length: int, fill_value: object) -> list:
    return values[:length] + [fill_value] * (length - len(values))


def _read_rows(text: str, delimiter: str, strict: bool = True) -> Iterator[list[str]]:
    """Yield the rows that are not blank."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        yield from filter(any, reader)
    except csv.Error as error:
        raise TableError(f"line {reader.line_num} has an unbalanced quotation mark: {error}") from None


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def _is_text(cell: str) -> bool:
    return not is_number(cell) and cell.strip().lower() not in MISSING_VALUES


def _choose_delimiter(text: str) -> str:
    """Return the delimiter that puts the most digits into numeric cells."""
    samples = {
        delimiter: list(islice(_read_rows(text[:_SAMPLE_CHARACTER_COUNT], delimiter, strict=False), _SAMPLE_ROW_COUNT))
        for delimiter in _DELIMITERS
    }
    if _is_decimal_comma_column(samples[","]):
        return ";"

    def count_digits(delimiter: str) -> int:
        return sum(map(str.isdigit, "".join(filter(is_number, chain.from_iterable(samples[delimiter])))))

    best_delimiter = max(_DELIMITERS[:-1], key=count_digits)
    # Text cells and timestamps contain spaces, so a space is the delimiter only if no other yields numbers.
    return best_delimiter if any(_find_numeric_columns(samples[best_delimiter])) else " "


def _is_decimal_comma_column(rows: list[list[str]]) -> bool:
    """Return whether rows that were split at commas are one column: a header of one cell, over values such as 1,5."""
    text_rows = [row for row in rows if any(map(_is_text, row))]
    if not text_rows or len(text_rows[-1]) > 1 or len(text_rows) > len(rows) / 2:
        return False
    return all(re.fullmatch(r"-?\d+(,\d+([eE][-+]?\d+)?)?", ",".join(row)) for row in rows if row not in text_rows)


def _find_numeric_columns(rows: list[list[str]]) -> list[bool]:
    """Mark the columns that have more numbers than text cells, from the first row that has a number."""
    data_rows = dropwhile(lambda row: not any(map(is_number, row)), rows)
    columns = zip_longest(*data_rows, fillvalue="")
    return [sum(map(is_number, column)) > sum(map(_is_text, column)) for column in columns]


def _find_header(rows: list[list[str]], is_numeric: Sequence[bool]) -> tuple[list[str] | None, int]:
    """Return the header, if there is one, and the index of the first data row."""

    def get_numeric_cells(row: list[str]) -> list[str]:
        return [cell for cell, is_included in zip(row, is_numeric, strict=False) if is_included]

    number_counts = [sum(map(is_number, get_numeric_cells(row))) for row in rows]
    first_full_row = number_counts.index(max(number_counts))
    # The header is the widest of the rows above that have text over numbers. The others are titles or units.
    candidates = [index for index in range(first_full_row) if any(map(_is_text, get_numeric_cells(rows[index])))]
    if not candidates:
        return (rows[0], 1) if _is_default_header(rows) else (None, 0)
    header_index = max(candidates, key=lambda index: (sum(map(bool, rows[index])), -number_counts[index], index))
    header = rows[header_index]
    if 2 * sum(map(bool, header)) <= sum(is_numeric) and header[0]:  # a title, over data without a header
        return None, header_index + 1
    next_row = rows[header_index + 1]
    has_units_row = header_index + 1 in candidates or not any(cell.strip("- ") for cell in next_row)
    return [name.strip() for name in header], header_index + 1 + (has_units_row and not any(map(is_number, next_row)))


def _is_default_header(rows: list[list[str]]) -> bool:
    """Return whether the first row is 0, 1, 2, ... over fractions, as pandas writes for unnamed columns."""
    names = [cell for cell in rows[0] if cell]
    has_fractions = len(rows) > 1 and all("." in cell for cell in rows[1][-len(names) :])
    return has_fractions and len(names) > 1 and names == [str(index) for index in range(len(names))]
