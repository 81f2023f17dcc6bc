"""Reader for color PFM, which Pillow does not support."""

import re
from typing import BinaryIO

import numpy as np

from segtool.errors import ImageError
from segtool.io.readers.formats import create_corrupt_error
from segtool.io.readers.frame import (
    DecodedImage,
    Frame,
    Header,
    ReadOptions,
    assemble_image,
    check_frame,
    get_rgb_bands,
)

_HEADER_PATTERN = re.compile(rb"PF\s+(?P<width>\d+)\s+(?P<height>\d+)\s+(?P<minus>-?)[\d.eE+-]+ *\r?\n")
_MAX_HEADER_SIZE = 128  # bytes


def open_frame(file: BinaryIO, options: ReadOptions) -> Frame:
    match = _HEADER_PATTERN.match(file.read(_MAX_HEADER_SIZE))
    if match is None:
        raise create_corrupt_error("invalid PFM header")
    check_frame(options.frame, frame_count=1)
    header = Header(int(match["height"]), int(match["width"]), band_count=3)
    dtype = np.dtype("<f4" if match["minus"] else ">f4")  # A negative scale factor means little-endian.

    def decode_frame() -> DecodedImage:
        file.seek(match.end())
        byte_count = header.height * header.width * header.band_count * dtype.itemsize
        content = file.read(byte_count)
        if len(content) < byte_count:
            raise ImageError("the file is truncated")
        bottom_up_pixels = np.frombuffer(content, dtype).reshape(header.height, header.width, header.band_count)
        return assemble_image(bottom_up_pixels[::-1], rgb_bands=get_rgb_bands(bottom_up_pixels))

    return Frame(header, decode_frame)
