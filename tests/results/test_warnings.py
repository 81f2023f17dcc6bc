"""Notices about degenerate results."""

import ast

import numpy as np
import pytest
from helpers import SAMPLES, save_image
from PIL import Image

import segtool
from segtool.results import warnings

RAMP = np.tile(3 * np.arange(64, dtype=np.uint8), (64, 1))


def test_degenerate_warning_is_omitted_with_markers():
    image = np.full((100, 100), 40, np.uint8)
    image[45:57, 45:57] = 220
    markers = np.zeros(image.shape, np.uint8)
    markers[5:10, 5:10] = 1
    markers[49:53, 49:53] = 2
    result = segtool.normalized_cut(image, markers=markers)
    assert result.segments[0].fraction > 0.98
    assert result.notices == ()


def load_thumbnail(name):
    return np.asarray(Image.open(SAMPLES / name).reduce(4))


def parse_suggestions(notice):
    """Return the keyword arguments of each suggestion in `notice`, with 3 for N."""
    suggestions = notice.split("; try ")[1].replace("=N", "=3").split(", or ")
    assignments = [[assignment.split("=") for assignment in suggestion.split()] for suggestion in suggestions]
    return [{name: ast.literal_eval(value) for name, value in pairs} for pairs in assignments]


def assert_suggestions_split_image(image, method, options):
    """Apply each suggestion of the degenerate result's notice, and return the suggestions."""
    result = segtool.segment(image, method, **options)
    assert result.segment_count <= 1
    suggestions = parse_suggestions(result.notices[-1])
    for changes in suggestions:
        assert segtool.segment(image, method, **options | changes).segment_count > 1, changes
    return suggestions


@pytest.mark.parametrize(
    "options",
    [
        {"bandwidth": 60},
        {"bandwidth": 1e6},
        {"bandwidth": 300, "kernel": "flat"},
        {"bandwidth": 1000, "scene": "photo"},
        {"bandwidth": 1000, "scene": "aerial"},
        {"bandwidth": 1000, "scene": "objects"},
        {"bandwidth": 1000, "no_merge": True},
        {"bandwidth": 60, "features": "color"},
    ],
    ids=str,
)
def test_degenerate_warning_suggests_automatic_bandwidth(options):
    suggestions = assert_suggestions_split_image(load_thumbnail("coffee.png"), "meanshift", options)
    assert suggestions[0] == {"bandwidth": "auto"}


def test_degenerate_warning_suggests_rgb_color_features():
    suggestions = assert_suggestions_split_image(load_thumbnail("coffee.png"), "meanshift", {"bandwidth": 40})
    assert {"features": "color", "color_space": "rgb"} in suggestions


@pytest.mark.parametrize("method", ["meanshift", "ncut"])
@pytest.mark.parametrize("scene", ["auto", "photo", "objects"])
def test_degenerate_warning_suggestions_work_at_automatic_bandwidth(method, scene):
    assert assert_suggestions_split_image(RAMP, method, {"scene": scene})


def test_degenerate_warning_omits_automatic_bandwidth_that_is_also_degenerate():
    suggestions = assert_suggestions_split_image(RAMP, "meanshift", {"scene": "photo", "bandwidth": 1000})
    assert suggestions == [{"bandwidth": "auto", "scene": "aerial"}, {"segments": 3}]


def test_degenerate_warning_omits_conflicting_scene():
    suggestions = assert_suggestions_split_image(RAMP, "meanshift", {"scene": "objects", "object_size": 10})
    assert {"scene": "photo"} not in suggestions


def test_degenerate_warning_does_not_rerun_large_image(monkeypatch):
    monkeypatch.setattr(warnings, "_MAX_RERUN_PIXELS", RAMP.size - 1)
    assert assert_suggestions_split_image(RAMP, "meanshift", {"scene": "photo"}) == [{"segments": 3}]


def test_degenerate_warning_uses_flags_on_command_line(cli):
    save_image("photo.png", load_thumbnail("coffee.png"))
    errors = cli("meanshift", "photo.png", "--bandwidth", 40).errors
    assert "try --bandwidth auto, or --features color --color-space rgb, or --segments N" in errors
