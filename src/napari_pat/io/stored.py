"""Arrays that stay in their file until a part is asked for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_pat.core.errors import PatError
from napari_pat.core.memory import require_memory
from napari_pat.core.stack import Indices, LazyStack
from napari_pat.io.source import Source

MAX_PLANES = 2**21
MAX_LOADED = 2**27

Key = tuple[slice, ...]


@dataclass(frozen=True)
class Stored:
    """An array of real numbers. `read` takes one slice for each axis."""

    shape: tuple[int, ...]
    read: Callable[[Key], NDArray[Any]]

    @classmethod
    def of(cls, array: Any) -> "Stored":
        """Wrap anything that can be sliced."""
        return cls(tuple(array.shape), lambda key: np.asarray(array[key]))

    @classmethod
    def binary(
        cls, source: Source, dtype: DTypeLike, shape: Sequence[int], offset: int = 0, order: Literal["C", "F"] = "C"
    ) -> "Stored":
        """Uncompressed values that start `offset` bytes into a file."""
        shape = tuple(int(n) for n in shape)
        needed, size = offset + math.prod(shape) * np.dtype(dtype).itemsize, source.path.stat().st_size
        if min(shape, default=1) < 1:
            raise PatError(f"{source.path.name} has an array of shape {shape}, which is empty.")
        if needed > size:
            raise PatError(
                f"{source.path.name} is damaged or cut short: an array of shape {shape} needs {needed:,} bytes, "
                f"but it has {size:,}. Copy it again from its source."
            )

        def read(key: Key) -> NDArray[Any]:
            with source.use() as file:
                return np.array(np.memmap(file, dtype, "r", offset, shape, order)[key])

        return cls(shape, read)

    def load(self) -> NDArray[Any]:
        """All of a small array."""
        if math.prod(self.shape) > MAX_LOADED:
            raise PatError(f"An array of shape {self.shape} is past the limit of {MAX_LOADED:,} values for its role.")
        return self.read((slice(None),) * len(self.shape))

    def reversed(self) -> "Stored":
        """With the axes in the opposite order, which turns HDF5's into MATLAB's."""
        return Stored(self.shape[::-1], lambda key: self.read(key[::-1]).T)

    def arranged(self, axes: Sequence[int | None]) -> "Stored":
        """With these axes in this order. None adds one of length 1; of an axis left out, index 0 is taken."""
        kept = [axis for axis in axes if axis is not None]
        rest = [axis for axis in range(len(self.shape)) if axis not in kept]

        def read(key: Key) -> NDArray[Any]:
            chosen = dict(zip(axes, key, strict=True))
            block = self.read(tuple(chosen.get(axis, slice(1)) for axis in range(len(self.shape))))
            sides = [1 if axis is None else block.shape[axis] for axis in axes]
            return block.transpose(kept + rest).reshape(sides)

        return Stored(tuple(1 if axis is None else self.shape[axis] for axis in axes), read)

    def cut(self, axis: int, start: int, count: int | None = 1) -> "Stored":
        """With one axis cut down to `count` indices from `start`, or to all from there."""
        kept = range(self.shape[axis])[start:][:count]

        def read(key: Key) -> NDArray[Any]:
            part = kept[key[axis]]
            return self.read((*key[:axis], slice(part.start, part.stop), *key[axis + 1 :]))

        return Stored((*self.shape[:axis], len(kept), *self.shape[axis + 1 :]), read)

    def reshape_trailing_axes(self, shape: tuple[int, ...]) -> "Stored":
        """Return the array with its last `len(shape)` axes reshaped in C order. Those axes are read whole."""
        split = len(self.shape) - len(shape)

        def read(key: Key) -> NDArray[Any]:
            block = self.read(key[:split] + (slice(None),) * len(shape))
            return block.reshape(block.shape[:split] + shape)[(slice(None),) * split + key[split:]]

        return Stored(self.shape[:split] + shape, read)

    def flipped(self, axis: int) -> "Stored":
        """With one axis running backwards. That axis is read whole."""
        axis %= len(self.shape)

        def read(key: Key) -> NDArray[Any]:
            block = self.read((*key[:axis], slice(None), *key[axis + 1 :]))
            return np.flip(block, axis)[(slice(None),) * axis + (key[axis],)]

        return Stored(self.shape, read)

    def stack(self, divisor: Any = None) -> LazyStack:
        """As a stack whose first axes are (frame, wavelength). `divisor` broadcasts to those two."""
        check_planes(self.shape)
        divisors = None if divisor is None else np.broadcast_to(np.asarray(divisor, np.float32), self.shape[:2])
        plane = (slice(None),) * (len(self.shape) - 2)

        def read(frames: Indices, wavelengths: Indices) -> NDArray[np.float32]:
            block = np.empty((len(frames), len(wavelengths), *self.shape[2:]), np.float32)
            for to_rows, rows in _runs(frames):
                for to_columns, columns in _runs(wavelengths):
                    block[to_rows, to_columns] = self.read((rows, columns, *plane))
            if divisors is not None:
                block /= divisors[np.ix_(frames, wavelengths)].reshape(block.shape[:2] + (1,) * len(plane))
            return block

        return LazyStack(read, self.shape)

    def gathered(self, index: NDArray[np.intp], divisor: Any = 1.0) -> LazyStack:
        """A stack whose plane (frame, wavelength) is `self[index[frame, wavelength]]`; NaN where that is negative."""
        check_planes((*index.shape, *self.shape[1:]))
        divisors = np.broadcast_to(np.asarray(divisor, np.float32), index.shape)
        plane = (slice(None),) * (len(self.shape) - 1)

        def read(frames: Indices, wavelengths: Indices) -> NDArray[np.float32]:
            block = np.empty((len(frames), len(wavelengths), *self.shape[1:]), np.float32)
            for place, out in zip(product(frames, wavelengths), block.reshape(-1, *self.shape[1:]), strict=True):
                at = int(index[place])
                out[:] = np.nan if at < 0 else self.read((slice(at, at + 1), *plane))[0]
                out /= divisors[place]
            return block

        return LazyStack(read, (*index.shape, *self.shape[1:]))


def joined(parts: Sequence[Stored]) -> Stored:
    """Arrays of one shape along a new first axis."""
    if len({part.shape for part in parts}) != 1:
        raise PatError("The file's wavelengths hold arrays of different shapes, or none. Export it again.")
    return Stored((len(parts), *parts[0].shape), lambda key: np.stack([part.read(key[1:]) for part in parts[key[0]]]))


def load_integers(array: Stored) -> NDArray[Any]:
    """All of a stack of labels, which is painted on and so cannot be lazy."""
    check_planes(array.shape)
    require_memory(4 * math.prod(array.shape), "Loading these labels", "Close other scans first.")
    return array.read((slice(None),) * len(array.shape))


def check_planes(shape: Sequence[int]) -> None:
    """Refuse a stack that no scanner makes, before anything of its size is allocated."""
    if min(shape) < 1:
        raise PatError(f"The data have the shape {tuple(shape)}, so they are empty. Export them again.")
    if math.prod(shape[:2]) > MAX_PLANES or math.prod(shape[2:]) > 2**30:
        raise PatError(
            f"The file claims data of shape {tuple(shape)}, past the limit of {MAX_PLANES:,} planes of "
            f"{2**30:,} values."
        )


def _runs(indices: Indices) -> list[tuple[slice, slice]]:
    """(Place in the list, place in the file) for each run of neighbours, which is then one read."""
    edges = [0, *(np.flatnonzero(np.diff(indices) != 1) + 1), len(indices)]
    return [(slice(a, b), slice(int(indices[a]), int(indices[b - 1]) + 1)) for a, b in pairwise(edges) if b > a]
