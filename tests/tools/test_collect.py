"""`segtool collect`, whose files are read back with pandas and pycocotools."""

import codecs
import io
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas
import pytest
import tifffile
from helpers import COLORS, SAMPLES, add_noise, load_array, make_rectangle_labels, read_files, save_image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from shapes import make_random_labels

import segtool
from segtool.io.readers import tiff
from segtool.tools import collect, stored_results

FIRST_RELEASE_DIRECTORY = SAMPLES.parent / "tests" / "written_by_0.1.0"


@pytest.fixture
def expected_results(cli):
    """Segment three images into out/, and return the expected results by input path."""
    images = {
        "in/a.png": add_noise(60 * make_rectangle_labels(), 2),
        "in/deep/é, b.png": COLORS[make_random_labels(2)[0] % 4],
    }
    images["in/z.png"] = COLORS[make_rectangle_labels(30, 20)]
    for path, pixels in images.items():
        save_image(path, pixels)
    cli("kmeans", "-r", "in", "--segments", 4, "-o", "out")
    return {path: segtool.segment(path, "kmeans", segments=4) for path in images}


def test_collect_table_has_rows_of_all_results(cli, expected_results):
    cli("collect", "out", "-o", "out/all.csv")
    content = Path("out/all.csv").read_bytes()
    assert content.startswith(codecs.BOM_UTF8)
    table = pandas.read_csv("out/all.csv")
    assert set(table["image"]) == set(expected_results)
    assert set(table["method"]) == {"kmeans"}
    for path, result in expected_results.items():
        rows = table[table["image"] == path].dropna(axis=1).iloc[:, 2:].reset_index(drop=True)
        pandas.testing.assert_frame_equal(rows, pandas.DataFrame(result.table()), check_dtype=False)

    cli("kmeans", "-r", "in", "--segments", 4, "-o", "out", "--write", "table")
    shutil.rmtree("in")
    assert "note" not in cli("collect", "out", "out/a.kmeans.json", "-o", "out/all.csv").errors
    assert Path("out/all.csv").read_bytes() == content
    assert cli("collect", "out", "-o", "-").stdout == content


def test_collect_coco_masks_match_labels(cli, expected_results):
    for _ in range(2):  # the second run must recognize the file from its manifest
        cli("collect", "out", "-o", "out/coco.json")
    coco = COCO("out/coco.json")
    assert {image["file_name"] for image in coco.imgs.values()} == set(expected_results)
    for image in coco.imgs.values():
        result = expected_results[image["file_name"]]
        annotations = coco.imgToAnns[image["id"]]
        assert len(annotations) == result.segment_count
        for annotation in annotations:
            assert np.array_equal(coco.annToMask(annotation), result.labels == annotation["segment_label"])
            assert annotation["bbox"] == list(coco_masks.toBbox(coco.annToRLE(annotation)))
            assert annotation["area"] == coco_masks.area(coco.annToRLE(annotation))


def test_collect_uses_summary_means_if_source_changed(cli, expected_results):
    save_image("in/z.png", COLORS[3 - make_rectangle_labels(30, 20)])
    process = cli("collect", "out/z.kmeans.labels.png", "-o", "-")
    rows = pandas.read_csv(io.BytesIO(process.stdout))
    assert "in/z.png" in process.errors
    assert rows["std_1"].isna().all()
    for name in ("mean_2", "perimeter"):
        assert np.allclose(rows[name], expected_results["in/z.png"].table()[name])


@pytest.mark.parametrize("name", ["all.csv", "coco.json"])
def test_collect_reports_and_skips_invalid_results(cli, expected_results, name):
    save_image("out/a.kmeans.labels.png", load_array("out/a.kmeans.labels.png")[::-1])
    Path("out/z.kmeans.json").write_text('{"schema": 1')
    save_image("out/unlisted.labels.png")
    Path("out/notes.json").write_text("[]")
    errors = cli("collect", "out", "-o", name, status=1).errors
    for prefix in ("a.kmeans", "z.kmeans", "unlisted"):
        assert f"out/{prefix}: skipped" in errors
    assert "notes" not in errors
    assert "1 result," in errors
    assert b"deep" in Path(name).read_bytes()
    assert b"a.png" not in Path(name).read_bytes()


def test_collect_changes_no_file_on_usage_error(cli, expected_results):
    Path("user.csv").write_text("a,b\n")
    original_files = read_files(".")
    assert "--force" in cli("collect", "out", "-o", "user.csv", status=2).errors
    assert "also an input" in cli("collect", "out", "-o", "out/a.kmeans.json", "--force", status=2).errors
    assert ".csv" in cli("collect", "out", "-o", "all.xlsx", status=2).errors
    assert "no usable result" in cli("collect", "out", "--method", "ncut", "-o", "all.csv", status=2).errors
    assert read_files(".") == original_files


def test_collect_escapes_formula_in_file_name(cli):
    cli("kmeans", save_image("=1+1;=2.png"))
    assert cli("collect", "segmented", "-o", "-").stdout.splitlines()[1].startswith(b'"\'=1+1;=2.png",kmeans,1,')


