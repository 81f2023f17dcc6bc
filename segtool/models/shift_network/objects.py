"""From a shift field to objects: pixels follow their shifts, and the pixels of one mode are one object."""

import math
from typing import NamedTuple

import numpy as np

from segtool import _kernels
from segtool.image.labels import LabelMap, decode_label_pairs, encode_label_pairs, find_largest_members
from segtool.models.shift_network.field import ShiftField

MIN_AREA = 5  # in pixels
MAX_DIVERGENCE = 2.0  # that of opposite unit shifts
_MAX_MERGED_DIVERGENCE = 0.6  # basins whose shifts diverge more are never merged
_DIVERGENCE_WEIGHT = 2.0  # in the merge cost, relative to the excess of log2 diameter
_MAX_MERGE_COST = 0.5
_MIN_LOGIT = 0.0
_AREA_PENALTY = 0.7  # the loss of log confidence for each factor of 2 between actual and predicted diameter


class Objects(NamedTuple):
    """A label image with 0 for the background. Row `i` of the arrays from `areas` on describes label `i`."""

    labels: np.ndarray  # int32 (H, W)
    shifts: np.ndarray  # float32 (2, H, W): those that the pixels followed
    areas: np.ndarray  # 0 for the background
    confidences: np.ndarray  # from 0 to 1
    predicted_diameters: np.ndarray
    modes: np.ndarray  # (n, 2), as (x, y): where the pixels of the object's largest basin converge
    basin_areas: np.ndarray  # of that basin

    def select(self, is_selected: np.ndarray) -> "Objects":
        """Keep the labels for which `is_selected` is true, and renumber them consecutively."""
        kept_labels = np.append(0, np.flatnonzero(is_selected[1:]) + 1)
        if len(kept_labels) == len(self.areas):
            return self
        old_to_new = np.zeros(len(is_selected), np.int32)
        old_to_new[kept_labels] = np.arange(len(kept_labels))
        labels = LabelMap(self.labels, len(is_selected)).relabel(old_to_new).labels
        return Objects(labels, self.shifts, *(column[kept_labels] for column in self[2:]))


def extract_objects(field: ShiftField, valid: np.ndarray | None = None) -> Objects:
    """Return all candidate objects of `field`, including those of low confidence.

    The confidence is the mean length of the shifts, reduced where the area contradicts the predicted diameter.
    """
    is_foreground = field.logits > _MIN_LOGIT
    if valid is not None:
        is_foreground &= valid
    basins, modes = label_basins(field.shifts, is_foreground)
    basin_sums = _kernels.sum_shift_field(*basins, field.shifts, field.log_diameters)
    basin_areas, _, basin_log_diameter_sums = basin_sums
    pairs, divergences = measure_divergences(basins.labels, field.shifts)
    basin_to_object = _merge_basins(pairs, divergences, basin_areas.tolist(), basin_log_diameter_sums.tolist())

    areas, length_sums, log_diameter_sums = (np.bincount(basin_to_object, sums) for sums in basin_sums)
    divisors = np.maximum(areas, 1)
    log_diameters = log_diameter_sums / divisors
    size_errors = abs(np.log2(compute_diameters(divisors)) - log_diameters)
    confidences = np.minimum(length_sums / divisors, 1) * np.exp(-_AREA_PENALTY * size_errors)
    largest_basins = find_largest_members(basin_to_object, basin_areas)
    labels = basins.relabel(basin_to_object, in_place=True).labels
    columns = areas, confidences, np.exp2(log_diameters), modes[largest_basins], basin_areas[largest_basins]
    return Objects(labels, field.shifts, *columns).select(areas >= MIN_AREA)


def compute_diameters(areas: np.ndarray) -> np.ndarray:
    return np.sqrt(4 / np.pi * areas)


