"""Results follow a layer's present data and transform, and are marked when their source changes."""

from types import SimpleNamespace

import numpy as np
import pytest
from blood_study import CENTRES, square, truth
from napari.components import ViewerModel
from napari.layers._layer_actions import _duplicate_layer
from viewing import settle, spot_scan, undocked

import napari_pat as pat
from napari_pat.core.stack import LazyStack
from napari_pat.plugin.from_layers import image_of, labels_of, scan_of
from napari_pat.plugin.widgets.compare import CompareWidget
from napari_pat.plugin.widgets.measure import MeasureWidget
from napari_pat.plugin.widgets.reconstruct import ReconstructWidget
from napari_pat.plugin.widgets.unmix import UnmixWidget

VEIN_MM, ARTERY_MM = (np.array(CENTRES[name][::-1]) * 1e3 for name in ("vein", "artery"))


def run_widget(qtbot, widget):
    widget.start()
    settle(qtbot, widget)


def create_lazy_stack(values):
    return LazyStack.from_planes(lambda frame, wavelength: values[frame, wavelength], values.shape)


@pytest.fixture
def study(qtbot):
    """An image of two frames, its sO2, and a region on the vein, whose sO2 is 0.6. The artery's is 0.95."""
    viewer = ViewerModel()
    unmix, measure = (undocked(kind, viewer, qtbot) for kind in (UnmixWidget, MeasureWidget))
    (image,) = pat.show(truth([0.6, 0.6]), viewer)
    run_widget(qtbot, unmix)
    so2 = viewer.layers[-1]
    measure.new_shapes()
    measure.regions.value.add_polygons(np.array(square(*VEIN_MM, half=0.3)))

    def measure_so2():
        run_widget(qtbot, measure)
        return measure.result.query("quantity == 'sO2'")["mean"].tolist()

    return SimpleNamespace(**locals())


@pytest.mark.parametrize("attribute", ["translate", "affine", "scale"])
def test_a_moved_map_is_measured_where_it_is_displayed(study, attribute):
    offset = np.r_[0, 0, VEIN_MM - ARTERY_MM]
    if attribute == "translate":
        study.so2.translate += offset
    elif attribute == "affine":
        study.so2.affine = np.block([[np.eye(4), offset[:, None]], [np.zeros(4), 1]])
    else:
        study.so2.scale = study.so2.scale * [1, 1, 2, 2]
        study.so2.translate = 2 * study.so2.translate + np.r_[0, 0, VEIN_MM - 2 * ARTERY_MM]
    assert study.measure_so2() == pytest.approx([0.95, 0.95], abs=0.01)
    with pytest.raises(pat.PatError, match="moved or edited"):
        study.measure.recipe.python()


def test_a_rotated_map_is_refused(study):
    study.so2.rotate = 30
    with pytest.raises(pat.PatError, match="upright"):
        study.measure_so2()


@pytest.mark.parametrize("convert", [np.asarray, create_lazy_stack])
def test_replaced_data_is_measured(study, convert):
    study.so2.data = convert(np.asarray(study.so2.data)[:, :1] * np.float32([0.5, 0.25])[:, None, None, None])
    assert study.measure_so2() == pytest.approx([0.3, 0.15], abs=0.01)


def replace_data(layer):
    layer.data = layer.data[::-1] * 2


def edit_buffer(layer):
    layer.data[1, 2, 5, 5] += 1
    layer.refresh()


def translate_layer(layer):
    layer.translate += np.array([0, 0, 1, 0])


@pytest.mark.parametrize("change", [replace_data, edit_buffer, translate_layer])
def test_a_changed_source_marks_the_map_and_the_table_until_they_are_recomputed(qtbot, study, change):
    study.measure_so2()
    study.viewer.dims.set_point(0, 1)
    assert study.so2.name == "sO2 of image" and study.measure.stale_note.text() == ""
    change(study.image)
    assert study.so2.name == "sO2 of image (stale)"
    assert (
        "'sO2 of image' must be recomputed" in study.measure.stale_note.text() and not study.measure.table.isEnabled()
    )
    study.measure.reset_choices()  # as napari does after a layer is renamed
    assert study.measure.image.value is study.so2
    study.unmix.shown.value = "Hb"
    assert study.viewer.layers.selection.active.name == "Hb of image (stale)"
    study.unmix.image.value = study.image
    run_widget(qtbot, study.unmix)
    assert not any("stale" in layer.name for layer in study.viewer.layers)
    assert "stale" in study.measure.stale_note.text()
    study.measure_so2()
    assert study.measure.stale_note.text() == "" and study.measure.table.isEnabled()


