"""The Python API for segmenting an image. The options are declared in `options.py`; a test checks the signatures."""

import os
from collections.abc import Iterable
from dataclasses import fields
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Union, Unpack

import numpy as np

from segtool.errors import UsageError, check_option_names, reject_unknown_options
from segtool.execution import measure_image, segment_image
from segtool.image.picture import Picture
from segtool.io.readers.dispatch import read_from_memory, read_image
from segtool.io.readers.frame import ReadOptions
from segtool.io.readers.instance_labels import read_instance_labels
from segtool.io.readers.labels import read_label_values
from segtool.io.temporary_directory import TemporaryDirectory
from segtool.methods.markers import load_marker_option
from segtool.option_spec import MarkerValue
from segtool.options import METHODS, InputOptions, MeasureOptions, Options
from segtool.parallel import Runtime, use_runtime
from segtool.resources import count_available_cores
from segtool.results.result import InMemoryResult
from segtool.results.segmentation import Segmentation
from segtool.scenes.scene import Scene, load_scene_option

if TYPE_CHECKING:
    import PIL.Image

ImageLike = Union[np.ndarray, "PIL.Image.Image", Picture, str, os.PathLike[str]]
Bands = int | str | Iterable[int | str]
Bbox = Iterable[int] | str
SceneLike = str | os.PathLike[str] | Scene
Point = tuple[float, float, MarkerValue] | str


class MethodOptions(TypedDict, total=False):
    """The options of `segment` that only some methods take."""

    # meanshift and ncut
    scene: SceneLike
    object_size: float | None
    detector: Literal["auto", "network", "contrast"]
    polarity: Literal["auto", "bright", "dark"]
    # meanshift, ncut and kmeans
    segments: int | None
    # meanshift
    bandwidth: float | Literal["auto"]
    spatial_bandwidth: float | None
    kernel: Literal["gaussian", "flat"]
    features: Literal["joint", "color"]
    max_size: int | None
    no_merge: bool
    paint: Literal["mean", "mode"]
    exact: bool
    tile_size: int | None
    # ncut
    markers: ImageLike | None
    point: Point | Iterable[Point] | None
    graph: Literal["regions", "grid", "local", "full"]
    sigma_color: float | None
    sigma_space: float | None
    radius: float | None
    partition: Literal["recursive", "kway", "eigen", "mincut"]
    threshold: float | None
    # dbscan
    eps: float | None
    min_samples: int | None
    # felzenszwalb
    scale: float | None
    sigma: float


@reject_unknown_options
def mean_shift(
    image: ImageLike,
    *,
    bandwidth: float | Literal["auto"] = "auto",
    spatial_bandwidth: float | None = None,
    kernel: Literal["gaussian", "flat"] = "gaussian",
    features: Literal["joint", "color"] = "joint",
    segments: int | None = None,
    max_size: int | None = None,
    no_merge: bool = False,
    exact: bool = False,
    paint: Literal["mean", "mode"] = "mean",
    tile_size: int | None = None,
    scene: SceneLike = "auto",
    object_size: float | None = None,
    detector: Literal["auto", "network", "contrast"] = "auto",
    polarity: Literal["auto", "bright", "dark"] = "auto",
    color_space: Literal["lab", "luv", "rgb"] = "lab",
    min_size: int | None = None,
    bands: Bands | None = None,
    show_bands: Bands | None = None,
    nodata: float | str | None = None,
    axes: str | None = None,
    alpha: Literal["opacity", "band"] | None = None,
    crop: Bbox | None = None,
    pixel_size: str | None = None,
    min_area: float | None = None,
    max_area: float | None = None,
    exclude_border: bool = False,
    mask: ImageLike | None = None,
    frame: int | None = None,
    jobs: int | None = None,
) -> Segmentation:
    """Segment an image by mean shift filtering, followed by learned merging of the resulting superpixels.

    For the plain algorithm [1]_, pass ``no_merge=True`` and ``exact=True``.

    Parameters
    ----------
    image : array_like of shape (H, W) or (H, W, C), path, PIL.Image.Image or Picture
        The image, of any boolean, integer or floating-point dtype. See `segment`.
    bandwidth : float or "auto"
        Color bandwidth in the units of `color_space`: the Gaussian kernel's sigma, or the flat kernel's radius.
        A larger value gives fewer segments.
    spatial_bandwidth : float, optional
        Spatial bandwidth in pixels. By default it grows with the image size.
    kernel : {"gaussian", "flat"}
        The kernel that weights the neighbors.
    features : {"joint", "color"}
        "joint" uses position and color, and gives connected segments. "color" gives one segment per color mode.
    segments : int, optional
        Merge down to exactly this number of segments.
    max_size : int, optional
        Split segments of more pixels; `max_area` removes them instead. With `segments`, this gives superpixels.
    no_merge : bool
        Return one segment per mode.
    exact : bool
        Iterate from every pixel at full resolution, which is much slower.
    paint : {"mean", "mode"}
        Whether `Segment.color` is the mean color of the segment, or the color of its mode.
    tile_size : int, optional
        Tile side in pixels, for the aerial and objects scenes. By default only large images are tiled.
    scene : {"auto", "photo", "aerial", "objects"}, path or Scene
        The type of image, which selects the calibration and the merge cost; or a scene from `fit`.
    object_size : float, optional
        Typical object width in pixels, for the aerial and objects scenes. By default it is estimated.
    detector : {"auto", "network", "contrast"}
        How the objects scene finds objects: by a learned shift field, or by their contrast with the background.
    polarity : {"auto", "bright", "dark"}
        In the objects scene, find only objects that are brighter, or darker, than the background.
    color_space, min_size, bands, show_bands, nodata, axes, alpha, mask, frame, jobs
        See `segment`.
    crop, pixel_size, min_area, max_area, exclude_border
        See `segment`.

    Returns
    -------
    Segmentation
        Its `labels` has shape (H, W) and dtype int32.

    Raises
    ------
    UsageError
        If an option is unknown, out of range, or has no effect with the others.
    ImageError
        If the image cannot be read or segmented.

    References
    ----------
    .. [1] D. Comaniciu and P. Meer, "Mean shift: a robust approach toward feature space analysis", 2002.

    Examples
    --------
    >>> import numpy as np
    >>> import segtool
    >>> image = np.full((40, 60, 3), (30, 60, 200), np.uint8)
    >>> image[:, :20] = (200, 40, 40)
    >>> result = segtool.mean_shift(image, bandwidth=5)
    >>> [segment.pixels for segment in result.segments]
    [1600, 800]
    """
    return segment(method="meanshift", **locals())


