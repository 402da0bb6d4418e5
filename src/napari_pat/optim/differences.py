"""Differences between neighbouring pixels of (batch, *grid.shape) images, as (axis, batch, *grid.shape)."""

from torch import Tensor


def gradient(x: Tensor) -> Tensor:
    """Forward differences, which are zero past the last pixel."""
    slopes = x.new_zeros(x.ndim - 1, *x.shape)
    for axis, slope in enumerate(slopes, 1):
        slope.narrow(axis, 0, x.shape[axis] - 1).copy_(x.diff(dim=axis))
    return slopes


def divergence(slopes: Tensor) -> Tensor:
    """Minus the transpose of `gradient`."""
    total = slopes.sum(0)
    for axis, slope in enumerate(slopes, 1):
        edges = slope.shape[axis] - 1
        total.narrow(axis, 1, edges).sub_(slope.narrow(axis, 0, edges))
    return total
