"""Samples of a large image, from which its scene is selected and calibrated.

A sample consists of full-resolution windows and a subsampled overview. Both are read on demand.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from segtool.errors import ImageError
from segtool.image.nodata import NODATA_IS_ABSENT, mask_nodata
from segtool.image.normalization import is_plain_8_bit
from segtool.image.preprocessing import PreprocessedImage, Preprocessing, preprocess_image, select_bands
from segtool.image.raster import Raster
from segtool.image.window import Window, split_into_windows
from segtool.options import InputOptions
from segtool.parallel import imap_threads, track_progress
from segtool.scenes.views import Views, extract_views, gather_grid, sample_views
from segtool.tiling.source import ImageSource, Layers

_WINDOW_COUNT = 20
_WINDOW_SIZES = (512, 256, 128)  # the largest size within _MAX_WINDOW_VALUES is used
_MAX_WINDOW_VALUES = 1 << 21
_WINDOW_TO_GAP_RATIO = 4  # makes the gap between windows as wide as the longest distance at which pixels are compared
_MAX_OVERVIEW_WINDOWS = 12  # the maximum area of the overview, in windows
_MAX_EXTREME_WINDOWS = 8
_CONTRAST_STRIDE = 4  # in pixels
_FULL_WEIGHT_CONTRAST = (
    0.25  # a fraction of the contrast quantile below; windows with less are less likely to be sampled
)
_CONTRAST_QUANTILE = 0.99
_MAX_NOISE_CORRELATION = 0.1  # between adjacent pixels
_MIN_OUTSTANDING_RATIO = 3
_MIN_WEIGHT = 1e-9  # per pixel of a uniform window


class Sample(NamedTuple):
    """The sample of an image. A sufficiently small image is its own mosaic and its own overview."""

    mosaic: Layers  # the windows, stacked vertically and separated by masked gaps
    window_rows: list[tuple[int, int]]  # the row ranges of the stratified windows; those below hold extreme values
    fraction: float  # the stratified windows' fraction of the total sampling weight
    overview: Layers
    stride: int  # of the overview, in pixels
    has_nodata: bool


class _WindowStatistics(NamedTuple):
    overview: Layers
    valid_count: int
    contrast: float
    extremes: np.ndarray  # (2 * bands,): the negated minimum of each band, then the maximum of each band
    has_nodata: bool


def _get_window_size(band_count: int) -> int:
    return next(
        (window_size for window_size in _WINDOW_SIZES if window_size**2 * band_count <= _MAX_WINDOW_VALUES),
        _WINDOW_SIZES[-1],
    )


def get_overview_stride(shape: Sequence[int]) -> int:
    """Return the subsampling stride for an image of shape (height, width, bands): 1 if it needs no sampling."""
    height, width, band_count = shape
    window_size = _get_window_size(band_count)
    if height * width <= _WINDOW_COUNT * window_size**2:
        return 1
    return min(2 ** math.ceil(math.log2(height * width / (_MAX_OVERVIEW_WINDOWS * window_size**2)) / 2), window_size)


def _read_grid_layers(source: ImageSource, rows: np.ndarray, columns: np.ndarray) -> Layers:
    """Read the pixels at the ascending indices `rows` and `columns`, one window at a time."""
    window_size = _get_window_size(source.shape[2])
    row_groups, column_groups = (
        np.split(indices, np.flatnonzero(np.diff(indices // window_size)) + 1) for indices in (rows, columns)
    )

    def read_window(indices: tuple[np.ndarray, np.ndarray]) -> Layers:
        row_group, column_group = indices
        top, left = int(row_group[0]), int(column_group[0])
        window = Window(top, left, int(row_group[-1]) + 1, int(column_group[-1]) + 1)
        return {
            name: gather_grid(array[window.slices], row_group - top, column_group - left)
            for name, array in source.arrays.items()
        }

    windows = imap_threads(read_window, list(product(row_groups, column_groups)))
    return _assemble_grid(list(windows), len(column_groups))


def take_sample(source: ImageSource, options: InputOptions) -> Sample:
    """Scan the whole image once, and select the sample windows by their statistics."""
    height, width, band_count = source.shape
    window_size = _get_window_size(band_count)
    stride = get_overview_stride(source.shape)
    if stride == 1:
        layers = source.read_layers(Window.from_shape(source.shape))
        return Sample(layers, [(0, height)], 1, layers, 1, has_nodata=False)

    windows = split_into_windows(source.shape, (window_size, window_size))
    window_statistics = list(
        track_progress(imap_threads(partial(_measure_window, source, options, stride), windows), len(windows))
    )
    weights = _compute_window_weights(window_statistics)
    stratified_indices = _add_outstanding_window(_sample_stratified(weights), window_statistics)
    extreme_indices = np.argmax([statistics.extremes for statistics in window_statistics], axis=0)
    extreme_indices = np.setdiff1d(extreme_indices, stratified_indices)[:_MAX_EXTREME_WINDOWS]
    pitch = window_size + window_size // _WINDOW_TO_GAP_RATIO
    mosaic = _stack_windows(
        [source.read_layers(windows[index]) for index in (*stratified_indices, *extreme_indices)],
        pitch,
        min(window_size, width),
    )
    return Sample(
        mosaic,
        [(top, top + window_size) for top in range(0, len(stratified_indices) * pitch, pitch)],
        float(weights[stratified_indices].sum() / weights.sum()),
        _assemble_grid([statistics.overview for statistics in window_statistics], math.ceil(width / window_size)),
        stride,
        any(statistics.has_nodata for statistics in window_statistics),
    )


def _measure_window(source: ImageSource, options: InputOptions, stride: int, window: Window) -> _WindowStatistics:
    layers = source.read_layers(window)
    overview = {name: values[::stride, ::stride].copy() for name, values in layers.items()}
    image = source.assemble_image(layers)
    bands = select_bands(image, options.bands) if options.bands else None
    image = mask_nodata(image, options.nodata, bands)
    has_nodata = NODATA_IS_ABSENT not in image.notices
    pixels = layers["pixels"] if bands is None else image.pixels[..., bands]
    valid_count = image.valid_count
    if not valid_count:
        return _WindowStatistics(overview, 0, 0.0, np.full(2 * pixels.shape[2], -np.inf), has_nodata)
    if image.valid is not None:
        pixels = pixels[image.valid][None]
    band_values = np.ascontiguousarray(np.moveaxis(pixels, 2, 0))
    extremes = np.concatenate([-band_values.min((1, 2)).astype(float), band_values.max((1, 2))])
    return _WindowStatistics(overview, valid_count, _measure_contrast(band_values), extremes, has_nodata)


def _measure_contrast(band_values: np.ndarray) -> float:
    """Return the mean standard deviation of `band_values` (bands, h, w), or 0 if every band is white noise."""
    subsample = band_values[:, ::_CONTRAST_STRIDE, ::_CONTRAST_STRIDE].astype(float)
    neighbors = band_values[:, ::_CONTRAST_STRIDE, 1::_CONTRAST_STRIDE].astype(float)
    with np.errstate(over="ignore", invalid="ignore"):  # a fill value may be the largest finite float
        variances = subsample.var((1, 2))
        if neighbors.size:
            semivariances = np.square(subsample[..., : neighbors.shape[2]] - neighbors).mean((1, 2)) / 2
            if (semivariances >= (1 - _MAX_NOISE_CORRELATION) * variances).all():
                return 0.0
        return float(np.nan_to_num(np.sqrt(variances).mean(), posinf=0))


def _compute_window_weights(window_statistics: list[_WindowStatistics]) -> np.ndarray:
    """Weight each window by valid area and contrast, so that uniform background does not dominate the sample."""
    areas, contrasts = np.array([(statistics.valid_count, statistics.contrast) for statistics in window_statistics]).T
    if not contrasts.any():
        return areas if areas.any() else areas + 1
    full_weight_contrast = _FULL_WEIGHT_CONTRAST * np.quantile(
        contrasts[contrasts > 0], _CONTRAST_QUANTILE, method="lower"
    )
    return areas * np.maximum(np.minimum(contrasts / full_weight_contrast, 1) ** 2, _MIN_WEIGHT)


def _sample_stratified(weights: np.ndarray) -> np.ndarray:
    """Return the indices of a weighted stratified sample of windows.

    The offsets within the strata follow the golden ratio sequence, which avoids aliasing with any row length.
    """
    strata = np.arange(_WINDOW_COUNT)
    quantiles = (strata + (0.5 + strata * (math.sqrt(5) - 1) / 2) % 1) / _WINDOW_COUNT
    return np.unique(np.searchsorted(weights.cumsum(), quantiles * weights.sum()))


def _add_outstanding_window(indices: np.ndarray, window_statistics: list[_WindowStatistics]) -> np.ndarray:
    """Add the window of the highest contrast if it far exceeds those at `indices`, which then missed the objects."""
    contrasts = np.array([statistics.contrast for statistics in window_statistics])
    if contrasts.max() > _MIN_OUTSTANDING_RATIO * contrasts[indices].max():
        return np.union1d(indices, [contrasts.argmax()])
    return indices


def _stack_windows(windows: list[Layers], pitch: int, width: int) -> Layers:
    """Stack `windows` vertically, one every `pitch` rows. The gaps are zero, and therefore masked."""
    mosaic = {}
    for name, first_layer in windows[0].items():
        mosaic[name] = np.zeros((len(windows) * pitch, width, *first_layer.shape[2:]), first_layer.dtype)
        for index, window in enumerate(windows):
            rows, columns = window[name].shape[:2]
            mosaic[name][index * pitch : index * pitch + rows, :columns] = window[name]
    return mosaic


def _assemble_grid(windows: list[Layers], column_count: int) -> Layers:
    """Assemble `windows`, in row-major order, into one array per layer."""
    rows = [windows[start : start + column_count] for start in range(0, len(windows), column_count)]
    return {name: np.vstack([np.hstack([window[name] for window in row]) for row in rows]) for name in windows[0]}


class PreprocessedSample(NamedTuple):
    """The sample windows, and the scaling and fill values that were estimated from them."""

    sample: Sample
    mosaic: PreprocessedImage
    source: ImageSource  # with the alpha statistics of the sample


class SourceSampler:
    """Implements `SceneSample`. An 8-bit photograph is recognized without reading the sample windows."""

    def __init__(self, source: ImageSource, options: InputOptions) -> None:
        self.source = source
        self.options = options

    @property
    def is_georeferenced(self) -> bool:
        return bool(self.source.metadata.georeference)

    @cached_property
    def preprocessed_sample(self) -> PreprocessedSample:
        sample = take_sample(self.source, self.options)
        source = self.source.with_alpha_statistics(sample.mosaic, is_sample=sample.stride > 1)
        mosaic = preprocess_image(source.assemble_image(sample.mosaic), self.options, is_sample=sample.stride > 1)
        return PreprocessedSample(sample, mosaic, source)

    def clear_cache(self) -> None:
        """Release the sample's memory."""
        vars(self).pop("preprocessed_sample", None)

    def read_views(self) -> Views | None:
        """Return the result of `extract_views` for the whole image, from the same pixels."""
        if get_overview_stride(self.source.shape) == 1:
            return extract_views(self.preprocessed_sample.mosaic.raster)
        views = sample_views(self.source.shape, self._read_grid)
        # The views can miss a small valid area, but the sample windows cannot.
        return views or extract_views(self.preprocessed_sample.mosaic.raster)

    def _read_grid(self, rows: np.ndarray, columns: np.ndarray) -> Raster:
        layers = _read_grid_layers(self.source, rows, columns)
        image = self.source.assemble_image(layers)
        if image.opacity is None and is_plain_8_bit(image, select_bands(image, self.options.bands)):
            with suppress(ImageError):  # raised if no pixel of the grid is valid
                return preprocess_image(image, self.options, is_sample=True).raster
        _, mosaic, source = self.preprocessed_sample  # the scaling depends on the extreme values of the whole image
        return preprocess_layers(source, layers, mosaic.preprocessing).raster


def preprocess_layers(source: ImageSource, layers: Layers, preprocessing: Preprocessing) -> PreprocessedImage:
    return preprocessing.normalize_image(preprocessing.mask_image(source.assemble_image(layers)))
