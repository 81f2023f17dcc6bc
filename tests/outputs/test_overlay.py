"""The overlay's tint, which distinguishes objects from the background."""

import numpy as np
import pytest
from helpers import COLORS, add_noise, load_array, make_rectangle_labels, render_output, save_image
from scipy import ndimage

import segtool
from segtool.outputs.overlay import OverlayStyle, find_boundaries


def make_disc_image(object_color, background_color, side=160):
    y, x = np.indices((side, side)) % 40
    is_object = np.hypot(y - 20, x - 20) < 10
    return add_noise(np.where(is_object[..., None], object_color, background_color), 2)


def find_interior(mask):
    return ndimage.binary_erosion(mask, iterations=3)


@pytest.mark.parametrize(
    ("object_color", "background_color"),
    [
        ((240, 240, 240), (10, 10, 10)),
        ((10, 10, 10), (240, 240, 240)),
        ((0, 170, 255), (0, 0, 10)),
        ((255, 110, 0), (10, 0, 0)),
    ],
)
def test_overlay_tints_only_objects(object_color, background_color):
    pixels = make_disc_image(object_color, background_color)
    result = segtool.mean_shift(pixels, scene="objects")
    difference = abs(render_output("overlay", result).astype(int) - pixels).max(axis=2)
    assert difference[find_interior(result.labels > 0)].min() > 40
    assert difference[find_interior(result.labels == 0)].max() == 0


def test_overlay_tint_preserves_texture():
    ramp = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 256, 3)
    OverlayStyle().draw_inplace(ramp, np.zeros((1, 256), bool), np.ones((1, 256), bool))
    assert np.ptp(ramp, axis=1).min() > 170


def test_overlay_without_background_has_no_tint():
    pixels = COLORS[make_rectangle_labels()]
    result = segtool.segment(pixels, "kmeans", segments=4)
    is_changed = (render_output("overlay", result) != pixels).any(axis=2)
    assert np.array_equal(is_changed, find_boundaries(result.labels, 1))


def test_overlay_tints_objects_in_every_tile(cli):
    pixels = make_disc_image((200, 200, 200), (20, 20, 20), side=600)
    cli("meanshift", save_image("a.png", pixels), "--scene", "objects", "--tile-size", 256, "--write", "labels,overlay")
    labels = load_array("segmented/a.meanshift.labels.png")
    is_changed = (load_array("segmented/a.meanshift.overlay.png") != pixels).any(axis=2)
    assert is_changed[labels > 0].all()
    assert not is_changed[find_interior(labels == 0)].any()
