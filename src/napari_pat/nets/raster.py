"""The points at which IRR-Net's layers see a scene: the image's own pixels or, around a catheter, polar ones."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from napari_pat.core.grid import Grid
from napari_pat.core.medium import Medium
from napari_pat.core.resampling import resample
from napari_pat.physics.setup import Setup

# A turn, and what is repeated past each of its ends so that convolutions meet no seam.
_ANGLES, _OVERLAP = 128, 16
_SPAN = math.pi * (1 + 2 * _OVERLAP / _ANGLES)
_HEARD = 0.92  # of the record's reach; its last samples come from too few elements
_TARGET_SIDE = 90  # a minute of CPU training then takes about 1000 steps, and the receptive field spans the image


class Raster:
    """Carries maps between a grid and the layers' (batch, channel, row, column).

    `moves` holds each scene's turn, mirroring (±1) and shift in image widths. The array moves with its tissue, so
    the same signals still belong to the moved image and labels. Polar points follow the array, so there a
    shift stretches the radii and the angles by as much. Cartesian points are `downsampling` pixels apart.

    Attributes:
        setup: Where the wave operator works. Around a catheter that is only as far as the record reaches.
        position: Each point's distance from the middle, which tells the layers how sharp the image is there.
    """

    def __init__(self, setup: Setup, polar: bool, moves: Tensor, downsampling: int = 1):
        self._turn, self._mirror = moves[:, 0, None, None], moves[:, 1, None, None]
        self._ring = _ring(setup) if polar else None
        grid = setup.grid
        self._stretch = 1 + moves[:, 2, None, None], (1 + moves[:, 3, None, None]) * self._mirror
        self._shift = moves[:, None, None, 2:] * grid.spacing * min(grid.shape)
        if self._ring is None:
            self.setup, self._center = _downsample_setup(setup, downsampling), moves.new_tensor(grid.center)
            x, y = (self._points(self.setup.grid) - self._center).unbind(-1)
            offsets = _turned(x * self._mirror, y, self._turn) + self._shift
        else:
            center, inner, outer = self._ring
            side = 2 * math.ceil(outer / grid.spacing) + 2
            self.setup = replace(setup, grid=Grid((side, side), grid.spacing, center))
            self._center = moves.new_tensor(center)
            radii = inner + (outer - inner) * _centres(16 * max(2, round((outer - inner) / grid.spacing / 16)), moves)
            angles = _SPAN * (2 * _centres(_ANGLES + 2 * _OVERLAP, moves) - 1) * self._stretch[1] + self._turn
            radii = radii[:, None] * self._stretch[0]
            offsets = _turned(radii, 0 * radii, angles)
        self._places = self._center + offsets
        self.position = offsets.norm(dim=-1)[:, None] / (self.setup.grid.spacing * max(self.setup.grid.shape) / 2)

    def sample(self, maps: Tensor, grid: Grid, mode: str = "bilinear") -> Tensor:
        """From (batch, channel, *grid.shape), with zeros outside the grid."""
        half = self._places.new_tensor(grid.shape[::-1]) * grid.spacing / 2
        places = (self._places - self._places.new_tensor(grid.center)) / half
        return grid_sample(maps, places, mode, align_corners=False)

    def restore(self, maps: Tensor, grid: Grid) -> Tensor:
        """The inverse of `sample`, with zeros where the raster does not reach."""
        offsets = self._points(grid) - self._center
        if self._ring is None:
            offsets = offsets - self._shift
            x, y = _turned(offsets[..., 0], offsets[..., 1], -self._turn).unbind(-1)
            height, width = (side * self.setup.grid.spacing / 2 for side in self.setup.grid.shape)
            places = torch.stack([x * self._mirror / width, y / height], -1)
        else:
            _, inner, outer = self._ring
            x, y = _turned(offsets[..., 0], offsets[..., 1], -self._turn).unbind(-1)
            radii = 2 * (torch.hypot(x, y) / self._stretch[0] - inner) / (outer - inner) - 1
            places = torch.stack([torch.atan2(y, x) / self._stretch[1] / _SPAN, radii], -1)
        inside = (places.abs().amax(-1) <= 1)[:, None]
        return grid_sample(maps.float(), places, padding_mode="border", align_corners=False) * inside

    def heard(self) -> Tensor:
        """Which pixels of the operator's grid the layers will see."""
        radii = (self._points(self.setup.grid) - self._center).norm(dim=-1)
        return radii <= (math.inf if self._ring is None else self._ring[2] + self.setup.grid.spacing)

    def _points(self, grid: Grid) -> Tensor:
        return self._turn.new_tensor(grid.points())


def still(count: int, device: torch.device, mirror: float = 1.0) -> Tensor:
    """Moves that leave `count` scenes where they are."""
    return torch.tensor([0.0, mirror, 0, 0], device=device).expand(count, -1)


def choose_downsampling(setup: Setup) -> int:
    """Return the factor that leaves about `_TARGET_SIDE` points a side, or 1 around a catheter."""
    return 1 if _ring(setup) else max(1, round(math.sqrt(setup.grid.size) / _TARGET_SIDE))


def _downsample_setup(setup: Setup, factor: int) -> Setup:
    if factor == 1:
        return setup
    grid = Grid([math.ceil(side / factor) for side in setup.grid.shape], setup.grid.spacing * factor, setup.grid.center)
    if setup.slowness is None:
        return replace(setup, grid=grid, medium=None)
    sound_speed = resample(setup.acquisition.sound_speed / setup.slowness, setup.grid, grid, order=1)
    return replace(setup, grid=grid, medium=Medium(sound_speed))


def _ring(setup: Setup) -> tuple[tuple[float, ...], float, float] | None:
    """For an array whose elements all face outwards: its middle, its radius, and how far it hears within the grid."""
    acquisition, grid = setup.acquisition, setup.grid
    positions = acquisition.detectors[:, :2]
    center = positions.mean(0).round(9)
    inner = float(np.linalg.norm(positions - center, axis=1).max())
    if (
        acquisition.directions is None
        or ((positions - center) * acquisition.directions[:, :2]).sum(1).min() < inner / 2
    ):
        return None
    reach = inner + _HEARD * acquisition.sound_speed * acquisition.times()[-1]
    outer = float(min(reach, np.linalg.norm(np.abs(grid.bounds() - center).max(0))))
    return (tuple(center.tolist()), inner, outer) if outer > inner else None


def _centres(count: int, like: Tensor) -> Tensor:
    return (torch.arange(count, device=like.device) + 0.5) / count


def _turned(x: Tensor, y: Tensor, angle: Tensor) -> Tensor:
    return torch.stack([x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()], -1)
