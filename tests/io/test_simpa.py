"""SIMPA's files as its source code writes them. The generated volume has 41 × 5 × 31 voxels of 0.5 mm."""

import h5py
import numpy as np
import pytest
import twins

import napari_pat as pat

GEOMETRY = "digital_device/Probe/detection_geometry/CurvedArrayDetectionGeometry"
PRESSURE = "simulations/optical_forward_model_output/initial_pressure/700"
SETTINGS = "settings/Settings"


def write_simulation(directory, changes):
    """Write the generated file, then delete each entry of `changes` and store its value unless that is None."""
    with h5py.File(path := twins.simpa(directory, twins.signals()), "r+") as file:
        for name, value in changes.items():
            file.pop(name, None)
            if value is not None:
                file[name] = value
    return path


@pytest.mark.parametrize(("is_3d", "expected_index"), [(False, 2), (True, 3)])
def test_ground_truth_is_the_slice_that_the_acoustic_step_used(tmp_path, is_3d, expected_index):
    changes = {
        PRESSURE: np.broadcast_to(np.arange(5.0)[:, None], (41, 5, 31)),
        f"{GEOMETRY}/device_position_mm": [10.25, 1.5, 7.75],
        f"{SETTINGS}/acoustic_model_settings/Settings/acoustic_simulation_3d": is_3d,
    }
    scan = pat.read(write_simulation(tmp_path, changes))
    assert np.unique(scan.ground_truth).tolist() == [expected_index]
    assert scan.acquisition.wave_model == ("slice" if is_3d else "2d")


@pytest.mark.parametrize(("adapter", "depth_offset"), [("TimeReversalAdapter", 0), ("DelayAndSumAdapter", -1e-4)])
def test_reconstruction_has_its_own_spacing(tmp_path, adapter, depth_offset):
    values = np.zeros((40, 30))
    values[29:31, 9:11] = 1
    changes = {
        "simulations/reconstructed_data/700": values,
        "simulation_pipeline/list/0": adapter,
        f"{GEOMETRY}/device_position_mm": [10.2, 1.25, 7.8],
        f"{SETTINGS}/reconstruction_model_settings/voxel_spacing_mm": 0.2,
    }
    image = pat.read(write_simulation(tmp_path, changes)).layers["SIMPA reconstruction"]
    assert image.grid.spacing == pytest.approx(2e-4)
    np.testing.assert_allclose(
        image.grid.points()[image.values[0, 0] > 0].mean(axis=0), np.add(twins.SPOT, (0, depth_offset))
    )


@pytest.mark.parametrize(
    "geometry", [{GEOMETRY.rpartition("/")[0]: "None"}, {f"{GEOMETRY}/device_position_mm": [0, 0, 0]}]
)
def test_optical_run_is_located_by_its_device(tmp_path, geometry):
    changes = {"simulations/time_series_data": None, "digital_device/Probe/device_position_mm": [10.25, 1.25, 7.75]}
    image = pat.read(write_simulation(tmp_path, changes | geometry))
    assert np.max(image) == 1
    np.testing.assert_allclose(twins.peak(image), twins.SPOT)


def test_list_valued_fields_device_rate_and_frequency_response(tmp_path):
    changes = {f"{GEOMETRY}/device_position_mm": None, f"{SETTINGS}/dt_acoustic_sim": None}
    changes |= {f"{GEOMETRY}/device_position_mm/list/{i}": x for i, x in enumerate([10.25, 1.25, 7.75])}
    changes |= {f"{GEOMETRY}/sampling_frequency_MHz": 25, f"{SETTINGS}/model_sensor_frequency_response": True}
    changes |= {f"{GEOMETRY}/center_frequency_Hz": 4e6, f"{GEOMETRY}/bandwidth_percent": 50}
    scan = pat.read(write_simulation(tmp_path, changes))
    np.testing.assert_allclose(twins.peak(scan.ground_truth), twins.SPOT)
    assert (scan.acquisition.sampling_rate, scan.acquisition.band) == (25e6, (3e6, 5e6))


def test_signals_without_a_geometry_are_unsupported_not_damaged(tmp_path):
    with pytest.raises(pat.PatError, match="not supported"):
        pat.read(write_simulation(tmp_path, {GEOMETRY.rpartition("/")[0]: "None"}))


def test_imported_ground_truth_reaches_evaluation_and_training(tmp_path):
    scan = pat.read(twins.simpa(tmp_path, twins.signals()))
    truth = scan.layers["ground truth"]
    table = pat.evaluate(truth.replace(values=np.asarray(truth) + 0.1), scan=scan)
    assert table["psnr"][0] == pytest.approx(20, abs=1e-3)
    labels = np.ones(truth.grid.shape, int) + (truth.values[0, 0] > 0)
    labelled = pat.Dataset.labelled(scan, labels, classes={1: "other", 2: "source"}, grid=truth.grid)
    for dataset in (pat.Dataset.of_scans(scan), labelled):
        np.testing.assert_array_equal(dataset[0].image, truth)
