"""The coarse-to-fine solver that iterative methods share, with progress, previews and a stop for each image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from napari_pat.backend.graphs import GraphedFunction, can_capture
from napari_pat.core.progress import Progress, Steps
from napari_pat.methods.base import Solution
from napari_pat.optim.differences import gradient
from napari_pat.optim.primal_dual import Penalty, PrimalDual, State
from napari_pat.physics.fit import Fit, normalised, per_image
from napari_pat.physics.pyramid import BLOCK_COUNT, Level, build_pyramid

MAX_ITERATIONS = 300
# A level that a high-pass hides drifts too slowly for the stopping test until the step size has grown.
_MIN_ITERATIONS, _MIN_HIGH_PASS_ITERATIONS = 8, 24
_OBJECTIVE_TOLERANCE, _LEVEL_TOLERANCE = 0.005, 0.01
_COARSE_ITERATIONS, _COARSEST_ITERATIONS = 12, 32
_GRAPH_ITERATIONS = 4  # in one CUDA graph; the host reads the stopping test once for them


@dataclass(frozen=True)
class Regularizer:
    """A penalty on the image gradient.

    Attributes:
        degree: The penalty scales as the gradient to this power, which converts its weight between grids.
        l1_weight: The weight of Σx, in noise deviations of Aᵀy, where a high-pass hides the image's level. Without it
            the level would rise until no pixel is held at zero, which fits the noise with a haze and never converges.
        get_weight_factors: From a fit and its residuals, a factor on each image's weight.
    """

    penalty: Penalty
    degree: int
    l1_weight: float
    get_weight_factors: Callable[[Fit, Tensor], Tensor] | None = None


def solve_steps(
    fit: Fit, signals: Tensor, regularizer: Regularizer, weights: Tensor, iterations: int | None
) -> Steps[Solution]:
    """Minimise |Ax - y|² / 2 + penalty over x ≥ 0, for y normalised, from the solution on coarser grids.

    `weights` is the penalty's weight for each image. It runs `iterations` steps on the grid of `fit` or, given None,
    until the last 30 % of the steps changed an image's objective by under 0.5 % and its mean levels by under 1 %.
    """
    solvers = fit.get_cached(regularizer, lambda: [_LevelSolver(level, regularizer) for level in build_pyramid(fit)])
    data, scale = normalised(fit.data(signals))
    x = data.new_zeros(len(data), *solvers[-1].level.fit.grid.shape)
    for depth in range(len(solvers) - 1, 0, -1):
        level = solvers[depth].level
        level_data = level.get_data(signals) / per_image(scale.clamp(min=torch.finfo(scale.dtype).tiny), data)
        level_weights = weights * 2.0 ** (depth * (fit.grid.ndim - regularizer.degree))
        state: Sequence[Tensor] = solvers[depth].start(x, level_data)
        block_size = _GRAPH_ITERATIONS if can_capture(*state) else 1
        for _ in range((_COARSE_ITERATIONS if depth < len(solvers) - 1 else _COARSEST_ITERATIONS) // block_size):
            state = solvers[depth].advance(level_data, level_weights, *state, count=block_size)
            yield Progress(0, "coarse grid")
        x = level.prolong(state[0])

    state, limit = solvers[0].start(x, data), iterations or MAX_ITERATIONS
    running, history = (
        torch.ones_like(scale, dtype=torch.bool),
        data.new_zeros(MAX_ITERATIONS // 3, len(data), 1 + BLOCK_COUNT**2),
    )
    misfit, fraction, block_size = torch.zeros_like(scale), 0.0, _GRAPH_ITERATIONS if can_capture(*state) else 1
    for start in range(0, limit, block_size):
        count = min(block_size, limit - start)
        if iterations:
            state = solvers[0].advance(data, weights, *state, count=count)
            x, misfit, fraction = state[0], torch.linalg.vector_norm(state[1], dim=(1, 2)), (start + count) / limit
        else:
            results = solvers[0].advance_and_test(data, weights, x, misfit, running, history, *state, count=count)
            change, x, misfit, running, history, *state = results
            if not (largest_change := float(change)):
                break
            # The change falls about as 1 / k², which predicts the remaining steps.
            fraction = max(fraction, largest_change**-0.5)
        if start + count < limit:
            yield Progress(fraction, f"iteration {start + count}", partial(torch.mul, x, per_image(scale, x)))
    return Solution(x * per_image(scale, x), misfit)


class _LevelSolver:
    """Iterations on one grid, as pure functions of tensors so that CUDA graphs can replay them."""

    def __init__(self, level: Level, regularizer: Regularizer):
        fit, self.level, self._regularizer = level.fit, level, regularizer
        self._solver = PrimalDual(fit, fit.adjoint, fit.sensitivity, level.dual_steps)
        self.start = GraphedFunction(self._solver.start)
        self.advance = GraphedFunction(self._advance)
        self.advance_and_test = GraphedFunction(self._advance_and_test)

    def _advance(self, data: Tensor, weights: Tensor, *variables: Tensor, count: int) -> State:
        state = State(*variables)
        for _ in range(count):
            state = self._solver.step(state, self._regularizer.penalty, data, self._get_weights(weights, state))
        return state

    def _advance_and_test(
        self,
        data: Tensor,
        weights: Tensor,
        x: Tensor,
        misfit: Tensor,
        running: Tensor,
        history: Tensor,
        *variables: Tensor,
        count: int,
    ) -> tuple[Tensor, ...]:
        """Advance, freezing `x` and `misfit` at convergence. The first result is the largest change / tolerance."""
        state = State(*variables)
        min_iterations = _MIN_HIGH_PASS_ITERATIONS if self.level.l1_scale else _MIN_ITERATIONS
        for _ in range(count):
            state = self._advance(data, weights, *state, count=1)
            norms = torch.linalg.vector_norm(state.residual, dim=(1, 2))
            x, misfit = torch.where(per_image(running, x), state.x, x), torch.where(running, norms, misfit)
            penalties = self._regularizer.penalty.evaluate(gradient(state.x), state.weights[0])
            penalties.addcmul_(state.weights[1], state.x)
            objective = norms.square() / 2 + penalties.flatten(1).sum(1)
            # Large, even areas hardly show in the objective, but their level is what a lab measures.
            levels = self.level.sum_blocks(state.x)
            record = torch.cat([objective[:, None], levels], 1)
            history = torch.cat([record[None], history[:-1]])
            in_window = torch.arange(len(history), device=history.device) < 0.3 * state.iteration + 1
            deviations = (history - record) * in_window[:, None, None]
            change = torch.maximum(
                deviations[..., 0].abs() / (_OBJECTIVE_TOLERANCE * objective + 1e-14),
                deviations[..., 1:].norm(dim=2) / (_LEVEL_TOLERANCE * levels.norm(dim=1) + 1e-14),
            ).amax(0) + 2 * (state.iteration < min_iterations)
            running = running & (change > 1)
        return (change * running).amax(), x, misfit, running, history, *state

    def _get_weights(self, weights: Tensor, state: State) -> Tensor:
        """Return the weights of the penalty and of Σx, as (2, batch)."""
        fit, regularizer = self.level.fit, self._regularizer
        if regularizer.get_weight_factors is not None:
            weights = weights * regularizer.get_weight_factors(fit, state.residual)
        return torch.stack([weights, regularizer.l1_weight * self.level.l1_scale * fit.noise(state.residual)])
