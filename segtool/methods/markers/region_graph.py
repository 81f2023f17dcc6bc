"""The region graph for the random walker: the leaves of the hierarchy, with a prior for each class.

The random walker alone favors the class with the longer strokes, and ignores similar colors elsewhere in the image.
Each region therefore has weak priors from its color and from its geodesic distance to each class. Leaves that
contain seeds of several classes are split first, so that every seed retains its class.

Lengths are in the scene's units. The constants were tuned together on strokes drawn by benchmarks/strokes.py on BSDS
train.
"""

from typing import NamedTuple

import numpy as np

from segtool import _kernels
from segtool.graph.csr import Graph
from segtool.image.labels import LabelMap, compute_contingency_table, sum_by_label
from segtool.image.raster import Raster
from segtool.methods.markers.seeds import Seeds
from segtool.methods.region_affinity import SIDES_PER_PIXEL
from segtool.scenes.hierarchies import HierarchyResult

# An edge weight is the boundary length times exp(-sum) of three terms in [0, 1], with these weights.
_LEVEL_WEIGHT = 9.0  # the level at which the hierarchy merges the two regions
_CONTRAST_WEIGHT = 1.2  # the distance between their mean colors
_APPEARANCE_WEIGHT = 3.0  # the total variation distance between their appearance probabilities
_HALF_CONTRAST = 12.0  # Lab units

_APPEARANCE_PRIOR = 2e-5  # per unit of area
_COLOR_BANDWIDTH = 9.0  # Lab units
_MIN_LIKELIHOOD = 1e-3  # a color that resembles no class has equal probabilities
_MAX_SAMPLE_SIZE = 256  # seeded regions per class
_BATCH_SIZE = 4096

_GEODESIC_PRIOR = 4e-5  # per unit of area
_GEODESIC_LEVEL_EXPONENT = 8  # only boundaries with a high merge level add much distance
_GEODESIC_COST_PER_LENGTH = 3e-4
_GEODESIC_DISTANCE_RANGE = 1e-3, 1e3

_IMAGE_BORDER_PRIOR = 0.017  # per unit of image border length
_DISTANCE_PRIOR = 1e-9  # per unit of area and of squared distance from the seeds of other classes
_CONFIDENCE_EXPONENT = 3  # of the fraction of the image border that is nearest to the background class

_SWEEP_COUNT = 4  # enough for a path to reverse direction twice
_GRADIENT_SCALE = 4.0  # in units of the region's mean squared gradient, so that noise costs little
_SAMPLE_ROW_COUNT = 256


class SeededRegionGraph(NamedTuple):
    regions: LabelMap
    graph: Graph
    region_to_class: np.ndarray  # -1 for unseeded regions
    priors: np.ndarray  # (regions, classes)


