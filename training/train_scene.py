"""Train a built-in scene, and write it to segtool/scenes/.

    python -m training.train_scene photo BSDS_DIRECTORY
    python -m training.train_scene objects NUCLEI_DIRECTORY
    python -m training.train_scene aerial FIELDS_DIRECTORY    # after photo, which is its prior for unlabeled areas

The directory contains images/train and truth/train. The real images are augmented, and synthetic images cover what
the data set lacks. The learning algorithm is that of `segtool fit`.
"""

import argparse
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segtool import read_image
from segtool.image.raster import Raster
from segtool.io.readers.labels import read_label_maps
from segtool.models.tree_ensemble import TreeEnsemble
from segtool.parallel import Runtime, map_threads, use_runtime
from segtool.resources import count_available_cores
from segtool.scenes.scene import Scene, get_built_in_path, load_scene
from segtool.scenes.scene_file import encode_scene
from segtool.training.boosting import BoostingConfig
from segtool.training.examples import Examples, TrainingImage, prepare_training_image
from segtool.training.gala import (
    CANDIDATE_LEVELS,
    TrainingConfig,
    collect_examples,
    fit_scene,
    score_levels,
    select_best_level,
)
from training.rules import BRIGHT_OBJECT, LARGE_LAND_COVERS, UNIFORM_REGIONS, Rule, add_rules
from training.synthetic.drawings import generate_drawing
from training.synthetic.effects import (
    LabeledImage,
    generate_shading,
    generate_smooth_noise,
    resize_with_labels,
    sample_log_uniform,
    simulate_camera,
)
from training.synthetic.objects import generate_objects
from training.synthetic.patchworks import generate_patchwork

_PHOTO_FULL_WEIGHT_AREA = 20_000  # in square scene units: an eighth of the frame
_MAX_SYNTHETIC_FULL_WEIGHT_AREA = 1500  # so that a spurious small region in an empty image counts as an error
_PRIOR_OFFSET = 0.7  # log-odds: woodland, towns and water need more detail than the background of a photograph
_AUGMENTED_WEIGHT = 0.6  # of a copy of a photograph or micrograph, relative to the original
_LUMA_WEIGHTS = 0.299, 0.587, 0.114
_MAX_MICROGRAPH_SIDE = 900
_AERIAL_WEIGHT = 10
_AERIAL_SCALE_TO_WEIGHT = {1.15: 6, 0.9: 6, 0.72: 5, 0.5: 3, 0.3: 2, 0.18: 1.5, 0.11: 1}


class WeightedImage(NamedTuple):
    pixels: np.ndarray  # uint8, shape (H, W, C) or (H, W)
    annotations: list[np.ndarray]  # each of shape (H, W)
    weight: float


class SceneConfig(NamedTuple):
    # Returns the original image, followed by its augmented copies.
    augment: Callable[[np.ndarray, list[np.ndarray], np.random.Generator], list[WeightedImage]]
    training: TrainingConfig
    rules: list[Rule]
    generate_synthetic: Callable[[int], LabeledImage]
    synthetic_count: int
    synthetic_weight: float
    synthetic_split_error_weight: float = 1
    full_weight_area: float | None = None  # of real images, in square scene units; None keeps the default
    prior_scene: str | None = None  # its merge cost labels the edges between unlabeled regions
    validates_on_synthetic: bool = False


def augment_photo(pixels: np.ndarray, annotations: list[np.ndarray], rng: np.random.Generator) -> list[WeightedImage]:
    """Add a resized copy, and a transposed copy that is gray or has another gamma."""
    resized, resized_annotations = resize_with_labels(pixels, annotations, rng.choice([0.45, 0.6, 0.75, 0.85, 1.3, 2]))
    if rng.random() < 0.4:
        recolored = (pixels @ _LUMA_WEIGHTS).round().astype(np.uint8)
    else:
        gamma = rng.uniform(0.7, 1.4)
        recolored = simulate_camera(rng, 255 * (pixels / 255) ** gamma, blur=0, noise=2)
    return [
        WeightedImage(pixels, annotations, 1),
        WeightedImage(resized, resized_annotations, _AUGMENTED_WEIGHT),
        WeightedImage(recolored.swapaxes(0, 1), [labels.T for labels in annotations], _AUGMENTED_WEIGHT),
    ]


def augment_micrograph(
    pixels: np.ndarray, annotations: list[np.ndarray], rng: np.random.Generator
) -> list[WeightedImage]:
    """Add perturbed copies. Stained micrographs get more, because they are few and diverse."""
    is_stained = np.ptp(pixels, axis=2).any()
    copies = [_perturb_micrograph(pixels, annotations, rng) for _ in range(4 if is_stained else 1)]
    return [WeightedImage(pixels, annotations, 1), *copies]


