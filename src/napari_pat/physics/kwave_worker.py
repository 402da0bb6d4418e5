"""Runs k-wave-python's NumPy solver in a child process, perhaps of another environment: it imports nothing of ours.

It reads `job.npz` in the working folder, prints its progress as fractions, and writes `traces.npy`.
"""

import importlib.metadata
import importlib.util
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

MISSING = 3


def load_offline() -> None:
    """Make `kwave`'s modules importable without running its `__init__`, which downloads C++ programs."""
    spec = importlib.util.find_spec("kwave")
    if spec is None or spec.origin is None:
        sys.exit(MISSING)
    folder, package = Path(spec.origin).parent, ModuleType("kwave")
    vars(package).update(
        __path__=[str(folder)],
        __version__=importlib.metadata.version("k-wave-python"),
        PLATFORM=sys.platform,
        BINARY_PATH=folder / "bin",
        BINARY_DIR=folder / "bin",
    )
    sys.modules["kwave"] = package


def set_absorption(simulation: Any, job: dict[str, np.ndarray]) -> None:
    """Replace the two absorption terms of k-wave-python 0.6.2, which are wrong near a power of 1, with the job's."""

    def apply_filters(field: np.ndarray, filters: np.ndarray) -> Any:
        terms = zip(job["absorption_weights"], filters, strict=True)
        return sum(weight * np.fft.irfftn(np.fft.rfftn(field) * multiplier) for weight, multiplier in terms)

    if len(job["absorption_weights"]):
        scale = -job["spacing"] / job["speed"]
        simulation._absorption = lambda strain: scale * apply_filters(job["density"] * strain, job["loss_filters"])
        simulation._dispersion = lambda density: apply_filters(density, job["dispersion_filters"])


def main() -> None:
    load_offline()
    from kwave.kgrid import kWaveGrid
    from kwave.kmedium import kWaveMedium
    from kwave.solvers.kspace_solver import Simulation
    from kwave.utils.filters import smooth

    job = dict(np.load("job.npz"))
    shape, steps = job["shape"].tolist(), int(job["steps"])
    grid = kWaveGrid(shape, [float(job["spacing"])] * len(shape))
    grid.setTime(steps, float(job["dt"]))
    medium = kWaveMedium(job["speed"], density=job["density"])
    # The probes are applied here, step by step, so k-Wave itself records a single cell.
    sensor = SimpleNamespace(mask=np.pad(np.ones([1] * len(shape)), [(0, n - 1) for n in shape]), record=["p"])
    border = {"pml_size": job["borders"].tolist(), "pml_alpha": [float(job["strength"])] * len(shape)}
    traces = np.zeros((len(job["images"]), *job["weights"].shape[:2], steps), np.float32)
    for number, image in enumerate(job["images"]):
        source = SimpleNamespace(p0=smooth(np.pad(image.astype(float), job["padding"]), restore_max=False))
        run = Simulation(grid, medium, source, sensor, use_kspace=False, smooth_p0=False, quiet=True, **border)
        run.setup()
        set_absorption(run, job)
        for step in range(steps):
            run.step()
            state = np.stack([run.p, *(job["velocity_unit"] * u for u in run.u)]).ravel()
            traces[number, ..., step] = (state[job["index"]][:, None] * job["weights"]).sum(-1)
            print((number + step / steps) / len(traces), flush=True)
    np.save("traces.npy", traces)


if __name__ == "__main__":
    main()
