"""Detection of dead and inverted channels from the correlation between neighbouring elements."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.fft import next_fast_len, rfft

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.geometry import in_space, neighbours
from napari_pat.core.grid import Grid

_NEIGHBOUR_COUNT = 4
_MIN_LINK = 0.35  # the weakest correlation that relates two channels' signs
_MIN_BINS = 12


@dataclass(frozen=True)
class ChannelFaults:
    """Indices of dead and of inverted channels, and the confidence of both lists."""

    dead: NDArray[np.intp]
    inverted: NDArray[np.intp]
    confidence: float


def find_channel_faults(traces: NDArray[np.float32], acquisition: Acquisition, grid: Grid, top: float) -> ChannelFaults:
    """Compare each of the (detector, time) `traces` with its neighbours, given sources on `grid` and `top` in Hz.

    Only frequencies are used at which no source can delay a neighbour by much more than a quarter period. There, the
    traces of working elements correlate positively whatever the object.
    """
    none = np.arange(0)
    if len(traces) <= 2 * _NEIGHBOUR_COUNT:
        return ChannelFaults(none, none, 0.0)
    nearby = neighbours(acquisition.detectors, _NEIGHBOUR_COUNT)[1][:, 1:]
    low, high = in_space(grid.bounds())
    sources = (low + high) / 2 + (high - low) / 2 * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    delays = np.linalg.norm(in_space(acquisition.detectors)[:, None] - sources, axis=2) / acquisition.sound_speed
    if acquisition.delays is not None:
        delays += acquisition.delays[:, None]
    relative = delays[:, 1:] - delays[:, :1]
    largest_lag = float(np.median(np.abs(relative[:, None] - relative[nearby]).max(2)))
    cutoff = min(1 / max(2.5 * largest_lag, 1e-12), top)

    length = next_fast_len(traces.shape[1], real=True)
    frequencies = np.fft.rfftfreq(length, 1 / acquisition.sampling_rate)
    frequencies = frequencies[frequencies < cutoff].astype(np.float32)
    if len(frequencies) < _MIN_BINS:
        return ChannelFaults(none, none, 0.0)
    # The rising weight suppresses drift, which an inverted or dead element may share with the others.
    spectra = rfft(traces, length)[:, : len(frequencies)] * np.sin(np.pi * frequencies / np.float32(cutoff))
    angles = 2 * np.pi * (delays[:, :1] - delays[:, 0].mean()).astype(np.float32) * frequencies
    spectra = (spectra * (np.cos(angles) + 1j * np.sin(angles))).astype(np.complex64).view(np.float32)
    level = np.linalg.norm(spectra, axis=1)
    spectra /= level.clip(min=1e-30)[:, None]
    correlation = np.einsum("df,dnf->dn", spectra, spectra[nearby])

    best = np.abs(correlation).max(1)
    typical = float(np.median(best))
    chance = 2.5 / np.sqrt(2 * len(frequencies))  # what noise reaches
    confidence = float(np.clip((typical - chance) / (1 - chance) / 0.9, 0, 1))
    # A directional element that faces away from the object is rightly silent, so it is judged locally.
    is_local = acquisition.directions is not None
    reference_level = np.median(level[nearby], axis=1) if is_local else np.median(level)
    reference_best = np.median(best[nearby], axis=1) if is_local else typical
    is_dead = (reference_best > 0.8) & (best < 0.6) & (level < np.where(best < 0.3, 0.4, 0.25) * reference_level)
    # Crosstalk gives a dead channel a faint copy of its neighbours' signal.
    is_dead |= (reference_best > 0.6) & (level < 0.1 * np.median(level[nearby], axis=1))
    threshold = np.clip(4.2 / np.sqrt(len(frequencies)), _MIN_LINK, 0.8)
    correlation[is_dead[:, None] | is_dead[nearby] | (np.abs(correlation) < threshold)] = 0
    signs = np.ones(len(traces), np.float32)
    signs[_find_minority_signs(correlation, nearby)] = -1
    # The neighbours' sum has less noise and less lag than any one of them, which decides the unlinked channels.
    unlinked = np.flatnonzero(~correlation.any(1) & ~is_dead)
    sums = (spectra[nearby[unlinked]] * signs[nearby[unlinked], None]).sum(1)
    signs[unlinked[(spectra[unlinked] * sums).sum(1) < -threshold * np.linalg.norm(sums, axis=1)]] = -1
    return ChannelFaults(np.flatnonzero(is_dead), np.flatnonzero(signs < 0), confidence)


def _find_minority_signs(correlation: NDArray[np.float32], nearby: NDArray[np.intp]) -> NDArray[np.intp]:
    """Propagate signs along the strongest correlations, and return each connected group's minority."""
    if correlation.min() >= 0:
        return np.arange(0)
    signs, groups = np.ones(len(nearby)), np.arange(len(nearby))
    order = np.argsort(-np.abs(correlation), axis=None)[: np.count_nonzero(correlation)]
    for channel, column in zip(*np.unravel_index(order, correlation.shape), strict=True):
        other = nearby[channel, column]
        if groups[channel] != groups[other]:
            members = groups == groups[other]
            signs[members] *= np.sign(correlation[channel, column]) * signs[channel] * signs[other]
            groups[members] = groups[channel]
    # A small group has no reliable majority. In an even split, the phase estimate settles the common sign.
    majority = np.where(np.bincount(groups, signs) < 0, -1, 1)
    return np.flatnonzero((signs != majority[groups]) & (np.bincount(groups)[groups] >= 8))
