"""The command `segtool fit` and the function `segtool.fit`."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import add_noise, read_files, save_image
from scene_images import IMAGE_SIDE, generate_colored_discs, generate_disc_labels
from scipy import ndimage

import segtool

FIT_ARGUMENTS = "fit", "in", "--truth", "truth", "--like", "objects", "-o", "red.scene"
IMAGE_SHAPE = IMAGE_SIDE, IMAGE_SIDE


def generate_discs_in_weak_band(seed):
    """Return eight bands of correlated clutter, one of which has low-contrast discs, and their ground truth."""
    rng = np.random.default_rng(seed)
    discs = generate_disc_labels(rng)
    clutter = ndimage.gaussian_filter(rng.normal(size=(*IMAGE_SHAPE, 3)), (5, 5, 0))
    bands = 3000 + 7000 * clutter @ np.random.default_rng(0).uniform(0.2, 1, (3, 8))
    bands[..., 5] += 130 * (discs > 0)
    return rng.normal(bands, 30).astype(np.uint16), discs


def generate_confluent_cells(seed):
    """Return an image of 16 adjacent cells with bright membranes and nuclei, and its ground truth."""
    rng = np.random.default_rng(seed)
    coordinates = np.indices(IMAGE_SHAPE).transpose(1, 2, 0)
    centers = (np.argwhere(np.ones((4, 4))) + rng.uniform(0.25, 0.75, (16, 2))) * IMAGE_SIDE / 4
    distances = np.linalg.norm(coordinates[:, :, None] - centers, axis=3)
    labels = distances.argmin(2) + 1
    is_membrane = ndimage.morphological_gradient(labels, 2) > 0
    is_nucleus = distances.min(2) < 7
    clean = ndimage.gaussian_filter(60.0 + 70 * is_membrane + 100 * is_nucleus, 0.8)
    return add_noise(clean, 8, seed), labels


def compute_object_f1(labels, truth):
    segments, objects = ([image == label for label in np.unique(image) if label] for image in (labels, truth))
    match_count = sum((a & b).sum() > (a | b).sum() / 2 for a in segments for b in objects)
    return 2 * match_count / (len(segments) + len(objects))


def save_training_set(image_count):
    for seed in range(image_count):
        image, truth = generate_colored_discs(seed)
        save_image(f"in/{seed}.png", image)
        save_image(f"truth/{seed}.png", truth.astype(np.uint8))


@pytest.mark.parametrize(
    ("generate_image", "like"),
    [
        (generate_colored_discs, "objects"),
        (generate_discs_in_weak_band, "objects"),
        (generate_confluent_cells, "aerial"),
    ],
)
def test_fit_learns_new_image_type_from_four_images(generate_image, like, tmp_path):
    images, truths = zip(*map(generate_image, range(4)), strict=True)
    scene = segtool.fit(images, truths, like=like, jobs=1)
    image, truth = generate_image(99)
    result = segtool.mean_shift(image, scene=scene)
    built_in_score = compute_object_f1(segtool.mean_shift(image, scene=like).labels, truth)
    assert compute_object_f1(result.labels, truth) > max(0.8, built_in_score + 0.1)
    assert scene.held_out.fitted > 0.75
    assert json.loads(json.dumps(result.parameters))["scene"] == "fitted"

    scene.save(tmp_path / "x.scene")
    assert np.array_equal(segtool.mean_shift(image, scene=tmp_path / "x.scene").labels, result.labels)
    if generate_image is generate_discs_in_weak_band:
        with pytest.raises(segtool.ImageError, match="8 non-RGB bands, but this image has 4"):
            segtool.mean_shift(image[..., :4], scene=scene)
        with pytest.raises(segtool.UsageError, match="color_space"):
            segtool.mean_shift(image, scene=scene, color_space="luv")


def test_fit_command_is_deterministic_and_agrees_with_evaluate(cli):
    save_training_set(3)
    fitted_score, built_in_score = map(float, re.findall(r"\d\.\d{3}", cli(*FIT_ARGUMENTS, "-j", 1).stdout.decode()))
    assert fitted_score > built_in_score

    expected = Path("red.scene").read_bytes()
    process = cli(*FIT_ARGUMENTS, "-j", 3, "-q")
    assert Path("red.scene").read_bytes() == expected
    assert not process.stdout
    assert not process.errors

    cli("meanshift", "in", "--scene", "objects")
    report = json.loads(cli("evaluate", "segmented", "--truth", "truth", "--json").stdout)
    assert built_in_score == pytest.approx(report["object_f1"], abs=0.001)


def test_fit_command_accepts_single_image_with_binary_mask(cli):
    image, truth = generate_colored_discs(0)
    save_image("in/a.png", image)
    save_image("in/a.labels.png", truth > 0)
    assert "halves" in cli("fit", "in", "--truth", "in", "--like", "objects", "-o", "red.scene").stdout.decode()
    image, truth = generate_colored_discs(1)
    assert compute_object_f1(segtool.mean_shift(image, scene="red.scene").labels, truth) > 0.8


@pytest.mark.parametrize(
    ("inject_fault", "cause_pattern"),
    [
        (lambda: os.remove("truth/1.png"), "no (ground )?truth in truth for in/1.png"),
        (lambda: save_image("truth/1.png"), "in/1.png is 160x160,? but its (ground )?truth truth/1.png is 60x40"),
        (lambda: save_image("truth/1.png", np.zeros(IMAGE_SHAPE, np.uint8)), "truth/1.png is empty"),
        (lambda: Path("truth/1.png").write_text("?"), "truth/1.png"),
        (lambda: Path("in/1.png").write_text("?"), "in/1.png"),
        (lambda: save_image("in/1.jpg"), "both match"),
        (lambda: Path("red.scene").write_text("my notes"), "not written by segtool"),
        # `python -m` searches the current directory first, so these files shadow the package.
        (lambda: Path("lightgbm.py").write_text("raise ImportError"), "pip install lightgbm"),
        (lambda: Path("lightgbm.py").write_text("raise OSError('no libgomp.so.1')"), "apt install libgomp1"),
    ],
)
def test_fit_command_reports_error_in_one_line_and_writes_nothing(cli, inject_fault, cause_pattern):
    save_training_set(2)
    inject_fault()
    expected_files = read_files(".")
    (line,) = cli(*FIT_ARGUMENTS, status=2, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}).errors.splitlines()
    assert re.search(cause_pattern, line)
    assert read_files(".") == expected_files


def test_fit_command_keeps_built_in_scene_for_uninformative_images(cli):
    for seed in range(2):
        save_image(f"in/{seed}.png", np.full(IMAGE_SHAPE, 80, np.uint8))
        save_image(f"truth/{seed}.png", generate_disc_labels(np.random.default_rng(seed)).astype(np.uint8))
    assert "gained too little" in cli(*FIT_ARGUMENTS).errors
    image, _ = generate_colored_discs(0)
    labels = segtool.mean_shift(image, scene="red.scene").labels
    assert labels.any()
    assert np.array_equal(labels, segtool.mean_shift(image, scene="objects").labels)


def test_fit_command_never_overwrites_input(cli):
    save_training_set(2)
    assert "also an input" in cli(*FIT_ARGUMENTS[:-1], "truth/0.png", "--force", status=2).errors


def test_fit_errors_name_invalid_argument():
    image, truth = generate_colored_discs(0)
    with pytest.raises(segtool.UsageError, match="like must be"):
        segtool.fit([image], [truth], like="auto")
    with pytest.raises(segtool.UsageError, match="truths must be a list"):
        segtool.fit(image, truth)
    with pytest.raises(segtool.UsageError, match="got 2 and 1"):
        segtool.fit([image, image], [truth])
    with pytest.raises(segtool.ImageError, match=r"truths\[1\] is 160x80"):
        segtool.fit([image, image], [truth, truth[:80]])
