"""The classifier behind `--scene auto`.

A small multilayer perceptron, stored in classifier.json, evaluates the statistics of two views of an image. Its output
is continuous in those statistics, so a small change of the image seldom changes the scene.
"""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from segtool.image.raster import Raster
from segtool.models.perceptron import FeatureScaling, Perceptron
from segtool.scenes.empty_field import is_empty_field
from segtool.scenes.statistics import Statistics, describe_detail, describe_frame, flatten_statistics, is_uniform
from segtool.scenes.views import Views, extract_views

CLASSIFIER_PATH = Path(__file__).with_name("classifier.json")
SCENE_NAMES = ("photo", "objects", "aerial")  # in the order of the perceptron's outputs


class SceneSample(Protocol):
    """A large image, of which the classifier reads only the views."""

    @property
    def is_georeferenced(self) -> bool: ...

    def read_views(self) -> Views | None:
        """Return the views of the whole image, as `extract_views` does."""


class Classification(NamedTuple):
    scene_name: str
    is_empty_field: bool = False  # a micrograph without objects, for which zero segments is the correct result


def classify_scene(image: Raster | SceneSample, allow_photo: bool = True) -> Classification:
    """Classify an image as photo, aerial or objects."""
    if image.is_georeferenced:
        return Classification("aerial")
    views = extract_views(image) if isinstance(image, Raster) else image.read_views()
    statistics = describe_views(views)
    if views is None or not statistics:
        return Classification("photo" if allow_photo else "objects")
    if is_empty_field(views.frame, statistics):
        return Classification("objects", is_empty_field=True)
    logits = _predict_logits(statistics)
    if not allow_photo:
        del logits["photo"]
    return Classification(max(logits, key=logits.__getitem__))


def describe_views(views: Views | None) -> Statistics:
    """Return the statistics of `views`, or an empty dict for a tiny or uniform image."""
    if views is None or is_uniform(views.frame):
        return {}
    groups = {"frame": describe_frame(views.frame), "detail": describe_detail(views.detail)}
    return flatten_statistics(groups) | {"multiband": not views.frame.is_gray_or_rgb}


def _predict_logits(statistics: Statistics) -> dict[str, float]:
    feature_names, perceptron = _load_classifier()
    logits = perceptron.predict_logits(np.array([statistics[name] for name in feature_names]))
    return dict(zip(SCENE_NAMES, logits.tolist(), strict=True))


@cache
def _load_classifier() -> tuple[list[str], Perceptron]:
    """Return the names of the perceptron's features, and the perceptron."""
    document = json.loads(CLASSIFIER_PATH.read_bytes())
    scaling = FeatureScaling(*np.array(list(document["features"].values())).T)
    return list(document["features"]), Perceptron(scaling, [np.array(layer) for layer in document["layers"]])
