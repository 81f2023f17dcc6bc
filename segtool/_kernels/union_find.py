"""Union-find, and the clustering algorithms built on it.

`pairs` and `merges` are int32 (P, 2) arrays of item indices.
"""

import cython
import numpy as np

if not cython.compiled:
    from .c_types import Double, Float1D, Int, Int1D, Int2D, Long1D


def segment_felzenszwalb_inplace(
    edge_weights: Float1D, order: Long1D, width: Int, scale: Double, min_size: Int
) -> np.ndarray:
    """Segment by Felzenszwalb and Huttenlocher's algorithm, and return each pixel's component, int32 (H * W,).

    `edge_weights` is float32 (4 * H * W,): edges 4p to 4p + 3 join pixel p to its right, lower left, lower and lower
    right neighbors. `order`, int64 (E,), lists the edges by ascending weight, and is overwritten.
    """
    pixel_count: Int = edge_weights.shape[0] // 4
    parents: Int1D = np.arange(pixel_count, dtype=np.int32)
    sizes: Int1D = np.ones(pixel_count, np.int32)
    thresholds: Float1D = np.full(pixel_count, scale, np.float32)
    rejected_count: Int = 0
    with cython.nogil:
        for pass_index in range(2):
            # The second pass enforces `min_size`, over the edges that the first rejected.
            for position in range(rejected_count if pass_index else order.shape[0]):
                edge = order[position]
                first = find_root(parents, edge >> 2)
                second = find_root(parents, (edge >> 2) + (width + (edge & 3) - 2 if edge & 3 else 1))
                if first == second:
                    continue
                if (
                    min(sizes[first], sizes[second]) < min_size
                    if pass_index
                    else edge_weights[edge] < min(thresholds[first], thresholds[second])
                ):
                    root = union_sets_inplace(parents, first, second)
                    sizes[root] = sizes[first] + sizes[second]
                    thresholds[root] = edge_weights[edge] + scale / sizes[root]
                elif not pass_index:
                    order[rejected_count] = edge
                    rejected_count += 1
        label_sets_inplace(parents, pixel_count)
    return np.asarray(parents)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def find_root(parents: Int1D, item: Int) -> Int:
    """Return the root of `item`. Path halving rewrites `parents`, but changes no set."""
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def union_sets_inplace(parents: Int1D, first: Int, second: Int) -> Int:
    """Merge two sets under the lower root, and return that root."""
    first = find_root(parents, first)
    second = find_root(parents, second)
    parents[max(first, second)] = min(first, second)
    return min(first, second)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def label_sets_inplace(parents: Int1D, item_count: Int) -> Int:
    """Overwrite `parents` with set labels, in order of first member, and return the number of sets."""
    set_count: Int = 0
    for item in range(item_count):
        if parents[item] == item:
            parents[item] = set_count
            set_count += 1
        else:
            parents[item] = parents[parents[item]]
    return set_count


def label_successor_trees_inplace(successors: Int1D) -> tuple[np.ndarray, int]:
    """Label the trees of a successor graph in order of their roots. Overwrites `successors`, int32 (N,).

    Every path must end in a self-loop or a 2-cycle. Items with successor -1 get label -1. Returns the labels, int32
    (N,), and their count.
    """
    item_to_set: Int1D = np.empty(successors.shape[0], np.int32)
    set_count: cython.int = 0
    with cython.nogil:
        for item in range(successors.shape[0]):
            successor = successors[item]
            if successor < 0:
                item_to_set[item] = -1
                continue
            is_root: cython.int = (successors[successor] == item) & (successor >= item)
            successors[item] = successor + is_root * (item - successor)
            item_to_set[item] = set_count
            set_count += is_root
        for item in range(successors.shape[0]):
            if successors[item] < 0:
                continue
            # Most paths are short, and a few unconditional steps cost less than a branch misprediction.
            grandparent: Int = successors[successors[item]]
            successors[item] = find_root(successors, successors[successors[grandparent]])
            item_to_set[item] = item_to_set[successors[item]]
    return np.asarray(item_to_set), set_count


def union_pairs(item_count: Int, pairs: Int2D, min_set_count: Int = 1) -> np.ndarray:
    """Union `pairs` in order until `min_set_count` sets remain, and return each item's set, int32 (item_count,)."""
    parents: Int1D = np.arange(item_count, dtype=np.int32)
    set_count: Int = item_count
    with cython.nogil:
        for pair in range(pairs.shape[0]):
            if set_count > min_set_count and find_root(parents, pairs[pair, 0]) != find_root(parents, pairs[pair, 1]):
                union_sets_inplace(parents, pairs[pair, 0], pairs[pair, 1])
                set_count -= 1
        label_sets_inplace(parents, item_count)
    return np.asarray(parents)


