"""The acquisition values that the other variables of a file declare for an array of signals."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_pat.core import checks
from napari_pat.core.acquisition import MAX_DELAY, MAX_DETECTORS, MAX_SAMPLES
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.io.axes import long_axes
from napari_pat.io.draft import FROM_VARIABLE, Ambiguous, Declaration, Proposals
from napari_pat.io.inference.precedence import describe_value, values_agree
from napari_pat.io.inference.response import center_response
from napari_pat.io.inference.table import LENGTH_UNITS, parse_unit
from napari_pat.io.positions import in_metres, position_variables
from napari_pat.io.stored import Stored
from napari_pat.io.units import SECONDS
from napari_pat.io.variables import Variables

_TIME_UNIT = "(?P<unit>[mµμun]?s|sec|seconds|samples?)?"
# Matched against the name in lower case, without separators and without its struct or group.
_NAME_PATTERNS = {
    "times": f"(t|times?|t(ime)?(array|axis|vector)){_TIME_UNIT}",
    "rate": "(fs|fsample|sampl(e|ing)(rate|freq|frequency))(?P<unit>[kmg]?hz)?",
    "step": f"(dt|timestep|sampl(e|ing)(interval|period)){_TIME_UNIT}",
    "start_time": f"(t0|tstart|starttime|timeoffset|(trigger|trig|acquisition|acq|daq|start)delay){_TIME_UNIT}",
    "delay": f"(delay|timedelay){_TIME_UNIT}",
    "blank_time": f"blank(ing)?time{_TIME_UNIT}",
    "delays": f"(element|channel|detector)?delays{_TIME_UNIT}",
    "speed": "(c|c0|(?P<unit>sos|soundspeed|speedofsound))(m(per)?s|mps)?",
    "wavelengths": "(wavelengths?|lambdas?|wls?)(nm)?",
    "band": "(pass)?band(hz)?",
    "response": "impulseresponse|irf|eir",
    **{name: f"grid{name}" for name in ("shape", "spacing", "center")},
}
_POSITIONS_NAME = re.compile(r"(?i)pos|coord|geom|loc|xy|(detector|sensor|element|transducer)s?(_\w+m)?$")
_HERTZ = {"hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}
# No record starts later, in any unit from seconds to nanoseconds. Larger values are dates.
_MAX_START_NUMBER = 1e5

Shape = tuple[int, ...]
Values = NDArray[np.float64]
Declarations = Iterator[tuple[str, Any, str]]  # (field, value, origin)


class Neighbours:
    """The small variables of a file, each read once however many arrays they are asked about."""

    def __init__(self, variables: Variables):
        self._lists = {name: array for name, array in variables.items() if len(long_axes(array.shape)) < 2}
        self._points = position_variables(variables)
        self._coordinates = list(_coordinate_names(self._lists))
        self._matches: dict[str, list[tuple[str, Values, str | None]]] = defaultdict(list)
        for name, array in self._lists.items():
            normalized = re.sub(r"[\W_]", "", re.split("[./]", name)[-1].lower())
            for kind, pattern in _NAME_PATTERNS.items():
                if (match := re.fullmatch(pattern, normalized)) and max(array.shape, default=1) <= MAX_SAMPLES:
                    values = array.load().ravel().astype(np.float64)
                    if np.isfinite(values).all():
                        self._matches[kind].append((f"{FROM_VARIABLE} {name!r}", values, match.groupdict().get("unit")))
        self._rates = list(self._find_rates())

    def propose(self, name: str, shape: Shape) -> Proposals:
        """Return the declarations for the variable `name`. Variables that disagree give an ambiguous one."""
        by_field = defaultdict(list)
        for field, value, origin in (
            *self._find_timing(shape),
            *self._find_medium_and_laser(shape),
            *self._find_detector_properties(shape),
            *self._find_field_of_view(),
        ):
            by_field[field].append(Declaration(value, origin))
        return {field: _combine(field, items) for field, items in by_field.items()} | self._detectors(name, shape)

    def find_sampling_rate(self, length: int) -> Declaration | None:
        """Return the rate that the variables declare for one trace of `length` samples."""
        rates = [Declaration(*item[1:]) for item in self._find_timing((length,)) if item[0] == "sampling_rate"]
        return _combine("sampling_rate", rates) if rates else None

    def _get_scalars(self, kind: str) -> list[tuple[str, float, str | None]]:
        return [(origin, float(values[0]), unit) for origin, values, unit in self._matches[kind] if values.size == 1]

    def _find_rates(self) -> Iterator[Declaration]:
        for origin, value, unit in self._get_scalars("rate"):
            # No scanner samples below 100 kHz or above 1 GHz, so the magnitude identifies Hz and MHz.
            if 1e5 <= (rate := value * _HERTZ[unit or "hz"]) <= 1e11:
                yield Declaration(rate, origin)
            elif unit is None and 1 <= value <= 1000:
                yield Declaration(value * 1e6, f"{origin}, taken as MHz")
        for origin, value, unit in self._get_scalars("step"):
            if 1e-11 <= (step := value * SECONDS.get(unit or "s", 1)) <= 1e-5:
                yield Declaration(float(f"{1 / step:.9g}"), origin)

    def _find_timing(self, shape: Shape) -> Declarations:
        yield from (("sampling_rate", *rate) for rate in self._rates)
        for origin, values, unit in self._matches["times"]:
            # A declared rate identifies the unit of the times.
            for candidate in [unit] if unit in SECONDS else SECONDS if self._rates else ["s"]:
                timing = from_times(values, candidate, origin) if values.size in shape else {}
                if timing and self._rates:
                    rate = timing.pop("sampling_rate")[0]
                    timing = timing if np.isclose(rate, self._rates[0].value, rtol=1e-3) else {}
                yield from ((field, *declaration) for field, declaration in timing.items())
        for field in ("start_time", "blank_time"):
            for origin, value, unit in self._get_scalars(field):
                if abs(value) <= _MAX_START_NUMBER:
                    yield field, *self._convert_to_seconds(value, unit, origin, 0.01)
        for origin, value, _ in self._get_scalars("delay"):
            if value and not self._matches["start_time"]:
                yield "start_time", Ambiguous(), f"{origin} is {value:g}, and may delay the laser or the recording"

    def _convert_to_seconds(self, values: Any, unit: str | None, origin: str, limit: float) -> Declaration:
        """Without a unit only seconds are accepted, as µs, ns and samples cannot be distinguished."""
        is_sample_count = unit in ("sample", "samples")
        if is_sample_count and self._rates:
            return Declaration(values / self._rates[0].value, origin)
        scale, largest = SECONDS.get(unit or "s", 1), np.abs(values).max()
        if is_sample_count or largest * scale > limit:
            return Declaration(Ambiguous(), f"{origin} reaches {largest:g}, which cannot be converted to seconds")
        return Declaration(values * scale, origin)

    def _find_medium_and_laser(self, shape: Shape) -> Declarations:
        for origin, value, full_name in self._get_scalars("speed"):
            low, high = checks.SOUND_SPEED_RANGE if full_name else (1300, 1700)
            if low <= value <= high:
                yield "sound_speed", value, origin
            elif full_name and 1.3 <= value <= 1.7:
                yield "sound_speed", value * 1e3, f"{origin}, taken as mm/µs"
        # Two axes are the detectors' and the time's.
        others = sorted(shape[axis] for axis in long_axes(shape))[:-2]
        for origin, values, _ in self._matches["wavelengths"]:
            nanometres = np.round(values * 1e9, 3) if (values < 1e-3).all() else values
            if not ((nanometres >= 200) & (nanometres <= 20_000)).all():
                continue
            wavelengths = tuple(nanometres.tolist())
            if values.size in others or (values.size == 1 and len(others) < 2):
                yield "wavelengths", wavelengths, origin
            else:
                # The order of the pulses is unknown, but a profile must still name the same wavelengths.
                reason = f"{origin} holds the {describe_value('wavelengths', wavelengths)}"
                yield "wavelengths", Ambiguous((wavelengths,), is_required=False), reason

    def _find_detector_properties(self, shape: Shape) -> Declarations:
        for origin, values, _ in self._matches["band"]:
            if values.size == 2 and 0 <= values[0] < values[1] and values[1] >= 1e5:
                yield "band", tuple(values.tolist()), origin
        for origin, values, unit in self._matches["delays"]:
            if values.size > 1 and values.size in shape:
                yield "delays", *self._convert_to_seconds(values, unit, origin, MAX_DELAY)
        for origin, values, _ in self._matches["response"]:
            if values.size > 2 and np.ptp(values):
                yield "impulse_response", center_response(values), origin

    def _find_field_of_view(self) -> Declarations:
        shapes, centers = self._matches["shape"], self._matches["center"]
        if shapes and (spacings := self._get_scalars("spacing")):
            try:
                grid = Grid(shapes[0][1].tolist(), spacings[0][1], centers[0][1] if centers else None)
            except PatError:
                return  # not a grid in metres; the view does not affect the signals
            yield "field_of_view", grid, f"{shapes[0][0]} and {spacings[0][0]}"

    def _detectors(self, name: str, shape: Shape) -> Proposals:
        """From the only list of points, or the only lists of x and y, with a length that the signals have."""
        tables = [other for other, points in self._points.items() if other != name and max(points.shape) in shape]
        if len(tables) > 1:
            tables = [other for other in tables if _POSITIONS_NAME.search(other)] or tables
        if len(tables) == 1:
            origin, is_named = f"{FROM_VARIABLE} {tables[0]!r}", bool(_POSITIONS_NAME.search(tables[0]))
            return _positions(self._points[tables[0]].load(), tables[0], origin, is_named=is_named)
        found = []
        for names in (names for names in self._coordinates if max(self._lists[names[0]].shape) in shape):
            columns = [self._lists[name].load().ravel() for name in names]
            # Two even ramps are the axes of an image.
            if sum(is_ramp(column) or is_ramp(column[::-1]) for column in columns) < 2:
                origin = f"the variables {' and '.join(map(repr, names))}"
                found.append(_positions(np.column_stack(columns), names[0], origin))
        return found[0] if len(found) == 1 and not tables else {}


def _combine(field: str, declarations: list[Declaration]) -> Declaration:
    """Return the first usable declaration, or an ambiguous one if the usable ones disagree."""
    usable = [item for item in declarations if not isinstance(item.value, Ambiguous)]
    if all(values_agree(field, usable[0].value, item.value) for item in usable):
        return (usable or declarations)[0]
    reason = " and ".join(f"{origin} gives the {describe_value(field, value)}" for value, origin in usable)
    return Declaration(Ambiguous(tuple(item.value for item in usable)), reason)


def from_times(times: NDArray[Any], unit: str | None, origin: str) -> Proposals:
    """The timing of evenly rising times. Without a unit only seconds count, as µs and ns cannot be told apart."""
    seconds = times.astype(np.float64) * SECONDS[unit or "s"]
    if not is_ramp(seconds) or np.abs(seconds).max() > 0.01:
        return {}
    rate = float(f"{(len(seconds) - 1) / (seconds[-1] - seconds[0]):.9g}")
    # Times from 0 are usually computed as index / rate, and do not declare the trigger delay.
    values = {"sampling_rate": rate} | ({"start_time": float(seconds[0])} if seconds[0] else {})
    return {name: Declaration(value, origin) for name, value in values.items()}


def is_ramp(values: NDArray[Any]) -> bool:
    """Whether values rise in even steps, give or take their rounding."""
    if len(values) < 4 or not np.isfinite(values).all():
        return False
    even, step = np.linspace(float(values[0]), float(values[-1]), len(values), retstep=True)
    return bool(step > 0 and np.abs(values - even).max() < 0.3 * step)


def _coordinate_names(lists: dict[str, Stored]) -> Iterator[list[str]]:
    """Lists of one length whose names differ only in x, y and z, such as `x_det` and `y_det`."""
    for name, array in lists.items():
        if 3 < max(array.shape, default=1) <= MAX_DETECTORS:
            for match in re.finditer("[xX]", name):
                letters = "yz" if match[0] == "x" else "YZ"
                others = (name[: match.start()] + letter + name[match.end() :] for letter in letters)
                if partners := [other for other in others if other in lists and lists[other].shape == array.shape]:
                    yield [name, *partners]


def _positions(points: NDArray[Any], name: str, origin: str, *, is_named: bool = True) -> Proposals:
    """A table whose name does not identify it is only assumed to hold the positions."""
    try:
        unit = parse_unit(name, LENGTH_UNITS, origin) or ("mm" if np.abs(points).max() >= 1 else None)
        item = in_metres(points, unit, name), f"{origin}, in {unit or 'm'}"
    except PatError:
        return {}  # not positions, or in an unknown unit, so the user is asked
    return {"detectors": Declaration(*item) if is_named else item}
