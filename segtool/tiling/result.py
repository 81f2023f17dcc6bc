"""A result whose labels and input remain in temporary files."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from segtool.hierarchy.agglomeration import MergeSequence
from segtool.hierarchy.tree import Hierarchy
from segtool.image.labels import LabelMap
from segtool.image.picture import Picture
from segtool.image.preprocessing import PreprocessedImage
from segtool.image.window import Window, list_nonempty_windows
from segtool.io.chunked_array import ChunkedArray
from segtool.io.temporary_directory import TemporaryDirectory
from segtool.records import keyword_record
from segtool.results.result import DisplayWindow, InMemoryResult, Result
from segtool.tiling.plan import TilePlan


class TiledHierarchy(NamedTuple):
    """The hierarchy of a tiled run. Its leaves are unions of fragments, the connected parts of regions in one tile."""

    fragment_labels: ChunkedArray  # (H, W) int32, numbered from 1 in each tile; 0 for masked pixels
    tile_to_fragments: dict[Window, slice]  # each tile's range of global fragment indices
    fragment_to_leaf: np.ndarray
    merges: MergeSequence
    default_level: float

    @property
    def leaf_count(self) -> int:
        return int(self.fragment_to_leaf.max()) + 1

    def build_leaf_map(self) -> LabelMap:
        labels = np.full(self.fragment_labels.shape, -1, np.int32)
        for core, fragments in self.tile_to_fragments.items():
            label_to_leaf = np.insert(self.fragment_to_leaf[fragments], 0, -1)
            labels[core.slices] = label_to_leaf.take(self.fragment_labels[core.slices])
        return LabelMap(labels, self.leaf_count)


@keyword_record
class TiledResult(Result):
    labels: ChunkedArray
    plan: TilePlan
    hierarchy: TiledHierarchy
    adjacent_pairs: np.ndarray  # (n, 2) labels
    temporary_directory: TemporaryDirectory

    def is_empty(self, window: Window) -> bool:
        return not self.has_opacity and self.plan.config.source.is_masked(window)

    def read_image(self, window: Window) -> Picture:
        return self.plan.config.read_image(window)

    def read_display(self, window: Window) -> DisplayWindow:
        image = self.read_image(window)
        return DisplayWindow(image, self.plan.config.preprocessing.render_display(image))

    def get_overview(self) -> PreprocessedImage:
        return self.plan.overview

    def count_regions(self, level: float) -> int:
        return int(self.hierarchy.merges.cut_at_level(level, self.hierarchy.leaf_count).max()) + 1

    def find_adjacent_pairs(self) -> np.ndarray:
        return self.adjacent_pairs

    def iter_polygon_batches(self, tolerance: float) -> Iterator[np.ndarray]:
        from segtool.vectorize.polygons import trace_polygons_by_windows

        return trace_polygons_by_windows(self.labels, tolerance, self.temporary_directory.create_path())

    def map_labels_inplace(self, old_to_new: np.ndarray) -> Self:
        for chunk in list_nonempty_windows(self.labels, self.labels.chunk_shape):
            self.labels[chunk.slices] = old_to_new.take(self.labels[chunk.slices])
        return replace(self, adjacent_pairs=np.sort(old_to_new[self.adjacent_pairs], axis=1))

    def load_into_memory(self, with_hierarchy: bool = True) -> InMemoryResult:
        config = self.plan.config
        bounds = Window.from_shape(self.shape)
        preprocessed = config.preprocessing.normalize_image(
            replace(self.read_image(bounds), notices=self.image.notices)
        )
        hierarchy = None
        if with_hierarchy:
            tiled = self.hierarchy
            hierarchy = Hierarchy(
                tiled.build_leaf_map(), tiled.merges, tiled.default_level, config.limits, preprocessed.raster
            )
        return InMemoryResult(
            labels=self.labels[bounds.slices],
            segment_table=self.segment_table,
            method=self.method,
            parameters=self.parameters,
            scaling=self.scaling,
            details=self.details,
            notices=self.notices,
            image=preprocessed.image,
            has_opacity=self.has_opacity,
            raster=preprocessed.raster,
            display_pixels=preprocessed.display_pixels,
            hierarchy=hierarchy,
        )
