"""The images and regions stored in a PATATO file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.regions import Region
from napari_pat.core.scan import Layer
from napari_pat.io import hdf5
from napari_pat.io.damage import optional
from napari_pat.io.hdf5_attributes import attributes
from napari_pat.io.msot_frame import UNIT_CIRCLE, MsotFrame
from napari_pat.io.stored import Stored, joined

# The group's name in the file, and its name in the layer's.
_IMAGE_GROUPS = {"recons": "reconstruction", "reconstructions": "reconstruction", "unmixed": "unmixed"}
_IMAGE_GROUPS |= {"thb": "thb", "so2": "so2", "ultrasound": "ultrasound", "ultrasounds": "ultrasound"}
_IMAGE_GROUPS |= {"dso2": "dso2", "dicg": "dicg"}
_PROVENANCE_KINDS = {"reconstruction": "pressure", "thb": "total_hb", "unmixed": "concentration"}
# These attributes can name people, devices or directories.
_PRIVATE_ATTRIBUTES = re.compile("name|comment|clinical|device|origin|path$", re.IGNORECASE)


def read_layers(
    file: h5py.File, path: Path, frame: MsotFrame, frames: pd.DataFrame, wavelengths: NDArray[np.float64] | None
) -> dict[str, Layer]:
    """Return the file's images and regions by layer name. One that cannot be read is left out with a warning."""
    layers: dict[str, Layer] = {}
    for group_name, kind in (_IMAGE_GROUPS | {x: x for x in map(str, file) if x.startswith("baseline_")}).items():
        for group, method, number in _iterate_datasets(file, group_name):
            with optional(f"the stored image {group_name}/{method}/{number}", path):
                for title, image in _read_images(group, number, kind, frame, len(frames), wavelengths).items():
                    name = f"PATATO {title} ({method}, {number})"
                    table = frames if image.shape[0] == len(frames) else None
                    layers[name] = image.replace(frames=table, name=name, source=path)
    regions = []
    for group, title, number in _iterate_datasets(file, "rois"):
        with optional(f"the stored region {title}/{number}", path):
            name = title.strip("_") + ("" if number == "0" else f" {number}")
            metadata = {key.lower(): value for key, value in attributes(group[number]).items()}
            vertices = frame.points(hdf5.required(group, number))
            if metadata.get("shape_type") == "ellipse" and len(vertices) == 4:
                # OPTARI stores the corners of the bounding box, as napari does.
                vertices = vertices.mean(axis=0) + UNIT_CIRCLE @ np.diff(vertices[:3], axis=0) / 2
            regions.append(Region(name, vertices, _find_region_frames(metadata, frames)))
    return layers | ({"PATATO regions": tuple(regions)} if regions else {})


def _iterate_datasets(file: h5py.File, group_name: str) -> Iterator[tuple[h5py.Group, str, str]]:
    """Yield (parent group, title, number) for each dataset at group_name/title/number."""
    for title, group in file[group_name].items() if isinstance(file.get(group_name), h5py.Group) else ():
        if isinstance(group, h5py.Group):
            yield from ((group, title, number) for number in group)


def _read_images(
    group: h5py.Group,
    number: str,
    kind: str,
    frame: MsotFrame,
    frame_count: int,
    scan_wavelengths: NDArray[np.float64] | None,
) -> dict[str, Image]:
    """Return the images of one dataset by title: a single image, or one for each absorber."""
    array, metadata = hdf5.stored(group, number), attributes(group[number])
    if not 3 <= (ndim := len(array.shape)) <= 5:
        raise PatError(f"it has the shape {array.shape}, not (frame, channel, z, y, x).")
    algorithm = str(metadata.get("RECONSTRUCTION_ALGORITHM", group.name.rpartition("/")[2]))
    array = array.arranged([*[None] * (5 - ndim), *range(ndim)])
    array, grid = _orient_image(array, metadata, frame, is_vendor_image=algorithm.startswith("iThera"))
    frame_indices = np.ravel(metadata.get("frames", metadata.get("frame", []))).astype(int).tolist()
    if len(frame_indices) == array.shape[0] < frame_count:
        array = _expand_frames(array, frame_indices, frame_count)
    settings = {name: value for name, value in metadata.items() if not _PRIVATE_ATTRIBUTES.search(name)}
    provenance = {"imported": "PATATO", "kind": _PROVENANCE_KINDS.get(kind, kind), "stored_settings": settings}
    if kind == "unmixed":
        names = np.atleast_1d(metadata.get("SPECTRA", metadata.get("spectra", np.arange(array.shape[1]))))
        if len(names) != array.shape[1]:
            raise PatError(f"it holds {array.shape[1]} maps, but names {len(names)} spectra.")
        return {str(x): Image(array.cut(1, i).stack(), grid, provenance=provenance) for i, x in enumerate(names)}
    candidates = [metadata.get("wavelengths"), scan_wavelengths] if kind == "reconstruction" else []
    wavelengths = next((x for x in candidates if x is not None and np.size(x) == array.shape[1]), None)
    return {kind: Image(array.stack(), grid, wavelengths=wavelengths, provenance=provenance)}


