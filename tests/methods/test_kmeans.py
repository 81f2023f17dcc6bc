import io

import numpy as np
import pytest
from helpers import load_sample
from PIL import Image, ImageDraw, ImageFont
from skimage import color
from sklearn.cluster import KMeans

import segtool
from segtool.methods import kmeans


@pytest.mark.parametrize("count", [2, 8, 20])
def test_kmeans_inertia_matches_scikit_learn(count):
    image = load_sample("coffee.png")[::4, ::4]
    colors = color.rgb2lab(image).reshape(-1, 3)
    labels = segtool.segment(image, "kmeans", segments=count).labels.ravel()
    inertia = sum(colors[labels == label].var(0).sum() * (labels == label).sum() for label in range(1, count + 1))
    assert labels.max() == count
    assert inertia < 1.04 * KMeans(count, n_init=4, random_state=0).fit(colors).inertia_


@pytest.mark.parametrize("file_format", ["PNG", "JPEG"])
def test_kmeans_recovers_palette_of_drawing(file_format):
    background, panel, *text_colors = "#f4f0e0", "#103060", "#f0c010", "#e03030"
    drawing = Image.new("RGB", (420, 360), background)
    draw = ImageDraw.Draw(drawing)
    draw.rectangle((20, 20, 400, 200), panel)
    for top, text_color in zip((30, 120), text_colors, strict=True):
        draw.text((40, top), "Harbour", text_color, ImageFont.load_default(52))
    file = io.BytesIO()
    drawing.save(file, file_format, quality=92)
    result = segtool.segment(segtool.read_image(file), "kmeans", segments=4)

    segment_colors = np.array([list(bytes.fromhex(segment.color[1:])) for segment in result.segments])
    errors = [
        abs(segment_colors - list(bytes.fromhex(expected[1:]))).max(1) for expected in (background, panel, *text_colors)
    ]
    assert max(error.min() for error in errors) < 30
    red = errors[-1].argmin() + 1
    assert (result.labels[:110] == red).sum() < 0.05 * (result.labels == red).sum()  # no fringe on the yellow word


def test_kmeans_segment_count_overrides_default_min_size():
    image = np.zeros((300, 300, 3), np.uint8)
    image[:150] = (200, 200, 0)
    image[200:202, 200:202] = (0, 0, 255)
    assert [segment.pixels for segment in segtool.segment(image, "kmeans", segments=3).segments][2:] == [4]
    limited = segtool.segment(image, "kmeans", segments=3, min_size=18)
    assert limited.segment_count == 2
    assert "min_size=18" in limited.notices[0]


def compute_inertia(image, **options):
    labels = segtool.segment(image, "kmeans", color_space="rgb", min_size=1, **options).labels.ravel() - 1
    pixels = image.reshape(len(labels), -1).astype(float)
    means = np.column_stack([np.bincount(labels, band) / np.bincount(labels) for band in pixels.T])
    assert len(means) == options["segments"]
    return np.square(pixels - means[labels]).sum()


def test_kmeans_bin_subsampling_preserves_inertia(monkeypatch):
    full_inertia = compute_inertia(load_sample("coffee.png"), segments=8)
    monkeypatch.setattr(kmeans, "_SAMPLE_BIN_COUNT", 800)
    sampled_inertia = compute_inertia(load_sample("coffee.png"), segments=8)
    assert sampled_inertia != full_inertia
    assert sampled_inertia < 1.05 * full_inertia


def test_kmeans_inertia_matches_scikit_learn_with_700_clusters():
    image = load_sample("coffee.png")[::4, ::4]
    reference = KMeans(700, n_init=1, random_state=0).fit(image.reshape(-1, 3).astype(float))
    assert compute_inertia(image, segments=700) < 1.1 * reference.inertia_
