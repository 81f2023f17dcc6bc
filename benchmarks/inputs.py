"""Generate a benchmark input from photographs, in its own process so that its memory is not attributed to a job.

python inputs.py KIND MEGAPIXELS_OR_COUNT_OR_SIDE OUTPUT PHOTOGRAPH...
"""

import itertools
import math
import sys
from pathlib import Path

import numpy as np
from PIL import Image

TILE_WIDTH, TILE_HEIGHT = 481, 321  # the size of a BSDS photograph
THUMBNAIL_SIZE = 64, 48
JPEG_QUALITY = 92
POINT_CENTERS = (0, 0), (7, 1), (2, 8), (11, 9), (-6, 6)


def create_mosaic(photographs: list[Image.Image], megapixels: float) -> np.ndarray:
    """Tile `photographs` into a 4:3 RGB image, so that a large input has detail at every pixel."""
    width = round(math.sqrt(megapixels * 1e6 * 4 / 3))
    canvas, tiles = Image.new("RGB", (width, 3 * width // 4)), itertools.cycle(photographs)
    for top, left in itertools.product(range(0, canvas.height, TILE_HEIGHT), range(0, width, TILE_WIDTH)):
        tile = next(tiles)
        if tile.width < tile.height:
            tile = tile.rotate(90, expand=True)
        canvas.paste(tile.resize((TILE_WIDTH, TILE_HEIGHT)), (left, top))
    return np.asarray(canvas)


def write_geotiff(images: list[Image.Image], side: int, output: str) -> None:
    """Tile `images`, which have equal sizes, into a square GeoTIFF at one meter per pixel."""
    import rasterio

    georeference = {"crs": "EPSG:32615", "transform": rasterio.Affine(1, 0, 500_000, 0, -1, 4_600_000)}
    layout = {"tiled": True, "bigtiff": "if_needed"}
    corners = itertools.product(range(0, side, images[0].height), range(0, side, images[0].width))
    with rasterio.open(output, "w", "GTiff", side, side, 3, dtype="uint8", **georeference, **layout) as file:
        for (top, left), image in zip(corners, itertools.cycle(images)):
            bands = np.moveaxis(np.asarray(image), 2, 0)[:, : side - top, : side - left]
            file.write(bands, window=((top, top + bands.shape[1]), (left, left + bands.shape[2])))


def write_slide(image: Image.Image, side: int, output: str) -> None:
    """Tile a square micrograph and its mirror images into an OME-TIFF."""
    import tifffile

    pixels, tiles_per_side = np.asarray(image.convert("L")), math.ceil(side / image.width)
    tiles = (
        pixels[:: (-1) ** row, :: (-1) ** column] for row in range(tiles_per_side) for column in range(tiles_per_side)
    )
    tifffile.imwrite(output, tiles, shape=(side, side), dtype=pixels.dtype, tile=pixels.shape, ome=True)


def create_stress_image(kind: str, pixels: np.ndarray) -> np.ndarray:
    rng, shape = np.random.default_rng(0), pixels.shape[:2]
    return {
        "gray-16": lambda: pixels[..., 1] * np.uint16(200) + rng.integers(0, 200, shape, np.uint16),
        "8-bands": lambda: pixels[..., np.arange(8) % 3] * np.uint16(9) + rng.integers(0, 140, (*shape, 8), np.uint16),
        "flat": lambda: np.full_like(pixels, 90),
        "noise": lambda: rng.integers(0, 256, pixels.shape, np.uint8),
        "checkerboard": lambda: np.array([20, 220], np.uint8)[
            np.add.outer(np.arange(shape[0]) // 2, np.arange(shape[1]) // 3) % 2
        ],
    }[kind]()


def write_points(point_count: int, output: str) -> None:
    """Write a CSV of 2-D points, from unit Gaussians at POINT_CENTERS."""
    rng = np.random.default_rng(0)
    points = rng.normal(rng.choice(POINT_CENTERS, point_count))
    np.savetxt(output, points, "%.6f", ",", header="x,y", comments="")


if __name__ == "__main__":
    kind, size, output, *sources = sys.argv[1:]
    photographs = [Image.open(source).convert("RGB") for source in sources]
    if kind == "thumbnails":
        Path(output).mkdir()
        for index, photograph in zip(range(int(size)), itertools.cycle(photographs)):
            photograph.resize(THUMBNAIL_SIZE, reducing_gap=2).save(f"{output}/{index}.jpg")
    elif kind == "points":
        write_points(int(size), output)
    elif kind == "geotiff":
        write_geotiff(photographs, int(size), output)
    elif kind == "slide":
        write_slide(photographs[0], int(size), output)
    elif kind == "mosaic":
        Image.fromarray(create_mosaic(photographs, float(size))).save(output, "JPEG", quality=JPEG_QUALITY)
    elif kind == "upsampled":
        scale = math.sqrt(float(size) * 1e6 / math.prod(photographs[0].size))
        width, height = (round(scale * side) for side in photographs[0].size)
        photographs[0].resize((width, height)).save(output, "JPEG", quality=JPEG_QUALITY)
    else:
        with open(output, "wb") as file:
            np.save(file, create_stress_image(kind, create_mosaic(photographs, float(size))))
