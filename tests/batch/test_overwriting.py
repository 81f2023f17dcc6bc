"""Which files a run may replace, and which it must leave unchanged."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import COLORS, SAMPLES, load_array, make_rectangle_labels, posix_only, read_files, save_image
from PIL import Image

from segtool.batch.job import JobConfig, run_job
from segtool.batch.planning import plan_jobs
from segtool.errors import ImageError, UsageError
from segtool.io.atomic import write_atomically
from segtool.io.manifest import Manifest, write_standalone_file
from segtool.io.writers.images import IMAGE_FORMATS
from segtool.options import KMeansOptions
from segtool.scenes.scene import load_scene

TESTS = SAMPLES.parent / "tests"
TWO_REGION_IMAGE = COLORS[make_rectangle_labels() // 2]
LABELS = "segmented/a.kmeans.labels.png"
SUMMARY = "segmented/a.kmeans.json"
DEFAULT_TYPES = ("color", "labels", "json")


@pytest.fixture
def assert_rejected(cli):
    """Check that a command writes nothing, and that its one-line error names `path` and --force."""

    def check_command(path, *arguments):
        before = read_files(".")
        (line,) = cli(*arguments, status=2).errors.splitlines()
        assert path in line
        assert "--force" in line
        assert read_files(".") == before

    return check_command


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_image("a.png")


def run_in_process(output_types, segments=4, label_format=None, output="segmented", resume=False):
    config = JobConfig(KMeansOptions(segments=segments), tuple(output_types), resume=resume)
    (job,) = plan_jobs([("a.png", "")], output, label_format, config)
    result = run_job(job, config)
    assert result.error is None
    return result


def read_outputs(directory="segmented"):
    return {path.as_posix(): path.read_bytes() for path in Path(directory).iterdir() if path.is_file()}


def edit_labels(path):
    is_npy = path.endswith(".npy")
    labels = np.load(path) if is_npy else load_array(path).copy()
    labels[0, 0] = 1
    if is_npy:
        np.save(path, labels)
    else:
        save_image(path, labels)


@pytest.mark.parametrize("suffix", IMAGE_FORMATS)
def test_run_replaces_only_own_image(cli, assert_rejected, suffix):
    output_path = save_image(f"a{suffix}", TWO_REGION_IMAGE)
    input_path = save_image("b.png")
    arguments = "kmeans", "-o", output_path, input_path, "--write", "color"
    assert_rejected(output_path, *arguments)
    cli(*arguments, "--force")
    assert abs(np.asarray(Image.open(output_path).convert("RGB"), int) - load_array(input_path)).mean() < 3
    cli(*arguments, "--segments", 2)


@pytest.mark.parametrize(
    ("user_file", "arguments"),
    [
        ("x.labels.png", "-o x.png"),
        ("x.labels.tif", "-o x.png --label-format tiff"),
        ("x.labels.npy", "-o x.png --label-format npy"),
        ("x.json", "-o x.png"),
        ("segmented/a.kmeans.png", ""),
        ("segmented/a.kmeans.overlay.png", "--write overlay"),
    ],
)
def test_run_protects_user_file_with_generated_name(cli, assert_rejected, user_file, arguments):
    save_image("a.png")
    Path("segmented").mkdir()
    Path(user_file).write_text("{}")
    assert_rejected(user_file, "kmeans", "a.png", *arguments.split())
    cli("kmeans", "a.png", *arguments.split(), "--force")
    assert Path(user_file).read_bytes() != b"{}"


def test_run_keeps_user_mask_under_same_prefix(cli):
    np.save("x.labels.npy", (make_rectangle_labels() > 0).astype(np.uint16))
    before = Path("x.labels.npy").read_bytes()
    assert "x.labels.npy" not in cli("kmeans", save_image("a.png"), "-o", "x.png", "--force").errors
    assert Path("x.labels.npy").read_bytes() == before


def test_run_overwrites_empty_file_without_force(cli):
    Path("x.png").touch()
    cli("kmeans", save_image("a.png"), "-o", "x.png")
    assert np.array_equal(load_array("x.png"), load_array("a.png"))


def test_force_never_replaces_input(cli):
    assert "also an input" in cli("kmeans", save_image("a.png"), "-o", "a.png", "--force", status=2).errors


@pytest.mark.parametrize(("label_format", "suffix"), [("png", "png"), ("tiff", "tif"), ("npy", "npy")])
def test_run_protects_edited_labels(cli, assert_rejected, label_format, suffix):
    arguments = "kmeans", save_image("a.png"), "--label-format", label_format
    cli(*arguments)
    original = read_files("segmented")
    labels = f"segmented/a.kmeans.labels.{suffix}"
    edit_labels(labels)
    assert_rejected(labels, *arguments)
    assert_rejected(labels, *arguments, "--resume")
    cli(*arguments, "--resume", "--force")
    assert read_files("segmented") == original


@pytest.mark.parametrize(
    ("old", "new"), [('"label": 1,', '"label": 1, "name": "sky",'), ("\n}", ', "note": 1}'), ('"checksum"', '"x"')]
)
def test_run_protects_edited_summary(source, old, new):
    run_in_process(DEFAULT_TYPES)
    Path(SUMMARY).write_text(Path(SUMMARY).read_text().replace(old, new))
    with pytest.raises(UsageError, match="json was changed"):
        run_in_process(DEFAULT_TYPES, resume=True)


def test_job_protects_labels_edited_after_plan(source):
    run_in_process(DEFAULT_TYPES)
    config = JobConfig(KMeansOptions(), DEFAULT_TYPES)
    (job,) = plan_jobs([(source, "")], "segmented", None, config)
    edit_labels(LABELS)
    before = read_files(".")
    assert "labels.png was changed" in run_job(job, config).error
    assert read_files(".") == before


def test_compare_replaces_only_own_image(cli, assert_rejected):
    arguments = "compare", save_image("a.png"), "-o", save_image("b.jpg"), "--method", "kmeans"
    assert_rejected("b.jpg", *arguments)
    cli(*arguments, "--force")
    cli(*arguments, "--set", "segments=2")


def test_scene_save_replaces_only_unedited_file(tmp_path):
    path = tmp_path / "a.scene"
    load_scene("photo").save(path)
    load_scene("aerial").save(path)
    path.write_bytes(path.read_bytes() + b"\n")
    with pytest.raises(UsageError, match="was changed"):
        load_scene("photo").save(path)


def test_run_protects_results_of_other_existing_image(cli, assert_rejected):
    save_image("monday/a.png")
    save_image("tuesday/a.png", TWO_REGION_IMAGE)
    save_image("copy/a.png")
    cli("kmeans", "monday")
    assert_rejected("monday/a.png", "kmeans", "tuesday")
    cli("kmeans", "copy")
    cli("kmeans", "tuesday", "--force")
    save_image("tuesday/a.png", TWO_REGION_IMAGE[::-1])
    cli("kmeans", "./tuesday")
    shutil.rmtree("tuesday")
    cli("kmeans", "monday")
    assert load_array(LABELS).max() == 4


@pytest.mark.parametrize("output_types", ["labels", "labels,json"])
def test_run_recognizes_other_image_from_other_directory(cli, output_types):
    save_image("monday/a.png")
    save_image("tuesday/a.png", TWO_REGION_IMAGE)
    arguments = "kmeans", "a.png", "-o", "../out", "--write", output_types
    cli(*arguments, cwd="monday")
    assert "../monday/a.png" in cli(*arguments, cwd="tuesday", status=2).errors


def test_run_reuses_explicit_name_for_other_image(cli):
    cli("kmeans", save_image("a.png"), "-o", "x.png")
    cli("kmeans", save_image("b.png", TWO_REGION_IMAGE), "-o", "x.png")
    assert load_array("x.labels.png").max() == 2


@pytest.mark.parametrize("seed", range(3))
def test_run_sequence_needs_no_force_and_changes_only_requested_files(source, seed):
    """The oracle is a dictionary of the options with which each file was last written."""
    rng = np.random.default_rng(seed)
    Path("segmented").mkdir()
    segments_by_path = {}
    for _ in range(30):
        output_types = rng.choice([*DEFAULT_TYPES, "overlay", "table"], rng.integers(1, 4), replace=False).tolist()
        segments = int(rng.integers(2, 5))
        output = str(rng.choice(["segmented", "segmented/a.kmeans.jpg"]))
        before = read_outputs()
        result = run_in_process(output_types, segments, str(rng.choice(["png", "npy"])), output)
        written_paths = {Path(path).as_posix() for path in result.outputs.values()}
        segments_by_path |= dict.fromkeys(written_paths, segments)
        after = read_outputs()
        assert after.keys() == segments_by_path.keys()
        assert all(after[path] == content for path, content in before.items() if path not in written_paths)
        reported_names = [notice.partition(": ")[2] for notice in result.notices if "another segmentation" in notice]
        expected_names = {Path(path).name for path, count in segments_by_path.items() if count != segments}
        assert set(", ".join(reported_names).split(", ")) - {""} == expected_names
        if "json" in output_types:
            digests = {sha256(after[path]).hexdigest() for path in after if segments_by_path[path] == segments}
            assert set(json.loads(after[SUMMARY])["outputs"].values()) <= digests


def test_summary_takes_over_hidden_manifest(source):
    run_in_process(["labels"])
    assert Path("segmented/.segtool/a.kmeans").is_file()
    run_in_process(["json"])
    assert sorted(os.listdir("segmented")) == ["a.kmeans.json", "a.kmeans.labels.png"]
    assert json.loads(Path(SUMMARY).read_text())["outputs"] == {"labels": sha256(Path(LABELS).read_bytes()).hexdigest()}


def test_resume_repeats_run_whose_labels_were_replaced(source):
    run_in_process(DEFAULT_TYPES)
    run_in_process(["labels"], segments=2)
    assert run_in_process(DEFAULT_TYPES, resume=True).status == "done"
    assert load_array(LABELS).max() == 4


def test_run_recreates_deleted_summary_only_for_same_outputs(source):
    run_in_process(DEFAULT_TYPES)
    original = read_files("segmented")
    os.remove(SUMMARY)
    with pytest.raises(UsageError, match="force=True"):
        run_in_process(DEFAULT_TYPES, segments=2)
    run_in_process(DEFAULT_TYPES)
    assert read_files("segmented") == original


@pytest.mark.parametrize("output_types", [DEFAULT_TYPES, ["labels"]])
def test_run_replaces_outputs_in_copied_directory(source, output_types):
    run_in_process(output_types)
    shutil.copytree("segmented", "deep/copy")
    run_in_process(output_types, segments=2, output="deep/copy")
    assert load_array("deep/copy/a.kmeans.labels.png").max() == 2


@pytest.mark.parametrize("content", ["", "[]", '{"files": [{"suffix": 1}]}'])
def test_corrupt_hidden_manifest_protects_files(source, content):
    run_in_process(["labels"])
    Path("segmented/.segtool/a.kmeans").write_text(content)
    with pytest.raises(UsageError, match="force=True"):
        run_in_process(["labels"])


@posix_only
def test_manifest_records_concurrent_writers(tmp_path):
    suffixes = [f".{index}" for index in range(40)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda suffix: write_standalone_file(f"{tmp_path}/x{suffix}", "test", [b"1"]), suffixes))
    assert Manifest(f"{tmp_path}/x").entries.keys() == set(suffixes)


@pytest.mark.parametrize("rename_count", range(8))
def test_run_needs_no_force_after_kill(source, rename_count):
    run_in_process(["color", "labels", "json", "table"])
    code = f"""
