"""The npe2 reader. It returns lazy layers at once; the image follows from the Reconstruct widget."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import napari
from napari.utils.notifications import show_error

from napari_pat.core.errors import PatError
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.scan import Scan
from napari_pat.io.draft import Incomplete
from napari_pat.io.registry import read, recognises
from napari_pat.io.study import Study, find_scans
from napari_pat.plugin import view
from napari_pat.plugin.layers import stored_layer
from napari_pat.plugin.show import follow, opening_layers
from napari_pat.plugin.viewer.axis_order import align_layer_data
from napari_pat.plugin.viewer.blocking_call import call_in_thread

_NO_LAYERS = [(None,)]


def get_reader(path: str | list[str]) -> Callable[[Any], list[Any]] | None:
    """None for a TIFF or a folder that is not ours. Of our own kinds of file, a broken one says what is wrong."""
    paths = _paths(path)
    if all(find_scans(p) if p.is_dir() else p.suffix.lower() not in (".tif", ".tiff") or recognises(p) for p in paths):
        return read_layers
    return None


def read_layers(path: str | list[str]) -> list[Any]:
    """The layers of one or several files. What needs answers first goes to the Import widget."""
    viewer = napari.current_viewer()
    paths = _paths(path)
    # All are read first: events are processed meanwhile, and no action may run before napari has added its layers.
    results = call_in_thread(lambda: [_open(one, viewer) for one in paths], f"Opening {paths[0].name}")
    new_layers = [layer_data for file_layers, _ in results for layer_data in file_layers]
    if view.has_window(viewer):
        new_layers = align_layer_data(viewer, *new_layers)
        for _, action in results:
            _soon(action)
    return new_layers or _NO_LAYERS


def _open(path: Path, viewer: Any) -> tuple[list[Any], Callable[[], object]]:
    """Return a file's layer data, and the action to run in the window once napari has added them."""

    def open_importer() -> None:
        view.dock(viewer, "Import").open_path(path)

    if view.has_window(viewer) and path.is_file() and not recognises(path):
        # Whatever a bare array's file suggests, the user confirms it beside a preview.
        return [], open_importer
    try:
        if isinstance(thing := read(path), Study):
            raise Incomplete(
                f"{path} holds {len(thing)} scans. Open one of them, or pick from them in the Import widget."
            )
    except PatError as error:
        if not view.has_window(viewer):
            raise
        # Were it raised, napari would bury the sentence in advice about other plugins.
        return [], open_importer if isinstance(error, Incomplete) else partial(show_error, str(error))
    new_layers = opening_layers(thing, viewer) if isinstance(thing, Scan) else [stored_layer(thing, thing.name)]
    return new_layers, partial(_arrived, viewer, thing)


def _arrived(viewer: Any, thing: Scan | Image | Labels) -> None:
    for layer in viewer.layers:
        if thing is layer.metadata.get("pat") or thing is layer.metadata.get("scan"):
            view.adopt(viewer, layer)
    if isinstance(thing, Scan):
        follow(viewer, thing)


def _soon(action: Callable[[], object]) -> None:
    from qtpy.QtCore import QTimer

    # napari handles events while it opens files. The wait lets it finish and draw the layers first.
    QTimer.singleShot(30, action)


def _paths(path: str | list[str]) -> list[Path]:
    return [Path(one) for one in (path if isinstance(path, list) else [path])]
