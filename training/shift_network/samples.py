"""The stream of training samples: augmented crops of real images, and synthetic images."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from segtool.models.shift_network.inputs import estimate_normalization, normalize_bands

from .datasets import list_pairs, read_image, read_labels
from .synthetic import distractors
from .synthetic.fields import COLUMNS, ROWS, SIZE, blur_image, generate_noise, sample_log_uniform
from .synthetic.renderers import render_random_image
from .targets import compute_targets

_SYNTHETIC_FRACTION = 0.5
_SET_WEIGHT_EXPONENT = 0.55  # A set is sampled in proportion to this power of its image count.


@dataclass(frozen=True)
class TrainingImage:
    pyramid: list[np.ndarray]  # At scales 1, 1/2 and 1/4.
    labels: np.ndarray
    median_diameter: float
    foreground_points: np.ndarray


def load_training_image(image_path: Path, labels_path: Path) -> TrainingImage:
    image, labels = read_image(image_path), read_labels(labels_path)
    pyramid = [cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for scale in (1, 0.5, 0.25)]
    areas = np.bincount(labels.ravel())[1:]
    median_area = np.median(areas[areas > 0]) if areas.any() else SIZE
    points = 4 * np.argwhere(labels[::4, ::4])[:, ::-1]
    return TrainingImage(pyramid, labels, float(np.sqrt(4 * median_area / np.pi)), points)


def load_training_sets(directories: list[Path]) -> list[list[TrainingImage]]:
    """Load the `train` split of each of `directories` that has one."""
    pair_lists = [list_pairs(directory, "train") for directory in directories]
    return [[load_training_image(*pair) for pair in pairs] for pairs in pair_lists if pairs]


def _sample_coordinates(rng: Generator, source: TrainingImage, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the column and row in `source` of each pixel of a randomly transformed crop."""
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.6 else 0
    stretch = np.exp(rng.normal(0, 0.1))
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * [stretch, 1 / stretch]
    matrix = (matrix / scale).astype(np.float32)
    extent = np.array(source.labels.shape[::-1])
    center = rng.random(2) * extent
    if len(source.foreground_points) and rng.random() < 0.6:
        center = rng.choice(source.foreground_points) + rng.uniform(-0.4, 0.4, 2) * SIZE / scale
    margin = np.minimum(SIZE / 2 / scale, extent / 2)
    center = np.clip(center, margin, extent - margin).astype(np.float32) + rng.random(2, np.float32)
    columns, rows = COLUMNS - SIZE / 2, ROWS - SIZE / 2
    if rng.random() < 0.4:
        wavelength = rng.uniform(25, 80)
        columns = columns + 0.06 * wavelength * generate_noise(rng, wavelength)
        rows = rows + 0.06 * wavelength * generate_noise(rng, wavelength)
    source_columns, source_rows = (matrix[axis, 0] * columns + matrix[axis, 1] * rows + center[axis] for axis in (0, 1))
    return source_columns, source_rows


