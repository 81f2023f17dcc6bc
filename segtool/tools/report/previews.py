"""The preview of a result: a downsampled image, and an overlay that the page displays on top of it.

The overlay is drawn from the labels at the preview's size, since downsampling a stored one would erase its boundaries.
"""

import io
import math
from base64 import b64encode
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from segtool.errors import ImageError, SegtoolError
from segtool.image.preprocessing import preprocess_image
from segtool.io.readers.frame import ReadOptions
from segtool.options import InputOptions
from segtool.outputs.images import compute_thumbnail_size, estimate_overlay_style, render_input
from segtool.outputs.overlay import OverlayStyle, find_boundaries
from segtool.outputs.registry import COLOR, LABELS, OUTPUT_TYPES_BY_NAME, OutputType
from segtool.tools.report.subsampling import read_subsampled
from segtool.tools.stored_results import StoredResult

_OVERLAY = OUTPUT_TYPES_BY_NAME["overlay"]
_MAX_SIDE = 1600
_MIN_SIDE = 64
_TYPICAL_BYTES_PER_PIXEL = 0.18  # of the encoded preview, per pixel of the square on its longer side
_RETRY_SCALE = 0.95  # makes it likely that the second attempt is within the size limit
_SIDE_PER_BOUNDARY_PIXEL = 700  # thicker boundaries remain visible when a large preview is displayed as a thumbnail
_MAX_BOUNDARY_FRACTION = 0.25  # of the segments' area
_WEBP_SETTINGS = {"quality": 60, "method": 1}  # the higher methods take several times as long
_PLACEHOLDER_COLOR = (96, 96, 96)
_DISPLAY_OPTION_NAMES = ("bands", "show_bands", "nodata")


class Preview(NamedTuple):
    """`image` and `overlay` are data URLs of images with one aspect ratio. Either may be empty."""

    image: str = ""
    overlay: str = ""
    notice: str | None = None


class _Layers(NamedTuple):
    image: Image.Image | None
    style: OverlayStyle
    labels: np.ndarray | None
    has_background: bool
    stored_overlay: Image.Image | None  # used only if the overlay cannot be drawn from `image` and `labels`


def build_preview(result: StoredResult, max_bytes: int) -> Preview:
    """Build the largest preview whose data URLs total at most `max_bytes`."""
    side = min(round(math.sqrt(max_bytes / _TYPICAL_BYTES_PER_PIXEL)), _MAX_SIDE)
    layers, notice = _load_layers(result, side)
    side = min(side, max((max(image.size) for image in (layers.image, layers.stored_overlay) if image), default=0))
    while True:
        image_url, overlay_url = _encode_layers(layers, side)
        byte_count = len(image_url) + len(overlay_url)
        if byte_count <= max_bytes or side <= _MIN_SIDE:
            return Preview(image_url, overlay_url, notice)
        side = max(int(side * _RETRY_SCALE * math.sqrt(max_bytes / byte_count)), _MIN_SIDE)


def _load_layers(result: StoredResult, side: int) -> tuple[_Layers, str | None]:
    """Load the input and the labels, or the stored images that substitute for them. Also return a notice."""
    image, style = _load_source(result, side) or (None, OverlayStyle())
    problems = [] if image else ["the input is missing, changed or unreadable"]
    labels_path = result.find_file(LABELS)
    if not labels_path:
        problems.append("the result has no label image")
    if problems and (stored_overlay := _load_stored_image(result, _OVERLAY, side)):
        notice = None if image else f"{problems[0]}, so only the stored overlay is shown"
        return _Layers(image, style, None, False, stored_overlay), notice
    if not labels_path:
        return _Layers(image, style, None, False, None), f"{' and '.join(problems)}, so no overlay is shown"

    with open(labels_path, "rb") as file:
        labels = read_subsampled(file, ReadOptions(convert_colors=False), side).pixels[..., 0]
    image = image or _load_stored_image(result, COLOR, side) or Image.new("RGB", labels.shape[::-1], _PLACEHOLDER_COLOR)
    has_background = "ground" in result.summary if result.summary else not labels.all()
    notice = f"{problems[0]}, so the segments are shown without it" if problems else None
    return _Layers(image, style, labels, has_background, None), notice


