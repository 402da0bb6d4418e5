"""The linear maps between a wave solver's time steps and a detector's samples.

A wave that starts at rest is even in time, so with s = c t a trace is p(s) = ∫ P(k) cos(ks) dk, which can be
evaluated at any instant. Three corrections act on that basis:

- Leapfrog steps turn a frequency ω into θ / dt with sin(θ / 2) = ω dt / 2, whatever the medium. Evaluating each
  component at its true ω removes the error of the time step at every sound speed.
- For 2-D waves, ∫ P(k) J₀(kr) dk is the source's mean on the circle of radius r. The same source as a slice of
  thickness h sends 3-D waves that are h / 2 times that mean's slope.
- A channel of angular order m gives the mean weighted by that harmonic, with Jₘ (in 3-D, jₘ) in place of J₀. Its basis
  is the pressure that such a mean radiates, so a directional gain holds in the near field too.

The last two are exact in a uniform medium.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft
from scipy.special import j0, j1
from torch import Tensor

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.memory import require_memory
from napari_pat.physics.kspace_domain import DELAY_MARGIN, TAPER, Clock, count_lookahead_samples, is_filtered
from napari_pat.physics.response import SLICE_THICKNESS, detector_response, frequency_limit

Matrix = NDArray[np.float32]


class Recording:
    """What the detectors record of the probes' values: (..., detector, channel × step) to (..., detector, sample)."""

    def __init__(self, acquisition: Acquisition, clock: Clock, channels: int, device: torch.device, dtype: torch.dtype):
        delays = np.zeros(1) if acquisition.delays is None else acquisition.delays * acquisition.sampling_rate
        self._delays = delays if delays.any() else None
        # Delayed traces are cut from a longer record, whose ends fade out.
        self._margin = math.ceil(np.abs(delays).max()) + DELAY_MARGIN if delays.any() else 0
        matrix = _build_recording_matrix(acquisition, clock, channels, self._margin)
        if self._margin:
            fade = np.sin(np.pi / 2 * (np.arange(DELAY_MARGIN) + 0.5) / DELAY_MARGIN)[:, None] ** 2
            matrix[:DELAY_MARGIN] *= fade
            matrix[-DELAY_MARGIN:] *= fade[::-1]
        self._matrix = torch.tensor(matrix, dtype=dtype).to(device)

    def __call__(self, traces: Tensor) -> Tensor:
        signals = traces @ self._matrix.T
        if self._delays is None:
            return signals
        return delay_traces(signals, self._delays)[..., self._margin : -self._margin]

    def adjoint(self, signals: Tensor) -> Tensor:
        if self._delays is not None:
            signals = delay_traces(torch.nn.functional.pad(signals, (self._margin, self._margin)), -self._delays)
        return signals @ self._matrix


def delay_traces(traces: Tensor, delays: NDArray[np.float64]) -> Tensor:
    """Delay (..., detector, sample) traces by (detector,) samples. The negated delays give the transpose."""
    length = traces.shape[-1]
    n = fft.next_fast_len(length + math.ceil(np.abs(delays).max()) + DELAY_MARGIN, real=True)
    shifts = torch.tensor(np.exp(-2j * np.pi * np.outer(delays, fft.rfftfreq(n))), dtype=traces.dtype.to_complex())
    if n % 2 == 0:
        shifts.imag[:, -1] = 0
    return torch.fft.irfft(torch.fft.rfft(traces, n) * shifts.to(traces.device), n)[..., :length]


def build_dispersion_matrix(clock: Clock) -> Matrix:
    """Return the map from a leapfrog trace to the exact one at the same instants, as (instant, step)."""
    return _build_forward_matrix("2d", clock, np.arange(clock.steps, dtype=np.float64) * clock.dt, math.inf, 1)


def replaying(acquisition: Acquisition, clock: Clock) -> Matrix:
    """From ideal detectors' samples back to the solver's own kind of wave, as (sample, step)."""
    times = acquisition.times()
    _check_memory(times, clock, 1)
    # Going back gives each pulse its long 2-D tail, which needs room before it wraps around.
    period = 2 * fft.next_fast_len(2 * clock.steps, real=True)
    frequencies = fft.rfftfreq(period, clock.dt)
    limit = frequency_limit(clock.spacing, clock.sound_speed)
    frequencies = frequencies[frequencies <= min(acquisition.sampling_rate / 2, limit) * (1 + 1e-9)]
    phase = (2 * np.pi * frequencies * times[:, None]).astype(np.float32)
    if acquisition.wave_model == "slice":
        basis = j1(phase) * (-np.pi / SLICE_THICKNESS * clock.sound_speed * times[:, None]).astype(np.float32)
    else:
        basis = np.cos(phase)
    fade = np.sin(np.pi / 2 * np.minimum((1 - frequencies / limit) / 0.2, 1)) ** 2
    basis *= fade / (acquisition.sampling_rate * clock.dt)
    return _transform_to_steps(basis, times, clock, period, is_even=True)