def union_small_sets(item_sizes: np.ndarray, pairs: Int2D, min_size: Int) -> np.ndarray:
    """Union, in order, the `pairs` with a set smaller than `min_size`, and return each item's set, int32 (N,).

    `item_sizes` has shape (N,), and is cast to int64.
    """
    sizes: Long1D = item_sizes.astype(np.int64)
    parents: Int1D = np.arange(sizes.shape[0], dtype=np.int32)
    with cython.nogil:
        for pair in range(pairs.shape[0]):
            first = find_root(parents, pairs[pair, 0])
            second = find_root(parents, pairs[pair, 1])
            if first != second and min(sizes[first], sizes[second]) < min_size:
                sizes[union_sets_inplace(parents, first, second)] = sizes[first] + sizes[second]
        label_sets_inplace(parents, sizes.shape[0])
    return np.asarray(parents)


def select_spanning_edges(item_sizes: np.ndarray, pairs: Int2D, max_size: Double) -> np.ndarray:
    """Return the indices, int32 (M,), of the `pairs` that Kruskal's algorithm accepts when no set may exceed
    `max_size`.

    `item_sizes` has shape (N,), and is cast to int64.
    """
    sizes: Long1D = item_sizes.astype(np.int64)
    parents: Int1D = np.arange(sizes.shape[0], dtype=np.int32)
    merge_to_pair: Int1D = np.empty(sizes.shape[0], np.int32)
    merge_count: Int = 0
    with cython.nogil:
        for pair in range(pairs.shape[0]):
            first = find_root(parents, pairs[pair, 0])
            second = find_root(parents, pairs[pair, 1])
            if first != second and sizes[first] + sizes[second] <= max_size:
                sizes[union_sets_inplace(parents, first, second)] = sizes[first] + sizes[second]
                merge_to_pair[merge_count] = pair
                merge_count += 1
    return np.array(merge_to_pair[:merge_count])


def build_parent_array(item_count: Int, merges: Int2D) -> np.ndarray:
    """Return the parent array, int32 (item_count + P,), of the binary partition tree defined by `merges`.

    Merge n creates node `item_count` + n. A root is its own parent.
    """
    set_parents: Int1D = np.arange(item_count, dtype=np.int32)
    root_to_node: Int1D = np.arange(item_count, dtype=np.int32)  # tree node of each set
    parents: Int1D = np.arange(item_count + merges.shape[0], dtype=np.int32)
    with cython.nogil:
        for merge in range(merges.shape[0]):
            for side in range(2):
                parents[root_to_node[find_root(set_parents, merges[merge, side])]] = item_count + merge
            root_to_node[union_sets_inplace(set_parents, merges[merge, 0], merges[merge, 1])] = item_count + merge
    return np.asarray(parents)


def find_merge_indices(item_count: Int, merges: Int2D, pairs: Int2D) -> np.ndarray:
    """Return the index of the merge that first connects each of `pairs`, int32 (P,).

    It is -1 if both items are the same, and len(merges) if they are never connected.
    """
    merge_count: Int = merges.shape[0]
    parents: Int1D = np.arange(item_count, dtype=np.int32)
    sizes: Int1D = np.ones(item_count, np.int32)
    item_to_merge: Int1D = np.full(item_count, merge_count, np.int32)
    pair_to_merge: Int1D = np.full(pairs.shape[0], -1, np.int32)
    first: Int
    second: Int
    with cython.nogil:
        # Without path compression, merge indices ascend along each path. Union by size keeps paths short.
        for merge in range(merge_count):
            first, second = merges[merge, 0], merges[merge, 1]
            while parents[first] != first:
                first = parents[first]
            while parents[second] != second:
                second = parents[second]
            if sizes[first] < sizes[second]:
                first, second = second, first
            parents[second] = first
            sizes[first] += sizes[second]
            item_to_merge[second] = merge
        for pair in range(pairs.shape[0]):
            first, second = pairs[pair, 0], pairs[pair, 1]
            while first != second and pair_to_merge[pair] < merge_count:
                if item_to_merge[first] > item_to_merge[second]:
                    first, second = second, first
                pair_to_merge[pair] = item_to_merge[first]
                first = parents[first]
    return np.asarray(pair_to_merge)
