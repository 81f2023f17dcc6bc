import json
from itertools import product

import numpy as np
import pytest
from helpers import (
    COLORS,
    SAMPLES,
    add_noise,
    load_array,
    load_sample,
    make_rectangle_labels,
    read_files,
    render_output,
    save_image,
)
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

import segtool
from segtool.graph import random_walker
from segtool.outputs import cutout

SHAPE = 120, 160
LINES = [(20, 30, 60, 85), (100, 15, 145, 100)]
CROSSING = [(20, 30, 140, 85), (100, 15, 45, 100)]
RED = (230, 30, 20)
GREEN = (20, 200, 40)
BLUE = (0, 0, 255)
YELLOW = (255, 255, 0)


def render_coverage(line, width, blur=0):
    """Return the fraction of each pixel that a brush stroke covers."""
    canvas = Image.new("L", (4 * SHAPE[1], 4 * SHAPE[0]))
    ImageDraw.Draw(canvas).line([4 * coordinate for coordinate in line], 255, round(4 * width))
    return np.asarray(canvas.reduce(4).filter(ImageFilter.GaussianBlur(blur))) / 255


def composite_strokes(colors, coverages):
    canvas = np.zeros((*SHAPE, np.size(colors[0])))
    for color, coverage in zip(colors, coverages, strict=True):
        canvas += coverage[..., None] * (np.array(color) - canvas)
    return canvas.squeeze()


def draw_on_black(colors, coverages):
    return Image.fromarray(composite_strokes(colors, coverages).round().astype(np.uint8))


def draw_on_canvas(canvas, colors, coverages):
    return Image.fromarray(
        (canvas + composite_strokes(np.subtract(colors, canvas), coverages)).round().astype(np.uint8)
    )


def draw_on_layer(coverages, opacity=1.0):
    alpha = composite_strokes([opacity, opacity], coverages)[..., None]
    premultiplied = (
        np.dstack([composite_strokes([RED, GREEN], coverages) * opacity, 255 * alpha]).round().astype(np.uint8)
    )
    return Image.frombytes("RGBa", SHAPE[::-1], premultiplied.tobytes()).convert("RGBA")


ENCODERS = {
    "colors": lambda coverages: draw_on_black([RED, GREEN], coverages),
    "primaries": lambda coverages: draw_on_black([YELLOW, BLUE], coverages),
    "linear light": lambda coverages: Image.fromarray(
        np.uint8(255 * composite_strokes([(1, 0, 0), (0, 1, 0)], coverages) ** 0.45)
    ),
    "grays": lambda coverages: draw_on_black([255, 128], coverages),
    "16-bit": lambda coverages: Image.fromarray(composite_strokes([60000, 25000], coverages).round().astype(np.uint16)),
    "layer": draw_on_layer,
    "half-transparent layer": lambda coverages: draw_on_layer(coverages, 0.5),
    "white canvas": lambda coverages: draw_on_canvas(255, [RED, GREEN], coverages),
    "black on white": lambda coverages: draw_on_canvas(255, [(0, 0, 0), GREEN], coverages),
    "gray canvas": lambda coverages: draw_on_canvas(128, [(255, 0, 0), (0, 255, 0)], coverages),
    "palette on white": lambda coverages: draw_on_canvas(255, [RED, GREEN], coverages).quantize(64),
    "palette": lambda coverages: draw_on_black([RED, GREEN], coverages).quantize(64),
    "palette with alpha": lambda coverages: draw_on_layer(coverages).quantize(64),
}


def make_disk_image(shape=SHAPE):
    y, x = np.indices(shape)
    disk = np.hypot(y - 0.5 * shape[0], x - 0.4 * shape[1]) < 0.3 * shape[0]
    return COLORS[disk * 1], disk


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize(
    "lines, width, blur", [(LINES, 1.25, 0), (LINES, 6, 0), (LINES, 5, 3), (CROSSING, 7, 0), (CROSSING, 12, 1.5)]
)
def test_markers_read_soft_stroke_as_one_class(tmp_path, encoding, lines, width, blur):
    coverages = [render_coverage(line, width, blur) for line in lines]
    ENCODERS[encoding](coverages).save(tmp_path / "strokes.png")
    result = segtool.normalized_cut(np.full(SHAPE, 90, np.uint8), markers=tmp_path / "strokes.png")
    first, second = (coverage > 0.9 * coverage.max() for coverage in coverages)
    core_labels = [np.unique(result.labels[core]).tolist() for core in (first & (coverages[1] == 0), second)]
    assert result.segment_count == 2
    assert sorted(core_labels) == [[1], [2]]


