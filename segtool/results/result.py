"""What a method returns, and the internal result types that the output writers read."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypedDict

import numpy as np

from segtool import _kernels
from segtool.image.normalization import Scaling
from segtool.image.picture import Picture
from segtool.image.preprocessing import PreprocessedImage, Preprocessing
from segtool.image.raster import Raster
from segtool.image.window import Window, WindowedArray
from segtool.measurement.geodesy import get_pixel_spacing
from segtool.measurement.region_sums import RegionSums
from segtool.options import CommonOptions
from segtool.parallel import map_row_chunks
from segtool.records import keyword_record, record
from segtool.results.segment_table import Segment, SegmentTable, rank_regions

if TYPE_CHECKING:
    from segtool.graph.eigensolver import NodeEigenvectors
    from segtool.hierarchy.tree import Hierarchy
    from segtool.io.temporary_directory import TemporaryDirectory


@record
class Partition:
    """The output of a method: (H, W) int32 labels from 0 to count - 1 in any order, with -1 for masked pixels."""

    labels: np.ndarray
    count: int
    resolved_options: dict[str, Any] = field(default_factory=dict)  # the options that were resolved from the image
    details: dict[str, Any] = field(default_factory=dict)
    segment_fields: dict[str, list[Any]] = field(default_factory=dict)  # additional fields of Segment, by label
    notices: tuple[str, ...] = ()
    eigenvectors: "NodeEigenvectors | None" = None
    hierarchy: "Hierarchy | None" = None
    background_label: int | None = None  # always the last label; None if there is no background
    is_ordered: bool = False  # if true, the labels keep their order instead of being sorted by area


class DisplayWindow(NamedTuple):
    """A window of the input, with the intensities that output images display."""

    image: Picture
    display_pixels: np.ndarray  # (h, w, display bands), uint8 or uint16


@keyword_record
class Result(ABC):
    """The input of the output writers. They read it by windows, because a tiled result holds no whole array."""

    labels: WindowedArray = field(repr=False)
    segment_table: SegmentTable = field(repr=False)
    method: str
    parameters: dict[str, Any]
    scaling: Scaling
    details: dict[str, Any] = field(repr=False)
    notices: tuple[str, ...]
    image: Picture = field(repr=False)  # the input with all its bands; without pixels in a tiled result
    has_opacity: bool = field(repr=False)  # whether any pixel is partially transparent
    # Holds the large arrays of a tiled result.
    temporary_directory: "TemporaryDirectory | None" = field(default=None, repr=False)

    @property
    def shape(self) -> tuple[int, int]:
        return self.labels.shape[0], self.labels.shape[1]

    @property
    def segment_count(self) -> int:
        return self.segment_table.count

    @cached_property
    def segments(self) -> list[Segment]:
        return list(self.segment_table)

    @cached_property
    def background(self) -> Segment | None:
        """The background segment, which only mean shift in the objects scene produces."""
        return self.segment_table.describe_background()

    @property
    def unit(self) -> str:
        """The length unit of the table: the file's own, "m" for geographic coordinates, or "px"."""
        return get_pixel_spacing(self.image.pixel_size, self.image.georeference).unit

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """The columns of the measurement table. They are cached, so callers must not modify them."""
        from segtool.measurement.regionprops import measure_by_windows

        columns = measure_by_windows(self.labels, self.segment_table.sums, self.image, self.read_image)
        columns["label"] = self.segment_table.to_numbers(columns["label"])
        if "confidence" in self.details:
            fields = self.segment_table.get_extra_fields(np.arange(1, self.segment_count + 1))
            columns["confidence"] = np.array(fields["confidence"], float)
        return columns

    def is_empty(self, window: Window) -> bool:
        """Return True if `window` is known, without reading it, to have no visible pixel."""
        return False

    @abstractmethod
    def read_image(self, window: Window) -> Picture: ...

    @abstractmethod
    def read_display(self, window: Window) -> DisplayWindow: ...

    @abstractmethod
    def get_overview(self) -> "PreprocessedImage | InMemoryResult":
        """Return the whole input, possibly subsampled."""

    @abstractmethod
    def count_regions(self, level: float) -> int:
        """Count the regions in the horizontal cut of the hierarchy at `level`."""

    @abstractmethod
    def find_adjacent_pairs(self) -> np.ndarray:
        """Return the pairs of adjacent labels, shape (n, 2), with the lower label first."""

    @abstractmethod
    def iter_polygon_batches(self, tolerance: float) -> Iterator[np.ndarray]:
        """Yield arrays of the segments' geometries, in pixel coordinates and in label order."""

    @abstractmethod
    def map_labels_inplace(self, old_to_new: np.ndarray) -> Self:
        """Overwrite the label image through the int32 `old_to_new`. The segment table is not updated."""

    @abstractmethod
    def load_into_memory(self, with_hierarchy: bool = True) -> "InMemoryResult": ...


