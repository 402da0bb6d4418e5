"""A fit on successively coarser grids, whose solutions start the finer ones."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.physics.arc_table import ArcTable
from napari_pat.physics.fit import Fit
from napari_pat.physics.response import band_gain, blob_spectrum

# A grid with fewer pixels along an axis, or fewer (detector, pixel) pairs, would save less time than it costs.
_MIN_SIDE, _MIN_PAIRS = 12, 2**18
_EIGENVALUE_MARGIN = 1.3
BLOCK_COUNT = 8  # along y and along x, in `sum_blocks`


class Level:
    """One grid of the pyramid. `finer` is the level whose pixels are half as wide, and None for the original grid.

    Attributes:
        dual_steps: For each frequency, about the inverse of the largest eigenvalue of A D⁻¹ Aᵀ; D is the Gram diagonal.
        l1_scale: Converts the data's noise deviation to a weight on Σx. It is 0 unless a high-pass hides the level.
    """

    def __init__(self, fit: Fit, finer: "Level | None" = None):
        self.fit, setup = fit, fit.setup
        self._finest: Grid = fit.grid if finer is None else finer._finest
        self.dual_steps = _estimate_dual_steps(fit)
        self.l1_scale: float = _compute_l1_scale(fit) if finer is None else 2**fit.grid.ndim * finer.l1_scale
        # Wider pixels cannot form the data's sharp pulses from non-negative values, so those are softened.
        k = 2 * np.pi * fit.frequencies / setup.acquisition.sound_speed
        ratio = blob_spectrum(k, fit.grid.spacing) / blob_spectrum(k, self._finest.spacing).clip(min=1e-6)
        self._gain = fit.sensitivity.new_tensor(np.sqrt(ratio.clip(min=0)))
        self._taps = [] if finer is None else [_compute_taps(n, fit.sensitivity) for n in finer.fit.grid.shape]
        blocks = [np.eye(BLOCK_COUNT)[np.arange(n) * BLOCK_COUNT // n] for n in fit.grid.shape[-2:]]
        self._rows, self._columns = (fit.sensitivity.new_tensor(matrix) for matrix in blocks)

    def sum_blocks(self, images: Tensor) -> Tensor:
        """Return the sums of `images` over a fixed number of blocks, as (batch, block)."""
        return (self._rows.T @ (images.sum(1) if images.ndim == 4 else images) @ self._columns).flatten(1)

    def get_data(self, signals: Tensor) -> Tensor:
        """Return the data that this level fits, from (batch, detector, time) signals."""
        return self.fit.data(signals) * self._gain

    def prolong(self, images: Tensor) -> Tensor:
        """Interpolate `images` onto the finer level with cubic B-splines, which keep them non-negative."""
        for axis, (indices, weights) in enumerate(self._taps, 1):
            taps = images.index_select(axis, indices).unflatten(axis, weights.shape)
            images = (taps * weights.view(*weights.shape, *[1] * (images.ndim - 1 - axis))).sum(axis)
        return images


def build_pyramid(fit: Fit) -> list[Level]:
    """Return the level of `fit`, followed by coarser ones. These cross a medium along straight rays."""
    levels, setup = [Level(fit)], replace(fit.setup, full_wave=False)
    with suppress(PatError):  # Coarse pixels can be too large for the filters' pass band.
        while True:
            grid = Grid([-(-n // 2) for n in setup.grid.shape], 2 * setup.grid.spacing, setup.grid.center)
            if min(grid.shape) < _MIN_SIDE or grid.size * fit.table.detectors < _MIN_PAIRS:
                break
            setup = replace(setup, grid=grid)
            table = ArcTable(setup.acquisition, grid, fit.table.extra, setup.device, fit.table.dtype)
            levels.append(Level(Fit(setup, table=table), levels[-1]))
    return levels


def _compute_l1_scale(fit: Fit) -> float:
    """Return the deviation that unit noise leaves in Aᵀy; it falls to 0 as the grid's lowest frequency is passed."""
    acquisition = fit.setup.acquisition
    lowest = np.array(acquisition.sound_speed / (2 * max(fit.grid.shape) * fit.grid.spacing))
    gain = band_gain(lowest, fit.setup.filters.low, None) * band_gain(lowest, (acquisition.band or (0,))[0], None, 2)
    return max(0.0, float(1 - 2 * gain)) * float(fit.sensitivity.mean()) ** 0.5


def _estimate_dual_steps(fit: Fit) -> Tensor:
    """A D⁻¹ Aᵀ hardly couples frequencies, so one power iteration estimates the eigenvalues of all of them."""
    noise = torch.from_numpy(np.random.default_rng(0).random((1, *fit.grid.shape), np.float32)).sub_(0.5)
    probe = fit(noise.to(fit.setup.device) * fit.sensitivity.rsqrt())
    powers = torch.cat([probe, fit(fit.adjoint(probe) / fit.sensitivity)]).square().sum(1).cpu().numpy()
    before, after = gaussian_filter1d(powers.astype(np.float64), max(1, len(fit.gain) / 100))
    eigenvalues = np.sqrt(after / before.clip(min=1e-30))
    return probe.new_tensor(1 / (_EIGENVALUE_MARGIN * (eigenvalues + 0.01 * eigenvalues.max())).clip(min=1e-6))


def _compute_taps(count: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return the flat indices and the (tap, pixel) weights that interpolate `count` pixels from half as many."""
    last = (count - 1) // 2
    positions = (np.arange(count) - (count - 1) / 2) / 2 + last / 2
    indices = np.floor(positions) + np.arange(-1, 3)[:, None]
    distances = np.abs(indices - positions)
    weights = ((2 - distances) ** 3 - 4 * (1 - distances).clip(min=0) ** 3) / 6
    return like.new_tensor(indices.clip(0, last).ravel(), dtype=torch.int64), like.new_tensor(weights)
