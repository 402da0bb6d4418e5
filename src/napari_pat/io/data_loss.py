"""What would be lost if new content replaced an existing file, for each type of content."""

import csv
import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from napari_pat.core.errors import PatError, collect_notices
from napari_pat.core.labels import Labels
from napari_pat.core.regions import Regions
from napari_pat.core.scan import Layer, Scan
from napari_pat.core.stack import blocks
from napari_pat.io import ipasc, ome_tiff, pat_file
from napari_pat.io.damage import reading
from napari_pat.io.format import MARK, Probe
from napari_pat.io.tiff import software

# An edit retains at least this fraction of each class's pixels, and of the regions. Less is taken for unrelated work.
EDIT_RETAINED_FRACTION = 0.5
# Relative to the peak. A repeated simulation differs by rounding on a GPU or with another thread count.
_SIGNAL_TOLERANCE = 1e-5
_MAX_HEADER_BYTES = 2**26
_TOML_COMMENT = rb"""(?m)^(?:[^#"'\n]|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*')*+#"""
_FOREIGN = "was written by another program and may hold raw data"


class ProtectedFileError(Exception):
    """Not even `overwrite` replaces the file. The text is a predicate that follows the file's name."""


def describe_loss(path: Path, data: Any, *, is_source: bool, is_edit: bool, overwrite: bool) -> str | None:
    """Return what `path` holds that `data` lacks, as a predicate; None if nothing, or if `overwrite` accepts it."""
    if isinstance(data, pd.DataFrame):
        loss = _describe_table_loss(path, data)
    elif isinstance(data, bytes):
        loss = _describe_document_loss(path, data)
    elif not isinstance(existing := _read_native_file(path), Scan):
        if isinstance(existing, Labels) and existing.values.any() and not isinstance(data, Labels):
            raise ProtectedFileError("holds labels")
        loss = describe_layer_loss({existing.name: existing}, {existing.name: data}, is_edit=is_edit)
    elif not isinstance(data, Scan):
        raise ProtectedFileError("holds a scan's signals")
    elif overwrite and not is_source:
        return None
    elif (loss := _describe_signal_loss(existing, data)) is None:
        loss = describe_layer_loss(existing.layers, data.layers, is_edit=is_edit or is_source)
    elif is_source:
        raise ProtectedFileError(loss)
    return None if overwrite else loss


def describe_layer_loss(existing: Mapping[str, Layer], replacements: Mapping[str, Any], *, is_edit: bool) -> str | None:
    """Return which labels or regions of `existing` would lose pixels or polygons to the layer of the same name.

    With `is_edit`, the user has been editing the replacements, which may then have erased a part.
    """
    min_fraction = EDIT_RETAINED_FRACTION if is_edit else 1
    for name in existing.keys() & replacements.keys():
        old, new = existing[name], replacements[name]
        if isinstance(old, Labels) and _measure_retained_labels(old, new) < min_fraction:
            return f"holds labels ({name!r}) that would be lost"
        if isinstance(old, tuple) and _measure_retained_regions(old, new, is_edit) < min_fraction:
            return f"holds regions ({name!r}) that would be lost"
    return None


def _read_native_file(path: Path) -> Any:
    try:
        with reading(path), collect_notices():
            probe = Probe.of(path)
            if MARK in probe.names or (probe.container == "tiff" and software(path).startswith(MARK)):
                formats = (pat_file.FORMAT, ipasc.FORMAT, ome_tiff.FORMAT)
                return next(entry for entry in formats if entry.recognises(probe)).read(path)
    except PatError as error:
        raise ProtectedFileError("exists but cannot be read") from error
    raise ProtectedFileError(_FOREIGN)


def _describe_signal_loss(existing: Scan, scan: Scan) -> str | None:
    if (shape := existing.signals.shape) != scan.signals.shape:
        return f"holds signals of shape {shape}, and these are other signals or a part of them, {scan.signals.shape}"
    for old, new in zip(blocks(existing.signals), blocks(scan.signals), strict=True):
        if not np.array_equal(old, new):
            tolerance = _SIGNAL_TOLERANCE * np.abs(old).max(initial=0, where=np.isfinite(old))
            if not np.allclose(old, new, rtol=0, atol=tolerance, equal_nan=True):
                return f"holds different signals (the scan {existing.name!r})"
    return None


def _measure_retained_labels(old: Labels, new: Any) -> float:
    """Return the smallest fraction of a class's pixels that keep their class."""
    if not (is_painted := old.values > 0).any():
        return 1
    if not isinstance(new, Labels) or new.values.shape != old.values.shape:
        return 0
    classes = old.values[is_painted]
    return float(pd.Series(new.values[is_painted] == classes).groupby(classes).mean().min())


def _measure_retained_regions(old: Regions, new: Any, is_edit: bool) -> float:
    """Return the fraction of the regions that keep their vertices or, in an edit, their name."""
    regions = new if isinstance(new, tuple | list) else ()
    names = {region.name for region in regions if is_edit}
    outlines = {region.vertices.tobytes() for region in regions}
    return sum(region.name in names or region.vertices.tobytes() in outlines for region in old) / len(old) if old else 1


def _describe_table_loss(path: Path, table: pd.DataFrame) -> str | None:
    """A CSV file does not name its writer, so it counts as an earlier export if the table has all of its columns."""
    if path.suffix.lower() != ".csv":
        raise ProtectedFileError("is not a CSV file and may hold input data")
    with reading(path), path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        header = next(filter(None, csv.reader(file)), [])
    names = set(map(str, table.columns))
    missing = [name for name in header if name not in names]
    return f"has the column {missing[0][:40]!r}, which the new table lacks" if missing else None


def _describe_document_loss(path: Path, content: bytes) -> str | None:
    with reading(path), path.open("rb") as file:
        existing = file.read(_MAX_HEADER_BYTES)
    (old_type, old_identity), (new_type, new_identity) = _identify_document(existing), _identify_document(content)
    if old_type is None or old_type != new_type:
        raise ProtectedFileError(f"holds a {old_type}, not a {new_type}" if old_type else _FOREIGN)
    if old_type == "recipe":
        has_comments = re.search(_TOML_COMMENT, existing)
        return "holds a recipe with comments" if has_comments and existing != content else None
    return None if old_identity == new_identity else f"holds a different {old_type}"


def _identify_document(content: bytes) -> tuple[str | None, Any]:
    """Return the type of a file that napari-pat wrote, else None, and a value that is equal for equivalent files."""
    try:
        if content.startswith(b"\x89PNG"):
            return "figure" if b"Software\0" + MARK.encode() in content else None, None
        if content[7:9] == b"\0{":  # safetensors: the header's length as uint64, then the header
            metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
            return "model" if MARK in metadata else None, metadata["sha256"]
        document = tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, KeyError):
        return None, None
    if not isinstance(document.pop("version", None), int):
        return None, None
    if "acquisition" in document:
        return "scanner profile", document
    return "recipe" if all(isinstance(table, dict) for table in document.values()) else "study's settings", document
