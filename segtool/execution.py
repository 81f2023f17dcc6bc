"""The execution plan of one image: crop it, select the scene, run by tiles or in memory, and filter the result."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from segtool.errors import ImageError
from segtool.image.field_of_view import apply_geometry_options, crop_to_field_of_view
from segtool.image.picture import Picture, describe_size_excess
from segtool.image.preprocessing import PreprocessedImage, preprocess_image
from segtool.image.window import Window
from segtool.io.temporary_directory import TemporaryDirectory
from segtool.methods.registry import load_method
from segtool.options import CommonOptions, MeanShiftOptions, MeasureOptions, NcutOptions, Options
from segtool.parallel import single_threaded_blas, time_stage
from segtool.results.cropped import CroppedResult
from segtool.results.filtering import filter_segments_inplace
from segtool.results.result import InMemoryResult, Partition, Result, build_metadata, rank_segments
from segtool.results.warnings import build_warnings
from segtool.tiling.policy import may_tile

if TYPE_CHECKING:
    from segtool.io.readers.instance_labels import InstanceLabels
    from segtool.scenes.scene import Scene
    from segtool.tiling.source import ImageSource


def segment_image(
    image: "Picture | ImageSource", options: Options, temporary_directory: TemporaryDirectory, *, include_modes: bool
) -> Result:
    """Segment an image that is in memory or in temporary files.

    A tiled result is valid until `temporary_directory` is closed.

    Without `include_modes`, `Segment.mode` may be None. The labels do not depend on it.
    """
    shape = _get_shape(image)[:2]
    cropped_image, crop = _crop_image(image, options)
    cropped_options = _crop_options(options, shape, crop) if crop else options
    result = _segment_whole_image(cropped_image, cropped_options, temporary_directory, include_modes)
    if crop:
        is_on_disk = result.temporary_directory or not isinstance(image, Picture)
        result = CroppedResult.create(result, crop, shape, temporary_directory if is_on_disk else None)
        requested = options.to_dict()
        changed_names = [name for name, value in cropped_options.to_dict().items() if value != requested[name]]
        result = replace(result, parameters=result.parameters | {name: requested[name] for name in changed_names})
    return filter_segments_inplace(result, options)


def measure_image(image: Picture, instances: "InstanceLabels", options: MeasureOptions) -> Result:
    """Build the result of existing labels, which keep their numbers."""
    from segtool.methods.external_labels import build_external_partition

    height, width, _ = image.pixels.shape
    if instances.labels.shape != (height, width):
        label_height, label_width = instances.labels.shape
        raise ImageError(f"the labels are {label_width}x{label_height} but the image is {width}x{height}")
    image, crop = crop_to_field_of_view(apply_geometry_options(image, (height, width), options))
    with time_stage("scale"):
        preprocessed = preprocess_image(image, options)
    labels = np.ascontiguousarray(instances.labels[crop.slices]) if crop else instances.labels
    partition, new_to_old = build_external_partition(labels, preprocessed.image.valid)
    result: Result = _build_result(replace(partition, notices=instances.notices), preprocessed, options)
    result = replace(result, segment_table=replace(result.segment_table, label_numbers=instances.numbers[new_to_old]))
    if crop:
        result = CroppedResult.create(result, crop, (height, width), None)
    return filter_segments_inplace(result, options)


def _get_shape(image: "Picture | ImageSource") -> tuple[int, int, int]:
    height, width, band_count = image.pixels.shape if isinstance(image, Picture) else image.shape
    return height, width, band_count


def _crop_image(image: "Picture | ImageSource", options: Options) -> "tuple[Picture | ImageSource, Window | None]":
    """Apply `pixel_size` and `crop`. Return the field of view as an image, and its window unless that is all."""
    if isinstance(image, Picture):
        return crop_to_field_of_view(apply_geometry_options(image, image.pixels.shape, options))
    metadata = apply_geometry_options(image.metadata, image.shape, options)
    source = replace(image, metadata=replace(metadata, field_of_view=None))
    crop = metadata.field_of_view
    return source.crop(crop) if crop else source, crop


def _crop_options(options: Options, shape: tuple[int, int], crop: Window) -> Options:
    """Convert the options that hold image coordinates to those of `crop`."""
    if isinstance(options, NcutOptions) and options.marker_option:
        from segtool.methods.markers.seeds import crop_markers

        return crop_markers(options, shape, crop)
    return options


def _segment_whole_image(
    image: "Picture | ImageSource", options: Options, temporary_directory: TemporaryDirectory, include_modes: bool
) -> Result:
    paints_modes = isinstance(options, MeanShiftOptions) and options.paint == "mode"
    include_modes = include_modes or paints_modes
    result: Result
    if isinstance(options, MeanShiftOptions) and may_tile(_get_shape(image), options):
        result = _segment_large_image(image, options, temporary_directory, include_modes)
    else:
        result = _segment_in_memory(image, options, include_modes)
    if paints_modes:
        result = replace(result, segment_table=result.segment_table.with_mode_colors())
    rerun = partial(_segment_in_memory, image, include_modes=False)
    return replace(result, notices=result.notices + build_warnings(result, options, rerun))


def _segment_large_image(
    image: "Picture | ImageSource",
    options: MeanShiftOptions,
    temporary_directory: TemporaryDirectory,
    include_modes: bool,
) -> Result:
    """Select the scene from a sample, and use tiles unless that scene needs the whole image."""
    from segtool.scenes.pipeline import run_with_fallback, select_scene
    from segtool.tiling.plan import plan_tiles
    from segtool.tiling.run import segment_by_tiles
    from segtool.tiling.sampling import SourceSampler
    from segtool.tiling.source import ImageSource

    source = ImageSource.from_image(image) if isinstance(image, Picture) else image
    sampler = SourceSampler(source, options)

    def run_scene(scene: "Scene") -> Result:
        with time_stage("calibrate"), single_threaded_blas():
            tile_plan = plan_tiles(sampler, scene, options)
        sampler.clear_cache()
        if tile_plan is None:
            return _segment_in_memory(image, options, include_modes, scene)
        return segment_by_tiles(tile_plan, temporary_directory, include_modes)

    with single_threaded_blas():
        selection = select_scene(sampler, options, allow_photo=not describe_size_excess(*source.shape))
    return run_with_fallback(selection, run_scene)


def _segment_in_memory(
    image: "Picture | ImageSource", options: Options, include_modes: bool, scene: "Scene | None" = None
) -> InMemoryResult:
    """`scene` is the scene that was selected from a sample, if any."""
    if not isinstance(image, Picture):
        with time_stage("read"):
            image = image.read_image()
    with time_stage("scale"):
        preprocessed = preprocess_image(image, options)

    run_method = load_method(options, include_modes=include_modes, scene=scene)
    with single_threaded_blas():
        partition = run_method(preprocessed.raster, options)
        has_too_few_segments = partition.count < (getattr(options, "segments", None) or 0)
        if has_too_few_segments and options.min_size is None and partition.resolved_options["min_size"] > 1:
            # An explicit segment count takes precedence over the default minimum size.
            partition = run_method(preprocessed.raster, replace(options, min_size=1))
    return _build_result(partition, preprocessed, options)


def _build_result(partition: Partition, preprocessed: PreprocessedImage, options: CommonOptions) -> InMemoryResult:
    with time_stage("describe"):
        labels, segment_table = rank_segments(partition, preprocessed)
    metadata = build_metadata(
        options,
        preprocessed.preprocessing,
        preprocessed.image,
        masked_pixel_count=labels.size - preprocessed.image.valid_count,
        resolved_parameters=partition.resolved_options,
        details=partition.details,
        notices=partition.notices,
    )
    return InMemoryResult(
        **metadata,
        labels=labels,
        segment_table=segment_table,
        has_opacity=preprocessed.image.opacity is not None,
        raster=preprocessed.raster,
        display_pixels=preprocessed.display_pixels,
        hierarchy=partition.hierarchy,
        node_eigenvectors=partition.eigenvectors,
    )
