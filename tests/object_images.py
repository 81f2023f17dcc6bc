"""Synthetic images of the kinds of objects that a contrast threshold gets wrong. Each returns (image, truth)."""

import numpy as np
from helpers import add_noise
from PIL import Image, ImageDraw, ImageFont
from scene_images import generate_voronoi_labels
from scipy import ndimage


def count_matched_objects(labels, truth):
    """Count the ground truth objects that have an IoU above 0.5 with a segment."""
    keys, intersections = np.unique(labels.astype(np.int64) << 32 | truth, return_counts=True)
    pairs = np.array([keys >> 32, keys & 0xFFFFFFFF])
    unions = np.bincount(labels.ravel())[pairs[0]] + np.bincount(truth.ravel())[pairs[1]] - intersections
    return int(((2 * intersections > unions) & pairs.all(0)).sum())


def compute_object_f1(labels, truth):
    object_count = np.count_nonzero(np.unique(labels)) + np.count_nonzero(np.unique(truth))
    return 2 * count_matched_objects(labels, truth) / object_count


def scatter_discs(shape, radii, is_allowed=None, gap=3, seed=0):
    """Return the labels of separate discs, and each pixel's distance from its disc's center, in radii."""
    rng = np.random.default_rng(seed)
    labels = np.zeros(shape, int)
    distances = np.zeros(shape)
    y, x = np.ogrid[: shape[0], : shape[1]]
    is_occupied = np.zeros(shape, bool) if is_allowed is None else ~is_allowed
    for label, radius in enumerate(radii, 1):
        while True:
            row, column = rng.uniform(radius + gap, np.subtract(shape, radius + gap))
            window = tuple(
                slice(int(center - radius - gap), int(center + radius + gap) + 1) for center in (row, column)
            )
            distance = np.hypot(y[window[0]] - row, x[:, window[1]] - column)
            if not is_occupied[window][distance < radius + gap].any():
                break
        is_inside = distance < radius
        labels[window][is_inside] = label
        distances[window][is_inside] = distance[is_inside] / radius
        is_occupied[window] |= is_inside
    return labels, distances


def render(clean, noise=3):
    return add_noise(ndimage.gaussian_filter(clean.astype(float), 0.8, axes=(0, 1)), noise)


def draw_text(shape, lines, font_size, stroke_width=0):
    """Return the opacity of `lines`, which maps (x, y) to a string."""
    mask = Image.new("L", shape[::-1])
    for position, text in lines.items():
        ImageDraw.Draw(mask).text(position, text, 255, ImageFont.load_default(font_size), stroke_width=stroke_width)
    return np.asarray(mask) / 255


def get_dish_radii(side):
    return np.hypot(*(np.indices((side, side)) - side / 2)) / (side / 2)


def generate_nuclei(side=256, count=40, radius=9):
    truth, _ = scatter_discs((side, side), np.linspace(0.8, 1.2, count) * radius)
    return render(np.where(truth, 140, 20)), truth


def generate_marked_plate():
    radii = get_dish_radii(480)
    ink = draw_text(radii.shape, {(150, 50): "LB Amp", (160, 370): "10-4 B2"}, 44, stroke_width=1)
    is_allowed = (radii < 0.9) & ~ndimage.binary_dilation(ink > 0, iterations=4)
    truth, _ = scatter_discs(radii.shape, np.linspace(3.5, 7, 60), is_allowed)
    image = np.where((radii < 0.96)[..., None], (205, 178, 110), (195, 190, 175))
    image[truth > 0] = 222, 202, 140
    return render(image + ink[..., None] * (30 - image), noise=2), truth


def generate_chroma_noise():
    truth, _ = scatter_discs((300, 400), np.linspace(18, 24, 9))
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(*truth.shape, 3)), (1.2, 1.2, 0))
    noise -= noise.mean(2, keepdims=True)
    return render(np.where(truth[..., None], (185, 130, 65), (120, 125, 135)) + 10 * noise / noise.std()), truth


def generate_sphere_cluster():
    y, x = np.indices((330, 420))
    centers = [(80, 80), (90, 168), (165, 120), (250, 140), (100, 320), (188, 315), (262, 266)]
    distances = np.array([np.hypot(y - row, x - column) / 45 for row, column in centers])
    truth = (distances.argmin(0) + 1) * (distances.min(0) < 1)
    return render(np.where(truth, 90 + 85 * np.sqrt(1 - distances.min(0).clip(0, 1) ** 2), 45)), truth


def generate_bubbles():
    truth, distances = scatter_discs((300, 400), np.linspace(11, 26, 18), gap=6)
    return render(np.interp(distances, [0.45, 0.75], [200, 40])), truth


def generate_mixed_sizes():
    radii = get_dish_radii(512)
    truth, _ = scatter_discs(radii.shape, [55, 46, 40, *np.linspace(3.5, 6.5, 40)], radii < 0.9)
    image = np.where((radii < 0.96)[..., None], (95, 60, 25), (80, 68, 50))
    image[truth > 0] = 220, 208, 165
    return render(image), truth


def generate_padded_mosaic():
    truth, _ = scatter_discs((300, 300), np.linspace(7, 12, 20))
    return np.pad(render(np.where(truth, 90, 200)), 10), np.pad(truth, 10)


def generate_well(cell_count):
    truth, _ = scatter_discs((768, 768), [9] * cell_count)
    clean = ndimage.gaussian_filter(np.where(truth, 700.0, 100), 1)
    return np.random.default_rng(0).poisson(clean).astype(np.uint16), truth


def generate_dim_first_channel():
    """Three nuclei are 4.5 times as bright as the others, and the other two channels hold only noise."""
    truth, _ = scatter_discs((256, 256), np.linspace(5, 7, 60))
    clean = np.full((*truth.shape, 3), 100.0)
    clean[..., 0] += ndimage.gaussian_filter(np.where(truth % 20 == 7, 2250.0, 500) * (truth > 0), 1)
    return np.random.default_rng(0).poisson(clean).astype(np.uint16), truth


def generate_grains():
    rng = np.random.default_rng(0)
    grains = generate_voronoi_labels((300, 360), 60, rng)
    is_boundary = ndimage.maximum_filter(grains, 3) != ndimage.minimum_filter(grains, 3)
    return render(np.where(is_boundary, 60, rng.uniform(165, 220, 61)[grains])), grains * ~is_boundary
