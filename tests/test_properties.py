"""Invariants that hold for any image and any options. `make test` also runs these on the build with bounds checks."""

import numpy as np
import pytest
from helpers import count_components, render_output
from scipy import ndimage

import segtool
from segtool.outputs.registry import IMAGE_RENDERERS
from segtool.scenes import photo


def generate_random_image(rng, max_side):
    shape = tuple(int(rng.choice([1, 2, 3, 15, 16, 17, *rng.integers(4, max_side, 6)])) for _ in range(2))
    band_count = rng.choice([1, 1, 2, 3, 3, 3, 4, 9])
    block_size = rng.choice([1, 3, 8, 100])
    coarse = rng.random((shape[0] // block_size + 1, shape[1] // block_size + 1, band_count))
    pixels = coarse.repeat(block_size, 0).repeat(block_size, 1)[: shape[0], : shape[1]]
    pixels = (pixels + rng.choice([0, 0, 0.02, 0.2]) * rng.normal(size=pixels.shape)).clip(0, 1)
    typed_images = (255 * pixels).astype(np.uint8), (4000 * pixels).astype(np.uint16), 1e6 * pixels - 5, pixels > 0.5
    valid = rng.random(shape) < rng.choice([1, 1, 1, 0.95, 0.6, 0.2])
    valid.flat[rng.integers(valid.size)] = True
    return typed_images[rng.choice(4, p=[0.6, 0.15, 0.15, 0.1])], valid


def sample_options(rng, method):
    def choose(*values):
        return values[rng.integers(len(values))]

    options = {"color_space": choose("lab", "lab", "luv", "rgb"), "min_size": choose(None, 1, 5, 60, 120, 10**9)}
    count = choose(None, None, 1, 2, 5, 10**9)
    scene = {"scene": choose("auto", "photo", "aerial", "objects")}
    if scene["scene"] != "photo":
        scene["object_size"] = choose(None, None, 1, 12, 300, 10_000)
    if method == "meanshift":
        options |= {"bandwidth": choose("auto", "auto", 1e-6, 0.5, 30, 1e6), "kernel": choose("gaussian", "flat")}
        options |= choose({"features": "color"}, {}, {}, {"spatial_bandwidth": choose(0.01, 1, 9, 1e6)})
        options |= choose({"no_merge": True}, {"segments": count}, {"segments": count}) | {"exact": choose(0, 0, 0, 1)}
        if "features" not in options and (options["min_size"] or 1) <= 5:
            options["max_size"] = choose(None, None, 40, 300)
        return options if "features" in options or "no_merge" in options else options | scene
    if method == "ncut":
        graph = choose("regions", "regions", "grid", "local", "full")
        partition = choose("recursive", "kway", "eigen", "mincut")
        options |= {"graph": graph, "partition": partition, "sigma_color": choose(None, None, 1e-6, 20, 1e6)}
        options["sigma_space"] = None if graph == "grid" else choose(None, None, 1e-6, 4, 1e6)
        options["radius"] = choose(None, 1, 2.5, 1000) if graph == "local" else None
        options |= scene if graph == "regions" else {}
        options["segments"] = min(count, 12) if count else None
        if partition in ("recursive", "eigen") and not count:
            options["threshold"] = choose(None, 1e-15, 0.05)
        return options
    if method == "kmeans":
        return options | {"segments": count or 8}
    if method == "dbscan":
        return options | {"eps": choose(None, 1e-6, 9, 1e6), "min_samples": choose(None, 1, 7, 10**9)}
    return options | {"scale": choose(None, 1e-6, 30, 1e12), "sigma": choose(0, 0.8, 100)}


@pytest.mark.parametrize("seed", range(120))
@pytest.mark.parametrize("method", ["meanshift", "ncut", "kmeans", "dbscan", "felzenszwalb"])
def test_segment_result_satisfies_invariants(method, seed, monkeypatch):
    rng = np.random.default_rng([seed, len(method)])
    options = sample_options(rng, method)
    is_slow = options.get("graph", "regions") != "regions" or options.get("exact") or method == "kmeans"
    pixels, valid = generate_random_image(rng, 26 if is_slow else 90)
    if seed % 2:  # force downsampling, as for a large image
        monkeypatch.setattr(photo, "_MAX_DOWNSAMPLED_PIXELS", 150)
    result = segtool.segment(pixels, method, mask=valid, **options)
    labels, areas = result.labels, [segment.pixels for segment in result.segments]

    background_area = result.ground.pixels if result.ground else 0
    assert labels.shape == valid.shape
    assert not labels[~valid].any()
    assert np.bincount(labels.ravel())[1:].tolist() == areas
    assert areas == sorted(areas, reverse=True)
    assert 0 not in areas
    assert sum(areas) + result.details.get("outlier_pixels", 0) + background_area == valid.sum()
    assert max(areas, default=0) <= (options.get("max_size") or np.inf)
    is_8_connected = result.hierarchy is None or result.parameters["scene"] == "photo"
    is_connected = method in ("meanshift", "ncut", "felzenszwalb")
    is_connected &= options.get("features") != "color" and options.get("graph") != "full"
    for segment, box in zip(result.segments, ndimage.find_objects(labels), strict=True):
        inside = labels == segment.label
        assert segment.bbox == [box[1].start, box[0].start, box[1].stop, box[0].stop]
        assert np.allclose(segment.mean, pixels[inside].mean(0))
        if is_connected:
            assert count_components(inside[box], is_8_connected) == 1
        if segment.pixels < result.parameters["min_size"] and not options.get("max_size"):
            neighborhood = (
                ndimage.binary_dilation(inside, ndimage.generate_binary_structure(2, 1 + is_8_connected))
                if is_connected
                else True
            )
            assert not (neighborhood & valid & ~inside).any(), "only an isolated component may be smaller than min_size"
    if requested_count := options.get("segments"):
        check_segment_count(
            result,
            options,
            requested_count,
            count_components(valid, is_8_connected) if is_connected else 1,
            valid.sum(),
        )
    for name in IMAGE_RENDERERS:
        if name == "trajectories":  # a plot, whose size does not depend on the image
            continue
        if name != "eigenvectors" and (name != "boundaries" or result.hierarchy):
            assert render_output(name, result).shape[:2] == labels.shape
        elif name == "eigenvectors" and method == "ncut":
            assert render_output(name, result).shape[2] == 4


def check_segment_count(result, options, requested_count, component_count, valid_pixel_count):
    count, notices = result.segment_count, " ".join(result.notices)
    assert ("segments instead of" in notices) == (count != requested_count)
    if count > requested_count:
        assert count == component_count or "max_size" in notices
    if count < requested_count and (options["min_size"] or 1) > 1:
        assert "min_size" in notices
    elif count < requested_count and result.hierarchy is not None:
        assert count == valid_pixel_count
    if result.method == "meanshift" and result.hierarchy is not None:
        assert np.array_equal(result.hierarchy.cut(segments=requested_count), result.labels)
