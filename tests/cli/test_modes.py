"""`segtool modes`, and the options of `meanshift` and `compare` that show modes."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import is_same_partition
from PIL import Image
from scipy import ndimage
from sklearn.cluster import MeanShift
from sklearn.datasets import make_blobs

import segtool
from segtool.outputs.trajectories import _estimate_density, render_point_trajectories

TABLE = Path("segmented/points.modes.csv")
SUMMARY = Path("segmented/points.modes.json")
MODE_MARKER_COLOR = (255, 217, 47)


@pytest.fixture
def points(cli):
    points, _ = make_blobs([90, 60, 30], centers=[[0, 0], [12, 0], [0, 12]], random_state=0)
    pd.DataFrame(points, columns=["x", "y"]).to_csv("points.csv", index=False)
    return points


@pytest.fixture
def image(cli):
    """Save an image whose left half is mostly 60 with a tail toward 90, so that its mean and its mode differ."""
    pixels = np.full((40, 40, 3), 220, np.uint8)
    pixels[:, :20] = 60
    pixels[:8, :20] = 90
    Image.fromarray(pixels).save("image.png")
    return pixels


def test_modes_matches_scikit_learn(cli, points):
    cli("modes", "points.csv", "--kernel", "flat", "--bandwidth", 4)
    expected = MeanShift(bandwidth=4).fit(points)
    table = pd.read_csv(TABLE)
    modes = json.loads(SUMMARY.read_text())["modes"]
    assert np.allclose(table[["x", "y"]], points)
    assert is_same_partition(table["label"].to_numpy(), expected.labels_)
    assert np.allclose([mode["position"] for mode in modes], expected.cluster_centers_, atol=0.01)
    assert {mode["label"]: mode["point_count"] for mode in modes} == dict(table["label"].value_counts())


def test_modes_keeps_text_and_rows_with_missing_values(cli):
    Path("points.csv").write_text('=name;label;$x^$\n=1+1;-7;0,5\n"a;b";8;\nc;9;0,75\n')
    cli("modes", "points.csv", "--bandwidth", 1, "--write", "table,trajectories")
    assert list(csv.reader(TABLE.read_text().splitlines())) == [
        ["'=name", "input_label", "$x^$", "label"],
        ["'=1+1", "-7", "0.5", "1"],
        ["a;b", "8", "", "0"],
        ["c", "9", "0.75", "1"],
    ]


def test_modes_replaces_only_its_unedited_outputs(cli, points):
    cli("modes", "points.csv")
    cli("modes", "points.csv", "--bandwidth", 50)
    assert json.loads(SUMMARY.read_text())["mode_count"] == 1
    TABLE.write_text("edited")
    assert "was changed after" in cli("modes", "points.csv", status=2).errors
    assert TABLE.read_text() == "edited"
    cli("modes", "points.csv", "--force")
    assert json.loads(SUMMARY.read_text())["mode_count"] == 3


def test_modes_keeps_result_of_another_table_with_same_name(cli, points):
    np.save("points.npy", points)
    cli("modes", "points.npy")
    assert "is a result of points.npy" in cli("modes", "points.csv", status=2).errors


def test_collect_ignores_modes_outputs(cli, points, image):
    cli("modes", "points.csv")
    cli("kmeans", "image.png")
    assert "1 result" in cli("collect", "segmented", "-o", "all.csv").errors


@pytest.mark.parametrize("arguments", [["modes", "points.csv"], ["meanshift", "image.png"]])
def test_trajectories_without_matplotlib_is_usage_error(points, image, arguments):
    code = "import sys; sys.modules['matplotlib'] = None; from segtool.__main__ import main; main()"
    command = [sys.executable, "-c", code, *arguments, "--write", "json,trajectories"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 2
    assert "extra 'plot'" in process.stderr
    assert not Path("segmented").exists()


@pytest.mark.parametrize("dimension_count", [1, 2, 5])
def test_trajectories_plot_marks_each_mode(dimension_count):
    points, _ = make_blobs(90, centers=10 * np.arange(3)[:, None] * np.ones(dimension_count), random_state=0)
    plot = render_point_trajectories(points, segtool.find_modes(points, 2), "gaussian", ["x"] * dimension_count)
    _, marker_count = ndimage.label(ndimage.binary_opening((plot == MODE_MARKER_COLOR).all(axis=2)))
    assert marker_count == 3 + 1  # the legend has one


def test_plot_density_matches_normal_distribution():
    (grid,), density = _estimate_density(np.zeros((1, 1)), 2, "gaussian")
    assert np.allclose(density, np.exp(-(grid**2) / 8) / np.sqrt(8 * np.pi), atol=1e-3)


def test_meanshift_resume_sees_paint(cli, image):
    options = [
        "--features",
        "color",
        "--color-space",
        "rgb",
        "--bandwidth",
        "30",
        "--resume",
        "--write",
        "color,json,trajectories",
    ]
    cli("meanshift", "image.png", *options)
    assert Image.open("segmented/image.meanshift.png").convert("L").getpixel((0, 0)) == 66
    cli("meanshift", "image.png", *options, "--paint", "mode")
    # The fixed point of x = (4 w(60) 60 + w(90) 90) / (4 w(60) + w(90)), with w(v) = exp(-3 (x - v)² / 1800), is 62.
    assert Image.open("segmented/image.meanshift.png").convert("L").getpixel((0, 0)) == 62


@pytest.mark.parametrize("options", [{}, {"no_merge": True}, {"scene": "aerial", "tile_size": 64}])
def test_paint_mode_sets_segment_colors(options):
    pixels = np.random.default_rng(0).integers(0, 200, (5, 5, 3)).repeat(30, 0).repeat(30, 1)
    pixels += np.random.default_rng(1).integers(0, 20, pixels.shape)
    segments = segtool.mean_shift(pixels.astype(np.uint8), paint="mode", **options).segments
    assert [segment.color for segment in segments] == [segment.mode["color"] for segment in segments]


def test_compare_applies_setting_to_methods_that_have_it(cli, image):
    methods = "--method", "kmeans", "--method", "dbscan"
    arguments = "compare", "image.png", "-o", "sheet.png", "--set", "features=color", *methods
    assert "3 results" in cli(*arguments, "--method", "meanshift").errors
    assert "kmeans has no option --features" in cli(*arguments, status=2).errors