def _perturb_micrograph(pixels: np.ndarray, annotations: list[np.ndarray], rng: np.random.Generator) -> WeightedImage:
    """Resize the image, add uneven illumination and noise, and sometimes invert a dark image."""
    scale = min(sample_log_uniform(rng, 0.6, 1.6), _MAX_MICROGRAPH_SIDE / max(pixels.shape))
    resized, resized_annotations = resize_with_labels(pixels, annotations, scale)
    contrast = np.quantile(abs(resized - np.median(resized)), 0.99)
    shading = generate_shading(rng, resized.shape[:2], 1, contrast * rng.uniform(0, 0.5))
    gain = 1 + 0.04 * generate_smooth_noise(rng, resized.shape[:2], 50)[..., None]
    perturbed = resized * gain + shading - shading.min()
    perturbed *= min(255 / np.quantile(perturbed, 0.995), 1)
    if rng.random() < 0.3 and np.median(pixels) < 100:
        perturbed = 255 - perturbed
    noisy = simulate_camera(rng, perturbed, blur=0, noise=contrast * rng.uniform(0, 0.05))
    return WeightedImage(noisy, resized_annotations, _AUGMENTED_WEIGHT)


def augment_aerial(pixels: np.ndarray, annotations: list[np.ndarray], rng: np.random.Generator) -> list[WeightedImage]:
    """Add copies that simulate sensors with other resolutions and bands."""
    images = [WeightedImage(pixels, annotations, _AERIAL_WEIGHT)]
    for scale, weight in _AERIAL_SCALE_TO_WEIGHT.items():
        resized, resized_annotations = resize_with_labels(pixels, annotations, scale)
        band_count = rng.choice([1, 3, 3, 6])
        mixing = np.eye(3) if band_count == 3 else rng.dirichlet([0.4] * 3, band_count).T
        noisy = simulate_camera(rng, resized @ mixing, blur=0, noise=rng.uniform(0, 2))
        images.append(WeightedImage(noisy, resized_annotations, weight))
    return images


def is_sensor_independent(feature_name: str) -> bool:
    """Exclude the features of individual chroma axes, whose meaning differs between sensors."""
    return not re.search(r"color \d", feature_name)


def is_sensor_independent_and_local(feature_name: str) -> bool:
    """Also exclude global features, with which the trees could memorize each of a few real images."""
    return is_sensor_independent(feature_name) and feature_name not in ("colorfulness", "noise", "object size")


_FOREGROUND_BOOSTING = BoostingConfig(160, 16, 0.1, 20)
SCENE_CONFIGS = {
    "photo": SceneConfig(
        augment=augment_photo,
        training=TrainingConfig(300_000, BoostingConfig(120, 24, 0.08, 200), _FOREGROUND_BOOSTING),
        rules=[UNIFORM_REGIONS],
        generate_synthetic=generate_drawing,
        synthetic_count=900,
        synthetic_weight=0.15,
        full_weight_area=_PHOTO_FULL_WEIGHT_AREA,
    ),
    "objects": SceneConfig(
        augment=augment_micrograph,
        training=TrainingConfig(
            400_000, BoostingConfig(280, 31, 0.07, 30), _FOREGROUND_BOOSTING, is_usable_feature=is_sensor_independent
        ),
        rules=[BRIGHT_OBJECT],
        generate_synthetic=generate_objects,
        synthetic_count=900,
        synthetic_weight=0.16,
        # The micrographs score equally over a wide range of levels; other objects are more sensitive to the level.
        validates_on_synthetic=True,
    ),
    "aerial": SceneConfig(
        augment=augment_aerial,
        training=TrainingConfig(
            300_000,
            BoostingConfig(150, 24, 0.08, 150),
            _FOREGROUND_BOOSTING,
            is_usable_feature=is_sensor_independent_and_local,
        ),
        rules=[UNIFORM_REGIONS, LARGE_LAND_COVERS],
        generate_synthetic=generate_patchwork,
        synthetic_count=480,
        synthetic_weight=0.28,
        # Farmland needs a high level, because each unmerged wet patch is a false field. A low weight for split
        # errors keeps the other boundaries above that level.
        synthetic_split_error_weight=0.25,
        prior_scene="photo",
    ),
}


def _prepare_image(like: str, image: WeightedImage) -> TrainingImage:
    raster = Raster(np.ascontiguousarray(np.atleast_3d(image.pixels)))
    return replace(prepare_training_image(raster, image.annotations, like), weight=image.weight)


