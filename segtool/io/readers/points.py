"""Reading a table of points, with one point in each row, from a CSV, TSV or .npy file."""

import io
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from segtool.errors import TableError, format_message
from segtool.io.readers.delimited import MISSING_VALUES, DelimitedTable, decode_text, parse_delimited
from segtool.options import TableOptions

_IDENTIFIER_NAMES = ("id", "index", "label", "input_label", "class", "cluster", "target")
_MIN_ROW_NUMBER_COUNT = 10  # a shorter run of consecutive integers may be a coordinate
_DECIMAL_MARKS = {"point": ".", "comma": ","}
_OTHER_MARK = {".": ",", ",": "."}
_GROUPING_CHARACTERS = "'’ \xa0\u202f"
_HEAD_LINE_COUNT = 100
_PLAIN_CHARACTERS = b"0123456789.+-eE,\r\n"
_NPY_MAGIC = b"\x93NUMPY"
_WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class PointTable(NamedTuple):
    names: list[str]  # of all columns
    columns: list[list[str]]  # the cells of all columns; those of coordinates are in Python's notation
    selected: list[int]  # the indices of the coordinate columns
    points: np.ndarray  # float64 (rows, selected); NaN for a missing value
    notices: list[str]
    numeric_rows: Iterable[str] | None = None  # comma-separated numbers, in place of `columns`; may be lazy


def read_points(content: bytes, options: TableOptions) -> PointTable:
    """Parse the content of a file. Raise TableError if it holds no unambiguous table of numbers."""
    if content.startswith(_NPY_MAGIC):
        return _read_array(content, options)
    if content.startswith(_WORKBOOK_MAGICS):
        raise TableError("a workbook or an archive, not a table of text; save it as CSV")
    text, encoding = decode_text(content, options.encoding)
    table = _read_plain_text(text, options) or _read_text(text, options)
    if encoding == "cp1252" and not options.encoding:
        table.notices.append(format_message("read as Windows-1252; if its text is garbled, set `encoding`"))
    return table


def _read_plain_text(text: str, options: TableOptions) -> PointTable | None:
    """Read a long table of only comma-separated coordinates, several times faster. Return None for any other."""
    if text.partition("\n")[2].encode().translate(None, _PLAIN_CHARACTERS):
        return None
    lines = text.splitlines()
    if len(lines) <= _HEAD_LINE_COUNT:
        return None
    with suppress(ValueError):  # the general reader names the cause
        head = _read_text("\n".join(lines[:_HEAD_LINE_COUNT]), options)
        rows = lines[_HEAD_LINE_COUNT - len(head.points) :]
        points = np.loadtxt(rows, delimiter=",", ndmin=2)
        has_same_layout = len(head.names) == points.shape[1] and np.array_equal(points[: len(head.points)], head.points)
        if has_same_layout and len(points) == len(rows):
            return head._replace(columns=[], points=points, numeric_rows=rows)
    return None


def _read_text(text: str, options: TableOptions) -> PointTable:
    table = parse_delimited(text, "\t" if options.delimiter == "tab" else options.delimiter)
    names = table.header or _create_names(len(table.columns))
    selected = _select_columns(names, options.columns) if options.columns else _find_coordinate_columns(table, names)
    decimal_mark = _DECIMAL_MARKS[options.decimal] if options.decimal else _find_decimal_mark(table, selected)
    columns = list(table.columns)
    points = np.empty((len(columns[0]), len(selected)))
    for axis, index in enumerate(selected):
        columns[index], points[:, axis] = _parse_column(table, index, names[index], decimal_mark)
    used = [index for index, name in enumerate(names) if index in selected or name or any(columns[index])]
    notices: list[str] = []
    if ignored := [names[index] or str(index + 1) for index in used if index not in selected and not options.columns]:
        notices.append(format_message("not used as coordinates: {}; `columns` selects them", ", ".join(ignored)))
    if table.has_total_row:
        notices.append("the last row is a total, and was skipped")
    return PointTable(
        [names[index] for index in used],
        [columns[index] for index in used],
        [used.index(index) for index in selected],
        points,
        notices,
    )


def _create_names(column_count: int) -> list[str]:
    return [f"x{number}" for number in range(1, column_count + 1)]


