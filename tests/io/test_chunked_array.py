"""The chunked array in temporary files."""

import numpy as np
import pytest

from segtool.image.window import Window, split_into_windows
from segtool.io.chunked_array import ChunkedArray
from segtool.io.temporary_directory import TemporaryDirectory
from segtool.scenes import pipeline as pipeline
from segtool.tiling import sampling as sampling
from segtool.tiling import stitching as stitching


@pytest.mark.parametrize("seed", range(5))
def test_chunked_array_round_trips_windows(tmp_path, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 9, (*rng.integers(20, 60, 2), 2)) * (rng.random((1, 1, 1)) < 0.8)
    values[:16, :16] = 0
    with TemporaryDirectory(str(tmp_path / "not" / "yet")) as temporary_directory:
        array = ChunkedArray.create(temporary_directory, values.shape, values.dtype, (8, 4))
        for window in split_into_windows(values.shape, (16, 12)):
            array[window.slices] = values[window.slices]
        for window in split_into_windows(values.shape, rng.integers(1, 30, 2)):
            assert np.array_equal(array[window.slices], values[window.slices])
        assert array.is_unwritten(Window(0, 0, 16, 16))
    assert not list(tmp_path.iterdir())
    with pytest.raises(FileNotFoundError):
        array[0:1, 0:1]