def _load_source(result: StoredResult, side: int) -> tuple[Image.Image, OverlayStyle] | None:
    """Render the input as the run's own overlay does, or return None if it is missing, changed or unreadable."""
    path = result.find_source()
    if path is None:
        return None
    run = result.run
    read_options = ReadOptions(run.frame, run.request.get("axes"), run.request.get("alpha"))
    display_options: dict[str, Any] = {name: run.request.get(name) for name in _DISPLAY_OPTION_NAMES}
    try:
        with result.open_source(path) as file:
            image = read_subsampled(file, read_options, side)
        preprocessed = preprocess_image(image, InputOptions(**display_options), is_sample=True)
    except SegtoolError:
        return None
    style = estimate_overlay_style(preprocessed)
    canvas = render_input(preprocessed)
    style.brighten_inplace(canvas)
    return Image.fromarray(canvas), style


def _load_stored_image(result: StoredResult, output_type: OutputType, side: int) -> Image.Image | None:
    """Return None if the run has no such output, or if it was edited."""
    path = None
    with suppress(ImageError):
        path = result.find_file(output_type)
    if path is None:
        return None
    with open(path, "rb") as file:
        image = read_subsampled(file, ReadOptions(), side)
    return Image.fromarray(render_input(preprocess_image(image, InputOptions(nodata="none"), is_sample=True)))


def _encode_layers(layers: _Layers, side: int) -> tuple[str, str]:
    """Return the data URLs of the image and the overlay, with `side` pixels on their longer side."""
    image = layers.image and _resize_image(layers.image, side)
    image_url = _encode_data_url(image, "webp", **_WEBP_SETTINGS) if image else ""
    if layers.stored_overlay:
        return image_url, _encode_data_url(_resize_image(layers.stored_overlay, side), "webp", **_WEBP_SETTINGS)
    if image is None or layers.labels is None:
        return image_url, ""
    labels = _resize_labels(layers.labels, image.size)
    is_boundary = _find_preview_boundaries(labels)
    is_object = labels > 0 if layers.has_background else None
    indices, palette = layers.style.render_layer(np.asarray(image), is_boundary, is_object)
    overlay = Image.fromarray(indices)
    overlay.putpalette(palette.tobytes(), "RGBA")
    return image_url, _encode_data_url(overlay, "png")


def _find_preview_boundaries(labels: np.ndarray) -> np.ndarray:
    """Return boundaries that are thick enough for a thumbnail, or thin ones if those would hide small segments."""
    is_boundary = find_boundaries(labels, 1)
    thickness = math.ceil(max(labels.shape) / _SIDE_PER_BOUNDARY_PIXEL)
    if thickness == 1 or thickness * is_boundary.sum() > _MAX_BOUNDARY_FRACTION * np.count_nonzero(labels):
        return is_boundary
    return find_boundaries(labels, thickness)


def _resize_image(image: Image.Image, side: int) -> Image.Image:
    return image.resize(compute_thumbnail_size(image.size[::-1], side), Image.Resampling.HAMMING)


def _resize_labels(labels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resample `labels` of any integer type to `size`, as (width, height), by nearest neighbor."""
    rows, columns = (
        ((np.arange(count) + 0.5) * length / count).astype(int)
        for count, length in zip(size[::-1], labels.shape, strict=True)
    )
    return labels[np.ix_(rows, columns)]


def _encode_data_url(image: Image.Image, format_name: str, **settings: Any) -> str:
    file = io.BytesIO()
    image.save(file, format_name, **settings)
    return f"data:image/{format_name};base64,{b64encode(file.getvalue()).decode()}"
