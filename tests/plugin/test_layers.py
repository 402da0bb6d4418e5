import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from napari.components import ViewerModel
from napari.layers import Layer
from viewing import GRID, SPOT, peak_in_mm, spot_in_mm, spot_scan

import napari_pat as pat
from napari_pat.core.stack import LazyStack
from napari_pat.plugin import from_layers, layers
from napari_pat.plugin.show import put


@pytest.fixture
def viewer():
    return ViewerModel()


@pytest.fixture(scope="module")
def scan():
    return spot_scan()


@given(
    st.lists(st.integers(1, 6), min_size=2, max_size=3),
    st.floats(1e-6, 1e-3),
    st.lists(st.floats(-0.1, 0.1), min_size=3, max_size=3),
)
def test_any_grid_comes_back_from_a_layers_transform(shape, spacing, center):
    grid = pat.Grid(shape, spacing, center[: len(shape)])
    layer = Layer.create(*layers.image_layer(pat.Image(np.zeros(shape), grid)))
    assert from_layers.grid_of(layer) == grid
    layer.metadata = {}
    np.testing.assert_allclose(from_layers.grid_of(layer).bounds(), grid.bounds(), atol=spacing * 1e-3)


def test_a_pixel_is_shown_at_its_place_in_mm(viewer):
    values = np.zeros(GRID.shape)
    values[SPOT] = 1
    (layer,) = pat.show(pat.Image(values, GRID), viewer)
    # The centre, plus 13.5 columns to the right and 10.5 rows up.
    np.testing.assert_allclose(peak_in_mm(layer), (-0.4 - 2.1, 1 + 2.7))
    assert [str(unit) for unit in layer.units[-2:]] == ["millimeter"] * 2


def test_layers_of_other_plugins_need_a_length_unit_or_a_spacing(viewer):
    in_pixels = viewer.add_image(np.ones((2, 4, 6)))
    with pytest.raises(pat.PatError, match="is in pixels"):
        from_layers.image_of(in_pixels)
    assert from_layers.image_of(in_pixels, spacing=1e-4).shape == (2, 1, 4, 6)
    in_microns = Layer.create(np.ones((4, 6)), {"scale": (50, 50), "units": ("um", "um")})
    assert from_layers.grid_of(in_microns).spacing == pytest.approx(50e-6)
    in_microns.scale = (50, 60)
    with pytest.raises(pat.PatError, match="not square"):
        from_layers.grid_of(in_microns)


def test_a_lazy_stack_is_read_only_where_it_is_viewed(viewer):
    read = []

    def plane(frame, wavelength):
        read.append(frame)
        return np.full(GRID.shape, frame) + np.arange(GRID.shape[1])

    (layer,) = pat.show(pat.Image(LazyStack.from_planes(plane, (10_000, 2, *GRID.shape)), GRID), viewer)
    limits = layer.contrast_limits
    viewer.dims.set_point(0, 7000)
    assert set(read) == {0, 4999, 7000, 9999}
    assert layer.get_value((7000, 0, *spot_in_mm()), world=True) == 7000 + SPOT[1]
    assert layer.contrast_limits == limits


def test_empty_and_nan_images_display(viewer):
    for value in (0, np.nan, 1e20):
        (layer,) = pat.show(pat.Image(np.full(GRID.shape, value), GRID), viewer)
        assert layer.contrast_limits[0] < layer.contrast_limits[1]


def test_error_maps_are_symmetric_and_so2_runs_from_0_to_1(viewer):
    values = np.linspace(-1, 4, GRID.size).reshape(GRID.shape)
    error, so2 = pat.show([pat.Image(values, GRID, provenance={"kind": kind}) for kind in ("error", "so2")], viewer)
    assert error.contrast_limits[0] == -error.contrast_limits[1] == pytest.approx(-4, abs=0.05)
    assert so2.contrast_limits == [0, 1]
    assert so2.colorbar.visible


def test_a_map_without_wavelengths_shows_at_every_wavelength(viewer, scan):
    (layer,) = pat.show(pat.Image(np.random.default_rng(0).random((3, *GRID.shape)), GRID), viewer, scan=scan)
    np.testing.assert_array_equal(layer.data[2, 1], layer.data[2, 0])
    assert from_layers.image_of(layer).shape == (3, 1, *GRID.shape)


def test_an_image_of_one_frame_sits_at_that_frame(viewer, scan):
    pat.show(scan, viewer)
    (layer,) = pat.show(pat.reconstruct(scan.select(frames=[2])), viewer, scan=scan, name="one")
    assert layer.extent.world[:, 0].tolist() == [2, 2]
    viewer.dims.set_point((0, 1), (2, 1))
    assert from_layers.current_index(viewer, layer) == (0, 1)
    assert from_layers.frame_in_view(viewer, scan) == (2, 1)
    assert viewer.canvas.overlays.text.text == "one  ·  850 nm  ·  10.0 s"


