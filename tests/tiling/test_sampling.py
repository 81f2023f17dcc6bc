"""Sampling an image source."""

import weakref

import numpy as np
import pytest
from object_images import generate_nuclei
from scipy import ndimage

from segtool.image.picture import Picture
from segtool.options import MeanShiftOptions
from segtool.tiling.sampling import SourceSampler, take_sample
from segtool.tiling.source import ImageSource


def test_clear_cache_releases_sample():
    source = ImageSource.from_image(Picture.from_array(np.eye(20, dtype=np.uint8)))
    sampler = SourceSampler(source, MeanShiftOptions())
    raster_reference = weakref.ref(sampler.preprocessed_sample.mosaic.raster)
    assert raster_reference() is not None
    sampler.clear_cache()
    assert raster_reference() is None


@pytest.mark.parametrize("noise_smoothing", [0, 1])
def test_take_sample_includes_only_window_with_objects(noise_smoothing):
    noise = np.random.default_rng(0).normal(20, 3, (3700, 3700)).astype(np.float32)
    pixels = ndimage.uniform_filter1d(noise, 1 + 2 * noise_smoothing).astype(np.uint8)
    pixels[1024:1280, 1536:1792] = generate_nuclei()[0]
    sample = take_sample(ImageSource.from_image(Picture.from_array(pixels)), MeanShiftOptions())
    assert max(sample.mosaic["pixels"][top:bottom].max() for top, bottom in sample.window_rows) > 100
