"""The partition of `measure`, which comes from a label image instead of from a segmentation."""

import numpy as np

from segtool.image.labels import LabelMap
from segtool.results.result import Partition


def build_external_partition(labels: np.ndarray, valid: np.ndarray | None) -> tuple[Partition, np.ndarray]:
    """Convert int32 `labels` (H, W), where 0 is the background, without the labels that have no valid pixel.

    Also return the original label of each label of the result, from 0.
    """
    visible = LabelMap(labels.copy() if valid is None else np.where(valid, labels, -1), int(labels.max()) + 1)
    is_present = visible.measure_areas() > 0
    object_labels = np.flatnonzero(is_present[1:]) + 1
    old_to_new = np.full(visible.count, len(object_labels))  # the background is last in a partition
    old_to_new[object_labels] = np.arange(len(object_labels))
    partition = Partition(
        visible.relabel(old_to_new, in_place=True).labels,
        int(is_present.sum()),
        background_label=len(object_labels) if is_present[0] else None,
        is_ordered=True,
    )
    return partition, np.append(0, object_labels)
