"""The properties of each segment, stored in columns because a large image can have millions of segments."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from segtool.image.display import format_hex_colors
from segtool.image.labels import rank_by_area
from segtool.image.picture import Picture
from segtool.measurement.region_sums import RegionSums
from segtool.option_spec import MarkerValue
from segtool.records import record

ExtraFieldGetter = Callable[[np.ndarray], dict[str, list[Any]]]  # maps labels to additional fields of Segment

_SEGMENTS_PER_BATCH = 10_000


@dataclass(frozen=True)
class Segment:
    """One segment, with the fields that the JSON summary has for it.

    Attributes
    ----------
    label : int
        Its value in `Segmentation.labels`.
    pixels : int
        Its area in pixels.
    fraction : float
        Its area over that of the whole image.
    color : str
        Its display color, as "#rrggbb".
    mean : list of float, of length C
        The mean of every band, in the input's own units.
    centroid : list of float
        (x, y) in pixels.
    bbox : list of int
        (x0, y0, x1, y1), where x1 and y1 are exclusive.
    mode : dict or None
        For mean shift, its mode: a fixed point of the iteration, which starts inside the segment.
    part : int or None
        For normalized cuts, its node in the tree of cuts.
    marker : int, float, str or None
        With markers, the value or color of its class.
    confidence : float or None
        For mean shift in the objects scene, a score from 0 to 1 that rises with the chance that the object is right.

    Examples
    --------
    >>> import numpy as np
    >>> import segtool
    >>> segment = segtool.segment(np.array([[0, 0, 255]], np.uint8), "kmeans", segments=2).segments[0]
    >>> segment.pixels, segment.centroid, segment.bbox
    (2, [0.5, 0.0], [0, 0, 2, 1])
    """

    label: int
    pixels: int
    fraction: float
    color: str
    mean: list[float]
    centroid: list[float]
    bbox: list[int]
    mode: dict[str, Any] | None = None
    part: int | None = None
    marker: MarkerValue | None = None
    confidence: float | None = None


@record
class SegmentTable:
    """Segment properties indexed by label. Label 0 is the background, and has area 0 if there is none."""

    sums: RegionSums
    get_extra_fields: ExtraFieldGetter
    image: Picture  # provides the physical units of the bands
    image_area: int
    color_overrides: list[str] | None = None  # the method's own colors, which replace the mean colors
    label_numbers: np.ndarray | None = None  # in `measure`, the ascending numbers by which outputs name the labels

    @property
    def count(self) -> int:
        return len(self.sums.areas) - 1

    @property
    def has_background(self) -> bool:
        return bool(self.sums.areas[0])

    @cached_property
    def colors(self) -> list[str]:
        return self.color_overrides or format_hex_colors(self.sums.divide_by_area(self.sums.display_sums))

    def to_numbers(self, labels: np.ndarray) -> np.ndarray:
        """Map labels, which are consecutive, to the numbers that outputs show."""
        return labels if self.label_numbers is None else self.label_numbers.take(labels)

    @property
    def max_number(self) -> int:
        return self.count if self.label_numbers is None else int(self.label_numbers[-1])

    def with_mode_colors(self) -> "SegmentTable":
        """Return the table with each segment in the color of its mode. The background keeps its mean color."""
        modes = self.get_extra_fields(np.arange(1, self.count + 1))["mode"] if self.count else []
        return replace(self, color_overrides=[self.colors[0], *(mode["color"] for mode in modes)])

    def select(self, new_to_old: np.ndarray) -> "SegmentTable":
        """Return the table of the labels `new_to_old`, renumbered from 0."""
        colors = self.color_overrides
        return replace(
            self,
            sums=self.sums.select(new_to_old),
            get_extra_fields=partial(_get_selected_fields, self.get_extra_fields, new_to_old),
            color_overrides=colors and [colors[label] for label in new_to_old],
            label_numbers=None if self.label_numbers is None else self.label_numbers[new_to_old],
        )

    def translate(self, x: int, y: int, image_area: int) -> "SegmentTable":
        """Return the table for an image of `image_area` pixels, in which this table's origin is at (x, y)."""
        get_extra_fields = partial(_get_translated_fields, self.get_extra_fields, (x, y))
        return replace(self, sums=self.sums.translate(x, y), get_extra_fields=get_extra_fields, image_area=image_area)

    def describe_background(self) -> Segment | None:
        return self._build_segments(np.zeros(1, int))[0] if self.has_background else None

    def __iter__(self) -> Iterator[Segment]:
        """Yield the segments in label order, excluding the background."""
        for start in range(1, self.count + 1, _SEGMENTS_PER_BATCH):
            stop = min(start + _SEGMENTS_PER_BATCH, self.count + 1)
            yield from self._build_segments(np.arange(start, stop))

    def _build_segments(self, labels: np.ndarray) -> list[Segment]:
        sums = self.sums.select(labels)
        means = self.image.to_physical_units(sums.average_bands(sums.band_sums))
        columns = {
            "label": self.to_numbers(labels).tolist(),
            "pixels": sums.areas.tolist(),
            "fraction": (sums.areas / self.image_area).tolist(),
            "color": [self.colors[label] for label in labels],
            "mean": np.where(np.isnan(means), None, means).tolist(),  # type: ignore[call-overload]
            "centroid": sums.divide_by_area(sums.coordinate_sums).round(2).tolist(),
            "bbox": sums.bboxes.tolist(),
            **self.get_extra_fields(labels),
        }
        return [Segment(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]


def _get_selected_fields(
    get_fields: ExtraFieldGetter, new_to_old: np.ndarray, labels: np.ndarray
) -> dict[str, list[Any]]:
    return get_fields(new_to_old[labels])


def _get_translated_fields(
    get_fields: ExtraFieldGetter, offset: tuple[int, int], labels: np.ndarray
) -> dict[str, list[Any]]:
    extra_fields = get_fields(labels)
    if "mode" not in extra_fields:
        return extra_fields
    modes = [mode | {"position": np.add(mode["position"], offset).round(2).tolist()} for mode in extra_fields["mode"]]
    return extra_fields | {"mode": modes}


def rank_regions(sums: RegionSums, background_label: int | None) -> np.ndarray:
    """Return each row's int32 label: from 1 by descending area, and 0 for the background, which is the last row."""
    labels = np.zeros(len(sums.areas), np.int32)
    foreground = slice(background_label)
    labels[foreground] = rank_by_area(sums.areas[foreground], sums.bboxes[foreground]) + 1
    return labels