def _read_array(content: bytes, options: TableOptions) -> PointTable:
    if options.delimiter or options.decimal or options.encoding:
        raise TableError(format_message("`delimiter`, `decimal` and `encoding` have no effect on a .npy file"))
    try:
        array = np.load(io.BytesIO(content), allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise TableError(f"invalid .npy file: {error}") from None
    if array.ndim not in (1, 2) or array.size == 0 or array.dtype.kind not in "biuf":
        raise TableError(f"expected real numbers of shape (n,) or (n, d), got {array.dtype} of shape {array.shape}")
    array = array.reshape(len(array), -1)
    names = _create_names(array.shape[1])
    selected = _select_columns(names, options.columns) if options.columns else list(range(len(names)))
    rows = (",".join(map(str, row.tolist())) for row in array)
    return PointTable(names, [], selected, array[:, selected].astype(float), [], rows)


def _select_columns(names: list[str], selection: str) -> list[int]:
    """Return the indices of a comma-separated list of names, numbers from 1, and ranges such as 2-5."""
    indices: list[int] = []
    for item in [selection] if selection in names else map(str.strip, selection.split(",")):
        if names.count(item) > 1:
            raise TableError(format_message("`columns`: several columns are named {!r}; use their numbers", item))
        if item in names:
            indices.append(names.index(item))
            continue
        match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", item)
        first, last = map(int, match.groups(match[1])) if match else (0, 0)
        if not 1 <= first <= last <= len(names):
            raise TableError(format_message("`columns`: no column {!r}; the table has {}", item, ", ".join(names)))
        indices += range(first - 1, last)
    return list(dict.fromkeys(indices))


def _find_coordinate_columns(table: DelimitedTable, names: list[str]) -> list[int]:
    """Return the numeric columns, without identifiers and row numbers unless there is no other."""
    numeric = [index for index, is_numeric in enumerate(table.is_numeric) if is_numeric]
    coordinates = [index for index in numeric if not _is_identifier(names[index], table.columns[index])]
    return coordinates or numeric


def _is_identifier(name: str, cells: list[str]) -> bool:
    if name.lower() in _IDENTIFIER_NAMES or name.lower().endswith(("_id", " id")):
        return True
    if cells[0] not in ("0", "1") or (name and len(cells) < _MIN_ROW_NUMBER_COUNT):
        return False
    return all(cell == str(number) for number, cell in enumerate(cells, int(cells[0])))


def _find_decimal_mark(table: DelimitedTable, selected: Sequence[int]) -> str:
    """Return the decimal mark of the selected columns. Raise TableError if only values such as 1,234 could show it."""
    text = "\n".join("\n".join(table.columns[index]) for index in selected)
    if "," not in text:
        return "."
    for mark in ".,":
        # A thousands separator has one to three digits before it, not just a zero, and exactly three after it.
        if re.search(rf"(\d{{4}}|(?<!\d)0|[{_OTHER_MARK[mark]}]\d{{3}})[{mark}]\d|[{mark}](\d\d?(?!\d)|\d{{4}})", text):
            return mark
    if table.delimiter == ";" and "." not in text:  # spreadsheets use semicolons where the comma is the decimal mark
        return ","
    example = next(cell for cell in text.split("\n") if "," in cell)
    raise TableError(format_message("the comma in {!r} is ambiguous; set `decimal` to point or comma", example))


def _parse_column(table: DelimitedTable, index: int, name: str, decimal_mark: str) -> tuple[list[str], np.ndarray]:
    """Return the cells in Python's notation, and their values."""
    cells = table.columns[index]
    text = "\0".join(cells)
    if not re.search(rf"[^-+0-9eE\0{decimal_mark}]", text):  # the common case needs no work for each cell
        normalized = cells if decimal_mark == "." else text.replace(",", ".").split("\0")
        with suppress(ValueError):
            return normalized, np.fromiter(map(float, normalized), float, len(cells))
    separator = f"[{_OTHER_MARK[decimal_mark]}{_GROUPING_CHARACTERS}]"
    digits = rf"(\d+|[1-9]\d{{0,2}}({separator}\d{{3}})+)"
    pattern = re.compile(rf"[-+−–]?({digits}([{decimal_mark}]\d*)?|[{decimal_mark}]\d+)([eE][-+]?\d+)?", re.ASCII)
    translation = str.maketrans(decimal_mark + "−–", ".--", _OTHER_MARK[decimal_mark] + _GROUPING_CHARACTERS)
    normalized = []
    for row_index, cell in enumerate(map(str.strip, cells)):
        if pattern.fullmatch(cell):
            normalized.append(cell.translate(translation))
        elif cell.lower() in MISSING_VALUES:
            normalized.append("")
        else:
            position = f"line {table.find_line_number(row_index)}, column {name or index + 1}"
            raise TableError(f"{position}: expected a number such as 1{decimal_mark}5, got {cell!r}")
    return normalized, np.array([float(cell) if cell else math.nan for cell in normalized])
