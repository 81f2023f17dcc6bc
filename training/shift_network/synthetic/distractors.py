"""Structures that are not objects: text, handwriting, grids, data bars and padding. All modify their arguments."""

import string

import cv2
import numpy as np
from numpy.random import Generator

from .fields import COLUMNS, ROWS, SIZE, blend_images, blur_image, sample_color, sample_log_uniform, warp_image

_CHARACTERS = list(string.ascii_letters + 4 * string.digits + "   .-/:=")
_FONTS = [cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_COMPLEX, cv2.FONT_HERSHEY_SCRIPT_SIMPLEX]


def _draw_text(rng: Generator, canvas: np.ndarray, left: int, baseline: int, scale: float) -> None:
    text = "".join(rng.choice(_CHARACTERS, rng.integers(1, 12)))
    thickness = max(1, round(scale * rng.uniform(1, 4)))
    cv2.putText(canvas, text, (left, baseline), _FONTS[rng.integers(len(_FONTS))], scale, 255, thickness, cv2.LINE_AA)


def _draw_strokes(rng: Generator, canvas: np.ndarray, left: int, baseline: int, scale: float) -> None:
    """Draw a row of random curves that resemble handwritten characters."""
    height = 25 * scale
    thickness = max(1, round(height * rng.uniform(0.04, 0.2)))
    for index in range(rng.integers(2, 8)):
        knots = rng.uniform(0, height, (rng.integers(3, 7), 2)) * (0.7, -1) + (left + 0.9 * index * height, baseline)
        curve = cv2.resize(knots, (2, 40), interpolation=cv2.INTER_CUBIC)
        cv2.polylines(canvas, [curve.astype(np.int32)], False, 255, thickness, cv2.LINE_AA)


def _remove_covered_objects(labels: np.ndarray, opacity: np.ndarray) -> None:
    covered_areas = np.bincount(labels.ravel(), opacity.ravel())
    labels *= (covered_areas < 0.6 * np.bincount(labels.ravel()))[labels]


def add_writing(rng: Generator, image: np.ndarray, labels: np.ndarray) -> None:
    """Add printed text with a scale bar, or handwriting."""
    canvas = np.zeros((SIZE, SIZE), np.uint8)
    is_handwritten = rng.random() < 0.55
    scale = sample_log_uniform(rng, 0.7, 3) if is_handwritten else sample_log_uniform(rng, 0.35, 1.4)
    for _ in range(rng.integers(2, 6)):
        left, baseline = int(rng.integers(-20, SIZE - 40)), int(rng.integers(15, SIZE))
        draw = _draw_strokes if is_handwritten and rng.random() < 0.5 else _draw_text
        draw(rng, canvas, left, baseline, scale)
        if not is_handwritten and rng.random() < 0.5:
            canvas[baseline + 5 : baseline + rng.integers(7, 15), max(left, 0) : left + rng.integers(40, 140)] = 255
    if is_handwritten:
        canvas = warp_image(rng, canvas, 20 * scale, 1.5 * scale)
    opacity = blur_image(canvas.astype(np.float32) / 255, 0.6) * rng.uniform(0.8, 1)
    is_dark = image.mean() > rng.uniform(0.15, 0.5)
    chroma = 0.25 if rng.random() < 0.3 else 0
    color = sample_color(rng, 0, 0.15, chroma) if is_dark else sample_color(rng, 0.9, 1, chroma)
    image[:] = blend_images(image, color, opacity)
    _remove_covered_objects(labels, opacity)


def add_grid(rng: Generator, image: np.ndarray) -> None:
    """Add the lines of graph paper or of a counting chamber."""
    period, width = sample_log_uniform(rng, 12, 90), rng.uniform(0.6, 1.8)
    angle = rng.normal(0, 0.03) if rng.random() < 0.8 else rng.uniform(0, np.pi)
    cosine, sine = float(np.cos(angle)), float(np.sin(angle))
    axes = (cosine * ROWS + sine * COLUMNS, cosine * COLUMNS - sine * ROWS)
    distances = [np.abs((axis + rng.uniform(0, period)) % period - period / 2) for axis in axes]
    opacity = np.exp(-(np.minimum(np.minimum(*distances) / width, 6) ** 2)) * sample_log_uniform(rng, 0.05, 0.5)
    image[:] = blend_images(image, sample_color(rng), opacity)


def add_data_bar(rng: Generator, image: np.ndarray, labels: np.ndarray) -> None:
    """Replace the bottom rows by the table of settings that an electron microscope writes."""
    height = int(rng.integers(18, 70))
    canvas = np.zeros((height, SIZE), np.uint8)
    has_frames = rng.random() < 0.6
    scale = rng.uniform(0.3, 0.65)
    left = int(rng.integers(-30, 5))
    while left < SIZE:
        width = int(rng.integers(40, 150))
        canvas[:, max(left, 0) :] = 0
        for baseline in range(int(28 * scale), height, int(34 * scale)):
            _draw_text(rng, canvas, left + 5, baseline, scale)
        if has_frames:
            cv2.rectangle(canvas, (left, 0), (left + width, height - 1), 255, int(rng.integers(1, 3)))
        left += width
    image[-height:] = (canvas if rng.random() < 0.8 else 255 - canvas)[..., None] / 255
    labels[-height:] = 0


def add_padding(rng: Generator, image: np.ndarray, labels: np.ndarray) -> None:
    """Replace a margin on some sides by a constant, as in a stitched mosaic."""
    top, bottom, left, right = rng.integers(3, 60, 4) * (rng.random(4) < 0.6)
    is_padding = np.ones((SIZE, SIZE), bool)
    is_padding[top : SIZE - bottom, left : SIZE - right] = False
    image[is_padding] = 0 if rng.random() < 0.8 else 1
    labels[is_padding] = 0
