"""Reading of data sets that have `images/SPLIT` and `truth/SPLIT` directories."""

from pathlib import Path

import numpy as np
from PIL import Image


def read_image(path: Path) -> np.ndarray:
    """Return an array of shape (height, width, bands), with one band if all are equal."""
    image = np.atleast_3d(Image.open(path))[..., :3]
    return image[..., :1].copy() if (image == image[..., :1]).all() else image


def list_pairs(directory: Path, split: str) -> list[tuple[Path, Path]]:
    """Return the paths of each image of `split` and of its labels."""
    image_paths = sorted(directory.glob(f"images/{split}/*"))
    return [(path, directory / "truth" / split / f"{path.stem}.png") for path in image_paths]


def read_labels(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path)).astype(np.int32)
