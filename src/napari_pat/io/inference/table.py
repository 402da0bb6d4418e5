"""Select a text table's columns by name, with their units and in channel order."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from napari_pat.core import checks
from napari_pat.core.errors import PatError
from napari_pat.io.units import METRES, SECONDS, unit_in

LENGTH_UNITS = METRES | {"inch": 0.0254}
TIME_UNITS = SECONDS | {"samples": 0.0}  # the duration of a sample depends on the scan
# In order of precedence. pandas leaves the name of its index empty.
_CHANNEL_NAMES = ("ch|chan|channel", "el|elem|element|det|detector|sensor|transducer", "i|n|idx|index|id|no|nr|number|")
_NAN = "nan"  # a cell that spells NaN, unlike an empty one
_SWAP_MARKS = str.maketrans(",.", ".,")
_SUMMARY_LABEL = re.compile(r"(?i)(mean|average|avg|median|total|sum|std|stdev|sd|min|max|minimum|maximum)\W*")
_FORMATTED_NUMBER = re.compile(r"\(?[+-]?\d[\d.,'\s]*(?:[mcµμun]?[mst]|%|°|\)|-)?")
_UNIT_WORDS = re.compile(r"(?<![a-z])(centi|milli|micro|nano|)(m(?:eter|etre)s?|s(?:ec|ecs|econds?))(?![a-z])")
_UNIT_PREFIXES = {"centi": "c", "milli": "m", "micro": "u", "nano": "n", "": ""}
_UNSUPPORTED_UNIT = re.compile(r"[(\[].*\w|(?<![a-z])(px|pixels?|voxels?|mils?|ft|feet|dm|samples?|ps|deg|rad)\b")


@dataclass
class Table:
    """The cells of a text file. Only the columns that a caller selects must hold numbers.

    Attributes:
        names: One for each of the `width` columns; empty without a header.
        cells: Indexed by line number, with NaN for an empty cell. Columns beyond `width` may only hold notes.
        ambiguous_cell: The line number and the text of a number such as "1,794", if no cell identifies the mark.
    """

    file_name: str
    title: str
    names: list[str]
    cells: pd.DataFrame
    width: int
    delimiter: str
    decimal_mark: str
    ambiguous_cell: tuple[int, str] | None

    def __post_init__(self) -> None:
        cells = self.cells
        text_columns = [column for column, dtype in cells.dtypes.items() if dtype.kind not in "iuf"]
        for column in text_columns:
            cells[column] = cells[column].astype(object).map(self._parse_cell).astype(object)
        is_text = cells[text_columns].map(_is_text).astype(bool)
        cell_counts, text_counts = cells.count(axis=1), is_text.sum(axis=1)
        is_footer = (cell_counts == text_counts) & ((cell_counts == 1) | (self.delimiter == " "))
        is_data = (cell_counts > 0) & ~(is_footer | (cell_counts == 0))[::-1].cummin()[::-1]
        self.cells, self._text_counts = cells if is_data.all() else cells[is_data], is_text[is_data].sum()
        extra_numbers = self.cells.iloc[:, self.width :].map(
            lambda cell: isinstance(cell, int | float) and cell == cell
        )
        if (is_wide := extra_numbers.any(axis=1)).any():
            raise PatError(
                f"Line {is_wide.idxmax()} of {self.file_name} has more than the table's {self.width} columns. "
                "Give every row the same columns."
            )

    def _parse_cell(self, cell: Any) -> Any:
        if not isinstance(cell, str | bool):
            return cell
        text = str(cell).strip().strip("\x1a")
        try:
            number = float(text.translate(_SWAP_MARKS if self.decimal_mark == "," else {}).replace("−", "-") or "nan")
        except ValueError:
            return text
        return _NAN if text and np.isnan(number) else number

    def get_numeric_columns(self) -> list[int]:
        """Return the indices of all columns but those of labels or notes, and the empty ones."""
        label_counts = {
            column: sum(_is_text(x) and not _FORMATTED_NUMBER.fullmatch(x) for x in self.cells[column])
            for column in self._text_counts.index
        }
        counts = self.cells.count().tolist()
        return [column for column in range(self.width) if counts[column] >= max(1, 2 * label_counts.get(column, 0))]

    def find_columns(self, pattern: str) -> list[int]:
        """Return the indices of the columns whose name, in lower case, contains `pattern`."""
        return [index for index, name in enumerate(self.names) if re.search(pattern, name.lower())]

    def get_values(
        self, columns: Sequence[int], *, allow_empty: bool = False, allow_thousands: bool = True
    ) -> NDArray[np.float64]:
        """Return (row, column) numbers, or raise a PatError that names the first invalid cell.

        `allow_thousands=False` states that no value can reach 1000, so that "1,794" is 1.794.
        """
        selected = self.cells[list(columns)]
        is_invalid = np.zeros(selected.shape, bool) if allow_empty else selected.isna().to_numpy(copy=True)
        for index in np.flatnonzero(np.isin(columns, self._text_counts.index)):
            is_invalid[:, index] |= [_is_text(cell) for cell in selected.iloc[:, index]]
        invalid = [(row, columns[index]) for row, index in np.argwhere(is_invalid[: is_invalid.any(1).argmax() + 1])]
        if 0 in self._text_counts.index:
            invalid += [(row, 0) for row, cell in enumerate(self.cells[0]) if _SUMMARY_LABEL.fullmatch(str(cell))]
        if invalid:
            row, column = min(invalid)
            cell = self.cells.iat[row, column]
            raise PatError(
                f"{self.describe_cell(row, column)} has {repr(cell[:40]) if isinstance(cell, str) else 'no value'} "
                "where a number belongs. Write plain numbers, with one decimal mark, no units and no summary rows."
            )
        if self.ambiguous_cell and allow_thousands:
            line_number, text = self.ambiguous_cell
            raise PatError(
                f"Line {line_number} of {self.file_name} has {text!r}, whose mark may separate thousands or decimals. "
                "Remove the marks between thousands, or write one number with four decimals."
            )
        return selected.to_numpy(np.float64)

    def describe_cell(self, row: int, column: int) -> str:
        """Return a cell's position for a message."""
        name = repr(self.names[column][:40]) if self.names else column + 1
        return f"Line {self.cells.index[row]} of {self.file_name}, column {name},"

    def find_channel_column(self) -> int | None:
        """Return the index of the column that is named as the channel number."""
        patterns = (rf"^\W*({names})[\W_]*(no|nr|num|number|id|index|name)?\W*(\[.*)?$" for names in _CHANNEL_NAMES)
        columns = (column for pattern in patterns for column in self.find_columns(pattern))
        return next(
            (column for column in columns if self.names[column] or (column == 0 and self.cells[0].count())), None
        )

    def get_row_order(self, column: int | None) -> NDArray[np.intp]:
        """Return the row indices in the order of a column of distinct numbers, or of labels such as "E12"."""
        if column is None:
            return np.arange(len(self.cells))
        if self._text_counts.get(column) == len(self.cells):
            keys = np.array(parse_numbered_labels(self.cells[column].tolist()) or range(len(self.cells)))
        else:
            keys = self.get_values([column], allow_thousands=False)[:, 0]
            keys = checks.frozen_array(keys, f"numbers in column {column + 1} of {self.file_name}")
        order = np.argsort(keys, kind="stable")
        if (repeats := np.flatnonzero(~(np.diff(keys[order]) > 0))).size:
            row = order[repeats[0] + 1]
            raise PatError(f"{self.describe_cell(row, column)} has {keys[row]:g}, but each row needs its own number.")
        return order

    def find_unit(self, columns: Sequence[int], units: Mapping[str, float]) -> str | None:
        """Return the unit in the names of `columns`, or else in the heading."""
        names = [self.names[column] for column in columns if self.names]
        matches = {parse_unit(name, units, self.file_name) for name in names} - {None}
        if len({units[unit] for unit in matches if unit}) > 1:
            raise PatError(f"The columns {names} of {self.file_name} are in different units. Give them all in one.")
        return matches.pop() if matches else unit_in(_abbreviate_units(self.title), units, in_prose=True)


