"""Merge the acquisition values of a call, a file and a profile. Only the call overrides what a file declares."""

from collections.abc import Mapping
from dataclasses import fields
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from napari_pat.core.acquisition import ASSUMED, CALIBRATED, MEASURED_RESPONSE, PRESET, Acquisition
from napari_pat.core.arrays import PresetAcquisition
from napari_pat.core.errors import warn
from napari_pat.core.geometry import fit_center, in_space, move_to_radii
from napari_pat.io.draft import FROM_FILE, Ambiguous, Declaration, Draft, Incomplete

FIELD_DEFAULTS = {item.name: item.default for item in fields(Acquisition) if item.name != "sources"}
MEASURED_RADII = "moved to measured radii"
PASSED = "given when the file was read"
_POSITION_TOLERANCE = 1e-5  # m; covers positions rounded to 0.01 mm
# Calibration estimates these from one scan, so they describe that scan as much as the scanner.
_SCAN_DEPENDENT_FIELDS = ("sound_speed", "band", "blank_time")
_DISPLAY_UNITS = {
    "sampling_rate": ("MHz", 1e6),
    "start_time": ("µs", 1e-6),
    "blank_time": ("µs", 1e-6),
    "sound_speed": ("m/s", 1),
    "wavelengths": ("nm", 1),
    "band": ("MHz", 1e6),
    "phase": ("rad", 1),
}


class Rank(IntEnum):
    """The precedence of a value, highest first."""

    KEYWORD = auto()  # a keyword argument of this call
    ACQUISITION = auto()  # a value that the user put into `acquisition=`
    FILE = auto()
    STORED = auto()  # from a profile or from another scan; it must agree with FILE
    ESTIMATED = auto()  # from another scan's calibration
    FIELD_DEFAULT = auto()  # equal to Acquisition's default, so possibly never chosen
    FORMAT_DEFAULT = auto()  # a reader's assumption
    PRESET_DEFAULT = auto()


class Entry(NamedTuple):
    """One value of an acquisition, with its precedence and its text for `Acquisition.sources`."""

    rank: Rank
    value: Any
    source: str | None = None


Entries = dict[str, Entry]


def rank_keywords(values: Mapping[str, Any], sources: Mapping[str, str]) -> Entries:
    """Return the entries of a call's keyword arguments."""
    # A source distinguishes a chosen `start_time=0` from the default, once the acquisition is in a profile.
    return {
        name: Entry(Rank.KEYWORD, value, sources.get(name, PASSED if _is_field_default(name, value) else None))
        for name, value in values.items()
    }


def rank_acquisition(acquisition: Acquisition, *, in_profile: bool) -> Entries:
    """Return the entries of `acquisition=`, or of a profile's acquisition, which never states a sample count."""
    entries = {}
    for name in FIELD_DEFAULTS:
        if (value := getattr(acquisition, name)) is None:
            continue
        source = acquisition.sources.get(name)
        if (
            source in (ASSUMED, PRESET)
            or (in_profile and name == "samples")
            or (isinstance(acquisition, PresetAcquisition) and acquisition.uses_default(name))
        ):
            rank = Rank.PRESET_DEFAULT
        elif source is None and _is_field_default(name, value):
            rank = Rank.FIELD_DEFAULT
        elif not in_profile and source in (None, PASSED, CALIBRATED, MEASURED_RESPONSE, MEASURED_RADII):
            rank = Rank.ACQUISITION
        elif name == "field_of_view" or (source == CALIBRATED and name in _SCAN_DEPENDENT_FIELDS):
            rank = Rank.ESTIMATED
        else:
            rank = Rank.STORED
        entries[name] = Entry(rank, value, source)
    return entries


def rank_candidate(candidate: Draft) -> Entries:
    """Return the entries of a file that holds a bare array."""
    return {name: Entry(Rank.FILE, value, FROM_FILE) for name, value in candidate.facts.items()} | {
        name: Entry(Rank.FILE if isinstance(item, Declaration) else Rank.FORMAT_DEFAULT, *item)
        for name, item in candidate.proposals.items()
    }


def rank_recorded(acquisition: Acquisition) -> Entries:
    """Return the entries of a self-describing file, whose format also defines the default time zero and wave model."""
    entries = rank_acquisition(acquisition, in_profile=False)
    unstated = {"sound_speed": acquisition.speed_is_guessed, "blank_time": not acquisition.blank_time}
    return {
        name: entry._replace(rank=Rank.FORMAT_DEFAULT if unstated.get(name) else Rank.FILE)
        for name, entry in entries.items()
    }