@pytest.mark.parametrize("graph", ["regions", "grid", "local"])
def test_markers_label_classes_in_ascending_order(graph):
    ground_truth = make_rectangle_labels(60, 90)
    markers = np.zeros((60, 90), np.uint16)
    markers[10, 5:20] = 900
    markers[10, 50:60] = 7
    markers[40, 5:9] = 7
    markers[40:44, 60] = 300
    result = segtool.normalized_cut(add_noise(COLORS[ground_truth], 4), markers=markers, graph=graph)
    assert np.mean(result.labels == np.array([3, 1, 1, 2])[ground_truth]) > 0.995
    assert [(segment.label, segment.marker) for segment in result.segments] == [(1, 7), (2, 300), (3, 900)]
    assert result.eigenvectors is None
    assert not result.notices


def test_markers_use_palette_indices_as_class_ids():
    indices = np.zeros(SHAPE, np.uint8)
    indices[60, 60] = 1
    indices[5, 5] = 2
    markers = Image.fromarray(indices).convert("P")
    markers.putpalette([255, 255, 255, 128, 0, 0, 0, 128, 0])
    image, disk = make_disk_image()
    assert np.array_equal(segtool.normalized_cut(image, markers=markers).labels, 2 - disk)


@pytest.mark.parametrize("seed", range(8))
def test_markers_preserve_class_of_every_seed(seed):
    rng = np.random.default_rng(seed)
    image = load_sample("chelsea.png")[:: rng.integers(2, 30), :: rng.integers(2, 30)] * np.uint8(seed % 4 > 0)
    shape = image.shape[:2]
    markers = rng.integers(1, rng.integers(3, 9), shape) * (rng.random(shape) < rng.choice([0.01, 0.3]))
    valid = ndimage.uniform_filter(rng.random(shape), 4) > 0.45 * (seed % 2)
    markers[0, :8] = np.arange(1, 9)
    valid[0, :8] = True
    labels = segtool.normalized_cut(image, markers=markers, mask=valid).labels
    assert np.array_equal(labels[markers > 0], (markers * valid)[markers > 0])
    assert np.array_equal(labels > 0, valid)


def test_markers_split_shared_region_at_weak_boundary_or_midpoint():
    image = np.full((40, 100), 120, np.uint8)
    points = [(10, 20, 1), (89, 20, 2)]
    columns = np.indices(image.shape)[1]
    assert np.array_equal(segtool.normalized_cut(image, point=points).labels, 1 + (columns >= 50))
    image[:, 25:] += 1
    assert np.array_equal(segtool.normalized_cut(image, point=points).labels, 1 + (columns >= 25))


def test_markers_limit_leak_from_overshooting_stroke():
    image, disk = make_disk_image()
    markers = np.zeros(SHAPE, np.uint8)
    markers[59:62, 35:102] = 1
    markers[10:110, 150] = 2
    labels = segtool.normalized_cut(image, markers=markers).labels
    assert (labels[disk] == 1).all()
    assert np.count_nonzero(labels[~disk] == 1) < 0.1 * disk.sum()


def test_markers_give_exact_boundaries_on_downsampled_image():
    image, disk = make_disk_image((900, 1300))
    result = segtool.normalized_cut(add_noise(image, 3), point=[(520, 450, 1), (1200, 50, 2)], scene="photo")
    assert np.count_nonzero((result.labels == 1) != disk) <= 5


def test_marker_cutout_is_independent_of_tile_size(monkeypatch):
    result = segtool.normalized_cut(SAMPLES / "coffee.png", markers=SAMPLES / "strokes" / "coffee.png")
    tiled = render_output("cutout", result)
    monkeypatch.setattr(cutout, "_TILE_SIZE", 1000)
    assert np.array_equal(tiled, render_output("cutout", result))
    assert 0.3 < np.mean(tiled[..., 3] > 0) < 0.6


def test_point_color_matches_similar_stroke_class():
    strokes = draw_on_black([(255, 255, 255), RED], [render_coverage(line, 4, 1.5) for line in LINES])
    points = [(1, 1, "#ffffff"), (9, 1, "#e61e14"), (5, 5, "#0000ff")]
    labels = segtool.normalized_cut(make_disk_image()[0], markers=strokes, point=points).labels
    assert (labels[1, 1], labels[1, 9], labels[5, 5], labels.max()) == (labels[57, 40], labels[57, 122], 2, 3)


