"""Keep scan labels, scans and stale marks in step with a viewer's layers."""

from typing import Any

from napari_pat.core.errors import PatError
from napari_pat.core.image import Image
from napari_pat.core.scan import Scan
from napari_pat.core.stack import LazyStack
from napari_pat.plugin.from_layers import is_replaced, is_scan, read_scan, scan_of
from napari_pat.plugin.session import session_of
from napari_pat.plugin.viewer.axis_order import align_axes, get_data
from napari_pat.plugin.viewer.scan_labels import apply_scan_label, handle_rename
from napari_pat.plugin.viewer.staleness import Snapshot, handle_layer_event, track_layer


def watch_layers(viewer: Any) -> None:
    """Follow the present and all later layers of `viewer`. A second call does nothing."""
    viewer = getattr(viewer, "__wrapped__", viewer)
    if (session := session_of(viewer)).is_watching:
        return
    session.is_watching = True
    viewer.layers.events.connect(lambda event: _dispatch_event(viewer, event))
    align_axes(viewer)
    for layer in list(viewer.layers):
        register_layer(viewer, layer)
    for layer in list(viewer.layers):
        _adopt_replaced_signals(viewer, layer)


def register_layer(viewer: Any, layer: Any) -> None:
    """Label a new or refilled layer. If it is a reconstruction, it depends on its scan's signals."""
    apply_scan_label(viewer, layer)
    if isinstance(image := layer.metadata.get("pat"), Image) and layer.source.parent is None:
        is_reconstruction = "method" in image.provenance and scan_of(layer) is not None
        signals_layer = find_signals_layer(viewer, scan_of(layer)) if is_reconstruction else None
        track_layer(viewer, layer, None if signals_layer is None else Snapshot(viewer, signals_layer))


def find_signals_layer(viewer: Any, scan: Scan | None) -> Any:
    """Return the lowest layer that displays the signals of `scan`, or None."""
    return next((layer for layer in viewer.layers if is_scan(layer) and scan_of(layer) is scan), None)


def _dispatch_event(viewer: Any, event: Any) -> None:
    if event.type == "inserted":
        align_axes(viewer)
        register_layer(viewer, event.value)
    elif (layer := event.sources[0]) is not viewer.layers and hasattr(layer, "metadata"):
        if event.type == "name":
            handle_rename(viewer, layer)
        elif event.type == "data":
            _adopt_replaced_signals(viewer, layer)
        handle_layer_event(viewer, layer, event.type)


def _adopt_replaced_signals(viewer: Any, layer: Any) -> None:
    """Make the new data of a signals layer the scan that every widget works on."""
    if not is_scan(layer) or not is_replaced(layer):
        return
    old_scan = layer.metadata["pat"]
    try:
        new_scan = read_scan(layer)
    except PatError as error:
        message = str(error)

        def raise_error(*_: Any) -> Any:
            raise PatError(message)

        # An event handler cannot refuse the data, so each later use of it does.
        new_scan = old_scan.replace(signals=LazyStack(raise_error, old_scan.signals.shape))
    layer.metadata.update({"pat": new_scan, "scan": new_scan, "data": get_data(layer)})
    if find_signals_layer(viewer, old_scan) is not None:
        # An edited duplicate is a scan of its own.
        layer.metadata["label"] = layer.name.replace(" signals", "")
    else:
        for other in viewer.layers:
            if scan_of(other) is old_scan:
                other.metadata["scan"] = new_scan
    session = session_of(viewer)
    if old_scan in session.choices:
        session.choices[new_scan] = session.choices[old_scan]
    session.scans_changed.emit()
