"""Train the classifier behind `--scene auto`, and write it to segtool/scenes/classifier.json.

    python -m training.train_classifier BSDS_DIRECTORY NUCLEI_DIRECTORY FIELDS_DIRECTORY OBJECT_DIRECTORY...

Each directory contains images/train; an object set without it is skipped. Every image is augmented, and synthetic
images cover the categories that the data sets lack.
"""

import argparse
import json
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.neural_network import MLPClassifier

from segtool import read_image
from segtool.image.preprocessing import preprocess_image
from segtool.image.raster import Raster
from segtool.models.perceptron import FeatureScaling, Perceptron
from segtool.options import InputOptions
from segtool.scenes.classifier import CLASSIFIER_PATH, SCENE_NAMES, describe_views
from segtool.scenes.statistics import Statistics
from segtool.scenes.views import extract_views
from training.synthetic import drawings, layouts
from training.synthetic.augmentation import (
    add_highlights,
    apply_pseudocolor,
    compress_image,
    crop_randomly,
    jitter_colors,
    mask_randomly,
    rescale_image,
    stretch_contrast,
    tile_image,
    upsample_with_detail,
)
from training.synthetic.effects import LabeledImage, sample_log_uniform, simulate_camera
from training.synthetic.micrographs import generate_micrograph
from training.synthetic.objects import generate_objects
from training.synthetic.patchworks import generate_patchwork

_SEED = 0  # selected by the results on val images
_HIDDEN_SIZES = (64, 32)
_L2_PENALTY = 0.03
_BATCH_SIZE = 128
_EPOCH_COUNT = 60
_AVERAGED_EPOCH_COUNT = 20  # the weights after each of the last epochs are averaged
_INPUT_NOISE = 0.4  # in standard deviations of each feature; smooths the decision boundary
_MIN_KNEE_TO_HIGH_VALUE = 0.03
_WEIGHT_DECIMALS = 3
_EPSILON = 1e-6
_SCENE_TO_WEIGHT = {"photo": 3.0, "objects": 1.0, "aerial": 1.5}  # of an example; ambiguous images get photo
_MASK_PROBABILITY = 0.08
_JPEG_PROBABILITY = 0.35
_STRETCH_PROBABILITY = 0.15
_OBJECT_SET_EXAMPLE_COUNT = 40  # times the square root of the image count, so that small sets matter too
_MIN_OBJECT_COUNT = 5  # from two objects up to this count, both photo and objects are acceptable
_MIN_PATCH_COUNT = 25


class Augmentation(NamedTuple):
    """The probability of each augmentation, and the limits of cropping and rescaling."""

    multiband: float
    gray: float
    upsample: float = 0
    downsample: float = 0
    zoom: float = 0  # crop, then rescale within `zoom_range`
    highlights: float = 0
    invert: float = 0
    tile: float = 0
    min_crop_fraction: float = 0.85
    zoom_range: tuple[float, float] = (0.6, 2)


# A photograph may have any resolution, and the other scenes any field of view.
_PHOTO = Augmentation(multiband=0, gray=0.25, upsample=0.25, downsample=0.35, min_crop_fraction=0.9)
_OBJECTS = Augmentation(multiband=0.06, gray=0.25, zoom=0.6, invert=0.2, tile=0.4)
_RENDERED = _OBJECTS._replace(invert=0.05, tile=0.35, min_crop_fraction=0.65, zoom_range=(0.8, 3))
_OBJECT_SET = _OBJECTS._replace(zoom=0.85, tile=0.15, min_crop_fraction=0.5, zoom_range=(0.3, 1.3))
_SPARSE = _OBJECTS._replace(tile=0, min_crop_fraction=0.98, zoom_range=(0.8, 2))
_AERIAL = Augmentation(multiband=0.25, gray=0.08, zoom=0.6, highlights=0.12, tile=0.25)
_SCENE_TO_AUGMENTATION = {"photo": _PHOTO, "objects": _OBJECTS, "aerial": _AERIAL}

ImageSource = Callable[[np.random.Generator, int], np.ndarray]  # returns the image with this index


class Category(NamedTuple):
    scene: str
    get_image: ImageSource
    image_count: int
    copy_count: int = 2  # per image, including the original
    augmentation: Augmentation | None = None  # None selects that of the scene


