"""The segments as an SVG: a filled path for each, over a layer that hides the anti-aliasing seams between them."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from PIL import ImageColor

from segtool.outputs.images import render_input
from segtool.results.result import InMemoryResult
from segtool.results.segment_table import Segment
from segtool.vectorize.bezier import Curves, fit_curves
from segtool.vectorize.smoothing import PaletteImage
from segtool.vectorize.thin_lines import connect_thin_lines
from segtool.vectorize.tracing import Arcs, split_into_arcs, trace_contours

_UNITS_PER_PIXEL = 10  # coordinates are rounded to these units, so that relative commands sum exactly
_SEAM_WIDTH = 1.5  # in pixels; covers any pixel that a boundary crosses


class _ArcPathData:
    """The SVG path data of each arc, in both directions."""

    def __init__(self, curves: Curves) -> None:
        control_points = np.rint(curves.control_points * _UNITS_PER_PIXEL).astype(np.int64)
        first_points = control_points[curves.offsets[:-1], 0]
        last_points = control_points[curves.offsets[1:] - 1, -1]
        self._offsets = curves.offsets.tolist()
        # Both lists are indexed by `is_reversed`.
        self._move_commands = [_format_commands("M", points).tolist() for points in (first_points, last_points)]
        self._draw_commands = [
            _format_curves(points, curves.is_straight) for points in (control_points, control_points[:, ::-1])
        ]

    def get_move_command(self, arc: int, is_reversed: bool = False) -> str:
        return self._move_commands[is_reversed][arc]

    def get_draw_commands(self, arc: int, is_reversed: bool = False) -> str:
        commands = self._draw_commands[is_reversed][self._offsets[arc] : self._offsets[arc + 1]]
        return "".join(reversed(commands) if is_reversed else commands)


def encode_svg(result: InMemoryResult, suffix: str, tolerance: float) -> bytes:
    height, width = result.labels.shape
    regions, labels = _list_regions(result)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        *(_format_elements(regions, labels, render_input(result), tolerance) if regions else ()),
        "</svg>\n",
    ]
    return "\n".join(lines).encode()


def _list_regions(result: InMemoryResult) -> tuple[list[Segment], np.ndarray]:
    """Return the regions in painting order, and labels that number them from 1. Masked pixels are 0."""
    if result.background is None:
        return result.segments, result.labels
    labels = result.labels + 1
    if result.raster.valid is not None:
        labels = labels * result.raster.valid
    return [result.background, *result.segments], labels


def _format_elements(regions: list[Segment], labels: np.ndarray, pixels: np.ndarray, tolerance: float) -> Iterator[str]:
    """Yield the seam layer, and then a filled path for each region."""
    palette = np.array([(0, 0, 0), *(ImageColor.getrgb(region.color) for region in regions)])
    image = PaletteImage(pixels, labels, palette)
    if tolerance:
        image = connect_thin_lines(image)
    contours, is_junction = trace_contours(image.pixel_to_color, len(regions))
    arcs = split_into_arcs(contours.rings, is_junction)
    path_data = _ArcPathData(fit_curves(arcs.polylines, arcs.is_loop, image, tolerance))

    use_counts = np.diff(arcs.use_offsets[contours.ring_offsets])
    yield f'<g id="seams" fill="none" stroke-width="{_SEAM_WIDTH}" stroke-linejoin="round">'
    yield from _format_seams(regions, image.pixel_to_color, arcs, use_counts, path_data)
    yield "</g>"

    uses = list(zip(arcs.use_to_arc.tolist(), arcs.is_reversed.tolist(), strict=True))
    rings = []
    for start, stop in pairwise(arcs.use_offsets.tolist()):
        draw_commands = "".join(path_data.get_draw_commands(*use) for use in uses[start:stop])
        rings.append(path_data.get_move_command(*uses[start]) + draw_commands + "z")
    for region, (start, stop) in zip(regions, pairwise(contours.ring_offsets.tolist()), strict=True):
        element_id = f"segment-{region.label}" if region.label else "ground"
        yield f'<path id="{element_id}" fill="{region.color}" d="{"".join(rings[start:stop])}"/>'


def _format_seams(
    regions: list[Segment], labels: np.ndarray, arcs: Arcs, use_counts: np.ndarray, path_data: _ArcPathData
) -> Iterator[str]:
    """Stroke each arc between two regions in the color of the region that is painted first.

    Anti-aliasing would otherwise leave the pixels on that arc partly transparent. `use_counts` has the number of arcs
    in each region's contours.
    """
    _, arc_to_first_use, side_counts = np.unique(arcs.use_to_arc, return_index=True, return_counts=True)
    arc_to_lower_region = np.arange(len(regions)).repeat(use_counts)[arc_to_first_use]
    is_seam = side_counts == 2
    if labels.all():  # without masked pixels, one rectangle covers all seams of the lowest region
        yield f'<rect width="{labels.shape[1]}" height="{labels.shape[0]}" fill="{regions[0].color}"/>'
        is_seam &= arc_to_lower_region > 0
    strokes_by_color: dict[str, list[str]] = {}
    for arc, region in zip(np.flatnonzero(is_seam).tolist(), arc_to_lower_region[is_seam].tolist(), strict=True):
        stroke = path_data.get_move_command(arc) + path_data.get_draw_commands(arc)
        strokes_by_color.setdefault(regions[region].color, []).append(stroke)
    for color, strokes in strokes_by_color.items():
        yield f'<path stroke="{color}" d="{"".join(strokes)}"/>'


def _format_curves(control_points: np.ndarray, is_straight: np.ndarray) -> list[str]:
    """Return a relative line or cubic Bézier command for each row of the (n, 4, 2) integer `control_points`."""
    displacements = (control_points[:, 1:] - control_points[:, :1]).reshape(len(control_points), -1)
    commands = np.empty(len(displacements), object)
    commands[is_straight] = _format_commands("l", displacements[is_straight, -2:])
    commands[~is_straight] = _format_commands("c", displacements[~is_straight])
    return commands.tolist()


def _format_commands(letter: str, coordinates: np.ndarray) -> np.ndarray:
    """Return an (n,) object array of `letter` followed by each row of the (n, k) integer `coordinates`.

    Few values are unique, so each is formatted once.
    """
    unique_values, indices = np.unique(coordinates, return_inverse=True)
    indices = indices.reshape(coordinates.shape)
    numbers = [repr(value / _UNITS_PER_PIXEL).removesuffix(".0") for value in unique_values.tolist()]
    with_letter = np.array([letter + number for number in numbers], object)
    with_separator = np.array([number if number[0] == "-" else " " + number for number in numbers], object)
    return with_letter[indices[:, 0]] + with_separator[indices[:, 1:]].sum(1)
