"""What `napari-pat info` says about each kind of thing."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.scan import Scan
from napari_pat.io.study import Study
from napari_pat.nets.model import Model

Facts = Iterator[tuple[str, str]]


def facts(thing: Scan | Image | Labels | Model | Study) -> list[tuple[str, str]]:
    """Rows of a name and a text. No signals are read."""
    if isinstance(thing, Study):
        return list(_study(thing))
    if isinstance(thing, Model):
        return list(_model(thing))
    if isinstance(thing, Labels):
        return [
            ("Labels", thing.name),
            ("Frames", str(len(thing.values))),
            ("Grid", _grid(thing.grid)),
            ("Classes", _classes(thing.classes)),
        ]
    return list(_scan(thing) if isinstance(thing, Scan) else _image(thing))


def _scan(scan: Scan) -> Facts:
    acquisition = scan.acquisition
    first, last = acquisition.times()[[0, -1]] * 1e6
    yield "Scan", scan.name
    yield "Frames", _frames(scan.frames)
    yield "Wavelengths", _wavelengths(acquisition.wavelengths, scan.signals.shape[1])
    yield "Detectors", str(len(acquisition.detectors))
    yield (
        "Samples",
        f"{acquisition.samples} at {acquisition.sampling_rate / 1e6:g} MHz, from {first:.4g} to {last:.4g} µs",
    )
    yield "Sound speed", f"{acquisition.sound_speed:.1f} m/s ({acquisition.source_of('sound_speed')})"
    yield "Wave model", acquisition.wave_model
    yield "Impulse response", "none" if acquisition.impulse_response is None else "recorded"
    if acquisition.band:
        yield "Pass band", f"{acquisition.band[0] / 1e6:g} to {acquisition.band[1] / 1e6:g} MHz"
    if scan.pulse_energy is not None:
        yield "Pulse energy", _span(scan.pulse_energy * 1e3, "mJ")
    yield "Default grid", _grid(acquisition.field_of_view) if acquisition.field_of_view else "fitted to the object"
    for name, layer in scan.layers.items():
        yield "Stored layer", f"{name} ({'regions' if isinstance(layer, tuple) else type(layer).__name__.lower()})"


def _image(image: Image) -> Facts:
    yield "Image", image.name
    yield "Frames", _frames(image.frames)
    yield "Wavelengths", _wavelengths(image.wavelengths, image.shape[1])
    yield "Grid", _grid(image.grid)
    for name, value in image.provenance.items():
        if name == "settings" and isinstance(value, dict):
            value = _listed(value)
        if isinstance(value, str | int | float):
            yield name.replace("_", " ").capitalize(), f"{value:g}" if isinstance(value, float) else str(value)


def _model(model: Model) -> Facts:
    description = model.description
    yield "Model", f"{model.name}, weights {model.digest}"
    yield "Network", f"{description.network}: {_listed(description.architecture)}"
    yield "Trained for", str(model.acquisition or "any 2-D array")
    if model.grid:
        yield "Grid", _grid(model.grid)
    if band := _listed(description.conditioning):
        yield "Band-pass (Hz)", band
    if description.classes:
        yield "Classes", _classes(description.classes)


def _study(study: Study) -> Facts:
    yield "Study", f"{study.folder.name}, {len(study)} scans"
    for index, name in enumerate(study.names):
        try:
            rows = dict(facts(study[index]))
        except PatError as error:
            yield name, f"cannot be read: {error}"
        else:
            yield name, "; ".join(f"{key.lower()} {rows[key]}" for key in ("Frames", "Wavelengths") if key in rows)


def _listed(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in settings.items() if value is not None)


def _classes(classes: Mapping[int, str]) -> str:
    return ", ".join(f"{number} {name}" for number, name in classes.items()) or "unnamed"


def _frames(table: pd.DataFrame) -> str:
    spans = {"time": _span(table["time"], "s"), "z": _span(table["z"] * 1e3, "mm")}
    return ", ".join([str(len(table)), *(f"{name} {span}" for name, span in spans.items() if span)])


def _wavelengths(wavelengths: Sequence[float] | None, count: int) -> str:
    return f"{', '.join(f'{w:g}' for w in wavelengths)} nm" if wavelengths else f"{count}, of unknown value"


def _grid(grid: Grid) -> str:
    return f"{grid.describe()}, centred on ({', '.join(f'{x * 1e3:.4g}' for x in grid.center)}) mm"


def _span(values: Any, unit: str) -> str:
    known = np.asarray(values, float)[np.isfinite(values)]
    ends = dict.fromkeys(f"{end:.5g}" for end in (known.min(), known.max())) if known.size else {}
    return f"{' to '.join(ends)} {unit}" if ends else ""
