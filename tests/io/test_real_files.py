"""Values measured from the real files with other tools."""

import shutil

import h5py
import numpy as np
import pytest

import napari_pat as pat
from napari_pat.io.ithera_header import Header
from napari_pat.io.positions import read_positions

pytestmark = pytest.mark.filterwarnings("ignore::napari_pat.core.errors.PatWarning")
approx = pytest.approx
RODS = [(x * 1e-3, y * 1e-3) for x in (-7.5, -2.5, 2.5, 7.5) for y in (5, 10, 15, 20)]


def counts(scan, factors):
    return np.round(np.asarray(scan.signals, float) * np.reshape(factors, (1, -1, 1, 1))).astype(np.int64)


def test_the_mouse_scan(mouse):
    raw, known = counts(mouse, 1193.86543), mouse.acquisition
    assert (raw.shape, raw.sum()) == ((1, 1, 256, 2030), 19528485463)
    assert [*raw[0, 0, 0, :4], raw[0, 0, 128, 1000], raw[0, 0, 255, 2029]] == [33824, 33832, 33848, 33877, 38007, 33499]
    assert (known.sampling_rate, known.wavelengths, known.blank_time) == (40e6, (700,), 2.5e-6)
    np.testing.assert_allclose(known.detectors[[0, 255]], np.array([[1, 1], [-1, 1]]) * (0.02890018719, 0.02837303615))
    np.testing.assert_allclose(np.linalg.norm(known.detectors, axis=1), 0.0405)
    assert known.sound_speed == approx(1469.34, abs=0.005)
    assert "33.3 °C" in known.source_of("sound_speed")
    assert known.couplant_transmission == approx([np.exp(-0.647 * 0.03)])
    assert (mouse.pulse_energy[0, 0], mouse.frames["z"][0]) == approx((74.641996e-3, 59.65e-3))
    assert mouse.provenance["started"].startswith("2020-10-01T12:32:36.082")
    assert mouse.provenance["started"].endswith("+01:00")
    response = known.impulse_response
    assert (response.shape, response.argmax(), response.argmin()) == ((2030,), 1014, 1018)
    assert (response.sum(), response.max(), response.min()) == approx((1, 0.50568356, -0.26443354))
    assert response[0] == approx(2.094e-7, rel=1e-3)


def test_the_mouse_s_regions(mouse):
    assert list(mouse.layers) == ["iLabs regions"]
    circle, turned, line, box, polygon = regions = mouse.layers["iLabs regions"]
    assert {region.frames for region in regions} == {(0,)}
    assert (circle.name, turned.name) == ("Ellipse 1 (default size)", "Ellipse 2")
    np.testing.assert_allclose([circle.vertices.min(axis=0), circle.vertices.max(axis=0)], [(-0.01, 0.002), (0, 0.012)])
    cos, sin = np.cos(np.radians(15)), np.sin(np.radians(15))
    middle = (0.002 + 0.005 * cos - 0.0025 * sin, 0.0025 + 0.005 * sin + 0.0025 * cos)
    np.testing.assert_allclose(turned.vertices.mean(axis=0), middle)
    np.testing.assert_allclose(box.vertices, [(0, -0.01), (0.01, -0.01), (0.01, -0.005), (0, -0.005)])
    assert (len(line.vertices), len(polygon.vertices)) == (2, 5)


def test_the_header_without_signals(data, mouse, tmp_path):
    folder = data / "ithera" / "Scan_1_no_signals"
    with pytest.raises(pat.PatError, match=r"Scan_1\.bin, are missing"):
        pat.read(folder)
    pulses = Header(folder / "Scan_1.msot").pulses()
    assert pulses["POWER"].iloc[[0, -1]].tolist() == approx([451.123768, 639.861613])
    assert (pulses["TEMPERATURE"].min(), pulses["TEMPERATURE"].max()) == approx((26.09, 26.90))
    assert pulses["time"].iloc[-1] == approx(70.038006)
    for file in folder.iterdir():
        shutil.copyfile(file, tmp_path / file.name)
    with (tmp_path / "Scan_1.bin").open("wb") as file:
        file.truncate(71 * 256 * 2030 * 2)
    scan = pat.read(tmp_path)
    assert scan.acquisition.wavelengths == (*range(660, 1001, 5), 1100, 1200)
    assert (scan.acquisition.sound_speed, scan.frames["z"][0]) == approx((1502.60, 38.26e-3), rel=1e-5)
    assert not scan.layers
    for name in ("detectors", "impulse_response", "sampling_rate"):
        np.testing.assert_allclose(getattr(scan.acquisition, name), getattr(mouse.acquisition, name))


