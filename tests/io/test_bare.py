from pathlib import Path

import numpy as np
import pytest
import scipy.io
import tifffile
import twins
from hypothesis import given
from hypothesis import strategies as st

import napari_pat as pat
from napari_pat.io.axes import SIGNAL_AXES
from napari_pat.io.draft import Incomplete
from napari_pat.io.mat5 import mat5_variables
from napari_pat.io.profile import Profile

DATA = twins.signals(3, 2)
KNOWN = twins.acquisition(wavelengths=[700, 730])


@given(st.permutations(range(4)), st.sampled_from(["<u2", ">i2", "i4", "f4", ">f8"]), st.sampled_from("CF"))
def test_any_order_of_axes_and_any_type_gives_the_same_signals(tmp_path_factory, order, dtype, layout):
    path = tmp_path_factory.mktemp("bare") / "run.npy"
    np.save(path, DATA.transpose(order).astype(dtype, order=layout))
    np.testing.assert_array_equal(pat.read(path, acquisition=KNOWN).signals, DATA)
    named = pat.read(path, detectors=twins.arc(), sampling_rate=1e7, axes=[SIGNAL_AXES[i] for i in order])
    np.testing.assert_array_equal(named.signals, DATA)


def test_what_is_unknown_or_ambiguous_is_asked_for(tmp_path):
    np.savez(path := tmp_path / "run.npz", square=np.arange(576).reshape(24, 24), rf=DATA[0, 0], gain=np.ones((5, 5)))
    questions = {
        "several arrays": {"acquisition": twins.acquisition()},
        "no array 'RF'": {"variable": "RF"},
        "detector positions or sampling rate": {"variable": "rf"},
        "which axis is which": {"variable": "square", "acquisition": twins.acquisition(samples=24)},
        "no axis of the signals": {"variable": "gain", "acquisition": twins.acquisition()},
        "add samples=220": {"variable": "rf", "acquisition": twins.acquisition(samples=200)},
        "has 220 traces": {"variable": "rf", "acquisition": twins.acquisition(), "axes": "time, detector"},
    }
    for text, options in questions.items():
        with pytest.raises(Incomplete, match=text):
            pat.read(path, **options)
    scan = pat.read(path, variable="square", acquisition=twins.acquisition(samples=24), axes="time, detector")
    assert scan.signals[0, 0, 1, :2].tolist() == [1, 25]


def test_a_rate_and_positions_beside_the_signals_are_used_with_a_warning(tmp_path):
    scipy.io.savemat(path := tmp_path / "run.mat", {"rf": DATA[0, 0], "Fs": 20e6, "xy": twins.arc() * 1e3})
    with pytest.warns(pat.PatWarning, match="came from the variable") as notices:
        known = pat.read(path).acquisition
    assert (len(notices), known.sampling_rate) == (2, 20e6)
    np.testing.assert_allclose(known.detectors, twins.arc())


@pytest.mark.parametrize("save", [scipy.io.savemat, twins.mat73])
def test_a_lab_s_workspace_gives_all_that_it_names(tmp_path, save):
    x, y = twins.arc().T * 1e3
    ramp = np.linspace(-5, 5, 24)
    settings = {"Fs": 20.0, "t": 2 + np.arange(220) / 20, "sos": 1490.0, "lambda": [7e-7, 7.3e-7]}
    save(path := tmp_path / "run.mat", {"rf": DATA.T, "detX": x, "detY": y, "x": ramp, "y": ramp} | settings)
    with pytest.warns(pat.PatWarning, match="came from the variable") as notices:
        scan = pat.read(path)
    known = scan.acquisition
    assert (len(notices), known.sampling_rate, known.start_time) == (5, 20e6, 2e-6)
    assert (known.sound_speed, known.wavelengths) == (1490, (700, 730))
    np.testing.assert_allclose(known.detectors, twins.arc())
    np.testing.assert_array_equal(scan.signals, DATA)


@pytest.mark.parametrize("place", [0, 24])
def test_a_table_s_time_column_gives_the_timing(tmp_path, place):
    rows = np.insert(DATA[0, 0].T.astype(float), place, 3 + np.arange(220) / 20, axis=1)
    header = ";".join("Time (µs)" if n == place else f"ch{n}" for n in range(25))
    text = "\n".join(["Run 7", header, *(";".join(f"{x:g}" for x in row).replace(".", ",") for row in rows)])
    (path := tmp_path / "run.txt").write_text(text, encoding="utf-8-sig")
    with pytest.warns(pat.PatWarning, match="time column"):
        scan = pat.read(path, detectors=twins.arc())
    np.testing.assert_array_equal(scan.signals[0, 0], DATA[0, 0])
    assert (scan.acquisition.sampling_rate, scan.acquisition.start_time) == pytest.approx((20e6, 3e-6))


