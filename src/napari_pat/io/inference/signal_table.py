"""Separate a text table's signals from the rows and columns that number or time them."""

import re
from collections import Counter

import numpy as np

from napari_pat.io.draft import Ambiguous, Declaration, Draft, Proposals
from napari_pat.io.inference.table import TIME_UNITS, Table, is_numbering, parse_numbered_labels
from napari_pat.io.proposals import from_times, is_ramp
from napari_pat.io.stored import Stored

TIME_COLUMN = r"^(t|times?)($|[\W_]+([mµμun]?s|\w*sec\w*)\W*$|\s*[(\[])"


def parse_signals(table: Table) -> Draft:
    """Return the signals in channel order and in time order, with the timing that the table declares."""
    columns = table.get_numeric_columns()
    time_column = next((column for column in table.find_columns(TIME_COLUMN) if column in columns), None)
    index_column = table.find_channel_column()
    columns = _select_channel_columns(table, [x for x in columns if x not in (time_column, index_column)])
    values = table.get_values(columns or [0])
    timing: Proposals = {}
    first_row = 0
    if not table.names and len(values) > 2 and not is_ramp(values[1, 1:]):
        if is_ramp(values[0, 1:]):
            timing |= from_times(values[0, 0 if is_ramp(values[0]) else 1 :], None, "the first row")
            first_row = 1
        elif is_numbering(values[0]):
            values, first_row = values[:, np.argsort(values[0])], 1
    values = values[first_row:]
    order = np.arange(len(values))
    for _ in range(2 - (time_column is not None) - (index_column is not None)):
        if values.shape[1] < 3 or is_ramp(values[:, -1]):
            break
        if is_ramp(values[:, 0]) or is_numbering(values[:, 0]):
            order = np.argsort(values[:, 0])
            timing |= from_times(values[order, 0], None, "the time column")
            values = values[:, 1:]
    if time_column is not None:
        times = table.get_values([time_column])[:, 0]
        order = np.argsort(times, kind="stable")
        timing |= parse_times(times[order], table.find_unit([time_column], TIME_UNITS))
    elif index_column is not None:
        order = table.get_row_order(index_column)
    return Draft(Stored.of(values if (np.diff(order) > 0).all() else values[order]), proposals=timing)


def parse_times(times: np.ndarray, unit: str | None) -> Proposals:
    """Return the timing that a sorted time column declares."""
    if unit == "samples" or (unit is None and is_numbering(times)):
        return {}
    if timing := from_times(times, unit, "the time column"):
        return timing
    cause = "has no unit, as in 'time (µs)'" if is_ramp(times) else "is not evenly spaced"
    names = ["sampling_rate"] + ["start_time"] * bool(times[0])
    return dict.fromkeys(names, Declaration(Ambiguous(), f"the time column {cause}"))


def _select_channel_columns(table: Table, columns: list[int]) -> list[int]:
    """Where most names are like "ch1" and "ch2", return those columns in the order of their numbers."""
    if not table.names or not columns:
        return columns
    templates = {column: re.sub(r"\d+", "0", table.names[column].lower()) for column in columns}
    template, count = Counter(templates.values()).most_common(1)[0]
    channels = [column for column in columns if templates[column] == template]
    numbers = parse_numbered_labels([table.names[column] for column in channels])
    # Bare numbers may be times, of which only some are integers.
    if not numbers or 2 * count <= len(columns) or (template == "0" and count < len(columns) - 2):
        return columns
    return [channels[index] for index in np.argsort(numbers, kind="stable")]
