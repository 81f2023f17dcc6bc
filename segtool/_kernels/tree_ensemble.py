"""Evaluation of gradient-boosted decision trees, vectorized over `SAMPLE_BLOCK_SIZE` samples.

The algorithm is QuickScorer (Lucchese et al., 2015). The leaves of a tree are the bits of a mask, from left to right.
Each split whose feature exceeds its threshold clears the leaves of its left subtree, and the lowest remaining bit is
the exit leaf. No branch is needed.
"""

import cython
import numpy as np

if not cython.compiled:
    from .c_types import Float, Float1D, Float2D, Int, Int1D, Int2D
    from .constants import SAMPLE_BLOCK_SIZE
    from .vector_math import find_lowest_bit


def rank_tree_leaves(split_to_leaf: Int2D) -> tuple[np.ndarray, np.ndarray]:
    """Compute the left-to-right rank of each leaf, and for each split the mask of its left subtree.

    `split_to_leaf` is int32 (trees, splits): split s divides that leaf, and its right child is leaf s + 1. Returns the
    ranks, int32 (trees, splits + 1), and the masks, int32 (trees, splits). An unreachable leaf has rank -1, and its
    splits have mask 0.
    """
    split_count: Int = split_to_leaf.shape[1]
    leaf_to_rank: Int2D = np.full((split_to_leaf.shape[0], split_count + 1), -1, np.int32)
    left_masks: Int2D = np.zeros((split_to_leaf.shape[0], split_count), np.int32)
    subtree_sizes: Int1D = np.empty(split_count + 1, np.int32)  # number of final leaves that descend from each leaf
    left_sizes: Int1D = np.empty(split_count + 1, np.int32)
    for tree in range(split_to_leaf.shape[0]):
        subtree_sizes[:] = 1
        for split in range(split_count - 1, -1, -1):
            if 0 <= split_to_leaf[tree, split] <= split:
                left_sizes[split] = subtree_sizes[split_to_leaf[tree, split]]
                subtree_sizes[split_to_leaf[tree, split]] += subtree_sizes[split + 1]
        leaf_to_rank[tree, 0] = 0
        for split in range(split_count):
            if 0 <= split_to_leaf[tree, split] <= split and leaf_to_rank[tree, split_to_leaf[tree, split]] >= 0:
                first_rank = leaf_to_rank[tree, split_to_leaf[tree, split]]
                leaf_to_rank[tree, split + 1] = first_rank + left_sizes[split]
                left_masks[tree, split] = ((cython.cast(cython.uint, 1) << left_sizes[split]) - 1) << first_rank
    return np.asarray(leaf_to_rank), np.asarray(left_masks)


def predict_tree_ensemble(
    features: Float2D,
    tree_offsets: Int1D,
    split_to_column: Int1D,
    thresholds: Float1D,
    keep_masks: Int1D,
    leaf_values: Float2D,
) -> np.ndarray:
    """Return the sum of the trees' predictions for each sample, float32 (blocks * `SAMPLE_BLOCK_SIZE`,).

    `features` is float32 (blocks, feature count * `SAMPLE_BLOCK_SIZE`). The splits of all trees are concatenated, and
    `tree_offsets`, int32 (trees,), is the end of each tree's splits. Per split, `split_to_column` (int32) is the first
    column of its feature, `thresholds` is float32, and `keep_masks` (int32) has the leaves outside its left subtree.
    `leaf_values` is float32 (trees, leaves), in left-to-right order.
    """
    predictions: Float2D = np.empty((features.shape[0], SAMPLE_BLOCK_SIZE), np.float32)
    sums = cython.declare(cython.float[SAMPLE_BLOCK_SIZE])
    leaf_masks = cython.declare(cython.int[SAMPLE_BLOCK_SIZE])
    with cython.nogil:
        for block in range(features.shape[0]):
            for lane in range(SAMPLE_BLOCK_SIZE):
                sums[lane] = 0
            for tree in range(tree_offsets.shape[0]):
                for lane in range(SAMPLE_BLOCK_SIZE):
                    leaf_masks[lane] = -1
                for split in range(tree_offsets[tree - 1] if tree else 0, tree_offsets[tree]):
                    threshold: Float = thresholds[split]
                    keep_mask: cython.int = keep_masks[split]
                    feature_values = cython.address(features[block, split_to_column[split]])
                    for lane in range(SAMPLE_BLOCK_SIZE):
                        # All bits are set where the left branch is taken. This is faster than a vector blend.
                        is_left: cython.int = cython.cast(cython.int, feature_values[lane] > threshold) - 1
                        leaf_masks[lane] &= keep_mask | is_left
                for lane in range(SAMPLE_BLOCK_SIZE):
                    sums[lane] += leaf_values[tree, find_lowest_bit(leaf_masks[lane])]
            for lane in range(SAMPLE_BLOCK_SIZE):
                predictions[block, lane] = sums[lane]
    return np.asarray(predictions).ravel()
