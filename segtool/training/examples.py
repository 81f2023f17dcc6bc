"""Training images, and the weighted examples that they yield for the merge cost and the foreground classifier."""

from functools import partial
from typing import NamedTuple

import numpy as np

from segtool import _kernels
from segtool.hierarchy.agglomeration import CostFunction, MergeSequence, agglomerate_inplace
from segtool.hierarchy.build import oversegment
from segtool.hierarchy.features import EdgeFeatures
from segtool.image.labels import compute_contingency_table, merge_small_groups
from segtool.image.raster import Raster
from segtool.models.tree_ensemble import TreeEnsemble, sigmoid
from segtool.options import MeanShiftOptions
from segtool.records import record
from segtool.scenes.calibration import Tuning, calibrate_image
from segtool.scenes.hierarchies import build_contour_graph
from segtool.scenes.registry import SCENE_TYPES

_AREA_EXPONENT = 0.7  # an edge's weight is this power of the smaller region's relative area, capped at 1
_MIN_RESIDUAL = 0.04  # so that some correctly predicted edges are also sampled
_ROUND_SAMPLE_DIVISOR = 4  # one merge round may supply a quarter of the examples: a few rounds hold most weight
_UNLABELED_WEIGHT = 0.25
_MIN_FULL_WEIGHT_FRACTION = 1 / 6  # of the median object area; a smaller object has a lower weight
# An edge with the background recurs whenever the background grows. These factors compensate the other edges.
_WITHIN_OBJECT_FACTOR = 4.5
_BETWEEN_OBJECTS_FACTOR = 8.0
_MAX_SEGMENT_WEIGHT = 4.0  # relative to a median object; it limits the weight of the background


class Examples(NamedTuple):
    features: np.ndarray  # float32, shape (examples, features)
    targets: np.ndarray  # probabilities, shape (examples,)
    weights: np.ndarray  # shape (examples,)


class Overlaps(NamedTuple):
    """The sparse contingency table of the superpixels and the ground truth segments of one annotation."""

    superpixels: np.ndarray
    segments: np.ndarray
    areas: np.ndarray  # in downsampled pixels

    def find_dominant_segments(self, superpixel_to_region: np.ndarray) -> np.ndarray:
        """Return the ground truth segment that has the largest overlap with each region.

        Segment 0 must cover at least half of the region, because an aggregate of many objects is not background.
        """
        regions, segments, areas = compute_contingency_table(
            superpixel_to_region[self.superpixels], self.segments, self.areas
        )
        region_areas = np.bincount(regions, areas)
        is_minority_background = (segments == 0) & (2 * areas < region_areas[regions])
        areas[is_minority_background] = 0
        max_areas = np.zeros(len(superpixel_to_region))
        np.maximum.at(max_areas, regions, areas)
        is_dominant = areas == max_areas[regions]
        region_to_segment = np.zeros(len(superpixel_to_region), int)
        region_to_segment[regions[is_dominant]] = segments[is_dominant]
        return region_to_segment


