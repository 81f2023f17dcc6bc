"""The objects scene's detectors, their selection, and the confidence of their results."""

import numpy as np
import object_images
import pytest
from helpers import add_noise, count_components, render_output
from object_images import compute_object_f1, count_matched_objects, draw_text, generate_nuclei, render, scatter_discs
from scipy import ndimage

import segtool
from segtool.results.quality import estimate_blur
from segtool.scenes.scene import get_built_in_path

DETECTORS = ["network", "contrast"]


@pytest.mark.parametrize(
    "kind",
    [
        "marked_plate",
        "chroma_noise",
        "sphere_cluster",
        "bubbles",
        "mixed_sizes",
        "padded_mosaic",
        "dim_first_channel",
        pytest.param("grains", marks=pytest.mark.xfail(strict=True, reason="small grains are merged: F1 0.86")),
    ],
)
def test_objects_scene_finds_each_kind(kind):
    image, truth = getattr(object_images, f"generate_{kind}")()
    labels = segtool.mean_shift(image, scene="objects").labels
    assert compute_object_f1(labels, truth) >= 0.9


@pytest.mark.parametrize("kind", ["bubbles", "mixed_sizes", "sphere_cluster"])
def test_objects_scene_measures_total_area(kind):
    image, truth = getattr(object_images, f"generate_{kind}")()
    labels = segtool.mean_shift(image, scene="objects").labels
    assert np.count_nonzero(labels) == pytest.approx(np.count_nonzero(truth), rel=0.05)


def test_network_finds_objects_far_above_its_size_range():
    truth, _ = scatter_discs((600, 900), [170, 120])
    assert (
        compute_object_f1(segtool.mean_shift(render(np.where(truth, 170, 40)), detector="network").labels, truth) == 1
    )


def test_objects_scene_leaves_zero_padding_unlabeled():
    image, _ = object_images.generate_padded_mosaic()
    assert not segtool.mean_shift(image, scene="objects").labels[image == 0].any()


@pytest.mark.parametrize("cell_count", [0, 3])
def test_objects_scene_counts_cells_of_nearly_empty_well(cell_count):
    image, truth = object_images.generate_well(cell_count)
    result = segtool.mean_shift(image, scene="objects")
    assert result.segment_count == cell_count
    assert count_matched_objects(result.labels, truth) == cell_count


@pytest.mark.parametrize(("kind", "expected"), [("grains", "network"), ("bubbles", "network"), ("nuclei", "contrast")])
def test_auto_detector_selects_network_unless_contrast_is_certain(kind, expected):
    image, _ = getattr(object_images, f"generate_{kind}")()
    assert segtool.mean_shift(image, scene="objects").parameters["detector"] == expected


def test_auto_detector_selects_contrast_for_ink():
    ink = draw_text((300, 500), {(20, top): "five dozen quick jugs" for top in range(20, 260, 60)}, 40)
    result = segtool.mean_shift(add_noise(220 - 170 * ink, 2), scene="objects")
    assert result.parameters["detector"] == "contrast"
    assert (result.labels[ink > 0.8] > 0).mean() > 0.95


@pytest.mark.parametrize(
    "options", [{"kernel": "flat"}, {"scene": get_built_in_path("objects")}], ids=["kernel", "file"]
)
def test_auto_detector_selects_contrast_for_filter_option_or_scene_file(options):
    result = segtool.mean_shift(object_images.generate_grains()[0], **{"scene": "objects"} | options)
    assert result.parameters["detector"] == "contrast"


@pytest.mark.parametrize(
    "options",
    [
        {"detector": "network", "scene": "photo"},
        {"detector": "network", "scene": get_built_in_path("objects")},
        {"detector": "network", "spatial_bandwidth": 3},
        {"detector": "contrast", "no_merge": True},
        {"polarity": "dark", "scene": get_built_in_path("aerial")},
    ],
    ids=lambda options: "-".join(options),
)
def test_detector_options_are_rejected_where_they_have_no_effect(options):
    with pytest.raises(segtool.UsageError, match="has no effect"):
        segtool.mean_shift(generate_nuclei()[0], **options)


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize(("polarity", "parity"), [("bright", 1), ("dark", 0)])
def test_polarity_selects_brighter_or_darker_objects(detector, polarity, parity):
    discs, _ = scatter_discs((256, 256), [9] * 30, gap=8)
    image = render(np.where(discs, np.where(discs % 2, 200, 50), 120))
    result = segtool.mean_shift(image, detector=detector, polarity=polarity)
    assert compute_object_f1(result.labels, discs * (discs % 2 == parity)) > 0.9


