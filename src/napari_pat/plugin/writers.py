"""The npe2 writers behind File > Save."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from napari.layers import Layer as NapariLayer
from napari_builtins.io import napari_write_image, napari_write_labels

from napari_pat.core.errors import PatError, warn
from napari_pat.core.scan import Layer, Scan
from napari_pat.io.data_loss import describe_layer_loss
from napari_pat.io.overwriting import check_replaceable, write_file
from napari_pat.io.pat_file import write_pat_file
from napari_pat.io.registry import read, write
from napari_pat.io.source import same_file
from napari_pat.plugin.from_layers import is_scan, is_shapes, read_scan, regions_of, scan_of, thing_of
from napari_pat.plugin.layers import LayerData
from napari_pat.plugin.viewer.blocking_call import call_in_thread
from napari_pat.plugin.viewer.scan_labels import get_export_name


def write_tiff(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """One image or labels layer as OME-TIFF."""
    kind = "image" if "contrast_limits" in meta else "labels"
    # napari matches only the last suffix, and so sends every TIFF here.
    if "pat" not in meta["metadata"] and not path.lower().endswith((".ome.tif", ".ome.tiff")):
        written = (napari_write_image if kind == "image" else napari_write_labels)(path, data, meta)
        return [written] if written else []
    layer = NapariLayer.create(data, meta, kind)
    if is_scan(layer):
        raise PatError(f"{layer.name!r} holds signals, not an image. Save it as IPASC (.hdf5) or as .pat.")
    content = thing_of(layer)

    def write_content() -> None:
        check_replaceable(Path(path), content, is_edit=True)
        write(path, content, overwrite=True)

    return _save(path, write_content)


def write_ipasc(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """The signals of the scan that a layer shows or was made from."""
    if (scan := meta["metadata"].get("scan")) is None:
        raise PatError(f"{meta['name']!r} belongs to no scan, and IPASC holds only signals. Save it as OME-TIFF.")
    if isinstance(meta["metadata"].get("pat"), Scan):
        scan = read_scan(NapariLayer.create(data, meta, "image"))
    return _save(path, partial(write, path, scan))


def write_pat(path: str, layer_data: list[LayerData]) -> list[str]:
    """Layers with the one scan that they belong to, whether or not its signals are among them."""
    layers = [NapariLayer.create(*one) for one in layer_data]
    scans = {id(scan): scan for layer in layers if (scan := scan_of(layer)) is not None}
    if len(scans) != 1:
        raise PatError(
            f"A .pat file holds one scan, but these layers belong to {len(scans)}. "
            "Select the layers of one scan; save other images as OME-TIFF."
        )
    (scan,) = scans.values()
    saved: dict[str, Layer] = {}
    names = {layer.name: get_export_name(layer) for layer in layers}
    if len(set(names.values())) < len(names):  # the layers' own names are unique
        names = {name: name for name in names}
    beside = next((layer for layer in layers if scan_of(layer) is scan and layer.ndim >= 4), None)
    for layer in layers:
        thing = regions_of(layer, beside) if is_shapes(layer) else thing_of(layer)
        if thing is None and layer.metadata.get("pat") is None:
            warn(f"A .pat file holds no points, so {layer.name!r} is not saved. Save it as CSV.")
        elif thing is not None and not isinstance(thing, Scan):
            saved[names[layer.name]] = thing
    scan = next(map(read_scan, filter(is_scan, layers)), scan)
    selected_ids = {id(layer.metadata.get("pat")) for layer in layers}
    return _save(path, partial(_write_selection, Path(path), scan, saved, selected_ids))


def _save(path: str, write_content: Callable[[], object]) -> list[str]:
    call_in_thread(write_content, f"Saving {Path(path).name}")
    return [path]


def _write_selection(target: Path, scan: Scan, saved: dict[str, Layer], selected_ids: set[int]) -> None:
    if is_source := same_file(scan.source, target):
        # The file's own layers may have been renamed or edited freely. The others are protected as in any file.
        unselected = _not_selected(target, scan, selected_ids)
        if loss := describe_layer_loss(unselected, saved, is_edit=True):
            raise PatError(f"{target.name} {loss}, so it is not replaced. Rename the layer, or choose another file.")
        saved = unselected | saved
    write_file(target, scan.replace(layers=saved), write_pat_file, overwrite=is_source, is_edit=True)


def _not_selected(path: Path, scan: Scan, selected_ids: set[int]) -> dict[str, Layer]:
    """What the scan's file holds by now beside these layers, which saving a selection over it must not lose."""
    replaced = {name for name, thing in scan.layers.items() if id(thing) in selected_ids}
    return {name: thing for name, thing in read(path).layers.items() if name not in replaced}
