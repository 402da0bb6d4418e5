"""Refuse a job that cannot fit in memory before it starts, and name the limit that applies."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

from napari_pat.core.errors import PatError

_NEGLIGIBLE = 2**25  # bytes; asking the system would take as long as so small a job
_CGROUP_MEMBERSHIP, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By cgroup version: the files of the limit and of the usage, and the prefix of the page cache's keys in memory.stat.
_CGROUP_FILES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    2: ("memory.max", "memory.current", ""),
}


class MemoryLimit(NamedTuple):
    """A limit in bytes. `name` is empty for the physical memory."""

    available: int
    total: int
    name: str = ""

    def describe(self) -> str:
        limit = f" within {self.name} of {self.total / 1e9:.1f} GB" if self.name else ""
        return f"{max(self.available, 0) / 1e9:.1f} GB are free{limit}"


def require_memory(size: float, job: str, remedy: str) -> None:
    """Raise unless `size` bytes are free."""
    if size > _NEGLIGIBLE and size > (limit := min(_list_limits())).available:
        raise PatError(f"{job} needs about {size / 1e9:.1f} GB of memory, but {limit.describe()}. {remedy}")


def get_total_memory() -> int:
    """Return the bytes that this process may use in total, for sizing caches."""
    return min(limit.total for limit in _list_limits())


def describe_memory_error(hint: str = "Use fewer frames or pixels, or raise the limit.") -> str:
    """Return the message for an allocation in main memory that has failed."""
    return f"The job ran out of memory: {min(_list_limits()).describe()}. {hint}"


def is_memory_error(error: BaseException) -> bool:
    """Return whether an allocation in main memory failed. Torch's CPU allocator raises a plain RuntimeError."""
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error))


def _list_limits() -> Iterator[MemoryLimit]:
    physical = psutil.virtual_memory()
    yield MemoryLimit(physical.available, physical.total)
    if sys.platform != "linux":  # macOS does not enforce these limits, and Windows lacks them
        return
    import resource

    for resource_id, usage_field, flag in ((resource.RLIMIT_AS, "vms", "-v"), (resource.RLIMIT_DATA, "data", "-d")):
        if (total := resource.getrlimit(resource_id)[0]) != resource.RLIM_INFINITY:
            usage = getattr(psutil.Process().memory_info(), usage_field)
            yield MemoryLimit(total - usage, total, f"the process's limit (ulimit {flag})")
    for directory, version in _find_cgroups():
        limit_file, usage_file, prefix = _CGROUP_FILES[version]
        with suppress(OSError, ValueError, KeyError):  # ValueError: the limit is "max"
            if (total := int((directory / limit_file).read_text())) < physical.total:
                statistics = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
                # The kernel evicts the page cache before it kills a process.
                page_cache = sum(int(statistics.get(f"{prefix}{state}_file", 0)) for state in ("active", "inactive"))
                usage = int((directory / usage_file).read_text()) - page_cache
                yield MemoryLimit(total - usage, total, "the container's or job's limit (cgroup)")


@cache
def _find_cgroups() -> list[tuple[Path, int]]:
    """Return the directory and version of this process's memory cgroup and of its ancestors, whose limits all apply."""
    cgroups = []
    with suppress(OSError):
        for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers == "" or "memory" in controllers.split(","):
                root, version = (_CGROUP_ROOT / "memory", 1) if controllers else (_CGROUP_ROOT, 2)
                path = PurePosixPath(name.lstrip("/"))
                cgroups += [(root / ancestor, version) for ancestor in (path, *path.parents)]
    return [(directory, version) for directory, version in cgroups if (directory / _CGROUP_FILES[version][0]).exists()]
