import re

import numpy as np
import pytest
from napari.components import ViewerModel
from scipy.interpolate import CubicSpline
from viewing import GRID, SPEED, peak_in_mm, settle, spot_in_mm, spot_scan, undocked

import napari_pat as pat
from napari_pat.io.profile import Profile
from napari_pat.methods.registry import METHODS
from napari_pat.plugin.kit.rows import Section
from napari_pat.plugin.layers import scan_layers
from napari_pat.plugin.session import session_of
from napari_pat.plugin.show import add
from napari_pat.plugin.widgets.reconstruct import ReconstructWidget
from napari_pat.plugin.writers import write_pat


@pytest.fixture(scope="module")
def scan():
    return spot_scan()


@pytest.fixture
def widget(qtbot, scan):
    widget = undocked(ReconstructWidget, ViewerModel(), qtbot)
    open_scan(qtbot, widget, scan)
    yield widget
    widget.cancel()
    settle(qtbot, widget)


def open_scan(qtbot, widget, scan):
    for data in scan_layers(scan):
        add(widget.viewer, data)
    widget.open_scan(scan)
    return result(qtbot, widget)


def result(qtbot, widget):
    settle(qtbot, widget)
    assert re.search("detectors|^Calibrated", widget.status.text()), widget.status.text()
    return widget.results.current


def assert_same(values, image):
    np.testing.assert_allclose(np.asarray(values), image, atol=1e-4 * np.max(image.values))


def test_without_a_scan_it_says_how_to_get_one(qtbot):
    widget = undocked(ReconstructWidget, ViewerModel(), qtbot)
    assert "Open Sample" in widget.status.text()
    assert not widget.frame_button.native.isEnabled()


def test_the_first_image_covers_every_frame_and_names_its_speeds_source(widget, scan):
    assert_same(widget.results.current.data, pat.reconstruct(scan))
    assert widget.speed.note.text() == "Measured in the bath"
    assert "Used all 48 detectors" in widget.status.text()


def test_dragging_the_slider_refills_one_layer_and_ends_on_the_last_value(widget, qtbot, scan):
    layer = widget.results.current
    limits = layer.contrast_limits
    for speed in range(1481, 1521):
        widget.speed.slider.setValue(speed)
    assert result(qtbot, widget) is layer
    assert_same(layer.data, pat.reconstruct(scan, sound_speed=1520))
    assert layer.contrast_limits == limits
    assert layer.metadata["provenance"]["sound_speed_source"] == "set by hand"


def test_home_fits_the_image_until_the_signals_are_unhidden(widget):
    viewer = widget.viewer
    zoom = viewer.scene.camera.zoom
    viewer.reset_view()
    assert viewer.scene.camera.zoom == pytest.approx(zoom)
    viewer.layers["spot signals"].visible = True
    assert viewer.scene.camera.zoom < zoom / 2


def test_a_shorter_scan_brings_the_sliders_to_its_frames(widget, qtbot, scan):
    widget.viewer.dims.set_point((0, 1), (2, 1))
    open_scan(qtbot, widget, scan.select(frames=[0], wavelengths=[700]))
    assert widget.viewer.dims.point[:2] == (0, 0)


def test_each_scan_keeps_its_own_speed(widget, qtbot, scan):
    widget.speed.slider.setValue(1510)
    other = open_scan(qtbot, widget, scan.replace())
    assert other.metadata["provenance"]["sound_speed"] == SPEED
    widget.scans.value = scan
    assert widget.speed.value == 1510


@pytest.mark.parametrize("method", [name for name in METHODS if name != "backprojection"])
def test_choosing_a_method_reconstructs_the_frame_in_view(widget, qtbot, method):
    widget.viewer.dims.set_point(0, 2)
    widget.method.choice.value = method
    layer = result(qtbot, widget)
    assert (layer.name, layer.data.shape[:2], layer.translate[0]) == (f"spot {method}", (1, 2), 2)
    np.testing.assert_allclose(peak_in_mm(layer), spot_in_mm())
    assert ("Data residual" in widget.status.text()) == (method != "time-reversal")


def test_all_frames_run_undisturbed_into_a_layer_of_their_own(widget, qtbot, scan):
    widget.method.choice.value = "model-based"
    widget.method.form.set({"iterations": 4})
    widget.all_button.native.click()
    assert not widget.speed.slider.isEnabled()
    pat.show(other := scan.replace(name="other"), widget.viewer)
    widget.open_scan(other)
    layer = result(qtbot, widget)
    widget.speed.slider.setValue(1500)
    assert result(qtbot, widget) is not layer
    assert_same(layer.data, pat.reconstruct(scan, "model-based", iterations=4))


