"""Read a measured impulse response, and per-element delays or radii, from a table or an array file."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_pat.core import checks
from napari_pat.core.acquisition import MAX_DELAY, MAX_SAMPLES
from napari_pat.core.errors import PatError, warn
from napari_pat.core.geometry import fit_center, flat_normal, move_to_radii
from napari_pat.io.axes import long_axes
from napari_pat.io.draft import Ambiguous
from napari_pat.io.format import Probe
from napari_pat.io.inference.response import center_response, resample_response
from napari_pat.io.inference.signal_table import TIME_COLUMN, parse_times
from napari_pat.io.inference.table import LENGTH_UNITS, TIME_UNITS, Table, is_numbering, parse_unit
from napari_pat.io.proposals import Neighbours, is_ramp
from napari_pat.io.text_table import read_table
from napari_pat.io.variables import Variables, listing, read_numeric_attributes, variables_in

_RESPONSE_NAME = "response|impulse|irf|eir|amplitude|volt|signal"
_MAX_RADIUS_CHANGE = 0.25

Values = NDArray[np.float64]
FilePath = str | PathLike[str]


def read_impulse_response(path: FilePath, sampling_rate: float, response_rate: float | None = None) -> Values:
    """Return a measured response at `sampling_rate`, as `center_response` does. `response_rate` is the file's rate."""
    probe = Probe.of(Path(path).expanduser())
    file_name = probe.path.name
    if probe.container in ("other", "tiff"):
        trace, declared = _parse_response(read_table(probe.path))
    else:
        variables = variables_in(probe)
        trace = variables[_select_variable(variables, _RESPONSE_NAME, "impulse response", file_name)].load().ravel()
        declared = Neighbours(read_numeric_attributes(probe, variables) | variables).find_sampling_rate(len(trace))
    if response_rate is None and declared is None:
        warn(
            f"{file_name} states no sampling rate, so the scan's {sampling_rate / 1e6:g} MHz is used. "
            "If the response has another, add a time column or a variable fs, or pass response_sampling_rate=."
        )
    elif response_rate is None and declared:
        if isinstance(declared[0], Ambiguous):
            raise PatError(f"In {file_name}, {declared[1]}. Correct that, or pass response_sampling_rate=.")
        response_rate = declared[0]
    rate = checks.number(response_rate or sampling_rate, "sampling rate of the impulse response", 1e5, 1e11, "Hz")
    checks.count(len(trace), f"number of samples in {file_name}", 8 * MAX_SAMPLES)
    centered = center_response(checks.frozen_array(trace, f"impulse response in {file_name}"))
    # Resampling can move the envelope's peak, as it removes the frequencies that the scan does not record.
    return centered if rate == sampling_rate else center_response(resample_response(centered, rate, sampling_rate))


def read_delays(path: FilePath, detector_count: int, sampling_rate: float) -> Values:
    """Return the seconds by which each channel is late. Without a unit, only seconds are accepted."""
    values, unit = _read_element_values(path, "delay|latency|lag", "delays", detector_count, TIME_UNITS)
    if unit is None and (largest := np.abs(values).max()) > MAX_DELAY:
        raise PatError(
            f"{Path(path).name} names no unit, and its delays reach {largest:g}, so they are not seconds. "
            "Name the unit (s, us, ns or samples), as in the header 'delay (ns)', or a variable or file 'delays_ns'."
        )
    return values * (1 / sampling_rate if unit == "samples" else TIME_UNITS[unit or "s"])


def apply_radii(radii: FilePath | ArrayLike, detectors: Values) -> Values:
    """Return the detectors at the distances from their centre that a file gives, or an array in metres."""
    if flat_normal(detectors) is not None:
        raise PatError("radii= applies to a ring, an arc or a bowl, but these detectors are flat. Use delays=.")
    nominal_radii = np.linalg.norm(detectors - fit_center(detectors), axis=1)
    if isinstance(radii, str | PathLike):
        values, unit = _read_element_values(radii, r"radi|^r(\W|_|$)", "radii", len(detectors), LENGTH_UNITS)
    else:
        values, unit = checks.frozen_array(radii, "radii"), "m"
    # These units differ by a factor of 10 or more, so at most one matches the array.
    for candidate in [unit] if unit else ["m", "cm", "mm", "um"]:
        metres = values * LENGTH_UNITS[candidate]
        if metres.shape == nominal_radii.shape and np.allclose(metres, nominal_radii, rtol=_MAX_RADIUS_CHANGE):
            return move_to_radii(detectors, metres)
    raise PatError(
        f"The {values.size} radii range from {values.min():g} to {values.max():g} {unit or '(no unit)'}, but the "
        f"{len(detectors)} detectors are {nominal_radii.mean() * 1e3:.4g} mm from their centre. Give each "
        f"element's distance from the centre, within {_MAX_RADIUS_CHANGE:.0%} of that."
    )


