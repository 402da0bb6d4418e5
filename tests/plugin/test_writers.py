import numpy as np
import pytest
import twins
from napari.components import ViewerModel
from npe2 import PluginManager

import napari_pat as pat


@pytest.fixture
def viewer():
    PluginManager.instance().discover()
    viewer = ViewerModel()
    scan = pat.Scan(twins.signals(2, 2), twins.acquisition(wavelengths=[700, 730], field_of_view=twins.GRID))
    layers = {
        "image": pat.reconstruct(scan),
        "labels": pat.Labels(np.zeros((2, *twins.GRID.shape), "u1"), twins.GRID, classes={3: "vessel"}),
        "regions": (pat.Region("tumour", [(0, 0), (1e-3, 0), (0, 2e-3)], (1,)),),
    }
    pat.show(scan.replace(layers=layers), viewer)
    viewer.layers["labels"].data[1, 0, 2, 5] = 3
    return viewer


def save(viewer, path, *names):
    viewer.layers.selection = [viewer.layers[name] for name in names]
    assert viewer.layers.save(str(path), selected=bool(names), plugin="napari-pat") == [str(path)]
    return pat.read(path)


def test_single_layers_go_to_ome_tiff_and_ipasc(viewer, tmp_path):
    shown = viewer.layers["image"].metadata["pat"]
    image = save(viewer, tmp_path / "image.ome.tif", "image")
    np.testing.assert_array_equal(image, shown)
    assert (image.grid, image.provenance["method"]) == (shown.grid, "backprojection")
    labels = save(viewer, tmp_path / "labels.ome.tif", "labels")
    assert (np.argwhere(labels.values).tolist(), labels.classes) == ([[1, 2, 5]], {3: "vessel"})
    np.testing.assert_array_equal(save(viewer, tmp_path / "scan.hdf5", "scan signals").signals, twins.signals(2, 2))


def test_a_pat_file_reopens_with_its_layers_and_can_be_saved_over(viewer, tmp_path):
    scan = save(viewer, path := tmp_path / "all.pat")
    np.testing.assert_array_equal(pat.reconstruct(scan), scan.layers["image"])
    assert (scan.layers["regions"][0].name, scan.layers["regions"][0].frames) == ("tumour", (1,))

    again = ViewerModel()
    again.open(path, plugin="napari-pat")
    assert [layer.name for layer in again.layers] == [layer.name for layer in viewer.layers]
    again.layers["labels"].data[0, 1, 4, 4] = 3
    again.layers["labels"].name = "painted"
    saved = save(again, path, "painted")
    assert list(saved.layers) == ["image", "regions", "painted"]
    assert np.argwhere(saved.layers["painted"].values).tolist() == [[0, 4, 4], [1, 2, 5]]
    np.testing.assert_array_equal(again.layers["image"].data, viewer.layers["image"].data)

    # Another selection, and another way to the same file, keep what the first save put there.
    (tmp_path / "folder").mkdir()
    later = save(again, tmp_path / "folder" / ".." / "all.pat", "image")
    assert sorted(later.layers) == ["image", "painted", "regions"]
    np.testing.assert_array_equal(later.layers["painted"], saved.layers["painted"])


def test_a_plain_layer_is_still_saved_by_napari_itself(viewer, tmp_path):
    viewer.layers.selection = [viewer.add_image(np.eye(4, dtype="f4"))]
    assert viewer.layers.save(str(tmp_path / "plain.tif"), selected=True)
    np.testing.assert_array_equal(pat.read(tmp_path / "plain.tif", spacing=1e-4).values[0, 0], np.eye(4))
    with pytest.raises(pat.PatError, match="belong to 0"):
        viewer.layers.save(str(tmp_path / "plain.pat"), selected=True, plugin="napari-pat")


@pytest.mark.parametrize("name", ["scan.hdf5", "scan.pat"])
def test_replaced_signals_are_saved_as_they_are_now(viewer, tmp_path, name):
    viewer.layers["scan signals"].data = 2 * twins.signals(2, 2)
    np.testing.assert_array_equal(save(viewer, tmp_path / name, "scan signals").signals, 2 * twins.signals(2, 2))
