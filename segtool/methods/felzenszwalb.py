"""Felzenszwalb and Huttenlocher's graph-based segmentation (2004), on the 8-connected pixel graph.

Edges are visited in ascending order of weight. An edge merges its two components if, for both, its weight is below
the largest weight in the component's spanning tree plus scale / area.
"""

import numpy as np

from segtool import _kernels
from segtool.image.filters import gaussian_blur
from segtool.image.labels import LabelMap, argsort_nonnegative
from segtool.image.raster import Raster, get_color_unit
from segtool.methods import resolve_min_size
from segtool.options import FelzenszwalbOptions, round_significant
from segtool.parallel import map_row_chunks, map_threads, time_stage
from segtool.results.result import Partition

_DEFAULT_SCALE = 200.0  # in Lab at the reference size; the best of a coarse search on BSDS train
_NEIGHBOR_OFFSETS = ((0, 1), (1, -1), (1, 0), (1, 1))  # (row, column), in the order that the kernel expects
_CHUNK_PIXEL_COUNT = 1 << 16


def segment_felzenszwalb(raster: Raster, options: FelzenszwalbOptions) -> Partition:
    min_size = resolve_min_size(raster, options)
    scale = options.scale or round_significant(
        _DEFAULT_SCALE * get_color_unit(options.color_space, raster.channel_count) * raster.scale
    )
    with time_stage("graph"):
        weights = _compute_edge_weights(raster, options).ravel()
        order = argsort_nonnegative(weights)[: np.count_nonzero(weights < np.inf)]
    with time_stage("merge"):
        labels = _kernels.segment_felzenszwalb_inplace(weights, order, raster.shape[1], scale, min_size)
        labels = labels.reshape(raster.shape)
    segments = LabelMap(labels, int(labels.max()) + 1)
    if raster.valid is not None:
        is_valid = np.bincount(labels[raster.valid], minlength=segments.count) > 0
        segments = segments.select_labels(is_valid)
    return Partition(*segments, resolved_options={"min_size": min_size, "scale": scale})


def _compute_edge_weights(raster: Raster, options: FelzenszwalbOptions) -> np.ndarray:
    """Return the float32 (H, W, 4) color distances to `_NEIGHBOR_OFFSETS`, infinite where there is no edge."""
    channels = raster.compute_color_features(options.color_space)
    if options.sigma:
        channels = np.array(
            map_threads(lambda channel: gaussian_blur(channel, options.sigma, raster.valid), list(channels))
        )
    if raster.valid is not None:
        channels[0, ~raster.valid] = np.nan
    channels = np.pad(channels, ((0, 0), (0, 1), (1, 1)), constant_values=np.nan)
    width = raster.shape[1]
    weights = np.empty((*raster.shape, len(_NEIGHBOR_OFFSETS)), np.float32)

    def fill_rows(top: int, bottom: int) -> None:
        for direction, (row_offset, column_offset) in enumerate(_NEIGHBOR_OFFSETS):
            rows = slice(top + row_offset, bottom + row_offset)
            left = 1 + column_offset  # 1 is the padding
            difference = channels[:, rows, left : left + width] - channels[:, top:bottom, 1:-1]
            weights[top:bottom, :, direction] = np.fmin(
                np.sqrt(np.einsum("bij,bij->ij", difference, difference)), np.inf
            )

    map_row_chunks(fill_rows, raster.shape, _CHUNK_PIXEL_COUNT)
    return weights
