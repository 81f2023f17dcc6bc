"""`segtool evaluate`: ground truth formats, and the matching of results to them."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    COLORS,
    make_rectangle_labels,
    save_image,
)
from PIL import Image
from scipy.io import savemat

from segtool.measurement.metrics import score_regions


def test_evaluate_treats_label_0_as_background_in_any_encoding(cli):
    def get_scores(truth, *arguments):
        report = json.loads(cli("evaluate", "predicted.png", "--truth", truth, "--json", *arguments).stdout)
        return [report[name] for name in ("object_f1", "object_precision", "object_recall", "covering")]

    rectangles = make_rectangle_labels().astype(np.uint8)
    save_image("predicted.png", rectangles + 1)
    assert get_scores(save_image("no_background.png", rectangles + 7)) == [1, 1, 1, 1]
    assert get_scores(save_image("colors.png")) == [1, 1, 1, 1]
    with_black = save_image("black.png", COLORS[rectangles] * (rectangles > 0)[..., None])
    assert get_scores(with_black) == [6 / 7, 3 / 4, 1, 1]
    assert get_scores(save_image("background.png", rectangles)) == [6 / 7, 3 / 4, 1, 1]
    assert get_scores(save_image("one.png", 9 * (rectangles == 1).astype(np.uint8)), "--partial") == [1, 1, 1, 1]
    assert get_scores(save_image("none.png", 0 * rectangles))[:3] == [0, 0, 0]


def test_evaluate_reads_each_ground_truth_format(cli):
    truth = make_rectangle_labels()
    halves = truth // 2
    for name in "abcd":
        save_image(f"photos/{name}.png")
    save_image("truth/a.png", (1000 * truth).astype(np.uint16))
    save_image("truth/b.png", COLORS[truth])
    save_image("truth/unmatched.png")
    indexed = Image.fromarray(truth.astype(np.uint8))
    indexed.putpalette([0] * 12)  # the indices differ, though their colors do not
    indexed.save("truth/c.png")
    annotations = np.empty((1, 2), object)
    annotations[0] = [{"Segmentation": truth + 1}, {"Segmentation": halves + 1}]
    savemat("truth/d.mat", {"groundTruth": annotations})
    cli("meanshift", "photos", "--write", "color,labels,json,overlay")

    report = json.loads(cli("evaluate", "segmented", "--truth", "truth", "--json").stdout)
    assert [image["covering"] for image in report["images"]] == pytest.approx([1, 1, 1, 5 / 6])
    assert report["covering"] == pytest.approx((4 + 2 / 3) / 5)  # pooled over annotators
    assert report["vi"] == pytest.approx(score_regions(truth, halves).vi / 8)
    assert report["truths_without_result"] == 1
    table = cli("evaluate", "segmented/a.meanshift.labels.png", "--truth", "truth/b.png").stdout.decode()
    assert table.splitlines()[-1].split()[-6:-3] == ["1.000", "1.000", "0.000"]


def test_evaluate_reports_mismatched_results(cli):
    save_image("truth/a.png")
    save_image("a.png")
    save_image("b.png")
    cli("meanshift", "a.png", "-o", "named/x.png")
    cli("evaluate", "named", "--truth", "truth")
    cli("meanshift", "a.png", "b.png")
    cli("ncut", "a.png")
    arguments = "evaluate", "segmented", "--truth", "truth"
    assert "--method" in cli(*arguments, status=2).errors
    assert "b.meanshift.labels.png" in cli(*arguments, "--method", "meanshift", status=2).errors
    save_image("truth/a.png", COLORS[make_rectangle_labels(30, 30)])
    assert "a.ncut.labels.png is 60x40" in cli(*arguments, "--method", "ncut", status=1).errors


def test_evaluate_rejects_one_ground_truth_for_two_images(cli):
    save_image("in/a/x.png")
    save_image("in/b/x.png", COLORS[make_rectangle_labels() // 2])
    save_image("truth/x.png")
    cli("kmeans", "-r", "in")
    assert "a/x.kmeans.labels.png" in cli("evaluate", "segmented", "--truth", "truth", status=2).errors
    cli("kmeans", "in/a/x.png", "-o", "named/first.png")
    cli("ncut", "in/a/x.png", "-o", "named/second.png")
    assert len(json.loads(cli("evaluate", "named", "--truth", "truth", "--json").stdout)["images"]) == 2
    cli("kmeans", "in/b/x.png", "-o", "named/third.png")
    assert "different images" in cli("evaluate", "named", "--truth", "truth", status=2).errors


def test_evaluate_accepts_ground_truth_named_like_output(cli):
    cli("ncut", save_image("fig.kmeans.png"))
    save_image("truth/fig.kmeans.png")
    assert json.loads(cli("evaluate", "segmented", "--truth", "truth", "--json").stdout)["covering"] == 1


def test_evaluate_rejects_ground_truth_that_is_not_one_label_image(cli):
    cli("kmeans", save_image("a.png"))
    page = make_rectangle_labels().astype(np.uint8)
    save_image("pages.tif", page, save_all=True, append_images=[Image.fromarray(page)])
    np.save("bands.npy", [page, page])
    Path("empty.mat").touch()
    savemat("no_annotations.mat", {"groundTruth": np.empty((1, 0), object)})
    savemat("number.mat", {"groundTruth": 3})
    savemat("no_pixels.mat", {"groundTruth": np.array([[{"Segmentation": np.empty((0, 0))}]])})
    causes = {"pages.tif": "2 frames", "bands.npy": "2 bands", "empty.mat": "truncated"}
    for name in (*causes, "no_annotations.mat", "number.mat", "no_pixels.mat"):
        (line,) = cli("evaluate", "segmented/a.kmeans.labels.png", "--truth", name, status=1).errors.splitlines()
        assert name in line
        assert causes.get(name, "not a BSDS file") in line


def test_evaluate_ignores_summary_of_another_run(cli):
    save_image("truth/b.png", make_rectangle_labels().astype(np.uint8) + 1)
    cli("kmeans", save_image("a.png", COLORS[make_rectangle_labels() // 2]), "-o", "out/x.png")
    cli("kmeans", save_image("b.png"), "-o", "out/x.png", "--write", "labels")
    assert len(json.loads(cli("evaluate", "out", "--truth", "truth", "--json").stdout)["images"]) == 1


def test_evaluate_uses_latest_label_format(cli):
    save_image("truth/a.png", make_rectangle_labels().astype(np.uint8) + 1)
    cli("kmeans", save_image("a.png"), "--segments", 2)
    cli("kmeans", "a.png", "--segments", 4, "--label-format", "npy")
    expected = cli("evaluate", "segmented/a.kmeans.labels.npy", "--truth", "truth", "--json").stdout
    assert cli("evaluate", "segmented", "--truth", "truth", "--json").stdout == expected


def test_evaluate_skips_results_of_truth_files_beside_the_images(cli):
    save_image("in/a.png")
    save_image("in/a_masks.png", (make_rectangle_labels() // 2 + 1).astype(np.uint8))
    cli("kmeans", "in", "--segments", 4)
    report = json.loads(cli("evaluate", "../segmented", "--truth", ".", "--json", cwd="in").stdout)
    assert [(image["name"], image["covering"]) for image in report["images"]] == [("a", pytest.approx(2 / 3))]
