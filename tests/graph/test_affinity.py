"""The default color sigma of the pixel graphs."""

import numpy as np
import pytest
from helpers import COLORS, SAMPLES, add_noise, compute_best_iou, make_rectangle_labels, save_image
from PIL import Image

import segtool
from segtool.graph.affinity import build_pixel_problem
from segtool.image.raster import Raster
from segtool.options import NcutOptions

PIXEL_GRAPHS = ["grid", "local", "full"]


def load_thumbnail(name, size):
    image = Image.open(SAMPLES / name)
    image.thumbnail((size, size))
    return np.asarray(image)


def resolve_sigma(image, valid=None, **options):
    raster = Raster(np.atleast_3d(image), valid=valid)
    return build_pixel_problem(raster, NcutOptions(**options), min_size=1).resolved_options["sigma_color"]


@pytest.mark.parametrize("graph", ["grid", "local"])
def test_default_sigma_avoids_small_objects_in_two_way_cuts(graph):
    names = "camera.png", "chelsea.png", "coffee.png", "coins.png", "rocket.jpg"
    thumbnails = [load_thumbnail(name, size) for name in names for size in (40, 56, 72, 96)]
    results = [segtool.normalized_cut(thumbnail, graph=graph, segments=2) for thumbnail in thumbnails]
    assert np.mean([result.segments[1].fraction > 0.03 for result in results]) >= 0.9


@pytest.mark.parametrize("graph", PIXEL_GRAPHS)
def test_default_sigma_has_texture_term_for_two_segments_only(graph):
    image = load_thumbnail("chelsea.png", 32)
    base_sigma = resolve_sigma(image, graph=graph)
    assert resolve_sigma(image, graph=graph, segments=2) > base_sigma
    assert resolve_sigma(image, graph=graph, segments=3) == base_sigma


@pytest.mark.parametrize("graph", PIXEL_GRAPHS)
@pytest.mark.parametrize("noise_sigma", [0, 5, 15])
def test_default_sigma_finds_no_texture_in_flat_regions(graph, noise_sigma):
    image = add_noise(COLORS[make_rectangle_labels(60, 90)], noise_sigma)
    expected_sigma = resolve_sigma(image, graph=graph)
    assert resolve_sigma(image, graph=graph, segments=2) == pytest.approx(expected_sigma, rel=0.25)


@pytest.mark.parametrize("graph", ["grid", "local"])
def test_default_sigma_separates_disk_in_jpeg_noise(tmp_path, graph):
    y, x = np.indices((48, 64))
    is_disk = np.hypot(y - 20, x - 25) < 10
    path = save_image(tmp_path / "disk.jpg", add_noise(np.where(is_disk, 160, 100), 10), quality=75)
    assert compute_best_iou(segtool.normalized_cut(path, graph=graph, segments=2).labels, is_disk) > 0.9


def test_default_sigma_ignores_masked_texture():
    image = load_thumbnail("chelsea.png", 48).copy()
    valid = np.zeros(image.shape[:2], bool)
    valid[:, :12] = True
    image[valid] = 128
    assert resolve_sigma(image, valid, graph="grid", segments=2) == 4


def test_default_sigma_accepts_mask_without_adjacent_pixels():
    image = load_thumbnail("chelsea.png", 16)
    valid = np.indices(image.shape[:2]).sum(0) % 2 == 0
    assert resolve_sigma(image, valid, graph="grid", segments=2) == 4
