"""Every method's options, declared once for the command line and for Python. This module imports no NumPy."""

from dataclasses import field, fields
from typing import Any, ClassVar

from segtool.errors import UsageError, format_message, format_parameter
from segtool.option_spec import (
    LoadedMarkers,
    LoadedScene,
    MarkerValue,
    OptionSpec,
    parse_axes,
    parse_band_range,
    parse_bands,
    parse_bbox,
    parse_markers,
    parse_nodata,
    parse_pixel_size,
    parse_points,
)
from segtool.records import keyword_record

SCENE_TYPE_NAMES = ("photo", "aerial", "objects")
_FRAME_RELATIVE_SCENES = ("photo",)  # Repeats the scene types, which cannot be imported without NumPy.
ALL_FRAMES = "all"
_MAX_COUNT = 10**9
_MAX_AREA = 1e30

# Approximate peak memory per pixel of a three-band image, in bytes.
_BASE_BYTES_PER_PIXEL = 30
_FULL_RESOLUTION_BYTES_PER_PIXEL = 85
_EXACT_BYTES_PER_PIXEL = 160
_PIXEL_GRAPH_BYTES_PER_PIXEL = 1000
_FELZENSZWALB_BYTES_PER_PIXEL = 80

SIMPLIFY = OptionSpec(
    "Maximum distance of a simplified contour from the pixel edges. Larger gives smaller files. "
    "[default: polygons: 0; svg: 1.5]",
    "PX",
    float,
    (0, 10_000),
)


def round_significant(value: float) -> float:
    """Round an estimated value to 3 significant digits, so that it can be copied from the summary into an option."""
    return float(f"{value:.3g}")


def _declare_option(default: Any, spec: OptionSpec) -> Any:
    return field(default=default, metadata={"option": spec})


def _declare_choice(help: str, *choices: str) -> Any:
    return _declare_option(choices[0], OptionSpec(help, choices=choices))


def _declare_count(default: int | None, metavar: str, help: str) -> Any:
    return _declare_option(default, OptionSpec(help, metavar, int, (1, _MAX_COUNT)))


def _declare_number(default: float | None, metavar: str, help: str, low: float = 1e-6, high: float = 1e6) -> Any:
    return _declare_option(default, OptionSpec(help, metavar, float, (low, high)))


def _declare_kernel() -> Any:
    return _declare_choice("The kernel that weights the neighbors.", "gaussian", "flat")


@keyword_record
class DeclaredOptions:
    """Base class that validates and normalizes each field by its `OptionSpec`."""

    def __post_init__(self) -> None:
        for option_field in fields(self):
            value = getattr(self, option_field.name)
            if value is not None or option_field.default is not None:
                spec = option_field.metadata["option"]
                object.__setattr__(self, option_field.name, spec.validate(option_field.name, value))


