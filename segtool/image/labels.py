"""Label images: relabeling, adjacency, label-pair keys and contingency tables."""

from typing import NamedTuple

import numpy as np

from segtool import _kernels

_KEY_SHIFT = 32  # a 64-bit key holds two 32-bit values
_KEY_LOW_MASK = (1 << _KEY_SHIFT) - 1
_CHUNK_VALUE_COUNT = 1 << 20  # bounds the float64 copy that `sum_by_label` makes


class LabelMap(NamedTuple):
    labels: np.ndarray  # int32 (H, W); 0 to count - 1, and -1 for masked pixels
    count: int  # type: ignore[assignment]

    def relabel(self, label_to_group: np.ndarray, in_place: bool = False) -> "LabelMap":
        """Map each label through `label_to_group` (count,). Pixels that map to -1 become masked."""
        labels = self.labels if in_place else np.empty_like(self.labels)
        _kernels.map_labels(self.labels, label_to_group.astype(np.int32, copy=False), labels)
        return LabelMap(labels, int(label_to_group.max()) + 1)

    def measure_areas(self) -> np.ndarray:
        return _kernels.count_pixels(*self)

    def measure_centroids(self) -> np.ndarray:
        areas, coordinate_sums, _ = _kernels.measure_labels(*self)
        return coordinate_sums / areas[:, None]

    def find_adjacent_pairs(self, is_8_connected: bool) -> np.ndarray:
        """Return the pairs (n, 2) of labels that are adjacent under 4-connectivity or 8-connectivity."""
        return _kernels.find_adjacent_labels(self.labels, self.count, is_8_connected)

    def measure_boundary_lengths(self, pairs: np.ndarray) -> np.ndarray:
        """Count the pixel sides between the labels of each pair (n, 2). The lower label must be first."""
        labels = self.labels
        boundary_keys = []
        for first, second in ((labels[:-1], labels[1:]), (labels[:, :-1], labels[:, 1:])):
            indices = np.divmod(np.flatnonzero(first != second), max(first.shape[1], 1))
            sides = first[indices], second[indices]
            boundary_keys.append(encode_label_pairs(np.minimum(*sides), np.maximum(*sides)))
        return count_occurrences(encode_label_pairs(*pairs.T), np.concatenate(boundary_keys))

    def find_dominant_labels(self, other_labels: np.ndarray, factor: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each label, the label of `other_labels` that overlaps it most, and the size of the overlap.

        `other_labels` is downsampled by `factor` relative to this label image.
        """
        return _kernels.find_max_overlaps(self.labels, self.count, other_labels, factor)

    def select_labels(self, is_selected: np.ndarray) -> "LabelMap":
        """Renumber the labels where `is_selected` (count,) is True consecutively, and mask all other pixels."""
        return self.relabel(is_selected.cumsum() * is_selected - 1)

    def label_components_inplace(self, is_8_connected: bool) -> tuple["LabelMap", np.ndarray]:
        """Overwrite the labels with their connected components. Also return each component's original label."""
        component_to_label = _kernels.label_components_inplace(self.labels, is_8_connected)
        return LabelMap(self.labels, len(component_to_label)), component_to_label


def create_empty_labels(shape: tuple[int, int], valid: np.ndarray | None) -> np.ndarray:
    """Return an int32 label image with 0 for valid pixels and -1 for masked pixels."""
    return np.zeros(shape, np.int32) if valid is None else valid.astype(np.int32) - 1


def rank_by_area(areas: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return each label's zero-based rank by descending area, as int32.

    Ties are broken by the top and then the left of `boxes` (n, 4), whose rows are (left, top, right, bottom).
    """
    order = np.lexsort((boxes[:, 0], boxes[:, 1], -areas))
    return np.argsort(order).astype(np.int32)


def relabel_by_area_inplace(segments: LabelMap) -> np.ndarray:
    """Overwrite the labels with the public numbering: from 1 by descending area, and 0 for masked pixels."""
    areas, _, boxes = _kernels.measure_labels(*segments)
    _kernels.map_labels(segments.labels, rank_by_area(areas, boxes) + 1, segments.labels, 0)
    return segments.labels


def sum_by_label(labels: np.ndarray, label_count: int, pixels: np.ndarray) -> np.ndarray:
    """Sum `pixels` (H, W, C) over each label of `labels` (H, W), as float64 (label_count, C)."""
    sums = np.zeros((label_count, pixels.shape[2]))
    chunk_height = max(_CHUNK_VALUE_COUNT // pixels[0].size, 1)
    for top in range(0, len(labels), chunk_height):
        rows = slice(top, top + chunk_height)
        chunk = pixels[rows]
        if chunk.dtype.char not in "BHd":  # the kernel accepts uint8, uint16 and float64
            chunk = chunk.astype(float)
        _kernels.sum_pixels_inplace(labels[rows], chunk, sums)
    return sums


def find_largest_members(item_to_group: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the index of the largest item of each group, or -1 for an empty group."""
    ascending_order = np.argsort(sizes, kind="stable")
    group_to_largest = np.full(item_to_group.max() + 1, -1)
    group_to_largest[item_to_group[ascending_order]] = ascending_order
    return group_to_largest


def merge_small_groups(sizes: np.ndarray, pairs: np.ndarray, min_size: int) -> np.ndarray:
    """Return each item's group after merging, in order, every pair in which a group is smaller than `min_size`."""
    return _kernels.union_small_sets(sizes, pairs, min_size)


def argsort_nonnegative(values: np.ndarray) -> np.ndarray:
    """Return the stable argsort of non-negative int32 or float32 `values`, faster than `np.argsort`.

    The bit patterns of such values have the same order as the values, so each is packed above its index and sorted.
    """
    keys = np.arange(len(values), dtype=np.uint64)
    high_halves = keys.view(np.uint32)[int(np.little_endian) :: 2]
    high_halves[:] = values.view(np.uint32)
    keys.sort()
    keys &= _KEY_LOW_MASK
    return keys.view(np.int64)


def encode_label_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Pack each pair into one int64 key. Keys sort by `first` and then by `second`.

    Both arrays hold integers that fit in int32, and `second` must be non-negative.
    """
    keys = first.astype(np.int64)
    keys <<= _KEY_SHIFT
    return np.bitwise_or(keys, second, out=keys, dtype=np.int64)


def decode_label_pairs(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Invert `encode_label_pairs`. Both results are int64."""
    return keys >> _KEY_SHIFT, keys & _KEY_LOW_MASK


def count_occurrences(queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Count how often each element of `queries` occurs in `keys`."""
    sorted_keys = np.sort(keys)
    return np.searchsorted(sorted_keys, queries, "right") - np.searchsorted(sorted_keys, queries, "left")


class ContingencyTable(NamedTuple):
    """One entry per pair of labels that occurs, sorted by the first label and then by the second."""

    first_labels: np.ndarray
    second_labels: np.ndarray
    counts: np.ndarray  # element counts, or sums of weights


def compute_contingency_table(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray | None = None
) -> ContingencyTable:
    """Count the label pairs of two non-empty arrays of the same shape, whose labels are in [0, 2**31)."""
    first, second = first.ravel(), second.ravel()
    # Run-length encoding first leaves far fewer keys to sort.
    is_run_start = np.append(True, (first[1:] != first[:-1]) | (second[1:] != second[:-1]))
    run_starts = np.flatnonzero(is_run_start)
    if weights is None:
        run_weights = np.diff(run_starts, append=len(first))
    else:
        run_weights = np.add.reduceat(weights, run_starts, dtype=float)
    run_keys = encode_label_pairs(first[run_starts], second[run_starts])
    keys, run_to_entry = np.unique(run_keys, return_inverse=True)
    counts = np.bincount(run_to_entry, run_weights).astype(run_weights.dtype)
    return ContingencyTable(*decode_label_pairs(keys), counts)
