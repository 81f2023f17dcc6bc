"""Unlabeled uint8 images of categories that the data sets lack, for training the scene classifier."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter

from training.synthetic.effects import (
    generate_shading,
    generate_smooth_noise,
    sample_contrasting_color,
    sample_log_uniform,
    simulate_camera,
)
from training.synthetic.objects import LETTERS, generate_ellipses, sample_object_colors
from training.synthetic.patchworks import generate_voronoi_labels


def sample_shape(rng: np.random.Generator, min_side: int, max_side: int) -> tuple[int, int]:
    side = sample_log_uniform(rng, min_side, max_side)
    return int(side), int(side * rng.uniform(1, 1.5))


def jitter_color(rng: np.random.Generator, values: np.ndarray) -> tuple[int, ...]:
    return tuple(int(value) for value in (values + rng.normal(0, 3, 3)).clip(0, 255))


def create_canvas(
    rng: np.random.Generator, shape: tuple, background: np.ndarray
) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.new("RGB", shape[::-1], jitter_color(rng, background))
    return image, ImageDraw.Draw(image)


def apply_illumination(rng: np.random.Generator, clean: np.ndarray, intensity_range: float, noise: float) -> np.ndarray:
    """Add shading of up to `intensity_range`, and noise with a standard deviation of up to `noise`."""
    light = generate_shading(rng, clean.shape[:2], 1, intensity_range * rng.choice([0, 0.3, 1]))
    return simulate_camera(rng, clean + light, rng.choice([0, 0.7]), noise * rng.choice([0, 0.3, 1]))


def generate_words(rng: np.random.Generator, count: int) -> str:
    return " ".join("".join(rng.choice(LETTERS, rng.integers(2, 8))) for _ in range(count))


def draw_grid_lines(rng: np.random.Generator, draw: ImageDraw.ImageDraw, shape: tuple, paper: np.ndarray) -> None:
    """Draw a faint grid on 40% of pages."""
    if rng.random() < 0.4:
        line_color = jitter_color(rng, paper - rng.uniform(8, 40))
        for position in range(0, max(shape), rng.integers(12, 70)):
            draw.line([0, position, shape[1], position], line_color)
            draw.line([position, 0, position, shape[0]], line_color)


def generate_petri_dish(rng: np.random.Generator) -> np.ndarray:
    """Generate a whole Petri dish with small colonies."""
    shape = sample_shape(rng, 450, 1000)
    center = np.array(shape[::-1]) * rng.uniform(0.47, 0.53, 2)
    radius = shape[0] * rng.uniform(0.4, 0.52)
    agar = rng.uniform(60, 190) * rng.uniform(0.7, 1.2, 3)
    image, draw = create_canvas(rng, shape, np.full(3, rng.choice([10, 40, 70, 230])))
    draw.circle(tuple(center), radius, jitter_color(rng, agar))
    for ring in rng.uniform(0.9, 1.03, rng.integers(1, 6)):
        draw.circle(
            tuple(center), ring * radius, None, jitter_color(rng, agar + rng.normal(20, 50)), int(rng.integers(1, 7))
        )
    polarity, size = rng.choice([1, 1, -1]), sample_log_uniform(rng, 2.5, 9)
    palette = agar + polarity * rng.uniform(30, 90) + rng.normal(0, 20, (rng.integers(1, 4), 3))
    for _ in range(int(sample_log_uniform(rng, 50, 900))):
        angle, distance = rng.uniform(0, 2 * np.pi), 0.88 * radius * np.sqrt(rng.random())
        position = center + distance * np.array([np.cos(angle), np.sin(angle)])
        draw.circle(tuple(position), size * rng.uniform(0.6, 1.3), jitter_color(rng, rng.choice(palette)))
    stains = rng.uniform(0, 6) * generate_smooth_noise(rng, shape, sample_log_uniform(rng, 8, 80))[..., None]
    return apply_illumination(rng, np.asarray(image) + stains, 50, 5)


def generate_text_page(rng: np.random.Generator) -> np.ndarray:
    """Generate lines of text in one or several colors, on plain or ruled paper."""
    shape = sample_shape(rng, 200, 1000)[:: rng.choice([1, -1])]
    paper = rng.uniform(170, 255) * rng.uniform([0.97, 0.95, 0.8], 1)
    image, draw = create_canvas(rng, shape, paper)
    size = sample_log_uniform(rng, max(10, min(shape) / 60), min(shape) / 8)
    draw_grid_lines(rng, draw, shape, paper)
    inks = rng.uniform(0, rng.choice([50, 170]), (rng.choice([1, 4]), 3))
    margin, font = min(shape) * rng.uniform(0.02, 0.15), ImageFont.load_default(size)
    for top in np.arange(margin, shape[0] - margin - size, size * rng.uniform(1.2, 2.2)):
        count = max(int(shape[1] / size / 3 * rng.uniform(0.6, 1)), 2)
        draw.text(
            (margin, top),
            generate_words(rng, count),
            jitter_color(rng, rng.choice(inks)),
            font,
            stroke_width=int(size // 45),
        )
    return apply_illumination(rng, np.asarray(image), 90, 5)


def generate_note(rng: np.random.Generator) -> np.ndarray:
    """Generate a few scattered words with various stroke widths and colors."""
    shape = sample_shape(rng, 350, 800)
    paper = rng.uniform(180, 255) * rng.uniform([0.97, 0.95, 0.75], 1)
    image, draw = create_canvas(rng, shape, paper)
    draw_grid_lines(rng, draw, shape, paper)
    line_count = rng.integers(3, 8)
    for top in shape[0] * (np.arange(line_count) + 0.2) / line_count:
        size = shape[0] / line_count * rng.uniform(0.25, 0.65)
        position = (shape[1] * rng.uniform(0.03, 0.3), top)
        ink = jitter_color(rng, rng.uniform(0, rng.choice([70, 190]), 3))
        font, stroke_width = ImageFont.load_default(size), int(size * rng.choice([0, 0, 0.05]))
        draw.text(position, generate_words(rng, int(rng.integers(2, 4))), ink, font, stroke_width=stroke_width)
    return apply_illumination(
        rng, np.asarray(image.rotate(rng.normal(0, 3), fillcolor=jitter_color(rng, paper))), 50, 5
    )


def generate_organoid(rng: np.random.Generator) -> np.ndarray:
    """Generate small fluorescent cells that fill or line one dim body, such as an organoid, gland or embryo."""
    shape, width = sample_shape(rng, 300, 600), sample_log_uniform(rng, 6, 16)
    body = gaussian_filter(generate_blob_mask(rng, shape, shape[0] * rng.uniform(0.22, 0.4)).astype(float), width)
    max_body_value = rng.choice([0.97, 1])
    positions = np.mgrid[0 : shape[0] : 1.2 * width, 0 : shape[1] : 1.2 * width].reshape(2, -1).T
    image = Image.new("F", shape[::-1])
    for y, x in positions:
        if 0.5 < body[int(y), int(x)] <= max_body_value + 0.001:
            center = rng.normal((x, y), width / 8)
            ImageDraw.Draw(image).circle(tuple(center), width * rng.uniform(0.35, 0.5), rng.uniform(0.6, 1))
    glow = rng.uniform(0.1, 0.8) * body * (1 + 0.15 * generate_smooth_noise(rng, shape, width))
    light = rng.uniform(60, 160) * (gaussian_filter(np.asarray(image), 1) + glow)
    return apply_illumination(rng, rng.uniform(0, 15) + light[..., None], 0, 4)


def generate_tissue(rng: np.random.Generator) -> np.ndarray:
    """Generate dense dark nuclei on a stained, fibrous background with pale gaps."""
    shape, width = sample_shape(rng, 220, 420), sample_log_uniform(rng, 8, 45)
    image = Image.new("F", shape[::-1])
    for _ in range(int(sample_log_uniform(rng, 0.12, 0.7) * shape[0] * shape[1] / width**2)):
        position, radii = rng.uniform(0, shape[::-1]), width * rng.uniform(0.25, 0.65, 2)
        ImageDraw.Draw(image).ellipse([*(position - radii), *(position + radii)], rng.uniform(0.6, 1.2))
    nuclei = gaussian_filter(np.asarray(image), 0.8) * (1 + rng.uniform(0, 0.25) * generate_smooth_noise(rng, shape, 1))
    fibers = sum(rng.uniform(0.05, 0.35) * generate_smooth_noise(rng, shape, sigma) for sigma in (1, width / 5, width))
    nuclear_stain, background_stain = rng.uniform([0.6, 0.8, 0.3], [1.3, 1.5, 0.8]), rng.uniform(0.05, [0.3, 0.7, 0.4])
    density = nuclei[..., None] * nuclear_stain + np.maximum(1 + fibers, 0)[..., None] * background_stain
    if rng.random() < 0.4:  # blood or muscle, which absorbs much of the background stain
        density += (generate_smooth_noise(rng, shape, shape[0] / 8) > 1)[..., None] * rng.uniform(
            [0, 0.5, 0.2], [0.1, 1.8, 0.9]
        )
    return apply_illumination(rng, 245 * np.exp(-density), 20, 6)


def generate_object_grid(rng: np.random.Generator) -> np.ndarray:
    """Generate disks on a regular grid, such as wells, spots or coins."""
    shape = sample_shape(rng, 250, 700)
    pitch = sample_log_uniform(rng, 12, shape[0] / 3.5)
    background, offsets = sample_object_colors(rng, 3, shape[0] * shape[1] // int(pitch) ** 2 + 200)
    image, draw = create_canvas(rng, shape, background)
    radius, jitter = max(pitch * rng.uniform(0.12, 0.44), 2.5), rng.choice([0, 0.04, 0.1])
    positions = np.mgrid[pitch / 2 : shape[1] : pitch, pitch / 2 : shape[0] : pitch].reshape(2, -1).T
    for position, offset in zip(positions, offsets, strict=False):
        center = position + rng.normal(0, jitter * pitch, 2)
        draw.circle(tuple(center), radius * (1 + rng.normal(0, jitter)), jitter_color(rng, background + offset))
    clean = np.asarray(image)
    texture = rng.choice([0, 0.15, 0.3]) * generate_smooth_noise(rng, shape, rng.uniform(0.7, 2.5))[..., None]
    return apply_illumination(
        rng, clean + (clean - background) * texture, 0.8 * np.median(abs(offsets)), 0.12 * np.median(abs(offsets))
    )


def generate_star_field(rng: np.random.Generator) -> np.ndarray:
    """Generate stars or small cells of unequal intensity, on a diffuse and uneven background."""
    shape, width = sample_shape(rng, 350, 800), sample_log_uniform(rng, 4, 22)
    labels, coverage = generate_ellipses(rng, shape, width * 1.5)
    strengths = np.exp(rng.normal(0, rng.uniform(0.2, 0.9), labels.max() + 1))
    strengths *= rng.random(len(strengths)) < max(rng.random(), 25 / len(strengths))
    objects = gaussian_filter(coverage * strengths[labels], width / 8)
    clouds = rng.uniform(0, 0.7) * generate_smooth_noise(rng, shape, shape[0] * rng.uniform(0.04, 0.15)).clip(0)
    light = rng.uniform(40, 120) * (objects + clouds)[..., None] * rng.uniform(0.6, 1, rng.choice([1, 1, 3]))
    return apply_illumination(rng, rng.uniform(3, 30) + light, 5, 4)


def generate_sparse_well(rng: np.random.Generator) -> np.ndarray:
    """Generate one to eight small cells on a noisy background, as in fluorescence or bright field."""
    shape = sample_shape(rng, 250, 900)
    image = Image.new("L", shape[::-1])
    radius = sample_log_uniform(rng, 3, 0.03 * shape[0])
    for center in rng.uniform(0, shape[::-1], (rng.integers(1, 9), 2)):
        radii = radius * rng.uniform(0.7, 1.3, 2)
        ImageDraw.Draw(image).ellipse([*(center - radii), *(center + radii)], int(rng.integers(120, 256)))
    is_dark_field = rng.random() < 0.7
    background = sample_log_uniform(rng, 4, 70) if is_dark_field else rng.uniform(130, 230)
    contrast = rng.uniform(0.25, 1) * (255 - background if is_dark_field else -background)
    clean = background + contrast / 255 * np.atleast_3d(image)
    clean += generate_shading(rng, shape, 1, background * rng.choice([0, 0.1, 0.4]))
    return simulate_camera(rng, clean, rng.uniform(0.7, 2), abs(contrast) * sample_log_uniform(rng, 0.005, 0.12))


def generate_spheres(rng: np.random.Generator) -> np.ndarray:
    """Generate a few large, shaded spheres that touch or occlude each other, as in an electron micrograph."""
    shape = sample_shape(rng, 200, 400)
    y, x = np.indices(shape, np.float32)
    background = rng.uniform(10, 80)
    clean = background + rng.uniform(0, 6) * generate_smooth_noise(rng, shape, sample_log_uniform(rng, 2, 15))
    radius, size_spread = shape[0] * rng.uniform(0.05, 0.16), rng.uniform(0, 0.35)
    brightness, min_spacing = rng.uniform(110, 200), rng.uniform(0.7, 1.1)
    edge_gain, light = rng.uniform(-0.5, 0.5), rng.normal(0, 0.15, 2)
    count, margin = rng.integers(6, 30), rng.choice([0, 1.5]) * radius
    placed = np.empty((0, 3))
    for center in rng.uniform(margin, np.array(shape) - margin, (200, 2)):
        sphere_radius = radius * np.exp(rng.normal(0, size_spread))
        distances = np.linalg.norm(placed[:, :2] - center, axis=1)
        if len(placed) < count and np.all(distances > min_spacing * (placed[:, 2] + sphere_radius)):
            placed = np.vstack([placed, [*center, sphere_radius]])
            inside = np.hypot(y - center[0], x - center[1]) < sphere_radius
            offsets = (np.stack([y[inside], x[inside]], 1) - center) / sphere_radius
            shading = 1 + edge_gain * (offsets**2).sum(1) ** 2 + offsets @ light
            clean[inside] = brightness * rng.uniform(0.9, 1.1) * shading
    return simulate_camera(rng, clean[..., None], rng.uniform(0.5, 1.2), rng.uniform(1, 10))


def generate_mosaic(rng: np.random.Generator) -> np.ndarray:
    """Generate many Voronoi cells of unrelated colors, as in a map."""
    shape = sample_shape(rng, 200, 420)
    labels = generate_voronoi_labels(rng, shape, sample_log_uniform(rng, 7, shape[0] / 7))
    clean = (128 + rng.uniform(-1, 1, (labels.max() + 1, 3)) * rng.uniform(30, 128))[labels]
    return apply_illumination(rng, clean, 15, 8)


def generate_coarse_mosaic(rng: np.random.Generator) -> np.ndarray:
    """Generate up to a dozen uniform Voronoi cells that fill the image."""
    shape = sample_shape(rng, 100, 300)
    labels = generate_voronoi_labels(rng, shape, shape[0] / rng.uniform(1.5, 2.6))
    return apply_illumination(rng, rng.uniform(20, 235, (labels.max() + 1, 3))[labels], 15, 8)


def generate_elevation_image(rng: np.random.Generator) -> np.ndarray:
    """Generate one or four bands of elevation with branching valleys."""
    shape = sample_shape(rng, 90, 450)
    bands = np.dstack([generate_elevation(rng, shape) for _ in range(rng.choice([1, 1, 4]))])
    return simulate_camera(rng, 255 * bands, 0, 0)


def generate_elevation(rng: np.random.Generator, shape: tuple) -> np.ndarray:
    """Return an elevation map (H, W) in [0, 1], whose roughness varies spatially."""
    max_sigma, decay = shape[0] * rng.uniform(0.06, 0.2), rng.uniform(1.7, 2.6)
    ridges = sum(
        abs(generate_smooth_noise(rng, shape, max(max_sigma / 2**octave, 0.6))) / decay**octave for octave in range(6)
    )
    elevation = np.tanh(ridges / rng.uniform(1, 4)) * 3 + generate_shading(rng, shape, 1, rng.uniform(0, 6))[..., 0]
    return (elevation - elevation.min()) / np.ptp(elevation)


def generate_blob_mask(rng: np.random.Generator, shape: tuple, radius: float) -> np.ndarray:
    """Return the bool mask (H, W) of a smooth or irregular blob near the image center."""
    y, x = np.indices(shape) - (np.array(shape) * rng.uniform(0.3, 0.7, 2))[:, None, None]
    stretch = sample_log_uniform(rng, 0.6, 1.7)
    distance = np.linalg.norm([y * stretch, x / stretch], rng.choice([2, 2, 8]), axis=0) / radius
    roughness = rng.choice([0, 0.15, 0.3]) * (
        generate_smooth_noise(rng, shape, radius / 4) + 0.3 * generate_smooth_noise(rng, shape, radius / 16)
    )
    return distance + roughness < 1


def generate_isolated_subject(rng: np.random.Generator, texture: np.ndarray) -> np.ndarray:
    """Generate one or two blobs that are filled from the image `texture`, on a uniform background."""
    shape = texture.shape[:2]
    radius = min(shape) * (rng.uniform(0.2, 0.42) if rng.random() < 0.7 else sample_log_uniform(rng, 0.05, 0.2))
    inside = np.any([generate_blob_mask(rng, shape, radius) for _ in range(rng.choice([1, 1, 2]))], axis=0)
    background = (
        np.full(3, rng.uniform(235, 255))
        if rng.random() < 0.5
        else sample_contrasting_color(rng, texture[inside].mean(0), 40)
    )
    return apply_illumination(rng, np.where(inside[..., None], texture, background), 25, 3)


def generate_simple_shape(rng: np.random.Generator) -> np.ndarray:
    """Generate one large flat blob, or a linear or radial gradient, in gray at any brightness."""
    shape = sample_shape(rng, 100, 260)
    start, end = rng.uniform(0, 255, 2) * rng.choice([0.3, 1])
    if rng.random() < 0.6:
        profile = generate_blob_mask(rng, shape, min(shape) * rng.uniform(0.15, 0.4))
    else:
        offsets = np.indices(shape).T - rng.uniform(0.3, 0.7, 2) * shape
        distances = np.linalg.norm(offsets, axis=2).T if rng.random() < 0.6 else np.indices(shape)[1]
        profile = distances / distances.max()
    noise = abs(end - start) * rng.choice([0, 0.02, 0.06])
    return simulate_camera(rng, (start + (end - start) * profile)[..., None], 0, noise)


def generate_logo(rng: np.random.Generator) -> np.ndarray:
    """Generate one or two uniform shapes, with up to two words on them."""
    shape = sample_shape(rng, 150, 600)
    background = np.full(3, 255.0) if rng.random() < 0.6 else rng.uniform(0, 255, 3)
    clean = np.full((*shape, 3), background, np.uint8)
    for _ in range(rng.integers(1, 3)):
        clean[generate_blob_mask(rng, shape, shape[0] * rng.uniform(0.15, 0.45))] = sample_contrasting_color(
            rng, background, 60
        )
    image, size = Image.fromarray(clean), shape[0] * rng.uniform(0.08, 0.18)
    for line in range(rng.integers(3)):
        position = (shape[1] / 2, shape[0] * 0.4 + 1.3 * size * line)
        ink = jitter_color(rng, rng.uniform(0, 255, 3))
        ImageDraw.Draw(image).text(position, generate_words(rng, 1), ink, ImageFont.load_default(size), "mm")
    return apply_illumination(rng, np.asarray(image), 0, 2)


def generate_emblem(rng: np.random.Generator) -> np.ndarray:
    """Generate a disc or a regular polygon that contains a few flat shapes, often above a caption."""
    height, width = sample_shape(rng, 150, 400)
    background = rng.uniform(225, 255, 3) if rng.random() < 0.7 else rng.uniform(0, 255, 3)
    fill = sample_contrasting_color(rng, background, 60)
    image = Image.fromarray(np.full((height, width, 3), background, np.uint8))
    draw = ImageDraw.Draw(image)
    radius = min(height, width) * rng.uniform(0.2, 0.35)
    center = np.array([width * rng.uniform(0.4, 0.6), height * rng.uniform(0.35, 0.45)])
    side_count = int(rng.choice([4, 5, 6, 60, 60]))  # 60 sides approximate a disc
    draw.regular_polygon((*center, radius), side_count, fill=jitter_color(rng, fill))
    for _ in range(rng.integers(5)):
        circle = (*(center + radius * rng.uniform(-0.4, 0.4, 2)), radius * rng.uniform(0.2, 0.5))
        color = jitter_color(rng, background if rng.random() < 0.3 else rng.uniform(0, 255, 3))
        draw.regular_polygon(circle, int(rng.choice([3, 3, 4, 60])), rng.uniform(0, 360), color)
    if rng.random() < 0.75:
        font = ImageFont.load_default(radius * rng.uniform(0.3, 0.65))
        position = (center[0], center[1] + 1.5 * radius)
        draw.text(position, generate_words(rng, 1), jitter_color(rng, fill), font, "mm", stroke_width=rng.integers(2))
    return simulate_camera(rng, np.asarray(image, np.float32), rng.choice([0, 0.5]), rng.choice([0, 0, 2]))


def generate_single_disc(rng: np.random.Generator) -> np.ndarray:
    """Generate one large uniform disc on a uniform background, with or without noise."""
    shape = sample_shape(rng, 100, 320)
    background = rng.uniform(0, 255, rng.choice([1, 1, 3]))
    foreground = (background + rng.uniform(60, 195, background.shape)) % 255
    y, x = np.indices(shape)
    row, column = rng.uniform(0.3, 0.7, 2) * shape
    inside = np.hypot(y - row, x - column) < min(shape) * rng.uniform(0.15, 0.35)
    clean = np.where(inside[..., None], foreground, background)
    return simulate_camera(rng, clean, rng.choice([0, 0, 1]), rng.choice([0, 3, 6, 12]))


def generate_gradient(rng: np.random.Generator) -> np.ndarray:
    """Generate a linear gradient along the rows, usually without noise, so that quantization leaves regular steps."""
    height, width = sample_shape(rng, 100, 320)
    slope = min(rng.choice([1 / rng.integers(1, 7), rng.uniform(0.1, 1.5)]), 255 / width)  # in levels per pixel
    profile = rng.choice([0, rng.random()]) * (255 - slope * width) + slope * np.arange(width)
    return simulate_camera(rng, np.tile(profile, (height, 1))[..., None], 0, rng.choice([0, 0, 0, 4, 10]))


def generate_icon(rng: np.random.Generator) -> np.ndarray:
    """Generate a tiny image of one small rectangle on a uniform background, without noise."""
    shape = rng.integers(24, 64, 2)
    background = rng.integers(256, size=rng.choice([1, 1, 3]))
    pixels = np.full((*shape, len(background)), background, np.uint8)
    height, width = rng.integers(2, 10, 2)
    top, left = rng.integers(2, shape - (height, width))
    pixels[top : top + height, left : left + width] = (background + rng.integers(60, 196)) % 256
    return pixels


def generate_hairline(rng: np.random.Generator) -> np.ndarray:
    """Generate a large, noisy image that one thin line crosses. A thumbnail barely resolves the line."""
    height = int(rng.integers(500, 1200))
    y, x = np.ogrid[:height, : int(height * rng.uniform(1, 1.8))]
    angle = rng.choice([0, rng.uniform(0, np.pi)])
    offset = rng.choice([0, rng.uniform(-0.3, 0.3)]) * height
    distances = abs((y - y.mean()) * np.cos(angle) + (x - x.mean()) * np.sin(angle) - offset)
    background = rng.uniform(20, 235)
    clean = np.where(distances < rng.uniform(1, 2.5), (background + rng.uniform(80, 175)) % 255, background)
    return simulate_camera(rng, clean[..., None], 0, rng.uniform(2, 12))


def generate_sphere_cluster(rng: np.random.Generator) -> np.ndarray:
    """Generate one aggregate of large spheres of similar size, each of which touches an earlier one."""
    shape = sample_shape(rng, 200, 480)
    y, x = np.indices(shape, np.float32)
    radius, spacing = min(shape) * rng.uniform(0.07, 0.14), rng.uniform(1.6, 2.05)
    count = rng.integers(6, 16)
    centers = np.array([shape]) / 2
    for angle in rng.uniform(0, 2 * np.pi, 200):
        center = rng.choice(centers) + spacing * radius * np.array([np.sin(angle), np.cos(angle)])
        is_inside = np.all((center > radius) & (center < np.array(shape) - radius))
        if len(centers) < count and is_inside and np.linalg.norm(centers - center, axis=1).min() > 1.55 * radius:
            centers = np.vstack([centers, center])
    heights = np.max([1 - ((y - row) ** 2 + (x - column) ** 2) / radius**2 for row, column in centers], 0)
    spheres = rng.uniform(110, 180) + rng.uniform(-40, 70) * heights
    clean = np.where(heights > 0, spheres, rng.uniform(10, 70))
    return simulate_camera(rng, clean[..., None], rng.choice([0, 0.6, 1.2]), rng.uniform(1, 10))


def generate_rectangles(rng: np.random.Generator) -> np.ndarray:
    """Generate quadrants or stripes that fill the image, or a small part of a uniform background."""
    shape = sample_shape(rng, 40, 400)
    rows, columns = rng.permutation([[2, 2], [2, 2], [1, 2], [1, 3], [1, 4], [2, 3]])[0]
    fraction = rng.choice([1, sample_log_uniform(rng, 0.08, 0.6)])
    height, width = (np.array(shape) * fraction).astype(int)
    y, x = np.indices((height, width))
    top, left = rng.integers(0, [shape[0] - height + 1, shape[1] - width + 1])
    labels = np.zeros(shape, int)
    labels[top : top + height, left : left + width] = 1 + y * rows // height * columns + x * columns // width
    return apply_illumination(
        rng, rng.uniform(0, 255, (labels.max() + 1, 3))[labels], 0, sample_log_uniform(rng, 0.5, 20)
    )


def generate_lines(rng: np.random.Generator) -> np.ndarray:
    """Generate one or two lines that cross a uniform background, such as a wire, a crack or a horizon."""
    shape = sample_shape(rng, 200, 900)
    y, x = np.indices(shape) - np.reshape(shape, (2, 1, 1)) / 2
    background = rng.uniform(30, 225, rng.choice([1, 3]))
    clean = np.full((*shape, len(background)), background)
    for _ in range(rng.choice([1, 1, 2])):
        angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
        offsets = x * np.cos(angle) + y * np.sin(angle) - rng.normal(0, 0.1) * min(shape)
        clean[abs(offsets) < rng.uniform(0.8, 4)] = sample_contrasting_color(rng, background, 50)
    return simulate_camera(rng, clean, rng.choice([0, 0.7]), rng.choice([0, 2, 8]))
