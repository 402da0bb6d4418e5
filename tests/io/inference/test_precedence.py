import h5py
import numpy as np
import pytest
import scipy.io
import twins

import napari_pat as pat
from napari_pat.core.acquisition import CALIBRATED
from napari_pat.io.profile import Profile

pytestmark = pytest.mark.filterwarnings("ignore::napari_pat.core.errors.PatWarning")
SIGNALS = twins.signals(1, 2)[0]
# field: (the value in the file, the value in the profile)
CONFLICTS = {
    "wavelengths": ((850.0, 760.0), (760.0, 850.0)),
    "sampling_rate": (40e6, 20e6),
    "start_time": (-5e-6, 2e-6),
    "blank_time": (1e-6, 2e-6),
    "sound_speed": (1480.0, 1500.0),
    "band": ((1e5, 7e6), (1e5, 5e6)),
    "delays": (np.full(24, 1e-8), np.full(24, 2e-8)),
    "detectors": (twins.arc()[::-1], twins.arc()),
}


def save_signals(directory, signals=SIGNALS, **variables):
    np.savez(path := directory / "run.npz", rf=signals, **variables)
    return path


@pytest.mark.parametrize("name", CONFLICTS)
def test_profile_that_contradicts_file_is_refused_unless_value_is_passed(tmp_path, name):
    declared, stored = CONFLICTS[name]
    path, acquisition = save_signals(tmp_path, **{name: declared}), twins.acquisition(**{name: stored})
    with pytest.raises(pat.PatError, match=f"run.npz states .* but the profile .* {name}="):
        pat.read(path, profile=Profile(acquisition))
    for options in ({"profile": Profile(acquisition), name: stored}, {"acquisition": acquisition}):
        np.testing.assert_array_equal(getattr(pat.read(path, **options).acquisition, name), stored)
    matching = Profile(twins.acquisition(**{name: declared}))
    np.testing.assert_array_equal(getattr(pat.read(path, profile=matching).acquisition, name), declared)


def test_batch_fails_scan_whose_wavelengths_contradict_profile(tmp_path):
    path = save_signals(tmp_path, wavelengths=[850, 760])
    pat.write(profile := tmp_path / "ring.toml", Profile(twins.acquisition(wavelengths=[760, 850])))
    table = pat.batch(path, {"read": {"profile": profile}, "reconstruct": {}}, tmp_path / "output")
    assert table["status"].tolist() == ["failed"]


def test_interleaved_wavelengths_are_compared_with_profile(tmp_path):
    path = save_signals(tmp_path, twins.signals(4)[:, 0], wavelengths=[850, 760])
    with pytest.raises(pat.PatError, match=r"850, 760 nm, but .* 760, 850 nm"):
        pat.read(path, profile=Profile(twins.acquisition(wavelengths=[760, 850])))
    assert pat.read(path, profile=Profile(twins.acquisition(wavelengths=[850, 760]))).signals.shape[:2] == (2, 2)
    assert pat.read(path, profile=Profile(twins.acquisition())).acquisition.wavelengths is None


def test_unidentified_table_does_not_contradict_profile(tmp_path):
    path = save_signals(tmp_path, gains=np.ones((24, 2)))
    np.testing.assert_array_equal(
        pat.read(path, profile=Profile(twins.acquisition())).acquisition.detectors, twins.arc()
    )


def test_value_from_another_file_does_not_override_file(tmp_path):
    first = pat.read(save_signals(tmp_path, wavelengths=[760, 850]), acquisition=twins.acquisition()).acquisition
    with pytest.raises(pat.PatError, match="wavelengths="):
        pat.read(save_signals(tmp_path, wavelengths=[850, 760]), acquisition=first)


def test_defaults_of_preset_yield_to_file(tmp_path):
    path = save_signals(tmp_path, fs=20e6, start_time=-5e-6)
    ring = pat.array("ring", elements=24)
    for options in ({"acquisition": ring}, {"profile": Profile(ring)}):
        acquisition = pat.read(path, **options).acquisition
        assert (acquisition.samples, acquisition.sampling_rate, acquisition.start_time) == (220, 20e6, -5e-6)
    for explicit in (pat.array("ring", elements=24, samples=200), ring.replace(samples=200)):
        with pytest.raises(pat.PatError, match="200 samples"):
            pat.read(path, acquisition=explicit)
    with pytest.warns(pat.PatWarning, match="default of 40 MHz"):
        pat.read(save_signals(tmp_path), acquisition=ring)
    assert pat.Acquisition.from_dict(ring.to_dict()) == ring


def test_calibrated_sound_speed_yields_to_file_and_to_keyword(tmp_path):
    calibrated = twins.acquisition(sound_speed=1510, phase=1.0, inverted_channels=[3], excluded_channels=[5, 7])
    calibrated = calibrated.replace(sources={"sound_speed": CALIBRATED})
    pat.write(profile := tmp_path / "ring.toml", Profile(calibrated))
    assert pat.read(save_signals(tmp_path), profile=profile).acquisition == calibrated
    assert pat.read(save_signals(tmp_path), profile=profile, sound_speed=1490).acquisition.sound_speed == 1490
    assert pat.read(save_signals(tmp_path, sos=1480), profile=profile).acquisition.sound_speed == 1480


