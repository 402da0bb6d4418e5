"""The Train widget."""

from __future__ import annotations

from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from magicgui.widgets import ComboBox

from napari_pat.core.errors import PatError
from napari_pat.core.labels import Labels
from napari_pat.core.progress import Steps
from napari_pat.nets.model import SUFFIX, Model
from napari_pat.nets.registry import NETWORKS
from napari_pat.plugin import view
from napari_pat.plugin.kit.choosers import path_field
from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.form import Form
from napari_pat.plugin.kit.plot import Plot
from napari_pat.plugin.kit.rows import Rows
from napari_pat.plugin.layers import image_layer, recognised_labels_layer
from napari_pat.plugin.session import session_of
from napari_pat.plugin.show import find, put
from napari_pat.plugin.widgets.train_data import FOLDER, LABELLED, DataChoice
from napari_pat.training.run import Run
from napari_pat.workflows.naming import unused_path

if TYPE_CHECKING:
    from napari_pat.training.loop import Snapshot

FINE_TUNE = "learned (fine-tune)"
_FROM_DATA = ("detectors", "classes", "one_class", "recognition")
_PREVIEW, _LABELS_PREVIEW = ("train", "preview"), ("train", "labels")


class TrainWidget(Dock):
    def __init__(self, napari_viewer: Any):
        super().__init__(napari_viewer)
        self._stop = Event()
        self.network = self.rows.add(ComboBox(choices=[FINE_TUNE, *NETWORKS]), "Network")
        self._forms: dict[str, Form] = {}
        self._architecture = self.rows.add(Rows())
        self.data = self.rows.add(DataChoice(self))
        self.budget = self.rows.add(Form(Run, "training", first=["minutes"], more="Training settings"))
        self.device = self.rows.add(ComboBox(choices=["auto", "cpu", "cuda", "mps"]), "Device", "auto prefers a GPU.")
        hint = "It always holds the best weights so far. Choose an unfinished run's file to resume it."
        self.file = self.rows.add(path_field("w", filters=f"*{SUFFIX}"), "Save as", hint)
        self.file.value = unused_path(Path.home() / "napari-pat models", "model ", SUFFIX)
        self.plot = self.footer.add(Plot(140))
        self.start_button = self.button("Train", self.start, "Train, with the curves and a preview.", main=True)
        self.stop_button = self.button("Stop and keep", self._stop_and_keep, "End now, with the best weights so far.")
        self.footer.add_across(self.stop_button, self.start_button)
        self.network.changed.connect(lambda: self._show_architecture())
        self.runner.started.connect(lambda: self._enable(True))
        self.runner.ended.connect(lambda: self._enable(False))
        self._show_architecture()
        self._enable(False)

    def use_annotations(self, folder: Path) -> None:
        """Get ready to learn the classes that Annotate has saved in a folder."""
        self.network.value = next(name for name, kind in NETWORKS.items() if kind.recognises)
        self.data.kind.value, self.data.folder.value = FOLDER, folder

    def start(self) -> None:
        name, path = self.network.value, Path(str(self.file.value))
        if not path.name:
            raise PatError("Choose the file to save the model as.")
        settings = self._forms[name].values() if name in self._forms else {}
        options = settings | self.budget.values() | {"device": self.device.value}
        out, make = path if path.suffix.lower() == SUFFIX else Path(f"{path}{SUFFIX}"), self.data.maker()
        self._stop = stop = Event()

        def work() -> Steps[Model]:
            from napari_pat.training.loop import train_steps

            return train_steps("learned" if name == FINE_TUNE else name, make(), out=out, stop=stop, **options)

        self.run(work, self._done, preview=self._show, message="Training")

    def _stop_and_keep(self) -> None:
        self._stop.set()

    def _show(self, snapshot: Snapshot) -> None:
        self._draw(snapshot.model.description.training)
        new = find(self.viewer, _PREVIEW) is None
        layer = put(self.viewer, _PREVIEW, image_layer(snapshot.image, name="training preview"))
        if snapshot.labels is not None:
            self._show_labels(snapshot.labels)
        if new:
            view.look_at(self.viewer, layer)

    def _show_labels(self, labels: Labels) -> None:
        """Refill the label preview. It cannot be painted in, so no stroke is lost."""
        layer_data = recognised_labels_layer(labels, None, "training preview labels")
        layer = find(self.viewer, _LABELS_PREVIEW)
        previous = None if layer is None else layer.metadata["pat"]
        if previous is not None and (previous.grid, previous.classes) == (labels.grid, labels.classes):
            layer.data = layer_data[0]
        else:
            if layer is not None:
                self.viewer.layers.remove(layer)
            layer = put(self.viewer, _LABELS_PREVIEW, layer_data)
        layer.editable = False

    def _draw(self, training: dict[str, Any]) -> None:
        from matplotlib.colors import to_hex

        losses = [(step, float("nan") if loss is None else loss) for step, loss, _ in training["history"]]
        scores = training["dice"] or [(step, score) for step, _, score in training["history"]]
        with self.plot.draw("step") as left:
            left.locator_params("x", integer=True)
            for axes, values, name, turn in (
                (left, scores, "Dice" if training["dice"] else "validation (dB)", "C0"),
                (left.twinx(), losses, "loss", "C1"),
            ):
                colour = to_hex(turn)  # now, while the plot's own colours are in force
                axes.plot(*zip(*values, strict=True), color=colour, marker=".")
                axes.set_ylabel(name, color=colour)

    def _done(self, model: Model) -> None:
        training = model.description.training
        self._draw(training)
        session_of(self.viewer).add_model(model.name, model)
        self.file.value = unused_path(Path(str(self.file.value)).parent, "model ", SUFFIX)
        use = "a model in Recognize" if model.description.classes else "a method in Reconstruct and Compare"
        outcome = f"Validation went from {training['history'][0][2]:.1f} to {training['best']:.1f} dB."
        best_step = max(training["history"], key=lambda row: row[2])[0]
        if (dice := dict(training["dice"]).get(best_step)) is not None:
            is_holdout = training["data"]["has_holdout_subjects"]
            outcome = f"Dice is {dice:.2f} on {'held-out subjects' if is_holdout else 'the training frames'}."
        self.say(f"{outcome} {model.name!r} is now {use}, and is saved as {model.path}.")

    def _show_architecture(self) -> None:
        name = self.network.value
        if name in NETWORKS and name not in self._forms:
            form = Form(
                NETWORKS[name], "the network", first=["size", "inputs"], skip=_FROM_DATA, more="Network settings"
            )
            self._forms[name] = self._architecture.add(form)
        for other, form in self._forms.items():
            self._architecture.show_row(form, other == name)
        self.rows.show_row(self._architecture, name in NETWORKS)
        if name in NETWORKS and NETWORKS[name].recognises and self.data.kind.value not in (FOLDER, LABELLED):
            self.data.kind.value = LABELLED
        self.network.tooltip = NETWORKS[name].__doc__ if name in NETWORKS else "Adapt the shipped network to your data."

    def _enable(self, running: bool) -> None:
        self.start_button.enabled, self.stop_button.enabled = not running, running
