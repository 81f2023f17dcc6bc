"""Files that are read and written by windows. Most tests lower the size thresholds for that."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
import tifffile
from helpers import SAMPLES, limit_file_size, load_array, posix_only, read_files, render_output, save_image
from processes import Cluster, start_process, wait_until
from rasterio.transform import Affine

import segtool

UTM = {"crs": "EPSG:32614", "transform": Affine(5, 0, 500_000, 0, -5, 4_100_000)}
# Lowers the size thresholds, so that small files are processed as large ones. `patch` raises for an unknown name.
LOW_THRESHOLD_SCRIPT = """
from unittest.mock import patch
from segtool.__main__ import main
patch.multiple("segtool.tiling.policy", LARGE_PIXEL_COUNT=10_000, _MAX_UNTILED_PIXELS=10_000).start()
patch("segtool.vectorize.polygons._BATCH_BYTES", 50_000).start()
main()
"""
LOW_THRESHOLD_COMMAND = (
    *(sys.executable, "-c", LOW_THRESHOLD_SCRIPT),
    "meanshift",
)
FARMLAND = segtool.read_image(SAMPLES / "farmland.tif").pixels


@pytest.fixture
def run_large(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, **settings):
        completed = subprocess.run(
            [*LOW_THRESHOLD_COMMAND, *map(str, arguments)], capture_output=True, text=True, **settings
        )
        assert completed.returncode == status, completed.stderr
        assert "unexpected" not in completed.stderr, completed.stderr
        return completed

    return run


def save_geotiff(path, pixels, **settings):
    height, width, band_count = pixels.shape
    with rasterio.open(path, "w", "GTiff", width, height, band_count, dtype=pixels.dtype, **UTM, **settings) as dataset:
        dataset.write(np.moveaxis(pixels, 2, 0))
    return path


def make_aerial_image(side):
    return np.pad(FARMLAND, ((0, side), (0, side), (0, 0)), "symmetric")[:side, :side]


def test_large_geotiff_produces_tiled_bigtiffs_with_overviews(run_large):
    pixels = make_aerial_image(1100).clip(1)
    pixels[:600, :300] = 0
    path = save_geotiff("x.tif", pixels, nodata=0)
    output_types = "color,labels,json,overlay,false-color,table,polygons"
    arguments = path, "--tile-size", 512, "--write", output_types, "--polygon-format", "gpkg"
    output_paths = json.loads(run_large(*arguments, "-n", "--json").stdout)["outputs"]
    run_large(*arguments)
    assert sorted(map(Path, output_paths.values())) == sorted(Path("segmented").iterdir())

    expected = segtool.mean_shift(path, tile_size=512)
    for output_type in ("color", "labels", "overlay", "false-color"):
        with rasterio.open(output_paths[output_type]) as dataset, tifffile.TiffFile(output_paths[output_type]) as tiff:
            assert (dataset.crs, dataset.transform) == tuple(UTM.values())
            assert dataset.overviews(1) == [2, 4]
            assert tiff.is_bigtiff
            assert tiff.pages[0].is_tiled
            assert np.array_equal(dataset.dataset_mask() > 0, pixels.any(2))
            values = tiff.pages[0].asarray()
            assert np.array_equal(tiff.pages[2].asarray(), values[::4, ::4])
        assert np.array_equal(
            values, expected.labels if output_type == "labels" else render_output(output_type, expected)
        )

    import pyogrio.raw

    _, _, geometries, (labels, *_) = pyogrio.raw.read(output_paths["polygons"])
    assert labels.tolist() == expected.table()["label"].tolist()
    assert shapely.equals(shapely.from_wkb(geometries), expected.polygons()).all()

    before = read_files("segmented")
    assert "already done" in run_large(*arguments, "--resume").stderr
    run_large(*arguments, "-j", 1)
    assert read_files("segmented") == before


def test_large_file_preserves_mask_and_opacity(run_large):
    opacity = np.full((600, 600), 255, np.uint8)
    opacity[:100, :100], opacity[:50, :50] = 200, 20
    save_image("x.tif", np.dstack([make_aerial_image(600), opacity]))
    mask = np.ones((600, 600), bool)
    mask[300:, 300:] = False
    expected = segtool.mean_shift("x.tif", mask=mask, scene="aerial", tile_size=300)
    for name in ("mask.tif", "mask.png"):
        run_large("x.tif", "--mask", save_image(name, mask), "--scene", "aerial", "--tile-size", 300)
        assert np.array_equal(tifffile.imread("segmented/x.meanshift.labels.tif"), expected.labels)
        assert np.array_equal(tifffile.imread("segmented/x.meanshift.tif")[..., 3], opacity * mask)
    assert "the mask is 60x40" in run_large("x.tif", "--mask", save_image("small.png"), status=1).stderr


def test_large_photograph_is_segmented_in_memory(run_large):
    run_large(save_image("x.tif", load_array(SAMPLES / "coffee.png")))
    labels = tifffile.imread("segmented/x.meanshift.labels.tif")
    assert np.array_equal(labels, segtool.mean_shift(SAMPLES / "coffee.png").labels)


@pytest.mark.parametrize(
    ("side", "arguments", "message"),
    [
        (30_000, ["ncut"], "400 megapixels for ncut; meanshift can segment it by tiles"),
        (30_000, ["meanshift", "--scene", "photo"], "for --scene photo; meanshift can segment it by tiles"),
        (
            30_000,
            ["meanshift", "--write", "svg"],
            "for --write svg; the outputs available at any size are color, labels",
        ),
        (30_000, ["meanshift", "--label-format", "png"], "for labels as .png; write it as .tif"),
        (30_000, ["meanshift", "-o", "out.jpg"], "for color as .jpg; write it as .tif"),
        (300_000, ["meanshift"], "over the limit of 50,000 megapixels"),
    ],
)
def test_untileable_request_is_rejected_from_header(cli, side, arguments, message):
    creation_options = {"tiled": True, "blockxsize": 4096, "blockysize": 4096, "sparse_ok": True, "bigtiff": "yes"}
    rasterio.open("x.tif", "w", "GTiff", side, side, 1, dtype="uint8", **UTM, **creation_options).close()
    (line,) = cli(*arguments, "x.tif", status=1).errors.splitlines()
    assert message in line
    assert os.listdir() == ["x.tif"]


@posix_only
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_interrupted_run_leaves_no_files(run_large, signal_name):
    save_geotiff("x.tif", make_aerial_image(1500))
    with start_process(*LOW_THRESHOLD_COMMAND, "x.tif", "--tile-size", 64, stderr=subprocess.PIPE) as process:
        wait_until(lambda: len(list(Path().glob(".segtool-*/*/*"))) > 25)
        os.killpg(process.pid, signal.Signals[signal_name])
        process.communicate(timeout=30)
    assert process.returncode != 0
    assert os.listdir() == ["x.tif"]


@posix_only
@pytest.mark.parametrize("limit", [100_000, 1_000_000])  # exceeded by the input's copy, and by the overlay
def test_full_disk_leaves_no_files(run_large, limit):
    save_geotiff("x.tif", make_aerial_image(1100))
    completed = run_large("x.tif", "--write", "labels,overlay", preexec_fn=limit_file_size(limit), status=1)
    assert completed.stderr.count("\n") == 1
    assert "cannot write temporary files" in completed.stderr
    assert os.listdir() == ["x.tif"]


@posix_only
def test_progress_bar_counts_tiles(run_large):
    import pty
    import termios

    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    output = b""
    with start_process(
        *LOW_THRESHOLD_COMMAND, save_geotiff("x.tif", make_aerial_image(1024)), "--tile-size", 64, stderr=terminal
    ) as process:
        os.close(terminal)
        while b"/256 tiles" not in output:
            output += os.read(controller, 1 << 16)  # raises OSError after the process exits
        assert process.poll() is None


@posix_only
def test_cluster_matches_local_run_after_worker_failure(run_large):
    from distributed import Client

    arguments = save_geotiff("x.tif", make_aerial_image(768)), "--tile-size", 128
    run_large(*arguments, "-o", "local")
    with ExitStack() as stack:
        cluster = Cluster(stack)
        workers = cluster.add_workers(2, "--no-nanny")
        client = stack.enter_context(Client(cluster.address))
        process = stack.enter_context(
            start_process(*LOW_THRESHOLD_COMMAND, *arguments, "-o", "remote", "--scheduler", cluster.address)
        )
        wait_until(lambda: min(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 2)
        assert process.poll() is None
        workers[0].kill()
        assert process.wait(90) == 0
    assert read_files("remote") == read_files("local")
    assert sorted(os.listdir()) == ["local", "remote", "x.tif"]
