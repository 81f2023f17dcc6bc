"""Operations on weighted points of any dimension D: grid binning, and radius searches in a k-d tree."""

import cython
import numpy as np

if not cython.compiled:
    from .c_types import Double, Double1D, Double2D, Int, Int1D, Key, Key1D, Real2D
    from .constants import DOUBLE_LANE_COUNT
    from .hash_table import extend_bin_key
    from .mean_shift import ModeSeeker
    from .union_find import find_root, label_sets_inplace, union_sets_inplace
    from .vector_math import approximate_gaussian


def compute_bin_keys(coordinates: Real2D, bin_width: Double) -> np.ndarray:
    """Return the key of each point's grid bin, uint64 (N,). `coordinates` is float32 or float64 (D, N)."""
    keys: Key1D = np.zeros(coordinates.shape[1], np.uint64)
    inverse_width: Double = 1 / bin_width
    with cython.nogil:
        for axis in range(coordinates.shape[0]):
            for point in range(coordinates.shape[1]):
                keys[point] = extend_bin_key(keys[point], coordinates[axis, point] * inverse_width)
    return np.asarray(keys)


def accumulate_bins_inplace(point_to_bin: Int1D, coordinates: Real2D, sums: Double2D) -> None:
    """Add (1, coordinates...) of each point to its row of `sums`, float64 (bins, 1 + D).

    `point_to_bin` is int32 (N,), and `coordinates` is float32 or float64 (D, N).
    """
    with cython.nogil:
        for point in range(point_to_bin.shape[0]):
            sums[point_to_bin[point], 0] += 1
            for axis in range(coordinates.shape[0]):
                sums[point_to_bin[point], 1 + axis] += coordinates[axis, point]


