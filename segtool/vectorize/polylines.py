"""Ragged arrays of polylines, stored so that NumPy operations apply to all of them at once."""

from typing import NamedTuple

import numpy as np

from segtool.image.labels import decode_label_pairs, encode_label_pairs


class Polylines(NamedTuple):
    points: np.ndarray  # (n, 2), as (x, y)
    offsets: np.ndarray  # polyline i is points[offsets[i] : offsets[i + 1]]

    @property
    def first_indices(self) -> np.ndarray:
        return self.offsets[:-1]

    @property
    def last_indices(self) -> np.ndarray:
        return self.offsets[1:] - 1

    @property
    def point_to_polyline(self) -> np.ndarray:
        return np.arange(len(self.first_indices)).repeat(np.diff(self.offsets))

    def mark_endpoints(self) -> np.ndarray:
        """Return whether each point is the first or last of its polyline."""
        is_endpoint = np.zeros(len(self.points), bool)
        is_endpoint[self.first_indices] = True
        is_endpoint[self.last_indices] = True
        return is_endpoint

    def select_points(self, is_selected: np.ndarray) -> "Polylines":
        return Polylines(self.points[is_selected], counts_to_offsets(is_selected)[self.offsets])

    def densify(self) -> tuple["Polylines", np.ndarray]:
        """Insert a point at every pixel corner of axis-aligned polylines. Also return the original points' indices."""
        displacements = np.diff(self.points, axis=0, append=self.points[-1:])
        step_counts = abs(displacements).sum(1)
        step_counts[self.last_indices] = 1
        dense_to_original, steps = expand_counts(step_counts)
        original_to_dense = counts_to_offsets(step_counts)
        directions = np.sign(displacements)
        steps = steps[:, None].astype(self.points.dtype)
        points = self.points[dense_to_original] + directions[dense_to_original] * steps
        return Polylines(points, original_to_dense[self.offsets]), original_to_dense[:-1]


class Spans(NamedTuple):
    """Contiguous ranges of points in polylines. The points of all spans are concatenated as their members."""

    first_indices: np.ndarray
    last_indices: np.ndarray
    point_indices: np.ndarray  # each member's index in the polylines; endpoints are included
    point_to_span: np.ndarray  # each member's span
    offsets: np.ndarray  # the index of each span's first member

    @classmethod
    def from_endpoints(cls, first_indices: np.ndarray, last_indices: np.ndarray) -> "Spans":
        counts = last_indices - first_indices + 1
        point_to_span, steps = expand_counts(counts)
        return cls(
            first_indices,
            last_indices,
            first_indices[point_to_span] + steps,
            point_to_span,
            counts_to_offsets(counts)[:-1],
        )

    def sum_values(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.offsets)

    def find_max_errors(self, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each span's maximum of `errors` (one per member) without its endpoints, and that point's index."""
        errors = np.where(self.point_indices == self.first_indices[self.point_to_span], -1, errors)
        errors[self.point_indices == self.last_indices[self.point_to_span]] = -1
        max_errors = np.maximum.reduceat(errors, self.offsets)
        candidates = np.flatnonzero(errors == max_errors[self.point_to_span])
        # Ties go to the middle candidate; otherwise a long staircase would be split one step per iteration.
        candidate_counts = np.bincount(self.point_to_span[candidates], minlength=len(self.offsets))
        candidate_offsets = counts_to_offsets(candidate_counts)
        middle_candidates = candidates[(candidate_offsets[:-1] + candidate_offsets[1:]) // 2]
        return max_errors.clip(0), self.point_indices[middle_candidates]

    def measure_chord_distances(self, points: np.ndarray) -> np.ndarray:
        """Return each member's distance from the line segment between its span's endpoints."""
        offsets = (points[self.point_indices] - points[self.first_indices][self.point_to_span]).astype(float)
        chords = (points[self.last_indices] - points[self.first_indices]).astype(float)[self.point_to_span]
        projections = dot_rows(offsets, chords) / np.maximum(dot_rows(chords, chords), np.finfo(float).tiny)
        return compute_norms(offsets - projections.clip(0, 1)[:, None] * chords)


def list_spans(polylines: Polylines, is_breakpoint: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and last index of each span between consecutive breakpoints.

    `is_breakpoint` has one element per point, and must be True at the endpoints of every polyline.
    """
    is_first, is_last = is_breakpoint.copy(), is_breakpoint.copy()
    is_first[polylines.last_indices] = False
    is_last[polylines.first_indices] = False
    return np.flatnonzero(is_first), np.flatnonzero(is_last)


def counts_to_offsets(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)])


def expand_counts(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Repeat each index i `counts[i]` times. Return the repeated indices and each one's zero-based repetition."""
    indices = np.arange(len(counts)).repeat(counts)
    return indices, np.arange(len(indices)) - counts_to_offsets(counts)[indices]


def encode_points(points: np.ndarray) -> np.ndarray:
    """Return an int64 key for each pixel corner in `points` (n, 2). Keys ascend in row-major order."""
    return encode_label_pairs(points[:, 1], points[:, 0])


def decode_points(keys: np.ndarray) -> np.ndarray:
    y, x = decode_label_pairs(keys)
    return np.column_stack([x, y])


def dot_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[:, 0] * second[:, 0] + first[:, 1] * second[:, 1]


def compute_norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(dot_rows(vectors, vectors))
