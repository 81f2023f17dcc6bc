"""The outputs and usage errors of the segmentation commands."""

import io
import json
import os
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import (
    COLORS,
    SAMPLES,
    load_array,
    load_sample,
    make_rectangle_labels,
    read_files,
    save_image,
)

import segtool
from segtool.outputs.registry import OUTPUT_TYPES


@pytest.mark.parametrize(("method", "function"), [("meanshift", segtool.mean_shift), ("ncut", segtool.normalized_cut)])
def test_outputs_match_each_other_and_python_api(cli, method, function):
    source = SAMPLES / "coffee.png"
    process = cli(method, source, "--write", "color,labels,json,overlay,false-color")
    assert process.stdout == b""
    assert len(process.errors.splitlines()) == 1
    assert len(read_files("segmented")) == 5

    prefix = f"segmented/coffee.{method}"
    labels = load_array(f"{prefix}.labels.png")
    assert labels.dtype == np.uint16
    assert np.array_equal(labels, function(segtool.read_image(source)).labels)

    summary = json.loads(Path(f"{prefix}.json").read_text())
    assert summary["schema"] == 1
    assert summary["method"] == method
    assert summary["segment_count"] == labels.max()
    digest = sha256(source.read_bytes()).hexdigest()
    assert summary["input"] == {"path": str(source), "sha256": digest, "width": 600, "height": 400, "channels": 3}

    mean_colors = load_array(f"{prefix}.png")
    for segment in summary["segments"]:
        mask = labels == segment["label"]
        assert segment["pixels"] == mask.sum()
        assert segment["fraction"] == mask.mean()
        assert np.allclose(segment["centroid"], np.argwhere(mask).mean(0)[::-1], atol=0.01)
        assert (mean_colors[mask] == list(bytes.fromhex(segment["color"][1:]))).all()
        assert np.allclose(mean_colors[mask][0], segment["mean"], atol=0.5)

    is_boundary = labels[1:] != labels[:-1]
    false_color = load_array(f"{prefix}.false-color.png")
    assert np.array_equal((false_color[1:] != false_color[:-1]).any(2), is_boundary)
    is_drawn = (load_array(f"{prefix}.overlay.png") != load_sample("coffee.png")).any(2)
    assert is_drawn[:-1][is_boundary].all()
    assert is_drawn.mean() < 0.1


@pytest.mark.parametrize("output_type", OUTPUT_TYPES, ids=lambda output_type: output_type.name)
def test_output_type_is_listed_written_and_skipped_by_scans(cli, output_type):
    method = output_type.methods[0]
    assert output_type.name in "".join(cli(method, "--help").stdout.decode().split())
    arguments = method, save_image("in/a.png"), "-o", "in", "--write", output_type.name
    cli(*arguments)
    cli(*arguments, "--segments", 2)
    assert set(os.listdir("in")) - {".segtool"} == {"a.png", f"a.{method}{output_type.full_suffixes[0]}"}
    assert len(cli(method, "in", "-n").stdout.splitlines()) == 1


def test_explicit_output_path_sets_prefix_of_all_outputs(cli):
    output_types = "color,labels,json,eigenvectors"
    cli("ncut", save_image("a.png"), "-o", "deep/x.webp", "--write", output_types, "--label-format", "npy")
    assert set(read_files("deep")) == {"x.webp", "x.labels.npy", "x.json", "x.eigenvectors.png"}
    assert np.array_equal(load_array("deep/x.webp"), load_array("a.png"))
    assert load_array("deep/x.eigenvectors.png").std() > 30


def test_large_outputs_round_trip_exactly(cli):
    image = COLORS[make_rectangle_labels(1000, 1200)]
    cli("meanshift", save_image("a.png", image), "-o", "x.png")
    assert np.array_equal(load_array("x.png"), image)
    assert np.array_equal(load_array("x.labels.png"), segtool.mean_shift(image).labels)


def test_command_reads_stdin_and_writes_stdout(cli):
    content = Path(save_image("a.png")).read_bytes()
    encoded_image = cli("meanshift", "-", "-o", "-", input=content).stdout
    assert np.array_equal(load_array(io.BytesIO(encoded_image)), load_array("a.png"))
    summary = json.loads(cli("ncut", "-", "-o", "-", "--write", "json", input=content).stdout)
    assert summary["segment_count"] == 4
    assert list(read_files(".")) == ["a.png"]


def test_label_format_png_rejects_labels_above_16_bits(cli):
    save_image("a.png", np.random.default_rng(0).integers(0, 256, (260, 260, 3), np.uint8))
    arguments = "felzenszwalb", "a.png", "--scale", "0.001", "--sigma", "0", "--min-size", "1"
    assert "--label-format" in cli(*arguments, "--label-format", "png", status=1).errors
    assert not Path("segmented").exists()
    cli(*arguments, "--label-format", "tiff")
    assert len(np.unique(tifffile.imread("segmented/a.felzenszwalb.labels.tif"))) > 65535


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("meanshift --bandwidth nan", "--bandwidth"),
        ("meanshift --bandwidth wide", "--bandwidth"),
        ("meanshift --spatial-bandwidth inf", "--spatial-bandwidth"),
        ("meanshift --segments 2.5", "--segments"),
        ("meanshift --kernel box", "--kernel"),
        ("meanshift --bandwith 3", "--bandwith"),
        ("meanshift --no-merge --segments 3", "--no-merge"),
        ("meanshift --features color --spatial-bandwidth 3", "--features color"),
        ("meanshift --write eigenvectors", "eigenvectors"),
        ("meanshift --write json --label-format npy", "--label-format"),
        ("meanshift --write color --resume", "--resume"),
        ("meanshift -o - --write color,json", "one output type"),
        ("meanshift -o x.heic", "x.heic"),
        ("meanshift --mask missing.png", "missing.png"),
        ("meanshift -j 0", "-j"),
        ("meanshift --scene missing.scene", "missing.scene"),
        ("meanshift --scene a.png", "invalid scene file"),
        ("meanshift --write boundaries --no-merge", "--no-merge"),
        ("meanshift --write boundaries --features color", "--features color"),
        ("ncut --write boundaries --graph grid", "--graph grid"),
        ("kmeans --write boundaries", "boundaries"),
        ("ncut --partition mincut --write eigenvectors", "--partition mincut"),
        ("ncut --radius 3", "--graph local"),
        ("ncut --graph grid --sigma-space 3", "--sigma-space"),
        ("ncut --partition kway --threshold 0.1", "--threshold"),
    ],
)
def test_usage_error_is_one_line(cli, arguments, expected_text):
    (line,) = cli(*arguments.split(), save_image("a.png"), status=2).errors.splitlines()
    assert expected_text in line
    assert list(read_files(".")) == ["a.png"]
