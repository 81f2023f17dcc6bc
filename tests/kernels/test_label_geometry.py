"""Connected components, adjacency and distance transforms, compared with libraries."""

import numpy as np
import pytest
from helpers import (
    is_same_partition,
)
from scipy import ndimage
from skimage import measure

from segtool import _kernels
from segtool.image.labels import LabelMap


@pytest.mark.parametrize("is_8_connected", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_components_and_adjacency_match_libraries(seed, is_8_connected):
    labels = np.random.default_rng(seed).integers(-1, 3, (9 + seed, 14 - 4 * seed), np.int32)
    components, component_to_label = LabelMap(labels.copy(), 3).label_components_inplace(is_8_connected)
    assert is_same_partition(components.labels + 1, measure.label(labels, -1, connectivity=1 + is_8_connected))
    assert np.array_equal(np.append(component_to_label, [-1])[components.labels], labels)
    footprint = ndimage.generate_binary_structure(2, 1 + is_8_connected)
    expected_pairs = {
        (component, int(other))
        for component in range(components.count)
        for other in components.labels[ndimage.binary_dilation(components.labels == component, footprint)]
        if other > component
    }
    assert set(map(tuple, components.find_adjacent_pairs(is_8_connected).tolist())) == expected_pairs


def test_chamfer_distance_approximates_euclidean_distance():
    mask = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(60, 80)), 5) > 0
    assert np.allclose(
        _kernels.compute_chamfer_distance(mask.view(np.uint8), 99), ndimage.distance_transform_edt(mask), rtol=0.1
    )
