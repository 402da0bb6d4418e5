"""Turn polygons and labels into the pixels that they cover on an image's grid."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
import scipy  # ndimage loads on first use, and not while a widget opens
from numpy.typing import NDArray
from pydantic import Field

from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.labels import Labels
from napari_pat.core.regions import Region
from napari_pat.core.resampling import resample_labels
from napari_pat.core.stack import Indices

Polygon = Annotated[tuple[tuple[float, float], ...], Field(min_length=2)]
WHOLE_IMAGE = "whole image"
# From a frame's number to each region's name and the indices of its pixels in the flattened plane.
Masks = Callable[[int], dict[str, Indices]]


def inside(region: Region, grid: Grid) -> NDArray[np.bool_]:
    """The pixels whose centres lie in a polygon, or that a line runs through.

    A centre on the left or the top edge is inside and one on the others is not, so neighbours share no pixel.
    """
    if grid.ndim != 2:
        raise PatError("Polygons lie in a plane, but the image is a volume. Mark the region with labels.")
    corners = np.round((region.vertices - grid.bounds()[0]) / grid.spacing, 6)
    height, width = grid.shape
    crossings = np.zeros((height, width + 1), bool)
    if len(corners) == 2:
        along = np.linspace(corners[0], corners[1], int(np.abs(corners[1] - corners[0]).max()) + 2).round().astype(int)
        columns, rows = along[((along >= 0) & (along < (width, height))).all(axis=1)].T
        crossings[rows, columns] = True
        return crossings[:, :-1]
    for (x0, y0), (x1, y1) in zip(corners, np.roll(corners, 1, axis=0), strict=True):
        rows = np.arange(*np.ceil(sorted((y0, y1))).clip(0, height).astype(int))
        if rows.size:
            crossings[rows, np.ceil(x0 + (rows - y0) * (x1 - x0) / (y1 - y0)).clip(0, width).astype(int)] ^= True
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


def as_regions(regions: Any) -> tuple[Region, ...]:
    """Regions from one region, several, or a mapping of names to vertices."""
    if isinstance(regions, Mapping):
        return tuple(Region(str(name), vertices) for name, vertices in regions.items())
    found = tuple(regions) if isinstance(regions, Iterable) else (regions,)
    if not all(isinstance(region, Region) for region in found):
        raise PatError("Regions are labels, pat.Region objects, or a mapping of names to (x, y) vertices in metres.")
    return found


def masks(regions: Any, grid: Grid) -> Masks:
    """Lay regions on a grid. None is the whole image."""
    if regions is None:
        whole = {WHOLE_IMAGE: np.arange(grid.size)}
        return lambda frame: whole
    if isinstance(regions, Labels):
        return _label_masks(regions, grid)
    polygons = as_regions(regions)
    if not polygons:
        raise PatError("There are no regions to measure. Draw one, or give none to measure the whole image.")
    by_frame: dict[int | None, list[Region]] = defaultdict(list)
    for region in polygons:
        for frame in (None,) if region.frames is None else region.frames:
            by_frame[frame].append(region)

    @lru_cache(1)
    def cover(chosen: tuple[Region, ...]) -> dict[str, Indices]:
        covered: dict[str, NDArray[np.bool_]] = {}
        for region in chosen:
            covered[region.name] = inside(region, grid) | covered.get(region.name, False)
        return {name: np.flatnonzero(mask) for name, mask in covered.items()}

    return lambda frame: cover((*by_frame[None], *by_frame.get(frame, ())))


def _label_masks(labels: Labels, grid: Grid) -> Masks:
    if labels.grid.ndim != grid.ndim:
        raise PatError(f"The labels are {labels.grid.ndim}-D, but the image is {grid.ndim}-D.")

    @lru_cache(1)
    def cover(frame: int) -> dict[str, Indices]:
        plane = resample_labels(labels.values[frame], labels.grid, grid).ravel()
        covered: dict[str, Indices] = {}
        for number, (pixels,) in scipy.ndimage.value_indices(plane, ignore_value=0).items():
            name = labels.classes.get(int(number), f"label {number}")
            covered[name] = np.concatenate([covered[name], pixels]) if name in covered else pixels
        return covered

    return lambda frame: cover(frame if len(labels.values) > 1 else 0)
