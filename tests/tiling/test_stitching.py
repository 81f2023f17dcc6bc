"""Average linkage across tiles, and sums that span many tiles."""

import numpy as np
import pytest
from helpers import is_same_partition
from scipy.cluster import hierarchy as linkage

from segtool.image.labels import merge_small_groups
from segtool.image.window import split_into_windows
from segtool.measurement.region_sums import RegionSums
from segtool.scenes import pipeline as pipeline
from segtool.tiling import sampling as sampling
from segtool.tiling import stitching as stitching


@pytest.mark.parametrize("seed", range(4))
def test_average_linkage_matches_scipy(seed):
    """With the default thresholds, the result is exact if successive merges fall into different rounds."""
    rng = np.random.default_rng(seed)
    tree = linkage.average(rng.uniform(0, 1, 45))
    # Threshold intervals are at most 0.05 wide, and the distances of successive merges stay at least 0.06 apart.
    tree[:, 2] = np.linspace(0.1, 0.9, 9)
    distances = linkage.cophenet(tree) + rng.uniform(-0.02, 0.02, 45)
    expected = linkage.average(distances)
    pairs = np.column_stack(np.triu_indices(10, 1))
    merges = stitching.run_average_linkage(
        10, stitching.BoundaryEdges(pairs, distances, np.ones(45)).merge_duplicates()
    )
    assert merges.levels == pytest.approx(expected[:, 2])
    for level in tree[:, 2] + 0.05:
        assert is_same_partition(merges.cut_at_level(level, 10), linkage.fcluster(expected, level, "distance"))


@pytest.mark.parametrize("seed", range(4))
def test_average_linkage_with_one_merge_per_round_is_exact(monkeypatch, seed):
    distances = np.random.default_rng(seed).uniform(0, 1, 45)
    expected = linkage.average(distances)
    monkeypatch.setattr(stitching, "_THRESHOLDS", expected[:, 2] + 1e-9)
    pairs = np.column_stack(np.triu_indices(10, 1))
    merges = stitching.run_average_linkage(
        10, stitching.BoundaryEdges(pairs, distances, np.ones(45)).merge_duplicates()
    )
    assert merges.levels == pytest.approx(expected[:, 2])
    assert is_same_partition(merges.cut_at_level(0.45, 10), linkage.fcluster(expected, 0.45, "distance"))


def test_region_sums_do_not_overflow_32_bits():
    side, tiles_per_side = 1024, 64
    tile = RegionSums.from_labels(np.zeros((side, side), np.int32), 1, np.full((side, side, 1), 65535, np.uint16))
    tiled = RegionSums.concatenate(
        [
            tile.translate(window.left, window.top)
            for window in split_into_windows([side * tiles_per_side] * 2, [side] * 2)
        ]
    )
    scene = tiled.merge_regions(np.zeros(tiles_per_side**2, int))
    assert scene.areas.tolist() == [2**32]
    assert scene.bboxes.tolist() == [[0, 0, 65536, 65536]]
    assert scene.divide_by_area(scene.coordinate_sums).tolist() == [[32767.5] * 2]
    assert scene.divide_by_area(scene.band_sums).tolist() == [[65535]]
    assert merge_small_groups(np.array([2**32, 2**32, 5]), np.int32([[0, 1], [1, 2]]), 10**9).tolist() == [0, 1, 1]
