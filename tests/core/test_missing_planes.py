"""A failed laser pulse gives a missing plane, and every other plane keeps its value."""

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import twins

import napari_pat as pat
from napari_pat.analysis.spectra import absorption
from napari_pat.physics.conditioning import Filters

pytestmark = pytest.mark.filterwarnings("ignore::napari_pat.core.errors.PatWarning")
GRID = pat.Grid((24, 24), 2e-4)
VESSEL_MASK = np.linalg.norm(GRID.points(), axis=-1) < 0.9e-3


def build_image(wavelengths, frame_count=3):
    spectrum = 0.9 * absorption("HbO2", wavelengths) + 0.1 * absorption("Hb", wavelengths)
    values = np.repeat(np.multiply.outer(spectrum, VESSEL_MASK)[None], frame_count, axis=0)
    return pat.Image(values, GRID, wavelengths=wavelengths)


def write_ithera(directory, signals, energy):
    shots = [{"REPETITION": f + 1, "WAVELENGTH": 700 + 30 * w, "POWER": x} for (f, w), x in np.ndenumerate(energy)]
    return twins.ithera(directory, signals, shots)


def write_patato(directory, signals, energy):
    with h5py.File(path := twins.patato(directory, signals), "r+") as file:
        file["OverallCorrectionFactor"][:] = energy
    return path


def write_ipasc(directory, signals, energy):
    with h5py.File(path := twins.ipasc(directory, signals), "r+") as file:
        del file["meta_data/pulse_energy"]
        file["meta_data/pulse_energy"] = energy.T
    return path


@pytest.mark.parametrize("failed_energy", [0, -1, np.nan, 1e-4])
@pytest.mark.parametrize("write_file", [write_ithera, write_patato, write_ipasc])
def test_readers_mask_only_the_failed_pulse(tmp_path, write_file, failed_energy):
    signals, energy = twins.signals(3, 2), np.array([[2.0, 4], [2, failed_energy], [1, 2]])
    with pytest.warns(pat.PatWarning, match="no valid energy for 1 of 6 pulses"):
        scan = pat.read(write_file(tmp_path, signals, energy))
    energy[1, 1] = np.nan
    np.testing.assert_array_equal(scan.signals, signals / energy[..., None, None])


def test_scan_masks_a_pulse_without_energy_and_leaves_its_input_unchanged():
    signals = twins.signals(3).astype(np.float32)
    scan = pat.Scan(signals, twins.acquisition(), pulse_energy=[[0.02], [0], [np.nan]])
    assert np.isnan(scan.signals).all(axis=(1, 2, 3)).tolist() == [False, True, False]
    assert np.isfinite(signals).all()


@pytest.mark.parametrize("fill_value", [np.nan, 0])
@pytest.mark.parametrize(("wavelengths", "expected"), [([760, 850], np.nan), ([700, 730, 760, 800, 850, 900], 0.9)])
def test_unmixing_uses_the_other_wavelengths_only_if_they_suffice(wavelengths, expected, fill_value):
    image = build_image(wavelengths)
    image.values[1, 1] = fill_value
    np.testing.assert_allclose(pat.unmix(image).so2.values[:, 0, 12, 12], [0.9, expected, 0.9], atol=1e-4)


def test_steady_neither_scores_nor_averages_missing_planes():
    image = build_image([760, 850], frame_count=6)
    expected = image.values[0].copy()
    image.values[1, 1] = image.values[4] = np.nan
    frames = pat.steady(image, drop=False).frames
    assert not frames["spoiled"].any()
    assert frames["motion"].isna().tolist() == [False] * 4 + [True, False]
    np.testing.assert_allclose(pat.steady(image, average=3), [expected, expected], rtol=1e-6)


def test_training_draws_no_missing_plane():
    signals = twins.signals(4, 2).astype(np.float32)
    signals[0], signals[1, 0], signals[3] = np.nan, 0, np.nan
    scan = pat.Scan(signals, twins.acquisition())
    labels = np.broadcast_to(1 + VESSEL_MASK, (4, *GRID.shape))
    labelled = pat.Dataset.labelled(scan, labels, classes={1: "other", 2: "vessel"}, grid=GRID)
    assert len(labelled) == 2
    for dataset in (pat.Dataset.of_scans(scan, grid=GRID), labelled):
        for is_validation in (False, True):
            batch = dataset.draw(4, np.random.default_rng(0), torch.device("cpu"), Filters(), is_validation)
            assert (batch.signals.flatten(1).std(dim=1) > 0).all()


@pytest.mark.parametrize("fill_value", [np.nan, 0])
@pytest.mark.parametrize("suffix", [".pat", ".hdf5"])
def test_batch_measures_the_other_frames(tmp_path, suffix, fill_value):
    scan = pat.simulate(build_image([760, 850]), twins.acquisition(), snr=50, seed=0)
    scan.signals[0, 0] = fill_value
    square = 4e-4 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    recipe = {"reconstruct": {"grid": GRID}, "unmix": {}, "measure": {"regions": {"vessel": square.tolist()}}}
    status = pat.batch(pat.write(tmp_path / f"scan{suffix}", scan), recipe, tmp_path / "output")
    assert status["status"].tolist() == ["done"], status.to_dict("list")
    table = pd.read_csv(tmp_path / "output" / "measurements.csv").query("quantity == 'sO2'")
    np.testing.assert_allclose(table["mean"], [np.nan, 0.9, 0.9], atol=0.02)