def test_a_cancelled_fit_is_marked_as_unfinished_and_cannot_be_saved(widget, qtbot, tmp_path):
    widget.method.choice.value = "model-based"
    widget.method.form.set({"iterations": 100_000})
    qtbot.waitUntil(lambda: "spot model-based (unfinished)" in widget.viewer.layers, timeout=30_000)
    widget.cancel_button.native.click()
    settle(qtbot, widget)
    with pytest.raises(pat.PatError, match="no finished image"):
        widget.save(tmp_path / "a.ome.tif")
    widget.method.form.set({"iterations": 2})
    widget.frame_button.native.click()
    assert result(qtbot, widget).name == "spot model-based"


def test_deleting_the_scan_stops_its_job(widget, qtbot):
    widget.method.choice.value = "model-based"
    widget.method.form.set({"iterations": 100_000})
    widget.frame_button.native.click()
    widget.viewer.layers.clear()
    settle(qtbot, widget)
    assert not widget.viewer.layers


def test_a_drawn_rectangle_becomes_the_field_of_view(widget, qtbot):
    widget.field_of_view.draw_button.native.click()
    widget.viewer.layers["field of view"].add_rectangles([[-4.6, 1.8], [-1.4, 5.8]])
    qtbot.waitUntil(lambda: not widget.viewer.layers["field of view"].visible)
    layer = result(qtbot, widget)
    assert layer.metadata["pat"].grid == pat.Grid((16, 20), GRID.spacing, (3.8e-3, -3e-3))
    np.testing.assert_allclose(peak_in_mm(layer), spot_in_mm())
    widget.field_of_view.reset_button.native.click()
    assert result(qtbot, widget).metadata["pat"].grid == GRID
    widget.field_of_view.draw_button.native.click()
    again = widget.viewer.layers[-1]
    assert (again.name, again.visible, again.nshapes, again.mode) == ("field of view", True, 0, "add_rectangle")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [("size", "1, 2, 3", "one number or 2"), ("center", "1", "takes 2 numbers"), ("spacing", "1e-320", "Pixel (mm)")],
)
def test_a_bad_setting_is_explained_and_leaves_the_image(widget, qtbot, name, text, words):
    before = widget.results.current.data
    widget.field_of_view.form.controls[name].value = text
    widget.speed.slider.setValue(1490)
    settle(qtbot, widget)
    assert words in widget.status.text()
    assert widget.results.current.data is before


def test_faulty_and_excluded_detectors_are_named(widget, qtbot, scan):
    signals = scan.signals.copy()
    signals[:, :, 7] = np.nan
    open_scan(
        qtbot, widget, scan.replace(signals=signals, acquisition=scan.acquisition.replace(excluded_channels=[30]))
    )
    widget.hardware.controls["exclude"].value = "20, 21"
    widget.frame_button.native.click()
    result(qtbot, widget)
    assert "Used 44 of 48 detectors, without 7, 20, 21, 30." in widget.status.text()
    assert "7 (NaN)" in widget.warning.text()


def test_calibrate_moves_the_slider_and_plots_its_score(widget, qtbot, scan):
    open_scan(qtbot, widget, scan.replace(acquisition=scan.acquisition.replace(sound_speed=1530)))
    widget.calibrate_button.native.click()
    made = result(qtbot, widget).metadata["provenance"]
    assert made["sound_speed"] == pytest.approx(SPEED, abs=3)
    assert made["sound_speed_source"] == "calibrated from the signals"
    curve, marker = widget.plot.canvas.figure.axes[0].lines
    speeds = np.arange(1420, 1600)  # the sweep's step follows the band, and is over 20 m/s here
    assert speeds[CubicSpline(*curve.get_data())(speeds).argmax()] == pytest.approx(SPEED, abs=10)
    assert marker.get_xdata()[0] == made["sound_speed"]


def test_a_calibration_reaches_the_other_widgets_a_saved_file_and_a_profile(widget, qtbot, scan, tmp_path):
    defocused = scan.replace(acquisition=scan.acquisition.replace(sound_speed=1530))
    open_scan(qtbot, widget, defocused)
    widget.calibrate()
    layer, calibration = result(qtbot, widget), widget.calibration.result
    assert session_of(widget.viewer).speed_of(defocused) == calibration.sound_speed
    assert_same(widget.viewer.layers[-1].data, pat.reconstruct(defocused.select(frames=[1]), calibration=None))
    assert widget.viewer.layers.selection.active is layer

    layer_data = [other.as_layer_data_tuple() for other in (layer, widget.viewer.layers[-1])]
    reopened = pat.read(write_pat(str(tmp_path / "spot.pat"), layer_data)[0])
    assert [keywords["visible"] for _, keywords, _ in scan_layers(reopened)[2:]] == [True, False]
    widget.save_profile(tmp_path / "ring.toml")
    assert Profile.load(tmp_path / "ring.toml").acquisition.sound_speed == calibration.sound_speed

    widget.speed.slider.setValue(1500)
    assert result(qtbot, widget).metadata["provenance"]["sound_speed"] == 1500
    assert f"The calibrated speed is {calibration.sound_speed:.1f}" in widget.speed.note.text()
    widget.reset_calibration()
    assert result(qtbot, widget).metadata["provenance"]["sound_speed"] == 1530
    pat.show(reopened, widget.viewer)
    widget.open_scan(reopened)
    assert widget.calibration.result.sound_speed == calibration.sound_speed


