"""Read an annotated scan again from its file, with the acquisition and layout that it was opened with."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError, collect_notices
from napari_pat.core.scan import Scan
from napari_pat.core.stack import blocks
from napari_pat.io import description
from napari_pat.io.annotation_draft import IDENTITY_DIGITS, Draft, read_json, write_json
from napari_pat.io.registry import read

_OVERRIDES_FILE = "overrides.json"
_LAYOUT_KEYS = ("variable", "axes", "polarity")


def hash_signals(scan: Scan) -> str:
    """Return a digest of three planes, or of all planes if those three are zero or NaN, as failed pulses are."""
    digest, count = hashlib.sha256(str(scan.signals.shape).encode()), len(scan.signals)
    planes = [scan.signals[frame, 0] for frame in sorted({0, count // 2, count - 1})]
    for values in planes if np.nan_to_num(planes).any() else blocks(scan.signals):
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()[:IDENTITY_DIGITS]


def hash_acquisition(scan: Scan) -> str:
    return hashlib.sha256(description.dumps(scan.acquisition.to_dict()).encode()).hexdigest()


def record_source(store: Draft, scan: Scan) -> bool:
    """Store what `read_source` needs besides the path, and return whether it then gives the signals of `scan`."""
    if scan.source is None:
        return False
    layout = {key: scan.provenance[key] for key in _LAYOUT_KEYS if key in scan.provenance}
    try:
        with collect_notices():
            stored = _read_scan(store, Path(scan.source), scan.acquisition, layout)
    except PatError:
        return False
    if layout or stored.acquisition != scan.acquisition:
        write_json(store.home / _OVERRIDES_FILE, {"acquisition": scan.acquisition, "layout": layout})
    else:
        (store.home / _OVERRIDES_FILE).unlink(missing_ok=True)
    return True


def read_source(store: Draft, path: Path) -> Scan:
    """Return the scan of `store` from the file `path`."""
    if overrides := read_json(store.home / _OVERRIDES_FILE):
        acquisition = Acquisition.from_dict(overrides["acquisition"])
        return _read_scan(store, path, acquisition, overrides["layout"]).replace(acquisition=acquisition)
    scan = _read_scan(store, path, None, {})
    if hash_acquisition(scan) != store.state()["scanner"]:
        raise PatError(f"{path} does not by itself give the acquisition of the scan that was annotated.")
    return scan


def _read_scan(store: Draft, path: Path, acquisition: Acquisition | None, layout: dict[str, Any]) -> Scan:
    # Only a bare array has a layout. These values decide the shape of its signals.
    names = ("detectors", "sampling_rate", "wavelengths") if layout else ()
    try:
        scan = read(path, **layout, **{name: getattr(acquisition, name) for name in names})
    except PatError:
        if not layout:
            raise
        scan = read(path)  # a `.pat` file of an imported array, which keeps the layout in its provenance
    if not isinstance(scan, Scan) or not store.name.endswith(hash_signals(scan)):
        raise PatError(f"{path} does not by itself give the scan that was annotated.")
    return scan
