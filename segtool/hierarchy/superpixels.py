"""Superpixels: connected components of pixels with similar filtered colors, from which agglomeration starts.

Regions grow in rounds. In each round, every region merges with the neighbor that is nearest in color, if that is within
a threshold that depends on the region's weight.
"""

from typing import NamedTuple

import numpy as np

from segtool import _kernels
from segtool.hierarchy.calibrated_image import CalibratedImage
from segtool.image.labels import LabelMap, argsort_nonnegative, create_empty_labels, merge_small_groups, sum_by_label
from segtool.image.raster import Raster
from segtool.image.statistics import sample_pixels
from segtool.parallel import run_concurrently

# Color distances, in units of the automatic sigma.
_SAME_MODE_DISTANCE = 0.2
_HIGH_CONTRAST_DISTANCE = 3.5
_THIN_LINE_CONTRAST = 3.5  # between a line and the pixels on both of its sides
_SAME_LINE_DISTANCE = 1.5

# The fraction of the minimum size that a high-contrast component needs: a small blurred object is mostly mixed pixels.
_MIN_CORE_FRACTION = 0.25


def find_superpixels(image: CalibratedImage, filtered: np.ndarray, min_size: float) -> tuple[LabelMap, np.ndarray]:
    """Return the superpixels and the mean of `filtered` in each, shape (superpixels, channels).

    `filtered` is (channels, h, w) float32, and `min_size` is in downsampled pixels.
    """
    shape = image.downsampled.shape
    valid = image.downsampled.valid
    sigma = image.color_sigma
    filtered = np.ascontiguousarray(filtered)
    # Mixed pixels along edges have almost no weight, so they merge into one side and form no region of their own.
    weights = _kernels.compute_pixel_weights(image.channels, sigma).ravel()
    min_weight = max(_MIN_CORE_FRACTION * min(min_size, image.superpixel_size), 1)
    thresholds = MergeThresholds(
        (min_weight, image.superpixel_size), (np.inf, _HIGH_CONTRAST_DISTANCE * sigma, _SAME_MODE_DISTANCE * sigma)
    )
    seed_regions = create_empty_labels(shape, valid) if image.seed_regions is None else image.seed_regions
    if image.is_8_connected:
        diagonal_pairs = _kernels.find_diagonal_pairs(
            seed_regions, filtered, _HIGH_CONTRAST_DISTANCE * sigma, _THIN_LINE_CONTRAST * sigma
        )
        regions = PixelGroups.from_image(filtered, weights, seed_regions, diagonal_pairs, thresholds)
        # Agglomeration considers only boundaries of nonzero length, so the runs of a thin diagonal line merge here.
        regions = regions.merge_neighbors_inplace(
            _kernels.relabel_pairs_inplace(diagonal_pairs, regions.pixel_to_region),
            MergeThresholds.uniform(_SAME_LINE_DISTANCE * sigma),
        )
    else:
        regions = PixelGroups.from_image(filtered, weights, seed_regions, np.empty((0, 2), np.int32), thresholds)
    superpixels = regions.to_label_map(shape)
    if image.is_flat_background is None:
        return superpixels, regions.colors
    # Flat background changes from label -1 to one new label, and each of its components becomes a superpixel.
    np.add(superpixels.labels, image.is_flat_background * np.int32(superpixels.count + 1), out=superpixels.labels)
    components, component_to_label = superpixels.label_components_inplace(is_8_connected=False)
    background_color = sample_pixels(filtered, image.is_flat_background).mean(1, dtype=np.float32)
    return components, np.vstack([regions.colors, background_color])[component_to_label]


class MergeThresholds(NamedTuple):
    """The maximum color distance at which a region of low, medium or high weight merges with a neighbor."""

    min_weights: tuple[float, float]  # the lower bounds of medium and high weight
    distances: tuple[float, float, float]

    @classmethod
    def uniform(cls, distance: float) -> "MergeThresholds":
        return cls((0, 0), (distance, distance, distance))

    def group_regions(self, neighbor_keys: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, int]:
        """Merge each region with its nearest neighbor within the threshold. Return region_to_group and the count."""
        return _kernels.label_successor_trees_inplace(
            _kernels.select_nearest_neighbors(neighbor_keys, weights, self.min_weights, self.distances)
        )