def _build_recording_matrix(acquisition: Acquisition, clock: Clock, channels: int, margin: int) -> Matrix:
    """Return (sample, channel × step) for the record and `margin` more samples at each end."""
    rate, samples, filtered = acquisition.sampling_rate, acquisition.samples + 2 * margin, is_filtered(acquisition)
    before = int(np.clip(acquisition.start_time * rate, 0, samples)) if filtered else 0
    after = count_lookahead_samples(acquisition)
    times = acquisition.start_time + (np.arange(-before, samples + after) - margin) / rate
    matrix = _build_forward_matrix(acquisition.wave_model, clock, times, rate / 2, channels)
    if not filtered:
        return matrix
    matrix[-(after // 2) :] *= np.cos(np.pi / 2 * np.arange(after // 2) / (after // 2))[:, None] ** 2
    n = fft.next_fast_len(2 * len(times), real=True)
    gain = detector_response(acquisition, n).astype(np.complex64)[:, None]
    return fft.irfft(fft.rfft(matrix, n, axis=0) * gain, n, axis=0)[before : before + samples]


def _build_forward_matrix(
    wave_model: str, clock: Clock, times: NDArray[np.float64], max_frequency: float, channels: int
) -> Matrix:
    _check_memory(times, clock, channels)
    period = 2 * fft.next_fast_len(clock.steps, real=True)
    half_angles = np.pi * fft.rfftfreq(period)
    frequencies = np.sin(half_angles) / (np.pi * clock.dt)
    in_band = frequencies <= max_frequency * (1 + 1e-9)
    k = 2 * np.pi * frequencies[in_band] / clock.sound_speed
    phase = np.abs(k * clock.sound_speed * times[:, None]).astype(np.float32)
    parts = []
    for order in range(channels):
        basis = _evaluate_basis(wave_model, order, phase)
        gain = SLICE_THICKNESS / 2 * k if wave_model == "slice" else np.ones_like(k)
        if order == 2:
            gain = gain / np.where(k > 0, k * clock.spacing, 1)
        # The velocity is odd in time, and is known half a step early.
        gain = (gain * -1j * np.exp(-1j * half_angles[in_band])).astype(np.complex64) if order else gain.astype("f4")
        parts.append(_transform_to_steps(basis * gain, times, clock, period, is_even=not order))
    return np.hstack(parts)


def _evaluate_basis(wave_model: str, order: int, z: Matrix) -> Matrix:
    """Return the trace that a source radiates whose mean at radius r is Jₘ(kr), with m = `order` and z = ks."""
    if order == 0:
        return -j1(z) if wave_model == "slice" else np.cos(z)
    # Double precision, as the terms cancel at small z.
    x = np.maximum(z, 1e-4, dtype=np.float64)
    if wave_model == "slice":  # Jₘ'(z)
        first = j1(x) / x
        basis = j0(x) - first if order == 1 else x * first - 2 * (2 * first - j0(x)) / x
    elif wave_model == "3d":  # (z jₘ(z))'
        sinc = np.sin(x) / x
        first = (sinc - np.cos(x)) / x
        basis = x * sinc - first if order == 1 else x * first - 2 * (3 * first / x - sinc)
    elif order == 1:  # d/dz ∫ Jₘ(r) r / √(z² − r²) dr from 0 to z
        basis = np.pi / 4 * x * (j0(x / 2) ** 2 - j1(x / 2) ** 2)
    else:
        basis = 2 * np.sin(x) / x - np.cos(x) - (2 * np.sin(x / 2) / x) ** 2
    return basis.astype(np.float32)


def _transform_to_steps(basis: NDArray, times: NDArray[np.float64], clock: Clock, period: int, is_even: bool) -> Matrix:
    basis[(times < -1e-3 * clock.dt) | (times > clock.steps * clock.dt)] = 0
    weights = np.full(clock.steps, 2, np.float32)
    weights[0] = is_even
    weights[-TAPER:] *= np.cos(np.pi / 2 * np.arange(1, TAPER + 1) / (TAPER + 1)) ** 2
    return fft.irfft(basis, period)[:, : clock.steps] * weights


def _check_memory(times: NDArray[np.float64], clock: Clock, channels: int) -> None:
    size = (40 + 20 * channels) * len(times) * clock.steps
    require_memory(size, "Resampling this record", "Use a shorter one or larger pixels.")
