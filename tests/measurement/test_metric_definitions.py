"""Region and object scores, compared with their definitions, scikit-image and scikit-learn."""

import numpy as np
import pytest
from skimage.metrics import variation_of_information
from sklearn.metrics import rand_score
from sklearn.metrics.cluster import contingency_matrix

from segtool.image.labels import compute_contingency_table
from segtool.measurement.metrics import count_objects, score_regions


@pytest.mark.parametrize("seed", range(5))
def test_score_regions_matches_definitions(seed):
    predicted, truth = np.random.default_rng(seed).integers(0, [[[7]], [[3]]], (2, 9, 11))
    best_ious = [
        max(((predicted == a) & (truth == b)).sum() / ((predicted == a) | (truth == b)).sum() for a in range(7))
        for b in range(3)
    ]
    expected = (
        np.take(best_ious, truth).mean(),
        rand_score(truth.ravel(), predicted.ravel()),
        variation_of_information(truth, predicted).sum(),
    )
    assert score_regions(predicted, truth) == pytest.approx(expected)


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_count_objects_matches_definition(seed, partial):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 12, 300) * (rng.random(300) < 0.8)
    predicted = np.where(rng.random(300) < 0.68, (truth + 3) % 13, rng.integers(0, 15, 300))
    segments, objects = ([labels == label for label in set(labels) - {0}] for labels in (predicted, truth))
    matched_count = sum((a & b).sum() / (a | b).sum() > 0.5 for a in segments for b in objects)
    predicted_count = sum(not partial or (truth[segment] > 0).mean() > 0.5 for segment in segments)
    assert 0 < matched_count < len(objects)
    assert count_objects(predicted, truth, partial=partial) == (matched_count, predicted_count, len(objects))

    pairs, weights = np.unique([predicted, truth], axis=1, return_counts=True)
    assert count_objects(*pairs, weights, partial) == (matched_count, predicted_count, len(objects))


def test_contingency_table_matches_sklearn():
    first, second = np.random.default_rng(0).integers(0, [[5], [3]], (2, 200))
    table = compute_contingency_table(first, second)
    dense = np.zeros((5, 3), int)
    dense[table.first_labels, table.second_labels] = table.counts
    assert np.array_equal(dense, contingency_matrix(first, second))
