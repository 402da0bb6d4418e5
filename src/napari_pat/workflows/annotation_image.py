"""The image that is painted on: what is at hand of it, and the other frames reconstructed as they are viewed."""

import json
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

import napari_pat
from napari_pat.core.calibration import is_grid_calibrated
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.scan import Scan
from napari_pat.core.selection import frames_among
from napari_pat.core.stack import LazyStack
from napari_pat.io import description
from napari_pat.methods.registry import METHODS

_CACHED_BYTES = 2**27


def arguments_of(image: Image) -> dict[str, Any] | None:
    """The plain arguments with which `reconstruct` gives an image again, or None if it takes more than those."""
    made = image.provenance
    if made.get("arguments", {}).get("method") not in METHODS or any(map(made.get, ("medium", "steady", "kind"))):
        return None
    plain: dict[str, Any] = json.loads(description.dumps({"arguments": made["arguments"]}))["arguments"]
    return plain if Grid(**plain["grid"]) == image.grid else None


def arguments_like(image: Image, scan: Scan, other: Scan) -> dict[str, Any] | None:
    """Those arguments of one scan's image that suit another scan, if it is from the same array."""
    if not np.array_equal(scan.acquisition.detectors, other.acquisition.detectors):
        return None
    arguments = {name: value for name, value in (arguments_of(image) or {}).items() if name != "outline"}
    if (image.provenance.get("calibration") or {}).get("sound_speed_map"):
        arguments["calibration"] = "auto"
    if is_grid_calibrated(image.provenance):
        arguments.pop("grid", None)
    return arguments


def of_all_frames(scan: Scan, arguments: Mapping[str, Any] | None, known: Image | Scan | None) -> Image:
    """An image of every frame. `known` is an image of some or all of them, or an earlier result."""
    rows: list[int] = []
    if isinstance(known, Scan):
        rows, stored = known.provenance["annotation"]["frames"], known.layers["image"]
        # A result that lags behind may hold an image that has since been replaced.
        known = stored if isinstance(stored, Image) and arguments_of(stored) == arguments else None
    elif known is not None:
        rows, arguments = _frames_of(known, scan), arguments_of(known)
    if known is not None and len(rows) == len(scan.signals):
        return known

    @cache
    def made() -> Image:
        # Arguments that name no calibration are of an image without one, which the labels were painted on.
        options = {"calibration": "none", **arguments} if arguments else {}
        image: Image = napari_pat.reconstruct(scan, lazy=True, **options)
        return image

    pattern, at_hand = known or made(), {row: index for index, row in enumerate(rows if known else ())}

    @lru_cache(max(1, _CACHED_BYTES // (4 * pattern.grid.size)))
    def plane(frame: int, wavelength: int) -> NDArray[np.float32]:
        return pattern.values[at_hand[frame], wavelength] if frame in at_hand else made().values[frame, wavelength]

    values = LazyStack.from_planes(plane, (*scan.signals.shape[:2], *pattern.grid.shape))
    return pattern.replace(values=values, frames=scan.frames)


def _frames_of(image: Image, scan: Scan) -> list[int]:
    frames, wavelengths = scan.signals.shape[:2]
    if image.shape[:2] == (frames, wavelengths):
        return list(range(frames))
    first = frames_among(image.frames, scan.frames)
    if image.shape[:2] == (1, wavelengths) and first is not None and arguments_of(image):
        return [first]
    raise PatError(
        f"{image.name} has {image.shape[0]} frames at {image.shape[1]} wavelengths, but its scan has {frames} at "
        f"{wavelengths}. Choose a reconstruction of all frames."
    )
