"""Label images from any source, for measuring: every label keeps its stored number."""

from typing import Any, NamedTuple

import numpy as np

from segtool.errors import ImageError
from segtool.image.labels import LabelMap
from segtool.io.readers.labels import LabelImage, read_label_images

_MAX_LABEL_NUMBER = int(np.iinfo(np.int64).max)
_MASK_VALUES = (1, 255)  # the foreground of a binary mask, in any dtype


class InstanceLabels(NamedTuple):
    labels: np.ndarray  # (H, W) int32, consecutive from 1 in the order of `numbers`; 0 for the background
    numbers: np.ndarray  # int64, indexed by label
    notices: tuple[str, ...] = ()


def read_instance_labels(source: Any) -> InstanceLabels:
    """Read a path, an array, a Pillow image or a Picture. A binary mask is split into its connected components."""
    label_image, *other_images = read_label_images(source)
    if other_images:
        raise ImageError(f"it holds {len(other_images) + 1} label images; save each as its own file")
    labels = label_image.labels.clip(min=0).astype(np.int32)
    numbers = _convert_to_numbers(label_image)
    if negative_count := int(np.count_nonzero(numbers < 0)):  # they precede the positive labels
        notice = "negative labels were treated as background"
        return InstanceLabels((labels - negative_count).clip(min=0), numbers[numbers >= 0], (notice,))
    is_binary_mask = len(numbers) == 2 and (numbers[1] in _MASK_VALUES or label_image.white_label is not None)
    return _label_components(labels) if is_binary_mask else InstanceLabels(labels, numbers)


def _convert_to_numbers(label_image: LabelImage) -> np.ndarray:
    values = label_image.stored_values
    if (is_fractional := values % 1 != 0).any():
        raise ImageError(f"labels must be integers, but one is {values[is_fractional][0]:g}")
    if max(abs(int(values.min())), int(values.max())) > _MAX_LABEL_NUMBER:
        raise ImageError(f"labels must fit in a signed 64-bit integer, but range from {values.min()} to {values.max()}")
    return values.astype(np.int64)


def _label_components(mask: np.ndarray) -> InstanceLabels:
    """Number the 8-connected components of an int32 image of 0 and 1."""
    components, _ = LabelMap(mask - 1, 1).label_components_inplace(is_8_connected=True)
    notice = f"the labels are a binary mask, so its {components.count} connected components were numbered"
    notices = (notice,) if components.count > 1 else ()
    return InstanceLabels(components.labels + 1, np.arange(components.count + 1), notices)
