"""A captioned contact sheet of several segmentations of one image."""

import textwrap
import time
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from segtool.api import segment_loaded_image
from segtool.errors import ImageError, to_command_line
from segtool.image.picture import Picture
from segtool.methods.registry import load_method
from segtool.options import Options
from segtool.outputs.images import compute_thumbnail_size, render_input
from segtool.outputs.registry import IMAGE_RENDERERS

_NEAREST_NEIGHBOR_SCALE = 2  # an image that is upsampled by more than this shows its pixels as squares
_REDUCING_GAP = 3  # Pillow's two-step downsampling, which at this value is indistinguishable from one step
_MAX_COLUMN_COUNT = 5
_PREFERRED_COLUMN_COUNT = 3.1  # three; the fraction makes four preferable to two

# Lengths are in pixels.
_PANEL_SIDE = 480
_MIN_COLUMN_WIDTH = 300  # fits a caption
_GAP = 18
_CAPTION_GAP = 8
_FONT_SIZE = 17
_LINE_HEIGHT = 22
_CHARACTER_WIDTH = 8.2  # slightly above the font's mean

_BACKGROUND_COLOR = "#ffffff"
_EMPTY_PANEL_COLOR = "#eceef1"
_TITLE_COLOR = "#1a1d21"
_SUBTITLE_COLOR = "#5c6570"


class Panel(NamedTuple):
    image: Image.Image | None  # None if the method failed
    title: str
    subtitle: str


def compare_methods(
    image: Picture,
    name: str,
    configurations: list[tuple[Options, list[str]]],
    output_name: str,
    common_arguments: list[str],
    grid_columns: int | None = None,
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return a uint8 RGB sheet of the input and a panel for each configuration, and the notices about the input.

    A configuration is a method's options and their command-line arguments, which the caption shows before
    `common_arguments`. If it fails, its caption shows the error; if all fail, ImageError is raised.
    With `grid_columns`, each row has that many results, and the input has a column of its own.
    """
    height, width = image.pixels.shape[:2]
    panel_size = compute_thumbnail_size((height, width), _PANEL_SIDE)
    is_small = _NEAREST_NEIGHBOR_SCALE * max(height, width) < _PANEL_SIDE
    resampling = Image.Resampling.NEAREST if is_small else Image.Resampling.LANCZOS

    def create_thumbnail(pixels: np.ndarray) -> Image.Image:
        return Image.fromarray(pixels).resize(panel_size, resampling, reducing_gap=_REDUCING_GAP)

    panels = []
    input_thumbnail = None
    for options, arguments in configurations:
        command = " ".join(["segtool", options.method, *arguments, *common_arguments])
        load_method(options)  # excludes the import from the measured time
        start_time = time.perf_counter()
        try:
            result = segment_loaded_image(image, options)
        except ImageError as error:
            panels.append(Panel(None, command, to_command_line(error)))
            continue
        seconds = time.perf_counter() - start_time
        noun = "segment" if result.segment_count == 1 else "segments"
        scene = f"scene {result.parameters['scene']}, " if result.parameters.get("scene") else ""
        subtitle = f"{result.segment_count:,} {noun}, {scene}{seconds:.2f} s"
        panels.append(Panel(create_thumbnail(IMAGE_RENDERERS[output_name](result)), command, subtitle))
        if input_thumbnail is None:
            input_thumbnail = create_thumbnail(render_input(result))
            notices = result.image.notices
    if input_thumbnail is None:
        raise ImageError(panels[0].subtitle)
    input_panel = Panel(input_thumbnail, name, f"input, {width} x {height}")
    return _draw_sheet([input_panel, *panels], panel_size, grid_columns), notices


def _draw_sheet(panels: list[Panel], panel_size: tuple[int, int], grid_columns: int | None) -> np.ndarray:
    width, height = panel_size
    positions = _assign_positions(len(panels), grid_columns)
    row_count, column_count = (np.max(positions, axis=0) + 1).tolist()
    column_width = max(width, _MIN_COLUMN_WIDTH)
    captions = [_wrap_caption(panel, column_width) for panel in panels]
    caption_height = _LINE_HEIGHT * max(map(len, captions))
    column_stride = column_width + _GAP
    row_stride = height + _CAPTION_GAP + caption_height + _GAP
    sheet = Image.new("RGB", (column_count * column_stride + _GAP, row_count * row_stride + _GAP), _BACKGROUND_COLOR)
    draw = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(_FONT_SIZE)
    for panel, caption, (row, column) in zip(panels, captions, positions, strict=True):
        left = _GAP + column * column_stride
        top = _GAP + row * row_stride
        draw.rectangle((left, top, left + width - 1, top + height - 1), _EMPTY_PANEL_COLOR)
        if panel.image:
            sheet.paste(panel.image, (left, top), mask=panel.image if panel.image.mode == "RGBA" else None)
        for index, (line, color) in enumerate(caption):
            draw.text((left, top + height + _CAPTION_GAP + index * _LINE_HEIGHT), line, color, font)
    return np.asarray(sheet)


def _assign_positions(panel_count: int, grid_columns: int | None) -> list[tuple[int, int]]:
    """Return the (row, column) of each panel. The first panel is the input."""
    if grid_columns is None:
        column_count = _choose_column_count(panel_count)
        return [divmod(index, column_count) for index in range(panel_count)]
    return [(0, 0), *((index // grid_columns, 1 + index % grid_columns) for index in range(panel_count - 1))]


def _choose_column_count(panel_count: int) -> int:
    def compute_penalty(column_count: int) -> float:
        unused_position_count = -panel_count % column_count
        return unused_position_count + abs(column_count - _PREFERRED_COLUMN_COUNT)

    return min(range(min(panel_count, 2), _MAX_COLUMN_COUNT + 1), key=compute_penalty)


def _wrap_caption(panel: Panel, column_width: int) -> list[tuple[str, str]]:
    """Return each line of the caption with its color."""
    line_length = int(column_width / _CHARACTER_WIDTH)
    return [
        (line, color)
        for text, color in ((panel.title, _TITLE_COLOR), (panel.subtitle, _SUBTITLE_COLOR))
        for line in textwrap.wrap(text, line_length, break_on_hyphens=False)
    ]
