"""Accelerated proximal gradient descent (FISTA; Beck and Teboulle 2009), with adaptive restart."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from napari_pat.optim.differences import divergence, gradient
from napari_pat.physics.fit import Fit, per_image


def descend(
    fit: Fit, data: Tensor, prox: Callable[[Tensor, Tensor], Tensor], smoothing: float = 0.0
) -> Iterator[tuple[Tensor, Tensor]]:
    """Minimise |Ax - data|² / 2 + smoothing |∇x|² / 2 + a penalty. Yield each x and data - Ax, without end.

    `prox(x, residual)` is the penalty's proximal map for the steps `fit.step`. Each image of the batch has
    its own momentum, so that its result does not depend on the others.
    """
    x = ahead = data.new_zeros(len(data), *fit.grid.shape)
    residual = residual_ahead = data
    age = data.new_zeros(len(data))
    step = 1 / (1 / fit.step + 4 * fit.grid.ndim * smoothing)
    while True:
        downhill = fit.adjoint(residual_ahead)
        if smoothing:
            downhill.add_(divergence(gradient(ahead)), alpha=smoothing)
        new = prox(torch.addcmul(ahead, step, downhill), residual)
        new_residual = data - fit(new)
        yield new, new_residual
        move = new - x
        # Momentum that points uphill is dropped (O'Donoghue and Candès 2015).
        uphill = ((ahead - new) * move * fit.sensitivity).flatten(1).sum(1) > 0
        age = (age + 1).masked_fill_(uphill, 0)
        momentum = age / (age + 3)
        ahead = torch.addcmul(new, per_image(momentum, x), move)
        # A is linear, so the residual ahead costs no second application.
        residual_ahead = torch.lerp(new_residual, residual, -per_image(momentum, data))
        x, residual = new, new_residual
