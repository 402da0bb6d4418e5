"""iThera MSOT scans: a `.msot` header with its signals and the scanner's own results beside it."""

import base64
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from napari_pat.core import checks
from napari_pat.core.acquisition import MAX_SAMPLES
from napari_pat.core.errors import PatError, warn
from napari_pat.core.missing_planes import find_failed_pulses
from napari_pat.core.scan import Layer, Scan
from napari_pat.io.damage import optional
from napari_pat.io.format import Format, Probe
from napari_pat.io.ithera_header import HARDWARE, MEASUREMENT, Header
from napari_pat.io.ithera_images import VendorImages
from napari_pat.io.ithera_regions import drawn_regions
from napari_pat.io.msot_frame import MsotFrame, convert_ticks_to_date, select_energy_divisors, transmission
from napari_pat.io.source import Source
from napari_pat.io.stored import MAX_PLANES, Stored

# Marczak's polynomial for pure water, in powers of °C.
_WATER = (1402.385, 5.038813, -5.799136e-2, 3.287156e-4, -1.398845e-6, 2.787860e-9)
_SAME_POSITION_MM = 0.04
_MIN_SOUND_SPEED = 1380  # m/s; that of heavy water at 20 °C, the slowest couplant


def _recognises(probe: Probe) -> bool:
    return probe.path.suffix.lower() == ".msot" or b"<DataModelMsotProject" in probe.head


def _read(path: Path) -> Scan:
    header = Header(path)
    frame = MsotFrame.of(header.geometry())
    samples = checks.count(header.number(MEASUREMENT + "RECORDED-LENGTH"), "recorded length", MAX_SAMPLES)
    pulses = header.pulses()
    raw = _raw(header, len(frame.positions), samples)
    wavelengths = _wavelengths(header, pulses)
    rows, shots, sweep_indices = _sweeps(pulses, wavelengths, raw.shape[0], path)
    column = {name: pulses[name].to_numpy()[rows] for name in pulses}
    frames = pd.DataFrame(
        {
            "time": column["time"].min(axis=1),
            "z": column["Z-POS"][:, 0] / 1e3,
            "run": column["RUN"][:, 0],
            "repetition": column["REPETITION"][:, 0],
        }
        | ({"shot": shots + 1} if shots.any() else {})
    )
    images = VendorImages(header, frame, frames, wavelengths, column["offset"], column["ultrasound"]).all()
    layers: dict[str, Layer] = {}
    for image in images:
        name = image.name if image.name not in layers else f"{image.name} [{len(layers)}]"
        layers[name] = image.replace(name=name)
    acquisition = frame.acquisition(
        1e6 * header.number(HARDWARE + "SAMPLING-FREQUENCY"),
        samples,
        next((image.grid for image in images if image.provenance["kind"] == "pressure"), None),
        wavelengths=wavelengths,
        start_time=header.get_start_time(),
        impulse_response=_impulse_response(header),
        couplant_transmission=_transmission(header, wavelengths),
        **_sound_speed(header, column["TEMPERATURE"]),
    )
    provenance = {"format": FORMAT.name}
    if ticks := pulses.attrs["ticks"]:
        provenance["started"] = convert_ticks_to_date(ticks, header.get_utc_offset())
    # The scanner can store a correction factor for a pulse whose measured energy is zero.
    power = np.where(find_failed_pulses(column["LASER-ENERGY"]), 0, column["POWER"])
    return Scan(
        raw.gathered(column["offset"], select_energy_divisors(path.name, power, column["LASER-ENERGY"])),
        acquisition,
        frames=frames,
        pulse_energy=column["LASER-ENERGY"] / 1e3 if (column["LASER-ENERGY"] > 0).any() else None,
        layers=layers | drawn_regions(header, frame, sweep_indices),
        provenance=provenance,
        name=(header.root.findtext("ScanNode/Name") or "").strip() or path.stem,
        source=path,
    )


