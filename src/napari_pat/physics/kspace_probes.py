"""Read the wave at detectors that lie between cells, each with its directivity."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import i0

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.geometry import in_space
from napari_pat.core.grid import Grid
from napari_pat.core.memory import require_memory
from napari_pat.physics.kspace_domain import Domain, Field
from napari_pat.physics.response import directivity

_REACH, _KAISER = 4, 5.0


@dataclass(frozen=True)
class Probes:
    """Weighted sums over the flattened stack of the pressure and the velocity's components.

    A wave solver knows no single direction of arrival. So an element's gain is a + b cos θ + c Y₂(θ), from up to
    three channels: the pressure, the velocity along the element's axis, and the traceless part of that velocity's
    slope along it. Y₂ is cos 2θ in a plane, and the Legendre polynomial in a volume.

    Attributes:
        index: As (detector, tap).
        weights: As (detector, channel, tap).
    """

    index: NDArray[np.int64]
    weights: Field


def facing_of(acquisition: Acquisition, ndim: int) -> Field | None:
    """The elements' directions in array order."""
    return None if acquisition.directions is None else in_space(acquisition.directions)[:, :ndim][:, ::-1]


def fitted_gains(domain: Domain, grid: Grid, facing: Field) -> Field:
    """Each element's (a, b, c), fitted to its directivity over the image. It is cos θ if all lies ahead."""
    lines = (np.linspace(s.start, s.stop - 1, 16 if grid.ndim == 2 else 6) for s in domain.inner)
    rays = np.stack(np.meshgrid(*lines), axis=-1).reshape(-1, grid.ndim) - domain.detectors[:, None]
    cosines = np.einsum("dpa,da->dp", rays, facing) / np.maximum(np.linalg.norm(rays, axis=-1), 1e-9)
    powers = np.stack([np.ones_like(cosines), cosines, (grid.ndim * cosines**2 - 1) / (grid.ndim - 1)], axis=1)
    shortfall = powers @ (directivity(cosines) - cosines)[..., None]
    return np.linalg.solve(powers @ powers.mT + 1e-3 * np.eye(3), shortfall)[..., 0] + [0, 1, 0]


def probes(domain: Domain, facing: Field | None = None, gains: Field | None = None) -> Probes:
    """Points that hear the pressure or, given `facing`, elements with these `gains` (a, b, c)."""
    count, fields = len(domain.detectors), 1 if facing is None else 1 + domain.ndim
    require_memory(count * (2 * _REACH) ** domain.ndim * fields * 80, "Placing the detectors", "Use fewer of them.")
    index, pressure = _stencil(domain, domain.detectors)
    if facing is None or gains is None:
        return Probes(index, pressure[:, None])
    impedance = domain.at_detectors(domain.density * domain.speed)[:, None]
    indices, weights = [index], np.zeros((count, 3, fields, index.shape[1]))
    weights[:, 0, 0] = pressure
    for axis, unit in enumerate(np.eye(domain.ndim)):
        positions = domain.detectors - unit / 2
        index, velocity = _stencil(domain, positions)
        # This component's share of the traceless slope is its derivative along `direction`.
        direction = (domain.ndim * facing[:, axis, None] * facing - unit) / (domain.ndim - 1)
        upper, lower = (_stencil(domain, positions, step * direction)[1] for step in (0.01, -0.01))
        indices.append(index + (1 + axis) * domain.size)
        weights[:, 1, 1 + axis] = -impedance * facing[:, axis, None] * velocity
        weights[:, 2, 1 + axis] = -impedance * (upper - lower) / 0.02
    weights = weights.reshape(count, 3, -1) * gains[..., None]
    return Probes(np.hstack(indices), weights if gains[:, 2].any() else weights[:, :2])


def _stencil(domain: Domain, places: Field, nudge: Field | float = 0.0) -> tuple[NDArray[np.int64], Field]:
    """The cells around each place, and the Kaiser-windowed sinc that interpolates at `places + nudge`."""
    cells = np.floor(places).astype(np.int64)[..., None] + np.arange(1 - _REACH, _REACH + 1)
    offsets = cells - (places + nudge)[..., None]
    lines = np.sinc(offsets) * i0(_KAISER * np.sqrt(np.maximum(1 - (offsets / _REACH) ** 2, 0)))
    lines /= lines.sum(axis=-1, keepdims=True)
    index, weights = cells[:, 0], lines[:, 0]
    for axis in range(1, domain.ndim):
        index = (index[..., None] * domain.shape[axis] + cells[:, axis, None]).reshape(len(places), -1)
        weights = (weights[..., None] * lines[:, axis, None]).reshape(len(places), -1)
    # A detector on a cell leaves rounding noise in the other taps, whose products would be slow subnormal numbers.
    return index, np.where(np.abs(weights) < 1e-9, 0, weights)
