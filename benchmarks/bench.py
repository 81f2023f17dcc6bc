"""Run segtool and its peers, and print Markdown tables of time, peak memory and quality.

Every time is that of a whole process, from image to files, and is the median of runs that alternate between the
programs. Without --bsds, the sample images are used and the quality sections are skipped.
"""

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path

from harness import (
    CORE_COUNT,
    SAMPLES,
    SPEED_COLUMNS,
    Benchmark,
    compare_speed,
    compute_median_seconds,
    evaluate_run,
    format_speedup,
    get_segtool_version,
    is_peer_installed,
    print_heading,
    print_row,
    run_script,
)

EXACT_FLAT = "meanshift --kernel flat --exact --no-merge --spatial-bandwidth 7 --bandwidth 6.5 --min-size 20"
COLOR_FLAT = "meanshift --features color --color-space rgb --kernel flat --bandwidth 30"
GRID_KWAY = "ncut --graph grid --partition kway --segments 8 --sigma-color 4"
AERIAL_SIDE = 2048
NETWORK_SIDES = 1024, 2048
IMAGES_PER_AERIAL_MOSAIC = 4
SINGLE_PHOTOGRAPH_COUNT = 7
STRESS_TIMEOUT = 60  # seconds
OBJECT_SCORES = "object_f1", "object_precision", "object_recall"


