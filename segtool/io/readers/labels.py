"""Reader for label images and masks: gray, palette or color-coded images, and the .mat files of BSDS.

Labels are the stored values. A display LUT, a color profile and a TIFF's MinIsWhite flag do not change them.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from segtool.errors import ImageError, format_message
from segtool.image.picture import Picture, get_full_scale
from segtool.io.readers.alpha import apply_alpha
from segtool.io.readers.dispatch import decode_raw, read_header, read_windows
from segtool.io.readers.formats import translate_decoder_errors
from segtool.io.readers.frame import DecodedImage, DecodedWindow, ReadOptions

_LABEL_BAND_COUNTS = (1, 3, 4)  # gray, or color-coded as RGB or RGBA
_COLOR_BAND_COUNT = 3
_INVERTING_LUT_BLACK_INDEX = 255
# An anti-aliased binary mask is mostly black and white, with many other values that form no flat areas.
_MIN_ANTIALIASED_VALUE_COUNT = 8
_MAX_ANTIALIASED_FLAT_FRACTION = 0.1


class LabelImage(NamedTuple):
    labels: np.ndarray  # 0 for 0 and black, -1 for masked pixels, and otherwise consecutive from 1
    stored_values: np.ndarray  # indexed by label; the identity for a color-coded image
    white_label: int | None = None


def read_label_images(source: Any) -> list[LabelImage]:
    """Read a path, an array, a Pillow image or a Picture. Only a .mat file has several annotations."""
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".mat":
        return [LabelImage(*relabel_sequential(values)) for values in _read_bsds(Path(source))]
    image = read_label_values(source)
    if image.lossy:
        raise ImageError("JPEG compression corrupts labels; save them as PNG")
    band_count = image.pixels.shape[2]
    if band_count not in _LABEL_BAND_COUNTS:
        raise ImageError(f"it is a stack of {band_count} bands; save each label image as its own file")
    label_image = _create_label_image(image.pixels)
    if image.valid is None:
        return [label_image]
    return [_apply_valid_mask(label_image, image.valid)]


def read_label_maps(path: Path) -> list[np.ndarray]:
    return [label_image.labels for label_image in read_label_images(path)]


def read_label_values(source: Any) -> Picture:
    """Read the stored values of a label image or a mask, with transparent pixels masked."""
    if isinstance(source, Picture):
        return source.mask_missing()
    stored = _decode(source, convert_colors=False)
    if not _may_have_palette(stored):
        return stored
    displayed = _decode(source, convert_colors=True)
    return displayed if _has_arbitrary_palette([(stored, displayed)]) else stored


def read_label_windows(path: str, temporary_directory: str) -> Iterator[DecodedWindow]:
    """Read the same values as `read_label_values` window by window. This requires `Header.supports_windows`."""
    if (frame_count := read_header(path).frame_count) > 1:
        raise ImageError(f"it is a stack of {frame_count} frames, not one image")

    def decode_windows(convert_colors: bool) -> Iterator[DecodedWindow]:
        return read_windows(path, ReadOptions(convert_colors=convert_colors), temporary_directory)

    def read_images(convert_colors: bool) -> Iterator[Picture]:
        return (_apply_alpha(decoded) for _, decoded in decode_windows(convert_colors))

    image_pairs = zip(read_images(convert_colors=False), read_images(convert_colors=True), strict=True)
    return decode_windows(convert_colors=_has_arbitrary_palette(image_pairs))


def _decode(source: Any, convert_colors: bool) -> Picture:
    if not isinstance(source, str | os.PathLike):
        return _apply_alpha(decode_raw(source, convert_colors))
    with translate_decoder_errors(), open(source, "rb") as file:
        return _apply_alpha(decode_raw(file, convert_colors))


def _apply_alpha(decoded: DecodedImage) -> Picture:
    return apply_alpha(decoded, None).mask_missing()


def _may_have_palette(stored: Picture) -> bool:
    return stored.pixels.shape[2] == 1 and stored.pixels.dtype == np.uint8 and not stored.lossy


def _has_arbitrary_palette(windows: Iterable[tuple[Picture, Picture]]) -> bool:
    """Detect a palette whose background, black or transparent, is not index 0, from (stored, displayed) windows.

    GIF encoders and PNG optimizers order a palette freely, so there the colors are the labels, not the indices.
    """
    has_background_at_other_index = False
    for stored, displayed in windows:
        if not _may_have_palette(stored):
            return False
        is_background = ~displayed.to_mask()
        if stored.valid is not None:
            is_background &= stored.valid
        background_indices = stored.pixels[is_background, 0]
        if not background_indices.all():
            return False
        has_background_at_other_index |= bool((background_indices != _INVERTING_LUT_BLACK_INDEX).any())
    return has_background_at_other_index


def _create_label_image(pixels: np.ndarray) -> LabelImage:
    white = get_full_scale(pixels.dtype)
    if not (pixels[..., 1:] == pixels[..., :1]).all():
        labels = _label_colors(pixels)
        white_labels = labels[(pixels[..., :_COLOR_BAND_COUNT] == white).all(axis=2)]
        white_label = int(white_labels[0]) if white_labels.size else None
        return LabelImage(labels, np.arange(labels.max() + 1), white_label)
    gray = pixels[..., 0]
    labels, stored_values = relabel_sequential(gray)
    if stored_values[-1] != white:
        return LabelImage(labels, stored_values)
    if len(stored_values) >= _MIN_ANTIALIASED_VALUE_COUNT and _is_antialiased_mask(gray, white):
        labels = (gray > white / 2).astype(int)
        stored_values = stored_values[[0, -1]]
    return LabelImage(labels, stored_values, len(stored_values) - 1)


def _is_antialiased_mask(gray: np.ndarray, white: int) -> bool:
    is_mixed = (gray != 0) & (gray != white)
    mixed_count = np.count_nonzero(is_mixed)
    is_flat = (gray[:-1, :-1] == gray[1:, :-1]) & (gray[:-1, :-1] == gray[:-1, 1:])
    flat_mixed_count = np.count_nonzero(is_flat & is_mixed[:-1, :-1])
    return bool(2 * mixed_count < gray.size and flat_mixed_count < _MAX_ANTIALIASED_FLAT_FRACTION * mixed_count)


def _label_colors(pixels: np.ndarray) -> np.ndarray:
    """Give each unique color a label. Black is 0, whatever its alpha."""
    is_black = ~pixels[..., :_COLOR_BAND_COUNT].any(axis=2)
    labels, _ = relabel_sequential(pixels[..., 0])
    for band in range(1, pixels.shape[2]):
        band_labels, band_values = relabel_sequential(pixels[..., band])
        labels, _ = relabel_sequential(np.where(is_black, 0, labels * len(band_values) + band_labels))
    return labels


def _apply_valid_mask(label_image: LabelImage, valid: np.ndarray) -> LabelImage:
    """Set masked pixels to -1, and drop the labels that only they had, such as the nodata value."""
    labels, new_to_old_label = relabel_sequential(label_image.labels * valid)
    white_labels = np.flatnonzero(new_to_old_label == label_image.white_label)
    white_label = int(white_labels[0]) if white_labels.size else None
    return LabelImage(np.where(valid, labels, -1), label_image.stored_values[new_to_old_label], white_label)


def relabel_sequential(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the nonzero values from 1 in ascending order. Return the labels, and the value of each label from 0."""
    if values.dtype in (np.uint8, np.uint16):  # A lookup table avoids sorting the pixels.
        is_used = np.bincount(values.ravel()) > 0
        is_used[0] = False
        return is_used.cumsum()[values], np.append(0, np.flatnonzero(is_used))
    unique_values, indices = np.unique(values, return_inverse=True)
    is_label = unique_values != 0
    labels = (is_label.cumsum() * is_label)[indices].reshape(values.shape)
    return labels, np.insert(unique_values[is_label], 0, 0)


