"""Detection of the electrical pick-up that the laser or its trigger leaves at the start of a record."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.field_of_view import default_grid
from napari_pat.core.geometry import distance_range, in_space

# Pick-up that clips, or that precedes the pulse, may last this long even where sound could have arrived.
_MAX_OVERLAP_TIME = 5e-6
_MIN_STANDOFF = 0.4e-3  # m, from the elements to an object whose position is not stated
_MIN_CLIPPED_FRACTION = 0.1
_MIN_CONTRAST = 6  # of the pick-up over the quiet level
_HOLD_TIME = 0.3e-6  # bridges the zero crossings of a ringing pulse


def estimate_blank_time(traces: NDArray[np.float32], acquisition: Acquisition) -> float:
    """Return the time in seconds at which the pick-up in (detector, time) `traces` ends.

    Pick-up is simultaneous in most channels, and either precedes all sound from the field of view or clips. The time
    is 0 if there is none.
    """
    times = acquisition.times()
    silent_time = _get_silent_time(acquisition)
    stop = min(int(np.searchsorted(times, max(silent_time, _MAX_OVERLAP_TIME))), len(times) // 2)
    if stop < 4:
        return 0.0
    traces = traces[:: max(1, len(traces) // 64)]
    traces = traces - np.median(traces, axis=1, keepdims=True)
    # The slope ignores the slow drift that follows a pulse, which is no reason to discard samples.
    level = np.median(np.abs(np.diff(traces, prepend=traces[:, :1])), axis=0)
    level = maximum_filter1d(level, 1 + round(_HOLD_TIME * acquisition.sampling_rate))
    quiet_level = max(np.quantile(level, 0.2), 0.01 * level[stop:].max(), 1e-30)

    early = traces[:, :stop]
    at_rail = (early == traces.max(1, keepdims=True)) | (early == traces.min(1, keepdims=True))
    at_rail &= (at_rail.sum(1, keepdims=True) >= 3) & (np.abs(early) > _MIN_CONTRAST * quiet_level)
    is_clipped = at_rail.mean(0) >= _MIN_CLIPPED_FRACTION
    is_electrical = is_clipped | ((times[:stop] < silent_time) & (level[:stop] > _MIN_CONTRAST * quiet_level))
    if not is_electrical.any():
        return 0.0
    last = int(np.flatnonzero(is_electrical)[-1])
    is_quiet = level[last + 1 : stop] < 2 * quiet_level
    if is_quiet.any():
        last += int(is_quiet.argmax()) + 1
    elif not is_clipped.any() and level[:last].max(initial=0) < 2 * level[last + 1 :].max():
        return 0.0  # continuous with the object's sound, and no stronger
    return max(float(times[last]) + _HOLD_TIME / 2, 0.0)


def _get_silent_time(acquisition: Acquisition) -> float:
    """Return the time before which no detector receives sound from the field of view."""
    grid = default_grid(acquisition)
    if acquisition.field_of_view is not None:
        distances = distance_range(acquisition.detectors, grid)[0]
    else:
        # The corners of the default square touch a curved array, so its inscribed circle is used.
        offsets = in_space(acquisition.detectors) - in_space(np.array([grid.center]))
        distances = np.linalg.norm(offsets, axis=1) - max(grid.shape) * grid.spacing / 2
        distances = distances.clip(min=4 * grid.spacing + _MIN_STANDOFF)
    return max(float(distances.min()) - 4 * grid.spacing, 0.0) / acquisition.sound_speed