def _parse_response(table: Table) -> tuple[Values, tuple[float | Ambiguous, str] | None]:
    """Return the trace in time order, and the sampling rate of its time column."""
    columns = table.get_numeric_columns()
    if len(table.cells) <= 2 < len(columns) and not table.names:
        *time_rows, trace = table.get_values(columns)
        return trace, parse_times(time_rows[0], None).get("sampling_rate") if time_rows else None
    time_columns = table.find_columns(TIME_COLUMN) or table.find_columns(r"^samples?\b") or columns[:-1][:1]
    column = _select_column(table, [x for x in columns if x not in time_columns], _RESPONSE_NAME, "impulse response")
    trace = table.get_values([column])[:, 0]
    if not time_columns:
        return trace, None
    order = table.get_row_order(time_columns[0])
    times = table.get_values(time_columns[:1])[order, 0]
    return trace[order], parse_times(times, table.find_unit(time_columns[:1], TIME_UNITS)).get("sampling_rate")


def _read_element_values(
    path: FilePath, pattern: str, description: str, detector_count: int, units: Mapping[str, float]
) -> tuple[Values, str | None]:
    """Return one value for each element in channel order, and the unit in the column's, variable's or file's name."""
    probe = Probe.of(Path(path).expanduser())
    file_name = probe.path.name
    if probe.container in ("other", "tiff"):
        table = read_table(probe.path)
        channel_column = table.find_channel_column()
        columns = [column for column in table.get_numeric_columns() if column != channel_column]
        if channel_column is None and len(columns) == 2 and is_numbering(table.get_values(columns[:1])[:, 0]):
            channel_column = columns.pop(0)
        if len(table.cells) > 1:
            columns = [_select_column(table, columns, pattern, description)]
        unit = table.find_unit(columns, units)
        values = table.get_values(columns, allow_thousands=unit not in ("m", "cm", "mm", "us", "µs", "μs"))
        values = values[table.get_row_order(channel_column)]
    else:
        name = _select_variable(variables := variables_in(probe), pattern, description, file_name)
        values, unit = variables[name].load(), parse_unit(name, units, file_name)
    if values.size != detector_count:
        raise PatError(f"{file_name} has {values.size} {description}, but the scan has {detector_count} detectors.")
    suffix = re.split(r"[\s_-]", probe.path.stem.lower())[-1]
    unit = unit or (suffix if suffix in units else None)
    return checks.frozen_array(values.ravel(), f"{description} in {file_name}"), unit


def _select_column(table: Table, columns: list[int], pattern: str, description: str) -> int:
    matches = table.find_columns(pattern) or (columns if len(table.names) <= 2 else [])
    if len(matches) != 1:
        raise PatError(
            f"Cannot tell which column of {table.file_name} holds the {description}: it has "
            f"{table.names[:8] or f'{len(columns)} unnamed ones'}. Name exactly one column {description!r}."
        )
    return matches[0]


def _select_variable(variables: Variables, pattern: str, description: str, file_name: str) -> str:
    vectors = [name for name, array in variables.items() if len(long_axes(array.shape)) == 1]
    matches = [name for name in vectors if re.search(pattern, re.split("[./]", name)[-1].lower())]
    matches = matches or [name for name in vectors if len(vectors) == 1 or not is_ramp(variables[name].load().ravel())]
    if len(matches) != 1:
        raise PatError(
            f"Cannot tell which variable of {file_name} holds the {description}: it has "
            f"{listing({name: array.shape for name, array in variables.items()}) or 'no numbers'}. "
            f"Save exactly one vector named {description.replace(' ', '_')!r}."
        )
    return matches[0]
