"""The viewer's camera, sliders and docks."""

from collections.abc import Sequence
from typing import Any

import napari
import numpy as np

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.image import Image
from napari_pat.core.scan import Scan
from napari_pat.plugin import captions
from napari_pat.plugin.contrast import kind_of
from napari_pat.plugin.from_layers import is_scan, scan_of
from napari_pat.plugin.layers import slice_spacing
from napari_pat.plugin.session import session_of
from napari_pat.plugin.viewer.axis_order import get_axis
from napari_pat.plugin.viewer.layer_events import watch_layers
from napari_pat.plugin.viewer.rendering import handle_display_mode, update_display_mode


def has_window(viewer: Any) -> bool:
    """False for a bare `ViewerModel`, and for None."""
    return hasattr(viewer, "window")


def dock(viewer: Any, name: str) -> Any:
    """Open one of the plugin's widgets, bring it to the front and return it."""
    frame, widget = viewer.window.add_plugin_dock_widget("napari-pat", name)
    frame.show()
    frame.raise_()
    return widget


def adopt(viewer: Any, layer: Any, *, colorbar: bool = True) -> None:
    """Set the viewer up for a new layer of ours."""
    watch_layers(viewer)
    if not session_of(viewer).prepared:
        session_of(viewer).prepared = True
        viewer.canvas.overlays.scale_bar.visible = True
        viewer.events.reset_view.connect(lambda event: _after_reset(viewer, event))
        viewer.canvas.grid.events.enabled.connect(lambda _: None if viewer.canvas.grid.enabled else one_panel(viewer))
        viewer.dims.events.ndisplay.connect(lambda _: handle_display_mode(viewer), position="first")
        captions.follow_sliders(viewer)
    _select_view(viewer, layer)
    layer.events.visible.connect(lambda _: _select_view(viewer, layer))
    captions.update(viewer)
    shown = layer.metadata.get("pat")
    if isinstance(shown, Scan | Acquisition) and not layer.visible:
        # They lie outside the image, so the eye would otherwise seem to do nothing.
        layer.events.visible.connect(lambda _: _fit_visible(viewer))
    if not isinstance(shown, Image):
        return
    set_contrast(layer, layer.contrast_limits)
    if colorbar and kind_of(shown) in ("error", "residual", "so2", "sound speed"):
        layer.colorbar.visible = True
    if viewer.dims.ndim == 4 and slice_spacing(shown.frames):
        # The 3-D view shows the last three axes of this order.
        viewer.dims.order = (1, 0, 2, 3)


def _select_view(viewer: Any, layer: Any) -> None:
    if layer in viewer.layers and update_display_mode(viewer, layer):
        look_at(viewer, layer)


def set_contrast(layer: Any, limits: tuple[float, float]) -> None:
    """Set the limits, and leave room on napari's slider to widen them."""
    low, high = limits
    layer.contrast_limits_range = (low - (high - low) / 2, high + (high - low))
    layer.contrast_limits = (low, high)


def look_at(viewer: Any, layer: Any) -> None:
    """Fill the canvas with one layer, and bring the sliders to it if they point past its frames."""
    low, high = layer.extent.world
    for axis in range(-layer.ndim, -2):
        if (point := viewer.dims.point[axis]) != (inside := min(max(point, low[axis]), high[axis])):
            # The edge of a volume would show next to nothing.
            is_z = layer.ndim == 5 and axis + 5 == get_axis(layer, 2)
            viewer.dims.set_point(axis, (low[axis] + high[axis]) / 2 if is_z else inside)
    fit(viewer, [layer])


def fit(viewer: Any, layers: Sequence[Any]) -> None:
    """Fill the canvas with these layers."""
    if viewer.dims.ndisplay == 3 and any(layer.ndim == viewer.dims.ndim for layer in layers):
        viewer.fit_to_view(layers=layers)
    elif layers:
        # napari's own fitting fails on layers with fewer axes than the viewer, such as a slice beside a volume.
        axes = viewer.dims.order[-2:] if all(layer.ndim == viewer.dims.ndim for layer in layers) else (-2, -1)
        corners = np.vstack([layer.extent.world[:, axes] for layer in layers])
        low, high = np.nanmin(corners, axis=0), np.nanmax(corners, axis=0)
        size = high - low + layers[0].scale[list(axes)]
        viewer.scene.camera.center = (low + high) / 2
        viewer.scene.camera.zoom = 0.95 * float(min(viewer.canvas.viewbox_size(viewer.layers) / size))


def _fit_visible(viewer: Any) -> None:
    fit(viewer, [layer for layer in viewer.layers if layer.visible and np.isfinite(layer.extent.world).all()])


def _after_reset(viewer: Any, event: Any) -> None:
    """napari's Home button makes room for hidden layers too, and hidden signals would leave the image tiny."""
    if viewer.dims.ndisplay == 2 and any(is_scan(layer) and not layer.visible for layer in viewer.layers):
        whole = viewer.layers.extent.world[:, viewer.dims.displayed]
        if np.allclose(event.center[-2:], whole.mean(axis=0), rtol=0, atol=0.02 * np.ptp(whole, axis=0).max()):
            _fit_visible(viewer)


def set_visible(layer: Any, visible: bool) -> None:
    """Show or hide a layer. napari would rebuild its scene even if nothing changed."""
    if layer.visible != visible:
        layer.visible = visible


def bring_forward(viewer: Any, layer: Any) -> None:
    """Make an image the one that is seen: above the other images in view, but below what is drawn over them."""
    others = [other for other in viewer.layers if other is not layer]
    drawn_over = [not isinstance(other, napari.layers.Image) or other.blending == "additive" for other in others]
    beneath = [
        scan_of(other) is scan_of(layer) if is_scan(other) else other.visible and not over
        for other, over in zip(others, drawn_over, strict=True)
    ]
    top = max((i for i, lower in enumerate(beneath) if lower), default=-1)
    place = next((i for i in range(top + 1, len(others)) if drawn_over[i]), len(others))
    if place != (index := viewer.layers.index(layer)):
        viewer.layers.move(index, place + (place > index))
    set_visible(layer, True)


def one_panel(viewer: Any) -> None:
    """Leave the grid of panels, and bring back what was in view before it."""
    session = session_of(viewer)
    panels, covered, session.panels, session.covered = session.panels, session.covered, [], []
    for layer in panels:
        layer.name_overlay.visible = False
    viewer.canvas.grid.enabled = False
    if panels:
        for layer in viewer.layers:
            if layer in panels or layer in covered:
                set_visible(layer, layer in covered)
        viewer.layers.selection.active = next((layer for layer in reversed(viewer.layers) if layer.visible), None)
        _fit_visible(viewer)