def _raw(header: Header, detectors: int, samples: int) -> Stored:
    """The whole pulses in the `.bin`, as (pulse, detector, time)."""
    if (path := header.sibling(".bin")) is None:
        raise PatError(f"The signals, {header.path.stem}.bin, are missing from {header.path.parent}: copy them there.")
    size, needed = path.stat().st_size, 2 * detectors * samples
    if size < needed:
        raise PatError(f"{path.name} is cut short, with {size:,} of one pulse's {needed:,} bytes: copy it again.")
    return Stored.binary(Source(path), "<u2", (size // needed, detectors, samples))


def _wavelengths(header: Header, pulses: pd.DataFrame) -> list[float]:
    """The planned wavelengths that were fired, repeats included, and any that were fired unplanned."""
    planned, fired = header.wavelengths(), dict.fromkeys(checks.wavelengths(pulses["WAVELENGTH"].unique()))
    if never := [f"{value:g}" for value in planned if value not in fired]:
        warn(f"{header.path.name} stopped within its first sweep, before {', '.join(never)} nm.")
    listed = set(planned)
    return [value for value in planned if value in fired] + [value for value in fired if value not in listed]


def _sweeps(
    pulses: pd.DataFrame, wavelengths: list[float], stored: int, path: Path
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
    """The row of `pulses` for each (frame, wavelength) of the whole sweeps, and each frame's shot and sweep index."""
    columns: dict[float, list[int]] = {}
    for index, value in enumerate(wavelengths):
        columns.setdefault(value, []).append(index)
    # Rounding would split a position such as 59.65 mm by its float noise, so only gaps part positions.
    levels, level = np.unique(pulses["Z-POS"].fillna(0), return_inverse=True)
    position = np.cumsum(np.diff(levels, prepend=levels[0]) > _SAME_POSITION_MM)[level]
    on_disk = pulses["offset"].between(0, min(stored, MAX_PLANES) - 1).tolist()
    seen: Counter[Any] = Counter()
    sweeps: dict[Any, dict[int, int]] = {}
    keys = zip(pulses["RUN"], position.tolist(), pulses["REPETITION"], pulses["WAVELENGTH"], strict=True)
    for row, key in enumerate(keys):
        shot, repeat = divmod(seen[key], len(columns[key[-1]]))
        seen[key] += 1
        if on_disk[row]:
            sweeps.setdefault((*key[:-1], shot), {})[columns[key[-1]][repeat]] = row
    whole = {key: sweep for key, sweep in sweeps.items() if len(sweep) == len(wavelengths)}
    cause = f"{path.stem}.bin is cut short, with {stored} of {len(pulses)} pulses"
    if all(on_disk):
        cause = f"{path.name} has an unfinished sweep"
    if not whole:
        raise PatError(f"{cause}, and no sweep of {len(wavelengths)} wavelengths is whole.")
    if dropped := len(pulses) - len(whole) * len(wavelengths):
        warn(f"{cause}: {len(whole)} whole sweep(s) opened, {dropped} pulse(s) dropped.")
    rows = [[sweep[index] for index in range(len(wavelengths))] for sweep in whole.values()]
    sweep_indices = {key: index for index, key in enumerate(dict.fromkeys(key[:-1] for key in sweeps))}
    return np.array(rows), np.array([key[-1] for key in whole]), np.array([sweep_indices[key[:-1]] for key in whole])


def _impulse_response(header: Header) -> NDArray[np.float64] | None:
    with optional("the impulse response", header.path):
        embedded = (element.text or "" for element in header.root.iter("ImpulseResponse"))
        if path := header.sibling(".irf"):
            content = path.read_bytes()
        elif text := next((text for text in embedded if len(text) > 100), None):
            content = base64.b64decode(text)
        else:
            return None
        values = np.frombuffer(content[: len(content) // 8 * 8], "<f8").copy()
        # Time zero is the middle value, so a cut response would shift the image without a sign.
        if len(values) < header.number(MEASUREMENT + "RECORDED-LENGTH") and len(values) != 2030:
            raise PatError(f"{header.path.stem}.irf has {len(values)} values, fewer than a trace has samples.")
        if values[0] > 999:
            values[0] -= 1000
        if not np.isfinite(values).all() or not values.any():
            raise PatError("it is empty or not finite.")
        return values
    return None


def _transmission(header: Header, wavelengths: list[float]) -> tuple[float, ...] | None:
    items = header.root.iterfind(MEASUREMENT + "WATER-ABSORPTION-COEFFICIENTS/*")
    table = [(item.text or "").strip() or item.get("coefficient", 0) for item in items]
    known = dict(zip(header.wavelengths(), table, strict=False))
    length = header.number(MEASUREMENT + "PATH-LENGTH-IN-WATER", 0)
    return transmission([known[value] for value in wavelengths if value in known], length, len(wavelengths))


def _sound_speed(header: Header, temperatures: NDArray[np.float64]) -> dict[str, Any]:
    """The speed that the scanner would use at the first pulse, with its source; no speed if the header gives none."""
    if _uses_preset_speed(header.root.findtext("ScanNode/SW_Version", "")):
        presets = header.root.findall(".//OAMPreset[1]//ProdigySV")
        speed = header.number(".", 0, presets[-1]) if presets else 0
        source = "the scanner's: the fixed speed of its preset, ProdigySV"
    else:
        # Handhelds have no sensor and record 0 °C, which their base allows for. Elsewhere a 0 is a failed reading.
        temperature = np.concatenate([temperatures[temperatures > 0], temperatures[temperatures == 0], [np.nan]])[0]
        base, trim = header.number(HARDWARE + "SPEED-OF-SOUND-BASE", 0), header.number("ScanNode/TrimSpeedOfSound", 0)
        speed = np.polynomial.polynomial.polyval(temperature, _WATER) + base + trim
        source = f"the scanner's: water at {temperature:.1f} °C, base {base:+g}, trim {trim:+g} m/s"
        if not temperature > 0 and not speed >= _MIN_SOUND_SPEED:
            speed = 0
    return {"sound_speed": speed, "sources": {"sound_speed": source} if speed else {}}


def _uses_preset_speed(software_version: str) -> bool:
    """Return whether this version ignores the temperature: up to 1.1.0.24, and 1.2 to 1.2.0.2."""
    version = tuple(map(int, re.findall(r"\d{1,9}", software_version)))
    return bool(version) and (version <= (1, 1, 0, 24) or (1, 2) <= version <= (1, 2, 0, 2))


FORMAT = Format("iThera MSOT", _recognises, _read)
