"""Mark derived layers and tables as stale while their source layers differ from what they were computed from."""

import weakref
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_pat.plugin.contrast import subsample
from napari_pat.plugin.from_layers import is_labels, is_scan, is_shapes
from napari_pat.plugin.session import session_of
from napari_pat.plugin.viewer.axis_order import data_to_world, get_data

STALE_SUFFIX = " (stale)"
_TRANSFORM_EVENTS = ("scale", "translate", "rotate", "shear", "affine", "units")
_CONTENT_EVENTS = ("data", "set_data", "labels_update", "features", "visible")
# Larger arrays are subsampled, so an edit in place of a few pixels of a large stack can go unnoticed.
_MAX_IMAGE_VALUES, _MAX_LABEL_VALUES = 2**19, 2**25


class Snapshot:
    """The state of the layers that a result is computed from. Take it when the job starts.

    `get_settings` returns any other input of the result, which is compared with `==`.
    """

    def __init__(self, viewer: Any, *layers: Any, get_settings: Callable[[], object] = lambda: None):
        self._session = session_of(viewer)
        sources = [layer for layer in layers if layer is not None]
        for layer in sources:
            self._session.checksums.pop(layer, None)
        self._states = [
            (weakref.ref(layer), _get_buffer(layer), self._get_checksum(layer), _get_transform(layer))
            for layer in sources
        ]
        self._get_settings, self._settings = get_settings, get_settings()

    def describe_change(self, derived_layer: Any = None) -> str | None:
        """Return why the result is stale, or None. It is also stale if one of its sources is."""
        for reference, *_ in self._states:
            upstream = None if (layer := reference()) is None else self._session.snapshots.get(layer)
            if upstream is not None and upstream.describe_change(layer):
                return f"{get_base_name(layer)!r} must be recomputed first"
        if self._get_settings() != self._settings:
            return "the settings have changed"
        return self.describe_source_change(derived_layer)

    def describe_source_change(self, derived_layer: Any = None) -> str | None:
        """Return how a source layer has changed, or None. Moving together with `derived_layer` is no change."""
        for reference, buffer, checksum, transform in self._states:
            if (layer := reference()) is None:
                continue
            if _get_buffer(layer) is not buffer or self._get_checksum(layer) != checksum:
                return f"{get_base_name(layer)!r} has changed"
            current = _get_transform(layer)
            if not _is_close(current, transform) and not (
                derived_layer is not None and _is_close(current, _get_transform(derived_layer))
            ):
                return f"{get_base_name(layer)!r} has moved"
        return None

    def _get_checksum(self, layer: Any) -> int:
        if layer not in self._session.checksums:
            self._session.checksums[layer] = _compute_checksum(layer)
        return self._session.checksums[layer]


def track_layer(viewer: Any, layer: Any, snapshot: Snapshot | None) -> None:
    """Keep `STALE_SUFFIX` in the name of `layer` while `snapshot` differs from its sources."""
    snapshots = session_of(viewer).snapshots
    if snapshot is None:
        snapshots.pop(layer, None)
    else:
        snapshots[layer] = snapshot
    _mark_layer(layer, snapshot)


def get_base_name(layer: Any) -> str:
    """Return the name of `layer` without `STALE_SUFFIX`."""
    return str(layer.name.replace(STALE_SUFFIX, ""))


def handle_layer_event(viewer: Any, layer: Any, event_type: str) -> None:
    """Update every stale mark after an event of `layer`."""
    session = session_of(viewer)
    if event_type == "set_data":
        # napari sends this both for a refresh after an edit in place and for a slider move, which must stay cheap.
        previous, session.slice_points[layer] = session.slice_points.get(layer), viewer.dims.point
        if previous not in (None, viewer.dims.point):
            return
    if event_type in _CONTENT_EVENTS:
        session.checksums.pop(layer, None)
    elif event_type not in _TRANSFORM_EVENTS:
        return
    update_marks(viewer)


def update_marks(viewer: Any) -> None:
    """Compare every tracked layer and table with its sources."""
    session = session_of(viewer)
    for layer, snapshot in list(session.snapshots.items()):
        _mark_layer(layer, snapshot)
    session.sources_changed.emit()


def _mark_layer(layer: Any, snapshot: Snapshot | None) -> None:
    is_stale = snapshot is not None and snapshot.describe_change(layer) is not None
    if is_stale != (STALE_SUFFIX in layer.name):
        layer.name = get_base_name(layer) + STALE_SUFFIX * is_stale


def _get_buffer(layer: Any) -> Any:
    """Return the object whose identity changes when an image is replaced. Other layers have only their checksum."""
    return None if is_shapes(layer) or is_labels(layer) else get_data(layer)


def _get_transform(layer: Any) -> NDArray[np.float64]:
    # The signals' position on the canvas is only a layout.
    points = [] if is_scan(layer) else [np.zeros(layer.ndim), *np.eye(layer.ndim)]
    return np.array([data_to_world(layer, point) for point in points])


def _is_close(first: NDArray[np.float64], second: NDArray[np.float64]) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-9, atol=0)


def _compute_checksum(layer: Any) -> int:
    if is_shapes(layer) or is_labels(layer):
        checksum = zlib.crc32(repr(layer.features.to_numpy().tolist()).encode())
        arrays = layer.data if is_shapes(layer) else [get_data(layer)]
    else:
        checksum, arrays = 0, [get_data(layer)]
    for values in arrays:
        if isinstance(values, np.ndarray):
            distinct = values[tuple(slice(None) if stride else slice(1) for stride in values.strides)]
            sample = subsample(distinct, _MAX_LABEL_VALUES if is_labels(layer) else _MAX_IMAGE_VALUES)
            checksum = zlib.crc32(np.ascontiguousarray(sample).data, checksum)
    return checksum