def test_a_stack_of_slices_is_a_volume_with_its_z_spacing(viewer):
    image = pat.Image(np.ones((5, 2, *GRID.shape)), GRID, frames=pd.DataFrame({"z": 0.05 + 0.3e-3 * np.arange(5)}))
    (layer,) = pat.show(image, viewer)
    viewer.dims.set_point(0, 0.9)
    assert from_layers.current_index(viewer, layer)[0] == 3
    viewer.dims.ndisplay = 3
    np.testing.assert_allclose(layer.scale[list(viewer.dims.displayed)], (0.3, 0.2, 0.2))


def test_signals_beside_a_volume_follow_the_same_sliders(viewer):
    bowl = pat.array("hemisphere", elements=8, samples=20)
    signals = np.arange(2 * 3)[:, None, None] + np.zeros((8, 20))
    traces, detectors, image = pat.show(pat.Scan(signals.reshape(2, 3, 8, 20), bowl), viewer)
    assert traces.ndim == image.ndim == 5
    assert traces.data[1, 2, 7].min() == 5
    np.testing.assert_allclose(detectors.data[:, ::-1], bowl.detectors * 1e3)


def test_paint_at_one_wavelength_holds_for_all_and_leaves_the_original(viewer, scan):
    labels = pat.Labels(np.zeros((3, *GRID.shape), np.uint8), GRID, classes={2: "vessel"})
    (layer,) = pat.show(labels, viewer, scan=scan)
    layer.brush_size = 1
    layer.paint((1, 1, *SPOT), 2)
    painted = from_layers.labels_of(layer)
    assert np.argwhere(painted.values).tolist() == [[1, *SPOT]]
    assert (painted.grid, painted.classes, layer.data[1, 0, *SPOT]) == (GRID, {2: "vessel"}, 2)
    assert not labels.values.any()
    layer.undo()
    assert not from_layers.labels_of(layer).values.any()


def test_regions_come_back_with_their_names_and_frames(viewer, scan):
    corners = np.array([[1, 2], [4, 2], [4, 3]]) / 1e3
    regions = (pat.Region("=1+1", corners, (0, 2)), pat.Region("line", corners[:2]))
    pat.show(pat.reconstruct(scan), viewer)
    (layer,) = pat.show(regions, viewer)
    back = from_layers.regions_of(layer)
    assert [(region.name, region.frames) for region in back] == [("=1+1", (0, 2)), ("line", None)]
    np.testing.assert_allclose(back[0].vertices, corners, atol=1e-9)
    viewer.dims.set_point(0, 1)
    assert layer.edge_color[0, 3] < layer.edge_color[1, 3] == 1


def test_an_ellipse_drawn_on_a_frame_of_a_scaled_layer_has_its_area(viewer, scan):
    (image,) = pat.show(pat.reconstruct(scan), viewer)
    box = [[2, 0, y, x] for y, x in ((0, 0), (0, 20), (10, 20), (10, 0))]
    shapes = viewer.add_shapes(
        [box], shape_type="ellipse", scale=image.scale, translate=image.translate, units=image.units
    )
    (region,) = from_layers.regions_of(shapes, beside=image)
    x, y = region.vertices.T
    assert abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 == pytest.approx(np.pi * 2e-3 * 1e-3, rel=1e-3)
    np.testing.assert_allclose(region.vertices.mean(axis=0), GRID.points()[5, 10], atol=1e-8)
    assert region.frames == (2,)


def test_put_refills_images_but_never_painted_labels(viewer):
    first = put(viewer, "image", layers.image_layer(pat.Image(np.zeros(GRID.shape), GRID)))
    small = pat.Image(np.ones((4, 4)), pat.Grid((4, 4), 1e-3))
    assert put(viewer, "image", layers.image_layer(small)) is first
    assert from_layers.image_of(first).grid == small.grid
    labels = layers.labels_layer(pat.Labels(np.zeros(GRID.shape, int), GRID))
    assert put(viewer, "labels", labels) is not put(viewer, "labels", labels)


def test_show_takes_anything_with_layers_and_refuses_a_bare_array(viewer, scan):
    maps = pat.unmix(pat.reconstruct(scan))
    assert [layer.name for layer in pat.show(maps, viewer)] == list(maps.layers())
    with pytest.raises(pat.PatError, match=r"pat\.Image\(values, grid\)"):
        pat.show(np.ones((3, 3)), viewer)
