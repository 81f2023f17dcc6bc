import numpy as np
import pytest
from helpers import load_sample
from skimage import segmentation

import segtool
from segtool.measurement.metrics import score_regions


@pytest.mark.parametrize(("sigma", "agreement"), [(0, 0.9999), (0.8, 0.97)])  # the blurs truncate at different radii
def test_felzenszwalb_matches_scikit_image(sigma, agreement):
    # The noise leaves no two edges of equal weight, whose order would be arbitrary.
    image = load_sample("coffee.png")[::3, ::3] * 256.0 + np.random.default_rng(0).integers(0, 256, (134, 200, 3))
    reference = segmentation.felzenszwalb(image / 65535, scale=300, sigma=sigma, min_size=20)
    labels = segtool.segment(image, "felzenszwalb", scale=300, sigma=sigma, min_size=20, color_space="rgb").labels
    assert score_regions(labels, reference).pri > agreement
