"""Inference for gradient-boosted decision trees that predict log-odds."""

from functools import cached_property

import numpy as np

from segtool import _kernels
from segtool.records import record

_NO_LEAF = -1  # marks the unused splits of a tree that has fewer leaves than the arrays allow


@record
class TreeEnsemble:
    """Decision trees, one per row, with at most `_kernels.MAX_LEAF_COUNT` leaves each.

    A tree starts as leaf 0. Split n moves the samples of leaf `split_leaves[n]` whose feature exceeds the threshold
    to leaf n + 1.
    """

    split_leaves: np.ndarray  # (trees, leaves - 1) int32
    split_features: np.ndarray  # (trees, leaves - 1) int32 feature indices
    thresholds: np.ndarray  # (trees, leaves - 1) float32
    leaf_values: np.ndarray  # (trees, leaves) float32

    @classmethod
    def create_empty(cls, tree_count: int, leaf_count: int) -> "TreeEnsemble":
        """Return trees that predict 0, for the caller to fill in."""
        split_shape = tree_count, leaf_count - 1
        return cls(
            split_leaves=np.full(split_shape, _NO_LEAF, np.int32),
            split_features=np.zeros(split_shape, np.int32),
            thresholds=np.zeros(split_shape, np.float32),
            leaf_values=np.zeros((tree_count, leaf_count), np.float32),
        )

    def concatenate(self, other: "TreeEnsemble") -> "TreeEnsemble":
        """Return the ensemble that predicts the sum of both predictions."""
        return TreeEnsemble(
            _stack_padded(self.split_leaves, other.split_leaves, fill_value=_NO_LEAF),
            _stack_padded(self.split_features, other.split_features),
            _stack_padded(self.thresholds, other.thresholds),
            _stack_padded(self.leaf_values, other.leaf_values),
        )

    def predict(self, samples: np.ndarray) -> np.ndarray:
        """Return the log-odds, shape (n,), of float32 `samples` of shape (n, features)."""
        padded = np.pad(samples, ((0, -len(samples) % _kernels.SAMPLE_BLOCK_SIZE), (0, 0)))
        blocks = padded.reshape(-1, _kernels.SAMPLE_BLOCK_SIZE, samples.shape[1]).swapaxes(1, 2).copy()
        return self.predict_blocks(blocks)[: len(samples)]

    def predict_blocks(self, blocks: np.ndarray) -> np.ndarray:
        """Return the flattened log-odds of float32 `blocks` of shape (blocks, features, SAMPLE_BLOCK_SIZE)."""
        flat_blocks = blocks.reshape(len(blocks), blocks.shape[1] * _kernels.SAMPLE_BLOCK_SIZE)
        return _kernels.predict_tree_ensemble(flat_blocks, *self._kernel_arrays)

    @cached_property
    def _kernel_arrays(self) -> tuple[np.ndarray, ...]:
        """The trees in the bit-mask layout of `_kernels.predict_tree_ensemble`, without their unused splits."""
        leaf_to_rank, left_bits = _kernels.rank_tree_leaves(self.split_leaves)
        is_reachable = leaf_to_rank >= 0
        values = np.zeros_like(self.leaf_values)
        values[np.nonzero(is_reachable)[0], leaf_to_rank[is_reachable]] = self.leaf_values[is_reachable]
        is_used = left_bits != 0
        tree_offsets = is_used.sum(1).cumsum(dtype=np.int32)
        return (
            tree_offsets,
            _kernels.SAMPLE_BLOCK_SIZE * self.split_features[is_used],
            self.thresholds[is_used],
            ~left_bits[is_used],
            values,
        )


def _stack_padded(*arrays: np.ndarray, fill_value: int = 0) -> np.ndarray:
    """Stack the rows of 2-D `arrays`, padding them on the right to the greatest width."""
    width = max(array.shape[1] for array in arrays)
    padded = [np.pad(array, ((0, 0), (0, width - array.shape[1])), constant_values=fill_value) for array in arrays]
    return np.concatenate(padded)


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-log_odds.astype(float)))
