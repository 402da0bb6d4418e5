"""The signals' spectrum: the highest frequency that they carry, and the detectors' low cut."""

import numpy as np
from numpy.typing import NDArray
from scipy.fft import next_fast_len, rfft

from napari_pat.core.acquisition import Acquisition

_SEGMENT_COUNT = 12
# Sound gains this power of the frequency over the arc sums that it comes from.
PROPAGATION_EXPONENT = {"2d": 0.5, "slice": 1.0, "3d": 1.0}


def estimate_top_frequency(traces: NDArray[np.float32], sampling_rate: float) -> float | None:
    """Return the frequency in Hz below which 95 % of the edges' power in (detector, time) `traces` lies.

    Noise is stationary and the object's sound is not, so each frequency's quietest segments give its noise power.
    The result is None if no frequency rises above the noise.
    """
    length = max(traces.shape[1] // _SEGMENT_COUNT, 16)
    if traces.shape[1] < 2 * length:
        return None
    traces = traces[:: max(1, len(traces) // 128)]
    segments = np.lib.stride_tricks.sliding_window_view(traces, length, axis=1)[:, :: length // 2]
    segments = (segments - segments.mean(2, keepdims=True)) * np.hanning(length).astype(np.float32)
    power = np.square(np.abs(rfft(segments))).mean(0)
    noise = np.quantile(power, 0.15, axis=0)
    # A mean over n detectors scatters by 1 / √n, and its 15 % quantile lies one deviation low.
    excess = (power.mean(0) - noise * (1 + 3 / np.sqrt(len(traces)))).clip(min=0)
    frequencies = np.fft.rfftfreq(length, 1 / sampling_rate)
    if np.count_nonzero(excess > 0.1 * noise) < 3:
        return None
    # An edge's power falls as 1 / f, so this weight leaves the detectors' own roll-off.
    cumulative = np.cumsum(excess * frequencies)
    return float(np.interp(0.95 * cumulative[-1], cumulative, frequencies + frequencies[1] / 2))


def estimate_low_cut(traces: NDArray[np.float32], acquisition: Acquisition, top: float) -> tuple[float, float]:
    """Return the detectors' low cut in Hz, and its confidence, from the (detector, time) `traces` of the object.

    Arc sums of a non-negative image have their largest amplitude at frequency 0. A rise from there is therefore the
    detectors' doing. The low cut is 0 if there is no rise below the frequency `top`.
    """
    traces = traces[:: max(1, len(traces) // 128)]
    sample_count = traces.shape[1]
    ramp = np.sin(np.pi / 2 * np.minimum((np.arange(sample_count) + 0.5) / (0.1 * sample_count), 1)) ** 2
    taper = (ramp * ramp[::-1]).astype(np.float32)
    length = next_fast_len(2 * sample_count, real=True)
    frequencies = np.fft.rfftfreq(length, 1 / acquisition.sampling_rate)
    power = np.square(np.abs(rfft((traces - np.average(traces, 1, taper)[:, None]) * taper, length))).mean(0)
    # The noise is subtracted as far as its own scatter over the detectors allows.
    noise = np.median(power[-len(power) // 8 :])
    power = np.maximum(power - noise, 0) + 3 * noise / np.sqrt(len(traces))
    # Below two periods in the window, the taper and the baseline shape the spectrum.
    selected = (np.arange(len(frequencies)) >= 2 * length / sample_count) & (frequencies < top)
    if selected.sum() < 8:
        return 0.0, 0.0
    frequencies = frequencies[selected]
    amplitude = np.sqrt(power[selected]) / frequencies ** PROPAGATION_EXPONENT[acquisition.wave_model]
    # Drift grows again towards 0 Hz, so the rise starts at a valley. A round object's narrow zeros are none.
    starts, stops = np.searchsorted(frequencies, np.outer([0.6, 1], frequencies))
    envelope = np.array([amplitude[start : max(stop + 1, 3)].max() for start, stop in zip(starts, stops, strict=True)])
    rise = amplitude / np.minimum.accumulate(envelope).clip(min=1e-30)
    valley = int(envelope[: rise.argmax() + 1].argmin())
    edge = valley + int(np.argmax(amplitude[valley:] >= 0.75 * amplitude[valley:].max()))
    return float(frequencies[edge]), float(np.clip(np.log(rise.max()) / np.log(4), 0, 1))
