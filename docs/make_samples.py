"""Generate the synthetic images in sample_images/made, which the guides use.

python -m docs.make_samples
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from training.synthetic.custom_tasks import generate_rods_among_disks

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "sample_images" / "made"
PAPER, NAVY, GOLD, RED = "#f4f0e0", "#103060", "#f0c010", "#e03030"
CROP = np.s_[:320, :320]


def draw_logo() -> Image.Image:
    """Draw the logo at four times its size and downsample it, so that it is antialiased."""
    image = Image.new("RGB", (1280, 1280), PAPER)
    draw = ImageDraw.Draw(image)
    draw.ellipse((260, 100, 1020, 860), NAVY)
    draw.polygon([(660, 200), (660, 600), (900, 600)], GOLD)
    draw.polygon([(620, 290), (620, 600), (420, 600)], PAPER)
    draw.chord((400, 520, 900, 760), 0, 180, RED)
    draw.text((640, 1040), "Harbour", NAVY, ImageFont.load_default(250), "mm", stroke_width=5)
    return image.reduce(4)


def save_image(image: Image.Image, name: str) -> None:
    (OUTPUT_DIRECTORY / name).parent.mkdir(parents=True, exist_ok=True)
    image.save(OUTPUT_DIRECTORY / name, optimize=True)


def save_clusters(name: str, header: str, centers: list[tuple[float, ...]], deviation: float, size: int) -> None:
    """Save a table of `size` normally distributed points around each center."""
    points = np.random.default_rng(0).normal(np.repeat(centers, size, axis=0), deviation)
    np.savetxt(OUTPUT_DIRECTORY / name, points, "%.3f", ",", header=header, comments="")


if __name__ == "__main__":
    save_clusters("two-clusters.csv", "x", [(2,), (6,)], deviation=0.3, size=10)
    save_clusters("three-clusters.csv", "x,y", [(0, 0), (7, 1), (3, 5)], deviation=1.1, size=60)
    save_image(draw_logo(), "logo.png")
    for seed, name in enumerate(["examples/a", "examples/b", "examples/c", "fresh/d"]):
        pixels, truth = generate_rods_among_disks(np.random.default_rng(seed))
        save_image(Image.fromarray(pixels[CROP][..., 0]), f"rods/{name}.jpg")
        save_image(Image.fromarray(truth[CROP].astype(np.uint8)), f"rods/truth/{Path(name).name}.png")
