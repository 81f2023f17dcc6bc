import numpy as np
import pytest
from helpers import is_same_partition
from sklearn.cluster import MeanShift
from sklearn.datasets import make_blobs

import segtool


@pytest.mark.parametrize(("bandwidth", "modes"), [(0.3, [2.115, 5.763]), (0.8, [2.132, 5.762]), (2.5, [3.947])])
def test_find_modes_matches_known_1d_modes(bandwidth, modes):
    rng = np.random.RandomState(42)
    result = segtool.find_modes(np.concatenate([rng.normal(2, 0.3, 10), rng.normal(6, 0.3, 10)]), bandwidth=bandwidth)
    assert np.allclose(np.sort(result.modes[:, 0]), modes, atol=6e-4)
    assert result.support.tolist() == [20 // len(modes)] * len(modes)
    assert result.unconverged == 0


def test_find_modes_labels_by_basin_not_nearest_mode():
    rng = np.random.default_rng(0)
    angles = np.pi * np.linspace(0, 1, 600) ** 2  # densest at one end
    arc = 10 * np.column_stack([np.cos(angles), np.sin(angles)])
    result = segtool.find_modes(np.vstack([arc, rng.normal((-3, 0), 0.3, (100, 2))]), bandwidth=1.5)
    assert is_same_partition(result.labels, np.arange(700) >= 600)
    assert np.linalg.norm(result.modes - arc[-1], axis=1).argmin() != result.labels[599]


@pytest.mark.parametrize(("point_count", "dimension_count"), [(400, 2), (400, 7), (6000, 3)])
def test_find_modes_flat_kernel_matches_scikit_learn(point_count, dimension_count):
    points, _ = make_blobs(point_count, centers=12 * np.eye(dimension_count + 1, dimension_count), random_state=0)
    expected = MeanShift(bandwidth=4.5, bin_seeding=True).fit(points)
    result = segtool.find_modes(points, 4.5, "flat")
    assert is_same_partition(result.labels, expected.labels_)
    assert np.allclose(result.modes[result.labels], expected.cluster_centers_[expected.labels_], atol=0.05)


def test_find_modes_recovers_centers_from_binned_points():
    centers = np.array([(0, 0, 0), (9, 0, 0), (0, 9, 3)]) + 1e9
    points, ground_truth = make_blobs([30_000, 20_000, 10_000], centers=centers, random_state=0)
    result = segtool.find_modes(points, 1)
    assert abs(result.modes - centers).max() < 0.1
    assert (result.labels == ground_truth).mean() > 0.999


def test_find_modes_converges_far_from_bin_corners():
    assert len(segtool.find_modes(np.full((5000, 8), 0.49), 1, "flat").modes) == 1


def test_find_modes_recovers_centers_and_outlier_in_high_dimensions():
    centers = 12 * np.eye(3, 6)
    points, ground_truth = make_blobs([9000, 6000, 3000], centers=centers, random_state=0)
    result = segtool.find_modes(np.vstack([points, np.full(6, -40)]), 1)
    assert abs(result.modes[:3] - centers).max() < 0.3
    assert (result.labels[:-1] == ground_truth).mean() > 0.999
    assert np.allclose(result.modes[result.labels[-1]], -40)


@pytest.mark.parametrize(
    ("points", "options"),
    [([], {}), ([1, np.nan], {}), (np.ones((2, 2, 2)), {}), ([1], {"bandwidth": 0}), ([1], {"kernel": "box"})],
)
def test_find_modes_rejects_invalid_input(points, options):
    with pytest.raises(segtool.UsageError):
        segtool.find_modes(points, **options)


def test_find_modes_trajectory_matches_closed_form():
    # For points at -1 and 1, a Gaussian iteration maps x to tanh(x / bandwidth²).
    result = segtool.find_modes([-1, 1], bandwidth=0.9, return_trajectories=True)
    path = result.trajectories[1][:, 0]
    assert path[0] == 1
    assert np.allclose(path[1:], np.tanh(path[:-1] / 0.9**2), atol=1e-5)
    assert path[-1] == pytest.approx(result.modes[result.labels[1], 0])


def test_find_modes_samples_trajectories_of_many_points():
    points, _ = make_blobs(5000, centers=[[0, 0], [12, 0]], random_state=0)
    result = segtool.find_modes(points, 1.5, return_trajectories=True)
    indices = list(result.trajectories)
    assert len(indices) == 2000
    assert np.allclose([path[0] for path in result.trajectories.values()], points[indices])
    assert np.allclose(
        [path[-1] for path in result.trajectories.values()], result.modes[result.labels[indices]], atol=0.01
    )


def test_find_modes_standardize_keeps_input_units():
    points, ground_truth = make_blobs(400, centers=[[0, 0], [0, 10]], random_state=0)
    result = segtool.find_modes(points * (1000, 1), standardize=True)
    assert is_same_partition(result.labels, ground_truth)
    assert np.allclose(np.sort(result.modes[:, 1]), [0, 10], atol=0.5)
