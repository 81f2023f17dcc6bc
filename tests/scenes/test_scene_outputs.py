"""The scene, its background and its hierarchy in the outputs, and a scene file as an input of a run."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import SAMPLES, add_noise, is_same_partition, load_array, load_sample, read_files, save_image
from scipy import ndimage

import segtool
from segtool.scenes.scene import get_built_in_path, load_scene

BACKGROUND_COLOR = (20, 40, 60)


def generate_discs():
    """Return an image of nine discs on a dark blue background."""
    y, x = np.indices((120, 120)) % 40 - 20
    return add_noise(np.where((np.hypot(x, y) < 9)[..., None], (220, 220, 160), BACKGROUND_COLOR), 2)


def read_summary(output_prefix):
    return json.loads(Path(f"{output_prefix}.json").read_text())


def test_outputs_include_background_and_exclude_masked_pixels(cli):
    valid = np.ones((120, 120), bool)
    valid[:, :5] = False
    options = "--scene", "objects", "--mask", save_image("mask.png", valid), "--write", "color,labels,json,false-color"
    process = cli("meanshift", save_image("a.png", generate_discs()), "-o", "x.png", *options)
    assert "9 segments, scene objects" in process.errors

    labels = load_array("x.labels.png")
    is_background = (labels == 0) & valid
    background = read_summary("x")["ground"]
    assert background["label"] == 0
    assert background["pixels"] == is_background.sum()
    assert np.allclose(background["mean"], BACKGROUND_COLOR, atol=3)
    assert (load_array("x.png")[is_background, :3] == list(bytes.fromhex(background["color"][1:]))).all()
    for name in ("x.png", "x.false-color.png"):
        assert np.array_equal(load_array(name)[..., 3], 255 * valid)
    false_color = load_array("x.false-color.png")
    assert not (false_color[labels > 0] == false_color[is_background][0]).all(1).any()


def test_outputs_have_no_background_with_segment_count(cli):
    cli("meanshift", save_image("a.png", generate_discs()), "-o", "y.png", "--scene", "objects", "--segments", 10)
    assert "ground" not in read_summary("y")
    assert load_array("y.labels.png").min() == 1


def test_commands_accept_image_without_objects(cli):
    save_image("a.png", add_noise(np.full((60, 80), 90), 3))
    output_types = "color,labels,json,overlay,false-color,boundaries"
    arguments = "meanshift", "a.png", "--scene", "objects", "--write", output_types
    assert "0 segments" in cli(*arguments).errors
    assert "0 segments, scene objects, already" in cli(*arguments, "--resume").errors
    assert read_summary("segmented/a.meanshift")["segments"] == []
    assert not load_array("segmented/a.meanshift.labels.png").any()
    assert (load_array("segmented/a.meanshift.png") == (90, 90, 90)).all()

    save_image("truth/a.png", np.zeros((60, 80), np.uint8))
    assert json.loads(cli("evaluate", "segmented", "--truth", "truth", "--json").stdout)["object_f1"] == 1
    process = cli("compare", "a.png", "-o", "sheet.png", "--method", "meanshift", "--sweep", "scene=photo,objects")
    assert "2 results" in process.errors


def test_batch_reports_different_automatic_scenes(cli):
    inputs = [SAMPLES / name for name in ("chelsea.png", "farmland.tif", "nuclei.tif")]
    process = cli("meanshift", *inputs, "--json")
    assert [json.loads(line)["scene"] for line in process.stdout.splitlines()] == ["photo", "aerial", "objects"]
    assert "auto chose differently" in process.errors.splitlines()[-1]
    assert "different" not in cli("meanshift", *inputs, "--scene", "aerial").errors


def test_objects_labels_keep_georeference_and_mark_background_as_nodata(cli):
    input_path = SAMPLES / "farmland.tif"
    cli("meanshift", input_path, "--scene", "objects")
    with (
        tifffile.TiffFile("segmented/farmland.meanshift.labels.tif") as output,
        tifffile.TiffFile(input_path) as source,
    ):
        assert output.geotiff_metadata == source.geotiff_metadata
        assert output.pages[0].nodata == 0


@pytest.mark.parametrize("method", ["meanshift", "ncut"])
def test_boundaries_output_thresholds_to_hierarchy_cut(cli, method):
    image = load_sample("chelsea.png")[::2, ::2]
    cli(method, save_image("a.png", image), "--write", "boundaries")
    boundary_map = load_array(f"segmented/a.{method}.boundaries.png")
    hierarchy = segtool.segment(image, method).hierarchy
    assert boundary_map.dtype == np.uint16
    assert isinstance(hierarchy, segtool.Hierarchy)
    for level in (0.1, 0.3, 0.5):
        labels = hierarchy.cut(level=level)
        padded = np.pad(labels, (0, 1), "edge")
        is_boundary = (labels != padded[1:, :-1]) | (labels != padded[:-1, 1:])
        assert is_boundary.any()
        assert np.array_equal(boundary_map > level * 65535, is_boundary)


def test_boundaries_output_excludes_mask_contour(cli):
    save_image("a.png", np.full((40, 60), 99, np.uint8))
    save_image("mask.png", ndimage.binary_dilation(np.eye(40, 60), iterations=5))
    cli("meanshift", "a.png", "--mask", "mask.png", "--write", "boundaries")
    assert not load_array("segmented/a.meanshift.boundaries.png").any()


def test_resume_detects_changed_scene_file(cli):
    shutil.copy(get_built_in_path("objects"), "my.scene")
    image = generate_discs()
    save_image("in/a.png", image)
    save_image("in/b.png", image[::-1])
    arguments = "meanshift", "in", "--scene", "my.scene", "--resume", "-j", 2
    assert cli(*arguments).errors.count("9 segments, scene my.scene") == 2
    assert cli(*arguments).errors.count("already done") == 2
    assert read_summary("segmented/a.meanshift")["parameters"]["scene"] == "my.scene"
    expected = segtool.mean_shift(image, scene="objects").labels
    assert is_same_partition(load_array("segmented/a.meanshift.labels.png"), expected)

    replace(load_scene("objects"), level=0.4).save("my.scene", force=True)
    assert "already done" not in cli(*arguments).errors


def test_command_rejects_output_that_is_its_scene_file(cli):
    shutil.copy(get_built_in_path("objects"), "x.json")
    process = cli("meanshift", save_image("a.png"), "--scene", "x.json", "-o", "x.png", "--force", status=2)
    assert "also an input" in process.errors


@pytest.mark.parametrize(
    ("modify_document", "cause"),
    [
        (lambda document: document.update(version=99), "newer segtool"),
        (lambda document: document["cost"]["cues"].append("aura"), "newer segtool"),
        (lambda document: document["cost"]["trees"][0].pop("values"), "missing key 'values'"),
        (lambda document: document.update(tuning={"object_size": 9, "zoom": 1, "axes": [[1], [2, 3]]}), "'axes' must"),
        (lambda document: document.update(tuning={"object_size": -9, "zoom": 1, "axes": None}), "'object_size' must"),
    ],
)
def test_command_rejects_invalid_scene_file_once_before_writing(cli, modify_document, cause):
    document = json.loads(get_built_in_path("objects").read_text())
    modify_document(document)
    Path("bad.scene").write_text(json.dumps(document))
    process = cli("ncut", save_image("a.png"), save_image("b.png"), "--scene", "bad.scene", status=2)
    (line,) = process.errors.splitlines()
    assert "bad.scene" in line
    assert cause in line
    assert list(read_files(".")) == ["a.png", "b.png", "bad.scene"]
