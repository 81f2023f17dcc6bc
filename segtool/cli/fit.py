"""The command that trains a scene."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from segtool.cli.console import print_message, write_stdout_line
from segtool.cli.reporter import STAGE_BAR, can_show_bar, create_progress_bar, format_count, update_stage_bar
from segtool.cli.segment import JOBS, QUIET, create_input_options
from segtool.errors import ImageError, UsageError
from segtool.options import SCENE_TYPE_NAMES, InputOptions

if TYPE_CHECKING:
    from segtool.scenes.scene import Scene
    from segtool.training.dataset import AnnotatedImage


@click.command()
@click.argument("images", nargs=-1, required=True, type=click.Path(readable=False))
@click.option(
    "--truth",
    required=True,
    type=click.Path(exists=True),
    help="Ground truth label images, named as a.png or a_mask.png.",
)
@click.option("--like", required=True, type=click.Choice(SCENE_TYPE_NAMES), help="The most similar built-in scene.")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False),
    metavar="FILE.scene",
    help="The scene file to write.",
)
@click.option("-r", "--recursive", is_flag=True, help="Search subdirectories, which the ground truth mirrors.")
@click.option("--force", is_flag=True, help="Replace a file that segtool did not write, or that was edited.")
def fit(
    images: tuple[str, ...],
    truth: str,
    like: str,
    output: str,
    recursive: bool,
    force: bool,
    jobs: int | None,
    quiet: bool,
    **input_values: Any,
) -> None:
    """Train a scene on a few labeled images, for --scene FILE.

    IMAGES are files, directories or quoted globs. In the ground truth, each instance or region has its own value or
    color; a binary mask or a class map is split into connected components.
    0 is the background with --like objects, and otherwise means "unlabeled".
    """
    if output in ("", "-", "auto", *SCENE_TYPE_NAMES):
        raise UsageError(f"-o needs a file name that --scene accepts, such as cells.scene, not {output!r}")

    from segtool.batch.discovery import find_images
    from segtool.io.manifest import check_standalone_output
    from segtool.tools.ground_truth import match_ground_truth
    from segtool.training.boosting import require_lightgbm
    from segtool.training.dataset import read_annotated_image

    start_time = time.monotonic()
    input_options = InputOptions(**input_values)
    require_lightgbm()
    image_to_truth = match_ground_truth(find_images(images, recursive), truth)
    check_standalone_output(output, [*image_to_truth, *map(str, image_to_truth.values())], force)
    try:
        annotated_images = [
            read_annotated_image(image_path, truth_path, index, input_options, like)
            for index, (image_path, truth_path) in enumerate(image_to_truth.items())
        ]
    except ImageError as error:
        raise UsageError(*error.args) from None

    if not quiet:
        _print_truth_summary(annotated_images, list(image_to_truth.values()), like)
    scene = _train_with_progress(annotated_images, like, input_options, jobs, shows_bar=not quiet and can_show_bar())
    scene.save(output, force)
    if not quiet:
        seconds = time.monotonic() - start_time
        print_message(
            f"{format_count(len(annotated_images), 'image')}, cut at level {scene.level}, {seconds:.1f} s -> {output}"
        )
        _print_scores(scene, "images" if len(annotated_images) > 1 else "halves of the image")


fit.params += [*(option for option in create_input_options() if option.name != "show_bands"), JOBS, QUIET]


def _print_truth_summary(images: "list[AnnotatedImage]", truth_paths: list[Path], like: str) -> None:
    from segtool.scenes.scene import SCENE_TYPES

    for image, path in zip(images, truth_paths, strict=True):
        if image.has_nonzero_background:
            print_message(
                f"{path}: note: inverted mask; the nonzero value that surrounds the objects is read as the background"
            )
    counts = [image.object_count for image in images]
    total = format_count(sum(counts), "region" if SCENE_TYPES[like].is_frame_relative else "object")
    per_file = f" ({min(counts)} to {max(counts)} per file)" if len(counts) > 1 else ""
    print_message(f"read {total} from {format_count(len(counts), 'ground truth file')}{per_file}")


def _train_with_progress(
    annotated_images: "list[AnnotatedImage]", like: str, options: InputOptions, jobs: int | None, shows_bar: bool
) -> "Scene":
    from segtool.training.fit import train_scene

    with create_progress_bar(total=1, bar_format=STAGE_BAR, disable=not shows_bar) as bar:

        def show_progress(stage: str, completed: int, step_count: int) -> None:
            update_stage_bar(bar, stage, completed, step_count)

        # Train on a background thread, so that the main thread can handle Ctrl-C.
        return ThreadPoolExecutor(1).submit(train_scene, annotated_images, like, options, jobs, show_progress).result()


def _print_scores(scene: "Scene", held_out: str) -> None:
    assert scene.held_out
    measure, fitted, built_in = scene.held_out
    write_stdout_line(
        f"{measure} on held-out {held_out}: {fitted:.3f} fitted, {built_in:.3f} with the built-in {scene.like} scene"
    )
    if fitted <= built_in:
        print_message(f"segtool: note: fitting gained too little, so the file holds the built-in {scene.like} scene")
