"""An image as calibrated by a scene. Every later step reads its scale and calibration from here."""

import math

import numpy as np

from segtool.cluster.mean_shift import KERNEL_TRUNCATE, SIGMAS_PER_BANDWIDTH
from segtool.image.raster import Raster, get_color_unit
from segtool.models.shift_network.objects import Objects
from segtool.options import MeanShiftOptions, round_significant
from segtool.records import record

# The area and the radii are in downsampled pixels.
_MIN_DOWNSAMPLED_AREA = 12  # of the smallest segment; fewer pixels cannot represent its shape
_MIN_WINDOW_RADIUS = 3.0  # of the mean shift window
_DEFAULT_WINDOW_RADIUS = 6.0  # at scale 1
_SIGMAS_PER_NOISE = 0.6  # large enough to smooth pure noise into a constant region
_STEPS_PER_DOUBLING = 4


@record
class CalibratedImage:
    """The calibrated channels and their scale. (h, w) is the shape of the downsampled image."""

    full_resolution: Raster
    downsample_factor: int  # the width of a downsampled pixel, in full-resolution pixels
    downsampled: Raster
    scale: float  # downsampled pixels per scene unit; features measure lengths in scene units
    channels: np.ndarray  # (at most 5, h, w) float32, approximately in the ranges of Lab, lightness first
    gain: float  # the factor by which calibration has multiplied color differences
    noise: float  # the standard deviation of the noise in `channels`
    noiseless_sigma: float  # the color sigma of mean shift in `channels`, for an image without noise
    superpixel_size: float  # in downsampled pixels; a smaller component is merged unless it has high contrast
    min_size: int  # the scene's default, in full-resolution pixels
    smoothing_rounds: int  # each round moves a boundary by at most one downsampled pixel
    is_8_connected: bool = False
    object_size: float | None = None  # in full-resolution pixels
    has_dark_objects: bool = False
    seed_regions: np.ndarray | None = None  # (h, w) int32; each superpixel lies within one seed region
    is_flat_background: np.ndarray | None = None  # (h, w) bool; these pixels are not filtered and have no seed region
    distance_map: np.ndarray | None = None  # (h, w) float32: the distance transform of the foreground, in scene units
    objects: Objects | None = None  # the shift network's candidates; `channels` are then its inputs
    global_features: tuple[float, ...] | None = None  # from the calibration, and therefore equal for all tiles

    @property
    def color_sigma(self) -> float:
        noisy_sigma = math.hypot(self.noiseless_sigma, _SIGMAS_PER_NOISE * self.noise)
        return self.noiseless_sigma * quantize_ratio(noisy_sigma / self.noiseless_sigma)

    def estimate_bandwidth(self, kernel: str, color_space: str) -> float:
        """Return the automatic color bandwidth, in the units of `color_space` before calibration."""
        sigma = self.color_sigma / self.gain * get_color_unit(color_space, self.full_resolution.channel_count)
        return round_significant(sigma / SIGMAS_PER_BANDWIDTH[kernel])

    def resolve_bandwidths(self, options: MeanShiftOptions) -> tuple[float, float]:
        """Return the color bandwidth and the spatial bandwidth in pixels, from `options` or else automatic."""
        automatic_bandwidth = self.estimate_bandwidth(options.kernel, options.color_space)
        automatic_spatial_bandwidth = round_significant(
            _DEFAULT_WINDOW_RADIUS
            / KERNEL_TRUNCATE[options.kernel]
            * self.downsample_factor
            * math.sqrt(max(self.scale, 1))
        )
        bandwidth = automatic_bandwidth if isinstance(options.bandwidth, str) else options.bandwidth
        return bandwidth, options.spatial_bandwidth or automatic_spatial_bandwidth

    def compute_bandwidth_ratio(self, options: MeanShiftOptions) -> float:
        """Return the color bandwidth divided by the automatic bandwidth."""
        return self.resolve_bandwidths(options)[0] / self.estimate_bandwidth(options.kernel, options.color_space)

    def sample_downsampled_centers(self, values: np.ndarray) -> np.ndarray:
        """Sample a full-resolution 2-D array at the center of each downsampled pixel."""
        if self.downsample_factor == 1:
            return values
        rows, columns = (
            np.minimum(
                np.arange(downsampled_size) * self.downsample_factor + self.downsample_factor // 2, full_size - 1
            )
            for downsampled_size, full_size in zip(self.downsampled.shape, self.full_resolution.shape, strict=True)
        )
        return values.take(rows, axis=0).take(columns, axis=1)


def quantize_ratio(value: float) -> float:
    """Round a ratio on a coarse logarithmic grid, so that a small change to the image preserves the calibration."""
    return 2 ** (round(_STEPS_PER_DOUBLING * math.log2(value)) / _STEPS_PER_DOUBLING)


def choose_downsample_factor(requested_factor: float, min_size: int, options: MeanShiftOptions) -> int:
    """Return `requested_factor`, reduced as far as the minimum size and the spatial bandwidth require."""
    if options.exact:
        return 1
    upper_bounds = [requested_factor, math.sqrt((options.min_size or min_size) / _MIN_DOWNSAMPLED_AREA)]
    if options.spatial_bandwidth:
        upper_bounds.append(options.spatial_bandwidth * KERNEL_TRUNCATE[options.kernel] / _MIN_WINDOW_RADIUS)
    return max(int(min(upper_bounds)), 1)
