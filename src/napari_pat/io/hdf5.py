"""Read HDF5 files without leaving them, and without believing their sizes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from napari_pat.core.errors import PatError
from napari_pat.io.damage import reading
from napari_pat.io.source import Source
from napari_pat.io.stored import Key, Stored

MAX_METADATA_VALUES = 2**25


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    """Open a file for reading, unless it links to another."""
    with reading(path), h5py.File(path, "r") as file:
        # A soft link can lead through an external one, so checking only the names in use would not do.
        link = file.id.links.visit(lambda name, info: name if info.type > h5py.h5l.TYPE_SOFT else None, info=True)
        if link is not None:
            raise _leaves_file(file, link.decode(errors="replace"))
        yield file


def dataset(group: h5py.Group, *names: str) -> h5py.Dataset | None:
    """The first of these datasets that exists."""
    for name in names:
        if isinstance(found := group.get(name), h5py.Dataset) and found.shape is not None:
            if found.is_virtual or found.external:
                raise _leaves_file(group.file, name)
            return found
    return None


def numbers(group: h5py.Group, *names: str) -> NDArray[np.float64] | None:
    """Load the first of these small datasets. Text, such as the "None" of IPASC and SIMPA, counts as absent."""
    if (found := dataset(group, *names)) is None or found.dtype.kind not in "biuf" or not found.size:
        return None
    if found.size > MAX_METADATA_VALUES:
        raise PatError(
            f"{_title(found)} claims the shape {found.shape}, past the limit of {MAX_METADATA_VALUES:,} values."
        )
    return np.asarray(found[()], np.float64)


def required(group: h5py.Group, *names: str) -> NDArray[np.float64]:
    """Like `numbers`, for what the format cannot do without."""
    if (content := numbers(group, *names)) is None:
        raise _missing(group, names[0])
    return content


def is_written(found: h5py.Dataset) -> bool:
    """Whether any data stand behind a dataset's shape."""
    return bool(found.id.get_space_status() != h5py.h5d.SPACE_STATUS_NOT_ALLOCATED)


def stored(group: h5py.Group, name: str) -> Stored:
    """A numeric dataset that is read only when sliced, and outlives the open file."""
    found = dataset(group, name)
    if found is None or found.dtype.kind not in "biuf":
        raise _missing(group, name)
    source, place = Source(Path(group.file.filename)), found.name
    if not is_written(found):
        raise PatError(f"{_title(found)} has the shape {found.shape}, but holds no data. Export the file again.")
    # Mapping is many times faster than HDF5's own reads when a frame's values lie far apart.
    if found.ndim and found.id.get_type() == h5py.h5t.py_create(found.dtype) and (offset := found.id.get_offset()):
        return Stored.binary(source, found.dtype, found.shape, offset)

    def read(key: Key) -> NDArray[Any]:
        with source.use() as target, h5py.File(target, "r") as file:
            return np.asarray(file[place][key])

    return Stored(found.shape, read)


def _title(node: h5py.Dataset) -> str:
    return f"{node.name.lstrip('/')!r} in {Path(node.file.filename).name}"


def _missing(group: h5py.Group, name: str) -> PatError:
    place = f"{group.name}/{name}".lstrip("/")
    return PatError(f"{Path(group.file.filename).name} has no numbers under {place!r}. Export it again in full.")


def _leaves_file(file: h5py.File, name: str) -> PatError:
    return PatError(
        f"{name!r} in {Path(file.filename).name} links to another file, and such links are never followed. "
        "Save the data themselves in the file."
    )
