"""Measured impulse responses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_pat.core.acquisition import MAX_SAMPLES
from napari_pat.core.errors import PatError

Trace = NDArray[np.float64]


def center_response(response: NDArray[Any]) -> Trace:
    """Return a measured trace without its baseline, with a peak gain of 1 and its envelope's peak at index n // 2."""
    from scipy.signal import hilbert  # slow to import, and most files have no response

    trace = response - np.median(response)
    if np.mean(np.abs(trace) < 0.05 * np.ptp(trace)) <= 0.5:
        trace = response  # cropped to the pulse, so its median is not a baseline
    if not np.ptp(trace):
        raise PatError("The impulse response is constant. Give a trace that holds the measured pulse.")
    padded_length = 2 * len(trace)
    peak_index = int(np.argmax(np.abs(hilbert(trace, padded_length))[: len(trace)]))
    half_length = max(peak_index, len(trace) - 1 - peak_index)
    centered = np.pad(trace, (half_length - peak_index, half_length - (len(trace) - 1 - peak_index)))
    return np.asarray(centered / np.abs(np.fft.rfft(trace, 4 * padded_length)).max(), np.float64)


def resample_response(response: Trace, source_rate: float, target_rate: float) -> Trace:
    """Return the response with the same gain and phase at `target_rate`. Time zero stays at index n // 2."""
    if np.isclose(source_rate, target_rate, rtol=1e-6):
        return response
    from scipy.signal import zoom_fft

    half_length = int(np.ceil((len(response) // 2 + 8) * target_rate / source_rate))
    if half_length > MAX_SAMPLES:
        raise PatError(
            f"The impulse response has {len(response)} samples at {source_rate:g} Hz, which exceeds "
            f"{2 * MAX_SAMPLES} samples at {target_rate:g} Hz. Check its sampling rate."
        )
    frequencies = np.fft.rfftfreq(2 * half_length + 1, 1 / target_rate)
    limits = [0, frequencies[-1]]
    spectrum = zoom_fft(response, limits, len(frequencies), fs=source_rate, endpoint=True)
    spectrum *= np.exp(2j * np.pi * frequencies * (len(response) // 2) / source_rate) * (frequencies < source_rate / 2)
    return np.roll(np.fft.irfft(spectrum, 2 * half_length + 1), half_length)
