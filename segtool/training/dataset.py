"""Reading and validating the images and ground truth of a training set."""

import os
from typing import NamedTuple

import numpy as np

from segtool.api import ImageLike, load_image
from segtool.errors import ImageError, format_message
from segtool.image.instances import Instances, extract_instances, extract_labeled_regions
from segtool.image.preprocessing import preprocess_image
from segtool.image.raster import Raster
from segtool.io.readers.labels import LabelImage, check_same_size, read_annotations
from segtool.options import InputOptions
from segtool.scenes.registry import SCENE_TYPES

GroundTruthLike = np.ndarray | str | os.PathLike[str]


class AnnotatedImage(NamedTuple):
    raster: Raster
    annotations: list[np.ndarray]  # a label image (H, W) per annotator; 0 is background or unlabeled
    has_nonzero_background: bool = False  # in the file, such as black objects on white

    @property
    def object_count(self) -> int:
        return int(np.count_nonzero(np.bincount(self.annotations[0].ravel())[1:]))

    def split_in_half(self) -> list["AnnotatedImage"]:
        """Split the image across its longer side, so that each part has half of the labeled pixels."""
        axis = int(np.argmax(self.raster.shape))
        labeled_coordinates = np.nonzero(self.annotations[0])[axis]
        split_index = max(int(np.median(labeled_coordinates)), 1)
        if axis == 0:
            return [self._crop(np.s_[:split_index, :]), self._crop(np.s_[split_index:, :])]
        return [self._crop(np.s_[:, :split_index]), self._crop(np.s_[:, split_index:])]

    def _crop(self, window: tuple[slice, ...]) -> "AnnotatedImage":
        valid = None if self.raster.valid is None else self.raster.valid[window].copy()
        raster = self.raster.with_intensities(self.raster.intensities[window].copy(), valid)
        return AnnotatedImage(raster, [labels[window] for labels in self.annotations])


def read_annotated_image(
    image: ImageLike, truth: GroundTruthLike, index: int, options: InputOptions, like: str
) -> AnnotatedImage:
    """Read `image` and its ground truth. Error messages identify an input that has no path by `index`."""
    image_name = os.fspath(image) if isinstance(image, str | os.PathLike) else f"images[{index}]"
    try:
        raster = preprocess_image(load_image(image, options), options).raster
    except ImageError as error:
        raise ImageError(format_message("{}: {}", image_name, error)) from None
    truth_name = os.fspath(truth) if isinstance(truth, str | os.PathLike) else f"truths[{index}]"
    annotations = read_annotations(truth, truth_name)
    check_same_size(image_name, raster.shape, truth_name, annotations)
    instances = [_extract_training_labels(annotation, like) for annotation in annotations]
    label_images = [each.labels if raster.valid is None else each.labels * raster.valid for each in instances]
    if not all(labels.any() for labels in label_images):
        raise ImageError(f"the ground truth {truth_name} is empty: no pixel of {image_name} has a label other than 0")
    return AnnotatedImage(raster, label_images, instances[0].has_nonzero_background)


def _extract_training_labels(annotation: LabelImage, like: str) -> Instances:
    """Return the labels that `evaluate` uses for the score of `like`: covering for photo, otherwise object F1."""
    if SCENE_TYPES[like].is_frame_relative:
        return Instances(extract_labeled_regions(annotation.labels), has_nonzero_background=False)
    return extract_instances(annotation.labels, annotation.white_label)
