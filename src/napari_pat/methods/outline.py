"""The body's outline, which parts the couplant's sound speed from the body's."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, label
from scipy.spatial import ConvexHull
from skimage import draw, filters
from torch import Tensor
from torch.nn.functional import grid_sample

from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.medium import Medium
from napari_pat.core.progress import finish
from napari_pat.physics.backprojection import Backprojector
from napari_pat.physics.rays import extra_path
from napari_pat.physics.setup import Setup


def find_outline(signals: Tensor, setup: Setup) -> NDArray[np.float64]:
    """The convex polygon around the sources of (detector, time) signals, as (x, y) in metres."""
    grid = setup.grid
    # The slope of the signals shows edges, without the broad shading that a gap in the array leaves.
    envelope = finish(Backprojector.of(setup).steps(signals.diff(prepend=signals[:, :1])[None], envelope=True))
    # The root keeps a few bright vessels from setting the threshold above the skin.
    smooth = np.sqrt(gaussian_filter(envelope[0].cpu().numpy(), max(grid.shape) / 150))
    parts, _ = label(smooth > filters.threshold_otsu(smooth))
    areas = np.bincount(parts.ravel())[1:]
    if areas.max(initial=0) < 16:
        raise PatError("No body stands out in the image, so its outline cannot be found. Draw the outline.")
    points = grid.points()[np.isin(parts, 1 + np.flatnonzero(areas >= 0.02 * areas.max()))]
    outline: NDArray[np.float64] = points[ConvexHull(points, qhull_options="QJ").vertices]
    return outline


def measure_body_paths(
    detectors: NDArray[np.float64], outline: NDArray[np.float64], points: NDArray[np.float64]
) -> Tensor:
    """Return the (detector, point) lengths in metres of the straight rays' parts inside `outline`."""
    corners = np.vstack([points, np.pad(outline, ((0, 0), (0, points.shape[1] - 2)))])
    low, high = corners.min(0), corners.max(0)
    spacing = (high - low).max() / 96
    grid = Grid((np.ceil((high - low) / spacing) + 6)[::-1].tolist(), spacing, (low + high) / 2)
    lengths = extra_path(detectors, grid, np.where(_rasterize_outline(grid, outline), 2.0, 1.0), torch.device("cpu"))
    coordinates = torch.tensor((points - grid.center) / np.ptp(grid.bounds(), axis=0) * 2, dtype=torch.float32)
    coordinates = coordinates.view(1, *[1] * (grid.ndim - 1), -1, grid.ndim)
    return grid_sample(lengths[None], coordinates, align_corners=True).view(len(detectors), -1)


def _rasterize_outline(grid: Grid, outline: NDArray[np.float64]) -> NDArray[np.bool_]:
    plane = draw.polygon2mask(grid.shape[-2:], ((outline - grid.bounds()[0, :2]) / grid.spacing)[:, ::-1])
    return np.broadcast_to(plane, grid.shape)


def two_speeds(grid: Grid, outline: NDArray[np.float64], couplant: float, body: float) -> Medium:
    """A medium with the body's speed inside the outline; in a volume, the outline holds for every z."""
    return Medium(sound_speed=np.where(_rasterize_outline(grid, outline), body, couplant))
