"""MATLAB files up to v7, after MathWorks' "MAT-File Format".

`scipy.io.loadmat` loads a variable whole, and one wrong byte in a type code can crash the interpreter.
"""

import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_pat.io.damage import parsing_container
from napari_pat.io.inflate import Inflated
from napari_pat.io.source import Source
from napari_pat.io.stored import Stored

_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_MATRIX, _COMPRESSED = 14, 15
_STRUCT, _OBJECT, _NUMERIC = 2, 3, range(6, 16)
_COMPLEX = 0x800
_MAX_DEPTH, _MAX_HEADER = 3, 2**16


@dataclass(frozen=True)
class _Element:
    type: int
    start: int
    size: int
    end: int


@dataclass(frozen=True)
class _Bytes:
    """The file itself, or one of its compressed elements."""

    order: str
    read: Callable[[int, int], bytes]
    array: Callable[..., Stored]

    def elements(self, at: int, stop: int) -> Iterator[_Element]:
        while at < stop:
            code, size = struct.unpack(self.order + "II", self.read(at, 8))
            if code >> 16:  # up to four bytes share the tag's eight
                element = _Element(code & 0xFFFF, at + 4, code >> 16, at + 8)
            else:
                element = _Element(code, at + 8, size, at + 8 + size + (0 if code == _COMPRESSED else -size % 8))
            if not element.type or element.start + element.size > stop:
                raise ValueError("a variable runs past its end")
            yield element
            at = element.end

    def content(self, element: _Element) -> bytes:
        if element.size > _MAX_HEADER:
            raise ValueError("a variable's header is too long")
        return self.read(element.start, element.size)

    def integers(self, element: _Element) -> list[int]:
        return [int(x) for x in np.frombuffer(self.content(element), self.order + "i4")]


def mat5_variables(path: Path) -> Iterator[tuple[str, Stored]]:
    """The real numeric arrays, in MATLAB's axis order. A struct's are named `struct.field`."""
    source = Source(path)
    with path.open("rb") as file, parsing_container():

        def read(start: int, count: int) -> bytes:
            file.seek(start)
            return file.read(count)

        order = {b"IM": "<", b"MI": ">"}.get(read(126, 2))
        if order is None:
            raise ValueError("its header is incomplete")
        plain = _Bytes(order, read, lambda *layout: Stored.binary(source, *layout))
        for element in plain.elements(128, path.stat().st_size):
            if element.type == _COMPRESSED:
                stream = Inflated(source, element.start, element.size)
                inner = _Bytes(order, stream.read, stream.array)
                yield from _arrays(inner, next(inner.elements(0, 2**33)))
            else:
                yield from _arrays(plain, element)


def _arrays(data: _Bytes, matrix: _Element, name: str = "") -> Iterator[tuple[str, Stored]]:
    if matrix.type != _MATRIX:
        raise ValueError("a variable is no matrix")
    if not matrix.size:
        return
    parts = data.elements(matrix.start, matrix.start + matrix.size)
    flags = data.integers(next(parts))[0]
    if (kind := flags & 0xFF) not in (_STRUCT, _OBJECT, *_NUMERIC) or flags & _COMPLEX:
        return
    shape = tuple(data.integers(next(parts)))
    # The nameless variable at a file's end holds MATLAB's own state.
    if not (name := data.content(next(parts)).decode("ascii", "replace") or name) or 0 in shape:
        return
    if kind in _NUMERIC:
        values = next(parts)
        dtype = np.dtype(data.order + _TYPES[values.type])
        if math.prod(shape) * dtype.itemsize != values.size:
            raise ValueError(f"{name} does not hold the {shape} values that it claims")
        yield name, data.array(dtype, shape, values.start, "F")
    elif math.prod(shape) == 1 and name.count(".") < _MAX_DEPTH:
        if kind == _OBJECT:
            next(parts)  # the name of its class
        width, fields = data.integers(next(parts))[0], data.content(next(parts))
        for start, member in zip(range(0, len(fields), max(width, 1)), parts, strict=False):
            field = fields[start : start + width].split(b"\0")[0].decode("ascii", "replace")
            yield from _arrays(data, member, f"{name}.{field}")
