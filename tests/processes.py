"""Subprocesses for tests, including a local Dask cluster."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

BIN = Path(sys.executable).parent
TIMEOUT_SECONDS = 60


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def start_process(*arguments, stdout=None, stderr=subprocess.DEVNULL):
    """Start a command in its own process group, and kill that group on exit."""
    with subprocess.Popen(list(map(str, arguments)), start_new_session=True, stdout=stdout, stderr=stderr) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Cluster:
    """A Dask scheduler and its workers on the loopback interface."""

    LOOPBACK_OPTIONS = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"

    def __init__(self, stack):
        port = find_free_port()
        self.stack = stack
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = stack.enter_context(
            start_process(BIN / "dask", "scheduler", *self.LOOPBACK_OPTIONS, "--port", port)
        )

    def add_workers(self, count, *arguments):
        """Start `count` workers, whose working directory differs from the client's, and wait for them to connect."""
        from distributed import Client

        in_root_directory = "sh", "-c", 'cd / && exec "$@"', "-"
        command = (
            *in_root_directory,
            BIN / "dask",
            "worker",
            self.address,
            *self.LOOPBACK_OPTIONS,
            "--nthreads",
            1,
            *arguments,
        )
        workers = [self.stack.enter_context(start_process(*command)) for _ in range(count)]
        with Client(self.address, timeout=TIMEOUT_SECONDS) as client:
            client.wait_for_workers(count, timeout=TIMEOUT_SECONDS)
        return workers
