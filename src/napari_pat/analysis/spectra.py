"""Absorption spectra: the published ones in `spectra.csv`, which names its sources, and the user's own."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from napari_pat.core import checks
from napari_pat.core.errors import PatError

ABSORBERS = ("HbO2", "Hb", "melanin", "water", "lipid", "ICG")
BLOOD_MOLARITY = 150 / 64_500
# Molar extinction is decadic. It is taken at the molarity of whole blood, so that a user's Hb matches ours.
UNITS = {"1/m": 1.0, "1/cm": 100.0, "1/mm": 1000.0, "1/(cm M)": 100 * math.log(10) * BLOOD_MOLARITY}


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Absorption coefficients in 1/m, at rising wavelengths in nm."""

    name: str
    wavelengths: NDArray[np.float64]
    values: NDArray[np.float64]

    def at(self, wavelengths: ArrayLike) -> NDArray[np.float64]:
        """Interpolate linearly, and never extrapolate."""
        first, last = self.wavelengths[[0, -1]]
        if outside := [f"{w:g}" for w in checks.wavelengths(wavelengths) if not first - 0.01 <= w <= last + 0.01]:
            raise PatError(
                f"The spectrum of {self.name} covers {first:g} to {last:g} nm, but not {', '.join(outside)} nm. "
                "Leave those wavelengths out, or give a spectrum of your own that covers them."
            )
        return np.asarray(np.interp(np.asarray(wavelengths, float), self.wavelengths, self.values))


def absorption(name: str, wavelengths: ArrayLike) -> NDArray[np.float64]:
    """The absorption coefficient in 1/m, at wavelengths in nm.

    `HbO2` and `Hb` are whole blood of 150 g/L, `melanin` is a melanosome's interior, `water` and `lipid` are
    pure, and `ICG` is 1 µM in plasma.
    """
    return spectrum(name).at(wavelengths)


def spectrum(name: str, own: Mapping[str, Spectrum] | None = None) -> Spectrum:
    """Look a spectrum up in any letter case. The user's own come before the published ones."""
    known = {**_published(), **(own or {})}
    for candidate in reversed(known.values()):
        if candidate.name.casefold() == name.casefold():
            return candidate
    raise PatError(f"There is no spectrum of {name!r}. Choose from {', '.join(known)}, or give a file of spectra.")


def read_spectra(path: str | Path, unit: str | None = None) -> dict[str, Spectrum]:
    """Read a table of wavelengths in nm, then one named column an absorber.

    A column's unit follows its name in brackets, as in `methylene blue [1/cm]`, or else is `unit`.
    """
    from napari_pat.io.text_table import read_table

    table = read_table(Path(path))
    if len(columns := table.get_numeric_columns()) < 2 or not table.names:
        raise PatError(f"{Path(path).name} needs a header, a column of wavelengths and a named column an absorber.")
    wavelength_column = next(iter(table.find_columns(r"^(wave ?length|lambda|λ|wl\b|nm\b)")), columns[0])
    wavelengths = table.get_values([wavelength_column])[:, 0]
    spectra = {}
    for index in columns:
        if index == wavelength_column or not (column := table.names[index]):
            continue
        name, factor = _name_and_factor(column, unit)
        if factor is None:
            raise PatError(
                f"The unit of {column!r} in {Path(path).name} is not known. Write one of {', '.join(UNITS)} after "
                f"its name, as in '{name} [1/cm]', or set `spectra_unit`."
            )
        name = next((known for known in ABSORBERS if known.casefold() == name.casefold()), name)
        if name in spectra:
            raise PatError(f"{Path(path).name} has two columns named {name!r}. Rename one.")
        rows = pd.DataFrame({"nm": wavelengths, "value": table.get_values([index], allow_empty=True)[:, 0]})
        rows = rows.dropna(subset="value").drop_duplicates()
        if len(repeats := rows[rows.duplicated("nm")]):
            raise PatError(
                f"{table.describe_cell(repeats.index[0], index)} has a second value for {repeats['nm'].iloc[0]:g} nm. "
                "Keep one row for each wavelength."
            )
        spectra[name] = _spectrum(name, rows["nm"], rows["value"] * factor)
    return spectra


def _name_and_factor(column: str, unit: str | None) -> tuple[str, float | None]:
    """Part a column's name from its unit, which may be spelled as in `(cm-1)` or `[cm^-1/M]`."""
    found = re.fullmatch(r"(.+?)\s*(?:\[([^][]*)\]|\(([^()]*(?:1/|-1)[^()]*)\))", column.strip())
    if found is None:
        return column.strip(), UNITS.get(unit or "")
    letters = re.sub(r"[\s^()*·]", "", found[2] or found[3] or "")
    letters = re.sub("C[mM]|MM|Mm", lambda match: match[0].lower(), letters)
    spelled = re.sub(r"^([cm]?m)-1", r"1/\1", letters)
    return found[1], UNITS.get("1/(cm M)" if spelled in ("1/cmM", "1/cm/M", "1/cmM-1", "M-1cm-1") else spelled)


def _spectrum(name: str, wavelengths: pd.Series, values: pd.Series) -> Spectrum:
    merged = values.set_axis(wavelengths).dropna().sort_index()
    if merged.empty:
        raise PatError(f"The spectrum of {name} holds no numbers.")
    return Spectrum(name, np.array(checks.wavelengths(merged.index)), checks.frozen_array(merged, f"{name} spectrum"))


@cache
def _published() -> dict[str, Spectrum]:
    table = pd.read_csv(Path(__file__).with_suffix(".csv"), comment="#")
    return {name: _spectrum(name, table["nm"], table[name]) for name in ABSORBERS}
