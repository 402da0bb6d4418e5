"""The arc kernels in plain torch, for devices without a compiled version, such as Apple's GPUs."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from napari_pat.core.progress import Progress, Steps
from napari_pat.physics.arc_geometry import MIN_DISTANCE, RADII_PER_PIXEL, ArcGeometry, ArcKernels
from napari_pat.physics.response import directivity

_BLOCK_ELEMENTS = 2**23  # batch × detectors × pixels in each temporary


class TorchKernels(ArcKernels):
    """Computes the indices and weights of a block of detectors, and gathers or scatters with them."""

    def __init__(self, geometry: ArcGeometry):
        super().__init__(geometry)
        self._parameters = parameters = geometry.parameters
        self._axes = [RADII_PER_PIXEL * torch.arange(n, device=parameters.device) for n in geometry.volume_shape]

    def forward_steps(self, images: Tensor) -> Steps[Tensor]:
        arcs = images.new_zeros(len(images), len(self._parameters), self.geometry.radius_count)
        values = images.reshape(len(images), 1, -1)
        for detectors, index, lower, upper in self._iterate_blocks(len(images)):
            arcs[:, detectors].scatter_add_(2, index, values * lower).scatter_add_(2, index + 1, values * upper)
            yield Progress(detectors.stop / len(self._parameters))
        return arcs

    def adjoint_steps(self, arcs: Tensor) -> Steps[Tensor]:
        images = arcs.new_zeros(len(arcs), math.prod(self.geometry.shape))
        for detectors, index, lower, upper in self._iterate_blocks(len(arcs)):
            rows = arcs[:, detectors]
            images += rows.gather(2, index).mul_(lower).addcmul_(rows[..., 1:].gather(2, index), upper).sum(1)
            yield Progress(detectors.stop / len(self._parameters))
        return images.view(-1, *self.geometry.shape)

    def _iterate_blocks(self, batch_size: int) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
        """Yield detectors, their (batch, detector, pixel) lower radius indices, and the two radii's weights."""
        geometry, (z, y, x) = self.geometry, self._axes
        block_size = max(1, _BLOCK_ELEMENTS // (batch_size * math.prod(geometry.shape)))
        for start in range(0, len(self._parameters), block_size):
            detectors = slice(start, min(start + block_size, len(self._parameters)))
            px, py, pz, offset, nx, ny, nz, bias = self._parameters[detectors].T[..., None, None, None]
            dx, dy, dz = x - px, y[:, None] - py, z[:, None, None] - pz
            distance = (dz.square() + dy.square() + dx.square()).sqrt_()
            radius = (distance + offset).flatten(1)
            if geometry.extra_paths is not None:
                mode = "bilinear" if len(geometry.shape) == 2 else "trilinear"
                lattice = geometry.extra_paths[None, detectors]
                radius += interpolate(lattice, geometry.shape, mode=mode, align_corners=True)[0].flatten(1)
            index = radius.clamp_(0, geometry.radius_count - 2).long()
            gain = bias.flatten(1)
            if geometry.directional:
                cosine = (dz * nz + dy * ny + dx * nx) / distance.clamp_(min=MIN_DISTANCE)
                gain = directivity(cosine.add_(bias)).flatten(1)
            upper = radius.frac_().mul_(gain)
            yield detectors, index.expand(batch_size, -1, -1), gain - upper, upper
