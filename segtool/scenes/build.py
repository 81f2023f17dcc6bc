"""Building the hierarchy of a calibrated image, the memory that this takes, and the level of its default cut."""

import math

import numpy as np

from segtool.errors import ImageError, format_message
from segtool.hierarchy.basins import build_basin_hierarchy
from segtool.hierarchy.build import build_hierarchy_inplace, oversegment, resolve_size_limits
from segtool.hierarchy.calibrated_image import CalibratedImage
from segtool.image.raster import Raster
from segtool.options import MeanShiftOptions
from segtool.parallel import time_stage
from segtool.resources import get_memory_limit
from segtool.scenes.calibration import CalibratedImages
from segtool.scenes.hierarchies import BasinHierarchy, HierarchyResult, SuperpixelHierarchy
from segtool.scenes.scene import Scene

# The odds of the cut level are proportional to this power of the bandwidth.
_ODDS_EXPONENT = 2.0

# These are fitted to measurements of peak memory.
_CALIBRATION_BYTES = 15  # per pixel, in addition to its float32 channels
_FLOAT_BYTES = 4
_DOWNSAMPLED_PIXEL_BYTES = 55
_SUPERPIXEL_BYTES = 1400  # per area of `superpixel_size`
_NETWORK_PIXEL_BYTES = 70
_MAX_UNCHECKED_BYTES = 128 * 2**20  # small images skip the cost of reading the memory limit


def check_calibration_memory(scene: Scene, raster: Raster) -> None:
    if not scene.is_frame_relative:  # a frame-relative scene downsamples before it calibrates
        _check_memory(scene, raster.pixel_count * estimate_calibration_bytes_per_pixel(raster))


def estimate_hierarchy_bytes_per_pixel(calibrated: CalibratedImage) -> float:
    if calibrated.objects is not None:
        return _NETWORK_PIXEL_BYTES
    return _DOWNSAMPLED_PIXEL_BYTES + _SUPERPIXEL_BYTES / calibrated.superpixel_size


def estimate_calibration_bytes_per_pixel(raster: Raster) -> float:
    return _CALIBRATION_BYTES + _FLOAT_BYTES * raster.channel_count


def build_calibrated_hierarchy(images: CalibratedImages, options: MeanShiftOptions, scene: Scene) -> HierarchyResult:
    calibrated, filter_channels = images
    _check_memory(scene, calibrated.downsampled.pixel_count * estimate_hierarchy_bytes_per_pixel(calibrated))
    bandwidth, _ = calibrated.resolve_bandwidths(options)
    level = bandwidth_ratio_to_level(scene.level, calibrated.compute_bandwidth_ratio(options))
    if (objects := calibrated.objects) is not None:
        with time_stage("tree"):
            limits = resolve_size_limits(calibrated, options)
            hierarchy, leaf_to_object = build_basin_hierarchy(
                objects, calibrated.full_resolution, limits, scene.level, level
            )
        return BasinHierarchy(scene, calibrated, hierarchy, bandwidth, hierarchy.regions, 0, objects, leaf_to_object)
    oversegmentation = oversegment(calibrated, filter_channels, options)
    graph = oversegmentation.graph
    if scene.foreground_classifier:
        graph = graph.copy()  # `foreground` needs the unmerged graph
    hierarchy, leaf_to_superpixel = build_hierarchy_inplace(oversegmentation, graph, scene.merge_cost, level)
    return SuperpixelHierarchy(
        scene,
        calibrated,
        hierarchy,
        bandwidth,
        oversegmentation.superpixels,
        oversegmentation.filter_result.unconverged_count * calibrated.downsample_factor**2,
        oversegmentation,
        leaf_to_superpixel,
    )


def _check_memory(scene: Scene, required_bytes: float) -> None:
    if required_bytes > _MAX_UNCHECKED_BYTES and required_bytes > (limit := get_memory_limit()):
        template = (
            "`scene={!r}` needs about {:,.1f} GiB here, and {:.1f} GiB is available; "
            "a larger `object_size` or `scene='photo'` needs less"
        )
        raise ImageError(format_message(template, scene.name, required_bytes / 2**30, limit / 2**30))


def bandwidth_ratio_to_level(default_level: float, bandwidth_ratio: float) -> float:
    """Return the cut level for a bandwidth of `bandwidth_ratio` times the automatic one."""
    odds = default_level / (1 - default_level) * math.pow(bandwidth_ratio, _ODDS_EXPONENT)
    return odds / (1 + odds)


def level_to_bandwidth_ratio(default_level: float, levels: np.ndarray) -> np.ndarray:
    """Invert `bandwidth_ratio_to_level` for each of `levels`."""
    odds = levels / np.maximum(1 - levels, np.finfo(float).eps)
    return (odds * (1 - default_level) / default_level) ** (1 / _ODDS_EXPONENT)
