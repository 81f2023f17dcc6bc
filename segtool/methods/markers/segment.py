"""ncut with markers: seeded nodes retain their classes, and one linear solve classifies the others."""

import numpy as np

from segtool.graph.affinity import build_pixel_problem
from segtool.graph.csr import Graph, compute_ncut_value
from segtool.graph.random_walker import solve_random_walker
from segtool.image.labels import LabelMap
from segtool.image.raster import Raster
from segtool.methods.markers.region_graph import build_seeded_region_graph
from segtool.methods.markers.seeds import Seeds, build_seeds
from segtool.methods.region_affinity import build_node_hierarchy
from segtool.options import NcutOptions
from segtool.parallel import time_stage
from segtool.results.result import Partition

_CANVAS_NOTICE_FRACTION = 0.95  # of the pixels; if as many are marked, the canvas was probably read as a class


def segment_from_markers(raster: Raster, options: NcutOptions) -> Partition:
    seeds = build_seeds(raster, options)
    hierarchy = None
    priors = None
    if options.graph == "regions":
        hierarchy_result = build_node_hierarchy(raster, options)
        with time_stage("graph"):
            nodes, graph, seed_classes, priors = build_seeded_region_graph(hierarchy_result, raster, seeds)
        resolved_options = hierarchy_result.get_resolved_options()
        hierarchy = hierarchy_result.hierarchy
    else:
        with time_stage("graph"):
            pixel_problem = build_pixel_problem(raster, options, min_size=1)
        assert isinstance(pixel_problem.problem.affinity, Graph)
        graph = pixel_problem.problem.affinity
        resolved_options = pixel_problem.resolved_options | {"scene": None}
        nodes = LabelMap(pixel_problem.pixel_to_node, len(graph))
        seed_classes = np.full(len(graph), -1)
        seed_classes[nodes.labels.take(seeds.pixel_indices)] = seeds.classes
    with time_stage("cut"):
        solution = solve_random_walker(graph, seed_classes, priors)
        is_shared = hierarchy is not None and nodes.labels is hierarchy.leaves
        segments = nodes.relabel(solution.node_to_class, in_place=not is_shared)

    solver = solution.to_dict()
    solver_notices = () if solver["converged"] else ("the solver did not converge; some boundaries may be inaccurate",)
    return Partition(
        *segments,
        resolved_options=resolved_options | {"min_size": None, "partition": None},
        details={
            "graph": {"nodes": len(graph), "method": "exact"},
            "ncut_value": compute_ncut_value(graph.contract(solution.node_to_class)),
            "eigenvalues": [],
            "solver": solver,
            "cuts": [],
        },
        segment_fields={"marker": seeds.values},
        notices=solver_notices + _build_canvas_notices(seeds, raster),
        hierarchy=hierarchy,
        is_ordered=True,
    )


def _build_canvas_notices(seeds: Seeds, raster: Raster) -> tuple[str, ...]:
    if len(seeds.pixel_indices) < _CANVAS_NOTICE_FRACTION * raster.pixel_count:
        return ()
    largest_class = seeds.values[np.bincount(seeds.classes).argmax()]
    return (f"nearly every pixel is marked; if class {largest_class} is the canvas, make it black or transparent",)
