"""Operations on tree ensembles."""

import numpy as np

from segtool.models.tree_ensemble import TreeEnsemble


def make_random_ensemble(tree_count, leaf_count):
    rng = np.random.default_rng(leaf_count)
    ensemble = TreeEnsemble.create_empty(tree_count, leaf_count)
    ensemble.split_leaves[:] = rng.integers(0, np.arange(1, leaf_count), ensemble.split_leaves.shape)
    ensemble.split_features[:] = rng.integers(0, 5, ensemble.split_features.shape)
    ensemble.thresholds[:] = rng.normal(size=ensemble.thresholds.shape)
    ensemble.leaf_values[:] = rng.normal(size=ensemble.leaf_values.shape)
    return ensemble


def test_concatenate_adds_predictions():
    first, second = make_random_ensemble(4, 3), make_random_ensemble(6, 7)
    samples = np.random.default_rng(0).normal(size=(50, 5)).astype(np.float32)
    expected = first.predict(samples) + second.predict(samples)
    assert np.allclose(first.concatenate(second).predict(samples), expected, atol=1e-5)
