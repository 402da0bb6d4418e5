"""Planes without a measurement, such as those of a laser pulse that did not fire. Their results are NaN."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from napari_pat.core.errors import warn
from napari_pat.core.stack import Indices, LazyStack, Stack

# Below this fraction of its wavelength's median, a pulse's corrected signals are amplified noise.
MIN_RELATIVE_ENERGY = 0.01


def find_failed_pulses(energy: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return a (frame, wavelength) mask of the pulses whose `energy` is zero, negative or negligible.

    NaN is an unrecorded energy, not a failure. If no energy is positive, none was recorded, and no pulse failed.
    """
    is_positive = energy > 0
    if not is_positive.any():
        return np.zeros(energy.shape, bool)
    is_failed = energy <= 0
    if np.nanmin(energy) < MIN_RELATIVE_ENERGY * np.nanmax(energy):
        is_failed |= energy < MIN_RELATIVE_ENERGY * pd.DataFrame(energy).where(is_positive).median().to_numpy()
    return is_failed


def compute_energy_divisors(factors: ArrayLike, file_name: str) -> NDArray[np.float64] | None:
    """Return the (frame, wavelength) correction `factors`, with NaN for each pulse that has no valid one.

    Return None if no pulse has one: the signals then all keep their scale.
    """
    divisors = np.where(np.isfinite(factors), factors, 0.0)
    if not (divisors > 0).any():
        return None
    if (is_failed := find_failed_pulses(divisors)).any():
        frame, wavelength = np.argwhere(is_failed)[0]
        warn(
            f"{file_name} has no valid energy for {is_failed.sum()} of {is_failed.size} pulses, so their planes are "
            f"missing (NaN). The first is frame {frame}, wavelength index {wavelength}."
        )
    return np.where(is_failed, np.nan, divisors)


def mask_planes(stack: Stack, is_missing: NDArray[np.bool_]) -> Stack:
    """Return `stack` with NaN in the planes of the (frame, wavelength) mask `is_missing`. The input is unchanged."""
    if not is_missing.any():
        return stack
    if not isinstance(stack, LazyStack):
        if np.isnan(stack[is_missing]).all():
            return stack
        masked = stack.copy()
        masked[is_missing] = np.nan
        return masked

    def read_block(frames: Indices, wavelengths: Indices) -> NDArray[np.float32]:
        block = stack[frames, wavelengths]
        block[is_missing[np.ix_(frames, wavelengths)]] = np.nan
        return block

    return LazyStack(read_block, stack.shape)


def is_missing_plane(plane: NDArray[np.float32]) -> bool:
    """Return whether no row of `plane` varies: each trace, or each image row, is constant or NaN."""
    rows = plane.reshape(-1, plane.shape[-1])
    # The middle row decides for nearly every measured plane, without a pass over the rest.
    return not any(
        (np.fmax.reduce(part, axis=-1) > np.fmin.reduce(part, axis=-1)).any() for part in (rows[len(rows) // 2], rows)
    )
