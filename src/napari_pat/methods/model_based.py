"""Non-negative least squares."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from napari_pat.core.progress import Steps
from napari_pat.methods.base import Method, Solution

if TYPE_CHECKING:
    from torch import Tensor

    from napari_pat.physics.setup import Setup

_L1_WEIGHT = 0.05


class ModelBased(Method):
    """Find the non-negative image whose signals best match the measured ones.

    It minimises |Ax - y|² + w |∇x|² over x ≥ 0, with w the regularization times the mean diagonal of AᵀA.
    Where a high-pass hides the image's level, a small multiple of Σx selects the lowest level that fits.
    """

    full_wave = True

    iterations: int | None = Field(
        None, ge=1, le=100_000, title="Iterations", description="Leave empty to stop when the fit has converged."
    )
    regularization: float = Field(
        0.15,
        ge=0,
        le=100,
        title="Regularization",
        description="More gives a smoother image, less a sharper and noisier one.",
    )

    def steps(self, signals: Tensor, setup: Setup) -> Steps[Solution]:
        from napari_pat.methods.iterative import Regularizer, solve_steps
        from napari_pat.optim.primal_dual import SquaredGradient
        from napari_pat.physics.fit import Fit

        fit = Fit.of(setup)
        weights = self.regularization * fit.sensitivity.mean().expand(len(signals))
        return (
            yield from solve_steps(
                fit, signals, Regularizer(SquaredGradient(), 2, _L1_WEIGHT), weights, self.iterations
            )
        )
