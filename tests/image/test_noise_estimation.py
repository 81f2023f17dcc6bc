"""The noise estimate, checked on synthetic noise of known variance."""

import numpy as np
import pytest

from segtool.image.statistics import estimate_noise_variance


@pytest.mark.parametrize("width", [12, 47, 200, 201])
@pytest.mark.parametrize("is_masked", [False, True])
def test_estimate_noise_variance_is_mirror_invariant(width, is_masked):
    rng = np.random.default_rng(width)
    channels = rng.normal(50, 3, (3, 80, width)).astype(np.float32)
    valid = rng.random((80, width)) < 0.998 if is_masked else None
    expected = estimate_noise_variance(channels, valid)
    assert expected > 0
    assert estimate_noise_variance(channels[..., ::-1].copy(), valid[:, ::-1] if is_masked else None) == expected


def test_estimate_noise_variance_matches_gaussian_noise():
    channel = np.random.default_rng(0).normal(50, 3, (1, 300, 401)).astype(np.float32)
    assert estimate_noise_variance(channel, None) == pytest.approx(3**2, rel=0.1)