def test_self_describing_file_takes_only_calibration_of_same_array(tmp_path):
    path = twins.patato(tmp_path, twins.signals())
    recorded = pat.read(path).acquisition
    calibrated = recorded.replace(
        phase=1.0, excluded_channels=[5], wavelengths=[900], sound_speed=1510, sources={"sound_speed": CALIBRATED}
    )
    scan = pat.read(path, profile=Profile(calibrated, polarity=-1))
    expected = recorded.replace(phase=1.0, excluded_channels=[5])
    assert scan.acquisition.to_dict() | {"sources": {}} == expected.to_dict() | {"sources": {}}
    np.testing.assert_array_equal(scan.signals, twins.signals())
    with pytest.warns(pat.PatWarning, match="other detector positions"):
        other = pat.read(path, profile=Profile(calibrated.replace(detectors=2 * twins.arc()))).acquisition
    assert (other.phase, other.detectors.tolist()) == (None, recorded.detectors.tolist())
    merged = pat.read(path, acquisition=pat.array("ring", elements=24)).acquisition
    assert (merged.sampling_rate, merged.wavelengths, merged.samples) == (20e6, (700,), 220)


@pytest.mark.parametrize(
    "variables",
    [{"start_time": 2e-6}, {"t0": 2e-6}, {"StartTime_us": 2}, {"trigger_delay_ns": 2000}, {"acq_delay_samples": 40}],
)
def test_scalar_start_time_is_read_in_its_unit(tmp_path, variables):
    scipy.io.savemat(path := tmp_path / "run.mat", {"rf": SIGNALS.T, "settings": {"fs": 20e6} | variables})
    assert pat.read(path, detectors=twins.arc()).acquisition.start_time == pytest.approx(2e-6)


@pytest.mark.parametrize(
    ("variables", "name", "value"),
    [
        ({"start_time": 20}, "start_time", 1e-6),
        ({"delay": 1e-6}, "start_time", 1e-6),
        ({"t0": 1e-6, "t": 2e-6 + np.arange(220) / 20e6}, "start_time", 1e-6),
        ({"dt": 1 / 40e6}, "sampling_rate", 40e6),
    ],
)
def test_ambiguous_variables_are_refused_unless_value_is_given(tmp_path, variables, name, value):
    path = save_signals(tmp_path, fs=20e6, **variables)
    with pytest.raises(pat.PatError, match=f"ambiguous.*{next(iter(variables))}.* {name}="):
        pat.read(path, detectors=twins.arc())
    for options in ({"detectors": twins.arc(), name: value}, {"profile": Profile(twins.acquisition(**{name: value}))}):
        assert getattr(pat.read(path, **options).acquisition, name) == value


def test_hdf5_attributes_are_declarations(tmp_path):
    with h5py.File(path := tmp_path / "run.h5", "w") as file:
        file["run/rf"] = SIGNALS
        file["run/rf"].attrs["sampling_rate_MHz"] = 20
        file["run"].attrs["start_time"] = 1e-6
        file.attrs.update({"wavelengths": [760, 850], "operator": "text"})
    acquisition = pat.read(path, detectors=twins.arc()).acquisition
    assert (acquisition.sampling_rate, acquisition.start_time, acquisition.wavelengths) == (20e6, 1e-6, (760, 850))


RING = pat.array("ring", elements=24).detectors
JITTER = np.random.default_rng(0).normal(0, 2e-5, 24)
MATRIX = pat.array("plane", rows=4, columns=6).detectors


@pytest.mark.parametrize(
    ("positions", "wave_model"),
    [
        (pat.array("hemisphere", elements=24).detectors, "3d"),
        (MATRIX, "3d"),
        (MATRIX[:, [0, 2, 1]], "3d"),
        (np.insert(RING, 2, JITTER, axis=1), "slice"),
        (np.insert(RING, 1, JITTER, axis=1), "slice"),
    ],
)
def test_positions_select_volume_or_slice(tmp_path, positions, wave_model):
    np.savetxt(table := tmp_path / "positions.csv", positions, delimiter=",")
    for variables, options in (
        ({"positions": positions}, {}),
        ({}, {"detectors": table}),
        ({}, {"detectors": positions}),
        ({}, {"acquisition": pat.array("positions", positions=positions)}),
        ({}, {"profile": Profile(twins.acquisition(detectors=positions))}),
    ):
        acquisition = pat.read(save_signals(tmp_path, fs=20e6, **variables), **options).acquisition
        assert acquisition.wave_model == wave_model
        expected = positions if wave_model == "3d" else RING
        np.testing.assert_allclose(acquisition.detectors[:, : expected.shape[1]], expected)
    assert pat.read(tmp_path / "run.npz", detectors=positions, wave_model="slice").acquisition.wave_model == "slice"


@pytest.mark.filterwarnings("error")
def test_ring512_files_open_without_arguments(data):
    mouse = pat.read(data / "ring512" / "mouse.npz").acquisition
    assert (mouse.sampling_rate, mouse.start_time, mouse.sound_speed, mouse.samples) == (40e6, -5e-6, 1520, 2000)
    assert (mouse.field_of_view.shape, mouse.field_of_view.spacing) == ((260, 260), 80e-6)
    assert pat.read(data / "ring512" / "phantom_holes.npz").signals.shape == (1, 1, 512, 2000)
