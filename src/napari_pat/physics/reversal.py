"""Time reversal: each detector sends its trace back, last sample first, and the waves meet where they began.

The detectors add to the field rather than clamp it, so they may lie between cells and far apart. On a circle or a
sphere, weighting each trace by its travel time makes that an exact inverse (Finch, Patch and Rakesh 2004; Finch,
Haltmeier and Rakesh 2007). An open array is scaled as if it were closed, as back-projection is.

In a uniform medium, the wave that a detector sends depends only on the distance, so the arc table gives the same image
without a simulation.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.field_of_view import default_grid
from napari_pat.core.geometry import flat_normal, in_space, pitch
from napari_pat.core.progress import Steps, within
from napari_pat.physics.arc_filter import arc_filter
from napari_pat.physics.arc_table import arc_table
from napari_pat.physics.kspace_domain import Clock, Domain, steps_until
from napari_pat.physics.kspace_probes import probes
from napari_pat.physics.kspace_traces import build_dispersion_matrix, delay_traces, replaying
from napari_pat.physics.kspace_waves import Waves
from napari_pat.physics.setup import Setup

_TAPER = 32  # samples
# How far the replay runs past the last arrival from the grid. A 2-D pulse's tail holds the image's broad features.
_TAIL = {"2d": 1.5, "slice": 1.05, "3d": 1.0}
_SIMULATED_STEP, _EXACT_STEP = 0.5, 0.8  # pixels


def reverse_time(signals: Tensor, setup: Setup, compensation: float) -> Steps[Tensor]:
    """The pressure at time zero, from (batch, detector, time) signals. In a medium, the preview is the wave."""
    traces = setup.filters.apply(signals, setup.acquisition, setup.grid.spacing)
    if (delays := setup.acquisition.delays) is not None:
        traces = delay_traces(traces, -delays * setup.acquisition.sampling_rate)
    return _over_arcs(traces, setup) if setup.medium is None else _simulated(traces, setup, compensation)


def _over_arcs(traces: Tensor, setup: Setup) -> Steps[Tensor]:
    acquisition, grid = setup.acquisition, setup.grid
    # What is sent spreads all round, whichever way the element faces.
    points = Acquisition(
        detectors=acquisition.detectors,
        sampling_rate=acquisition.sound_speed / (_EXACT_STEP * grid.spacing),
        samples=1,
        sound_speed=acquisition.sound_speed,
        wave_model="2d" if grid.ndim == 2 else "3d",
    )
    table = arc_table(points, grid, setup.device)

    def maps() -> list[Tensor]:
        dt = 1 / points.sampling_rate
        clock = Clock(dt, steps_until(_duration(setup), dt), grid.spacing, acquisition.sound_speed)
        replay, weights = _replay(setup, clock), _weights(setup, _EXACT_STEP, clock.steps) * _EXACT_STEP
        waves = arc_filter(points.replace(samples=clock.steps), grid.spacing, table.radii, slice(None), blob=False)
        return [torch.as_tensor(values, dtype=traces.dtype).to(setup.device) for values in (replay, weights, waves.T)]

    replay, weights, waves = table.derived((_over_arcs, acquisition, setup.left_out), maps)
    return table.adjoint_steps(traces @ replay * weights @ waves)


def _simulated(traces: Tensor, setup: Setup, compensation: float) -> Steps[Tensor]:
    assert setup.medium is not None
    domain = Domain(setup.acquisition, setup.grid, setup.medium, _SIMULATED_STEP, replay=_duration(setup))
    if domain.absorption is not None:
        domain.absorption.compensate(compensation)
    waves = Waves(domain, probes(domain), setup.device, traces.dtype)
    replay = waves.tensor(_replay(setup, domain.clock))
    dispersion = waves.tensor(build_dispersion_matrix(domain.clock))
    speed, density = (domain.at_detectors(values)[:, None] for values in (domain.speed, domain.density))
    weights = waves.tensor(_weights(setup, speed, domain.steps) / (density * speed))
    # The transposed steps carry the pressure divided by the stiffness.
    stiffness = waves.tensor(np.broadcast_to(domain.density * domain.speed**2, domain.shape)[domain.inner])

    def pressure(field: Tensor) -> Tensor:
        return field[:, *domain.inner] * stiffness

    groups, images = traces.split(waves.batch), []
    for i, group in enumerate(groups):
        job = waves.backward(group @ replay * weights @ dispersion, pressure if i == 0 else None)
        images.append(pressure((yield from within(job, i / len(groups), (i + 1) / len(groups)))))
    return torch.cat(images)


def _duration(setup: Setup) -> float:
    return float(setup.acquisition.times()[setup.window.stop - 1] * _TAIL[setup.acquisition.wave_model])


def _replay(setup: Setup, clock: Clock) -> NDArray[np.float64]:
    """From the samples that the grid can explain to what is sent, as (sample, step)."""
    acquisition, window = setup.acquisition, setup.window
    last = acquisition.samples if acquisition.wave_model == "2d" else window.stop
    samples = np.arange(acquisition.samples)
    outside = np.maximum(window.start - samples, samples - last).clip(0, _TAPER)
    return replaying(acquisition, clock) * np.cos(np.pi / 2 * outside / _TAPER)[:, None] ** 2


def _weights(setup: Setup, speed: float | NDArray[np.float64], steps: int) -> NDArray[np.float64]:
    """Twice the surface that each detector stands for, as (detector, step). `speed` is in pixels a step."""
    ndim, spacing = setup.grid.ndim, setup.grid.spacing
    positions = in_space(setup.acquisition.detectors)[:, :ndim]
    areas = np.zeros((len(positions), 1))
    areas[setup.used, 0] = (pitch(positions[setup.used]) / spacing) ** (ndim - 1)
    if len(positions) > ndim and flat_normal(positions) is not None:
        return 4 * areas  # a flat array hears half of each wave
    center = default_grid(setup.acquisition.replace(field_of_view=None)).center
    radius = np.linalg.norm(positions - center, axis=1).mean() / spacing
    around = 2 * np.pi if ndim == 2 else 4 * np.pi * radius
    return 2 * areas / areas.sum() * around * speed * np.arange(steps)
