"""Removing segments by their area or by their contact with the border of the field of view."""

from dataclasses import replace

import numpy as np

from segtool.options import CommonOptions
from segtool.results.result import Result

_AREA_TOLERANCE = 1e-10  # relative; an area that the table prints as equal to a limit is within it


def filter_segments_inplace(result: Result, options: CommonOptions) -> Result:
    """Give label 0 to the segments that `options` exclude, and renumber the rest in the same order.

    The labels of `result` are overwritten. Its background keeps its statistics.
    """
    is_kept = _select_segments(result, options)
    removed_count = int(np.count_nonzero(~is_kept))
    result = replace(result, details={"removed_count": removed_count} | result.details)
    if not removed_count:
        return result
    if not is_kept.any():
        result = replace(result, notices=(*result.notices, _describe_total_removal(result, options)))
    new_to_old = np.append(0, np.flatnonzero(is_kept) + 1)
    old_to_new = np.append(0, is_kept.cumsum() * is_kept).astype(np.int32)
    result = replace(result.map_labels_inplace(old_to_new), segment_table=result.segment_table.select(new_to_old))
    if result.details.get("mode_count"):
        result = replace(result, details=result.details | {"mode_count": _count_modes(result)})
    return result


def _count_modes(result: Result) -> int:
    """Count the different modes that the segments report."""
    modes = (segment.mode for segment in result.segment_table)
    return len({(*mode["position"], *mode["features"]) for mode in modes if mode})


def _select_segments(result: Result, options: CommonOptions) -> np.ndarray:
    """Return whether each label from 1 is kept."""
    is_kept = np.ones(result.segment_count, bool)
    if options.exclude_border:
        is_kept &= ~result.segment_table.sums.find_border_contacts(result.image.get_field_of_view(result.shape))[1:]
    if options.has_area_limit:
        areas = _measure_areas(result)
        is_kept &= areas >= (options.min_area or 0) * (1 - _AREA_TOLERANCE)
        is_kept &= areas <= (options.max_area or np.inf) * (1 + _AREA_TOLERANCE)
    return is_kept


def _measure_areas(result: Result) -> np.ndarray:
    from segtool.measurement.regionprops import measure_areas

    return measure_areas(result.labels, result.segment_table.sums, result.image)


def _describe_total_removal(result: Result, options: CommonOptions) -> str:
    notice = "the filters removed every segment"
    if not options.has_area_limit:
        return notice
    areas = _measure_areas(result)
    return f"{notice}; the areas were {areas.min():.6g} to {areas.max():.6g} {result.unit}²"
