"""The pixel size and the data bar of FEI and Zeiss SEM files."""

import numpy as np
import pytest
import tifffile
from shapes import FEI_TAG, format_fei_tag, save_sem_image

import segtool
from segtool.io.readers.dispatch import read_windows
from segtool.io.readers.frame import ReadOptions

ZEISS_TAG = 34118
PIXELS = np.full((50, 64), 90, np.uint8)


def read_sem_image(directory, tag, text):
    return segtool.read_image(save_sem_image(directory / "a.tif", PIXELS, text, tag))


def test_fei_tag_gives_pixel_size(tmp_path):
    assert read_sem_image(tmp_path, FEI_TAG, format_fei_tag(64, 44)).pixel_size == (5, 5, "nm")


def test_fei_data_bar_is_masked(tmp_path):
    valid = read_sem_image(tmp_path, FEI_TAG, format_fei_tag(64, 44)).valid
    assert np.array_equal(valid, np.indices(PIXELS.shape)[0] < 44)


def test_fei_data_bar_is_masked_by_windows(tmp_path):
    path = tmp_path / "a.tif"
    tags = [(FEI_TAG, "s", 0, format_fei_tag(8192, 2100))]
    tifffile.imwrite(path, np.ones((2200, 8192), np.uint8), tile=(256, 256), extratags=tags, metadata=None)
    windows = list(read_windows(path, ReadOptions(), str(tmp_path)))
    assert len(windows) > 1
    assert sum(decoded.image.valid_count for _, decoded in windows) == 2100 * 8192


@pytest.mark.parametrize("scan_height", [50, 70, 0, "unknown"])
def test_fei_image_without_data_bar_is_unmasked(tmp_path, scan_height):
    assert read_sem_image(tmp_path, FEI_TAG, format_fei_tag(64, scan_height)).valid is None


@pytest.mark.parametrize("text", [format_fei_tag(128, 44), "[Scan]\r\nPixelWidth=\r\n", "no sections"])
def test_stale_or_incomplete_fei_tag_is_ignored(tmp_path, text):
    image = read_sem_image(tmp_path, FEI_TAG, text)
    assert (image.pixel_size, image.valid) == (None, None)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["AP_PIXEL_SIZE", "Pixel Size = 2 nm", "AP_IMAGE_PIXEL_SIZE", "Image Pixel Size = 31.5 nm"], 31.5),
        (["AP_IMAGE_PIXEL_SIZE", "Image Pixel Size = 1.25 µm"], 1250),
        (["AP_PIXEL_SIZE", "Pixel Size = 500 pm", "DP_IMAGE_STORE", "Store resolution = 64 * 50"], 8),
    ],
)
def test_zeiss_tag_gives_pixel_size(tmp_path, lines, expected):
    image = read_sem_image(tmp_path, ZEISS_TAG, "\r\n".join(["0", *lines, ""]))
    assert (image.pixel_size, image.valid) == ((expected, expected, "nm"), None)
