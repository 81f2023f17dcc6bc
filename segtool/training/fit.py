"""Fitting a scene to a user's images, by selecting among a few candidate configurations with cross-validation."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, Literal, NamedTuple

import numpy as np

from segtool.api import Bands, ImageLike
from segtool.errors import ImageError, UsageError, reject_unknown_options
from segtool.image.picture import Picture
from segtool.methods.meanshift import segment_mean_shift
from segtool.options import SCENE_TYPE_NAMES, InputOptions, MeanShiftOptions
from segtool.parallel import ProgressCallback, Runtime, map_threads, single_threaded_blas, use_runtime
from segtool.resources import count_available_cores
from segtool.scenes.calibration import MAX_OBJECT_SIZE, Tuning
from segtool.scenes.scene import HeldOut, Scene, load_scene
from segtool.scenes.scene_file import SCENE_INPUT_OPTIONS
from segtool.training.boosting import BoostingConfig, require_lightgbm
from segtool.training.dataset import AnnotatedImage, GroundTruthLike, read_annotated_image
from segtool.training.examples import Examples, TrainingImage, prepare_training_image
from segtool.training.gala import (
    TrainingConfig,
    collect_examples,
    fit_scene,
    score_labels,
    score_levels,
    select_best_level,
)
from segtool.training.tuning import propose_tunings

_FOLD_COUNT = 3
_STAGES_PER_TRIAL = 4  # for progress reports
_LEVELS = np.array([0.3, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.94, 0.97])
_PREFERRED_LEVEL = 0.6
_LEVEL_PENALTY = 0.01  # breaks ties: easy data scores the same at many levels, and the extreme ones are less robust
_EXAMPLES_PER_IMAGE = 2500  # in each pass
_MIN_EXAMPLE_COUNT = 10_000
_MAX_EXAMPLE_COUNT = 200_000
_MIN_SINGLE_IMAGE_SIDE = 16  # in pixels, along the longer side
_MAX_AUGMENTED_IMAGE_COUNT = 30  # a larger training set is varied enough without augmentation
_AUGMENTATION_SIZE_RATIOS = (0.8, 1.25)

_create_config = partial(BoostingConfig, binning_sample_size=2000)
_NEW_MERGE_COST = _create_config(tree_count=90, leaf_count=16, learning_rate=0.15, min_leaf_examples=20)
_NEW_FOREGROUND = _create_config(tree_count=80, leaf_count=8, learning_rate=0.15, min_leaf_examples=5)
_FINE_TUNED_MERGE_COST = _create_config(tree_count=45, leaf_count=12, learning_rate=0.08, min_leaf_examples=60)
_FINE_TUNED_FOREGROUND = _create_config(tree_count=40, leaf_count=8, learning_rate=0.1, min_leaf_examples=10)

# A built-in scene with at least this score generalizes better than a few held-out images can show. New trees must
# then exceed the fine-tuned ones by the margin. Below this score, the fine-tuned trees must exceed the new ones.
_RELIABLE_SCORE = 0.55
_SCORE_MARGIN = 0.03
_EARLY_STOP_SCORE = 0.95  # above this, the finer tuning, which is the slowest candidate, can gain little
_MIN_ERROR_REDUCTION = 0.1  # relative to the built-in scene; a smaller one is mostly due to selecting the level


class _Candidate(NamedTuple):
    config: TrainingConfig
    tuning: Tuning | None
    penalty: float  # subtracted from its score when candidates are compared


class _Trial(NamedTuple):
    """The cross-validation result of a candidate, with the training data that the final fit reuses."""

    candidate: _Candidate
    training_images: list[TrainingImage]
    examples: list[Examples]  # per training image
    level: float
    score: float  # on the held-out images


@reject_unknown_options
def fit(
    images: Iterable[ImageLike],
    truths: Iterable[GroundTruthLike],
    like: Literal["photo", "aerial", "objects"] = "objects",
    *,
    bands: Bands | None = None,
    nodata: float | str | None = None,
    axes: str | None = None,
    alpha: Literal["opacity", "band"] | None = None,
    jobs: int | None = None,
) -> Scene:
    """Train a scene on images and their ground truth. Needs the extra `fit`.

    Parameters
    ----------
    images : iterable of array_like of shape (H, W) or (H, W, C), path, PIL.Image.Image or Picture
        The training images. See `segment`.
    truths : iterable of integer ndarray of shape (H, W), or path
        The ground truth label image for each. 0 is the background for "objects", and otherwise unlabeled.
    like : {"photo", "aerial", "objects"}
        The built-in scene to start from.
    bands, nodata, axes, alpha
        How the images are read; see `segment`. The scene stores them.
    jobs : int, optional
        The number of threads, by default one per available core.

    Returns
    -------
    Scene
        Pass it as `scene=`, or `save` it. Its `held_out` has its score and the built-in scene's.

    Raises
    ------
    UsageError
        If an option is unknown or invalid, or the numbers of images and truths differ.
    ImageError
        If an image cannot be read, or its ground truth is empty or of another size.

    Examples
    --------
    >>> import numpy as np
    >>> import segtool
    >>> rows, columns = np.indices((96, 96))
    >>> truth = np.hypot(rows % 32 - 16, columns % 32 - 16) < 8
    >>> image = np.random.default_rng(0).normal(40 + 150 * truth, 4).astype(np.uint8)
    >>> scene = segtool.fit([image], [truth], like="objects")
    >>> segtool.mean_shift(image, scene=scene).segment_count
    9
    """
    if like not in SCENE_TYPE_NAMES:
        raise UsageError(f"like must be one of {', '.join(SCENE_TYPE_NAMES)}, got {like!r}")
    for name, argument in (("images", images), ("truths", truths)):
        if isinstance(argument, str | os.PathLike | Picture) or getattr(argument, "ndim", None) == 2:
            raise UsageError(f"{name} must be a list, got a single {type(argument).__name__}")
    images = list(images)
    truths = list(truths)
    if not images or len(images) != len(truths):
        raise UsageError(f"images and truths must have the same nonzero length, got {len(images)} and {len(truths)}")
    require_lightgbm()
    input_arguments: dict[str, Any] = {"bands": bands, "nodata": nodata, "axes": axes, "alpha": alpha}
    options = InputOptions(**input_arguments)
    annotated_images = [
        read_annotated_image(image, truth, index, options, like)
        for index, (image, truth) in enumerate(zip(images, truths, strict=True))
    ]
    return train_scene(annotated_images, like, options, jobs)


def train_scene(
    images: list[AnnotatedImage],
    like: str,
    options: InputOptions,
    jobs: int | None,
    progress: ProgressCallback | None = None,
) -> Scene:
    """Train the best candidate on all of `images`, or return the built-in scene if no candidate is clearly better."""
    if len(images) == 1:
        images = _split_single_image(images[0])
    with use_runtime(Runtime(jobs or count_available_cores())), single_threaded_blas():
        built_in = load_scene(like)
        built_in_score = float(np.mean(map_threads(partial(_score_image, built_in), images)))
        candidates = _list_candidates(images, built_in, built_in_score)
        stage_indices = count()

        def report_stage(stage: str) -> None:
            if progress:
                progress(stage, next(stage_indices), _STAGES_PER_TRIAL * len(candidates) + 1)

        trials: list[_Trial] = []
        for candidate in candidates:
            trials.append(_cross_validate_candidate(candidate, images, like, report_stage))
            if candidate.tuning and max(trial.score for trial in trials) > _EARLY_STOP_SCORE:
                break
        best = max(trials, key=lambda trial: trial.score - trial.candidate.penalty)
        report_stage("final fit")
        if best.score > built_in_score + _MIN_ERROR_REDUCTION * (1 - built_in_score):
            scene = _fit_candidate(best.candidate, best.training_images, best.examples, like)
            scene = replace(scene, level=best.level)
            score = best.score
        else:
            scene = built_in
            score = built_in_score
    held_out = HeldOut(built_in.type.score_name, score, built_in_score)
    input_options = {name: value for name in SCENE_INPUT_OPTIONS if (value := getattr(options, name)) is not None}
    return replace(scene, name="fitted", held_out=held_out, input_options=input_options)


def _split_single_image(image: AnnotatedImage) -> list[AnnotatedImage]:
    """Split `image` into two halves, which serve as the cross-validation folds."""
    halves = image.split_in_half()
    if max(image.raster.shape) < _MIN_SINGLE_IMAGE_SIDE or not all(half.annotations[0].any() for half in halves):
        raise ImageError(
            f"a single training image must have a side of at least {_MIN_SINGLE_IMAGE_SIDE} pixels, "
            "and labeled pixels in both halves"
        )
    return halves


def _list_candidates(images: list[AnnotatedImage], built_in: Scene, built_in_score: float) -> list[_Candidate]:
    """Return the candidate that fine-tunes the built-in trees, and then those that train new trees on a tuning."""
    example_count = min(max(_EXAMPLES_PER_IMAGE * len(images), _MIN_EXAMPLE_COUNT), _MAX_EXAMPLE_COUNT)
    fine_tuning_config = TrainingConfig(
        example_count,
        _FINE_TUNED_MERGE_COST._replace(initial_model=built_in.merge_cost),
        _FINE_TUNED_FOREGROUND._replace(initial_model=built_in.foreground_classifier),
    )
    new_config = TrainingConfig(example_count, _NEW_MERGE_COST, _NEW_FOREGROUND)
    tunings = [None] if built_in.is_frame_relative else propose_tunings(images, built_in.type)
    penalty = _SCORE_MARGIN if built_in_score >= _RELIABLE_SCORE else -_SCORE_MARGIN
    return [_Candidate(fine_tuning_config, None, 0), *(_Candidate(new_config, tuning, penalty) for tuning in tunings)]


def _cross_validate_candidate(
    candidate: _Candidate, images: list[AnnotatedImage], like: str, report_stage: Callable[[str], None]
) -> _Trial:
    report_stage("superpixels")
    is_augmented = len(images) <= _MAX_AUGMENTED_IMAGE_COUNT
    variants = map_threads(partial(_prepare_variants, like, candidate.tuning, is_augmented), images)
    training_images = [variant for image_variants in variants for variant in image_variants]
    fold_count = min(_FOLD_COUNT, len(images))
    image_to_fold = np.arange(len(images)) % fold_count
    variant_to_fold = image_to_fold.repeat([len(image_variants) for image_variants in variants])

    report_stage("examples")
    built_in = load_scene(like)
    prior = None if built_in.type.has_background else built_in.merge_cost
    examples = collect_examples(training_images, candidate.config, prior)

    def fit_without_fold(fold: int) -> Scene:
        indices = np.flatnonzero(variant_to_fold != fold)
        fold_images = [training_images[index] for index in indices]
        fold_examples = [examples[index] for index in indices]
        return _fit_candidate(candidate, fold_images, fold_examples, like)

    report_stage("fitting")
    fold_scenes = map_threads(fit_without_fold, range(fold_count))

    report_stage("scoring")
    image_scenes = [fold_scenes[fold] for fold in image_to_fold]
    indices = range(len(images))
    level_scores = map_threads(lambda index: score_levels(image_scenes[index], variants[index][0], _LEVELS), indices)
    level_penalties = _LEVEL_PENALTY * abs(_LEVELS - _PREFERRED_LEVEL)
    level = select_best_level(np.mean(level_scores, axis=0) - level_penalties, _LEVELS)
    scores = map_threads(lambda index: _score_image(replace(image_scenes[index], level=level), images[index]), indices)
    return _Trial(candidate, training_images, examples, level, float(np.mean(scores)))


def _prepare_variants(
    like: str, tuning: Tuning | None, is_augmented: bool, image: AnnotatedImage
) -> list[TrainingImage]:
    """Return the training image of `image`, followed by those at other object sizes, which have other superpixels."""
    variant_options = [MeanShiftOptions()]
    if is_augmented and tuning is not None:
        for ratio in _AUGMENTATION_SIZE_RATIOS:
            object_size = min(max(ratio * tuning.object_size, 1), MAX_OBJECT_SIZE)
            variant_options.append(MeanShiftOptions(object_size=object_size))
    return [
        prepare_training_image(image.raster, image.annotations, like, options, tuning) for options in variant_options
    ]


def _fit_candidate(candidate: _Candidate, images: list[TrainingImage], examples: list[Examples], like: str) -> Scene:
    return replace(fit_scene(images, examples, like, candidate.config), tuning=candidate.tuning)


def _score_image(scene: Scene, image: AnnotatedImage) -> float:
    """Return the score that `evaluate` would report for the result of `meanshift` with `scene`."""
    result = segment_mean_shift(image.raster, MeanShiftOptions(scene=scene))
    labels = np.where(result.labels == result.background_label, 0, result.labels + 1)
    return float(np.mean([score_labels(scene.like, labels, truth) for truth in image.annotations]))
