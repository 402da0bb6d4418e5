"""IPASC HDF5, the vendor-neutral format for signals."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from napari_pat.core import checks
from napari_pat.core.acquisition import MAX_DETECTORS, Acquisition
from napari_pat.core.errors import PatError, warn
from napari_pat.core.regions import Region
from napari_pat.core.scan import Layer, Scan
from napari_pat.io import hdf5
from napari_pat.io.damage import optional
from napari_pat.io.description import restore_scan, update_frames
from napari_pat.io.format import MARK, Format, Probe
from napari_pat.io.hdf5_writing import read_description
from napari_pat.io.ipasc_measurements import Measurements, convert_to_metres
from napari_pat.io.ipasc_writer import IMPULSE_RESPONSE, PRETRIGGER_SIGNALS, SIGNALS, SOFTWARE, write_ipasc
from napari_pat.io.msot_frame import DATE_RANGE, TICKS_PER_SECOND, MsotFrame, find_start_time
from napari_pat.io.plane import FLAT, grid_over
from napari_pat.io.stored import Stored, check_planes
from napari_pat.io.study import natural_order

_DETECTORS = "meta_data_device/detectors"


def _recognises(probe: Probe) -> bool:
    return SIGNALS in probe.names


def _read(path: Path) -> Scan:
    with hdf5.open_hdf5(path) as file:
        positions = _positions(file, path)
        array = _signals(hdf5.stored(file, SIGNALS), len(positions), path)
        rate = hdf5.required(file, "meta_data/ad_sampling_rate").flat[0]
        speeds = _meta(file, "speed_of_sound", "assumed_global_speed_of_sound")
        standard: dict[str, Any] = {
            "sampling_rate": checks.number(rate, f"sampling rate of {path.name}", 1e5, 1e11, "Hz"),
            "samples": array.shape[3],
            "sound_speed": 0 if speeds is None else np.nan_to_num(np.median(speeds)),
            "wavelengths": _wavelengths(file, array.shape[1], path),
        }
        measurements = Measurements(file["meta_data"], array.shape[:2], path.name, _is_patato_export(file))
        divisors, energy = measurements.read_energy()
        if MARK in file:
            # The standard's fields come first, as another program may have corrected them.
            native = read_description(file, path)
            if standard["sound_speed"] not in (0, native["acquisition"]["sound_speed"]):
                native["acquisition"]["sources"]["sound_speed"] = "read from the file"
            native["acquisition"] |= {name: value for name, value in standard.items() if value}
            native["acquisition"]["detectors"] = positions[:, native["axes"]]
            native["pulse_energy"] = native["pulse_energy"] if energy is None else energy
            if recorded := native.get("recorded"):
                array = _restore_recorded_samples(file, array, recorded["samples"])
                native["acquisition"] |= recorded
            scan = restore_scan(native, array.stack(divisors), path)
            return scan.replace(frames=update_frames(scan.frames, measurements.read_frames(native["axes"])))
        standard["impulse_response"] = _read_impulse_response(file, rate, array.shape[3])
        sources = {name: "read from the file" for name, value in standard.items() if np.any(value)}
        if speeds is not None and np.ptp(speeds):
            sources["sound_speed"] = "the median of the file's map"
        if measurements.is_patato_export:
            frame, start_time = MsotFrame.of(positions), find_start_time(file["meta_data"], path.name, {})
            acquisition = frame.acquisition(stored_grid=None, start_time=start_time, sources=sources, **standard)
            axes, layers = list(frame.axes), {}
        else:
            acquisition, axes = _build_acquisition(file, path, positions, standard, sources)
            layers = _read_regions(file, path, axes)
        return Scan(
            array.stack(divisors),
            acquisition,
            frames=measurements.read_frames(axes),
            pulse_energy=energy,
            layers=layers,
            provenance={"format": FORMAT.name} | measurements.read_provenance(),
            name=path.stem,
            source=path,
        )


def _restore_recorded_samples(file: h5py.File, array: Stored, sample_count: int) -> Stored:
    """Return `array` without the padding, or with the samples before the laser pulse, of napari-pat's writer."""
    if sample_count <= array.shape[3]:
        return array.cut(3, array.shape[3] - sample_count, None)
    parts = hdf5.stored(file, PRETRIGGER_SIGNALS), array
    return Stored(
        (*array.shape[:3], sample_count),
        lambda key: np.concatenate([part.read((*key[:3], slice(None))) for part in parts], axis=3)[..., key[3]],
    )


def _is_patato_export(file: h5py.File) -> bool:
    """Return whether PATATO wrote the file. It leaves the positions in iThera's coordinates, where y points up."""
    if SOFTWARE in file:
        return False
    names = [*file["meta_data"], *file.get("meta_data_device/general", ())]
    stamps = _meta(file, "measurement_timestamps")
    # Early exporters have no fields of their own, but pass on iThera's timestamps, which count from the year 1.
    is_vendor_epoch = stamps is not None and DATE_RANGE[0] < stamps.flat[0] / TICKS_PER_SECOND < DATE_RANGE[1]
    return bool(is_vendor_epoch) or any(name.startswith("patato_") for name in names)


