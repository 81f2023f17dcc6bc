"""Selecting a scene and building an image's hierarchy with it. Both meanshift and ncut start here."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from segtool.hierarchy.build import resolve_size_limits
from segtool.hierarchy.calibrated_image import CalibratedImage
from segtool.image.raster import Raster
from segtool.options import MeanShiftOptions
from segtool.parallel import time_stage
from segtool.scenes.build import build_calibrated_hierarchy, check_calibration_memory
from segtool.scenes.calibration import Calibration, apply_calibration
from segtool.scenes.classifier import SceneSample, classify_scene
from segtool.scenes.detectors import calibrate_scene
from segtool.scenes.hierarchies import HierarchyResult, get_scene_parameters
from segtool.scenes.scene import Scene, load_scene, load_scene_option


class SceneSelection(NamedTuple):
    scene: Scene
    fallback: str | None  # the name of the scene to try if `scene` yields a single region


class _Hierarchical(Protocol):
    def count_regions(self, level: float) -> int:
        """Count the regions in the horizontal cut of the hierarchy at `level`."""


_Output = TypeVar("_Output", bound=_Hierarchical)


def select_scene(image: Raster | SceneSample, options: MeanShiftOptions, allow_photo: bool = True) -> SceneSelection:
    """Load the scene that `options` name, or classify the image if that is "auto"."""
    requested = load_scene_option(options).scene
    if isinstance(requested, Scene):
        return SceneSelection(requested, None)
    with time_stage("scene"):
        if requested == "auto" and options.objects_option:
            requested = "objects"
        if requested != "auto":
            return SceneSelection(load_scene(str(requested)), None)
        allow_photo = allow_photo and options.object_size is None
        classification = classify_scene(image, allow_photo)
        scene = load_scene(classification.scene_name)
        allow_fallback = allow_photo and not classification.is_empty_field
        return SceneSelection(scene, scene.type.fallback if allow_fallback else None)


def run_with_fallback(selection: SceneSelection, run_scene: Callable[[Scene], _Output]) -> _Output:
    """Run the selected scene. If its default level leaves one region and the fallback's leaves more, use that."""
    output = run_scene(selection.scene)
    if selection.fallback is None or output.count_regions(selection.scene.level) > 1:
        return output
    fallback = load_scene(selection.fallback)
    fallback_output = run_scene(fallback)
    return fallback_output if fallback_output.count_regions(fallback.level) > 1 else output


def apply_scene(raster: Raster, options: MeanShiftOptions) -> HierarchyResult:
    """Build the hierarchy under the scene that `select_scene` returns."""
    selection = select_scene(raster, options)
    return run_with_fallback(selection, lambda candidate: build_scene_hierarchy(raster, options, candidate))


def get_mean_shift_parameters(scene: Scene, calibrated: CalibratedImage, options: MeanShiftOptions) -> dict[str, Any]:
    """Return the values that the scene's calibration resolves the automatic options to."""
    bandwidth, spatial_bandwidth = calibrated.resolve_bandwidths(options)
    parameters = get_scene_parameters(scene, calibrated, resolve_size_limits(calibrated, options).min_size)
    parameters["bandwidth"] = bandwidth
    if calibrated.objects is None:
        parameters["spatial_bandwidth"] = spatial_bandwidth
    return parameters


def build_scene_hierarchy(
    raster: Raster, options: MeanShiftOptions, scene: Scene, calibration: Calibration | None = None
) -> HierarchyResult:
    """Build the hierarchy. Without a `calibration`, one is estimated from `raster`."""
    check_calibration_memory(scene, raster)
    if calibration is None:
        _, images, result = calibrate_scene(raster, scene, options)
        return result or build_calibrated_hierarchy(images, options, scene)
    with time_stage("features"):
        images = apply_calibration(raster, calibration)
    return build_calibrated_hierarchy(images, options, scene)
