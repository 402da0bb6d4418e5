"""The list of scans to go through: a folder's own, those open in the viewer, and a study's."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QComboBox

from napari_pat.core.errors import PatError, warn
from napari_pat.core.image import Image
from napari_pat.core.progress import Progress, Report
from napari_pat.core.scan import Scan
from napari_pat.io.registry import read
from napari_pat.io.study import Study, find_scans
from napari_pat.workflows.annotation import Annotation
from napari_pat.workflows.annotation_folder import AnnotationFolder
from napari_pat.workflows.annotation_image import arguments_like

# An annotated scan's name, a scan's file, or an open scan with its image.
Entry = str | Path | tuple[Scan, Image]


class ScanList(QComboBox):
    def __init__(self) -> None:
        super().__init__()
        self.entries: list[Entry] = []
        self.shown = -1
        self._sources: set[str] = set()

    def load(self, folder: AnnotationFolder) -> None:
        self.clear()
        self.entries, self.shown, self._sources = [], -1, set()
        for draft in folder.drafts():
            self.append(draft.name.rpartition("-")[0], draft.name, draft.get_source())
            self._sources.add(str(draft.path))

    def append(self, label: str, entry: Entry, source: Path | str | None) -> None:
        """Add a scan, unless it is listed."""
        if str(source) not in self._sources:
            self._sources.add(str(source or id(entry)))
            self.entries.append(entry)
            self.addItem(label)

    def append_open(self, label: str, scan: Scan, image: Image) -> None:
        self.append(label, (scan, image), scan.source or str(id(scan)))

    def opened(self, entry: Entry, annotation: Annotation) -> None:
        """From now on the scan is known by its name in the folder, and is listed once."""
        scan, name = annotation.scan, annotation.draft.name
        same = [
            i
            for i, other in enumerate(self.entries)
            if other is entry or other in (name, scan.source) or (isinstance(other, tuple) and other[0] is scan)
        ]
        for index in same[:0:-1]:
            del self.entries[index]
            self.removeItem(index)
        if not same:
            same = [len(self.entries)]
            self.entries.append(entry)
            self.addItem(scan.name)
        # A scan that its file alone does not give, such as a bare array, must stay at hand.
        self.entries[same[0]] = (scan, annotation.image) if isinstance(entry, tuple) and scan.source else name
        self._sources.add(str(scan.source or id(scan)))
        self.turn_to(self.entries[same[0]])

    def turn_to(self, entry: Entry) -> None:
        self.shown = self.entries.index(entry) if entry in self.entries else self.shown
        self.setCurrentIndex(self.shown)


def scans_in(folder: Path) -> list[tuple[str, Path]]:
    """Each scan below a folder, with its label."""
    if not (paths := find_scans(folder)):
        raise PatError(f"{folder} holds no scan. Choose a folder with a .msot, .pat, .h5 or .mat file below it.")
    return list(zip(Study(folder, tuple(paths), read).names, paths, strict=True))


def opener(folder: AnnotationFolder, entry: Entry, previous: Annotation | None) -> Callable[[Report], Annotation]:
    """What opens an entry, in any thread. A new scan is reconstructed as the previous one was."""

    def open_entry(report: Report) -> Annotation:
        if not folder.drafts() and folder.path.is_dir() and find_scans(folder.path):
            warn(f"{folder.path.name} holds other scans too, which training would read. A folder of its own is better.")
        annotation = find(report)
        # Here, as the reconstruction's set-up would otherwise hold up the window, and the imports the first Fill.
        annotation.image.values[0, 0]
        for module in ("napari_pat.analysis.filling", "sklearn.ensemble"):
            report(Progress(1))
            import_module(module)
        return annotation

    def find(report: Report) -> Annotation:
        if isinstance(entry, str):
            return folder.reopen(entry)
        if isinstance(entry, tuple):
            return folder.open(*entry, report=report)
        scan: Any = read(entry)
        like = previous and isinstance(scan, Scan) and arguments_like(previous.image, previous.scan, scan)
        return folder.open(scan, arguments=like or None, report=report)

    return open_entry
