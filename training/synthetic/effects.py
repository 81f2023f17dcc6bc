"""Illumination, texture and camera artifacts, for synthetic images and for the augmentation of real ones."""

import io

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter, zoom

LabeledImage = tuple[np.ndarray, np.ndarray]  # an image (H, W, C) and its ground truth (H, W)


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def generate_smooth_noise(rng: np.random.Generator, shape: tuple, sigma: float) -> np.ndarray:
    """Return Gaussian-filtered noise of shape (H, W), with mean 0 and standard deviation 1."""
    step = max(int(sigma / 2), 1)
    coarse = gaussian_filter(rng.normal(size=(shape[0] // step + 2, shape[1] // step + 2)), sigma / step)
    field = (zoom(coarse, step, order=1) if step > 1 else coarse)[: shape[0], : shape[1]]
    return (field - field.mean()) / field.std()


def generate_shading(rng: np.random.Generator, shape: tuple, band_count: int, intensity_range: float) -> np.ndarray:
    """Return a linear or radial gradient (H, W, C) that is centered on 0 and spans up to `intensity_range`."""
    y, x = np.indices(shape) / max(shape)
    angle = rng.uniform(0, 2 * np.pi)
    ramp = x * np.cos(angle) + y * np.sin(angle) if rng.random() < 0.6 else np.hypot(x - 0.45, y - 0.4) ** 2
    band_gains = rng.uniform(-1, 1, band_count) if rng.random() < 0.4 else np.ones(band_count)
    return ((ramp - ramp.min()) / np.ptp(ramp) - 0.5)[..., None] * intensity_range * band_gains


def sample_contrasting_color(rng: np.random.Generator, background: np.ndarray, min_contrast: float) -> np.ndarray:
    """Sample a color whose RMS difference from `background` exceeds `min_contrast`."""
    while True:
        color = rng.uniform(10, 245, len(background))
        if np.sqrt(np.mean((color - background) ** 2)) > min_contrast:
            return color


def simulate_camera(rng: np.random.Generator, clean: np.ndarray, blur: float, noise: float) -> np.ndarray:
    """Blur `clean`, add Gaussian noise and quantize to uint8. A fifth of gray and RGB images get JPEG artifacts."""
    blurred = gaussian_filter(clean.astype(float), (blur, blur, 0))
    pixels = np.clip(blurred + rng.normal(0, noise, clean.shape), 0, 255).round().astype(np.uint8)
    if rng.random() < 0.2 and pixels.shape[2] in (1, 3):
        Image.fromarray(pixels.squeeze()).save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(75, 96)))
        pixels = np.atleast_3d(np.array(Image.open(file)))
    return pixels


def resize_with_labels(
    pixels: np.ndarray, annotations: list[np.ndarray], ratio: float
) -> tuple[np.ndarray, list[np.ndarray]]:
    size = round(pixels.shape[1] * ratio), round(pixels.shape[0] * ratio)
    image = Image.fromarray(pixels.squeeze()).resize(size, Image.Resampling.LANCZOS)
    labels = [
        Image.fromarray(annotation.astype(np.int32)).resize(size, Image.Resampling.NEAREST)
        for annotation in annotations
    ]
    return np.atleast_3d(np.array(image)), [np.array(label_image) for label_image in labels]