def merge_entries(file_name: str, keywords: Entries, from_file: Entries, external: Entries) -> Entries:
    """Return the entry of highest precedence for each field. `external` is from `acquisition=` or a profile.

    Raises:
        Incomplete: If `find_conflicts` finds a conflict in a field that is not among `keywords`.
    """
    conflicts = find_conflicts(file_name, from_file, external)
    if unresolved := [name for name in conflicts if name not in keywords]:
        raise Incomplete(
            f"{' '.join(conflicts[name] for name in unresolved)} Pass the right value as "
            f"{' and '.join(f'{name}=' for name in unresolved)}, or correct the file or the scanner profile."
        )
    merged = {}
    for name in FIELD_DEFAULTS:
        candidates = [x[name] for x in (keywords, from_file, external) if name in x]
        if candidates := [entry for entry in candidates if not isinstance(entry.value, Ambiguous)]:
            merged[name] = min(candidates, key=lambda entry: entry.rank)
    for name, entry in external.items():
        if name in keywords or (declared := from_file.get(name)) is None or declared.rank != Rank.FILE:
            continue
        if entry.rank == Rank.STORED:
            merged[name] = entry  # equal to the file's value, or its detectors at measured radii
        elif entry.rank == Rank.ACQUISITION and not _entries_agree(name, declared, entry):
            warn(f"{_describe_conflict(file_name, name, declared, entry, 'acquisition=')} The latter is used.")
    return merged


def find_conflicts(file_name: str, from_file: Entries, external: Entries) -> dict[str, str]:
    """Return a message for each field in which a stored value contradicts the file, or the file is ambiguous."""
    conflicts = {}
    for name, declared in from_file.items():
        entry = external.get(name)
        if declared.rank != Rank.FILE or (entry and entry.rank == Rank.ACQUISITION):
            continue
        if entry and entry.rank == Rank.STORED:
            if not _entries_agree(name, declared, entry):
                conflicts[name] = _describe_conflict(file_name, name, declared, entry, "the profile or acquisition")
        elif isinstance(declared.value, Ambiguous) and declared.value.is_required:
            conflicts[name] = f"In {file_name}, the {name.replace('_', ' ')} is ambiguous: {declared.source}."
    return conflicts


def values_agree(name: str, first: Any, second: Any) -> bool:
    """Return whether two values of the field `name` are equal to within the rounding of a saved file."""
    if name in ("wave_model", "field_of_view"):
        return bool(first == second)
    first, second = np.atleast_1d(first), np.atleast_1d(second)
    if name == "detectors":
        first, second = in_space(first), in_space(second)
    if first.shape != second.shape:
        return False
    tolerance = {"detectors": _POSITION_TOLERANCE, "start_time": 1e-9}.get(name, 1e-4 * np.abs(first).max(initial=0))
    return bool(np.allclose(first, second, rtol=0, atol=tolerance))


def detectors_agree(declared: Any, entry: Entry) -> bool:
    """Return whether `entry` holds the detectors `declared`, as they are or at measured radii."""
    if entry.source == MEASURED_RADII and np.shape(declared) == np.shape(entry.value):
        declared = move_to_radii(declared, np.linalg.norm(entry.value - fit_center(declared), axis=1))
    return values_agree("detectors", declared, entry.value)


def describe_value(name: str, value: Any) -> str:
    """Return a field's value as text, such as "sampling rate 40 MHz"."""
    words = name.replace("_", " ")
    if name == "detectors":
        return f"positions of {len(value)} detectors"
    if name not in _DISPLAY_UNITS:
        return f"{words} {value}" if isinstance(value, str) else words
    unit, scale = _DISPLAY_UNITS[name]
    numbers = [f"{number / scale:.6g}" for number in np.ravel(value)]
    return f"{words} {', '.join(numbers if len(numbers) <= 6 else [numbers[0], '…', numbers[-1]])} {unit}"


def _entries_agree(name: str, declared: Entry, entry: Entry) -> bool:
    candidates = declared.value.candidates if isinstance(declared.value, Ambiguous) else [declared.value]
    return not candidates or any(
        detectors_agree(value, entry) if name == "detectors" else values_agree(name, value, entry.value)
        for value in candidates
    )


def _describe_conflict(file_name: str, name: str, declared: Entry, entry: Entry, owner: str) -> str:
    if isinstance(declared.value, Ambiguous):
        return f"In {file_name}, {declared.source}, but {owner} has the {describe_value(name, entry.value)}."
    first, second = describe_value(name, declared.value), describe_value(name, entry.value)
    return f"{file_name} states the {first}, but {owner} has {'other values' if first == second else f'the {second}'}."


def _is_field_default(name: str, value: Any) -> bool:
    return isinstance(value, str | int | float) and value == FIELD_DEFAULTS.get(name)
