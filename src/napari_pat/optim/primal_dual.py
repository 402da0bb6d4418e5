"""Non-negative least squares with a penalty on the image gradient, by a preconditioned primal-dual method.

It is the over-relaxed iteration of Chambolle and Pock (2011, 2016). The dual variable lies in the data space, where a
diagonal preconditioner can equalise the frequencies without complicating the constraint x ≥ 0. The penalty's proximal
map is approximated by warm-started steps on its own dual.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from napari_pat.optim.differences import divergence, gradient

_RELAXATION = 1.7
# The primal step, in units of the inverse Gram diagonal. It grows with the iteration, and the dual step shrinks to
# match, which accelerates the weakly determined components as momentum would. Past the limit, TV oscillates.
_FIRST_STEP, _STEP_GROWTH, _MAX_STEP = 0.3, 0.03, 2.0


class Penalty(ABC):
    """A convex function of the image gradient, which has the shape (axis, batch, *grid). `weights` is one an image."""

    inner_iterations: int

    @abstractmethod
    def evaluate(self, gradients: Tensor, weights: Tensor) -> Tensor:
        """Return the penalty of each pixel."""

    @abstractmethod
    def apply_dual_prox(self, dual: Tensor, dual_step: Tensor, weights: Tensor) -> Tensor:
        """Apply the proximal map of the convex conjugate to `dual`, in place."""


@dataclass(frozen=True)
class SquaredGradient(Penalty):
    """weight |∇x|² / 2."""

    inner_iterations = 1

    def evaluate(self, gradients: Tensor, weights: Tensor) -> Tensor:
        return gradients.square().sum(0).mul_(weights / 2)

    def apply_dual_prox(self, dual: Tensor, dual_step: Tensor, weights: Tensor) -> Tensor:
        return dual.mul_(weights / (weights + dual_step))


@dataclass(frozen=True)
class TotalVariation(Penalty):
    """weight |∇x|."""

    inner_iterations = 2

    def evaluate(self, gradients: Tensor, weights: Tensor) -> Tensor:
        return gradients.square().sum(0).sqrt_().mul_(weights)

    def apply_dual_prox(self, dual: Tensor, dual_step: Tensor, weights: Tensor) -> Tensor:
        return dual.mul_((weights / dual.square().sum(0).sqrt_().clamp_(min=1e-30)).clamp_(max=1))


class State(NamedTuple):
    """The solver's variables. `x` is the current feasible iterate, and `residual` is data - A x."""

    x: Tensor
    residual: Tensor
    relaxed_x: Tensor
    relaxed_residual: Tensor
    data_dual: Tensor
    gradient_dual: Tensor
    dual_scale: Tensor
    weights: Tensor
    iteration: Tensor


@dataclass(frozen=True)
class PrimalDual:
    """Minimises |Ax - data|² / 2 + penalty(∇x) + l1_weight Σx over x ≥ 0, separately for each image of a batch.

    Attributes:
        forward: A, from (batch, *grid) images to (batch, row, column) data.
        gram_diagonal: The diagonal D of AᵀA.
        dual_steps: For each column, about the inverse of the largest eigenvalue of A D⁻¹ Aᵀ. If they prove too large
            for an image, the solver scales them down.
    """

    forward: Callable[[Tensor], Tensor]
    adjoint: Callable[[Tensor], Tensor]
    gram_diagonal: Tensor
    dual_steps: Tensor

    def start(self, x: Tensor, data: Tensor) -> State:
        """Return the state at the initial images `x`."""
        residual = data - self.forward(x)
        dual = residual * (self.dual_steps / (_FIRST_STEP + self.dual_steps))
        scale, weights = data.new_ones(len(x), 1, 1), x.new_zeros(2, len(x), *[1] * (x.ndim - 1))
        return State(x, residual, x, residual, dual, x.new_zeros(x.ndim - 1, *x.shape), scale, weights, x.new_zeros(()))

    def step(self, state: State, penalty: Penalty, data: Tensor, weights: Tensor) -> State:
        """Return the state after one iteration, without synchronising with the device or changing `state`.

        `weights` is (2, batch): those of the penalty and of Σx. They may follow the residual; the solver uses a running
        mean of them, as that feedback would otherwise sustain an oscillation.
        """
        weights = torch.lerp(state.weights, weights.view_as(state.weights), 3 / (state.iteration + 3))
        step_size = (_FIRST_STEP + _STEP_GROWTH * state.iteration).clamp(max=_MAX_STEP)
        steps = step_size / self.gram_diagonal
        target = torch.addcmul(state.relaxed_x, steps, self.adjoint(state.data_dual) - weights[1])

        # |∇|² is 4 for each axis. A longer step diverges together with the relaxation.
        dual, dual_step = state.gradient_dual, (4 * steps.ndim * steps).reciprocal_()
        for _ in range(penalty.inner_iterations):
            x = torch.addcmul(target, steps, divergence(dual)).clamp_(min=0)
            dual = penalty.apply_dual_prox(torch.addcmul(dual, dual_step, gradient(x)), dual_step, weights[0])
        x = torch.addcmul(target, steps, divergence(dual)).clamp_(min=0)

        residual = data - self.forward(x)
        x_change, residual_change = x - state.relaxed_x, residual - state.relaxed_residual
        # Convergence needs this Rayleigh quotient, times the scale, to be at most one. Rounding noise must not count.
        data_energy = (residual_change.square() * self.dual_steps).sum((1, 2), keepdim=True)
        image_energy = (x_change.square() * self.gram_diagonal).flatten(1).sum(1).view(-1, 1, 1)
        scale = torch.minimum(state.dual_scale, (image_energy + 1e-8) / data_energy)
        dual_steps = scale * self.dual_steps
        rates = _RELAXATION * dual_steps / (step_size + dual_steps)
        return State(
            x,
            residual,
            torch.add(state.relaxed_x, x_change, alpha=_RELAXATION),
            torch.add(state.relaxed_residual, residual_change, alpha=_RELAXATION),
            torch.lerp(state.data_dual, residual + residual_change, rates),
            dual,
            scale,
            weights,
            state.iteration + 1,
        )