def _expand_frames(array: Stored, frame_indices: list[int], frame_count: int) -> Stored:
    """Return `array`, which holds the scan's frames `frame_indices`, with all `frame_count` frames; NaN elsewhere."""
    missing_frame = Stored.of(np.broadcast_to(np.float32(np.nan), array.shape[1:]))
    stored_frames = {x: array.cut(0, i).arranged(range(1, len(array.shape))) for i, x in enumerate(frame_indices)}
    return joined([stored_frames.get(index, missing_frame) for index in range(frame_count)])


def _orient_image(
    array: Stored, metadata: dict[str, Any], frame: MsotFrame, is_vendor_image: bool
) -> tuple[Stored, Grid]:
    """Return a (frame, channel, z, y, x) `array` without its unit spatial axis, in our orientation, and its grid."""
    spans = np.array([_get_span(metadata, axis) for axis in "XYZ"])
    declared_counts = tuple(metadata.get(f"RECONSTRUCTION_N{axis}") for axis in "XYZ")
    if is_vendor_image and array.shape[2:] == declared_counts:
        # PATATO gives the scanner's (z, y, x) buffer the shape (x, y, z).
        array = array.reshape_trailing_axes(array.shape[:1:-1])
    stored_axes = [axis for axis in (2, 3, 4) if array.shape[axis] > 1]
    if len(stored_axes) != len(frame.axes):
        raise PatError(f"it has {len(stored_axes)} axes in space, but the array images {len(frame.axes)}.")
    array = array.arranged([0, 1, *stored_axes])
    counts, span_axes = np.array(array.shape[:1:-1]), [4 - axis for axis in stored_axes[::-1]]
    if is_vendor_image:
        # Maps that were unmixed from a scanner's image keep its layout, whose unit axis can be any.
        span_axes = sorted(np.argsort(np.ptp(spans, axis=1))[-len(counts) :].tolist())
    # The scanner's extent runs between pixel edges, and PATATO's between pixel centres.
    pitches = np.ptp(spans[span_axes], axis=1) / (counts - (not is_vendor_image))
    if not np.allclose(pitches, pitches[0], rtol=0.01, atol=0) or not pitches[0]:
        raise PatError("its pixels are not square, or their size is not recorded.")
    vendor_center = json.loads(metadata.get("FIELD-OF-VIEW", "{}")).get("Center", {})
    offsets = np.array([vendor_center.get(axis, 0) for axis in "XYZ"], np.float64)
    center = np.zeros(3)
    center[list(frame.axes)] = (spans.mean(axis=1) + offsets)[span_axes]
    return frame.image(array, pitches.mean(), center)


def _get_span(metadata: dict[str, Any], axis: str) -> NDArray[np.float64]:
    """Return the (low, high) field of view along `axis`, in metres."""
    span = np.ravel(metadata.get(f"RECONSTRUCTION_FIELD_OF_VIEW_{axis}", metadata.get("RECON_FOV", 0.0)))
    return np.nan_to_num(span if len(span) == 2 else span[0] * np.array([-0.5, 0.5]))


def _find_region_frames(metadata: dict[str, Any], frames: pd.DataFrame) -> tuple[int, ...] | None:
    """Return the frames of a region with these lower-case attributes, or None for all."""
    if "ax0_index" in metadata:
        return tuple(np.ravel(metadata["ax0_index"]).astype(int).tolist()) or None
    if frames["z"].fillna(0).any():
        column, value = frames["z"].to_numpy() * 1e3, metadata.get("z", np.nan)
    else:
        column, value = (
            np.asarray(frames.get("repetition", np.arange(len(frames)) + 1)),
            metadata.get("repetition", np.nan),
        )
    if np.isnan(value).all():
        return None
    return tuple(np.flatnonzero((abs(column[:, None] - np.ravel(value)) <= 0.04).any(axis=1)).tolist())
