"""Mean shift filtering, compared with reference implementations."""

import numpy as np
import pytest
from helpers import COLORS, add_noise, load_sample, make_rectangle_labels

from segtool import _kernels
from segtool.hierarchy import mean_shift_filter
from segtool.hierarchy.build import oversegment
from segtool.image.raster import Raster
from segtool.options import MeanShiftOptions
from segtool.scenes.calibration import calibrate_image
from segtool.scenes.photo import PhotoScene


def find_modes_reference(channels, valid, kernel):
    """Return the mode of each valid pixel, computed directly from the definition of mean shift."""
    points = np.column_stack([np.argwhere(valid)[:, ::-1], channels[:, valid].T]).astype(float)
    bandwidths = np.array([kernel.spatial_bandwidth] * 2 + [kernel.color_bandwidth] * len(channels))
    truncate = mean_shift_filter.KERNEL_TRUNCATE[kernel.profile]
    modes = []
    for point in points:
        for _ in range(mean_shift_filter.MAX_PIXEL_ITERATIONS):
            offsets = (points - point) / bandwidths
            spatial_term = (offsets[:, :2] ** 2).sum(1)
            color_term = (offsets[:, 2:] ** 2).sum(1)
            is_in_window = (spatial_term <= truncate**2) & (color_term <= truncate**2)
            weights = is_in_window * np.exp(-(spatial_term + color_term) / 2 * (kernel.profile != "flat"))
            shift = weights @ offsets / weights.sum()
            point = point + shift * bandwidths
            if np.linalg.norm(shift) <= mean_shift_filter.EXACT_PRECISION[kernel.profile].tolerance:
                break
        modes.append(point)
    return np.array(modes)


@pytest.mark.parametrize("channel_count", [1, 3, 5])
@pytest.mark.parametrize(
    "kernel",
    [
        mean_shift_filter.JointKernel("flat", 4.3, 12),
        mean_shift_filter.JointKernel("flat", 10.4, 15),
        mean_shift_filter.JointKernel("gaussian", 1.9, 6),
    ],
    ids=str,
)
def test_find_pixel_modes_matches_reference(kernel, channel_count):
    rng = np.random.default_rng(channel_count)
    colors = rng.uniform(0, 60, (4, channel_count))[make_rectangle_labels(14, 25)] + rng.normal(
        0, 3, (14, 25, channel_count)
    )
    channels = np.ascontiguousarray(np.moveaxis(colors, 2, 0), np.float32)
    valid = rng.random((14, 25)) < 0.9
    pixel_modes = mean_shift_filter.find_pixel_modes(
        channels, valid, kernel, mean_shift_filter.EXACT_PRECISION[kernel.profile]
    )
    errors = abs(
        pixel_modes.modes[pixel_modes.pixel_to_mode[valid]] - find_modes_reference(channels, valid, kernel)
    ).max(1)
    # Rounding may move a neighbor across the window's boundary, or add one iteration.
    assert np.quantile(errors, 0.98) < 2e-3


@pytest.mark.parametrize("kernel", ["gaussian", "flat"])
def test_default_filter_approaches_exact_modes(kernel):
    """Merging can hide a filter that does nothing, so the filtered channels are compared directly."""
    raster = Raster(add_noise(COLORS[make_rectangle_labels()], 10))
    options = MeanShiftOptions(kernel=kernel)
    calibrated = calibrate_image(raster, PhotoScene(), options).image
    default = oversegment(calibrated, calibrated.channels, options).filter_result.filtered
    exact_options = MeanShiftOptions(kernel=kernel, exact=True)
    exact = oversegment(calibrated, calibrated.channels, exact_options).filter_result.filtered
    unfiltered_error = np.linalg.norm(calibrated.channels - exact, axis=0).mean()
    default_error = np.linalg.norm(default - exact, axis=0).mean()
    assert default_error < 0.6 * unfiltered_error


