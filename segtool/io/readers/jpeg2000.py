"""Reader for JPEG 2000, which GDAL decodes at full bit depth and with its georeference."""

from typing import BinaryIO

from segtool.io.readers.frame import Frame, ReadOptions, check_frame
from segtool.io.readers.gdal import open_raster
from segtool.io.readers.gdal_sandbox import RasterSource


def open_frame(file: BinaryIO, options: ReadOptions) -> Frame:
    check_frame(options.frame, frame_count=1)
    return open_raster(RasterSource(file, "JP2OpenJPEG"), options)
