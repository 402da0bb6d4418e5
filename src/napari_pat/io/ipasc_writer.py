"""Write IPASC HDF5 as PACFISH expects it. What the standard has no field for goes in a dataset of our own."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_pat import __version__
from napari_pat.core.acquisition import MAX_SAMPLES, Acquisition
from napari_pat.core.errors import PatError, warn
from napari_pat.core.field_of_view import default_grid
from napari_pat.core.scan import Scan
from napari_pat.core.stack import LazyStack, Stack, take
from napari_pat.io.description import describe
from napari_pat.io.hdf5_writing import create_hdf5
from napari_pat.io.ipasc_measurements import POSE_COLUMNS, get_stage_axis

SIGNALS = "binary_time_series_data"
PRETRIGGER_SIGNALS = "napari-pat-pretrigger"
SOFTWARE = "meta_data/napari_pat_version"
# IPASC's frequency response has no phase, so PATATO keeps the impulse response in this custom field.
IMPULSE_RESPONSE = "patato_impulse_response"


def write_ipasc(path: Path, scan: Scan) -> None:
    """Write the signals and their acquisition. A plane's (x, y) become (x, z), as IPASC's depth is z."""
    original, scan = scan, _shift_to_laser_pulse(scan)
    acquisition = scan.acquisition
    planar = acquisition.detectors.shape[1] == 2
    axes = [0, 2] if planar and acquisition.wave_model != "3d" else [0, 1] if planar else [0, 1, 2]
    to_file = np.eye(3)[axes]
    bounds = default_grid(acquisition).bounds()
    corners = bounds @ (to_file if len(axes) == 2 == bounds.shape[1] else np.eye(bounds.shape[1], 3))
    if np.any(acquisition.delays):
        warn("IPASC has no field for delays. napari-pat reads them back, but other programs do not apply them.")
    native = describe(scan) | {"axes": axes}
    if scan is not original:
        native["recorded"] = {name: getattr(original.acquisition, name) for name in ("start_time", "samples")}
    measurement = _measurement(scan) | _describe_frames(scan, axes)
    frequency_response: Any = None
    if (response := _fit_impulse_response(acquisition)) is not None:
        measurement[IMPULSE_RESPONSE] = response
        frequencies = np.fft.rfftfreq(len(response), 1 / acquisition.sampling_rate)
        frequency_response = np.array([frequencies, abs(np.fft.rfft(response))])
    device = str(uuid.uuid4())
    general = {
        "unique_identifier": device,
        "field_of_view": corners.T.ravel(),
        "num_detectors": len(acquisition.detectors),
        "num_illuminators": 0,
    }
    with create_hdf5(path, native) as writer:
        writer.write_group("meta_data", measurement | {"photoacoustic_imaging_device_reference": device})
        writer.file[SOFTWARE] = __version__
        if frequency_response is not None:
            # Every detector links to this one dataset.
            frequency_response = writer.file.create_dataset(None, data=frequency_response)
        writer.write_group("meta_data_device/general", general)
        writer.write_group("meta_data_device/illuminators", {})
        for index, position in enumerate(acquisition.detectors):
            element = {"detector_position": position @ to_file}
            if acquisition.directions is not None:
                element["detector_orientation"] = acquisition.directions[index] @ to_file
            if frequency_response is not None:
                element["frequency_response"] = frequency_response
            # PACFISH takes the elements in alphabetical order.
            writer.write_group(f"meta_data_device/detectors/{index:010d}", element)
        writer.write_stack(SIGNALS, scan.signals, order=(2, 3, 1, 0))
        if (count := original.acquisition.samples - acquisition.samples) > 0:
            writer.write_stack(PRETRIGGER_SIGNALS, _map_traces(original.signals, lambda x: x[..., :count], count))


def _map_traces(stack: Stack, function: Callable[[NDArray[np.float32]], NDArray[Any]], sample_count: int) -> LazyStack:
    """Return `stack` with `function` applied lazily to its blocks. The result has `sample_count` samples a trace."""
    return LazyStack(
        lambda frames, wavelengths: function(take(stack, frames, wavelengths)), (*stack.shape[:3], sample_count)
    )


def _shift_to_laser_pulse(scan: Scan) -> Scan:
    """Return `scan` padded or cropped so that sample 0 is nearest to the laser pulse, as IPASC has no start time."""
    acquisition = scan.acquisition
    if not (offset := round(acquisition.start_time * acquisition.sampling_rate)):
        return scan
    if not 0 < (sample_count := acquisition.samples + offset) <= MAX_SAMPLES:
        raise PatError(
            f"IPASC's traces start at the laser pulse, so a start_time of {acquisition.start_time:g} s gives them "
            f"{sample_count:,} samples, outside 1 to {MAX_SAMPLES:,}. Save the scan as .pat."
        )

    def shift_block(block: NDArray[np.float32]) -> NDArray[np.float32]:
        # Each trace's mean keeps its baseline level.
        return block[..., -offset:] if offset < 0 else np.pad(block, [(0, 0)] * 3 + [(offset, 0)], "mean")

    shifted = acquisition.replace(
        samples=sample_count,
        start_time=acquisition.start_time - offset / acquisition.sampling_rate,
        sources=acquisition.sources,
    )
    return scan.replace(signals=_map_traces(scan.signals, shift_block, sample_count), acquisition=shifted)


def _fit_impulse_response(acquisition: Acquisition) -> NDArray[np.float64] | None:
    """Return the impulse response with as many samples as a trace, as PATATO needs it, and time zero in the middle."""
    if (response := acquisition.impulse_response) is None:
        return None
    count = acquisition.samples
    return np.pad(response, count)[count + len(response) // 2 - count // 2 :][:count]


def _describe_frames(scan: Scan, axes: list[int]) -> dict[str, Any]:
    """Return the standard's fields for the times and the positions in `scan.frames`."""
    fields = {}
    times, z = (scan.frames[name].to_numpy(np.float64) for name in ("time", "z"))
    if np.isfinite(times).any():
        start = 0.0
        with suppress(ValueError):
            date = datetime.fromisoformat(str(scan.provenance.get("started")))
            start = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
        fields["measurement_timestamps"] = times + max(start, -np.nanmin(times), 0)
    poses = scan.frames.reindex(columns=POSE_COLUMNS, fill_value=0).to_numpy(np.float64, copy=True)
    if np.isfinite(z).any():
        poses[:, get_stage_axis(axes)] = z
    # PACFISH squeezes the pose of a single measurement into a shape that its own check rejects.
    if len(poses) > 1 and (poses.any() or np.isfinite(z).any()):
        fields["measurement_spatial_poses"] = poses
    return fields


def _measurement(scan: Scan) -> dict[str, Any]:
    """Unknown fields are left out: PACFISH's checks reject the standard's "None"."""
    acquisition = scan.acquisition
    fields: dict[str, Any] = {
        "uuid": str(uuid.uuid4()),
        "encoding": "UTF-8",
        "compression": "raw",
        "data_type": "float",
        "dimensionality": "time",
        "sizes": np.array(scan.signals.shape)[[2, 3, 1, 0]],
        "ad_sampling_rate": acquisition.sampling_rate,
    }
    if acquisition.wavelengths:
        fields["acquisition_wavelengths"] = np.array(acquisition.wavelengths) / 1e9
    if not acquisition.speed_is_guessed:
        fields["speed_of_sound"] = acquisition.sound_speed
    if scan.pulse_energy is not None:
        fields["pulse_energy"] = np.zeros(1)  # the standard's sign that the signals are already corrected
    return fields
