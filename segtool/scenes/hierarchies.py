"""An image's hierarchy under a scene, with what the methods need to know about its leaves.

The leaves come from mean shift superpixels, or from the basins of the shift network.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from segtool import _kernels
from segtool.hierarchy.basins import confidence_to_level, find_leaf_modes
from segtool.hierarchy.build import Oversegmentation
from segtool.hierarchy.calibrated_image import CalibratedImage
from segtool.hierarchy.features import EdgeFeatures
from segtool.hierarchy.mode_seeds import select_leaf_seeds
from segtool.hierarchy.modes import SegmentModes
from segtool.hierarchy.tree import Hierarchy
from segtool.image.labels import LabelMap, find_largest_members
from segtool.models.shift_network.objects import Objects
from segtool.models.tree_ensemble import TreeEnsemble, sigmoid
from segtool.records import record
from segtool.scenes.scene import Scene


class ForegroundEstimate(NamedTuple):
    is_background: np.ndarray  # shape (groups,)
    leaf_confidences: np.ndarray  # shape (leaves,): that the leaf's object is right, from 0 to 1; 0 if it has none


@record
class HierarchyResult(ABC):
    scene: Scene
    image: CalibratedImage
    hierarchy: Hierarchy
    bandwidth: float  # in the units of the options
    superpixels: LabelMap  # at the downsampled resolution
    unconverged_count: int  # in full-resolution pixels

    def get_resolved_options(self) -> dict[str, Any]:
        """Return the option values that were estimated from the image."""
        return get_scene_parameters(self.scene, self.image, self.hierarchy.limits.min_size)

    def count_regions(self, level: float) -> int:
        return int(self.hierarchy.group_leaves_by_level(level).max()) + 1

    @cached_property
    def foreground(self) -> ForegroundEstimate | None:
        """The classes of the regions of the default cut, or None if the scene has no background."""
        return self._estimate_foreground(self.hierarchy.group_leaves_by_level(self.hierarchy.default_level))

    @abstractmethod
    def _estimate_foreground(self, leaf_to_group: np.ndarray) -> ForegroundEstimate | None:
        """Classify the groups of leaves, or return None if the scene has no background."""

    @abstractmethod
    def select_seeds(
        self, color_space: str, leaves: LabelMap, new_to_old: np.ndarray, requested_leaves: np.ndarray
    ) -> SegmentModes:
        """Return a seed for the mode of each of `requested_leaves`. With the network detector, the seeds are the modes.

        `leaves` may subdivide those of the hierarchy, to which `new_to_old` maps them.
        """


@record
class SuperpixelHierarchy(HierarchyResult):
    oversegmentation: Oversegmentation
    leaf_to_superpixel: np.ndarray  # shape (leaves,): the superpixel from which each leaf originates

    def _estimate_foreground(self, leaf_to_group: np.ndarray) -> ForegroundEstimate | None:
        """A group's confidence is its probability of foreground, times the level at which it first merges."""
        classifier = self.scene.foreground_classifier
        if classifier is None:
            return None
        # The graph's statistics belong to the superpixels, which the hierarchy's leaves may have merged or split.
        downsampled_leaves = self.image.sample_downsampled_centers(self.hierarchy.leaves)
        superpixel_to_group = leaf_to_group[self.superpixels.find_dominant_labels(downsampled_leaves)[0]]
        present_groups, superpixel_to_index = np.unique(superpixel_to_group, return_inverse=True)
        log_odds = np.full(leaf_to_group.max() + 1, -np.inf)
        log_odds[present_groups] = predict_foreground(
            classifier, EdgeFeatures(self.image), self.oversegmentation.graph, superpixel_to_index
        )
        # Each group takes the class at its largest leaf, so a group that dominates no superpixel also has one.
        group_to_leaf = find_largest_members(leaf_to_group, self.hierarchy.regions.measure_areas())
        log_odds = log_odds[superpixel_to_group[self.leaf_to_superpixel[group_to_leaf]]]
        is_foreground = log_odds > 0
        confidences = is_foreground * sigmoid(log_odds.clip(0)) * self._find_first_merge_levels(leaf_to_group)
        return ForegroundEstimate(~is_foreground, confidences[leaf_to_group])

    def _find_first_merge_levels(self, leaf_to_group: np.ndarray) -> np.ndarray:
        pairs, levels = self.hierarchy.merges
        group_pairs = leaf_to_group[pairs]
        is_between_groups = group_pairs[:, 0] != group_pairs[:, 1]
        first_levels = np.ones(leaf_to_group.max() + 1)
        np.minimum.at(first_levels, group_pairs[is_between_groups].ravel(), levels[is_between_groups].repeat(2))
        return first_levels

    def select_seeds(
        self, color_space: str, leaves: LabelMap, new_to_old: np.ndarray, requested_leaves: np.ndarray
    ) -> SegmentModes:
        leaf_to_superpixel = self.leaf_to_superpixel[new_to_old]
        return select_leaf_seeds(self.oversegmentation, leaves, leaf_to_superpixel, requested_leaves, color_space)


@record
class BasinHierarchy(HierarchyResult):
    objects: Objects
    leaf_to_object: np.ndarray  # shape (leaves,); 0 for the background

    def _estimate_foreground(self, leaf_to_group: np.ndarray) -> ForegroundEstimate:
        """A group is background unless most of its area is candidates that the default cut keeps apart from that."""
        confidences = self.objects.confidences[self.leaf_to_object]
        is_object = confidence_to_level(confidences, self.scene.level) >= self.hierarchy.default_level
        signed_areas = np.where(is_object, 1, -1) * self.hierarchy.regions.measure_areas()
        return ForegroundEstimate(np.bincount(leaf_to_group, signed_areas) <= 0, confidences)

    def select_seeds(
        self, color_space: str, leaves: LabelMap, new_to_old: np.ndarray, requested_leaves: np.ndarray
    ) -> SegmentModes:
        modes = find_leaf_modes(self.objects, self.hierarchy, self.leaf_to_object, color_space)
        return modes.select(new_to_old[requested_leaves])


def get_scene_parameters(scene: Scene, calibrated: CalibratedImage, min_size: int) -> dict[str, Any]:
    parameters = {"scene": scene.name, "object_size": calibrated.object_size, "min_size": min_size}
    if scene.type.has_background:
        parameters["detector"] = "contrast" if calibrated.objects is None else "network"
    return parameters


def build_contour_graph(
    graph: _kernels.RegionGraph, superpixel_to_group: np.ndarray
) -> tuple[_kernels.RegionGraph, np.ndarray]:
    """Build a graph whose edge `i` is the whole contour of group `i`, between the group and its surroundings.

    Returns that graph, and the indices of the groups that have a neighbor.
    """
    group_count = superpixel_to_group.max() + 1
    contour_graph = graph.build_contour_graph(superpixel_to_group.astype(np.int32), group_count)
    surrounded_groups = np.flatnonzero(contour_graph.get_areas()[group_count:])
    return contour_graph, surrounded_groups


def predict_foreground(
    classifier: TreeEnsemble, features: EdgeFeatures, graph: _kernels.RegionGraph, superpixel_to_group: np.ndarray
) -> np.ndarray:
    """Return each group's log-odds of foreground, from the features of its contour; -inf if it has no neighbor."""
    contour_graph, surrounded_groups = build_contour_graph(graph, superpixel_to_group)
    log_odds = np.full(superpixel_to_group.max() + 1, -np.inf)
    log_odds[surrounded_groups] = features.predict(classifier, contour_graph, surrounded_groups, smaller_first=False)
    return log_odds