@pytest.mark.parametrize("channel_count", [1, 3, 4])
@pytest.mark.parametrize(
    "kernel", [mean_shift_filter.JointKernel("flat", 6, 12), mean_shift_filter.JointKernel("gaussian", 2, 5)], ids=str
)
def test_filter_fixed_window_matches_reference(kernel, channel_count, monkeypatch):
    monkeypatch.setattr(mean_shift_filter, "_CHUNK_PIXELS", 50)
    monkeypatch.setattr(mean_shift_filter, "_MIN_CHUNK_MARGINS", 0)
    rng = np.random.default_rng(channel_count)
    channels, valid = rng.normal(50, 7, (channel_count, 9, 21)).astype(np.float32), rng.random((9, 21)) < 0.9
    filtered, _ = mean_shift_filter.filter_fixed_window(channels, valid, kernel)
    offsets, _ = mean_shift_filter._build_sample_offsets(4)
    for position in np.argwhere(valid):
        samples = np.array(
            [
                sample
                for sample in position + offsets
                if (sample >= 0).all() and (sample < valid.shape).all() and valid[*sample]
            ]
        )
        sample_colors, color_value = channels[:, *samples.T].T, channels[:, *position]
        for iteration in range(mean_shift_filter.MAX_PIXEL_ITERATIONS):
            squared_distances = (
                np.square(sample_colors - color_value).sum(1)
                / (mean_shift_filter.KERNEL_TRUNCATE[kernel.profile] * kernel.color_bandwidth) ** 2
            )
            weights = 1.0 * (squared_distances < 1)
            if kernel.profile == "gaussian":
                weights *= (1 - squared_distances) ** 4 * np.exp(
                    -0.5 * np.square(samples - position).sum(1) / kernel.spatial_bandwidth**2
                )
            shift = weights @ sample_colors / weights.sum() - color_value
            color_value = color_value + shift
            if iteration > 0 and np.linalg.norm(shift) <= 0.15 * kernel.color_bandwidth:
                break
        assert np.allclose(filtered[:, *position], color_value, atol=1e-3)


@pytest.mark.parametrize(
    "kernel",
    [mean_shift_filter.JointKernel("flat", 6, 6.6), mean_shift_filter.JointKernel("gaussian", 2, 3.3)],
    ids=str,
)
def test_filter_fixed_window_converges_on_photograph(kernel, monkeypatch):
    channels = Raster(load_sample("coffee.png")).compute_color_features("lab")
    max_unconverged_count = 0.001 * channels[0].size
    assert mean_shift_filter.filter_fixed_window(channels, None, kernel)[1] < max_unconverged_count
    monkeypatch.setattr(mean_shift_filter, "MAX_PIXEL_ITERATIONS", 3)
    assert mean_shift_filter.filter_fixed_window(channels, None, kernel)[1] > max_unconverged_count


@pytest.mark.parametrize("channel_count", [1, 3, 4])
@pytest.mark.parametrize("profile", ["gaussian", "flat"])
@pytest.mark.parametrize("spatial_bandwidth", [0.1, 1, 2, 7])
def test_filter_fixed_window_is_exactly_mirror_equivariant(spatial_bandwidth, profile, channel_count):
    rng = np.random.default_rng(channel_count)
    channels = rng.normal(50, 7, (channel_count, 30, 53)).astype(np.float32)
    valid = rng.random((30, 53)) < 0.9
    kernel = mean_shift_filter.JointKernel(profile, spatial_bandwidth, 8)
    expected, _ = mean_shift_filter.filter_fixed_window(channels, valid, kernel)
    mirrored, _ = mean_shift_filter.filter_fixed_window(channels[..., ::-1].copy(), valid[:, ::-1], kernel)
    assert np.array_equal(mirrored[..., ::-1], expected)


def test_moving_window_filter_propagates_memory_error(monkeypatch):
    window = _kernels.MovingWindowFilter(
        np.random.default_rng(0).normal(0, 3, (3, 20, 36)).astype("f"), 1, 2, 3, 3, True
    )
    allocate, allocation_sizes = np.full, []

    def allocate_once(size, *arguments):
        allocation_sizes.append(size)
        if len(allocation_sizes) > 1:  # the second allocation grows the hash table of trajectories
            raise MemoryError
        return allocate(size, *arguments)

    monkeypatch.setattr(np, "full", allocate_once)
    with pytest.raises(MemoryError):
        window.find_modes_inplace(np.zeros((3, 20, 20), "f"), 0, 20, 1e-3, 1e-3, 1e-4, 50, np.zeros((20, 20), np.int32))
