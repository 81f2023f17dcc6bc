"""Estimate from a sample everything that the tiles must share: the scaling, the calibration and the tile size."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from segtool.hierarchy.build import resolve_size_limits
from segtool.hierarchy.calibrated_image import CalibratedImage
from segtool.hierarchy.tree import SizeLimits
from segtool.image.nodata import NODATA_IS_ABSENT
from segtool.image.picture import Picture, describe_size_excess, strip_pixels
from segtool.image.preprocessing import PreprocessedImage, Preprocessing
from segtool.image.window import Window
from segtool.options import MeanShiftOptions
from segtool.records import record
from segtool.scenes.base import Overview
from segtool.scenes.build import (
    bandwidth_ratio_to_level,
    check_calibration_memory,
    estimate_calibration_bytes_per_pixel,
    estimate_hierarchy_bytes_per_pixel,
)
from segtool.scenes.calibration import Calibration, apply_calibration
from segtool.scenes.detectors import calibrate_scene
from segtool.scenes.pipeline import get_mean_shift_parameters
from segtool.scenes.scene import Scene
from segtool.tiling.sampling import SourceSampler, preprocess_layers
from segtool.tiling.source import ImageSource

# In pixels.
_MIN_HALO = 96
_MAX_HALO = 1024
_MIN_TILE_SIZE = 512
_MAX_TILE_SIZE = 4096
_TILE_SIZE_MULTIPLE = 256

_TILE_BYTES = 480 << 20  # the memory budget of one tile
_PIXEL_COPY_COUNT = 2  # a tile's pixels are in memory both as read and as normalized intensities


@record
class TileConfig:
    source: ImageSource
    preprocessing: Preprocessing
    calibration: Calibration
    scene: Scene
    options: MeanShiftOptions
    limits: SizeLimits
    downsample_factor: int
    halo: int  # the margin around each tile, in pixels
    tile_size: int
    tile_bytes: int  # the approximate peak memory for segmenting one tile

    def read_image(self, window: Window) -> Picture:
        return self.preprocessing.mask_image(self.source.assemble_image(self.source.read_layers(window)))


class TilePlan(NamedTuple):
    config: TileConfig
    metadata: Picture  # without pixels, and with the notices for the whole image
    overview: PreprocessedImage
    resolved_options: dict[str, Any]  # the options that were resolved from the image
    level: float  # the level at which the hierarchy is cut


def plan_tiles(sampler: SourceSampler, scene: Scene, options: MeanShiftOptions) -> TilePlan | None:
    """Calibrate `scene` on the sample and size the tiles. Return None if the image is to be segmented in memory."""
    if scene.is_frame_relative:
        return None
    sample, mosaic, source = sampler.preprocessed_sample
    overview = preprocess_layers(source, sample.overview, mosaic.preprocessing) if sample.stride > 1 else mosaic
    sample_windows = mosaic.raster.slice_rows(0, sample.window_rows[-1][1])

    check_calibration_memory(scene, sample_windows)
    context = Overview(overview.raster, sample.stride, sample.fraction) if sample.stride > 1 else None
    calibration = calibrate_scene(sample_windows, scene, options, context).calibration
    # Sizes and bandwidths depend on the calibration alone, so one row is enough to read them.
    calibrated = apply_calibration(sample_windows.slice_rows(0, 1), calibration).image
    assert calibrated.object_size
    halo = max(math.ceil(calibration.scene_type.halo_object_sizes * calibrated.object_size), _MIN_HALO)
    if halo > _MAX_HALO and not describe_size_excess(*source.shape) and not options.tile_size:
        return None
    halo = min(halo, _MAX_HALO)
    limits = resolve_size_limits(calibrated, options)
    bytes_per_pixel = _estimate_bytes_per_pixel(source, calibrated)
    tile_size = options.tile_size or _choose_tile_size(bytes_per_pixel, halo)
    tile_bytes = round(bytes_per_pixel * (tile_size + 2 * halo) ** 2)
    config = TileConfig(
        source,
        mosaic.preprocessing,
        calibration,
        scene,
        options,
        limits,
        calibrated.downsample_factor,
        halo,
        tile_size,
        tile_bytes,
    )

    metadata = strip_pixels(mosaic.image)
    if sample.has_nodata:
        metadata = replace(metadata, notices=tuple(notice for notice in metadata.notices if notice != NODATA_IS_ABSENT))
    resolved_options = get_mean_shift_parameters(scene, calibrated, options) | {"tile_size": tile_size}
    level = bandwidth_ratio_to_level(scene.level, calibrated.compute_bandwidth_ratio(options))
    return TilePlan(config, metadata, overview, resolved_options, level)


def _estimate_bytes_per_pixel(source: ImageSource, calibrated: CalibratedImage) -> float:
    input_bytes = _PIXEL_COPY_COUNT * source.shape[2] * source.arrays["pixels"].dtype.itemsize
    return input_bytes + max(
        estimate_calibration_bytes_per_pixel(calibrated.full_resolution),
        estimate_hierarchy_bytes_per_pixel(calibrated) / calibrated.downsample_factor**2,
    )


def _choose_tile_size(bytes_per_pixel: float, halo: int) -> int:
    """Return the largest size within `_TILE_BYTES`. The budget is fixed, so results do not depend on the machine."""
    side = math.sqrt(_TILE_BYTES / bytes_per_pixel) - 2 * halo
    return int(np.clip(side // _TILE_SIZE_MULTIPLE * _TILE_SIZE_MULTIPLE, _MIN_TILE_SIZE, _MAX_TILE_SIZE))
