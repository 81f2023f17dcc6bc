"""Synthetic images with ground truth, for the tests of scenes and of training."""

import numpy as np
from helpers import add_noise
from scipy.spatial import KDTree

IMAGE_SIDE = 160


def generate_disc_labels(rng):
    """Return the labels of 25 discs, each at a random position in its own grid square."""
    y, x = np.indices((IMAGE_SIDE, IMAGE_SIDE))
    squares = y // 32 * 5 + x // 32
    centers = rng.uniform(12, 20, (2, 25))
    radii = rng.uniform(7, 10, 25)
    distances = np.hypot(y % 32 - centers[0, squares], x % 32 - centers[1, squares])
    return (squares + 1) * (distances < radii[squares])


def generate_colored_discs(seed):
    """Return an image of discs in four colors, and a ground truth that has only the red ones."""
    rng = np.random.default_rng(seed)
    discs = generate_disc_labels(rng)
    label_to_class = np.append(0, rng.permutation(25) % 4 + 1)
    classes = label_to_class[discs]
    colors = np.array([(120, 120, 120), (190, 60, 50), (60, 170, 70), (60, 80, 200), (220, 210, 60)])
    return add_noise(colors[classes], 5, seed), discs * (classes == 1)


def generate_voronoi_labels(shape, region_count, rng):
    """Return a Voronoi partition of random seeds, with labels from 1."""
    seeds = rng.uniform(0, shape, (region_count, 2))
    return KDTree(seeds).query(np.moveaxis(np.indices(shape), 0, 2))[1] + 1
