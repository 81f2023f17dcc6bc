"""Test images, and comparisons of label images."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from segtool.outputs.registry import OUTPUT_TYPES_BY_NAME

SAMPLES = Path(__file__).parents[1] / "sample_images"
COLORS = np.array([(200, 40, 40), (40, 170, 60), (50, 70, 210), (235, 225, 90)], np.uint8)

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits, terminals or file names")

# Every algorithm variant, as a method and its options.
VARIANTS = [
    ("meanshift", {}),
    ("meanshift", {"kernel": "flat", "exact": True, "no_merge": True}),
    ("meanshift", {"features": "color"}),
    ("ncut", {}),
    ("ncut", {"partition": "kway"}),
    ("ncut", {"partition": "eigen"}),
    ("ncut", {"graph": "grid"}),
    ("ncut", {"graph": "grid", "partition": "kway"}),
    ("ncut", {"graph": "grid", "partition": "eigen"}),
    ("ncut", {"graph": "local"}),
    ("ncut", {"graph": "full"}),
    ("kmeans", {}),
    ("dbscan", {}),
    ("felzenszwalb", {"sigma": 0}),
]


def load_sample(name):
    return np.asarray(Image.open(SAMPLES / name))


def get_internal_result(segmentation):
    """Return the object that the output writers take, from a public Segmentation."""
    return segmentation._result


def render_output(name, segmentation):
    return OUTPUT_TYPES_BY_NAME[name].render(get_internal_result(segmentation))


def make_rectangle_labels(height=40, width=60):
    """Labels 0 to 3 of four rectangles of different sizes."""
    y, x = np.indices((height, width))
    return 2 * (y >= 0.4 * height) + (x >= width / 3)


def add_noise(clean, sigma, seed=0):
    return np.clip(clean + np.random.default_rng(seed).normal(0, sigma, clean.shape), 0, 255).round().astype(np.uint8)


def save_image(path, pixels=None, **settings):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(COLORS[make_rectangle_labels()] if pixels is None else pixels).save(path, **settings)
    return path


def load_array(path):
    return np.asarray(Image.open(path))


def limit_file_size(size):
    """A `preexec_fn` under which no file can grow past this many bytes, as if the disk were full."""
    import resource

    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def read_files(directory):
    paths = [path for path in sorted(Path(directory).rglob("*")) if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def is_refinement(fine, coarse):
    return len(np.unique(fine.astype(np.int64) << 32 | coarse)) == len(np.unique(fine))


def is_same_partition(first, second):
    return is_refinement(first, second) and is_refinement(second, first)


def compute_best_iou(labels, inside):
    """Intersection over union of the mask `inside` and the segment that covers most of it."""
    segment = labels == np.bincount(labels[inside]).argmax()
    return (segment & inside).sum() / (segment | inside).sum()


def count_components(inside, is_8_connected=True):
    return ndimage.label(inside, ndimage.generate_binary_structure(2, 1 + is_8_connected))[1]
