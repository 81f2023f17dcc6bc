"""Images for the objects scene: separate or touching objects of any size, color and illumination."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter, label

from training.synthetic.effects import (
    LabeledImage,
    generate_shading,
    generate_smooth_noise,
    sample_contrasting_color,
    sample_log_uniform,
    simulate_camera,
)

LETTERS = list("abcdefghklmnopqrstuvwxyzABEGKMNRS2358")


def generate_objects(seed: int) -> LabeledImage:
    """Return a random image and its ground truth, in which the background is 0."""
    rng = np.random.default_rng([seed, 1])
    width = sample_log_uniform(rng, *((3.5, 7), (5, 200), (6, 40))[rng.choice(3, p=[0.1, 0.35, 0.55])])
    shape = tuple((np.clip(12 * width, 160, max(4.5 * width, 360)) * rng.uniform(0.9, 1.2, 2)).astype(int))
    band_count = rng.choice([1, 3])
    variant = seed % 12
    if variant == 0:
        labels, coverage = np.zeros(shape, int), np.zeros(shape)
    elif variant == 3:
        return generate_stained_tissue(rng, shape, width=sample_log_uniform(rng, 9, 22))
    elif variant < 3:
        width = sample_log_uniform(rng, 6, 20)
        labels, coverage = generate_writing(rng, (300, 360), 3.2 * width)
    else:
        labels, coverage = generate_ellipses(rng, shape, width)
    shape = labels.shape

    background, offsets = sample_object_colors(rng, band_count, labels.max() + 1)
    contrast = float(np.median(abs(offsets).max(1)))
    offsets[0] = np.median(offsets, axis=0)  # for antialiased pixels, which the ground truth labels as background
    is_paper = variant in (1, 2)
    texture = 1 + rng.choice([0, 0, 0.06, 0.15, 0.25]) * generate_smooth_noise(
        rng, shape, max(width * rng.uniform(0.03, 0.12), 0.6)
    )
    clean = (
        background
        + (coverage * texture)[..., None] * offsets[labels]
        + generate_clutter(rng, shape, width, offsets[0], is_paper)
    )
    if rng.random() < 0.5:
        clean += generate_shading(rng, shape, 1, min(contrast * sample_log_uniform(rng, 0.3, 2.5), 110))
    clean -= max(np.median(clean) - 235, 0)
    blur = rng.choice([0, 0.6, 1, min(0.06 * width, 4)]) * min(width / 8, 1)
    noise = contrast * rng.choice([0, 0.01, 0.03, 0.06, 0.1, 0.18 if width > 9 else 0.05])
    return simulate_camera(rng, clean, blur, noise if labels.any() else sample_log_uniform(rng, 0.5, 30)), labels


def generate_stained_tissue(rng: np.random.Generator, shape: tuple, width: float) -> LabeledImage:
    """Generate dense nuclei among fibers. Some nuclei are dark, and some have a pale interior."""
    shape = tuple(np.minimum(shape, 260))
    labels, coverage = generate_ellipses(rng, shape, width, density=rng.uniform(0.6, 2.5))
    strengths = rng.uniform(0.55, 1, labels.max() + 1)[labels] * (labels > 0)
    nuclei = strengths * (0.4 + 0.6 * coverage) * (1 + 0.12 * generate_smooth_noise(rng, shape, 1))
    fibers = 0.55 + rng.uniform(0.1, 0.25) * (
        generate_smooth_noise(rng, shape, rng.uniform(0.8, 2)) + 0.6 * generate_smooth_noise(rng, shape, 8)
    )
    nuclear_stain, other_stain = (
        rng.uniform((1.2, 2, 0.7), (1.9, 2.8, 1.1)),
        rng.uniform((0.1, 0.7, 0.3), (0.5, 1.5, 0.7)),
    )
    density = nuclei[..., None] * nuclear_stain + (fibers.clip(0) * (1 - 0.5 * (labels > 0)))[..., None] * other_stain
    return simulate_camera(rng, 250 * np.exp(-density), 0.7, 3), labels


def sample_object_colors(rng: np.random.Generator, band_count: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the background color (C,) and the offset of each object's color from it (count, C)."""
    style = rng.choice(["glowing", "dark", "any", "many"], p=[0.3, 0.3, 0.22, 0.18])
    band_gains = rng.uniform(0.3, 1, band_count)
    if style == "glowing":
        background, offset = (
            np.full(band_count, sample_log_uniform(rng, 3, 170)),
            band_gains * sample_log_uniform(rng, 20, 200),
        )
    elif style == "dark":
        background = rng.uniform(90, 245) * rng.uniform(0.8, 1, band_count)
        offset = -band_gains * background * rng.uniform(0.25, 0.95)
    else:
        background = rng.uniform(30, 225, band_count)
        offset = sample_contrasting_color(rng, background, 35) - background
    if style == "many":
        palette = [sample_contrasting_color(rng, background, 40) - background for _ in range(rng.choice([2, 3, 30]))]
        return background, np.array(palette)[rng.integers(len(palette), size=count)]
    strengths = np.exp(rng.normal(0, rng.choice([0, 0.1, 0.25, 0.35]), count))
    if style == "glowing" and rng.random() < 0.35:
        strengths[rng.random(count) < 0.07] *= 7
    return background, strengths[:, None] * offset