@reject_unknown_options
def normalized_cut(
    image: ImageLike,
    *,
    segments: int | None = None,
    threshold: float | None = None,
    graph: Literal["regions", "grid", "local", "full"] = "regions",
    partition: Literal["recursive", "kway", "eigen", "mincut"] = "recursive",
    sigma_color: float | None = None,
    sigma_space: float | None = None,
    radius: float | None = None,
    markers: ImageLike | None = None,
    point: Point | Iterable[Point] | None = None,
    scene: SceneLike = "auto",
    object_size: float | None = None,
    detector: Literal["auto", "network", "contrast"] = "auto",
    polarity: Literal["auto", "bright", "dark"] = "auto",
    color_space: Literal["lab", "luv", "rgb"] = "lab",
    min_size: int | None = None,
    bands: Bands | None = None,
    show_bands: Bands | None = None,
    nodata: float | str | None = None,
    axes: str | None = None,
    alpha: Literal["opacity", "band"] | None = None,
    crop: Bbox | None = None,
    pixel_size: str | None = None,
    min_area: float | None = None,
    max_area: float | None = None,
    exclude_border: bool = False,
    mask: ImageLike | None = None,
    frame: int | None = None,
    jobs: int | None = None,
) -> Segmentation:
    """Segment an image by normalized cuts [1]_, or from markers on the same graph.

    Parameters
    ----------
    image : array_like of shape (H, W) or (H, W, C), path, PIL.Image.Image or Picture
        The image, of any boolean, integer or floating-point dtype. See `segment`.
    segments : int, optional
        The exact number of segments.
    threshold : float, optional
        Stop splitting when the best cut's Ncut value exceeds this. The default depends on `graph`.
    graph : {"regions", "grid", "local", "full"}
        The nodes are mean shift regions, or pixels that are connected to their 8 neighbors, to all pixels within
        `radius`, or to all other pixels.
    partition : {"recursive", "kway", "eigen", "mincut"}
        Recursive two-way cuts, k eigenvectors at once, the leading eigenvectors of the affinity matrix, or the
        minimum cut.
    sigma_color : float, optional
        Color scale of the affinity, in the units of `color_space`. A larger value gives fewer segments, and more
        balanced cuts. By default it is estimated from the image and, on pixel graphs, is larger with ``segments=2``.
    sigma_space : float, optional
        Spatial scale of the affinity, in pixels.
    radius : float, optional
        Neighborhood radius of ``graph="local"`` in pixels, by default 3.
    markers : array_like of shape (H, W) or (H, W, C), path or PIL.Image.Image, optional
        Zero, black and transparent pixels are unmarked. Every other value or color is a class, and gets one label.
    point : (x, y, class) or a sequence of them, optional
        Marked pixels, from (0, 0) at the top left. A class is an integer from 1, or a color such as "#ff0000".
    scene : {"auto", "photo", "aerial", "objects"}, path or Scene
        The type of image, which selects the calibration and the merge cost; or a scene from `fit`.
    object_size : float, optional
        Typical object width in pixels, for the aerial and objects scenes. By default it is estimated.
    detector : {"auto", "network", "contrast"}
        How the objects scene finds objects: by a learned shift field, or by their contrast with the background.
    polarity : {"auto", "bright", "dark"}
        In the objects scene, find only objects that are brighter, or darker, than the background.
    color_space, min_size, bands, show_bands, nodata, axes, alpha, mask, frame, jobs
        See `segment`.
    crop, pixel_size, min_area, max_area, exclude_border
        See `segment`.

    Returns
    -------
    Segmentation
        Its `labels` has shape (H, W) and dtype int32.

    Raises
    ------
    UsageError
        If an option is unknown, out of range, or has no effect with the others.
    ImageError
        If the image cannot be read or segmented.

    References
    ----------
    .. [1] J. Shi and J. Malik, "Normalized cuts and image segmentation", 2000.

    Examples
    --------
    >>> import numpy as np
    >>> import segtool
    >>> image = np.full((40, 60, 3), (30, 60, 200), np.uint8)
    >>> image[:, :20] = (200, 40, 40)
    >>> result = segtool.normalized_cut(image, segments=2)
    >>> result.labels[0, [0, -1]].tolist()
    [2, 1]
    """
    return segment(method="ncut", **locals())


