"""Image segmentation by mean shift and normalized cuts.

Start with `mean_shift`, `normalized_cut` or `segment`, each of which returns a `Segmentation`.
Their options are those of `segtool METHOD --help`, with _ for -.
"""

from typing import TYPE_CHECKING, Any

from segtool.errors import ImageError, SegtoolError, UsageError
from segtool.version import __version__ as __version__

if TYPE_CHECKING:
    from segtool.api import mean_shift, measure, normalized_cut, segment
    from segtool.cluster.mean_shift import Modes, find_modes
    from segtool.hierarchy.tree import Hierarchy
    from segtool.image.picture import Picture
    from segtool.io.readers.dispatch import read_image
    from segtool.results.segment_table import Segment
    from segtool.results.segmentation import Segmentation
    from segtool.scenes.scene import Scene
    from segtool.training.fit import fit

__all__ = [
    "Hierarchy",
    "ImageError",
    "Modes",
    "Picture",
    "Scene",
    "Segment",
    "Segmentation",
    "SegtoolError",
    "UsageError",
    "find_modes",
    "fit",
    "mean_shift",
    "measure",
    "normalized_cut",
    "read_image",
    "segment",
]


def __getattr__(name: str) -> Any:
    """Import each name on first use, so that `segtool --help` loads no NumPy."""
    match name:
        case "mean_shift" | "measure" | "normalized_cut" | "segment":
            from segtool import api

            return getattr(api, name)
        case "Segmentation":
            from segtool.results import segmentation

            return segmentation.Segmentation
        case "Segment":
            from segtool.results import segment_table

            return segment_table.Segment
        case "Picture":
            from segtool.image import picture

            return picture.Picture
        case "read_image":
            from segtool.io.readers import dispatch

            return dispatch.read_image
        case "Modes" | "find_modes":
            from segtool.cluster import mean_shift

            return getattr(mean_shift, name)
        case "Hierarchy":
            from segtool.hierarchy import tree

            return tree.Hierarchy
        case "Scene":
            from segtool.scenes import scene

            return scene.Scene
        case "fit":
            from segtool.training import fit

            return fit.fit
    raise AttributeError(f"module 'segtool' has no attribute {name!r}")


def __dir__() -> list[str]:
    """List the public names for completion and help(), whether or not they have been imported yet."""
    special_names = [name for name in globals() if name.startswith("__") and name not in ("__dir__", "__getattr__")]
    return [*__all__, *special_names]