def _read_bsds(path: Path) -> list[np.ndarray]:
    from scipy.io import loadmat

    with translate_decoder_errors():
        contents = loadmat(path)
    cells = np.ravel(contents.get("groundTruth", []))
    label_maps = [_extract_segmentation(cell) for cell in cells]
    if not label_maps:
        raise ImageError("not a BSDS file: it has no annotation in groundTruth")
    return label_maps


def _extract_segmentation(cell: np.ndarray) -> np.ndarray:
    """Return the label map in a MATLAB cell, whose structure `loadmat` represents as an array of one record."""
    if cell.size == 1 and "Segmentation" in (cell.dtype.names or ()):
        labels = np.asarray(cell["Segmentation"].item())
        if labels.ndim == 2 and labels.size and labels.dtype.kind in "buif":
            return labels
    raise ImageError("not a BSDS file: groundTruth.Segmentation is not a label image")


def read_annotations(source: Any, name: object) -> list[LabelImage]:
    """Read the annotations of `source`, with `name` in error messages."""
    try:
        return read_label_images(source)
    except ImageError as error:
        raise ImageError(format_message("{}: {}", name, error)) from None


def check_same_size(name: object, shape: tuple[int, ...], truth_name: object, annotations: list[LabelImage]) -> None:
    for annotation in annotations:
        if annotation.labels.shape != shape:
            truth_size = _format_size(annotation.labels.shape)
            raise ImageError(f"{name} is {_format_size(shape)} but its ground truth {truth_name} is {truth_size}")


def _format_size(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, reversed(shape)))
