"""Resolve the arguments of `pat.read` and a file's values into one consistent acquisition."""

from os import PathLike
from typing import Any

import numpy as np

from napari_pat.core import checks
from napari_pat.core.acquisition import CALIBRATED, MEASURED_RESPONSE, Acquisition
from napari_pat.core.errors import PatError, warn
from napari_pat.core.geometry import find_plane_axes
from napari_pat.io.inference.calibration_files import apply_radii, read_delays, read_impulse_response
from napari_pat.io.inference.precedence import (
    FIELD_DEFAULTS,
    MEASURED_RADII,
    Entries,
    Entry,
    Rank,
    describe_value,
    detectors_agree,
    merge_entries,
    rank_acquisition,
    rank_keywords,
    values_agree,
)
from napari_pat.io.inference.response import resample_response
from napari_pat.io.positions import read_positions
from napari_pat.io.profile import Profile

# No scanner format stores these, so they only ever come from a calibration.
_CALIBRATION_FIELDS = ("phase", "delays", "inverted_channels", "excluded_channels")
_CALIBRATION_OPTIONS = ("radii", "response_sampling_rate")


def rank_arguments(values: dict[str, Any], acquisition: Acquisition | None) -> tuple[Entries, Entries]:
    """Return the entries of the keyword arguments, and those of `acquisition`."""
    values = {name: value for name, value in values.items() if value is not None}
    sources = values.pop("sources", {})
    if unknown := [name for name in values if name not in (*FIELD_DEFAULTS, *_CALIBRATION_OPTIONS)]:
        raise PatError(
            f"{unknown[0]}= does not apply to this file. Bare arrays take acquisition, profile, variable, axes and "
            f"polarity, or spacing for images. Any scan takes {', '.join([*FIELD_DEFAULTS, *_CALIBRATION_OPTIONS])}."
        )
    if not isinstance(acquisition, Acquisition | None):
        raise PatError(f"acquisition= takes a pat.Acquisition, not {type(acquisition).__name__}.")
    if isinstance(values.get("detectors"), str | PathLike):
        values["detectors"] = read_positions(values["detectors"])
    if "detectors" in values:
        values["detectors"] = Acquisition(detectors=values["detectors"], sampling_rate=1e6, samples=1).detectors
    return rank_keywords(values, sources), rank_acquisition(acquisition, in_profile=False) if acquisition else {}


def select_calibration(file_name: str, recorded: Acquisition, profile: Profile) -> Entries:
    """Return the entries of `profile` that apply to a self-describing file: the calibration of the same array."""
    entries = rank_acquisition(profile.acquisition, in_profile=True)
    calibration = {
        name: entry
        for name, entry in entries.items()
        if name in _CALIBRATION_FIELDS or entry.source in (CALIBRATED, MEASURED_RESPONSE, MEASURED_RADII)
    }
    if not detectors_agree(recorded.detectors, entries["detectors"]):
        warn(f"{file_name} states other detector positions, so the scanner profile is not used.")
        return {}
    if not calibration:
        warn(f"{file_name} describes itself, and the scanner profile is not used, as it holds no calibration.")
    # The rate belongs to the profile's impulse response, and never replaces the file's.
    return calibration | {"sampling_rate": entries["sampling_rate"]._replace(rank=Rank.ESTIMATED)}


def resolve_entries(file_name: str, keywords: Entries, from_file: Entries, external: Entries) -> Entries:
    """Merge the entries, and keep the fields that depend on one another consistent."""
    entries = merge_entries(file_name, keywords, from_file, external)
    rate = checks.number(entries["sampling_rate"].value, "sampling rate", 1e5, 1e11, "Hz")
    if (response := entries.get("impulse_response")) and response is external.get("impulse_response"):
        resampled = resample_response(response.value, external["sampling_rate"].value, rate)
        entries["impulse_response"] = response._replace(value=resampled)
    if _is_replaced("detectors", from_file, entries) and entries["detectors"].rank == Rank.ACQUISITION:
        entries = _drop_entries(entries, from_file, "directions", "element_width")
    if _is_replaced("wavelengths", external, entries):
        entries = _drop_entries(entries, external, "couplant_transmission")
    return _load_calibration_files(_infer_dimensions(entries), keywords, rate)


def _load_calibration_files(entries: Entries, keywords: Entries, sampling_rate: float) -> Entries:
    """Apply the keywords that need the scan's sampling rate or positions."""
    options = {name: entry.value for name, entry in keywords.items()}
    detectors, loaded = entries["detectors"].value, {}
    if isinstance(path := options.get("impulse_response"), str | PathLike):
        response = read_impulse_response(path, sampling_rate, options.get("response_sampling_rate"))
        loaded["impulse_response"] = Entry(Rank.KEYWORD, response, MEASURED_RESPONSE)
    elif "response_sampling_rate" in options:
        raise PatError("response_sampling_rate= applies only when impulse_response= is the path of a file.")
    if isinstance(path := options.get("delays"), str | PathLike):
        loaded["delays"] = Entry(Rank.KEYWORD, read_delays(path, len(detectors), sampling_rate))
    if "radii" in options:
        loaded["detectors"] = Entry(Rank.KEYWORD, apply_radii(options["radii"], detectors), MEASURED_RADII)
    return entries | loaded


def _is_replaced(name: str, original: Entries, merged: Entries) -> bool:
    return name in original and not values_agree(name, original[name].value, merged[name].value)


def _drop_entries(merged: Entries, original: Entries, *names: str) -> Entries:
    return {name: entry for name, entry in merged.items() if name not in names or entry is not original.get(name)}


def _infer_dimensions(entries: Entries) -> Entries:
    """Choose a volume or a slice's plane from the positions, unless the wave model is stated."""
    if "wave_model" in entries and entries["wave_model"].rank < Rank.FIELD_DEFAULT:
        return entries
    if (axes := find_plane_axes(np.asarray(entries["detectors"].value))) is None:
        return entries | {
            "wave_model": Entry(Rank.FILE, "3d", "inferred, as the detectors do not lie on a plane curve")
        }
    if axes == (0, 1):
        return entries
    return entries | {
        name: entry._replace(value=np.asarray(entry.value)[:, axes])
        for name, entry in entries.items()
        if name in ("detectors", "directions")
    }


def warn_of_assumptions(file_name: str, entries: Entries, inferred: dict[str, Entry | None]) -> None:
    for name, entry in entries.items():
        # A variable with the field's own name and unit involves no assumption, and a view changes no value.
        is_exact = entry.source in (f"the variable {name!r}", f"the variable {name!r}, in m")
        if entry is inferred.get(name) and not is_exact and name != "field_of_view":
            warn(f"{file_name}: the {describe_value(name, entry.value)} came from {entry.source}. Check that.")
    if (rate := entries["sampling_rate"]).rank == Rank.PRESET_DEFAULT:
        warn(
            f"{file_name} states no sampling rate, so the array's default of {rate.value / 1e6:g} MHz is used. "
            "Pass sampling_rate= to pat.array."
        )


def build_acquisition(entries: Entries) -> Acquisition:
    sources = {name: entry.source for name, entry in entries.items() if entry.source}
    return Acquisition(**{name: entry.value for name, entry in entries.items()}, sources=sources)
