"""Reconstruction by a trained network: the shipped one, or a user's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pydantic import Field, PrivateAttr

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.progress import Progress, Steps, finish
from napari_pat.methods.base import Method, Solution
from napari_pat.nets.compatibility import check_fits
from napari_pat.nets.model import Model, load_model

if TYPE_CHECKING:
    from torch import Tensor

    from napari_pat.physics.setup import Setup


class Learned(Method):
    """A network that applies the wave equation at every step. It needs no training for your array."""

    smoothness: float = Field(
        1.0, ge=0.25, le=4, title="Smoothness", description="More gives a cleaner image, less a more detailed one."
    )
    _model: Model | None = PrivateAttr(None)

    @classmethod
    def of(cls, model: Model, settings: dict[str, Any]) -> Learned:
        """The method that runs `model`, with the conditioning that it was trained with."""
        conditioning = model.description.conditioning
        method = cls.checked(conditioning | {k: v for k, v in settings.items() if v is not None}, model.name)
        method._model = model
        for name, trained in conditioning.items():
            if model.acquisition is not None and getattr(method, name) != trained:
                raise PatError(f"The model {model.name} was trained with {name}={trained}. Leave that setting out.")
        if method.smoothness != 1 and not model.any_geometry:
            raise PatError(f"The network {model.description.network!r} has no smoothness. Leave that setting at 1.")
        return method

    @property
    def model(self) -> Model:
        return self._model or load_model()

    def covers_object(self) -> bool:
        return self.model.any_geometry

    def accepts_calibration(self) -> bool:
        return self.model.acquisition is None

    def choose_grid(self, acquisition: Acquisition, grid: Grid | None) -> Grid:
        grid = super().choose_grid(acquisition, grid or self.model.grid)
        check_fits(self.model, acquisition, grid)
        return grid

    def record(self) -> dict[str, Any]:
        return {
            "model": {"name": self.model.name, "network": self.model.description.network, "digest": self.model.digest}
        }

    def steps(self, signals: Tensor, setup: Setup) -> Steps[Solution]:
        from napari_pat.backend.graphs import GraphedFunction, can_capture
        from napari_pat.physics.fit import Fit

        def compute_steps(signals: Tensor) -> Steps[tuple[Tensor, Tensor]]:
            images = yield from self.solve_steps(signals, setup)
            return images, Fit.of(setup).misfit(images, signals)

        # Other networks may synchronise with the host, which a CUDA graph cannot capture.
        is_capturable = self.model.description.network == "unrolled" and not setup.full_wave
        if not (is_capturable and can_capture(signals, output_size=8 * len(signals) * setup.grid.size)):
            return Solution(*(yield from compute_steps(signals)))
        yield Progress(0, "running the network")
        graph = Fit.of(setup).get_cached(
            (self.model.digest, self.smoothness), lambda: GraphedFunction(lambda values: finish(compute_steps(values)))
        )
        return Solution(*graph(signals))

    def solve_steps(self, signals: Tensor, setup: Setup) -> Steps[Tensor]:
        """Return the images alone, without their residual."""
        from napari_pat.methods.restoration import restore_residual

        yield Progress(0, "running the network")
        images = yield from self.model.network(setup.device).steps(signals, setup, self.smoothness)
        if self.model.description.architecture.get("restore_residual"):
            return restore_residual(images, signals, setup)
        return images
