import subprocess
import sys

import numpy as np
import psutil
import pytest

import napari_pat as pat
from napari_pat.core import memory
from napari_pat.core.files import acquire_lock
from napari_pat.core.progress import finish

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="The limits are Linux's")


@pytest.fixture
def set_limit():
    resource, originals = pytest.importorskip("resource"), {}

    def set_soft_limit(name, size):
        originals[getattr(resource, name)] = limits = resource.getrlimit(getattr(resource, name))
        resource.setrlimit(getattr(resource, name), (size, limits[1]))

    yield set_soft_limit
    for resource_id, limits in originals.items():
        resource.setrlimit(resource_id, limits)


@linux_only
@pytest.mark.parametrize(("name", "field", "flag"), [("RLIMIT_DATA", "data", "-d"), ("RLIMIT_AS", "vms", "-v")])
def test_ulimit_is_named_before_and_after_an_allocation(set_limit, name, field, flag):
    def allocate():
        yield np.empty(2**29, np.uint8)

    set_limit(name, getattr(psutil.Process().memory_info(), field) + 2**28)
    memory.require_memory(2**26, "A job", "")
    with pytest.raises(pat.PatError, match=f"needs about 0.5 GB .* 0.3 GB are free .*ulimit {flag}"):
        memory.require_memory(2**29, "A job", "")
    with pytest.raises(pat.PatError, match=f"ran out of memory.*ulimit {flag}"):
        finish(allocate())


@linux_only
@pytest.mark.parametrize(
    ("membership", "directory", "names", "unlimited"),
    [
        ("0::/slurm/job", "slurm", ("memory.max", "memory.current", "inactive_file"), "max"),
        (
            "4:memory:/slurm/job\n0::/",
            "memory/slurm",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
            "9223372036854771712",
        ),
    ],
)
def test_limit_of_a_parent_cgroup_applies(tmp_path, monkeypatch, membership, directory, names, unlimited):
    (job := tmp_path / directory / "job").mkdir(parents=True)
    (job / names[0]).write_text(f"{unlimited}\n")
    for name, text in {names[0]: 500_000_000, names[1]: 400_000_000, "memory.stat": f"{names[2]} 100000000"}.items():
        (job.parent / name).write_text(f"{text}\n")
    (tmp_path / "cgroup").write_text(membership)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_find_cgroups", memory._find_cgroups.__wrapped__)
    assert memory.get_total_memory() == 500_000_000
    memory.require_memory(190e6, "A job", "")
    with pytest.raises(pat.PatError, match=r"0.2 GB are free .*\(cgroup\) of 0.5 GB"):
        memory.require_memory(210e6, "A job", "")


def test_short_write_of_a_tiff_names_its_cause(tmp_path):
    resource = pytest.importorskip("resource")
    image, write = pat.Image(np.ones((4, 1, 64, 64)), pat.Grid((64, 64), 1e-4)), pat.write
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(pat.PatError, match="file size limit"):
            write(tmp_path / "a.ome.tif", image)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_lock_excludes_another_process_until_its_holder_is_killed(tmp_path):
    script = "import filelock, sys; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "lock"], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(pat.PatError, match="In use"), acquire_lock(tmp_path / "lock", "In use"):
            pass
        holder.kill()
    with acquire_lock(tmp_path / "lock", "In use", timeout=5):
        pass
