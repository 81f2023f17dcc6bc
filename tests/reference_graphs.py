"""Dense reference implementations of the pixel affinity and the Ncut value."""

import numpy as np


def compute_reference_weights(image, graph, sigma_color, sigma_space=np.inf, radius=np.inf):
    """Compute the affinity matrix of an RGB image from its definition."""
    positions = np.argwhere(np.ones(image.shape[:2]))
    colors = image.reshape(-1, 3).astype(float)
    spatial_distances, color_distances = (
        sum(np.subtract.outer(axis, axis) ** 2 for axis in features.T) for features in (positions, colors)
    )
    is_edge = (spatial_distances > 0) & (spatial_distances <= (2 if graph == "grid" else radius**2))
    return is_edge * (np.exp(-color_distances / (2 * sigma_color**2) - spatial_distances / (2 * sigma_space**2)) + 1e-4)


def compute_reference_ncut(weights, labels):
    return sum(weights[labels == k][:, labels != k].sum() / weights[labels == k].sum() for k in np.unique(labels))
