"""Segmentation tasks that no built-in scene was trained on, for evaluating `segtool fit`. Images are 512 x 512."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from training.synthetic.effects import LabeledImage, generate_smooth_noise

SHAPE = 512, 512
Y, X = np.indices(SHAPE)


def scatter_ellipses(
    rng: np.random.Generator, count: int, sample_radii: Callable[[int], tuple[float, float]]
) -> np.ndarray:
    """Return `count` nearly disjoint ellipses, labeled from 1. `sample_radii` maps a label to its two semi-axes."""
    labels = np.zeros(SHAPE, int)
    while (label := labels.max() + 1) <= count:
        (row, column), angle = rng.uniform(0, SHAPE), rng.uniform(0, np.pi)
        major, minor = sample_radii(label)
        along = (X - column) * np.cos(angle) + (Y - row) * np.sin(angle)
        across = (Y - row) * np.cos(angle) - (X - column) * np.sin(angle)
        inside = np.hypot(along / major, across / minor) < 1
        if (labels[inside] > 0).mean() < 0.05:
            labels[inside & (labels == 0)] = label
    return labels


def scatter_disks(rng: np.random.Generator, count: int, min_radius: float, max_radius: float) -> np.ndarray:
    return scatter_ellipses(rng, count, lambda _: rng.uniform(min_radius, max_radius) * np.array([1, 0.9]))


def generate_cell_labels(rng: np.random.Generator, cells_per_side: int) -> np.ndarray:
    """Return about `cells_per_side` squared Voronoi cells with warped boundaries, labeled from 1."""
    seeds = (
        (np.argwhere(np.ones((cells_per_side, cells_per_side))) + rng.uniform(0.1, 0.9, (cells_per_side**2, 2)))
        * SHAPE[0]
        / cells_per_side
    )
    return (
        KDTree(seeds).query(
            np.dstack([Y + 3 * generate_smooth_noise(rng, SHAPE, 14), X + 3 * generate_smooth_noise(rng, SHAPE, 14)])
        )[1]
        + 1
    )


def find_boundaries(labels: np.ndarray, width: int) -> np.ndarray:
    return ndimage.maximum_filter(labels, width) != ndimage.minimum_filter(labels, width)


def simulate_exposure(rng: np.random.Generator, clean: np.ndarray, noise: float, blur: float = 0.8) -> np.ndarray:
    light = rng.uniform(0.88, 1.08) * (1 + 0.05 * generate_smooth_noise(rng, SHAPE, 90))
    illuminated = ndimage.gaussian_filter(np.atleast_3d(clean), (blur, blur, 0)) * light[..., None]
    return rng.normal(illuminated, noise).clip(0, 255).astype(np.uint8)


def generate_red_among_others(rng: np.random.Generator) -> LabeledImage:
    labels = scatter_disks(rng, 150, 8, 15)
    color_classes = rng.integers(3, size=151)
    colors = rng.normal(np.array([(190, 60, 50), (60, 160, 70), (60, 80, 190)])[color_classes], 12)
    colors[0] = 125, 120, 110
    return simulate_exposure(rng, colors[labels] + 6 * generate_smooth_noise(rng, SHAPE, 4)[..., None], 6), labels * (
        color_classes[labels] == 0
    )


def generate_rods_among_disks(rng: np.random.Generator) -> LabeledImage:
    is_rod = rng.random(171) < 0.3
    labels = scatter_ellipses(
        rng, 170, lambda label: rng.uniform(8, 11) * np.array([2, 0.5] if is_rod[label] else [1, 1])
    )
    return simulate_exposure(rng, np.where(labels, rng.uniform(130, 190, 171)[labels], 50), 8), labels * is_rod[labels]


def generate_disks_in_one_weak_band(rng: np.random.Generator) -> LabeledImage:
    labels = scatter_disks(rng, 50, 9, 16)
    spectra = np.random.default_rng(0).uniform(0.2, 1, (4, 8))  # the same sensor for every image
    clutter = np.dstack(
        [
            *(generate_smooth_noise(rng, SHAPE, sigma) for sigma in (6, 12, 30)),
            rng.normal(size=145)[generate_cell_labels(rng, 12)],
        ]
    )
    bands = 3000 + 400 * clutter @ spectra
    bands[..., 5] += 130 * (labels > 0)
    return rng.normal(bands, 45).astype(np.uint16), labels


def generate_rings_among_spots(rng: np.random.Generator) -> LabeledImage:
    labels, small_disks = scatter_disks(rng, 60, 12, 24), scatter_disks(rng, 60, 3, 7)
    rings = (labels > 0) * find_boundaries(labels, 5) * (70 + 15 * generate_smooth_noise(rng, SHAPE, 6))
    return simulate_exposure(
        rng, 70 + 8 * generate_smooth_noise(rng, SHAPE, 5) + rings + 80 * ((small_disks > 0) & (labels == 0)), 9
    ), labels


def generate_disks_of_finer_texture(rng: np.random.Generator) -> LabeledImage:
    labels = scatter_disks(rng, 10, 32, 52)
    return simulate_exposure(
        rng,
        128 + 25 * np.where(labels, generate_smooth_noise(rng, SHAPE, 0.7), generate_smooth_noise(rng, SHAPE, 2.2)),
        2,
        0,
    ), labels


def generate_cells_with_membranes(rng: np.random.Generator) -> LabeledImage:
    labels = generate_cell_labels(rng, 11)
    clean = (
        60
        + 10 * generate_smooth_noise(rng, SHAPE, 3)
        + find_boundaries(labels, 2) * (60 + 20 * generate_smooth_noise(rng, SHAPE, 8)).clip(10)
    )
    for row, column in ndimage.center_of_mass(labels > 0, labels, np.unique(labels)):
        clean += rng.uniform(30, 100) * (np.hypot(Y - row, X - column) < rng.uniform(6, 10))
    return simulate_exposure(rng, clean, 10), labels


def generate_stained_bricks(rng: np.random.Generator) -> LabeledImage:
    height = rng.integers(24, 30)
    course = (Y + rng.integers(height)) // height
    labels = 20 * course + ((X + rng.uniform(0, 2.2 * height, 30)[course]) // (2.2 * height)).astype(int) + 1
    stains = (
        20 * generate_smooth_noise(rng, SHAPE, 5)
        + 25 * (generate_smooth_noise(rng, SHAPE, 14) > 0.6)
        + 8 * generate_smooth_noise(rng, SHAPE, 1)
    )
    return simulate_exposure(
        rng, (stains[..., None] + (160, 85, 60)) * (1 - 0.35 * find_boundaries(labels, 2))[..., None], 6
    ), labels


# Each generator, with the most similar built-in scene.
TASKS: dict[Callable[[np.random.Generator], LabeledImage], Literal["aerial", "objects"]] = {
    generate_red_among_others: "objects",
    generate_rods_among_disks: "objects",
    generate_disks_in_one_weak_band: "objects",
    generate_rings_among_spots: "objects",
    generate_disks_of_finer_texture: "objects",
    generate_cells_with_membranes: "aerial",
    generate_stained_bricks: "aerial",
}
