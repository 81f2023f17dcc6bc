"""The core and memory limits of control groups."""

import os
import sys

import pytest

from segtool import resources
from segtool.batch import pools

GIB = 1 << 30
CGROUP_V2_MOUNTS = "30 22 0:26 / {0}/v2 rw shared:4 - cgroup2 cgroup2 rw\n"
CGROUP_V1_MOUNTS = (
    "31 22 0:27 /docker/a {0}/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
    "32 22 0:28 / {0}/memory ro - cgroup cgroup rw,memory\n"
)
# Each of these limits the process to 3 cores and 1 GiB.
CGROUP_LAYOUTS = {
    "container": ("0::/\n", CGROUP_V2_MOUNTS, {"v2/cpu.max": "250000 100000", "v2/memory.max": GIB}),
    "slurm": (
        "0::/slurm/job_7/step_0\n",
        CGROUP_V2_MOUNTS,
        {
            "v2/slurm/job_7/step_0/cpu.max": "max 100000",
            "v2/slurm/job_7/step_0/memory.max": "max",
            "v2/slurm/job_7/cpu.max": "300000 100000",
            "v2/slurm/job_7/memory.max": GIB,
            "v2/slurm/job_8/memory.max": 1,
            "v2/slurm/memory.max": 2 * GIB,
        },
    ),
    "version 1": (
        "5:memory:/slurm/job_7/step_0\n4:cpuset:/\n3:cpu,cpuacct:/docker/a/inner\n0::/\n",
        CGROUP_V1_MOUNTS,
        {
            "cpu/inner/cpu.cfs_quota_us": -1,
            "cpu/inner/cpu.cfs_period_us": 100_000,
            "cpu/cpu.cfs_quota_us": 150_000,
            "cpu/cpu.cfs_period_us": 50_000,
            "memory/slurm/job_7/memory.limit_in_bytes": GIB,
        },
    ),
}


@pytest.fixture
def mock_cgroups(tmp_path, monkeypatch):
    """Simulate a machine with 100 cores. Return a function that writes this process's cgroup files."""
    if sys.platform != "linux":
        pytest.skip("control groups exist only on Linux")

    def write_cgroup_files(memberships, mounts, files):
        (tmp_path / "cgroup").write_text(memberships)
        (tmp_path / "mountinfo").write_text("22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts.format(tmp_path))
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(resources, "_PROC_SELF", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(100), raising=False)
    return write_cgroup_files


@pytest.mark.parametrize("layout", CGROUP_LAYOUTS)
def test_limits_follow_cgroup(mock_cgroups, layout):
    assert resources.count_available_cores() == 100
    mock_cgroups(*CGROUP_LAYOUTS[layout])
    assert resources.count_available_cores() == 3
    assert resources.get_memory_limit() == GIB
    pool = pools.create_local_pool(None, 1000, None)
    assert pool.worker_count == 3
    assert pool.core_count * pool.bytes_per_core < GIB


def test_memory_limit_bounds_worker_count(mock_cgroups):
    mock_cgroups("0::/\n", CGROUP_V2_MOUNTS, {"v2/memory.max": GIB})
    assert pools.create_local_pool(None, 1000, None).worker_count == 8
