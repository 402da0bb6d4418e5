"""An empty, faint or missing plane sets no stack's contrast, and breaks no widget."""

import numpy as np
import pytest
from blood_study import REGIONS, scan_of, truth
from napari.components import ViewerModel
from viewing import settle, undocked

import napari_pat as pat
from napari_pat.core.stack import LazyStack
from napari_pat.plugin.widgets.compare import CompareWidget
from napari_pat.plugin.widgets.measure import MeasureWidget
from napari_pat.plugin.widgets.reconstruct import ReconstructWidget
from napari_pat.plugin.widgets.reconstruct_layers import ResultLayers
from napari_pat.plugin.widgets.unmix import UnmixWidget


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize(("factor", "frames"), [(0, [0]), (np.nan, [0]), (1e-3, [0, 1, 2]), (0, [0, 1, 2, 4, 5, 6])])
def test_limits_come_from_the_planes_that_have_content(is_lazy, factor, frames):
    image = truth([0.6] * 7)
    values, scan = image.values * 500, scan_of(image)
    for stack in (values, scan.signals):
        stack[frames] *= factor
    wrap = (lambda x: LazyStack.from_planes(lambda *index: x[index], x.shape)) if is_lazy else np.asarray
    viewer = ViewerModel()
    (layer,) = pat.show(image.replace(values=wrap(values)), viewer)
    assert layer.contrast_limits[1] == pytest.approx(np.nanmax(values), rel=0.4)
    signals = pat.show(scan.replace(signals=wrap(scan.signals)), viewer)[0]
    assert signals.contrast_limits[1] == pytest.approx(np.nanmax(np.abs(scan.signals)), rel=0.5)


def test_the_limits_of_a_missing_frame_are_not_kept_for_the_next():
    image = truth([0.6]).replace(provenance={"settings": {}})
    results, scan = ResultLayers(ViewerModel()), scan_of(image)
    for factor in (np.nan, 500):
        results.fill(scan, "tv", image.replace(values=image.values * factor))
    assert results.current.contrast_limits[1] == pytest.approx(500 * image.values.max(), rel=0.2)


@pytest.mark.parametrize("factor", [np.nan, 1e-3])
def test_every_widget_works_with_a_bad_frame_in_view(qtbot, factor):
    viewer, scan = ViewerModel(), scan_of(truth([0.6] * 3))
    peak = pat.reconstruct(scan).values.max()
    scan.signals[:2] *= factor
    kinds = (ReconstructWidget, UnmixWidget, MeasureWidget, CompareWidget)
    reconstruct, unmix, measure, compare = (undocked(kind, viewer, qtbot) for kind in kinds)
    viewer.layers.remove(pat.show(scan, viewer)[2])
    reconstruct.open_scan(scan)
    settle(qtbot, reconstruct)
    assert viewer.layers[f"{scan.name} backprojection"].contrast_limits[1] == pytest.approx(peak, rel=0.4)

    pat.show([pat.Region(name, vertices) for name, vertices in REGIONS.items()], viewer)
    compare.chosen = lambda: {"backprojection": {"method": "backprojection"}}
    compare.form.set({"all_frames": True})
    for widget in (unmix, measure, compare):
        widget.start()
        settle(qtbot, widget)
        assert widget.status.text().startswith(("Done", "Measured")), widget.status.text()
    vein = measure.result.query("region == 'vein' and quantity == 'sO2'")["mean"]
    np.testing.assert_allclose(vein, [0.6 * factor / factor] * 2 + [0.6], atol=0.03)
    assert viewer.layers["backprojection"].contrast_limits[1] == pytest.approx(peak, rel=0.4)
