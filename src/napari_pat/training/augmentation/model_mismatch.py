"""What real scans have and the operator lacks.

Tensors have the leading axes (scanner, image). Nothing here branches on a tensor's value, so it runs in a CUDA graph.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from napari_pat.physics.arc_geometry import RADII_PER_PIXEL
from napari_pat.physics.response import frequency_limit
from napari_pat.physics.setup import Setup


class Simulation(NamedTuple):
    """Traces, and what was drawn for them.

    `gain` is the true frequency response over the operator's, at equal steps from zero to half the sampling rate.
    """

    traces: Tensor
    gain: Tensor
    is_in_vivo: Tensor


class Sampler:
    """Draws one random number an image, shaped to broadcast over `like`, which is (scanner, image, detector, ...)."""

    def __init__(self, like: Tensor, generator: torch.Generator | None = None):
        self._shape, self._device = (*like.shape[:2], 1, 1), like.device
        # Drawing where `generator` lives makes a seed give the same numbers on every device.
        self._options: dict[str, Any] = {"generator": generator, "device": (generator or like).device}

    def draw_uniform(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        return low + (high - low) * torch.rand(self._shape, **self._options).to(self._device)

    def draw_log_uniform(self, low: float, high: float) -> Tensor:
        return self.draw_uniform(math.log(low), math.log(high)).exp()

    def draw_normal(self, std: float, detector_count: int = 1, sample_count: int = 1) -> Tensor:
        return std * torch.randn(*self._shape[:2], detector_count, sample_count, **self._options).to(self._device)

    def draw_mask(self, probability: float) -> Tensor:
        return self.draw_uniform() < probability


def describe_scanner(setup: Setup) -> dict[str, np.ndarray]:
    """Return one scanner's arrays for `simulate_traces`. Frequencies are relative to the pixels' limit."""
    acquisition = setup.acquisition
    offsets = acquisition.detectors - setup.grid.center
    limit = frequency_limit(setup.grid.spacing, acquisition.sound_speed)

    def compute_taper(count: int, ramp_length: int) -> np.ndarray:
        ramp = np.minimum(np.arange(count) / ramp_length, 1)
        return (ramp * ramp[::-1])[None, None]

    arrays = {
        "angles": np.arctan2(offsets[:, 1], offsets[:, 0])[None, :, None],
        "detector_mask": np.ones((1, len(offsets), 1)),
        "radius_taper": compute_taper(len(setup.table.radii), 6 * RADII_PER_PIXEL),
        "sample_taper": compute_taper(acquisition.samples, 12),
        "nyquist": np.full((1, 1, 1), acquisition.sampling_rate / 2 / limit),
        "low_edge": np.full((1, 1, 1), (acquisition.band or (0,))[0] / limit),
        "side": np.full((1, 1, 1), max(setup.grid.shape)),
    }
    return {name: values.astype(np.float32) for name, values in arrays.items()}


def simulate_traces(
    arcs: Tensor, response: Tensor, scanner: Mapping[str, Tensor], flaws: float, in_vivo: float, sampler: Sampler
) -> Simulation:
    """Turn (scanner, image, detector, radius) arc sums into traces with the (scanner, radius, sample) `response`.

    A fraction `flaws` of the images gets an imperfect scanner: aberration, and errors of gain, band and phase. A
    fraction `in_vivo` gets detail finer than the pixels, and clutter. The smaller fraction is a subset of the larger.
    """
    rank = sampler.draw_uniform()
    severity, is_in_vivo = (rank < flaws) * sampler.draw_uniform(0.1, 1), rank < in_vivo

    def apply_response(sums: Tensor) -> Tensor:
        return (sums.flatten(1, 2) @ response).unflatten(1, arcs.shape[1:3])

    delays = severity * (1 + is_in_vivo * sampler.draw_uniform(0, 1.2)) * _draw_aberration(scanner, sampler)
    traces = apply_response(_delay_arcs(arcs, delays))
    length = 2 * traces.shape[-1]
    frequency = torch.linspace(0, 1, length // 2 + 1, device=arcs.device) * scanner["nyquist"]

    def apply_filter(values: Tensor, gain: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(values * scanner["sample_taper"], length) * gain
        spectrum.imag[..., :: length // 2] = 0  # the lowest and highest frequency have no phase, which cuFFT needs
        return torch.fft.irfft(spectrum, length)[..., : values.shape[-1]]

    gain = _draw_gain(frequency, scanner, severity, is_in_vivo, sampler)
    phase = (
        severity * sampler.draw_mask(0.45) * sampler.draw_normal(0.35) * (1 - sampler.draw_uniform(0, 2.5) * frequency)
    )
    # Only the difference is tapered, so that a trace which the record cuts off gains no step.
    traces = traces + apply_filter(traces, torch.polar(gain, phase) - 1)
    log_gain = sampler.draw_normal(0.1, arcs.shape[2]) + 0.15 * _draw_harmonic(1, scanner, sampler)
    traces = traces * (severity * (log_gain + 0.1 * _draw_harmonic(2, scanner, sampler))).exp()

    # The batch's previous image represents the sources outside the slice or the field of view.
    out_of_plane = sampler.draw_uniform(2, 14) * (1 + 0.3 * _draw_harmonic(2, scanner, sampler))
    outside_grid = scanner["side"] * sampler.draw_uniform(0.9, 1.3) * _draw_harmonic(1, scanner, sampler)
    stray = _delay_arcs(arcs.roll(1, 1), torch.where(sampler.draw_mask(0.65), out_of_plane, outside_grid))
    low_pass = (-((frequency / (0.06 + 0.6 * sampler.draw_uniform() ** 2)) ** 2)).exp()
    coherent = apply_filter(apply_response(stray * scanner["radius_taper"]), low_pass)
    # Reverberation and distant tissue give clutter that neighbouring detectors share, and that no image explains.
    diffuse = sampler.draw_normal(1, *traces.shape[2:])
    for shift in (1, 2, 4):
        diffuse = diffuse + diffuse.roll(shift, 2) * sampler.draw_mask(0.5)
    low_pass = (1 + (frequency / sampler.draw_log_uniform(0.02, 0.6)) ** 2) ** -1.5 * (frequency < 1)
    diffuse = apply_filter(diffuse * scanner["detector_mask"], low_pass)
    level = compute_norm(traces) * torch.where(is_in_vivo, sampler.draw_uniform(0.2, 1), 0.5 * severity)
    for clutter in (coherent, diffuse):
        weight = level * sampler.draw_uniform(0.05, 0.8) * sampler.draw_mask(0.6)
        traces = traces + clutter * (weight / compute_norm(clutter))
    return Simulation(traces, gain, is_in_vivo)


def compute_norm(values: Tensor) -> Tensor:
    """Return each image's norm over its last two axes, above zero so that it can divide."""
    return torch.linalg.vector_norm(values, dim=(-2, -1), keepdim=True).clamp(min=1e-15)


