import h5py
import numpy as np
import pytest
import scipy.io
import twins

import napari_pat as pat
from napari_pat.cli import main
from napari_pat.core.acquisition import MEASURED_RESPONSE
from napari_pat.io.profile import Profile

pytestmark = pytest.mark.filterwarnings("ignore::napari_pat.core.errors.PatWarning")
DELAYS = 1e-9 * np.arange(-10.0, 14)
RADII = twins.RADIUS + 1e-4 * np.cos(np.arange(24))


@pytest.fixture
def scan_path(tmp_path):
    np.savez(path := tmp_path / "run.npz", rf=twins.signals()[0, 0], fs=twins.RATE, positions=twins.arc())
    return path


def compute_pulse(times):
    """A 3 MHz burst with a phase of 1 rad, whose envelope peaks at time 0."""
    return np.exp(-np.square(times / 0.25e-6)) * np.cos(2 * np.pi * 3e6 * times + 1)


def save_response(directory, suffix, rate):
    times = np.arange(round(10e-6 * rate)) / rate
    trace = 0.3 + 5 * compute_pulse(times - 7e-6)
    path = directory / f"response{suffix}"
    if suffix == ".csv":
        np.savetxt(path, np.c_[trace, times * 1e6], delimiter=";", header="Voltage (V);Time (us)", comments="")
    elif suffix == ".txt":
        np.savetxt(path, np.c_[times, trace])
    elif suffix == ".mat":
        scipy.io.savemat(path, {"h": trace, "t": times})
    elif suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("eir", data=trace).attrs["fs"] = rate
    else:
        np.save(path, trace)
    return path


@pytest.mark.parametrize(
    ("suffix", "rate"), [(".csv", 100e6), (".txt", 62.5e6), (".mat", 15e6), (".h5", 20e6), (".npy", 50e6)]
)
def test_response_is_centered_and_resampled(scan_path, suffix, rate):
    options = {"response_sampling_rate": rate} if suffix == ".npy" else {}
    acquisition = pat.read(
        scan_path, impulse_response=save_response(scan_path.parent, suffix, rate), **options
    ).acquisition
    response = acquisition.impulse_response
    expected = compute_pulse((np.arange(len(response)) - len(response) // 2) / twins.RATE)
    expected /= np.abs(np.fft.rfft(expected, 4096)).max()
    # At 62.5 MHz, the peak lies half a sample (8 ns, or 0.15 rad) from the nearest sample.
    np.testing.assert_allclose(response, expected, atol=(0.16 if rate == 62.5e6 else 0.002) * expected.max())
    assert acquisition.sources["impulse_response"] == MEASURED_RESPONSE


def test_response_in_profile_follows_rate_of_file(scan_path):
    def measure_peak_frequency(acquisition):
        return np.abs(np.fft.rfft(acquisition.impulse_response, 4000)).argmax() * acquisition.sampling_rate / 4000

    scan = pat.read(scan_path, impulse_response=save_response(scan_path.parent, ".csv", 100e6))
    faster = pat.read(scan_path, profile=Profile.from_scan(scan), sampling_rate=40e6)
    assert [measure_peak_frequency(x.acquisition) for x in (scan, faster)] == pytest.approx([3e6, 3e6], rel=0.01)


def test_response_without_rate_is_never_used_silently(scan_path):
    with pytest.warns(pat.PatWarning, match="response.npy states no sampling rate"):
        pat.read(scan_path, impulse_response=save_response(scan_path.parent, ".npy", 20e6))
    (path := scan_path.with_name("response.csv")).write_text("time,signal\n0,0\n0.05,1\n0.1,-1\n0.15,0\n0.2,0")
    with pytest.raises(pat.PatError, match="time column has no unit"):
        pat.read(scan_path, impulse_response=path)


@pytest.mark.parametrize(
    ("name", "header", "rows"),
    [
        ("a.csv", "channel,radius (mm),delay (ns)", np.c_[np.arange(1, 25), RADII * 1e3, DELAYS * 1e9][::-1]),
        ("a.csv", "Delay [samples]", DELAYS * twins.RATE),
        ("a.csv", "delays in microseconds", DELAYS * 1e6),
        ("a.csv", "", DELAYS[None]),
        ("delays_ns.csv", "", np.c_[np.arange(24), DELAYS * 1e9]),
    ],
)
def test_delays_are_read_in_channel_order_and_unit(scan_path, name, header, rows):
    np.savetxt(path := scan_path.with_name(name), rows, "%.9g", ",", header=header, comments="")
    np.testing.assert_allclose(pat.read(scan_path, delays=path).acquisition.delays, DELAYS, atol=1e-18)


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("delays", DELAYS * 1e9, "names no unit"),
        ("delays", DELAYS[1:], "23 delays, but the scan has 24"),
        ("radii", RADII * 2e3, "10 mm from their centre"),
        ("impulse_response", np.ones(9), "constant"),
        ("impulse_response", np.eye(9), "which variable"),
    ],
)
def test_ambiguous_file_is_refused(scan_path, name, values, cause):
    np.save(path := scan_path.with_name("values.npy"), values)
    with pytest.raises(pat.PatError, match=cause):
        pat.read(scan_path, **{name: path})


def test_command_writes_profile_that_calibrates_later_files(scan_path, tmp_path):
    np.savez(values := tmp_path / "elements.npz", radii=RADII * 1e3, delays_us=DELAYS * 1e6)
    response, profile = save_response(tmp_path, ".csv", 100e6), tmp_path / "ring.toml"
    arguments = ["profile", scan_path, "--out", profile, "--radii", values, "--delays", values]
    with pytest.raises(SystemExit, match="0"):
        main([*map(str, arguments), "--impulse-response", str(response)])
    for path in (scan_path, twins.patato(tmp_path, twins.signals())):
        acquisition = pat.read(path, profile=profile).acquisition
        np.testing.assert_allclose(acquisition.detectors, twins.arc() * RADII[:, None] / twins.RADIUS, atol=1e-12)
        np.testing.assert_allclose(acquisition.delays, DELAYS)
        assert acquisition.sources["impulse_response"] == MEASURED_RESPONSE
    content = profile.read_text()
    with pytest.raises(SystemExit, match="1"):
        main(list(map(str, arguments)))
    assert profile.read_text() == content
