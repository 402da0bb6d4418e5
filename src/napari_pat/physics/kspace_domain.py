"""Where and how finely a wave is stepped: the image's pixels, continued out to the detectors and a border.

Lengths here are in pixels and times in steps, so a sound speed is a Courant number. Axes are in array order.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from napari_pat.core import checks
from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError
from napari_pat.core.geometry import in_space
from napari_pat.core.grid import Grid
from napari_pat.core.medium import Medium, Property
from napari_pat.core.memory import require_memory
from napari_pat.physics.kspace_absorption import Absorption

Field = NDArray[np.float64]

COURANT = 0.4
BORDER_STRENGTH = 3.0  # nepers a pixel, at the border's far edge
TAPER = 12  # steps past the record's end, over which the traces are faded out
DELAY_MARGIN = 16  # samples beyond the longest element delay, over which the traces are faded out
MAX_STEPS = 2**17
MAX_CELLS = 2**28
_MARGIN, _THINNEST_BORDER = 2, 12
_GENTLE_CONTRAST = 1.5
_STABILITY_LIMIT = 0.95


@dataclass(frozen=True)
class Clock:
    """`steps` time steps of `dt` seconds, on cells of `spacing` metres, with the sound speed at the detectors."""

    dt: float
    steps: int
    spacing: float
    sound_speed: float


def steps_until(end: float, dt: float) -> int:
    """The steps from time zero to `end`, and those that fade the traces out."""
    return max(math.ceil(end / dt - 1e-6), 0) + 1 + TAPER


def is_filtered(acquisition: Acquisition) -> bool:
    """Return whether the detectors' response differs from one."""
    return acquisition.band is not None or acquisition.impulse_response is not None or bool(acquisition.phase)


def count_lookahead_samples(acquisition: Acquisition) -> int:
    """Return the number of samples after the record's end that the detectors' response mixes into it."""
    if not is_filtered(acquisition):
        return 0
    low, high = acquisition.band or (0, math.inf)
    ringing = min(2 * acquisition.sampling_rate / (high - low), acquisition.samples)
    # A phase shift is partly a Hilbert transform, whose kernel falls only as 1 / t.
    return int(max(32, ringing, abs(math.sin(acquisition.phase or 0)) * acquisition.samples / 2))