def test_the_patato_file(data, mouse):
    scan = pat.read(data / "patato" / "mouse_700_730nm.hdf5")
    raw = counts(scan, [1193.86543, 1245.24605])
    assert (raw.shape, raw.sum(), raw[0, 1, 0, :3].tolist()) == ((1, 2, 256, 2030), 39129545202, [34064, 34045, 34018])
    np.testing.assert_allclose(scan.signals[0, 0], mouse.signals[0, 0], rtol=1e-6)
    np.testing.assert_allclose(scan.acquisition.detectors, mouse.acquisition.detectors)
    known = scan.acquisition
    assert (known.sampling_rate, known.wavelengths, known.sound_speed) == (40e6, (700, 730), 1468)
    layers = {name.split()[1]: layer for name, layer in scan.layers.items()}
    assert list(layers) == ["reconstruction", "Hb", "HbO2", "thb", "so2"]
    stored = np.asarray(image := layers["reconstruction"])
    assert (stored.shape, stored[0, 0, 332 - 226, 253]) == ((1, 2, 333, 333), stored.max())
    assert (stored.max(), image.grid.spacing) == approx((830794.4, 0.024975 / 332))
    assert [layers[x].values[0, 0, 55, 55] for x in ("Hb", "HbO2", "so2")] == approx([192.5508, 262.3317, 0.576702])
    assert layers["so2"].grid.shape == (111, 111)
    ours = pat.reconstruct(scan, sound_speed=image.provenance["stored_settings"]["speedofsound"])
    assert np.corrcoef(ours.values[0, 0].ravel(), stored[0, 0].ravel())[0, 1] > 0.98


def test_the_ipasc_and_simpa_files(data):
    ipasc, simpa = (pat.read(data / name / "linear_array.hdf5") for name in ("ipasc", "simpa"))
    values = np.asarray(ipasc.signals, float)
    assert (values.shape, values.max()) == ((1, 1, 128, 2058), values[0, 0, 80, 135])
    assert (values.sum(), values[0, 0, 0, 0], values.max()) == approx((46506751.02, 2976.5508, 13432.645))
    np.testing.assert_array_equal(simpa.signals, values)
    for known in (ipasc.acquisition, simpa.acquisition):
        assert (known.sampling_rate, known.wavelengths, known.sound_speed) == (40e6, (850,), 1540)
        np.testing.assert_allclose(known.detectors, np.outer(-0.01905 + 0.0003 * np.arange(128), (1, 0)), atol=1e-12)
    view = ipasc.acquisition.field_of_view
    np.testing.assert_allclose(view.bounds(), [(-0.0192, 0), (0.0192, 0.025)], atol=1.01e-4)
    assert simpa.acquisition.field_of_view == simpa.ground_truth.grid
    # The rods are symmetric about (0, 12.5 mm), which locates the cropped maps to a fraction of a voxel.
    with h5py.File(data / "simpa" / "linear_array.hdf5") as file:
        absorption = file["simulations/simulation_properties/mua/850"][()].T
    rod_points = simpa.ground_truth.grid.points()[absorption > absorption.mean()]
    np.testing.assert_allclose(rod_points.mean(axis=0), (0, 0.0125), atol=1e-6)
    assert "assumed" in ipasc.acquisition.source_of("sound_speed")
    assert "assumed" not in simpa.acquisition.source_of("sound_speed")
    truth = np.asarray(image := simpa.layers["ground truth"], float)[0, 0]
    assert (truth.shape, truth.max()) == ((125, 192), truth[51, 107])
    assert (truth.sum(), truth.max(), image.grid.spacing) == approx((196502.325, 707.64047, 2e-4))


@pytest.mark.parametrize("name", ["ipasc", "simpa"])
def test_the_rods_lie_at_their_depths_with_default_settings(data, name):
    image = pat.reconstruct(pat.read(data / name / "linear_array.hdf5"))
    for rod in RODS:
        distances = np.linalg.norm(image.grid.points() - rod, axis=-1)
        assert distances.flat[np.where(distances < 2.4e-3, image.values[0, 0], -np.inf).argmax()] < 0.7e-3


def test_the_dummy_file_is_refused_for_its_rate_and_parses_with_a_real_one(data, tmp_path):
    path = shutil.copyfile(data / "ipasc" / "pacfish_dummy.hdf5", tmp_path / "dummy.hdf5")
    with pytest.raises(pat.PatError, match=r"sampling rate of dummy\.hdf5 is 1\.2234"):
        pat.read(path)
    with h5py.File(path, "r+") as file:
        file["meta_data/ad_sampling_rate"][()] = 40e6
    with pytest.warns(pat.PatWarning, match=r"names \[2\.0, 2\.0\], so they are unknown"):
        scan = pat.read(path)
    assert (scan.signals.shape, scan.acquisition.sound_speed) == ((1, 2, 4, 100), 1540)
    assert np.sum(scan.signals * scan.pulse_energy[..., None, None]) == approx(395.530825)
    assert scan.acquisition.detectors[0] == approx([0.00020244, 0.00867977, -0.02262519], abs=1e-8)


@pytest.mark.parametrize(
    ("name", "count", "points"),
    [
        ("ringCup", 512, {0: (-0.04063866, -0.00272621), 511: (-0.04063866, 0.00272621)}),
        (
            "multisegmentCup",
            256,
            {0: (0.04033299, 0.00378283), 64: (0.016025, 0.035477), 192: (-0.04033299, 0.00378283)},
        ),
        ("virtualRingCup", 1024, {0: (0.0406, 0), 1023: (0.0406, 0), 341: (-0.0203, 0.0406 * 0.75**0.5)}),
    ],
)
def test_the_oadat_arrays(data, name, count, points):
    positions = read_positions(path := data / "arrays" / f"{name}.mat")
    assert positions.shape == (count, 2)
    np.testing.assert_allclose(positions[list(points)], list(points.values()), atol=1e-7)
    with pytest.raises(pat.PatError, match="detector positions, but no signals"):
        pat.read(path)


def test_the_invision_table(data, mouse):
    positions = read_positions(data / "arrays" / "invision256.csv")
    np.testing.assert_allclose(positions * (1, -1), mouse.acquisition.detectors, atol=1e-10)