THREE_LINES = [*LINES, (10, 105, 110, 112)]


def check_one_class_per_stroke(markers, coverages):
    result = segtool.normalized_cut(np.full(SHAPE, 90, np.uint8), markers=markers)
    is_single = np.sum([ndimage.maximum_filter(coverage, 5) > 0 for coverage in coverages], axis=0) == 1
    labels = [
        np.unique(result.labels[is_single & (coverage > 0.9 * coverage.max())]).tolist() for coverage in coverages
    ]
    assert result.segment_count == len(coverages)
    assert sorted(labels) == [[label] for label in range(1, len(coverages) + 1)]
    return [segment.marker for segment in result.segments]


def composite_layer(colors, opacities, coverages):
    alphas = [opacity * coverage for opacity, coverage in zip(opacities, coverages, strict=True)]
    premultiplied = composite_strokes([(*color, 255) for color in colors], alphas).round().astype(np.uint8)
    return Image.frombytes("RGBa", SHAPE[::-1], premultiplied.tobytes()).convert("RGBA")


@pytest.mark.parametrize("line", [THREE_LINES[2], (10, 60, 150, 70)], ids=["apart", "crossing"])
@pytest.mark.parametrize(("width", "blur"), [(2, 0), (6, 0), (6, 1.5)])
@pytest.mark.parametrize(("color", "opacity"), [((0, 0, 0), 1), ((12, 10, 10), 1), (GREEN, 0.3), (GREEN, 0.15)])
def test_markers_keep_dark_or_faint_stroke_on_layer(color, opacity, width, blur, line):
    coverages = [render_coverage(endpoints, width, blur) for endpoints in (line, *LINES)]
    check_one_class_per_stroke(composite_layer([color, RED, BLUE], [opacity, 1, 1], coverages), coverages)


@pytest.mark.parametrize("canvas", [(255, 255, 255), (250, 240, 220)])
def test_markers_ignore_canvas_of_crisp_strokes(canvas):
    coverages = [render_coverage(line, 5).round() for line in THREE_LINES]
    markers = draw_on_canvas(np.array(canvas), [RED, BLUE, (0, 0, 0)], coverages)
    assert check_one_class_per_stroke(markers, coverages) == [0, "#0000ff", "#e61e14"]


def test_markers_keep_white_class_of_trimap():
    image, disk = make_disk_image()
    trimap = np.where(ndimage.binary_dilation(disk, iterations=4), 0, 255).astype(np.uint8)
    trimap[ndimage.binary_erosion(disk, iterations=4)] = 128
    assert np.array_equal(segtool.normalized_cut(image, markers=trimap).labels, 2 - disk)


@pytest.mark.parametrize(
    ("suffix", "canvas"), [*product(["webp", "jpg", "avif"], [0, 255]), ("webp", None), ("avif", None)]
)
@pytest.mark.parametrize("quality", [50, 90])
@pytest.mark.parametrize("width", [3, 8])
def test_markers_ignore_compression_artifacts(tmp_path, suffix, canvas, quality, width):
    coverages = [render_coverage(line, width) for line in THREE_LINES]
    colors = [RED, GREEN, BLUE]
    image = (
        composite_layer(colors, [1, 1, 1], coverages) if canvas is None else draw_on_canvas(canvas, colors, coverages)
    )
    image.save(tmp_path / f"strokes.{suffix}", quality=quality)
    check_one_class_per_stroke(tmp_path / f"strokes.{suffix}", coverages)


def test_markers_report_unconverged_solve(monkeypatch):
    monkeypatch.setattr(random_walker, "MAX_WALKER_ITERATIONS", 1)
    result = segtool.normalized_cut(load_sample("chelsea.png"), point=[(9, 9, 1), (200, 150, 2)])
    assert not result.details["solver"]["converged"]
    assert "did not converge" in result.notices[0]


def save_image_and_strokes():
    image, disk = make_disk_image()
    save_image("a.png", image)
    draw_on_layer([render_coverage((50, 50, 75, 70), 5), render_coverage((130, 10, 150, 100), 5)]).save("strokes.png")
    return disk


