"""Score directories of superpixels, and segtool's stability under mirroring, on BSDS val.

python superpixels.py BSDS_DIRECTORY NAME=DIRECTORY...
"""

import sys
from pathlib import Path

import numpy as np

import segtool
from segtool.io.readers.labels import read_label_maps
from segtool.measurement.metrics import score_regions


def compute_achievable_accuracy(labels: np.ndarray, truth: np.ndarray) -> float:
    """Return the pixel accuracy if each superpixel takes the ground truth segment that it overlaps most."""
    overlaps = np.zeros((labels.max() + 1, truth.max() + 1))
    np.add.at(overlaps, (labels, truth), 1)
    return overlaps.max(axis=1).sum() / labels.size


def compute_mirrored_covering(path: Path) -> float:
    pixels = segtool.read_image(path).pixels
    mirrored_labels = segtool.mean_shift(pixels[:, ::-1]).labels
    return score_regions(mirrored_labels[:, ::-1], segtool.mean_shift(pixels).labels).covering


if __name__ == "__main__":
    bsds = Path(sys.argv[1])
    truths = {path.stem: read_label_maps(path) for path in bsds.glob("truth/val/*.mat")}
    for name, _, directory in (argument.rpartition("=") for argument in sys.argv[2:]):
        results = {
            image_id: read_label_maps(next(Path(directory).glob(f"{image_id}.*labels.png")))[0] for image_id in truths
        }
        count = np.mean([len(np.unique(labels)) for labels in results.values()])
        accuracy = np.mean(
            [compute_achievable_accuracy(results[image_id], truth) for image_id in truths for truth in truths[image_id]]
        )
        print(f"| {name} | {count:.0f} | {accuracy:.3f} |")
    covering = np.mean([compute_mirrored_covering(path) for path in bsds.glob("images/val/*.jpg")])
    print(f"\nThe result for a mirrored photograph covers the original's at {covering:.3f}.")
