"""Reading TIFF files one window at a time."""

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from rasterio.transform import Affine

import segtool
from segtool.io.readers import frame
from segtool.io.readers.alpha import apply_alpha
from segtool.io.readers.dispatch import read_header, read_windows

UTM = {"crs": "EPSG:32614", "transform": Affine(5, 0, 500_000, 0, -5, 4_100_000)}
RGB = np.random.default_rng(0).integers(0, 256, (700, 1100, 3), np.uint8)
BANDS = np.moveaxis(RGB, 2, 0) * np.uint16(200)


def save_geotiff(path, pixels, **settings):
    height, width, band_count = pixels.shape
    with rasterio.open(path, "w", "GTiff", width, height, band_count, dtype=pixels.dtype, **UTM, **settings) as dataset:
        dataset.write(np.moveaxis(pixels, 2, 0))
    return path


def save_with_mask_page(path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(RGB, tile=(256, 256), metadata=None)
        tiff.write(RGB[..., 0] > 99, photometric="mask", subfiletype=4, metadata=None)


LAYOUTS = {
    "one strip": lambda path: tifffile.imwrite(path, RGB),
    "big-endian planar": lambda path: tifffile.imwrite(path, BANDS, photometric="rgb", byteorder=">"),
    "strips": lambda path: tifffile.imwrite(path, RGB, compression="lzw", predictor=True, rowsperstrip=37),
    "tiled planar": lambda path: tifffile.imwrite(path, BANDS, photometric="rgb", tile=(48, 240), bigtiff=True),
    "jpeg": lambda path: tifffile.imwrite(path, RGB, tile=(256, 256), compression="jpeg"),
    "jpeg 2000": lambda path: tifffile.imwrite(path, RGB[..., 0], tile=(512, 512), compression="jpeg2000"),
    "ome": lambda path: tifffile.imwrite(
        path, BANDS, ome=True, photometric="minisblack", tile=(128, 128), metadata={"axes": "CYX"}
    ),
    "imagej": lambda path: tifffile.imwrite(path, np.stack([BANDS] * 2), imagej=True, metadata={"axes": "ZCYX"}),
    "bits": lambda path: tifffile.imwrite(path, RGB[..., 0] > 99, rowsperstrip=50),
    "palette": lambda path: Image.fromarray(RGB).quantize(9).save(path),
    "alpha": lambda path: Image.fromarray(np.dstack([RGB, RGB[..., 0]])).save(path),
    "mask page": save_with_mask_page,
    "geotiff": lambda path: save_geotiff(path, RGB // 64, nodata=0, compress="deflate"),
    "tiled geotiff": lambda path: save_geotiff(path, np.where(RGB > 9, RGB, np.nan), tiled=True, interleave="band"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_read_windows_matches_whole_image(monkeypatch, tmp_path, layout):
    monkeypatch.setattr(frame, "_WINDOW_VALUE_COUNT", 200_000)
    path = tmp_path / "x.tif"
    LAYOUTS[layout](path)
    full_image, read_counts = segtool.read_image(path), np.zeros(RGB.shape[:2])
    decoded_windows = list(read_windows(path, frame.ReadOptions(), str(tmp_path)))
    assert read_header(path).supports_windows
    assert len(decoded_windows) > 1
    for window, decoded in decoded_windows:
        actual, expected = apply_alpha(decoded, None), full_image.crop(window.slices)
        assert np.array_equal(actual.pixels, expected.pixels, equal_nan=True)
        assert np.array_equal(actual.to_mask(), expected.to_mask())
        assert actual.georeference == full_image.georeference
        read_counts[window.slices] += 1
    assert (read_counts == 1).all()
