"""How much of the signals one sparse, non-negative image explains. It needs no opposite elements."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from napari_pat.core.acquisition import Acquisition
from napari_pat.methods.calibration.analytic import AnalyticTraces
from napari_pat.methods.calibration.framing import Box, make_grid
from napari_pat.physics.descent import descend
from napari_pat.physics.fit import Fit, normalised, per_image
from napari_pat.physics.response import frequency_limit
from napari_pat.physics.setup import Setup

_PIXEL_COUNT = {2: 112**2, 3: 28**3}
_DETECTOR_COUNT = {2: 56, 3: 128}
_ITERATIONS = 20
_PENALTY = 0.2  # without it, a narrow array's signals can be explained at any speed


class NonnegativeFit:
    """Scores candidates for the speed and the phase. They only resample the signals, so they share one operator.

    Args:
        traces: (detector, time) signals of the working channels.
        box: Holds the object at every speed that will be tried.
        top: The highest frequency of the signals, in Hz.
    """

    def __init__(self, traces: NDArray[np.float32], acquisition: Acquisition, box: Box, top: float):
        ndim = box.shape[1]
        selected = np.unique(np.linspace(0, len(traces) - 1, _DETECTOR_COUNT[ndim]).round().astype(int))
        acquisition = acquisition.select(detectors=selected).replace(phase=None)
        grid = make_grid(box, acquisition.sound_speed / top / 3, _PIXEL_COUNT[ndim])
        setup = Setup(acquisition, grid, torch.device("cpu"))
        self._fit, self.sound_speed = Fit(setup, balanced=True), acquisition.sound_speed
        # Every candidate gets the same band and the same samples, or the one with the least noise would win.
        times = acquisition.times()
        start, stop = times[setup.window][[0, -1]] * [1.03, 0.97]
        taper = np.clip(np.minimum(times - start, stop - times) / (0.05 * abs(stop - start)), 0, 1).astype(np.float32)
        frequency = min(top, 0.5 * frequency_limit(grid.spacing, acquisition.sound_speed))
        self._analytic = AnalyticTraces(traces[selected] * taper, acquisition, frequency, 0, keep_phase=True)
        self._paths = torch.tensor(times * self.sound_speed, dtype=torch.float32).expand(len(selected), -1)

    def score(self, candidates: Sequence[tuple[float, float]]) -> NDArray[np.float64]:
        """Return one minus the fit's objective, which is at most 1, for each (speed, phase) of `candidates`."""
        fit, signals = self._fit, []
        for speed, phase in candidates:
            signals.append((self._analytic.sample(self._paths, speed) * np.exp(-1j * phase)).real)
        data, _ = normalised(fit.data(torch.stack(signals)))
        # A higher speed stretches the image, which raises its sum at equal norm. The weight compensates for that.
        weights = torch.tensor([_PENALTY * (self.sound_speed / speed) ** 0.75 for speed, _ in candidates])
        cost = per_image(weights, fit.step[None]) * (fit.sensitivity / fit.grid.size).sqrt()
        threshold = cost * fit.step
        iterates = descend(fit, data, lambda z, _: z.sub_(threshold).clamp_(min=0))
        x, residual = next(islice(iterates, _ITERATIONS - 1, None))
        return (1 - residual.square().sum((1, 2)) - 2 * (cost * x).flatten(1).sum(1)).double().numpy()

    def find_phase(self, speed: float) -> tuple[float, NDArray[np.float64]]:
        """Return the phase in radians that explains most at `speed`, and the scores at each degree from 0 to 359."""
        scores = self.score([(speed, phase) for phase in np.arange(7) * 2 * np.pi / 7])
        by_degree = np.fft.irfft(np.fft.rfft(scores), 360) * 360 / len(scores)
        return float(np.angle(np.exp(1j * np.radians(by_degree.argmax())))), by_degree
