"""Random access to windows of the input. It is copied once to temporary files, so the file's layout does not matter."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from segtool.image.picture import Picture, strip_pixels
from segtool.image.window import ArrayView, Window, WindowedArray
from segtool.io.chunked_array import ChunkedArray
from segtool.io.readers.alpha import AlphaStatistics, apply_alpha, estimate_alpha_statistics
from segtool.io.readers.frame import WINDOW_ALIGNMENT, DecodedImage, DecodedWindow, Header, list_read_windows
from segtool.io.temporary_directory import TemporaryDirectory
from segtool.parallel import report_progress
from segtool.records import record

Layers = dict[str, np.ndarray]  # "pixels" and "valid", and optionally "opacity", "alpha" and "mask"

_CHUNK_VALUES = 1 << 20


@record
class ImageSource:
    metadata: Picture  # without pixels
    arrays: dict[str, WindowedArray]
    alpha_meaning: str | None  # the value of --alpha
    alpha_statistics: AlphaStatistics | None = None  # shared by all windows; None to estimate them for each

    @classmethod
    def from_image(cls, image: Picture) -> "ImageSource":
        """Wrap an image that is in memory, without copying it."""
        valid = np.broadcast_to(True, image.pixels.shape[:2]) if image.valid is None else image.valid
        arrays: dict[str, WindowedArray] = {"pixels": image.pixels, "valid": valid}
        if image.opacity is not None:
            arrays["opacity"] = image.opacity
        return cls(strip_pixels(image), arrays, None)

    def copy_to_disk(self, temporary_directory: TemporaryDirectory) -> "ImageSource":
        """Return a source in temporary files, which can be sent to other processes. Copies only if necessary."""
        if isinstance(self.arrays["pixels"], ChunkedArray):
            return self
        height, width, band_count = self.shape
        windows = list_read_windows(Header(height, width, band_count))
        decoded_windows = ((window, DecodedImage(self.assemble_image(self.read_layers(window)))) for window in windows)
        return copy_source(decoded_windows, (height, width), None, temporary_directory)

    def crop(self, window: Window) -> "ImageSource":
        return replace(self, arrays={name: ArrayView(array, window) for name, array in self.arrays.items()})

    def read_image(self) -> Picture:
        return self.assemble_image(self.read_layers(Window.from_shape(self.shape)))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays["pixels"].shape

    def read_layers(self, window: Window, stride: int = 1) -> Layers:
        subsample = np.s_[::stride, ::stride]
        return {name: np.ascontiguousarray(array[window.slices][subsample]) for name, array in self.arrays.items()}

    def is_masked(self, window: Window) -> bool:
        """Return whether the file or the mask excludes all of `window`. No pixel is read, so nodata is not detected."""
        masks = self.arrays["valid"], self.arrays.get("mask")
        return any(isinstance(mask, ChunkedArray) and mask.is_unwritten(window) for mask in masks)

    def with_alpha_statistics(self, layers: Layers, is_sample: bool) -> "ImageSource":
        """Return a source that interprets the alpha band of every window as that of `layers`."""
        statistics = estimate_alpha_statistics(self._decode_layers(layers), self.alpha_meaning, is_sample)
        return replace(self, alpha_statistics=statistics)

    def _decode_layers(self, layers: Layers) -> DecodedImage:
        image = replace(self.metadata, pixels=layers["pixels"]).restrict_valid(layers["valid"])
        # Opacity is set after masking, because nearly transparent pixels are invalid but still displayed.
        image = replace(image, opacity=layers.get("opacity"))
        return DecodedImage(image, layers.get("alpha"))

    def assemble_image(self, layers: Layers) -> Picture:
        image = apply_alpha(self._decode_layers(layers), self.alpha_meaning, self.alpha_statistics)
        return image.restrict_valid(layers["mask"]) if "mask" in layers else image

    def apply_mask(
        self, decoded_windows: Iterable[DecodedWindow], temporary_directory: TemporaryDirectory
    ) -> "ImageSource":
        array = None
        for window, decoded in decoded_windows:
            mask = apply_alpha(decoded, None).to_mask()
            if array is None:
                array = _create_array(temporary_directory, self.shape, mask)
            array[window.slices] = mask
        assert array is not None
        return replace(self, arrays=self.arrays | {"mask": array})


def copy_source(
    decoded_windows: Iterable[DecodedWindow],
    shape: tuple[int, int],
    alpha_meaning: str | None,
    temporary_directory: TemporaryDirectory,
) -> ImageSource:
    """Copy `decoded_windows` to chunked arrays on disk. Windows without a visible pixel are not written."""
    arrays: dict[str, ChunkedArray] = {}
    for window, (image, alpha) in decoded_windows:
        valid = np.ones(window.shape, bool) if image.valid is None else image.valid
        layers = {"pixels": image.pixels, "valid": valid, "opacity": image.opacity, "alpha": alpha}
        is_visible = valid.any() or image.opacity is not None
        for name, values in layers.items():
            if values is None:
                continue
            if name not in arrays:
                arrays[name] = _create_array(temporary_directory, shape, values)
            if is_visible:
                arrays[name][window.slices] = values
        report_progress(window.bottom, shape[0])
    return ImageSource(strip_pixels(image), dict(arrays), alpha_meaning)


def iter_image_windows(image: Picture) -> Iterator[DecodedWindow]:
    return (
        (window, DecodedImage(image.crop(window.slices))) for window in list_read_windows(Header(*image.pixels.shape))
    )


def _create_array(
    temporary_directory: TemporaryDirectory, shape: tuple[int, ...], first_window: np.ndarray
) -> ChunkedArray:
    """Create an array whose chunks are as high as the read windows, and aligned with the left side of each."""
    height, width = first_window.shape[:2]
    chunk_width = 2 ** int(math.log2(max(_CHUNK_VALUES / first_window[:, 0].size, 1)))
    if width != shape[1]:
        chunk_width = min(chunk_width, WINDOW_ALIGNMENT)
    chunk_shape = height, chunk_width
    return ChunkedArray.create(temporary_directory, shape[:2] + first_window.shape[2:], first_window.dtype, chunk_shape)
