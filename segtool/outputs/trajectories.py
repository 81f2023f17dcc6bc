"""A plot of mean shift on points: the points, their density, the modes and sample trajectories."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from segtool.cluster.color_projection import ColorProjection, compute_principal_axes
from segtool.cluster.mean_shift import KERNEL_TRUNCATE, Modes, find_modes, sample_indices, trace_trajectories
from segtool.parallel import get_thread_count
from segtool.results.result import InMemoryResult

_FIGURE_INCHES = (8, 6)
_DOTS_PER_INCH = 120
_DRAWN_POINT_COUNT = 5000
_TRAJECTORY_COUNT = 40
_DRAWN_MODE_COUNT = 200
_NUMBERED_MODE_COUNT = 20
_COLOR_SAMPLE_SIZE = 20_000
_GRID_SIZES = {1: 2048, 2: 256}  # by dimension count
_CONTOUR_LEVELS = (0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)  # fractions of the maximum density
_CLUSTER_COLORS = colormaps["tab10"](np.arange(10))
_DENSITY_COLOR = "#5c6570"
_TRAJECTORY_STYLE = {"color": "#1a1d21", "linewidth": 0.7, "marker": ".", "markersize": 2.5}
_MODE_STYLE = {"marker": "*", "s": 220, "color": "#ffd92f", "edgecolors": "black", "zorder": 4}
_LABEL_BOX = {"boxstyle": "round,pad=0.15", "facecolor": "white", "linewidth": 0}
_COLOR_AXIS_NAMES = {"lab": ("L*", "a*", "b*"), "luv": ("L*", "u*", "v*"), "rgb": ("red", "green", "blue")}


class _Plot(NamedTuple):
    """What is drawn, in one or two dimensions."""

    points: np.ndarray
    modes: np.ndarray
    trajectories: list[np.ndarray]
    axis_names: Sequence[str]


def render_point_trajectories(
    points: np.ndarray,
    result: Modes,
    kernel: str,
    axis_names: Sequence[str],
    point_colors: np.ndarray | None = None,
) -> np.ndarray:
    """Return the plot as uint8 RGB. The (N, D) `points` are colored by their mode, or by (N, 3) `point_colors`."""
    starts = sample_indices(len(points), _TRAJECTORY_COUNT)
    trajectories = trace_trajectories(points, starts, result.bandwidth, kernel, exact=False)
    plot = _project(_Plot(points, result.modes[:_DRAWN_MODE_COUNT], trajectories, axis_names))
    drawn = sample_indices(len(points), _DRAWN_POINT_COUNT)
    is_cluster_plot = point_colors is None
    colors = (
        _CLUSTER_COLORS[result.labels[drawn] % len(_CLUSTER_COLORS)] if point_colors is None else point_colors[drawn]
    )

    figure = Figure(_FIGURE_INCHES, _DOTS_PER_INCH, layout="constrained")
    axes = figure.add_subplot()
    draw_density = _draw_curve if plot.points.shape[1] == 1 else _draw_contours
    plot = draw_density(axes, plot, *_estimate_density(plot.points, result.bandwidth, kernel))
    marker_area = np.clip(_DRAWN_POINT_COUNT * 3 / len(drawn), 5, 36)
    axes.scatter(*plot.points[drawn].T, s=marker_area, c=colors, linewidths=0, label="points")
    for index, trajectory in enumerate(plot.trajectories):
        axes.plot(*trajectory.T, **_TRAJECTORY_STYLE, label=None if index else "trajectories")
    axes.scatter(*plot.modes.T, **_MODE_STYLE, label="modes")
    if is_cluster_plot:
        for label, mode in enumerate(plot.modes[:_NUMBERED_MODE_COUNT], 1):
            axes.annotate(str(label), mode, (10, 10), textcoords="offset points", bbox=_LABEL_BOX, zorder=5)
    # Column names are the user's text, in which dollar signs must not start a formula.
    axes.set_xlabel(plot.axis_names[0], parse_math=False)
    axes.set_ylabel(plot.axis_names[1], parse_math=False)
    noun = "mode" if len(result.modes) == 1 else "modes"
    axes.set_title(f"{len(result.modes):,} {noun}: {kernel} kernel, bandwidth {result.bandwidth:g}")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()


def render_color_trajectories(result: InMemoryResult) -> np.ndarray:
    """Plot mean shift on a sample of the image's colors, with the run's color space, kernel and color bandwidth."""
    raster = result.raster
    color_space, kernel = result.parameters["color_space"], result.parameters["kernel"]
    projection = ColorProjection(color_space)
    colors = projection.sample_colors(raster, _COLOR_SAMPLE_SIZE).T.astype(float)
    points = raster.order_features(colors, color_space)
    modes = find_modes(points, result.parameters["bandwidth"], kernel, jobs=get_thread_count())
    is_large = modes.support / len(points) >= result.parameters["min_size"] / raster.pixel_count
    modes = replace(modes, modes=modes.modes[: max(is_large.sum(), 1)])  # the others could not be segments
    if points.shape[1] != len(_COLOR_AXIS_NAMES[color_space]):
        axis_names = [f"{color_space} feature {number}" for number in range(1, points.shape[1] + 1)]
        return render_point_trajectories(points, modes, kernel, axis_names)
    point_colors = projection.to_band_values(raster, colors).clip(0, 1)
    return render_point_trajectories(points, modes, kernel, _COLOR_AXIS_NAMES[color_space], point_colors)


def _project(plot: _Plot) -> _Plot:
    """Project a plot of more than two dimensions onto the first two principal components."""
    if plot.points.shape[1] <= 2:
        return plot
    mean = plot.points.mean(0)
    basis = compute_principal_axes((plot.points - mean).T, 2).T
    points, modes, *trajectories = ((each - mean) @ basis for each in (plot.points, plot.modes, *plot.trajectories))
    fractions = points.var(0) / (plot.points.var(0).sum() or 1)
    names = [f"principal component {number} ({part:.0%} of the variance)" for number, part in enumerate(fractions, 1)]
    return _Plot(points, modes, trajectories, names)


def _estimate_density(points: np.ndarray, bandwidth: float, kernel: str) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the grid coordinates along each axis, and the density whose gradient mean shift ascends.

    For the flat kernel, that is the Epanechnikov estimate.
    """
    margin = KERNEL_TRUNCATE[kernel] * bandwidth  # keeps the circular convolution from wrapping
    grid_size = _GRID_SIZES[points.shape[1]]
    bounds = list(zip(points.min(0) - margin, points.max(0) + margin, strict=True))
    histogram, edges = np.histogramdd(points, grid_size, bounds, density=True)
    offsets = np.meshgrid(*(np.fft.fftfreq(grid_size) * (high - low) for low, high in bounds), indexing="ij")
    distances_sq = np.square(offsets).sum(0) / bandwidth**2
    weights = np.exp(-distances_sq / 2) if kernel == "gaussian" else np.maximum(1 - distances_sq, 0)
    density = np.fft.ifftn(np.fft.fftn(histogram) * np.fft.fftn(weights / weights.sum())).real
    return [(axis_edges[:-1] + axis_edges[1:]) / 2 for axis_edges in edges], density


