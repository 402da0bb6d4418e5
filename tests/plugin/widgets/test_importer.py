import numpy as np
import pytest
import scipy.io
import twins
from napari.components import ViewerModel
from viewing import settle, undocked

import napari_pat as pat
from napari_pat.io.profile import Profile
from napari_pat.plugin.from_layers import is_scan, scan_of
from napari_pat.plugin.widgets.importer import ImportWidget

START = 2e-6


@pytest.fixture
def widget(qtbot):
    widget = undocked(ImportWidget, ViewerModel(), qtbot)
    yield widget
    widget.cancel()
    settle(qtbot, widget)


def previewed(qtbot, widget):
    settle(qtbot, widget)
    assert "first image" in widget.status.text(), widget.status.text()
    return widget.viewer.layers["import preview"].metadata["pat"]


def answer(form, **texts):
    for name, text in texts.items():
        form.controls[name].value = text
    form.changed.emit()


def scans(widget):
    return [scan_of(layer) for layer in widget.viewer.layers if is_scan(layer)]


def test_a_home_built_ring_from_its_mat_file_to_a_profile(qtbot, widget, tmp_path):
    ring = pat.array("ring", elements=64, radius=0.01).detectors
    traces = -twins.pulses(ring, twins.SPOT, START + np.arange(200) / twins.RATE)
    scipy.io.savemat(path := tmp_path / "run7.mat", {"rf": traces.T, "notes": np.eye(5)})
    questions = widget.questions
    widget.open_path(path)
    settle(qtbot, widget)
    assert (questions.variable.value, widget.status.text()) == ("rf", "Choose the detector array.")
    questions.array.choice.value = "ring"
    assert questions.array.form.values()["elements"] == 64
    answer(questions.array.form, radius="10")
    settle(qtbot, widget)
    assert widget.status.text() == "Give the sampling rate."
    answer(questions.recording, sampling_rate="20", sound_speed="1500")
    answer(questions.corrections, invert=True)
    blurred = np.max(previewed(qtbot, widget))

    widget.fit(radius=False)
    image = previewed(qtbot, widget)
    assert float(questions.recording.controls["start_time"].value) == pytest.approx(2, abs=0.02)
    assert np.max(image) > 3 * blurred
    np.testing.assert_allclose(twins.peak(image), twins.SPOT, atol=image.grid.spacing)
    answer(questions.corrections, reverse=True, rotation=str(360 / 64))
    np.testing.assert_allclose(twins.peak(previewed(qtbot, widget)), twins.SPOT * (1, -1), atol=image.grid.spacing)
    answer(questions.corrections, reverse=False, rotation="0")

    widget.save_profile(profile := tmp_path / "ring.toml")
    widget.accept()
    settle(qtbot, widget)
    assert "import preview" not in widget.viewer.layers
    for scan in (*scans(widget), pat.read(path, profile=profile)):
        np.testing.assert_array_equal(pat.reconstruct(scan), image)

    later = undocked(ImportWidget, ViewerModel(), qtbot)
    later.load_profile(profile)
    later.open_path(path)
    np.testing.assert_allclose(previewed(qtbot, later), image, atol=1e-6)


def test_a_square_layer_needs_its_axes_named(qtbot, widget, tmp_path):
    np.savetxt(positions := tmp_path / "positions.csv", twins.arc(220), delimiter=";")
    widget.layer.value = widget.viewer.add_image(twins.signals(points=twins.arc(220))[0, 0].T)
    widget.questions.array.open_positions(positions)
    answer(widget.questions.recording, sampling_rate="20", sound_speed="1500")
    settle(qtbot, widget)
    assert "which axis is which" in widget.status.text()
    widget.questions.axes.value = ("time", "detector")
    np.testing.assert_allclose(twins.peak(previewed(qtbot, widget)), twins.SPOT, atol=2e-4)
    widget.questions.holds.value = "images"
    answer(widget.questions.pixels, spacing="0.05")
    assert previewed(qtbot, widget).grid == pat.Grid((220, 220), 50e-6)


def test_only_what_the_file_cannot_say_is_asked(qtbot, widget, tmp_path):
    sensor = {"mask": twins.arc().T}
    variables = {"sensor_data": twins.signals()[0, 0], "sensor": sensor, "medium": {"sound_speed": 1490.0}}
    scipy.io.savemat(tmp_path / "run.mat", variables)
    widget.open_path(tmp_path / "run.mat")
    settle(qtbot, widget)
    questions = widget.questions
    asked = [name for name, control in questions.recording.controls.items() if not control.native.isHidden()]
    assert asked == ["sampling_rate", "start_time", "wavelengths"]
    assert questions.array.isHidden() and questions.axes.native.isHidden()
    answer(questions.recording, sampling_rate="20")
    assert previewed(qtbot, widget).provenance["sound_speed"] == 1490

    np.save(tmp_path / "other.npy", twins.signals())
    widget.open_path(tmp_path / "other.npy")
    settle(qtbot, widget)
    assert [questions.recording.controls[name].value for name in ("sampling_rate", "sound_speed")] == ["20", ""]
    assert questions.corrections.controls["wave_model"].value is None


