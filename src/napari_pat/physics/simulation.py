"""Signals from an image. Importing this needs no torch."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from napari_pat import __version__
from napari_pat.core import checks
from napari_pat.core.acquisition import ASSUMED, MAX_DETECTORS, Acquisition
from napari_pat.core.errors import PatError, warn
from napari_pat.core.geometry import distance_range, in_space
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.medium import Medium
from napari_pat.core.memory import require_memory
from napari_pat.core.progress import Progress, Steps, blocking, within
from napari_pat.core.scan import Scan
from napari_pat.core.stack import blocks
from napari_pat.physics.response import frequency_limit
from napari_pat.physics.turns import in_turn

if TYPE_CHECKING:
    from torch import Tensor

    from napari_pat.physics.device import Device

Solver = Literal["auto", "arc", "kspace", "kwave"]
# Up to this many points across an element lie half a pixel apart. A wider one has a point for each pixel.
_MAX_DENSE_POINTS = {2: 32, 3: 6}


@in_turn
def simulate_steps(
    image: Image,
    acquisition: Acquisition,
    *,
    medium: Medium | None = None,
    sound_speed: float | None = None,
    snr: float | None = None,
    seed: int = 0,
    solver: Solver = "auto",
    courant: float | None = None,
    kwave_python: str | Path | None = None,
    device: "Device" = None,
) -> Steps[Scan]:
    """The scan that `acquisition` records of an initial pressure. It keeps the image as `layers["truth"]`.

    Args:
        medium: What the sound travels through; uniform and lossless if None.
        sound_speed: Wins over the medium's, which wins over the acquisition's.
        snr: Each frame's peak signal over the noise's deviation, in dB. None adds no noise.
        solver: `auto` is `arc` in a uniform medium and `kspace` in any other. `kwave` is k-wave-python.
        courant: The most pixels that sound crosses in a wave solver's step.
        kwave_python: The interpreter that has k-wave-python, if not NAPARI_PAT_KWAVE_PYTHON or this one.
    """
    from napari_pat.physics.device import choose_device, memory_errors, torch
    from napari_pat.physics.noise import add_noise

    medium = Medium() if medium is None else medium
    for value, kind in ((image, Image), (acquisition, Acquisition), (medium, Medium)):
        if not isinstance(value, kind):
            raise PatError(f"A simulation needs a pat.{kind.__name__} here, not {type(value).__name__}.")
    snr = None if snr is None else checks.number(snr, "signal-to-noise ratio", -60, 200, "dB")
    generator = torch.Generator().manual_seed(int(checks.number(seed, "seed", 0, 2**53)))
    if sound_speed is not None:
        medium = dataclasses.replace(medium, sound_speed=checks.sound_speed(sound_speed))
    medium.check_fits(image.grid)
    solver, device = _chosen(solver, medium), choose_device(device)
    acquisition = _as_recorded(acquisition, image, medium)
    _check_audible(acquisition, image.grid, medium)
    shape = (*image.shape[:2], len(acquisition.detectors), acquisition.samples)
    remedy = "Simulate fewer frames, detectors or samples at a time."
    points = _points_of(acquisition, image.grid)
    per_plane = len(points.detectors) * points.samples
    require_memory(4 * math.prod(shape) + 16 * shape[1] * per_plane, "This scan", remedy)

    signals, done = np.empty(shape, np.float32), 0
    with memory_errors(remedy):
        forward = _forward(solver, points, image.grid, medium, device, courant, kwave_python)
        for block in blocks(image.values, min(64, max(1, 2**24 // per_plane))):
            if not np.isfinite(block).all():
                raise PatError("The image holds NaN or infinite values. Replace them, for example with zeros.")
            planes = torch.tensor(np.ascontiguousarray(block), device=device).flatten(0, 1)
            heard = yield from within(forward(planes), done / shape[0], (done + len(block)) / shape[0], "Simulating")
            heard = heard.reshape(len(block), *shape[1:3], -1, shape[3]).mean(3)
            signals[done : done + len(block)] = (
                (heard if snr is None else add_noise(heard, snr, generator)).cpu().numpy()
            )
            done += len(block)
    provenance = {"solver": solver, "snr": snr, "seed": int(seed), "medium": medium.summary(), "version": __version__}
    return Scan(
        signals,
        acquisition,
        frames=image.frames,
        layers={"truth": image},
        provenance={"simulated": provenance | {"courant": courant}},
        name=f"{image.name} simulated",
    )


simulate = blocking(simulate_steps)


def _chosen(solver: Solver, medium: Medium) -> Solver:
    if solver not in get_args(Solver):
        raise PatError(f"There is no solver {solver!r}. Choose from: {', '.join(get_args(Solver))}.")
    if solver == "arc" and not medium.uniform:
        raise PatError("The solver 'arc' needs a uniform medium without attenuation. Choose 'auto' or 'kspace'.")
    return solver if solver != "auto" else "arc" if medium.uniform else "kspace"


def _forward(
    solver: Solver,
    acquisition: Acquisition,
    grid: Grid,
    medium: Medium,
    device: "Device",
    courant: float | None,
    kwave_python: str | Path | None,
) -> Callable[["Tensor"], Steps["Tensor"]]:
    from napari_pat.physics.arc import ArcOperator

    if solver == "kspace":
        from napari_pat.physics.kspace import KSpaceOperator

        return KSpaceOperator(acquisition, grid, medium, device, courant=courant).forward_steps
    if solver == "kwave":
        from napari_pat.physics.kwave import KWaveSolver

        return KWaveSolver(acquisition, grid, medium, courant=courant, python=kwave_python).forward_steps
    operator = ArcOperator(acquisition, grid, device)

    def at_once(x: "Tensor") -> Steps["Tensor"]:
        yield Progress(0)
        return operator(x)

    return at_once


def _as_recorded(acquisition: Acquisition, image: Image, medium: Medium) -> Acquisition:
    """The acquisition as the scan will state it."""
    wavelengths = image.wavelengths
    if wavelengths is None and len(acquisition.wavelengths or ()) == image.shape[1]:
        wavelengths = acquisition.wavelengths
    speed, source = medium.sound_speed, "used in the simulation"
    if speed is None:
        speed = acquisition.sound_speed
        if acquisition.source_of("sound_speed") == ASSUMED:
            warn(f"No sound speed was given, so {speed:g} m/s is simulated. Give `sound_speed` to choose another.")
    elif isinstance(speed, np.ndarray):
        grid = image.grid
        pixels = np.rint((in_space(acquisition.detectors)[:, : grid.ndim] - grid.bounds()[0]) / grid.spacing)
        nearest = np.clip(pixels[:, ::-1], 0, np.array(grid.shape) - 1).astype(int)
        speed, source = float(np.median(speed[tuple(nearest.T)])), "the simulated medium's, at the detectors"
    return acquisition.replace(
        sound_speed=speed,
        wavelengths=wavelengths,
        couplant_transmission=None,
        field_of_view=image.grid,
        sources={"sound_speed": source},
    )


def _check_audible(acquisition: Acquisition, grid: Grid, medium: Medium) -> None:
    """Refuse a job that can only give silence, and warn of one that is cut short in time or in frequency."""
    speeds = np.asarray(acquisition.sound_speed if medium.sound_speed is None else medium.sound_speed)
    limit = frequency_limit(grid.spacing, acquisition.sound_speed)
    if acquisition.band and acquisition.band[1] > limit and acquisition.band[1] < acquisition.sampling_rate / 2:
        low, high = acquisition.band
        problem = (
            f"Pixels of {grid.spacing * 1e6:.3g} µm carry up to {limit / 1e6:.3g} MHz, but the detectors' band is "
            f"{low / 1e6:.3g} to {high / 1e6:.3g} MHz. Use {grid.spacing * limit / high * 1e6:.3g} µm or less."
        )
        if low >= limit:
            raise PatError(problem)
        warn(problem)
    nearest, farthest = distance_range(acquisition.detectors, grid)
    first, last = acquisition.times()[[0, -1]]
    early, late = nearest / speeds.max(), farthest / speeds.min()
    deaf = np.flatnonzero((early > last) | (late < first))
    if deaf.size:
        problem = (
            f"{deaf.size} of {len(nearest)} detectors record nothing of the image. Its sound passes detector {deaf[0]} "
            f"from {early[deaf[0]] * 1e6:.3g} to {late[deaf[0]] * 1e6:.3g} µs, and the record runs from "
            f"{first * 1e6:.3g} to {last * 1e6:.3g} µs. Check the positions, the start time and the number of samples."
        )
        if deaf.size == len(nearest):
            raise PatError(problem)
        warn(problem)


def _points_of(acquisition: Acquisition, grid: Grid) -> Acquisition:
    """Each wide element as points across its face, whose signals are averaged. In a volume the face is square."""
    width = acquisition.element_width / grid.spacing - 1e-9
    count = max(min(math.ceil(2 * width), _MAX_DENSE_POINTS[grid.ndim]), math.ceil(width))
    if count <= 1 or acquisition.directions is None:
        return acquisition
    if (point_count := len(acquisition.detectors) * count ** (grid.ndim - 1)) > MAX_DETECTORS:
        raise PatError(
            f"Elements {width:.0f} pixels wide take {point_count:,} points to simulate, past the limit of "
            f"{MAX_DETECTORS:,}. Use larger pixels or fewer elements."
        )
    facing = in_space(acquisition.directions)
    level = np.cross(facing, [0, 0, 1])
    level[np.linalg.norm(level, axis=1) < 1e-6] = [1, 0, 0]
    level /= np.linalg.norm(level, axis=1, keepdims=True)
    steps = ((np.arange(count) + 0.5) / count - 0.5) * acquisition.element_width
    offsets = steps[:, None] * level[:, None]
    if grid.ndim == 3:
        upright = steps[:, None] * np.cross(facing, level)[:, None]
        offsets = (offsets[:, None] + upright[:, :, None]).reshape(len(facing), -1, 3)
    return acquisition.replace(
        detectors=(in_space(acquisition.detectors)[:, None] + offsets).reshape(-1, 3),
        directions=facing.repeat(offsets.shape[1], axis=0),
        delays=None if acquisition.delays is None else acquisition.delays.repeat(offsets.shape[1]),
        element_width=0.0,
    )
