"""`max_size` in a scene with a background: the objects are found without it, and only they are then split."""

from dataclasses import replace
from typing import Any

import numpy as np

from segtool.hierarchy.tree import SizeLimits, bisect_oversized_regions
from segtool.image.labels import LabelMap
from segtool.image.raster import Raster
from segtool.results.result import Partition


def split_oversized_objects(partition: Partition, raster: Raster, limits: SizeLimits) -> Partition:
    """Bisect the objects above `limits.max_size`. Each part inherits the fields of its object."""
    background_label = partition.background_label
    object_count = partition.count if background_label is None else background_label
    if not object_count:
        return partition
    is_background = partition.labels == object_count
    objects = LabelMap(np.where(is_background, -1, partition.labels), object_count)
    parts, new_to_old = bisect_oversized_regions(objects, raster, limits)
    if background_label is not None:
        new_to_old = np.append(new_to_old, background_label)
        background_label = parts.count
    segments = LabelMap(np.where(is_background, parts.count, parts.labels), len(new_to_old))
    fields = {name: [values[label] for label in new_to_old] for name, values in partition.segment_fields.items()}
    if "mode" in fields:
        fields["mode"] = list(map(_limit_support, fields["mode"], segments.measure_areas().tolist()))
    return replace(
        partition,
        labels=segments.labels,
        count=segments.count,
        segment_fields=fields,
        background_label=background_label,
    )


def _limit_support(mode: dict[str, Any], area: int) -> dict[str, Any]:
    return mode | {"pixels": min(mode["pixels"], area)}
