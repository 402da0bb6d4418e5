"""The regions drawn on an iThera scan in iLabs or in ViewMSOT."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_pat.core.errors import PatError, warn
from napari_pat.core.regions import Region, Regions
from napari_pat.io.damage import optional
from napari_pat.io.ithera_header import Header, read_xml
from napari_pat.io.msot_frame import UNIT_CIRCLE, MsotFrame
from napari_pat.io.safe_xml import Element

_SQUARE = np.array([[0.0, 0.0], [1, 0], [1, 1], [0, 1]])
_DEFAULT_SIZE = "Point(0.01, 0.01)"  # iLabs omits `size` when it is this

# A name, (x, y) vertices with y downwards from the image's centre, and sweep indices; none for every sweep.
Outline = tuple[str, NDArray[np.float64], list[int]]


def drawn_regions(header: Header, frame: MsotFrame, sweep_indices: NDArray[np.intp]) -> dict[str, Regions]:
    """The regions of each program. `sweep_indices` has each frame's index among the scanner's sweeps."""
    layers: dict[str, Regions] = {}
    for layer_name, path, outlines in _find_outlines(header) if len(frame.axes) == 2 else ():
        with optional(f"the regions of {path.name}", path):
            for name, vertices, sweeps in outlines:
                frames = tuple(np.flatnonzero(np.isin(sweep_indices, sweeps)).tolist()) if sweeps else None
                if frames == ():
                    warn(f"Region {name!r} of {path.name} is on sweep(s) {sweeps}, which the scan does not have.")
                region = Region(name, frame.points(vertices * (1, -1)), frames)
                layers[layer_name] = (*layers.get(layer_name, ()), region)
    return layers


def _find_outlines(header: Header) -> Iterator[tuple[str, Path, Iterator[Outline]]]:
    """Yield the layer name, the path and the unread outlines of each region file of this scan."""
    # Exports are named "SCAN CREATOR HASH.iROI", and those of Scan_10 do not belong to Scan_1.
    pattern = re.compile(rf"{re.escape(header.path.stem)}(\D.*)?\.iroi", re.IGNORECASE)
    exports = sorted(path for path in header.path.parent.iterdir() if pattern.fullmatch(path.name))
    numbers = itertools.count(1)
    for path in filter(None, [header.sibling(".iannotation"), *exports]):
        yield "iLabs regions", path, _read_ilabs(path, numbers)
    if session := header.sibling(".img"):
        yield "ViewMSOT regions", session, _viewmsot(session)


def _read_ilabs(path: Path, numbers: Iterator[int]) -> Iterator[Outline]:
    content = json.loads(path.read_text(encoding="utf-8-sig"))
    if not isinstance(content, dict) or not content.keys() & {"roilist", "Annotations"}:
        raise PatError("it has neither `Annotations` nor `roilist`.")
    for annotation in [{"ROIList": content["roilist"]}] if "roilist" in content else content["Annotations"]:
        sweeps = [int(sweep) for sweep in annotation.get("Sweeps") or ()]
        for entry in annotation["ROIList"]:
            for roi in entry if isinstance(entry, list) else [entry]:
                name = f"{roi.get('type', 'Rectangle')} {next(numbers)}"
                with optional(f"region {name!r} of {path.name}", path):
                    vertices = _vertices(roi)
                    if "points" not in roi and "size" not in roi:
                        warn(f"Region {name!r} of {path.name} has no size, so it gets iLabs' default of 10 × 10 mm.")
                        name += " (default size)"
                    yield name, vertices, sweeps


def _vertices(roi: dict[str, Any]) -> NDArray[np.float64]:
    shape = roi.get("type", "Rectangle")
    if shape not in ("Polygon", "Segment", "Ellipse", "Rectangle") or roi.get("__classname", "iROI") != "iROI":
        raise PatError(f"the type {roi.get('type', roi.get('__classname'))!r} is not supported.")
    if (key := "points" if shape in ("Polygon", "Segment") else "pos") not in roi:
        raise PatError(f"it has no `{key}`.")
    if key == "points":
        return np.array([_point(text) for text in roi["points"]])
    # `pos` is a corner of the bounding box, and the shape turns about it.
    outline = ((UNIT_CIRCLE + 1) / 2 if shape == "Ellipse" else _SQUARE) * _point(roi.get("size", _DEFAULT_SIZE))
    angle = np.radians(roi.get("angle", 0))
    return _point(roi["pos"]) + outline @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def _point(text: str) -> NDArray[np.float64]:
    """Parse "Point(x, y)", or the "PyQt5.QtGui.QVector3D(x, y, z)" of older versions."""
    if not (match := re.fullmatch(r"[\w.]*\(([^,]+),([^,]+)(?:,[^,]+)?\)", text.strip())):
        raise PatError(f"{text[:40]!r} is not a point.")
    return np.array(match.groups(), np.float64)


def _viewmsot(path: Path) -> Iterator[Outline]:
    for session in read_xml(path).iterfind("Items/*"):
        for region in session.iterfind("Settings/DrawingRois2D/Regions/DataModel3DRegion"):
            width, side = _preset(session)
            for part in region.iterfind("Region3D/DataModel3DRegionBase"):
                pixels = [
                    [float(point.findtext(axis, "")) for axis in "XY"] for point in part.iterfind("RegionPoints/Point")
                ]
                points = np.array(pixels) * width / side - width / 2
                shape = part.findtext("Shape", "").lower()
                if "circle" in shape:
                    points = points[0] + np.linalg.norm(points[1] - points[0]) * UNIT_CIRCLE
                elif "rect" in shape and len(points) == 2:
                    points = points[0] + _SQUARE * (points[1] - points[0])
                elif "ellipse" in shape:
                    warn(f"Left out an ellipse of {path.name}: ViewMSOT's ellipses are not supported. Draw it again.")
                    continue
                yield region.findtext("Name") or "region", points, []


def _preset(session: Element) -> tuple[float, float]:
    """The width and the pixels of the reconstruction that the regions were drawn on."""
    presets = session.findall("ReconPresets/DataModelReconPreset")[0]
    chosen = presets.findall("SystemReconPresets/*")[int(presets.findtext("SelectedPresetIndex", "0"))]
    high, low, side = (float(chosen.findtext(tag, "")) for tag in ("RoiHigh", "RoiLow", "Resolution"))
    return high - low, side
