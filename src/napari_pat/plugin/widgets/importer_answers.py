"""What Import can be told about signals or images, and the scan that those answers make."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

from napari_pat.core.acquisition import Acquisition, WaveModel
from napari_pat.core.scan import Scan
from napari_pat.core.settings import Settings
from napari_pat.io.completion import complete_scan
from napari_pat.io.draft import Ambiguous, Drafts, Incomplete
from napari_pat.io.inference.precedence import FIELD_DEFAULTS, Entries, rank_candidate, values_agree
from napari_pat.io.profile import Profile
from napari_pat.workflows.calibration import with_radius

# Only the forms give these, whatever the selected array has.
_CLEARED_FIELDS = (
    "sound_speed",
    "wavelengths",
    "couplant_transmission",
    "start_time",
    "blank_time",
    "wave_model",
    "phase",
)


def _field(default: Any, unit: str, description: str, empty: str = "", **more: Any) -> Any:
    return Field(default, description=description, json_schema_extra={"unit": unit, "empty": empty}, **more)


class Recording(Settings):
    sampling_rate: float | None = _field(None, "Hz", "How fast the signals were sampled.", "needed", gt=0)
    start_time: float = _field(0.0, "s", "The time of the first sample after the laser pulse.")
    sound_speed: float | None = _field(None, "m/s", "Reconstruct can change it later.", "1540, assumed", gt=0)
    wavelengths: tuple[float, ...] | None = _field(None, "nm", "In their order, with commas between.", "unknown")


class Corrections(Settings):
    invert: bool = Field(default=False, description="For an amplifier that inverts: absorbers then come out dark.")
    phase: float | None = _field(
        None, "°", "The detectors' phase shift: solid discs then come out as rings.", "automatic", ge=-360, le=360
    )
    reverse: bool = Field(default=False, title="Reverse channels", description="The wrong order mirrors the image.")
    rotation: float = _field(0.0, "°", "Turn the array clockwise about the origin.")
    radius: float | None = _field(None, "m", "Move a ring's elements to this radius.", "as given", gt=0)
    blank_time: float = _field(0.0, "s", "Ignore the laser's pick-up before this time.", ge=0)
    wave_model: WaveModel | None = Field(
        default=None, description="slice: real waves from a lit plane. 2d: a 2-D simulation. 3d: a volume."
    )


class ResponseRate(Settings):
    response_sampling_rate: float | None = _field(
        None, "Hz", "For a response whose file states no sampling rate.", "from its file", title="Response rate", gt=0
    )


class Pixels(Settings):
    spacing: float | None = _field(None, "m", "The width of a pixel.", "needed", title="Pixel size", gt=0)
    wavelengths: tuple[float, ...] | None = _field(None, "nm", "In their order, with commas between.", "unknown")


def scan_reader(
    drafts: Drafts,
    variable: str,
    axes: Any,
    array: Acquisition,
    recording: Recording,
    corrections: Corrections,
    calibration: Mapping[str, Any],
    stored: Entries,
    conflicts: Collection[str],
) -> Callable[[], Scan]:
    """Return a call that makes the scan, and can run in another thread.

    Args:
        calibration: The keywords of `pat.read` for the measured response, delays and radii.
        stored: The entries of the loaded profile.
        conflicts: The fields that the user has answered because the file is ambiguous or contradicts the profile.
    """
    draft = drafts.by_name[variable]
    declared = rank_candidate(draft)
    values = recording.model_dump() | corrections.model_dump(include={"wave_model", "blank_time"})
    values["phase"] = corrections.phase and float(np.radians(corrections.phase))
    if corrections.wave_model is None and array.wave_model == "3d":
        values["wave_model"] = "3d"
    values = {
        name: value
        for name, value in values.items()
        if value is not None
        and (name in conflicts or name not in draft.facts)
        and (name in declared or name == "wave_model" or value != FIELD_DEFAULTS[name])
    }
    if "sampling_rate" not in values | dict(draft.facts):
        raise Incomplete("Give the sampling rate.")
    geometry = {name: getattr(array, name) for name in ("detectors", "directions", "field_of_view")}
    geometry = _corrected(geometry, corrections)
    values["detectors"] = geometry["detectors"]
    sources = {name: "given in Import" for name in values if name != "detectors"}
    for name, entry in (*stored.items(), *declared.items()):
        is_comparable = name in values and entry.source and not isinstance(entry.value, Ambiguous)
        if is_comparable and values_agree(name, entry.value, values[name]):
            sources[name] = str(entry.source)
    cleared = {name: FIELD_DEFAULTS[name] for name in _CLEARED_FIELDS}
    # As a profile, the array's other values are checked against the file's.
    profile = Profile(array.replace(**cleared, **geometry))
    layout = {"variable": variable, "axes": axes, "polarity": -1 if corrections.invert else 1}
    return partial(complete_scan, drafts, profile=profile, sources=sources, **layout, **values, **calibration)


def _corrected(array: dict[str, Any], corrections: Corrections) -> dict[str, Any]:
    if corrections.radius:
        array["detectors"] = with_radius(array["detectors"], corrections.radius)
    angle = np.radians(corrections.rotation)
    turn = np.eye(array["detectors"].shape[1])
    turn[:2, :2] = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    for name in ("detectors", "directions"):
        if array[name] is not None:
            array[name] = array[name][:: -1 if corrections.reverse else 1] @ turn
    if angle and array["field_of_view"] and any(array["field_of_view"].center):
        array["field_of_view"] = None  # a probe's view would stay behind
    return array
