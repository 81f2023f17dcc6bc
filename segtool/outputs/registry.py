"""The registry of output types.

To add one, write its function in a module of this package. Then add a loader that imports the function, and an entry
in OUTPUT_TYPES. The entry's class determines the function's signature, which mypy checks through the loader.

`--help` imports this module, so it must not import NumPy. The loaders defer each import until its output is written.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar, cast

from segtool.errors import UsageError, to_command_line
from segtool.io.writers.images import LABEL_SUFFIXES, TIFF_SUFFIXES, encode_image
from segtool.options import RESULT_METHODS, CommonOptions, MeanShiftOptions, NcutOptions
from segtool.records import keyword_record, record

if TYPE_CHECKING:
    import numpy as np

    from segtool.image.window import Window
    from segtool.io.atomic import Content
    from segtool.results.result import InMemoryResult, Result

    EncodedOutput = Content | Iterable[bytes]
    ImageRenderer = Callable[[InMemoryResult], np.ndarray]
    WindowRendererFactory = Callable[[Result], Callable[[Window], np.ndarray]]
    # The first argument of these three is a Result, which is an InMemoryResult unless there are `windowed_suffixes`.
    DataEncoder = Callable[[Any, str], EncodedOutput]
    VectorEncoder = Callable[[Any, str, float], EncodedOutput]
    NoticeBuilder = Callable[[Any], str | None]

POLYGON_SUFFIXES = {"geojson": ".geojson", "gpkg": ".gpkg"}

_Function = TypeVar("_Function")

# Two threads that import submodules of one library can each find it partially initialized.
_import_lock = threading.Lock()


def _import_function(loader: Callable[[], _Function]) -> _Function:
    with _import_lock:
        return loader()


@record
class OutputType:
    """A file whose path is the output prefix, `infix` and one of `suffixes`."""

    name: str  # in --write, and in the summary's `outputs`
    _: KW_ONLY
    infix: str = ""
    suffixes: tuple[str, ...] = (".png",)  # the first is the default
    windowed_suffixes: tuple[str, ...] = ()  # the formats that can be written without holding the result in memory
    methods: tuple[str, ...] = RESULT_METHODS
    find_conflict: Callable[[CommonOptions], str | None] = lambda options: (
        None
    )  # returns an option that excludes the output
    uses_hierarchy: bool = False
    load_notice_builder: Callable[[], NoticeBuilder] | None = None

    @property
    def full_suffixes(self) -> tuple[str, ...]:
        return tuple(self.infix + suffix for suffix in self.suffixes)

    def encode(self, result: Result, suffix: str) -> EncodedOutput:
        raise NotImplementedError(f"the output type {self.name!r} cannot be encoded from the result alone")

    def build_notice(self, result: Result) -> str | None:
        if self.load_notice_builder is None:
            return None
        return _import_function(self.load_notice_builder)(result)


@keyword_record
class DataOutput(OutputType):
    """An output whose function takes the result and the suffix, and returns the file's content."""

    load_encoder: Callable[[], DataEncoder]

    def encode(self, result: Result, suffix: str) -> EncodedOutput:
        return _import_function(self.load_encoder)(result, suffix)


@keyword_record
class VectorOutput(OutputType):
    """An output whose function takes the result, the suffix and `tolerance`, and returns the file's content."""

    load_encoder: Callable[[], VectorEncoder]
    tolerance: float = 0.0  # --simplify: the maximum distance of a contour from the pixel edges, in pixels

    def encode(self, result: Result, suffix: str) -> EncodedOutput:
        return _import_function(self.load_encoder)(result, suffix, self.tolerance)


@keyword_record
class ImageOutput(OutputType):
    """An image whose function takes an in-memory result, and returns uint8 RGB or RGBA, or uint16 gray."""

    load_renderer: Callable[[], ImageRenderer]

    def render(self, result: Result) -> np.ndarray:
        return _import_function(self.load_renderer)(cast("InMemoryResult", result))

    def encode(self, result: Result, suffix: str) -> Content:
        return encode_image(self.render(result), suffix, result.image.georeference)


