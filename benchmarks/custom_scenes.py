"""Fit a scene to five images of each custom task, and compare it with the best options on three test images.

python -m benchmarks.custom_scenes
"""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import segtool
from segtool.training.gala import score_labels
from training.synthetic.custom_tasks import TASKS
from training.synthetic.effects import LabeledImage

TRAIN_COUNT, TEST_COUNT = 5, 3
FINALIST_COUNT = 3  # the options that score best on the first test image are evaluated on all


def compute_object_f1(images: list[LabeledImage], **options: Any) -> float:
    results = [(segtool.mean_shift(pixels, **options).labels, truth) for pixels, truth in images]
    return float(np.mean([score_labels("objects", labels, truth) for labels, truth in results]))


def generate_option_grid(pixels: np.ndarray, truth: np.ndarray) -> Iterator[dict]:
    areas = np.bincount(truth.ravel())[1:]
    diameter = 2 * np.sqrt(np.median(areas[areas > 0]) / np.pi)
    sized_options: list[dict[str, Any]] = [
        {"scene": scene, "object_size": size}
        for scene in ("aerial", "objects")
        for size in (None, diameter / 2, diameter, 2 * diameter)
    ]
    for options in [{"scene": "photo"}, *sized_options]:
        default_bandwidth = segtool.mean_shift(pixels, **options).parameters["bandwidth"]
        yield from (options | {"bandwidth": default_bandwidth * ratio} for ratio in (0.25, 0.5, 1, 2, 4))


if __name__ == "__main__":
    print("| Task | `--like` | Best options | Fitted | Seconds to fit |\n|---|---|---|---|---|")
    for generate, like in TASKS.items():
        images = [generate(np.random.default_rng(seed)) for seed in range(TRAIN_COUNT + TEST_COUNT)]
        train_pixels, train_labels = zip(*images[:TRAIN_COUNT], strict=True)
        test_images = images[TRAIN_COUNT:]
        start = time.perf_counter()
        scene = segtool.fit(train_pixels, train_labels, like=like)
        seconds = time.perf_counter() - start
        finalists = sorted(
            generate_option_grid(*test_images[0]), key=lambda options: -compute_object_f1(test_images[:1], **options)
        )[:FINALIST_COUNT]
        best = max(compute_object_f1(test_images, **options) for options in finalists)
        fitted = compute_object_f1(test_images, scene=scene)
        name = generate.__name__.removeprefix("generate_").replace("_", " ").capitalize()
        print(f"| {name} | {like} | {best:.2f} | {fitted:.2f} | {seconds:.0f} |", flush=True)
