"""Complex delay-and-sum images at scattered points, for any sound speed near a reference."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.fft import ifft, next_fast_len, rfft
from torch import Tensor

from napari_pat.core.acquisition import Acquisition
from napari_pat.physics.response import impulse_spectrum

_SAMPLES_PER_PERIOD = 24  # enough for the nearest sample to stand in for an interpolation
# The phase in radians that propagation adds to a pulse.
_PROPAGATION_PHASE = {"2d": np.pi / 4, "slice": np.pi / 2, "3d": np.pi / 2}


class AnalyticTraces:
    """Analytic signals without the phase of propagation and of the impulse response, looked up by arrival time.

    Their spectrum is weighted by r^exponent exp(-r²), with r the frequency over `frequency`. What remains of their
    phase at a source's arrival time is the detectors' phase shift. With `keep_phase`, neither the phase nor the
    elements' delays are removed.
    """

    def __init__(
        self,
        traces: NDArray[np.float32],
        acquisition: Acquisition,
        frequency: float,
        exponent: float,
        keep_phase: bool = False,
    ):
        length = next_fast_len(acquisition.samples + 64, real=True)
        frequencies = np.fft.rfftfreq(length, 1 / acquisition.sampling_rate)
        frequencies = frequencies[: max(np.searchsorted(frequencies, 3 * frequency), 8)]
        relative = frequencies / frequency
        phase = _PROPAGATION_PHASE[acquisition.wave_model] + np.angle(impulse_spectrum(acquisition, length))
        gain = relative**exponent * np.exp(-np.square(relative) - 1j * phase[: len(relative)] * (not keep_phase))
        count = next_fast_len(max(round(_SAMPLES_PER_PERIOD * frequency / frequencies[1]), len(gain)))
        values = ifft(rfft(traces, length)[:, : len(gain)] * gain.astype(np.complex64), count)
        values[:, [0, -1]] = 0  # what times outside the record read
        self._values = torch.from_numpy(values)
        self._rate = float(count * frequencies[1])
        start_times = acquisition.start_time - (
            np.zeros(1) if acquisition.delays is None or keep_phase else acquisition.delays
        )
        self._offsets = torch.tensor(0.5 - start_times * self._rate, dtype=torch.float32).expand(len(traces))[:, None]

    def sample(self, paths: Tensor, speed: float, delay: float = 0.0, rows: slice = slice(None)) -> Tensor:
        """Return the detectors `rows` at the times `delay` + `paths` / `speed`, for (detector, point) `paths`."""
        indices = torch.add(self._offsets[rows] + delay * self._rate, paths, alpha=self._rate / speed)
        return self._values[rows].gather(1, indices.clamp_(0, self._values.shape[1] - 1).long())

    def sample_channels(self, channels: Tensor, times: Tensor) -> Tensor:
        """Return the complex signals of `channels` at `times`, which broadcast against each other."""
        indices = torch.add(self._offsets[channels, 0], times, alpha=self._rate).clamp_(0, self._values.shape[1] - 1)
        return self._values.take(indices.long().add_(channels * self._values.shape[1]))