def test_network_modes_are_object_centers():
    result = segtool.mean_shift(generate_nuclei()[0], detector="network")
    positions = [segment.mode["position"] for segment in result.segments]
    assert np.allclose(positions, [segment.centroid for segment in result.segments], atol=2)


def test_network_hierarchy_has_result_as_default_cut():
    result = segtool.mean_shift(generate_nuclei()[0], detector="network")
    assert count_matched_objects(result.hierarchy.cut(), result.labels) == 40
    boundaries = render_output("boundaries", result)[:, :-1] / 65535
    assert boundaries[np.diff(result.labels) != 0].min() >= result.hierarchy.default_level


@pytest.mark.parametrize("segment_count", [5, 41, 300])
def test_network_gives_requested_count_of_connected_segments(segment_count):
    labels = segtool.mean_shift(generate_nuclei()[0], detector="network", segments=segment_count).labels
    assert [count_components(labels == label) for label in np.unique(labels)] == [1] * segment_count


def test_network_respects_size_limits():
    result = segtool.mean_shift(generate_nuclei()[0], detector="network", min_size=40, max_size=200)
    areas = [segment.pixels for segment in result.segments]
    assert min(areas) >= 40
    assert max(areas) <= 200


def test_network_ignores_masked_pixels():
    image, truth = generate_nuclei()
    mask = np.indices(truth.shape)[1] < 150
    labels = segtool.mean_shift(image, detector="network", mask=mask).labels
    assert not labels[~mask].any()
    assert compute_object_f1(labels, truth * mask) > 0.9


def test_network_is_independent_of_band_order():
    image, truth = generate_nuclei()
    bands = np.dstack([image, *(add_noise(np.full(truth.shape, 10 * seed), seed, seed) for seed in (1, 2, 3, 4))])
    labels = segtool.mean_shift(bands, detector="network", axes="yxc").labels
    assert compute_object_f1(labels, truth) == 1
    assert np.array_equal(segtool.mean_shift(bands[..., ::-1], detector="network", axes="yxc").labels, labels)


@pytest.mark.parametrize("detector", DETECTORS)
def test_tiles_match_untiled_objects_and_confidence(detector):
    image, _ = generate_nuclei(side=400, count=90)
    untiled = segtool.mean_shift(image, detector=detector)
    tiled = segtool.mean_shift(image, detector=detector, tile_size=128)
    assert compute_object_f1(tiled.labels, untiled.labels) == 1
    assert tiled.details["confidence"] == pytest.approx(untiled.details["confidence"], abs=0.03)
    assert tiled.table()["confidence"].tolist() == [segment.confidence for segment in tiled.segments]


@pytest.mark.parametrize("detector", DETECTORS)
def test_confidence_is_high_for_clear_objects(detector):
    result = segtool.mean_shift(generate_nuclei()[0], detector=detector)
    assert 0.7 < result.details["confidence"] <= 1
    assert result.table()["confidence"].min() > 0.5
    assert result.ground.confidence is None
    assert not result.notices


def test_low_confidence_notice_names_options():
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(256, 256)), 2.5)
    (notice,) = segtool.mean_shift(add_noise(120 + 30 * texture / texture.std(), 3), detector="network").notices
    assert "confidence is low" in notice
    assert "detector='contrast'" in notice


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize("fault", ["blank", "defocused", "saturated"])
def test_notice_names_fault_of_image(detector, fault):
    image, _ = generate_nuclei()
    faulty = {
        "blank": np.full(image.shape, 40),
        "defocused": ndimage.gaussian_filter(image, 5),
        "saturated": 3.0 * image,
    }
    (notice,) = segtool.mean_shift(add_noise(faulty[fault], 2), detector=detector).notices
    assert fault in notice


@pytest.mark.parametrize("sigma", [2, 4, 6])
def test_estimate_blur_recovers_sigma_of_step_edge(sigma):
    step = (np.indices((100, 100))[1] > 50).astype(np.float32)
    assert estimate_blur(ndimage.gaussian_filter(step, sigma)) == pytest.approx(sigma, rel=0.2)
