import numpy as np
import pytest
from helpers import (
    COLORS,
    add_noise,
    compute_best_iou,
    get_internal_result,
    is_same_partition,
    load_sample,
    make_rectangle_labels,
)
from reference_graphs import compute_reference_ncut, compute_reference_weights

import segtool
from segtool.graph import cut_problem, eigensolver
from segtool.methods import ncut
from segtool.outputs import eigenvectors

GRAPHS = ["regions", "grid", "local", "full"]
PARTITIONS = ["recursive", "kway", "eigen", "mincut"]


@pytest.fixture
def small_aggregation_limits(monkeypatch):
    monkeypatch.setattr(ncut, "MAX_UNAGGREGATED_PIXELS", 500)
    monkeypatch.setattr(cut_problem, "_TARGET_AGGREGATE_COUNT", 400)


@pytest.mark.parametrize("graph", ["grid", "local"])
@pytest.mark.parametrize("partition", ["recursive", "eigen"])
def test_ncut_aggregation_preserves_boundaries_and_uniform_regions(small_aggregation_limits, graph, partition):
    y, x = np.indices((90, 120))
    ground_truth = (np.hypot(y - 40, x - 70) < 25) + 2 * (np.hypot(y - 70, x - 15) < 4)
    result = segtool.normalized_cut(add_noise(COLORS[ground_truth], 3), graph=graph, partition=partition)
    assert result.details["graph"]["method"] == "clumped"
    assert result.details["graph"]["nodes"] <= 400
    assert is_same_partition(result.labels, ground_truth)
    assert segtool.normalized_cut(0 * ground_truth, graph=graph, partition=partition).segment_count == 1


@pytest.mark.parametrize("method", ["exact", "clumped"])
def test_ncut_tree_records_exact_cut_values(request, method):
    if method == "clumped":
        request.getfixturevalue("small_aggregation_limits")
    image = np.ascontiguousarray(load_sample("coffee.png")[::16, ::16])
    result = segtool.normalized_cut(image, graph="grid", color_space="rgb", sigma_color=20, segments=5)
    assert result.details["graph"]["method"] == method
    weights = compute_reference_weights(image, "grid", 20)
    labels = result.labels.ravel()
    members = {segment.part: labels == segment.label for segment in result.segments}
    for cut in reversed(result.details["cuts"]):
        first, second = (members.pop(child) for child in cut["children"])
        both = members[cut["parent"]] = first | second
        assert cut["value"] == pytest.approx(compute_reference_ncut(weights[both][:, both], first[both]), rel=1e-4)
        assert cut["value"] >= 0.99 * cut["eigenvalue"]  # the relaxation is a lower bound
    assert list(members) == [0]
    assert members[0].all()
    assert result.details["ncut_value"] == pytest.approx(compute_reference_ncut(weights, labels), rel=1e-4)


@pytest.mark.parametrize(("partition", "first_number"), [("recursive", 2), ("eigen", 1)])
def test_ncut_returns_eigenvector_images_with_captions(partition, first_number):
    image = np.ascontiguousarray(load_sample("coffee.png")[::40, ::40])
    valid = np.ones((10, 15), bool)
    valid[0, 0] = False
    result = segtool.normalized_cut(
        image, mask=valid, graph="grid", color_space="rgb", sigma_color=30, partition=partition
    )
    vectors = result.eigenvectors
    values = result.details["eigenvalues"][first_number - 1 :]
    assert vectors.shape[1:] == valid.shape
    assert vectors.dtype == np.float32
    assert np.isnan(vectors[:, 0, 0]).all()
    weights = compute_reference_weights(image, "grid", 30)[1:, 1:]
    operator = weights if partition == "eigen" else np.eye(len(weights)) - weights / weights.sum(1)[:, None]
    for vector, value in zip(vectors[:, valid], values, strict=False):
        assert np.allclose(operator @ vector, value * vector, atol=1e-5)
    captions = eigenvectors.build_captions(get_internal_result(result))
    assert captions[1] == f"vector {first_number + 1}, eigenvalue {values[1]:.3g}"


@pytest.mark.parametrize("graph", GRAPHS[1:])
def test_mincut_skips_object_under_min_size(graph):
    image = np.full((20, 24), 200, np.uint8)
    image[5:11, 4:10] = 90
    image[2, 20] = 20
    options = {"graph": graph, "partition": "mincut", "min_size": 30}
    assert is_same_partition(segtool.normalized_cut(image, **options).labels, image == 90)
    result = segtool.normalized_cut(load_sample("camera.png")[::20, ::20], **options)
    assert result.segment_count == 2
    assert result.segments[1].pixels >= 30


