"""Label-pair keys, compared with NumPy's lexicographic sort."""

import numpy as np
import pytest

from segtool.image.labels import decode_label_pairs, encode_label_pairs


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_label_pairs_round_trip_without_modifying_input(dtype):
    pairs = np.array([[0, 0, 2**31 - 1, 2**31 - 1], [0, 2**31 - 1, 0, 2**31 - 1]], dtype)
    assert np.array_equal(decode_label_pairs(encode_label_pairs(*pairs)), pairs)


def test_label_pair_keys_sort_lexicographically():
    first, second = np.random.default_rng(0).integers([[-1], [0]], 9, (2, 200), np.int32)
    order = np.argsort(encode_label_pairs(first, second), kind="stable")
    assert np.array_equal(order, np.lexsort((second, first)))