@keyword_record
class WindowedImageOutput(OutputType):
    """A uint8 image of the input's size. Its function takes the result, and returns a renderer of any window."""

    load_renderer_factory: Callable[[], WindowRendererFactory]
    suffixes: tuple[str, ...] = (".png", ".tif")
    windowed_suffixes: tuple[str, ...] = TIFF_SUFFIXES

    def render(self, result: Result) -> np.ndarray:
        with _import_lock:
            from segtool.outputs.rasters import render_full_image

        render_window = _import_function(self.load_renderer_factory)(result)
        return render_full_image(result, render_window)

    def encode(self, result: Result, suffix: str) -> Content:
        with _import_lock:
            from segtool.outputs.rasters import encode_rendered_image

        render_window = _import_function(self.load_renderer_factory)(result)
        return encode_rendered_image(result, render_window, suffix)


def _load_color() -> WindowRendererFactory:
    from segtool.outputs.images import create_color_renderer

    return create_color_renderer


def _load_labels() -> DataEncoder:
    from segtool.outputs.rasters import encode_label_image

    return encode_label_image


def _load_overlay() -> WindowRendererFactory:
    from segtool.outputs.images import create_overlay_renderer

    return create_overlay_renderer


def _load_false_color() -> WindowRendererFactory:
    from segtool.outputs.images import create_false_color_renderer

    return create_false_color_renderer


def _load_table() -> DataEncoder:
    from segtool.outputs.table import encode_table

    return encode_table


def _load_polygons() -> VectorEncoder:
    from segtool.outputs.polygons import encode_polygons

    return encode_polygons


def _load_polygons_notice() -> NoticeBuilder:
    from segtool.outputs.polygons import build_polygons_notice

    return build_polygons_notice


def _load_svg() -> VectorEncoder:
    from segtool.outputs.svg import encode_svg

    return encode_svg


def _load_cutout() -> ImageRenderer:
    from segtool.outputs.cutout import render_cutout

    return render_cutout


def _load_cutout_notice() -> NoticeBuilder:
    from segtool.outputs.cutout import build_cutout_notice

    return build_cutout_notice


def _load_boundaries() -> ImageRenderer:
    from segtool.outputs.boundaries import render_boundaries

    return render_boundaries


def _load_eigenvectors() -> ImageRenderer:
    from segtool.outputs.eigenvectors import render_eigenvectors

    return render_eigenvectors


def _load_trajectories() -> ImageRenderer:
    from segtool.outputs.trajectories import render_color_trajectories

    return render_color_trajectories


def _find_hierarchy_conflict(options: CommonOptions) -> str | None:
    """Return the option with which the method builds no hierarchy, if there is one."""
    if isinstance(options, NcutOptions):
        return None if options.graph == "regions" else f"--graph {options.graph}"
    assert isinstance(options, MeanShiftOptions)
    if options.features == "color":
        return "--features color"
    if options.no_merge:
        return "--no-merge"
    return None


def _find_eigenvector_conflict(options: CommonOptions) -> str | None:
    """Return the option with which ncut solves no eigenproblem, if there is one."""
    assert isinstance(options, NcutOptions)
    if options.marker_option:
        return to_command_line(options.marker_option)
    if options.partition == "mincut":
        return "--partition mincut"
    return None


