"""The Recognize widget."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from html import escape
from typing import TYPE_CHECKING, Any

from magicgui.widgets import ComboBox
from qtpy.QtWidgets import QLabel

from napari_pat.core.errors import PatError
from napari_pat.core.labels import Labels, class_colour
from napari_pat.core.progress import Steps
from napari_pat.core.scan import Scan
from napari_pat.nets.model import SUFFIX, Model, load_recogniser
from napari_pat.plugin import view
from napari_pat.plugin.from_layers import is_scan, labels_of, scan_of
from napari_pat.plugin.kit.choosers import follow_newest
from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.stale_note import StaleNote
from napari_pat.plugin.kit.table import Table
from napari_pat.plugin.layers import image_layer, recognised_labels_layer
from napari_pat.plugin.session import session_of
from napari_pat.plugin.show import find, put
from napari_pat.plugin.viewer.staleness import Snapshot, track_layer

if TYPE_CHECKING:
    from napari_pat.methods.recognition import Recognition

SHIPPED = "simulated arteries"


class RecognizeWidget(Dock):
    """Add a scan's image, its named labels and their confidence as layers."""

    def __init__(self, napari_viewer: Any):
        super().__init__(napari_viewer)
        self._session = session_of(self.viewer)
        self.scan = self.rows.add(self.picker(is_scan), "Scan", "Every frame of it is reconstructed and labelled.")
        follow_newest(self.viewer, self.scan, is_scan)
        hint = "The shipped model knows only simulated arteries. Annotate and train an irr-net for your own tissue."
        self.model = self.rows.add(ComboBox(choices=lambda _: self._models()), "Model", hint)
        self.rows.add(self.button("Open a model…", self._ask_model, "The file of a trained irr-net."), "")
        self.legend = self.rows.add(QLabel(), "Classes")
        self.rows.show_row(self.legend, False)
        self.table = self.rows.add(Table("classes"))
        self.stale_note = self.footer.add(StaleNote(self.viewer, "Recognize again.", self.table))
        hint = "Open the scan in Annotate with these labels, marked as model-labelled, to correct and train on."
        self.correct_button = self.button("Correct in Annotate", self.send_to_annotate, hint)
        self.correct_button.enabled = False
        start_button = self.button("Recognize", self.start, "Add the image and its labels as layers.", main=True)
        self.footer.add_across(self.correct_button, start_button)
        self._recognised: tuple[Scan, Any] | None = None  # the scan and the labels layer of `found`
        self.found: Recognition | None = None
        self._session.models_changed.connect(self._offer_newest)
        self._offer_newest()

    def open_model(self, path: str) -> None:
        def done(model: Model) -> None:
            self._session.add_model(model.name, model)
            self.model.value = f"model: {model.name}"

        self.run(lambda: load_recogniser(path), done, message="Opening the model")

    def start(self) -> None:
        if self.scan.value is None or (scan := scan_of(self.scan.value)) is None:
            raise PatError("Open a scan first. File > Open Sample has a simulated artery.")
        model = None if self.model.value == SHIPPED else self._session.models[self.model.value.removeprefix("model: ")]
        speed = self._session.speed_of(scan)
        snapshot = Snapshot(self.viewer, self.scan.value, get_settings=partial(self._session.speed_of, scan))

        def work() -> Steps[Recognition]:
            from napari_pat.methods.recognition import recognize_steps

            return recognize_steps(scan, model, sound_speed=speed)

        self.run(work, lambda found: self._done(scan, found, snapshot), message="Recognising")

    def send_to_annotate(self) -> None:
        assert self._recognised is not None and self.found is not None
        scan, layer = self._recognised
        # The layer may already have been corrected with napari's brush.
        painted = labels_of(layer)
        labels = Labels(painted.values, self.found.labels.grid, classes=self.found.classes)
        view.dock(self.viewer, "Annotate").correct_recognition(scan, replace(self.found, labels=labels))

    def _done(self, scan: Scan, found: Recognition, snapshot: Snapshot) -> Iterator[None]:
        self.stale_note.track(snapshot)
        self.found, background = found, next(iter(found.classes))
        # The earlier labels may have been corrected by hand, so they are hidden rather than replaced.
        if (earlier := find(self.viewer, ("recognize", id(scan), "labels"))) is not None:
            earlier.visible = False
        made = {
            "image": image_layer(found.image, scan, name=f"{scan.name} recognised image"),
            "confidence": image_layer(found.confidence, scan, name=f"{scan.name} confidence", visible=False),
            "labels": recognised_labels_layer(found.labels, scan, f"{scan.name} recognised labels"),
        }
        view.one_panel(self.viewer)
        layers, self.correct_button.enabled = {}, False
        for name, data in made.items():
            layers[name] = put(self.viewer, ("recognize", id(scan), name), data)
            track_layer(self.viewer, layers[name], snapshot)
            yield
        view.bring_forward(self.viewer, layers["image"])
        view.look_at(self.viewer, layers["image"])
        keys = [f'<font color="{class_colour(n)}">■</font> {escape(name)}' for n, name in found.classes.items()]
        self.legend.setText("<br>".join(keys[1:]))
        self.rows.show_row(self.legend, True)
        self._recognised, self.correct_button.enabled = (scan, layers["labels"]), bool(found.labels.values.any())
        table = found.table
        areas = [name for name in table.columns if name.endswith("(mm²)")][1:]
        columns = ["frame", "class", "confidence", *(name for name in areas if table[name].any())]
        self.table.set(table, columns + ["reason"] * bool(table["reason"].any()))
        start = "Only the background was found. The" if (found.labels.values == background).all() else "The"
        status = f"{start} class {found.classes[background]!r} is left clear."
        self.say(f"{status if self.correct_button.enabled else 'No frame was labelled.'} {found.caveat}")

    def _models(self) -> list[str]:
        models = self._session.models.items()
        return [SHIPPED, *(f"model: {name}" for name, model in models if model.description.classes)]

    def _offer_newest(self) -> None:
        known = self.model.choices
        self.model.reset_choices()
        if self.model.choices != known or self.model.value == SHIPPED:
            self.model.value = self.model.choices[-1]

    def _ask_model(self) -> None:
        if path := self.ask_path("Open a model", f"Models (*{SUFFIX})"):
            self.open_model(path)
