"""Folders of scans."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import defusedxml.ElementTree

from napari_pat.core.errors import PatError

SCAN_SUFFIXES = (".msot", ".pat", ".h5", ".hdf5", ".mat")
ARRAY_SUFFIXES = (".npy", ".npz", ".tif", ".tiff", ".csv", ".txt")
MAX_FOLDERS = 20_000
# In a directory that holds this file, the entries that match BATCH_OUTPUTS are a batch's results, not scans.
BATCH_MARK = ".batch"
BATCH_OUTPUTS = re.compile(
    r"results|earlier-\d+|recipe_files|recipe_used\.toml|(measurements|status)\.csv|contact_sheet\.png"
)
# At the root of a drive, and never readable.
_SYSTEM_DIRECTORIES = ("lost+found", "System Volume Information")
_ITHERA_SCAN_NAME = re.compile(r"Scan_\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Study(Sequence[Any]):
    """The scans below a folder. Each is read when it is indexed, so that a broken one fails alone."""

    folder: Path
    paths: tuple[Path, ...]
    read: Callable[[Path], Any]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Study(self.folder, self.paths[index], self.read)
        return self.read(self.paths[index])

    @property
    def names(self) -> list[str]:
        """A label for each scan: its place in the study, and the name that it was given on the scanner."""
        labels = []
        for path in self.paths:
            place = path.relative_to(self.folder)
            if path.suffix.lower() != ".msot":
                labels.append(place.as_posix())
                continue
            folder, name = (place.parent if place.parent.name else place).as_posix(), _scanner_name(path)
            labels.append(f"{folder}: {name}" if name else folder)
        return labels

    def __repr__(self) -> str:
        return f"Study({self.folder.name!r}, {len(self)} scans)"


def find_scans(folder: str | os.PathLike[str], *, bare: bool = False) -> list[Path]:
    """The scan files below a folder, with Scan_10 after Scan_9. Nothing is opened, so broken ones are listed too.

    So are unreadable directories, broken links, and the missing header of an incomplete iThera scan. Links to
    directories are followed, and each directory is listed once.

    `bare` adds the files of bare arrays, for reading with a scanner profile.
    """
    if not (folder := Path(folder)).is_dir():
        raise PatError(f"{folder} is not a folder. Check the path.")
    return sorted(_walk(folder, SCAN_SUFFIXES + (ARRAY_SUFFIXES if bare else ())), key=natural_order)


def find_file(folder: Path | None, name: str) -> Path | None:
    """The entry of `folder` with this name in any case, as a scanner's Windows would find it."""
    entries = folder.iterdir() if folder and folder.is_dir() else ()
    return min((entry for entry in entries if entry.name.lower() == name.lower()), default=None)


def natural_order(name: object) -> list[Any]:
    """A sort key under which the numbers in a name count by their value."""
    return [int(part) if i % 2 else part.lower() for i, part in enumerate(re.split(r"(\d{1,30})", str(name)))]


def _walk(top: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    real_top, errors = top.resolve(), list[OSError]()
    visited = {real_top}
    for count, (directory, below, names) in enumerate(os.walk(top, onerror=errors.append, followlinks=True)):
        if count > MAX_FOLDERS:
            raise PatError(f"{top} holds over {MAX_FOLDERS:,} folders. Choose the study's own folder.")
        has_batch = BATCH_MARK in names
        below[:], names[:] = (
            sorted(name for name in entries if name[0] != "." and not (has_batch and BATCH_OUTPUTS.fullmatch(name)))
            for entries in (below, names)
        )
        yield from _list_scans(Path(directory), names, suffixes, is_empty=count > 0 and not below and not names)
        for name in list(below):
            real_path = Path(os.path.realpath(Path(directory, name)))
            # A link into the study would list its scans twice, and a link to a parent those of other studies.
            is_inside = real_path.is_relative_to(real_top) and f"{os.sep}." not in str(real_path)[len(str(real_top)) :]
            is_alias = is_inside and real_path != Path(os.path.realpath(directory), name)
            if real_path in visited or is_alias or real_top.is_relative_to(real_path):
                below.remove(name)
            else:
                visited.add(real_path)
    yield from (Path(error.filename) for error in errors if Path(error.filename).name not in _SYSTEM_DIRECTORIES)


def _list_scans(directory: Path, names: list[str], suffixes: tuple[str, ...], is_empty: bool) -> list[Path]:
    files = [directory / name for name in names if name.lower().endswith(suffixes)]
    # What else lies in a scan's own folder was made from that scan.
    if headers := [path for path in files if path.suffix.lower() == ".msot" and not _is_study_index(path)]:
        return headers
    entries = [directory / name for name in names]
    incomplete = {
        path.stem
        for path in entries
        if path.suffix.lower() == ".irf" or (path.suffix.lower() == ".bin" and _ITHERA_SCAN_NAME.fullmatch(path.stem))
    }
    if is_empty and _ITHERA_SCAN_NAME.fullmatch(directory.name):
        incomplete.add(directory.name)
    broken_links = [path for path in entries if not path.suffix and not os.access(path, os.F_OK)]
    missing_headers = [directory / f"{stem}.msot" for stem in incomplete]
    return [path for path in files if path.suffix.lower() != ".msot"] + missing_headers + broken_links


def _is_study_index(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return b"<StudyNode" in file.read(256)
    except OSError:
        return False


def _scanner_name(path: Path) -> str:
    """`ScanNode/Name`, without parsing the thousands of frames that follow it."""
    try:
        with path.open("rb") as file:
            inside = False
            for event, element in defusedxml.ElementTree.iterparse(file, ("start", "end"), forbid_dtd=True):
                inside |= element.tag == "ScanNode"
                if inside and event == "end" and element.tag in ("Name", "ScanNode"):
                    return (element.text or "").strip()
    except (OSError, ParseError, ValueError, LookupError):
        pass  # reading the scan reports the cause
    return ""
