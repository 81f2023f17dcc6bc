"""Simple images for the photo scene. Their errors are conspicuous, but barely affect the scores on photographs."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter, label

from training.synthetic.effects import (
    LabeledImage,
    generate_shading,
    sample_contrasting_color,
    sample_log_uniform,
    simulate_camera,
)


def generate_drawing(seed: int) -> LabeledImage:
    """Return a random drawing and its ground truth, whose labels start at 1."""
    rng = np.random.default_rng(seed)
    draw = (
        draw_ellipses,
        draw_ellipses,
        draw_ellipses,
        draw_background,
        draw_background,
        draw_halves,
        draw_letters,
        draw_rectangles,
        draw_rectangles,
    )[seed % 9]
    is_small = draw in (draw_background, draw_halves, draw_rectangles) and rng.random() < 0.5
    shape = rng.integers(16, 200, 2) if is_small else rng.integers(260, 480, 2)
    noise_sigmas = [0, 0, 0.3, 1, 3] if draw is draw_rectangles else [0, 2, 4, 6, 8, 12, 16, 22]
    if draw is draw_background:
        noise_sigmas += [30, 40]
    noise = rng.choice(noise_sigmas)
    clean, labels = draw(rng, tuple(shape), rng.choice([1, 3, 3]), noise)
    blur = rng.uniform(0.5, 1.3) if rng.random() < 0.3 else 0
    return simulate_camera(rng, clean, blur, noise), labels + 1


def draw_rectangles(rng: np.random.Generator, shape: tuple, band_count: int, noise: float) -> LabeledImage:
    """Draw overlapping rectangles of uniform color, some of which differ by only a few intensity steps."""
    labels = np.zeros(shape, int)
    colors = [rng.uniform(0, 255, band_count).round()]
    for box_label in range(1, rng.integers(2, 9)):
        corner = rng.integers(-np.array(shape) // 3, np.array(shape) * 3 // 4)
        far_corner = corner + rng.integers(np.array(shape) // 3 + 3, shape)
        box = np.s_[max(corner[0], 0) : far_corner[0], max(corner[1], 0) : far_corner[1]]
        covered_color = colors[np.bincount(labels[box].ravel()).argmax()]
        offset = (
            sample_log_uniform(rng, max(4, 4 * noise), 200)
            * np.where(covered_color > 128, -1, 1)
            * rng.uniform(0.6, 1, band_count)
        )
        colors.append((covered_color + offset).clip(0, 255).round())
        labels[box] = box_label
    return np.array(colors)[labels], labels


def draw_background(rng: np.random.Generator, shape: tuple, band_count: int, noise: float) -> LabeledImage:
    intensity_range = min(rng.choice([0, 0, 60, 150, 240]), 1.5 * min(shape))
    background = rng.uniform(min(40 + intensity_range / 2, 128), max(215 - intensity_range / 2, 128), band_count)
    return background + generate_shading(rng, shape, band_count, intensity_range), np.zeros(shape, int)


def draw_halves(rng: np.random.Generator, shape: tuple, band_count: int, noise: float) -> LabeledImage:
    y, x = np.indices(shape)
    angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
    labels = ((x - shape[1] / 2) * np.cos(angle) + (y - shape[0] / 2) * np.sin(angle) > 0.1).astype(int)
    background, direction = rng.uniform(70, 185, band_count), rng.choice([-1, 1], band_count)
    return background + labels[..., None] * direction * max(15, 2 * noise) * rng.uniform(1, 2), labels


def draw_letters(rng: np.random.Generator, shape: tuple, band_count: int, noise: float) -> LabeledImage:
    """Draw letters without holes on unevenly illuminated paper."""
    ink, size = Image.new("L", shape[::-1]), int(rng.integers(26, 50))
    for top in range(4, shape[0] - size - 8, int(1.5 * size)):
        for left in range(6, shape[1] - size, int(0.9 * size)):
            ImageDraw.Draw(ink).text(
                (left, top), rng.choice(list("cfhkmnrstuvwxzEKNST")), 255, ImageFont.load_default(size)
            )
    coverage = np.asarray(ink)[..., None] / 255
    paper = rng.uniform(190, 210, band_count) + generate_shading(rng, shape, 1, rng.choice([0, 40, 90]))
    return paper * (1 - coverage * rng.uniform(0.7, 0.9)), label(coverage[..., 0] > 0.5, np.ones((3, 3)))[0]


def draw_ellipses(rng: np.random.Generator, shape: tuple, band_count: int, noise: float) -> LabeledImage:
    """Draw uniform or textured ellipses, and sometimes a thin line, on a uniform or shaded background."""
    y, x = np.indices(shape)
    background, intensity_range = rng.uniform(30, 225, band_count), rng.choice([0, 0, 30])
    clean, labels = background + generate_shading(rng, shape, band_count, intensity_range), np.zeros(shape, int)
    texture = rng.choice([0, 0, 0, 12]) * 4 * gaussian_filter(rng.normal(size=shape), 1.2)[..., None]
    min_contrast = min(max(35, 4 * noise, 7 * texture.std()) + intensity_range / 2, 100)
    color = sample_contrasting_color(rng, background, min_contrast)
    has_many_colors = rng.random() < 0.6
    max_radius = rng.choice([6, 12, 26])
    occupied = np.zeros(shape, bool)
    if rng.random() < 0.4:
        angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
        offset = (x - shape[1] / 2 + 0.2) * np.cos(angle) + (y - shape[0] / 2 + 0.2) * np.sin(angle)
        labels = np.digitize(offset, [-1.5, 1.5])
        clean[labels == 1] = color
        occupied = abs(offset) < 6
    for _ in range(rng.choice([1, 8, 40, 70]) * (not occupied.any() or rng.random() < 0.4)):
        radii = rng.uniform(4.2, max_radius) * np.array([1, rng.uniform(1, 1.6)])
        center = rng.uniform(radii, shape - radii)
        inside = np.hypot((y - center[0]) / radii[0], (x - center[1]) / radii[1]) < 1
        if not occupied[inside].any():
            occupied |= np.hypot((y - center[0]) / (radii[0] + 4), (x - center[1]) / (radii[1] + 4)) < 1
            labels[inside] = labels.max() + 1
            clean[inside] = (
                sample_contrasting_color(rng, background, min_contrast) if has_many_colors else color
            ) + texture[inside]
    return clean, labels