COLOR = WindowedImageOutput("color", load_renderer_factory=_load_color)
LABELS = DataOutput(
    "labels",
    infix=".labels",
    suffixes=tuple(LABEL_SUFFIXES.values()),
    windowed_suffixes=TIFF_SUFFIXES,
    load_encoder=_load_labels,
)
# The summary lists the other files, so the job encodes it last, with `encode_summary`.
SUMMARY = OutputType("json", suffixes=(".json",), windowed_suffixes=(".json",))
TABLE = DataOutput("table", suffixes=(".csv",), windowed_suffixes=(".csv",), load_encoder=_load_table)
POLYGONS = VectorOutput(
    "polygons",
    suffixes=tuple(POLYGON_SUFFIXES.values()),
    windowed_suffixes=tuple(POLYGON_SUFFIXES.values()),
    load_encoder=_load_polygons,
    load_notice_builder=_load_polygons_notice,
)
SVG = VectorOutput("svg", suffixes=(".svg",), tolerance=1.5, load_encoder=_load_svg)
TRAJECTORIES = ImageOutput(
    "trajectories", infix=".trajectories", methods=("meanshift",), load_renderer=_load_trajectories
)

OVERLAY = WindowedImageOutput("overlay", infix=".overlay", load_renderer_factory=_load_overlay)

OUTPUT_TYPES = (
    COLOR,
    LABELS,
    SUMMARY,
    OVERLAY,
    WindowedImageOutput("false-color", infix=".false-color", load_renderer_factory=_load_false_color),
    TABLE,
    POLYGONS,
    SVG,
    ImageOutput("cutout", infix=".cutout", load_renderer=_load_cutout, load_notice_builder=_load_cutout_notice),
    ImageOutput(
        "boundaries",
        infix=".boundaries",
        methods=("meanshift", "ncut"),
        find_conflict=_find_hierarchy_conflict,
        uses_hierarchy=True,
        load_renderer=_load_boundaries,
    ),
    ImageOutput(
        "eigenvectors",
        infix=".eigenvectors",
        methods=("ncut",),
        find_conflict=_find_eigenvector_conflict,
        load_renderer=_load_eigenvectors,
    ),
    TRAJECTORIES,
)
MODES_SUFFIXES = {output.name: output.full_suffixes[0] for output in (TABLE, SUMMARY, TRAJECTORIES)}  # `segtool modes`
OUTPUT_TYPES_BY_NAME = {output.name: output for output in OUTPUT_TYPES}
DEFAULT_OUTPUT_NAMES = (COLOR.name, LABELS.name, SUMMARY.name)
DEFAULT_MEASURE_OUTPUT_NAMES = (SUMMARY.name, OVERLAY.name, TABLE.name)
WINDOWED_IMAGE_NAMES = tuple(output.name for output in OUTPUT_TYPES if isinstance(output, WindowedImageOutput))
IMAGE_RENDERERS = {
    output.name: output.render for output in OUTPUT_TYPES if isinstance(output, ImageOutput | WindowedImageOutput)
}


def configure_output_type(name: str, simplify: float | None) -> OutputType:
    """Return the output type `name`, with `simplify` as its tolerance if it is a vector output."""
    output_type = OUTPUT_TYPES_BY_NAME[name]
    if isinstance(output_type, VectorOutput) and simplify is not None:
        return replace(output_type, tolerance=simplify)
    return output_type


def require_geopackage() -> None:
    if not find_spec("pyogrio"):
        raise UsageError("GeoPackage needs segtool's extra 'gis': pip install pyogrio")


def require_matplotlib() -> None:
    if not find_spec("matplotlib"):
        raise UsageError("--write trajectories needs segtool's extra 'plot': pip install matplotlib")


def list_output_names(method: str) -> tuple[str, ...]:
    return tuple(output.name for output in OUTPUT_TYPES if method in output.methods)


def validate_output_names(requested_names: set[str], options: CommonOptions) -> tuple[str, ...]:
    """Return the names in the registry's order. Raise UsageError if one is unknown or conflicts with `options`."""
    known_names = list_output_names(options.method)
    if unknown_names := requested_names - set(known_names):
        raise UsageError(f"--write takes any of {','.join(known_names)}, not {min(unknown_names)!r}")
    names = tuple(name for name in known_names if name in requested_names)
    for name in names:
        if conflict := OUTPUT_TYPES_BY_NAME[name].find_conflict(options):
            raise UsageError(f"--write {name} has no effect with {conflict}")
    if TRAJECTORIES.name in names:
        require_matplotlib()
    return names
