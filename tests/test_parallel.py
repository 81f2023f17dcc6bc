"""The BLAS thread limit."""

import subprocess
import sys

import pytest

# Prints the BLAS thread count before, during and after two overlapping calls.
OVERLAPPING_CALLS = """
import threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np, segtool
from segtool import execution
from threadpoolctl import threadpool_info

entered = threading.Semaphore(0)
may_return = {2: threading.Event(), 3: threading.Event()}

def print_blas_thread_count():
    print(min(library["num_threads"] for library in threadpool_info()))

def load_blocking_method(*args, load_method=execution.load_method, **kwargs):
    def run_method(raster, options):
        entered.release()
        may_return[options.segments].wait()
        print_blas_thread_count()
        return load_method(*args, **kwargs)(raster, options)

    return run_method

execution.load_method = load_blocking_method
print_blas_thread_count()
with ThreadPoolExecutor(2) as pool:
    calls = {}
    for count in may_return:
        calls[count] = pool.submit(segtool.segment, np.eye(9), "kmeans", segments=count)
        entered.acquire()
    for count in may_return:  # The first call to enter is the first to exit.
        may_return[count].set()
        calls[count].result()
print_blas_thread_count()
"""


def test_blas_limit_is_restored_after_last_overlapping_call():
    before, *during, after = subprocess.check_output([sys.executable, "-c", OVERLAPPING_CALLS], timeout=120).split()
    if before == b"1":
        pytest.skip("BLAS has only one thread by default")
    assert during == [b"1", b"1"]
    assert after == before
