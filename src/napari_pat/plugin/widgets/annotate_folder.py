"""The part of the Annotate widget that goes through a folder's scans and keeps their labels safe."""

from html import escape
from pathlib import Path
from typing import Any

from magicgui.widgets import LineEdit
from qtpy.QtCore import QCoreApplication, QEvent, QTimer
from qtpy.QtWidgets import QFileDialog

from napari_pat.core.errors import PatError, warn
from napari_pat.plugin.from_layers import image_of
from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.jobs import reporter
from napari_pat.plugin.kit.rows import Note
from napari_pat.plugin.viewer.scan_labels import get_scan_label
from napari_pat.plugin.widgets.annotate_canvas import Canvas, can_annotate
from napari_pat.plugin.widgets.annotate_classes import ClassList
from napari_pat.plugin.widgets.annotate_scans import Entry, ScanList, opener, scans_in
from napari_pat.workflows.annotation import Annotation
from napari_pat.workflows.annotation_folder import AnnotationFolder

_AUTOSAVE_MS = 500


class FolderDock(Dock):
    def __init__(self, napari_viewer: Any):
        super().__init__(napari_viewer)
        self.folder: AnnotationFolder | None = None
        self.canvas: Canvas | None = None
        self._subject = ""
        self._last: Annotation | None = None
        self._spare: Any = None
        self._add_scan_rows()
        self.classes = self.rows.add(ClassList(self, self._folder, lambda: self.autosave(everything=True)))
        self.classes.setEnabled(False)
        self.classes.changed.connect(lambda: self.canvas and self.canvas.show_classes())
        self.classes.changed.connect(self._sum_up)
        self.classes.picked.connect(lambda number: self.canvas and self.canvas.paint_with(number))
        self.summary = Note("Choose an empty folder for the results. Then annotate an open scan, or add a study.")
        self._timer = QTimer(self)
        self._timer.timeout.connect(self.guarded(self.autosave))
        self._timer.start(_AUTOSAVE_MS)
        self.runner.ended.connect(self._drop_spare)
        self.viewer.layers.events.removed.connect(self._removed)
        self.viewer.layers.selection.events.active.connect(self._follow_selection)
        self._follow_selection()
        if application := QCoreApplication.instance():
            application.aboutToQuit.connect(self._put_away)

    def _add_scan_rows(self) -> None:
        rows, button = self.rows, self.button
        hint = "Annotated scans go here. Choose it again to go on with them."
        self.folder_button = rows.add(button("Choose…", self._ask_folder), "Folder", hint)
        self.image = self.picker(can_annotate)
        self.start_button = button("Annotate", self.start, "Paint on the image chosen above.")
        rows.add(self.image, "Image", "A reconstruction of an open scan.")
        rows.add_across(self.start_button, button("Add a study…", self._ask_study, "Go through a folder of scans."))
        self.scans = rows.add(ScanList(), "Scan", "The scan in view. Choose another to save it and go there.")
        self.scans.activated.connect(self.guarded(self._chosen))
        self.previous_button = button("Previous", lambda: self.step(-1), "Save, and go to the previous scan.")
        self.next_button = button("Next", lambda: self.step(1), "Save, and go to the next scan.")
        rows.add_across(self.previous_button, self.next_button)
        hint = "The animal or patient. Scans of one subject are never split between training and testing."
        self.subject = rows.add(LineEdit(), "Subject", hint)
        self.subject.native.setPlaceholderText("this scan alone")
        self.subject.enabled = False

    def open_folder(self, path: str | Path) -> None:
        """Work in this folder, from the scan that was last painted on."""
        folder = AnnotationFolder(path)
        self._put_away()
        self.folder, drafts = folder, folder.drafts()
        self.folder_button.text = folder.path.name[-24:].replace("&", "&&")
        self.folder_button.tooltip = f"<qt>{escape(str(folder.path))}</qt>"
        self.scans.load(folder)
        self.classes.setEnabled(True)
        self.classes.refresh()
        self.say("")
        self.summary.say("Press Annotate for an open scan, or Add a study for a folder of scans.")
        if drafts:
            self._open(max(drafts, key=lambda draft: draft.last_change).name)

    def add_study(self, path: str | Path) -> None:
        """List the scans below a folder, and open the first if none is open."""
        self._folder()

        def done(found: list[tuple[str, Path]]) -> None:
            first = len(self.scans.entries)
            for label, scan in found:
                self.scans.append(label, scan, scan)
            self.say(f"Scans added to the list: {len(self.scans.entries) - first}.")
            if self.canvas is None and first < len(self.scans.entries):
                self._open(self.scans.entries[first])

        self.run(lambda: scans_in(Path(path).expanduser().absolute()), done, message="Looking for scans", locks=True)

    def start(self) -> None:
        """Annotate the chosen image. The other open scans follow it in the list."""
        chosen: Any = self.image.value
        if chosen is None or chosen.metadata.get("unfinished"):
            raise PatError("There is no finished image to annotate. Open a scan, or press Add a study.")
        if self.folder is None and not self._ask_folder():
            return
        choices: Any = self.image.choices
        ours_first = sorted(choices, key=lambda layer: "arguments" not in layer.metadata["provenance"])
        for layer in (chosen, *ours_first):
            scan = layer.metadata["scan"]
            self.scans.append_open(get_scan_label(self.viewer, scan), scan, image_of(layer))
        self._open((chosen.metadata["scan"], image_of(chosen)))

    def step(self, by: int) -> None:
        if not 0 <= (index := self.scans.shown + by) < len(self.scans.entries):
            raise PatError(f"There is no {'previous' if by < 0 else 'next'} scan. Press Add a study to list more.")
        self._open(self.scans.entries[index])

    def autosave(self, everything: bool = False) -> None:
        if self.canvas is not None:
            annotation = self.canvas.annotation
            changed = self.canvas.autosave(everything)
            if self.subject.value != self._subject:
                annotation.subject, changed = self.subject.value, True
                self._subject = self.subject.value
            if not changed:
                return
            self._sum_up()
            if (classes := annotation.folder.classes) != self.classes.shown:
                self._show_classes()
                if not all(entry.name for entry in classes.values()):
                    warn("A number with no class is painted. Name it in the list, or erase it.")

    def changeEvent(self, event: QEvent | None) -> None:
        # Strokes made after the widget has closed would not be saved, so its layer goes with it.
        if event is not None and event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.guarded(self._put_away)()
        super().changeEvent(event)

    def _follow_selection(self) -> None:
        self.reset_choices()
        if (layer := self.viewer.layers.selection.active) in self.image.choices:
            self.image.value = layer

    def _chosen(self) -> None:
        entry = self.scans.entries[self.scans.currentIndex()]
        # Until the other scan is open, the list names the one in view.
        self.scans.setCurrentIndex(self.scans.shown)
        self._open(entry)

    def _open(self, entry: Entry, message: str = "") -> None:
        """Save the scan in view, turn to another, and then show `message`."""
        previous = self.canvas.annotation if self.canvas else None
        open_entry = opener(self._folder(), entry, self._last)
        # First, as a stroke made meanwhile might belong to an image that is being replaced.
        self._release()

        def work() -> Annotation | PatError:
            if previous and previous.draft.unsaved:
                try:
                    previous.write_result(reporter())
                except PatError as error:
                    warn(f"{previous.draft.path.name} is not up to date. {error} Then press Save.")
            try:
                return open_entry(reporter())
            except PatError as error:
                return error

        def done(annotation: Annotation | PatError) -> None:
            if isinstance(annotation, PatError):
                # So that Next leads past a broken scan.
                self.scans.turn_to(entry)
                raise annotation
            self.canvas = Canvas(self.viewer, annotation, self.classes.select, self._spare)
            self._last = annotation
            self.subject.value = self._subject = annotation.subject
            self.subject.enabled = True
            self.scans.opened(entry, annotation)
            self._show_classes()
            self.canvas.paint_with(min(annotation.folder.classes, default=1))
            self.say(message)
            self._sum_up()

        self.run(work, done, message="Opening the scan", locks=True)

    def _release(self) -> None:
        """Stop painting, once the labels are safe on disk. Their layer stays as a spare."""
        self.autosave(everything=True)
        if self.canvas is not None:
            self._spare, self.canvas, self.subject.enabled = self.canvas.release(), None, False
            self.summary.say("The labels are kept. Choose a scan in the list to go on.")

    def _drop_spare(self) -> None:
        spare, self._spare = self._spare, None
        if spare in self.viewer.layers and (self.canvas is None or spare is not self.canvas.layer):
            self.viewer.layers.remove(spare)

    def _put_away(self) -> None:
        self._release()
        self._drop_spare()

    def _removed(self, event: Any) -> None:
        if self.canvas is not None and event.value in (self.canvas.layer, self.canvas.image):
            with self.reporting():
                self._release()
                # The list of layers cannot be changed while it tells of a change.
                QTimer.singleShot(0, self._drop_spare)

    def _show_classes(self) -> None:
        self.classes.refresh()
        self._canvas().show_classes()

    def _sum_up(self) -> None:
        if self.canvas is not None:
            annotation = self.canvas.annotation
            state = "Autosaved; Save updates the .pat file." if annotation.draft.unsaved else "Saved."
            count = len(annotation.labelled)
            if model_count := len(annotation.model_labelled):
                state = f"Model-labelled: {model_count}. {state}"
            hint = "Click a class and paint a few strokes, in the surroundings too. Then press Fill."
            self.summary.say(f"Labels on {count} of {len(annotation.values)} frames. {state}" if count else hint)

    def _folder(self) -> AnnotationFolder:
        if self.folder is None:
            raise PatError("Choose the folder for the annotated scans first.")
        return self.folder

    def _canvas(self) -> Canvas:
        if self.canvas is None:
            raise PatError("No scan is being annotated. Choose an image and press Annotate.")
        return self.canvas

    def _ask_folder(self) -> bool:
        if path := QFileDialog.getExistingDirectory(self, "An empty folder for the results, or one to go on with"):
            self.open_folder(path)
        return bool(path)

    def _ask_study(self) -> None:
        if self.folder is None and not self._ask_folder():
            return
        if path := QFileDialog.getExistingDirectory(self, "The folder with the scans to annotate"):
            self.add_study(path)
