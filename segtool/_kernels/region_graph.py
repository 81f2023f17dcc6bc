"""The region adjacency graph: accumulation of its statistics, selection of merges, and contraction."""

import cython
import numpy as np
from cython.cimports.libc.math import fabsf

if not cython.compiled:
    from .c_types import Byte1D, Byte2D, Double, Double1D, Float, Float1D, Float2D, FloatBits, Int, Int1D, Int2D, Key1D
    from .constants import (
        EDGES_PER_REGION,
        FEATURE_MAP_COUNT,
        FLOAT_SIGN_BIT,
        HISTOGRAM_BIN_COUNT,
        HISTOGRAM_COUNT,
        LANE_COUNT,
    )
    from .feature_maps import FeatureMapRows
    from .hash_table import KeyTable, pack_key, pack_pair_key
    from .labels import allocate_run_starts, find_joint_runs, find_runs
    from .region_statistics import (
        BoundarySums,
        RegionSums,
        add_boundary_inplace,
        add_region_inplace,
        add_run_inplace,
        add_to_contour_inplace,
    )
    from .vector_math import allocate_aligned_floats


@cython.final
@cython.cclass
class RegionGraph:
    """A region adjacency graph with the sums from which features are computed.

    `pairs`, int32 (boundaries, 2), lists the adjacent regions. Region indices are stable under merging. Boundary
    indices are not, because the boundary list is compacted.
    """

    region_sums: Byte2D  # one RegionSums per row
    boundary_sums: Byte2D  # one BoundarySums per row, or slot
    boundary_count = cython.declare(Int, visibility="readonly")
    boundary_to_regions: Int2D  # (boundaries, 2)
    boundary_to_slot: Int1D  # row of `boundary_sums`
    slot_costs: Float1D  # last evaluated cost
    is_stale: Byte1D  # per slot: whether the boundary or either region changed after that evaluation
    pair_to_slot: KeyTable
    slot_to_first_region: Int1D  # the region that `signed_differences` subtracts

    def __init__(self, region_count: Int, pairs: Int2D) -> None:
        self.boundary_count = pairs.shape[0]
        self.region_sums = np.zeros((region_count, cython.sizeof(RegionSums)), np.uint8)
        self.boundary_sums = np.zeros((self.boundary_count, cython.sizeof(BoundarySums)), np.uint8)
        self.boundary_to_regions = np.array(pairs)
        self.slot_to_first_region = np.array(pairs)[:, 0].copy()
        self.boundary_to_slot = np.arange(self.boundary_count, dtype=np.int32)
        self.slot_costs = np.full(self.boundary_count, -np.inf, np.float32)
        self.is_stale = np.ones(self.boundary_count, np.uint8)
        self.pair_to_slot = KeyTable(2 * self.boundary_count)
        for boundary in range(self.boundary_count):
            self.pair_to_slot.setdefault(pack_pair_key(pairs[boundary, 0], pairs[boundary, 1]), boundary)

    @property
    def region_count(self) -> int:
        """The number of regions, including those that have been merged into others."""
        return self.region_sums.shape[0]

    @property
    def pairs(self) -> np.ndarray:
        """The two regions of each boundary, as an int32 (boundaries, 2) view."""
        return np.asarray(self.boundary_to_regions)[: self.boundary_count]

    def find_stale_boundaries(self, max_cost: Float) -> np.ndarray:
        """Return the boundaries, int32 (N,), that were never evaluated, or changed since a cost below `max_cost`."""
        buffer = np.empty(self.boundary_count, np.int32)
        boundaries: Int1D = buffer
        count: Int = 0
        for boundary in range(self.boundary_count):
            slot = self.boundary_to_slot[boundary]
            boundaries[count] = boundary
            count += self.is_stale[slot] & (self.slot_costs[slot] < max_cost)
        return buffer[:count]

    def set_costs(self, boundaries: Int1D, costs: Float1D) -> None:
        """Store `costs`, float32 (N,), for `boundaries`, int32 (N,), and mark them as up to date."""
        for index in range(boundaries.shape[0]):
            slot = self.boundary_to_slot[boundaries[index]]
            self.slot_costs[slot], self.is_stale[slot] = costs[index], False

    def get_areas(self) -> np.ndarray:
        """Return the pixel count of each region, float64 (regions,)."""
        areas: Double1D = np.empty(self.region_sums.shape[0])
        for region in range(areas.shape[0]):
            areas[region] = self.get_region(region).moments.count
        return np.asarray(areas)

    def copy(self) -> "RegionGraph":
        """Return a copy of the regions and boundaries, without costs."""
        duplicate: RegionGraph = RegionGraph(self.region_sums.shape[0], self.pairs)
        duplicate.region_sums = np.array(self.region_sums)
        duplicate.boundary_sums = np.asarray(self.boundary_sums).take(
            self.boundary_to_slot[: self.boundary_count], axis=0
        )
        return duplicate

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def get_region(self, region: Int) -> cython.pointer[RegionSums]:
        return cython.cast(cython.pointer[RegionSums], cython.address(self.region_sums[region, 0]))

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def get_boundary_in_slot(self, slot: Int) -> cython.pointer[BoundarySums]:
        return cython.cast(cython.pointer[BoundarySums], cython.address(self.boundary_sums[slot, 0]))

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def get_boundary(self, boundary: Int) -> cython.pointer[BoundarySums]:
        return self.get_boundary_in_slot(self.boundary_to_slot[boundary])

    def add_rows(self, labels: Int2D, top: Int, bottom: Int, maps: FeatureMapRows, maps_top: Int) -> None:
        """Accumulate the pixels in rows [top, bottom) of `labels`, int32 (H, W), and their left and upper edges.

        Row 0 of `maps` is image row `maps_top`.
        """
        current: Float2D = allocate_aligned_floats(FEATURE_MAP_COUNT * (labels.shape[1] + LANE_COUNT)).reshape(
            -1, FEATURE_MAP_COUNT
        )
        previous: Float2D = allocate_aligned_floats(FEATURE_MAP_COUNT * (labels.shape[1] + LANE_COUNT)).reshape(
            -1, FEATURE_MAP_COUNT
        )
        run_starts: Int1D = allocate_run_starts(labels)
        with cython.nogil:
            maps.compute_row(max(top - 1, 0) - maps_top, current)
            for row in range(top, bottom):
                current, previous = previous, current
                maps.compute_row(row - maps_top, current)
                for run in range(find_runs(labels, row, run_starts)):
                    start, end = run_starts[run], run_starts[run + 1]
                    label, other = labels[row, start], labels[row, max(start - 1, 0)]
                    if label >= 0:
                        self.add_pixels(labels, row, start, end, current, maps.bins)
                    if label != other and min(label, other) >= 0:
                        before, after = cython.address(current[start - 1, 0]), cython.address(current[start, 0])
                        self.add_pixel_edges(other, label, before, after, start - 0.5, row, 1)
                for run in range(find_joint_runs(labels, row, row - 1, run_starts) if row else 0):
                    start, end = run_starts[run], run_starts[run + 1]
                    label, other = labels[row, start], labels[row - 1, start]
                    if label != other and min(label, other) >= 0:
                        before, after = cython.address(previous[start, 0]), cython.address(current[start, 0])
                        self.add_pixel_edges(other, label, before, after, start, row - 0.5, end - start)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def add_pixels(self, labels: Int2D, row: Int, start: Int, end: Int, values: Float2D, bins: Int2D) -> cython.void:
        region = self.get_region(labels[row, start])
        add_run_inplace(cython.address(region.moments), start, row, end - start)
        region.image_border_length += (start == 0) + (end == labels.shape[1])
        region.image_border_length += (end - start) * ((row == 0) + (row == labels.shape[0] - 1))
        sums = cython.declare(cython.double[FEATURE_MAP_COUNT])
        squares = cython.declare(cython.double[FEATURE_MAP_COUNT])
        for lane in range(FEATURE_MAP_COUNT):
            sums[lane], squares[lane] = region.values[lane], region.squares[lane]
        for column in range(start, end):
            for lane in range(FEATURE_MAP_COUNT):
                value: Double = values[column, lane]
                sums[lane] += value
                squares[lane] += value * value
            for histogram in range(HISTOGRAM_COUNT):
                region.histograms[HISTOGRAM_BIN_COUNT * histogram + bins[histogram, column]] += 1
        for lane in range(FEATURE_MAP_COUNT):
            region.values[lane], region.squares[lane] = sums[lane], squares[lane]

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def add_pixel_edges(
        self,
        source: Int,
        target: Int,
        before: cython.p_float,
        after: cython.p_float,
        x: Double,
        y: Double,
        edge_count: Int,
    ) -> cython.void:
        """Accumulate a horizontal run of pixel edges. `before` and `after` are the map values on their two sides."""
        slot = self.pair_to_slot.get(pack_pair_key(source, target))
        boundary = self.get_boundary_in_slot(slot)
        sign: Float = 2 * (self.slot_to_first_region[slot] == source) - 1
        half: Float = 0.5
        add_run_inplace(cython.address(boundary.moments), x, y, edge_count)
        pair_sums = cython.declare(cython.float[FEATURE_MAP_COUNT])
        abs_differences = cython.declare(cython.float[FEATURE_MAP_COUNT])
        signed_differences = cython.declare(cython.float[FEATURE_MAP_COUNT])
        for lane in range(FEATURE_MAP_COUNT):
            pair_sums[lane] = abs_differences[lane] = signed_differences[lane] = 0
        for edge in range(edge_count):
            for lane in range(FEATURE_MAP_COUNT):
                difference: Float = after[FEATURE_MAP_COUNT * edge + lane] - before[FEATURE_MAP_COUNT * edge + lane]
                pair_sums[lane] += after[FEATURE_MAP_COUNT * edge + lane] + before[FEATURE_MAP_COUNT * edge + lane]
                abs_differences[lane] += fabsf(difference)
                signed_differences[lane] += difference
        for lane in range(FEATURE_MAP_COUNT):
            boundary.values[lane] += half * pair_sums[lane]
            boundary.abs_differences[lane] += abs_differences[lane]
            boundary.signed_differences[lane] += sign * signed_differences[lane]

    def finalize_sums(self, smoothed_count: Int) -> None:
        """After the last `add_rows`, sum each region's contour and smooth its first `smoothed_count` histograms."""
        with cython.nogil:
            for boundary in range(self.boundary_count):
                for side in range(2):
                    add_to_contour_inplace(
                        self.get_region(self.boundary_to_regions[boundary, side]), self.get_boundary(boundary), 1
                    )
            for region in range(self.region_sums.shape[0]):
                for histogram in range(smoothed_count):
                    smooth_histogram_inplace(
                        cython.address(self.get_region(region).histograms[HISTOGRAM_BIN_COUNT * histogram])
                    )

    def merge_regions(self, merges: Int2D) -> None:
        """Apply `merges`, int32 (M, 2), whose rows are (dst, src). No region may be both a dst and a src."""
        old_to_new: Int1D = np.arange(self.region_sums.shape[0], dtype=np.int32)
        has_grown: Byte1D = np.zeros(self.region_sums.shape[0], np.uint8)
        remaining_count: Int = 0
        with cython.nogil:
            for index in range(merges.shape[0]):
                dst, src = merges[index, 0], merges[index, 1]
                add_region_inplace(self.get_region(dst), self.get_region(src))
                old_to_new[src] = dst
                has_grown[dst] = True
            for boundary in range(self.boundary_count):
                first, second = (
                    old_to_new[self.boundary_to_regions[boundary, 0]],
                    old_to_new[self.boundary_to_regions[boundary, 1]],
                )
                slot = self.boundary_to_slot[boundary]
                if first == second:
                    add_to_contour_inplace(self.get_region(first), self.get_boundary_in_slot(slot), -2)
                    continue
                is_reconnected: cython.bint = (
                    first != self.boundary_to_regions[boundary, 0] or second != self.boundary_to_regions[boundary, 1]
                )
                if is_reconnected and not self.reconnect_boundary(slot, first, second):
                    continue
                self.is_stale[slot] |= has_grown[first] | has_grown[second]
                (
                    self.boundary_to_regions[remaining_count, 0],
                    self.boundary_to_regions[remaining_count, 1],
                    self.boundary_to_slot[remaining_count],
                ) = first, second, slot
                remaining_count += 1
        self.boundary_count = remaining_count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def reconnect_boundary(self, slot: Int, first: Int, second: Int) -> cython.int:
        """Assign new regions to a boundary. Return 0 if it was merged into an existing boundary, else 1."""
        existing_slot = self.pair_to_slot.setdefault(pack_pair_key(first, second), slot)
        if existing_slot != slot:
            add_boundary_inplace(
                self.get_boundary_in_slot(existing_slot),
                self.get_boundary_in_slot(slot),
                self.slot_to_first_region[existing_slot] == first,
            )
            self.slot_costs[existing_slot] = min(self.slot_costs[existing_slot], self.slot_costs[slot])
            return 0
        self.slot_to_first_region[slot] = first
        return 1

    def build_contour_graph(self, region_to_group: Int1D, group_count: Int) -> "RegionGraph":
        """Return a graph in which boundary n separates group n from the union of its neighboring groups.

        `region_to_group` is int32 (regions,).
        """
        pairs = np.ascontiguousarray(np.arange(2 * group_count, dtype=np.int32).reshape(2, group_count).T)
        graph: RegionGraph = RegionGraph(2 * group_count, pairs)
        seen_pairs: KeyTable = KeyTable(EDGES_PER_REGION * group_count)
        with cython.nogil:
            for region in range(region_to_group.shape[0]):
                add_region_inplace(graph.get_region(region_to_group[region]), self.get_region(region))
            for boundary in range(self.boundary_count):
                group = region_to_group[self.boundary_to_regions[boundary, 0]]
                if group == region_to_group[self.boundary_to_regions[boundary, 1]]:
                    add_to_contour_inplace(graph.get_region(group), self.get_boundary(boundary), -2)
            for boundary in range(self.boundary_count):
                first, second = (
                    region_to_group[self.boundary_to_regions[boundary, 0]],
                    region_to_group[self.boundary_to_regions[boundary, 1]],
                )
                if first == second:
                    continue
                add_boundary_inplace(graph.get_boundary(first), self.get_boundary(boundary), True)
                add_boundary_inplace(graph.get_boundary(second), self.get_boundary(boundary), False)
                if seen_pairs.setdefault(pack_pair_key(first, second), boundary) == boundary:
                    add_region_inplace(graph.get_region(group_count + first), graph.get_region(second))
                    add_region_inplace(graph.get_region(group_count + second), graph.get_region(first))
        return graph


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def smooth_histogram_inplace(bins: cython.p_float) -> cython.void:
    """Apply a [1, 2, 1] / 4 filter twice, so that the histograms of flat regions of similar color overlap."""
    padded = cython.declare(cython.float[HISTOGRAM_BIN_COUNT + 2])
    quarter: Float = 0.25
    for _ in range(2):
        for index in range(HISTOGRAM_BIN_COUNT):
            padded[index + 1] = bins[index]
        padded[0], padded[HISTOGRAM_BIN_COUNT + 1] = bins[0], bins[HISTOGRAM_BIN_COUNT - 1]
        for index in range(HISTOGRAM_BIN_COUNT):
            bins[index] = quarter * ((padded[index] + padded[index + 2]) + (padded[index + 1] + padded[index + 1]))


