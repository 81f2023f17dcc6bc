"""The memory and CPU cores that this process may use, including the limits of Linux control groups (cgroups).

Slurm and systemd set their limits on an ancestor of the process's own cgroup. loky and Dask do not read ancestors,
so their functions cannot be used here.
"""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_PROC_SELF = Path("/proc/self")


def get_memory_limit() -> int:
    """Return the minimum of the physical memory, the cgroup limits and the address space limit, in bytes."""
    if sys.platform == "win32":  # Windows does not overcommit memory, so a failed allocation raises MemoryError.
        return sys.maxsize
    import resource

    physical_memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    address_space_limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return min(limit for limit in (physical_memory, address_space_limit, *read_cgroup_memory_limits()) if limit > 0)


def count_available_cores() -> int:
    """Return the core count of the process's CPU affinity, or of a cgroup's CPU quota if that is lower."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([core_count or 1, *read_cgroup_cpu_limits()])


def read_cgroup_cpu_limits() -> Iterator[int]:
    """Yield each CPU quota, rounded up to an integer number of cores."""
    for group in _iter_cgroup_directories("cpu"):
        values = _read_integers(group / "cpu.max")  # cgroup v2
        if not values:
            values = _read_integers(group / "cpu.cfs_quota_us") + _read_integers(
                group / "cpu.cfs_period_us"
            )  # cgroup v1
        match values:
            case [quota, period] if quota > 0:
                yield math.ceil(quota / period)


def read_cgroup_memory_limits() -> Iterator[int]:
    """Yield each memory limit in bytes. Above `memory.high` a process is not killed, but is throttled severely."""
    for group in _iter_cgroup_directories("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            yield from _read_integers(group / name)


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup and of its visible ancestors."""
    for line in _read_lines(_PROC_SELF / "cgroup"):
        _, controllers, group = line.split(":", 2)
        is_version_2 = not controllers
        if is_version_2 or controller in controllers.split(","):
            for root, mount_point in _iter_mounts("cgroup2" if is_version_2 else controller):
                with suppress(ValueError):  # The mount exposes another subtree.
                    relative_path = PurePosixPath(group).relative_to(root)
                    yield from (Path(mount_point, directory) for directory in (relative_path, *relative_path.parents))


def _iter_mounts(kind: str) -> Iterator[tuple[str, str]]:
    """Yield the root cgroup and the mount point of each mount of `kind`, a file system type or a v1 controller."""
    for line in _read_lines(_PROC_SELF / "mountinfo"):
        mount, _, file_system = line.partition(" - ")
        if file_system.startswith("cgroup"):
            _id, _parent, _device, root, mount_point, *_ = mount.split()
            file_system_type, *_, options = file_system.split()
            if kind in (file_system_type, *options.split(",")):
                yield root, mount_point


def _read_integers(path: Path) -> list[int]:
    """Return the integers in a file, or an empty list if it is missing or contains "max"."""
    try:
        return [int(token) for line in _read_lines(path) for token in line.split()]
    except ValueError:
        return []


def _read_lines(path: Path) -> list[str]:
    try:
        return os.fsdecode(path.read_bytes()).splitlines()
    except OSError:
        return []
