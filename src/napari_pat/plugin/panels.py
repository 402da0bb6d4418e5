"""Images side by side, each in a named panel, and the way back to one panel."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from napari_pat.plugin import view
from napari_pat.plugin.layers import LayerData
from napari_pat.plugin.session import session_of
from napari_pat.plugin.show import find, put
from napari_pat.plugin.viewer.scan_labels import apply_scan_label
from napari_pat.plugin.viewer.staleness import Snapshot, track_layer


def side_by_side(
    viewer: Any, images: Mapping[Any, LayerData], first: Any = None, snapshot: Snapshot | None = None
) -> Iterator[None]:
    """Show only these images, put under their keys, after the layer `first`. `view.one_panel` undoes it.

    The images go stale with `snapshot`. napari rebuilds its scene for each change, so this yields after each,
    for the window to catch up.
    """
    session, grid = session_of(viewer), viewer.canvas.grid
    panels = [] if first is None else [first]
    if [*panels, *(find(viewer, key) for key in images)] != session.panels:
        view.one_panel(viewer)
        session.covered = [layer for layer in viewer.layers if layer.visible]
        yield
    for key, data in images.items():
        panels.append(layer := put(viewer, key, data, colorbar=False))
        layer.metadata.pop("label", None)
        apply_scan_label(viewer, layer)
        track_layer(viewer, layer, snapshot)
        session.panels = list(dict.fromkeys([*session.panels, *panels]))
        yield
    previous = -1
    for layer in panels:
        if layer in viewer.layers:
            if (index := viewer.layers.index(layer)) < previous:
                viewer.layers.move(index, previous + 1)
                yield
            previous = viewer.layers.index(layer)
    for layer in list(viewer.layers):
        if layer.visible != (layer in panels):
            layer.visible = layer in panels
            yield
    # An even number of columns keeps each error map beside its image.
    grid.shape, grid.stride = (-1, 2 * math.ceil(math.sqrt(len(panels)) / 2)), 1
    grid.enabled = True
    view.look_at(viewer, panels[0])
    for layer in panels:
        yield
        layer.name_overlay.update({"font_size": 7, "color": "white", "box_color": "black", "visible": True})
