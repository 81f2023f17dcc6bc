"""Recognition of a micrograph that has no object, such as that of an empty well."""

import math

import numpy as np

from segtool.image.filters import gaussian_blur
from segtool.image.raster import Raster
from segtool.scenes.statistics import Statistics

_MAX_DARK_LIGHTNESS = 0.25  # of the median, as a fraction of the intensity range
_MIN_NOISE_RATIO = 3  # white noise has about 20, and an image without noise about 1
_MAX_NOISE_COHERENCE = 0.6  # noise has about 0.35, and a quantized gradient about 1
_SHADING_DEGREE = 4  # per axis, of the polynomial that models uneven illumination
_BLOB_SIGMA = 1.5  # in pixels of the frame
_BLOB_MARGIN = 2  # in pixels; the blur averages fewer independent pixels at the image border
_MAX_BLOB_SCORE = 7  # in standard deviations of blurred white noise, whose maximum is about 4


def is_empty_field(frame: Raster, statistics: Statistics) -> bool:
    """Whether `frame` is only noise on smooth shading, and is dark or has uint16 bands that are not RGB.

    Without that last evidence, the image may as well be a noisy gradient or a photograph of a wall.
    """
    is_dark = statistics["frame color lightness"] < _MAX_DARK_LIGHTNESS
    is_micrograph = is_dark or (frame.has_uint16_source and not frame.is_rgb)
    noise_ratio = min(statistics["frame octave 0 noise ratio"], statistics["detail octave 0 noise ratio"])
    is_noise = noise_ratio > _MIN_NOISE_RATIO and statistics["detail octave 0 local coherence"] < _MAX_NOISE_COHERENCE
    if not (is_micrograph and is_noise):
        return False
    bands = np.moveaxis(frame.intensities, 2, 0)
    return not any(_has_blob(_subtract_shading(band, frame.valid), frame.valid) for band in bands)


def _subtract_shading(band: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """Return the float32 residuals (H, W) of a polynomial fit to `band`, which are 0 at masked pixels."""
    weights = np.ones(band.shape) if valid is None else valid
    row_basis, column_basis = (np.vander(np.linspace(-1, 1, length), _SHADING_DEGREE + 1) for length in band.shape)
    basis = np.kron(row_basis, column_basis) * weights.reshape(-1, 1)
    values = (band * weights).ravel()
    coefficients = np.linalg.lstsq(basis.T @ basis, basis.T @ values)[0]
    return (values - basis @ coefficients).reshape(band.shape).astype(np.float32)


def _has_blob(residuals: np.ndarray, valid: np.ndarray | None) -> bool:
    """Whether the blurred `residuals` exceed what white noise of the same variance would reach."""
    noise = float(residuals.std() if valid is None else residuals[valid].std())
    blurred_noise = noise / (2 * math.sqrt(math.pi) * _BLOB_SIGMA)
    interior = gaussian_blur(residuals, _BLOB_SIGMA)[_BLOB_MARGIN:-_BLOB_MARGIN, _BLOB_MARGIN:-_BLOB_MARGIN]
    return bool(abs(interior).max(initial=0) > _MAX_BLOB_SCORE * blurred_noise)
