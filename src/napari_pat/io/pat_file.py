"""`.pat`: one HDF5 file with a scan, its images, labels and regions, and how each was made."""

from pathlib import Path
from typing import Any

import h5py

from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.regions import Region
from napari_pat.core.scan import Layer, Scan
from napari_pat.io import hdf5
from napari_pat.io.description import describe, restore_layer, restore_scan
from napari_pat.io.format import MARK, Format, Probe
from napari_pat.io.hdf5_writing import create_hdf5, read_description


def _recognises(probe: Probe) -> bool:
    return {MARK, "signals"} <= probe.names


def _read(path: Path) -> Scan:
    with hdf5.open_hdf5(path) as file:
        content = read_description(file, path)
        scan = restore_scan(content["scan"], hdf5.stored(file, "signals").stack(), path)
        layers = {entry["key"]: _layer(entry, file, i, path) for i, entry in enumerate(content["layers"])}
    return scan.replace(layers=layers)


def _layer(entry: dict[str, Any], file: h5py.File, index: int, path: Path) -> Layer:
    if entry["type"] != "regions":
        return restore_layer(entry, hdf5.stored(file, f"layers/{index}"), path)
    return tuple(
        Region(item["name"], item["vertices"], None if item["frames"] is None else tuple(item["frames"]))
        for item in entry["regions"]
    )


def write_pat_file(path: Path, scan: Scan) -> None:
    entries = [
        {"key": key}
        | (
            {"type": "regions", "regions": list(map(vars, layer))}
            if isinstance(layer, tuple | list)
            else describe(layer)
        )
        for key, layer in scan.layers.items()
    ]
    with create_hdf5(path, {"scan": describe(scan), "layers": entries}) as writer:
        writer.write_stack("signals", scan.signals)
        for index, layer in enumerate(scan.layers.values()):
            if isinstance(layer, Image):
                writer.write_stack(f"layers/{index}", layer.values)
            elif isinstance(layer, Labels):
                values = layer.values[:, None]
                writer.file.create_dataset(f"layers/{index}", data=values, compression="gzip", fletcher32=True)


FORMAT = Format("napari-pat", _recognises, _read, write_pat_file, (".pat",), (Scan,))
