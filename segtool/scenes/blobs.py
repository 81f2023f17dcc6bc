"""Scale-space blob statistics: the typical diameter of an image's blobs, and their color against the background."""

import math
from typing import NamedTuple

import numpy as np

from segtool import _kernels
from segtool.image.filters import compute_block_means, gaussian_blur
from segtool.image.statistics import compute_quantile, estimate_noise_variance, sample_pixels
from segtool.scenes.color import find_color_axes

_COLOR_LAG = 6  # the distance in pixels over which color differences are sampled
_MAX_SAMPLED_ROWS = 256
_OCTAVE_SIGMAS = (1.4, 2.0)  # in the pixels of each octave of the pyramid
_DIAMETER_PER_SIGMA = 4.1  # for the sigma with the most votes; measured on the training images
_MIN_OCTAVE_SIDE = 12  # in pixels
_UNIT_NOISE_RESPONSE = 0.7  # divided by sigma, the maximum blob response to noise of standard deviation 1
_COMPRESSED_FRACTION = 0.02  # of the pixels; their contrast is compressed, so that bright objects do not dominate
_MIN_KNEE_TO_NOISE = 10
_DIAMETER_EXPONENT = 0.6  # 0 would give one vote per blob, and 2 one vote per pixel
_DEFAULT_DIAMETER = 20.0  # in pixels, for an image without blobs


class BlobStatistics(NamedTuple):
    diameter: float  # in pixels
    axes: np.ndarray  # one color direction per row; along the first, objects are brighter than the background
    votes: float = 0.0  # for `diameter`; they increase with the number and the diameter of the blobs

    def rescale(self, zoom: int) -> "BlobStatistics":
        """Return the statistics of the same image magnified by `zoom`."""
        return BlobStatistics(self.diameter * zoom, self.axes, self.votes * zoom**_DIAMETER_EXPONENT)


def estimate_blob_statistics(
    channels: np.ndarray, valid: np.ndarray | None, min_contrast: float, polarity: str = "auto"
) -> BlobStatistics:
    """Estimate the dominant blob diameter and polarity of float32 `channels` (C, H, W), with bool `valid` (H, W).

    A `polarity` of "bright" or "dark" excludes the other blobs.
    """
    axes = _estimate_color_axes(channels, valid)
    signal = channels[0] if len(channels) == 1 else np.tensordot(axes[0].astype(np.float32), channels, 1)
    diameters, votes = _compute_diameter_votes(signal, valid, min_contrast)
    bright_votes, dark_votes = votes.max(1, initial=0)
    is_dark = int(dark_votes > bright_votes if polarity == "auto" else polarity == "dark")
    if is_dark:
        axes[0] *= -1
    if not votes[is_dark].any():
        return BlobStatistics(_DEFAULT_DIAMETER, axes)
    best_index = votes[is_dark].argmax()
    neighborhood = slice(max(best_index - 1, 0), best_index + 2)
    log_diameter = np.average(np.log2(diameters[neighborhood]), weights=votes[is_dark, neighborhood] ** 2)
    return BlobStatistics(2 ** float(log_diameter), axes, float(votes[is_dark, best_index]))


def _estimate_color_axes(channels: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """Return the principal axes of short-range color differences, which uneven illumination does not affect."""
    if len(channels) == 1 or channels.shape[2] <= _COLOR_LAG:
        return np.eye(len(channels))
    rows = np.s_[:: channels.shape[1] // _MAX_SAMPLED_ROWS + 1]
    differences = channels[:, rows, _COLOR_LAG:] - channels[:, rows, :-_COLOR_LAG]
    if valid is not None:
        differences *= valid[rows, _COLOR_LAG:] & valid[rows, :-_COLOR_LAG]
    return find_color_axes(sample_pixels(differences, None))


def _compute_diameter_votes(
    signal: np.ndarray, valid: np.ndarray | None, min_contrast: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidate diameters (N,), and the votes (2, N) of the bright and of the dark blobs in `signal`."""
    sample = sample_pixels(signal[None], valid)[0]
    median = compute_quantile(sample, 0.5)
    noise = math.sqrt(estimate_noise_variance(signal[None], valid))
    high_contrast = float(compute_quantile(abs(sample - median), 1 - _COMPRESSED_FRACTION))
    knee = max(high_contrast, _MIN_KNEE_TO_NOISE * noise, min_contrast)  # where arcsinh turns logarithmic
    octave = signal - np.float32(median)
    octave *= np.float32(1 / knee)
    np.arcsinh(octave, out=octave)
    if valid is not None:
        octave[~valid] = 0

    diameters = []
    votes = []
    stride = 1
    while min(octave.shape) >= _MIN_OCTAVE_SIDE:
        for sigma in _OCTAVE_SIGMAS:
            blurred = gaussian_blur(octave, sigma)
            noise_floor = _UNIT_NOISE_RESPONSE * noise / knee / (sigma * stride)
            responses = np.array(_kernels.sum_blob_responses(blurred, sigma, noise_floor))
            diameter = _DIAMETER_PER_SIGMA * sigma * stride
            diameters.append(diameter)
            votes.append(responses / sigma**2 * diameter**_DIAMETER_EXPONENT)
        height, width = octave.shape
        octave = compute_block_means(octave[: height // 2 * 2, : width // 2 * 2], 2)
        stride *= 2
    return np.array(diameters), np.array(votes).reshape(-1, 2).T
