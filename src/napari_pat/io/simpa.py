"""SIMPA's simulation files, with their ground truth. SIMPA's lengths are in mm, and its z is depth."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.scan import Layer, Scan
from napari_pat.io import hdf5
from napari_pat.io.damage import optional
from napari_pat.io.format import Format, Probe
from napari_pat.io.plane import FLAT, grid_over
from napari_pat.io.simpa_setup import SimpaSetup
from napari_pat.io.stored import Stored, joined

_OPTICAL = "simulations/optical_forward_model_output/"
_PROPERTIES = "simulations/simulation_properties/"
_MAPS = {
    "ground truth": _OPTICAL + "initial_pressure",
    "SIMPA fluence": _OPTICAL + "fluence",
    "SIMPA reconstruction": "simulations/reconstructed_data",
    "true sO2": _PROPERTIES + "oxy",
    "true sound speed": _PROPERTIES + "sos",
}


def _recognises(probe: Probe) -> bool:
    return {"simulations", "settings"} <= probe.names


def _read(path: Path) -> Scan | Image:
    with hdf5.open_hdf5(path) as file:
        setup = SimpaSetup(file)
        layers = _layers(file, setup, path)
        truth, speeds = layers.get("ground truth"), layers.get("true sound speed")
        if "simulations/time_series_data" not in file:
            if not isinstance(truth, Image):
                raise PatError(f"{path.name} holds neither signals nor a pressure. Run SIMPA's optical step first.")
            return truth
        array, wavelengths = _by_wavelength(file, "simulations/time_series_data")
        rate, corners = setup.get_sampling_rate(), setup.field_of_view[:, setup.axes]
        view = grid_over(corners, rate) if np.ptp(corners, axis=0).min() > FLAT else None
        tolerance = max(5e-4, 1.5 * setup.spacing)
        if isinstance(truth, Image) and (view is None or np.allclose(truth.grid.bounds(), corners, atol=tolerance)):
            view = truth.grid
        sources = dict.fromkeys(("detectors", "sampling_rate", "wavelengths", "wave_model"), "read from the file")
        acquisition = Acquisition(
            detectors=setup.compute_detector_positions(),
            sampling_rate=rate,
            samples=array.shape[-1],
            sound_speed=np.median(speeds) if isinstance(speeds, Image) else 0,
            wave_model="3d" if len(setup.axes) == 3 else "slice" if setup.is_acoustic_3d else "2d",
            wavelengths=wavelengths,
            band=setup.get_band(),
            field_of_view=view,
            sources=sources | {"sound_speed": "the median of the simulated medium"},
        )
    signals = array.arranged([None, 0, 1, 2]).stack()
    return Scan(signals, acquisition, layers=layers, provenance={"format": FORMAT.name}, name=path.stem, source=path)


def _layers(file: h5py.File, setup: SimpaSetup, path: Path) -> dict[str, Layer]:
    layers: dict[str, Layer] = {}
    for name, place in _MAPS.items():
        if place in file:
            with optional(f"the {name}", path):
                array, wavelengths = _by_wavelength(file, place)
                array, grid = setup.locate_map(array, is_reconstruction=name == "SIMPA reconstruction")
                provenance = {"imported": "SIMPA"} | ({"kind": "so2"} if name == "true sO2" else {})
                shared: dict[str, Any] = {"provenance": provenance, "name": name, "source": path}
                layers[name] = Image(array.stack(), grid, wavelengths=wavelengths, **shared)
    if _PROPERTIES + "seg" in file:
        with optional("the tissue classes", path):
            array, grid = setup.locate_map(_by_wavelength(file, _PROPERTIES + "seg")[0])
            numbers, index = np.unique(values := array.load()[0], return_inverse=True)
            classes = {i + 1: f"SIMPA class {number:g}" for i, number in enumerate(numbers)}
            labels = (index.reshape(values.shape) + 1).astype(np.min_scalar_type(len(numbers)))
            if len(classes) > 1:
                layers["true tissue"] = Labels(labels, grid, classes=classes, name="true tissue")
    return layers


def _by_wavelength(file: h5py.File, place: str) -> tuple[Stored, Any]:
    """A group of one dataset a wavelength, or a single dataset, with the wavelength as its first axis."""
    if not isinstance(group := file[place], h5py.Group):
        return joined([hdf5.stored(file, place)]), None
    names = sorted(group, key=float)
    return joined([hdf5.stored(group, name) for name in names]), [float(name) for name in names]


FORMAT = Format("SIMPA", _recognises, _read)
