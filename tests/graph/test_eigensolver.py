import numpy as np
import pytest
import scipy.linalg
from helpers import load_sample
from reference_graphs import compute_reference_weights

import segtool
from segtool.graph import affinity
from segtool.graph.eigensolver import compute_affinity_spectrum, compute_laplacian_spectrum
from segtool.image.raster import Raster
from segtool.options import NcutOptions


@pytest.mark.parametrize("stride", [30, 12])  # solved densely, and by multigrid
@pytest.mark.parametrize(
    "settings",
    [{"graph": "grid"}, {"graph": "local", "radius": 2.5, "sigma_space": 2}, {"graph": "full", "sigma_space": 9}],
    ids=str,
)
def test_spectrum_matches_dense_solve(settings, stride):
    image = np.ascontiguousarray(load_sample("chelsea.png")[::stride, ::stride])
    weights = compute_reference_weights(image, sigma_color=14, **settings)
    options = NcutOptions(color_space="rgb", sigma_color=14, **settings)
    graph = affinity.build_pixel_problem(Raster(image), options, 1)[0].affinity
    degrees = np.diag(weights.sum(1))
    spectrum = compute_laplacian_spectrum(graph, 6)
    values, vectors = scipy.linalg.eigh(degrees - weights, degrees, subset_by_index=(1, 6))
    assert spectrum.converged
    assert np.allclose(spectrum.values, values, rtol=3e-3)
    assert abs(spectrum.vectors[:, 0] @ degrees @ vectors[:, 0]) > 0.995
    errors = (degrees - weights) @ spectrum.vectors - degrees @ spectrum.vectors * spectrum.values
    assert spectrum.residual == pytest.approx(np.sqrt(1 / weights.sum(1) @ errors**2).max(), rel=0.01, abs=1e-6)
    assert np.allclose(compute_affinity_spectrum(graph, 3).values, np.linalg.eigvalsh(weights)[:-4:-1], rtol=3e-3)


@pytest.mark.parametrize("length", [40, 5000])
def test_spectrum_of_path_graph_matches_closed_form(length):
    result = segtool.normalized_cut(np.zeros((1, length), np.uint8), graph="grid", partition="kway", segments=4)
    assert np.allclose(
        result.details["eigenvalues"], 1 - np.cos(np.pi * np.arange(4) / (length - 1)), rtol=3e-3, atol=0
    )
