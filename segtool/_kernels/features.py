"""Features of a boundary and its two regions, from which the merge cost is predicted.

Each feature is defined by one call of `write_feature` or `write_map_features`. Scene files refer to them by
index, through `STORED_FEATURE_NAMES`, so a released feature keeps its meaning. During merging, "first" is the
smaller region. Lengths are in scene units.
"""

import cython
import numpy as np
from cython.cimports.libc.math import fabsf, sqrtf

if not cython.compiled:
    from .c_types import Float, Float1D, Float2D, Float3D, Int, Int1D
    from .constants import (
        FEATURE_MAP_COUNT,
        HISTOGRAM_BIN_COUNT,
        LANE_COUNT,
        MAX_CHANNEL_COUNT,
        MAX_FEATURE_COUNT,
        SAMPLE_BLOCK_SIZE,
        TEXTURE_HISTOGRAM,
        TOTAL_BIN_COUNT,
    )
    from .region_graph import RegionGraph
    from .region_statistics import (
        BoundarySums,
        Moments,
        PrincipalVariances,
        RegionSums,
        add_moments_inplace,
        compute_principal_variances,
    )
    from .vector_math import allocate_aligned_floats, square, sum_lanes, transpose_tile


# Per feature map: a region's mean, standard deviation, and mean absolute difference across its contour.
MapStatistics = cython.struct(
    means=cython.float[FEATURE_MAP_COUNT],
    stds=cython.float[FEATURE_MAP_COUNT],
    contour_abs_differences=cython.float[FEATURE_MAP_COUNT],
)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def is_larger_region(first: cython.pointer[RegionSums], second: cython.pointer[RegionSums]) -> cython.bint:
    """Compare by area, then by mean row, which unlike the region index is invariant to horizontal mirroring."""
    if first.moments.count == second.moments.count:
        return first.moments.y > second.moments.y
    return first.moments.count > second.moments.count


