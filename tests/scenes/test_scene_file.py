"""Scene files: exact trees, stored input options, released files and error messages."""

import json
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
import pytest
import tifffile
from helpers import SAMPLES, add_noise, load_array, save_image
from scene_images import generate_colored_discs, generate_disc_labels

import segtool
from segtool.hierarchy.features import list_feature_names
from segtool.scenes.scene import Scene, get_built_in_path, load_scene
from segtool.scenes.scene_file import STORED_FEATURE_NAMES, encode_scene
from segtool.training.boosting import BoostingConfig, train_ensemble
from segtool.training.examples import Examples

RELEASED_DIRECTORY = SAMPLES.parent / "tests" / "scene_format_1"


def generate_discs_in_band_3(seed):
    """Each band has other discs, and only those of band 3 are the ground truth."""
    rng = np.random.default_rng(seed)
    discs = np.dstack([generate_disc_labels(rng) for _ in range(3)])
    return add_noise(40 + 150 * (discs > 0), 5, seed), discs[..., 2]


def save_scene(path, **input_options):
    replace(load_scene("objects"), input_options=input_options).save(path)
    return path


def test_saved_trees_match_lightgbm_predictions(monkeypatch, tmp_path):
    boosters = []
    train = lightgbm.train

    def record_booster(*arguments):
        boosters.append(train(*arguments))
        return boosters[-1]

    monkeypatch.setattr(lightgbm, "train", record_booster)
    rng = np.random.default_rng(0)
    # Adjacent float32 values, so that a threshold between two of them has no float32 representation.
    ulp_offsets = rng.integers(0, 40, (2000, 8))
    features = np.float32(1000) + (ulp_offsets * np.spacing(np.float32(1000))).astype(np.float32)
    targets = (ulp_offsets.sum(axis=1) > 156).astype(float)
    ensemble = train_ensemble(Examples(features, targets, np.ones(2000)), np.arange(8), BoostingConfig(30, 16, 0.2, 5))
    Scene("photo", 0.5, ensemble).save(tmp_path / "x.scene")
    expected = boosters[0].predict(features, raw_score=True)
    assert expected.std() > 1
    assert load_scene(str(tmp_path / "x.scene")).merge_cost.predict(features) == pytest.approx(expected, abs=1e-5)


def test_stored_feature_names_cover_the_feature_vector():
    assert len(set(STORED_FEATURE_NAMES)) == len(list_feature_names())


def test_released_scene_file_loads_every_field():
    path = RELEASED_DIRECTORY / "red_discs.scene"
    expected = json.loads(path.read_bytes())
    actual = json.loads(encode_scene(load_scene(str(path))))
    keys = "version", "like", "level", "cost", "thing"
    assert [actual[key] for key in keys] == [expected[key] for key in keys]
    assert {key: actual["tuning"][key] for key in expected["tuning"]} == expected["tuning"]


def test_released_scene_file_reproduces_released_labels():
    result = segtool.mean_shift(generate_colored_discs(99)[0], scene=RELEASED_DIRECTORY / "red_discs.scene")
    assert np.array_equal(result.labels, load_array(RELEASED_DIRECTORY / "red_discs.labels.png"))


def test_fit_stores_input_options(cli):
    image, truth = generate_discs_in_band_3(0)
    save_image("in/a.png", image)
    save_image("in/a_mask.png", truth > 0)
    process = cli("fit", "in", "--truth", "in", "--like", "objects", "--bands", 3, "--nodata", 0, "-o", "x.scene")
    document = json.loads(Path("x.scene").read_bytes())
    assert "read 25 objects" in process.errors
    assert document["input_options"] == {"bands": [3], "nodata": 0}
    assert document["version"] == 2


def test_python_applies_input_options_of_fitted_scene():
    image, truth = generate_discs_in_band_3(0)
    scene = segtool.fit([image], [truth], bands=3, jobs=1)
    expected = segtool.mean_shift(image[..., 2], scene=replace(scene, input_options={}))
    assert np.array_equal(segtool.mean_shift(image, scene=scene).labels, expected.labels)


