"""The manual's commands run as written, and its links resolve."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import SAMPLES

ROOT = SAMPLES.parent
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *GUIDES,
    *sorted(ROOT.glob("training/**/*.md")),
    SAMPLES / "README.md",
]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
OUTPUT_NAME = re.compile(r"`(?:segmented/)?(\w+\.(?:meanshift|ncut)\.[\w.-]+)`")

# The files that each page's examples write, other than those that its prose names in the default output directory.
EXPECTED_OUTPUTS = {
    "README.md": ["segmented/coffee.meanshift.labels.png", "nuclei.csv", "fields.geojson"],
    "docs/python.md": ["rods.scene"],
    "docs/guides/cells.md": ["larger.csv", "experiment/coins.meanshift.csv", "all.csv"],
    "docs/guides/custom-scene.md": ["rods.scene", "segmented/d.meanshift.overlay.png"],
    "docs/guides/cutout.md": ["bowl/coffee.ncut.cutout.png"],
    "docs/guides/fields.md": [
        "fields.geojson",
        "fields.gpkg",
        "segmented/farmland.meanshift.labels.tif",
        "patches.geojson",
    ],
    "docs/guides/mean-shift.md": [
        "narrow/two-clusters.modes.trajectories.png",
        "flat/three-clusters.modes.trajectories.png",
        "130/coffee.meanshift.trajectories.png",
        "clustering.png",
    ],
    "docs/guides/normalized-cuts.md": [
        "mincut/cup.ncut.json",
        "normalized/cup.ncut.json",
        "low-sigma/cup.ncut.json",
        "graphs.png",
    ],
    "docs/guides/posters.md": ["colors.png", "colors.json", "shapes.png", "logo.svg", "poster.svg", "sheet.png"],
    "docs/guides/review.md": ["report.html", "corrected.html", "images.csv", "objects.csv"],
    "docs/guides/superpixels.md": ["proposals/coffee.meanshift.labels.png", "coco.json"],
}


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def run_command_line(cli, line):
    program, *arguments = shlex.split(line, comments=True)
    assert program == "segtool"
    cli(*arguments)
    if "-o" in arguments:
        assert Path(arguments[arguments.index("-o") + 1]).exists()


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "docs/python.md", *GUIDES], ids=get_page_id)
def test_page_examples_write_expected_files(cli, page):
    shutil.copytree(SAMPLES, SAMPLES.name)
    blocks = [block for block in CODE_BLOCK.findall(page.read_text("utf-8")) if block[0] in ("sh", "python")]
    assert blocks
    for language, code in blocks:
        if language == "python":
            subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
        else:
            for line in code.splitlines():
                run_command_line(cli, line)
    expected_paths = [Path(name) for name in EXPECTED_OUTPUTS[get_page_id(page)]]
    expected_paths += [Path("segmented", name) for name in OUTPUT_NAME.findall(read_prose(page))]
    assert expected_paths
    for path in expected_paths:
        assert path.stat().st_size > 0, path


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_page_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in list_anchors(target), f"{path}#{anchor}"


def test_contributing_page_lists_every_package():
    text = (ROOT / "CONTRIBUTING.md").read_text("utf-8")
    packages = [path.parent.relative_to(ROOT / "segtool") for path in ROOT.glob("segtool/*/**/__init__.py")]
    assert packages
    assert [package for package in packages if f"`{package.as_posix()}/`" not in text] == []