def parse_unit(name: str, units: Mapping[str, float], file_name: str) -> str | None:
    """Return the unit in a name such as `x_mm` or `x (inches)`, or None without one. Raise for an unsupported one."""
    unit = unit_in(text := _abbreviate_units(name), units)
    if unit is None and _UNSUPPORTED_UNIT.search(text):
        raise PatError(f"The unit of {name[:40]!r} in {file_name} is not supported. Use one of {', '.join(units)}.")
    return unit


def parse_numbered_labels(labels: Sequence[str]) -> list[int] | None:
    """Return the numbers in labels such as "ch1" and "ch10", if they differ in nothing else."""
    parts = [re.fullmatch(r"(\D*)(\d{1,9})(\D*)", label.lower()) for label in labels]
    matches = [match for match in parts if match]
    is_uniform = len(matches) == len(labels) and len({(match[1], match[3]) for match in matches}) == 1
    return [int(match[2]) for match in matches] if is_uniform else None


def is_numbering(values: NDArray[np.float64]) -> bool:
    """Return whether `values` are four or more consecutive integers, in any order."""
    return len(values) > 3 and values[0].is_integer() and bool((np.diff(np.sort(values)) == 1).all())


def _is_text(cell: Any) -> bool:
    return isinstance(cell, str) and cell != _NAN


def _abbreviate_units(text: str) -> str:
    text = _UNIT_WORDS.sub(lambda match: _UNIT_PREFIXES[match[1]] + match[2][0], text.lower())
    text = re.sub(r"(?<=[mµμun]s)ecs?", "", re.sub("microns?", "um", text))
    return re.sub(r"inches|(?<=[(\[_])in(?=[)\]]|$)", "inch", text)
