"""Read a job's image and apply its mask. A large file is copied by windows, and is never held in memory whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, BinaryIO

from segtool.errors import ImageError, format_message
from segtool.image.picture import Picture, check_mask_shape
from segtool.io.readers.dispatch import read_header, read_image, read_windows
from segtool.io.readers.frame import Header, ReadOptions
from segtool.io.readers.instance_labels import InstanceLabels, read_instance_labels
from segtool.io.readers.labels import read_label_values, read_label_windows
from segtool.io.temporary_directory import TemporaryDirectory
from segtool.options import InputOptions

if TYPE_CHECKING:
    from segtool.tiling.source import ImageSource


def read_masked_image(source: BinaryIO | str, frame: int | None, mask: str | None, options: InputOptions) -> Picture:
    """Read an image into memory. `mask` is the path of a mask file, if any."""
    image = read_image(source, frame, axes=options.axes, alpha=options.alpha)
    if mask is None:
        return image
    with _attribute_errors_to_mask(mask):
        return image.apply_mask(read_label_values(mask))


def read_job_labels(path: str) -> InstanceLabels:
    try:
        return read_instance_labels(path)
    except ImageError as error:
        raise ImageError(format_message("`labels={!r}`: {}", path, error)) from error


def copy_masked_image(
    file: BinaryIO, header: Header, read_options: ReadOptions, mask: str | None, temporary_directory: TemporaryDirectory
) -> "ImageSource":
    """Copy an image into `temporary_directory`, one window at a time. `mask` is the path of a mask file, if any."""
    from segtool.tiling.source import copy_source, iter_image_windows

    directory = str(temporary_directory.path)
    if mask is not None:  # Check the mask's shape before the slow copy.
        with _attribute_errors_to_mask(mask):
            mask_header = read_header(mask)
            check_mask_shape(mask_header[:2], header[:2])
    windows = read_windows(file, read_options, directory)
    source = copy_source(windows, header[:2], read_options.alpha, temporary_directory)
    if mask is None:
        return source
    with _attribute_errors_to_mask(mask):
        if mask_header.supports_windows:
            return source.apply_mask(read_label_windows(mask, directory), temporary_directory)
        mask_image = Picture(read_label_values(mask).to_mask()[..., None])
        return source.apply_mask(iter_image_windows(mask_image), temporary_directory)


@contextmanager
def _attribute_errors_to_mask(mask: str) -> Iterator[None]:
    """Prefix the message of an ImageError with the mask's path."""
    try:
        yield
    except ImageError as error:
        raise ImageError(format_message("`mask={!r}`: {}", mask, error)) from error
