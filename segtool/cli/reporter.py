"""Progress bars, per-image messages and JSON lines."""

import json
import sys
import threading
import time
from collections import Counter
from typing import TYPE_CHECKING, Any

from segtool.cli.console import print_message, write_stdout, write_stdout_line

if TYPE_CHECKING:
    from segtool.batch.job import JobResult

_BAR_DELAY_SECONDS = 0.7  # The bar of a faster image would only flicker.
STAGE_BAR = "{l_bar}{bar}| {elapsed}"
_TILE_BAR = "{l_bar}{bar}| {n_fmt}/{total_fmt} tiles, {elapsed}"


def format_count(count: int | None, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def create_progress_bar(**settings: Any) -> Any:
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # Start no monitor thread, since workers are forked after this.
    tqdm.set_lock(threading.RLock())  # The default is a semaphore, which Python 3.14 and macOS report as leaked.
    return tqdm(leave=False, dynamic_ncols=True, **settings)


def update_stage_bar(bar: Any, stage: str, completed: int, step_count: int) -> None:
    bar.desc = stage
    bar.total = step_count
    bar.n = completed
    bar.refresh()


def can_show_bar() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


class Reporter:
    """Prints the results of a batch of `total` jobs as they arrive, and lists the failures when it is closed."""

    def __init__(self, total: int, quiet: bool, verbose: bool, as_json: bool) -> None:
        self.total = total
        self.quiet = quiet
        self.verbose = verbose
        self.as_json = as_json
        self.shows_bar = not quiet and can_show_bar()
        self.failed: list[str] = []
        self.unfinished: list[JobResult] = []
        self.scene_counts: Counter[str] = Counter()
        self.start_time = time.monotonic()
        self.bar = create_progress_bar(total=total, unit="image") if self.shows_bar and total > 1 else None

    def show_progress(self, stage: str, completed: int, step_count: int) -> None:
        """Show the current stage of a single-image run, once it has lasted `_BAR_DELAY_SECONDS`."""
        if self.shows_bar and self.total == 1 and time.monotonic() - self.start_time > _BAR_DELAY_SECONDS:
            if self.bar is None:
                self.bar = create_progress_bar(total=step_count, desc=stage, bar_format=STAGE_BAR)
            self.bar.bar_format = _TILE_BAR if stage == "tiles" else STAGE_BAR
            update_stage_bar(self.bar, stage, completed, step_count)

    def add_result(self, result: "JobResult") -> None:
        if self.bar is not None:
            self.bar.clear()
        if result.stream is not None:
            write_stdout(result.stream)
        if self.as_json:
            field_names = ("status", "error", "segment_count", "scene", "outputs", "notices")
            line = {name: getattr(result, name) for name in field_names if getattr(result, name) is not None}
            write_stdout_line(json.dumps({"input": result.source, **line}))
        if result.is_unfinished:
            self.unfinished.append(result)
        elif result.error:
            self.failed.append(result.source)
            print_message(f"segtool: {result.source}: {result.error}")
        elif not self.quiet:
            self._print_result(result)
        if self.bar is not None and self.total > 1:
            self.bar.update()
            self.bar.refresh()

    def _print_result(self, result: "JobResult") -> None:
        status_text = "already done" if result.status == "skipped" else f"{result.seconds:.2f} s"
        first_output = next(iter(result.outputs.values()))
        description = format_count(result.segment_count, "segment")
        if removed_count := result.details.get("removed_count"):
            description += f", {removed_count} removed"
        if result.scene:
            description += f", scene {result.scene}"
            self.scene_counts[result.scene] += 1
        print_message(f"{result.source}: {description}, {status_text} -> {first_output}")
        for notice in result.notices:
            print_message(f"{result.source}: note: {notice}")
        if self.verbose and result.status == "done":
            timings = [f"{stage} {1000 * seconds:.0f} ms" for stage, seconds in result.stage_seconds.items()]
            print_message("  " + ", ".join(timings))
            for name, value in result.details.items():
                print_message(f"  {name}: {json.dumps(value)}")

    def close(self) -> None:
        self.shows_bar = False
        if self.bar is not None:
            self.bar.close()
        if len(self.scene_counts) > 1:
            choices = ", ".join(
                f"{scene} for {format_count(count, 'image')}" for scene, count in self.scene_counts.most_common()
            )
            print_message(
                f"segtool: note: --scene auto chose differently: {choices}; set --scene to use one scene for all images"
            )
        if self.failed and self.total > 1:
            print_message(f"segtool: {len(self.failed)} of {self.total} images failed:")
            for source in self.failed:
                print_message(f"  {source}")
        if self.unfinished:
            cause = self.unfinished[0].error
            total_text = format_count(self.total, "image")
            print_message(f"segtool: {cause}, which left {len(self.unfinished)} of {total_text} unfinished:")
            for result in self.unfinished:
                print_message(f"  {result.source}")
