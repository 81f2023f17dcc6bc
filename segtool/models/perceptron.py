"""Inference for a multilayer perceptron on heavy-tailed features."""

from typing import NamedTuple

import numpy as np

_MAX_STANDARD_SCORE = 4  # limits the effect of a feature outside its range in training


class FeatureScaling(NamedTuple):
    """The parameters of `standardize_features`, each of shape (features,)."""

    knees: np.ndarray  # the magnitudes above which arcsinh is logarithmic
    means: np.ndarray
    deviations: np.ndarray

    def standardize_features(self, features: np.ndarray) -> np.ndarray:
        scores = (np.arcsinh(features / self.knees) - self.means) / self.deviations
        return scores.clip(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)


class Perceptron(NamedTuple):
    scaling: FeatureScaling
    layers: list[np.ndarray]  # each of shape (inputs + 1, outputs), whose last row is the bias

    def predict_logits(self, features: np.ndarray) -> np.ndarray:
        """Return the logits (..., classes) of `features` (..., features). The hidden layers are rectified."""
        activations = self.scaling.standardize_features(features)
        *hidden_layers, output_layer = self.layers
        for layer in hidden_layers:
            activations = np.maximum(activations @ layer[:-1] + layer[-1], 0)
        return activations @ output_layer[:-1] + output_layer[-1]
