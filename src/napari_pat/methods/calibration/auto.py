"""The `calibration` argument of a reconstruction, and the cache that makes "auto" run once for each scan."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from napari_pat.core.acquisition import ASSUMED
from napari_pat.core.calibration import Calibration
from napari_pat.core.checks import SOUND_SPEED_RANGE
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.progress import finish
from napari_pat.core.scan import Scan
from napari_pat.methods.calibration.estimator import Estimator, list_undeclared

_CACHED_PER_SCAN = 8
_ABERRATION_PHASE = np.radians(30)  # a body of another speed can look like a phase shift up to this one
_cache: WeakKeyDictionary[Scan, dict[Any, Calibration]] = WeakKeyDictionary()


def resolve_calibration(
    calibration: Any, scan: Scan, exclude: Collection[int], sound_speed: float | None, is_heterogeneous: bool = False
) -> Calibration | None:
    """Return the calibration that the argument `calibration` stands for, or None for no calibration.

    `is_heterogeneous` says that the user gave a medium or a second speed, which "auto" does not see.
    """
    if calibration is None or isinstance(calibration, Calibration):
        return calibration
    if isinstance(calibration, Mapping):
        return Calibration.from_dict(calibration)
    if not isinstance(calibration, str) or calibration not in ("auto", "none"):
        raise PatError(f"`calibration` is 'auto', None or a result of pat.calibrate, not {calibration!r}.")
    if calibration == "none":
        return None
    if not is_heterogeneous:
        return get_auto_calibration(scan, exclude, sound_speed)
    # At the couplant's speed the body's delay would pass for a phase, so the phase is taken at the best single speed.
    result = get_auto_calibration(scan, exclude, sound_speed, frees_speed=True)
    if not scan.acquisition.speed_is_guessed:
        result = replace(result.omit("sound_speed"), sound_speed=scan.acquisition.sound_speed)
    if "phase" in result.estimated and abs(result.phase) < _ABERRATION_PHASE:
        result = replace(result.omit("phase"), phase=0.0)
    return result


def get_auto_calibration(
    scan: Scan, exclude: Collection[int] = (), sound_speed: float | None = None, frees_speed: bool = False
) -> Calibration:
    """Return estimates of what `scan` does not state, ignoring the detectors `exclude`.

    A selection of frames or wavelengths gets the calibration of the scan that it was taken from. The user's
    `sound_speed` only centres the search, in steps of 200 m/s, so that a slider never repeats it. With
    `frees_speed`, a declared speed is searched too.
    """
    scan = scan.parent or scan
    acquisition = scan.acquisition
    shift = round(((sound_speed or acquisition.sound_speed) - acquisition.sound_speed) / 200)
    if shift or (frees_speed and "phase" in list_undeclared(acquisition)):
        speed = np.clip(acquisition.sound_speed + 200 * shift, *SOUND_SPEED_RANGE)
        acquisition = acquisition.replace(sound_speed=speed, sources={"sound_speed": ASSUMED})
    key = (acquisition, frozenset(exclude), _sample_signals(scan))
    cached = _cache.setdefault(scan, {})
    if (calibration := cached.get(key)) is None:
        estimator = Estimator(
            scan.replace(acquisition=acquisition), list_undeclared(acquisition), exclude, is_conservative=True
        )
        # What the geometry does not allow stays unestimated. If it matters, the reconstruction names the cause.
        with suppress(PatError):
            finish(estimator.run())
        calibration = estimator.get_result()
        _cache[scan] = dict(list(cached.items())[1 - _CACHED_PER_SCAN :]) | {key: calibration}
    return calibration


def choose_default_grid(scan: Scan, exclude: Collection[int] = (), sound_speed: float | None = None) -> Grid:
    """Return the grid that a reconstruction of `scan` gets by default: the stated field of view, or a fitted one."""
    return scan.acquisition.field_of_view or get_auto_calibration(scan, exclude, sound_speed).field_of_view


def _sample_signals(scan: Scan) -> bytes | int:
    """Return a value that changes when the signals are replaced or edited in place."""
    if not isinstance(signals := scan.signals, np.ndarray):
        return id(signals)
    return signals[len(signals) // 2, signals.shape[1] // 2, :, :: max(1, signals.shape[3] // 16)].tobytes()