@keyword_record
class InMemoryResult(Result):
    """A result with (H, W) int32 labels: 1 to N by descending area, and 0 for the background and masked pixels.

    With markers, the labels are in the order of the classes.
    """

    labels: np.ndarray = field(repr=False)
    raster: Raster = field(repr=False)
    display_pixels: np.ndarray = field(repr=False)  # (H, W, display bands), uint8 or uint16
    hierarchy: "Hierarchy | None" = field(default=None, repr=False)  # for the methods that merge regions
    node_eigenvectors: "NodeEigenvectors | None" = field(default=None, repr=False)  # ncut's eigenvectors, per node

    def read_image(self, window: Window) -> Picture:
        return self.image.crop(window.slices)

    def read_display(self, window: Window) -> DisplayWindow:
        return DisplayWindow(self.read_image(window), self.display_pixels[window.slices])

    def get_overview(self) -> "InMemoryResult":
        return self

    def count_regions(self, level: float) -> int:
        assert self.hierarchy is not None
        return int(self.hierarchy.group_leaves_by_level(level).max()) + 1

    def find_adjacent_pairs(self) -> np.ndarray:
        return _kernels.find_adjacent_labels(self.labels, self.segment_count + 1)

    def iter_polygon_batches(self, tolerance: float) -> Iterator[np.ndarray]:
        from segtool.vectorize.polygons import trace_polygons

        yield trace_polygons(self.labels, self.segment_count, tolerance)

    def map_labels_inplace(self, old_to_new: np.ndarray) -> Self:
        _kernels.map_labels(self.labels, old_to_new, self.labels)
        return self

    def load_into_memory(self, with_hierarchy: bool = True) -> "InMemoryResult":
        return self if with_hierarchy else replace(self, hierarchy=None)


def rank_segments(partition: Partition, preprocessed: PreprocessedImage) -> tuple[np.ndarray, SegmentTable]:
    """Renumber the segments by descending area, overwriting `partition.labels`. Return the labels and their table."""
    labels = partition.labels
    sums = RegionSums.from_labels(
        labels,
        partition.count,
        preprocessed.image.pixels,
        preprocessed.display_pixels,
        preprocessed.image.find_missing(),
    )
    if partition.is_ordered:
        old_to_new = np.arange(1, partition.count + 1, dtype=np.int32)
        if partition.background_label is not None:
            old_to_new[partition.background_label] = 0
    else:
        old_to_new = rank_regions(sums, partition.background_label)
    map_row_chunks(
        lambda top, bottom: _kernels.map_labels(labels[top:bottom], old_to_new, labels[top:bottom], 0), labels.shape
    )
    new_to_old = np.zeros(old_to_new.max(initial=0) + 1, int)
    new_to_old[old_to_new] = np.arange(len(old_to_new))
    extra_fields = _select_rows(partition.segment_fields, new_to_old)
    colors = extra_fields.pop("color", None)
    if not preprocessed.preprocessing.is_display_identical:
        colors = None  # the method's colors describe the segmented bands, which differ from the displayed bands
    return labels, SegmentTable(
        sums.merge_regions(old_to_new), partial(_select_rows, extra_fields), preprocessed.image, labels.size, colors
    )


def _select_rows(columns: dict[str, list[Any]], labels: np.ndarray) -> dict[str, list[Any]]:
    return {name: [column[label] for label in labels.tolist()] for name, column in columns.items()}


class ResultMetadata(TypedDict):
    """The fields of `Result` that do not depend on where its labels are stored."""

    method: str
    parameters: dict[str, Any]
    scaling: Scaling
    details: dict[str, Any]
    notices: tuple[str, ...]
    image: Picture


def build_metadata(
    options: CommonOptions,
    preprocessing: Preprocessing,
    image: Picture,
    *,
    masked_pixel_count: int,
    resolved_parameters: dict[str, Any],
    details: dict[str, Any],
    notices: tuple[str, ...] = (),
) -> ResultMetadata:
    """Combine the options, the preprocessing and what the method reports, for tiled and in-memory runs alike."""
    display_bands = preprocessing.display_bands
    resolved_bands = {
        "bands": [band + 1 for band in preprocessing.bands],
        "show_bands": [band + 1 for band in display_bands] if len(display_bands) != 2 else None,
    }
    parameters = options.to_dict() | resolved_bands | resolved_parameters
    if parameters.get("detector") == "auto":  # only the objects scene resolves it
        parameters |= {"detector": None, "polarity": None}
    return ResultMetadata(
        method=options.method,
        parameters=parameters,
        scaling=preprocessing.scaling,
        details={"masked_pixels": masked_pixel_count} | details,
        notices=image.notices + notices,
        image=image,
    )
