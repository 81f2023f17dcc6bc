"""`segtool compare`: its panels, captions and layout."""

from pathlib import Path

import numpy as np
import pytest
from helpers import COLORS, SAMPLES, load_array, make_rectangle_labels, save_image
from scipy import ndimage

from segtool.image.picture import Picture
from segtool.options import MeanShiftOptions, NcutOptions
from segtool.tools import compare

PANEL_WIDTH = 480


def test_compare_draws_panel_for_each_method_or_value(cli):
    assert "5 results" in cli("compare", SAMPLES / "chelsea.png", "-o", "all.png").errors
    sweep = "--method", "meanshift", "--sweep", "bandwidth=2,4,8", "--set", "no-merge", "--show", "overlay"
    assert "3 results" in cli("compare", save_image("a.png"), "-o", "sweep.png", *sweep).errors
    assert [load_array(name).shape[1] // PANEL_WIDTH for name in ("all.png", "sweep.png")] == [3, 4]


@pytest.mark.parametrize("arguments", ["-o a.png", "-o x.png --sweep width=1,2", "-o x.png --sweep bandwidth=1,-2"])
def test_compare_rejects_invalid_arguments(cli, arguments):
    cli("compare", save_image("a.png"), *arguments.split(), status=2)
    assert not Path("x.png").exists()


def test_compare_captions_describe_panels(monkeypatch):
    monkeypatch.setattr(compare, "_draw_sheet", lambda panels, size, grid_columns: panels)
    configurations = [
        (MeanShiftOptions(segments=3), ["--segments 3"]),
        (NcutOptions(graph="grid", partition="mincut"), []),
    ]
    (input_panel, result_panel, failed_panel), _ = compare.compare_methods(
        Picture(COLORS[make_rectangle_labels(120, 120)]), "a.png", configurations, "color", []
    )
    assert (input_panel.title, result_panel.title) == ("a.png", "segtool meanshift --segments 3")
    assert result_panel.subtitle.startswith("3 segments, scene ")
    assert len(result_panel.image.getcolors()) == 3
    assert failed_panel.image is None
    assert "at most" in failed_panel.subtitle


def test_compare_draws_grid_for_two_sweeps(cli):
    sweeps = "--sweep", "color-space=lab,rgb", "--sweep", "segments=2,3,4"
    cli("compare", save_image("a.png"), "-o", "grid.png", "--method", "kmeans", *sweeps)
    sheet = load_array("grid.png")
    rows = {}
    for box in ndimage.find_objects(ndimage.label((sheet < 255).any(2))[0]):
        if sheet[box].shape[1] == PANEL_WIDTH:
            rows.setdefault(box[0].start, []).append(len(np.unique(sheet[box][::8, ::8].reshape(-1, 3), axis=0)))
    assert list(rows.values()) == [[4, 2, 3, 4], [2, 3, 4]]  # color counts; the input comes first


def test_compare_rejects_option_swept_twice(cli):
    sweeps = "--sweep", "segments=2,3", "--sweep", "segments=4"
    assert "swept twice" in cli("compare", save_image("a.png"), "-o", "grid.png", *sweeps, status=2).errors
