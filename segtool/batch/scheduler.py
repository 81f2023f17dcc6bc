"""Schedule a batch's jobs on a local pool or a cluster, within the pool's core and memory budget."""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from typing import NamedTuple

from segtool.batch.job import Job, JobConfig, JobResult
from segtool.batch.pools import Pool, PoolLostError, Task
from segtool.errors import describe_error

# Small images are submitted in groups, since dispatching a task costs as much as segmenting one of them.
_MAX_GROUP_PIXELS = 150_000
_MAX_GROUP_SIZE = 32
_MIN_GROUPS_PER_CORE = 4  # Balances the load, so that the cores finish at about the same time.
_MAX_PENDING_GROUPS_PER_CORE = 64  # Bounds the results that are buffered behind a slow image.
_TASKS_PER_CORE_WITH_QUEUE = 2  # One running and one queued.


class _Group(NamedTuple):
    jobs: list[Job]
    thread_count: int
    task: Task


def run_batch(jobs: list[Job], config: JobConfig, pool: Pool) -> Iterator[JobResult]:
    """Run `jobs` on `pool`, and yield their results in order."""
    scheduler = _Scheduler(config, pool)
    yielded_count = 0
    try:
        for job_result in scheduler.run(jobs):
            yielded_count += 1
            yield job_result
    except PoolLostError as error:
        completed_results = scheduler.collect_completed_results()
        for job in jobs[yielded_count:]:
            yield completed_results.get(job.prefix.path) or JobResult(
                job.source, "failed", str(error), is_unfinished=True
            )


class _Scheduler:
    def __init__(self, config: JobConfig, pool: Pool) -> None:
        self.config = config
        self.pool = pool
        self.pending: deque[_Group] = deque()

    def run(self, jobs: list[Job]) -> Iterator[JobResult]:
        group_size = min(_MAX_GROUP_SIZE, len(jobs) // (_MIN_GROUPS_PER_CORE * self.pool.core_count))
        for group_jobs in _group_jobs(jobs, group_size):
            thread_count = self._choose_thread_count(group_jobs[0], len(jobs))
            yield from self._wait_for_capacity(thread_count)
            task = self.pool.submit(group_jobs, self.config, thread_count)
            self.pending.append(_Group(group_jobs, thread_count, task))
        while self.pending:
            yield from self._pop_oldest_results()

    def collect_completed_results(self) -> dict[str, JobResult]:
        """Return the results of the tasks that have completed but have not been yielded, by output prefix."""
        return {
            job.prefix.path: job_result
            for jobs, _, task in self.pending
            if task.done() and not task.cancelled() and not task.exception()
            for job, job_result in zip(jobs, task.result(), strict=True)
        }

    def _choose_thread_count(self, job: Job, batch_size: int) -> int:
        if not self.pool.shares_memory:
            return 1
        cores_per_job = self.pool.core_count // batch_size
        estimated_bytes = job.weighted_pixel_count * self.config.options.bytes_per_pixel
        cores_for_memory = math.ceil(estimated_bytes / self.pool.bytes_per_core)
        return min(max(cores_per_job, cores_for_memory, 1), self.pool.core_count)

    def _wait_for_capacity(self, thread_count: int) -> Iterator[JobResult]:
        """Wait until a task with `thread_count` threads may start, and yield the results that complete meanwhile."""
        while True:
            max_pending = _MAX_PENDING_GROUPS_PER_CORE * self.pool.core_count
            while self.pending and (self.pending[0].task.done() or len(self.pending) > max_pending):
                yield from self._pop_oldest_results()
            active = [group for group in self.pending if not group.task.done()]
            demand = thread_count + sum(group.thread_count for group in active)
            # Single-threaded tasks may be queued if the pool itself runs at most one task per core.
            may_queue = demand == len(active) + 1 and self.pool.worker_count <= self.pool.core_count
            if demand <= self.pool.core_count * (_TASKS_PER_CORE_WITH_QUEUE if may_queue else 1):
                return
            self.pool.wait_for_any([group.task for group in active])

    def _pop_oldest_results(self) -> Iterator[JobResult]:
        jobs, thread_count, task = self.pending[0]
        self.pool.wait_for_any([task])
        self.pending.popleft()
        try:
            yield from task.result()
        except Exception:
            # One dead worker fails every running task. Retry each job in isolation, to find the one that caused it.
            for other in self.pending:
                self.pool.wait_for_any([other.task])
            for job in jobs:
                yield self._run_in_isolation(job, thread_count)

    def _run_in_isolation(self, job: Job, thread_count: int) -> JobResult:
        task = self.pool.submit([job], self.config, thread_count)
        self.pool.wait_for_any([task])
        try:
            return task.result()[0]
        except BrokenExecutor:
            return JobResult(job.source, "failed", "its worker was killed, perhaps for lack of memory")
        except Exception as error:
            self.pool.check_health()  # The loss of a scheduler cancels its tasks, regardless of the image.
            return JobResult(job.source, "failed", describe_error(error))


def _group_jobs(jobs: list[Job], max_size: int) -> Iterator[list[Job]]:
    """Yield groups of consecutive jobs. A job that exceeds `_MAX_GROUP_PIXELS` forms a group of its own."""
    group: list[Job] = []
    for job in jobs:
        pixel_count = job.weighted_pixel_count + sum(member.weighted_pixel_count for member in group)
        if group and (len(group) >= max_size or pixel_count > _MAX_GROUP_PIXELS):
            yield group
            group = []
        group.append(job)
    yield group