@cython.final
@cython.cclass
class RadiusSearch(ModeSeeker):
    """Searches a k-d tree within `radius` of a center. Each thread needs its own instance.

    The tree is complete: node 1 is the root, and node n has children 2n and 2n + 1. Points are stored in slots, leaf by
    leaf: `coordinates` is float64 (D, slots), `weights` is float64 (slots,), and `slot_to_point` is int32 (slots,).
    `box_min` and `box_max` are float64 (nodes, D), and `node_weights` is float64 (nodes,). The leaf size is a multiple
    of DOUBLE_LANE_COUNT.
    """

    coordinates: Double2D
    weights: Double1D
    slot_to_point: Int1D
    box_min: Double2D
    box_max: Double2D
    node_weights: Double1D
    radius_sq: Double
    leaf_size: Int
    center: Double1D
    leaf_starts: Int1D
    distances_sq: Double1D
    sums: Double2D
    inverse_variance: Double
    bin_width: Double
    modes: Double2D
    nearest_point: Int
    parents: Int1D
    node_to_representative: Int1D

    def __init__(
        self,
        coordinates: Double2D,
        weights: Double1D,
        slot_to_point: Int1D,
        box_min: Double2D,
        box_max: Double2D,
        node_weights: Double1D,
        radius: Double,
    ) -> None:
        self.coordinates, self.weights, self.slot_to_point, self.box_min, self.box_max = (
            coordinates,
            weights,
            slot_to_point,
            box_min,
            box_max,
        )
        self.node_weights = node_weights
        self.radius_sq, self.leaf_size = radius * radius, 2 * weights.shape[0] // box_min.shape[0]
        self.center = np.empty(coordinates.shape[0])
        self.leaf_starts = np.empty(box_min.shape[0] // 2, np.int32)
        self.distances_sq = np.empty(self.leaf_size)
        self.sums = np.empty((coordinates.shape[0] + 1, self.leaf_size))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def compute_box_distance_sq(self, node: Int) -> Double:
        """Return the squared distance from the center to the bounding box of `node`."""
        total: Double = 0
        for axis in range(self.center.shape[0]):
            distance: Double = max(
                self.box_min[node, axis] - self.center[axis], self.center[axis] - self.box_max[node, axis], 0.0
            )
            total += distance * distance
        return total

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def contains_box(self, node: Int) -> cython.bint:
        """Return whether the ball contains the whole bounding box of `node`."""
        total: Double = 0
        for axis in range(self.center.shape[0]):
            max_distance: Double = max(
                self.center[axis] - self.box_min[node, axis], self.box_max[node, axis] - self.center[axis]
            )
            total += max_distance * max_distance
            if total > self.radius_sq:
                return False
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def find_leaves(self, node: Int, leaf_count: Int) -> Int:
        """Append the leaves under `node` that intersect the ball to `leaf_starts`, and return the new count."""
        if self.compute_box_distance_sq(node) > self.radius_sq:
            return leaf_count
        if node < self.leaf_starts.shape[0]:
            return self.find_leaves(2 * node + 1, self.find_leaves(2 * node, leaf_count))
        self.leaf_starts[leaf_count] = (node - self.leaf_starts.shape[0]) * self.leaf_size
        return leaf_count + 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def set_center(self, points: Double2D, point: Int) -> cython.void:
        for axis in range(self.center.shape[0]):
            self.center[axis] = points[point, axis]

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def compute_leaf_distances(self, first_slot: Int) -> cython.void:
        for lane in range(self.leaf_size):
            self.distances_sq[lane] = 0
        for axis in range(self.center.shape[0]):
            center: Double = self.center[axis]
            for lane in range(self.leaf_size):
                offset: Double = self.coordinates[axis, first_slot + lane] - center
                self.distances_sq[lane] += offset * offset

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def shift_point(self) -> Double:
        axis_count, size, radius_sq = self.center.shape[0], self.leaf_size, self.radius_sq
        inverse_variance: Double = self.inverse_variance
        self.sums[:, :] = 0
        for leaf in range(self.find_leaves(1, 0)):
            first_slot = self.leaf_starts[leaf]
            self.compute_leaf_distances(first_slot)
            for lane in range(size):
                weight: Double = self.weights[first_slot + lane] * approximate_gaussian(
                    self.distances_sq[lane] * inverse_variance
                )
                self.distances_sq[lane] = weight if self.distances_sq[lane] <= radius_sq else 0
                self.sums[axis_count, lane] += self.distances_sq[lane]
            for axis in range(axis_count):
                center: Double = self.center[axis]
                for lane in range(size):
                    self.sums[axis, lane] += self.distances_sq[lane] * (
                        self.coordinates[axis, first_slot + lane] - center
                    )
        for axis in range(axis_count + 1):
            total: Double = 0
            for lane in range(size):
                total += self.sums[axis, lane]
            self.sums[axis, 0] = total
        length_sq: Double = 0
        for axis in range(axis_count if self.sums[axis_count, 0] > 0 else 0):
            shift: Double = self.sums[axis, 0] / self.sums[axis_count, 0]
            self.center[axis] += shift
            length_sq += shift * shift
        return length_sq

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def compute_bin_key(self) -> Key:
        key: Key = 0
        for axis in range(self.center.shape[0]):
            key = extend_bin_key(key, self.center[axis] / self.bin_width)
        return key

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def store_mode(self, mode: Int) -> cython.void:
        self.modes[mode, :] = self.center

    def find_modes(
        self, seeds: Double2D, sigma: Double, bin_width: Double, tolerance: Double, max_iterations: Int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Run mean shift from `seeds`, float64 (S, D). A `sigma` of 0 selects the flat kernel.

        A `bin_width` of 0 disables the path cache. Returns each seed's mode index, int32 (S,), the modes, float64 (M,
        D), and whether each is unconverged, bool (M,).
        """
        seed_to_mode: Int1D = np.empty(seeds.shape[0], np.int32)
        self.reset(seeds.shape[0], tolerance, max_iterations, bin_width > 0)
        self.inverse_variance = 1 / (sigma * sigma) if sigma else 0
        self.bin_width, self.modes = bin_width, np.empty_like(seeds)
        with cython.nogil:
            for seed in range(seeds.shape[0]):
                self.set_center(seeds, seed)
                seed_to_mode[seed] = self.find_mode()
        return (
            np.asarray(seed_to_mode),
            np.array(self.modes[: self.mode_count]),
            np.array(self.is_unconverged[: self.mode_count], bool),
        )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def sum_subtree_weight(self, node: Int, max_weight: Double) -> Double:
        """Return the weight of the points under `node` in the ball. Stops early once it reaches `max_weight`."""
        if self.contains_box(node):
            return self.node_weights[node]
        total: Double = 0
        if node >= self.leaf_starts.shape[0]:
            first_slot: Int = (node - self.leaf_starts.shape[0]) * self.leaf_size
            self.compute_leaf_distances(first_slot)
            lanes = cython.declare(cython.double[DOUBLE_LANE_COUNT])
            for lane in range(DOUBLE_LANE_COUNT):
                lanes[lane] = 0
            for block in range(0, self.leaf_size, DOUBLE_LANE_COUNT):
                for lane in range(DOUBLE_LANE_COUNT):
                    weight: Double = self.weights[first_slot + block + lane]
                    lanes[lane] += weight if self.distances_sq[block + lane] <= self.radius_sq else 0
            for lane in range(DOUBLE_LANE_COUNT):
                total += lanes[lane]
            return total
        left, right = self.compute_box_distance_sq(2 * node), self.compute_box_distance_sq(2 * node + 1)
        nearer: Int = 2 * node + (right < left)
        if min(left, right) <= self.radius_sq:
            total = self.sum_subtree_weight(nearer, max_weight)
        if max(left, right) <= self.radius_sq and total < max_weight:
            total += self.sum_subtree_weight(nearer ^ 1, max_weight - total)
        return total

    def sum_weights(self, centers: Double2D, max_weight: Double) -> np.ndarray:
        """Return the weight in the ball at each of `centers`, float64 (Q, D), as float64 (Q,), up to `max_weight`."""
        totals: Double1D = np.empty(centers.shape[0])
        with cython.nogil:
            for center in range(centers.shape[0]):
                self.set_center(centers, center)
                totals[center] = min(self.sum_subtree_weight(1, max_weight), max_weight)
        return np.asarray(totals)

    def assign_leaders(self, points: Double2D, order: Int1D) -> np.ndarray:
        """Cluster greedily: in `order`, each unassigned point becomes the leader of the unassigned points in its ball.

        `points` are the tree's points, float64 (N, D), and `order` is int32 (N,). Returns each point's leader, int32
        (N,).
        """
        point_to_leader: Int1D = np.full(points.shape[0], -1, np.int32)
        with cython.nogil:
            for position in range(order.shape[0]):
                point = order[position]
                if point_to_leader[point] >= 0:
                    continue
                self.set_center(points, point)
                for leaf in range(self.find_leaves(1, 0)):
                    self.compute_leaf_distances(self.leaf_starts[leaf])
                    for lane in range(self.leaf_size):
                        member = self.slot_to_point[self.leaf_starts[leaf] + lane]
                        if self.distances_sq[lane] <= self.radius_sq and point_to_leader[member] < 0:
                            point_to_leader[member] = point
        return np.asarray(point_to_leader)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def link_subtree(self, node: Int, first_slot: Int, size: Int, slot: Int) -> cython.void:
        """Union the point in `slot` with its neighbors under `node`, skipping subtrees that start after `slot`."""
        point, representative = self.slot_to_point[slot], self.node_to_representative[node]
        if first_slot > slot or (
            representative >= 0 and find_root(self.parents, representative) == find_root(self.parents, point)
        ):
            return
        if self.compute_box_distance_sq(node) > self.radius_sq:
            return
        if node < self.leaf_starts.shape[0]:
            self.link_subtree(2 * node + 1, first_slot + size // 2, size // 2, slot)
            self.link_subtree(2 * node, first_slot, size // 2, slot)
            left, right = self.node_to_representative[2 * node], self.node_to_representative[2 * node + 1]
            if min(left, right) >= 0 and find_root(self.parents, left) == find_root(self.parents, right):
                self.node_to_representative[node] = left
            return
        self.compute_leaf_distances(first_slot)
        for lane in range(size):
            if self.distances_sq[lane] <= self.radius_sq:
                union_sets_inplace(self.parents, point, self.slot_to_point[first_slot + lane])
        if representative < 0:
            root = find_root(self.parents, self.slot_to_point[first_slot])
            for lane in range(1, size):
                if find_root(self.parents, self.slot_to_point[first_slot + lane]) != root:
                    return
            self.node_to_representative[node] = root

    def label_components(self, points: Double2D) -> np.ndarray:
        """Return the connected components, int32 (N,), of the radius graph of the tree's `points`, float64 (N, D)."""
        self.parents = np.arange(points.shape[0], dtype=np.int32)
        # Per node: a member, if all its points are known to be in one set. Dense clusters then skip distance tests.
        self.node_to_representative = np.full(self.box_min.shape[0], -1, np.int32)
        with cython.nogil:
            for slot in range(self.slot_to_point.shape[0]):
                if self.weights[slot] > 0:
                    self.set_center(points, self.slot_to_point[slot])
                    self.link_subtree(1, 0, self.slot_to_point.shape[0], slot)
            label_sets_inplace(self.parents, points.shape[0])
        return np.asarray(self.parents)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def search_nearest(self, node: Int, min_distance_sq: Double) -> Double:
        """Set `nearest_point` if a point under `node` is within `min_distance_sq`, and return the new minimum."""
        if node >= self.leaf_starts.shape[0]:
            first_slot: Int = (node - self.leaf_starts.shape[0]) * self.leaf_size
            self.compute_leaf_distances(first_slot)
            for lane in range(self.leaf_size):
                if self.distances_sq[lane] <= min_distance_sq:
                    min_distance_sq, self.nearest_point = self.distances_sq[lane], self.slot_to_point[first_slot + lane]
            return min_distance_sq
        left, right = self.compute_box_distance_sq(2 * node), self.compute_box_distance_sq(2 * node + 1)
        nearer: Int = 2 * node + (right < left)
        if min(left, right) <= min_distance_sq:
            min_distance_sq = self.search_nearest(nearer, min_distance_sq)
        if max(left, right) <= min_distance_sq:
            min_distance_sq = self.search_nearest(nearer ^ 1, min_distance_sq)
        return min_distance_sq

    def find_nearest(self, centers: Double2D) -> np.ndarray:
        """Return the nearest point to each of `centers`, float64 (Q, D), as int32 (Q,), or -1 if its ball is empty."""
        center_to_point: Int1D = np.empty(centers.shape[0], np.int32)
        with cython.nogil:
            for center in range(centers.shape[0]):
                self.set_center(centers, center)
                self.nearest_point = -1
                self.search_nearest(1, self.radius_sq)
                center_to_point[center] = self.nearest_point
        return np.asarray(center_to_point)
