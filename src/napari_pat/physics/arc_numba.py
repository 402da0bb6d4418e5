"""The arc kernels for a CPU: data layout and threads around the compiled loops."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_pat.backend.threads import run_parallel
from napari_pat.core.progress import Progress, Steps
from napari_pat.physics.arc_geometry import ArcGeometry, ArcKernels
from napari_pat.physics.arc_numba_loops import WIDTH, apply_arcs
from napari_pat.physics.arc_symmetry import find_symmetries

_MAX_LANES = {4: 8, 8: 2}  # by item size; float64 serves checks, and is not worth compiling for more lane counts
_PAIRS_PER_STEP = 2**26  # for each thread between two yields: about 0.1 s
_PAIRS_PER_TASK = 2**18  # below this, waking a thread costs more than it saves


class NumbaKernels(ArcKernels):
    """Distributes the forward kernel over blocks of detectors, and the adjoint over bands of pixel rows."""

    def __init__(self, geometry: ArcGeometry):
        super().__init__(geometry)
        self._dtype = geometry.parameters.numpy().dtype
        self._symmetries, orbits = find_symmetries(geometry)
        self._orbits = np.pad(orbits, ((0, -len(orbits) % WIDTH), (0, 0)), constant_values=-1)

        def arrange_blocks(values: NDArray[Any]) -> NDArray[Any]:
            """Convert (detector, ...) values to (block, ..., detector)."""
            blocks = values[self._orbits[:, 0]].reshape(-1, WIDTH, *values.shape[1:])
            return np.ascontiguousarray(np.moveaxis(blocks, 1, -1), self._dtype)

        self._parameters = arrange_blocks(geometry.parameters.numpy())
        self._lattice: NDArray[Any] = np.empty((0,) * 5, self._dtype)
        self._lattice_scale: tuple[float, ...] = (0.0,) * 3
        if geometry.extra_paths is not None:
            lattice, scale = geometry.pad_lattice()
            self._lattice, self._lattice_scale = arrange_blocks(lattice.numpy()), scale

    def forward_steps(self, images: Tensor) -> Steps[Tensor]:
        planes = images.detach().numpy().reshape(len(images), *self.geometry.volume_shape)
        arcs = np.zeros((len(images), len(self.geometry.parameters), self.geometry.radius_count), self._dtype)
        for lanes, rows, fractions in self._iterate_lane_groups(len(images)):
            pixels = np.zeros((*planes.shape[1:], rows.shape[-1]), self._dtype)
            for lane, (plane, symmetry) in enumerate(lanes):
                pixels[..., lane] = self._symmetries[symmetry].get_view(planes[plane])
            yield from self._run_steps(pixels, arcs, rows, False, fractions)
        return torch.from_numpy(arcs)

    def adjoint_steps(self, arcs: Tensor) -> Steps[Tensor]:
        values = np.ascontiguousarray(arcs.detach().numpy(), self._dtype)
        planes = np.zeros((len(arcs), *self.geometry.volume_shape), self._dtype)
        for lanes, rows, fractions in self._iterate_lane_groups(len(arcs)):
            pixels = np.zeros((*planes.shape[1:], rows.shape[-1]), self._dtype)
            yield from self._run_steps(pixels, values, rows, True, fractions)
            for lane, (plane, symmetry) in enumerate(lanes):
                self._symmetries[symmetry].get_view(planes[plane])[...] += pixels[..., lane]
        return torch.from_numpy(planes).view(-1, *self.geometry.shape)

    def _iterate_lane_groups(self, batch_size: int) -> Iterator[tuple[Any, NDArray[np.intp], tuple[float, float]]]:
        """Yield each lane's (plane, symmetry), the (block, detector, lane) rows of the arcs, and the progress range."""
        all_lanes = list(product(range(batch_size), range(len(self._symmetries))))
        max_lanes = _MAX_LANES[self._dtype.itemsize]
        for start in range(0, len(all_lanes), max_lanes):
            lanes = all_lanes[start : start + max_lanes]
            planes, symmetries = np.transpose(lanes)
            detectors = self._orbits[:, symmetries]
            # One lane is no faster than two, and each lane count is compiled separately.
            rows = np.full((len(detectors), max(2, 1 << (len(lanes) - 1).bit_length())), -1)
            rows[:, : len(lanes)] = np.where(detectors < 0, -1, planes * len(self.geometry.parameters) + detectors)
            fractions = start / len(all_lanes), (start + len(lanes)) / len(all_lanes)
            yield lanes, rows.reshape(-1, WIDTH, rows.shape[1]), fractions

    def _run_steps(
        self,
        pixels: NDArray[Any],
        arcs: NDArray[Any],
        rows: NDArray[Any],
        adjoint: bool,
        fractions: tuple[float, float],
    ) -> Steps[None]:
        directional = self.geometry.directional or None
        geometry = self._parameters, self._lattice, self._lattice_scale, directional
        kernel = partial(apply_arcs, pixels, arcs.reshape(-1, arcs.shape[-1]), rows, (0,) * rows.shape[-1], *geometry)
        line_count, thread_count = math.prod(pixels.shape[:2]), torch.get_num_threads()
        block_pairs = WIDTH * line_count * pixels.shape[2]
        step_size = thread_count * max(1, _PAIRS_PER_STEP // block_pairs)
        for start in range(0, len(rows), step_size):
            stop = min(start + step_size, len(rows))
            # Two tasks a thread even out their speeds; more would copy the arcs too often in the adjoint.
            task_count = min(
                2 * thread_count if thread_count > 1 else 1, (stop - start) * block_pairs // _PAIRS_PER_TASK
            )
            if adjoint:
                ranges = [((start, stop), lines) for lines in _split_range(0, line_count, task_count)]
            else:
                ranges = [(blocks, (0, line_count)) for blocks in _split_range(start, stop, task_count)]
            run_parallel(partial(kernel, adjoint, blocks, lines) for blocks, lines in ranges)
            yield Progress(fractions[0] + (fractions[1] - fractions[0]) * stop / len(rows))


def _split_range(start: int, stop: int, count: int) -> Iterator[tuple[int, int]]:
    count = max(1, min(count, stop - start))
    return pairwise(start + (stop - start) * index // count for index in range(count + 1))
