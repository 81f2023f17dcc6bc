"""The seed of each segment: the approximate mode from which `modes.converge_modes` iterates."""

import numpy as np

from segtool import _kernels
from segtool.hierarchy.build import Oversegmentation
from segtool.hierarchy.mean_shift_filter import MODE_TOLERANCE
from segtool.hierarchy.modes import SegmentModes
from segtool.image.labels import LabelMap, sum_by_label
from segtool.image.raster import Raster


def select_leaf_seeds(
    oversegmentation: Oversegmentation,
    leaves: LabelMap,
    leaf_to_superpixel: np.ndarray,
    requested_leaves: np.ndarray,
    color_space: str,
) -> SegmentModes:
    """Return a seed for each of `requested_leaves`, which are labels of the full-resolution `leaves`.

    The seed is taken from the leaf, because a superpixel that was bisected belongs to several segments.
    """
    image = oversegmentation.image
    raster = image.full_resolution
    sampled_leaves = LabelMap(image.sample_downsampled_centers(leaves.labels), leaves.count)
    is_requested = np.zeros(leaves.count, bool)
    is_requested[requested_leaves] = True
    is_sampled = is_requested & (sampled_leaves.measure_areas() > 0)
    is_unsampled = is_requested & ~is_sampled  # narrower than a downsampled pixel

    positions = np.zeros((leaves.count, 2))
    intensities = np.zeros((leaves.count, raster.channel_count))
    support = np.ones(leaves.count, int)
    if is_sampled.any():
        mean_colors = oversegmentation.mean_colors[leaf_to_superpixel[is_sampled]]
        positions[is_sampled], intensities[is_sampled], support[is_sampled] = _find_region_centers(
            oversegmentation, sampled_leaves.select_labels(is_sampled), mean_colors
        )
    if is_unsampled.any():
        rows, columns = _find_first_pixels(leaves.select_labels(is_unsampled))
        positions[is_unsampled] = np.column_stack([columns, rows])
        intensities[is_unsampled] = raster.intensities[rows, columns] / raster.max_intensity

    quantized = np.rint(intensities[None, requested_leaves] * np.iinfo(np.uint16).max).astype(np.uint16)
    colors = raster.with_intensities(quantized).compute_color_features(color_space)[:, 0].T.astype(float)
    return SegmentModes(colors, positions[requested_leaves], support[requested_leaves])


def _find_region_centers(
    oversegmentation: Oversegmentation, regions: LabelMap, mean_colors: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the position, intensities in [0, 1] and support of each downsampled region, at full resolution.

    The position is that of the most central pixel in position and filtered color. The support is the pixels whose
    filtered color is close to that pixel's, and the intensities are their mean. `regions` is overwritten.
    """
    image = oversegmentation.image
    downsampled = image.downsampled
    filtered = oversegmentation.filter_result.filtered
    sigma = image.color_sigma * oversegmentation.filter_result.bandwidth_ratio
    centers = np.column_stack([regions.measure_centroids(), mean_colors]).astype(np.float32)
    spatial_scales = np.sqrt(regions.measure_areas(), dtype=np.float32)
    rows, columns = _kernels.find_central_pixels(regions.labels, centers, spatial_scales, filtered, sigma).T
    positions = upsample_positions(np.column_stack([columns, rows]), image.downsample_factor, image.full_resolution)

    central_colors = np.ascontiguousarray(filtered[:, rows, columns].T)
    _kernels.mask_color_outliers_inplace(regions.labels, central_colors, filtered, MODE_TOLERANCE * sigma)
    areas = regions.measure_areas()
    intensities = sum_by_label(*regions, downsampled.intensities) / areas[:, None] / downsampled.max_intensity
    return positions, intensities, areas * image.downsample_factor**2


def _find_first_pixels(regions: LabelMap) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the column of each region's first pixel in row-major order."""
    rows, columns = np.nonzero(regions.labels >= 0)
    first_indices = np.unique(regions.labels[rows, columns], return_index=True)[1]
    return rows[first_indices], columns[first_indices]


def upsample_positions(positions: np.ndarray, factor: int, raster: Raster) -> np.ndarray:
    """Convert (n, 2) positions, as (x, y), from an image downsampled by `factor` to the pixels of `raster`."""
    max_position = np.array(raster.shape[::-1]) - 1
    return np.minimum((positions + 0.5) * factor - 0.5, max_position)
