"""napari's sliders count from 0. This says on the canvas what they point at: the wavelength, the time and z."""

from typing import Any

import numpy as np

from napari_pat.core.image import Image
from napari_pat.core.scan import Scan
from napari_pat.plugin.from_layers import current_index, is_shapes, listed_frames, read_content
from napari_pat.plugin.session import session_of
from napari_pat.plugin.viewer.axis_order import get_axis, get_data, get_index


def follow_sliders(viewer: Any) -> None:
    """Keep the caption, and the regions that belong to single frames, in step with the sliders."""
    if not (overlay := viewer.canvas.overlays.text).text:
        overlay.position, overlay.font_size = "top_left", 9
    events = viewer.layers.events
    for event in (viewer.dims.events.point, viewer.canvas.grid.events.enabled, events.removed, events.reordered):
        event.connect(lambda _: update(viewer))
    events.connect(lambda event: update(viewer) if event.type in ("visible", "data", "name") else None)


def update(viewer: Any) -> None:
    session, overlay = session_of(viewer), viewer.canvas.overlays.text
    top = next((layer for layer in reversed(viewer.layers) if _in_view(viewer, layer)), None)
    # Text that the user or another plugin has put there stays.
    if overlay.text == session.caption:
        named = top is not None and not viewer.canvas.grid.enabled
        caption = _caption(viewer, top) if named else ""
        if caption != session.caption:
            # Even an empty one has a box, which would cover part of a panel's name.
            overlay.text, overlay.visible, session.caption = caption, bool(caption), caption
    if top is not None:
        axis = get_axis(top, 0)
        frame = round(viewer.dims.point[axis - top.ndim] / top.scale[axis])
        for layer in filter(is_shapes, viewer.layers):
            _fade_other_frames(layer, frame)


def _in_view(viewer: Any, layer: Any) -> bool:
    if not layer.visible or not isinstance(layer.metadata.get("pat"), Scan | Image) or layer.ndim < 4:
        return False
    if layer.blending in ("additive", "multiplicative") or layer.ndim > viewer.dims.ndim:
        return False
    index = np.round(get_index(layer, viewer.dims.point)[:2])
    return bool(np.all((index >= 0) & (index < get_data(layer).shape[:2])))


def _caption(viewer: Any, layer: Any) -> str:
    shown = read_content(layer)
    frame, wavelength = current_index(viewer, layer)
    wavelengths = (shown.acquisition if isinstance(shown, Scan) else shown).wavelengths
    time, z = (shown.frames[column].iat[frame] for column in ("time", "z"))
    parts = [layer.name, wavelengths and f"{wavelengths[wavelength]:g} nm"]
    parts += [np.isfinite(z) and f"z {z * 1e3:.2f} mm", time > 0 and f"{time:.1f} s"]
    if projection := shown.provenance.get("projection"):
        # napari's colour bar may label a single tick, so this also gives the ends of the depth scale.
        low, high = np.multiply(projection["limits"], 1e3)
        parts.append(f"{projection['axis']} {low:.2f} to {high:.2f} mm")
    return "  ·  ".join(part for part in parts if part)


def _fade_other_frames(layer: Any, frame: int) -> None:
    listed = listed_frames(layer)
    if any(frames is not None for frames in listed):
        colours = layer.edge_color.copy()
        colours[:, 3] = [1.0 if frames is None or frame in frames else 0.2 for frames in listed]
        if not np.allclose(colours, layer.edge_color):
            layer.edge_color = colours
