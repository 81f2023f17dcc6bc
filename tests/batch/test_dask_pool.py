"""Batches on a Dask cluster."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from batch_helpers import count_summaries, parse_statuses, save_photographs
from helpers import SAMPLES, read_files, save_image
from processes import BIN, Cluster, find_free_port, start_process, wait_until

from segtool.scenes.scene import load_scene

MAIN_WITH_SHORT_WORKER_TIMEOUT = """
from segtool.__main__ import main
from segtool.batch import dask_pool

dask_pool._WORKER_TIMEOUT_SECONDS = 2
main()
"""

CRASHING_PRELOAD = """
import os
from segtool.batch import pools

def run_job(job, *arguments, run_job=pools.run_job):
    if job.source == "in/b.png":
        with open({log_path!r}, "a") as log:
            log.write("crash ")
        os._exit(1)
    return run_job(job, *arguments)

pools.run_job = run_job
"""


@pytest.fixture
def cluster():
    if os.name != "posix":
        pytest.skip("needs process groups")
    with ExitStack() as stack:
        yield Cluster(stack)


def test_cluster_sends_scene_file_to_workers(cli, cluster):
    load_scene("aerial").save("my.scene")
    arguments = "meanshift", SAMPLES / "chelsea.png", "--scene", "my.scene"
    cli(*arguments, "-o", "local")
    cluster.add_workers(1, "--no-nanny")
    cli(*arguments, "-o", "remote", "--scheduler", cluster.address)
    assert len(read_files("remote")) == 3
    assert read_files("remote") == read_files("local")


def test_cluster_matches_local_run_after_worker_is_killed(cli, cluster):
    save_photographs(40)
    cli("meanshift", "in", "-o", "local")
    workers = cluster.add_workers(2, "--no-nanny")
    with start_process(BIN / "segtool", "meanshift", "in", "-o", "remote", "--scheduler", cluster.address) as process:
        wait_until(lambda: count_summaries("remote") > 3)
        assert process.poll() is None
        workers[0].kill()
        assert process.wait(90) == 0
    visible_files = {name: content for name, content in read_files("remote").items() if not name.startswith(".")}
    assert visible_files == read_files("local")


@pytest.mark.parametrize(
    ("target", "signal_name", "expected_cause"),
    [
        ("scheduler", "SIGKILL", "stopped responding"),
        ("scheduler", "SIGSTOP", "stopped responding"),
        ("worker", "SIGKILL", "has had no worker for 2 s"),
    ],
)
def test_lost_cluster_reports_unfinished_images(cli, cluster, target, signal_name, expected_cause):
    save_photographs(40)
    (worker,) = cluster.add_workers(1, "--no-nanny")
    arguments = "meanshift", "in", "-q", "--json", "--scheduler", cluster.address
    command = sys.executable, "-c", MAIN_WITH_SHORT_WORKER_TIMEOUT, *arguments
    with start_process(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        wait_until(lambda: count_summaries() > 3)
        target_process = worker if target == "worker" else cluster.scheduler
        target_process.send_signal(signal.Signals[signal_name])
        stdout, stderr = process.communicate(timeout=30)
    statuses = parse_statuses(stdout)
    failed_paths = [path for path, status in statuses.items() if status == "failed"]
    message, *listed_paths = stderr.decode().splitlines()
    assert process.returncode == 1
    assert len(statuses) == 40
    assert 0 < len(failed_paths) < 40
    assert cluster.address in message
    assert expected_cause in message
    assert [line.strip() for line in listed_paths] == failed_paths


def test_cluster_retries_crashing_job_once(cli, cluster, tmp_path):
    for path in ("in/a.png", "in/b.png", "in/c.png"):
        save_image(path)
    Path("crashing_preload.py").write_text(CRASHING_PRELOAD.format(log_path=str(tmp_path / "log")))
    cluster.add_workers(1, "--preload", tmp_path / "crashing_preload.py")
    process = cli("kmeans", "in", "--json", "--scheduler", cluster.address, status=1)
    assert parse_statuses(process.stdout) == {"in/a.png": "done", "in/b.png": "failed", "in/c.png": "done"}
    assert "in/b.png: its worker was killed" in process.errors
    assert Path("log").read_text().count("crash") == 2


def test_unreachable_scheduler_is_usage_error(cli):
    address = f"tcp://127.0.0.1:{find_free_port()}"
    (line,) = cli("ncut", save_image("a.png"), "--scheduler", address, status=2).errors.splitlines()
    assert address in line
    assert not Path("segmented").exists()
