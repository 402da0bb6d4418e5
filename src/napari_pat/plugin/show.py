"""Put any result into a viewer."""

from collections.abc import Mapping
from typing import Any

import napari
import numpy as np
import pandas as pd

from napari_pat.analysis.projection import Projection
from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.regions import Region
from napari_pat.core.scan import Scan
from napari_pat.io.study import Study
from napari_pat.plugin import layers, view
from napari_pat.plugin.from_layers import is_image, is_scan, scan_of
from napari_pat.plugin.layers import LayerData
from napari_pat.plugin.live import deferred_layer
from napari_pat.plugin.viewer.axis_order import align_layer_data, is_z_first, reorder_keywords, set_data
from napari_pat.plugin.viewer.layer_events import register_layer
from napari_pat.plugin.viewer.staleness import Snapshot, track_layer

_UNASSIGNED_SUFFIX = " (scan unknown)"


def show(
    thing: Any, viewer: Any = None, *, name: str | None = None, scan: Scan | Image | None = None, **style: Any
) -> list[Any]:
    """Add a result to the viewer, by default the current one or else a new one, and return the layers added.

    It takes a scan, a study, an acquisition, an image, labels, regions, a projection, a table, a list or a dict of
    those, and any object whose `layers()` gives such a dict. `scan` is what the result belongs to; `style` goes to
    napari's layer.
    """
    if viewer is None:
        viewer = napari.current_viewer() or napari.Viewer()
    if isinstance(thing, Region):
        thing = (thing,)
    if isinstance(thing, Scan):
        added = [add(viewer, data) for data in opening_layers(thing, viewer)]
        follow(viewer, thing)
        return added
    if isinstance(thing, Study) and view.has_window(viewer):
        view.dock(viewer, "Import").open_path(thing.folder)
        return []
    if isinstance(thing, Acquisition):
        return [add(viewer, layers.detectors_layer(thing, name=name or "detectors", **style))]
    if isinstance(thing, pd.DataFrame):
        _dock_table(viewer, thing, name or "Table")
        return []
    if isinstance(thing, Projection):
        return show_projection(viewer, thing, scan or _owner(viewer, thing.maximum))
    if isinstance(thing, Image | Labels):
        owner = scan or _owner(viewer, thing)
        name = name or thing.name + _UNASSIGNED_SUFFIX * _is_ambiguous(viewer, thing, owner)
        return [add(viewer, layers.stored_layer(thing, name, owner, **style))]  # type: ignore[arg-type]
    if isinstance(thing, list | tuple) and thing and all(isinstance(item, Region) for item in thing):
        return [add(viewer, layers.regions_layer(tuple(thing), scan, name=name or "regions", **style))]
    source = _find_source_layer(viewer, thing)
    if callable(getattr(thing, "layers", None)):
        thing = thing.layers()
    if not isinstance(thing, Mapping | list | tuple):
        raise PatError(
            f"A {type(thing).__name__} cannot be shown. Give a scan, an image, labels, regions or a table; "
            "wrap an array in pat.Image(values, grid)."
        )
    parts = thing.items() if isinstance(thing, Mapping) else ((None, item) for item in thing)
    scan = scan or (None if source is None else scan_of(source))
    added = [layer for key, item in parts for layer in show(item, viewer, name=key, scan=scan, **style)]
    for layer in added if source is not None else ():
        track_layer(viewer, layer, Snapshot(viewer, source))
    return added


def show_projection(
    viewer: Any,
    projection: Projection,
    scan: Scan | Image | None,
    is_depth_coloured: bool = True,
    snapshot: Snapshot | None = None,
) -> list[Any]:
    """Display `projection` alone, as its maximum and a layer of depths in mm whose colours multiply it."""
    maximum, depth = projection.maximum, projection.depth
    margin = maximum.grid.spacing / 2 * (projection.depth_limits[0] == projection.depth_limits[1])
    depth_limits = np.add(projection.depth_limits, (-margin, margin)) * layers.MM
    depth = depth.replace(values=np.asarray(depth) * layers.MM, name=f"{depth.name} (mm)")
    depth.provenance["unit"] = "mm"
    depth_style = {"blending": "multiplicative", "contrast_limits": tuple(depth_limits)}
    styles: dict[Image, Any] = {maximum: {"contrast_limits": projection.compute_contrast_limits()}, depth: depth_style}
    view.one_panel(viewer)
    viewer.dims.ndisplay = 2
    added = [
        put(viewer, ("projection", id(scan), image.name), layers.image_layer(image, scan, **style))
        for image, style in styles.items()
    ]
    for layer in filter(is_image, viewer.layers):
        view.set_visible(layer, layer in added[: 1 + is_depth_coloured])
    for layer in added:
        track_layer(viewer, layer, snapshot)
    added[1].colorbar.visible = True
    viewer.layers.selection.active = added[0]
    view.look_at(viewer, added[0])
    return added


def add(viewer: Any, layer_data: LayerData, *, colorbar: bool = True) -> Any:
    """Add a layer. The camera moves to it if it is the only picture in view."""
    data, keywords, kind = align_layer_data(viewer, layer_data)[0]
    layer = getattr(viewer, f"add_{kind}")(data, **keywords)
    view.adopt(viewer, layer, colorbar=colorbar)
    if is_image(layer) and [other for other in viewer.layers if other.visible and is_image(other)] == [layer]:
        view.look_at(viewer, layer)
    return layer


