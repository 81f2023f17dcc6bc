"""The function that implements each method. Its module is imported on first use, to keep start-up fast."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from segtool.image.raster import Raster
from segtool.options import DbscanOptions, FelzenszwalbOptions, KMeansOptions, MeanShiftOptions, NcutOptions, Options
from segtool.results.result import Partition

if TYPE_CHECKING:
    from segtool.scenes.scene import Scene


def load_method(
    options: Options, *, include_modes: bool = True, scene: "Scene | None" = None
) -> Callable[[Raster, Any], Partition]:
    """Import the method that `options` belong to. The keyword arguments are those of `segment_mean_shift`."""
    match options:
        case MeanShiftOptions():
            from segtool.methods import meanshift

            return partial(meanshift.segment_mean_shift, include_modes=include_modes, scene=scene)
        case NcutOptions():
            from segtool.methods import ncut

            return ncut.segment_ncut
        case KMeansOptions():
            from segtool.methods import kmeans

            return kmeans.segment_kmeans
        case DbscanOptions():
            from segtool.methods import dbscan

            return dbscan.segment_dbscan
        case FelzenszwalbOptions():
            from segtool.methods import felzenszwalb

            return felzenszwalb.segment_felzenszwalb
    raise TypeError(f"no method is registered for {type(options).__name__}")
