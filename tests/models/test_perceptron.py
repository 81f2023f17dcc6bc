"""Inference for a multilayer perceptron."""

import numpy as np
from scipy.special import softmax
from sklearn.neural_network import MLPClassifier

from segtool.models.perceptron import FeatureScaling, Perceptron


def test_predict_logits_matches_scikit_learn():
    inputs = np.random.default_rng(0).uniform(-3, 3, (30, 4))
    model = MLPClassifier((6, 5), random_state=0).partial_fit(inputs, np.arange(30) % 3, classes=range(3))
    layers = [np.vstack(layer) for layer in zip(model.coefs_, model.intercepts_, strict=True)]
    perceptron = Perceptron(FeatureScaling(np.full(4, 10), np.full(4, 1), np.full(4, 2)), layers)
    logits = perceptron.predict_logits(10 * np.sinh(2 * inputs + 1))
    assert np.allclose(softmax(logits, axis=1), model.predict_proba(inputs))


def test_standardize_features_clips_outliers():
    scaling = FeatureScaling(np.ones(2), np.zeros(2), np.ones(2))
    assert scaling.standardize_features(np.array([-1e9, 1e9])).tolist() == [-4, 4]
