"""Label images with difficult topology, and georeferenced rasters."""

import numpy as np
import rasterio
import tifffile
from scipy import ndimage


def make_random_labels(seed):
    """Return int32 labels from 1 and their count, with tiny regions, holes and diagonal contacts.

    Even seeds also give label 0. The seed also varies the smoothness, and whether the image may be tiny.
    """
    rng = np.random.default_rng(seed)
    min_side = 1 if seed % 7 == 6 else 20
    shape = rng.integers(min_side, 50, 2)
    sigma = seed % 5 * 0.7
    noise = rng.normal(size=(rng.integers(2, 9), *shape))
    classes = ndimage.gaussian_filter(noise, (0, sigma, sigma)).argmax(0)
    is_uniform = classes.min() == classes.max()
    first_label = 1 if seed % 2 or is_uniform else 0
    labels = np.unique(classes, return_inverse=True)[1].reshape(shape) + first_label
    return labels.astype(np.int32), int(labels.max())


def save_raster(path, pixels, crs, transform):
    height, width, band_count = pixels.shape
    with rasterio.open(path, "w", "GTiff", width, height, band_count, crs, transform, pixels.dtype) as raster:
        raster.write(np.moveaxis(pixels, 2, 0))
    return path


FEI_TAG = 34682


def format_fei_tag(width, scan_height):
    """The text of an FEI microscope's tag, for pixels of 5 nm."""
    scan = ["[Scan]", "PixelWidth=5e-009", "PixelHeight=5e-009"]
    return "\r\n".join([*scan, "[Image]", f"ResolutionX={width}", f"ResolutionY={scan_height}", ""])


def save_sem_image(path, pixels, text, tag=FEI_TAG):
    tifffile.imwrite(path, pixels, extratags=[(tag, "s", 0, text.encode("cp1252"))], metadata=None)
    return path


def make_disc_image():
    """Return a noisy uint8 image with bright discs of several sizes, some on its border, and their labels."""
    y, x = np.indices((160, 200))
    labels = np.zeros(y.shape, np.int32)
    for index, (row, column) in enumerate(np.ndindex(5, 6)):
        labels[np.hypot(y - 34 * row - 4, x - 33 * column - 16) <= 6 + index % 5] = index + 1
    noise = np.random.default_rng(0).normal(0, 3, y.shape)
    return (30 + 150 * (labels > 0) + noise).astype(np.uint8), labels