def _build_acquisition(
    file: h5py.File, path: Path, positions: NDArray[np.float64], values: dict[str, Any], sources: dict[str, str]
) -> tuple[Acquisition, list[int]]:
    """Return the acquisition with `values` in the plane of the file's field of view, and that plane's axes."""
    view = hdf5.numbers(file, "meta_data_device/general/field_of_view")
    corners = view.reshape(3, 2).T if view is not None and view.size == 6 else np.zeros((2, 3))
    axes = _imaged_axes(positions, np.ptp(corners, axis=0))
    corners = corners[:, axes]
    if np.abs(corners).max() > 1:
        warn(f"The field of view of {path.name} is over a metre wide, so it is ignored.")
    elif np.ptp(corners, axis=0).min() > FLAT:
        values = values | {"field_of_view": grid_over(corners, values["sampling_rate"])}
        sources = sources | {"field_of_view": "read from the file"}
    wave_model: Any = "slice" if len(axes) == 2 else "3d"
    return Acquisition(detectors=positions[:, axes], wave_model=wave_model, sources=sources, **values), axes


def _read_impulse_response(file: h5py.File, sampling_rate: float, sample_count: int) -> NDArray[np.float64] | None:
    """Return PATATO's impulse response, or else the zero-phase one of the first detector's `frequency_response`."""
    if (response := _meta(file, IMPULSE_RESPONSE)) is not None and np.nan_to_num(response).any():
        return response.ravel()
    table = hdf5.numbers(file, f"{_DETECTORS}/{next(iter(file[_DETECTORS]))}/frequency_response")
    if table is None or table.ndim != 2 or 2 not in table.shape or table.size < 6:
        return None
    frequencies, gains = table if len(table) == 2 else table.T
    # PACFISH's own converters write a flat placeholder.
    if not (frequencies.max() > 1e5 and np.ptp(gains) > 0 and gains.min() >= 0):
        return None
    order = np.argsort(frequencies)
    spectrum = np.interp(np.fft.rfftfreq(sample_count, 1 / sampling_rate), frequencies[order], gains[order], 0, 0)
    return np.fft.fftshift(np.fft.irfft(spectrum, sample_count)) if spectrum.any() else None


def _read_regions(file: h5py.File, path: Path, axes: list[int]) -> dict[str, Layer]:
    """Return `regions_of_interest` as a layer. Each is a cuboid like the field of view, or a list of points."""
    group, regions = file.get("meta_data/regions_of_interest"), []
    for name in group if isinstance(group, h5py.Group) and len(axes) == 2 else ():
        with optional(f"the region {name!r}", path):
            values = hdf5.required(group, name).squeeze()
            if values.shape == (6,):
                (left, right), (top, bottom) = values.reshape(3, 2)[axes]
                regions.append(Region(name, np.array([(left, top), (right, top), (right, bottom), (left, bottom)])))
            elif values.shape[1:] == (3,):
                regions.append(Region(name, values[:, axes]))
            else:
                raise PatError(f"it has the shape {values.shape}, not (6,) or (N, 3).")
    return {"IPASC regions": tuple(regions)} if regions else {}


def _meta(file: h5py.File, *names: str) -> NDArray[np.float64] | None:
    return hdf5.numbers(file, *(f"meta_data/{name}" for name in names))


def _positions(file: h5py.File, path: Path) -> NDArray[np.float64]:
    group = file.get(_DETECTORS)
    if not isinstance(group, h5py.Group) or not 0 < len(group) <= MAX_DETECTORS:
        raise PatError(f"{path.name} lists no detectors. Export it again with its device's description.")
    rows = [hdf5.required(group, f"{name}/detector_position").ravel() for name in sorted(group, key=natural_order)]
    if sizes := {len(row) for row in rows} - {3}:
        raise PatError(f"A detector_position of {path.name} has {sizes.pop()} coordinates, but IPASC defines 3.")
    return convert_to_metres(checks.frozen_array(rows, f"detector positions of {path.name}"), "detectors", path.name)


def _signals(array: Stored, detectors: int, path: Path) -> Stored:
    """(Detector, time, wavelength, measurement), with trailing axes optional and reversed by MATLAB, as a stack."""
    if not 2 <= len(array.shape) <= 4 or detectors not in (array.shape[0], array.shape[-1]):
        raise PatError(f"{path.name} lists {detectors} detectors, but its signals have the shape {array.shape}.")
    if array.shape[0] != detectors:
        array = array.reversed()
    array = array.arranged([axis if axis < len(array.shape) else None for axis in (3, 2, 0, 1)])
    check_planes(array.shape)
    return array


def _wavelengths(file: h5py.File, count: int, path: Path) -> list[float] | None:
    stated = _meta(file, "acquisition_wavelengths", "acquisition_optical_wavelengths")
    if stated is None:
        return None
    nanometres = np.round(np.where(stated < 1e-3, stated * 1e9, stated).ravel(), 3)
    if len(nanometres) == count and ((nanometres >= 100) & (nanometres <= 20_000)).all():
        return [float(value) for value in nanometres]
    warn(f"{path.name} holds {count} wavelength(s) but names {stated.ravel()[:8].tolist()}, so they are unknown.")
    return None


def _imaged_axes(positions: NDArray[np.float64], extent: NDArray[np.float64]) -> list[int]:
    """Drop the axis along which the detectors have no extent and the field of view has least, if that is thin."""
    flat = [axis for axis in (1, 2, 0) if np.ptp(positions[:, axis]) < FLAT and extent[axis] <= 0.2 * extent.max()]
    dropped = min(flat, key=lambda axis: extent[axis], default=None)
    return [axis for axis in range(3) if axis != dropped]


FORMAT = Format("IPASC", _recognises, _read, write_ipasc, (".hdf5", ".h5"), (Scan,))
