"""Augmentations of uint8 images that preserve the scene type: changes of size, of bands and of the mask."""

import io

import numpy as np
from PIL import Image

from segtool.image.raster import Raster
from training.synthetic.effects import generate_smooth_noise, sample_log_uniform

_MAX_SIDE = 3000


def rescale_image(pixels: np.ndarray, ratio: float) -> np.ndarray:
    size = max(round(pixels.shape[1] * ratio), 1), max(round(pixels.shape[0] * ratio), 1)
    return np.dstack(
        [np.asarray(Image.fromarray(band).resize(size, Image.Resampling.BICUBIC)) for band in pixels.transpose(2, 0, 1)]
    )


def crop_randomly(rng: np.random.Generator, pixels: np.ndarray, min_fraction: float) -> np.ndarray:
    shape = np.array(pixels.shape[:2])
    height, width = (shape * rng.uniform(min_fraction, 1, 2)).astype(int)
    top, left = rng.integers(0, shape - (height, width) + 1)
    return pixels[top : top + height, left : left + width]


def tile_image(rng: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
    """Repeat `pixels` in a grid of mirror images, to simulate a wider field of view."""
    count = min(int(rng.integers(2, 7)), max(_MAX_SIDE // max(pixels.shape), 2))
    height, width = (np.array(pixels.shape[:2]) * (count - rng.uniform(0.7, 1.3, 2))).astype(int)
    return np.pad(pixels, ((0, height), (0, width), (0, 0)), "symmetric")


def compress_image(rng: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
    """Save gray or RGB `pixels` as a JPEG of random quality. Other band counts are returned unchanged."""
    if pixels.shape[2] not in (1, 3):
        return pixels
    file = io.BytesIO()
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.save(file, "JPEG", quality=int(rng.integers(50, 96)))
    return np.atleast_3d(np.array(Image.open(file)))


def stretch_contrast(pixels: np.ndarray) -> np.ndarray:
    """Map the range of `pixels` to 0-255, as segtool does with an image of more than 8 bits."""
    low, high = int(pixels.min()), int(pixels.max())
    return np.interp(np.arange(256), (low, max(high, low + 1)), (0, 255)).round().astype(np.uint8)[pixels]


def upsample_with_detail(rng: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
    """Upsample `pixels`, and usually add fine detail at the center, as a high-resolution photograph has."""
    large = rescale_image(pixels, min(sample_log_uniform(rng, 1.4, 7), _MAX_SIDE / max(pixels.shape)))
    height, width = np.minimum(pixels.shape[:2], large.shape[:2])
    top, left = (np.array(large.shape[:2]) - (height, width)) // 2
    central_window = large[top : top + height, left : left + width]
    detail = rng.choice([0, 0.2, 0.6]) * (np.roll(pixels, rng.integers(height), 0)[:height, :width] - pixels.mean())
    central_window[:] = (central_window + detail + rng.normal(0, rng.choice([0, 1, 3]), central_window.shape)).clip(
        0, 255
    )
    return large


def jitter_colors(
    rng: np.random.Generator, pixels: np.ndarray, multiband_probability: float, gray_probability: float
) -> np.ndarray:
    """Apply a random gamma and gain, after optionally mixing, averaging or permuting the bands."""
    if rng.random() < multiband_probability:
        mixing = rng.dirichlet([0.4] * pixels.shape[2], rng.choice([2, 4, 4, 6])).T
        pixels = (pixels @ mixing.astype(np.float32)).astype(np.uint8)
    elif rng.random() < gray_probability:
        pixels = pixels.mean(2, keepdims=True, dtype=np.float32).astype(np.uint8)
    elif rng.random() < 0.2:
        pixels = pixels[..., rng.permutation(pixels.shape[2])]
    gain = rng.choice([1, 1, rng.uniform(0.3, 1)])
    curve = 255 * gain * np.linspace(0, 1, 256) ** sample_log_uniform(rng, 0.75, 1.35)
    return curve.round().astype(np.uint8)[pixels]


def apply_pseudocolor(rng: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
    """Show `pixels` in one or two primaries under uneven illumination, as fluorescence is often exported."""
    gray = pixels.mean(2, dtype=np.float32)
    illumination = np.exp(rng.uniform(0, 0.6) * generate_smooth_noise(rng, gray.shape, min(gray.shape) / 6))
    signal = (gray - gray.min()) * illumination
    signal /= max(signal.max(), 1)
    second_stain = (rng.random() < 0.3) * (signal > rng.uniform(0.3, 0.7)) * signal
    bands = [signal * rng.uniform(0.4, 1), second_stain, np.zeros_like(signal)]
    return (255 * np.dstack([bands[index] for index in rng.permutation(3)])).astype(np.uint8)


def add_highlights(rng: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
    """Dim `pixels` and add a few saturated spots, which simulate bright roofs or clouds."""
    dimmed = pixels // int(rng.integers(2, 6))
    for top, left in rng.integers(0, pixels.shape[:2], (rng.integers(1, 4), 2)):
        dimmed[top : top + rng.integers(3, 12), left : left + rng.integers(3, 12)] = 255
    return dimmed


def mask_randomly(rng: np.random.Generator, pixels: np.ndarray, mask_probability: float) -> Raster:
    """Return `pixels` as a raster that, with `mask_probability`, has irregular masked areas."""
    if rng.random() >= mask_probability:
        return Raster(pixels)
    coarse = Image.fromarray(
        generate_smooth_noise(rng, (128, 128), sample_log_uniform(rng, 6, 40)) > rng.uniform(-1.5, 0.2)
    )
    valid = np.array(coarse.resize(pixels.shape[1::-1]))
    return Raster(pixels * valid[..., None], valid)