class Domain:
    """The cells, the medium on them, and a stable time step.

    Time reversal gives `replay`, the seconds that it covers; a simulation covers the record.

    Attributes:
        inner: Where the image lies among the cells.
        detectors: Their positions in cells, as (detector, axis).
        speed, density: On the cells, or single values. The density is relative to `density_unit`.
    """

    def __init__(
        self,
        acquisition: Acquisition,
        grid: Grid,
        medium: Medium,
        courant: float | None = None,
        *,
        replay: float | None = None,
    ):
        medium.check_fits(grid)
        courant = COURANT if courant is None else checks.number(courant, "Courant number", 0.01, 0.7)
        self.spacing, self.ndim = grid.spacing, grid.ndim
        self.detectors = _in_pixels(acquisition, grid)
        self._lay_out(grid)
        speed = self.continued(acquisition.sound_speed if medium.sound_speed is None else medium.sound_speed)
        self.density_unit = float(np.mean(medium.density))
        self.density = self.continued(medium.density) / self.density_unit
        attenuation = self.continued(medium.attenuation)
        self.absorption = (
            Absorption(attenuation, medium.power, speed, self.wavenumbers(), grid.spacing)
            if attenuation.any()
            else None
        )
        self.dt = min(courant / speed.max(), self._stable_step(speed)) * grid.spacing
        self.speed = speed * (self.dt / grid.spacing)
        lookahead = count_lookahead_samples(acquisition) / acquisition.sampling_rate
        if acquisition.delays is not None:
            lookahead += max(-acquisition.delays.min(), 0) + DELAY_MARGIN / acquisition.sampling_rate
        self.steps = steps_until(replay or acquisition.times()[-1] + lookahead, self.dt)
        # Correcting the step's dispersion is a convolution with Bessel functions, which reach this far ahead.
        self.steps += round(self.steps ** (1 / 3))
        if self.steps > MAX_STEPS:
            raise PatError(
                f"This record takes {self.steps:,} time steps on this grid, past the limit of {MAX_STEPS:,}. "
                "Use larger pixels or a shorter record, and check the medium's values."
            )

    @property
    def clock(self) -> Clock:
        speed = float(np.median(self.at_detectors(self.speed))) * self.spacing / self.dt
        return Clock(self.dt, self.steps, self.spacing, speed)

    def continued(self, values: Property) -> Field:
        """A map continued over all cells by its edge values. An even one stays a single value."""
        if not np.ptp(values):
            return np.full((1,) * self.ndim, np.ravel(values)[0])
        return np.pad(values, self.padding, mode="edge")

    def at_detectors(self, values: Field) -> Field:
        return np.broadcast_to(values, self.shape)[tuple(np.rint(self.detectors).astype(int).T)]

    def along(self, axis: int, values: NDArray) -> NDArray:
        """A line of values, shaped to broadcast along one axis."""
        return values.reshape([-1 if i == axis else 1 for i in range(self.ndim)])

    def wavevector(self) -> list[Field]:
        """Each axis's wavenumbers, in radians a cell, in the layout of a real FFT."""
        lines = [*map(fft.fftfreq, self.shape[:-1]), fft.rfftfreq(self.shape[-1])]
        return [self.along(axis, 2 * np.pi * line) for axis, line in enumerate(lines)]

    def wavenumbers(self) -> Field:
        return np.sqrt(sum(k**2 for k in self.wavevector()))

    def staggered_density(self, axis: int) -> Field:
        """The density half a cell further along an axis, where that component of the velocity lives."""
        following = np.minimum(np.arange(self.density.shape[axis]) + 1, self.density.shape[axis] - 1)
        return (self.density + self.density.take(following, axis)) / 2

    def damping(self, axis: int, offset: float = 0.0) -> Field:
        """What the absorbing border leaves of a wave after half a step."""
        cells, border = np.arange(self.shape[axis]) + offset, self.borders[axis]
        depth = np.maximum(np.maximum(border - cells, cells - (self.shape[axis] - 1 - border)), 0) / border
        return self.along(axis, np.exp(-BORDER_STRENGTH * self.border_speed * depth**4 / 2))

    @property
    def border_speed(self) -> float:
        """The highest sound speed in the absorbing border."""
        return max(float(self.speed.take([0, -1], axis).max()) for axis in range(self.ndim))

    def _lay_out(self, grid: Grid) -> None:
        last = np.array(grid.shape) - 1
        low = np.floor(np.minimum(self.detectors.min(axis=0), 0) + 1e-6).astype(int) - _MARGIN
        high = np.ceil(np.maximum(self.detectors.max(axis=0), last) - 1e-6).astype(int) + _MARGIN
        farthest = np.maximum(self.detectors, last - self.detectors)
        spans = (high - low + 1).tolist()
        self.shape = tuple(_side(span, farthest, axis) for axis, span in enumerate(spans))
        self.borders = tuple((side - span) // 2 for side, span in zip(self.shape, spans, strict=True))
        self.size = math.prod(self.shape)
        job = f"A wave simulation that reaches every detector ({' × '.join(map(str, self.shape))} cells)"
        remedy = "Use larger pixels or bring the detectors closer. A uniform medium needs no such simulation."
        if self.size > MAX_CELLS:
            raise PatError(f"{job} is past the limit of {MAX_CELLS:,} cells. {remedy}")
        require_memory(self.size * (60 + 40 * self.ndim), job, remedy)
        first = self.borders - low
        self.inner = tuple(slice(a, a + n) for a, n in zip(first.tolist(), grid.shape, strict=True))
        self.padding = [(s.start, side - s.stop) for s, side in zip(self.inner, self.shape, strict=True)]
        self.detectors = self.detectors + first

    def _stable_step(self, speed: Field) -> float:
        """The longest stable step, in seconds a metre of cell.

        Leapfrog steps hold while (ω dt / 2)² of the fastest mode, plus the absorption's share, stays below 1.
        """
        stiffening, loss = (1.0, 0.0) if self.absorption is None else self.absorption.get_stability_bounds()
        curvature = stiffening * (self._fastest_mode(speed) / 2) ** 2
        return 2 * _STABILITY_LIMIT / (loss + math.sqrt(loss**2 + 4 * curvature * _STABILITY_LIMIT))

    def _fastest_mode(self, speed: Field) -> float:
        """The highest angular frequency on these cells, times the cell size."""
        stiffness = self.density * speed**2
        if self.density.max() < _GENTLE_CONTRAST * self.density.min():
            return float(np.sqrt(stiffness.max() / self.density.min() * self.ndim) * np.pi)
        # That bound is 30 times too high beside air, so power iteration finds the mode itself.
        root, mode = np.sqrt(stiffness), np.random.default_rng(0).normal(size=self.shape)
        slopes = [1j * k * np.exp(0.5j * k) for k in self.wavevector()]
        densities = [self.staggered_density(axis) for axis in range(self.ndim)]
        for _ in range(30):
            spectrum = fft.rfftn(root * mode / np.linalg.norm(mode))
            flows = (fft.irfftn(d * spectrum, self.shape) / rho for d, rho in zip(slopes, densities, strict=True))
            total = sum(d.conj() * fft.rfftn(flow) for d, flow in zip(slopes, flows, strict=True))
            mode = root * fft.irfftn(total, self.shape)
        return 1.05 * math.sqrt(np.linalg.norm(mode))


def _in_pixels(acquisition: Acquisition, grid: Grid) -> Field:
    positions = in_space(acquisition.detectors)
    height = np.abs(positions[:, 2])
    if grid.ndim == 2 and height.max() > grid.spacing / 2:
        raise PatError(
            f"Detector {height.argmax()} lies {height.max() * 1e3:.3g} mm outside the image's plane, where a 2-D wave "
            "simulation cannot reach it. Give (x, y) positions, or use a 3-D grid and the wave model '3d'."
        )
    return ((positions[:, : grid.ndim] - grid.bounds()[0]) / grid.spacing)[:, ::-1]


def _side(span: int, farthest: Field, axis: int) -> int:
    """A fast FFT length that holds `span` cells and a border on both sides.

    The cells wrap around, and a wave that grazes the border is absorbed least. So the border grows until less
    than 0.3 % of any pixel's wave comes round to a detector.
    """
    aside = np.linalg.norm(np.delete(farthest, axis, 1), axis=1)
    border = _THINNEST_BORDER
    while True:
        gap = span + 2 * border - farthest[:, axis]
        if 0.4 * BORDER_STRENGTH * border * np.min(gap / np.hypot(gap, aside)) > 5.8:
            return 2 * fft.next_fast_len(-(-span // 2) + border, real=True)
        border += 1 + border // 16
