"""`segtool report`, whose previews are decoded and compared with the inputs and the overlay output."""

import io
import re
import shutil
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import COLORS, SAMPLES, load_array, make_rectangle_labels, read_files, save_image
from PIL import Image

from segtool.io.readers.frame import ReadOptions
from segtool.tools.report import contents, subsampling
from segtool.tools.report.histogram import AreaHistogram
from segtool.tools.report.page import encode_page
from segtool.tools.report.previews import Preview, build_preview
from segtool.tools.stored_results import open_result

MAX_BYTES = 500_000


def decode_data_url(url):
    return Image.open(io.BytesIO(b64decode(url.partition(",")[2]))).convert("RGBA")


def composite_preview(preview):
    return Image.alpha_composite(decode_data_url(preview.image), decode_data_url(preview.overlay))


def compute_mean_error(image, expected_pixels):
    return abs(np.asarray(image)[..., :3].astype(int) - np.atleast_3d(expected_pixels)[..., :3]).mean()


def test_preview_from_labels_matches_overlay_output(cli):
    cli("meanshift", SAMPLES / "coins.png", "--scene", "objects", "--write", "labels,json,overlay")
    preview = build_preview(open_result("segmented/coins.meanshift", None), MAX_BYTES)
    assert compute_mean_error(decode_data_url(preview.image), load_array(SAMPLES / "coins.png")) < 5
    assert compute_mean_error(composite_preview(preview), load_array("segmented/coins.meanshift.overlay.png")) < 5

    small_preview = build_preview(open_result("segmented/coins.meanshift", None), 6000)
    assert 3000 < len(small_preview.image) + len(small_preview.overlay) <= 6000


def test_preview_shows_requested_frame_and_band(cli):
    stack = np.zeros((2, 2, 40, 60), np.uint8)
    stack[1, 1] = 80 * make_rectangle_labels()
    tifffile.imwrite("a.tif", stack, imagej=True, metadata={"axes": "TCYX"})
    cli("kmeans", "a.tif", "--frame", "all", "--bands", 2, "--segments", 4)
    preview = build_preview(open_result("segmented/a.f001.kmeans", None), MAX_BYTES)
    assert compute_mean_error(decode_data_url(preview.image), stack[1, 1]) < 5


@pytest.mark.parametrize(
    ("output_types", "has_image", "has_overlay"),
    [("labels,json", True, True), ("labels,color", True, True), ("json,overlay", False, True), ("json", False, False)],
)
def test_preview_never_shows_changed_input(cli, output_types, has_image, has_overlay):
    cli("kmeans", save_image("a.png"), "--segments", 4, "--write", output_types)
    save_image("a.png", np.full((40, 60, 3), 255, np.uint8))
    preview = build_preview(open_result("segmented/a.kmeans", None), MAX_BYTES)
    assert "input is missing, changed or unreadable" in preview.notice
    assert (bool(preview.image), bool(preview.overlay)) == (has_image, has_overlay)
    for url in filter(None, (preview.image, preview.overlay)):
        assert compute_mean_error(decode_data_url(url), np.full((40, 60), 255)) > 50


def test_preview_ignores_labels_of_earlier_run(cli):
    cli("kmeans", save_image("a.png"), "--segments", 4)
    cli("kmeans", "a.png", "--segments", 2, "--write", "json")
    preview = build_preview(open_result("segmented/a.kmeans", None), MAX_BYTES)
    assert preview.overlay == ""
    assert "no label image" in preview.notice


@pytest.mark.parametrize("max_whole_value_count", [0, 10**9])
def test_read_subsampled_matches_slicing(tmp_path, monkeypatch, max_whole_value_count):
    monkeypatch.setattr(subsampling, "MAX_WHOLE_VALUE_COUNT", max_whole_value_count)
    pixels = np.random.default_rng(0).integers(0, 256, (1300, 300, 3), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pixels, tile=(128, 128))
    with open(tmp_path / "a.tif", "rb") as file:
        image = subsampling.read_subsampled(file, ReadOptions(), min_side=180)
    assert np.array_equal(image.pixels, pixels[::7, ::7])


@pytest.mark.parametrize("sigma", [0, 0.3, 4])
def test_histogram_matches_numpy(sigma):
    areas = np.random.default_rng(0).lognormal(3, sigma, 1000)
    histogram = AreaHistogram()
    histogram.add_areas(areas[:300])
    histogram.add_areas(areas[300:])
    bars = histogram.list_bars()
    expected_counts, _ = np.histogram(areas, [*(bar.low for bar in bars), bars[-1].high])
    assert [bar.segment_count for bar in bars] == expected_counts.tolist()
    assert histogram.segment_count == expected_counts.sum() == len(areas)
    assert 2 <= len(histogram.list_ticks()) <= 6


def test_report_samples_large_batch_and_counts_all(cli, monkeypatch):
    monkeypatch.setattr(contents, "MAX_ROW_COUNT", 6)
    cli("kmeans", save_image("a.png"), "--segments", 4)
    report = contents.ReportContents()
    for confidence in np.random.default_rng(0).permutation(20):
        result = open_result("segmented/a.kmeans", None)
        result.summary["confidence"] = confidence / 20
        report.add(result)
    rows = report.select_rows()
    assert [20 * row.statistics.confidence for row in rows] == [0, 1, 2, 3, 11, 19]
    page = b"".join(encode_page("title", report, rows, [Preview()] * len(rows), {})).decode()
    assert "a sample of 6 of the 20 results" in page
    assert "80 segments in 20 results" in page


def test_report_lists_skipped_result_and_protects_file(cli):
    cli("kmeans", save_image("a.png"), save_image("b.png"), "--segments", 4)
    save_image("segmented/a.kmeans.labels.png", COLORS[:1, None])
    cli("report", "segmented", "-o", "segmented/report.html", status=1)
    page = Path("segmented/report.html").read_text("utf-8")
    assert "a.kmeans.labels.png was changed after segtool wrote it" in page
    assert re.findall(r'aria-label="Enlarge (.*?)"', page) == ["b.png"]

    arguments = "report", "segmented/b.kmeans.json", "-o", "segmented/report.html"
    cli(*arguments)
    Path("segmented/report.html").write_text("edited")
    files = read_files(".")
    assert "was changed after segtool wrote it" in cli(*arguments, status=2).errors
    assert read_files(".") == files
    cli(*arguments, "--force")
    assert "writes a page as .html" in cli("report", "segmented", "-o", "a.png", "--force", status=2).errors


def test_report_opens_results_of_earlier_release(cli):
    shutil.copytree(SAMPLES.parent / "tests" / "written_by_24eb073" / "explicit", "old")
    cli("report", "old", "-o", "report.html")
    assert Path("report.html").read_text("utf-8").count('<img class="overlay"') == 1