@pytest.mark.parametrize("command", [("meanshift",), ("meanshift", "--tile-size", 64), ("ncut",)])
def test_command_applies_stored_input_options(cli, command):
    image, _ = generate_discs_in_band_3(0)
    image[:8] = 1
    tifffile.imwrite("a.tif", image, tile=(32, 32))
    cli(*command, "a.tif", "--scene", save_scene("x.scene", bands=(3,), nodata=1.0), "-o", "actual.png")
    cli(*command, "a.tif", "--scene", "objects", "--bands", 3, "--nodata", 1, "-o", "expected.png")
    assert np.array_equal(load_array("actual.labels.png"), load_array("expected.labels.png"))


def test_resume_detects_changed_input_options(cli):
    arguments = "meanshift", save_image("a.png", generate_discs_in_band_3(0)[0]), "--scene", "x.scene", "--resume"
    save_scene("x.scene", bands=(3,))
    cli(*arguments)
    assert "already done" in cli(*arguments).errors
    save_scene("x.scene", bands=(1,))
    assert "already done" not in cli(*arguments).errors


def test_stored_axes_apply_to_arrays_but_not_to_decoded_image(tmp_path):
    image, _ = generate_discs_in_band_3(0)
    scene = save_scene(tmp_path / "x.scene", axes="xyc", bands=(3,))
    expected = segtool.mean_shift(segtool.Picture(image), scene=scene)
    assert np.array_equal(segtool.mean_shift(image.swapaxes(0, 1), scene=scene).labels, expected.labels)


def test_explicit_bands_override_stored_bands(tmp_path):
    scene = save_scene(tmp_path / "x.scene", bands=(3,))
    assert segtool.mean_shift(generate_discs_in_band_3(0)[0], scene=scene, bands=1).parameters["bands"] == [1]


def test_explicit_bands_of_another_count_are_rejected(tmp_path):
    scene = save_scene(tmp_path / "x.scene", bands=(3,))
    with pytest.raises(segtool.UsageError, match="must be 1, got 3"):
        segtool.mean_shift(generate_discs_in_band_3(0)[0], scene=scene, bands="1-3")


@pytest.mark.parametrize(
    ("key_path", "value", "message"),
    [
        (["format"], "other", "'format' is 'segtool scene'"),
        (["version"], "1", "'version' must be an integer"),
        (["version"], 99, "needs a newer segtool"),
        (["like"], "cells", "'like' must be one of photo, aerial, objects, got 'cells'"),
        (["level"], 1.5, "'level' must be in (0, 1), got 1.5"),
        (["thing"], None, "'thing' must be an object, got null"),
        (["input_options"], {"frame": 1}, "unknown option 'frame'"),
        (["input_options"], {"bands": [0]}, "numbered from 1"),
        (["tuning"], {"object_size": 9}, "in 'tuning': missing key 'zoom'"),
        (["tuning"], {"object_size": 9, "zoom": 2}, "'zoom' must be in [0.01, 1], got 2"),
        (["tuning"], {"object_size": 9, "zoom": 1, "axes": [[]]}, "non-empty rows"),
        (["cost", "cues", 0], "aura", "unknown feature 'aura'"),
        (["cost", "trees"], [], "'trees' must be a non-empty array"),
        (["cost", "trees", 0, "cues", 0], -1, "in 'cost': 'cues' must be in [0, "),
        (["cost", "trees", 0, "parted", 0], 99, "'parted' must be in [-1, "),
        (["cost", "trees", 0, "values", 0], 1e9, "'values' must be in [-100, 100]"),
        (["cost", "trees", 0, "thresholds", 0], None, "'thresholds' must be in [-inf, inf], got nan"),
        (["cost", "trees", 0, "thresholds"], [1], "'thresholds' must be rows of equal length"),
    ],
)
def test_invalid_scene_file_error_names_the_cause(tmp_path, key_path, value, message):
    parent = document = json.loads(get_built_in_path("objects").read_bytes())
    for key in key_path[:-1]:
        parent = parent[key]
    parent[key_path[-1]] = value
    (tmp_path / "x.scene").write_text(json.dumps(document))
    with pytest.raises(segtool.UsageError, match=r"invalid scene file .*x\.scene") as error:
        load_scene(str(tmp_path / "x.scene"))
    assert message in str(error.value)


def test_truncated_scene_file_is_reported_as_invalid_json(tmp_path):
    (tmp_path / "x.scene").write_bytes(get_built_in_path("objects").read_bytes()[:500])
    with pytest.raises(segtool.UsageError, match="not valid JSON"):
        load_scene(str(tmp_path / "x.scene"))
