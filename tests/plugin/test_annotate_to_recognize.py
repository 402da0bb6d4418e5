"""From strokes to a recognised scan, in real windows and across a crash. Run as a script, this is the first window."""

import os
import subprocess
import sys
import time
from pathlib import Path

import napari
import numpy as np
from qtpy.QtWidgets import QApplication

import napari_pat as pat
from napari_pat.plugin.view import dock
from napari_pat.plugin.widgets.recognize import RecognizeWidget
from napari_pat.workflows.annotation_classes import FILLED

GRID = pat.Grid((32, 32), 0.3e-3)
RING = pat.array("ring", elements=24, radius=8e-3, sampling_rate=6e6, sound_speed=1500, wave_model="2d")
# Each scan's frames show one disc, at these (row, column).
DISCS = {"a": [(9, 10), (21, 20), (10, 21)], "b": [(22, 9), (15, 15), (20, 13)], "unseen": [(13, 19)]}


def discs(name):
    y, x = np.indices(GRID.shape)
    return np.stack([np.hypot(y - row, x - column) < 5 for row, column in DISCS[name]])


def scan(name):
    return pat.simulate(pat.Image(discs(name), GRID), RING, snr=35).replace(name=name, layers={})


def wait(widget, seconds=0.0):
    end = time.monotonic() + seconds
    while widget.busy or time.monotonic() < end:
        time.sleep(0.01)
        QApplication.processEvents()


def press(widget, button):
    button.native.click()
    wait(widget)
    assert not widget.status.styleSheet(), widget.status.text()


def paint_until_killed(home):
    widget = dock(napari.Viewer(), "Annotate")
    widget.open_folder(home / "labelled")
    widget.add_study(home / "study")
    wait(widget)
    for name in "ab":
        widget.subject.value, layer = f"mouse {name}", widget.canvas.layer
        for frame, (row, column) in enumerate(DISCS[name]):
            widget.canvas.go_to((frame,))
            for step in range(-3, 4):
                layer.paint((frame, 0, row, column + step), 2)
                layer.paint((frame, 0, 1, 16 + 4 * step), 1)
            press(widget, widget.fill_button)
            if (name, frame) == ("b", 2):
                break  # filled, but neither accepted nor saved
            press(widget, widget.accept_button)
            press(widget, widget.save_button)
        if name == "a":
            press(widget, widget.next_button)
    layer.paint((2, 0, 30, 30), 1)
    np.save(home / "painted.npy", layer.data)
    for _ in range(2):  # each outlasts the autosave's period, however busy the machine is
        wait(widget, 0.6)
    print("ready", flush=True)
    wait(widget, 120)


def test_paint_fill_save_kill_reopen_train_and_recognise(make_napari_viewer, tmp_path):
    for name in "ab":
        pat.write(tmp_path / "study" / f"{name}.pat", scan(name))
    settings = os.environ | {"NAPARI_CONFIG": str(tmp_path / "napari.yaml")}
    with subprocess.Popen([sys.executable, __file__, tmp_path], stdout=subprocess.PIPE, env=settings) as first:
        ready = any(line.strip() == b"ready" for line in first.stdout)
        first.kill()
    assert ready

    viewer = make_napari_viewer()
    annotate = dock(viewer, "Annotate")
    annotate.open_folder(tmp_path / "labelled")
    wait(annotate)
    painted = np.load(tmp_path / "painted.npy")
    np.testing.assert_array_equal(annotate.canvas.layer.data, painted)
    assert annotate.subject.value == "mouse b" and painted[2].max() == 2 + FILLED
    annotate.canvas.go_to((2,))
    press(annotate, annotate.accept_button)
    press(annotate, annotate.save_button)
    for name, saved in zip("ab", pat.read(tmp_path / "labelled"), strict=True):
        assert saved.provenance["subject"] == f"mouse {name}"
        assert dice(saved.layers["labels"].values == 2, discs(name)) > 0.85

    press(annotate, annotate.train_button)
    train = dock(viewer, "Train")
    train.file.value = tmp_path / "mine"
    train.budget.set({"epochs": 40})
    press(train, train.start_button)

    pat.show(scan("unseen"), viewer)
    wait(dock(viewer, "Reconstruct"))
    recognize = RecognizeWidget(viewer)
    viewer.window.add_dock_widget(recognize)
    recognize.start()
    wait(recognize)
    found = viewer.layers["unseen recognised labels"]
    assert list(found.features["class"]) == ["other", "lesion"]
    assert dice(found.data[:, 0] == 2, discs("unseen")) > 0.7
    assert train.plot.canvas.figure.axes[0].get_ylabel() == "Dice" and "Dice is" in train.status.text()
    assert not viewer.layers["training preview labels"].editable

    recognize.correct_button.native.click()
    wait(annotate)
    np.testing.assert_array_equal(annotate.canvas.layer.data, found.data + FILLED)
    assert "Model-labelled: 1" in annotate.summary.text()


def dice(found, truth):
    return 2 * np.sum(found & truth) / (found.sum() + truth.sum())


if __name__ == "__main__":
    paint_until_killed(Path(sys.argv[1]))
