"""Training of the merge cost by GALA, graph-based active learning of agglomeration (Nunez-Iglesias et al., 2013).

Each pass agglomerates the images with the current cost, samples the edges that it evaluates, and retrains the cost
on the examples of all passes so far.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from segtool import _kernels
from segtool.hierarchy.features import EdgeFeatures, list_feature_names
from segtool.measurement.metrics import count_objects, score_regions
from segtool.models.tree_ensemble import TreeEnsemble
from segtool.parallel import map_threads
from segtool.scenes.hierarchies import predict_foreground
from segtool.scenes.registry import SCENE_TYPES
from segtool.scenes.scene import Scene
from segtool.training.boosting import BoostingConfig, train_ensemble
from segtool.training.examples import Examples, TrainingImage, concatenate_examples

CANDIDATE_LEVELS = np.round(np.arange(0.3, 0.86, 0.025), 3)
_LEVEL_SIGMA = 0.04  # of the Gaussian that smooths the scores over the levels
_FOREGROUND_LEVELS = (0.35, 0.55, 0.75)  # the segments of these cuts train the foreground classifier

# The intermediate costs only guide the agglomeration, so they use fewer trees and a higher learning rate.
_INTERMEDIATE_TREE_DIVISOR = 3
_INTERMEDIATE_RATE_FACTOR = 2
# These spread the initial costs over the thresholds of the merge rounds.
_INITIAL_COST_SCALE = 1.5
_INITIAL_COST_OFFSET = -9


class TrainingConfig(NamedTuple):
    example_count: int  # the number of edges that each pass samples
    merge_cost: BoostingConfig
    foreground: BoostingConfig
    pass_count: int = 3
    is_usable_feature: Callable[[str], bool] = lambda feature_name: True

    def list_usable_features(self) -> np.ndarray:
        return np.flatnonzero([self.is_usable_feature(name) for name in list_feature_names()])


def collect_examples(
    images: list[TrainingImage], config: TrainingConfig, prior: TreeEnsemble | None = None
) -> list[Examples]:
    """Return the merge examples of all passes, per image. `prior` labels the edges between unlabeled regions."""
    count_per_weight = config.example_count / sum(image.weight for image in images)
    intermediate_config = config.merge_cost._replace(
        tree_count=config.merge_cost.tree_count // _INTERMEDIATE_TREE_DIVISOR,
        learning_rate=_INTERMEDIATE_RATE_FACTOR * config.merge_cost.learning_rate,
    )
    examples = _run_pass(images, None, prior, count_per_weight / 2, seed=0)
    for pass_index in range(1, config.pass_count):
        merge_cost = train_ensemble(concatenate_examples(examples), config.list_usable_features(), intermediate_config)
        new_examples = _run_pass(images, merge_cost, prior, count_per_weight, seed=pass_index)
        examples = [concatenate_examples([old, new]) for old, new in zip(examples, new_examples, strict=True)]
    return examples


def _run_pass(
    images: list[TrainingImage],
    merge_cost: TreeEnsemble | None,
    prior: TreeEnsemble | None,
    count_per_weight: float,
    seed: int,
) -> list[Examples]:
    """Sample examples from each image under `merge_cost`, or under the initial cost if that is None."""

    def sample_image(index: int) -> Examples:
        image = images[index]
        if merge_cost:
            cost_function = partial(image.features.predict, merge_cost)
        else:
            cost_function = partial(_compute_initial_cost, image.features)
        rng = np.random.default_rng([seed, index])
        return image.collect_merge_examples(cost_function, prior, int(count_per_weight * image.weight), rng)

    return map_threads(sample_image, range(len(images)))


def _compute_initial_cost(features: EdgeFeatures, graph: _kernels.RegionGraph, edges: np.ndarray) -> np.ndarray:
    """Return a heuristic cost under which large regions of dissimilar color merge last."""
    feature_index = list_feature_names().index("color contrast by size")
    dissimilarity = features.compute_rows(graph, edges)[:, feature_index]
    return _INITIAL_COST_SCALE * np.log(dissimilarity + 1) + _INITIAL_COST_OFFSET


def fit_scene(
    images: list[TrainingImage], examples: list[Examples], like: str, config: TrainingConfig, level: float = 0.5
) -> Scene:
    """Train the merge cost on `examples`, and then the foreground classifier on `images` if `like` needs one."""
    merge_cost = train_ensemble(concatenate_examples(examples), config.list_usable_features(), config.merge_cost)
    if not SCENE_TYPES[like].has_background:
        return Scene(like, level, merge_cost)
    return Scene(like, level, merge_cost, _train_foreground_classifier(images, merge_cost, config))


def _train_foreground_classifier(
    images: list[TrainingImage], merge_cost: TreeEnsemble, config: TrainingConfig
) -> TreeEnsemble:
    def collect_image_examples(image: TrainingImage) -> Examples:
        merges = image.agglomerate(merge_cost)
        cuts = [image.cut_hierarchy(merges, level) for level in _FOREGROUND_LEVELS]
        return concatenate_examples([image.collect_foreground_examples(cut) for cut in cuts])

    examples = concatenate_examples(map_threads(collect_image_examples, images))
    return train_ensemble(examples, config.list_usable_features(), config.foreground)


def select_best_level(scores: np.ndarray, levels: np.ndarray = CANDIDATE_LEVELS) -> float:
    """Return the level with the highest score. `scores` are smoothed first, because an isolated maximum is noise."""
    weights = np.exp(-0.5 * np.square(np.subtract.outer(levels, levels) / _LEVEL_SIGMA))
    smoothed_scores = weights @ scores / weights.sum(1)
    return float(levels[np.argmax(smoothed_scores)])


def score_levels(scene: Scene, image: TrainingImage, levels: np.ndarray = CANDIDATE_LEVELS) -> np.ndarray:
    """Return the score of the cut at each of `levels`, averaged over the annotations of `image`."""
    merges = image.agglomerate(scene.merge_cost)
    scores = []
    for level in levels:
        superpixel_to_group = image.cut_hierarchy(merges, level)
        labels = superpixel_to_group + 1
        if classifier := scene.foreground_classifier:
            is_foreground = predict_foreground(classifier, image.features, image.graph, superpixel_to_group) > 0
            labels *= is_foreground[superpixel_to_group]
        annotation_scores = [
            score_labels(scene.like, labels[overlaps.superpixels], overlaps.segments, overlaps.areas)
            for overlaps in image.overlaps
        ]
        scores.append(np.mean(annotation_scores))
    return np.array(scores)


def score_labels(like: str, labels: np.ndarray, truth: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the segmentation covering for photo, and otherwise the object F1.

    Label 0 of `truth` is the background for objects, and otherwise means unlabeled.
    """
    scene_type = SCENE_TYPES[like]
    if scene_type.is_frame_relative:
        return score_regions(labels, truth, weights, partial=True).covering
    return count_objects(labels, truth, weights, partial=not scene_type.has_background).f1
