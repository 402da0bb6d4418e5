"""The settings and the device of a SIMPA simulation, and where its maps lie relative to that device."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from napari_pat.core import checks
from napari_pat.core.acquisition import MAX_DETECTORS
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.io import hdf5
from napari_pat.io.hdf5_attributes import read_texts
from napari_pat.io.plane import FLAT
from napari_pat.io.stored import Stored

_ACOUSTIC, _RECONSTRUCTION = "acoustic_model_settings", "reconstruction_model_settings"


class SimpaSetup:
    """Lengths are in metres, on SIMPA's axes (x, y, z).

    Attributes:
        origin: The position of the detection geometry in the volume, or of the device if it has none.
        field_of_view: The rows (low, high), relative to `origin`.
        axes: Those of the images: x and z, or all three for a planar array.
    """

    def __init__(self, file: h5py.File):
        self._file, self._file_name = file, Path(file.filename).name
        self._settings = _unwrap_object(file.get("settings"))
        device = _unwrap_object(file.get("digital_device"))
        self._geometry = _unwrap_object(device.get("detection_geometry")) if device else None
        if device and "number_detector_elements" in device:
            self._geometry = device
        self._geometry_name = self._geometry.name.rpartition("/")[2] if self._geometry else "device without detectors"
        self._has_signals = "simulations/time_series_data" in file
        self.spacing = self._require_setting("voxel_spacing_mm") / 1e3
        self._volume = np.array([self._require_setting(f"volume_{axis}_dim_mm") / 1e3 for axis in "xyz"])
        self.axes = [0, 1, 2] if self._geometry_name.startswith("Planar") else [0, 2]
        anchor = self._geometry or device
        self.origin = _read_lengths(anchor, "device_position_mm", 3)
        self.field_of_view = _read_lengths(anchor, "field_of_view_extent_mm", 6).reshape(3, 2).T
        # Optical runs often place only the device, and leave its unused detection geometry at the volume's corner.
        if not self._has_signals and not self.origin.any():
            self.origin = _read_lengths(device, "device_position_mm", 3)
            self.field_of_view -= self.origin
        is_thick = np.ptp(self.field_of_view[:, :2], axis=0).min() > FLAT
        self.is_acoustic_3d = bool(is_thick or self._get_setting("acoustic_simulation_3d", _ACOUSTIC))

    def get_sampling_rate(self) -> float:
        """Return the rate in Hz. The device's own is only a request, which k-Wave overrides on fine grids."""
        if time_step := self._get_setting("dt_acoustic_sim"):
            return float(f"{1 / time_step:.12g}")
        return 1e6 * self._require_parameter("sampling_frequency_MHz")

    def get_band(self) -> tuple[float, float] | None:
        """Return the half-gain frequencies in Hz, if the simulation applied the detectors' frequency response."""
        if not self._get_setting("model_sensor_frequency_response", _ACOUSTIC):
            return None
        center, half_width = (
            self._require_parameter("center_frequency_Hz"),
            self._require_parameter("bandwidth_percent") / 200,
        )
        return max(center * (1 - half_width), 0), center * (1 + half_width)

    def compute_detector_positions(self) -> NDArray[np.float64]:
        """Return the positions on `axes`, relative to `origin`. SIMPA stores only the parameters of its classes."""
        if not self._geometry_name.startswith(("Planar", "Linear", "Curved")):
            raise PatError(f"The detector positions of SIMPA's {self._geometry_name} are not supported.")
        pitch = self._require_parameter("pitch_mm") / 1e3
        if self._geometry_name.startswith("Planar"):
            x, y = (self._compute_offsets(f"number_detector_elements_{axis}", 512) * pitch for axis in "xy")
            return np.stack(np.meshgrid(x, y, 0.0), axis=-1).reshape(-1, 3)
        offsets = self._compute_offsets("number_detector_elements", MAX_DETECTORS) * pitch
        if self._geometry_name.startswith("Linear"):
            return np.column_stack([offsets, np.zeros_like(offsets)])
        radius = self._require_parameter("radius_mm") / 1e3
        angles = offsets / radius - self._require_parameter("angular_origin_offset")
        return radius * np.column_stack([np.sin(angles), np.cos(angles)])

    def locate_map(self, array: Stored, is_reconstruction: bool = False) -> tuple[Stored, Grid]:
        """Return a (wavelength, x, [y,] z) map as a (frame, wavelength, ...) array on `axes`, and its grid."""
        spacing = (
            (self._get_setting("voxel_spacing_mm", _RECONSTRUCTION) or 0) / 1e3 if is_reconstruction else self.spacing
        )
        if len(array.shape) == 3:
            # SIMPA squeezes the axis along which the field of view has no extent.
            is_sagittal = np.ptp(self.field_of_view[:, 0]) < FLAT < np.ptp(self.field_of_view[:, 1])
            array = array.arranged([0, None, 1, 2] if is_sagittal else [0, 1, None, 2])
        if len(array.shape) != 4:
            raise PatError(f"it has the shape {array.shape[1:]}, which is neither a plane nor a volume.")
        is_beamformed = is_reconstruction and self._uses_beamformer()
        if is_beamformed and min(array.shape[1:]) > 1:
            array = array.arranged([0, 1, 3, 2])  # a beamformer's volume is (x, z, y)
        counts = np.array(array.shape[1:])
        if is_beamformed:
            # A beamformer's first pixel is centred on the field of view's edge, except along an even x axis.
            corner = self.origin + self.field_of_view[0] - spacing / 2 * np.array([counts[0] % 2, 1, 1])
        else:
            corner = self._find_corner(counts, spacing)
        if len(self.axes) == 2:
            index = self._get_slice_index() - round(corner[1] / spacing)
            array = array.cut(2, int(np.clip(index, 0, counts[1] - 1)))
        array = array.arranged([None, 0, *(1 + axis for axis in self.axes[::-1])])
        return array, Grid(array.shape[2:], spacing, (corner + counts * spacing / 2 - self.origin)[self.axes])

    def _find_corner(self, counts: NDArray[Any], spacing: float) -> NDArray[np.float64]:
        """Return the low corner, in the volume, of a map with `counts` voxels along (x, y, z)."""
        view = self.origin + self.field_of_view
        cropped = np.clip(view, 0, self._volume)
        # Cropping starts at a whole voxel. SIMPA rounded that until it began to record its version at the root.
        to_index = np.floor if "simpa_version" in self._file else np.round
        crop_corner = to_index(np.round(cropped[0] / spacing, 6)) * spacing
        for corner, size in (
            (np.zeros(3), self._volume),
            (crop_corner, np.ptp(cropped, axis=0)),
            (view[0], np.ptp(view, axis=0)),
        ):
            if (abs(counts * spacing - size) < 1.51 * spacing)[counts > 1].all():
                return np.where(counts > 1, corner, view.mean(axis=0) - spacing / 2)
        raise PatError(
            f"its {counts.tolist()} voxels of {spacing * 1e3:g} mm span neither the volume nor the field of view."
        )

    def _uses_beamformer(self) -> bool:
        """Return whether the pipeline has one of the adapters DelayAndSum and [Signed]DelayMultiplyAndSum."""
        steps = self._file.get("simulation_pipeline/list")
        return isinstance(steps, h5py.Group) and any("AndSum" in name for name in read_texts(steps))

    def _get_slice_index(self) -> int:
        """Return the y index of the volume's plane that the array images."""
        position = (self.origin[1] or self._volume[1] / 2) / self.spacing
        return round(position) - 1 if self._has_signals and not self.is_acoustic_3d else int(round(position, 6))

    def _get_setting(self, name: str, component: str | None = None) -> float | None:
        """Return a number from the settings of `component`, or else from the global ones."""
        settings = self._settings
        groups = [_unwrap_object(settings.get(component)) if settings and component else None, settings]
        values = (hdf5.numbers(group, name) for group in groups if group)
        return next((float(value.flat[0]) for value in values if value is not None), None)

    def _require_setting(self, name: str) -> float:
        if not (value := self._get_setting(name)):
            raise PatError(f"The settings in {self._file_name} have no {name}, so its voxels cannot be located.")
        return value

    def _require_parameter(self, name: str) -> float:
        if self._geometry is None:
            raise PatError(f"{self._file_name} has signals but no detection geometry, which is not supported.")
        return float(hdf5.required(self._geometry, name).flat[0])

    def _compute_offsets(self, count_name: str, limit: int) -> NDArray[Any]:
        count = checks.count(self._require_parameter(count_name), "number of detectors", limit)
        return np.arange(count) - (count - 1) / 2


def _unwrap_object(node: Any) -> h5py.Group | None:
    """Return the fields of a stored object, which lie below its class name, or of a plain dict; None for "None"."""
    if not isinstance(node, h5py.Group):
        return None
    child = next(iter(node.values())) if len(node) == 1 else None
    return child if isinstance(child, h5py.Group) else node


def _read_lengths(group: h5py.Group | None, name: str, count: int) -> NDArray[np.float64]:
    """Return `count` lengths in metres, stored in mm as an array or as a list; zeros if `group` has none."""
    if group is None:
        return np.zeros(count)
    if isinstance(group.get(name), h5py.Group):
        return np.array([hdf5.required(group, f"{name}/list/{index}").item() for index in range(count)]) / 1e3
    lengths = hdf5.numbers(group, name)
    return np.zeros(count) if lengths is None else lengths.reshape(count) / 1e3
