"""Signal conditioning: blanking, baseline, time window, band-pass and deconvolution."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.fft import next_fast_len
from torch import Tensor

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError
from napari_pat.core.geometry import distance_range
from napari_pat.core.grid import Grid
from napari_pat.physics.response import (
    band_gain,
    compute_band_pass,
    frequency_limit,
    get_phase_factor,
    impulse_spectrum,
)

# Where the impulse response falls below this share of its peak, dividing by it gives mostly noise.
_RESPONSE_FLOOR = 0.25


def first_sample(acquisition: Acquisition) -> int:
    """The first sample after the laser pulse and its pick-up."""
    return int(np.searchsorted(acquisition.times(), acquisition.blank_time - 1e-3 / acquisition.sampling_rate))


def remove_baseline(signals: Tensor, acquisition: Acquisition, out: Tensor | None = None) -> Tensor:
    """(..., time) traces with a mean of zero, and zeros in place of the blanked start."""
    start = first_sample(acquisition)
    if start >= acquisition.samples:
        raise PatError("The record ends before the laser pulse or its blanked time does. Check the start time.")
    traces = torch.sub(signals, signals[..., start:].mean(-1, keepdim=True), out=out)
    traces[..., :start] = 0
    return traces


def sample_window(acquisition: Acquisition, nearest: float, farthest: float) -> slice:
    """The usable samples that arrive from between two distances."""
    start, stop = np.searchsorted(acquisition.sound_speed * acquisition.times(), (nearest, farthest))
    return slice(max(int(start), first_sample(acquisition)), int(stop))


def grid_window(acquisition: Acquisition, grid: Grid, slowness: NDArray[np.float64] | None = None) -> slice:
    """The usable samples that sources on `grid` can explain, with a margin for their pulses' length."""
    fast, slow = (1, 1) if slowness is None else (slowness.min(), slowness.max())
    return _grid_window(acquisition, grid, fast, slow)


@lru_cache(maxsize=16)
def _grid_window(acquisition: Acquisition, grid: Grid, fast: float, slow: float) -> slice:
    nearest, farthest = distance_range(acquisition.detectors, grid)
    margin = 8 * grid.spacing + 16 * acquisition.sound_speed / acquisition.sampling_rate
    paths = 0 if acquisition.delays is None else acquisition.sound_speed * acquisition.delays
    window = sample_window(
        acquisition, (fast * nearest + paths).min() - margin, (slow * farthest + paths).max() + margin
    )
    if window.stop - window.start < 4:
        first, last = 1e3 * acquisition.sound_speed * acquisition.times()[[0, -1]]
        raise PatError(
            f"The record holds sound from {first:.1f} to {last:.1f} mm away, but the grid lies "
            f"{nearest.min() * 1e3:.1f} to {farthest.max() * 1e3:.1f} mm from the detectors. "
            "Check the field of view, the sampling rate and the start time."
        )
    return window


@dataclass(frozen=True)
class Filters:
    """The user's zero-phase band-pass, in Hz, and whether to undo the impulse response."""

    low: float | None = None
    high: float | None = None
    deconvolve: bool = True

    def gain(self, frequencies: NDArray[Any]) -> NDArray[Any]:
        """The band-pass."""
        return compute_band_pass(frequencies, self.low, self.high)

    def direct_response(self, acquisition: Acquisition, spacing: float, n: int) -> NDArray[np.complex128]:
        """What a direct method multiplies a real FFT of length `n` by.

        That is the band-pass, a roll-off before the pixels would alias, the inverse phase shift and a Wiener
        deconvolution.
        """
        frequencies = np.fft.rfftfreq(n, 1 / acquisition.sampling_rate)
        limit = frequency_limit(spacing, acquisition.sound_speed)
        gain = self.gain(frequencies) * band_gain(frequencies, None, limit, order=8) / get_phase_factor(acquisition)
        if self.deconvolve and acquisition.impulse_response is not None:
            response = impulse_spectrum(acquisition, n)
            # The fourth power leaves the pass band's amplitude alone, and cuts harder outside it.
            power = np.abs(response) ** 2
            gain *= response.conj() * power / (power**2 + (_RESPONSE_FLOOR**2 * power.max()) ** 2)
        return gain

    def apply(self, traces: Tensor, acquisition: Acquisition, spacing: float) -> Tensor:
        """Filter whole (..., time) traces for a direct method. Padding keeps the ends from wrapping."""
        n = next_fast_len(2 * traces.shape[-1], real=True)
        response = torch.tensor(self.direct_response(acquisition, spacing, n), dtype=torch.complex64)
        return torch.fft.irfft(torch.fft.rfft(traces, n) * response.to(traces.device), n)[..., : traces.shape[-1]]
