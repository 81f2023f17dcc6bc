"""Color space conversion of a raster."""

import numpy as np
import pytest
from skimage import color

from segtool.image.raster import Raster


@pytest.mark.parametrize(("space", "convert"), [("lab", color.rgb2lab), ("luv", color.rgb2luv), ("rgb", np.float32)])
def test_color_features_match_scikit_image_and_invert(space, convert):
    intensities = np.random.default_rng(0).integers(0, 256, (50, 50, 3), np.uint8)
    channels = Raster(intensities).compute_color_features(space)
    assert np.allclose(np.moveaxis(channels, 0, 2), convert(intensities), atol=0.03)
    assert np.allclose(
        255 * Raster(intensities).invert_color_features(channels.reshape(3, -1).T, space),
        intensities.reshape(-1, 3),
        atol=0.1,
    )