def measure_speed(benchmark: Benchmark) -> None:
    print_heading("Speed", *SPEED_COLUMNS)
    photographs = benchmark.list_photographs()
    stride = max(len(photographs) // SINGLE_PHOTOGRAPH_COUNT, 1)
    singles = [[path] for path in photographs[::stride][:SINGLE_PHOTOGRAPH_COUNT]]
    batch = benchmark.list_photographs("train")
    jobs = [
        ("meanshift, one photograph", "meanshift", "opencv", singles * 2),
        (f"meanshift, {len(batch)} photographs", "meanshift", "opencv", [batch]),
        ("meanshift, 12 MP of fine detail", "meanshift", "opencv", [[benchmark.generate_input("mosaic", 12)]] * 3),
        ("meanshift, 12 MP upsampled", "meanshift", "opencv", [[benchmark.generate_input("upsampled", 12)]] * 3),
        ("ncut, one photograph", "ncut", "skimage_ncut", singles),
        (f"ncut, {len(batch[:40])} photographs", "ncut", "skimage_ncut", [batch[:40]]),
        (f"exact flat mean shift, {len(batch[:20])} photographs", EXACT_FLAT, "edison", [batch[:20]]),
        ("color mean shift, one photograph", COLOR_FLAT, "sklearn_meanshift", singles),
        ("k-way pixel ncut, one photograph", GRID_KWAY, "sklearn_spectral", singles),
        ("kmeans, one photograph", "kmeans", "sklearn_kmeans", singles),
        ("dbscan, one photograph", "dbscan --min-samples 100", "sklearn_dbscan", singles),
        ("felzenszwalb, one photograph", "felzenszwalb", "skimage_felzenszwalb", singles),
    ]
    cut_ratios = []
    for title, command, peer, rounds in jobs:
        runs = compare_speed(benchmark, title, command, peer, rounds)
        if command == GRID_KWAY:
            for peer_run, segtool_run in runs:
                summary = json.loads(next(segtool_run.output_directory.glob("*.json")).read_text())
                cut_ratios.append(summary["ncut_value"] / float(peer_run.stdout))
    print(f"\nOur k-way Ncut value is {min(cut_ratios):.2f} to {max(cut_ratios):.2f} times scikit-learn's.")


def measure_point_speed(benchmark: Benchmark) -> None:
    print_heading("Speed on points", *SPEED_COLUMNS)
    rounds = [[benchmark.generate_input("points", 1_000_000, suffix=".csv")]] * 3
    command = "modes --kernel flat --bandwidth 2"
    compare_speed(benchmark, "modes, a million 2-D points", command, "sklearn_modes", rounds)


def measure_scene_speed(benchmark: Benchmark) -> None:
    print_heading("Speed on micrographs and farmland", *SPEED_COLUMNS)
    if benchmark.nuclei:
        sources = sorted(benchmark.nuclei.glob("images/val/*"))
        for options in ("--scene objects", "--detector contrast"):
            title = f"`{options}`, {len(sources)} micrographs"
            compare_speed(benchmark, title, f"meanshift {options} --write labels", "skimage_watershed", [sources] * 3)
    if benchmark.fields:
        mosaic = benchmark.generate_input(
            "geotiff", AERIAL_SIDE, sorted(benchmark.fields.glob("images/train/*")), ".tif"
        )
        title = f"aerial, a {AERIAL_SIDE}×{AERIAL_SIDE} GeoTIFF"
        command = "meanshift --scene aerial --write labels"
        for peer, round_count in (("skimage_felzenszwalb_fields", 3), ("orfeo", 1), ("grass", 1)):
            compare_speed(benchmark, title, command, peer, [[mosaic]] * round_count)


def measure_network_speed(benchmark: Benchmark) -> None:
    """Compare our whole process with the forward pass alone of Cellpose 3's network, on the same pixels."""
    print_heading("Speed of the network detector", "Image", "Cellpose 3 forward pass s", "Ours s", "Ratio")
    if not is_peer_installed("cellpose"):
        print_row("cellpose is not installed")
        return
    for side in NETWORK_SIDES:
        mosaic = benchmark.generate_input("slide", side, [SAMPLES / "nuclei.tif"], ".tif")
        peer_seconds = float(benchmark.run_peer("cellpose", [mosaic]).stdout)
        runs = [benchmark.run_segtool("meanshift --detector network --write labels", [mosaic]) for _ in range(3)]
        seconds = compute_median_seconds(runs)
        print_row(f"Nuclei, {side}×{side}", f"{peer_seconds:.1f}", f"{seconds:.2f}", f"{peer_seconds / seconds:.0f}×")


def measure_photo_quality(benchmark: Benchmark) -> None:
    if not benchmark.bsds:
        return
    print_heading("Quality on BSDS val", "Method", "Covering ↑", "PRI ↑", "VI ↓")
    photographs = benchmark.list_photographs()
    truth = benchmark.bsds / "truth/val"
    for command in ("meanshift", "ncut", "felzenszwalb", "kmeans", "dbscan"):
        print_row(f"`segtool {command}`", *evaluate_run(benchmark.run_segtool(command, photographs), truth))
    peer_run = benchmark.run_peer("skimage_ncut", photographs)
    print_row("scikit-image SLIC and `cut_normalized`", *evaluate_run(peer_run, truth))


def measure_object_quality(benchmark: Benchmark) -> None:
    print_heading("Objects", "Images", "Method", "F1 ↑", "Precision", "Recall", "Seconds")
    jobs = [
        (benchmark.nuclei, "val", "meanshift", "skimage_watershed", []),
        (benchmark.fields, "train", "meanshift --scene aerial", "skimage_felzenszwalb_fields", ["--partial"]),
    ]
    for directory, split, command, peer, evaluate_options in jobs:
        if not directory:
            continue
        sources = sorted((directory / "images" / split).iterdir())
        runs = {
            f"`segtool {command}`": benchmark.run_segtool(f"{command} --write labels", sources),
            peer: benchmark.run_peer(peer, sources),
        }
        for name, run in runs.items():
            scores = evaluate_run(run, directory / "truth" / split, *evaluate_options, names=OBJECT_SCORES)
            print_row(f"{directory.name} `{split}`", name, *scores, f"{run.seconds:.1f}")


def measure_detector_quality(benchmark: Benchmark) -> None:
    if not benchmark.objects:
        return
    commands = "meanshift", "meanshift --detector network", "meanshift --detector contrast"
    print_heading("Object F1 on val, by data set", "Set", "Images", *(f"`{command}`" for command in commands))
    for truth in sorted(benchmark.objects.glob("*/truth/val")):
        directory = truth.parents[1]
        sources = sorted(directory.glob("images/val/*"))
        if sources:
            runs = [benchmark.run_segtool(f"{command} --write labels", sources) for command in commands]
            print_row(directory.name, len(sources), *(evaluate_run(run, truth, names=["object_f1"])[0] for run in runs))


def measure_superpixels(benchmark: Benchmark) -> None:
    if not benchmark.bsds:
        return
    print_heading("Superpixels and stability on BSDS val", "Method", "Segments", "Achievable accuracy ↑")
    photographs = benchmark.list_photographs()
    command = "meanshift --segments 400 --max-size 1500"
    runs = {f"`segtool {command}`": benchmark.run_segtool(command, photographs)}
    runs |= {peer: benchmark.run_peer(peer, photographs) for peer in ("skimage_slic", "opencv_lsc")}
    named_directories = [f"{name}={run.output_directory}" for name, run in runs.items()]
    print(run_script("superpixels.py", benchmark.bsds, *named_directories), end="")


def measure_markers(benchmark: Benchmark) -> None:
    if not benchmark.scribbles:
        return
    print_heading("Markers", "Strokes", "grabCut IoU ↑", "Ours IoU ↑", "grabCut s", "Ours s", "Ratio")
    truth = benchmark.scribbles / "truth/val"
    for density in ("sparse", "dense"):
        peer_runs = []
        segtool_runs = []
        for source in sorted((benchmark.scribbles / "images/val").iterdir()):
            strokes = benchmark.scribbles / density / "val" / f"{source.stem}.png"
            peer_runs.append(benchmark.run_peer("opencv_grabcut", [source], {"STROKES": str(strokes)}))
            segtool_runs.append(benchmark.run_segtool("ncut --write labels", [source, "--markers", strokes]))
        ious = []
        times = []
        for runs in (peer_runs, segtool_runs):
            iou = float(run_script("object_overlap.py", truth, *(run.output_directory for run in runs)))
            ious.append(f"{iou:.3f}")
            times.append(f"{compute_median_seconds(runs):.2f}")
        print_row(density, *ious, *times, format_speedup(peer_runs, segtool_runs))


def measure_approximations(benchmark: Benchmark) -> None:
    print_heading("Approximations, scored against --exact", "Options", "Covering", "Rand index", "VI", "Speed-up")
    for kernel in ("gaussian", "flat"):
        for options, image_count in (("", 8), ("--no-merge", 8), ("--features color", 2)):
            command = f"meanshift --kernel {kernel} {options}".strip()
            sources = benchmark.list_photographs()[:image_count]
            approximate = benchmark.run_segtool(command, sources)
            exact = benchmark.run_segtool(f"{command} --exact", sources)
            scores = evaluate_run(approximate, exact.output_directory)
            print_row(f"`{command}`", *scores, f"{exact.seconds / approximate.seconds:.0f}×")


def measure_scaling(benchmark: Benchmark) -> None:
    print_heading("Growth with size", "Command", "Megapixels", "Seconds", "MB")
    command_to_megapixels = {
        "meanshift --scene photo": [1.5, 12, 120, 200],
        "meanshift --scene aerial": [1.5, 12],
        "ncut --scene photo": [1.5, 12, 120],
        GRID_KWAY: [0.15, 1.5, 12],
    }
    for command, sizes in command_to_megapixels.items():
        for megapixels in sizes:
            run = benchmark.run_segtool(command, [benchmark.generate_input("mosaic", megapixels)])
            print_row(f"`{command}`", megapixels, f"{run.seconds:.2f}", f"{run.megabytes:.0f}")


def measure_large_images(benchmark: Benchmark) -> None:
    if not benchmark.fields:
        return
    print_heading("Large scenes", "Image", "Megapixels", "Segments", "Seconds", "Seconds per megapixel", "MB")
    farmland = sorted(benchmark.fields.glob("images/train/*"))
    jobs = [("geotiff", farmland, megapixels) for megapixels in (16, 160, 500, 1000)]
    jobs += [("slide", [SAMPLES / "nuclei.tif"], megapixels) for megapixels in (16, 500)]
    for kind, sources, megapixels in jobs:
        side = round(1000 * megapixels**0.5)
        mosaic = benchmark.generate_input(kind, side, sources, ".tif")
        run = benchmark.run_segtool("meanshift --json", [mosaic])
        segment_count = json.loads(run.stdout)["segment_count"]
        times = f"{run.seconds:.1f}", f"{run.seconds / megapixels:.2f}"
        print_row(kind, megapixels, f"{segment_count:,}", *times, f"{run.megabytes:.0f}")
        shutil.rmtree(run.output_directory)
        mosaic.unlink()


def measure_seams(benchmark: Benchmark) -> None:
    if not benchmark.fields:
        return
    columns = "Mosaic", "Covering", "Boundaries on seams", "Untiled", "Beside seams"
    print_heading("Tiles of 512 against the untiled result", *columns)
    farmland = sorted(benchmark.fields.glob("images/train/*"))
    for number, start in enumerate(range(0, len(farmland), IMAGES_PER_AERIAL_MOSAIC), 1):
        sources = farmland[start : start + IMAGES_PER_AERIAL_MOSAIC]
        mosaic = benchmark.generate_input("geotiff", AERIAL_SIDE, sources, f"-{start}.tif")
        tiled = benchmark.run_segtool("meanshift --write labels --tile-size 512", [mosaic])
        untiled = benchmark.run_segtool("meanshift --write labels", [mosaic])
        label_paths = [next(run.output_directory.glob("*.labels.tif")) for run in (tiled, untiled)]
        print_row(number, *run_script("seams.py", *label_paths).split())


def measure_batches(benchmark: Benchmark) -> None:
    print_heading("Batches of 64×48 images", "Images", "-j", "Seconds", "MB")
    for image_count, job_count in ((1000, 1), (1000, 2), (10_000, 2)):
        run = benchmark.run_segtool("meanshift", [benchmark.generate_input("thumbnails", image_count)], job_count)
        print_row(image_count, job_count, f"{run.seconds:.1f}", f"{run.megabytes:.0f}")
        shutil.rmtree(run.output_directory)


def measure_stress_cases(benchmark: Benchmark) -> None:
    """Time every code path on atypical images, to find outliers."""
    kinds = "mosaic", "gray-16", "8-bands", "flat", "noise", "checkerboard"
    meanshift_options = ["", "--kernel flat", "--bandwidth 0.1", "--bandwidth 200", "--spatial-bandwidth 300"]
    meanshift_options += ["--no-merge", "--segments 500", "--min-size 20", "--features color", "--exact"]
    meanshift_options += ["--write overlay,false-color"]
    ncut_options = ["--write eigenvectors", "--partition kway", "--partition eigen", "--partition mincut"]
    ncut_options += ["--graph grid", "--graph local", "--graph full", "--graph grid --partition eigen"]
    commands = [f"meanshift {options}".strip() for options in meanshift_options]
    commands += [f"ncut {options}" for options in ncut_options]
    commands += ["kmeans", "dbscan", "felzenszwalb"]
    fast_commands = [command for command in commands if "--graph" not in command and "--exact" not in command]
    for megapixels, selected_commands in ((0.15, commands), (1.5, commands), (12, fast_commands)):
        print_heading(f"Seconds at {megapixels} MP", "Command", *kinds)
        inputs = [benchmark.generate_input(kind, megapixels) for kind in kinds]
        for command in selected_commands:
            times = [benchmark.run_segtool(command, [path], timeout=STRESS_TIMEOUT).seconds for path in inputs]
            cells = [f"{seconds:.2f}" if seconds < STRESS_TIMEOUT else f"over {STRESS_TIMEOUT}" for seconds in times]
            print_row(f"`{command}`", *cells)


DEFAULT_SECTIONS = {
    "speed": measure_speed,
    "points": measure_point_speed,
    "scenes": measure_scene_speed,
    "network": measure_network_speed,
    "quality": measure_photo_quality,
    "objects": measure_object_quality,
    "detectors": measure_detector_quality,
    "markers": measure_markers,
    "superpixels": measure_superpixels,
    "approximations": measure_approximations,
    "growth": measure_scaling,
    "seams": measure_seams,
    "large": measure_large_images,
    "batch": measure_batches,
}
SECTIONS = DEFAULT_SECTIONS | {"stress": measure_stress_cases}  # too slow to run by default


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all but the last")
    parser.add_argument("--bsds", type=Path, help="a directory with images/train, images/val and truth/val")
    parser.add_argument("--nuclei", type=Path, help="a directory with images/val and truth/val")
    parser.add_argument("--fields", type=Path, help="a directory with images/train and truth/train")
    parser.add_argument("--objects", type=Path, help="a directory of data sets, each with images/val and truth/val")
    parser.add_argument("--scribbles", type=Path, help="a directory with images/val, truth/val, sparse/val, dense/val")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown section {min(unknown)}")
    if hasattr(os, "sched_setaffinity"):  # all programs get the same cores
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORE_COUNT])
    print(get_segtool_version())
    with tempfile.TemporaryDirectory() as directory:
        benchmark = Benchmark(
            arguments.bsds, arguments.nuclei, arguments.fields, arguments.objects, arguments.scribbles, Path(directory)
        )
        for name in arguments.sections or DEFAULT_SECTIONS:
            SECTIONS[name](benchmark)


if __name__ == "__main__":
    main()
