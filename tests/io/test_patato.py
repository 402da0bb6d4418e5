"""The layouts of PATATO 0.7 and 0.8 and of OPTARI's fork, as their source code writes them."""

import json

import h5py
import numpy as np
import pytest
import twins

import napari_pat as pat


@pytest.mark.parametrize(("origin", "unit"), [(0, 1e7), (twins.TICKS, 1e7), (twins.TICKS / 1e7, 1)])
def test_timestamps_are_ticks_unless_they_are_a_date_in_seconds(tmp_path, origin, unit):
    with h5py.File(path := twins.patato(tmp_path, twins.signals(3)), "r+") as file:
        file["timestamp"] = origin + unit * np.array([[0], [0.1], [0.2]])
    scan = pat.read(path)
    np.testing.assert_allclose(scan.frames["time"], [0, 0.1, 0.2], atol=2e-5)
    assert scan.provenance.get("started", "")[:16] == ("2020-10-01T12:32" if origin else "")


@pytest.mark.parametrize("counts", [(9, 7, 1), (9, 1, 7), (1, 9, 9)])
def test_vendor_reconstructions_lie_on_the_scanner_grid(tmp_path, counts):
    """SPOT is at u = 2 mm, v = 1 mm. PATATO reshapes the scanner's (v, u) buffer to `counts`."""
    row_count = np.prod(counts) // 9
    plane = np.zeros((row_count, 9))
    plane[row_count // 2 + 1, 6] = 1
    with h5py.File(path := twins.patato(tmp_path, twins.signals()), "r+") as file:
        dataset = file.create_dataset("recons/iThera BP/0", data=plane.reshape(1, 1, *counts))
        for axis, count in zip("XYZ", counts, strict=True):
            dataset.attrs[f"RECONSTRUCTION_N{axis}"] = count
            dataset.attrs[f"RECONSTRUCTION_FIELD_OF_VIEW_{axis}"] = 1e-3 * count * (count > 1)
        dataset.attrs["FIELD-OF-VIEW"] = json.dumps({"Center": {"X": 0, "Y": "-0", "Z": 0}})
    (image,) = pat.read(path).layers.values()
    assert (image.grid.shape, image.grid.spacing) == ((row_count, 9), pytest.approx(1e-3))
    np.testing.assert_allclose(twins.peak(image), twins.SPOT)


def test_optari_fork_with_its_delay_partial_images_and_ellipses(tmp_path):
    plane = np.zeros((1, 1, 7, 1, 9))
    plane[..., 4, 0, 6] = 1
    with h5py.File(path := tmp_path / "optari.hdf5", "w") as file:
        file.update({"raw_data": twins.signals(3), "geometry": twins.native(24)[:, [0, 2, 1]], "wavelengths": [700.0]})
        file.update({"correction_factor": [[1.0], [2.0], [4.0]], "impulse_response": np.eye(220)[110]})
        file.update({"z-pos": np.full((3, 1), 2.0), "timestamp": [[0], [1e7], [2e7]]})
        file["raw_data"].attrs.update({"fs": twins.RATE, "scan_name": "forearm", "acquisition_delay": 2e-7})
        stored = file.create_dataset("reconstructions/Backprojection/0", data=plane)
        stored.attrs.update({"RECONSTRUCTION_FIELD_OF_VIEW_X": 0.008, "RECONSTRUCTION_FIELD_OF_VIEW_Z": 0.006})
        stored.attrs.update({"frames": [1], "scan_name": "Secret", "clinical_metadata": "Secret"})
        region = file.create_dataset("rois/muscle_0/0", data=1e-3 * np.array([(1, 0), (3, 0), (3, 2), (1, 2)]))
        region.attrs.update({"SHAPE_TYPE": "ellipse", "AX0_INDEX": [2], "Z": 2.0})
    scan = pat.read(path)
    np.testing.assert_array_equal(scan.signals[:, 0, 0, 0], [20_000, 10_000, 5000])
    np.testing.assert_allclose(scan.acquisition.detectors, twins.arc())
    np.testing.assert_allclose(scan.frames[["time", "z"]], [(0, 0.002), (1, 0.002), (2, 0.002)])
    assert (scan.name, scan.acquisition.start_time, scan.acquisition.impulse_response[110]) == ("forearm", 2e-7, 1)
    image, (region,) = scan.layers.values()
    np.testing.assert_array_equal(np.max(image, axis=(1, 2, 3)), [np.nan, 1, np.nan])
    np.testing.assert_allclose(twins.peak(image.select(frames=[1])), twins.SPOT)
    assert "Secret" not in str(image.provenance)
    np.testing.assert_allclose(np.linalg.norm(region.vertices - twins.SPOT, axis=1), 1e-3)
    assert region.frames == (2,)
