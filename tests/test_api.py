"""The Python API: its signatures, docstrings, result members and messages."""

import ast
import doctest
import inspect
import json
import pickle
import re
import subprocess
import sys
import typing
from dataclasses import fields
from pathlib import Path

import pytest
from helpers import COLORS, SAMPLES, make_rectangle_labels, save_image

import segtool
from segtool import errors
from segtool.api import MethodOptions
from segtool.errors import format_message, to_command_line
from segtool.methods.registry import load_method
from segtool.options import METHODS, InputOptions, MeanShiftOptions, MeasureOptions, NcutOptions, Options

IMAGE = COLORS[make_rectangle_labels()]
CALL_DEFAULTS = {"mask": None, "frame": None, "jobs": None}
FUNCTION_NAMES = ["mean_shift", "normalized_cut", "segment", "measure", "read_image", "find_modes", "fit"]
CLASS_NAMES = ["Segmentation", "Segment", "Hierarchy", "Picture", "Modes"]


def get_keyword_defaults(function):
    parameters = inspect.signature(function).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}


def get_option_defaults(option_class):
    return {field.name: field.default for field in fields(option_class)}


@pytest.mark.parametrize(
    ("name", "option_class"),
    [
        ("mean_shift", MeanShiftOptions),
        ("normalized_cut", NcutOptions),
        ("segment", Options),
        ("measure", MeasureOptions),
    ],
)
def test_signature_matches_option_class(name, option_class):
    assert get_keyword_defaults(getattr(segtool, name)) == get_option_defaults(option_class) | CALL_DEFAULTS


def test_fit_signature_matches_input_options():
    expected = get_option_defaults(InputOptions) | {"jobs": None}
    del expected["show_bands"]  # training draws nothing
    assert get_keyword_defaults(segtool.fit) == expected


@pytest.mark.parametrize(
    ("name", "option_names"), [("find_modes", ["bandwidth", "kernel", "exact"]), ("read_image", ["axes", "alpha"])]
)
def test_signature_defaults_match_shared_options(name, option_names):
    parameters = inspect.signature(getattr(segtool, name)).parameters
    defaults = get_option_defaults(MeanShiftOptions)
    assert [parameters[option].default for option in option_names] == [defaults[option] for option in option_names]


def test_method_options_lists_every_method_specific_option():
    all_names = {name for option_class in METHODS.values() for name in get_option_defaults(option_class)}
    assert set(MethodOptions.__annotations__) == all_names - set(get_option_defaults(Options))


@pytest.mark.parametrize(("name", "option_class"), [("mean_shift", MeanShiftOptions), ("normalized_cut", NcutOptions)])
def test_signature_literals_match_option_choices(name, option_class):
    annotations = getattr(segtool, name).__annotations__
    for field in fields(option_class):
        if choices := field.metadata["option"].choices:
            members = annotations[field.name], *typing.get_args(annotations[field.name])
            (literal,) = (member for member in members if typing.get_origin(member) is typing.Literal)
            assert set(typing.get_args(literal)) == set(choices)


def test_segment_forwards_every_shared_option():
    options = {"color_space": "luv", "min_size": 3, "bands": [1, 2], "show_bands": [3], "nodata": 7}
    options |= {"axes": "yxc", "alpha": "band", "crop": (1, 2, 50, 30), "pixel_size": "5nm"}
    options |= {"min_area": 1, "max_area": 1e6, "exclude_border": True}
    assert set(options) == set(get_option_defaults(Options))
    parameters = segtool.segment(IMAGE, "kmeans", **options).parameters
    assert {name: parameters[name] for name in options} == options


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_docstring_lists_every_parameter(name):
    function = getattr(segtool, name)
    section = inspect.getdoc(function).partition("Parameters\n----------\n")[2].partition("\n\n")[0]
    entries = [line.partition(" : ")[0] for line in section.splitlines() if not line.startswith(" ")]
    assert sorted(re.findall(r"\w+", " ".join(entries))) == sorted(inspect.signature(function).parameters)


