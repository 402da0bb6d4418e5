"""What an annotation keeps between saves, in a hidden folder beside its `.pat` file: one small file a frame."""

import os
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_pat.core.errors import PatError
from napari_pat.core.files import WriteError, acquire_lock, atomic_write
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.paths import get_cache_directory, get_relative_path
from napari_pat.core.scan import Scan
from napari_pat.io import description
from napari_pat.io.damage import reading
from napari_pat.io.registry import read
from napari_pat.io.study import natural_order

HIDDEN = ".annotate"
IDENTITY_DIGITS = 10
Frames = dict[int, NDArray[np.uint8]]
# Saving runs in a thread while painting goes on, and Windows cannot replace a file that is being read.
_READ_LOCK = threading.RLock()
# In seconds: how long to wait for another editor's autosave, and for its save.
_AUTOSAVE_TIMEOUT, _SAVE_TIMEOUT = 10, 60


class Draft:
    """The files of one annotated scan. Frames are numbered as in the whole scan.

    Attributes:
        path: The result, which holds the labelled frames.
        copy: Where a scan is kept that could not be had again from a file of its own.
    """

    def __init__(self, folder: Path, name: str):
        self.name = name
        self.path = folder / f"{name}.pat"
        self.home = folder / HIDDEN / name
        self.copy = self.home / "scan.pat"
        self._cached_source = get_cache_directory() / "annotation-sources" / f"{name}.json"
        self._unsaved, self._saving = self.home / "unsaved", self.home / "saving"

    @property
    def unsaved(self) -> bool:
        """Whether the result lags behind."""
        return self._unsaved.exists() or self._saving.exists()

    @property
    def last_change(self) -> float:
        return (self.home if self.home.exists() else self.path).stat().st_mtime

    def mark_unsaved(self) -> None:
        if not self._unsaved.exists():
            with atomic_write(self._unsaved) as partial:
                partial.touch()

    def state(self) -> dict[str, Any]:
        return read_json(self.home / "state.json")

    def update(self, **changes: Any) -> None:
        with self.lock():
            write_json(self.home / "state.json", self.state() | changes)

    def get_source(self) -> Path | None:
        """Return the path of the scan's own file, or None if the draft has a copy instead."""
        if not (stored := self.state().get("source")):
            return None
        path = Path(os.path.normpath(self.path.parent.resolve() / stored))
        return path if path.exists() else Path(read_json(self._cached_source).get("source", path))

    def set_source(self, path: Path | None) -> None:
        """Record the scan's file. A path through directories above its study goes to the user's cache instead."""
        if path is None:
            return self.update(source=None)
        path = path.parent.resolve() / path.name
        relative = get_relative_path(path, self.path.parent.resolve())
        directories = [part for part in Path(relative).parts[:-1] if part != ".."]
        with suppress(WriteError):  # without it, the scan has to be opened again
            write_json(self._cached_source, {"source": str(path)})
        # An iThera scan is a directory of its own within the study.
        self.update(source=relative if len(directories) <= 1 + (path.suffix.lower() == ".msot") else path.name)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other editors, in any process, from the state and the frames' files. It is not reentrant."""
        message = f"Another editor keeps {self.name} locked. The labels are saved once it has finished."
        with acquire_lock(self._get_lock_path("frames"), message, _AUTOSAVE_TIMEOUT), _READ_LOCK:
            yield

    def _get_lock_path(self, purpose: str) -> Path:
        return self.home.parent / "locks" / f"{self.name}.{purpose}"

    def result(self) -> Scan | None:
        """The result as it was last saved."""
        if not self.path.exists():
            return None
        scan = read(self.path)
        if not (
            isinstance(scan, Scan)
            and isinstance(scan.layers.get("image"), Image)
            and isinstance(labels := scan.layers.get("labels"), Labels)
            and len(scan.provenance.get("annotation", {}).get("frames", ())) == len(labels.values) == len(scan.signals)
        ):
            raise PatError(f"{self.path.name} is not as Annotate saved it. Move it out of {self.path.parent}.")
        return scan

    def frames(self, numbers: Collection[int] | None = None) -> Frames:
        """Every frame with labels, or those among `numbers`: the result's, and over them those that changed since."""
        changed = {}
        for path in self._frame_files() if numbers is None else (self.home / f"{number}.npz" for number in numbers):
            if (values := _read_frame(path)) is not None:
                changed[int(path.stem)] = values
        # The result is read last, as a save deletes a frame's file only after writing the result.
        if (numbers is not None and len(changed) == len(numbers)) or (scan := self.result()) is None:
            return changed
        saved = zip(scan.provenance["annotation"]["frames"], np.asarray(scan.layers["labels"]), strict=True)
        return {number: values for number, values in saved if numbers is None or number in numbers} | changed

    def begun(self) -> bool:
        """Whether anything is labelled. Until then the image may change, so frames that were only undone go."""
        with self.lock():
            files = self._frame_files()
            if self.path.exists() or any(np.any(_read_frame(path)) for path in files):
                return True
            for path in (*files, self._unsaved, self._saving):
                path.unlink(missing_ok=True)
        return False

    def write_frame(self, number: int, values: NDArray[np.uint8]) -> None:
        """Store one frame. The caller holds `lock()`."""
        self.mark_unsaved()
        with atomic_write(self.home / f"{number}.npz") as partial, partial.open("wb") as file:
            np.savez_compressed(file, labels=values)

    @contextmanager
    def saving(self) -> Iterator[Frames]:
        """Around the writing of the result, whose frames the block puts in the dict. Their own files then go."""
        saved: Frames = {}
        message = f"Another editor is saving {self.name}. The labels are autosaved: press Save again later."
        with acquire_lock(self._get_lock_path("result"), message, _SAVE_TIMEOUT):
            with self.lock():
                self.mark_unsaved()
                self._unsaved.replace(self._saving)
            yield saved
            for number, values in saved.items():
                if (path := self.home / f"{number}.npz").exists():
                    with self.lock():
                        if (stored := _read_frame(path)) is not None and np.array_equal(stored, values):
                            path.unlink()
            self._saving.unlink(missing_ok=True)

    def _frame_files(self) -> list[Path]:
        """Not the copies, such as "3 (1).npz", that a synchronised folder leaves beside them."""
        return [path for path in self.home.glob("*.npz") if path.stem.isdecimal()]


def drafts_in(folder: Path) -> list[Draft]:
    """The annotated scans of a folder, saved or not."""
    names = {path.stem for path in folder.glob(f"[!.]*-{'[0-9a-f]' * IDENTITY_DIGITS}.pat")}
    names |= {path.parent.name for path in folder.glob(f"{HIDDEN}/*/state.json")}
    return [Draft(folder, name) for name in sorted(names, key=natural_order)]


def read_json(path: Path) -> dict[str, Any]:
    """What `write_json` wrote, or nothing if it has not."""
    with reading(path):
        return description.loads(path.read_text(encoding="utf-8"), path) if path.exists() else {}


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with atomic_write(path) as partial:
        partial.write_text(description.dumps(dict(content)), encoding="utf-8")


def _read_frame(path: Path) -> NDArray[np.uint8] | None:
    with _READ_LOCK, reading(path), suppress(FileNotFoundError), path.open("rb") as file, np.load(file) as archive:
        return np.asarray(archive["labels"], np.uint8)
    return None
