import io

import numpy as np
import pytest

from segtool.errors import TableError
from segtool.io.readers.points import read_points
from segtool.options import TableOptions

POINTS = [[1.5, -2.25], [1234.5, 4.0], [0.125, 6.0]]
CLEAN = "x,y\n1.5,-2.25\n1234.5,4\n0.125,6\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
NAMED = "city,x,y\nZürich,1.5,-2.25\nGenève,1234.5,4\nSão Paulo,0.125,6\n"


def read(content, **options):
    return read_points(content.encode() if isinstance(content, str) else content, TableOptions(**options))


def encode_array(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


SPREADSHEETS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "semicolons": SEMICOLONS,
    "tabs and decimal commas": SEMICOLONS.replace(";", "\t"),
    "quoted decimal commas": 'x,y\n"1,5","-2,25"\n"1234,5",4\n"0,125",6\n',
    "grouped digits": SEMICOLONS.replace("1234", "1.234"),
    "quoted grouped digits": CLEAN.replace("1234.5", '"1,234.5"'),
    "minus sign": CLEAN.replace("-", "−"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "title": "Survey of 2024, north field\n\n" + CLEAN,
    "padded title": "Survey;\n;\n" + SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("\n", "\n,\n\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "text column": NAMED,
    "units row": NAMED.replace("y\n", "y\n,mm,mm\n", 1),
    "total row": NAMED + "Total,1236.125,7.75\n",
    "pandas index": ",x,y\n0,1.5,-2.25\n1,1234.5,4\n2,0.125,6\n",
    "identifier": "id,x,y\n7,1.5,-2.25\n9,1234.5,4\n4,0.125,6\n",
}


@pytest.mark.parametrize("content", SPREADSHEETS.values(), ids=SPREADSHEETS)
def test_read_points_matches_clean_file(content):
    table = read(content)
    assert table.points.tolist() == POINTS
    assert [table.names[index] for index in table.selected] == ["x", "y"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (CLEAN.removeprefix("x,y\n"), POINTS),
        ("Survey\n" + CLEAN.removeprefix("x,y\n"), POINTS),
        (encode_array(np.array(POINTS)), POINTS),
        (encode_array(np.arange(2)), [[0], [1]]),
        ("x\n1,5\n2\n3,25\n", [[1.5], [2], [3.25]]),
        ("x,y\n1,5\n3,25\n", [[1, 5], [3, 25]]),
        ("kind,x\nmean,1.5\nmean,2.5\n", [[1.5], [2.5]]),
        ("0,1\n1.5,2.5\n", [[1.5, 2.5]]),
    ],
)
def test_read_points_infers_layout(content, expected):
    assert read(content).points.tolist() == expected


@pytest.mark.parametrize(
    ("header", "row", "expected_row"),
    [("x,y\n", "1.5,2", [1.5, 2]), ("", "1.5,2", [1.5, 2]), ("x\n", "1,5", [1.5]), ("x,id\n", "1.5,2", [1.5])],
)
def test_read_points_reads_long_table_like_short_one(header, row, expected_row):
    assert read(header + f"{row}\r\n" * 300).points.tolist() == [expected_row] * 300


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_read_points_decodes_text(encoding):
    assert read(NAMED.encode(encoding)).columns[0] == ["Zürich", "Genève", "São Paulo"]


def test_read_points_uses_requested_encoding():
    assert read("город,x\nТверь,1.5\n".encode("cp1251"), encoding="cp1251").columns[0] == ["Тверь"]


@pytest.mark.parametrize("columns", ["y,x", "3,2", "y, 2-3"])
def test_read_points_selects_columns(columns):
    assert read(NAMED, columns=columns).points[:, ::-1].tolist() == POINTS


@pytest.mark.parametrize(("decimal", "expected"), [("point", 1234), ("comma", 1.234)])
def test_read_points_resolves_ambiguous_comma_by_option(decimal, expected):
    assert read('x,y\n"1,234",5\n', decimal=decimal).points[0, 0] == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no column holds numbers"),
        (CLEAN + "\n#DIV/0!,3\n", {}, "line 6, column x: .*#DIV/0!"),
        (CLEAN + "1,2,3\n", {}, "line 5 has 3 cells"),
        (CLEAN + '"1,2\n', {}, "quotation mark"),
        ("x,y\n1,(2.5)\n2,(3.5)\n", {}, "line 2, column y"),
        ('x,y\n"1,234",5\n', {}, "'1,234' is ambiguous"),
        (CLEAN, {"columns": "z"}, "no column 'z'; the table has x, y"),
        (CLEAN, {"encoding": "unknown"}, "not a text file in unknown"),
        (NAMED, {"columns": "city"}, "line 2, column city"),
        (b"PK\x03\x04", {}, "save it as CSV"),
        (encode_array(np.ones((2, 2, 2))), {}, r"shape \(2, 2, 2\)"),
        (encode_array(np.ones(9))[:-8], {}, "invalid .npy file"),
    ],
)
def test_read_points_names_cause_of_error(content, options, message):
    with pytest.raises(TableError, match=message):
        read(content, **options)
