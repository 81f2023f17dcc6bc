"""Nearest-rank quantiles and masked block means, compared with NumPy."""

import numpy as np
import pytest

from segtool.image.filters import compute_block_means
from segtool.image.statistics import compute_quantile, get_sorted_quantile


@pytest.mark.parametrize("fraction", [0, 0.001, 0.5, 0.75, 1])
@pytest.mark.parametrize("count", [1, 4, 101])
def test_quantile_matches_numpy_nearest(count, fraction):
    values = np.random.default_rng(count).normal(size=count)
    expected = np.quantile(values, fraction, method="nearest")
    assert compute_quantile(values, fraction) == expected
    assert get_sorted_quantile(np.sort(values), fraction) == expected


def test_block_means_ignore_masked_pixels():
    rng = np.random.default_rng(0)
    channel = rng.random((9, 12), np.float32)
    valid = rng.random(channel.shape) > 0.4
    valid[:3, :3] = False
    expected = np.ma.array(channel, mask=~valid).reshape(3, 3, 4, 3).mean(axis=(1, 3)).filled(0)
    assert np.allclose(compute_block_means(channel, 3, valid), expected)
