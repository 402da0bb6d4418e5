"""`calibrate` and `autofocus`."""

from dataclasses import replace
from typing import Any

import numpy as np

from napari_pat.core import checks
from napari_pat.core.calibration import MIN_CONFIDENCE, Calibration
from napari_pat.core.errors import PatError, warn
from napari_pat.core.grid import Grid
from napari_pat.core.progress import Steps, blocking, finish
from napari_pat.core.regions import Region
from napari_pat.core.scan import Scan
from napari_pat.core.selection import by_index
from napari_pat.methods.calibration.estimator import QUANTITIES, Estimator, list_undeclared
from napari_pat.methods.calibration.speed_phase import Body
from napari_pat.physics.arc import check_dimensions
from napari_pat.physics.device import Device, choose_device


def calibrate_steps(
    scan: Scan,
    grid: Grid | None = None,
    sound_speed_map: bool = False,
    *,
    exclude: Any = (),
    body_speed: float | None = None,
    outline: Any = None,
) -> Steps[Calibration]:
    """Estimate the pick-up, faulty channels, phase, pass band, sound speed and field of view from a scan's signals.

    The sound speed and the phase are estimated even where the scan states them. A stated band or field of view is
    kept, and so is every value for which the signals give too little evidence.

    Args:
        grid: Where the object lies. It becomes the field of view; by default that is fitted to the object.
        sound_speed_map: Also estimate a map of sound speed. It needs a 2-D array with elements on opposite sides.
        exclude: Detectors to ignore.
        body_speed: A second sound speed in m/s, inside `outline`. The estimated speed is then the couplant's.
        outline: The body's (x, y) vertices in metres. By default it is found.
    """
    if sound_speed_map and body_speed is not None:
        raise PatError("Give either `sound_speed_map` or `body_speed`, not both: a map holds the body's speed.")
    estimator = _make_estimator(scan, grid, exclude, body_speed, outline, QUANTITIES)
    calibration = yield from estimator.run(sound_speed_map)
    if grid is not None:
        calibration = replace(calibration, field_of_view=grid, estimated=(*calibration.estimated, "field_of_view"))
    requested = ("sound_speed_map",) if sound_speed_map else ("sound_speed", "impulse_response")
    if not set(requested) & set(calibration.estimated):
        warn(calibration.describe())
    return calibration


calibrate = blocking(calibrate_steps)


def autofocus(
    scan: Scan,
    *,
    grid: Grid | None = None,
    exclude: Any = (),
    body_speed: float | None = None,
    outline: Any = None,
    device: Device = None,
) -> float:
    """Return the sound speed in m/s that focuses the scan, as `calibrate` finds it.

    Args:
        grid: Where the object lies.
        exclude, body_speed, outline: As for `calibrate`.
        device: Is checked only. The search is small, and runs on the CPU so that every machine finds the same speed.
    """
    choose_device(device)
    estimator = _make_estimator(scan, grid, exclude, body_speed, outline, ("blank_time", "channels", "sound_speed"))
    finish(estimator.run())
    if estimator.focus is None:
        raise PatError("The signals are empty, so there is nothing to focus on.")
    speed, confidence, _ = estimator.focus.estimates.get("sound_speed", (scan.acquisition.sound_speed, 1, True))
    if confidence < MIN_CONFIDENCE:
        warn(f"The signals fix the sound speed only loosely (confidence {confidence:.2f}). Check the image by eye.")
    return float(speed)


def _make_estimator(
    scan: Scan, grid: Grid | None, exclude: Any, body_speed: float | None, outline: Any, quantities: tuple[str, ...]
) -> Estimator:
    checks.check_type(scan, Scan)
    if grid is not None:
        checks.check_type(grid, Grid)
        check_dimensions(scan.acquisition, grid)
    if outline is not None and body_speed is None:
        raise PatError("An outline needs the sound speed inside it as `body_speed`.")
    body = None
    if body_speed is not None:
        vertices = None if outline is None else Region("outline", getattr(outline, "vertices", outline)).vertices
        body = Body(checks.sound_speed(body_speed, "body's sound speed"), vertices)
    excluded = by_index(exclude, len(scan.acquisition.detectors), "detectors").tolist() if np.size(exclude) else []
    fixed = {"band", "field_of_view"} - list_undeclared(scan.acquisition) | ({"field_of_view"} if grid else set())
    return Estimator(scan, set(quantities) - fixed, excluded, grid, body)
