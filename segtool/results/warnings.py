"""Notices for a result that is degenerate, or that does not have the requested number of segments."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from segtool.cluster.color_projection import ColorProjection
from segtool.errors import SegtoolError, format_message, join_messages
from segtool.image.statistics import estimate_noise_variance
from segtool.options import SCENE_TYPE_NAMES, MeanShiftOptions, Options, round_significant
from segtool.results.quality import build_quality_warnings
from segtool.results.result import Result

Rerun = Callable[[Options], Result]  # segments the same image with other options
OptionChanges = dict[str, Any]

_DEGENERATE_NOTICE = "nearly all of the image is one segment"
_DEGENERATE_AREA_FRACTION = 0.97  # of the valid pixels
_MAX_DEGENERATE_SEGMENTS = 3
_MAX_UNIFORM_SPREAD = 0.5  # in Lab units
_MIN_SPREAD_TO_NOISE = 1.5  # below this ratio of color spread to noise, the image contains only noise
_NOISE_SAMPLE_ROWS = 256
_MAX_RERUN_PIXELS = 4_000_000  # a larger image is not segmented again to verify a suggestion
_BANDWIDTH_DIVISOR = 4  # for the last candidate
_AUTOMATIC_BANDWIDTH: OptionChanges = {"bandwidth": "auto"}
_RGB_COLOR_FEATURES: OptionChanges = {"features": "color", "color_space": "rgb"}  # where bandwidths such as 60 apply


def build_warnings(result: Result, options: Options, rerun: Rerun) -> tuple[str, ...]:
    """Return the notices for `result`. `rerun` is called only if `result` is degenerate, to verify suggestions."""
    requested_count = result.parameters.get("segments")
    if requested_count is None:
        has_markers = getattr(options, "marker_option", False)
        if not has_markers and _is_degenerate(result, options):
            return (_format_degenerate_warning(result, options, rerun),)
        if "confidence" in result.details:
            return build_quality_warnings(result, is_blank=_has_dominant_segment(result))
        return ()
    if requested_count == result.segment_count:
        return ()
    reason = _explain_segment_count(result, options, requested_count)
    return (
        format_message(
            "produced {} segments instead of the {} requested: {}", result.segment_count, requested_count, reason
        ),
    )


def _count_valid_pixels(result: Result) -> int:
    return math.prod(result.shape) - result.details["masked_pixels"]


def _explain_segment_count(result: Result, options: Options, requested_count: int) -> str:
    if result.segment_count > requested_count:
        max_size = result.parameters.get("max_size")
        if max_size and max_size < _count_valid_pixels(result):
            return format_message("`max_size={}` allows no fewer", max_size)
        return f"the valid pixels form {result.segment_count} connected components"
    if (options.min_size or 1) > 1:
        return format_message("`min_size={}` allows no more", options.min_size)
    if result.parameters.get("features") == "color":
        return format_message("`bandwidth={:g}` finds no more modes", result.parameters["bandwidth"])
    return "the image cannot be split further"


def _has_explicit_bandwidth(options: Options) -> bool:
    return isinstance(options, MeanShiftOptions) and options.bandwidth != "auto"


def _has_dominant_segment(result: Result) -> bool:
    max_segment_count = 0 if result.segment_table.has_background else _MAX_DEGENERATE_SEGMENTS
    if result.segment_count > max_segment_count:
        return False
    return bool(result.segment_table.sums.areas.max() >= _DEGENERATE_AREA_FRACTION * _count_valid_pixels(result))


def _is_degenerate(result: Result, options: Options) -> bool:
    """Return whether a scene or an explicit bandwidth merged nearly all of a non-uniform image into one segment."""
    if result.parameters.get("scene"):
        is_merged = _has_dominant_segment(result)
    else:
        is_merged = _has_explicit_bandwidth(options) and result.segment_count == 1
    if not is_merged:
        return False
    raster = result.get_overview().raster
    top = max(raster.shape[0] - _NOISE_SAMPLE_ROWS, 0) // 2
    central_rows = raster.slice_rows(top, top + _NOISE_SAMPLE_ROWS)
    noise = math.sqrt(estimate_noise_variance(central_rows.compute_color_features("lab"), central_rows.valid))
    return ColorProjection("lab").measure_spread(raster) > max(_MAX_UNIFORM_SPREAD, _MIN_SPREAD_TO_NOISE * noise)


def _format_degenerate_warning(result: Result, options: Options, rerun: Rerun) -> str:
    """Suggest the option changes that `rerun` confirms or, for a large image, only the automatic bandwidth."""
    if math.prod(result.shape) > _MAX_RERUN_PIXELS:
        suggestions = [_AUTOMATIC_BANDWIDTH] if _has_explicit_bandwidth(options) else []
    else:
        suggestions = _find_effective_changes(result, options, rerun)
    hints = [_format_changes(changes) for changes in suggestions]
    if result.parameters.get("scene"):  # `segments` cuts the scene's hierarchy, at any bandwidth
        hints.append(format_message("`segments=N`"))
    if not hints:
        return _DEGENERATE_NOTICE
    return format_message("{}; try {}", _DEGENERATE_NOTICE, join_messages(", or ", hints))


def _find_effective_changes(result: Result, options: Options, rerun: Rerun) -> list[OptionChanges]:
    """Return the changes that give a non-degenerate result, from the first group of candidates that has any."""
    for candidates in _list_candidate_groups(result, options):
        effective_changes = [changes for changes in candidates if _is_effective(changes, options, rerun)]
        if effective_changes:
            return effective_changes
    return []


def _list_candidate_groups(result: Result, options: Options) -> list[list[OptionChanges]]:
    """Return groups of option changes, the group for the most likely cause first."""
    groups: list[list[OptionChanges]] = []
    bandwidth_reset: OptionChanges = {}
    if _has_explicit_bandwidth(options):
        bandwidth_reset = _AUTOMATIC_BANDWIDTH
        groups.append([_AUTOMATIC_BANDWIDTH, _RGB_COLOR_FEATURES])
    if scene := result.parameters.get("scene"):
        groups.append([bandwidth_reset | {"scene": name} for name in SCENE_TYPE_NAMES if name != scene])
    if bandwidth := result.parameters.get("bandwidth"):
        groups.append([{"bandwidth": round_significant(bandwidth / _BANDWIDTH_DIVISOR)}])
    return groups


def _is_effective(changes: OptionChanges, options: Options, rerun: Rerun) -> bool:
    try:
        trial = rerun(replace(options, **changes))
    except SegtoolError:  # `changes` conflict with `options`, or need too much memory
        return False
    return trial.segment_count > 1 and not _has_dominant_segment(trial)


def _format_changes(changes: OptionChanges) -> str:
    return join_messages(" ", [format_message(f"`{name}={{!r}}`", value) for name, value in changes.items()])
