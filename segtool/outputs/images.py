"""Renderings of a segmentation as uint8 RGB or RGBA images. Masked pixels are transparent.

Each `create_*_renderer` chooses its colors from the whole result, and returns a function that renders any window.
"""

import math

import numpy as np

from segtool import _kernels
from segtool.image.display import convert_to_rgb
from segtool.image.preprocessing import PreprocessedImage
from segtool.image.window import Window
from segtool.outputs.overlay import OverlayStyle, choose_overlay_style, find_boundaries
from segtool.outputs.rasters import RenderWindow
from segtool.results.result import DisplayWindow, InMemoryResult, Result

# Twelve colors that differ in hue or lightness, ordered so that consecutive ones differ most.
_FALSE_COLORS = (
    *("#2f6fdb", "#f5a31a", "#1fa566", "#d92f45", "#8fdcf0", "#7a3db8"),
    *("#f2e65c", "#8a5a2b", "#f79ad0", "#0f5c66", "#a9d94a", "#e8e4dc"),
)
_FALSE_COLOR_BACKGROUND = "#16181c"  # darker than all of _FALSE_COLORS

_SCREEN_SIDE = 1000  # boundaries are one pixel thick when the image is displayed at this size
_TILED_BOUNDARY_THICKNESS = 2  # in pixels; an image that needs tiles is viewed zoomed in
_STYLE_SAMPLES_PER_SIDE = 256


def render_input(source: DisplayWindow | PreprocessedImage | InMemoryResult, with_alpha: bool = False) -> np.ndarray:
    """Return the input's displayed bands as uint8 RGB, or as RGBA if it has transparency or `with_alpha` is set."""
    intensities = convert_to_rgb(source.display_pixels)
    rgb = (intensities if intensities.dtype == np.uint8 else intensities >> 8).astype(np.uint8, "C")
    if source.image.opacity is not None:
        return np.dstack([rgb, source.image.opacity])
    valid = source.image.valid
    if valid is None and with_alpha:
        valid = np.ones(rgb.shape[:2], bool)
    return rgb if valid is None else np.dstack([rgb, valid * np.uint8(255)])


def compute_thumbnail_size(shape: tuple[int, ...], longest_side: int) -> tuple[int, int]:
    """Return the (width, height) of an image of `shape` that is resized to `longest_side`."""
    height, width = shape[:2]
    scale = longest_side / max(height, width)
    return max(round(width * scale), 1), max(round(height * scale), 1)


def create_color_renderer(result: Result) -> RenderWindow:
    """Render each segment, and the background, in its mean color."""
    render_palette = _create_palette_renderer(result, result.segment_table.colors)

    def render_with_opacity(window: Window) -> np.ndarray:
        canvas = render_palette(window)
        display = result.read_display(window)
        if display.image.opacity is None:
            return canvas
        canvas[..., 3] = display.image.opacity * (canvas[..., 3] > 0)
        valid = display.image.valid
        if valid is not None:  # nearly transparent pixels are in no segment, and keep their input values
            canvas[~valid] = render_input(display)[~valid]
        return canvas

    return render_with_opacity if result.has_opacity else render_palette


def create_false_color_renderer(result: Result) -> RenderWindow:
    """Color the segments greedily, largest first: each takes the color that the fewest of its neighbors have."""
    label_count = result.segment_count + 1
    color_count = len(_FALSE_COLORS)
    larger_neighbors: list[list[int]] = [[] for _ in range(label_count)]
    for larger, smaller in result.find_adjacent_pairs().tolist():
        if larger > 0:  # label 0 has its own color
            larger_neighbors[smaller].append(larger)
    label_to_color = [0] * label_count
    for label in range(1, label_count):
        neighbor_colors = [label_to_color[neighbor] for neighbor in larger_neighbors[label]]
        # Rotate the order of the candidates with the label, so that all colors are used.
        candidates = [(label - 1 + offset) % color_count for offset in range(color_count)]
        label_to_color[label] = min(candidates, key=neighbor_colors.count)
    segment_colors = [_FALSE_COLORS[index] for index in label_to_color[1:]]
    return _create_palette_renderer(result, [_FALSE_COLOR_BACKGROUND, *segment_colors])


def _create_palette_renderer(result: Result, colors: list[str]) -> RenderWindow:
    """`colors` has a #rrggbb string for each label. Label 0 is transparent unless the result has a background."""
    rgba_hex = "".join(color.removeprefix("#") + "ff" for color in colors)
    palette = np.frombuffer(bytearray.fromhex(rgba_hex), np.uint8).reshape(-1, 4)
    has_background = result.segment_table.has_background
    palette[0] *= has_background
    if has_background:  # removed segments are painted as background
        is_covered = result.details["masked_pixels"] == 0
    else:
        is_covered = result.segment_table.sums.areas.sum() == math.prod(result.shape)
    is_opaque = is_covered and not result.has_opacity

    def render_window(window: Window) -> np.ndarray:
        canvas = np.empty((*window.shape, 3 if is_opaque else 4), np.uint8)
        _kernels.apply_palette(np.ascontiguousarray(result.labels[window.slices]), palette, canvas)
        if has_background and not is_opaque and (valid := result.read_image(window).valid) is not None:
            canvas *= valid[..., None]  # masked pixels have the background's label
        return canvas

    return render_window


def create_overlay_renderer(result: Result) -> RenderWindow:
    """Render the boundaries over the input, thick enough to be visible when the whole image fits on a screen.

    If the result has a background, the objects are also tinted, which shows on which side of a boundary they are.
    """
    is_tiled = "tile_count" in result.details
    thickness = _TILED_BOUNDARY_THICKNESS if is_tiled else math.ceil(max(result.shape) / _SCREEN_SIDE)
    with_alpha = result.has_opacity or result.details["masked_pixels"] > 0
    style = estimate_overlay_style(result.get_overview())

    def render_window(window: Window) -> np.ndarray:
        padded_window = window.expand(thickness).intersect(Window.from_shape(result.shape))
        core = window.get_relative_slices(padded_window)
        labels = result.labels[padded_window.slices]
        display = result.read_display(window)
        is_boundary = find_boundaries(labels, thickness)[core]
        if display.image.valid is not None:
            is_boundary &= display.image.valid
        canvas = render_input(display, with_alpha)
        style.brighten_inplace(canvas)
        is_object = labels[core] > 0 if result.segment_table.has_background else None
        style.draw_inplace(canvas, is_boundary, is_object)
        return canvas

    return render_window


def estimate_overlay_style(source: PreprocessedImage | InMemoryResult) -> OverlayStyle:
    """Choose the style from a regular sample of the visible pixels of the whole input."""
    row_stride, column_stride = (side // _STYLE_SAMPLES_PER_SIDE + 1 for side in source.display_pixels.shape[:2])
    slices = np.s_[::row_stride, ::column_stride]
    sample = render_input(DisplayWindow(source.image.crop(slices), source.display_pixels[slices]), with_alpha=True)
    return choose_overlay_style(sample[sample[..., 3] > 0, :3])