def select_merges_inplace(
    graph: RegionGraph, threshold: Float, max_growth: Double, altitudes: Float1D
) -> tuple[np.ndarray, np.ndarray]:
    """Select one round of merges, in ascending order of cost below `threshold`. The smaller region is the src.

    A merge is selected only while its cost is still valid: src is unchanged in this round, and dst is unchanged or
    grows by at most the fraction `max_growth` in total. `altitudes`, float32 (regions,), is each region's highest merge
    cost so far, and is updated. Returns (dst, src), int32 (M, 2), and the altitudes of the merges, float32 (M,).
    """
    keys = np.empty(graph.boundary_count, np.uint64)  # (sortable cost, boundary)
    candidates: Key1D = keys
    cost = cython.declare(FloatBits)
    candidate_count: Int = 0
    for index in range(graph.boundary_count):
        cost.value = graph.slot_costs[graph.boundary_to_slot[index]]
        # Map the float to an integer with the same order: invert if negative, else set the sign bit.
        sortable_cost: cython.uint = (
            ~cost.bits if cost.bits >> FLOAT_SIGN_BIT else cost.bits | cython.cast(cython.uint, 1) << FLOAT_SIGN_BIT
        )
        candidates[candidate_count] = pack_key(sortable_cost, index)
        candidate_count += cost.value < threshold
    keys[:candidate_count].sort()
    results = np.empty((candidate_count, 2), np.int32), np.empty(candidate_count, np.float32)
    merges: Int2D = results[0]
    merge_altitudes: Float1D = results[1]
    added_areas: Double1D = np.zeros(altitudes.shape[0])
    is_merged: Byte1D = np.zeros(altitudes.shape[0], np.uint8)
    merge_count: Int = 0
    with cython.nogil:
        for index in range(candidate_count):
            boundary: Int = cython.cast(cython.uint, candidates[index])
            dst: Int = graph.boundary_to_regions[boundary, 0]
            src: Int = graph.boundary_to_regions[boundary, 1]
            if graph.get_region(dst).moments.count < graph.get_region(src).moments.count:
                dst, src = src, dst
            if is_merged[dst] or is_merged[src] or added_areas[src] > 0:
                continue
            added_area: Double = added_areas[dst] + graph.get_region(src).moments.count
            if added_areas[dst] > 0 and added_area > max_growth * graph.get_region(dst).moments.count:
                continue
            added_areas[dst] = added_area
            is_merged[src] = True
            altitudes[dst] = max(altitudes[dst], altitudes[src], graph.slot_costs[graph.boundary_to_slot[boundary]])
            merges[merge_count, 0], merges[merge_count, 1] = dst, src
            merge_altitudes[merge_count] = altitudes[dst]
            merge_count += 1
    return results[0][:merge_count].copy(), results[1][:merge_count].copy()