def build_seeded_region_graph(hierarchy_result: HierarchyResult, raster: Raster, seeds: Seeds) -> SeededRegionGraph:
    calibrated_image = hierarchy_result.image
    hierarchy = hierarchy_result.hierarchy
    pixel_size = 1 / (calibrated_image.scale * calibrated_image.downsample_factor)
    regions, region_to_leaf = split_conflicting_regions(hierarchy.regions, seeds, raster)
    seed_regions = regions.labels.take(seeds.pixel_indices)
    seed_classes = np.full(regions.count, -1)
    seed_classes[seed_regions] = seeds.classes

    pixel_counts, coordinate_sums, _ = _kernels.measure_labels(*regions)
    areas = pixel_counts * pixel_size**2
    centroids = coordinate_sums / pixel_counts[:, None] * pixel_size
    colors = _compute_mean_colors(regions, pixel_counts, raster) * calibrated_image.gain
    seed_counts = np.bincount(seed_regions, minlength=regions.count)
    appearance = _compute_appearance_probabilities(colors, seed_classes, seed_counts)

    pairs = regions.find_adjacent_pairs(hierarchy.limits.is_8_connected)
    first, second = pairs.T
    levels = hierarchy.find_merge_levels(region_to_leaf[pairs].astype(np.int32))
    contrasts = np.linalg.norm(colors[first] - colors[second], axis=1)
    exponents = _LEVEL_WEIGHT * levels + _CONTRAST_WEIGHT * contrasts / (contrasts + _HALF_CONTRAST)
    exponents += _APPEARANCE_WEIGHT * sum(abs(column[first] - column[second]) for column in appearance.T) / 2
    weights = np.maximum(regions.measure_boundary_lengths(pairs), 1) * pixel_size * np.exp(-exponents)
    graph = Graph.from_pairs(pairs, weights, SIDES_PER_PIXEL * areas, areas)

    centroid_distances = np.linalg.norm(centroids[first] - centroids[second], axis=1)
    edge_costs = levels**_GEODESIC_LEVEL_EXPONENT + _GEODESIC_COST_PER_LENGTH * centroid_distances
    cost_graph = Graph.from_pairs(pairs, edge_costs, graph.self_weights, areas)
    geodesic = _compute_geodesic_probabilities(cost_graph, seed_classes)
    priors = areas[:, None] * (_APPEARANCE_PRIOR * appearance + _GEODESIC_PRIOR * geodesic)

    # The class nearest to most of the image border is the background. Its prior rises there and far from other seeds.
    border_lengths = _measure_image_border_lengths(regions) * pixel_size
    border_fractions = np.bincount(geodesic.argmax(1), border_lengths, len(seeds.values)) / (border_lengths.sum() or 1)
    background = border_fractions.argmax()
    is_foreground_seed = (seed_classes >= 0) & (seed_classes != background)
    squared_distances = _compute_min_squared_distances(centroids, centroids[is_foreground_seed])
    confidence = border_fractions.max() ** _CONFIDENCE_EXPONENT
    background_prior = _IMAGE_BORDER_PRIOR * border_lengths + _DISTANCE_PRIOR * areas * squared_distances
    priors[:, background] += confidence * background_prior
    return SeededRegionGraph(regions, graph, seed_classes, priors)


def _compute_mean_colors(regions: LabelMap, pixel_counts: np.ndarray, raster: Raster) -> np.ndarray:
    means = sum_by_label(*regions, raster.intensities) / pixel_counts[:, None]
    mean_raster = raster.with_intensities(means.round().astype(raster.intensities.dtype)[None])
    return mean_raster.compute_color_features("lab")[:, 0].T


def _compute_appearance_probabilities(
    colors: np.ndarray, seed_classes: np.ndarray, seed_counts: np.ndarray
) -> np.ndarray:
    """Return (regions, classes) probabilities, from a kernel density estimate of each class's seed colors."""
    likelihoods = np.empty((len(colors), seed_classes.max() + 1), np.float32)
    for class_index, column in enumerate(likelihoods.T):
        sample = _subsample(np.flatnonzero(seed_classes == class_index))
        weights = np.sqrt(seed_counts[sample], dtype=np.float32)
        for rows in _list_batches(len(colors)):
            falloffs = 1 + _compute_squared_distances(colors[rows], colors[sample]) / _COLOR_BANDWIDTH**2
            column[rows] = 1 / (falloffs * falloffs * falloffs) @ weights / weights.sum()
    return _normalize_rows(likelihoods + _MIN_LIKELIHOOD)


def _compute_geodesic_probabilities(cost_graph: Graph, seed_classes: np.ndarray) -> np.ndarray:
    """Return (regions, classes) probabilities, proportional to the inverse squared geodesic distance to each class."""
    distances = np.full((seed_classes.max() + 1, len(seed_classes)), np.inf, np.float32)
    for class_index, row in enumerate(distances):
        row[seed_classes == class_index] = 0
        _kernels.relax_graph_distances_inplace(*cost_graph.csr_arrays, row)
    return _normalize_rows(distances.T.clip(*_GEODESIC_DISTANCE_RANGE) ** -2)


def _measure_image_border_lengths(regions: LabelMap) -> np.ndarray:
    labels = regions.labels
    border_labels = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    return np.bincount(border_labels[border_labels >= 0], minlength=regions.count)


