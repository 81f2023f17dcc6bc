"""Compare a result from tiles of 512 with the untiled result.

python seams.py TILED_LABELS UNTILED_LABELS

Prints the segmentation covering, and the fraction of pixel pairs that straddle a boundary: on the seams, on the same
lines of the untiled result, and beside the seams.
"""

import sys

import numpy as np
import tifffile

from segtool.measurement.metrics import aggregate_region_scores, score_regions

SEAMS = np.array([512, 1536])  # the seam at 1024 is excluded, because the mosaic's source images also meet there
NEIGHBOR_OFFSETS = (-8, -6, -4, -2, 2, 4, 6, 8)


def compute_boundary_fraction(labels: np.ndarray, lines: np.ndarray) -> float:
    return np.mean([oriented[lines - 1] != oriented[lines] for oriented in (labels, labels.T)])


if __name__ == "__main__":
    tiled, untiled = map(tifffile.imread, sys.argv[1:])
    neighbor_lines = np.add.outer(SEAMS, NEIGHBOR_OFFSETS).ravel()
    fractions = (
        compute_boundary_fraction(tiled, SEAMS),
        compute_boundary_fraction(untiled, SEAMS),
        compute_boundary_fraction(tiled, neighbor_lines),
    )
    covering = aggregate_region_scores([[score_regions(tiled, untiled)]]).covering
    print(f"{covering:.3f}", *(f"{fraction:.1%}" for fraction in fractions))
