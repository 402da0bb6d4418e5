import threading

import numpy as np
import pytest
from napari.layers import Layer
from qtpy.QtCore import QTimer

import napari_pat as pat
from napari_pat.core.stack import LazyStack
from napari_pat.plugin import reader, writers
from napari_pat.plugin.layers import image_layer

GRID = pat.Grid((4, 5), 1e-4)


@pytest.fixture
def wait_for_gui(qtbot, monkeypatch):
    """A function for a worker thread that returns only once the GUI thread has processed a timer event."""
    monkeypatch.setattr("napari.current_viewer", object)
    is_processed, timer = threading.Event(), QTimer()
    timer.timeout.connect(is_processed.set)
    timer.start(1)

    def wait():
        is_processed.clear()
        assert is_processed.wait(timeout=10)

    yield wait
    timer.stop()


def save_lazy_image(path, read_plane):
    """Save an image whose frame 1, which napari does not slice, comes from `read_plane`."""
    values = LazyStack.from_planes(lambda frame, _: read_plane() if frame else np.ones(GRID.shape), (2, 1, *GRID.shape))
    data, state, _ = Layer.create(*image_layer(pat.Image(values, GRID), contrast_limits=(0, 1))).as_layer_data_tuple()
    return writers.write_tiff(str(path), data, state)


def test_a_save_processes_events_and_returns_only_when_complete_or_failed(wait_for_gui, tmp_path):
    def read_plane():
        wait_for_gui()
        return np.full(GRID.shape, 7)

    def fail():
        wait_for_gui()
        raise pat.PatError("The source is gone.")

    path = tmp_path / "image.ome.tif"
    assert save_lazy_image(path, read_plane) == [str(path)]
    assert (pat.read(path).values[1] == 7).all()
    content = path.read_bytes()
    with pytest.raises(pat.PatError, match="The source is gone"):
        save_lazy_image(path, fail)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], content)


def test_opening_processes_events(wait_for_gui, monkeypatch):
    def read(_):
        wait_for_gui()
        return pat.Image(np.ones(GRID.shape), GRID, name="slow")

    monkeypatch.setattr(reader, "read", read)
    ((_, keywords, _),) = reader.read_layers("slow.ome.tif")
    assert keywords["name"] == "slow"
