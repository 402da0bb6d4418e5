"""The Import widget: any file or layer to a scan, and a study's scans to pick from."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QAbstractItemView, QFileDialog, QListWidget

from napari_pat.core.errors import PatError, warn
from napari_pat.core.image import Image
from napari_pat.core.progress import Progress, Steps
from napari_pat.core.scan import Scan
from napari_pat.io.axes import describe_shape
from napari_pat.io.bare import array_drafts
from napari_pat.io.completion import override
from napari_pat.io.draft import Drafts, Incomplete
from napari_pat.io.profile import Profile
from napari_pat.io.registry import inspect, read
from napari_pat.io.study import Study, find_scans
from napari_pat.plugin import view
from napari_pat.plugin.contrast import sample_planes
from napari_pat.plugin.from_layers import is_image
from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.rows import Note
from napari_pat.plugin.layers import image_layer
from napari_pat.plugin.show import find, put, show
from napari_pat.plugin.widgets.importer_questions import Questions
from napari_pat.workflows.calibration import RingFit, fit_ring_steps

PREVIEW = ("import", "preview")
_WELCOME = "Open a file of signals or images, and answer what it does not say. Or open a study's folder."
_ENGINE = "napari_pat.methods.reconstruction"
_PROFILES = "Scanner profiles (*.toml)"


class ImportWidget(Dock):
    def __init__(self, napari_viewer: Any):
        super().__init__(napari_viewer)
        self.profile: Profile | None = None
        self._study: Study | None = None
        self._previewed_grid: Any = None
        self.rows.add_across(
            self.button("Open file…", self._ask_file, "A scan, or a .mat, .h5, .npy, .npz, .tif, .csv or .txt file."),
            self.button("Open folder…", self._ask_folder, "A study, whose scans are then listed."),
        )
        plain = self.picker(lambda layer: is_image(layer) and "pat" not in layer.metadata, none="none")
        self.layer = self.rows.add(plain, "Or a layer", "An array that napari opened itself.")
        self.title = self.rows.add(Note(_WELCOME))
        self.scans = self.rows.add(QListWidget(), tooltip="Pick one or several scans; a double click opens one.")
        self.scans.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        self.questions = self.rows.add(Questions(self))
        remedies = self.questions.remedies.rows
        remedies.add_across(
            self.button("Fit start time", lambda: self.fit(radius=False), "For a ring, or an arc of over 200°."),
            self.button("Fit it and the radius", lambda: self.fit(radius=True), "Needs detail well off the centre."),
        )
        self.fitted = remedies.add(Note())
        self._save = self.button("Save profile…", self._ask_to_save, "Keep the answers, for this scanner's next files.")
        self.open_button = self.button("Import", self.accept, "Add it to the viewer, with all its frames.", main=True)
        self.footer.add_across(
            self.button("Load profile…", self._ask_profile, "The answers that were saved for a scanner."),
            self._save,
            self.open_button,
        )
        self.layer.changed.connect(self.guarded(self._layer_chosen))
        self.questions.changed.connect(self.guarded(self.preview))
        self.scans.itemDoubleClicked.connect(self.guarded(self.accept))
        self.fitted.say("")
        self._show_parts()

    def reset_choices(self, *_: Any) -> None:
        super().reset_choices()
        self.rows.show_row(self.layer, len(self.layer.choices) > 1)

    def open_path(self, path: str | Path) -> None:
        """List a folder's scans, ask about a bare array, or show a file that describes itself."""
        path, profile = Path(path).absolute(), self.profile

        def look() -> Any:
            if not path.is_dir():
                content = inspect(path)
                return override(content, profile=profile) if isinstance(content, Scan) else content
            if not (paths := find_scans(path, bare=profile is not None) or find_scans(path, bare=True)):
                raise PatError(f"{path} holds no scans and no arrays. Choose the study's own folder.")
            study = Study(path, tuple(paths), read)
            return study, study.names

        with self.layer.changed.blocked():
            self.layer.value = None
        self.run(look, self._opened, message=f"Opening {path.name}")

    def preview(self) -> None:
        """Show the first frame as the answers stand, or say which is missing."""
        self._show_parts()
        if self.questions.drafts is None:
            return
        if stale := find(self.viewer, PREVIEW):
            stale.opacity = 0.3
        try:
            reader = self.questions.reader()
        except Incomplete as missing:
            self._wait_for(str(missing))
            return
        self.run(lambda: _first_image(reader), self._show_preview, message="Previewing", live=True)

    def fit(self, radius: bool) -> None:
        """Fit a ring to the first frame, and take the result as the answers."""
        reader = self._scan_reader()

        def done(fit: RingFit) -> None:
            self.questions.use_fit(fit, radius)
            self.fitted.say(
                f"Fitted a start time of {fit.start_time * 1e6:.3f} µs at a radius of {fit.radius * 1e3:.2f} mm. "
                f"Opposite sides agree to {fit.agreement:.0%}."
            )
            self.preview()

        self.run(lambda: fit_ring_steps(reader(), radius=radius), done, message="Fitting the ring")

    def accept(self) -> None:
        """Add the scans picked from the list, or the array as the answers describe it."""
        if self._study is None:
            self.run(self.questions.reader(), lambda thing: self._add([thing]), message="Importing")
            return
        paths = [self._study.paths[row] for row in sorted(index.row() for index in self.scans.selectedIndexes())]
        if not paths:
            raise PatError("Pick one or more scans from the list.")
        if len(paths) == 1 and self.profile is None:
            self.open_path(paths[0])
        else:
            profile = self.profile
            self.run(lambda: _read_each(paths, profile), self._add, message="Opening the scans")

    def load_profile(self, path: str | Path) -> None:
        self.profile = Profile.load(path)
        self.questions.use_profile(self.profile)
        self.say(f"Loaded {Path(path).name}.")
        if self._study is not None:
            self.open_path(self._study.folder)
        self.preview()

    def save_profile(self, path: str | Path, *, overwrite: bool = False) -> None:
        profile = replace(Profile.from_scan(self._scan_reader()()), axes=self.questions.axes.value)
        profile.save(path, overwrite=overwrite)
        self.profile = profile
        self.say(f"Saved {Path(path).name}.")

    def _wait_for(self, answer: str) -> None:
        """Ask for an answer, and meanwhile spend the seconds that torch takes to load."""
        self.cancel()
        self.say(answer)
        if _ENGINE not in sys.modules:
            self.run(lambda: import_module(_ENGINE), lambda _: self.say(answer), message=f"{answer} Loading", live=True)

    def _scan_reader(self) -> Callable[[], Any]:
        if self.questions.drafts is None or not self.questions.of_signals:
            raise PatError("Open an array of signals first.")
        return self.questions.reader()

    def _opened(self, content: Any) -> Iterator[None]:
        if isinstance(content, tuple):
            self._study, names = content
            self.questions.drafts = None
            self.scans.clear()
            self.scans.addItems(names)
            self.scans.setCurrentRow(0)
            self.title.say(f"{content[0].folder.name}: {_counted(len(names), 'scan')}. Pick those to open.")
            self.say("")
            self._show_parts()
        elif isinstance(content, Drafts):
            self._ask_about(content)
        else:
            yield from self._add([content])

    def _ask_about(self, drafts: Drafts) -> None:
        if not drafts.by_name:
            raise PatError(f"{drafts.name} holds no array that could be signals or images.")
        self._study = None
        self.fitted.say("")
        self.questions.ask_about(drafts)
        shapes = [describe_shape(draft.array.shape) for draft in drafts.by_name.values()]
        self.title.say(f"{drafts.name}: {shapes[0] if len(shapes) == 1 else 'several arrays'}")
        self.preview()

    def _layer_chosen(self) -> None:
        if (layer := self.layer.value) is not None:
            source = Path(layer.source.path) if layer.source.path else None
            self._ask_about(array_drafts(layer.data[0] if layer.multiscale else layer.data, layer.name, source))

    def _show_preview(self, result: tuple[Image, str]) -> None:
        image, content = result
        if (raw := self.layer.value) is not None:
            raw.visible = False
        layer = put(self.viewer, PREVIEW, image_layer(image, name="import preview"))
        layer.opacity = 1
        view.bring_forward(self.viewer, layer)
        if image.grid != self._previewed_grid:
            view.look_at(self.viewer, layer)
        self._previewed_grid = image.grid
        self.say(f"Read as {content}. Import when this first image looks right.")

    def _add(self, things: list[Any]) -> Iterator[None]:
        if layer := find(self.viewer, PREVIEW):
            self.viewer.layers.remove(layer)
        self._previewed_grid = None
        for thing in things:
            yield
            show(thing, self.viewer)
        self.say(f"Opened {things[0].name if len(things) == 1 else _counted(len(things), 'scan')}.")

    def _show_parts(self) -> None:
        asking = self.questions.drafts is not None
        self.rows.show_row(self.scans, self._study is not None)
        self.rows.show_row(self.questions, asking)
        self.reset_choices()
        self._save.enabled = asking and self.questions.of_signals
        self.open_button.enabled = asking or self._study is not None
        self.open_button.text = "Import" if self._study is None else "Open"

    def _ask_file(self) -> None:
        if path := self.ask_path("Open a file"):
            self.open_path(path)

    def _ask_folder(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Open a study"):
            self.open_path(path)

    def _ask_profile(self) -> None:
        if path := self.ask_path("Load a scanner profile", _PROFILES):
            self.load_profile(path)

    def _ask_to_save(self) -> None:
        self._scan_reader()
        if path := self.ask_path("Save the scanner profile", _PROFILES, save_as="scanner.toml"):
            # The dialog has confirmed the replacement, but only of the name that was typed.
            has_suffix = path.lower().endswith(".toml")
            self.save_profile(path if has_suffix else f"{path}.toml", overwrite=has_suffix)


def _first_image(reader: Callable[[], Scan | Image]) -> Steps[tuple[Image, str]]:
    """The image of the first sampled plane that is not empty, and in words how the axes were understood."""
    thing = reader()
    stack = thing.signals if isinstance(thing, Scan) else thing.values
    frames, wavelengths = stack.shape[:2]
    content = f"{_counted(frames, 'frame')} × {_counted(wavelengths, 'wavelength')}"
    frame, wavelength = min(sample_planes(stack), default=(0, 0))
    first = thing.select(frames=[frame], wavelengths=slice(wavelength, wavelength + 1))
    if isinstance(first, Image):
        return first, content
    from napari_pat.methods.reconstruction import reconstruct_steps

    return (yield from reconstruct_steps(first)), content


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _read_each(paths: list[Path], profile: Profile | None) -> Steps[list[Any]]:
    """A scan that cannot be read is named, and the others still open."""
    things = []
    for index, path in enumerate(paths):
        yield Progress(index / len(paths), f"Opening {path.name}")
        try:
            things.append(read(path, profile=profile))
        except PatError as error:
            warn(str(error))
    return things