@record
class TrainingImage:
    """An annotated image, reduced to its region adjacency graph. Areas are in downsampled pixels."""

    graph: _kernels.RegionGraph
    features: EdgeFeatures
    overlaps: list[Overlaps]  # one per annotation
    has_background: bool  # ground truth label 0 is the background; otherwise it means unlabeled
    min_area: float
    full_weight_area: float  # an incorrect merge of a region of this area has the full weight
    weight: float = 1.0  # relative to other images
    split_error_weight: float = 1.0  # relative to a merge error; ignored if `has_background`

    def agglomerate(self, merge_cost: TreeEnsemble) -> MergeSequence:
        return agglomerate_inplace(self.graph.copy(), partial(self.features.predict, merge_cost))

    def cut_hierarchy(self, merges: MergeSequence, level: float) -> np.ndarray:
        """Return the segment of each superpixel in the cut at `level`, after merging those under `min_area`."""
        areas = self.graph.get_areas()
        superpixel_to_group = merges.cut_at_level(level, len(areas))
        merge_ranks = merges.find_merge_ranks(self.graph.pairs, len(areas))
        sorted_pairs = self.graph.pairs[np.argsort(merge_ranks, kind="stable")]
        group_areas = np.bincount(superpixel_to_group, areas)
        group_to_segment = merge_small_groups(group_areas, superpixel_to_group[sorted_pairs], round(self.min_area))
        return group_to_segment[superpixel_to_group]

    def collect_merge_examples(
        self, cost_function: CostFunction, prior: TreeEnsemble | None, count: int, rng: np.random.Generator
    ) -> Examples:
        """Agglomerate with `cost_function`, and sample about `count` of the edges that it evaluates.

        Edges with a high weight and a large residual are sampled most often. For an edge between two unlabeled
        regions, the prediction of `prior` replaces the ground truth.
        """
        superpixel_to_region = np.arange(self.graph.region_count)
        no_features = self.features.compute_rows(self.graph, np.zeros(0, int))
        round_examples = [Examples(no_features, np.zeros(0), np.zeros(0))]
        round_residuals = [np.zeros(0)]
        count_per_round = count // _ROUND_SAMPLE_DIVISOR + 1

        def evaluate_and_sample(graph: _kernels.RegionGraph, edges: np.ndarray) -> np.ndarray:
            costs = cost_function(graph, edges)
            if len(edges):
                targets, weights = self._compute_targets(graph, edges, superpixel_to_region, prior)
                residuals = abs(targets - sigmoid(costs)) + _MIN_RESIDUAL
                indices, weights = _sample_by_importance(weights, residuals, count_per_round, rng)
                features = self.features.compute_rows(graph, edges[indices])
                round_examples.append(Examples(features, targets[indices], weights))
                round_residuals.append(residuals[indices])
            return costs

        def record_merges(merged_pairs: np.ndarray) -> None:
            old_to_new = np.arange(len(superpixel_to_region))
            old_to_new[merged_pairs[:, 1]] = merged_pairs[:, 0]
            superpixel_to_region[:] = old_to_new[superpixel_to_region]

        agglomerate_inplace(self.graph.copy(), evaluate_and_sample, record_merges)
        examples = concatenate_examples(round_examples)
        indices, weights = _sample_by_importance(examples.weights, np.concatenate(round_residuals), count, rng)
        return Examples(examples.features[indices], examples.targets[indices], self.weight * (weights / weights.sum()))

    def _compute_targets(
        self,
        graph: _kernels.RegionGraph,
        edges: np.ndarray,
        superpixel_to_region: np.ndarray,
        prior: TreeEnsemble | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the probability that each of `edges` is a ground truth boundary, and the weight of each."""
        pairs = graph.pairs[edges]
        smaller_areas = graph.get_areas()[pairs].min(1)
        segment_pairs = np.array(  # shape (annotations, edges, 2)
            [overlaps.find_dominant_segments(superpixel_to_region)[pairs] for overlaps in self.overlaps]
        )
        targets = (segment_pairs[..., 0] != segment_pairs[..., 1]).mean(0)
        if self.has_background:
            return targets, self._compute_object_weights(segment_pairs[0], smaller_areas)
        weights = np.minimum(smaller_areas / self.full_weight_area, 1) ** _AREA_EXPONENT
        is_unlabeled = ~segment_pairs.any(axis=(0, 2))
        weights[targets == 0] *= self.split_error_weight
        weights[is_unlabeled] *= _UNLABELED_WEIGHT if prior else 0
        if prior:
            targets[is_unlabeled] = sigmoid(self.features.predict(prior, graph, edges[is_unlabeled]))
        return targets, weights

    def _compute_object_weights(self, segment_pairs: np.ndarray, smaller_areas: np.ndarray) -> np.ndarray:
        """Weight edges relative to the area of their objects, so that a small object counts as much as a large one."""
        segment_areas = np.bincount(self.overlaps[0].segments, self.overlaps[0].areas)
        full_weight_areas = segment_areas.clip(_MIN_FULL_WEIGHT_FRACTION * self.full_weight_area, self.full_weight_area)
        weights = np.minimum(smaller_areas / full_weight_areas[segment_pairs].min(1), 1) ** _AREA_EXPONENT
        is_within_segment = segment_pairs[:, 0] == segment_pairs[:, 1]
        factors = np.where(is_within_segment, _WITHIN_OBJECT_FACTOR, _BETWEEN_OBJECTS_FACTOR)
        return weights * np.where(segment_pairs.all(1), factors, 1)

    def collect_foreground_examples(self, superpixel_to_group: np.ndarray) -> Examples:
        """Return an example for each group that has a neighbor. Its target is the fraction that is foreground."""
        contour_graph, groups = build_contour_graph(self.graph, superpixel_to_group)
        overlaps = self.overlaps[0]
        overlap_groups = superpixel_to_group[overlaps.superpixels]
        areas = np.bincount(overlap_groups, overlaps.areas)[groups]
        foreground_areas = np.bincount(overlap_groups, overlaps.areas * (overlaps.segments > 0))[groups]
        weights = np.sqrt(areas / self.full_weight_area).clip(1, _MAX_SEGMENT_WEIGHT)
        weights *= self.weight / np.sqrt(len(weights) + 1)  # so that images with many objects do not dominate
        features = self.features.compute_rows(contour_graph, groups, smaller_first=False)
        return Examples(features, foreground_areas / areas, weights)


def prepare_training_image(
    raster: Raster,
    annotations: list[np.ndarray],
    like: str,
    options: MeanShiftOptions | None = None,
    tuning: Tuning | None = None,
) -> TrainingImage:
    """Oversegment `raster` as the scene type `like` does. Each of `annotations` is an integer label image (H, W)."""
    options = options or MeanShiftOptions()
    scene_type = SCENE_TYPES[like]
    image = calibrate_image(raster, scene_type, options, tuning).image
    oversegmentation = oversegment(image, image.channels, options)
    superpixels = oversegmentation.superpixels.labels
    overlaps = [_compute_overlaps(superpixels, image.sample_downsampled_centers(labels)) for labels in annotations]
    areas = np.concatenate([np.bincount(table.segments, table.areas)[1:] for table in overlaps])
    median_area = float(np.median(areas[areas > 0])) if areas.any() else image.superpixel_size
    min_area = oversegmentation.limits.min_size / image.downsample_factor**2
    return TrainingImage(
        oversegmentation.graph, EdgeFeatures(image), overlaps, scene_type.has_background, min_area, median_area
    )


def concatenate_examples(batches: list[Examples]) -> Examples:
    return Examples(*map(np.concatenate, zip(*batches, strict=True)))


def _compute_overlaps(superpixels: np.ndarray, ground_truth: np.ndarray) -> Overlaps:
    is_valid = superpixels >= 0
    return Overlaps(*compute_contingency_table(superpixels[is_valid], ground_truth[is_valid]))


def _sample_by_importance(
    weights: np.ndarray, residuals: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw up to about `count` indices, with probabilities proportional to `weights * residuals`.

    Returns the indices, and their weights divided by those probabilities, which keeps the sample unbiased.
    """
    importances = weights * residuals
    probabilities = np.minimum(count * importances / max(importances.sum(), np.finfo(float).tiny), 1)
    indices = np.flatnonzero(rng.random(len(weights)) < probabilities)
    return indices, weights[indices] / probabilities[indices]
