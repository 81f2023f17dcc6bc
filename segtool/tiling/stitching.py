"""Stitch the hierarchies of all tiles into one.

Fragments are matched across each seam by their overlap in a strip that both tiles have segmented. Each tile also
reports the merge level of every boundary inside it. The level of a boundary that crosses several tiles is the mean of
those levels, weighted by its length in each tile, which is average linkage.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from segtool import _kernels
from segtool.hierarchy.agglomeration import FIRST_THRESHOLD, THRESHOLD_STEP, MergeSequence
from segtool.image.labels import count_occurrences, decode_label_pairs, encode_label_pairs
from segtool.image.window import Window
from segtool.models.tree_ensemble import sigmoid

_MIN_OVERLAP_FRACTION = (
    0.5  # two regions match if they overlap by more than this fraction of the smaller one in the strip
)
_THRESHOLDS = (*sigmoid(np.arange(FIRST_THRESHOLD, -FIRST_THRESHOLD, THRESHOLD_STEP)), np.inf)


class BoundaryEdges(NamedTuple):
    """The edges of a region adjacency graph."""

    pairs: np.ndarray  # (n, 2) labels
    levels: np.ndarray  # (n,) merge levels
    lengths: np.ndarray  # (n,) boundary lengths, in pixels

    @classmethod
    def concatenate(cls, parts: Sequence["BoundaryEdges"]) -> "BoundaryEdges":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def relabel(self, old_to_new: np.ndarray) -> "BoundaryEdges":
        return self._replace(pairs=old_to_new[self.pairs]).merge_duplicates()

    def merge_duplicates(self) -> "BoundaryEdges":
        """Return one edge per pair of different regions, with its length-weighted mean level, in ascending order."""
        lower = np.minimum(*self.pairs.T)
        higher = np.maximum(*self.pairs.T)
        is_between_regions = lower != higher
        keys, edge_to_key = np.unique(
            encode_label_pairs(lower[is_between_regions], higher[is_between_regions]), return_inverse=True
        )
        lengths = np.bincount(edge_to_key, self.lengths[is_between_regions])
        levels = np.bincount(edge_to_key, (self.levels * self.lengths)[is_between_regions]) / lengths
        order = np.argsort(levels, kind="stable")
        pairs = np.column_stack(decode_label_pairs(keys[order])).astype(np.int32)
        return BoundaryEdges(pairs, levels[order], lengths[order])


class SeamSide(NamedTuple):
    """One tile's labels along a seam of n pixels."""

    fragments: np.ndarray  # (n,): the tile's fragments next to the seam; -1 for masked pixels
    regions: np.ndarray  # (n,): the regions that contain those fragments
    strip: np.ndarray  # (strip width, n): the tile's regions on both sides of the seam
    levels: np.ndarray  # (n,): the level at which the tile merges the two pixels across the seam

    def offset_labels(self, offset: int) -> "SeamSide":
        return self._replace(fragments=np.where(self.fragments < 0, -1, self.fragments + offset))


def extract_seam_sides(
    regions: np.ndarray,
    window: Window,
    fragments: np.ndarray,
    core: Window,
    strip_radius: int,
    find_levels: Callable[[np.ndarray], np.ndarray],
) -> dict[str, SeamSide]:
    """Return the seams of a tile, keyed by side. A side on the image border has no seam.

    `regions` labels `window`, which is the tile with its halo, and `fragments` labels `core`, the tile itself.
    Strips extend `strip_radius` pixels to each side. `find_levels` maps (n, 2) region pairs to merge levels.
    """
    rows, columns = core.get_relative_slices(window)
    # The left and right sides are transposed, so that every seam lies above a row.
    sides = {
        "top": (regions[:, columns], rows.start, fragments[0]),
        "bottom": (regions[:, columns], rows.stop, fragments[-1]),
        "left": (regions[rows].T, columns.start, fragments[:, 0]),
        "right": (regions[rows].T, columns.stop, fragments[:, -1]),
    }
    seams = {}
    for side, (oriented, seam_row, seam_fragments) in sides.items():
        if not 0 < seam_row < len(oriented):
            continue
        facing_pairs = oriented[seam_row - 1 : seam_row + 1].T
        is_valid = (facing_pairs >= 0).all(1)
        levels = np.zeros(len(seam_fragments), np.float32)
        levels[is_valid] = find_levels(facing_pairs[is_valid])
        seam_regions = facing_pairs[:, int(side in ("top", "left"))].copy()
        strip = oriented[max(seam_row - strip_radius, 0) : seam_row + strip_radius].copy()
        seams[side] = SeamSide(seam_fragments.copy(), seam_regions, strip, levels)
    return seams


def match_seam(first: SeamSide, second: SeamSide) -> tuple[np.ndarray, BoundaryEdges]:
    """Return the (n, 2) pairs of fragments that belong to one region, and the edges between the other fragments."""
    is_valid = (first.fragments >= 0) & (second.fragments >= 0)
    pairs = np.column_stack([first.fragments, second.fragments])[is_valid]
    first_regions = first.regions[is_valid]
    second_regions = second.regions[is_valid]
    is_valid_in_both = (first.strip >= 0) & (second.strip >= 0)
    first_strip = first.strip[is_valid_in_both]
    second_strip = second.strip[is_valid_in_both]

    overlaps = count_occurrences(
        encode_label_pairs(first_regions, second_regions), encode_label_pairs(first_strip, second_strip)
    )
    smaller_areas = np.minimum(np.bincount(first_strip)[first_regions], np.bincount(second_strip)[second_regions])
    is_match = overlaps > _MIN_OVERLAP_FRACTION * smaller_areas

    levels = np.maximum(first.levels, second.levels)[is_valid][~is_match]
    levels[levels == 0] = 1  # both tiles have the boundary elsewhere, so neither provides its level here
    edges = BoundaryEdges(pairs[~is_match], levels, np.ones(len(levels))).merge_duplicates()
    return np.unique(pairs[is_match], axis=0), edges


def run_average_linkage(leaf_count: int, edges: BoundaryEdges) -> MergeSequence:
    """Merge the leaves by average linkage. `edges` must be a result of `BoundaryEdges.merge_duplicates`.

    To vectorize the work, each round merges all edges below the next threshold before the means are updated. The
    result therefore approximates average linkage where two merges of one region fall between two thresholds.
    """
    representatives = np.arange(leaf_count, dtype=np.int32)  # one leaf of each current region
    pairs = [np.empty((0, 2), np.int32)]
    levels = [np.empty(0)]
    for threshold in _THRESHOLDS:
        candidate_pairs = edges.pairs[: np.searchsorted(edges.levels, threshold)]
        if not len(candidate_pairs):
            continue
        tree_edges = _kernels.select_spanning_edges(np.ones(len(representatives)), candidate_pairs, np.inf)
        pairs.append(representatives[candidate_pairs[tree_edges]])
        levels.append(edges.levels[tree_edges])
        old_to_new = _kernels.union_pairs(len(representatives), candidate_pairs)
        representatives = representatives[np.unique(old_to_new, return_index=True)[1]]
        edges = edges.relabel(old_to_new)
    return MergeSequence(np.concatenate(pairs), np.maximum.accumulate(np.concatenate(levels)))
