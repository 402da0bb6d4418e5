"""The operators of several scanners as one, on tensors of fixed size."""

from collections.abc import Mapping

import torch
from torch import Tensor

from napari_pat.core.grid import Grid
from napari_pat.physics.arc_geometry import ArcGeometry
from napari_pat.physics.arc_table import create_kernels
from napari_pat.physics.fit import Fit


class BatchedFit(Fit):
    """A `Fit` whose batch holds `image_count` consecutive images for each of `scanners`, from `encode_scanner`."""

    spread: Tensor  # type: ignore[assignment]  # one value an image, shaped to broadcast over it

    def __init__(self, scanners: Mapping[str, Tensor], image_count: int):
        self._filters = scanners["filter"]
        self.sensitivity, self.spread, self._gain, self._detector_count = (
            scanners[name].repeat_interleave(image_count, 0)
            for name in ("sensitivity", "lipschitz", "gain", "detector_count")
        )
        self.grid = Grid(tuple(self.sensitivity.shape[1:]), 1e-4)
        self._kernels = [
            create_kernels(ArcGeometry(self.grid.shape, self._filters.shape[1], parameters, directional=True))
            for parameters in scanners["geometry"]
        ]

    def sum_arcs(self, images: Tensor) -> Tensor:
        """Return the (scanner, image, detector, radius) arc sums of (batch, y, x) images."""
        batches = images.chunk(len(self._kernels))
        return torch.stack([kernels.forward(batch) for kernels, batch in zip(self._kernels, batches, strict=True)])

    def noise(self, residual: Tensor, above: float = 0.0) -> Tensor:
        index = torch.arange(self._gain.shape[1], device=residual.device)
        in_band = index >= (above * (self._gain > 0).sum(1, keepdim=True)).floor()
        expected = self._detector_count * (self._gain.square() * in_band).sum(1)
        return ((residual.square().sum(1) * in_band).sum(1) / expected).sqrt()

    def _forward(self, x: Tensor) -> Tensor:
        return (self.sum_arcs(x).flatten(1, 2) @ self._filters).view(len(x), -1, self._filters.shape[2])

    def _adjoint(self, y: Tensor) -> Tensor:
        arcs = (y.reshape(len(self._filters), -1, y.shape[2]) @ self._filters.mT).unflatten(1, (-1, y.shape[1]))
        return torch.cat([kernels.adjoint(values) for kernels, values in zip(self._kernels, arcs, strict=True)])
