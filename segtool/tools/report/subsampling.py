"""Reading an image file at a reduced resolution. A large TIFF is read by windows, and is never in memory whole."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from segtool.image.picture import Picture
from segtool.image.window import Window
from segtool.io.readers.alpha import apply_alpha
from segtool.io.readers.dispatch import read_header, read_image, read_raw_values, read_windows
from segtool.io.readers.frame import DecodedImage, DecodedWindow, ReadOptions
from segtool.io.temporary_directory import TemporaryDirectory

MAX_WHOLE_VALUE_COUNT = 1 << 26  # a larger file is read by windows, if its format allows that


def read_subsampled(file: BinaryIO, options: ReadOptions, min_side: int) -> Picture:
    """Read every nth row and column, with the largest n that leaves the longer side at least `min_side` pixels."""
    header = read_header(file, options.frame, options.axes)
    stride = max(max(header.height, header.width) // min_side, 1)
    if header.supports_windows and math.prod(header[:3]) > MAX_WHOLE_VALUE_COUNT:
        with TemporaryDirectory() as directory:
            windows = read_windows(file, options, str(directory.path))
            return apply_alpha(_subsample_windows(windows, header[:2], stride), options.alpha)
    if options.convert_colors:
        image = read_image(file, options.frame, axes=options.axes, alpha=options.alpha)
    else:
        image = read_raw_values(file)
    window = Window.from_shape(image.pixels.shape)
    return _subsample_windows([(window, DecodedImage(image))], window.shape, stride).image


def _subsample_windows(windows: Iterable[DecodedWindow], shape: tuple[int, int], stride: int) -> DecodedImage:
    subsampled_shape = tuple(math.ceil(side / stride) for side in shape)
    arrays: dict[str, np.ndarray] = {}
    for window, (image, alpha) in windows:
        source = np.s_[-window.top % stride :: stride, -window.left % stride :: stride]
        top, left, bottom, right = (math.ceil(coordinate / stride) for coordinate in window)
        valid = np.broadcast_to(True, window.shape) if image.valid is None else image.valid
        layers = {"pixels": image.pixels, "valid": valid, "opacity": image.opacity, "alpha": alpha}
        for name, values in layers.items():
            if values is None:
                continue
            if name not in arrays:
                arrays[name] = np.zeros(subsampled_shape + values.shape[2:], values.dtype)
            arrays[name][top:bottom, left:right] = values[source]
    subsampled = replace(image, pixels=arrays["pixels"], valid=None, opacity=None).restrict_valid(arrays["valid"])
    return DecodedImage(replace(subsampled, opacity=arrays.get("opacity")), arrays.get("alpha"))
