"""IPASC's own fields, read and written, and the conventions of PATATO's exporter."""

import h5py
import numpy as np
import pandas as pd
import pytest
import twins

import napari_pat as pat

FRAMES = pd.DataFrame({"time": [0, 2.0, 4.5], "z": [0.01, 0.0105, 0.011]})


def write_foreign_file(directory, metadata, signals=None):
    with h5py.File(path := twins.ipasc(directory, twins.signals(3) if signals is None else signals), "r+") as file:
        for name, value in metadata.items():
            file["meta_data"].pop(name, None)
            file["meta_data"][name] = value
    return path


def test_standard_fields_alone_keep_times_positions_and_impulse_response(tmp_path):
    acquisition = twins.acquisition(impulse_response=[0.5, 1, 0.5], wavelengths=[700])
    started = "2020-10-01T12:32:36+01:00"
    scan = pat.Scan(twins.signals(3), acquisition, frames=FRAMES, provenance={"started": started})
    with h5py.File(path := pat.write(tmp_path / "scan.hdf5", scan), "r+") as file:
        np.testing.assert_array_equal(file["meta_data/measurement_timestamps"], 1601551956 + FRAMES["time"])
        np.testing.assert_array_equal(file["meta_data/measurement_spatial_poses"][:, 1], FRAMES["z"])
        del file["napari-pat"]
    for _ in range(2):
        result = pat.read(path)
        pd.testing.assert_frame_equal(result.frames, scan.frames)
        np.testing.assert_array_equal(result.acquisition.detectors, twins.arc())
        np.testing.assert_allclose(result.acquisition.impulse_response, np.pad([0.5, 1, 0.5], (109, 108)), atol=1e-12)
        assert pd.Timestamp(result.provenance["started"]) == pd.Timestamp(started)
        # The second pass has only the detectors' frequency response.
        with h5py.File(path, "r+") as file:
            file["meta_data"].pop("patato_impulse_response", None)


def test_corrections_by_another_program_override_the_description(tmp_path):
    scan = pat.Scan(twins.signals(3), twins.acquisition(sound_speed=0), frames=FRAMES)
    with h5py.File(path := pat.write(tmp_path / "scan.hdf5", scan), "r+") as file:
        file["meta_data/measurement_timestamps"][:] = [0, 1, 2]
        file["meta_data"].update({"pulse_energy": [0.5, 0.25, 0.5], "speed_of_sound": 1480.0})
    result = pat.read(path)
    assert result.frames["time"].tolist() == [0, 1, 2]
    assert result.signals[:, 0, 0, 0].tolist() == [40_000, 80_000, 40_000]
    assert (result.acquisition.sound_speed, result.acquisition.speed_is_guessed) == (1480, False)


@pytest.mark.parametrize("transpose", [False, True])
def test_poses_give_z_and_every_other_varying_component(tmp_path, transpose):
    poses = np.zeros((3, 6))
    poses[:, 1], poses[:, 4] = FRAMES["z"], [0, 0.1, 0.2]
    scan = pat.read(write_foreign_file(tmp_path, {"measurement_spatial_poses": poses.T if transpose else poses}))
    np.testing.assert_array_equal(scan.frames[["z", "pose_rotation_y"]], poses[:, [1, 4]])
    with h5py.File(pat.write(tmp_path / "copy.hdf5", scan)) as file:
        np.testing.assert_array_equal(file["meta_data/measurement_spatial_poses"], poses)


def test_regions_of_interest_are_cuboids_or_point_lists(tmp_path):
    metadata = {
        "regions_of_interest/box": [1e-3, 3e-3, 0, 0, -2e-3, 0],
        "regions_of_interest/line": [(1e-3, 0, -1e-3), (3e-3, 0, -1e-3)],
    }
    regions = pat.read(write_foreign_file(tmp_path, metadata)).layers["IPASC regions"]
    np.testing.assert_allclose([region.vertices.mean(axis=0) for region in regions], [twins.SPOT] * 2)


def test_energies_that_match_no_axis_are_refused(tmp_path):
    with pytest.raises(pat.PatError, match=r"pulse_energy in ipasc\.hdf5 has the shape \(2,\)"):
        pat.read(write_foreign_file(tmp_path, {"pulse_energy": [0.01, 0.02]}))


def test_patato_export_equals_the_patato_file(tmp_path):
    signals, factors, response = twins.signals(2, 2), np.array([[100.0, 200], [300, 400]]), np.eye(220)[110]
    with h5py.File(source := twins.patato(tmp_path, signals), "r+") as file:
        file["OverallCorrectionFactor"][:], file["irf"] = factors, response
    metadata = {"patato_overall_correction_factor": factors, "patato_impulse_response": response}
    metadata["measurement_spatial_poses"] = [(0, 0, 0, 0, 0, 0), (0, 5e-4, 0, 0, 0, 0)]
    with h5py.File(export := write_foreign_file(tmp_path, metadata, signals), "r+") as file:
        del file["meta_data_device/general"]
        for index, position in enumerate(twins.native(24)):
            file[f"meta_data_device/detectors/detection_element_{index}/detector_position"][:] = position
    expected, actual = pat.read(source), pat.read(export)
    np.testing.assert_array_equal(actual.signals, expected.signals)
    assert actual.acquisition.to_dict() | {"sources": 0} == expected.acquisition.to_dict() | {"sources": 0}
    assert actual.frames["z"].tolist() == [0, 5e-4]


@pytest.mark.parametrize("suffix", [".hdf5", ".pat"])
@pytest.mark.filterwarnings("ignore:IPASC has no field for delays")
def test_phase_and_delays_survive_a_round_trip(tmp_path, suffix):
    scan = pat.Scan(twins.signals(), twins.acquisition(phase=0.7, delays=np.linspace(-1e-7, 1e-7, 24)))
    assert pat.read(pat.write(tmp_path / f"scan{suffix}", scan)).acquisition == scan.acquisition


@pytest.mark.parametrize("start_time", [2e-6, -1.01e-6])
def test_other_programs_find_the_laser_pulse_at_sample_zero(tmp_path, start_time):
    signals = 100 + twins.pulses(twins.arc(), twins.SPOT, start_time + np.arange(220) / twins.RATE)
    scan = pat.Scan(signals, twins.acquisition(start_time=start_time))
    result = pat.read(path := pat.write(tmp_path / "scan.hdf5", scan))
    assert result.acquisition == scan.acquisition
    np.testing.assert_array_equal(result.signals, scan.signals)
    with h5py.File(path, "r+") as file:
        del file["napari-pat"]
    np.testing.assert_allclose(twins.peak(pat.reconstruct(pat.read(path), grid=twins.GRID)), twins.SPOT, atol=1e-9)
