"""Random scanners, so that one network learns to serve them all."""

from typing import Any

import numpy as np
from numpy.random import Generator

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.geometry import distance_range
from napari_pat.core.grid import Grid
from napari_pat.physics.response import frequency_limit

_SOUND_SPEED = 1500.0


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_acquisition(grid: Grid, rng: Generator, density: float | None = None) -> Acquisition:
    """Draw a ring, an arc or a line about `grid`, with its own waves, sampling and frequency response.

    `density` is the detector count over the grid's side in pixels, by default random. Everything scales with the
    grid, so a small grid with few detectors represents a large one with many.
    """
    side = max(grid.shape)
    width = side * grid.spacing
    density = density or (log_uniform(rng, 0.14, 0.5) if rng.random() < 0.7 else log_uniform(rng, 0.08, 1.3))
    count = round(side * density)
    offsets = (np.arange(count) + 0.5) / count - 0.5
    if rng.random() < 0.12:
        offsets += rng.normal(0, 0.3 / count, count)
    kind = rng.choice(["ring", "arc", "line"], p=[0.52, 0.36, 0.12])
    if kind == "line":
        points = width * (rng.uniform(0.9, 1.6) * offsets - 1j * rng.uniform(0.51, 0.8))
        normals = np.full(count, 1j)
    else:
        coverage = 360 if kind == "ring" else rng.uniform(110, 300)
        normals = -np.exp(1j * np.radians(coverage) * offsets)
        points = -normals * width * (log_uniform(rng, 0.6, 1) if rng.random() < 0.5 else log_uniform(rng, 1, 3.5))
    rotation = 1j ** rng.integers(4) if kind == "line" else np.exp(2j * np.pi * rng.random())
    detectors, directions = (np.column_stack([z.real, z.imag]) for z in (points * rotation, normals * rotation))
    detectors += grid.center

    limit = frequency_limit(grid.spacing, _SOUND_SPEED)
    sampling_rate = 2 * limit * rng.uniform(1.2, 2)
    nearest, farthest = distance_range(detectors, grid)
    margin = 20 * grid.spacing
    start = max(nearest.min() - margin, 0)
    # Line sources occur in simulations, which seldom have a frequency response.
    is_2d = rng.random() < 0.45
    return Acquisition(
        detectors=detectors,
        sampling_rate=sampling_rate,
        samples=round((farthest.max() + margin - start) / _SOUND_SPEED * sampling_rate),
        start_time=start / _SOUND_SPEED,
        sound_speed=_SOUND_SPEED,
        wave_model="2d" if is_2d else "slice",
        directions=directions if rng.random() < 0.12 else None,
        **(_draw_response(limit, sampling_rate, rng) if rng.random() < (0.25 if is_2d else 0.65) else {}),
    )


def _draw_response(limit: float, sampling_rate: float, rng: Generator) -> dict[str, Any]:
    """Draw a pass band or a Gaussian impulse response, for pixels that carry frequencies up to `limit`."""
    if rng.random() < 0.8:
        low = limit * log_uniform(rng, 0.008, 0.2) * (rng.random() < 0.85)
        return {"band": (low, limit * log_uniform(rng, 0.35, 3))}
    relative = np.fft.rfftfreq(256, 1 / sampling_rate) / (limit * log_uniform(rng, 0.2, 0.8))
    spectrum = np.exp(-np.log(2) * ((relative - 1) / rng.uniform(0.3, 0.7)) ** 2)
    return {"impulse_response": np.fft.fftshift(np.fft.irfft(spectrum))}
