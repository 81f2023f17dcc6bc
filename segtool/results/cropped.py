"""The result for a crop, presented in the size and coordinates of the whole image. The rest of it is masked."""

import math
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np

from segtool.image.picture import Picture, strip_pixels
from segtool.image.preprocessing import PreprocessedImage
from segtool.image.window import ArrayView, Window, read_window
from segtool.io.temporary_directory import TemporaryDirectory
from segtool.records import keyword_record
from segtool.results.result import DisplayWindow, InMemoryResult, Result


@keyword_record
class CroppedResult(Result):
    inner: Result  # in the coordinates of `crop`
    crop: Window

    @classmethod
    def create(
        cls, inner: Result, crop: Window, shape: tuple[int, int], temporary_directory: TemporaryDirectory | None
    ) -> "CroppedResult":
        """Position `inner` at `crop` in an image of `shape`."""
        outside_count = math.prod(shape) - math.prod(crop.shape)
        return cls(
            inner=inner,
            crop=crop,
            labels=ArrayView(inner.labels, Window.from_shape(shape).relative_to(crop)),
            segment_table=inner.segment_table.translate(crop.left, crop.top, math.prod(shape)),
            method=inner.method,
            parameters=inner.parameters | {"crop": crop.bbox},
            scaling=inner.scaling,
            details=inner.details | {"masked_pixels": inner.details["masked_pixels"] + outside_count},
            notices=inner.notices,
            image=replace(strip_pixels(inner.image), field_of_view=crop),
            has_opacity=inner.has_opacity,
            temporary_directory=temporary_directory,
        )

    def is_empty(self, window: Window) -> bool:
        return window.intersect(self.crop).is_empty

    def _find_source_window(self, window: Window) -> Window:
        """Return the part of `window` in the crop; or, if there is none, one pixel that gives the dtypes."""
        overlap = window.intersect(self.crop)
        return Window(0, 0, 1, 1).relative_to(self._bounds) if overlap.is_empty else overlap

    @property
    def _bounds(self) -> Window:
        """The whole image in the coordinates of the crop."""
        return Window.from_shape(self.shape).relative_to(self.crop)

    def read_image(self, window: Window) -> Picture:
        source = self._find_source_window(window)
        return self._pad_image(self.inner.read_image(source.relative_to(self.crop)), window.relative_to(source))

    def read_display(self, window: Window) -> DisplayWindow:
        source = self._find_source_window(window)
        image, display_pixels = self.inner.read_display(source.relative_to(self.crop))
        padded_window = window.relative_to(source)
        return DisplayWindow(self._pad_image(image, padded_window), read_window(display_pixels, padded_window))

    def _pad_image(self, image: Picture, window: Window) -> Picture:
        valid = np.broadcast_to(True, image.pixels.shape[:2]) if image.valid is None else image.valid
        return replace(
            image,
            pixels=read_window(image.pixels, window),
            valid=read_window(valid, window),
            opacity=None if image.opacity is None else read_window(image.opacity, window),
            field_of_view=self.crop,
        )

    def get_overview(self) -> PreprocessedImage | InMemoryResult:
        return self.inner.get_overview()

    def count_regions(self, level: float) -> int:
        return self.inner.count_regions(level)

    def find_adjacent_pairs(self) -> np.ndarray:
        return self.inner.find_adjacent_pairs()

    def iter_polygon_batches(self, tolerance: float) -> Iterator[np.ndarray]:
        import shapely

        offset = np.array([self.crop.left, self.crop.top])
        for batch in self.inner.iter_polygon_batches(tolerance):
            yield shapely.transform(batch, lambda points: points + offset)

    def map_labels_inplace(self, old_to_new: np.ndarray) -> Self:
        return replace(self, inner=self.inner.map_labels_inplace(old_to_new))

    def load_into_memory(self, with_hierarchy: bool = True) -> InMemoryResult:
        inner = self.inner.load_into_memory(with_hierarchy)
        bounds = self._bounds
        image = self._pad_image(inner.image, bounds)
        raster = inner.raster.with_intensities(read_window(inner.raster.intensities, bounds), image.valid)
        hierarchy = inner.hierarchy
        if hierarchy:
            regions = hierarchy.regions._replace(labels=read_window(hierarchy.leaves, bounds, -1))
            hierarchy = replace(hierarchy, regions=regions, raster=raster)
        eigenvectors = inner.node_eigenvectors
        if eigenvectors:
            eigenvectors = eigenvectors._replace(pixel_to_node=read_window(eigenvectors.pixel_to_node, bounds, -1))
        shared_fields: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(Result)}
        shared_fields |= {"labels": read_window(inner.labels, bounds), "image": image, "temporary_directory": None}
        return InMemoryResult(
            **shared_fields,
            raster=raster,
            display_pixels=read_window(inner.display_pixels, bounds),
            hierarchy=hierarchy,
            node_eigenvectors=eigenvectors,
        )
