"""Normalized cuts (Shi and Malik, 2000): build an affinity graph, then partition it by its eigenvectors."""

from functools import partial
from typing import Any

import numpy as np

from segtool import _kernels
from segtool.graph.affinity import build_pixel_problem
from segtool.graph.csr import compute_ncut_value
from segtool.graph.cut_problem import MAX_UNAGGREGATED_PIXELS, CutProblem, aggregate_pixels
from segtool.graph.eigensolver import SolverLog
from segtool.graph.min_cut import find_minimum_cut
from segtool.graph.normalized_cut import CutTree, find_normalized_cut, split_recursively
from segtool.graph.spectral_clustering import cluster_affinity_eigenvectors, cluster_kway, enforce_connectivity
from segtool.image.labels import LabelMap
from segtool.image.raster import Raster
from segtool.methods import resolve_min_size
from segtool.methods.region_affinity import (
    MAX_PHOTO_NODE_COUNT,
    REGION_NCUT_THRESHOLD,
    build_node_hierarchy,
    build_region_problem,
)
from segtool.options import NcutOptions
from segtool.parallel import time_stage
from segtool.results.result import Partition

_CLUSTERING_PARTITIONS = "kway", "eigen"  # these produce no tree of cuts
_WEAK_EDGE_RATIO = 0.1  # of the Ncut threshold


def segment_ncut(raster: Raster, options: NcutOptions) -> Partition:
    if options.marker_option:
        from segtool.methods.markers.segment import segment_from_markers

        return segment_from_markers(raster, options)
    log = SolverLog()
    hierarchy = None
    sampling: dict[str, float] = {}
    method = "exact"
    if options.graph == "regions":
        hierarchy_result = build_node_hierarchy(raster, options)
        with time_stage("graph"):
            problem, pixel_to_node, sigma = build_region_problem(hierarchy_result, options)
        resolved_options = hierarchy_result.get_resolved_options() | {"sigma_color": sigma}
        hierarchy = hierarchy_result.hierarchy
        del hierarchy_result  # its channels are large
        if options.segments and options.min_size is None:
            resolved_options["min_size"] = min(resolved_options["min_size"], int(problem.adjacency.node_areas.min()))
        threshold = REGION_NCUT_THRESHOLD
    else:
        with time_stage("graph"):
            problem, pixel_to_node, resolved_options, threshold, sampling = build_pixel_problem(
                raster, options, resolve_min_size(raster, options)
            )
        resolved_options["scene"] = None
        if sampling:
            method = "nystrom"
        elif len(problem) > MAX_UNAGGREGATED_PIXELS and options.partition in ("recursive", "eigen"):
            method = "clumped"
            with time_stage("graph"):
                problem, pixel_to_node = aggregate_pixels(problem, pixel_to_node, options.segments)
    threshold = options.threshold or threshold
    skips_constant_vector = options.partition in ("recursive", "kway")
    with time_stage("cut"):
        tree = _partition_graph(problem, options, threshold, log)
        parts, groups = np.unique(tree.node_to_part, return_inverse=True)
        vectors = log.get_node_eigenvectors(pixel_to_node, len(problem), first_number=1 + skips_constant_vector)
        segments = LabelMap(pixel_to_node, len(problem)).relabel(groups, in_place=True)

    has_tree = options.partition not in _CLUSTERING_PARTITIONS
    details: dict[str, Any] = {
        "graph": {"nodes": len(problem), "method": method, **sampling},
        "ncut_value": compute_ncut_value(problem.affinity.contract(groups)),
        "eigenvalues": [0.0, *log.values] if skips_constant_vector else list(log.values),
        "solver": log.to_dict(),
        "cuts": tree.cuts if has_tree else [],
    }
    notices: tuple[str, ...] = ()
    if log.unconverged_count:
        notices = (
            f"the eigensolver did not converge in {log.unconverged_count} of {log.solve_count} solves; "
            "some cuts may be inaccurate",
        )
    resolved_threshold = None if options.find_conflicts()["threshold"] else threshold
    return Partition(
        *segments,
        resolved_options=resolved_options | {"threshold": resolved_threshold},
        details=details,
        segment_fields={"part": parts.tolist()} if has_tree else {},
        notices=notices,
        eigenvectors=vectors,
        hierarchy=hierarchy,
    )


def _partition_graph(problem: CutProblem, options: NcutOptions, threshold: float, log: SolverLog) -> CutTree:
    segment_count = options.segments
    bisect = partial(find_normalized_cut, log=log)
    if options.partition == "mincut":
        return split_recursively(problem, problem.label_components(), find_minimum_cut, segment_count or 2)
    if options.partition == "kway":
        clusters = cluster_kway(problem, log, segment_count, threshold)
    else:
        has_many_regions = not (segment_count or problem.is_pixel_graph) and len(problem) > MAX_PHOTO_NODE_COUNT
        initial_groups = _split_at_weak_edges(problem, threshold) if has_many_regions else problem.label_components()
        if options.partition == "recursive":
            return split_recursively(problem, initial_groups, bisect, segment_count, threshold)
        clusters = cluster_affinity_eigenvectors(problem, initial_groups, log, segment_count, threshold)
    groups = enforce_connectivity(problem, clusters, segment_count)
    # Enforcing connectivity may leave too few parts. Two-way cuts supply the rest.
    if segment_count and groups.max() + 1 < segment_count:
        return split_recursively(problem, groups, bisect, segment_count)
    return CutTree(groups, [])


def _split_at_weak_edges(problem: CutProblem, threshold: float) -> np.ndarray:
    """Return the components that remain without negligible edges. This saves one eigensolve per component."""
    pairs, weights = problem.adjacency.list_edges()
    is_strong = weights > _WEAK_EDGE_RATIO * threshold * problem.adjacency.degrees[pairs].min(1)
    return _kernels.union_pairs(len(problem), pairs[is_strong])
