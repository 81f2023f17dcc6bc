"""Region metrics (Arbeláez, Maire, Fowlkes and Malik, 2011) and object detection metrics against ground truth.

`labels` and `truth` are arrays of the same shape with small non-negative integers. Each element stands for one pixel,
or for `weights` pixels. With `partial`, ground truth label 0 means unlabeled.
"""

from typing import NamedTuple

import numpy as np

from segtool.image.labels import compute_contingency_table

_MIN_MATCH_IOU = 0.5  # above this intersection over union, an object can match only one segment


class RegionScores(NamedTuple):
    covering: float  # the best IoU of each ground truth region, weighted by its area
    pri: float  # probabilistic Rand index: the fraction of pixel pairs on whose grouping both agree
    vi: float  # variation of information, in bits


class ObjectCounts(NamedTuple):
    matched_count: int
    predicted_count: int  # segments that count as an object
    true_count: int

    @property
    def f1(self) -> float:
        total = self.predicted_count + self.true_count
        return 2 * self.matched_count / total if total else 1.0


class ObjectScores(NamedTuple):
    object_f1: float
    object_precision: float
    object_recall: float


class _Overlaps(NamedTuple):
    """The pairs of a predicted segment and a ground truth region that intersect."""

    predicted_labels: np.ndarray  # per pair
    true_labels: np.ndarray
    intersections: np.ndarray
    predicted_areas: np.ndarray  # per label
    true_areas: np.ndarray

    def compute_ious(self) -> np.ndarray:
        area_sums = self.predicted_areas[self.predicted_labels] + self.true_areas[self.true_labels]
        return self.intersections / (area_sums - self.intersections)


def _find_overlaps(labels: np.ndarray, truth: np.ndarray, weights: np.ndarray | None) -> _Overlaps:
    predicted_labels, true_labels, counts = compute_contingency_table(labels, truth, weights)
    intersections = counts.astype(float)
    predicted_areas = np.bincount(predicted_labels, intersections)
    true_areas = np.bincount(true_labels, intersections)
    return _Overlaps(predicted_labels, true_labels, intersections, predicted_areas, true_areas)


def score_regions(
    labels: np.ndarray, truth: np.ndarray, weights: np.ndarray | None = None, partial: bool = False
) -> RegionScores:
    """Compute the region metrics. Predicted label 0 counts as a segment."""
    if partial:
        is_labeled = truth > 0
        if not is_labeled.any():
            return RegionScores(covering=1.0, pri=1.0, vi=0.0)
        return score_regions(labels[is_labeled], truth[is_labeled], None if weights is None else weights[is_labeled])
    overlaps = _find_overlaps(labels, truth, weights)
    predicted_labels, true_labels, intersections, predicted_areas, true_areas = overlaps
    total = intersections.sum()

    best_ious = np.zeros(len(true_areas))
    np.maximum.at(best_ious, true_labels, overlaps.compute_ious())
    pair_count = max(total * (total - 1), 1)
    disagreement_count = predicted_areas @ predicted_areas + true_areas @ true_areas - 2 * intersections @ intersections
    information = intersections @ np.log2(
        predicted_areas[predicted_labels] * true_areas[true_labels] / intersections**2
    )
    return RegionScores(
        covering=float(best_ious @ true_areas / total),
        pri=float(1 - disagreement_count / pair_count),
        vi=float(information / total),
    )


def count_objects(
    labels: np.ndarray, truth: np.ndarray, weights: np.ndarray | None = None, partial: bool = False
) -> ObjectCounts:
    """Count matches by IoU. Label 0 is the background. With `partial`, only mostly labeled segments are predictions."""
    overlaps = _find_overlaps(labels, truth, weights)
    is_true_object = overlaps.true_labels > 0
    is_match = (overlaps.compute_ious() > _MIN_MATCH_IOU) & (overlaps.predicted_labels > 0) & is_true_object
    if partial:
        labeled_areas = np.bincount(overlaps.predicted_labels, overlaps.intersections * is_true_object)
        is_prediction = 2 * labeled_areas > overlaps.predicted_areas
    else:
        is_prediction = overlaps.predicted_areas > 0
    return ObjectCounts(
        matched_count=int(is_match.sum()),
        predicted_count=int(is_prediction[1:].sum()),
        true_count=int(np.count_nonzero(overlaps.true_areas[1:])),
    )


def aggregate_region_scores(images: list[list[RegionScores]]) -> RegionScores:
    """Average the scores of each image against each of its annotations, as the BSDS benchmark does.

    Covering weights an image by its annotation count. The other metrics weight all images equally.
    """
    _, pri, vi = np.mean([np.mean(image, axis=0) for image in images], axis=0).tolist()
    covering = float(np.mean([scores.covering for image in images for scores in image]))
    return RegionScores(covering, pri, vi)


def aggregate_object_scores(images: list[list[ObjectCounts]]) -> ObjectScores:
    """F1 is the mean over the images; precision and recall are over all objects."""
    f1 = float(np.mean([np.mean([counts.f1 for counts in image]) for image in images]))
    all_counts = [counts for image in images for counts in image]
    matched_count, predicted_count, true_count = np.sum(all_counts, axis=0).tolist()
    return ObjectScores(f1, matched_count / max(predicted_count, 1), matched_count / max(true_count, 1))
