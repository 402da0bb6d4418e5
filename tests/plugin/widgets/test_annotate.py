import numpy as np
import pytest
from napari.components import ViewerModel
from viewing import GRID, SPOT, peak_in_mm, settle, spot_scan, undocked

import napari_pat as pat
from napari_pat.plugin.widgets.annotate import AnnotateWidget
from napari_pat.workflows.annotation_classes import FILLED


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, scan = tmp_path_factory.mktemp("study"), spot_scan(z=(0, 1e-3, 2e-3))
    pat.write(folder / "1.pat", scan)
    (folder / "2.pat").write_bytes(b"broken")
    pat.write(folder / "3.pat", scan.replace(signals=scan.signals * 2, name="second"))
    return folder


@pytest.fixture
def widget(qtbot, tmp_path, study):
    widget = undocked(AnnotateWidget, ViewerModel(), qtbot)
    widget.open_folder(tmp_path)
    widget.add_study(study)
    settle(qtbot, widget)
    return widget


@pytest.fixture
def press(widget, qtbot):
    def press(button):
        button.native.click()
        settle(qtbot, widget)
        return widget.status.text()

    return press


def on_disk(widget):
    return widget.canvas.annotation.draft.frames()


def test_a_stroke_lies_on_the_image_at_every_wavelength_and_its_undoing_is_autosaved(widget, qtbot):
    layer, image = widget.canvas.layer, widget.canvas.image
    layer.brush_size = 1
    layer.paint(layer.world_to_data((2.0, 1, *peak_in_mm(image))), 2)
    assert np.argwhere(layer.data).tolist() == [[2, 0, *SPOT], [2, 1, *SPOT]]
    qtbot.waitUntil(lambda: 2 in on_disk(widget))
    layer.undo()
    qtbot.waitUntil(lambda: not on_disk(widget)[2].any())


def test_fill_accept_and_copy_can_be_undone(widget, press):
    layer, values = widget.canvas.layer, widget.canvas.annotation.values
    widget.canvas.go_to((0,))
    layer.paint((0, 0, *SPOT), 2)
    assert "two classes" in press(widget.fill_button)
    layer.paint((0, 0, 40, 10), 1)
    press(widget.fill_button)
    filled = values.copy()
    assert values[0, 45, 3] == 1 + FILLED and layer.get_color(1 + FILLED)[3] < layer.get_color(1)[3]
    press(widget.accept_button)
    press(widget.copy_button)
    assert widget.canvas.place == (1,) and set(np.unique(values[1])) == {1, 2}
    layer.undo()
    layer.undo()
    np.testing.assert_array_equal(values, filled)


def test_next_saves_leads_past_a_broken_scan_and_previous_comes_back(widget, press):
    widget.canvas.layer.paint((1, 0, *SPOT), 2)
    widget.subject.value = "m1"
    painted, path = widget.canvas.annotation.values, widget.canvas.annotation.draft.path
    assert "2.pat" in press(widget.next_button)
    assert pat.read(path).provenance["subject"] == "m1"
    press(widget.next_button)
    assert (widget.subject.value, len(widget.viewer.layers)) == ("", 2) and not widget.canvas.layer.data.any()
    assert "no next scan" in press(widget.next_button)
    press(widget.previous_button)
    press(widget.previous_button)
    np.testing.assert_array_equal(widget.canvas.annotation.values, painted)
    assert (widget.subject.value, widget.canvas.place, widget.scans.count()) == ("m1", (1,), 3)


def test_nothing_of_one_scan_is_undone_or_painted_into_the_next(widget, qtbot):
    layer, first = widget.canvas.layer, widget.canvas.annotation
    layer.paint((1, 0, *SPOT), 2)
    layer.paint((1, 0, 3, 3), 1)
    layer.undo()
    painted = first.values.copy()
    widget.step(2)
    assert not layer.editable
    settle(qtbot, widget)
    assert widget.canvas.layer is layer and layer.editable and layer.name == "second labels"
    layer.redo()
    assert not layer.data.any()
    layer.paint((1, 0, *SPOT), 1)
    layer.undo()
    layer.undo()
    layer.paint((2, 0, *SPOT), 1)
    widget.autosave()
    assert [number for number, plane in on_disk(widget).items() if plane.any()] == [2]
    np.testing.assert_array_equal(first.draft.frames()[1], painted[1])


def test_an_unnamed_class_is_a_message_until_it_is_named(widget, press):
    widget.canvas.layer.paint((0, 0, *SPOT), 6)
    assert "Class 6 is painted on spot, but has no name" in press(widget.save_button)
    path = widget.canvas.annotation.draft.path
    press(widget.next_button)
    assert "has no name" in widget.warning.text()
    widget.classes.list.item(2).setText("spleen")
    assert "Saved 1 scan" in press(widget.save_button)
    assert pat.read(path).layers["labels"].classes[6] == "spleen"


def test_a_preset_and_a_removal_spare_a_class_that_was_just_painted(widget, qtbot):
    widget.canvas.layer.paint((0, 0, *SPOT), 2)
    widget.classes.preset.value = "body outline"
    settle(qtbot, widget)
    assert [widget.classes.list.item(row).text() for row in range(3)] == ["other", "lesion", "body"]
    widget.classes.select(2)
    widget.classes.remove()
    settle(qtbot, widget)
    assert "'lesion' is painted" in widget.status.text()


def test_deleting_the_layer_or_giving_it_a_wrong_shape_loses_nothing(widget):
    layer, draft = widget.canvas.layer, widget.canvas.annotation.draft
    layer.paint((0, 0, *SPOT), 2)
    layer.data = np.zeros((3, 2, 5, 5), np.uint8)
    with pytest.raises(pat.PatError, match="shape"):
        widget.autosave()
    layer.data[2, 0, 1, 1] = 1
    widget.viewer.layers.remove(layer)
    assert (draft.frames()[0][SPOT], draft.frames()[2][1, 1], widget.canvas) == (2, 1, None)


def test_labels_go_out_and_come_in(widget, qtbot, tmp_path):
    widget.canvas.layer.paint((0, 0, *SPOT), 2)
    widget.export_labels(tmp_path / "a.ome.tif")
    settle(qtbot, widget)
    widget.canvas.layer.undo()
    widget.import_labels(tmp_path / "a.ome.tif")
    settle(qtbot, widget)
    assert widget.canvas.layer.data[0, 1][SPOT] == 2 and pat.read(tmp_path / "a.ome.tif").grid == GRID


@pytest.mark.parametrize("is_among_planes", [False, True])
def test_a_volume_is_filled_and_copied_slice_by_slice(qtbot, tmp_path, is_among_planes):
    grid, viewer = pat.Grid((6, 20, 24), 4e-4), ViewerModel()
    truth = pat.Image(np.broadcast_to(np.arange(24) > 11, grid.shape), grid)
    scan = pat.simulate(truth, pat.array("hemisphere", elements=8))
    widget = undocked(AnnotateWidget, viewer, qtbot)
    if is_among_planes:
        pat.show(pat.Image(np.ones(GRID.shape), GRID), viewer)
    pat.show(truth, viewer, scan=scan)
    widget.open_folder(tmp_path)
    widget.start()
    settle(qtbot, widget)
    widget.canvas.go_to((0, 4))
    values = widget.canvas.annotation.values[0]
    values[4, 10] = 1 + (np.arange(24) > 11)
    widget.fill()
    settle(qtbot, widget)
    widget.copy()
    assert widget.canvas.place == (0, 5) and not values[:4].any()
    np.testing.assert_array_equal(values[5] % FILLED, 1 + truth.values[0, 0, 5])
