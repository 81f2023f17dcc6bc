"""Recursive two-way normalized cuts (Shi and Malik, 2000), in ascending order of Ncut value.

Unlike in the paper, every threshold of several eigenvectors is tried, both sides are made connected, and a flat cut,
which has no contrast along it, ranks after all others.
"""

import heapq
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from segtool.graph.cut_problem import Cut, CutProblem
from segtool.graph.eigensolver import SolverLog, compute_laplacian_spectrum
from segtool.image.labels import argsort_nonnegative

Bisect = Callable[[CutProblem], Cut | None]

_VECTOR_COUNT = {True: 3, False: 6}  # keyed by `is_pixel_graph`


class CutTree(NamedTuple):
    """Part 0 is the whole graph, and each cut adds two parts."""

    node_to_part: np.ndarray
    cuts: list[dict[str, Any]]


def find_normalized_cut(problem: CutProblem, log: SolverLog) -> Cut | None:
    if problem.is_uniform():
        return None
    spectrum = compute_laplacian_spectrum(problem.affinity, _VECTOR_COUNT[problem.is_pixel_graph])
    log.record_solve(spectrum, problem.node_to_global)
    best = None
    for value, vector in zip(spectrum.values.tolist(), spectrum.vectors.T, strict=True):
        if best and not best.is_flat and best.value <= value:  # an eigenvalue is a lower bound for its vector's cuts
            break
        side = problem.find_best_prefix(argsort_nonnegative((vector - vector.min()).astype(np.float32)))
        cut = None if side is None else problem.evaluate_cut(problem.connect_sides(side))
        if cut and (best is None or (cut.is_flat, cut.value) < (best.is_flat, best.value)):
            best = cut
    if best is None:
        return None
    return best._replace(eigenvalue=float(spectrum.values[0]))


def split_recursively(
    problem: CutProblem, initial_groups: np.ndarray, bisect: Bisect, count: int | None, threshold: float = math.inf
) -> CutTree:
    """Split `initial_groups` into `count` parts or, without a count, until each cut is flat or over `threshold`."""
    tree = CutTree(np.zeros(len(problem), np.int32), [])
    unsolved = _split_initial_groups(problem, initial_groups, tree)
    heap: list[tuple[bool, float, int, CutProblem, Cut]] = []
    while len(tree.cuts) + 1 < (count or math.inf):
        for part_index, part in unsolved:
            cut = bisect(part) if part.can_split() else None
            if cut and (count or (cut.value <= threshold and not cut.is_flat)):
                heapq.heappush(heap, (cut.is_flat, cut.value, part_index, part, cut))
        if not heap:
            break
        *_, part_index, part, cut = heapq.heappop(heap)
        unsolved = _record_cut(tree, part_index, part, cut)
    return tree


def _split_initial_groups(problem: CutProblem, groups: np.ndarray, tree: CutTree) -> list[tuple[int, CutProblem]]:
    """Give each group its own part, largest first. Bisecting the list of groups avoids quadratic time."""
    ranks = np.argsort(np.argsort(-np.bincount(groups), kind="stable"))[groups]
    pending = [(0, problem)]
    separated = []
    while pending:
        part_index, part = pending.pop()
        part_ranks = ranks[part.node_to_global]
        if part_ranks.min() == part_ranks.max():
            separated.append((part_index, part))
        else:
            is_lower = part_ranks <= (part_ranks.min() + part_ranks.max()) // 2
            pending += _record_cut(tree, part_index, part, Cut(is_lower, 0.0))[::-1]
    return separated


def _record_cut(tree: CutTree, part_index: int, part: CutProblem, cut: Cut) -> list[tuple[int, CutProblem]]:
    children = [
        (2 * len(tree.cuts) + 1, part.extract_subproblem(cut.side)),
        (2 * len(tree.cuts) + 2, part.extract_subproblem(~cut.side)),
    ]
    for child, subproblem in children:
        tree.node_to_part[subproblem.node_to_global] = child
    entry = {"parent": part_index, "children": [child for child, _ in children], "value": cut.value}
    tree.cuts.append(entry if cut.eigenvalue is None else entry | {"eigenvalue": cut.eigenvalue})
    return children
