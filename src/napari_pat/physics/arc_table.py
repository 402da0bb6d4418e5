"""S: sums of an image over arcs around each detector. It is matrix-free, and depends on the geometry alone."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import cache, cached_property
from threading import Lock
from typing import Any, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_pat.backend.fast_cuda import use_fast_cuda
from napari_pat.backend.graphs import retain_for_graph
from napari_pat.backend.triton_guard import avoid_triton_clash
from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError, warn
from napari_pat.core.geometry import distance_range, in_space
from napari_pat.core.grid import Grid
from napari_pat.core.progress import Steps
from napari_pat.physics.arc_geometry import RADII_PER_PIXEL, ArcGeometry, ArcKernels
from napari_pat.physics.rays import extra_path

MAX_RADII = 2**15
CACHE_SIZE = 32

T = TypeVar("T")
_cache: OrderedDict[Hashable, Any] = OrderedDict()
_cache_lock = Lock()


class ArcTable:
    """Linear interpolation of each pixel onto `radii`, for each detector, weighted by its directivity.

    A radius is the sound speed times the arrival time. That is the distance, plus the detector's delay and, with
    `extra` (see `rays.extra_path`), the extra travel time through a map of sound speed.
    `key` identifies the geometry in the cache.
    """

    def __init__(
        self,
        acquisition: Acquisition,
        grid: Grid,
        extra: Tensor | None,
        device: torch.device,
        dtype: torch.dtype,
        key: Hashable = None,
    ):
        self.grid, self.device, self.dtype, self.extra, self._key = grid, device, dtype, extra, key or object()
        self.detectors = len(acquisition.detectors)
        self.step = grid.spacing / RADII_PER_PIXEL
        delay_paths = _get_delay_paths(acquisition)
        nearest, farthest = distance_range(acquisition.detectors, grid) + delay_paths
        shortest, longest = (0, 0) if extra is None else map(float, extra.aminmax())
        first = int((nearest.min() + shortest) // self.step) - 1
        count = int((farthest.max() + longest) // self.step) + 3 - first
        if count > MAX_RADII:
            raise PatError(
                f"The detectors' distances to the grid span {count // RADII_PER_PIXEL:,} pixels, past the limit of "
                f"{MAX_RADII // RADII_PER_PIXEL:,}. Use larger pixels, or check the units of the positions."
            )
        self.radii: NDArray[np.float64] = np.arange(first, first + count, dtype=np.float64) * self.step
        positions = (in_space(acquisition.detectors) - in_space(grid.bounds())[0]) / self.step
        directional = acquisition.directions is not None
        normals = 0 * positions if acquisition.directions is None else in_space(acquisition.directions)
        biases = np.full(self.detectors, 0.0 if directional else 1.0)
        parameters = np.column_stack([positions, delay_paths / self.step - first, normals, biases])
        extra = None if extra is None else (extra / self.step).to(dtype)
        self.geometry = ArcGeometry(
            grid.shape, count, torch.tensor(parameters, dtype=dtype, device=device), directional, extra
        )
        self._delay_paths = delay_paths[:, None] if delay_paths.any() else np.zeros((1, 1))

    def sum(self, x: Tensor) -> Tensor:
        """S x: (batch, *grid.shape) to (batch, detector, radius)."""
        return self._kernels.forward(x)

    def spread(self, arcs: Tensor) -> Tensor:
        """Sᵀ arcs: (batch, detector, radius) to (batch, *grid.shape)."""
        return self._kernels.adjoint(arcs)

    def adjoint_steps(self, arcs: Tensor) -> Steps[Tensor]:
        """`spread`, with progress."""
        return self._kernels.adjoint_steps(arcs)

    def get_distances(self) -> NDArray[np.float64]:
        """Return the distance that sets the amplitude at each radius: (detector, radius), or (1, radius) if no delays.

        It is at least two pixels, as a pixel is no point source at close range.
        """
        return np.maximum(self.radii - self._delay_paths, 2 * self.grid.spacing)

    def derived(self, key: object, build: Callable[[], T]) -> T:
        """Return `build()`, cached under `key` and this geometry."""
        return _get_cached((self._key, key), build)

    @cached_property
    def _kernels(self) -> ArcKernels:
        return create_kernels(self.geometry)


def create_kernels(geometry: ArcGeometry) -> ArcKernels:
    """Return the fastest kernels for the device of `geometry.parameters`."""
    if geometry.parameters.is_cpu:
        from napari_pat.physics.arc_numba import NumbaKernels

        return NumbaKernels(geometry)
    if use_fast_cuda(geometry.parameters.device) and geometry.parameters.dtype == torch.float32 and _check_triton():
        from napari_pat.physics.arc_triton import TritonKernels

        return TritonKernels(geometry)
    from napari_pat.physics.arc_torch import TorchKernels

    return TorchKernels(geometry)


def arc_table(
    acquisition: Acquisition,
    grid: Grid,
    device: torch.device,
    dtype: torch.dtype = torch.float32,
    slowness: NDArray[np.float64] | None = None,
) -> ArcTable:
    """Return the cached `ArcTable` for this geometry."""
    arrays = (acquisition.detectors, acquisition.directions, _get_delay_paths(acquisition), slowness)
    key = (*(array is not None and (array.shape, array.tobytes()) for array in arrays), grid, device, dtype)

    def build_table() -> ArcTable:
        extra = None if slowness is None else extra_path(acquisition.detectors, grid, slowness, device)
        return ArcTable(acquisition, grid, extra, device, dtype, key)

    return _get_cached(key, build_table)


@cache
def _check_triton() -> bool:
    """Return whether Triton runs. Torch for Windows lacks it, and it needs a C compiler and a recent GPU."""
    avoid_triton_clash()
    try:
        from napari_pat.physics.arc_triton import TritonKernels

        parameters = torch.ones(1, 8, device="cuda")
        TritonKernels(ArcGeometry((1, 1), 4, parameters)).adjoint(parameters.new_ones(1, 1, 4))
    except ImportError:
        return False
    except Exception as error:
        cause = str(error).partition("\n")[0]
        warn(f"Triton cannot compile for this GPU ({cause}), so the slower torch kernels are used.")
        return False
    return True


def _get_delay_paths(acquisition: Acquisition) -> NDArray[np.float64]:
    delays = np.zeros(len(acquisition.detectors)) if acquisition.delays is None else acquisition.delays
    return acquisition.sound_speed * delays


def _get_cached(key: Hashable, build: Callable[[], T]) -> T:
    """Look `key` up in a least-recently-used cache. `build` runs outside the lock, as it can be slow and recursive."""
    with _cache_lock:
        value = _cache.get(key)
    if value is None:
        value = build()
    with _cache_lock:
        _cache[key] = value
        _cache.move_to_end(key)
        if len(_cache) > CACHE_SIZE:
            _cache.popitem(last=False)
    retain_for_graph(value)
    return cast(T, value)
