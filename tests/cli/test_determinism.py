"""The outputs depend on neither the compiled build nor the thread count."""

import json
import os

import numpy as np
import pytest
from helpers import SAMPLES, load_sample, read_files, save_image
from PIL import Image

from segtool import _kernels


def assert_builds_agree(cli, arguments):
    """Segment a.png with each build, each on another thread count. Return the output files."""
    outputs = []
    for jobs, build in enumerate([*_kernels.list_supported_builds(), "baseline"], 1):
        cli(*arguments.split(), "a.png", "-j", jobs, "-o", f"out{jobs}", env=os.environ | {"SEGTOOL_BUILD": build})
        outputs.append(read_files(f"out{jobs}"))
    expected, *others = outputs
    assert len(expected) == 3
    for output in others:
        assert output == expected
    return expected


@pytest.mark.parametrize(
    "arguments",
    [
        "meanshift",
        "meanshift --min-size 3000 --color-space luv --spatial-bandwidth 3 --segments 40",
        "meanshift --kernel flat --exact --no-merge",
        "meanshift --scene aerial --max-size 2000",
        "meanshift --scene objects",
        "meanshift --features color",
        "ncut",
        "ncut --graph grid --partition kway --segments 4",
        "felzenszwalb",
    ],
)
def test_outputs_are_identical_across_builds_and_thread_counts(cli, arguments):
    image = load_sample("chelsea.png")
    is_slow = "--exact" in arguments or "grid" in arguments
    save_image("a.png", image[::2, ::2] if is_slow else image)
    assert_builds_agree(cli, arguments)


@pytest.mark.parametrize(
    "arguments", ["meanshift", "meanshift --no-merge", "meanshift --detector contrast --object-size 60"]
)
def test_outputs_are_identical_across_builds_for_downsampled_image(cli, arguments):
    save_image("a.png", np.asarray(Image.open(SAMPLES / "chelsea.png").resize((1350, 900))))
    outputs = assert_builds_agree(cli, arguments)
    assert json.loads(outputs["a.meanshift.json"])["working_factor"] > 1
