"""Restore what a regularised image omits: the part of its residual on which independent detectors agree.

The residual is turned into two images: as it is, and with the sign of every second detector inverted. The second has
the noise and streaks of the first but none of its structure, so their local powers give a Wiener weight.
"""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.resampling import resample
from napari_pat.physics.descent import descend
from napari_pat.physics.fit import Fit, normalised, per_image
from napari_pat.physics.setup import Setup

# Large structures need many iterations, which are cheap on pixels of this many times the size.
_COARSE_FACTOR = 4
_COARSE_ITERATIONS = 15
_BLOB_SIGMA = 0.85  # coarse pixels; the Gaussian that widens a fine pixel's blob to a coarse one's
_MAX_DIMMING = 0.7  # the fraction of a region's level that the coarse update may remove
# Bands of spatial frequency as (Gaussian sigma below the band, sigma of the power's window), in pixels of each grid.
_COARSE_BANDS = ((1.5, 2.5), (np.inf, 6.0))
_FINE_BANDS = ((1.2, 4.0), (3.0, 6.0))
_NOISE_MARGIN = 1.5  # a band's local power must exceed the noise's by this factor to count
_FINE_MARGIN = 3.0
_MAX_FINE_STEP = 0.5  # over the diagonal of AᵀA


def restore_residual(images: Tensor, signals: Tensor, setup: Setup) -> Tensor:
    """Return non-negative (batch, y, x) `images` plus the consistent part of what they leave of `signals`."""
    fit = Fit.of(setup)
    data, norm = normalised(fit.data(signals))
    x = images / per_image(norm.clamp(min=1e-30), images)
    residual = data - fit(x)
    signs = (fit.detector_ranks % 2 * 2 - 1)[:, None]
    residuals = torch.cat([residual, residual * signs])

    detail = _keep_consistent(fit.adjoint(residuals) / fit.sensitivity, _FINE_BANDS, _FINE_MARGIN)
    change = fit(detail)
    step_size = (change * residual).sum((1, 2)) / change.square().sum((1, 2)).clamp(min=1e-30)
    x = (x + per_image(step_size.clamp(0, _MAX_FINE_STEP), x) * detail).clamp(min=0)
    traces = fit.signals(residuals / fit.squared_gains)
    return _restore_level(x, traces, setup) * per_image(norm, x)


def _restore_level(x: Tensor, traces: Tensor, setup: Setup) -> Tensor:
    """Correct the large structures of `x`, given the residual's `traces` followed by their sign-alternated copies."""
    if min(x.shape[1:]) < 4 * _COARSE_FACTOR:
        return x
    try:
        fit = Fit.of(_coarsen_setup(setup))
    except PatError:  # the filters leave none of the frequencies that coarse pixels carry
        return x
    level = avg_pool2d(x, _COARSE_FACTOR, ceil_mode=True)
    lower_bound = torch.cat([-_MAX_DIMMING * level, torch.full_like(level, -torch.inf)])
    # A coarse blob on the border would reach past the image, where the update cannot follow it.
    interior = pad(torch.ones_like(level[:1, 1:-1, 1:-1]), (1, 1, 1, 1))
    iterates = descend(fit, fit.data(traces), lambda z, _: torch.maximum(z, lower_bound) * interior)
    updates, _ = next(islice(iterates, _COARSE_ITERATIONS - 1, None))
    update = _keep_consistent(blur_images(updates, _BLOB_SIGMA), _COARSE_BANDS, _NOISE_MARGIN)
    maps = torch.stack([update, blur_images(level, _BLOB_SIGMA)], 1)
    maps = interpolate(maps, scale_factor=_COARSE_FACTOR, mode="bicubic")[..., : x.shape[1], : x.shape[2]]
    update, level = maps.unbind(1)
    # Dimming is a factor, because subtracting and clamping would erase faint vessels.
    return torch.where(update > 0, x + update, x * (1 + update / level.clamp(min=1e-20)).clamp(min=1 - _MAX_DIMMING))


def _coarsen_setup(setup: Setup) -> Setup:
    """Return `setup` on pixels that each cover `_COARSE_FACTOR`² of its own, from the first one on."""
    grid, medium = setup.grid, setup.medium
    overhang = -np.array(grid.shape) % _COARSE_FACTOR
    shape = (grid.shape + overhang) // _COARSE_FACTOR
    coarse = Grid(shape.tolist(), grid.spacing * _COARSE_FACTOR, grid.center + overhang[::-1] / 2 * grid.spacing)
    if medium is not None:
        maps = {name: value for name, value in vars(medium).items() if np.ndim(value)}
        resampled: dict[str, Any] = {name: resample(value, grid, coarse, order=1) for name, value in maps.items()}
        medium = replace(medium, **resampled)
    return replace(setup, grid=coarse, medium=medium)


def _keep_consistent(images: Tensor, bands: tuple[tuple[float, float], ...], margin: float) -> Tensor:
    """Wiener-filter the first half of `images` in each of `bands`, taking the second half as its noise."""
    result = torch.zeros_like(images.chunk(2)[0])
    for sigma, window in bands:
        remainder = blur_images(images, sigma) if np.isfinite(sigma) else torch.zeros_like(images)
        band, images = images - remainder, remainder
        power, noise_power = blur_images(band.square(), window).chunk(2)
        result += band.chunk(2)[0] * (1 - margin * noise_power / power.clamp(min=1e-30)).clamp(min=0)
    return result


def blur_images(images: Tensor, sigma: float) -> Tensor:
    """Blur the last two axes with a Gaussian of `sigma` pixels, normalised at the borders."""
    for _ in range(2):
        # A matrix product is faster than a convolution with one channel.
        index = torch.arange(images.shape[-1], device=images.device)
        exponent = -0.5 * ((index[:, None] - index) / sigma).square()
        images = (images @ exponent.masked_fill(exponent < -12, -torch.inf).softmax(0)).mT
    return images
