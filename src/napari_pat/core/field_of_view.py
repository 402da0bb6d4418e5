"""Where to look when the user names no grid."""

import math

import numpy as np

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError
from napari_pat.core.geometry import fit_center, flat_normal, in_space
from napari_pat.core.grid import Grid

_MAX_SIDE = {2: 400, 3: 96}


def default_grid(acquisition: Acquisition) -> Grid:
    """The scanner's own field of view, or else the inside of a curved array or the space before a flat one."""
    if acquisition.field_of_view is not None:
        return acquisition.field_of_view
    ndim = 3 if acquisition.wave_model == "3d" else 2
    center, width = _region(acquisition, ndim)
    top = min(acquisition.band[1] * 1.5 if acquisition.band else math.inf, acquisition.sampling_rate / 4)
    side = int(np.clip(round(width * 2 * top / 1500), 32, _MAX_SIDE[ndim]))
    return Grid((side,) * ndim, width / side, center)


def get_search_region(acquisition: Acquisition) -> Grid:
    """Return the grid in which calibration looks for the object: the default one, deepened before a flat array."""
    grid = default_grid(acquisition)
    points = in_space(acquisition.detectors)[:, : grid.ndim]
    if acquisition.field_of_view is not None or flat_normal(points) is None:
        return grid
    inwards, width = grid.center - points.mean(axis=0), grid.spacing * max(grid.shape)
    shift = inwards / (width / 2) * np.clip(1500 * acquisition.times()[-1] - width, 0, 2 * width)
    sides = np.ceil((width + np.abs(shift)) / grid.spacing - 1e-6)
    return Grid(sides[::-1].tolist(), grid.spacing, grid.center + shift / 2)


def _region(acquisition: Acquisition, ndim: int) -> tuple[np.ndarray, float]:
    """The centre and the width of the square or cube that the array looks at."""
    points = in_space(acquisition.detectors)[:, :ndim]
    # A nominal speed, so that the grid stays put while the user focuses.
    reach = 1500 * acquisition.times()[-1]
    if reach <= 0:
        raise PatError("The record ends before the laser fires. Check the start time.")
    mean = points.mean(axis=0)
    facing = None if acquisition.directions is None else in_space(acquisition.directions)[:, :ndim]
    if (normal := flat_normal(points)) is not None:
        if facing is not None and facing.mean(axis=0) @ normal < 0:
            normal = -normal
        width = float(np.ptp(points, axis=0).max()) or reach
        return mean + normal * width / 2, width
    center = fit_center(points)
    radius = float(np.linalg.norm(points - center, axis=1).mean())
    outwards = facing is not None and np.sum(facing * (points - center)) > 0
    return np.round(center, 9) + 0.0, 2 * (radius + reach) if outwards else 1.6 * radius
