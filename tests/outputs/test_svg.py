"""SVG output, rasterized by resvg and compared with its source image."""

import io
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import resvg_py
from helpers import (
    COLORS,
    get_internal_result,
    posix_only,
    render_output,
    save_image,
)
from PIL import Image, ImageDraw
from scipy import ndimage
from shapes import make_random_labels

import segtool
from segtool.outputs.registry import configure_output_type

PALETTE = ("#ffffff", "#202a80", "#f5d000", "#d81e28")


def rasterize_svg(svg, width):
    png = resvg_py.svg_to_bytes(svg_string=svg.decode(), width=width, skip_system_fonts=True)
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGBA")).astype(int)


def encode_svg(result, simplify=None):
    return configure_output_type("svg", simplify).encode(get_internal_result(result), ".svg")


def draw_large_logo():
    logo = Image.new("RGB", (1200, 1200), PALETTE[0])
    draw = ImageDraw.Draw(logo)
    draw.ellipse((100, 100, 900, 900), PALETTE[1])
    draw.regular_polygon((500, 500, 250), 5, 8, PALETTE[2])
    draw.rectangle((703, 650, 1110, 1101), PALETTE[3])
    return logo


@posix_only
@pytest.mark.parametrize(
    ("resampling", "min_error_ratio"), [(Image.Resampling.BOX, 3), (Image.Resampling.NEAREST, 1.3)]
)
def test_svg_of_logo_is_small_and_smooth(cli, resampling, min_error_ratio):
    truth = draw_large_logo()
    save_image("<b>&.png", np.asarray(truth.resize((200, 200), resampling)))
    cli("kmeans", "<b>&.png", "--segments", 4, "-o", "logo.svg")
    svg = Path("logo.svg").read_bytes()
    fills = [path.get("fill") for path in ElementTree.fromstring(svg).findall("{*}path")]
    colors = np.array([list(bytes.fromhex(color[1:])) for color in (*sorted(fills), *sorted(PALETTE))])
    assert abs(colors[:4] - colors[4:]).max() <= 2
    assert len(svg) < 3000

    def count_wrong_pixels(content):
        return (abs(rasterize_svg(content, 1200)[..., :3] - np.asarray(truth)).max(2) > 100).sum()

    unsimplified_svg = cli("kmeans", "<b>&.png", "--segments", 4, "--write", "svg", "--simplify", 0, "-o", "-").stdout
    assert count_wrong_pixels(svg) < count_wrong_pixels(unsimplified_svg) / min_error_ratio


@pytest.mark.parametrize("width", [200, 333, 1100])
def test_svg_has_no_visible_seams(width):
    """Red is adjacent to blue, so any green or transparency between them is the background showing through."""
    y, x = np.indices((200, 200))
    radii = np.hypot(x - 100, y - 100)
    labels = (radii < 70) * (1 + (x > 0.7 * y + 20))
    pixels = np.array([(255, 255, 255), (255, 0, 0), (0, 0, 255)], np.uint8)[labels]
    is_interior = np.asarray(Image.fromarray(radii < 65).resize((width, width)))
    for mask in (None, labels > 0):
        rendering = rasterize_svg(encode_svg(segtool.segment(pixels, "kmeans", mask=mask)), width)
        assert rendering[is_interior, 1].max() <= 6
        assert rendering[is_interior, 3].min() >= 249
        assert rendering[0, 0, 3] == (255 if mask is None else 0)


@pytest.mark.parametrize("seed", range(10))
def test_svg_matches_labels(seed):
    labels = make_random_labels(seed)[0]
    result = segtool.segment(COLORS[labels % 4], "kmeans", mask=labels > 0, min_size=1)
    expected = render_output("color", result)
    width = labels.shape[1]
    is_valid = labels > 0
    assert np.array_equal(rasterize_svg(encode_svg(result, 0), width)[is_valid, :3], expected[is_valid, :3])
    is_interior = is_valid & (ndimage.minimum_filter(labels, 5) == ndimage.maximum_filter(labels, 5))
    assert np.array_equal(rasterize_svg(encode_svg(result), width)[is_interior, :3], expected[is_interior, :3])


def draw_three_loops(width, supersampling):
    """Return a transparent layer with one stroke that crosses itself three times."""
    angles = np.linspace(0, 6 * np.pi, 300)
    points = supersampling * np.column_stack([19 + 8.3 * angles + 25 * np.sin(angles), 50 + 37 * np.cos(angles)])
    alpha = Image.new("L", (200 * supersampling, 100 * supersampling))
    ImageDraw.Draw(alpha).line(points.ravel().tolist(), 255, round(width * supersampling), joint="curve")
    layer = Image.new("RGBA", (200, 100), PALETTE[1])
    layer.putalpha(alpha.reduce(supersampling))
    return layer


@pytest.mark.parametrize("is_transparent", [True, False])
@pytest.mark.parametrize(("width", "supersampling"), [(0.75, 8), (1, 8), (1.25, 8), (1, 1)])
def test_svg_keeps_thin_stroke_connected(width, supersampling, is_transparent):
    layer = draw_three_loops(width, supersampling)
    image = layer if is_transparent else Image.alpha_composite(Image.new("RGBA", layer.size, "white"), layer)
    rendering = rasterize_svg(encode_svg(segtool.segment(image, "kmeans", segments=1 if is_transparent else 2)), 1600)
    is_stroke = (rendering[..., 3] > 127) & (rendering[..., 0] < 170)
    assert ndimage.label(is_stroke, np.ones((3, 3)))[1] == 1
    assert ndimage.label(~is_stroke)[1] == 1 + 3
    if is_transparent and supersampling > 1:
        assert is_stroke.mean() == pytest.approx(np.asarray(layer)[..., 3].mean() / 255, rel=0.25)
