"""Redraw the manual's figures, or only the named ones: python docs/make_figures.py cells logo"""

import io
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import resvg_py
from PIL import Image, ImageDraw, ImageFont, ImageOps

import segtool
from segtool.image.preprocessing import preprocess_image
from segtool.options import InputOptions
from segtool.outputs.images import render_input
from segtool.outputs.registry import IMAGE_RENDERERS

DOCS = Path(__file__).resolve().parent
SAMPLES = DOCS.parent / "sample_images"
WIDTH, GAP, CAPTION_HEIGHT, FONT_SIZE = 1000, 10, 26, 15
JPEG_QUALITY, PNG_COLOR_COUNT = 80, 64


def run_segtool(*arguments: object) -> bytes:
    """Run segtool, and return its standard output."""
    return subprocess.check_output([sys.executable, "-m", "segtool", *map(str, arguments)])


def render_sample(name: str) -> Image.Image:
    return Image.fromarray(render_input(preprocess_image(segtool.read_image(SAMPLES / name), InputOptions())))


def render_result(name: str, output_type: str, method: str = "meanshift", **options: Any) -> Image.Image:
    return Image.fromarray(IMAGE_RENDERERS[output_type](segtool.segment(SAMPLES / name, method, **options)._result))


def save_figure(image: Image.Image, name: str) -> None:
    if name.endswith(".png"):
        image = image.quantize(PNG_COLOR_COUNT, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
    image.save(DOCS / "figures" / name, quality=JPEG_QUALITY, optimize=True)


def save_row(name: str, panels: dict[str, Image.Image]) -> None:
    """Save `panels` side by side at equal heights, each above its caption."""
    aspect_ratios = [panel.width / panel.height for panel in panels.values()]
    height = int((WIDTH - GAP * (len(panels) - 1)) / sum(aspect_ratios))
    row, left = Image.new("RGB", (WIDTH, height + CAPTION_HEIGHT), "white"), 0
    for (caption, panel), aspect_ratio in zip(panels.items(), aspect_ratios, strict=True):
        width = round(aspect_ratio * height)
        row.paste(panel.resize((width, height), Image.Resampling.LANCZOS), (left, 0))
        ImageDraw.Draw(row).text((left, height + GAP / 2), caption, "black", ImageFont.load_default(FONT_SIZE))
        left += width + GAP
    save_figure(row, name)


def save_sheet(name: str, source: Path, options: str) -> None:
    """Save the contact sheet of `segtool compare`."""
    with tempfile.TemporaryDirectory() as directory:
        run_segtool("compare", source, "-o", path := Path(directory, "sheet.png"), *options.split())
        with Image.open(path) as sheet:
            sheet.thumbnail((WIDTH, WIDTH), Image.Resampling.LANCZOS)
            save_figure(sheet, name)


def draw_scenes() -> None:
    names = "coffee.png", "nuclei.tif", "farmland.tif"
    save_row("scenes.jpg", {f"segtool meanshift {name}": render_result(name, "overlay") for name in names})


def draw_cells() -> None:
    panels = {"The input (a quarter of it)": render_sample("nuclei.tif")}
    panels |= {
        f"--write {output_type}": render_result("nuclei.tif", output_type) for output_type in ("overlay", "false-color")
    }
    save_row("cells.jpg", {caption: panel.crop((256, 256, 512, 512)) for caption, panel in panels.items()})


def draw_fields() -> None:
    panels = {
        "The input": render_sample("farmland.tif"),
        "No options": render_result("farmland.tif", "overlay"),
        "--object-size 30": render_result("farmland.tif", "overlay", object_size=30),
    }
    save_row("fields.jpg", panels)


def draw_posters() -> None:
    panels = {
        "The input": render_sample("coffee.png"),
        "kmeans --segments 6": render_result("coffee.png", "color", "kmeans", segments=6),
        "meanshift --segments 40": render_result("coffee.png", "color", segments=40),
    }
    save_row("posters.jpg", panels)


def draw_logo() -> None:
    zoom, detail = 4, (110, 120, 190, 200)
    pixels = render_sample("made/logo.png")
    svg = run_segtool("kmeans", SAMPLES / "made/logo.png", "--segments", 4, "--write", "svg", "-o", "-").decode()
    rendered = Image.open(io.BytesIO(bytes(resvg_py.svg_to_bytes(svg_string=svg, width=zoom * pixels.width))))
    upsampled = pixels.resize(rendered.size, Image.Resampling.NEAREST)
    left, top, right, bottom = detail
    box = zoom * left, zoom * top, zoom * right, zoom * bottom
    save_row("logo.png", {"The input": pixels, "Its pixels": upsampled.crop(box), "The SVG": rendered.crop(box)})


def draw_cutout() -> None:
    source, strokes = SAMPLES / "coffee.png", SAMPLES / "strokes" / "coffee.png"
    marked = Image.alpha_composite(Image.open(source).convert("RGBA"), Image.open(strokes))
    squares = (np.indices((marked.height, marked.width)) // 16).sum(0) % 2
    checkerboard = Image.fromarray(np.array([255, 220], np.uint8)[squares]).convert("RGBA")
    checkerboard.alpha_composite(
        Image.open(io.BytesIO(run_segtool("ncut", source, "--markers", strokes, "--write=cutout", "-o-")))
    )
    save_row("cutout.jpg", {"The strokes, over the photograph": marked, "--write cutout": checkerboard})


def draw_superpixels() -> None:
    panels = {
        "--segments 300 --max-size 1000": render_result("chelsea.png", "overlay", segments=300, max_size=1000),
        "--segments 300": render_result("chelsea.png", "overlay", segments=300),
    }
    save_row("superpixels.jpg", panels)


def draw_custom_scene() -> None:
    examples = sorted(SAMPLES.glob("made/rods/examples/*.jpg"))
    scene = segtool.fit(examples, [SAMPLES / f"made/rods/truth/{path.stem}.png" for path in examples])
    test_image = "made/rods/fresh/d.jpg"
    panels = {
        "A test image": render_sample(test_image),
        "No options": render_result(test_image, "overlay"),
        "--scene rods.scene": render_result(test_image, "overlay", scene=scene),
    }
    save_row("custom-scene.jpg", panels)


def draw_methods() -> None:
    save_sheet("methods.jpg", SAMPLES / "camera.png", "")


def draw_bandwidths() -> None:
    save_sheet("bandwidths.jpg", SAMPLES / "coffee.png", "--method meanshift --sweep bandwidth=1,2,4,8,16")


def draw_mincut() -> None:
    y, x = np.indices((60, 90))
    pixels = np.where(np.hypot(y - 32, x - 34) < 20, 90, 200).astype(np.uint8)
    pixels[12:14, 72:74] = 20
    options = "--sweep partition=mincut,recursive --set graph=grid --set segments=2 --show false-color"
    with tempfile.TemporaryDirectory() as directory:
        Image.fromarray(pixels).save(path := Path(directory, "spot.png"))
        save_sheet("mincut.png", path, options)


def draw_ncut_tutorial() -> None:
    thumbnail = Image.open(SAMPLES / "coffee.png").reduce(6)

    def render_cut(output_type: str, **options: Any) -> Image.Image:
        return Image.fromarray(IMAGE_RENDERERS[output_type](segtool.normalized_cut(thumbnail, **options)._result))

    def upsample_panels(panels: dict[str, Image.Image]) -> dict[str, Image.Image]:
        size = (WIDTH, WIDTH * thumbnail.height // thumbnail.width)
        return {caption: panel.resize(size, Image.Resampling.NEAREST) for caption, panel in panels.items()}

    cuts = {
        "The input": thumbnail,
        "--partition mincut": render_cut("false-color", graph="grid", segments=2, partition="mincut"),
        "The normalized cut": render_cut("false-color", graph="grid", segments=2),
        "--sigma-color 4": render_cut("false-color", graph="grid", segments=2, sigma_color=4),
    }
    save_row("ncut-cuts.jpg", upsample_panels(cuts))
    graphs = {
        f"--graph {name}": render_cut("false-color", graph=name, segments=4) for name in ("grid", "local", "full")
    }
    save_row("ncut-graphs.png", upsample_panels(graphs))
    eigenvectors = render_cut("eigenvectors", graph="grid", segments=2)
    eigenvectors = Image.alpha_composite(Image.new("RGBA", eigenvectors.size, "white"), eigenvectors).convert("RGB")
    eigenvectors.thumbnail((WIDTH, WIDTH), Image.Resampling.LANCZOS)
    save_figure(eigenvectors, "ncut-eigenvectors.jpg")


def render_outputs(output_types: str, *arguments: object) -> list[Image.Image]:
    """Run segtool, and return the images that it writes, in the order of their names."""
    with tempfile.TemporaryDirectory() as directory:
        run_segtool(*arguments, "--write", output_types, "-o", directory)
        return [Image.open(path).convert("RGB") for path in sorted(Path(directory).glob("*.png"))]


def save_modes_row(name: str, table: str, *settings: str) -> None:
    source = SAMPLES / "made" / table
    save_row(name, {each: render_outputs("trajectories", "modes", source, *each.split())[0] for each in settings})


def draw_modes() -> None:
    save_modes_row("modes-bandwidths.png", "two-clusters.csv", "--bandwidth 0.1", "--bandwidth 0.8", "--bandwidth 2.5")
    kernels = "--kernel flat --bandwidth 2", "--kernel gaussian --bandwidth 1"
    save_modes_row("modes-kernels.png", "three-clusters.csv", *kernels)
    source = SAMPLES / "coffee.png"
    options = "--features color --color-space rgb --kernel flat --paint mode --bandwidth"
    panels = {}
    for bandwidth in (60, 130):
        image, plot = render_outputs("color,trajectories", "meanshift", source, *options.split(), bandwidth)
        panel = ImageOps.expand(plot, (0, plot.height // 2, 0, 0), "white")
        image = ImageOps.contain(image, (plot.width, plot.height // 2 - GAP))
        panel.paste(image, ((plot.width - image.width) // 2, 0))
        panels[f"--bandwidth {bandwidth}"] = panel
    save_row("modes-colors.jpg", panels)
    save_sheet("modes-methods.jpg", source, "--method meanshift --method kmeans --method dbscan --set features=color")


FIGURES = {
    "modes": draw_modes,
    "scenes": draw_scenes,
    "cells": draw_cells,
    "fields": draw_fields,
    "posters": draw_posters,
    "logo": draw_logo,
    "cutout": draw_cutout,
    "superpixels": draw_superpixels,
    "custom-scene": draw_custom_scene,
    "methods": draw_methods,
    "bandwidths": draw_bandwidths,
    "mincut": draw_mincut,
    "ncut-tutorial": draw_ncut_tutorial,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or FIGURES:
        FIGURES[name]()
