"""A pool on a Dask cluster. It adds timeouts, since Dask waits indefinitely for a lost scheduler or worker."""

import sys
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from segtool.batch.job import Job, JobConfig, JobResult, run_job
from segtool.batch.pools import Pool, PoolLostError, Task, run_jobs
from segtool.errors import ImageError, UsageError
from segtool.parallel import ProgressCallback
from segtool.resources import count_available_cores
from segtool.tiling.policy import should_distribute_tiles

_SCHEDULER_TIMEOUT_SECONDS = 4
_WORKER_TIMEOUT_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.5
_CLOSE_TIMEOUT_SECONDS = 0.5  # Short, since it delays the exit after Ctrl-C.
_MAX_PENDING_TILES_PER_CORE = 3  # Tiles that are running, or whose results are buffered behind a slow tile.


class ClusterPool(Pool):
    shares_memory = False

    def __init__(self, address: str, max_jobs: int | None, batch_size: int, progress: ProgressCallback | None) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise UsageError("--scheduler needs segtool's extra 'cluster': pip install distributed") from None
        try:
            self.client = Client(address, timeout=_SCHEDULER_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot reach the Dask scheduler at {address}: {error}") from None
        self.executor = self.client.get_executor(pure=False)
        self.address = address
        self.max_jobs = max_jobs
        self.batch_size = batch_size
        self.progress = progress
        # This local thread reads, stitches and writes each image whose tiles are distributed.
        self.coordinator = ThreadPoolExecutor(1)
        self.last_check_time = self.last_worker_time = time.monotonic()
        try:
            self.check_health()
            while not self.has_worker:
                time.sleep(_POLL_INTERVAL_SECONDS)
                self.check_health()
        except PoolLostError as error:
            raise UsageError(str(error)) from None

    def submit(self, jobs: list[Job], config: JobConfig, thread_count: int) -> Task:
        job = jobs[0]
        if len(jobs) > 1 or not should_distribute_tiles(job.header, config.options, is_alone=self.batch_size == 1):
            return self._submit_task(_run_once, f"segtool-{uuid.uuid4()}", jobs, config, thread_count)
        core_count = min(count_available_cores(), self.core_count)
        return self.coordinator.submit(lambda: [run_job(job, config, core_count, self.progress, self._map_tiles)])

    def _submit_task(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        try:
            return self.executor.submit(function, *arguments)
        except Exception:
            self.check_health()  # A client that has lost its scheduler raises a plain Exception.
            raise

    def _map_tiles(self, function: Callable[[Any], Any], tiles: Sequence[Any]) -> Iterator[Any]:
        """Yield `function(tile)` for each tile, in order. Dask reschedules the tiles of a dead worker."""
        pending: deque[Future[Any]] = deque()
        try:
            for tile in tiles:
                pending.append(self._submit_task(function, tile))
                while len(pending) >= (self.max_jobs or _MAX_PENDING_TILES_PER_CORE * self.core_count):
                    yield self._wait_for_result(pending.popleft())
            while pending:
                yield self._wait_for_result(pending.popleft())
        finally:
            for task in pending:
                task.cancel()

    def _wait_for_result(self, task: Future[Any]) -> Any:
        from distributed import KilledWorker

        self.wait_for_any([task])
        try:
            return task.result()
        except KilledWorker:
            raise ImageError(
                "the workers of one tile were killed, perhaps for lack of memory; lower --tile-size"
            ) from None
        except Exception:
            self.check_health()  # The loss of the scheduler cancels its tasks.
            raise

    def wait_for_any(self, tasks: list[Task]) -> None:
        while True:
            if time.monotonic() - self.last_check_time > _POLL_INTERVAL_SECONDS:
                self.check_health()
            if wait(tasks, _POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done:
                return

    def close(self) -> None:
        with suppress(OSError):
            self.client.close(timeout=_CLOSE_TIMEOUT_SECONDS)

    def check_health(self) -> None:
        """Raise PoolLostError after a timeout. Otherwise update the core count, since workers can join and leave."""
        try:
            thread_count = sum(self.client.nthreads(callback_timeout=_SCHEDULER_TIMEOUT_SECONDS).values())
        except Exception as error:  # The type depends on how far the client's shutdown has progressed.
            raise PoolLostError(f"the Dask scheduler at {self.address} stopped responding") from error
        self.last_check_time = time.monotonic()
        self.has_worker = thread_count > 0
        if self.has_worker:
            self.last_worker_time = self.last_check_time
        elif self.last_check_time - self.last_worker_time > _WORKER_TIMEOUT_SECONDS:
            raise PoolLostError(
                f"the Dask scheduler at {self.address} has had no worker for {_WORKER_TIMEOUT_SECONDS} s"
            )
        self.core_count = self.max_jobs or max(thread_count, 1)
        self.worker_count = sys.maxsize if self.max_jobs else self.core_count


def _run_once(event_name: str, jobs: list[Job], config: JobConfig, thread_count: int) -> list[JobResult]:
    """Run `jobs`, but fail as a local pool does if an earlier attempt killed its worker.

    Dask would retry the task until it had killed four workers. The event `event_name` stays set if a worker dies.
    """
    from distributed import Event

    started = Event(event_name)
    try:
        if started.is_set():
            raise BrokenExecutor
        started.set()
        return run_jobs(jobs, config, thread_count)
    finally:
        started.clear()
