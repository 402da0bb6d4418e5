"""Carry values from one grid to another."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_pat.core.grid import Grid


def resample_labels(plane: NDArray[Any], source: Grid, target: Grid) -> NDArray[Any]:
    """Return the class number under each pixel centre of `target`, and 0 outside `source`."""
    pairs = zip(source.axes(), target.axes(), strict=True)
    indices = [np.floor((new - old[0]) / source.spacing + 0.500001).clip(-1, len(old)) + 1 for old, new in pairs]
    return np.pad(plane, 1)[np.ix_(*(index.astype(np.intp) for index in indices[::-1]))]


def resample(values: NDArray[Any], source: Grid, target: Grid, order: int = 3) -> NDArray[Any]:
    """Interpolate (..., *source.shape) values onto `target`, continuing them by their edge values.

    Pixels that the two grids share are copied exactly.
    """
    if source == target:
        return values
    places = [(new - old[0]) / source.spacing for old, new in zip(source.axes(), target.axes(), strict=True)]
    for axis, place in enumerate(places):
        place = np.clip(place, 0, values.shape[-1 - axis] - 1)
        nearest = np.rint(place).astype(np.intp)
        if np.allclose(place, nearest, rtol=0, atol=1e-4):
            values = values.take(nearest, -1 - axis)
        else:
            from scipy.interpolate import make_interp_spline  # slow to import, and seldom needed

            count = values.shape[-1 - axis]
            spline = make_interp_spline(np.arange(count), values, min(order, count - 1), axis=-1 - axis)
            values = spline(place).astype(values.dtype)
    return values
