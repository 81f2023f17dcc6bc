"""Matching ground truth files to images by name."""

from pathlib import Path

import pytest
from helpers import save_image

import segtool
from segtool.tools.ground_truth import match_ground_truth


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def match_directory(truth_directory):
    matches = match_ground_truth([(path.as_posix(), "") for path in sorted(Path("in").iterdir())], truth_directory)
    return {image: truth.as_posix() for image, truth in matches.items()}


@pytest.mark.parametrize("directory", ["in", "truth"])
@pytest.mark.parametrize(
    "name", ["a_mask.tif", "a_masks.png", "a_cp_masks.png", "a-label.png", "a_GT.png", "mask_a.png", "a.labels.png"]
)
def test_match_ground_truth_accepts_common_tags(name, directory):
    save_image("in/a.png")
    save_image(f"{directory}/{name}")
    assert match_directory(directory) == {"in/a.png": f"{directory}/{name}"}


@pytest.mark.parametrize("image", ["a_img.tif", "a.ome.tif"])
def test_match_ground_truth_ignores_image_tag(image):
    save_image(f"in/{image}")
    save_image("in/a_masks.png")
    assert match_directory("in") == {f"in/{image}": "in/a_masks.png"}


def test_match_ground_truth_prefers_exact_name_of_another_image():
    names = "face.png", "face_mask.png"
    for name in names:
        save_image(f"in/{name}")
        save_image(f"truth/{name}")
    assert match_directory("truth") == {f"in/{name}": f"truth/{name}" for name in names}


def test_match_ground_truth_rejects_two_candidates():
    save_image("in/a.png")
    save_image("in/a_masks.png")
    save_image("in/a_cp_masks.png")
    with pytest.raises(segtool.UsageError, match="both labels of a"):
        match_directory("in")


def test_match_ground_truth_does_not_match_image_to_itself():
    save_image("in/a.png")
    save_image("in/a_mask.png")
    save_image("in/b.png")
    with pytest.raises(segtool.UsageError, match=r"no ground truth in in for in/b\.png"):
        match_directory("in")


def test_match_ground_truth_reports_expected_and_found_names():
    save_image("in/a.png")
    save_image("truth/a_outline.png")
    with pytest.raises(segtool.UsageError, match=r"expected .*a_mask\.png.*found a_outline\.png"):
        match_directory("truth")
