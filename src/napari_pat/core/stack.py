"""Arrays whose first axes are (frame, wavelength), in memory or read on demand."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from napari_pat.core.errors import PatError
from napari_pat.core.memory import require_memory
from napari_pat.core.progress import Progress, Report

Indices = NDArray[np.intp]


class LazyStack(NDArrayOperatorsMixin):
    """A float32 array that reads only the frames and wavelengths that are indexed, and keeps none.

    `read(frames, wavelengths)` returns a new block for those two lists of indices. Unlike in NumPy,
    lists on the first two axes select independently of each other. Arithmetic loads the whole array.
    """

    # Viewers compare and cache arrays by identity, which must not load them.
    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__

    dtype = np.dtype(np.float32)

    def __init__(self, read: Callable[[Indices, Indices], NDArray[Any]], shape: tuple[int, ...]):
        self._read = read
        self.shape = tuple(int(n) for n in shape)
        self.ndim = len(shape)
        self.size = math.prod(self.shape)

    @classmethod
    def from_planes(cls, read_plane: Callable[[int, int], NDArray[Any]], shape: tuple[int, ...]) -> "LazyStack":
        """A stack from a function of one (frame, wavelength)."""

        def read(frames: Indices, wavelengths: Indices) -> NDArray[np.float32]:
            block = np.empty((len(frames), len(wavelengths), *shape[2:]), np.float32)
            for i, j in np.ndindex(block.shape[:2]):
                block[i, j] = read_plane(int(frames[i]), int(wavelengths[j]))
            return block

        return cls(read, shape)

    def __deepcopy__(self, memo: dict[int, Any]) -> "LazyStack":
        # It is immutable, and a duplicated layer is recognised by the identity of its data.
        return self

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> NDArray[np.float32]:
        keys = list(key) if isinstance(key, tuple) else [key]
        gap = next((i for i, item in enumerate(keys) if item is Ellipsis), len(keys))
        keys[gap : gap + 1] = [slice(None)] * (self.ndim - sum(item is not Ellipsis for item in keys))
        frames, wavelengths = (np.arange(n)[item] for n, item in zip(self.shape[:2], keys[:2], strict=True))
        size = 4 * frames.size * wavelengths.size * math.prod(self.shape[2:])
        require_memory(size, "Loading these frames at once", "Take fewer frames at a time.")
        block = np.asarray(self._read(np.atleast_1d(frames), np.atleast_1d(wavelengths)), np.float32)
        block = block.reshape(*frames.shape, *wavelengths.shape, *self.shape[2:])
        return block[(slice(None),) * (frames.ndim + wavelengths.ndim) + tuple(keys[2:])]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(target, LazyStack) for target in options.get("out", ())):
            return NotImplemented
        return getattr(ufunc, method)(*(x[:] if isinstance(x, LazyStack) else x for x in inputs), **options)

    def __repr__(self) -> str:
        return f"LazyStack(shape={self.shape})"


Stack = NDArray[np.float32] | LazyStack


def as_stack(values: Any, plane: tuple[int, ...], name: str, expected: str) -> Stack:
    """Give `values`, which end in the axes `plane`, the leading axes (frame, wavelength)."""
    if not isinstance(values, LazyStack):
        values = np.asarray(values)
        if values.dtype.kind not in "biuf":
            raise PatError(f"The {name} must be real numbers, not {values.dtype}.")
    lead = values.shape[: -len(plane)]
    if values.shape[-len(plane) :] != plane or len(lead) > 2 or 0 in lead:
        raise PatError(
            f"The {name} have the shape {values.shape}, but must end in {expected}, {plane}, "
            "after nothing, (frame) or (frame, wavelength)."
        )
    if isinstance(values, LazyStack):
        return values
    return values.astype(np.float32, copy=False).reshape(*(*lead, 1, 1)[:2], *plane)


def take(stack: Stack, frames: Indices, wavelengths: Indices) -> NDArray[np.float32]:
    """Load these frames at these wavelengths, into an array that the caller may change."""
    return stack[frames, wavelengths] if isinstance(stack, LazyStack) else stack[np.ix_(frames, wavelengths)]


def blocks(stack: Stack, planes: int = 32) -> Iterator[NDArray[np.float32]]:
    """Load whole frames in order, about `planes` planes at a time, as (frame, wavelength, ...)."""
    step = max(1, min(planes, 2**25 // math.prod(stack.shape[2:])) // stack.shape[1])
    for start in range(0, len(stack), step):
        yield stack[start : start + step]


def reported(stack: Stack, report: Report | None) -> Stack:
    """The same stack, which reports how much of it has been read. That is the progress of writing it."""
    done = 0

    def read(frames: Indices, wavelengths: Indices) -> NDArray[np.float32]:
        nonlocal done
        if report:
            report(Progress(min(1.0, done / (stack.shape[0] * stack.shape[1]))))
        done += len(frames) * len(wavelengths)
        return take(stack, frames, wavelengths)

    return LazyStack(read, stack.shape)


def frame_table(table: pd.DataFrame | None, frames: int) -> pd.DataFrame:
    """One row a frame, with at least `time` (s after the scan began), `z` (m), `run` and `repetition`."""
    defaults = {"time": np.nan, "z": np.nan, "run": 1, "repetition": np.arange(1, frames + 1)}
    if table is None:
        return pd.DataFrame(defaults)
    given = pd.DataFrame(table, copy=True)
    if len(given) != frames:
        raise PatError(f"The frame table has {len(given)} rows, but there are {frames} frames.")
    given.index = pd.RangeIndex(frames)
    for name, unknown in defaults.items():
        if name not in given:
            given[name] = unknown
    return given