def _draw_curve(axes: Any, plot: _Plot, grid: list[np.ndarray], density: np.ndarray) -> _Plot:
    """Draw a one-dimensional density. Return the plot with the points on the axis, and the rest on the curve."""
    axes.fill_between(grid[0], density, color=_DENSITY_COLOR, alpha=0.15, linewidth=0)
    axes.plot(grid[0], density, color=_DENSITY_COLOR, label="density")
    axes.margins(y=0.1)  # room for the labels of the modes

    def append_density(positions: np.ndarray) -> np.ndarray:
        return np.column_stack([positions, np.interp(positions[:, 0], grid[0], density)])

    points = np.column_stack([plot.points, np.zeros(len(plot.points))])
    trajectories = [np.vstack([(path[0, 0], 0), append_density(path)]) for path in plot.trajectories]
    return _Plot(points, append_density(plot.modes), trajectories, [*plot.axis_names, "density"])


def _draw_contours(axes: Any, plot: _Plot, grid: list[np.ndarray], density: np.ndarray) -> _Plot:
    """Draw a two-dimensional density, and return the plot unchanged."""
    levels = np.multiply(_CONTOUR_LEVELS, density.max())
    axes.contour(*grid, density.T, levels, colors=_DENSITY_COLOR, linewidths=0.6)
    axes.plot([], [], color=_DENSITY_COLOR, linewidth=0.6, label="density")
    axes.set_aspect("equal", adjustable="datalim")
    return plot
