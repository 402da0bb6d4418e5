"""Travel times along straight rays through a map of sound speed."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import grid_sample

from napari_pat.core.geometry import in_space
from napari_pat.core.grid import Grid
from napari_pat.core.progress import checkpoint

# Delays are integrals, so they are smooth: trace a lattice and interpolate.
_LATTICE = {2: 72, 3: 20}
_DOUBLINGS = 6
_FAR_STEPS = 8
_BATCH_SIZE = 2**17  # rays, which stay in a CPU's cache


def extra_path(detectors: NDArray[np.float64], grid: Grid, ratio: NDArray[np.float64], device: torch.device) -> Tensor:
    """How much longer, in metres, each ray is in travel time than in distance.

    `ratio` is the reference speed over the local one, on `grid`. The result is (detector, *lattice),
    for a lattice that spans the grid from its first pixel to its last.
    """

    def to_tensor(values: NDArray[np.float64]) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=device)

    ndim, (low, high) = grid.ndim, grid.bounds()
    lattice = [min(n, _LATTICE[ndim]) for n in grid.shape]
    axes = [np.linspace(a, b, n) for a, b, n in zip(low, high, lattice[::-1], strict=True)]
    points = np.stack(np.meshgrid(*axes[::-1], indexing="ij")[::-1], axis=-1) - grid.center
    # Coordinates run from -1 to 1 over the grid, as `grid_sample` takes them.
    half_sides = np.maximum(high - low, grid.spacing) / 2
    starts, excess = to_tensor(points / half_sides), to_tensor(ratio - 1)[None, None]
    border = np.concatenate([ratio.take([0, -1], axis).ravel() for axis in range(ndim)])
    far_step_count = _FAR_STEPS if np.ptp(border) else 1
    positions = in_space(detectors) - in_space(np.array([grid.center]))
    batch_size, paths = max(1, _BATCH_SIZE // int(np.prod(lattice))), []

    def sample(values: Tensor, rays: Tensor, fractions: Tensor) -> Tensor:
        coordinates = torch.addcmul(starts, rays, fractions[..., None])
        values = values.expand(len(rays), *values.shape[1:])
        return grid_sample(values, coordinates, padding_mode="border", align_corners=True)[:, 0]

    for batch in to_tensor(positions).split(batch_size):
        checkpoint()
        batch = batch.view(-1, *[1] * ndim, 3)
        rays = batch[..., :ndim] / to_tensor(half_sides) - starts
        spans = (rays * to_tensor(half_sides)).norm(dim=-1).clamp_(min=1e-12)
        # The fraction of each ray that lies within the grid.
        inside = ((1 - rays.sign() * starts) / rays.abs().clamp(min=1e-12)).amin(-1).clamp_(0, 1)
        # The integral over twice a length is its own plus that of the point at its end, whose ray is the same line.
        step = 2 * float(np.linalg.norm(half_sides)) / 2**_DOUBLINGS / spans
        fractions = torch.minimum(step, inside)
        integrals = (
            (sample(excess, rays, fractions / 4) + sample(excess, rays, fractions * 0.75)) * fractions * spans / 2
        )
        for level in range(_DOUBLINGS):
            integrals = integrals + sample(integrals[:, None], rays, step * 2**level) * (step * 2**level < inside)
        means = integrals / spans
        for index in range(far_step_count):
            fractions = torch.lerp(inside, torch.ones_like(inside), (index + 0.5) / far_step_count)
            means += sample(excess, rays, fractions) * (1 - inside) / far_step_count
        paths.append(means * (spans.square() + batch[..., ndim:].square().sum(-1)).sqrt())
    return torch.cat(paths)
