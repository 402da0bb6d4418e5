"""Find the channels whose traces cannot be trusted."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.geometry import neighbours

FAULTS = ("", "NaN", "dead", "too loud", "saturated")
# Against the median of the nearest elements. Sound channels of a real scanner lie within a factor of two.
_QUIET, _LOUD = 1 / 50, 12
_SILENT = 1e-3  # against most of the array
_RAIL_SAMPLES = 4
_PICK_UP = 1e-6  # s
_MEASURED_AT_ONCE = 2**21  # samples that stay in a CPU's cache


class ChannelScreen:
    """Judges each trace of an array by itself and against its neighbours."""

    def __init__(self, acquisition: Acquisition):
        self._nearby = neighbours(acquisition.detectors, 6)[1]
        # A directional element that faces away from the object is rightly silent.
        self._hears_all_round = acquisition.directions is None
        self._after_pick_up = int(np.searchsorted(acquisition.times(), _PICK_UP))

    def faults(self, traces: Tensor, window: slice = slice(None)) -> NDArray[np.uint8]:
        """Return an index into `FAULTS` for each of the (plane, detector, time) traces, whose baseline is removed.

        Saturation counts only within `window` and after the laser's pick-up, which often reaches the rails.
        """
        start, stop, _ = window.indices(traces.shape[-1])
        window = slice(min(max(start, self._after_pick_up), stop - 1), stop)
        faults = self.find_level_faults(traces)
        parts = traces[..., window].split(max(1, _MEASURED_AT_ONCE // traces[0].numel()))
        rail_counts = stop - window.start - torch.cat([_count_off_rail(part) for part in parts], 1).cpu().numpy()
        is_suspect = (rail_counts >= _RAIL_SAMPLES) & (faults == 0)
        for side, plane, detector in zip(*is_suspect.nonzero(), strict=True):
            if _clipped((1, -1)[side] * traces[plane, detector, window].cpu().numpy()):
                faults[plane, detector] = FAULTS.index("saturated")
        return faults

    def find_level_faults(self, traces: Tensor) -> NDArray[np.uint8]:
        """Return the `faults` that the norm of a trace shows: NaN, dead and too loud."""
        norm = torch.linalg.vector_norm(traces, dim=-1).cpu().numpy()
        finite = np.isfinite(norm)
        level = np.where(finite, norm, 0)
        nearby = np.sort(level[:, self._nearby])
        quiet, typical, most = _rank(nearby, 0.3), _rank(nearby, 0.5), _rank(np.sort(level), 0.75)[:, None]
        faults = np.zeros(level.shape, np.uint8)
        # A bank of dead channels has dead neighbours, and is silent but for the rounding of its baseline.
        faults[(level < _QUIET * quiet) | (level < _SILENT * most * self._hears_all_round)] = FAULTS.index("dead")
        faults[(level > _LOUD * np.maximum(typical, most)) & (most > 0)] = FAULTS.index("too loud")
        faults[~finite] = FAULTS.index("NaN")
        return faults


def _count_off_rail(traces: Tensor) -> Tensor:
    """Return how many samples of each trace lie below its maximum, and how many above its minimum."""
    # Signs, because booleans are several times slower to sum.
    return torch.stack([(traces - end(-1, keepdim=True)).sign_().sum(-1) for end in (traces.amax, traces.amin)]).abs_()


def _rank(ordered: NDArray[np.float32], share: float) -> NDArray[np.float32]:
    """The value nearest to a quantile of the last axis, which is sorted."""
    return ordered[..., round(share * (ordered.shape[-1] - 1))]


def _clipped(trace: NDArray[np.float32]) -> bool:
    """Whether samples pile up at the maximum. A smooth peak has more just below it."""
    top = trace.max()
    at_top = np.count_nonzero(trace == top)
    if top == np.median(trace):
        return False
    # A trace that reaches a converter's rail spans many of its levels.
    if np.ptp(trace) < 100 * np.diff(np.unique(trace)).min():
        return False
    return bool(at_top > np.count_nonzero(trace >= top - 0.05 * np.ptp(trace)) - at_top)