def put(viewer: Any, key: Any, layer_data: LayerData, *, keep_contrast: bool = False, colorbar: bool = True) -> Any:
    """Add a layer, or refill the one that was put under the same key: that is fast, and keeps the list short."""
    data, keywords, kind = layer_data
    metadata = keywords.get("metadata", {}) | {"key": key}
    layer = find(viewer, key)
    # Labels and shapes may hold the user's work by now, so they are never refilled.
    if layer is None or kind not in ("image", "points") or _count_axes(layer) != len(keywords["units"]):
        if layer is not None:
            del layer.metadata["key"]
        return add(viewer, (data, keywords | {"metadata": metadata}, kind), colorbar=colorbar)
    if metadata.get("scan") is scan_of(layer):
        metadata |= {name: layer.metadata[name] for name in ("label", "labelled_name") if name in layer.metadata}
    layer.metadata = metadata
    set_data(layer, data)
    for attribute, identity in (("affine", np.eye(layer.ndim + 1)), ("rotate", np.eye(layer.ndim))):
        if not np.array_equal(getattr(layer, attribute), identity):
            setattr(layer, attribute, identity)
    if np.any(layer.shear):
        layer.shear = np.zeros_like(layer.shear)
    keywords = reorder_keywords(layer, keywords)
    for attribute in ("scale", "translate", "size"):
        if attribute in keywords and not np.array_equal(getattr(layer, attribute), keywords[attribute]):
            setattr(layer, attribute, keywords[attribute])
    if "features" in keywords:
        layer.features = keywords["features"]
    if "contrast_limits" in keywords and not keep_contrast:
        view.set_contrast(layer, keywords["contrast_limits"])
    register_layer(viewer, layer)
    return layer


def _count_axes(layer: Any) -> int:
    """Return the number of axes that `layer` was created with. Transposed detectors have gained two."""
    return 3 if is_z_first(layer) and isinstance(layer.metadata["pat"], Acquisition) else int(layer.ndim)


def find(viewer: Any, key: Any) -> Any:
    """The layer that was put under `key`, or None. Of a layer and its duplicates, it is the original."""
    return next((x for x in viewer.layers if x.metadata.get("key") == key and x.source.parent is None), None)


def opening_layers(scan: Scan, viewer: Any) -> list[LayerData]:
    """A scan's layers. With no window to work in the background, its image is among them, computed once unhidden."""
    found = layers.scan_layers(scan)
    if not view.has_window(viewer) and not layers.own_image(scan):
        found.insert(2, deferred_layer(scan))
    return found


def follow(viewer: Any, scan: Scan) -> None:
    """Dock the Reconstruct widget on a scan whose layers were just added."""
    if view.has_window(viewer) and any(is_scan(layer) and scan_of(layer) is scan for layer in viewer.layers):
        view.dock(viewer, "Reconstruct").open_scan(scan)


def _owner(viewer: Any, thing: Image | Labels) -> Scan | Image | None:
    """The open scan that a result came from, or else the newest image whose sliders it can share."""
    scans = _list_scans(viewer)
    source, scan_name = getattr(thing, "source", None), _get_scan_name(thing)
    if source and (matches := [scan for scan in scans if scan.source == source]):
        return matches[-1]
    candidates = [scan for scan in scans if scan_name in (None, scan.name) and not (source and scan.source)]
    if scan_name is not None and len(candidates) == 1:
        return candidates[0]
    for layer in reversed(viewer.layers):
        shown, scan = layer.metadata.get("pat"), scan_of(layer)
        if isinstance(shown, Image) and shown.grid == thing.grid and shown.shape[0] == len(thing.values):
            return scan if candidates == [scan] else shown
    return None


def _is_ambiguous(viewer: Any, thing: Image | Labels, owner: Scan | Image | None) -> bool:
    """Return whether a result is named after an open scan that it may not have come from."""
    return not isinstance(owner, Scan) and any(scan.name == _get_scan_name(thing) for scan in _list_scans(viewer))


def _list_scans(viewer: Any) -> list[Scan]:
    return list(dict.fromkeys(scan for layer in viewer.layers if (scan := scan_of(layer)) is not None))


def _get_scan_name(result: Image | Labels) -> str | None:
    provenance = getattr(result, "provenance", {})
    name: str | None = provenance.get("image", provenance).get("scan")
    return name


def _find_source_layer(viewer: Any, result: Any) -> Any:
    """Return the layer that displays `result.image`, such as the image that maps were unmixed from, or None."""
    if not isinstance(image := getattr(result, "image", None), Image):
        return None
    return next((x for x in viewer.layers if getattr(x.metadata.get("pat"), "values", None) is image.values), None)


def _dock_table(viewer: Any, frame: pd.DataFrame, name: str) -> None:
    if not view.has_window(viewer):
        raise PatError("A table needs a napari window. Without one, print it or save it with `to_csv`.")
    from napari_pat.plugin.kit.table import Table

    table = Table(name)
    table.set(frame)
    taken, title, number = viewer.window.dock_widgets, name, 1
    while title in taken:
        title = f"{name} {(number := number + 1)}"
    viewer.window.add_dock_widget(table, name=title, area="bottom", tabify=True)
    table.show()
