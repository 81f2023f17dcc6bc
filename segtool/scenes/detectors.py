"""Calibrating a scene with the detector that the options request or, by default, with the one that suits the image."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from segtool.image.raster import Raster
from segtool.models.shift_network.detection import compute_mean_confidence
from segtool.options import MeanShiftOptions
from segtool.parallel import time_stage
from segtool.scenes.base import Overview
from segtool.scenes.build import build_calibrated_hierarchy
from segtool.scenes.calibration import CalibratedImages, Calibration, apply_calibration, calibrate_sample
from segtool.scenes.hierarchies import HierarchyResult
from segtool.scenes.network import NetworkObjectsScene
from segtool.scenes.scene import Scene

_NETWORK = NetworkObjectsScene()

# The contrast detector's confidence is the higher one at equal accuracy, so it must lead by a margin.
_SUFFICIENT_CONTRAST_CONFIDENCE = 0.9
_MIN_CONTRAST_CONFIDENCE = 0.6
_MIN_CONTRAST_LEAD = 0.18
_MIN_NETWORK_OBJECT_SIZE = 8  # in pixels; the network misses many smaller objects, and still has confidence
_MAX_HOLES_PER_OBJECT = 0.75  # writing has about 0.4
_MAX_TRIAL_PIXELS = 1_500_000  # of a larger image, only a strip is segmented to measure that confidence


class CalibratedScene(NamedTuple):
    calibration: Calibration
    images: CalibratedImages  # of the sample
    hierarchy: HierarchyResult | None = None  # of the sample, if selecting the detector has already built it


def calibrate_scene(
    sample: Raster, scene: Scene, options: MeanShiftOptions, overview: Overview | None = None
) -> CalibratedScene:
    """Calibrate on `sample`, as `calibrate_sample` does.

    By default the network is used, except where the contrast detector is nearly certain, or is far more confident than
    the network: on ink, on objects a few pixels wide, and on whatever else the network has not learned.
    """

    def calibrate(detector: str) -> CalibratedScene:
        scene_type = _NETWORK if detector == "network" else scene.type
        with time_stage("features"):
            return CalibratedScene(*calibrate_sample(sample, scene_type, options, scene.tuning, overview))

    if not scene.has_network or options.filter_option:
        return calibrate("contrast")
    if options.detector != "auto":
        return calibrate(options.detector)
    contrast, contrast_confidence = _try_contrast(calibrate("contrast"), scene, options)
    if contrast_confidence >= _SUFFICIENT_CONTRAST_CONFIDENCE:
        return contrast
    network = calibrate("network")
    parameters = network.calibration.parameters[0]
    network_confidence = parameters.confidence if parameters.object_size >= _MIN_NETWORK_OBJECT_SIZE else 0
    is_contrast_better = contrast_confidence > max(network_confidence + _MIN_CONTRAST_LEAD, _MIN_CONTRAST_CONFIDENCE)
    return contrast if is_contrast_better else network


def _try_contrast(contrast: CalibratedScene, scene: Scene, options: MeanShiftOptions) -> tuple[CalibratedScene, float]:
    """Return `contrast`, with the trial's hierarchy if that is the requested one, and the default cut's confidence."""
    images = contrast.images
    if images.image.full_resolution.pixel_count > _MAX_TRIAL_PIXELS:
        images = apply_calibration(_extract_central_strip(images), contrast.calibration)
    result = build_calibrated_hierarchy(images, replace(options, bandwidth="auto", max_size=None), scene)
    if images is contrast.images and options.bandwidth == "auto" and options.max_size is None:
        contrast = contrast._replace(hierarchy=result)
    return contrast, _measure_confidence(result)


def _measure_confidence(result: HierarchyResult) -> float:
    """Return the confidence of the default cut, or 0 if most objects have a hole: they are then rims, as of bubbles."""
    assert result.foreground
    is_background, leaf_confidences = result.foreground
    hole_count = np.count_nonzero(is_background) - 1
    if hole_count > _MAX_HOLES_PER_OBJECT * np.count_nonzero(~is_background):
        return 0
    return compute_mean_confidence(result.hierarchy.regions.measure_areas(), leaf_confidences)


def _extract_central_strip(images: CalibratedImages) -> Raster:
    """Return about `_MAX_TRIAL_PIXELS` of the image: the rows around the median row of its thresholded foreground."""
    image = images.image
    assert image.seed_regions is not None
    row_weights = np.count_nonzero(image.seed_regions > 0, axis=1)
    if not row_weights.any() and image.downsampled.valid is not None:
        row_weights = np.count_nonzero(image.downsampled.valid, axis=1)
    median_row = int(np.searchsorted(row_weights.cumsum(), row_weights.sum() / 2)) * image.downsample_factor
    row_count = max(_MAX_TRIAL_PIXELS // image.full_resolution.shape[1], 2 * image.downsample_factor)
    top = max(median_row - row_count // 2, 0)
    return image.full_resolution.slice_rows(top, top + row_count)