class Example(NamedTuple):
    category: Category
    statistics: Statistics


def _read_8_bit_image(path: Path) -> np.ndarray:
    raster = preprocess_image(read_image(path), InputOptions()).raster
    return (raster.intensities // (raster.max_intensity // 255)).astype(np.uint8)


def _generate_plain_image(rng: np.random.Generator, index: int) -> np.ndarray:
    """Generate uniform rectangles, two halves, smooth shading or only noise."""
    draw = (drawings.draw_rectangles, drawings.draw_halves, drawings.draw_background)[index % 3]
    noise = rng.choice([0, 0, 1, 3] if draw is drawings.draw_rectangles else [0, 2, 6, 12, 30])
    clean, _ = draw(rng, layouts.sample_shape(rng, 40, 400), rng.choice([1, 3, 3, 4]), noise)
    return simulate_camera(rng, clean, rng.choice([0, 0, 1]), noise)


def _generate_with_min_count(
    generate: Callable[[int], LabeledImage], min_count: int, rng: np.random.Generator, _: int
) -> np.ndarray:
    """Generate images until one has more than `min_count` unique ground truth labels."""
    while True:
        pixels, labels = generate(int(rng.integers(1 << 30)))
        if len(np.unique(labels)) > min_count:
            return pixels


def list_categories(bsds: Path, nuclei: Path, fields: Path, object_sets: list[Path]) -> dict[str, Category]:
    """Return the categories by name. The name seeds the random generator, so renaming one changes its images."""
    photographs = sorted((bsds / "images/train").iterdir())
    micrographs = sorted((nuclei / "images/train").iterdir())
    farmland = sorted((fields / "images/train").iterdir())
    photograph_augmentation = _PHOTO._replace(min_crop_fraction=0.45)
    crop_augmentation = _PHOTO._replace(gray=0.1, upsample=0, downsample=0.1, min_crop_fraction=0.5)
    farmland_augmentation = _AERIAL._replace(zoom=1, min_crop_fraction=0.45, zoom_range=(0.2, 1.4))

    def define_real(scene: str, paths: list[Path], copy_count: int, augmentation: Augmentation) -> Category:
        return Category(scene, lambda _, index: _read_8_bit_image(paths[index]), len(paths), copy_count, augmentation)

    def define_synthetic(scene: str, generate: Callable, count: int, copy_count: int = 2) -> Category:
        return Category(scene, lambda rng, _: generate(rng), count, copy_count)

    def generate_subject(rng: np.random.Generator) -> np.ndarray:
        photograph = read_image(photographs[rng.choice(len(photographs))]).pixels
        texture = photograph if rng.random() < 0.7 else layouts.generate_tissue(rng)
        return layouts.generate_isolated_subject(rng, texture)

    def define_object_set(directory: Path) -> Category:
        paths = sorted((directory / "images/train").iterdir())
        return define_real("objects", paths, round(_OBJECT_SET_EXAMPLE_COUNT / math.sqrt(len(paths))), _OBJECT_SET)

    trainable_sets = [directory for directory in object_sets if (directory / "images/train").is_dir()]
    object_paths = [path for directory in trainable_sets for path in sorted((directory / "images/train").iterdir())]

    def generate_fluorescence(rng: np.random.Generator) -> np.ndarray:
        pixels = _read_8_bit_image(object_paths[rng.integers(len(object_paths))])
        return apply_pseudocolor(rng, rescale_image(pixels, rng.uniform(250, 520) / max(pixels.shape)))

    return {directory.name: define_object_set(directory) for directory in trainable_sets} | {
        "photographs": define_real("photo", photographs, 20, photograph_augmentation),
        "photograph crops": define_real("photo", photographs, 16, crop_augmentation),
        "plain": Category("photo", _generate_plain_image, 240, copy_count=3),
        "subjects": define_synthetic("photo", generate_subject, 300),
        "shapes": define_synthetic("photo", layouts.generate_simple_shape, 120),
        "logos": define_synthetic("photo", layouts.generate_logo, 160),
        "emblems": define_synthetic("photo", layouts.generate_emblem, 300),
        "single discs": define_synthetic("photo", layouts.generate_single_disc, 100),
        "gradients": define_synthetic("photo", layouts.generate_gradient, 100),
        "icons": define_synthetic("photo", layouts.generate_icon, 120, 1),
        "hairlines": define_synthetic("photo", layouts.generate_hairline, 80, 1),
        "lines": define_synthetic("photo", layouts.generate_lines, 60),
        "boxes": define_synthetic("photo", layouts.generate_rectangles, 100),
        "few cells": define_synthetic("photo", layouts.generate_coarse_mosaic, 100),
        "micrographs": define_real("objects", micrographs, 2, _OBJECTS),
        "rendered": Category("objects", lambda rng, _: generate_micrograph(rng), 700, 2, _RENDERED),
        "sparse wells": Category("objects", lambda rng, _: layouts.generate_sparse_well(rng), 80, 3, _SPARSE),
        "spheres": Category("objects", lambda rng, _: layouts.generate_spheres(rng), 170, 2, _SPARSE),
        "aggregates": Category("objects", lambda rng, _: layouts.generate_sphere_cluster(rng), 120, 2, _SPARSE),
        "pseudocolor": define_synthetic("objects", generate_fluorescence, 200),
        "things": Category("objects", partial(_generate_with_min_count, generate_objects, _MIN_OBJECT_COUNT), 400),
        "dishes": define_synthetic("objects", layouts.generate_petri_dish, 70),
        "pages": define_synthetic("objects", layouts.generate_text_page, 90),
        "notes": define_synthetic("objects", layouts.generate_note, 370),
        "clusters": define_synthetic("objects", layouts.generate_organoid, 60),
        "tissues": define_synthetic("objects", layouts.generate_tissue, 120),
        "arrays": define_synthetic("objects", layouts.generate_object_grid, 100),
        "glows": define_synthetic("objects", layouts.generate_star_field, 70),
        "farmland": define_real("aerial", farmland, 25, farmland_augmentation),
        "patchworks": Category(
            "aerial", partial(_generate_with_min_count, generate_patchwork, _MIN_PATCH_COUNT), 140, 3
        ),
        "mosaics": define_synthetic("aerial", layouts.generate_mosaic, 60, 3),
        "gray mosaics": define_synthetic("aerial", lambda rng: layouts.generate_mosaic(rng)[..., :1], 80),
        # Outweighed by "few cells", so that aerial is the second choice for them when photo is excluded.
        "coarse mosaics": define_synthetic("aerial", layouts.generate_coarse_mosaic, 40),
        "landscapes": define_synthetic("aerial", layouts.generate_elevation_image, 80, 3),
    }


def _sample_bernoulli(rng: np.random.Generator, probability: float) -> bool:
    """Return True with `probability`. A certain outcome does not advance `rng`."""
    if probability in (0, 1):
        return probability == 1
    return rng.random() < probability


def augment_image(rng: np.random.Generator, pixels: np.ndarray, augmentation: Augmentation) -> np.ndarray:
    """Return a random variation of the uint8 image `pixels` (H, W, C) that has the same scene type."""
    pixels = np.rot90(pixels, int(rng.integers(4)))
    pixels = jitter_colors(rng, pixels, augmentation.multiband, augmentation.gray)
    size_variate = rng.random()  # selects among the mutually exclusive changes of size
    if augmentation.upsample or augmentation.downsample:
        pixels = crop_randomly(rng, pixels, augmentation.min_crop_fraction)
        if size_variate < augmentation.upsample:
            return upsample_with_detail(rng, pixels)
        if size_variate < augmentation.upsample + augmentation.downsample:
            return rescale_image(pixels, sample_log_uniform(rng, 0.13, 1))
    if _sample_bernoulli(rng, augmentation.zoom):
        pixels = crop_randomly(rng, pixels, augmentation.min_crop_fraction)
        pixels = rescale_image(pixels, sample_log_uniform(rng, *augmentation.zoom_range))
    if _sample_bernoulli(rng, augmentation.highlights):
        pixels = add_highlights(rng, pixels)
    if _sample_bernoulli(rng, augmentation.invert):
        pixels = 255 - pixels
    return tile_image(rng, pixels) if size_variate < augmentation.tile else pixels


def generate_copies(name: str, category: Category, index: int) -> Iterator[Raster]:
    """Yield image `index` of `category`, followed by its augmented copies."""
    image_seed = [index, *name.encode()]
    pixels = np.atleast_3d(category.get_image(np.random.default_rng(image_seed), index))
    yield Raster(pixels)
    rng = np.random.default_rng([*image_seed, 1])
    augmentation = category.augmentation or _SCENE_TO_AUGMENTATION[category.scene]
    for _ in range(category.copy_count - 1):
        copy = augment_image(rng, pixels, augmentation)
        if _sample_bernoulli(rng, _STRETCH_PROBABILITY):
            copy = stretch_contrast(copy)
        if _sample_bernoulli(rng, _JPEG_PROBABILITY):
            copy = compress_image(rng, copy)
        yield mask_randomly(rng, copy, _MASK_PROBABILITY)


def _estimate_scaling(features: np.ndarray) -> FeatureScaling:
    """Estimate a scaling under which `features` (examples, features) have short tails and unit variance."""
    quartiles, high_values = np.quantile(abs(features), (0.25, 0.9), axis=0)
    knees = np.maximum(quartiles, _MIN_KNEE_TO_HIGH_VALUE * high_values) + _EPSILON
    compressed = np.arcsinh(features / knees)
    return FeatureScaling(knees, compressed.mean(0), compressed.std(0) + _EPSILON)


def train_perceptron(features: np.ndarray, categories: list[Category]) -> Perceptron:
    """Train on `features` (examples, features), whose rows belong to `categories`."""
    scaling = _estimate_scaling(features)
    inputs = scaling.standardize_features(features).astype(np.float32)
    targets = np.array([SCENE_NAMES.index(category.scene) for category in categories])
    weights = np.array([_SCENE_TO_WEIGHT[category.scene] for category in categories])
    rng = np.random.default_rng(_SEED)
    model = MLPClassifier(_HIDDEN_SIZES, alpha=_L2_PENALTY, batch_size=_BATCH_SIZE, random_state=_SEED)
    snapshots = []
    for _ in range(_EPOCH_COUNT):
        noisy_inputs = inputs + _INPUT_NOISE * rng.standard_normal(inputs.shape, np.float32)
        model.partial_fit(noisy_inputs, targets, weights, classes=range(len(SCENE_NAMES)))
        snapshots.append([np.vstack(layer) for layer in zip(model.coefs_, model.intercepts_, strict=True)])
    averaged_snapshots = snapshots[-_AVERAGED_EPOCH_COUNT:]
    return Perceptron(scaling, [np.mean(layers, 0) for layers in zip(*averaged_snapshots, strict=True)])


def encode_classifier(feature_names: list[str], perceptron: Perceptron) -> str:
    """Return the text of classifier.json, with one line for each feature's scaling and for each row of weights."""
    scalings = np.transpose(perceptron.scaling)
    features = ",\n".join(
        f"{json.dumps(name)}: {_encode_row(scaling)}" for name, scaling in zip(feature_names, scalings, strict=True)
    )
    layers = "\n], [\n".join(
        ",\n".join(_encode_row(row) for row in layer.round(_WEIGHT_DECIMALS)) for layer in perceptron.layers
    )
    return f'{{"features": {{\n{features}\n}},\n"layers": [[\n{layers}\n]]}}\n'


def _encode_row(values: np.ndarray) -> str:
    return "[" + ",".join(f"{value:.5g}" for value in values) + "]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for data_set in ("bsds", "nuclei", "fields"):
        parser.add_argument(data_set, type=Path)
    parser.add_argument("object_sets", type=Path, nargs="+")
    parser.add_argument("-o", "--output", type=Path, default=CLASSIFIER_PATH, help="write this file instead")
    arguments = parser.parse_args()
    examples = []
    categories = list_categories(arguments.bsds, arguments.nuclei, arguments.fields, sorted(arguments.object_sets))
    for name, category in categories.items():
        rasters = (raster for index in range(category.image_count) for raster in generate_copies(name, category, index))
        descriptions = (describe_views(extract_views(raster)) for raster in rasters)
        category_examples = [Example(category, statistics) for statistics in descriptions if statistics]
        print(f"{name}: {len(category_examples)} examples of {category.scene}", flush=True)
        examples += category_examples
    features = np.array([list(example.statistics.values()) for example in examples], np.float32)
    perceptron = train_perceptron(features, [example.category for example in examples])
    arguments.output.write_text(encode_classifier(list(examples[0].statistics), perceptron))


if __name__ == "__main__":
    main()