def label_basins(shifts: np.ndarray, is_foreground: np.ndarray) -> tuple[LabelMap, np.ndarray]:
    """Label the foreground pixels from 1 by their mode. Also return the modes' positions (n, 2), as (x, y).

    Each pixel points to a neighbor, so its path ends in a short cycle. A mode is a connected component of such cycles.
    """
    successors = _kernels.find_shift_successors(shifts, is_foreground.view(np.uint8))
    cycle_labels, is_on_cycle = _kernels.label_successor_cycles(successors)
    cycle_pixels = np.flatnonzero(is_on_cycle)
    cycles = LabelMap(cycle_labels.reshape(is_foreground.shape), int(cycle_labels.max()) + 1)
    successors.fill(-1)  # reused as the label image of the pixels on cycles
    successors[cycle_pixels] = cycle_labels[cycle_pixels]
    adjacent_cycles = _kernels.find_adjacent_labels(successors.reshape(is_foreground.shape), cycles.count)
    basins = cycles.relabel(_kernels.union_pairs(cycles.count, adjacent_cycles), in_place=True)

    pixel_basins = basins.labels.take(cycle_pixels)
    rows, columns = np.divmod(cycle_pixels, is_foreground.shape[1])
    sums = np.column_stack([np.bincount(pixel_basins, values, basins.count) for values in (columns, rows)])
    return basins, sums / np.bincount(pixel_basins, minlength=basins.count).clip(1)[:, None]


def measure_divergences(labels: np.ndarray, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending pairs (n, 2) of adjacent positive labels, and the shifts' divergence across each boundary.

    The divergence is near `MAX_DIVERGENCE` between two distinct objects, and near 0 between two parts of one object.
    """
    height, width = labels.shape
    flat_labels = labels.ravel()
    keys, differences = [], []
    for component, offset, length in ((shifts[0], width, height), (shifts[1], 1, width)):
        pixels = np.flatnonzero(flat_labels[:-offset] != flat_labels[offset:])
        before, after = flat_labels[pixels], flat_labels[pixels + offset]
        positions = pixels // offset % length
        is_boundary = (before > 0) & (after > 0) & (positions < length - 1)
        pixels, positions, before, after = (values[is_boundary] for values in (pixels, positions, before, after))
        keys.append(encode_label_pairs(np.minimum(before, after), np.maximum(before, after)))
        # The network blurs the reversal over the boundary pixels, so sample one pixel further on each side.
        first = pixels - offset * (positions > 0)
        last = pixels + offset + offset * (positions < length - 2)
        differences.append(component.take(last) - component.take(first))
    unique_keys, inverse, counts = np.unique(np.concatenate(keys), return_inverse=True, return_counts=True)
    pairs = np.column_stack(decode_label_pairs(unique_keys)).astype(np.int32)
    return pairs, np.bincount(inverse, np.concatenate(differences)) / counts


def _merge_basins(
    pairs: np.ndarray, divergences: np.ndarray, areas: list[float], log_diameter_sums: list[float]
) -> np.ndarray:
    """Merge the adjacent basins that are parts of one object, in ascending order of divergence.

    Two regions merge if their shifts hardly diverge and their union is not larger than the predicted diameter allows.
    Returns basin_to_object.
    """
    order = np.argsort(divergences, kind="stable")[: np.count_nonzero(divergences < _MAX_MERGED_DIVERGENCE)]
    parents = list(range(len(areas)))
    merged_edges = []
    for edge, pair, divergence in zip(order.tolist(), pairs[order].tolist(), divergences[order].tolist(), strict=True):
        first, second = (_find_root(parents, basin) for basin in pair)
        area = areas[first] + areas[second]
        log_diameter_sum = log_diameter_sums[first] + log_diameter_sums[second]
        excess = math.log2(compute_diameters(area)) - log_diameter_sum / area  # type: ignore[arg-type]
        if first != second and excess + _DIVERGENCE_WEIGHT * divergence < _MAX_MERGE_COST:
            parents[second] = first
            areas[first], log_diameter_sums[first] = area, log_diameter_sum
            merged_edges.append(edge)
    return _kernels.union_pairs(len(areas), pairs[merged_edges])


def _find_root(parents: list[int], label: int) -> int:
    while parents[label] != label:
        parents[label] = parents[parents[label]]
        label = parents[label]
    return label