@pytest.mark.parametrize(
    "documented",
    [*(getattr(segtool, name) for name in FUNCTION_NAMES + CLASS_NAMES), errors.format_message],
    ids=lambda documented: documented.__name__,
)
def test_docstring_example_runs(documented, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(documented.__doc__, {}, documented.__name__, None, 0)
    if documented is errors.format_message:
        example.globs |= vars(errors)
    results = doctest.DocTestRunner(verbose=False).run(example)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("name", segtool.__all__)
def test_package_exports_name(name):
    assert getattr(segtool, name).__name__ == name


def test_dir_and_help_list_public_names():
    program = "import segtool; print(*dir(segtool)); help(segtool)"
    names, help_text = subprocess.check_output([sys.executable, "-c", program], text=True).split("\n", 1)
    assert [name for name in names.split() if not name.startswith("_")] == segtool.__all__
    assert [name for name in segtool.__all__ if f" {name}(" not in help_text] == []


@pytest.mark.parametrize("method", METHODS)
def test_load_method_finds_every_method(method):
    function = load_method(METHODS[method]())
    assert getattr(function, "func", function).__module__ == f"segtool.methods.{method}"


def test_segmentation_has_only_documented_members():
    manual = (SAMPLES.parent / "docs" / "python.md").read_text(encoding="utf-8")
    table = manual.partition("## The result")[2].partition("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE))
    members = {name for name in dir(segtool.mean_shift(IMAGE)) if not name.startswith("_")}
    assert members == set(re.findall(r"`(\w+)", first_cells))


def test_segmentation_survives_pickling():
    result = segtool.mean_shift(IMAGE)
    assert pickle.loads(pickle.dumps(result)).segments == result.segments


@pytest.mark.parametrize(
    ("name", "arguments", "misspelled", "nearest"),
    [
        ("mean_shift", [IMAGE], "bandwith", "bandwidth"),
        ("mean_shift", [IMAGE], "masks", "mask"),
        ("normalized_cut", [IMAGE], "segment", "segments"),
        ("segment", [IMAGE, "dbscan"], "minsize", "min_size"),
        ("fit", [[IMAGE], [make_rectangle_labels()]], "band", "bands"),
    ],
)
def test_misspelled_option_suggests_nearest_name(name, arguments, misspelled, nearest):
    with pytest.raises(segtool.UsageError, match=f"no option '{misspelled}'; did you mean '{nearest}'"):
        getattr(segtool, name)(*arguments, **{misspelled: 1})


def test_unknown_option_lists_valid_names():
    with pytest.raises(segtool.UsageError, match=r"no option 'graph'; it has .*kernel"):
        segtool.mean_shift(IMAGE, graph=3)


@pytest.mark.parametrize(
    ("options", "python_text", "command_line_text"),
    [
        ({"bandwidth": -1}, "bandwidth must be", "--bandwidth must be"),
        ({"min_size": 0}, "min_size must be", "--min-size must be"),
        (
            {"min_size": 6, "max_size": 5},
            "max_size=5 is less than min_size=6",
            "--max-size 5 is less than --min-size 6",
        ),
        (
            {"segments": 2, "no_merge": True},
            "segments has no effect with no_merge=True",
            "--segments has no effect with --no-merge",
        ),
        (
            {"object_size": 9, "scene": "photo"},
            "object_size has no effect with scene='photo'",
            "--object-size has no effect with --scene photo",
        ),
    ],
)
def test_error_names_parameter_or_flag(options, python_text, command_line_text):
    with pytest.raises(segtool.UsageError) as raised:
        segtool.mean_shift(IMAGE, **options)
    error = pickle.loads(pickle.dumps(raised.value))  # as between worker processes
    assert str(error).startswith(python_text)
    assert to_command_line(error).startswith(command_line_text)


def test_notice_names_parameter_or_flag(cli):
    (notice,) = segtool.segment(IMAGE, "kmeans", segments=4, min_size=900).notices
    assert notice.endswith("min_size=900 allows no more")
    process = cli("kmeans", save_image("a.png", IMAGE), "--segments", 4, "--min-size", 900)
    assert "--min-size 900 allows no more" in process.errors
    summary = json.loads(Path("segmented/a.kmeans.json").read_bytes())
    assert summary["notices"][0].endswith("--min-size 900 allows no more")


@pytest.mark.parametrize("file_name", ["--min-size", "min_size", "`min_size=3`", "{0}{}"])
def test_format_message_keeps_user_text(file_name):
    inner = segtool.ImageError(format_message("cannot use {} with `min_size`", file_name))
    message = format_message("{}: {}", file_name, inner)
    assert message == f"{file_name}: cannot use {file_name} with min_size"
    assert to_command_line(message) == f"{file_name}: cannot use {file_name} with --min-size"


def test_library_messages_contain_no_literal_flag():
    """Code that the API can reach must name options through `format_message`."""
    package = Path(segtool.__file__).parent
    command_line_packages = {"cli", "batch", "outputs", "tools"}
    names = {name for option_class in METHODS.values() for name in get_option_defaults(option_class)}
    literal_flag = re.compile("|".join(rf"{errors.format_flag(name)}\b" for name in names))
    violations = []
    for path in package.rglob("*.py"):
        if path.relative_to(package).parts[0] in command_line_packages:
            continue
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        constants = [node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
        if path.name == "options.py":  # its help texts are for the command line, and end with "." or "]"
            constants = [node for node in constants if not str(node.value).endswith((".", "]"))]
        violations += [f"{path.name}:{node.lineno}" for node in constants if literal_flag.search(str(node.value))]
    assert violations == []
