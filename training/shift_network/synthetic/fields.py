"""Random numbers, textures and filters that the generator shares.

The numeric ranges throughout this package are sampling distributions. They were set by viewing the output.
"""

import cv2
import numpy as np
from numpy.random import Generator

SIZE = 288
ROWS, COLUMNS = np.mgrid[:SIZE, :SIZE].astype(np.float32)


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_sign(rng: Generator) -> float:
    return 1.0 if rng.random() < 0.5 else -1.0


def sample_color(rng: Generator, low: float = 0.05, high: float = 0.95, chroma: float = 0.15) -> np.ndarray:
    return np.clip(rng.uniform(low, high) + rng.normal(0, chroma, 3), 0.02, 1).astype(np.float32)


def blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a Gaussian filter, at reduced resolution if `sigma` is large."""
    image = image.astype(np.float32, copy=False)
    if sigma < 5:
        return cv2.GaussianBlur(image, (0, 0), max(sigma, 0.1))
    reduced = cv2.resize(image, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(reduced, (0, 0), sigma / 4), image.shape[1::-1])


def generate_noise(rng: Generator, wavelength: float) -> np.ndarray:
    """Return smooth noise of about unit variance, with features of `wavelength` pixels."""
    if wavelength <= 1:
        return rng.standard_normal((SIZE, SIZE), np.float32)
    if wavelength < 4:
        noise = blur_image(generate_noise(rng, 1), wavelength / 2.5)
        return noise / noise[::4, ::4].std()
    side = int(SIZE / wavelength) + 2
    return cv2.resize(rng.standard_normal((side, side), np.float32), (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)


def generate_fractal(rng: Generator, wavelength: float) -> np.ndarray:
    """Return three octaves of noise, of which the coarsest has features of `wavelength` pixels."""
    decay = rng.uniform(0.35, 0.9)
    return 0.8 * sum(decay**octave * generate_noise(rng, wavelength / 2.3**octave) for octave in range(3))


def warp_image(rng: Generator, image: np.ndarray, wavelength: float, amplitude: float) -> np.ndarray:
    """Displace pixels by smooth noise, with nearest-neighbor sampling so that labels stay valid."""
    columns = COLUMNS + amplitude * generate_noise(rng, wavelength)
    rows = ROWS + amplitude * generate_noise(rng, wavelength)
    return cv2.remap(image, columns, rows, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)


def generate_fibers(rng: Generator, width: float, waviness: float = 8) -> np.ndarray:
    """Return noise that is elongated in one random direction."""
    side = int(1.5 * SIZE / width) + 2
    noise = rng.standard_normal((side, side), np.float32)
    angle, elongation = rng.uniform(0, np.pi), sample_log_uniform(rng, 3, 20)
    columns = COLUMNS - SIZE / 2 + waviness * generate_noise(rng, 60)
    rows = ROWS - SIZE / 2 + waviness * generate_noise(rng, 60)
    cosine, sine = float(np.cos(angle)) / width, float(np.sin(angle)) / width
    along = (cosine * columns + sine * rows) / elongation + side / 2
    across = cosine * rows - sine * columns + side / 2
    return 1.4 * cv2.remap(noise, along, across, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def generate_spots(rng: Generator, density: float, sigma: float) -> np.ndarray:
    """Return Gaussian spots of about unit height, with `density` spots per pixel."""
    impulses = np.zeros((SIZE, SIZE), np.float32)
    count = rng.poisson(density * SIZE**2)
    impulses.flat[rng.integers(0, SIZE**2, count)] = rng.uniform(0.3, 1.3, count)
    return blur_image(impulses, sigma) * (2 * np.pi * sigma**2)


def generate_texture(rng: Generator, wavelength: float) -> np.ndarray:
    """Return a texture of a random type, with about unit variance."""
    choice = rng.random()
    if choice < 0.5:
        return generate_fractal(rng, wavelength)
    if choice < 0.7:
        return generate_fibers(rng, max(1, wavelength / 3), rng.uniform(0, 10))
    if choice < 0.85:
        return 1.2 - 1.8 * np.abs(generate_fractal(rng, wavelength))
    return 2 * sample_sign(rng) * generate_spots(rng, 0.15 / max(wavelength, 2) ** 2, rng.uniform(0.6, 1.3))


def compute_gradient(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the derivatives along the rows and the columns."""
    return cv2.Sobel(image, cv2.CV_32F, 0, 1, scale=1 / 8), cv2.Sobel(image, cv2.CV_32F, 1, 0, scale=1 / 8)


def apply_sigmoid(values: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(values / 2)


def blend_images(background: np.ndarray, foreground: np.ndarray | float, alpha: np.ndarray) -> np.ndarray:
    """Composite `foreground` over the RGB image `background`, with the 2-D opacity `alpha`."""
    return background + alpha[..., None] * (foreground - background)
