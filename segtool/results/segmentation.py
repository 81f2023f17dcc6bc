"""The result type of the Python API. Output writers use the internal types of `result.py` instead."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from segtool.options import SIMPLIFY
from segtool.results.result import InMemoryResult
from segtool.results.segment_table import Segment

if TYPE_CHECKING:
    from segtool.hierarchy.tree import Hierarchy


class Segmentation:
    """The result of `mean_shift`, `normalized_cut`, `segment` or `measure`.

    Attributes
    ----------
    labels : ndarray of shape (H, W), dtype int32
        Labels 1 to N by descending area, or with markers in the order of the classes.
        The background, removed segments and excluded pixels are 0.
        `measure` keeps the numbers of its labels, as int64 if int32 cannot hold them.
    segment_count : int
        N, which does not count the background.
    removed_count : int
        The number of segments that `min_area`, `max_area` and `exclude_border` removed.
    segments : list of Segment
        In ascending order of label, so that ``segments[i]`` describes label ``i + 1``, except in `measure`.
    ground : Segment or None
        The background, if mean shift found one in the objects scene; in `measure`, the pixels of label 0.
    method : str
        The name of the method, as `segment` takes it.
    parameters : dict
        The options, with automatic values resolved.
    details : dict
        The method's diagnostics, under the keys of the JSON summary.
    notices : tuple of str
        Warnings about the input and the result.
    unit : str
        The unit of the lengths in `table`: the file's own, "m" for geographic coordinates, or "px".
    hierarchy : Hierarchy or None
        The region tree, for the methods that merge regions.
    eigenvectors : ndarray of shape (K, H, W), dtype float32, or None
        Up to six eigenvectors of the first normalized cut, with NaN for the pixels outside its graph.

    Examples
    --------
    >>> import numpy as np
    >>> import segtool
    >>> result = segtool.segment(np.array([[0, 0, 255], [0, 0, 255]], np.uint8), "kmeans", segments=2)
    >>> result.labels
    array([[1, 1, 2],
           [1, 1, 2]], dtype=int32)
    >>> result.table()["area"].tolist()
    [4.0, 2.0]
    >>> result.polygons()[1].bounds
    (2.0, 0.0, 3.0, 2.0)
    """

    def __init__(self, result: InMemoryResult) -> None:
        self._result = result

    def __repr__(self) -> str:
        return f"Segmentation(method={self.method!r}, shape={self.labels.shape}, segment_count={self.segment_count})"

    @cached_property
    def labels(self) -> np.ndarray:
        table = self._result.segment_table
        dtype = np.int32 if table.max_number <= np.iinfo(np.int32).max else np.int64
        return table.to_numbers(self._result.labels).astype(dtype, copy=False)

    @property
    def segment_count(self) -> int:
        return self._result.segment_count

    @property
    def removed_count(self) -> int:
        return self._result.details["removed_count"]

    @property
    def segments(self) -> list[Segment]:
        return self._result.segments

    @property
    def ground(self) -> Segment | None:
        return self._result.background

    @property
    def method(self) -> str:
        return self._result.method

    @property
    def parameters(self) -> dict[str, Any]:
        return self._result.parameters

    @property
    def details(self) -> dict[str, Any]:
        return self._result.details

    @property
    def notices(self) -> tuple[str, ...]:
        return tuple(map(str, self._result.notices))

    @property
    def unit(self) -> str:
        return self._result.unit

    @property
    def hierarchy(self) -> "Hierarchy | None":
        return self._result.hierarchy

    @cached_property
    def eigenvectors(self) -> np.ndarray | None:
        vectors = self._result.node_eigenvectors
        return None if vectors is None else vectors.to_images()

    def table(self) -> dict[str, np.ndarray]:
        """Measure the size, shape and band statistics of the segments.

        Returns
        -------
        dict of str to ndarray of shape (N,)
            The columns by name, which ``pandas.DataFrame`` accepts.
        """
        return {name: column.copy() for name, column in self._result.columns.items()}

    def polygons(self, simplify: float = 0) -> list[Any]:
        """Vectorize the segments. Adjacent polygons share their boundary exactly.

        Parameters
        ----------
        simplify : float
            The maximum distance, in pixels, between a polygon's boundary and the pixel edges.

        Returns
        -------
        list of shapely.Polygon or shapely.MultiPolygon
            One for each segment, in the raster's coordinate reference system or else in pixels.
        """
        from segtool.vectorize.polygons import transform_polygons

        (polygons,) = self._result.iter_polygon_batches(SIMPLIFY.validate("simplify", simplify))
        georeference = self._result.image.georeference
        return list(transform_polygons(polygons, georeference.transform if georeference else None))
