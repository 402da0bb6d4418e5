"""The interface between the arc operator and its kernels, of which there is one implementation a device type."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from napari_pat.core.progress import Steps, finish

RADII_PER_PIXEL = 4
MIN_DISTANCE = 1e-3  # radius steps; avoids 0 / 0 in the directivity of a detector that lies on a pixel


@dataclass(frozen=True)
class ArcGeometry:
    """Detectors and pixels, with lengths in radius steps from the grid's first pixel.

    For each detector, a pixel at p has the fractional radius index |p - position| + offset + extra path, clamped to
    [0, `radius_count` - 2]. Its value times the gain is split linearly between the two nearest radii.

    Attributes:
        shape: The grid's, (y, x) or (z, y, x).
        parameters: (detector, 8) rows of position (x, y, z), offset, normal (x, y, z) and bias, on the device.
            A detector whose normal and bias are zero is skipped, and its arc sums are zero.
        directional: Whether the gain is max(0, normal · unit vector to the pixel + bias) instead of one.
        extra_paths: (detector, *lattice) on a lattice from the first pixel to the last, interpolated linearly; or None.
    """

    shape: tuple[int, ...]
    radius_count: int
    parameters: Tensor
    directional: bool = False
    extra_paths: Tensor | None = None

    @property
    def volume_shape(self) -> tuple[int, ...]:
        """(z, y, x), also for a plane."""
        return (1, *self.shape)[-3:]

    def pad_lattice(self) -> tuple[Tensor, tuple[float, ...]]:
        """Return `extra_paths` as (detector, z, y, x) and its nodes per pixel along (z, y, x).

        One more node along each axis lets a kernel read the next node at the last pixel.
        """
        assert self.extra_paths is not None
        lattice = (1, *self.extra_paths.shape[1:])[-3:]
        padded = self.extra_paths.new_zeros(len(self.parameters), *(count + 1 for count in lattice))
        padded[:, :-1, :-1, :-1] = self.extra_paths.view(-1, *lattice)
        return padded, tuple((nodes - 1) / max(n - 1, 1) for nodes, n in zip(lattice, self.volume_shape, strict=True))


class ArcKernels(ABC):
    """S and its transpose for one `ArcGeometry`. Both are generators, so that large grids can be cancelled."""

    def __init__(self, geometry: ArcGeometry):
        self.geometry = geometry

    def forward(self, images: Tensor) -> Tensor:
        """Run `forward_steps` to its end."""
        return finish(self.forward_steps(images))

    def adjoint(self, arcs: Tensor) -> Tensor:
        """Run `adjoint_steps` to its end."""
        return finish(self.adjoint_steps(arcs))

    @abstractmethod
    def forward_steps(self, images: Tensor) -> Steps[Tensor]:
        """Map (batch, *shape) images to (batch, detector, radius) arc sums."""

    @abstractmethod
    def adjoint_steps(self, arcs: Tensor) -> Steps[Tensor]:
        """Map (batch, detector, radius) values to (batch, *shape) images."""