def test_a_drawn_outline_parts_two_sound_speeds(widget, qtbot, scan):
    outline = np.array([[0, -5], [6, -5], [6, 0], [0, 1]]) / 1e3
    widget.body.box.setValue(1600)
    widget.body.draw_button.native.click()
    widget.viewer.layers["outline"].add_polygons(outline[:, ::-1] * 1e3)
    assert_same(result(qtbot, widget).data, pat.reconstruct(scan, body_speed=1600, outline=outline))


def test_a_found_outline_is_drawn_and_can_be_taken_over(widget, qtbot):
    widget.body.enabled.value = True
    found = np.array(result(qtbot, widget).metadata["provenance"]["outline"])
    shapes = widget.viewer.layers["found outline"]
    widget.body.outline.value = shapes
    assert shapes.editable
    np.testing.assert_allclose(result(qtbot, widget).metadata["provenance"]["arguments"]["outline"], found, atol=1e-8)


def test_a_fit_can_be_seen_beside_the_classical_image_and_its_residual(widget, qtbot, scan):
    widget.viewer.dims.set_point(0, 1)
    widget.method.choice.value = "model-based"
    fit = result(qtbot, widget)
    widget.check_button.native.click()
    settle(qtbot, widget)
    shown, classical, residual = (layer for layer in widget.viewer.layers if layer.visible)
    assert shown is fit
    assert widget.viewer.canvas.grid.enabled
    assert_same(classical.data, pat.reconstruct(scan.select(frames=[1])))
    assert 0 < np.abs(residual.data).max() < 0.2 * classical.data.max()
    widget.method.choice.value = "backprojection"
    result(qtbot, widget)
    assert not widget.viewer.canvas.grid.enabled


def test_a_learned_image_is_checked_with_its_uncertainty(widget, qtbot, scan):
    widget.viewer.dims.set_point(0, 1)
    widget.method.choice.value = "learned"
    result(qtbot, widget)
    widget.check_button.native.click()
    settle(qtbot, widget)
    assert widget.viewer.layers["uncertainty"].visible
    assert_same(widget.viewer.layers["uncertainty"].data, pat.estimate_uncertainty(scan.select(frames=[1])))


def test_a_trained_model_appears_among_the_methods_at_once(widget, qtbot, scan, tmp_path):
    session_of(widget.viewer).add_model("ours", pat.load_model())
    assert widget.method.name == "backprojection"
    assert "model: ours" in widget.method.choice.choices
    widget.method.open_model(pat.load_model().save(tmp_path / "copy.safetensors"))
    widget.method.form.controls["smoothness"].value = 2
    frame = scan.select(frames=[1])
    assert_same(result(qtbot, widget).data, pat.reconstruct(frame, "learned", smoothness=2))


def test_saving_streams_every_frame_with_its_provenance(widget, qtbot, scan, tmp_path):
    widget.save(tmp_path / "spot.ome.tif")
    settle(qtbot, widget)
    saved = pat.read(tmp_path / "spot.ome.tif")
    assert_same(saved, pat.reconstruct(scan))
    assert (saved.grid, saved.provenance["method"]) == (GRID, "backprojection")


def test_it_saves_the_image_that_is_seen_even_from_a_widget_opened_later(widget, qtbot, tmp_path):
    first = widget.results.current
    widget.method.choice.value = "time-reversal"
    result(qtbot, widget).visible, first.visible = False, True
    for number, saver in enumerate([widget, undocked(ReconstructWidget, widget.viewer, qtbot)]):
        saver.save(path := tmp_path / f"{number}.ome.tif")
        settle(qtbot, saver)
        assert pat.read(path).provenance["method"] == "backprojection"


def test_it_fits_a_small_window_and_closing_it_stops_its_job(make_napari_viewer, qtbot, scan):
    viewer = make_napari_viewer(show=True)
    pat.show(scan.replace(name="a very long name " * 8), viewer)
    widget = viewer.window.add_plugin_dock_widget("napari-pat", "Reconstruct")[1]
    for section in widget.findChildren(Section):
        section.heading.setChecked(True)
    result(qtbot, widget)
    size = widget.window().minimumSizeHint()
    assert size.width() <= 1366
    assert size.height() <= 768
    assert widget.scroll_area.horizontalScrollBar().maximum() == 0
    widget.method.choice.value = "model-based"
    widget.method.form.set({"iterations": 100_000})
    widget.frame_button.native.click()
    runner = widget.runner
    with qtbot.waitSignal(widget.destroyed):
        viewer.window.remove_dock_widget(widget)
    qtbot.waitUntil(lambda: runner.current is None)
    session_of(viewer).add_model("later", pat.load_model())
    viewer.layers.clear()