def test_layers_that_move_together_stay_current(study):
    for layer in (study.image, study.so2):
        translate_layer(layer)
    assert study.so2.name == "sO2 of image"


def test_drawing_or_painting_marks_the_table(study):
    study.measure_so2()
    study.measure.regions.value.add_polygons(np.array(square(*ARTERY_MM, half=0.3)))
    assert "'regions' has changed" in study.measure.stale_note.text()
    study.measure.new_labels()
    labels = study.measure.regions.value
    labels.paint((0, 0, 25, 13), 1)
    study.measure_so2()
    labels.paint((0, 0, 13, 33), 1)
    assert "'painted regions' has changed" in study.measure.stale_note.text()
    labels.undo()
    assert study.measure.stale_note.text() == ""


def test_labels_that_are_shifted_along_the_frames_are_refused(study):
    (labels,) = pat.show(pat.Labels(np.ones((2, 40, 48), int), truth([0.6]).grid, classes={1: "all"}), study.viewer)
    labels.features = {"index": [1], "class": ["renamed"]}
    assert labels_of(labels).classes == {1: "renamed"}
    labels.translate += np.array([1, 0, 0, 0])
    study.measure.regions.value = labels
    with pytest.raises(pat.PatError, match="frame axis"):
        study.measure_so2()


def test_a_duplicate_keeps_its_wavelengths_and_provenance(study):
    for layer in (study.image, study.so2):
        study.viewer.layers.selection.active = layer
        _duplicate_layer(study.viewer.layers)
        duplicate, original = image_of(study.viewer.layers[f"{layer.name} copy"]), image_of(layer)
        assert (duplicate.wavelengths, duplicate.provenance) == (original.wavelengths, original.provenance)


def test_maps_from_the_console_go_stale_too(study):
    maps = pat.show(pat.unmix(study.image.metadata["pat"]), study.viewer)
    replace_data(study.image)
    assert all(layer.name.endswith("(stale)") for layer in maps)


def test_new_settings_and_new_signals_reach_every_result(qtbot):
    viewer, scan = ViewerModel(), spot_scan()
    reconstruct, unmix, compare = (undocked(x, viewer, qtbot) for x in (ReconstructWidget, UnmixWidget, CompareWidget))
    signals = pat.show(scan, viewer)[0]
    viewer.layers.remove("spot backprojection")
    reconstruct.open_scan(scan)
    settle(qtbot, reconstruct)
    compare.chosen = lambda: {"backprojection": {"method": "backprojection"}}
    for widget in (unmix, compare):
        run_widget(qtbot, widget)
    reconstruct.speed.choose(1490.0, "typed")
    settle(qtbot, reconstruct)
    stale = [layer.name.removesuffix(" (stale)") for layer in viewer.layers if "stale" in layer.name]
    assert stale == ["sO2 of spot backprojection", "backprojection 700 nm", "backprojection residual 700 nm"]
    assert "settings have changed" in compare.stale_note.text()

    before = np.asarray(viewer.layers["spot backprojection"].data)
    signals.data = signals.data * 3
    assert "spot backprojection (stale)" in viewer.layers and reconstruct.scan is scan_of(signals) is not scan
    reconstruct.reconstruct_frame()
    settle(qtbot, reconstruct)
    np.testing.assert_allclose(viewer.layers["spot backprojection"].data, 3 * before, atol=1e-3 * before.max())

    signals.data = signals.data[..., :-5]
    reconstruct.guarded(reconstruct.reconstruct_frame)()
    settle(qtbot, reconstruct)
    assert "does not fit its scan" in reconstruct.status.text()