def segment(
    image: ImageLike,
    method: str,
    *,
    color_space: Literal["lab", "luv", "rgb"] = "lab",
    min_size: int | None = None,
    bands: Bands | None = None,
    show_bands: Bands | None = None,
    nodata: float | str | None = None,
    axes: str | None = None,
    alpha: Literal["opacity", "band"] | None = None,
    crop: Bbox | None = None,
    pixel_size: str | None = None,
    min_area: float | None = None,
    max_area: float | None = None,
    exclude_border: bool = False,
    mask: ImageLike | None = None,
    frame: int | None = None,
    jobs: int | None = None,
    **options: Unpack[MethodOptions],
) -> Segmentation:
    """Segment an image by any method.

    Parameters
    ----------
    image : array_like of shape (H, W) or (H, W, C), path, PIL.Image.Image or Picture
        The image, of any boolean, integer or floating-point dtype. An array is interpreted as a .npy file is.
        Three bands are RGB. NaN, infinite and masked values are excluded.
    method : {"meanshift", "ncut", "kmeans", "dbscan", "felzenszwalb"}
        The name of the method's command.
    color_space : {"lab", "luv", "rgb"}
        The space in which colors are compared. "rgb" ranges from 0 to 255.
    min_size : int, optional
        Minimum segment area in pixels. Only an isolated component of valid pixels can be smaller.
    bands : int, str or a sequence of them, optional
        The bands to segment on, numbered from 1 or by name, such as "1-3,nir". The others are still measured.
    show_bands : int, str or a sequence of them, optional
        The one or three bands from which each segment's `color` is taken.
    nodata : float or str, optional
        A stored value, or a color such as "#ffffff", to exclude. "none" disables the detection of fill values.
    axes : str, optional
        The axes of an array, such as "cyx": y rows, x columns, c bands, z or t frames.
    alpha : {"opacity", "band"}, optional
        How to interpret the alpha band, or else the last band. By default, as the file declares.
    crop : (x0, y0, x1, y1), optional
        Segment only this rectangle, where x1 and y1 are exclusive. The result keeps the image's shape and coordinates.
    pixel_size : str, optional
        A pixel's size, such as "0.25um", "5nm", "2x3mm" or "300dpi". It overrides that of the file.
    min_area, max_area : float, optional
        Remove the segments whose area is outside this range, in the square of `Segmentation.unit`. They get label 0.
    exclude_border : bool
        Remove the segments that touch the image border or the crop.
    mask : array_like of shape (H, W), path, PIL.Image.Image or Picture, optional
        Pixels where the mask is zero are excluded, and get label 0.
    frame : int, optional
        The frame of a stack, counted from 0.
    jobs : int, optional
        The number of threads, by default one per available core. The result does not depend on it.
    **options
        For "meanshift" and "ncut", the options of `mean_shift` and `normalized_cut`.
        For "kmeans", `segments`, the number of clusters, by default 8.
        For "dbscan", `eps`, the neighborhood radius in color, and `min_samples`, the pixel count of a core color.
        For "felzenszwalb", `scale`, where larger gives fewer segments, and `sigma`, the blur in pixels.

    Returns
    -------
    Segmentation
        Its `labels` has shape (H, W) and dtype int32.

    Raises
    ------
    UsageError
        If an option is unknown, out of range, or has no effect with the others.
    ImageError
        If the image cannot be read or segmented.

    Examples
    --------
    >>> import numpy as np
    >>> import segtool
    >>> image = np.full((40, 60, 3), (30, 60, 200), np.uint8)
    >>> image[:, :20] = (200, 40, 40)
    >>> result = segtool.segment(image, "kmeans", segments=2)
    >>> [segment.color for segment in result.segments]
    ['#1e3cc8', '#c82828']
    """
    shared_options = {
        "color_space": color_space,
        "min_size": min_size,
        "bands": bands,
        "show_bands": show_bands,
        "nodata": nodata,
        "axes": axes,
        "alpha": alpha,
        "crop": crop,
        "pixel_size": pixel_size,
        "min_area": min_area,
        "max_area": max_area,
        "exclude_border": exclude_border,
    }
    requested = _build_options(method, {**shared_options, **options})
    resolved = load_marker_option(load_scene_option(requested))
    with use_runtime(Runtime(jobs or count_available_cores())):
        # A Picture is decoded already, so a scene's stored `axes` and `alpha` do not apply to it.
        read_options = requested if isinstance(image, Picture) else resolved
        loaded_image = _load_masked_image(image, read_options, frame, mask)
        return Segmentation(segment_loaded_image(loaded_image, resolved))


