"""Thread-level parallelism within one image, with progress reports and stage timings.

BLAS is limited to one thread, because its rounding depends on the thread count and results must not.
"""

import logging
import os
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
ProgressCallback = Callable[[str, int, int], None]  # (stage, completed steps, total steps)
ClusterMap = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]  # Like `imap_threads`, on a cluster.

_DEFAULT_CHUNK_PIXEL_COUNT = 1 << 18  # Large enough to amortize the cost of dispatching a chunk to a thread.
_MAX_PENDING_PER_THREAD = 3  # Bounds the results that are buffered behind a slow item.

_THREAD_COUNT_VARIABLES = (
    "OPENBLAS_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_is_limited_at_startup = False


@dataclass
class Runtime:
    """The thread budget, the progress callback and the stage timings of the current job."""

    thread_count: int = 1
    progress: ProgressCallback | None = None
    cluster_map: ClusterMap | None = None  # If set, tiles run on a cluster instead of local threads.
    stage: str = ""
    stage_seconds: dict[str, float] = field(default_factory=dict)


_current_runtime: ContextVar[Runtime | None] = ContextVar("runtime", default=None)


def _get_runtime() -> Runtime:
    return _current_runtime.get() or Runtime()


def silence_libraries() -> None:
    """Disable the logs and warnings of libraries. The command reports a bad file in its own one-line error."""
    logging.disable()
    if not sys.warnoptions:
        warnings.simplefilter("ignore")


def get_thread_count() -> int:
    return _get_runtime().thread_count


@contextmanager
def use_runtime(runtime: Runtime) -> Iterator[Runtime]:
    token = _current_runtime.set(runtime)
    try:
        yield runtime
    finally:
        _current_runtime.reset(token)


@contextmanager
def time_stage(name: str) -> Iterator[None]:
    """Time a step of the pipeline, and name it in progress reports. Stages do not nest."""
    runtime = _get_runtime()
    start = time.perf_counter()
    runtime.stage = name
    report_progress(0, 1)
    yield
    runtime.stage_seconds[name] = runtime.stage_seconds.get(name, 0.0) + time.perf_counter() - start


def report_progress(completed: int, total: int) -> None:
    runtime = _get_runtime()
    if runtime.progress:
        runtime.progress(runtime.stage, completed, total)


def imap_threads(
    function: Callable[[Item], Result], items: Sequence[Item], max_threads: int | None = None
) -> Iterator[Result]:
    """Apply `function` to each item, and yield the results in order.

    The thread count is limited by the runtime's budget and by `max_threads`. Nested maps run on one thread.
    """
    thread_count = min(get_thread_count(), len(items), max_threads or len(items))
    if thread_count <= 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(thread_count)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > _MAX_PENDING_PER_THREAD * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def track_progress(results: Iterable[Result], total: int) -> Iterator[Result]:
    """Yield `results` unchanged, and report each as one step of the current stage."""
    report_progress(0, total)
    for completed, result in enumerate(results, 1):
        report_progress(completed, total)
        yield result


def map_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return list(track_progress(imap_threads(function, items), len(items)))


def imap_distributed(function: Callable[[Item], Result], items: Sequence[Item], max_threads: int) -> Iterator[Result]:
    """Like `imap_threads`, but on the cluster if there is one. `function` and `items` must be picklable."""
    cluster_map = _get_runtime().cluster_map
    results = cluster_map(function, items) if cluster_map else imap_threads(function, items, max_threads)
    return track_progress(results, len(items))


def run_concurrently(*tasks: Callable[[], Any]) -> list[Any]:
    return map_threads(lambda task: task(), tasks)


def map_chunks(function: Callable[[int, int], Result], length: int, chunk_size: int) -> list[Result]:
    """Call `function(start, stop)` for each chunk of `range(length)`.

    The chunks do not depend on the thread count, so neither does the result.
    """
    return map_threads(lambda start: function(start, min(start + chunk_size, length)), range(0, length, chunk_size))


def map_row_chunks(
    function: Callable[[int, int], Result], shape: Sequence[int], chunk_pixel_count: int = _DEFAULT_CHUNK_PIXEL_COUNT
) -> list[Result]:
    """Call `function(top, bottom)` for chunks of rows that have about `chunk_pixel_count` pixels each."""
    return map_chunks(function, shape[0], max(chunk_pixel_count // shape[1], 1))


def limit_blas_threads_at_startup() -> None:
    """Limit BLAS to one thread for the whole process, by environment variables.

    This is free if it precedes the import of NumPy, whereas locating the loaded libraries later takes 10 ms.
    """
    global _is_limited_at_startup
    os.environ.update(dict.fromkeys(_THREAD_COUNT_VARIABLES, "1"))
    _is_limited_at_startup = "numpy" not in sys.modules


@cache
def _get_threadpool_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _ProcessLimit:
    """A reference-counted BLAS limit: set when the first overlapping call enters, and restored when the last exits."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.call_count = 0
        self.cleanup = ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if self.call_count == 0:
                self._set_limit()
            self.call_count += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.call_count -= 1
            if self.call_count == 0:
                self.cleanup.close()

    def _set_limit(self) -> None:
        # Only the thread that set a limit can restore it, and the first call may exit before the last.
        owner_thread = self.cleanup.enter_context(ThreadPoolExecutor(1))
        limit = owner_thread.submit(_get_threadpool_controller().limit, limits=1).result()
        self.cleanup.callback(lambda: owner_thread.submit(limit.restore_original_limits).result())


_process_limit = _ProcessLimit()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread. Depending on the build, the limit is per process or per thread, so set both."""
    if _is_limited_at_startup:
        yield
        return
    with _process_limit, _get_threadpool_controller().limit(limits=1):
        yield
