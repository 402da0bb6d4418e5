"""One label for each open scan, which all its layers and every list of scans use.

It is the scan's name, after a number if another open scan has that label: napari elides the middle of long names.
Each layer's metadata holds it.
"""

import re
from itertools import count
from typing import Any

from napari_pat.core.scan import Scan
from napari_pat.plugin.from_layers import is_scan, scan_of


def get_scan_label(viewer: Any, scan: Scan) -> str:
    """Return the label of an open scan, or the one that it will get."""
    labels = {id(scan_of(layer)): layer.metadata["label"] for layer in viewer.layers if "label" in layer.metadata}
    if id(scan) in labels:
        return str(labels[id(scan)])
    candidates = (scan.name if number == 1 else f"({number}) {scan.name}" for number in count(1))
    return next(label for label in candidates if label not in labels.values())


def apply_scan_label(viewer: Any, layer: Any) -> None:
    """Name a new layer with its scan's label.

    A name without the scan's name, such as `truth`, gets the label only if another scan's layer has that name.
    """
    metadata = layer.metadata
    if not isinstance(scan := scan_of(layer), Scan) or "label" in metadata or "name" not in metadata:
        return
    label, name = get_scan_label(viewer, scan), metadata["name"]
    if not _contains(name, label):
        if name == scan.name or name.startswith(f"{scan.name} "):
            name = label + name.removeprefix(scan.name)
        elif any(other is not layer and other.name == name and scan_of(other) is not scan for other in viewer.layers):
            name = f"{label} {name}"
    metadata["label"] = label
    if layer.name != name:
        layer.name = name
    metadata["labelled_name"] = layer.name


def handle_rename(viewer: Any, layer: Any) -> None:
    """Take the new name of a scan's signals layer as its label."""
    if not is_scan(layer) or layer.source.parent is not None or "labelled_name" not in layer.metadata:
        return
    old_label, new_label = layer.metadata["label"], layer.name.replace(" signals", "")
    for other in list(viewer.layers):
        if scan_of(other) is scan_of(layer) and other.metadata.get("label") == old_label != new_label:
            other.metadata["label"] = new_label
            if not is_scan(other):
                other.name = _compile_pattern(old_label).sub(lambda _: new_label, other.name, count=1)


def get_export_name(layer: Any) -> str:
    """Return the name to store `layer` under: without the scan's label, unless it has been renamed since."""
    return str(layer.metadata["name"] if layer.name == layer.metadata.get("labelled_name") else layer.name)


def _contains(name: str, label: str) -> bool:
    return _compile_pattern(label).search(name) is not None


def _compile_pattern(label: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\S){re.escape(label)}(?!\S)")
