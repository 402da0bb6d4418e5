"""The coordinates and conventions that iThera scanners and PATATO share."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from typing import Any

import h5py
import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_pat.core import checks
from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError, warn
from napari_pat.core.grid import Grid
from napari_pat.core.missing_planes import compute_energy_divisors
from napari_pat.io import hdf5
from napari_pat.io.plane import plane_axes
from napari_pat.io.stored import Stored

BLANKED_SAMPLES = 100
TICKS_PER_SECOND = 1e7
DATE_RANGE = (6.2136e10, 6.6238e10)  # the years 1970 to 2100, in seconds since the year 1
_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
UNIT_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_DELAY_NAME = re.compile(r"delay(_s)?$", re.IGNORECASE)


@dataclass(frozen=True)
class MsotFrame:
    """Maps the file's in-plane axes (u, v) to x = turn * u, y = -turn * v, which puts the array on top.

    `axes` says which of the file's x, y, z are u and v. A 3-D array has all three, and is taken as it is.
    """

    positions: NDArray[np.float64]
    axes: tuple[int, ...]
    turn: int

    @classmethod
    def of(cls, geometry: ArrayLike) -> "MsotFrame":
        positions = checks.frozen_array(geometry, "detector positions")
        if positions.ndim != 2 or positions.shape[1] not in (2, 3) or not len(positions):
            raise PatError(f"The file's detector positions have the shape {positions.shape}, not (N, 3).")
        axes = plane_axes(positions)
        radius = np.linalg.norm(positions[:, axes], axis=1).mean()
        return cls(positions, axes, -1 if positions[:, axes[1]].mean() < -0.05 * radius else 1)

    def points(self, native: ArrayLike) -> NDArray[np.float64]:
        """(u, v) as (x, y)."""
        return np.asarray(native, np.float64) * ((self.turn, -self.turn) if len(self.axes) == 2 else 1) + 0.0

    def image(self, native: Stored, spacing: float, center: ArrayLike | None = None) -> tuple[Stored, Grid]:
        """Planes whose last axes rise with (v, u), or (z, y, x), as ours. `center` is the file's (x, y, z)."""
        middle = None if center is None else self.points(np.asarray(center)[list(self.axes)])
        grid = Grid(native.shape[-len(self.axes) :], spacing, middle)
        return (native if grid.ndim == 3 else native.flipped(-2 if self.turn > 0 else -1)), grid

    def acquisition(self, sampling_rate: Any, samples: Any, stored_grid: Grid | None, **values: Any) -> Acquisition:
        """The acquisition of this array. The grid of a stored image is its field of view, unless it is a zoom."""
        detectors = self.points(self.positions[:, self.axes])
        view, origin = _usual_view(detectors), "the usual one for such an array"
        if stored_grid and (view is None or _width(stored_grid) > 0.95 * _width(view)):
            view, origin = stored_grid, "that of the file's own images"
        rate = checks.number(sampling_rate, "sampling rate", 1e5, 1e11, "Hz")
        sources = dict.fromkeys(("detectors", "sampling_rate", "wavelengths"), "read from the file")
        if values.get("start_time"):
            sources["start_time"] = "read from the file"
        return Acquisition(
            detectors=detectors,
            sampling_rate=rate,
            samples=samples,
            wave_model="slice" if len(self.axes) == 2 else "3d",
            blank_time=BLANKED_SAMPLES / rate,
            field_of_view=view,
            sources=sources | {"field_of_view": origin} | values.pop("sources"),
            **values,
        )


def select_energy_divisors(file_name: str, *candidates: NDArray[np.float64]) -> NDArray[np.float64] | float:
    """Return the first recorded one of the (frame, wavelength) `candidates`, with NaN for failed pulses."""
    for factors in candidates:
        if (divisors := compute_energy_divisors(factors, file_name)) is not None:
            return divisors
    warn(f"{file_name} has no energy correction for any pulse, so its signals keep their recorded scale.")
    return 1.0


def find_start_time(group: h5py.Group, file_name: str, attributes: Mapping[str, Any]) -> float:
    """Return the acquisition delay in seconds that OPTARI's PATATO stores, as an attribute or a dataset of `group`."""
    entries = {name: hdf5.numbers(group, name) for name in map(str, group) if _DELAY_NAME.search(name)}
    entries |= {name: value for name, value in attributes.items() if _DELAY_NAME.search(name)}
    for name, value in entries.items():
        if value is not None and (delay := float(np.nan_to_num(np.ravel(value)[0]))):
            return checks.number(delay, f"{name} of {file_name}", -1e-3, 1e-3, "s")
    return 0.0


def convert_ticks_to_date(ticks: float, utc_offset: tzinfo | None = None) -> str:
    """Return the ISO 8601 text of a .NET timestamp, which counts 100 ns ticks of the local clock from the year 1."""
    return (datetime.min + timedelta(microseconds=int(ticks) // 10)).replace(tzinfo=utc_offset).isoformat()


def transmission(coefficients: ArrayLike, length: float, wavelengths: int) -> tuple[float, ...] | None:
    """The share of light that crosses `length` metres of couplant, if the file has a table for every wavelength."""
    absorption = np.ravel(coefficients).astype(np.float64) * length
    if len(absorption) != wavelengths or not absorption.any() or not (absorption >= 0).all():
        return None
    return tuple(np.exp(-absorption).tolist())


def _usual_view(detectors: NDArray[np.float64]) -> Grid | None:
    radii = np.linalg.norm(detectors, axis=1)
    if not 0.03 < radii.min() <= radii.max() < min(0.07, 1.05 * radii.min()):
        return None
    if detectors.shape[1] == 3:
        return Grid((100, 100, 100), 150e-6)
    # The mean of an arc's elements lies at 0.3 radii for the inVision's 270°, and 0.8 for a handheld's 125°.
    encloses = np.linalg.norm(detectors.mean(axis=0)) < 0.5 * radii.mean()
    return Grid((333, 333), 75e-6) if encloses else Grid((400, 400), 100e-6)


def _width(grid: Grid) -> float:
    return min(grid.shape) * grid.spacing
