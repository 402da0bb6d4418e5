"""The numeric arrays in a file of any container, by name."""

import io
import struct
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import h5py
import numpy as np

from napari_pat.core.errors import PatError
from napari_pat.io import hdf5
from napari_pat.io.damage import DamageError, parsing_container, reading
from napari_pat.io.format import Probe
from napari_pat.io.hdf5_attributes import attributes
from napari_pat.io.inflate import Inflated
from napari_pat.io.mat5 import mat5_variables
from napari_pat.io.source import Source
from napari_pat.io.stored import Stored

MAX_VARIABLES = 10_000
_NPY_HEADER = 10_240
_MAX_ATTRIBUTE_ARRAYS = 256

Variables = dict[str, Stored]
Layout = tuple[np.dtype[Any], tuple[int, ...], int, Literal["C", "F"]]


def variables_in(probe: Probe) -> Variables:
    """Every real numeric array of a MAT, HDF5, `.npy` or `.npz` file. Both MAT versions give MATLAB's axis order."""
    readers = {"mat": mat5_variables, "npy": _npy, "npz": _npz, "hdf5": _mat73 if probe.is_matlab else _hdf5}
    with reading(probe.path):
        found = dict(islice(readers[probe.container](probe.path), MAX_VARIABLES + 1))
    if len(found) > MAX_VARIABLES:
        raise PatError(f"{probe.path.name} holds over {MAX_VARIABLES:,} arrays. Save the signals as one array.")
    return found


def read_numeric_attributes(probe: Probe, variables: Variables) -> Variables:
    """Return the numeric attributes of an HDF5 file's arrays and of the groups that contain them, as `node/name`."""
    if probe.container != "hdf5" or probe.is_matlab:
        return {}
    arrays = [PurePosixPath("/", name) for name, array in variables.items() if len(array.shape) > 1]
    node_paths = dict.fromkeys(node for path in arrays[:_MAX_ATTRIBUTE_ARRAYS] for node in (path, *path.parents))
    result = {}
    with reading(probe.path), h5py.File(probe.path, "r") as file:  # `variables_in` has checked its links
        for path in node_paths:
            for name, value in attributes(node).items() if len((node := file[str(path)]).attrs) else ():
                if (array := np.atleast_1d(value)).dtype.kind in "iuf" and array.size:
                    result[str(path / name).lstrip("/")] = Stored.of(array)
    return result


def scalar(variables: Variables, *names: str) -> float | None:
    """The first of these variables that is a single number."""
    single = (variables[name] for name in names if name in variables and set(variables[name].shape) <= {1})
    return next((float(array.load().item()) for array in single), None)


def listing(shapes: dict[str, tuple[int, ...]]) -> str:
    """Names and shapes, for a message."""
    return ", ".join(f"{name!r} {shape}" for name, shape in islice(shapes.items(), 12)) + ", …" * (len(shapes) > 12)


def _hdf5(path: Path) -> Iterator[tuple[str, Stored]]:
    with hdf5.open_hdf5(path) as file:
        names: list[str] = []
        file.visit(names.append)
        for name in names:
            # MATLAB keeps cells and objects under #refs# and #subsystem#, and stores text as integers.
            found = None if name.startswith("#") else hdf5.dataset(file, name)
            if found is None or found.dtype.kind not in "biuf" or not found.size:
                continue
            is_text = "MATLAB_class" in found.attrs and attributes(found).get("MATLAB_class") == "char"
            if not is_text and not _is_placeholder(found):
                yield name, hdf5.stored(file, name)


def _is_placeholder(found: h5py.Dataset) -> bool:
    return any(name in found.attrs for name in ("MATLAB_empty", "MATLAB_object_decode")) or not hdf5.is_written(found)


def _mat73(path: Path) -> Iterator[tuple[str, Stored]]:
    return ((name.replace("/", "."), array.reversed()) for name, array in _hdf5(path))


def _npy(path: Path) -> Iterator[tuple[str, Stored]]:
    with path.open("rb") as file:
        layout = _npy_layout(file.read(_NPY_HEADER))
    if layout is None:
        raise PatError(f"{path.name} holds no real numbers, and pickles are never loaded. Save a numeric array.")
    yield "array", Stored.binary(Source(path), *layout)


def _npz(path: Path) -> Iterator[tuple[str, Stored]]:
    source = Source(path)
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if not member.filename.endswith(".npy") or member.compress_type > zipfile.ZIP_DEFLATED:
                continue
            with archive.open(member) as content:
                if (layout := _npy_layout(content.read(_NPY_HEADER))) is None:
                    continue
            dtype, shape, offset, order = layout
            if offset + dtype.itemsize * np.prod(shape, dtype=float) != member.file_size:
                raise DamageError(f"{member.filename} does not hold the {shape} values that it claims")
            # The data follow a header of 30 bytes, whose last four give the lengths of a name and an extra field.
            file.seek(member.header_offset + 26)
            start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
            if member.compress_type == zipfile.ZIP_STORED:
                yield member.filename[:-4], Stored.binary(source, dtype, shape, start + offset, order)
            else:
                yield member.filename[:-4], Inflated(source, start, member.compress_size, member.CRC).array(*layout)


@parsing_container()
def _npy_layout(head: bytes) -> Layout | None:
    file = io.BytesIO(head)
    first = np.lib.format.read_magic(file) == (1, 0)
    shape, fortran, dtype = (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(
        file
    )
    return (dtype, shape or (1,), file.tell(), "F" if fortran else "C") if dtype.kind in "biuf" and all(shape) else None