def test_a_profile_leaves_to_each_file_what_it_does_not_say(qtbot, widget, tmp_path):
    pat.write(tmp_path / "ring.toml", Profile(twins.acquisition()))
    widget.load_profile(tmp_path / "ring.toml")
    for wavelengths in ((700, 730), (760, 850)):
        scipy.io.savemat(tmp_path / "run.mat", {"rf": twins.signals(1, 2)[0].T, "wl": wavelengths, "fs": 20e6})
        widget.open_path(tmp_path / "run.mat")
        assert previewed(qtbot, widget).wavelengths == wavelengths[:1]
        assert "1 frame × 2 wavelengths" in widget.status.text()


def test_conflict_between_file_and_profile_needs_an_answer(qtbot, widget, tmp_path):
    pat.write(tmp_path / "ring.toml", Profile(twins.acquisition(wavelengths=[760, 850])))
    widget.load_profile(tmp_path / "ring.toml")
    np.savez(tmp_path / "run.npz", rf=twins.signals(1, 2)[0], wl=[850, 760], positions=twins.arc()[::-1], t0=1e-7)
    widget.open_path(tmp_path / "run.npz")
    settle(qtbot, widget)
    assert "850, 760 nm, but the profile" in widget.status.text()
    answer(widget.questions.recording, wavelengths="850, 760")
    assert "positions of 24 detectors, but the profile" in widget.status.text()
    widget.questions.array.choice.value = "as in the profile"
    acquisition = widget.questions.reader()().acquisition
    assert (acquisition.wavelengths, acquisition.start_time) == ((850, 760), 1e-7)
    np.testing.assert_array_equal(acquisition.detectors, twins.arc())

    np.save(tmp_path / "next.npy", twins.signals(1, 2)[0])
    widget.open_path(tmp_path / "next.npy")
    settle(qtbot, widget)
    acquisition = widget.questions.reader()().acquisition
    assert (acquisition.wavelengths, acquisition.start_time) == ((760, 850), 0)


def test_phase_and_calibration_files_are_kept_in_profile(qtbot, widget, tmp_path):
    np.savez(path := tmp_path / "run.npz", rf=twins.signals()[0, 0], fs=20e6, positions=twins.arc())
    np.savez(tmp_path / "impulse_response.npz", response=np.exp(-np.square(np.arange(60) - 40.0) / 8), fs=40e6)
    np.savez(tmp_path / "delays.npz", delays_ns=np.arange(24))
    np.savez(tmp_path / "radii.npz", radii_mm=10 + 0.05 * np.cos(np.arange(24)))
    files = {name: tmp_path / f"{name}.npz" for name in ("impulse_response", "delays", "radii")}
    widget.open_path(path)
    settle(qtbot, widget)
    answer(widget.questions.corrections, phase="90")
    for name, file in files.items():
        widget.questions.calibration_files.set_path(name, file)
    widget.save_profile(profile := tmp_path / "ring.toml")
    later = undocked(ImportWidget, ViewerModel(), qtbot)
    later.load_profile(profile)
    later.open_path(path)
    previewed(qtbot, later)
    expected = pat.read(path, phase=np.pi / 2, **files).acquisition
    for actual in (pat.read(path, profile=profile).acquisition, later.questions.reader()().acquisition):
        for name in ("phase", "impulse_response", "delays", "detectors"):
            np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-15)
            assert actual.sources.get(name) in (expected.sources.get(name), "given in Import")


def test_scans_are_picked_from_a_study_and_a_broken_one_is_named(qtbot, widget, tmp_path):
    for number in (1, 2, 10):
        twins.ithera(tmp_path / f"Scan_{number}", twins.signals())
    (tmp_path / "Scan_2" / "Scan_1.bin").unlink()
    widget.open_path(tmp_path)
    settle(qtbot, widget)
    assert widget.scans.item(2).text() == "Scan_10: twin"
    widget.scans.selectAll()
    widget.accept()
    settle(qtbot, widget)
    assert [scan.source.parent.name for scan in scans(widget)] == ["Scan_1", "Scan_10"]
    assert "Scan_2" in widget.warning.text()