def _crop_image(rng: Generator, source: TrainingImage) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a random crop, its labels, and the mask of its pixels that are inside `source`."""
    scale = sample_log_uniform(rng, 0.7, 1.4) * min(1, 110 / source.median_diameter)
    if rng.random() < 0.4:
        scale = float(np.clip(sample_log_uniform(rng, 12, 70) / source.median_diameter, 0.25, 2.5))
    columns, rows = _sample_coordinates(rng, source, scale)
    level = int(np.clip(np.log2(1.3 / scale), 0, len(source.pyramid) - 1))
    level_columns, level_rows = ((axis + 0.5) / 2**level - 0.5 for axis in (columns, rows))
    interpolation = cv2.INTER_CUBIC if rng.random() < 0.7 else cv2.INTER_LINEAR
    image = cv2.remap(source.pyramid[level], level_columns, level_rows, interpolation, borderMode=cv2.BORDER_REFLECT)
    labels = cv2.remap(source.labels, columns, rows, cv2.INTER_NEAREST, borderValue=-1)
    return _convert_to_float_rgb(image), np.maximum(labels, 0), labels >= 0


def _convert_to_float_rgb(image: np.ndarray) -> np.ndarray:
    return (cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.ndim == 2 else image).astype(np.float32) / 255


def _transform_colors(rng: Generator, images: list[np.ndarray]) -> list[np.ndarray]:
    """Apply one random gamma and color matrix to all `images`."""
    gamma = sample_log_uniform(rng, 0.6, 1.6) if rng.random() < 0.6 else 1
    matrix = np.eye(3)
    choice = rng.random()
    if choice < 0.2:
        matrix = np.tile(rng.dirichlet([3, 3, 3]), (3, 1))
    elif choice < 0.5:
        matrix += rng.normal(0, 0.12, (3, 3))
    return [cv2.transform(cv2.pow(np.maximum(image, 1e-4), gamma), matrix) for image in images]


def _add_distractors(rng: Generator, image: np.ndarray, labels: np.ndarray, rate: float) -> None:
    """Add distractors, with probabilities in proportion to `rate`."""
    if rng.random() < 0.03 * rate and np.count_nonzero(labels) < 0.3 * labels.size:
        distractors.add_grid(rng, image)
    if rng.random() < 0.14 * rate:
        distractors.add_writing(rng, image, labels)
    if rng.random() < 0.06 * rate:
        distractors.add_data_bar(rng, image, labels)
    elif rng.random() < 0.04 * rate:
        distractors.add_padding(rng, image, labels)


def _add_camera_effects(rng: Generator, image: np.ndarray, labels: np.ndarray, probability: float) -> np.ndarray:
    """Apply uneven illumination, defocus and noise, each with a probability in proportion to `probability`."""
    pixels = image[::3, ::3][labels[::3, ::3] > 0]
    median = np.median(image[::6, ::6], axis=(0, 1))
    contrast = float(np.abs(pixels - median).mean()) + 0.005 if len(pixels) else 0.05
    if rng.random() < 0.5 * probability:
        image = image * np.exp(rng.uniform(0, 0.2) * generate_noise(rng, rng.uniform(100, 400)))[..., None]
    if rng.random() < 0.15:
        image = blur_image(image, rng.uniform(0.5, 1.4))
    elif rng.random() < 0.12:
        image = image + rng.uniform(0.3, 1.5) * (image - blur_image(image, rng.uniform(1, 2)))
    if rng.random() < probability:
        wavelength = 1 if rng.random() < 0.7 else rng.uniform(1.2, 3)
        is_colored = np.ptp(median) > 1e-3 and rng.random() < 0.6
        noise = np.dstack([generate_noise(rng, wavelength) for _ in range(3 if is_colored else 1)])
        if rng.random() < 0.4:
            noise = noise * np.sqrt(np.maximum(image, 0.01) / max(float(image.mean()), 0.15))
        image = image + contrast * sample_log_uniform(rng, 0.015, 0.5) * noise
        if is_colored and rng.random() < 0.25:
            chroma = np.dstack([generate_noise(rng, rng.uniform(2, 8)) for _ in range(3)])
            image += contrast * rng.uniform(0.05, 0.4) * (chroma - chroma.mean(2, keepdims=True))
    return image


def _compress_image(rng: Generator, image: np.ndarray) -> np.ndarray:
    quantized = cv2.convertScaleAbs(np.maximum(image, 0), alpha=255)
    encoded = cv2.imencode(".jpg", quantized, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 98))])[1]
    return _convert_to_float_rgb(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def generate_real_sample(rng: Generator, sets: list[list[TrainingImage]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the network inputs and the labels of an augmented crop."""
    weights = np.array([len(images) for images in sets]) ** _SET_WEIGHT_EXPONENT
    images = sets[rng.choice(len(sets), p=weights / weights.sum())]
    source = images[rng.integers(len(images))]
    image, labels, is_valid = _crop_image(rng, source)
    overview = _convert_to_float_rgb(source.pyramid[0][2::8, 2::8].copy())
    image, overview = _transform_colors(rng, [image, overview])
    image = _add_camera_effects(rng, image, labels, 0.4)
    _add_distractors(rng, image, labels, 0.3)
    if rng.random() < 0.15:
        image = _compress_image(rng, image)
    normalization = estimate_normalization(overview if rng.random() < 0.6 else image[::3, ::3])
    return normalize_bands(image, normalization) * is_valid, labels


def generate_synthetic_sample(rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the network inputs and the labels of a synthetic image."""
    image, labels = render_random_image(rng)
    (image,) = _transform_colors(rng, [image])
    if not labels.any() and rng.random() < 0.4:
        distractors.add_grid(rng, image)
    image = _add_camera_effects(rng, image, labels, 0.92)
    _add_distractors(rng, image, labels, 1 if np.count_nonzero(labels) > 0.1 * labels.size else 2.5)
    if rng.random() < 0.35:
        image = _compress_image(rng, image)
    inputs = normalize_bands(image, estimate_normalization(image[::3, ::3]))
    if rng.random() < 0.2:  # Inference pads the inputs with zeros, to a multiple of the network's stride.
        height, width = SIZE - rng.integers(0, 32, 2)
        inputs[:, height:] = inputs[:, :, width:] = labels[height:] = labels[:, width:] = 0
    return inputs, labels


def generate_batch(rng: Generator, sets: list[list[TrainingImage]], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the float16 inputs and the int8 targets of `count` samples."""
    samples = [
        generate_synthetic_sample(rng) if rng.random() < _SYNTHETIC_FRACTION else generate_real_sample(rng, sets)
        for _ in range(count)
    ]
    inputs = np.nan_to_num(np.stack([inputs for inputs, _ in samples]), copy=False).astype(np.float16)
    return inputs, np.stack([compute_targets(labels) for _, labels in samples])
