"""k-wave-python as a solver. It runs in a child process, as it pins its own NumPy and brings its own Qt."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.medium import Medium
from napari_pat.core.progress import Progress, Steps
from napari_pat.physics import kwave_worker
from napari_pat.physics.kspace import WaveSetup
from napari_pat.physics.kspace_domain import BORDER_STRENGTH

INTERPRETER = "NAPARI_PAT_KWAVE_PYTHON"
_REMEDY = f"Install k-wave-python==0.6.2, or set {INTERPRETER} to the Python of an environment that has it."
# Run as a script, the worker would have our `operator.py` and this file on its import path.
_RUN = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"


class KWaveSolver:
    """k-Wave on the same cells, time step, absorption filters and detectors as our own solver."""

    def __init__(
        self,
        acquisition: Acquisition,
        grid: Grid,
        medium: Medium,
        *,
        courant: float | None = None,
        python: str | Path | None = None,
    ):
        python = str(python or os.environ.get(INTERPRETER) or sys.executable)
        # The child runs in another folder. Links stay as they are, as they are what makes an environment.
        self._python = python if Path(python).name == python else str(Path(python).absolute())
        self._setup = WaveSetup(acquisition, grid, medium, courant, torch.device("cpu"), torch.float32)

    def forward_steps(self, x: Tensor) -> Steps[Tensor]:
        """The signals of (batch, *grid.shape) images."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            self._write_job(folder / "job.npz", x)
            yield from self._run(folder)
            traces = np.load(folder / "traces.npy")
        if not np.isfinite(traces).all():
            raise PatError("k-Wave blew up. Give a smaller Courant number, or smooth the medium's maps.")
        return self._setup.recording(torch.from_numpy(traces).flatten(2)).to(x)

    def _write_job(self, path: Path, x: Tensor) -> None:
        domain, probes = self._setup.domain, self._setup.probes
        speed_unit = domain.spacing / domain.dt
        terms = [] if domain.absorption is None else list(domain.absorption.iterate_terms(domain.dt))
        np.savez(
            path,
            images=x.cpu().numpy(),
            **{name: getattr(domain, name) for name in ("shape", "padding", "borders", "spacing", "dt", "steps")},
            strength=BORDER_STRENGTH * domain.border_speed / domain.speed.max(),
            speed=domain.speed * speed_unit,
            density=domain.density * domain.density_unit,
            absorption_weights=np.array([term.weight for term in terms]),
            loss_filters=np.array([term.loss_filter for term in terms]),
            dispersion_filters=np.array([term.dispersion_filter for term in terms]),
            velocity_unit=domain.density_unit * speed_unit,
            index=probes.index,
            weights=probes.weights,
        )

    def _run(self, folder: Path) -> Steps[None]:
        log = folder / "errors.txt"
        command = [self._python, "-c", _RUN, kwave_worker.__file__]
        with log.open("wb") as errors:
            try:
                child = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=errors)
            except OSError as error:
                raise PatError(f"Cannot start {self._python}: {error.strerror}. {_REMEDY}") from error
            with child:
                try:
                    for line in child.stdout or ():
                        yield Progress(float(line))
                    child.wait()
                finally:
                    child.kill()
        if child.returncode == kwave_worker.MISSING:
            raise PatError(f"k-wave-python is not installed for {self._python}. {_REMEDY}")
        if child.returncode:
            last = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise PatError(f"k-Wave stopped with code {child.returncode}: {last} {_REMEDY}")
