"""The table, polygon, SVG and cutout files: their names, reruns, --resume, standard output and imports."""

import subprocess
import sys
from pathlib import Path

import pytest
from helpers import read_files, save_image

from segtool.options import METHODS

EXPORT_TYPES = "table,polygons,svg,cutout"
SINGLE_FILES = ["x.csv", "x.geojson", "x.gpkg", "x.svg"]


@pytest.mark.parametrize("method", METHODS)
def test_outputs_are_reproducible_across_job_counts(cli, method):
    arguments = method, save_image("a.png"), "--write", EXPORT_TYPES, "--polygon-format", "gpkg"
    cli(*arguments, "-o", "one", "-j", 1)
    cli(*arguments, "-o", "two", "-j", 2)
    assert read_files("one") == read_files("two")
    expected_names = {f"a.{method}.{suffix}" for suffix in ("csv", "gpkg", "svg", "cutout.png")}
    assert set(read_files("one")) == {*expected_names, f".segtool/a.{method}"}


@pytest.mark.parametrize("name", SINGLE_FILES)
def test_single_output_is_replaced_until_edited(cli, name):
    cli("kmeans", save_image("a.png"), "-o", name)
    cli("kmeans", "a.png", "--segments", 2, "-o", name)
    edited_content = Path(name).read_bytes() + b"\n"
    Path(name).write_bytes(edited_content)
    assert "--force" in cli("kmeans", "a.png", "-o", name, status=2).errors
    assert Path(name).read_bytes() == edited_content


def test_single_outputs_with_one_prefix_coexist(cli):
    save_image("a.png")
    for segment_count, name in enumerate([*SINGLE_FILES, "x.png", "x.csv"], 1):
        cli("kmeans", "a.png", "--segments", segment_count, "-o", f"out/{name}")
    assert set(read_files("out")) == {*SINGLE_FILES, ".segtool/x", "x.png", "x.labels.png", "x.json"}


def test_resume_detects_changed_tolerance_format_and_missing_file(cli):
    arguments = "kmeans", save_image("a.png"), "--write", f"{EXPORT_TYPES},json", "--resume"

    def is_skipped(*options):
        return "already done" in cli(*arguments, *options).errors

    assert not is_skipped()
    assert is_skipped()
    assert not is_skipped("--simplify", 2)
    assert is_skipped("--simplify", 2)
    assert not is_skipped()
    Path("segmented/a.kmeans.csv").unlink()
    assert not is_skipped()
    assert not is_skipped("--polygon-format", "gpkg")
    assert is_skipped("--polygon-format", "gpkg")


def test_scan_skips_outputs_of_earlier_runs(cli):
    cli("kmeans", save_image("in/a.png"), "-o", "in")
    cli("kmeans", "in", "-o", "in", "--write", EXPORT_TYPES, "--simplify", 1)
    cli("kmeans", "in", "-o", "in", "--segments", 2)
    cli("kmeans", "in/a.png", "-o", "in/x.overlay.png", "--write", "color")
    cli("compare", "in/a.png", "-o", "in/sheet.png", "--method", "kmeans")
    assert len(cli("ncut", "in", "-n").stdout.splitlines()) == 1


@pytest.mark.parametrize(
    ("output_type", "name"), zip(["table", "polygons", "polygons", "svg"], SINGLE_FILES, strict=True)
)
def test_single_output_matches_dry_run_and_stdout(cli, output_type, name):
    assert cli("kmeans", save_image("a.png"), "-o", name, "-n").stdout.decode().strip() == f"a.png -> {name}"
    cli("kmeans", "a.png", "-o", name)
    format_options = ["--polygon-format", name[2:]] if output_type == "polygons" else []
    assert cli("kmeans", "a.png", "-o", "-", "--write", output_type, *format_options).stdout == Path(name).read_bytes()


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        *((f"-o x.{suffix}", f".{suffix}") for suffix in ("shp", "pdf", "PDF", "xlsx", "parquet", "npy")),
        ("-o x.csv --write svg", "table"),
        ("-o x.gpkg --polygon-format geojson", "contradicts"),
        ("--simplify 1", "--simplify"),
        ("-o x.svg --simplify -1", "--simplify"),
        ("-o x.svg --simplify nan", "--simplify"),
        ("--polygon-format gpkg", "--polygon-format"),
        ("b.png -o x.csv", "one input"),
    ],
)
def test_output_options_reject_invalid_usage(cli, arguments, expected_text):
    save_image("b.png")
    errors = cli("kmeans", save_image("a.png"), *arguments.split(), status=2).errors
    assert expected_text in errors
    assert errors.count("\n") == 1
    assert len(list(Path().iterdir())) == 2


def test_output_directory_may_contain_dot(cli):
    Path("existing.old").mkdir()
    for directory in ("run.v2", "run.0.5", "run.ncut", "x.shp/", "existing.old"):
        cli("kmeans", save_image("a.png"), "-o", directory)
        assert Path(directory, "a.kmeans.png").exists()


def run_main(setup_code, *arguments):
    code = f"import sys; {setup_code}; from segtool.__main__ import main; main()"
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


def test_outputs_need_pyogrio_only_for_geopackage(cli):
    save_image("a.png")
    process = run_main("sys.modules['pyogrio'] = None", "kmeans", "a.png", "-o", "x.gpkg")
    assert process.returncode == 2
    assert "pip install pyogrio" in process.stderr
    assert run_main("sys.modules['pyogrio'] = None", "kmeans", "a.png", "--write", EXPORT_TYPES).returncode == 0


def test_common_outputs_import_no_gis_library(cli):
    block_imports = "sys.modules.update(shapely=None, rasterio=None, pyogrio=None)"
    process = run_main(block_imports, "meanshift", save_image("a.png"), "--write", "color,labels,json,table,cutout")
    assert process.returncode == 0
