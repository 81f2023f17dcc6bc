"""Local pools, which run jobs on a thread of this process or in worker processes."""

import signal
import sys
import threading
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

import numpy as np

from segtool.batch.job import Job, JobConfig, JobResult, run_job
from segtool.errors import SegtoolError
from segtool.io.atomic import exit_immediately
from segtool.parallel import ProgressCallback, silence_libraries
from segtool.resources import count_available_cores, get_memory_limit

_MAX_BYTES_PER_CORE = 1 << 30
_IDLE_WORKER_BYTES = 64 << 20  # Python, NumPy and the decoders
_MAX_WINDOWS_WORKERS = 61  # The limit of ProcessPoolExecutor.
_CLOSE_TIMEOUT_SECONDS = 2  # Long enough for a spawned worker that is still starting.
_HEAP_WARMUP_BYTES = 30 << 20  # glibc raises its mmap threshold for freed blocks of up to 32 MB.

Task = Future[list[JobResult]]


class PoolLostError(SegtoolError):
    """The pool cannot run any more tasks."""


def run_jobs(
    jobs: list[Job], config: JobConfig, thread_count: int, progress: ProgressCallback | None = None
) -> list[JobResult]:
    return [run_job(job, config, thread_count, progress) for job in jobs]


class Pool:
    """Base class of pools, which run at most `worker_count` tasks at a time on `core_count` cores."""

    executor: Executor
    core_count: int
    worker_count: int
    progress: ProgressCallback | None = None
    shares_memory = True
    # A job reserves one core per `bytes_per_core` of its estimated memory, which bounds the memory of a run.
    bytes_per_core = _MAX_BYTES_PER_CORE

    def submit(self, jobs: list[Job], config: JobConfig, thread_count: int) -> Task:
        return self.executor.submit(run_jobs, jobs, config, thread_count, self.progress)

    def wait_for_any(self, tasks: list[Task]) -> None:
        """Block until one of `tasks` completes. Raise PoolLostError if none can."""
        wait(tasks, return_when=FIRST_COMPLETED)

    def check_health(self) -> None:
        """Raise PoolLostError if the pool cannot run any more tasks."""

    def close(self) -> None:
        """Stop the workers without waiting for their jobs."""


def create_local_pool(core_count: int | None, batch_size: int, progress: ProgressCallback | None) -> Pool:
    """Create a thread or process pool. Half of the memory limit is for the images, and half for the workers."""
    core_count = core_count or count_available_cores()
    half_memory = get_memory_limit() // 2
    worker_count = min(core_count, batch_size, half_memory // _IDLE_WORKER_BYTES)
    if sys.platform == "win32":
        worker_count = min(worker_count, _MAX_WINDOWS_WORKERS)
    pool = ProcessPool(core_count, worker_count) if worker_count > 1 else ThreadPool(core_count, progress)
    pool.bytes_per_core = min(_MAX_BYTES_PER_CORE, half_memory // core_count)
    return pool


class ThreadPool(Pool):
    """Runs one job at a time on a background thread, so that the main thread can handle Ctrl-C."""

    def __init__(self, core_count: int, progress: ProgressCallback | None) -> None:
        self.executor = ThreadPoolExecutor(1, initializer=_warm_up_heap)
        self.core_count = core_count
        self.worker_count = 1
        self.progress = progress


class ProcessPool(Pool):
    def __init__(self, core_count: int, worker_count: int) -> None:
        import multiprocessing

        self.core_count = core_count
        self.worker_count = worker_count
        # Forked workers start with NumPy loaded. Forking is safe only on Linux.
        default_start_method = "fork" if sys.platform == "linux" else "spawn"
        start_method = multiprocessing.get_start_method(allow_none=True) or default_start_method
        self.context: Any = multiprocessing.get_context(start_method)
        self.worker_pipe, self.parent_pipe = self.context.Pipe(duplex=False)
        self._start_executor()

    def _start_executor(self) -> None:
        from concurrent.futures import ProcessPoolExecutor

        self.executor = ProcessPoolExecutor(
            self.worker_count, self.context, _initialize_worker, (self.worker_pipe, self.parent_pipe)
        )

    def submit(self, jobs: list[Job], config: JobConfig, thread_count: int) -> Task:
        try:
            return super().submit(jobs, config, thread_count)
        except BrokenExecutor:
            self.executor.shutdown()
            self._start_executor()
            return super().submit(jobs, config, thread_count)

    def close(self) -> None:
        self.parent_pipe.close()
        # Shutting down releases the semaphores, which spawning would report as leaked. It has no timeout of its own.
        shutdown = threading.Thread(target=self.executor.shutdown, daemon=True)
        shutdown.start()
        shutdown.join(_CLOSE_TIMEOUT_SECONDS)


def _warm_up_heap() -> None:
    """Avoid most page faults, which can take a tenth of the run time.

    After one large block is freed, glibc allocates the next from its heap and does not return it to the system.
    NumPy requests huge pages for that block, and later arrays reuse them.
    """
    for _ in range(2):
        np.empty(_HEAP_WARMUP_BYTES, np.uint8)


def _initialize_worker(worker_pipe: Any, parent_pipe: Any) -> None:
    """Make a worker process ignore Ctrl-C, and exit when the parent closes its end of the pipe or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # When one worker dies, the executor terminates the others.
    # `exit_immediately` runs on its own thread, so that it can wait for renames that are in progress.
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=exit_immediately, args=(1,)).start())
    silence_libraries()
    _warm_up_heap()
    parent_pipe.close()

    def exit_with_parent() -> None:
        with suppress(EOFError, OSError):
            worker_pipe.recv()
        exit_immediately(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
