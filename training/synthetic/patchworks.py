"""Images for the aerial scene: patchworks of any band count and patch size, land cover and terrain."""

import numpy as np
from scipy.ndimage import gaussian_filter, label
from scipy.spatial import KDTree

from training.synthetic.effects import LabeledImage, generate_smooth_noise, sample_log_uniform, simulate_camera

_ROOF_PERIOD = 97  # the pattern of roof intensities repeats after this many roofs


def generate_patchwork(seed: int) -> LabeledImage:
    """Return a random image and its ground truth, whose labels start at 1."""
    if seed % 3 == 1:
        return generate_land_cover(seed)
    rng = np.random.default_rng([seed, 2])
    width = sample_log_uniform(rng, 9, 130)
    shape = tuple((np.clip(9 * width, 130, 420) * rng.uniform(0.9, 1.1, 2)).astype(int))
    if seed % 12 == 0:
        return generate_terrain(rng, shape, width)
    band_count = rng.choice([1, 3, 3, 3, 4, 8, 20])
    labels = generate_voronoi_labels(rng, shape, width) if seed % 25 else np.ones(shape, int)
    count = labels.max() + 1
    materials = rng.normal(size=(6, band_count)) * np.array([[0.3], [0.7], [0.5], [0.3], [0.3], [0.2]])
    materials[0] += 1
    spread = sample_log_uniform(rng, 8, 45)
    mixtures = rng.normal(size=(count, 6))
    if rng.random() < 0.35:  # only a few crop types, so that neighbors often have similar colors
        mixtures = mixtures[rng.integers(min(count, 6), size=count)] + 0.25 * rng.normal(size=(count, 6))
    clean = 128 + spread * (mixtures @ materials).clip(-3.5, 3.5)[labels]
    is_flat = rng.random() < 0.25
    if not is_flat:
        clean += spread * rng.uniform(0, 0.12) * generate_smooth_noise(rng, shape, width / 4)[..., None] * materials[0]
        for _ in range(rng.integers(4)):
            is_rough = (rng.random(count) < 0.2)[labels]
            clean += spread * (generate_texture(rng, shape, width) * is_rough)[..., None] * materials[0]
    noise = 0 if is_flat and rng.random() < 0.6 else spread * sample_log_uniform(rng, 0.02, 0.35)
    blur = 0 if is_flat else rng.choice([0, 0.6, 1])
    return simulate_camera(rng, clean, blur, noise), labels


def generate_voronoi_labels(rng: np.random.Generator, shape: tuple, width: float) -> np.ndarray:
    """Return Voronoi cells of about `width` pixels. Some images have warped boundaries or a few very large cells."""
    count = max(int(shape[0] * shape[1] / width**2), 3)
    positions = np.moveaxis(np.indices(shape), 0, 2).astype(float)
    if rng.random() < 0.5:
        positions += 0.08 * width * np.dstack([generate_smooth_noise(rng, shape, width / 5) for _ in range(2)])
    seeds = rng.uniform(0, shape, (count, 2))
    if rng.random() < 0.4:
        seeds = seeds[np.hypot(*(seeds - seeds[0]).T) > min(shape) * rng.uniform(0.2, 0.5)]
    nearest_seeds = KDTree(np.vstack([seeds, rng.uniform(0, shape, (2, 2))])).query(
        positions, p=rng.choice([2, 2, np.inf])
    )[1]
    return nearest_seeds + 1


def generate_texture(rng: np.random.Generator, shape: tuple, width: float) -> np.ndarray:
    """Return a texture (H, W) of tree crowns, roofs or furrows."""
    texture_scale = sample_log_uniform(rng, 0.5, max(width / 30, 0.7))
    texture_type = rng.choice(["wood", "town", "furrows"], p=[0.45, 0.4, 0.15])
    if texture_type == "wood":
        return generate_smooth_noise(rng, shape, texture_scale) * rng.uniform(0.2, 0.7)
    y, x = np.indices(shape)
    angle = rng.uniform(0, np.pi)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    if texture_type == "furrows":
        return np.sin(along / (1.5 * texture_scale)) * rng.uniform(0.1, 0.4)
    roofs = rng.exponential(size=(_ROOF_PERIOD, _ROOF_PERIOD)) - 1
    rows = (along // (3 * texture_scale)).astype(int) % _ROOF_PERIOD
    columns = (across // (4 * texture_scale)).astype(int) % _ROOF_PERIOD
    return roofs[rows, columns] * rng.uniform(0.4, 1)


def generate_land_cover(seed: int) -> LabeledImage:
    """Generate woodland, towns and water at low resolution: speckled, irregular and intermixed."""
    rng = np.random.default_rng([seed, 3])
    shape = tuple(rng.integers(280, 380, 2))
    class_count = rng.integers(2, 5)
    band_count = rng.choice([1, 3, 4, 6, 6])

    def generate_fractal_noise(*sigmas: float) -> np.ndarray:
        octaves = [generate_smooth_noise(rng, shape, sigma) * 0.65**octave for octave, sigma in enumerate(sigmas)]
        return np.sum(octaves, axis=0)

    class_scores = np.array(
        [
            generate_fractal_noise(sample_log_uniform(rng, 20, 60)) + 0.25 * generate_fractal_noise(8, 3)
            for _ in range(class_count)
        ]
    )
    score_noise = np.array([generate_fractal_noise(1, 2.5) for _ in range(class_count)]) * rng.uniform(0.2, 0.6)
    classes = (class_scores + score_noise).argmax(0)
    axes = rng.normal(size=(3, band_count)) * np.array([[0.4], [0.6], [0.3]])
    axes[0] += 1
    texture = (
        np.dstack([generate_fractal_noise(0.6, 1.5, 4, 9) for _ in axes])
        * rng.uniform(0.25, 0.7, class_count)[classes][..., None]
    )
    mixtures = rng.normal(size=(class_count, 3))[classes] + texture
    zones = class_scores.argmax(0)
    if rng.random() < 0.4:  # a sea, whose contrast far exceeds that of the other classes
        is_sea = generate_smooth_noise(rng, shape, 70) > 0.9
        mixtures[is_sea] = rng.choice([-3, 3], 3) + 0.1 * texture[is_sea]
        zones[is_sea] = class_count
    return simulate_camera(rng, 128 + 14 * mixtures @ axes, 0.5, 1), label_zone_components(zones)


def label_zone_components(zones: np.ndarray) -> np.ndarray:
    labels = np.zeros(zones.shape, int)
    for zone in np.unique(zones):
        components = label(zones == zone)[0]
        labels += (components + labels.max()) * (components > 0)
    return labels


def generate_terrain(rng: np.random.Generator, shape: tuple, width: float) -> LabeledImage:
    """Generate an elevation map whose ground truth is its elevation zones."""
    elevation = sum(generate_smooth_noise(rng, shape, max(width, 30) / 2**octave) / 2.2**octave for octave in range(5))
    smooth = gaussian_filter(elevation, 1.5)
    zones = np.digitize(smooth, np.arange(-4, 4, 0.9) + rng.random())
    return simulate_camera(rng, 128 + 35 * np.atleast_3d(elevation), 0, 0), label_zone_components(zones)
