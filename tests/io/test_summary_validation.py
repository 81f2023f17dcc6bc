"""Errors for a summary with a missing or invalid value."""

import json
from pathlib import Path

import pytest
from helpers import SAMPLES, save_image

from segtool.errors import ImageError
from segtool.io.summary import read_summary

FIRST_RELEASE_DIRECTORY = SAMPLES.parent / "tests" / "written_by_0.1.0"


@pytest.mark.parametrize(
    ("key_path", "value"),
    [
        ("parameters", []),
        ("parameters.scene", {}),
        ("input", "a.png"),
        ("input.channels", "3"),
        ("request.frame", "0"),
        ("request.axes", 1),
        ("outputs.labels", []),
        ("simplify", None),
        ("pixel_size", {"x": 1, "unit": "m"}),
        ("pixel_size", {"x": 0, "y": 1, "unit": "m"}),
        ("georeference", {"crs": 4326}),
        ("georeference", {"transform": [1, 0, 0]}),
        ("segments", [1, 2, 3, 4]),
        ("segments", [{"mean": [1, 2]}] * 4),
        ("segments", [{"mean": [1, 2, "3"]}] * 4),
        ("segment_count", 3),
        ("manifest", {"suffixes": {"labels": 1}}),
        ("schema", 2),
    ],
)
def test_read_summary_names_invalid_key(tmp_path, key_path, value):
    summary = json.loads((FIRST_RELEASE_DIRECTORY / "segmented/whole.kmeans.json").read_text())
    parent_key, _, key = key_path.rpartition(".")
    (summary[parent_key] if parent_key else summary)[key] = value
    (tmp_path / "a.json").write_text(json.dumps(summary))
    with pytest.raises(ImageError, match=f"not a valid segtool summary: .*{key_path}"):
        read_summary(str(tmp_path / "a.json"))


def test_commands_report_malformed_summary(cli):
    cli("kmeans", save_image("a.png"))
    path = Path("segmented/a.kmeans.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"parameters": None}))
    assert "'parameters' must be an object" in cli("collect", "segmented", "-o", "-", status=1).errors
    assert "'parameters' must be an object" in cli("kmeans", "a.png", "--resume", status=2).errors
    cli("kmeans", "a.png", "--resume", "--force")