def _compute_min_squared_distances(points: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return the squared distance from each point to the nearest in a subsample of `references`."""
    sample = _subsample(references)
    return np.concatenate(
        [_compute_squared_distances(points[rows], sample).min(1) for rows in _list_batches(len(points))]
    )


def _compute_squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (np.square(first).sum(1)[:, None] + np.square(second).sum(1) - 2 * first @ second.T).clip(0)


def _subsample(values: np.ndarray) -> np.ndarray:
    return values[:: len(values) // _MAX_SAMPLE_SIZE + 1]


def _list_batches(count: int) -> list[slice]:
    return [slice(start, start + _BATCH_SIZE) for start in range(0, count, _BATCH_SIZE)]


def _normalize_rows(values: np.ndarray) -> np.ndarray:
    return values / values.sum(1, keepdims=True)


def split_conflicting_regions(regions: LabelMap, seeds: Seeds, raster: Raster) -> tuple[LabelMap, np.ndarray]:
    """Split regions so that each has seeds of at most one class. Also return each region's original label."""
    seed_regions = regions.labels.take(seeds.pixel_indices)
    # A seed group is the seeds of one class in one region.
    group_regions, group_classes, counts = compute_contingency_table(seed_regions, seeds.classes)
    conflicting_regions = np.flatnonzero(np.bincount(group_regions) > 1)
    region_to_original = list(range(regions.count))
    if not len(conflicting_regions):
        return regions, np.array(region_to_original)
    # A stroke that barely overlaps a region has a low front speed there, and so takes little of it.
    speeds = counts / np.bincount(seeds.classes)[group_classes]
    order = np.lexsort((seeds.classes, seed_regions))
    group_pixels = np.split(seeds.pixel_indices[order], counts.cumsum()[:-1])
    labels = regions.labels.copy()
    boxes = _kernels.measure_labels(*regions)[2]
    for region in conflicting_regions.tolist():
        left, top, right, bottom = boxes[region].tolist()
        window = np.s_[top:bottom, left:right]
        groups = np.flatnonzero(group_regions == region)
        groups = groups[np.argsort(-speeds[groups], kind="stable")]
        window_offset = top * raster.shape[1] + left
        seed_coordinates = [np.divmod(group_pixels[group] - window_offset, raster.shape[1]) for group in groups]
        pixel_to_group = _assign_nearest_seeds(
            raster.intensities[window], labels[window] == region, seed_coordinates, speeds[groups]
        )
        for group_index in range(1, len(groups)):
            labels[window][pixel_to_group == group_index] = len(region_to_original)
            region_to_original.append(region)
    return LabelMap(labels, len(region_to_original)), np.array(region_to_original)


def _assign_nearest_seeds(
    intensities: np.ndarray,
    is_inside: np.ndarray,
    seed_coordinates: list[tuple[np.ndarray, np.ndarray]],
    speeds: np.ndarray,
) -> np.ndarray:
    """Return the uint8 (H, W) index of the seed group with the least geodesic distance / speed, or 0 if unreachable."""
    intensities = np.ascontiguousarray(intensities)
    gradient_unit = _GRADIENT_SCALE * _compute_mean_squared_gradient(intensities, is_inside)
    pixel_to_group = np.zeros(is_inside.shape, np.uint8)
    min_times = np.full(is_inside.shape, np.inf, np.float32)
    times = np.empty_like(min_times)
    for index, (coordinates, speed) in enumerate(zip(seed_coordinates, speeds.tolist(), strict=True)):
        times.fill(np.inf)
        times[coordinates] = 0
        _kernels.relax_pixel_distances_inplace(
            intensities, is_inside.view(np.uint8), gradient_unit, times, _SWEEP_COUNT
        )
        times /= speed
        pixel_to_group[times < min_times] = index
        np.minimum(min_times, times, out=min_times)
    return pixel_to_group


def _compute_mean_squared_gradient(intensities: np.ndarray, is_inside: np.ndarray) -> float:
    """Return the mean squared difference between horizontal neighbors, plus the quantization variance."""
    rows = slice(None, None, len(intensities) // _SAMPLE_ROW_COUNT + 1)
    differences = np.diff(intensities[rows].astype(np.float32), axis=1)[is_inside[rows, 1:] & is_inside[rows, :-1]]
    quantization_variance = intensities.shape[2] / 6  # 1/12 per channel for each of the two pixels
    return float(np.square(differences).sum()) / max(len(differences), 1) + quantization_variance
