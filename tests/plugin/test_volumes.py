"""Volumes among planes in one viewer."""

import numpy as np
import pytest
from napari.components import ViewerModel
from viewing import settle, undocked

import napari_pat as pat
from napari_pat.core.stack import LazyStack
from napari_pat.plugin import from_layers
from napari_pat.plugin.layers import image_layer
from napari_pat.plugin.show import put
from napari_pat.plugin.viewer.staleness import Snapshot
from napari_pat.plugin.widgets.measure import MeasureWidget

GRID = pat.Grid((4, 5, 6), 1e-4, center=(1e-3, 2e-3, 3e-3))
VALUES = np.arange(3 * 2 * GRID.size, dtype=np.float32).reshape(3, 2, *GRID.shape)
VOLUME = pat.Image(VALUES, GRID, wavelengths=[700, 850], name="volume")
PLANE = pat.Image(VALUES[:, :, 0], pat.Grid((5, 6), 1e-4, center=(1e-3, 2e-3)), name="plane")


@pytest.fixture
def viewer():
    return ViewerModel()


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("is_volume_first", [False, True])
def test_volume_and_plane_share_the_frame_and_wavelength_sliders(viewer, is_volume_first, is_lazy):
    volume = (
        VOLUME.replace(values=LazyStack.from_planes(lambda f, w: VALUES[f, w], VALUES.shape)) if is_lazy else VOLUME
    )
    first, second = (volume, PLANE) if is_volume_first else (PLANE, volume)
    pat.show(first, viewer)
    viewer.dims.set_point((0, 1), (2, 1))
    pat.show(second, viewer)
    assert viewer.dims.ndisplay == (2 if is_volume_first else 3)
    assert viewer.dims.axis_labels == ("z", "frame", "wavelength", "y", "x")
    assert viewer.dims.nsteps[:3] == (4, 3, 2)
    assert viewer.layers.extent.units is not None
    viewer.layers["plane"].visible = True
    assert viewer.dims.ndisplay == 2
    viewer.dims.set_current_step(0, 3)
    for name, expected in (("volume", VALUES[2, 1, 3, 0, 0]), ("plane", VALUES[2, 1, 0, 0, 0])):
        layer = viewer.layers[name]
        assert from_layers.current_index(viewer, layer) == (2, 1)
        assert layer.get_value((*viewer.dims.point[:3], *layer.translate[-2:]), world=True) == expected
    restored = from_layers.image_of(viewer.layers["volume"])
    assert (restored.grid, restored.provenance) == (GRID, {})
    assert restored.values is volume.values if is_lazy else np.shares_memory(restored.values, VALUES)
    viewer.dims.ndisplay = 3
    assert viewer.dims.displayed == (0, 3, 4)
    assert [layer.name for layer in viewer.layers if layer.visible] == ["volume"]


def test_a_volume_alone_is_rendered_in_the_standard_order(viewer):
    (layer,) = pat.show(VOLUME, viewer)
    assert (layer.data.shape, viewer.dims.ndisplay, layer.rendering) == (VALUES.shape, 3, "mip")


def test_transposing_keeps_paint_transforms_and_results(viewer):
    (layer,) = pat.show(VOLUME, viewer)
    (labels,) = pat.show(pat.Labels(np.zeros((3, *GRID.shape), np.uint8), GRID), viewer)
    labels.data_setitem(tuple(np.array([[2], [0], [1], [3], [4]])), 7)
    layer.affine = np.eye(6) + 0.5 * np.eye(6, k=3) * (np.arange(6) == 2)[:, None]  # 0.5 mm along z
    snapshot = Snapshot(viewer, layer, labels)
    pat.show(PLANE, viewer)
    assert snapshot.describe_change() is None
    np.testing.assert_allclose(from_layers.grid_of(layer).center, (1e-3, 2e-3, 3.5e-3))
    labels.undo()  # the old stroke's indices must not be applied to the new order
    labels.data_setitem(tuple(np.array([[3], [0], [1], [2], [2]])), 5)
    assert np.argwhere(from_layers.labels_of(labels).values).tolist() == [[0, 3, 2, 2], [2, 1, 3, 4]]


def test_a_transposed_layer_is_refilled_and_edited(viewer):
    pat.show(PLANE, viewer)
    layer = put(viewer, "key", image_layer(VOLUME))
    moved = VOLUME.replace(values=-VALUES, grid=pat.Grid(GRID.shape, 2e-4))
    assert put(viewer, "key", image_layer(moved)) is layer
    assert from_layers.image_of(layer).grid == moved.grid
    layer.data = layer.data * 2
    np.testing.assert_array_equal(from_layers.image_of(layer), -2 * VALUES)


@pytest.mark.parametrize("is_volume_first", [False, True])
def test_detectors_of_a_volume_keep_their_positions_and_units_among_planes(viewer, is_volume_first):
    bowl = pat.array("hemisphere", elements=8)
    for content in (bowl, PLANE) if is_volume_first else (PLANE, bowl):
        pat.show(content, viewer)
    np.testing.assert_allclose(viewer.layers["detectors"].data[:, [4, 3, 0]], bowl.detectors * 1e3)
    assert (len(viewer.layers), viewer.dims.order) == (2, (1, 2, 0, 3, 4))
    assert viewer.layers.extent.units is not None


def test_measure_projects_and_exports_a_volume(viewer, qtbot, tmp_path):
    (volume,) = pat.show(VOLUME, viewer)
    widget = undocked(MeasureWidget, viewer, qtbot)
    widget.projection.form.set({"limits": (2.8, 3.1)})
    widget.projection.export(tmp_path / "top.ome.tif")
    settle(qtbot, widget)
    np.testing.assert_array_equal(pat.read(tmp_path / "top.ome.tif"), VALUES[:, :, 2])
    widget.projection.show_projection()
    settle(qtbot, widget)
    maximum, depth = (layer for layer in viewer.layers if layer.visible)
    np.testing.assert_array_equal(maximum.data, VALUES[:, :, 2])
    np.testing.assert_allclose(depth.data, 3.05)
    assert (viewer.dims.ndisplay, depth.blending) == (2, "multiplicative")
    assert "stale" not in maximum.name
    volume.data = volume.data + 1
    assert maximum.name.endswith("(stale)")
