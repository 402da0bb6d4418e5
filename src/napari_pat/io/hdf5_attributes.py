"""Attributes of HDF5 objects, read so that damaged text can neither hang nor crash the library."""

import io
import os
import re
import struct
from typing import Any

import h5py
import numpy as np

_SAFE_CLASSES = (h5py.h5t.INTEGER, h5py.h5t.FLOAT, h5py.h5t.ENUM, h5py.h5t.STRING)
_HEAP, _HEAP_HEADER = b"GCOL\1", 16
_MAX_TEXT_BYTES = 2**16
_TEXT_TYPE = re.compile(b"\x19[\x01\x11\x21][\0\1]\0\x10\0\0\0")


class _VettedHeaps(io.FileIO):
    """Text lies in global heaps, and HDF5 walks for ever through one whose objects' sizes do not add up."""

    def readinto(self, buffer: Any) -> int:
        start, count = self.tell(), super().readinto(buffer) or 0
        if bytes(memoryview(buffer)[:5]) == _HEAP:
            self._vet(start)
        else:
            self._vet_references(bytes(memoryview(buffer)[:count]))
        return count

    def _vet_references(self, content: bytes) -> None:
        """Text is referred to as (length, heap's address, index), and HDF5 allocates that length unchecked."""
        size = os.fstat(self.fileno()).st_size
        # A reference follows its type and its shape, whose lengths depend on the format's version.
        starts = (match.start() + step for match in _TEXT_TYPE.finditer(content) for step in range(24, 52, 4))
        for length, address, index in (
            struct.unpack_from("<IQI", content, x) for x in starts if x + 16 <= len(content)
        ):
            if length > size > address and 0 < index < 2**16 and self._is_heap(address):
                raise ValueError("its stored text claims more than the file holds")

    def _is_heap(self, address: int) -> bool:
        self.seek(address)
        return self.read(len(_HEAP)) == _HEAP

    def _vet(self, start: int) -> None:
        end, at = start + self._entry(start)[1], start + _HEAP_HEADER
        while at + _HEAP_HEADER <= end:
            index, size = self._entry(at)
            # Object 0 is the free space, whose size includes its header.
            step = _HEAP_HEADER + size + -size % 8 if index else size
            if step < _HEAP_HEADER or at + step > end:
                raise ValueError("its stored text is corrupt")
            at += step

    def _entry(self, at: int) -> tuple[int, int]:
        self.seek(at)
        index, size = struct.unpack("<H6xQ", self.read(_HEAP_HEADER))
        return index, size


def attributes(node: h5py.HLObject) -> dict[str, Any]:
    """The numbers and the text among an object's attributes, as plain data."""
    with _VettedHeaps(node.file.filename) as disk, h5py.File(disk, "r") as file:
        stored = file[node.name].attrs
        safe = [name for name in stored if stored.get_id(name).get_type().get_class() in _SAFE_CLASSES]
        return {name: _plain(np.asarray(stored[name]).tolist()) for name in safe}


def read_texts(group: h5py.Group) -> list[str]:
    """Return the text of each scalar string dataset in `group`."""
    with _VettedHeaps(group.file.filename) as disk, h5py.File(disk, "r") as file:
        texts = []
        for node in file[group.name].values():
            if isinstance(node, h5py.Dataset) and node.shape == () and node.dtype.kind == "O" and node.id.get_offset():
                # The stored reference starts with the length, which HDF5 allocates unchecked.
                disk.seek(node.id.get_offset())
                if int.from_bytes(disk.read(4), "little") <= _MAX_TEXT_BYTES:
                    texts.append(_plain(node[()]))
        return texts


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
