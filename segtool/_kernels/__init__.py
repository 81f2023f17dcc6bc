"""Compiled loops, in Cython's pure-Python mode.

setup.py compiles this package into one extension module per instruction set. Importing the package loads the fastest
build that the CPU supports, or the one named by SEGTOOL_BUILD, and re-exports its functions and classes.

Array arguments are C-contiguous unless stated otherwise. In shapes, H and W are the image height and width, and C is
the channel count. Label images are int32 (H, W), with labels from 0 and -1 for masked pixels. Kernels do not check
shapes or bounds, except in the `checked` build.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from numpy._core._multiarray_umath import __cpu_features__

from .constants import *

_BUILD_TO_CPU_FEATURE = {"avx512": "AVX512_SKX", "avx2": "AVX2", "baseline": None}


def list_supported_builds() -> list[str]:
    """Return the installed builds that this CPU supports, fastest first."""
    return [
        build
        for build, feature in _BUILD_TO_CPU_FEATURE.items()
        if (feature is None or __cpu_features__.get(feature)) and find_spec(f"{__name__}._{build}")
    ]


BUILD = os.environ.get("SEGTOOL_BUILD") or next(iter(list_supported_builds()), "baseline")
_compiled = import_module(f"{__name__}._{BUILD}")

if TYPE_CHECKING:  # mypy checks calls against the sources, with the types in c_types.pyi
    from .boundary_refinement import *
    from .color import *
    from .feature_maps import *
    from .features import *
    from .filters import *
    from .hash_table import *
    from .labels import *
    from .mean_shift import *
    from .point_search import *
    from .region_graph import *
    from .resampling import *
    from .shapes import *
    from .shift_field import *
    from .shortest_paths import *
    from .sparse_graph import *
    from .superpixels import *
    from .tree_ensemble import *
    from .union_find import *
    from .watershed import *
else:
    globals().update({name: value for name, value in vars(_compiled).items() if not name.startswith("_")})
