"""Reader for .npy files. Pickled objects are never loaded."""

import io
import math
import os
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from segtool.errors import ImageError
from segtool.io.readers.arrays import open_lazy_array
from segtool.io.readers.frame import Frame, ReadOptions
from segtool.io.readers.sidecars import get_file_path


def open_frame(file: BinaryIO, options: ReadOptions) -> Frame:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran_order, dtype = read_header(file)
    data_offset = file.tell()
    data_end = data_offset + math.prod(shape) * dtype.itemsize

    def load_array() -> np.ndarray:
        if file.seek(0, os.SEEK_END) < data_end:
            raise ImageError("the file is truncated")
        file.seek(0)
        path = get_file_path(file)
        if path and opened.header.frame_count > 1:  # A memory map reads only the requested frame.
            return np.load(path, mmap_mode="c", allow_pickle=False)
        if isinstance(file, io.BytesIO) and opened.header.frame_count > 1:  # So does a view of the buffer.
            return np.ndarray(shape, dtype, file.getvalue(), data_offset, order="F" if is_fortran_order else "C")
        return np.load(file, allow_pickle=False)

    opened = open_lazy_array(shape, dtype, load_array, options)
    return opened
