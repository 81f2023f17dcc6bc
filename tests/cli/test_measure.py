"""`segtool measure` and `segtool.measure`, compared with scikit-image's regionprops."""

import json
from pathlib import Path

import numpy as np
import pandas
import pytest
import rasterio.features
import tifffile
from helpers import COLORS, is_same_partition, load_array, save_image
from shapes import make_disc_image
from skimage.measure import regionprops_table
from skimage.segmentation import clear_border

import segtool

PIXELS, LABELS = make_disc_image()
SPARSE_LABELS = (LABELS * 7).astype(np.uint16)
EXPECTED = regionprops_table(SPARSE_LABELS, PIXELS, ["label", "area", "perimeter", "intensity_mean"])


@pytest.mark.parametrize(
    ("dtype", "factor"), [(np.uint8, 7), (np.int32, 10**7), (np.uint64, 2**57 + 1), (np.float32, 1000)]
)
def test_measure_keeps_label_numbers(dtype, factor):
    labels = LABELS.astype(dtype) * dtype(factor)
    result = segtool.measure(PIXELS, labels)
    expected_numbers = [label * factor for label in range(1, 31)]
    assert result.table()["label"].tolist() == expected_numbers
    assert [segment.label for segment in result.segments] == expected_numbers
    assert np.array_equal(result.labels, labels)
    assert result.table()["mean_1"] == pytest.approx(EXPECTED["intensity_mean"])


def test_measure_reproduces_table_of_segmentation():
    result = segtool.segment(PIXELS, "felzenszwalb", pixel_size="2x3um")
    table = segtool.measure(PIXELS, result.labels, pixel_size="2x3um").table()
    pandas.testing.assert_frame_equal(pandas.DataFrame(table), pandas.DataFrame(result.table()))


def test_measure_filters_without_renumbering():
    labels = SPARSE_LABELS.copy()
    result = segtool.measure(PIXELS, labels, crop=(0, 0, 150, 160), exclude_border=True, min_area=150)
    expected = np.pad(clear_border(SPARSE_LABELS[:, :150]), ((0, 0), (0, 50)))
    expected[np.bincount(expected.ravel())[expected] < 150] = 0
    assert np.array_equal(result.labels, expected)
    assert result.removed_count == len(np.unique(SPARSE_LABELS[:, :150])) - len(np.unique(expected))
    assert result.ground.pixels == np.count_nonzero(SPARSE_LABELS[:, :150] == 0)
    assert np.array_equal(labels, SPARSE_LABELS)


def test_measure_excludes_masked_pixels():
    mask = np.indices(LABELS.shape)[1] < 80
    assert np.array_equal(segtool.measure(PIXELS, SPARSE_LABELS, mask=mask).labels, SPARSE_LABELS * mask)


@pytest.mark.parametrize("foreground", [np.True_, np.uint8(1), np.uint8(255), np.int32(255)])
def test_measure_splits_binary_mask(foreground):
    assert is_same_partition(segtool.measure(PIXELS, (LABELS > 0) * foreground).labels, LABELS)


def test_measure_numbers_colors():
    classes = LABELS % 4
    assert is_same_partition(segtool.measure(PIXELS, COLORS[classes] * (classes > 0)[..., None]).labels, classes)


def test_measure_treats_negative_labels_as_background():
    assert np.array_equal(segtool.measure(PIXELS, LABELS - 3).labels, (LABELS - 3).clip(min=0))


def test_measure_accepts_empty_labels():
    assert len(segtool.measure(PIXELS, 0 * LABELS).table()["area"]) == 0


@pytest.mark.parametrize(
    ("labels", "message"),
    [(LABELS[1:], "labels are 200x159 but"), (LABELS / 4, "must be integers"), (LABELS * 1e30, "must fit")],
)
def test_measure_rejects_invalid_labels(labels, message):
    with pytest.raises(segtool.ImageError, match=message):
        segtool.measure(PIXELS, labels)


def test_command_writes_outputs_with_label_numbers(cli):
    labels = LABELS.astype(np.int64) * 10**10
    np.save("labels.npy", labels)
    command = (
        "measure",
        save_image("a.png", PIXELS),
        "--labels",
        "labels.npy",
        "--write",
        "table,polygons,labels,json",
    )
    cli(*command)
    prefix = "segmented/a.measure"
    features = json.loads(Path(f"{prefix}.geojson").read_text())["features"]
    shapes = [(feature["geometry"], feature["properties"]["label"] // 10**10) for feature in features]
    assert np.array_equal(rasterio.features.rasterize(shapes, LABELS.shape), LABELS)
    assert np.array_equal(tifffile.imread(f"{prefix}.labels.tif"), labels)
    assert pandas.read_csv(f"{prefix}.csv")["perimeter"].to_numpy() == pytest.approx(EXPECTED["perimeter"])
    assert json.loads(cli(*command, "--resume", "--json").stdout)["status"] == "skipped"
    np.save("labels.npy", labels * (LABELS > 1))
    assert json.loads(cli(*command, "--resume", "--json").stdout)["segment_count"] == 29


def test_command_matches_labels_beside_images(cli):
    for name, labels in (("a", SPARSE_LABELS), ("b", SPARSE_LABELS * (LABELS < 5))):
        save_image(f"in/{name}.tif", PIXELS)
        save_image(f"in/{name}_cp_masks.png", labels)
    cli("measure", "in", "--labels", "in")
    cli("collect", "segmented", "-o", "all.csv")
    assert pandas.read_csv("all.csv").groupby("image").size().tolist() == [30, 4]
    assert load_array("segmented/b.measure.overlay.png").shape == (*PIXELS.shape, 3)


def test_command_does_not_replace_its_labels(cli):
    path = save_image("segmented/a.measure.labels.png", SPARSE_LABELS)
    errors = cli(
        "measure", save_image("a.png", PIXELS), "--labels", path, "--write", "labels", "--force", status=2
    ).errors
    assert "input" in errors


def test_collect_takes_corrected_labels_through_measure(cli):
    cli("kmeans", save_image("a.png", PIXELS))
    save_image("segmented/a.kmeans.labels.png", SPARSE_LABELS)
    assert "segtool measure" in cli("collect", "segmented", "-o", "all.csv", status=1).errors
    cli("measure", "a.png", "--labels", "segmented", "--write", "labels,json")
    cli("collect", "segmented", "-o", "all.csv", "--method", "measure")
    cli("collect", "segmented", "-o", "coco.json", "--method", "measure")
    annotations = json.loads(Path("coco.json").read_text())["annotations"]
    assert list(pandas.read_csv("all.csv")["label"]) == list(EXPECTED["label"])
    assert {item["segment_label"]: item["area"] for item in annotations} == dict(
        zip(EXPECTED["label"], EXPECTED["area"], strict=True)
    )


@pytest.mark.parametrize("has_source", [True, False])
def test_collect_applies_crop_and_pixel_size(cli, has_source):
    save_image("labels.png", SPARSE_LABELS)
    command = ("measure", save_image("a.png", PIXELS), "--labels", "labels.png", "--crop", "13,9,170,141")
    cli(*command, "--pixel-size", "5nm", "-o", "expected.csv")
    cli(*command, "--pixel-size", "5nm", "--write", "labels,json")
    if not has_source:
        Path("a.png").unlink()
    cli("collect", "segmented", "-o", "all.csv")
    table = pandas.read_csv("all.csv").drop(columns=["image", "method"]).dropna(axis=1)
    expected = pandas.read_csv("expected.csv").drop(columns=[] if has_source else ["std_1", "min_1", "max_1"])
    pandas.testing.assert_frame_equal(table, expected)
