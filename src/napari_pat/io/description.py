"""The JSON in our own files, which says what their arrays mean."""

import json
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.paths import strip_directories
from napari_pat.core.scan import Scan
from napari_pat.core.stack import LazyStack
from napari_pat.io.stored import Stored, load_integers

VERSION = 1


def dumps(description: dict[str, Any]) -> str:
    """ASCII text with the version in it, which can stand in XML as it is."""
    text = json.dumps({"version": VERSION} | description, default=_plain)
    return text.translate({ord(character): f"\\u{ord(character):04x}" for character in "<>&"})


def loads(text: str, path: Path) -> dict[str, Any]:
    """The inverse of `dumps`."""
    description: dict[str, Any] = json.loads(text)
    check_version(description["version"], VERSION, path)
    return description


def check_version(found: int, known: int, path: Path) -> None:
    """Refuse a file from a later release."""
    if int(found) > known:
        raise PatError(f"{path.name} has format version {found}, but this release reads {known}. Update napari-pat.")


def describe(thing: Scan | Image | Labels) -> dict[str, Any]:
    """All but the array and the source's path."""
    if isinstance(thing, Labels):
        return {"type": "labels", "name": thing.name, "grid": thing.grid, "classes": thing.classes}
    shared = {
        "name": thing.name,
        "frames": thing.frames.to_dict("list"),
        "provenance": strip_directories(thing.provenance),
    }
    if isinstance(thing, Image):
        return {"type": "image", "grid": thing.grid, "wavelengths": thing.wavelengths} | shared
    return {"type": "scan", "acquisition": thing.acquisition, "pulse_energy": thing.pulse_energy} | shared


def restore_layer(description: dict[str, Any], array: Stored, path: Path) -> Image | Labels:
    """The image or the labels that `describe` described, from their (frame, wavelength, ...) array."""
    grid = Grid(**description["grid"])
    if description["type"] == "labels":
        return Labels(load_integers(array)[:, 0], grid, classes=description["classes"], name=description["name"])
    return Image(array.stack(), grid, wavelengths=description["wavelengths"], **_shared(description, path))


def restore_scan(description: dict[str, Any], signals: LazyStack, path: Path) -> Scan:
    """The scan that `describe` described."""
    acquisition = Acquisition.from_dict(description["acquisition"])
    return Scan(signals, acquisition, pulse_energy=description["pulse_energy"], **_shared(description, path))


def update_frames(described: pd.DataFrame, standard: pd.DataFrame) -> pd.DataFrame:
    """Return the `described` frame table, with the times and positions that another program changed in `standard`."""
    changes = {}
    for name, tolerance in (("time", 1e-5), ("z", 1e-9)):
        if name in standard and standard[name].notna().any():
            difference = standard[name] - described[name]
            # A standard's times have an origin of their own.
            if not (difference - (difference.median() if name == "time" else 0)).abs().max() <= tolerance:
                changes[name] = standard[name]
    return described.assign(**changes)


def _shared(description: dict[str, Any], path: Path) -> dict[str, Any]:
    frames = pd.DataFrame(description["frames"])
    return {"name": description["name"], "frames": frames, "provenance": description["provenance"], "source": path}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Grid | Acquisition):
        return value.to_dict()
    # A folder's name often holds a person's.
    return value.name if isinstance(value, PurePath) else str(value)