class PixelGroups(NamedTuple):
    """The intermediate state of region growing."""

    pixel_to_region: np.ndarray  # (h * w,) int32 in row-major order; -1 for masked pixels
    colors: np.ndarray  # (regions, channels) float32 means
    weights: np.ndarray  # (regions,) float32

    @classmethod
    def from_image(
        cls,
        channels: np.ndarray,
        weights: np.ndarray,
        seed_regions: np.ndarray,
        extra_pairs: np.ndarray,
        thresholds: MergeThresholds,
    ) -> "PixelGroups":
        """Grow regions over the 4-connected neighbors within each seed region, and over the (n, 2) `extra_pairs`.

        `channels` is (channels, h, w), `weights` is (h * w,), and `seed_regions` is (h, w) with -1 for masked pixels.
        The first round, which is by far the largest, reads the pixel grid directly and needs no edge list.
        """
        colors = channels.reshape(len(channels), -1).T
        neighbor_keys = _kernels.compute_pixel_neighbor_keys(channels, seed_regions)
        _kernels.update_neighbor_keys_inplace(extra_pairs, colors, neighbor_keys)
        region_to_group, group_count = thresholds.group_regions(neighbor_keys, weights)
        del neighbor_keys
        pairs, group_statistics = run_concurrently(
            lambda: _kernels.find_adjacent_pairs(region_to_group.reshape(seed_regions.shape), seed_regions),
            lambda: _kernels.compute_mean_colors(region_to_group, group_count, colors, weights),
        )
        if len(extra_pairs):
            pairs = np.concatenate([pairs, _kernels.relabel_pairs_inplace(extra_pairs.copy(), region_to_group)])
        return cls(region_to_group, *group_statistics).merge_neighbors_inplace(pairs, thresholds)

    def merge_neighbors_inplace(self, pairs: np.ndarray, thresholds: MergeThresholds) -> "PixelGroups":
        """Merge every region with its nearest neighbor in color within `thresholds`, until nothing changes.

        `pairs`, (n, 2) int32, lists the adjacent regions. Both `pairs` and `self.pixel_to_region` are overwritten.
        """
        colors = self.colors
        weights = self.weights
        index_maps = [self.pixel_to_region]
        while True:
            neighbor_keys = _kernels.create_neighbor_keys(len(colors))
            _kernels.update_neighbor_keys_inplace(pairs, colors, neighbor_keys)
            region_to_group, group_count = thresholds.group_regions(neighbor_keys, weights)
            if group_count == len(colors):
                break
            colors, weights = _kernels.compute_mean_colors(region_to_group, group_count, colors, weights)
            pairs = _kernels.relabel_pairs_inplace(pairs, region_to_group)
            index_maps.append(region_to_group)
        # The maps are composed from last to first, so that only one pass is over the pixels.
        composed_map = index_maps.pop()
        while index_maps:
            previous_map = index_maps.pop()[None]
            _kernels.map_labels(previous_map, composed_map, previous_map)
            composed_map = previous_map[0]
        return PixelGroups(composed_map, colors, weights)

    def to_label_map(self, shape: tuple[int, ...]) -> LabelMap:
        return LabelMap(self.pixel_to_region.reshape(shape), len(self.colors))


def merge_small_components(components: LabelMap, raster: Raster, min_size: int) -> LabelMap:
    """Merge each component smaller than `min_size` with the neighbors that are nearest in mean color."""
    areas = components.measure_areas()
    if areas.min() >= min_size:
        return components
    pairs = components.find_adjacent_pairs(is_8_connected=True)
    colors = (sum_by_label(*components, raster.intensities) / areas[:, None]).astype(np.float32)
    differences = colors.take(pairs[:, 0], axis=0) - colors.take(pairs[:, 1], axis=0)
    order = argsort_nonnegative(np.einsum("ij,ij->i", differences, differences))
    return components.relabel(merge_small_groups(areas, pairs.take(order, axis=0), min_size))
