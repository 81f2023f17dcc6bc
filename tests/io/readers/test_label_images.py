"""The label image reader that `fit`, `evaluate` and `--mask` share, on each encoding of the same objects."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import add_noise, is_same_partition, load_array, save_image
from PIL import Image
from scipy import ndimage
from skimage.metrics import variation_of_information
from sklearn.metrics import rand_score

import segtool
from segtool.io.readers.labels import read_label_images, read_label_values, read_label_windows
from segtool.options import InputOptions
from segtool.tools.evaluate import evaluate_files
from segtool.training.dataset import read_annotated_image

Y, X = np.indices((96, 128))
DISKS = ((Y // 32 * 4 + X // 32 + 1) * (np.hypot(Y % 32 - 16, X % 32 - 16) < 9)).astype(np.uint8)
IS_OBJECT = DISKS > 0
CLASSES = np.where(IS_OBJECT, DISKS % 2 + 1, 0).astype(np.uint8)
BINARY = IS_OBJECT * np.uint8(255)
INVERTING_LUT = np.arange(255, -1, -1, dtype=np.uint8).repeat(3).reshape(256, 3)
COLOR_TABLE = np.random.default_rng(0).integers(1, 255, (13, 3), np.uint8)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_indexed(path, indices, palette, **settings):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(np.ravel(palette).tolist())
    image.save(path, **settings)
    return path


def save_tiff(values, palette=None, **settings):
    if palette is not None:
        palette = np.pad(palette, ((0, 256 - len(palette)), (0, 0)))
        settings |= {"photometric": "palette", "colormap": palette.T.astype(np.uint16) * 257}
    tifffile.imwrite("t.tif", values, tile=(32, 32), **settings)
    return "t.tif"


def save_array(values):
    np.save("t.npy", values)
    return "t.npy"


MASK_WRITERS = {
    "gray": lambda: save_image("t.png", BINARY),
    "inverting LUT, PNG": lambda: save_indexed("t.png", BINARY, INVERTING_LUT),
    "inverting LUT, 0 and 1": lambda: save_indexed("t.png", IS_OBJECT, INVERTING_LUT),
    "inverting LUT, TIFF": lambda: save_tiff(BINARY, INVERTING_LUT),
    "MinIsWhite": lambda: save_tiff(BINARY, photometric="miniswhite"),
    "white index 0, no black": lambda: save_indexed("t.png", IS_OBJECT, [(255, 255, 255), (200, 0, 0)]),
    "black at index 1, GIF": lambda: save_indexed("t.gif", ~IS_OBJECT, [(255, 255, 255), (0, 0, 0)]),
    "black at index 1, TIFF": lambda: save_tiff((~IS_OBJECT).astype(np.uint8), [(255, 255, 255), (0, 0, 0)]),
    "transparent index 1": lambda: save_indexed("t.png", ~IS_OBJECT, [(200, 0, 0), (9, 9, 9)], transparency=1),
    "NaN background": lambda: save_array(np.where(IS_OBJECT, 1, np.nan)),
}
TRUTH_WRITERS = MASK_WRITERS | {
    "instances": lambda: save_image("t.png", DISKS),
    "black on white": lambda: save_image("t.png", 255 - BINARY),
    "black on white, 1 bit": lambda: save_image("t.png", ~IS_OBJECT),
    "black on white, RGB": lambda: save_image("t.png", np.dstack([255 - BINARY] * 3)),
    "0 on 1": lambda: save_image("t.png", (~IS_OBJECT).astype(np.uint8)),
    "two classes": lambda: save_image("t.png", CLASSES),
    "two classes on white": lambda: save_image("t.png", np.array([255, 0, 128], np.uint8)[CLASSES]),
    "background class 1": lambda: save_image("t.png", CLASSES + 1),
    "background class 2": lambda: save_image("t.png", 2 - IS_OBJECT.astype(np.uint8)),
    "color classes": lambda: save_image("t.png", COLOR_TABLE[CLASSES] * IS_OBJECT[..., None]),
    "color instances on white": lambda: save_image("t.png", np.where(IS_OBJECT[..., None], COLOR_TABLE[DISKS], 255)),
    "anti-aliased": lambda: save_image("t.png", ndimage.gaussian_filter(BINARY, 0.5)),
}


@pytest.mark.parametrize("encoding", TRUTH_WRITERS)
def test_fit_reads_each_object(encoding):
    training_image = read_annotated_image(BINARY, TRUTH_WRITERS[encoding](), 0, InputOptions(), "objects")
    assert np.array_equal(training_image.annotations[0] > 0, IS_OBJECT)
    assert is_same_partition(training_image.annotations[0], DISKS)


@pytest.mark.parametrize("encoding", TRUTH_WRITERS)
def test_evaluate_reads_each_object(encoding):
    report = evaluate_files(save_image("result.png", DISKS * (DISKS <= 9)), TRUTH_WRITERS[encoding](), None)
    assert report["object_precision"] == 1
    assert report["object_recall"] == 9 / 12


@pytest.mark.parametrize("encoding", MASK_WRITERS)
def test_mask_argument_keeps_stored_foreground(encoding):
    result = segtool.segment(add_noise(BINARY, 5), "kmeans", mask=MASK_WRITERS[encoding]())
    assert np.array_equal(result.labels > 0, IS_OBJECT)


def test_mask_argument_reads_pillow_palette_indices():
    with Image.open(MASK_WRITERS["inverting LUT, PNG"]()) as mask:
        assert np.array_equal(segtool.segment(add_noise(BINARY, 5), "kmeans", mask=mask).labels > 0, IS_OBJECT)


@pytest.mark.parametrize("encoding", ["inverting LUT, TIFF", "MinIsWhite", "black at index 1, TIFF"])
def test_read_label_windows_equals_full_read(encoding):
    path = MASK_WRITERS[encoding]()
    expected = read_label_values(path).pixels
    actual = np.full_like(expected, 7)
    for window, decoded in read_label_windows(path, "."):
        actual[window.slices] = decoded.image.pixels
    assert np.array_equal(actual, expected)


def test_read_label_images_keeps_stored_values():
    numbers = DISKS.astype(np.uint16) * 1000
    (label_image,) = read_label_images(save_image("t.png", numbers))
    assert np.array_equal(label_image.stored_values[label_image.labels], numbers)


def test_fit_does_not_split_occluded_instance():
    truth = DISKS * (X != 16)
    assert read_annotated_image(BINARY, truth, 0, InputOptions(), "objects").object_count == 12


def test_fit_keeps_subject_that_covers_most_of_the_image():
    subject = (np.hypot(Y - 70, X - 64) < 66) * np.uint8(255)
    assert np.array_equal(
        read_annotated_image(BINARY, subject, 0, InputOptions(), "objects").annotations[0], subject > 0
    )


def test_fit_reads_dense_black_objects_on_white():
    is_object = (Y % 16 < 13) & (X % 16 < 13)
    assert read_annotated_image(BINARY, ~is_object, 0, InputOptions(), "objects").object_count == 48


def test_evaluate_scores_regions_of_a_binary_mask_as_stored():
    result = np.roll(IS_OBJECT, 2, axis=1).astype(np.uint8) + 1
    report = evaluate_files(save_image("result.png", result), save_image("t.png", BINARY), None)
    assert report["pri"] == pytest.approx(rand_score(BINARY.ravel(), result.ravel()))
    assert report["vi"] == pytest.approx(variation_of_information(BINARY, result).sum())
    assert report["object_f1"] == 1


def test_evaluate_matches_tagged_results_of_another_program():
    save_image("out/a_cp_masks.png", DISKS)
    save_image("truth/a_masks.png", DISKS)
    assert evaluate_files("out", "truth", None)["object_f1"] == 1


@pytest.mark.parametrize("large_pixel_count", [10**9, 1000], ids=["whole", "by windows"])
@pytest.mark.parametrize("encoding", ["inverting LUT, PNG", "inverting LUT, TIFF", "black at index 1, TIFF"])
def test_mask_option_keeps_stored_foreground(encoding, large_pixel_count):
    tifffile.imwrite("a.tif", add_noise(BINARY, 5), tile=(32, 32))
    program = (
        "import segtool.__main__, segtool.tiling.policy; "
        f"segtool.tiling.policy.LARGE_PIXEL_COUNT = {large_pixel_count}; segtool.__main__.main()"
    )
    options = "--scene", "aerial", "--tile-size", "64", "--mask", MASK_WRITERS[encoding](), "-o", "x.png"
    subprocess.run([sys.executable, "-c", program, "meanshift", "a.tif", *options], check=True)
    (label_path,) = Path().glob("x.labels.*")
    assert np.array_equal(load_array(label_path) > 0, IS_OBJECT)
