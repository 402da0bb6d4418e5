"""How detectors and pixels shape a signal."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from napari_pat.core.acquisition import Acquisition

SLICE_THICKNESS = 1e-3  # m; fixed, so that amplitudes do not depend on the grid
# The range of (low / high) ** order over which a band changes from the wide form to the narrow one. The wide form's
# peak gain is 1 / (1 + overlap)², and the blend keeps the gain continuous in both edges.
_OVERLAP_RANGE = (0.01, 0.03)

Array = TypeVar("Array", bound=Any)


def band_gain(frequencies: NDArray[Any], low: float | None, high: float | None, order: int = 4) -> NDArray[Any]:
    """Return the gain of a Butterworth high-pass and low-pass in series, run forwards and backwards."""
    gain = np.ones_like(frequencies)
    if low:
        rising = (frequencies / low) ** (2 * order)
        gain *= rising / (1 + rising)
    if high:
        gain /= 1 + (frequencies / high) ** (2 * order)
    return gain


def compute_band_pass(frequencies: NDArray[Any], low: float | None, high: float | None, order: int = 4) -> NDArray[Any]:
    """Return the gain of a zero-phase Butterworth band-pass: one in the centre, and one half at `low` and `high`.

    A wide band is `band_gain`. In a narrow band its two skirts overlap, which lowers the peak and widens the band,
    so a narrow one is the low-pass prototype transformed to a band-pass.
    """
    gain = band_gain(frequencies, low, high, order)
    if low and high and low < high and (weight := float(np.interp((low / high) ** order, _OVERLAP_RANGE, (0, 1)))):
        normalized = frequencies / high
        passing = (normalized * (1 - low / high)) ** (2 * order)
        gain += weight * (passing / (passing + (normalized**2 - low / high) ** (2 * order)) - gain)
    return gain


def count_ringing_samples(acquisition: Acquisition) -> int:
    """Return the number of samples by which the detectors' response extends a pulse on either side."""
    count = 0 if acquisition.impulse_response is None else len(acquisition.impulse_response) // 2
    if acquisition.band and acquisition.band[0]:
        low, high = acquisition.band
        count += min(int(4 * acquisition.sampling_rate / min(low, high - low)), acquisition.samples)
    return count


def impulse_spectrum(acquisition: Acquisition, n: int) -> NDArray[np.complex128]:
    """The impulse response at the frequencies of a real FFT of length `n`; one where there is none."""
    response = acquisition.impulse_response
    if response is None:
        return np.ones(n // 2 + 1, np.complex128)
    # Wrapping, rather than cutting, samples the spectrum exactly for any n.
    return np.fft.rfft(np.bincount((np.arange(len(response)) - len(response) // 2) % n, response, n))


def detector_response(acquisition: Acquisition, n: int) -> NDArray[np.complex128]:
    """The impulse response times the pass band and the phase shift, at the frequencies of a real FFT of length `n`."""
    low, high = acquisition.band or (None, None)
    frequencies = np.fft.rfftfreq(n, 1 / acquisition.sampling_rate)
    gain = compute_band_pass(frequencies, low, high, order=2)
    return impulse_spectrum(acquisition, n) * gain * get_phase_factor(acquisition)


def get_phase_factor(acquisition: Acquisition) -> complex:
    """Return the factor that the detectors' phase shift applies to positive frequencies."""
    return complex(np.exp(1j * (acquisition.phase or 0.0)))


def frequency_limit(spacing: float, sound_speed: float) -> float:
    """The highest frequency that pixels of this size carry: two of them a wavelength."""
    return sound_speed / (2 * spacing)


def blob_spectrum(k: NDArray[Any], spacing: float) -> NDArray[Any]:
    """A pixel's spectrum at wavenumbers `k`: the Blackman window with which k-Wave smooths a source."""
    phase = k * spacing
    return np.where(phase < np.pi, 0.42 + 0.5 * np.cos(phase) + 0.08 * np.cos(2 * phase), 0)


def directivity(cosine: Array) -> Array:
    """An element's gain for sound that arrives at this cosine to its direction; deaf from behind."""
    return cosine.clip(min=0)
