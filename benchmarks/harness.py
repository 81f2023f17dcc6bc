"""Run segtool and its peers as whole processes, and print Markdown tables of their time and memory."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

BENCHMARKS = Path(__file__).resolve().parent
SAMPLES = BENCHMARKS.parent / "sample_images"
SEGTOOL = Path(sys.executable).with_name("segtool")
PEER_ENVIRONMENTS = {peer: BENCHMARKS.parent / f".venv-{peer}" for peer in ("edison", "cellpose")}
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
PEER_PROGRAMS = {"orfeo": "otbcli_LargeScaleMeanShift", "grass": "grass"}  # in Debian's otb-bin and grass-core
SPEED_COLUMNS = "Job", "Peer", "Peer s", "Peer MB", "Ours s", "Ours MB", "Ratio", "Ratio, AVX2 build"
REGION_SCORES = "covering", "pri", "vi"
CORE_COUNT = 2
DEFAULT_TIMEOUT = 900  # seconds
_RSS_UNITS_PER_MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10
_MAX_REPORTED_ARGUMENTS = 9

Arguments = Sequence[str | Path]


class Run(NamedTuple):
    seconds: float
    megabytes: float  # the peak resident size of the largest process
    stdout: str
    output_directory: Path


@dataclass
class Benchmark:
    """The data set directories, each of which is optional, and the directory for inputs and results."""

    bsds: Path | None
    nuclei: Path | None
    fields: Path | None
    objects: Path | None
    scribbles: Path | None
    temporary_directory: Path

    def list_photographs(self, split: str = "val") -> list[Path]:
        """Return the BSDS photographs of `split`, or the sample images if there is no BSDS directory."""
        if self.bsds:
            return sorted(self.bsds.glob(f"images/{split}/*.jpg"))
        return sorted(path for path in SAMPLES.iterdir() if path.suffix in (".png", ".jpg"))

    def generate_input(self, kind: str, size: float, sources: list[Path] | None = None, suffix: str = "") -> Path:
        """Generate an input with inputs.py, unless it already exists."""
        path = self.temporary_directory / f"{kind}-{size}{suffix}"
        if not path.exists():
            run_script("inputs.py", kind, str(size), path, *(sources or self.list_photographs()))
        return path

    def measure_process(self, arguments: Arguments, timeout: float, environment: dict[str, str] | None) -> Run:
        """Run `arguments` with a new output directory. A timeout kills the process, and is not an error."""
        output_directory = Path(tempfile.mkdtemp(dir=self.temporary_directory))
        start = time.perf_counter()
        process = subprocess.Popen(
            [*arguments, "-o", output_directory],
            env=ENVIRONMENT | (environment or {}),
            stdout=subprocess.PIPE,
            text=True,
        )
        timer = threading.Timer(timeout, process.kill)
        timer.start()
        assert process.stdout is not None
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        timer.cancel()
        if status and seconds < timeout:
            command = " ".join(map(str, arguments[:_MAX_REPORTED_ARGUMENTS]))
            raise SystemExit(f"exit status {os.waitstatus_to_exitcode(status)}: {command}")
        return Run(seconds, usage.ru_maxrss / _RSS_UNITS_PER_MEGABYTE, stdout, output_directory)

    def run_segtool(
        self,
        command: str,
        sources: Arguments,
        job_count: int = CORE_COUNT,
        timeout: float = DEFAULT_TIMEOUT,
        environment: dict[str, str] | None = None,
    ) -> Run:
        return self.measure_process([SEGTOOL, *command.split(), "-q", f"-j{job_count}", *sources], timeout, environment)

    def run_peer(self, name: str, sources: Arguments, environment: dict[str, str] | None = None) -> Run:
        python = PEER_ENVIRONMENTS[name] / "bin/python" if name in PEER_ENVIRONMENTS else Path(sys.executable)
        return self.measure_process(
            [python, "-W", "ignore", BENCHMARKS / "peers.py", name, *sources], DEFAULT_TIMEOUT, environment
        )


def run_script(name: str, *arguments: str | Path) -> str:
    """Run a script of this directory, and return its standard output.

    Array code runs in other processes, because the peak memory of a child starts from that of its parent.
    """
    return subprocess.check_output([sys.executable, BENCHMARKS / name, *arguments], text=True)


def get_segtool_version() -> str:
    return subprocess.check_output([SEGTOOL, "--version"], text=True).strip()


def evaluate_run(run: Run, truth: Path, *options: str, names: Sequence[str] = REGION_SCORES) -> list[str]:
    """Return the formatted scores `names` from `segtool evaluate`."""
    output = subprocess.check_output([SEGTOOL, "evaluate", run.output_directory, "--truth", truth, "--json", *options])
    report = json.loads(output)
    return [f"{report[name]:.3f}" for name in names]


def compute_median_seconds(runs: list[Run]) -> float:
    return statistics.median(run.seconds for run in runs)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")


def is_peer_installed(peer: str) -> bool:
    if peer in PEER_ENVIRONMENTS:
        return (PEER_ENVIRONMENTS[peer] / ".installed").exists()
    return peer not in PEER_PROGRAMS or shutil.which(PEER_PROGRAMS[peer]) is not None


def compare_speed(
    benchmark: Benchmark, title: str, command: str, peer: str, rounds: list[list[Path]]
) -> list[tuple[Run, Run]]:
    """Print a row of SPEED_COLUMNS. Returns the peer's run and segtool's run for the inputs of each round."""
    if not is_peer_installed(peer):
        print_row(title, f"{peer} is not installed")
        return []
    has_avx2 = "baseline" not in get_segtool_version()
    peer_runs = []
    segtool_runs = []
    avx2_runs = []
    for sources in rounds:
        peer_runs.append(benchmark.run_peer(peer, sources))
        segtool_runs.append(benchmark.run_segtool(command, sources))
        if has_avx2:
            avx2_runs.append(benchmark.run_segtool(command, sources, environment={"SEGTOOL_BUILD": "avx2"}))
    cells = []
    for runs in (peer_runs, segtool_runs):
        cells += [f"{compute_median_seconds(runs):.2f}", f"{max(run.megabytes for run in runs):.0f}"]
    ratios = [format_speedup(peer_runs, runs) for runs in (segtool_runs, avx2_runs) if runs]
    print_row(title, peer, *cells, *ratios)
    return list(zip(peer_runs, segtool_runs, strict=True))


def format_speedup(peer_runs: list[Run], segtool_runs: list[Run]) -> str:
    return f"{compute_median_seconds(peer_runs) / compute_median_seconds(segtool_runs):.1f}×"