def compute_pixel_spectrum(frequency: Tensor) -> Tensor:
    """Return `blob_spectrum` at frequencies relative to the pixels' limit, above zero so that it can divide."""
    angle = np.pi * frequency.clamp(max=1)
    return (0.42 + 0.5 * angle.cos() + 0.08 * (2 * angle).cos()).clamp(min=0.02)


def _draw_harmonic(order: int, scanner: Mapping[str, Tensor], sampler: Sampler) -> Tensor:
    return (order * scanner["angles"] + sampler.draw_uniform(0, 2 * np.pi)).cos()


def _draw_aberration(scanner: Mapping[str, Tensor], sampler: Sampler) -> Tensor:
    """Draw path errors in pixels, which vary around the array and grow or fall with the radius."""
    angles, taper = scanner["angles"], scanner["radius_taper"]
    offset, slope = (
        sampler.draw_normal(0.4)
        + sum(sampler.draw_normal(0.35) * _draw_harmonic(n, scanner, sampler) for n in (2, 3, 5))
        for _ in range(2)
    )
    position = 2 * taper.cumsum(-1) / taper.sum(-1, keepdim=True) - 1
    return (offset + sampler.draw_normal(0.12, angles.shape[2]) + slope * position) * sampler.draw_mask(0.75)


def _draw_gain(
    frequency: Tensor, scanner: Mapping[str, Tensor], severity: Tensor, is_in_vivo: Tensor, sampler: Sampler
) -> Tensor:
    """Draw the ratio of the true frequency response to the operator's."""
    has_flaws, frequency = severity > 0, frequency.clamp(min=1e-4)
    # Tissue has finer detail than a pixel's blob, and absorbs the highest frequencies.
    blob_scale = torch.where(is_in_vivo & sampler.draw_mask(0.85), sampler.draw_uniform(0.2, 0.8), 1)
    gain = compute_pixel_spectrum(blob_scale * frequency) / compute_pixel_spectrum(frequency)
    gain = gain * (-severity * sampler.draw_mask(0.35) * sampler.draw_uniform(0, 1.5) * frequency).exp()
    # A calibrated low edge is inexact, a transducer's gain rises towards its centre, and a high-pass may be unknown.
    nominal_edge = scanner["low_edge"]
    true_edge = nominal_edge * (severity * sampler.draw_normal(0.4)).exp()
    gain = gain * (frequency**4 + nominal_edge**4) / (frequency**4 + true_edge**4)
    tilt = has_flaws * sampler.draw_mask(0.6) * (nominal_edge > 0) * sampler.draw_uniform(-0.1, 0.7)
    gain = gain * (frequency.clamp(max=0.6) / 0.2) ** tilt
    unknown_edge = has_flaws * sampler.draw_mask(0.25) * sampler.draw_log_uniform(0.01, 0.2)
    return gain / (1 + (unknown_edge / frequency) ** 2)


def _delay_arcs(arcs: Tensor, delays: Tensor) -> Tensor:
    """Move arc sums outwards by `delays` pixels, with linear interpolation. Sums that leave the range are lost."""
    count = arcs.shape[-1]
    position = (torch.arange(count, device=arcs.device) - RADII_PER_PIXEL * delays).expand_as(arcs)
    index = position.floor().clamp(0, count - 2)
    lower, upper = (values.gather(-1, index.long()) for values in (arcs[..., :-1], arcs[..., 1:]))
    return torch.lerp(lower, upper, (position - index).clamp(0, 1))
