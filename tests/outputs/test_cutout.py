"""Cutouts, compared with the known alpha of synthetic images."""

import numpy as np
import pytest
from helpers import (
    COLORS,
    add_noise,
    load_array,
    make_rectangle_labels,
    render_output,
    save_image,
)
from scipy import ndimage

import segtool


def make_disk_image(background):
    """Return an image of an anti-aliased disk, and the disk's true alpha."""
    y, x = np.indices((960, 1280))
    alpha = (np.hypot(x - 610, y - 470) < 333).reshape(120, 8, 160, 8).mean((1, 3))[..., None]
    return add_noise(alpha * (200, 40, 40) + (1 - alpha) * background, 1), alpha[..., 0]


@pytest.mark.parametrize("background", [(255, 255, 255), (20, 230, 30), (0, 0, 0)])
@pytest.mark.parametrize("method", ["meanshift", "ncut", "kmeans"])
def test_cutout_recovers_alpha_and_foreground_color(method, background):
    pixels, alpha = make_disk_image(background)
    cutout = render_output("cutout", segtool.segment(pixels, method, segments=2)).astype(float)
    opacity = cutout[..., 3:] / 255
    assert abs(opacity[..., 0] - alpha).max() < 0.15
    assert abs((cutout[..., :3] - (200, 40, 40)) * opacity).max() < 16
    is_interior = ndimage.minimum_filter(alpha, 9) == 1
    assert np.array_equal(cutout[is_interior, :3], pixels[is_interior])
    assert (opacity[is_interior] == 1).all()
    assert not cutout[ndimage.maximum_filter(alpha, 3) == 0].any()


def test_cutout_removes_background_of_objects_scene(cli):
    y, x = np.indices((120, 160))
    is_object = np.hypot(x % 40 - 20, y % 40 - 20) < 9
    cli("meanshift", save_image("a.png", add_noise(20 + 180 * is_object, 2)), "--scene", "objects", "--write", "cutout")
    assert np.array_equal(load_array("segmented/a.meanshift.cutout.png")[..., 3] > 127, is_object)


def test_cutout_removes_border_segment_instead_of_largest():
    pixels = np.pad(np.full((50, 50), 200, np.uint8), 5)
    opacity = render_output("cutout", segtool.segment(pixels, "kmeans"))[..., 3]
    assert np.array_equal(opacity > 127, pixels > 0)


def test_cutout_reports_unchanged_and_empty_results(cli):
    opaque = np.dstack([COLORS[make_rectangle_labels()], np.full((40, 60), 255, np.uint8)])
    padded = np.pad(opaque, ((4, 4), (4, 4), (0, 0)))
    save_image("flat.png", np.zeros((9, 9), np.uint8))
    errors = cli("kmeans", save_image("padded.png", padded), "flat.png", "--write", "cutout").errors
    assert "removes nothing" in errors
    assert "is empty" in errors
    assert np.array_equal(load_array("segmented/padded.kmeans.cutout.png"), padded)