def test_collect_reads_results_of_first_release(cli):
    shutil.copytree(FIRST_RELEASE_DIRECTORY, "results")
    process = cli("collect", "results", "-o", "-", status=1)
    rows = pandas.read_csv(io.BytesIO(process.stdout))
    image_rows = rows[rows["image"] == "in/whole.png"]
    labels = load_array(next(Path("results").rglob("whole.*.labels.png")))
    assert list(image_rows["pixels"]) == list(np.bincount(labels.ravel())[1:])
    assert image_rows["std_1"].notna().all()
    assert "bare" in process.errors


def collect_rows(cli, directory="segmented", status=0):
    return pandas.read_csv(io.BytesIO(cli("collect", directory, "-o", "-", status=status).stdout))


def save_stack(frame_count):
    frames = np.stack([(60 * make_rectangle_labels() + frame).astype(np.uint8) for frame in range(frame_count)])
    tifffile.imwrite("stack.tif", frames, photometric="minisblack")
    return "stack.tif"


@pytest.mark.parametrize("output_types", ["labels,table,json", "labels,table"])
def test_collect_rejects_table_of_edited_labels(cli, output_types):
    cli("kmeans", save_image("a.png"), "--write", output_types)
    save_image("segmented/a.kmeans.labels.png", load_array("segmented/a.kmeans.labels.png")[::-1])
    assert "a.kmeans.labels.png was changed" in cli("collect", "segmented", "-o", "-", status=1).errors


@pytest.mark.parametrize(
    ("output_types", "expected_count"), [("labels", 2), ("table", 2), ("labels,json", 2), ("overlay", 4)]
)
def test_collect_uses_latest_run_with_measurements(cli, output_types, expected_count):
    cli("kmeans", save_image("a.png"), "--segments", 4, "--write", "labels,table,json")
    cli("kmeans", "a.png", "--segments", 2, "--write", output_types)
    rows = collect_rows(cli)
    assert len(rows) == expected_count
    assert rows["std_1"].notna().all()


def test_collect_does_not_pair_summary_with_older_labels(cli):
    cli("kmeans", save_image("a.png"), "--segments", 4, "--write", "labels,table")
    cli("kmeans", "a.png", "--segments", 2, "--write", "json")
    assert "no label image" in cli("collect", "segmented", "-o", "-", status=1).errors


@pytest.mark.parametrize("options", [(), ("--frame", 1), ("--segments", 2), ("--write", "table")])
def test_collect_counts_each_frame_once(cli, options):
    cli("kmeans", save_stack(2), *options)
    cli("kmeans", "stack.tif", "--frame", "all", "--segments", 4)
    assert collect_rows(cli)["frame"].tolist() == [0] * 4 + [1] * 4


@pytest.mark.parametrize("is_source_deleted", [False, True])
def test_collect_skips_frames_of_longer_stack(cli, is_source_deleted):
    cli("kmeans", save_stack(5), "--frame", "all")
    cli("kmeans", save_stack(2), "--frame", "all")
    if is_source_deleted:
        Path("stack.tif").unlink()
    assert set(collect_rows(cli)["frame"]) == {0, 1}


def test_collect_rejects_frames_of_interrupted_rerun(cli):
    cli("kmeans", save_stack(2), "--frame", "all", "--segments", 4)
    cli("kmeans", "stack.tif", "--frame", "all", "--segments", 2, "-o", "rerun")
    for path in Path("rerun").glob("stack.f000.*"):
        shutil.copy(path, "segmented")
    assert collect_rows(cli, status=1)["frame"].tolist() == [0, 0]


def test_collect_keeps_images_named_like_frames(cli):
    cli("kmeans", save_image("a.png"), save_image("a.f000.png", COLORS[3 - make_rectangle_labels()]))
    assert set(collect_rows(cli)["image"]) == {"a.png", "a.f000.png"}


def test_collect_indexes_stack_once(cli, monkeypatch):
    cli("kmeans", save_stack(5), "--frame", "all")
    build_frame_index = Mock(wraps=tiff.build_frame_index)
    monkeypatch.setattr(tiff, "build_frame_index", build_frame_index)
    for prefix in stored_results.find_prefixes(("segmented",)):
        result = stored_results.open_result(prefix, None)
        assert collect._read_source(result, result.read_labels().pixels.shape[:2]) is not None
    assert build_frame_index.call_count == 1


def test_find_source_hashes_stack_once(cli, monkeypatch):
    cli("kmeans", save_stack(5), "--frame", "all")
    hashed_paths = []
    compute_digest = stored_results.try_compute_digest

    def record_digest(path):
        hashed_paths.append(path)
        return compute_digest(path)

    monkeypatch.setattr(stored_results, "try_compute_digest", record_digest)
    prefixes = stored_results.find_prefixes(("segmented",))
    stored_results.find_superseded_frames(prefixes, None)
    assert all(stored_results.open_result(prefix, None).find_source() for prefix in prefixes)
    assert len(hashed_paths) == 1
