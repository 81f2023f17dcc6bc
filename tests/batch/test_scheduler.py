"""The scheduling of jobs on local pools."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import tifffile
from batch_helpers import count_summaries, save_photographs
from helpers import COLORS, make_rectangle_labels, read_files, save_image
from processes import BIN, start_process, wait_until

from segtool.batch import pools
from segtool.batch.job import Job, JobConfig
from segtool.batch.naming import OutputPrefix
from segtool.batch.scheduler import run_batch
from segtool.io.readers.frame import Header
from segtool.options import MeanShiftOptions

GDAL_NODATA_TAG = 42113


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers through /proc")
def test_scheduler_retries_jobs_of_killed_worker(cli):
    save_photographs(20)
    with start_process(BIN / "segtool", "meanshift", "in", "-j", 2) as process:
        wait_until(lambda: count_summaries() > 0)
        for stat_path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                _state, parent_pid, *_ = stat_path.read_text().rpartition(")")[2].split()
                if int(parent_pid) == process.pid:
                    os.kill(int(stat_path.parent.name), signal.SIGKILL)
                    break
        else:
            pytest.fail("no worker was running")
        assert process.wait(60) == 0
    assert count_summaries() == 20


def test_scheduler_reserves_several_cores_for_large_images():
    source_to_thread_count = {}  # The running jobs.
    total_thread_counts = []

    class RecordingPool(pools.Pool):
        core_count = worker_count = 4
        executor = ThreadPoolExecutor(4)

        def submit(self, jobs, config, thread_count):
            def run_task():
                source_to_thread_count[jobs[0].source] = thread_count
                total_thread_counts.append(sum(source_to_thread_count.copy().values()))
                time.sleep(0.005)
                return [(job.weighted_pixel_count, source_to_thread_count.pop(job.source)) for job in jobs]

            return self.executor.submit(run_task)

    sizes = [200_000, 200_000, 200_000_000, 60_000_000, 200_000, 60_000_000] * 5
    size_to_thread_count = {200_000: 1, 60_000_000: 2, 200_000_000: 4}
    jobs = [Job(str(index), OutputPrefix(""), Header(1, size, 3)) for index, size in enumerate(sizes)]
    results = list(run_batch(jobs, JobConfig(MeanShiftOptions(scene="photo"), ()), RecordingPool()))
    assert results == [(size, size_to_thread_count[size]) for size in sizes]
    assert max(total_thread_counts) == 4


def test_local_pool_has_at_most_61_workers_on_windows(monkeypatch):
    monkeypatch.setattr(pools, "ProcessPool", lambda core_count, worker_count: pools.ThreadPool(worker_count, None))
    monkeypatch.setattr(sys, "platform", "win32")
    assert pools.create_local_pool(128, 1000, None).core_count == 61


def test_spawned_workers_silence_libraries(cli):
    save_image("in/a.png")
    # tifffile logs a warning about this nodata value, which does not fit the dtype.
    tifffile.imwrite("in/b.tif", COLORS[make_rectangle_labels()], extratags=[(GDAL_NODATA_TAG, "s", 0, "-9999")])
    cli("kmeans", "in", "-o", "forked", "-j", 2)
    program = "import multiprocessing as mp; from segtool.__main__ import main; mp.set_start_method('spawn'); main()"
    command = [sys.executable, "-c", program, "kmeans", "in", "-q", "-j2"]
    process = subprocess.run(command, capture_output=True, timeout=120)
    assert process.stderr == b""
    assert process.returncode == 0
    assert read_files("segmented") == read_files("forked")
