"""The wave operator for any medium: maps of sound speed and density, and power-law absorption."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.grid import Grid
from napari_pat.core.medium import Medium
from napari_pat.core.progress import Steps, finish, within
from napari_pat.physics.arc import check_dimensions
from napari_pat.physics.device import Device, choose_device
from napari_pat.physics.kspace_domain import Domain
from napari_pat.physics.kspace_probes import facing_of, fitted_gains, probes
from napari_pat.physics.kspace_traces import Recording
from napari_pat.physics.kspace_waves import Waves
from napari_pat.physics.operator import Operator


class WaveSetup:
    """What any wave solver needs of a job: its cells and steps, its probes, and the map from steps to samples."""

    def __init__(
        self,
        acquisition: Acquisition,
        grid: Grid,
        medium: Medium,
        courant: float | None,
        device: torch.device,
        dtype: torch.dtype,
    ):
        check_dimensions(acquisition, grid)
        self.domain = Domain(acquisition, grid, medium, courant)
        facing = facing_of(acquisition, grid.ndim)
        self.probes = probes(self.domain, facing, None if facing is None else fitted_gains(self.domain, grid, facing))
        self.recording = Recording(acquisition, self.domain.clock, self.probes.weights.shape[1], device, dtype)


class KSpaceOperator(Operator):
    """A k-space pseudospectral solver whose pixels and signals mean what the arc operator's do.

    The adjoint runs the transposed steps, so it stores no field. `courant` bounds the pixels that the fastest
    sound crosses in a step; a shorter step is taken where stability needs it.
    """

    def __init__(
        self,
        acquisition: Acquisition,
        grid: Grid,
        medium: Medium,
        device: Device = None,
        dtype: torch.dtype = torch.float32,
        *,
        courant: float | None = None,
    ):
        device = choose_device(device)
        setup = WaveSetup(acquisition, grid, medium, courant, device, dtype)
        self.grid, self.domain = grid, setup.domain
        self.waves = Waves(setup.domain, setup.probes, device, dtype)
        self._recording = setup.recording

    def forward_steps(self, x: Tensor) -> Steps[Tensor]:
        """A x, with progress."""
        padding = [cells for pair in reversed(self.domain.padding) for cells in pair]
        groups, signals = x.split(self.waves.batch), []
        for i, group in enumerate(groups):
            job = self.waves.forward(self.waves.smoothed(pad(group, padding)))
            traces = yield from within(job, i / len(groups), (i + 1) / len(groups))
            signals.append(self._recording(traces))
        return torch.cat(signals)

    def _forward(self, x: Tensor) -> Tensor:
        return finish(self.forward_steps(x))

    def _adjoint(self, y: Tensor) -> Tensor:
        fields = (finish(self.waves.backward(self._recording.adjoint(group))) for group in y.split(self.waves.batch))
        return torch.cat([self.waves.smoothed(field)[:, *self.domain.inner] for field in fields])
