"""The Annotate widget: paint named classes on one scan after another, into a folder to train on."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_pat.core.progress import Progress
from napari_pat.core.scan import Scan
from napari_pat.plugin import view
from napari_pat.plugin.kit.jobs import reporter
from napari_pat.plugin.widgets.annotate_folder import FolderDock
from napari_pat.workflows.annotation import Annotation, Place, Plane

if TYPE_CHECKING:
    from napari_pat.methods.recognition import Recognition

_TIFF = "OME-TIFF (*.ome.tif *.ome.tiff *.tif *.tiff)"


class AnnotateWidget(FolderDock):
    def __init__(self, napari_viewer: Any):
        super().__init__(napari_viewer)
        button, editing = self.button, self._editing
        files = self.rows.section("Labels as OME-TIFF")
        files.add_across(
            button("Import…", self._ask_import, "Replace the labels with a TIFF file's. The old ones are kept aside."),
            button("Export…", self._ask_export, "Write the painted and accepted labels of all frames."),
        )
        self.fill_button = button("Fill", self.fill, "Complete this slice from its strokes, in fainter colours.")
        self.accept_button = button("Accept", editing(Annotation.accept), "Count the filled pixels as painted.")
        self.discard_button = button("Discard", editing(Annotation.discard), "Clear the filled pixels.")
        self.copy_button = button("Copy to next", self.copy, "Copy to the next slice. What is painted there stays.")
        self.train_button = button("Train…", self.train, "Save, and open this folder in the Train widget.")
        self.save_button = button("Save", self.save, "Bring the folder's .pat files up to date.", main=True)
        self.footer.add(self.summary)
        self.footer.add_across(self.fill_button, self.accept_button, self.discard_button)
        self.footer.add_across(self.copy_button, self.train_button, self.save_button)
        self.runner.ended.connect(self._after_import)

    def fill(self) -> None:
        canvas = self._canvas()
        annotation, place = canvas.annotation, canvas.place
        strokes = annotation.values[place].copy()

        def done(classes: Plane) -> None:
            if canvas is self.canvas:
                annotation.propose(place, classes)
                self.say(f"Filled in {job.seconds:.1f} s. Paint over what is wrong and fill again, or press Accept.")

        job = self.run(lambda: annotation.prediction(place, strokes), done, message="Filling")

    def correct_recognition(self, scan: Scan, recognition: "Recognition") -> None:
        """Open `scan` with a model's labels as filled pixels, which count once they are accepted."""
        if self.folder is None and not self._ask_folder():
            return
        directory, image = self._folder(), recognition.image
        # Training learns the image that is painted on, so that must not be the model's own.
        arguments = {"grid": image.grid, "sound_speed": image.provenance["sound_speed"]}
        self._release()

        def propose_labels() -> tuple[Annotation, int]:
            annotation = directory.open(scan, arguments=arguments, report=reporter())
            return annotation, annotation.propose_recognition(recognition)

        def show_annotation(result: tuple[Annotation, int]) -> None:
            annotation, frame_count = result
            message = f"{frame_count} frame(s) have model-labelled pixels. Paint over what is wrong, then press Accept."
            self._open((scan, annotation.image), message)

        self.run(propose_labels, show_annotation, message="Copying the labels", locks=True)

    def copy(self) -> None:
        canvas = self._canvas()
        canvas.go_to(canvas.annotation.copy_to_next(canvas.place))

    def save(self, then: Callable[[], object] | None = None) -> None:
        folder, current = self._folder(), self.canvas.annotation if self.canvas else None
        self.autosave(everything=True)

        def done(count: int) -> None:
            self.say(f"Saved {count} scan{'s' * (count != 1)} in {folder.path}." if count else "All is saved.")
            self._sum_up()
            if then:
                then()

        self.run(lambda: folder.save(current, reporter()), done, message="Saving", locks=True)

    def train(self) -> None:
        path = self._folder().path
        self.save(lambda: view.dock(self.viewer, "Train").use_annotations(path))

    def import_labels(self, path: str | Path) -> None:
        canvas = self._canvas()
        annotation, frame = canvas.annotation, canvas.place[0]

        def work() -> None:
            labels = annotation.read_labels(path)
            reporter()(Progress(0.5))  # the last chance to cancel
            annotation.replace_labels(labels, frame)

        # The job writes every frame itself, which the autosave would otherwise do again in this thread.
        self._timer.stop()
        self.run(work, lambda _: self.say(f"Imported {Path(path).name}."), message="Importing", locks=True)

    def export_labels(self, path: str | Path) -> None:
        annotation = self._canvas().annotation
        self.run(
            lambda: annotation.export_labels(path), lambda _: self.say(f"Saved {path}."), message="Saving", locks=True
        )

    def _after_import(self) -> None:
        if not self._timer.isActive():
            self._timer.start()
            if self.canvas is not None:
                self._show_classes()
                self._sum_up()

    def _editing(self, edit: Callable[[Annotation, Place], None]) -> Callable[[], None]:
        def act() -> None:
            edit(self._canvas().annotation, self._canvas().place)
            self.say("")

        return act

    def _ask_import(self) -> None:
        if self._canvas() and (path := self.ask_path("Import labels", _TIFF)):
            self.import_labels(path)

    def _ask_export(self) -> None:
        if path := self.ask_path("Export labels", _TIFF, save_as=f"{self._canvas().annotation.draft.name}.ome.tif"):
            self.export_labels(path)
