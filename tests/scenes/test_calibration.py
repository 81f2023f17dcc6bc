"""A calibration is an immutable value, and applying it reproduces the pass that estimated it."""

import dataclasses
import pickle

import numpy as np
import pytest
from helpers import load_sample

from segtool.image.raster import Raster
from segtool.options import SCENE_TYPE_NAMES, MeanShiftOptions
from segtool.scenes.base import Overview
from segtool.scenes.calibration import Tuning, apply_calibration, calibrate_image, calibrate_sample
from segtool.scenes.registry import SCENE_TYPES


def generate_raster(band_count, is_masked=False):
    pixels = load_sample("coffee.png")[::4, ::4]
    intensities = np.dstack([pixels // 4, pixels[::-1] // 8])[..., :band_count]
    valid = np.indices(intensities.shape[:2]).sum(0) > 40 if is_masked else None
    return Raster(np.ascontiguousarray(intensities if valid is None else intensities * valid[..., None]), valid)


def iterate_leaves(value):
    """Yield the values inside nested dataclasses and tuples."""
    if dataclasses.is_dataclass(value):
        value = tuple(vars(value).values())
    if isinstance(value, tuple):
        for child in value:
            yield from iterate_leaves(child)
    else:
        yield value


@pytest.mark.parametrize("name", SCENE_TYPE_NAMES)
@pytest.mark.parametrize(
    ("band_count", "is_masked", "color_space", "tuning"),
    [(1, False, "lab", None), (3, True, "luv", None), (5, False, "rgb", None), (3, True, "lab", Tuning(200, 0.5))],
)
def test_apply_calibration_equals_single_pass(name, band_count, is_masked, color_space, tuning):
    raster = generate_raster(band_count, is_masked)
    arguments = raster, SCENE_TYPES[name], MeanShiftOptions(color_space=color_space), tuning
    calibration = pickle.loads(pickle.dumps(calibrate_sample(*arguments)[0]))
    result = apply_calibration(raster, calibration)
    expected = calibrate_image(*arguments)
    np.testing.assert_equal(list(iterate_leaves(result)), list(iterate_leaves(expected)))


@pytest.mark.parametrize("name", SCENE_TYPE_NAMES)
def test_apply_calibration_estimates_nothing_from_image(name):
    raster = generate_raster(3)
    calibration, _ = calibrate_sample(raster, SCENE_TYPES[name], MeanShiftOptions())
    expected = apply_calibration(raster, calibration).image
    masked = Raster(np.zeros((1, 50, 3), np.uint8), np.zeros((1, 50), bool))
    calibrated = apply_calibration(masked, calibration).image
    for field in ("gain", "noise", "downsample_factor", "min_size", "object_size", "global_features"):
        assert getattr(calibrated, field) == getattr(expected, field)


@pytest.mark.parametrize("name", SCENE_TYPE_NAMES)
def test_calibrate_sample_returns_read_only_arrays(name):
    calibration, _ = calibrate_sample(generate_raster(5), SCENE_TYPES[name], MeanShiftOptions())
    arrays = [leaf for leaf in iterate_leaves(calibration) if isinstance(leaf, np.ndarray)]
    assert {array.flags.writeable for array in arrays} == {False}


def test_calibrate_sample_takes_large_object_size_from_overview():
    y, x = np.indices((1600, 1600)) % 400 - 200
    intensities = np.random.default_rng(0).normal(40 + 120 * (np.hypot(y, x) < 100), 3).astype(np.uint8)[..., None]
    window = Raster(intensities[150:250, 50:150].copy())
    overview = Overview(Raster(intensities[::8, ::8].copy()), 8, 0.5)
    calibration, _ = calibrate_sample(window, SCENE_TYPES["objects"], MeanShiftOptions(), overview=overview)
    assert calibration.object_size == pytest.approx(200, rel=0.4)


@pytest.mark.parametrize("name", SCENE_TYPE_NAMES)
def test_options_agree_with_scene_type_on_frame_relative(name):
    assert MeanShiftOptions(scene=name).is_frame_relative == SCENE_TYPES[name].is_frame_relative