@reject_unknown_options
def measure(
    image: ImageLike,
    labels: ImageLike,
    *,
    bands: Bands | None = None,
    show_bands: Bands | None = None,
    nodata: float | str | None = None,
    axes: str | None = None,
    alpha: Literal["opacity", "band"] | None = None,
    crop: Bbox | None = None,
    pixel_size: str | None = None,
    min_area: float | None = None,
    max_area: float | None = None,
    exclude_border: bool = False,
    mask: ImageLike | None = None,
    frame: int | None = None,
    jobs: int | None = None,
) -> Segmentation:
    """Measure existing labels: corrected ones, or those of another program.

    Parameters
    ----------
    image : array_like of shape (H, W) or (H, W, C), path, PIL.Image.Image or Picture
        The image whose bands are measured. See `segment`.
    labels : array_like of shape (H, W), path, PIL.Image.Image or Picture
        Integers, which are kept, with 0 for the background. The connected components of a binary mask, and the colors
        of a color-coded image, are numbered from 1.
    bands, show_bands, nodata, axes, alpha, mask, frame, jobs
        See `segment`. Excluded pixels are removed from their segments.
    crop, pixel_size, min_area, max_area, exclude_border
        See `segment`. The remaining segments keep their numbers.

    Returns
    -------
    Segmentation
        Its `table` has a row for each label.

    Raises
    ------
    UsageError
        If an option is unknown or out of range.
    ImageError
        If the image or the labels cannot be read, or differ in size.

    Examples
    --------
    >>> import numpy as np
    >>> import segtool
    >>> table = segtool.measure(np.uint8([[10, 20, 0, 90]]), np.array([[7, 7, 0, 40]]), pixel_size="2um").table()
    >>> table["label"].tolist(), table["area"].tolist(), table["mean_1"].tolist()
    ([7, 40], [8.0, 4.0], [15.0, 90.0])
    """
    arguments = locals()
    options = MeasureOptions(**{field.name: arguments[field.name] for field in fields(MeasureOptions)})
    with use_runtime(Runtime(jobs or count_available_cores())):
        loaded_image = _load_masked_image(image, options, frame, mask)
        return Segmentation(measure_image(loaded_image, read_instance_labels(labels), options).load_into_memory())


def _load_masked_image(image: ImageLike, options: InputOptions, frame: int | None, mask: ImageLike | None) -> Picture:
    if not isinstance(frame, Integral | None):
        raise UsageError(f"frame must be an integer, not {frame!r}; for all frames, call once for each")
    loaded_image = load_image(image, options, frame)
    return loaded_image if mask is None else loaded_image.apply_mask(read_label_values(mask))


def _build_options(method: str, values: dict[str, Any]) -> Options:
    if method not in METHODS:
        raise UsageError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    option_names = [field.name for field in fields(METHODS[method])]
    check_option_names(method, values, [*option_names, "mask", "frame", "jobs"])
    return METHODS[method](**values)


def load_image(image: ImageLike, options: InputOptions | None = None, frame: int | None = None) -> Picture:
    axes = options.axes if options else None
    alpha = options.alpha if options else None
    if isinstance(image, Picture):
        if frame is not None or axes or alpha:
            raise UsageError("frame, axes and alpha have no effect on a Picture; pass them to read_image")
        return image
    if isinstance(image, str | os.PathLike):
        return read_image(image, frame, axes=axes, alpha=alpha)
    return read_from_memory(image, ReadOptions(frame, axes, alpha))


def segment_loaded_image(image: Picture, options: Options) -> InMemoryResult:
    with TemporaryDirectory() as temporary_directory:
        return segment_image(image, options, temporary_directory, include_modes=True).load_into_memory()
