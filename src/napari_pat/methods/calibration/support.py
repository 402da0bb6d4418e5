"""The region that holds the object, from the first and the last arrival at each detector."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.fft import ifft, next_fast_len, rfft
from scipy.ndimage import uniform_filter1d

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.geometry import in_space, neighbours
from napari_pat.core.grid import Grid

_DETECTOR_COUNT = 64
_NOISE_FACTOR = 5  # over the 10 % quantile of a smoothed energy, which noise does not reach
_PEAK_FRACTION = 0.004  # of a detector's largest energy
_MIN_VOTE = 0.9
_COARSE_SIDE = {2: 40, 3: 16}


@dataclass(frozen=True)
class Arrivals:
    """When sound arrives at a subset of the detectors.

    Attributes:
        positions: (detector, 3) in metres.
        directions: (detector, 3) unit vectors, or None for omnidirectional elements.
        first, last: (detector,) times in seconds; infinite, with `first` > `last`, where nothing arrives.
    """

    positions: NDArray[np.float64]
    directions: NDArray[np.float64] | None
    first: NDArray[np.float64]
    last: NDArray[np.float64]


def find_arrivals(planes: list[NDArray[np.float32]], acquisition: Acquisition, top: float) -> Arrivals:
    """Return the earliest and latest arrivals in any of the (detector, time) `planes`, whose band ends at `top` Hz."""
    indices = np.unique(np.linspace(0, len(acquisition.detectors) - 1, _DETECTOR_COUNT).round().astype(int))
    nearby = neighbours(acquisition.detectors, 3)[1][indices]
    length = next_fast_len(acquisition.samples + 64, real=True)
    relative = np.fft.rfftfreq(length, 1 / acquisition.sampling_rate) / (0.5 * top)
    relative = relative[: max(np.searchsorted(relative, 2.5), 8)]
    gain = (relative * np.exp(-np.square(relative))).astype(np.float32)
    bin_count = next_fast_len(len(gain))
    times = acquisition.start_time + np.arange(bin_count) * length / bin_count / acquisition.sampling_rate
    # The filter rings where the record is cut.
    is_valid = (times > max(acquisition.blank_time, times[0]) + 3 / top) & (times < acquisition.times()[-1] - 3 / top)
    first, last = np.full(len(indices), np.inf), np.full(len(indices), -np.inf)
    for traces in planes if is_valid.sum() > 8 else []:
        analytic = ifft(rfft(traces[nearby], length)[..., : len(gain)] * gain, bin_count)
        energy = uniform_filter1d(np.square(np.abs(analytic)).mean(1), 9)[:, is_valid]
        noise = np.quantile(energy, 0.1, axis=1, keepdims=True)
        # Where sound fills the record, the low quantile is no noise level, and all of the record counts.
        is_active = energy > np.maximum(_NOISE_FACTOR * noise, _PEAK_FRACTION * energy.max(1, keepdims=True))
        # A faint run at the very start is the tail of the pick-up.
        is_tail = np.logical_and.accumulate(is_active, 1)
        is_active &= ~(is_tail & ((energy * is_tail).sum(1) < 0.1 * energy.sum(1))[:, None])
        first = np.minimum(first, np.where(is_active, times[is_valid], np.inf).min(1))
        last = np.maximum(last, np.where(is_active, times[is_valid], -np.inf).max(1))
    # An interval that reaches an end of the record may continue beyond it.
    if is_valid.any():
        first[first <= times[is_valid][0]] = 0
        last[last >= times[is_valid][-1]] = 1
    directions = None if acquisition.directions is None else in_space(acquisition.directions[indices])
    return Arrivals(in_space(acquisition.detectors[indices]), directions, first, last)


def find_support(arrivals: Arrivals, speeds: tuple[float, float], region: Grid) -> NDArray[np.float64]:
    """Return the bounds of the points in `region` that most detectors may have received sound from.

    `speeds` is the range in which the sound speed lies. If no point qualifies, the bounds are those of `region`.
    """
    has_sound = np.isfinite(arrivals.first)
    positions, nearest, farthest = (
        values[has_sound] for values in (arrivals.positions, arrivals.first * speeds[0], arrivals.last * speeds[1])
    )
    low, high = region.bounds()
    for _ in range(3):
        spacing = max(float((high - low).max()) / _COARSE_SIDE[region.ndim], 1e-6)
        grid = Grid((np.ceil((high - low) / spacing - 1e-6) + 1)[::-1].tolist(), min(spacing, 0.01), (low + high) / 2)
        points = grid.points().reshape(-1, grid.ndim)
        offsets = in_space(points).astype(np.float32)[:, None] - positions.astype(np.float32)
        distances = np.sqrt(np.einsum("pdk,pdk->pd", offsets, offsets))
        can_vote = np.ones_like(distances, bool)
        if arrivals.directions is not None:
            can_vote = np.einsum("pdk,dk->pd", offsets, arrivals.directions[has_sound]) > 0.5 * distances
        is_within = (distances > nearest - 0.7 * spacing) & (distances < farthest + 0.7 * spacing)
        mask = (is_within & can_vote).sum(1) >= np.maximum(_MIN_VOTE * can_vote.sum(1), 1)
        if not mask.any():
            break
        low, high = np.clip([points[mask].min(0) - spacing, points[mask].max(0) + spacing], *region.bounds())
        if (high - low).max() > 0.6 * spacing * _COARSE_SIDE[region.ndim]:
            break
    return np.array([low, high])
