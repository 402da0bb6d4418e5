"""The overwrite policy. It depends only on the target file, the new content and the paths of the inputs.

1. An input is never replaced, except a `.pat` file by the same scan.
2. A file of another program, or with another type of content, is never replaced.
3. Otherwise the write goes ahead if only recomputable results are lost, or with `overwrite=True`.
"""

from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from napari_pat.core.errors import PatError
from napari_pat.core.files import atomic_write
from napari_pat.core.image import Image
from napari_pat.core.scan import Scan
from napari_pat.io import pat_file
from napari_pat.io.data_loss import ProtectedFileError, describe_loss
from napari_pat.io.source import detach_readers, same_file

InputPaths = Iterable[str | PathLike[str] | None]


def write_file(
    path: Path,
    data: Any,
    writer: Callable[[Path, Any], object],
    *,
    inputs: InputPaths = (),
    overwrite: bool = False,
    is_edit: bool = False,
) -> None:
    """Call `writer` with a temporary path and `data`, and replace `path` with the result if the policy allows it.

    A scan that is saved over its `.pat` file keeps the file's other layers, unless `overwrite` is set.
    """
    revision = _get_revision(path)
    check_replaceable(path, data, inputs=inputs, overwrite=overwrite, is_edit=is_edit)
    if not overwrite and revision and _is_pat_update(path, data) and path.stat().st_size:
        data = data.replace(layers=pat_file.FORMAT.read(path).layers | data.layers)
    with atomic_write(path) as temporary:
        writer(temporary, data)
        del data  # or `detach_readers` would copy the file for the merged layers
        detach_readers(path)
        if _get_revision(path) != revision:
            raise PatError(f"Another writer changed {path.name} during this write, so it is not replaced. Save again.")


def write_bytes(path: Path, content: bytes, *, inputs: InputPaths = (), overwrite: bool = False) -> None:
    """`write_file` for the serialised `content` of a model, a TOML file or a figure."""
    write_file(path, content, Path.write_bytes, inputs=inputs, overwrite=overwrite)


def check_replaceable(
    path: Path, data: Any, *, inputs: InputPaths = (), overwrite: bool = False, is_edit: bool = False
) -> None:
    """Raise unless `data` may replace the file at `path`.

    Args:
        data: A Scan, Image, Labels or DataFrame, or the bytes for `write_bytes`. Before an image is computed, its scan
            can stand in for it.
        inputs: The files that `data` was made from, in addition to its `source`.
        overwrite: The user's explicit request to replace different content of the same type.
        is_edit: Whether `data` comes from an editor, in which labels may have been erased or regions moved.
    """
    if not path.exists():
        return
    if path.is_dir():
        raise PatError(f"{path} is a directory. Name a file in it.")
    check_not_input(path, inputs)
    parts = [data, *data.layers.values()] if isinstance(data, Scan) else [data]
    sources = [Path(part.source) for part in parts if isinstance(part, Scan | Image) and part.source]
    is_source = any(same_file(source, path) for source in sources)
    if is_source and not _is_pat_update(path, data):
        raise PatError(f"{path.name} is where these data came from, and is never overwritten. Choose another name.")
    if path.stat().st_size == 0:
        return
    try:
        loss = describe_loss(path, data, is_source=is_source, is_edit=is_edit, overwrite=overwrite)
    except ProtectedFileError as error:
        raise PatError(f"{path.name} {error}, so it is not replaced. Choose another name.") from error
    if loss:
        raise PatError(
            f"{path.name} {loss}, so it is not replaced. Choose another name, delete it first, "
            "or request `overwrite` in Python or on the command line."
        )


def check_not_input(path: Path, inputs: InputPaths) -> None:
    """Raise if `path` is one of `inputs`, also through a link. Entries that are None or name no file are ignored."""
    if any(same_file(Path(entry).expanduser(), path) for entry in inputs if entry):
        raise PatError(f"{path.name} is an input, and is not overwritten. Choose another name.")


def _is_pat_update(path: Path, data: Any) -> bool:
    return isinstance(data, Scan) and path.suffix.lower() in pat_file.FORMAT.suffixes


def _get_revision(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:  # the write reports any cause other than a missing file
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