@keyword_record
class InputOptions(DeclaredOptions):
    """The options that control how an image is read and which of its bands are used."""

    bands: tuple[int | str, ...] | None = _declare_option(
        None,
        OptionSpec(
            "The bands to segment on, numbered from 1 or by their names in the file, such as 1-3,nir. "
            "The others are still measured. [default: all]",
            "LIST",
            str,
            parse=parse_bands,
        ),
    )
    show_bands: tuple[int | str, ...] | None = _declare_option(
        None,
        OptionSpec(
            "One or three bands to draw. [default: those marked as red, green and blue, or else the first in use]",
            "LIST",
            str,
            parse=parse_bands,
        ),
    )
    nodata: float | str | None = _declare_option(
        None,
        OptionSpec(
            "Also mask this stored value, or a color such as '#ffffff'. none disables the detection of fill values.",
            "VALUE",
            str,
            parse=parse_nodata,
        ),
    )
    axes: str | None = _declare_option(
        None,
        OptionSpec(
            "An array's axes, such as cyx: y rows, x columns, c bands, z or t frames. [default: from its shape]",
            "LETTERS",
            str,
            parse=parse_axes,
        ),
    )
    alpha: str | None = _declare_option(
        None,
        OptionSpec(
            "Read the alpha band, or else the last one, as opacity or as a data band. [default: as the file declares]",
            choices=("opacity", "band"),
        ),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        has_range = any(map(parse_band_range, self.show_bands or ()))  # Its length depends on the band names.
        if self.show_bands and len(self.show_bands) not in (1, 3) and not has_range:
            raise UsageError(format_message("`show_bands` takes one band or three, not {}", len(self.show_bands)))


@keyword_record
class CommonOptions(InputOptions):
    """The options of every method and of `measure`."""

    method: ClassVar[str]

    crop: tuple[int, int, int, int] | None = _declare_option(
        None,
        OptionSpec(
            "Use only this rectangle, in pixels from the top left; X1 and Y1 are exclusive. Outputs keep the image's "
            "size and coordinates, and the rest is masked.",
            "X0,Y0,X1,Y1",
            str,
            parse=parse_bbox,
        ),
    )
    pixel_size: str | None = _declare_option(
        None,
        OptionSpec(
            "A pixel's size, such as 0.25um, 5nm, 2x3mm (width by height) or 300dpi. [default: from the file]",
            "SIZE",
            str,
            parse=parse_pixel_size,
        ),
    )
    min_area: float | None = _declare_number(
        None, "AREA", "Remove smaller segments. In the table's unit, squared.", low=0, high=_MAX_AREA
    )
    max_area: float | None = _declare_number(
        None, "AREA", "Remove larger segments. In the table's unit, squared.", low=1 / _MAX_AREA, high=_MAX_AREA
    )
    exclude_border: bool = _declare_option(
        False, OptionSpec("Remove the segments that touch the image border or the crop.", value_type=bool)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, conflict in self.find_conflicts().items():
            if conflict and getattr(self, name) not in (None, False):
                raise UsageError(format_message("{} has no effect with {}", format_parameter(name), conflict))
        if self.max_area and self.max_area < (self.min_area or 0):
            template = "`max_area={:g}` is less than `min_area={:g}`"
            raise UsageError(format_message(template, self.max_area, self.min_area))

    @property
    def has_area_limit(self) -> bool:
        return bool(self.min_area or self.max_area)

    def to_dict(self) -> dict[str, Any]:
        """Return the values in a JSON-serializable form."""
        values = {option_field.name: getattr(self, option_field.name) for option_field in fields(self)}
        loaded_types = LoadedScene | LoadedMarkers
        return {name: value.name if isinstance(value, loaded_types) else value for name, value in values.items()}

    def find_conflicts(self) -> dict[str, str | None]:
        """Map option names to the setting that makes each ineffective, or to None if there is no such setting."""
        return {}

    @property
    def bytes_per_pixel(self) -> int:
        """The approximate peak memory for a three-band image, by which a batch limits its concurrent jobs."""
        return _BASE_BYTES_PER_PIXEL


@keyword_record
class Options(CommonOptions):
    """The options of every method. A value of None is estimated from the image."""

    color_space: str = _declare_choice(
        "The space in which colors are compared; bandwidths are in its units (rgb: 0-255).", "lab", "luv", "rgb"
    )
    min_size: int | None = _declare_count(
        None,
        "PIXELS",
        "Minimum segment area. Only an isolated component of valid pixels can be smaller. "
        "[default: 0.02% of the image]",
    )


@keyword_record
class SceneOptions(Options):
    """The options of the methods that merge regions with a scene's learned cost."""

    scene: str | LoadedScene = _declare_option(
        "auto",
        OptionSpec(
            "The type of image. photo: a few large regions. aerial: adjoining regions, such as fields. objects: "
            "instances on a background, such as nuclei. Or a file from segtool fit.",
            "auto|photo|aerial|objects|FILE",
            str,
        ),
    )
    object_size: float | None = _declare_number(
        None,
        "PX",
        "Typical object width, for the aerial and objects scenes. [default: estimated from the image]",
        low=1,
        high=10_000,
    )
    detector: str = _declare_choice(
        "How the objects scene finds objects: by a learned shift field, or by their contrast with the background.",
        "auto",
        "network",
        "contrast",
    )
    polarity: str = _declare_choice(
        "In the objects scene, find only objects that are brighter, or darker, than the background.",
        "auto",
        "bright",
        "dark",
    )

    def __post_init__(self) -> None:
        for name in ("scene", "detector", "polarity"):
            if getattr(self, name) is None:  # The summary records None for an option that was not in use.
                object.__setattr__(self, name, "auto")
        super().__post_init__()

    @property
    def is_frame_relative(self) -> bool:
        scene = self.scene
        return scene.is_frame_relative if isinstance(scene, LoadedScene) else scene in _FRAME_RELATIVE_SCENES

    @property
    def bytes_per_pixel(self) -> int:
        # The other scenes rarely downsample the image.
        return _BASE_BYTES_PER_PIXEL if self.is_frame_relative else _FULL_RESOLUTION_BYTES_PER_PIXEL

    def find_conflicts(self) -> dict[str, str | None]:
        conflict = self._find_objects_conflict()
        return {
            "scene": self._find_scene_conflict(),
            "object_size": self._find_object_size_conflict(),
            "detector": None if self.detector == "auto" else conflict,
            "polarity": None if self.polarity == "auto" else conflict,
        }

    @property
    def objects_option(self) -> str | None:
        """The name of a set option that only the objects scene has, or None if there is none."""
        if self.detector != "auto":
            return format_parameter("detector")
        if self.polarity != "auto":
            return format_parameter("polarity")
        return None

    def _find_objects_conflict(self) -> str | None:
        if conflict := self._find_scene_disabling_option():
            return conflict
        if self.scene in SCENE_TYPE_NAMES and self.scene != "objects":
            return format_message("`scene={!r}`", self.scene)
        return None

    def _find_scene_disabling_option(self) -> str | None:
        """Return the setting under which the method uses no scene, if there is one."""
        raise NotImplementedError

    def _find_scene_conflict(self) -> str | None:
        # Without a scene, sizes are relative to the image size, which is what the photo scene requests.
        if self.scene in ("auto", *_FRAME_RELATIVE_SCENES):
            return None
        return self._find_scene_disabling_option()

    def _find_object_size_conflict(self) -> str | None:
        if conflict := self._find_scene_disabling_option():
            return conflict
        if self.scene in _FRAME_RELATIVE_SCENES:
            return format_message("`scene={!r}`", self.scene)
        return None


@keyword_record
class MeanShiftOptions(SceneOptions):
    """Segment by mean shift filtering, then learned merging.

    This is the best default for photographs, cells and objects. For the plain algorithm, use --no-merge --exact.
    """

    method = "meanshift"

    bandwidth: float | str = _declare_option(
        "auto",
        OptionSpec(
            "Color bandwidth: the Gaussian's sigma, or the flat kernel's radius. Larger gives fewer segments; "
            "on a clean photograph auto is about 3.3.",
            "H|auto",
            float,
            choices=("auto",),
        ),
    )
    spatial_bandwidth: float | None = _declare_number(
        None,
        "PX",
        "Spatial bandwidth in pixels. Larger smooths more. [default: 2 at 481x321, growing with the image size]",
        low=0.01,
    )
    kernel: str = _declare_kernel()
    features: str = _declare_choice(
        "joint: position and color, for connected segments. color: one segment per color mode, connected or not.",
        "joint",
        "color",
    )
    segments: int | None = _declare_count(
        None, "N", "Merge down to exactly N segments. [default: estimated from the image]"
    )
    max_size: int | None = _declare_count(
        None,
        "PIXELS",
        "Split larger segments; to remove them instead, use --max-area. With --segments, this gives superpixels.",
    )
    no_merge: bool = _declare_option(
        False, OptionSpec("Skip merging: one segment per mode, which gives many more segments.", value_type=bool)
    )
    exact: bool = _declare_option(
        False, OptionSpec("Iterate from every pixel, at full resolution. Much slower.", value_type=bool)
    )
    paint: str = _declare_choice("Each segment's color: the mean of its pixels, or its mode.", "mean", "mode")
    tile_size: int | None = _declare_option(
        None,
        OptionSpec(
            "Tile side for a large aerial or objects image. It sets the memory use, and has little effect on the "
            "result. [default: estimated from the image]",
            "PX",
            int,
            (64, 16_384),
        ),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_size and self.max_size < (self.min_size or 1):
            raise UsageError(format_message("`max_size={}` is less than `min_size={}`", self.max_size, self.min_size))
        if self.detector == "network" and self.filter_option:
            raise UsageError(format_message("{} has no effect with `detector='network'`", self.filter_option))

    @property
    def filter_option(self) -> str | None:
        """The name of a set option of the mean shift color filter, or None if there is none."""
        if self.spatial_bandwidth is not None:
            return format_parameter("spatial_bandwidth")
        if self.kernel != "gaussian":
            return format_parameter("kernel")
        if self.exact:
            return format_parameter("exact")
        return None

    def find_conflicts(self) -> dict[str, str | None]:
        return {
            "spatial_bandwidth": self._find_color_features_conflict(),
            "segments": self._find_no_merge_conflict(),
            "max_size": self._find_color_features_conflict(),
            "tile_size": self._find_tile_size_conflict(),
            "paint": format_parameter("show_bands") if self.paint == "mode" and self.show_bands else None,
            **super().find_conflicts(),
        }

    def _find_color_features_conflict(self) -> str | None:
        return format_message("`features='color'`") if self.features == "color" else None

    def _find_no_merge_conflict(self) -> str | None:
        return format_message("`no_merge=True`") if self.no_merge else None

    def _find_scene_disabling_option(self) -> str | None:
        if conflict := self._find_color_features_conflict():
            return conflict
        return self._find_no_merge_conflict()

    def _find_tile_size_conflict(self) -> str | None:
        if conflict := self._find_scene_disabling_option():
            return conflict
        if self.is_frame_relative:
            return format_message("`scene={!r}`", getattr(self.scene, "name", self.scene))
        if self.segments is not None:
            return format_parameter("segments")
        if self.max_size is not None:
            return format_parameter("max_size")
        return None

    @property
    def bytes_per_pixel(self) -> int:
        if self.exact:
            return _EXACT_BYTES_PER_PIXEL
        if self.no_merge or self.features == "color":
            return _BASE_BYTES_PER_PIXEL
        return super().bytes_per_pixel


@keyword_record
class NcutOptions(SceneOptions):
    """Segment by normalized cuts: a few large, balanced regions, or the objects that you mark."""

    method = "ncut"

    markers: Any = _declare_option(
        None,
        OptionSpec(
            "Strokes in an image of the same size. A uniform or transparent background is unmarked; every other "
            "value or color is a class, and gets one label.",
            "FILE",
            str,
            parse=parse_markers,
        ),
    )
    point: tuple[tuple[int, int, MarkerValue], ...] | None = _declare_option(
        None,
        OptionSpec(
            "Mark one pixel, counted from 0,0 at the top left. CLASS is an integer from 1, or a stroke's color such "
            "as '#ff0000'. May be repeated.",
            "X,Y,CLASS",
            str,
            parse=parse_points,
            multiple=True,
        ),
    )
    graph: str = _declare_choice(
        "Nodes are mean shift superpixels, or pixels connected to their 8 neighbors (grid), "
        "to all within --radius (local) or to all others (full).",
        "regions",
        "grid",
        "local",
        "full",
    )
    sigma_color: float | None = _declare_number(
        None,
        "SIGMA",
        "Color scale of the affinity. Larger gives fewer segments, and more balanced cuts. "
        "[default: estimated from the image; on pixel graphs, larger with --segments 2]",
    )
    sigma_space: float | None = _declare_number(
        None,
        "PX",
        "Spatial scale of the affinity, in pixels. Larger connects distant nodes more strongly. "
        "[default: local: the radius; full: a quarter of the diagonal; regions: no spatial term]",
    )
    radius: float | None = _declare_number(
        None,
        "PX",
        "Neighborhood radius of --graph local, in pixels. Larger spans more texture, and is slower. [default: 3]",
        low=1,
        high=1000,
    )
    partition: str = _declare_choice(
        "Recursive two-way normalized cuts; k eigenvectors at once; leading eigenvectors of the affinity matrix; "
        "or the plain minimum cut.",
        "recursive",
        "kway",
        "eigen",
        "mincut",
    )
    segments: int | None = _declare_count(None, "N", "Exactly N segments. [default: estimated from the image]")
    threshold: float | None = _declare_number(
        None,
        "X",
        "Stop splitting when the best cut's Ncut value exceeds X. Larger gives more segments. "
        "[default: depends on the graph; reported in the summary]",
        low=1e-15,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.marker_option and self.graph == "full":
            raise UsageError(format_message("{} needs `graph` regions, grid or local", self.marker_option))

    @property
    def marker_option(self) -> str | None:
        """The name of the option that supplies markers, or None if there are no markers."""
        if self.markers is not None:
            return format_parameter("markers")
        if self.point is not None:
            return format_parameter("point")
        return None

    def find_conflicts(self) -> dict[str, str | None]:
        return {
            **super().find_conflicts(),
            "partition": None if self.partition == "recursive" else self.marker_option,
            "segments": self.marker_option,
            "min_size": self.marker_option,
            "sigma_color": self._find_marked_regions_conflict(),
            "sigma_space": self._find_sigma_space_conflict(),
            "radius": self._find_radius_conflict(),
            "threshold": self._find_threshold_conflict(),
        }

    def _find_scene_disabling_option(self) -> str | None:
        return None if self.graph == "regions" else format_message("`graph={!r}`", self.graph)

    def _find_marked_regions_conflict(self) -> str | None:
        return self.marker_option if self.graph == "regions" else None

    def _find_sigma_space_conflict(self) -> str | None:
        if self.graph == "grid":
            return format_message("`graph='grid'`")
        return self._find_marked_regions_conflict()

    def _find_radius_conflict(self) -> str | None:
        if self.graph == "local":
            return None
        return format_message("`graph={!r}`; it needs `graph='local'`", self.graph)

    def _find_threshold_conflict(self) -> str | None:
        if self.marker_option:
            return self.marker_option
        if self.segments is not None:
            return format_parameter("segments")
        if self.partition in ("kway", "mincut"):
            return format_message("`partition={!r}`", self.partition)
        return None

    @property
    def bytes_per_pixel(self) -> int:
        return super().bytes_per_pixel if self.graph == "regions" else _PIXEL_GRAPH_BYTES_PER_PIXEL


@keyword_record
class KMeansOptions(Options):
    """Cluster the colors by k-means: for palettes, posters, and logos as SVG."""

    method = "kmeans"

    segments: int = _declare_count(8, "K", "The number of color clusters.")


@keyword_record
class DbscanOptions(Options):
    """Cluster the colors by density; outliers get label 0."""

    method = "dbscan"

    eps: float | None = _declare_number(
        None, "RADIUS", "Neighborhood radius in color. Larger gives fewer segments and outliers. [default: 2; rgb: 6]"
    )
    min_samples: int | None = _declare_count(
        None,
        "PIXELS",
        "Minimum pixel count within --eps of a core color. Larger gives more outliers. "
        "[default: estimated from the image]",
    )


@keyword_record
class FelzenszwalbOptions(Options):
    """Segment by Felzenszwalb and Huttenlocher's graph method."""

    method = "felzenszwalb"

    scale: float | None = _declare_number(
        None,
        "K",
        "The merge threshold k, in color units times pixels. Larger gives fewer segments. "
        "[default: 200 at 481x321, growing with the image size]",
        high=1e12,
    )
    sigma: float = _declare_number(
        0.8, "PX", "Gaussian smoothing in pixels. Larger suppresses more texture.", low=0, high=100
    )

    @property
    def bytes_per_pixel(self) -> int:
        return _FELZENSZWALB_BYTES_PER_PIXEL


@keyword_record
class MeasureOptions(CommonOptions):
    """Measure existing labels: corrected ones, or those of another program."""

    method = "measure"


@keyword_record
class ModesOptions(DeclaredOptions):
    """The options of `segtool modes` and `find_modes`."""

    bandwidth: float | str = _declare_option(
        "auto",
        OptionSpec(
            "The Gaussian's sigma, or the flat kernel's radius, in the units of the points. Larger gives fewer modes.",
            "H|auto",
            float,
            (1e-100, 1e100),
            choices=("auto",),
        ),
    )
    kernel: str = _declare_kernel()
    standardize: bool = _declare_option(
        False,
        OptionSpec("Divide each column by its standard deviation, for columns in different units.", value_type=bool),
    )
    exact: bool = _declare_option(
        False, OptionSpec("Iterate from every point, without binning. Much slower.", value_type=bool)
    )


@keyword_record
class TableOptions(DeclaredOptions):
    """The options that control how a table of points is read. A value of None is inferred from the file."""

    columns: str | None = _declare_option(
        None,
        OptionSpec(
            "The coordinates, by name or by number from 1, such as x,y or 2-5. "
            "[default: the numeric columns, except identifiers]",
            "LIST",
            str,
        ),
    )
    delimiter: str | None = _declare_option(
        None, OptionSpec("The delimiter between cells. [default: from the file]", choices=(",", ";", "tab"))
    )
    decimal: str | None = _declare_option(
        None, OptionSpec("The decimal mark. [default: from the file]", choices=("point", "comma"))
    )
    encoding: str | None = _declare_option(
        None, OptionSpec("The text encoding, such as cp1251. [default: UTF-8, UTF-16 or Windows-1252]", "NAME", str)
    )


METHODS: dict[str, type[Options]] = {
    option_class.method: option_class
    for option_class in (MeanShiftOptions, NcutOptions, KMeansOptions, DbscanOptions, FelzenszwalbOptions)
}
RESULT_METHODS = (*METHODS, MeasureOptions.method)  # the values of `method` in a result
