"""The arc operator, A = H S: the exact signals of a uniform medium from one sum over arcs and one filter."""

import torch
from torch import Tensor

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.physics.arc_filter import ArcFilter
from napari_pat.physics.arc_table import arc_table
from napari_pat.physics.device import Device, choose_device
from napari_pat.physics.operator import Operator


class ArcOperator(Operator):
    """Signals in a uniform medium, with the detectors' impulse response, pass band and directivity."""

    def __init__(self, acquisition: Acquisition, grid: Grid, device: Device = None, dtype: torch.dtype = torch.float32):
        check_dimensions(acquisition, grid)
        self.grid = grid
        self.table = table = arc_table(acquisition, grid, choose_device(device), dtype)
        self._filter = table.derived((ArcFilter, acquisition), lambda: ArcFilter(acquisition, table))

    @property
    def filter(self) -> Tensor:
        """H as a (radius, sample) matrix."""
        return self._filter.matrix

    def _forward(self, x: Tensor) -> Tensor:
        return self._filter(self.table.sum(x))

    def _adjoint(self, y: Tensor) -> Tensor:
        return self.table.spread(self._filter.adjoint(y))


def check_dimensions(acquisition: Acquisition, grid: Grid) -> None:
    """Raise unless the grid is a volume exactly when the waves come from one."""
    if (acquisition.wave_model == "3d") != (grid.ndim == 3):
        raise PatError(
            f"The wave model {acquisition.wave_model!r} does not fit a grid of shape {grid.shape}. "
            "Use '2d' or 'slice' with a (y, x) grid, and '3d' with a (z, y, x) grid."
        )
