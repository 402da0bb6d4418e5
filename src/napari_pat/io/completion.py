"""Join what a file says with what the user says, into a scan or an image."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_pat.core.acquisition import MEASURED_RESPONSE, Acquisition
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.scan import Scan
from napari_pat.io.axes import IMAGE_AXES, SIGNAL_AXES, arrange, deinterleave, infer_axes, long_axes, parse_axes
from napari_pat.io.draft import Draft, Drafts, Incomplete
from napari_pat.io.inference.precedence import (
    Entry,
    Rank,
    rank_acquisition,
    rank_candidate,
    rank_recorded,
)
from napari_pat.io.inference.resolve import (
    build_acquisition,
    rank_arguments,
    resolve_entries,
    select_calibration,
    warn_of_assumptions,
)
from napari_pat.io.profile import Profile, check_polarity
from napari_pat.io.stored import Stored

_REQUIRED_FIELDS = {"detectors": "detector positions", "sampling_rate": "sampling rate"}

ProfileLike = Profile | str | PathLike[str] | None


def complete_scan(
    drafts: Drafts,
    *,
    acquisition: Acquisition | None = None,
    profile: ProfileLike = None,
    variable: str | None = None,
    axes: str | Sequence[str] | None = None,
    polarity: int | None = None,
    **values: Any,
) -> Scan:
    """Return the scan of a bare array. `precedence.Rank` orders `values`, `acquisition`, the file and `profile`."""
    profile = _load_profile(profile)
    keywords, external = rank_arguments(values, acquisition)
    if profile and not external:
        external = rank_acquisition(profile.acquisition, in_profile=True)
    detectors = (external | keywords).get("detectors")
    detector_count = len(detectors.value) if detectors else None
    variable = drafts.choose(variable, detector_count, profile.variable if profile else None)
    draft = drafts.by_name[variable]
    shape, from_file = draft.array.shape, rank_candidate(draft)
    if (
        "detectors" in draft.proposals
        and len(from_file["detectors"].value) != detector_count
        and detector_count in shape
    ):
        del from_file["detectors"]  # a table that matches another axis, such as the stage positions
    if missing := [name for name in _REQUIRED_FIELDS if name not in keywords | external | from_file]:
        raise Incomplete(
            f"{drafts.name} does not state its {' or '.join(_REQUIRED_FIELDS[name] for name in missing)}. Open it in "
            "napari's Import widget, which also saves a scanner profile for --profile. In Python, give profile=, "
            f"acquisition= or {' and '.join(f'{name}=' for name in missing)} (spacing= for images). "
            f"{draft.hint}".rstrip()
        )
    entries = resolve_entries(drafts.name, keywords, from_file, external)
    warn_of_assumptions(drafts.name, entries, {name: from_file.get(name) for name in draft.proposals})

    detector_count, samples = len(entries["detectors"].value), entries.get("samples")
    wavelength_count = np.size(entries["wavelengths"].value) if "wavelengths" in entries else 0
    axes = axes or draft.axes
    if axes is None and profile and profile.axes and len(profile.axes) in (len(shape), len(long_axes(shape))):
        axes = profile.axes
    if samples and samples.rank == Rank.PRESET_DEFAULT:
        samples = None
    if axes is None:
        axes = infer_axes(shape, detector_count, samples.value if samples else None, wavelength_count)
    names = parse_axes(axes)
    array = _with_wavelengths(arrange(draft.array, names, SIGNAL_AXES), wavelength_count)
    if array.shape[2] != detector_count:
        raise Incomplete(
            f"There are {detector_count} detectors, but {drafts.name} has {array.shape[2]} traces a frame. "
            "Check the detector array and the axes."
        )
    if samples and samples.value != array.shape[3]:
        raise Incomplete(
            f"The acquisition has {samples.value} samples, but the traces of {drafts.name} have {array.shape[3]}. "
            f"If that is right, add samples={array.shape[3]}."
        )
    entries["samples"] = Entry(Rank.FILE, array.shape[3])
    if "impulse_response" in draft.proposals and entries["impulse_response"].rank == Rank.FILE:
        entries["impulse_response"] = entries["impulse_response"]._replace(source=MEASURED_RESPONSE)
    if polarity is None:
        polarity = profile.polarity if profile else draft.polarity
    check_polarity(polarity)
    return Scan(
        array.stack(None if polarity == 1 else -1),
        build_acquisition(entries),
        layers=draft.layers,
        provenance={"format": drafts.format, "variable": variable, "axes": list(names), "polarity": polarity},
        name=Path(drafts.name).stem if drafts.path else drafts.name,
        source=drafts.path,
    )


def complete_image(
    drafts: Drafts,
    *,
    spacing: float | None = None,
    grid: Grid | None = None,
    variable: str | None = None,
    axes: str | Sequence[str] | None = None,
    wavelengths: ArrayLike | None = None,
    **other: Any,
) -> Image:
    """A stack of images, with pixels `spacing` metres wide or on `grid`."""
    if other:
        raise PatError(f"spacing= and grid= open an array as images, which have no {next(iter(other))}=.")
    draft = drafts.by_name[drafts.choose(variable)]
    count = 0 if wavelengths is None else np.size(wavelengths)
    names = _image_axes(draft, grid) if axes is None else parse_axes(axes, IMAGE_AXES)
    order = tuple(name for name in IMAGE_AXES if name != "z" or name in names)
    array = _with_wavelengths(arrange(draft.array, names, order), count)
    return Image(
        array.stack(),
        grid or Grid(array.shape[2:], spacing or 0),
        wavelengths=wavelengths,
        provenance={"imported": drafts.format},
        name=Path(drafts.name).stem if drafts.path else drafts.name,
        source=drafts.path,
    )


def override(
    scan: Scan,
    *,
    acquisition: Acquisition | None = None,
    profile: ProfileLike = None,
    polarity: int | None = None,
    **values: Any,
) -> Scan:
    """Return the scan of a self-describing file with the caller's values, and with the calibration in `profile`."""
    if acquisition is None and profile is None and polarity is None and not values:
        return scan
    file_name = scan.source.name if scan.source else scan.name
    keywords, external = rank_arguments(values, acquisition)
    if (profile := _load_profile(profile)) and not external:
        external = select_calibration(file_name, scan.acquisition, profile)
    entries = resolve_entries(file_name, keywords, rank_recorded(scan.acquisition), external)
    check_polarity(1 if polarity is None else polarity)
    signals = Stored.of(scan.signals).stack(-1) if polarity == -1 else scan.signals
    return scan.replace(signals=signals, acquisition=build_acquisition(entries))


def _load_profile(profile: ProfileLike) -> Profile | None:
    return profile if isinstance(profile, Profile | None) else Profile.load(profile)


def _with_wavelengths(array: Stored, count: int) -> Stored:
    return deinterleave(array, count) if count > 1 and array.shape[1] == 1 else array


def _image_axes(draft: Draft, grid: Grid | None) -> tuple[str, ...]:
    if draft.image_axes and (grid is None or grid.ndim == 2):
        return draft.image_axes
    plane = IMAGE_AXES[-(grid.ndim if grid else 2) :]
    return (*IMAGE_AXES[: max(0, min(2, len(draft.array.shape) - len(plane)))], *plane)
