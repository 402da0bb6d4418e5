"""Detector positions from a table or an array file."""

import re
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_pat.core import checks
from napari_pat.core.acquisition import MAX_DETECTORS
from napari_pat.core.errors import PatError, warn
from napari_pat.core.geometry import find_plane_axes
from napari_pat.io.format import Probe
from napari_pat.io.inference.table import LENGTH_UNITS, Table, is_numbering, parse_numbered_labels, parse_unit
from napari_pat.io.stored import Stored
from napari_pat.io.text_table import read_table
from napari_pat.io.variables import Variables, listing, variables_in

_AXIS_NAMES = {
    axis: rf"(?:^|[^a-z]|pos)({names})(?:$|[^a-z]|pos|coord|mm)"
    for axis, names in (("x", "x|lateral"), ("y", "y|elevation"), ("z", "z|depth|axial"))
}
# Unitless positions that reach between these values would make a plausible array neither in m nor in mm.
_AMBIGUOUS_EXTENT = (0.2, 1.0)


def read_positions(
    path: str | PathLike[str], *, unit: str | None = None, variable: str | None = None
) -> NDArray[np.float64]:
    """Positions in metres: (N, 2) for elements in one plane, with its axes in order, or else (N, 3).

    The unit is `unit`, or the one in a table's heading. Without either, values below 0.2 are m and those from 1 are mm.
    """
    path = Path(path).expanduser()
    if unit is not None and unit not in LENGTH_UNITS:
        raise PatError(f"The unit of the positions is 'm', 'cm', 'mm', 'um' or 'inch', not {unit!r}.")
    if (probe := Probe.of(path)).container in ("other", "tiff"):
        return in_metres(*_parse_positions(read_table(path), unit), path.name)
    found = position_variables(variables_in(probe))
    if variable is None and len(found) == 1:
        (variable,) = found
    if variable not in found:
        choice = listing({name: array.shape for name, array in found.items()})
        remedy = f"Name the variable: {choice}." if found else "Save them as CSV, or as an N × 2 or N × 3 array."
        raise PatError(f"Cannot tell the detector positions in {path.name}. {remedy}")
    return in_metres(found[variable].load(), unit or parse_unit(variable, LENGTH_UNITS, path.name), path.name)


def position_variables(variables: Variables) -> dict[str, Stored]:
    """The arrays that are shaped like a list of points, either way round."""
    return {
        name: array
        for name, array in variables.items()
        if len(array.shape) == 2 and min(array.shape) in (2, 3) and max(array.shape) <= MAX_DETECTORS
    }


def in_metres(values: NDArray[np.float64], unit: str | None, origin: str) -> NDArray[np.float64]:
    """Points, as rows or as columns, in the form that `read_positions` gives."""
    points = checks.frozen_array(values, f"detector positions in {origin}")
    if points.shape[1] > 3:
        points = points.T
    if points.shape[1] not in (2, 3):
        raise PatError(f"{origin} has {values.shape[1]} columns of numbers, but positions have 2 or 3: x, y and z.")
    farthest = np.abs(points).max()
    if unit is None and _AMBIGUOUS_EXTENT[0] <= farthest < _AMBIGUOUS_EXTENT[1]:
        raise PatError(
            f"{origin} names no unit, and its positions reach {farthest:g}, which may be m, cm or mm. "
            "Name the unit, as in the header 'x (mm)' or the variable 'positions_mm'."
        )
    if unit is None and farthest >= 1:
        warn(f"{origin} names no unit. Its positions reach {farthest:g}, so they are taken as mm.")
    points = points * LENGTH_UNITS[unit or ("mm" if farthest >= 1 else "m")]
    if np.abs(points).max() > 1:
        raise PatError(
            f"The positions in {origin} reach {farthest:g} {unit or 'mm'}, over a metre. "
            "Name their true unit in the header, as in 'x (mm)'."
        )
    axes = find_plane_axes(points)
    return points if axes is None or points.shape[1] == 2 else points[:, axes]


def _parse_positions(table: Table, unit: str | None) -> tuple[NDArray[np.float64], str | None]:
    """Return the coordinates in channel order, and `unit` or else the table's own."""
    channel_column = table.find_channel_column()
    columns = _find_coordinate_columns(table, channel_column)
    unit = unit or table.find_unit(columns, LENGTH_UNITS)
    values = table.get_values(columns, allow_thousands=LENGTH_UNITS.get(unit or "m", 1) < 1e-3)
    if channel_column is not None or any(map(table.find_columns, _AXIS_NAMES.values())):
        return values[table.get_row_order(channel_column)], unit
    if len(values) <= 4 < values.shape[1]:
        values = values.T
    # In a line of 1 mm pitch the first column is x, and the others are constant.
    if values.shape[1] > 2 and is_numbering(values[:, 0]) and np.ptp(values[:, 1:], axis=0).any():
        values = values[np.argsort(values[:, 0]), 1:]
    return values, unit


def _find_coordinate_columns(table: Table, channel_column: int | None) -> list[int]:
    numeric_columns = [column for column in table.get_numeric_columns() if column != channel_column]
    by_axis = {axis: columns for axis, pattern in _AXIS_NAMES.items() if (columns := table.find_columns(pattern))}
    for axis, columns in by_axis.items():
        if len(columns) > 1:
            columns[:] = [x for x in columns if not re.search("(?i)norm|dir|err|std|^n", table.names[x])] or columns
        if len(columns) > 1:
            listed = " and ".join(repr(table.names[column]) for column in columns[:3])
            raise PatError(f"{table.file_name} has the columns {listed} for {axis}. Keep one of them.")
    named_columns = [columns[0] for columns in by_axis.values()]
    if len(set(named_columns)) > 1:
        return named_columns
    if table.find_columns("angle|theta|phi|deg|radius"):
        raise PatError(f"{table.file_name} gives angles or radii. Give the positions as columns x and y.")
    names = [table.names[column] for column in numeric_columns if table.names]
    # The words of a title can fall into as many cells as there are columns.
    is_title = table.delimiter == " " or any(len(re.findall(r"\w+", name)) > 2 for name in names)
    if named_columns or not numeric_columns or (names and not is_title and not parse_numbered_labels(names)):
        raise PatError(f"{table.file_name} has the columns {names[:6]}. Name them x and y; for a line, y is all 0.")
    return numeric_columns
