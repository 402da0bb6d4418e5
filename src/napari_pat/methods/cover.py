"""The grid to fit on. Sources outside a grid would be fitted into its border, so a zoomed grid is widened."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.fft import irfft, next_fast_len, rfft
from torch import Tensor

from napari_pat.core.acquisition import CALIBRATED, Acquisition
from napari_pat.core.field_of_view import default_grid
from napari_pat.core.geometry import distance_range
from napari_pat.core.grid import Grid
from napari_pat.physics.conditioning import first_sample
from napari_pat.physics.response import band_gain, frequency_limit

_GROWTH = (0.0, 0.25, 0.5, 0.75, 1.0)


class Cover:
    """Grids from `grid` out to the whole field of view, and the choice among them.

    Where the scan states its field of view, that is covered. Otherwise the calibrated one, or the array's reach,
    is a loose bound, and each plane gets the smallest grid that explains when its sound arrives.
    """

    def __init__(self, acquisition: Acquisition, grid: Grid, extra: NDArray[np.float64] | None = None):
        whole = default_grid(acquisition)
        whole = whole if whole.ndim == grid.ndim else grid
        is_declared = acquisition.field_of_view is not None and acquisition.source_of("field_of_view") != CALIBRATED
        # A known field of view has pixels that suit the band. An unknown one's are too coarse to fall back on.
        budget = max(4 * grid.size, 2 * whole.size, 2**18 if acquisition.field_of_view else 2**20)
        fractions = _GROWTH[-1:] if is_declared else _GROWTH
        self.grids = list(dict.fromkeys(_widened(grid, whole, fraction, extra, budget) for fraction in fractions))
        self._acquisition = acquisition

    def choose(self, traces: Tensor) -> Grid:
        """The grid for one plane's (detector, time) traces."""
        if len(self.grids) == 1:
            return self.grids[0]
        acquisition, spacing = self._acquisition, self.grids[-1].spacing
        start = first_sample(acquisition)
        limit = min(frequency_limit(spacing, acquisition.sound_speed), acquisition.sampling_rate / 2)
        n = next_fast_len(2 * acquisition.samples, real=True)
        # Without its slow part, a 2-D pulse has no tail to mistake for a late arrival.
        gain = band_gain(np.fft.rfftfreq(n, 1 / acquisition.sampling_rate), 0.08 * limit, 0.6 * limit, order=1)
        size = np.abs(irfft(rfft(traces.cpu().numpy(), n) * gain.astype(np.float32), n)[:, start : acquisition.samples])
        # Nine medians are six deviations of Gaussian noise.
        loud = size > max(9 * np.median(size), 0.05 * size.max())
        loud[:, :8] = loud[:, -8:] = False  # the filter rings where the record is cut
        travel = acquisition.sound_speed * acquisition.times()[start:]
        if acquisition.delays is not None:
            travel = travel - acquisition.sound_speed * acquisition.delays[:, None]
        for grid in self.grids[:-1]:
            nearest, farthest = distance_range(acquisition.detectors, grid)
            # A pulse from the last pixel spills over the edge, which is no reason to widen the user's own grid.
            margin = 6 * spacing if grid is self.grids[0] else 0
            outside = (travel < nearest[:, None] - margin) | (travel > farthest[:, None] + margin)
            if not (loud & outside).any():
                return grid
        return self.grids[-1]


def _widened(grid: Grid, whole: Grid, share: float, extra: NDArray[np.float64] | None, budget: int) -> Grid:
    """`grid` with pixels added until it reaches `share` of the way to the edges of `whole`, and all `extra` points."""
    low, high = grid.bounds()
    missing = share * np.array([low - whole.bounds()[0], whole.bounds()[1] - high])
    # Two per cent is the rounding of a stated field of view, not a zoom.
    missing[missing < 0.02 * (high - low)] = 0
    if extra is not None:
        missing = np.maximum(missing, np.array([low - extra.min(axis=0), extra.max(axis=0) - high]) + 2 * grid.spacing)
    before, after = np.ceil(missing.clip(min=0) / grid.spacing - 1e-3)
    sides = np.array(grid.shape[::-1]) + before + after
    center = grid.center + (after - before) / 2 * grid.spacing
    # Tiny pixels over the whole object would cost far more than the zoom asked for; fit coarser and interpolate.
    coarser = math.ceil((sides.prod() / budget) ** (1 / grid.ndim))
    return Grid(np.ceil(sides / coarser)[::-1].tolist(), grid.spacing * coarser, center)
