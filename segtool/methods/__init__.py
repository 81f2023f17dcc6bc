"""One module per command, each with a function from a Raster and options to a Partition. Methods perform no I/O."""

from segtool.image.raster import Raster, get_default_min_size
from segtool.options import Options


def resolve_min_size(raster: Raster, options: Options) -> int:
    return options.min_size or get_default_min_size(raster)
