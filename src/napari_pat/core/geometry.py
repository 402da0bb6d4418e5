"""Measures of a detector array."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from napari_pat.core.grid import Grid

Points = NDArray[np.float64]
_FLATNESS = 0.02  # of the largest extent; measured positions of a ring scatter about its plane


def in_space(points: Points) -> Points:
    """(N, 2) or (N, 3) points as (N, 3)."""
    return np.hstack([points, np.zeros((len(points), 3 - points.shape[1]))])


def distance_range(detectors: Points, grid: Grid) -> tuple[Points, Points]:
    """For each detector, the distances to the nearest and to the farthest point of the grid."""
    positions = in_space(detectors)
    low, high = in_space(grid.bounds())
    nearest = positions - np.clip(positions, low, high)
    farthest = np.maximum(np.abs(positions - low), np.abs(positions - high))
    return np.linalg.norm(nearest, axis=1), np.linalg.norm(farthest, axis=1)


def flat_normal(points: Points) -> Points | None:
    """The normal of the line (2-D) or plane (3-D) on which all points lie, or None if they curve."""
    offsets = points - points.mean(axis=0)
    variances, axes = np.linalg.eigh(offsets.T @ offsets)
    if variances[0] > 1e-4 * variances[-1]:
        return None
    normal: Points = axes[:, 0]
    return normal * np.sign(normal[np.argmax(np.abs(normal))])


def find_plane_axes(points: Points) -> tuple[int, ...] | None:
    """Return the two axes of the plane that the array images, or None for a bowl, a matrix or a cylinder."""
    extents = np.ptp(in_space(points), axis=0)
    flat_axes = np.flatnonzero(extents <= _FLATNESS * extents.max())
    if not flat_axes.size or _covers_area(np.asarray(points, np.float64).tobytes(), points.shape[1]):
        return None
    return tuple(axis for axis in range(3) if axis != flat_axes[-1])


@lru_cache(maxsize=16)
def _covers_area(point_bytes: bytes, ndim: int) -> bool:
    """Return whether the points cover a surface rather than a curve, from the extent of local neighbourhoods."""
    if len(unique := np.unique(np.frombuffer(point_bytes).reshape(-1, ndim), axis=0)) < 16:
        return False
    centers = unique[np.linspace(0, len(unique) - 1, 15).astype(int)]
    indices = [np.argpartition(np.square(unique - center).sum(axis=1), 4)[:5] for center in centers]
    patches = unique[np.array(indices)]
    singular_values = np.linalg.svd(patches - patches.mean(axis=1, keepdims=True), compute_uv=False)
    # The ratio is 0.24 on a ring of 16 elements, and 0.5 or more on a matrix.
    return bool(np.median(singular_values[:, 1] / singular_values[:, 0]) > 0.45)


def fit_center(points: Points) -> Points:
    """Return the centre of the circle or sphere through the points."""
    mean = points.mean(axis=0)
    offsets = points - mean
    # |p - c|² = r² is linear in c and r² - |c|².
    system = np.column_stack([2 * offsets, np.ones(len(points))])
    return np.asarray(mean + np.linalg.lstsq(system, np.square(offsets).sum(axis=1))[0][:-1])


def move_to_radii(points: Points, radii: Points) -> Points:
    """Return the points moved radially, so that each is at its distance in `radii` from their centre."""
    offsets = points - (center := fit_center(points))
    return np.asarray(center + offsets * (radii / np.linalg.norm(offsets, axis=1))[:, None])


def neighbours(points: Points, count: int) -> tuple[Points, NDArray[np.intp]]:
    """The distances to, and the indices of, each point's nearest points. Column 0 is at distance zero."""
    return _neighbours(np.asarray(points, np.float64).tobytes(), points.shape[1], count)


@lru_cache(maxsize=16)
def _neighbours(stored: bytes, ndim: int, count: int) -> tuple[Points, NDArray[np.intp]]:
    from scipy.spatial import KDTree  # a third of a second, which opening a file should not pay

    points = np.frombuffer(stored).reshape(-1, ndim)
    distances, indices = KDTree(points).query(points, k=list(range(1, min(count + 1, len(points)) + 1)))
    return distances, indices


def pitch(points: Points) -> Points:
    """The element spacing around each detector. Gaps, ends and doubled elements do not count."""
    distances, indices = neighbours(points, 6)
    if not distances.any():
        return np.ones(len(points))
    local: Points = np.median(distances[:, 1:3].mean(axis=1)[indices], axis=1)
    return np.where(local > 0, local, distances.max())
