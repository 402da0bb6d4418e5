import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
from napari.components import ViewerModel
from napari.utils.notifications import notification_manager
from npe2 import PluginManager
from viewing import GRID, peak_in_mm, settle, spot_in_mm, spot_scan

import napari_pat as pat
from napari_pat.plugin.reader import get_reader
from napari_pat.plugin.sample import sample_path


@pytest.fixture
def model():
    PluginManager.instance().discover()
    return ViewerModel()


@pytest.fixture(scope="module")
def spot_file(tmp_path_factory):
    return pat.write(tmp_path_factory.mktemp("é space") / "spot.pat", spot_scan())


def docked(qtbot, viewer, name):
    qtbot.waitUntil(lambda: f"{name} (napari-pat)" in viewer.window.dock_widgets, timeout=20_000)
    return viewer.window.dock_widgets[f"{name} (napari-pat)"]


def test_opening_needs_neither_torch_nor_a_window():
    script = (
        "import sys, npe2; from napari.components import ViewerModel; npe2.PluginManager.instance().discover();"
        "viewer = ViewerModel(); viewer.open_sample('napari-pat', 'scan');"
        "print(len(viewer.layers), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["4", "False"]


def test_without_a_window_the_image_is_computed_when_it_is_read(model, spot_file):
    signals, detectors, image = model.open(spot_file, plugin="napari-pat")
    assert signals.data.shape[:3] == (3, 2, 48)
    assert len(detectors.data) == 48
    np.testing.assert_allclose(peak_in_mm(image), spot_in_mm())
    assert image.metadata["provenance"]["sound_speed"] == 1480


def test_a_dropped_scan_becomes_an_image_that_fills_the_canvas(make_napari_viewer, qtbot, spot_file):
    viewer = make_napari_viewer(show=True)
    viewer.open(spot_file, plugin="napari-pat")
    settle(qtbot, docked(qtbot, viewer, "Reconstruct"))
    (image,) = (layer for layer in viewer.layers if layer.visible)
    np.testing.assert_allclose(peak_in_mm(image), spot_in_mm())
    picture = viewer.screenshot(flash=False)[..., 0].astype(float)
    height, width = picture.shape
    row, column = (spot_in_mm() - viewer.scene.camera.center[-2:]) * viewer.scene.camera.zoom + (height / 2, width / 2)
    assert picture[round(row), round(column)] == 255 > np.median(picture)
    assert max(np.array(GRID.shape) * 0.2 * viewer.scene.camera.zoom / (height, width)) > 0.85


def test_a_reopened_pat_shows_what_was_saved_and_takes_up_its_settings(make_napari_viewer, qtbot, tmp_path):
    scan, grid = spot_scan(), pat.Grid((20, 30), 0.2e-3, (3e-3, -2e-3))
    image = pat.reconstruct(scan, "model-based", grid=grid, sound_speed=1485, iterations=3, exclude=[5])
    labels = pat.Labels(np.ones((3, *grid.shape), np.uint8), grid)
    viewer = make_napari_viewer()
    viewer.open(
        pat.write(tmp_path / "a.pat", scan.replace(layers={"fit": image, "paint": labels})), plugin="napari-pat"
    )
    widget = docked(qtbot, viewer, "Reconstruct")
    settle(qtbot, widget)
    assert [layer.name for layer in viewer.layers if layer.visible] == ["fit", "paint"]
    np.testing.assert_allclose(pat.reconstruct(scan, **widget.arguments()), image, atol=1e-4 * np.max(image.values))


@pytest.mark.parametrize("kind", ["study", "bare array"])
def test_what_needs_answers_goes_to_the_import_widget(make_napari_viewer, qtbot, tmp_path, spot_file, kind):
    path = tmp_path
    if kind == "study":
        for name in ("a.pat", "b.pat"):
            shutil.copy(spot_file, tmp_path / name)
    else:
        with h5py.File(path := tmp_path / "run.h5", "w") as file:
            file["traces"] = np.random.default_rng(0).normal(size=(16, 200))
    viewer = make_napari_viewer()
    assert viewer.open(path, plugin="napari-pat") == []
    settle(qtbot, docked(qtbot, viewer, "Import"))
    assert "Reconstruct (napari-pat)" not in viewer.window.dock_widgets


def test_a_folder_without_scans_is_declined(tmp_path):
    (tmp_path / "notes.txt").write_text("nothing")
    assert get_reader(str(tmp_path)) is None


def test_a_scan_without_its_signals_names_the_missing_file(model, data):
    with pytest.raises(pat.PatError, match=r"Scan_1\.bin"):
        model.open(data / "ithera" / "Scan_1_no_signals", plugin="napari-pat")


def test_stored_images_of_other_tools_come_as_hidden_layers(model, data):
    path = data / "patato" / "mouse_700_730nm.hdf5"
    names = [layer.name for layer in model.open(path, plugin="napari-pat") if not layer.visible]
    stored = [name for name, layer in pat.read(path).layers.items() if isinstance(layer, pat.Image)]
    assert stored
    assert set(stored) <= set(names)


def test_a_fit_of_the_sample_gives_back_its_oxygenations():
    scan = pat.read(sample_path())
    table = pat.measure(pat.unmix(pat.reconstruct(scan, "model-based")).so2, scan.layers["regions"])
    for name, truth in scan.provenance["true_so2"].items():
        np.testing.assert_allclose(table[table["region"] == name]["mean"], truth, atol=0.03)


def test_a_broken_file_shows_only_our_sentence(make_napari_viewer, qtbot, tmp_path, spot_file):
    (tmp_path / "cut.pat").write_bytes(spot_file.read_bytes()[:5000])
    viewer, before = make_napari_viewer(), len(notification_manager.records)
    assert viewer.open(tmp_path / "cut.pat", plugin="napari-pat") == []
    qtbot.waitUntil(lambda: len(notification_manager.records) > before)
    (record,) = notification_manager.records[before:]
    assert record.message.startswith("cut.pat is damaged")


def test_a_volume_dropped_among_planes_is_rendered_in_the_same_window(make_napari_viewer, qtbot, tmp_path):
    viewer = make_napari_viewer()
    pat.show(pat.Image(np.ones((3, 2, *GRID.shape)), GRID), viewer)
    volume = pat.write(tmp_path / "v.ome.tif", pat.Image(np.ones((4, 5, 6)), pat.Grid((4, 5, 6), 1e-4)))
    viewer.open(volume, plugin="napari-pat")
    qtbot.waitUntil(lambda: viewer.dims.ndisplay == 3)
    assert (len(viewer.layers), viewer.dims.nsteps[:3]) == (2, (4, 3, 2))
