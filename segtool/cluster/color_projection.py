"""The coordinate system in which the colors of an image are clustered."""

import numpy as np

from segtool.image.raster import Raster
from segtool.records import record

MAX_COMPONENT_COUNT = 16  # further components are mostly noise, and a k-d tree cannot prune in them
_SAMPLE_PIXEL_COUNT = 20_011
_CHUNK_VALUE_COUNT = 1 << 20


@record
class ColorProjection:
    """The features of `color_space`, rotated to their principal axes if there are more than three bands.

    The rotation preserves distances, and aligns histogram bins and k-d tree splits with correlated bands.
    """

    color_space: str
    axes: np.ndarray | None = None  # (components, bands)
    origin: np.ndarray | None = None  # (bands, 1)

    @classmethod
    def fit(cls, raster: Raster, color_space: str) -> "ColorProjection":
        if raster.channel_count <= 3:
            return cls(color_space)
        colors = cls(color_space).sample_colors(raster, _SAMPLE_PIXEL_COUNT).astype(float)
        origin = colors.mean(1, keepdims=True)
        return cls(color_space, compute_principal_axes(colors - origin, MAX_COMPONENT_COUNT), origin)

    def transform(self, raster: Raster) -> np.ndarray:
        """Return the coordinates, of shape (D, H, W). Rotated ones are float64, so that equal distances stay equal."""
        if self.axes is None:
            return raster.compute_color_features(self.color_space)
        chunks = [
            self.axes @ (chunk.compute_color_features(self.color_space).reshape(raster.channel_count, -1) - self.origin)
            for _, chunk in split_row_chunks(raster)
        ]
        return np.hstack(chunks).reshape(-1, *raster.shape)

    def inverse_transform(self, points: np.ndarray) -> np.ndarray:
        """Map (N, D) coordinates back to (N, bands) color features."""
        if self.axes is None or self.origin is None:
            return points
        return points @ self.axes + self.origin.T

    def to_band_values(self, raster: Raster, points: np.ndarray) -> np.ndarray:
        """Map (N, D) coordinates to (N, bands) band values in [0, 1]."""
        return raster.invert_color_features(self.inverse_transform(points), self.color_space)

    def sample_colors(self, raster: Raster, sample_size: int) -> np.ndarray:
        """Return the (D, N) coordinates of at most `sample_size` evenly spaced valid pixels."""
        valid_indices = None if raster.valid is None else np.flatnonzero(raster.valid)
        valid_count = raster.pixel_count if valid_indices is None else len(valid_indices)
        sample_indices = np.linspace(0, valid_count - 1, min(valid_count, sample_size)).astype(int)
        if valid_indices is not None:
            sample_indices = valid_indices[sample_indices]
        pixels = raster.intensities.reshape(-1, raster.channel_count).take(sample_indices, axis=0)
        return self.transform(raster.with_intensities(pixels[:, None]))[..., 0]

    def measure_spread(self, raster: Raster) -> float:
        """Return the root mean square distance of the colors from their mean."""
        return float(np.sqrt(self.sample_colors(raster, _SAMPLE_PIXEL_COUNT).var(axis=1, dtype=float).sum()))


def split_row_chunks(raster: Raster) -> list[tuple[slice, Raster]]:
    """Return the row slice and the raster of each chunk. The features of one chunk take little memory."""
    row_count = max(_CHUNK_VALUE_COUNT // raster.intensities[0].size, 1)
    return [
        (slice(top, top + row_count), raster.slice_rows(top, top + row_count))
        for top in range(0, raster.shape[0], row_count)
    ]


def compute_principal_axes(offsets: np.ndarray, count: int) -> np.ndarray:
    """Return the first `count` principal axes, as rows, of the centered (channels, samples) array `offsets`.

    Each axis is oriented toward increasing intensity.
    """
    axes = np.linalg.eigh(offsets @ offsets.T)[1].T[::-1][:count]
    return axes * np.where(axes.sum(1, keepdims=True) < 0, -1, 1)
