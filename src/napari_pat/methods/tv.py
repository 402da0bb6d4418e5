"""Total-variation regularisation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from napari_pat.core.progress import Steps
from napari_pat.methods.base import Method, Solution

if TYPE_CHECKING:
    from torch import Tensor

    from napari_pat.physics.fit import Fit
    from napari_pat.physics.setup import Setup

# The automatic weight is this many deviations of the noise in Aᵀy, times the relative residual to a power.
# Both were chosen on phantoms from the project's generators, from 12 to 38 dB.
_NOISE_WEIGHT, _POWER = 1.45, 0.7
_LEAST_RESIDUAL = 0.04
_L1_WEIGHT = 0.025


class TV(Method):
    """Fit the signals with a non-negative image that has few edges. It removes streaks and noise, and flattens texture.

    It minimises |Ax - y|² / 2 + w Σ|∇x| over x ≥ 0. Unless given, w follows the noise that the residual shows.
    Where a high-pass hides the image's level, a small multiple of Σx selects the lowest level that fits.
    """

    full_wave = True

    weight: float | None = Field(
        None,
        ge=0,
        le=10,
        title="Weight",
        description="As a share of the back-projection's peak; try 0.001 to 0.1. Empty: chosen from the data.",
    )
    iterations: int | None = Field(
        None, ge=1, le=100_000, title="Iterations", description="Leave empty to stop when the fit has converged."
    )

    def steps(self, signals: Tensor, setup: Setup) -> Steps[Solution]:
        from napari_pat.methods.iterative import Regularizer, solve_steps
        from napari_pat.optim.primal_dual import TotalVariation
        from napari_pat.physics.fit import Fit, normalised

        fit = Fit.of(setup)
        if self.weight is None:
            weights = _NOISE_WEIGHT * fit.sensitivity.mean().sqrt().expand(len(signals))
        else:
            weights = self.weight * fit.adjoint(normalised(fit.data(signals))[0]).flatten(1).abs().amax(1)
        regularizer = Regularizer(TotalVariation(), 1, _L1_WEIGHT, _estimate_noise if self.weight is None else None)
        return (yield from solve_steps(fit, signals, regularizer, weights, self.iterations))


def _estimate_noise(fit: Fit, residual: Tensor) -> Tensor:
    """Return each residual's noise deviation, times its relative norm to `_POWER`."""
    # Without a floor, noise-free signals would take the weight to zero and the fit would never converge.
    norm = residual.square().sum((1, 2)).sqrt().clamp(min=1e-12)
    return fit.noise(residual) / norm * norm.clamp(min=_LEAST_RESIDUAL) ** (1 + _POWER)
