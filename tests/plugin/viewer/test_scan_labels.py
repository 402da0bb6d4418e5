import pytest
from napari.components import ViewerModel
from viewing import GRID, spot_scan

import napari_pat as pat
from napari_pat.plugin.from_layers import scan_of
from napari_pat.plugin.viewer.scan_labels import get_export_name, get_scan_label


@pytest.fixture
def scans():
    scan = spot_scan()
    layers = {"truth": pat.Image(scan.signals[0, 0, :48, :64], GRID)}
    return [scan.replace(layers=layers), scan.replace(layers=layers)]


def list_names(viewer, scan):
    return [layer.name for layer in viewer.layers if scan_of(layer) is scan]


def test_two_scans_of_one_name_keep_their_labels_in_any_order_of_results(scans):
    viewer, (first, second) = ViewerModel(), scans
    pat.show(scans, viewer)
    for scan in (second, first):
        pat.show(pat.reconstruct(scan.select(frames=[0]), "time-reversal"), viewer, scan=scan)
    kinds = ["signals", "detectors", "backprojection", "truth", "time-reversal"]
    assert list_names(viewer, first) == [kind if kind == "truth" else f"spot {kind}" for kind in kinds]
    assert list_names(viewer, second) == [f"(2) spot {kind}" for kind in kinds]
    assert get_export_name(viewer.layers["(2) spot truth"]) == "truth"

    for name in list_names(viewer, first):
        viewer.layers.remove(name)
    assert get_scan_label(viewer, second) == "(2) spot" and get_scan_label(viewer, first) == "spot"


def test_renaming_the_signals_layer_renames_the_scan(scans):
    viewer = ViewerModel()
    pat.show(scans, viewer)
    viewer.layers["(2) spot signals"].name = "treated signals"
    assert get_scan_label(viewer, scans[1]) == "treated"
    assert all(name.startswith("treated ") for name in list_names(viewer, scans[1]))
    assert "spot backprojection" in list_names(viewer, scans[0])


def test_a_result_goes_to_the_scan_that_it_came_from_or_to_none(scans, tmp_path):
    viewer = ViewerModel()
    saved = [
        pat.read(pat.write(tmp_path / name / "spot.pat", scans[0])) for name in "ab" if not (tmp_path / name).mkdir()
    ]
    pat.show(saved, viewer)
    (layer,) = pat.show(pat.reconstruct(saved[0], lazy=True), viewer)
    assert scan_of(layer) is saved[0]

    viewer = ViewerModel()
    pat.show(scans, viewer)
    (layer,) = pat.show(pat.reconstruct(scans[0], lazy=True), viewer)
    assert scan_of(layer) is None and layer.name == "spot backprojection (scan unknown)"
