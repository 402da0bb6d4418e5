"""Power-law absorption and its dispersion, as two spatial filters in the equation of state (Treeby and Cox 2010).

Their fractional Laplacians are first-order approximations. Here the filters follow from the causal dispersion relation

    k = ω (1 + n g(ω)),    g(ω) = i ω^(y-1) + tan(πy/2) (ω^(y-1) − a^(y-1)),

solved for the complex frequency of each real wavenumber. Lengths are in cells and the sound speed is 1, so n is the
loss in nepers a cell at one radian a cell, and `a` is the frequency at which the stated sound speed holds.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from napari_pat.core.errors import PatError

Field = NDArray[np.float64]

# From this power upwards the sound speed holds at zero frequency, as in k-Wave. Below it that limit is far from the
# speed at any measurable frequency, and diverges at a power of 1, so the sound speed holds at 1 MHz.
_MIN_ZERO_FREQUENCY_POWER = 1.5
_MEGAHERTZ = 2e6 * math.pi
_WAVENUMBERS = np.geomspace(1e-4, math.pi, 1024)
_CORE_BAND = (_WAVENUMBERS > 0.1) & (_WAVENUMBERS < 1.5)
# Of |n g|. Above it a wave loses about 14 dB a wavelength, and only the loss goes on growing with n.
_MAX_PERTURBATION = 0.25
_MAX_HALF_STEP_SINE = 0.75
_FILTER_TOLERANCE = 0.03


@dataclass(frozen=True)
class AbsorptionTerm:
    """One term of p = c² (ρ − weight (L[ρ₀ ∇·u] / C + D[ρ])), where C is the local Courant number.

    `weight` lies on the cells. `loss_filter` (L) and `dispersion_filter` (D) are in the layout of a real FFT.
    """

    weight: Field
    loss_filter: Field
    dispersion_filter: Field


@dataclass(frozen=True)
class _Material:
    """The filters, tabulated on `_WAVENUMBERS`, that are exact for one attenuation and sound speed."""

    speed: float
    frequency: Field
    loss: Field
    dispersion: Field
    solved_fraction: Field


class Absorption:
    """The absorption terms of a medium: exact in its median material and in its most attenuating one."""

    def __init__(self, attenuation: Field, power: float, speed: Field, k: Field, spacing: float):
        self._k, self._spacing = k, spacing
        nepers = attenuation * 100 * spacing * math.log(10) / 20 * (speed / spacing / _MEGAHERTZ) ** power
        self._nepers, self._max_speed = nepers, float(speed.max())
        cell_nepers, cell_speeds = (np.broadcast_to(values, nepers.shape)[nepers > 0] for values in (nepers, speed))
        indices = np.argpartition(cell_nepers, len(cell_nepers) // 2)[len(cell_nepers) // 2], cell_nepers.argmax()
        median, strongest = (_solve_material(cell_nepers[i], power, cell_speeds[i], spacing) for i in indices)
        if strongest.solved_fraction[_CORE_BAND].min() < 1:
            raise PatError(
                f"An attenuation of {attenuation.max():g} dB/(MHz^{power:g} cm) is too strong for the power-law model "
                "on this grid. Lower it, or choose a power between 1 and 2."
            )
        fraction = strongest.solved_fraction
        # Where the strongest material is past the limit, unbounded dispersion would make its stiffness negative.
        median, strongest = (
            replace(material, dispersion=material.dispersion * fraction, solved_fraction=fraction)
            for material in (median, strongest)
        )
        self._materials, self._weights = [median], [2 * nepers]
        low, high = cell_nepers[list(indices)]
        if high > low and np.abs(strongest.loss / median.loss - 1)[_CORE_BAND].max() > _FILTER_TOLERANCE:
            blend = np.maximum(nepers - low, 0) / (high - low)
            self._materials, self._weights = [median, strongest], [2 * nepers * (1 - blend), 2 * nepers * blend]

    def get_stability_bounds(self) -> tuple[float, float]:
        """Return the largest factor by which dispersion multiplies c², and the largest decay rate in m/s."""
        nepers = self._nepers.max()
        dispersion = min(min(material.dispersion.min() for material in self._materials), 0)
        wavenumbers = np.append(_WAVENUMBERS[:-1], self._k.max())
        loss = max((np.abs(material.loss) * wavenumbers**2).max() for material in self._materials)
        return 1 - 2 * nepers * dispersion, nepers * self._max_speed * loss / math.sqrt(1 - _MAX_HALF_STEP_SINE**2)

    def compensate(self, decibels: float) -> None:
        """Amplify instead, by at most about `decibels` on the way through half the cells, to spare the noise."""
        sides = (*self._k.shape[:-1], 2 * self._k.shape[-1])
        depth = max(self._nepers.mean(axis).max() * side for axis, side in enumerate(sides)) / 2
        limit = decibels * math.log(10) / 20 / depth / _WAVENUMBERS**2
        self._materials = [replace(material, loss=-np.minimum(material.loss, limit)) for material in self._materials]

    def iterate_terms(self, dt: float) -> Iterator[AbsorptionTerm]:
        """Yield the terms for time steps of `dt` seconds, corrected for the half step by which ∇·u lags behind ρ."""
        for material, weight in zip(self._materials, self._weights, strict=True):
            sine = np.minimum(material.frequency * material.speed * dt / self._spacing / 2, _MAX_HALF_STEP_SINE)
            loss = material.loss / np.sqrt(1 - sine**2)
            dispersion = material.dispersion + material.solved_fraction * material.frequency * sine * loss
            loss_filter, dispersion_filter = (np.interp(self._k, _WAVENUMBERS, table) for table in (loss, dispersion))
            loss_filter.flat[0] = 0
            dispersion_filter.flat[0] = dispersion_filter.flat[1]
            yield AbsorptionTerm(weight, loss_filter, dispersion_filter)


def _solve_material(nepers: float, power: float, speed: float, spacing: float) -> _Material:
    """Solve the dispersion relation by fixed-point iteration, and match ω² = k² (1 − 2n D − 2n i ω L) to it."""
    k, excess = _WAVENUMBERS, power - 1 or 1e-9
    tangent, anchor = -1 / math.tan(math.pi * excess / 2), _MEGAHERTZ * spacing / speed

    def compute_perturbation(frequency: NDArray) -> NDArray[np.complex128]:
        if power >= _MIN_ZERO_FREQUENCY_POWER:
            return (1j + tangent) * frequency**excess
        return 1j * frequency**excess + tangent * anchor**excess * np.expm1(excess * np.log(frequency / anchor))

    # The lower limit avoids cancellation below; the filters do not depend on so small an attenuation.
    nepers = max(nepers, 1e-9)
    solved = np.minimum(nepers, _MAX_PERTURBATION / max(excess, 1) / np.abs(compute_perturbation(k)))
    frequency = k.astype(complex)
    for _ in range(24):
        frequency = k / (1 + solved * compute_perturbation(frequency))
    loss, dispersion = -frequency.imag / (solved * k**2), (1 - np.abs(frequency / k) ** 2) / (2 * solved)
    return _Material(float(speed), frequency.real, loss, dispersion, solved / nepers)
