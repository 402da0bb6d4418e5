"""MATLAB workspaces that k-Wave scripts save. The variables' names are only habit."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_pat.io.bare import bare_drafts
from napari_pat.io.draft import Draft, Drafts
from napari_pat.io.format import Format, Probe
from napari_pat.io.kwave_grid import KWaveGrid, medium_speed
from napari_pat.io.variables import Variables, scalar, variables_in

_HINT = "Only MATLAB can decode kgrid: save dt = kgrid.dt and dx = kgrid.dx as plain variables, with sensor."


def _recognises(probe: Probe) -> bool:
    return probe.is_matlab and "sensor_data" in probe.names


def _read(path: Path) -> Drafts:
    variables = variables_in(probe := Probe.of(path))
    drafts = bare_drafts(variables, probe)
    name = next((name for name in ("sensor_data", "sensor_data.p") if name in drafts), None)
    if name is None:
        return Drafts(path.name, path, FORMAT.name, drafts)
    facts, proposals = medium_speed(variables.get("medium.sound_speed"))
    facts |= _timing(variables)
    mask, pressure = variables.get("sensor.mask"), variables.get("source.p0")
    cells = None if mask is None else mask.load()
    binary = cells is not None and np.isin(cells, (0, 1)).all()
    grid = _grid(variables, mask.shape if mask and binary else pressure.shape if pressure else None)
    if grid:
        facts |= {"field_of_view": grid.grid(), "wave_model": f"{len(grid.counts)}d"}
    orders: dict[str, Any] = {name: None}
    if cells is not None and binary:
        facts["wave_model"] = f"{cells.ndim}d"
        if grid:
            # MATLAB lists a mask's cells with x fastest; k-wave-python's newer solver with x slowest.
            orders[name] = grid.positions(np.argwhere(cells.T)[:, ::-1])
            orders[f"{name} (row-major sensors)"] = grid.positions(np.argwhere(cells))
    elif cells is not None and cells.ndim == 2 and len(cells) in (2, 3):
        facts["wave_model"], orders[name] = f"{len(cells)}d", cells.T
    array, layers = variables[name], grid.truth(pressure, path) if grid else {}
    for title, detectors in orders.items():
        # k-wave-python returns (time, sensors), so the mask's count decides where it can.
        turned = detectors is not None and array.shape[0] != len(detectors)
        axes = ("time", "detector") if turned else ("detector", "time")
        known = facts | ({} if detectors is None else {"detectors": detectors})
        likely = {key: value for key, value in drafts[name].proposals.items() if key not in known} | proposals
        if "wave_model" not in known:
            likely["wave_model"] = "2d", "a guess, as most k-Wave runs are 2-D"
        drafts[title] = Draft(array, axes if detectors is not None else None, 1, known, likely, layers, _HINT)
    others = {key: replace(draft, hint=_HINT) for key, draft in drafts.items() if key not in orders}
    return Drafts(path.name, path, FORMAT.name, {key: drafts[key] for key in orders} | others, name)


def _timing(variables: Variables) -> dict[str, float]:
    step = scalar(variables, "dt", "kgrid.dt")
    times = variables.get("t_array") or variables.get("kgrid.t_array")
    if step is None and times and max(times.shape) > 1:
        step = float(np.diff(times.load().ravel()).mean())
    if not step:
        return {}
    timing = {"sampling_rate": float(f"{1 / step:.12g}")}
    # Without `sensor`, the workspace does not say whether recording started late.
    if any(name.startswith("sensor.") for name in variables):
        timing["start_time"] = ((scalar(variables, "sensor.record_start_index") or 1) - 1) * step
    return timing


def _grid(variables: Variables, shape: tuple[int, ...] | None) -> KWaveGrid | None:
    stated = [scalar(variables, f"N{axis}", f"kgrid.N{axis}") for axis in "xyz"]
    counts = shape or tuple(int(count) for count in stated if count and count > 1)
    steps = [scalar(variables, f"d{axis}", f"kgrid.d{axis}") for axis in "xyz"]
    if not steps[0] or len(counts) not in (2, 3):
        return None
    return KWaveGrid(counts, tuple(step or steps[0] for step in steps[: len(counts)]))


FORMAT = Format("k-Wave workspace", _recognises, _read)
