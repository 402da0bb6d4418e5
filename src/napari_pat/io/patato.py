"""The HDF5 files of PATATO and of its fork for OPTARI, which renames most entries and changes their case."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from napari_pat.core.errors import PatError
from napari_pat.core.image import Image
from napari_pat.core.scan import Scan
from napari_pat.io import hdf5
from napari_pat.io.format import Format, Probe
from napari_pat.io.hdf5_attributes import attributes
from napari_pat.io.msot_frame import (
    DATE_RANGE,
    TICKS_PER_SECOND,
    MsotFrame,
    convert_ticks_to_date,
    find_start_time,
    select_energy_divisors,
    transmission,
)
from napari_pat.io.patato_layers import read_layers
from napari_pat.io.stored import check_planes


def _recognises(probe: Probe) -> bool:
    return {"raw_data", "geometry"} <= {name.lower() for name in probe.names}


def _read(path: Path) -> Scan:
    with hdf5.open_hdf5(path) as file:
        keys = {str(name).lower(): name for name in file}

        def read_numbers(*names: str) -> NDArray[np.float64] | None:
            return hdf5.numbers(file, *(keys[name] for name in names if name in keys))

        def read_per_pulse(*names: str) -> NDArray[np.float64]:
            values = read_numbers(*names)
            if values is not None and values.shape == raw.shape[:1]:
                values = values[:, None].repeat(raw.shape[1], axis=1)
            return values if values is not None and values.shape == raw.shape[:2] else np.full(raw.shape[:2], np.nan)

        raw = hdf5.stored(file, keys["raw_data"])
        if len(raw.shape) != 4:
            raise PatError(f"{path.name} has signals of shape {raw.shape}, not (frame, wavelength, detector, time).")
        check_planes(raw.shape)
        metadata = attributes(file) | attributes(file[keys["raw_data"]])
        if "fs" not in metadata:
            raise PatError(f"{path.name} has no sampling rate (the attribute 'fs'). Convert the scan again.")
        frame = MsotFrame.of(hdf5.required(file, keys["geometry"]))
        frames, provenance = _build_frames(*map(read_per_pulse, ("timestamp", "z-pos", "run", "repetition")))
        wavelengths = read_numbers("wavelengths")
        layers = read_layers(file, path, frame, frames, wavelengths)
        grids = (x.grid for x in layers.values() if isinstance(x, Image) and x.provenance["kind"] == "pressure")
        sound_speed = np.nan_to_num(metadata.get("speedofsound", 0))
        response = read_numbers("irf", "impulse_response")
        acquisition = frame.acquisition(
            metadata["fs"],
            raw.shape[3],
            next(grids, None),
            sound_speed=sound_speed,
            wavelengths=wavelengths,
            start_time=find_start_time(file, path.name, metadata),
            impulse_response=response if response is not None and np.nan_to_num(response).any() else None,
            couplant_transmission=None if wavelengths is None else _transmission(file, raw.shape[1]),
            sources={"sound_speed": "read from the file"} if sound_speed else {},
        )
        factors = read_per_pulse("overallcorrectionfactor", "correction_factor")
        factors = np.where(np.isnan(factors), read_per_pulse("power"), factors)
    return Scan(
        raw.stack(select_energy_divisors(path.name, factors)),
        acquisition,
        frames=frames,
        layers=layers,
        provenance={"format": FORMAT.name} | provenance,
        name=str(metadata.get("name") or metadata.get("scan_name") or path.stem),
        source=path,
    )


def _build_frames(
    ticks: NDArray[np.float64], z_mm: NDArray[np.float64], run: NDArray[np.float64], repetition: NDArray[np.float64]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the frame table of these (frame, wavelength) arrays, and the start date as provenance if there is one."""
    ticks = np.fmin.reduce(ticks, axis=1)
    # Timestamps are ticks, but PATATO 0.7 stores a date as seconds when it saves one of its own files again.
    if DATE_RANGE[0] < np.fmin.reduce(ticks) < DATE_RANGE[1]:
        ticks = ticks * TICKS_PER_SECOND
    first = np.fmin.reduce(ticks)
    table = pd.DataFrame({"time": (ticks - first) / TICKS_PER_SECOND, "z": z_mm[:, 0] / 1e3})
    counters = {"run": np.fmax(run[:, 0], 1), "repetition": repetition[:, 0]}
    table = table.assign(**{name: x.astype(int) for name, x in counters.items() if np.isfinite(x).all()})
    is_date = DATE_RANGE[0] < first / TICKS_PER_SECOND < DATE_RANGE[1]
    return table, {"started": convert_ticks_to_date(first)} if is_date else {}


def _transmission(file: h5py.File, wavelengths: int) -> tuple[float, ...] | None:
    name = "water-absorption-coefficients"
    table = hdf5.numbers(file, name)
    return (
        None if table is None else transmission(table, float(attributes(file[name]).get("pathlength", 0)), wavelengths)
    )


FORMAT = Format("PATATO HDF5", _recognises, _read)
