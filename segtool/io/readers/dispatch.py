"""Entry points that read a file or an array as a Picture. A file's content determines its format, not its extension."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, BinaryIO

import numpy as np

from segtool.errors import ImageError, Message, format_message
from segtool.image.picture import Picture, check_size
from segtool.io.readers.alpha import apply_alpha
from segtool.io.readers.arrays import AXES_NOT_APPLICABLE, open_array
from segtool.io.readers.formats import FileFormat, detect_format, translate_decoder_errors
from segtool.io.readers.frame import DecodedImage, DecodedWindow, Frame, Header, ReadOptions
from segtool.io.readers.sidecars import WORLD_FILE_SUFFIX, find_sidecars, get_file_path
from segtool.io.readers.stack_cache import clear_stack_cache
from segtool.options import InputOptions

Source = str | os.PathLike[str] | BinaryIO


def read_image(path: Source, frame: int | None = None, *, axes: str | None = None, alpha: str | None = None) -> Picture:
    """Read an image file upright and at its full bit depth, with colors converted to sRGB.

    Parameters
    ----------
    path : path or binary file object
        A file in any supported format.
    frame : int, optional
        The frame of a stack, counted from 0. By default the first.
    axes : str, optional
        The axes of an array or TIFF that does not name them, such as "cyx".
    alpha : {"opacity", "band"}, optional
        How to interpret the alpha band, or else the last band. By default, as the file declares.

    Returns
    -------
    Picture
        Its `pixels` has shape (H, W, C) and the file's dtype.

    Raises
    ------
    ImageError
        If the file is corrupt, too large or in an unsupported format.

    Examples
    --------
    >>> import numpy as np
    >>> import segtool
    >>> np.save("bands.npy", np.ones((5, 20, 30), np.uint16))
    >>> pixels = segtool.read_image("bands.npy", axes="cyx").pixels
    >>> pixels.shape, pixels.dtype
    ((20, 30, 5), dtype('uint16'))
    """
    validated = InputOptions(axes=axes, alpha=alpha)
    options = ReadOptions(frame, validated.axes, validated.alpha)
    with _open_file(path, options) as opened:
        return _add_world_file_notice(_decode_image(opened, options), path)


def read_windows(path: Source, options: ReadOptions, temporary_directory: str) -> Iterator[DecodedWindow]:
    """Read a file whose header has `supports_windows` set, window by window, without applying its alpha band."""
    with _open_file(path, options, allow_windows=True) as opened:
        assert opened.read_windows
        for window, decoded in opened.read_windows(temporary_directory):
            image = _add_stack_notice(decoded.image, opened, options)
            yield window, decoded._replace(image=_add_world_file_notice(image, path))


def read_from_memory(image: Any, options: ReadOptions) -> Picture:
    """Read an array by the rules for .npy files, or the current frame of a Pillow image."""
    with _open_in_memory(image, options) as opened:
        return _decode_image(opened, options)


def decode_raw(source: Any, convert_colors: bool) -> DecodedImage:
    """Decode a single-frame image from an open file or from memory, without applying its alpha band."""
    open_source = _open_file if isinstance(source, io.IOBase) else _open_in_memory
    with open_source(source, ReadOptions(convert_colors=convert_colors)) as opened:
        if opened.header.frame_count > 1:
            raise ImageError(f"it is a stack of {opened.header.frame_count} frames, not one image")
        return opened.decode()


def read_raw_values(path: Source) -> Picture:
    """Read the stored values of a label image. Applying a palette or a color profile could merge two labels."""
    options = ReadOptions(convert_colors=False)
    with _open_file(path, options) as opened:
        if opened.header.frame_count > 1:
            raise ImageError(
                f"it is a stack of {opened.header.frame_count} frames; save each label image as its own file"
            )
        image, alpha = opened.decode()
        return image if alpha is None else image.restrict_valid(alpha > 0)


def read_header(path: Source, frame: int | None = None, axes: str | None = None) -> Header:
    with _open_file(path, ReadOptions(frame, axes), allow_windows=True) as opened:
        return opened.header


def _decode_image(opened: Frame, options: ReadOptions) -> Picture:
    return _add_stack_notice(apply_alpha(opened.decode(), options.alpha), opened, options)


def _add_stack_notice(image: Picture, opened: Frame, options: ReadOptions) -> Picture:
    frame_count = opened.header.frame_count
    if options.frame is None and frame_count > 1:
        hint = Message.from_texts("frame", "--frame, or --frame all")  # Only the command line accepts "all".
        notice = format_message("used the first of {} frames; choose another with {}", frame_count, hint)
        return image.with_notice(notice)
    return image


def _add_world_file_notice(image: Picture, source: Source) -> Picture:
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else get_file_path(source)
    world_file = find_sidecars(path).get(WORLD_FILE_SUFFIX)
    if world_file and not image.georeference:
        return image.with_notice(f"no georeference could be read from {os.path.basename(world_file)}")
    return image


@contextmanager
def _open_in_memory(image: Any, options: ReadOptions) -> Iterator[Frame]:
    if not hasattr(image, "getbands"):
        yield open_array(np.asanyarray(image), options)
        return
    from segtool.io.readers.pillow import open_image

    with translate_decoder_errors():
        yield open_image(image, options)


@contextmanager
def _open_file(path: Source, options: ReadOptions, allow_windows: bool = False) -> Iterator[Frame]:
    with (
        translate_decoder_errors(),
        open(path, "rb") if isinstance(path, str | os.PathLike) else nullcontext(path) as file,
    ):
        file_format = detect_format(file)
        if options.axes and file_format not in (FileFormat.NPY, FileFormat.TIFF):
            raise ImageError(AXES_NOT_APPLICABLE)
        try:
            opened = _import_reader(file_format)(file, options)
            header = opened.header
            check_size(header.height, header.width, header.band_count, allow_windows and header.supports_windows)
            yield opened
        except Exception:
            clear_stack_cache()  # A decoder's state is undefined after an error.
            raise


def _import_reader(file_format: FileFormat) -> Callable[[BinaryIO, ReadOptions], Frame]:
    """Import only the reader that is needed, because the libraries behind the others are slow to load."""
    match file_format:
        case FileFormat.TIFF:
            from segtool.io.readers.tiff import open_frame
        case FileFormat.NPY:
            from segtool.io.readers.npy import open_frame
        case FileFormat.COLOR_PFM:
            from segtool.io.readers.pfm import open_frame
        case FileFormat.JPEG_2000:
            from segtool.io.readers.jpeg2000 import open_frame
        case FileFormat.HEIF:
            from segtool.io.readers.heif import open_frame
        case FileFormat.OTHER:
            from segtool.io.readers.pillow import open_frame
    return open_frame