import itertools, os
renames, replace = itertools.count(), os.replace
os.replace = lambda *paths: os._exit(9) if next(renames) == {rename_count} else replace(*paths)
from segtool.__main__ import main
main()
"""
    assert subprocess.run([sys.executable, "-B", "-c", code, "kmeans", source, "--segments", "2"]).returncode == 9
    run_in_process(["color", "labels", "json", "table"], segments=3)
    assert not Path("segmented/.segtool/a.kmeans").exists()


@pytest.mark.parametrize("release", ["0.1.0", "24eb073"])
def test_commands_accept_summary_of_earlier_release(cli, release):
    shutil.copytree(TESTS / f"written_by_{release}", ".", dirs_exist_ok=True)
    labels = "segmented/whole.kmeans.labels.png"
    assert len(cli("collect", labels, "-o", "-").stdout.splitlines()) == 5
    cli("evaluate", labels, "--truth", save_image("truth.png", make_rectangle_labels().astype(np.uint8) + 1))
    cli("kmeans", "in/whole.png", "--segments", 4, "--resume")
    cli("kmeans", "in/whole.png", "--segments", 3, "--write", "json")
    cli("kmeans", "in/whole.png", "--segments", 2, "--write", "color,labels,table")
    assert load_array(labels).max() == 2


def test_run_finds_file_names_for_summary_of_earlier_release(cli, assert_rejected):
    shutil.copytree(TESTS / "written_by_24eb073", ".", dirs_exist_ok=True)
    save_image("explicit/x.png")
    assert_rejected("x.png", "kmeans", "in/whole.png", "-o", "explicit/x.png")
    cli("kmeans", "in/whole.png", "-o", "explicit/x.jpg", "--label-format", "npy", "--segments", 2)
    edit_labels("segmented/whole.kmeans.labels.png")
    assert "was changed" in cli("collect", "segmented", "-o", "-", status=1).errors


def test_outputs_without_manifest_need_force_once(cli, assert_rejected):
    shutil.copytree(TESTS / "written_by_0.1.0", ".", dirs_exist_ok=True)
    assert_rejected("bare.kmeans.png", "kmeans", "in")
    cli("kmeans", "in", "--force")
    cli("kmeans", "in", "--segments", 2)


def test_labels_fall_back_to_tiff_above_16_bits(cli):
    np.save("a.npy", np.random.default_rng(0).random((260, 260), np.float32))
    arguments = "felzenszwalb", "a.npy", "--scale", 1e-6, "--sigma", 0, "--min-size", 1, "--write", "labels,json"
    arguments += "-o", "x.png"
    assert "--label-format" in cli(*arguments, "--label-format", "png", status=1).errors
    save_image("x.labels.tif", np.ones((260, 260), np.uint8))
    assert "x.labels.tif was not written by segtool" in cli(*arguments, status=1).errors
    assert "also an input" in cli(*arguments, "--mask", "x.labels.tif", "--force", status=1).errors
    assert json.loads(cli(*arguments, "--force", "--json").stdout)["outputs"]["labels"] == "x.labels.tif"
    assert tifffile.imread("x.labels.tif").max() > 65535
    assert "already done" in cli(*arguments, "--resume").errors


@posix_only
def test_run_writes_nothing_if_one_name_is_too_long(cli):
    max_length = os.pathconf(".", "PC_NAME_MAX")
    long_name = save_image("x" * (max_length - len(".kmeans.json")) + ".png")
    assert "too long" in cli("kmeans", long_name, save_image("a.png"), status=1).errors
    assert sorted(os.listdir("segmented")) == ["a.kmeans.json", "a.kmeans.labels.png", "a.kmeans.png"]


@pytest.mark.parametrize("failing_index", range(4))
def test_write_atomically_undoes_failed_rename(tmp_path, monkeypatch, failing_index):
    renames = itertools.count()

    def replace(source, destination, replace=os.replace):
        if next(renames) == failing_index:
            raise PermissionError(13, "Permission denied")
        replace(source, destination)

    monkeypatch.chdir(tmp_path)
    before = {"old": b"1"}
    write_atomically(before)
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(ImageError, match="Permission denied"):
        write_atomically({"new": b"3", "old": b"4"})
    assert read_files(".") == before
