"""The protocol that every scene type implements, and the values that it takes."""

from abc import abstractmethod
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from segtool.hierarchy.calibrated_image import CalibratedImage
from segtool.image.raster import Raster
from segtool.options import MeanShiftOptions

Parameters = TypeVar("Parameters")


class CalibrationSettings(NamedTuple):
    """What a calibration depends on besides the pixels."""

    options: MeanShiftOptions
    color_space: str
    axes: np.ndarray | None = None  # of a fitted scene, shape (channels, features); None to estimate them
    is_tuned: bool = False  # the scene was fitted with an object size taken from its ground truth
    unzoomed_object_size: float | None = None  # from the option or the tuning; `options` has it times the zoom


class Overview(NamedTuple):
    """The whole of a large image, subsampled, as a complement to sample windows at full resolution."""

    raster: Raster
    stride: int
    sample_fraction: float  # of the image's detail that the sample windows hold


class SceneType(Protocol[Parameters]):
    """How one type of image is normalized before segmentation. `Parameters` is the type's own immutable value."""

    name: str
    score_name: str  # of the measure that fitting maximizes
    is_frame_relative: bool = False  # sizes scale with the image: no object size, tuning or tiles
    has_background: bool = False  # some segments are background, and label 0 of the ground truth marks it
    filters_colors: bool = True  # the leaves are superpixels of the mean shift filter, not the network's objects
    halo_object_sizes: float = 0  # the width of a tile's halo, in object sizes
    max_full_resolution_size: float = 0  # in pixels; larger objects are downsampled, which hides fine texture
    fallback: str | None = None  # the scene to try if this one was chosen automatically and yields one region

    @abstractmethod
    def calibrate(self, sample: Raster, settings: CalibrationSettings) -> tuple[Parameters, CalibratedImage]:
        """Estimate the parameters from `sample`, and return them with `apply_calibration(sample, parameters)`.

        Each estimate needs the output of the preceding step, so the calibrated sample costs little more.
        """

    @abstractmethod
    def apply_calibration(self, image: Raster, parameters: Parameters) -> CalibratedImage:
        """Normalize `image` without estimating anything from it, so that all tiles are treated alike."""

    def calibrate_from_overview(
        self, sample: Raster, overview: Overview, settings: list[CalibrationSettings], sample_parameters: Parameters
    ) -> list[tuple[Parameters, CalibratedImage]] | None:
        """Recalibrate `sample` for each of `settings` if the objects are too large for its windows; else None.

        `sample_parameters` is the result of `calibrate` for `settings[0]`.
        """
        return None


class Geometry(NamedTuple):
    object_size: float | None  # in pixels
    min_size: int  # the default minimum segment area, in pixels
    downsample_factor: int
    scale: float  # downsampled pixels per unit length of the scene


def copy_read_only(array: np.ndarray) -> np.ndarray:
    copy = array.copy(order="K")
    copy.flags.writeable = False
    return copy