def generate_ellipses(
    rng: np.random.Generator, shape: tuple, width: float, density: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels of random ellipses, and the fraction of its object's color offset that each pixel has."""
    labels = np.zeros(shape, int)
    min_distances = np.full(shape, np.inf)
    size_spread = rng.choice([0, 0.1, 0.2, 0.45])
    max_aspect_ratio = rng.choice([1, 1, 1.4, 1.8, 3])
    touch_probability = rng.choice([0, 0.3, 0.6])
    spacing = rng.choice([0.88, 0.95, 1.15])
    count = int(np.clip((density or sample_log_uniform(rng, 0.015, 0.8)) * shape[0] * shape[1] / width**2, 3, 900))
    contour_noise = rng.choice([0, 0, 0.06, 0.14]) * generate_smooth_noise(rng, shape, max(width / 5, 1))
    circles = np.empty((0, 3))  # row, column and radius
    for _ in range(count):
        radius = max(width / 2 * np.exp(rng.normal(0, size_spread)), 1.6)
        center, angle = rng.uniform(0, shape), rng.uniform(0, 2 * np.pi)
        direction = np.array([np.sin(angle), np.cos(angle)])
        if len(circles) and rng.random() < touch_probability:
            neighbor = circles[rng.integers(len(circles))]
            center = neighbor[:2] + direction * (neighbor[2] + radius) * (spacing + 0.01)
        is_overlapping = (np.hypot(*(circles[:, :2] - center).T) < spacing * (circles[:, 2] + radius)).any()
        if is_overlapping or (center < 0).any() or (center >= shape).any():
            continue
        circles = np.vstack([circles, [*center, radius]])
        stretch = np.sqrt(rng.uniform(1, max_aspect_ratio))
        box = tuple(
            slice(max(int(coordinate - 2 * radius), 0), min(int(coordinate + 2 * radius) + 2, side))
            for coordinate, side in zip(center, shape, strict=True)
        )
        y, x = np.mgrid[box] - center[:, None, None]
        along, across = y * direction[0] + x * direction[1], y * direction[1] - x * direction[0]
        distance = np.hypot(along * stretch, across / stretch) / radius + contour_noise[box]
        is_nearest = (distance < 1) & (distance < min_distances[box])
        labels[box][is_nearest] = len(circles)
        min_distances[box][is_nearest] = distance[is_nearest]
    radial_distance = min_distances.clip(0, 1)
    profiles = (1, 1, 1 - 0.2 * radial_distance**2, 1 - 0.5 * radial_distance**2, 0.55 + 0.45 * radial_distance**6)
    return labels, np.where(labels > 0, profiles[rng.integers(len(profiles))], 0)


def generate_writing(rng: np.random.Generator, shape: tuple, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels and the ink coverage of printed letters or handwriting."""
    ink = Image.new("L", (2 * shape[1], 2 * shape[0]))
    draw, is_printed = ImageDraw.Draw(ink), rng.random() < 0.6
    for top in np.arange(8, ink.height - 2 * size, 3 * size):
        font, stroke_width = ImageFont.load_default(2 * size), round(sample_log_uniform(rng, 4, max(size / 2, 6)))
        if is_printed:
            words = " ".join("".join(rng.choice(LETTERS, rng.integers(2, 8))) for _ in range(12))
            draw.text((10, top), words, 255, font, stroke_width=int(rng.choice([0, 0, size // 16])))
            continue
        letters_per_word = rng.choice([1, 1, 3, 5]) if stroke_width < size / 5 else 1
        for left in np.arange(size, ink.width - size, (1.4 + letters_per_word) * size):
            path = gaussian_filter(rng.normal(size=(60 * letters_per_word, 2)), (6, 0)) * 2.4 * size + (
                left,
                top + size,
            )
            path[:, 0] += np.linspace(0, (letters_per_word - 1) * size, len(path))
            draw.line(path.ravel().tolist(), 255, stroke_width, "curve")
    coverage = np.asarray(ink.reduce(2)) / 255
    return label(coverage > 0.45)[0], coverage


def generate_clutter(
    rng: np.random.Generator, shape: tuple, width: float, offset: np.ndarray, is_paper: bool
) -> np.ndarray:
    """Return background structures (H, W, C): diffuse light, texture, faint ruled lines and the wall of a dish."""
    y, x = np.indices(shape)
    field = np.zeros(shape)
    if rng.random() < 0.3:
        field += rng.uniform(0.15, 0.7) * generate_smooth_noise(rng, shape, max(width * rng.uniform(1.2, 4), 14)).clip(
            0
        )
    if rng.random() < 0.3:
        field += rng.uniform(0.02, 0.09) * generate_smooth_noise(rng, shape, sample_log_uniform(rng, 0.7, 6))
    if rng.random() < (0.5 if is_paper else 0.05):
        pitch, thickness = rng.integers(25, 80), rng.integers(1, 4)
        field += rng.uniform(0.05, 0.2) * ((y % pitch < thickness) | (x % pitch < thickness * rng.integers(2)))
    if rng.random() < 0.12 and width < 30:
        radius = np.hypot(y - shape[0] * rng.uniform(0.3, 0.7), x - shape[1] * rng.uniform(0.3, 0.7)) / min(shape)
        field -= rng.uniform(0.5, 2) * (radius > 0.55) - rng.uniform(0, 0.8) * (abs(radius - 0.52) < 0.01)
    return field[..., None] * offset