def prepare_real_images(like: str, directory: Path) -> list[list[TrainingImage]]:
    """Return a group for each image in `directory`: the original, followed by its augmented copies."""
    config = SCENE_CONFIGS[like]
    truth_paths = {path.stem: path for path in (directory / "truth/train").iterdir()}
    paths = sorted((directory / "images/train").iterdir())

    def prepare_group(index: int) -> list[TrainingImage]:
        annotations = read_label_maps(truth_paths[paths[index].stem])
        copies = config.augment(read_image(paths[index]).pixels, annotations, np.random.default_rng(index))
        group = [_prepare_image(like, copy) for copy in copies]
        if config.full_weight_area is None:
            return group
        return [replace(image, full_weight_area=config.full_weight_area * image.features.scale**2) for image in group]

    return map_threads(prepare_group, range(len(paths)))


def prepare_synthetic_image(like: str, seed: int) -> TrainingImage:
    config = SCENE_CONFIGS[like]
    pixels, labels = config.generate_synthetic(seed)
    image = _prepare_image(like, WeightedImage(pixels, [labels], config.synthetic_weight))
    full_weight_area = min(image.full_weight_area, _MAX_SYNTHETIC_FULL_WEIGHT_AREA)
    return replace(image, full_weight_area=full_weight_area, split_error_weight=config.synthetic_split_error_weight)


def load_prior(scene_name: str) -> TreeEnsemble:
    cost = load_scene(scene_name).merge_cost
    return replace(cost, leaf_values=cost.leaf_values + np.float32(_PRIOR_OFFSET / len(cost.leaf_values)))


def cross_validate(
    like: str,
    groups: list[list[TrainingImage]],
    synthetic: list[TrainingImage],
    examples: dict[TrainingImage, Examples],
) -> tuple[list[Scene], np.ndarray]:
    """Return the scenes of two folds, and the mean held-out score at each of CANDIDATE_LEVELS.

    The level is selected on held-out images, because the trees are overconfident on their training images.
    """
    config = SCENE_CONFIGS[like]
    scenes = []
    scores = []
    for fold in range(2):
        real = [image for group in groups[1 - fold :: 2] for image in group]
        # The remaining real images count twice, which preserves their weight relative to the synthetic ones.
        fold_examples = [examples[image]._replace(weights=2 * examples[image].weights) for image in real]
        fold_examples += [examples[image] for image in synthetic]
        scene = fit_scene(real + synthetic, fold_examples, like, config.training)
        scenes.append(scene)
        held_out = [group[0] for group in groups[fold::2]]
        scores += map_threads(partial(score_levels, scene), held_out)
    if config.validates_on_synthetic:
        unused_seeds = range(len(synthetic), len(synthetic) + len(groups))
        held_out = map_threads(partial(prepare_synthetic_image, like), unused_seeds)
        scores += map_threads(partial(score_levels, scenes[-1]), held_out)
    return scenes, np.mean(scores, axis=0)


def train_built_in_scene(like: str, directory: Path, folds_directory: Path | None) -> Scene:
    config = SCENE_CONFIGS[like]
    groups = prepare_real_images(like, directory)
    synthetic = map_threads(partial(prepare_synthetic_image, like), range(config.synthetic_count))
    images = [image for group in groups for image in group] + synthetic
    prior = load_prior(config.prior_scene) if config.prior_scene else None
    examples = dict(zip(images, collect_examples(images, config.training, prior), strict=True))

    fold_scenes, scores = cross_validate(like, groups, synthetic, examples)
    level = select_best_level(scores)
    print(f"{like}: level {level} scores {scores[level == CANDIDATE_LEVELS][0]:.3f} on held-out images")
    if folds_directory:
        for fold, fold_scene in enumerate(fold_scenes):
            path = folds_directory / f"{like}-without-fold-{fold}.scene"
            add_rules(replace(fold_scene, level=level), config.rules).save(path)
    scene = fit_scene(images, list(examples.values()), like, config.training, level)
    return add_rules(scene, config.rules)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scene", choices=list(SCENE_CONFIGS))
    parser.add_argument("directory", type=Path)
    parser.add_argument("-o", "--output", type=Path, help="write this file instead of the built-in scene")
    parser.add_argument("--folds", type=Path, help="a directory for the two cross-validation scenes")
    arguments = parser.parse_args()
    with use_runtime(Runtime(count_available_cores())):
        scene = train_built_in_scene(arguments.scene, arguments.directory, arguments.folds)
    output_path = arguments.output or get_built_in_path(arguments.scene)
    output_path.write_bytes(encode_scene(scene))


if __name__ == "__main__":
    main()
