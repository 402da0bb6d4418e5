"""IPASC's fields that have a value for each measurement: pulse energies, timestamps and poses."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import h5py
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from napari_pat.core.errors import PatError, warn
from napari_pat.core.missing_planes import compute_energy_divisors
from napari_pat.io import hdf5
from napari_pat.io.msot_frame import TICKS_PER_SECOND

# A pose's translation in metres and rotation in radians, on the file's own axes.
POSE_COLUMNS = ["pose_x", "pose_y", "pose_z", "pose_rotation_x", "pose_rotation_y", "pose_rotation_z"]
_UNIX_DATE_RANGE = (6e8, 4e9)  # s; the years 1989 to 2096
_MIN_DATE_TICKS = 1e14
_MAX_PULSE_ENERGY = 10  # J; PATATO stores its unitless divisor, which is in the hundreds, as the energy


def get_stage_axis(image_axes: list[int]) -> int:
    """Return the file's axis of a frame's `z`: the normal of the image plane, or the last axis of a volume."""
    return next((axis for axis in range(3) if axis not in image_axes), 2)


def convert_to_metres(positions: NDArray[np.float64], field_name: str, file_name: str) -> NDArray[np.float64]:
    """Return `positions` in metres. Values past 1 m come from converters that leave millimetres in the field."""
    if (farthest := np.abs(np.nan_to_num(positions)).max()) <= 1:
        return positions
    warn(f"The {field_name} of {file_name} lie up to {farthest:g} from the origin, so they are taken as mm, not m.")
    return positions / 1e3


@dataclass(frozen=True)
class Measurements:
    """The group `meta_data` of a file whose signals have the (frame, wavelength) `shape`."""

    group: h5py.Group
    shape: tuple[int, ...]
    file_name: str
    is_patato_export: bool

    def read_energy(self) -> tuple[NDArray[np.float64] | None, NDArray[np.float64] | None]:
        """Return the divisors that the signals still need, with NaN for failed pulses, and the energies in J."""
        divisors = self._read_divisors("pulse_energy", "pulse_laser_energy")
        energy = None if divisors is None or np.nanmax(divisors) >= _MAX_PULSE_ENERGY else np.nan_to_num(divisors)
        if (factors := self._read_divisors("patato_overall_correction_factor")) is not None:
            return factors, energy
        # The standard's single gain only scales a scan, but one for each pulse changes its spectra.
        gains = hdf5.numbers(self.group, "overall_gain")
        if gains is not None and (gains.size > 1 or self.is_patato_export):
            gains = self._read_divisors("overall_gain")
            if gains is not None:
                return gains if divisors is None or self.is_patato_export else gains * divisors, energy
        return divisors, energy

    def read_frames(self, image_axes: list[int]) -> pd.DataFrame:
        """Return the frame table: `time`, `z`, and each other component of the poses that varies."""
        table = pd.DataFrame(index=range(self.shape[0]))
        if (times := self._read_times()) is not None:
            table["time"] = times - np.fmin.reduce(times)
        if (poses := self._read_poses()) is not None:
            is_varying = np.fmax.reduce(poses) > np.fmin.reduce(poses)
            stage_axis = get_stage_axis(image_axes)
            # PATATO writes the stage's position as y, whichever plane the array lies in.
            if self.is_patato_export or (is_varying[1] and is_varying.sum() == 1):
                stage_axis = 1
            table["z"], is_varying[stage_axis] = poses[:, stage_axis], False
            table = table.assign(**{POSE_COLUMNS[axis]: poses[:, axis] for axis in np.flatnonzero(is_varying)})
        counts = hdf5.numbers(self.group, "measurements_per_image")
        if counts is not None and counts.max() > 1 and table.columns.isin(POSE_COLUMNS).any():
            warn(f"{self.file_name} is a composite scan. Each measurement is a frame, in its own pose's coordinates.")
        return table

    def read_provenance(self) -> dict[str, Any]:
        """Return the start date, if the timestamps are dates, and a single `overall_gain`, which is not applied."""
        provenance: dict[str, Any] = {}
        times, gains = self._read_times(), hdf5.numbers(self.group, "overall_gain")
        if times is not None and _UNIX_DATE_RANGE[0] < (start := np.fmin.reduce(times)) < _UNIX_DATE_RANGE[1]:
            provenance["started"] = datetime.fromtimestamp(start, UTC).isoformat()
        if gains is not None and gains.size == 1:
            provenance["overall_gain"] = gains.item()
        return provenance

    def _read_divisors(self, *names: str) -> NDArray[np.float64] | None:
        values = hdf5.numbers(self.group, *names)
        # The standard writes 0 where the signals are already corrected.
        if values is None or not np.nan_to_num(values).any():
            return None
        if (per_pulse := self._broadcast(values)) is None:
            raise PatError(
                f"{names[0]} in {self.file_name} has the shape {values.shape}, which matches neither its "
                f"{self.shape[0]} measurement(s) nor its {self.shape[1]} wavelength(s). Correct or delete that field."
            )
        return compute_energy_divisors(per_pulse, self.file_name)

    def _read_times(self) -> NDArray[np.float64] | None:
        stamps = hdf5.numbers(self.group, "measurement_timestamps", "frame_acquisition_timestamps")
        # A single timestamp is the scan's, not each frame's.
        if stamps is None or stamps.size < self.shape[0] or (per_pulse := self._broadcast(stamps)) is None:
            return None
        times: NDArray[np.float64] = np.fmin.reduce(per_pulse, axis=1)
        is_ticks = self.is_patato_export and np.fmin.reduce(times) > _MIN_DATE_TICKS
        return times / TICKS_PER_SECOND if is_ticks else times

    def _read_poses(self) -> NDArray[np.float64] | None:
        """Return the (frame, 6) poses, in metres and radians."""
        if (
            poses := hdf5.numbers(self.group, "measurement_spatial_poses", "frame_acquisition_spatial_positions")
        ) is None:
            return None
        frame_count, pulse_count = self.shape[0], self.shape[0] * self.shape[1]
        # MATLAB reverses the axes.
        if poses.ndim == 2 and len(poses) not in (frame_count, pulse_count):
            poses = poses.T
        poses = np.atleast_2d(poses)
        if poses.shape[-1] not in range(3, 7) or poses[..., 0].size not in (frame_count, pulse_count):
            warn(f"The poses of {self.file_name} are not one for each of its {frame_count} measurement(s): z is NaN.")
            return None
        result = np.zeros((frame_count, 6))
        result[:, : poses.shape[-1]] = poses.reshape(frame_count, -1, poses.shape[-1])[:, 0]
        result[:, :3] = convert_to_metres(result[:, :3], "poses", self.file_name)
        return result

    def _broadcast(self, values: NDArray[np.float64]) -> NDArray[np.float64] | None:
        """Return values for each measurement, each wavelength or both as (frame, wavelength); None if they fit none."""
        if values.size == self.shape[0] * self.shape[1]:
            # IPASC's order is (wavelength, measurement), and PATATO's the reverse.
            is_transposed = values.shape == self.shape[::-1] and not (
                self.is_patato_export and values.shape == self.shape
            )
            return values.T if is_transposed else values.reshape(self.shape)
        if values.size in (1, *self.shape):
            return np.broadcast_to(values.reshape((-1, 1) if values.size == self.shape[0] else -1), self.shape)
        return None
