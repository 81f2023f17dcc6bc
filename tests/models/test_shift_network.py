"""Inference for the shift network, against analytic fields and plain Python."""

import numpy as np
import pytest
from helpers import is_same_partition
from object_images import compute_object_f1, generate_nuclei, scatter_discs
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from segtool import _kernels
from segtool.models.shift_network import field, runtime
from segtool.models.shift_network.detection import fuse_objects
from segtool.models.shift_network.field import ShiftField, predict_field
from segtool.models.shift_network.inputs import estimate_normalization, normalize_bands
from segtool.models.shift_network.objects import extract_objects, measure_divergences
from segtool.parallel import Runtime, use_runtime


def build_radial_field(labels, length=1.0):
    """Return a field whose shifts point to each label's centroid, and those centroids as (row, column)."""
    centers = np.array([(0, 0), *ndimage.center_of_mass(labels > 0, labels, range(1, labels.max() + 1))])
    offsets = np.moveaxis(centers[labels], 2, 0) - np.indices(labels.shape)
    shifts = length * offsets / np.hypot(*offsets).clip(1e-6) * (labels > 0)
    log_diameters = np.log2(2 * np.sqrt(np.bincount(labels.ravel()) / np.pi))[labels]
    outputs = shifts, np.where(labels, 5, -5), log_diameters
    return ShiftField(*(np.ascontiguousarray(values, np.float32) for values in outputs)), centers


def normalize(image):
    image = np.atleast_3d(image)
    return normalize_bands(image, estimate_normalization(image))


def test_label_successor_cycles_matches_connected_components():
    successors = (
        np.random.default_rng(0).integers(0, 20, 400).astype(np.int32) + np.arange(400, dtype=np.int32) // 20 * 20
    )
    labels, is_on_cycle = _kernels.label_successor_cycles(successors)
    _, components = connected_components(coo_array((np.ones(400), (np.arange(400), successors)), (400, 400)))
    assert is_same_partition(labels, components)
    path_ends = np.arange(400)
    for _ in range(20):
        path_ends = successors[path_ends]
    assert np.array_equal(np.flatnonzero(is_on_cycle), np.unique(path_ends))


def test_extract_objects_recovers_discs_and_their_centers():
    truth, _ = scatter_discs((120, 160), np.linspace(4, 14, 12), gap=0)
    shift_field, centers = build_radial_field(truth)
    objects = extract_objects(shift_field)
    assert is_same_partition(objects.labels, truth)
    rows, columns = centers[1:].round().astype(int).T
    assert np.allclose(objects.modes[objects.labels[rows, columns]], centers[1:, ::-1], atol=1)
    assert objects.confidences[1:] == pytest.approx(1, abs=0.02)


def test_extract_objects_leaves_masked_pixels_unlabeled():
    truth, _ = scatter_discs((60, 60), [20])
    valid = np.indices(truth.shape)[1] < 30
    assert not extract_objects(build_radial_field(truth)[0], valid).labels[~valid].any()


def test_measure_divergences_ignores_opposite_image_borders():
    labels = np.tile(np.int32([1, 1, 2, 2, 0, 3]), (4, 1))
    shifts = np.zeros((2, 4, 6), np.float32)
    shifts[1] = -1, -1, 1, 1, 0, 0
    pairs, divergences = measure_divergences(labels, shifts)
    assert pairs.tolist() == [[1, 2]]
    assert divergences.tolist() == [2]


def test_fuse_objects_replaces_fragments_with_more_confident_object():
    whole = np.zeros((40, 80), int)
    whole[5:35, 5:35] = 1
    fragments = whole * (1 + (np.indices(whole.shape)[1] >= 20))
    fragments[10:20, 50:60] = 3
    first = extract_objects(build_radial_field(fragments, length=0.6)[0])
    fused = fuse_objects(first, extract_objects(build_radial_field(whole)[0]))
    assert is_same_partition(fused.labels, whole + 2 * (fragments == 3))
    assert sorted(fused.areas) == [0, 100, 900]


@pytest.mark.parametrize("band_count", [1, 2, 3, 7])
def test_normalize_bands_is_independent_of_dtype(band_count):
    image = np.random.default_rng(0).integers(0, 200, (20, 30, band_count)).astype(np.uint8)
    assert np.allclose(normalize(image), normalize(10 * image.astype(float) - 7), atol=1e-5)


@pytest.mark.parametrize("scale", [0.5, 1, 2])
def test_predict_field_by_blocks_matches_one_block_on_any_thread_count(monkeypatch, scale):
    channels = normalize(generate_nuclei(side=400, count=80)[0])
    network = runtime.load_network()
    expected = extract_objects(predict_field(network, channels, scale)).labels
    monkeypatch.setattr(field, "_MAX_BLOCK_SIZE", round(140 * scale**2))
    serial = predict_field(network, channels, scale)
    with use_runtime(Runtime(thread_count=3)):
        threaded = predict_field(network, channels, scale)
    assert all(map(np.array_equal, serial, threaded))
    assert compute_object_f1(extract_objects(serial).labels, expected) > 0.97


def test_opencv_matches_onnx_runtime():
    pytest.importorskip("cv2")
    pytest.importorskip("onnxruntime")
    loaders = runtime.load_with_opencv, runtime.load_with_onnx_runtime
    for side in (96, 160, 96):
        channels = normalize(generate_nuclei(side, count=8)[0])
        actual, expected = (predict_field(load(runtime.WEIGHTS_PATH), channels) for load in loaders)
        assert np.allclose(actual.logits, expected.logits, atol=0.01)
