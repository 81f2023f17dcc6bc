"""An array on disk, as a directory of compressed chunks. Any thread or host with access to the directory can use it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from imagecodecs import lz4_decode, lz4_encode

from segtool.image.window import Window
from segtool.io.temporary_directory import TemporaryDirectory


@dataclass(frozen=True)
class ChunkedArray:
    """An array that is indexed by a row slice and a column slice. A chunk without a file is all 0."""

    directory: Path
    shape: tuple[int, ...]  # (height, width) or (height, width, channels)
    dtype: np.dtype
    chunk_shape: tuple[int, int]

    @classmethod
    def create(
        cls, parent: TemporaryDirectory, shape: tuple[int, ...], dtype: np.dtype, chunk_shape: tuple[int, int]
    ) -> "ChunkedArray":
        directory = parent.create_path()
        directory.mkdir()
        return cls(directory, shape, dtype, chunk_shape)

    def __setitem__(self, slices: tuple[slice, slice], values: np.ndarray) -> None:
        """`slices` must cover whole chunks."""
        window = Window.from_slices(slices)
        for chunk in self._list_chunks(window):
            chunk_values = np.ascontiguousarray(values[chunk.get_relative_slices(window)], self.dtype)
            if chunk_values.flat[0] == 0 and not chunk_values.any():  # the first test avoids most scans
                self._get_path(chunk).unlink(missing_ok=True)
            else:
                self._get_path(chunk).write_bytes(lz4_encode(chunk_values.reshape(-1).view(np.uint8), header=True))

    def __getitem__(self, slices: tuple[slice, slice]) -> np.ndarray:
        window = Window.from_slices(slices)
        values = np.zeros((*window.shape, *self.shape[2:]), self.dtype)
        for chunk in self._list_chunks(window):
            try:
                content = self._get_path(chunk).read_bytes()
            except FileNotFoundError:
                self._check_accessible()
                continue
            chunk_values = np.frombuffer(lz4_decode(content, header=True), self.dtype)
            chunk_values = chunk_values.reshape(*chunk.shape, *self.shape[2:])
            overlap = chunk.intersect(window)
            values[overlap.get_relative_slices(window)] = chunk_values[overlap.get_relative_slices(chunk)]
        return values

    def is_unwritten(self, window: Window) -> bool:
        """Return whether no chunk that overlaps `window` has a file."""
        self._check_accessible()
        return not any(self._get_path(chunk).exists() for chunk in self._list_chunks(window))

    def _check_accessible(self) -> None:
        """Raise OSError if the directory is not shared with this host, where every chunk would appear to be 0."""
        self.directory.stat()

    def _list_chunks(self, window: Window) -> list[Window]:
        bounds = Window.from_shape(self.shape)
        return [chunk.intersect(bounds) for chunk in window.list_overlapping_tiles(self.chunk_shape)]

    def _get_path(self, chunk: Window) -> Path:
        return self.directory / f"{chunk.top}-{chunk.left}"