def test_eigen_partition_solves_only_divisible_components():
    y, x = np.indices((120, 120))
    valid = (y % 8 < 6) & (x % 8 < 6)
    is_odd = (y < 3) & (x < 6)
    result = segtool.normalized_cut(add_noise(COLORS[is_odd * 1], 1), mask=valid, graph="grid", partition="eigen")
    assert is_same_partition(result.labels, valid * (1 + y // 8 * 15 + x // 8) - 2 * is_odd)
    assert result.details["solver"]["solves"] <= 2


def test_mincut_isolates_small_object_and_ncut_large_object():
    image = np.full((40, 50), 200, np.uint8)
    image[10:30, 8:28] = 90
    image[5:7, 42:44] = 20
    for partition, intensity in (("mincut", 20), ("recursive", 90)):
        result = segtool.normalized_cut(image, graph="grid", partition=partition, segments=2)
        assert is_same_partition(result.labels, image == intensity)


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("partition", PARTITIONS[:3])
def test_ncut_recovers_noisy_rectangles(graph, partition):
    result = segtool.normalized_cut(
        add_noise(COLORS[make_rectangle_labels(60, 90)], 4), graph=graph, partition=partition, segments=4
    )
    assert result.segment_count == 4
    assert result.details["solver"]["converged"]
    assert min(compute_best_iou(result.labels, make_rectangle_labels(60, 90) == part) for part in range(4)) > 0.98


@pytest.mark.parametrize("graph", GRAPHS[:3])
@pytest.mark.parametrize("partition", PARTITIONS[:3])
def test_ncut_does_not_split_smooth_regions(graph, partition):
    y, x = np.indices((150, 400))
    disk = np.hypot(y - 60, x - 300) < 25
    options = {"graph": graph, "partition": partition} | ({"threshold": 0.5} if partition == "recursive" else {})
    assert segtool.normalized_cut(np.full((8, 8), 9, np.uint8), **options).segment_count == 1
    assert is_same_partition(
        segtool.normalized_cut(add_noise(np.where(disk, 230, 40 + x / 5), 1), **options).labels, disk
    )


@pytest.mark.parametrize("graph", GRAPHS[:3])
@pytest.mark.parametrize("partition", PARTITIONS)
def test_ncut_separates_mask_components_first(graph, partition):
    valid = np.ones((12, 38), bool)
    valid[:, 10:14] = valid[:, 24:28] = False
    image = COLORS[((np.indices(valid.shape)[1] > 32) * 1)]
    for requested_count in (2, 3, 4):
        result = segtool.normalized_cut(image, mask=valid, graph=graph, partition=partition, segments=requested_count)
        assert result.segment_count == max(requested_count, 3)
        assert bool(result.notices) == (requested_count == 2)
        assert len({result.labels[0, 0], result.labels[0, 15], result.labels[0, 30]}) == 3


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("partition", PARTITIONS)
def test_ncut_is_deterministic_under_ties_and_underflow(graph, partition):
    y, x = np.indices((20, 20))
    for image in (255 * ((y // 10 + x // 10) % 2), 255 * ((y + x) % 2)):
        options = {"graph": graph, "partition": partition, "sigma_color": 0.001}
        first, second = (segtool.normalized_cut(image.astype(np.uint8), jobs=jobs, **options) for jobs in (1, 2))
        assert first.labels.min() == 1
        assert np.array_equal(first.labels, second.labels)
        assert first.details == second.details


def test_ncut_reports_unconverged_solve(monkeypatch):
    monkeypatch.setattr(eigensolver, "MAX_ITERATIONS", 1)
    result = segtool.normalized_cut(load_sample("chelsea.png")[::4, ::4], graph="grid", partition="kway", segments=6)
    assert not result.details["solver"]["converged"]
    assert "did not converge" in result.notices[0]


def test_ncut_rejects_oversized_graph_with_hint():
    image = np.zeros((2000, 2000), np.uint8)
    with pytest.raises(segtool.ImageError, match=r"needs about [\d,.]+ GiB.*graph="):
        segtool.normalized_cut(image, graph="local", radius=900)
    with pytest.raises(segtool.ImageError, match=r"at most 10,000 nodes.*graph='regions'"):
        segtool.normalized_cut(image, graph="grid", partition="mincut")


def test_ncut_segment_count_follows_threshold_and_sigma():
    def count_segments(name, values):
        return [segtool.normalized_cut(load_sample("coffee.png"), **{name: value}).segment_count for value in values]

    for counts in (count_segments("threshold", (1e-7, 1e-4, 1e-2)), count_segments("sigma_color", (4, 1.5, 0.6))):
        assert counts[0] < counts[1] < counts[2]