def test_interleaved_wavelengths_drop_an_unfinished_sweep(tmp_path):
    np.save(path := tmp_path / "run.npy", DATA.reshape(6, 24, 220)[:5])
    with pytest.warns(pat.PatWarning, match="2 whole sweep"):
        np.testing.assert_array_equal(pat.read(path, acquisition=KNOWN).signals[:, 1], DATA[:2, 1])


def test_a_profile_serves_later_files_of_any_length(tmp_path):
    known = twins.acquisition(start_time=1e-6, band=(1e5, 7e6), field_of_view=twins.GRID, impulse_response=[0, 1, 0])
    pat.write(profile := tmp_path / "ring.toml", Profile(known, "rf", "time, detector", -1))
    assert Profile.load(profile) == Profile(known, "rf", ("time", "detector"), -1)
    scipy.io.savemat(tmp_path / "a.mat", {"rf": DATA[0, 0, :, :24].T, "dark": DATA[1, 0]})
    scan = pat.read(tmp_path / "a.mat", profile=profile)
    np.testing.assert_array_equal(scan.signals[0, 0], -DATA[0, 0, :, :24].astype(int))
    assert scan.acquisition == known.replace(samples=24)
    np.save(tmp_path / "b.npy", DATA[:, 0])
    assert [scan.signals.shape[0] for scan in pat.read(tmp_path, profile=profile)] == [1, 3]
    for text, cause in {
        "version = 2": "Update napari-pat",
        "version = 1": "no 'acquisition'",
        "[": "no scanner",
    }.items():
        profile.write_text(text)
        with pytest.raises(pat.PatError, match=cause):
            Profile.load(profile)


def test_image_stacks_from_tiff_and_matlab(tmp_path):
    values = np.random.default_rng(0).random((3, 2, 5, 7), np.float32)
    tifffile.imwrite(tmp_path / "fiji.tif", values, imagej=True, metadata={"axes": "TCYX"})
    tifffile.imwrite(tmp_path / "pages.tif", values.reshape(6, 5, 7), photometric="minisblack", metadata=None)
    scipy.io.savemat(tmp_path / "export.mat", {"Recon": values.transpose(2, 3, 1, 0)})
    for path in tmp_path.iterdir():
        image = pat.read(path, spacing=1e-4, wavelengths=[700, 730])
        np.testing.assert_array_equal(image, values)
        assert image.grid == pat.Grid((5, 7), 1e-4)
    scale = {"axes": "ZCYX", "PhysicalSizeX": 0.1, "PhysicalSizeY": 0.1, "PhysicalSizeZ": 500}
    tifffile.imwrite(tmp_path / "a.ome.tif", values, metadata=scale | {f"PhysicalSize{x}Unit": "mm" for x in "XY"})
    np.testing.assert_array_equal(image := pat.read(tmp_path / "a.ome.tif"), values)
    assert image.grid.spacing == pytest.approx(1e-4)
    tifffile.imwrite(tmp_path / "picture.tif", np.zeros((5, 7, 3), np.uint8))
    with pytest.raises(pat.PatError, match="colour picture"):
        pat.read(tmp_path / "picture.tif", spacing=1e-4)


def test_files_that_matlab_wrote_read_as_scipy_reads_them():
    folder = Path(scipy.io.__file__).parent / "matlab" / "tests" / "data"
    kinds = ("matrix", "3dmatrix", "double", "minus", "multi", "struct", "structnest", "object", "bool", "cell")
    paths = [path for kind in kinds for path in folder.glob(f"test{kind}_[5-8]*.mat")]
    if not paths:
        pytest.skip("This SciPy comes without its sample files")
    compared = 0
    for path in paths:
        for name, array in mat5_variables(path):
            first, *fields = name.split(".")
            expected = scipy.io.loadmat(path)[first]
            for field in fields:
                expected = expected[field][0, 0]
            np.testing.assert_array_equal(array.load(), expected)
            compared += 1
    assert compared > 30


def test_an_arrays_default_speed_yields_to_the_files_and_is_otherwise_called_a_guess(tmp_path):
    ring = pat.array("ring", elements=16, sampling_rate=40e6)
    traces = np.random.default_rng(0).normal(size=(16, ring.samples))
    np.savez(tmp_path / "stated.npz", rf=traces, sos=1480.0)
    with pytest.warns(pat.PatWarning, match="sound speed 1480 m/s came from the variable 'sos'"):
        assert pat.read(tmp_path / "stated.npz", acquisition=ring).acquisition.sound_speed == 1480
    np.save(tmp_path / "silent.npy", traces)
    with pytest.warns(pat.PatWarning, match="1500 m/s is assumed"):
        pat.reconstruct(pat.read(tmp_path / "silent.npy", acquisition=ring), grid=pat.Grid((8, 8), 1e-3))
    assert not pat.array("ring", sound_speed=1500).speed_is_guessed
