"""The arc kernels for CUDA, in Triton. They launch without host synchronisation, so a CUDA graph can capture them.

The forward kernel adds atomically, in an order that varies, so its results repeat to rounding error and not bitwise.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from napari_pat.core.progress import Progress, Steps
from napari_pat.physics.arc_geometry import MIN_DISTANCE, RADII_PER_PIXEL, ArcGeometry, ArcKernels


class LaunchConfig(NamedTuple):
    """`tile` is the (z, y, x) pixels of one program. The detectors are divided until there are `min_programs`."""

    tile: tuple[int, int, int]
    warp_count: int
    min_programs: int


# By (grid dimensions, adjoint).
CONFIGS = {
    (2, False): LaunchConfig((1, 16, 8), 4, 4096),
    (2, True): LaunchConfig((1, 32, 8), 2, 2048),
    (3, False): LaunchConfig((8, 4, 8), 4, 4096),
    (3, True): LaunchConfig((8, 8, 8), 4, 2048),
}
_MAX_PLANES = 2**16 - 1  # CUDA's limit on a launch's second axis
_MIN_DETECTORS_PER_PROGRAM = 8


class TritonKernels(ArcKernels):
    """Each program handles one tile of one plane, for every n-th detector."""

    def __init__(self, geometry: ArcGeometry):
        super().__init__(geometry)
        self._lattice, self._lattice_arguments = None, (1, 1, 1, 0.0, 0.0, 0.0)
        if geometry.extra_paths is not None:
            self._lattice, scale = geometry.pad_lattice()
            self._lattice_arguments = (*self._lattice.shape[1:], *scale)  # type: ignore[assignment]

    def forward_steps(self, images: Tensor) -> Steps[Tensor]:
        yield Progress(0)
        # With the next radius's share in a second slot, one vector instruction adds both.
        slots = images.new_zeros(len(images), len(self.geometry.parameters), self.geometry.radius_count, 2)
        self._launch(images.contiguous(), slots, False)
        arcs = slots[..., 0]
        arcs[..., 1:] += slots[..., :-1, 1]
        return arcs

    def adjoint_steps(self, arcs: Tensor) -> Steps[Tensor]:
        yield Progress(0)
        partial_sums = arcs.new_empty(len(arcs), self._count_programs(True)[1], *self.geometry.shape)
        self._launch(partial_sums, arcs.contiguous(), True)
        return partial_sums.sum(1) if partial_sums.shape[1] > 1 else partial_sums[:, 0]

    def _count_programs(self, adjoint: bool) -> tuple[int, int]:
        """Return the numbers of tiles and of detector groups. Neither depends on the batch size."""
        geometry, config = self.geometry, CONFIGS[len(self.geometry.shape), adjoint]
        tile_count = math.prod(-(-n // side) for n, side in zip(geometry.volume_shape, config.tile, strict=True))
        max_groups = len(geometry.parameters) // _MIN_DETECTORS_PER_PROGRAM
        return tile_count, max(1, min(config.min_programs // tile_count, max_groups))

    def _launch(self, images: Tensor, arcs: Tensor, adjoint: bool) -> None:
        geometry, config = self.geometry, CONFIGS[len(self.geometry.shape), adjoint]
        tile_count, group_count = self._count_programs(adjoint)
        sizes = len(geometry.parameters), geometry.radius_count, *geometry.volume_shape
        arguments = geometry.parameters.contiguous(), self._lattice, *sizes, *self._lattice_arguments
        constants = *config.tile, adjoint, geometry.directional, RADII_PER_PIXEL, MIN_DISTANCE
        with torch.cuda.device_of(images):
            for start in range(0, len(images), _MAX_PLANES):
                launch = _apply_arcs[tile_count, min(len(images) - start, _MAX_PLANES), group_count]
                launch(images[start:], arcs[start:], *arguments, *constants, num_warps=config.warp_count)


# Sizes are not specialised, so that a new grid or array compiles nothing.
@triton.jit(do_not_specialize=list(range(4, 12)))
def _apply_arcs(  # type: ignore[no-untyped-def]
    images, arcs, parameters, lattice, detector_count, radius_count, depth, height, width,
    lattice_depth, lattice_height, lattice_width, z_scale, y_scale, x_scale,
    TILE_Z: tl.constexpr, TILE_Y: tl.constexpr, TILE_X: tl.constexpr, ADJOINT: tl.constexpr,
    DIRECTIONAL: tl.constexpr, STEPS_PER_PIXEL: tl.constexpr, MIN_DISTANCE: tl.constexpr,
):  # fmt: skip
    tile, plane, group, group_count = (
        tl.program_id(0),
        tl.program_id(1).to(tl.int64),
        tl.program_id(2),
        tl.num_programs(2),
    )
    x_tiles, y_tiles = tl.cdiv(width, TILE_X), tl.cdiv(height, TILE_Y)
    element = tl.arange(0, TILE_Z * TILE_Y * TILE_X)
    x = tile % x_tiles * TILE_X + element % TILE_X
    y = tile // x_tiles % y_tiles * TILE_Y + element // TILE_X % TILE_Y
    z = tile // (x_tiles * y_tiles) * TILE_Z + element // (TILE_X * TILE_Y)
    in_grid, pixel = (x < width) & (y < height) & (z < depth), (z * height + y) * width + x
    if ADJOINT:
        values = tl.zeros(element.shape, tl.float32)
    else:
        values = tl.load(images + plane * (depth * height * width) + pixel, in_grid, 0.0)
    if lattice is not None:
        x_node, y_node, z_node = (x * x_scale).to(tl.int32), (y * y_scale).to(tl.int32), (z * z_scale).to(tl.int32)
        x_weight, y_weight, z_weight = x * x_scale - x_node, y * y_scale - y_node, z * z_scale - z_node
        node, layer_size = (z_node * lattice_height + y_node) * lattice_width + x_node, lattice_height * lattice_width
    x_steps, y_steps = x.to(tl.float32) * STEPS_PER_PIXEL, y.to(tl.float32) * STEPS_PER_PIXEL
    z_steps, last_radius = z.to(tl.float32) * STEPS_PER_PIXEL, (radius_count - 2).to(tl.float32)

    for detector in tl.range(group, detector_count, group_count, loop_unroll_factor=4):
        row = parameters + detector * 8
        dx, dy, dz = x_steps - tl.load(row), y_steps - tl.load(row + 1), z_steps - tl.load(row + 2)
        distance = tl.sqrt(dx * dx + dy * dy + dz * dz)
        radius, gain = distance + tl.load(row + 3), tl.load(row + 7)
        if DIRECTIONAL:
            projection = dx * tl.load(row + 4) + dy * tl.load(row + 5) + dz * tl.load(row + 6)
            gain = tl.maximum(projection / tl.maximum(distance, MIN_DISTANCE) + gain, 0.0)
        if lattice is not None:
            nodes = lattice + tl.cast(detector, tl.int64) * lattice_depth * layer_size + node
            path = _interpolate_layer(nodes, lattice_width, x_weight, y_weight, in_grid)
            if TILE_Z > 1:
                path += z_weight * (
                    _interpolate_layer(nodes + layer_size, lattice_width, x_weight, y_weight, in_grid) - path
                )
            radius += path
        radius = tl.minimum(tl.maximum(radius, 0.0), last_radius)
        index = radius.to(tl.int32)
        fraction, first = radius - index, (plane * detector_count + detector) * radius_count
        if ADJOINT:
            lower = tl.load(arcs + first + index)
            values += gain * (lower + fraction * (tl.load(arcs + first + index + 1) - lower))
        else:
            # Non-negative solvers leave many pixels at zero, and atomic additions are the bottleneck.
            weighted = gain * values
            contributions = tl.join(weighted - fraction * weighted, fraction * weighted)
            slots = arcs + 2 * first + (2 * index[:, None] + tl.arange(0, 2)[None, :])
            tl.atomic_add(slots, contributions, (weighted != 0)[:, None], sem="relaxed")
    if ADJOINT:
        tl.store(images + (plane * group_count + group) * (depth * height * width) + pixel, values, in_grid)


@triton.jit
def _interpolate_layer(nodes, width, x_weight, y_weight, mask):  # type: ignore[no-untyped-def]
    near = tl.load(nodes, mask, 0.0) * (1 - x_weight) + tl.load(nodes + 1, mask, 0.0) * x_weight
    far = tl.load(nodes + width, mask, 0.0) * (1 - x_weight) + tl.load(nodes + width + 1, mask, 0.0) * x_weight
    return near + y_weight * (far - near)