@cython.final
@cython.cclass
class FeatureExtractor:
    """Computes feature tables for the boundaries of `graph`. Each thread needs its own instance.

    `global_features` is float32 (G,), and `scale` is the number of pixels per scene unit.
    """

    graph: RegionGraph
    scale: Float  # pixels per scene unit
    global_features: Float1D  # image-level features, which come first
    row: cython.p_float  # feature vector of the current boundary
    count: Int  # features written so far
    feature_names: cython.p_const_char[MAX_FEATURE_COUNT]  # a per-map group is named at its first index only

    def __init__(self, graph: RegionGraph, scale: Float, global_features: Float1D) -> None:
        self.graph, self.scale, self.global_features = graph, scale, global_features

    def get_feature_names(self) -> list[str]:
        """Return the names of the non-global features. A name with {} is a template for one feature per map."""
        row: Float1D = np.empty(MAX_FEATURE_COUNT, np.float32)
        self.row = cython.address(row[0])
        self.write_boundary_features(0, False)
        return [
            self.feature_names[feature].decode()
            for feature in range(self.global_features.shape[0], self.count)
            if self.feature_names[feature]
        ]

    def compute_features(self, boundaries: Int1D, feature_count: Int, smaller_first: cython.bint) -> np.ndarray:
        """Return the features of `boundaries`, int32 (N,), as float32 (blocks, features, `SAMPLE_BLOCK_SIZE`).

        The feature axis is padded to a multiple of LANE_COUNT, and the last block to `SAMPLE_BLOCK_SIZE`.
        Padding is uninitialized.
        """
        padded_count: Int = (feature_count + LANE_COUNT - 1) // LANE_COUNT * LANE_COUNT
        block_count: Int = (boundaries.shape[0] + SAMPLE_BLOCK_SIZE - 1) // SAMPLE_BLOCK_SIZE
        table: Float3D = allocate_aligned_floats(block_count * padded_count * SAMPLE_BLOCK_SIZE).reshape(
            block_count, padded_count, SAMPLE_BLOCK_SIZE
        )
        rows: Float2D = allocate_aligned_floats(LANE_COUNT * padded_count).reshape(LANE_COUNT, padded_count)
        with cython.nogil:
            for first in range(0, boundaries.shape[0], LANE_COUNT):
                for index in range(min(LANE_COUNT, boundaries.shape[0] - first)):
                    self.row = cython.address(rows[index, 0])
                    self.write_boundary_features(boundaries[first + index], smaller_first)
                for feature in range(0, padded_count, LANE_COUNT):
                    transpose_tile(
                        cython.address(rows[0, feature]),
                        padded_count,
                        cython.address(table[first // SAMPLE_BLOCK_SIZE, feature, first % SAMPLE_BLOCK_SIZE]),
                        SAMPLE_BLOCK_SIZE,
                    )
        return np.asarray(table)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def write_feature(self, name: cython.p_const_char, value: Float) -> cython.void:
        self.feature_names[self.count] = name
        self.row[self.count] = value
        self.count += 1

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def write_map_features(self, name: cython.p_const_char, values: cython.p_float) -> cython.void:
        """Write one feature per feature map."""
        self.feature_names[self.count] = name
        for lane in range(FEATURE_MAP_COUNT):
            self.row[self.count + lane] = values[lane]
        self.count += FEATURE_MAP_COUNT

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_boundary_features(self, boundary_index: Int, smaller_first: cython.bint) -> cython.void:
        boundary = self.graph.get_boundary(boundary_index)
        first = self.graph.get_region(self.graph.boundary_to_regions[boundary_index, 0])
        second = self.graph.get_region(self.graph.boundary_to_regions[boundary_index, 1])
        if smaller_first and is_larger_region(first, second):
            first, second = second, first
        self.count = 0
        for index in range(self.global_features.shape[0]):
            self.write_feature("", self.global_features[index])
        self.write_size_features(boundary, first, second)
        self.write_shape_features(boundary, first, second)
        self.write_histogram_features(first, second)
        self.write_contrast_features(boundary, first, second)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_size_features(
        self,
        boundary: cython.pointer[BoundarySums],
        first: cython.pointer[RegionSums],
        second: cython.pointer[RegionSums],
    ) -> cython.void:
        inverse_scale: Float = 1 / self.scale
        first_area: Float = first.moments.count
        second_area: Float = second.moments.count
        length: Float = boundary.moments.count
        first_contour_length: Float = first.perimeter + first.image_border_length
        second_contour_length: Float = second.perimeter + second.image_border_length
        self.write_feature("first area", first_area * inverse_scale * inverse_scale)
        self.write_feature("second area", second_area * inverse_scale * inverse_scale)
        self.write_feature("area ratio", first_area / second_area)
        self.write_feature("boundary length", length * inverse_scale)
        self.write_feature("boundary length over first size", length / sqrtf(first_area))
        self.write_feature("boundary fraction of first", length / first.perimeter)
        self.write_feature("boundary fraction of second", length / second.perimeter)
        self.write_feature("first image border fraction", first.image_border_length / first_contour_length)
        self.write_feature("second image border fraction", second.image_border_length / second_contour_length)
        self.write_feature("first width", first_area / first_contour_length * inverse_scale)
        self.write_feature("second width", second_area / second_contour_length * inverse_scale)
        self.write_feature("first isoperimetric ratio", square(first_contour_length) / first_area)
        self.write_feature("second isoperimetric ratio", square(second_contour_length) / second_area)
        self.write_feature(
            "union isoperimetric ratio",
            square(first_contour_length + second_contour_length - 2 * length) / (first_area + second_area),
        )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_shape_features(
        self,
        boundary: cython.pointer[BoundarySums],
        first: cython.pointer[RegionSums],
        second: cython.pointer[RegionSums],
    ) -> cython.void:
        union_moments: Moments = first.moments
        add_moments_inplace(cython.address(union_moments), cython.address(second.moments))
        first_variances: PrincipalVariances = compute_principal_variances(cython.address(first.moments))
        second_variances: PrincipalVariances = compute_principal_variances(cython.address(second.moments))
        union_variances: PrincipalVariances = compute_principal_variances(cython.address(union_moments))
        boundary_variances: PrincipalVariances = compute_principal_variances(cython.address(boundary.moments))
        first_fill: Float = compute_ellipse_fill(first.moments.count, first_variances)
        second_fill: Float = compute_ellipse_fill(second.moments.count, second_variances)
        union_fill: Float = compute_ellipse_fill(union_moments.count, union_variances)
        mean_fill: Float = (first.moments.count * first_fill + second.moments.count * second_fill) / union_moments.count
        self.write_feature("first ellipse fill", first_fill)
        self.write_feature("second ellipse fill", second_fill)
        self.write_feature("union ellipse fill", union_fill)
        self.write_feature("ellipse fill gain", union_fill - mean_fill)
        self.write_feature("first elongation", first_variances.major / first_variances.minor)
        self.write_feature("second elongation", second_variances.major / second_variances.minor)
        self.write_feature("union elongation", union_variances.major / union_variances.minor)
        self.write_feature("boundary straightness", boundary_variances.major / boundary_variances.minor)
        self.write_feature("boundary winding", square(boundary.moments.count) / boundary_variances.major)
        self.write_feature("boundary span over union width", boundary_variances.major / union_variances.minor)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_histogram_features(
        self, first: cython.pointer[RegionSums], second: cython.pointer[RegionSums]
    ) -> cython.void:
        lightness: Float = compute_chi_squared(first, second, 0, HISTOGRAM_BIN_COUNT)
        chroma: Float = compute_chi_squared(first, second, HISTOGRAM_BIN_COUNT, TEXTURE_HISTOGRAM * HISTOGRAM_BIN_COUNT)
        texture: Float = compute_chi_squared(first, second, TEXTURE_HISTOGRAM * HISTOGRAM_BIN_COUNT, TOTAL_BIN_COUNT)
        total: Float = lightness + chroma + texture
        effective_area: Float = (
            first.moments.count * second.moments.count / (first.moments.count + second.moments.count)
        )
        self.write_feature("lightness histogram distance", lightness)
        self.write_feature("chroma histogram distance", chroma)
        self.write_feature("texture histogram distance", texture)
        self.write_feature("histogram distance", total)
        self.write_feature("histogram distance by size", total * sqrtf(effective_area) / self.scale)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_contrast_features(
        self,
        boundary: cython.pointer[BoundarySums],
        first_sums: cython.pointer[RegionSums],
        second_sums: cython.pointer[RegionSums],
    ) -> cython.void:
        first: MapStatistics = compute_map_statistics(first_sums)
        second: MapStatistics = compute_map_statistics(second_sums)
        inverse_length: Float = 1 / boundary.moments.count
        epsilon: Float = 0.02  # in map units; keeps ratios finite in flat regions
        boundary_mean = cython.declare(cython.float[FEATURE_MAP_COUNT])
        abs_difference = cython.declare(cython.float[FEATURE_MAP_COUNT])
        net_difference = cython.declare(cython.float[FEATURE_MAP_COUNT])
        contrast = cython.declare(cython.float[FEATURE_MAP_COUNT])
        separation = cython.declare(cython.float[FEATURE_MAP_COUNT])
        boundary_minus_first = cython.declare(cython.float[FEATURE_MAP_COUNT])
        boundary_minus_second = cython.declare(cython.float[FEATURE_MAP_COUNT])
        mean_difference = cython.declare(cython.float[FEATURE_MAP_COUNT])
        saddle_ratio = cython.declare(cython.float[FEATURE_MAP_COUNT])
        prominence = cython.declare(cython.float[FEATURE_MAP_COUNT])
        for lane in range(FEATURE_MAP_COUNT):
            boundary_mean[lane] = boundary.values[lane] * inverse_length
            abs_difference[lane] = boundary.abs_differences[lane] * inverse_length
            net_difference[lane] = fabsf(boundary.signed_differences[lane]) * inverse_length * self.scale
            mean_difference[lane] = first.means[lane] - second.means[lane]
            contrast[lane] = fabsf(mean_difference[lane])
            saddle_ratio[lane] = boundary_mean[lane] / (fabsf(min(first.means[lane], second.means[lane])) + epsilon)
            separation[lane] = contrast[lane] / (first.stds[lane] + second.stds[lane] + epsilon)
            boundary_minus_first[lane] = boundary_mean[lane] - first.means[lane]
            boundary_minus_second[lane] = boundary_mean[lane] - second.means[lane]
            prominence[lane] = abs_difference[lane] / (
                min(first.contour_abs_differences[lane], second.contour_abs_differences[lane]) + epsilon
            )
        self.write_map_features("first {}", first.means)
        self.write_map_features("second {}", second.means)
        self.write_map_features("first std of {}", first.stds)
        self.write_map_features("second std of {}", second.stds)
        self.write_map_features("boundary {}", boundary_mean)
        self.write_map_features("boundary {} over first", boundary_minus_first)
        self.write_map_features("boundary {} over second", boundary_minus_second)
        self.write_map_features("boundary {} as fraction of lower", saddle_ratio)
        self.write_map_features("first {} over second", mean_difference)
        self.write_map_features("net difference in {}", net_difference)
        self.write_map_features("contrast in {}", contrast)
        self.write_map_features("separation in {}", separation)
        self.write_map_features("difference in {} over contours", prominence)

        color_contrast: Float = compute_color_norm(contrast)
        color_difference: Float = compute_color_norm(abs_difference)
        first_std: Float = compute_color_norm(first.stds)
        second_std: Float = compute_color_norm(second.stds)
        self.write_feature("color contrast", color_contrast)
        self.write_feature("color contrast by size", color_contrast * sqrtf(first_sums.moments.count) / self.scale)
        self.write_feature("color contrast over first std", color_contrast / (first_std + epsilon))
        self.write_feature("color contrast over second std", color_contrast / (second_std + epsilon))
        self.write_feature("color separation", color_contrast / (first_std + second_std + epsilon))
        self.write_feature("color difference", color_difference)
        self.write_feature("color difference over contrast", color_difference / (color_contrast + epsilon))
        self.write_feature("color difference over second std", color_difference / (second_std + epsilon))
        self.write_feature("net color difference", compute_color_norm(net_difference))
        self.write_feature("first color std", first_std)
        self.write_feature("second color std", second_std)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_map_statistics(region: cython.pointer[RegionSums]) -> MapStatistics:
    statistics = cython.declare(MapStatistics)
    inverse_area: cython.double = 1 / region.moments.count
    inverse_perimeter: Float = 1 / region.perimeter
    for lane in range(FEATURE_MAP_COUNT):
        mean: cython.double = region.values[lane] * inverse_area
        variance: Float = region.squares[lane] * inverse_area - mean * mean
        statistics.means[lane] = mean
        statistics.stds[lane] = sqrtf(fabsf(variance))  # rounding can make it slightly negative
        statistics.contour_abs_differences[lane] = region.contour_abs_differences[lane] * inverse_perimeter
    return statistics


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_color_norm(values: cython.p_float) -> Float:
    """Return the Euclidean norm of the entries that belong to the color channels."""
    total: Float = 0
    for lane in range(MAX_CHANNEL_COUNT):
        total += square(values[lane])
    return sqrtf(total)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_ellipse_fill(area: Float, variances: PrincipalVariances) -> Float:
    """Return `area` divided by the area of the ellipse with the same second moments: 1 for an ellipse, else less."""
    four_pi: Float = 12.566371
    return area / (four_pi * sqrtf(variances.major * variances.minor))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_chi_squared(
    first: cython.pointer[RegionSums], second: cython.pointer[RegionSums], start: Int, stop: Int
) -> Float:
    """Return the chi-squared distance between the regions' normalized histograms, over bins [start, stop)."""
    inverse_first_area: Float = 1 / first.moments.count
    inverse_second_area: Float = 1 / second.moments.count
    epsilon: Float = 1e-9
    lanes = cython.declare(cython.float[LANE_COUNT])
    for lane in range(LANE_COUNT):
        lanes[lane] = 0
    for block in range(start // LANE_COUNT, stop // LANE_COUNT):
        for lane in range(LANE_COUNT):
            first_fraction: Float = first.histograms[LANE_COUNT * block + lane] * inverse_first_area
            second_fraction: Float = second.histograms[LANE_COUNT * block + lane] * inverse_second_area
            lanes[lane] += square(first_fraction - second_fraction) / (first_fraction + second_fraction + epsilon)
    return sum_lanes(lanes)
