"""The leading eigenvectors as a grid of captioned panels. Negative values are blue, and positive values red."""

import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from segtool.outputs.images import compute_thumbnail_size
from segtool.results.result import InMemoryResult

# Lengths are in pixels.
_PANEL_SIDE = 480  # the longer side
_MAX_SAMPLED_SIDE = 2 * _PANEL_SIDE
_MIN_COLUMN_WIDTH = 280  # fits a caption
_MAX_COLUMN_COUNT = 3
_GAP = 6
_CAPTION_HEIGHT = 28
_FONT_SIZE = 17
_CAPTION_BACKGROUND_COLOR = "#ffffff"
_TEXT_COLOR = "#1a1d21"
_DIVERGING_COLORMAP = np.array([(30, 80, 180), (245, 245, 240), (190, 30, 40)])  # RGB at -1, 0 and 1


def render_eigenvectors(result: InMemoryResult) -> np.ndarray:
    """Return the grid as uint8 RGBA."""
    eigenvectors = result.node_eigenvectors
    assert eigenvectors is not None
    shape = eigenvectors.pixel_to_node.shape
    panel_size = compute_thumbnail_size(shape, _PANEL_SIDE)
    images = eigenvectors.to_images(stride=max(shape) // _MAX_SAMPLED_SIDE + 1)
    panels = [_apply_colormap(image).resize(panel_size, Image.Resampling.BOX) for image in images]
    if not panels:
        panels = [Image.new("RGBA", panel_size)]
    return _draw_grid(panels, build_captions(result))


def build_captions(result: InMemoryResult) -> list[str]:
    eigenvectors = result.node_eigenvectors
    assert eigenvectors is not None
    numbered_values = enumerate(eigenvectors.values, eigenvectors.first_number)
    captions = [f"vector {number}, eigenvalue {value:.3g}" for number, value in numbered_values]
    return captions or ["no eigenvectors were computed"]


def _draw_grid(panels: list[Image.Image], captions: list[str]) -> np.ndarray:
    column_width = max(panels[0].width, _MIN_COLUMN_WIDTH)
    panel_height = panels[0].height
    column_count = min(len(panels), _MAX_COLUMN_COUNT)
    row_count = math.ceil(len(panels) / column_count)
    column_stride = column_width + _GAP
    row_stride = panel_height + _CAPTION_HEIGHT + _GAP
    grid = Image.new("RGBA", (column_count * column_stride - _GAP, row_count * row_stride - _GAP))
    draw = ImageDraw.Draw(grid)
    font = ImageFont.load_default(_FONT_SIZE)
    for index, (panel, caption) in enumerate(zip(panels, captions, strict=True)):
        row, column = divmod(index, column_count)
        left = column * column_stride
        top = row * row_stride
        bottom = top + panel_height
        grid.paste(panel, (left, top))
        draw.rectangle((left, bottom, left + column_width - 1, bottom + _CAPTION_HEIGHT - 1), _CAPTION_BACKGROUND_COLOR)
        draw.text((left + _GAP, bottom + _CAPTION_HEIGHT // 2), caption, _TEXT_COLOR, font, anchor="lm")
    return np.asarray(grid)


def _apply_colormap(values: np.ndarray) -> Image.Image:
    """Convert a (height, width) float array to RGBA. NaN becomes transparent."""
    is_finite = np.isfinite(values)
    max_magnitude = np.nanmax(abs(values), initial=0) or 1
    normalized = np.where(is_finite, values, 0) / max_magnitude
    # The square root keeps small values visible: the eigenvector of a small object is near 0 everywhere else.
    compressed = np.sign(normalized) * np.sqrt(abs(normalized))
    rgb = [np.interp(compressed, (-1, 0, 1), channel) for channel in _DIVERGING_COLORMAP.T]
    return Image.fromarray(np.dstack([*rgb, 255 * is_finite]).astype(np.uint8))
