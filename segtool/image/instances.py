"""From a label image to instances, so that a binary mask or a class map has one label per object.

Input labels are 0 for the background, -1 for masked pixels, and otherwise consecutive from 1.
"""

from typing import NamedTuple

import numpy as np

from segtool.image.labels import LabelMap

# A class map has many components per label, and its largest one does not dominate. An occluded instance has few.
_MIN_COMPONENTS_PER_CLASS = 2
_MAX_LARGEST_COMPONENT_FRACTION = 0.75
# A nonzero background is one component that covers much of the image border.
_MIN_BACKGROUND_CONNECTED_FRACTION = 0.5
_MIN_BORDER_FRACTION = 0.5  # if most of the other components are enclosed by it
_CONCLUSIVE_BORDER_FRACTION = 0.75  # in any case
# Among dense objects it covers less of the border, but separates many components that fill most of the image.
_MIN_DENSE_COMPONENT_RATIO = 8  # other components per component of the background's label


class Instances(NamedTuple):
    labels: np.ndarray  # 0 for the background and for masked pixels
    has_nonzero_background: bool


class _Components(NamedTuple):
    """The 8-connected components of every label, including 0."""

    indices: np.ndarray  # per pixel; -1 where masked
    labels: np.ndarray  # per component
    areas: np.ndarray


def extract_instances(labels: np.ndarray, white_label: int | None = None) -> Instances:
    """Split a binary mask or a class map into connected components. Instance labels keep their partition.

    A nonzero label that surrounds the others is the background if it is a class or `white_label`.
    """
    if labels.max() < 1:
        return Instances(labels.clip(0), False)
    components = _label_components(labels)
    is_class_map = labels.max() == 1 or _is_class_map(components)
    background = _find_surrounding_label(components)
    if not (is_class_map or background == white_label):
        background = 0
    is_object = components.labels != background
    if is_class_map or len(np.unique(components.labels[is_object])) == 1:
        instance_labels = is_object.cumsum()
    else:
        instance_labels = np.where(components.labels == 0, background, components.labels)
    component_to_instance = np.append(instance_labels * is_object, 0)  # the last entry is for index -1
    return Instances(component_to_instance[components.indices], background != 0)


def extract_labeled_regions(labels: np.ndarray) -> np.ndarray:
    """Return the regions of a partial annotation. One label cannot tell regions apart, so its components do."""
    labels = labels.clip(0)
    return _label_components(labels - 1).indices + 1 if labels.max() == 1 else labels


def _label_components(labels: np.ndarray) -> _Components:
    label_map = LabelMap(labels.astype(np.int32, order="C"), int(labels.max()) + 1)
    components, component_to_label = label_map.label_components_inplace(is_8_connected=True)
    return _Components(components.labels, component_to_label, components.measure_areas())


def _is_class_map(components: _Components) -> bool:
    is_labeled = components.labels > 0
    _, label_indices = np.unique(components.labels[is_labeled], return_inverse=True)
    areas = components.areas[is_labeled]
    label_areas = np.bincount(label_indices, areas)
    largest_areas = np.zeros(len(label_areas))
    np.maximum.at(largest_areas, label_indices, areas)
    has_many_components = len(areas) >= _MIN_COMPONENTS_PER_CLASS * len(label_areas)
    return has_many_components and bool(np.mean(largest_areas / label_areas) < _MAX_LARGEST_COMPONENT_FRACTION)


def _find_surrounding_label(components: _Components) -> int:
    """Return the label of the component that surrounds the others, or 0 if none does."""
    indices = components.indices
    border = np.concatenate([indices[0], indices[-1], indices[:, 0], indices[:, -1]])
    border_lengths = np.bincount(border[border >= 0], minlength=len(components.labels))
    candidate = border_lengths.argmax()
    label = int(components.labels[candidate])
    is_other_label = components.labels != label
    connected_fraction = components.areas[candidate] / components.areas[~is_other_label].sum()
    if not is_other_label.any() or connected_fraction < _MIN_BACKGROUND_CONNECTED_FRACTION:
        return 0
    other_areas = components.areas[is_other_label]
    has_many_others = len(other_areas) >= _MIN_DENSE_COMPONENT_RATIO * np.count_nonzero(~is_other_label)
    if has_many_others and other_areas.sum() - other_areas.max() > components.areas.sum() / 2:
        return label
    enclosed_area = other_areas[border_lengths[is_other_label] == 0].sum()
    is_mostly_enclosed = enclosed_area > other_areas.sum() / 2
    min_border_fraction = _MIN_BORDER_FRACTION if is_mostly_enclosed else _CONCLUSIVE_BORDER_FRACTION
    return label if border_lengths[candidate] > min_border_fraction * len(border) else 0