def test_markers_cli_writes_cutout_and_summary(cli):
    disk = save_image_and_strokes()
    cli("ncut", "a.png", "--markers", "strokes.png", "--point", "3,3,#14C828", "--write", "cutout,json")
    assert np.array_equal(load_array("segmented/a.ncut.cutout.png")[..., 3] > 127, disk)
    summary = json.loads(read_files("segmented")["a.ncut.json"])
    assert [segment["marker"] for segment in summary["segments"]] == ["#14c828", "#e61e14"]
    assert summary["parameters"]["markers"] == "strokes.png"
    assert summary["parameters"]["point"] == [[3, 3, "#14c828"]]


def test_markers_cut_out_object_from_image_with_transparent_border(cli):
    image, disk = make_disk_image()
    save_image("a.png", np.dstack([image, np.pad(np.full((110, 150), 255, np.uint8), 5)]))
    cli("ncut", "a.png", "--point", "64,60,1", "--point", "140,20,2", "--write", "cutout")
    assert np.array_equal(load_array("segmented/a.ncut.cutout.png")[..., 3] > 127, disk)


def test_marker_file_is_tracked_by_resume_and_never_overwritten(cli):
    def get_status(*extra_arguments):
        process = cli("ncut", "a.png", "--markers", "strokes.png", "--resume", "--json", *extra_arguments)
        return json.loads(process.stdout)["status"]

    save_image_and_strokes()
    statuses = [get_status(), get_status(), get_status("--point", "1,1,5"), get_status()]
    assert statuses == ["done", "skipped", "done", "done"]
    draw_on_layer([render_coverage(line, 5) for line in LINES]).save("strokes.png")
    assert [get_status(), get_status()] == ["done", "skipped"]
    assert get_status("--markers", "./strokes.png") == "skipped"
    before = read_files(".")
    for command in ("ncut a.png --markers strokes.png", "compare a.png --set markers=strokes.png"):
        assert "also an input" in cli(*command.split(), "-o", "strokes.png", "--force", status=2).errors
    assert read_files(".") == before


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--markers small.png", 1, "the markers are 8x6 but the image is 160x120"),
        ("--point 160,5,1 --point 1,1,2", 1, "--point 160,5,1 is outside"),
        ("--point 5,5,1 --point 9,9,1", 2, "only class 1 is marked"),
        ("--markers missing.png", 2, "--markers missing.png: No such file"),
        (f"--markers {SAMPLES / 'coffee.png'}", 2, "photograph"),
    ],
    ids=["size", "outside", "one class", "missing", "photograph"],
)
def test_markers_cli_reports_invalid_input_in_one_line(cli, arguments, status, message):
    save_image("a.png", make_disk_image()[0])
    save_image("small.png", np.arange(48, dtype=np.uint8).reshape(6, 8) % 3)
    errors = cli("ncut", "a.png", *arguments.split(" ", 1 if "markers" in arguments else -1), status=status).errors
    assert message in errors
    assert errors.count("\n") == 1
    assert not read_files("segmented")


TWO_POINTS = [(1, 1, 1), (5, 5, 2)]


@pytest.mark.parametrize(
    "options, message",
    [
        *(({"markers": SAMPLES / name}, "photograph") for name in ("camera.png", "rocket.jpg", "nuclei.tif")),
        ({"markers": load_sample("coins.png") * (load_sample("coins.png") > 130)}, "photograph"),
        ({"markers": np.zeros(SHAPE)}, "nothing is marked"),
        ({"markers": render_coverage(LINES[0], 5, 2)}, "only class"),
        ({"markers": -np.eye(*SHAPE)}, "negative"),
        ({"markers": 5}, "takes a path"),
        *(({"point": point}, "takes X,Y,CLASS") for point in ("1,2", (1, 2, 0), (-1, 2, 1), 7, "1,2,red")),
        ({"point": [*TWO_POINTS, (1, 1, 2)]}, "two classes"),
        ({"point": TWO_POINTS, "mask": ~np.eye(*SHAPE, dtype=bool)}, "only pixels that are masked"),
        ({"point": TWO_POINTS, "graph": "full"}, "needs graph"),
        *(
            ({"point": TWO_POINTS, name: 2}, "no effect")
            for name in ("segments", "threshold", "min_size", "sigma_color")
        ),
        ({"point": TWO_POINTS, "partition": "kway"}, "no effect"),
    ],
)
def test_markers_reject_invalid_input(options, message):
    with pytest.raises(segtool.SegtoolError, match=message):
        segtool.normalized_cut(make_disk_image()[0], **options)


def test_markers_report_fully_marked_image():
    image, disk = make_disk_image()
    assert "class 1 is the canvas" in segtool.normalized_cut(image, markers=disk + 1).notices[0]
