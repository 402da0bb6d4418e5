"""The Compare widget: methods side by side, with their error maps and a table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import Field
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QListWidget, QListWidgetItem

from napari_pat.core.errors import PatError
from napari_pat.core.image import Image
from napari_pat.core.scan import Scan
from napari_pat.core.settings import Settings
from napari_pat.methods.registry import METHODS
from napari_pat.plugin import view
from napari_pat.plugin.contrast import has_contrast, limits, sample_stacks, symmetric_limits
from napari_pat.plugin.from_layers import (
    current_index,
    is_image,
    is_labels,
    is_scan,
    is_shapes,
    labels_of,
    placed,
    regions_of,
    scan_of,
)
from napari_pat.plugin.kit.choosers import follow_newest
from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.form import Form
from napari_pat.plugin.kit.rows import Note
from napari_pat.plugin.kit.stale_note import StaleNote
from napari_pat.plugin.kit.table import Table
from napari_pat.plugin.layers import LayerData, image_layer
from napari_pat.plugin.panels import side_by_side
from napari_pat.plugin.session import Choices, session_of
from napari_pat.plugin.viewer.scan_labels import get_scan_label
from napari_pat.plugin.viewer.staleness import Snapshot
from napari_pat.plugin.widgets.method_choice import MethodChoice
from napari_pat.workflows.comparison import Comparison, compare_steps, label_of
from napari_pat.workflows.evaluation import own_truth

# The columns in view, with their headings and formats.
_SHOWN = {
    "psnr": ("PSNR\n(dB)", "{:.1f}"),
    "ssim": ("SSIM", "{:.3f}"),
    "residual": ("Data\nresidual", "{:.2f}"),
    "left_out_score": ("Left-out\nscore", "{:.3f}"),
    "cnr": ("CNR", "{:.1f}"),
    "seconds": ("Time\n(s)", "{:.3f}"),
}


class _Options(Settings):
    all_frames: bool = Field(False, description="Off compares only the frame and the wavelength in view.")
    sound_speed: float | None = Field(
        None, description="For every method.", json_schema_extra={"unit": "m/s", "empty": "as in Reconstruct"}
    )
    body_speed: float | None = Field(
        None,
        description="Inside the body's outline, which is found.",
        json_schema_extra={"unit": "m/s", "empty": "as in Reconstruct"},
    )
    keep: int | None = Field(
        None,
        ge=2,
        title="Keep one in",
        description="Also run each method on every n-th detector, and score how well it predicts the others.",
        json_schema_extra={"empty": "no such score"},
    )
    rescale: bool = Field(False, description="Fit each image's gain to the truth before scoring it.")


class CompareWidget(Dock):
    def __init__(self, napari_viewer: Any):
        super().__init__(napari_viewer)
        self._session = session_of(self.viewer)
        self._calls: dict[str, dict[str, Any]] = {}
        self.scan = self.rows.add(self.picker(is_scan), "Scan", "Every method reconstructs this scan.")
        follow_newest(self.viewer, self.scan, is_scan)
        tooltip = "The image to score against. A simulated scan brings its own."
        self.truth = self.rows.add(self.picker(is_image, none="the scan's own, if any"), "Truth", tooltip)
        self.methods = self.rows.add(QListWidget(), "Methods", "Tick those to compare.")
        self.methods.setFixedHeight(100)
        self.methods.setStyleSheet("QListWidget::indicator:unchecked { border: 1px solid gray; }")
        more = self.rows.section("More settings")
        marks = self.picker(lambda layer: is_labels(layer) or is_shapes(layer), none="none")
        self.regions = more.add(marks, "Regions", "For contrast and CNR, against one called background or the rest.")
        self.form = more.add(Form(_Options, "the comparison"))
        other = self.rows.section("Add a model or other settings")
        self.choice = other.add(MethodChoice(self))
        self.add_button = other.add(self.button("Add to the list", self.add_chosen, "Offer it under Methods."))
        self.start_button = self.button("Compare", self.start, "Run the ticked methods, and score them.", main=True)
        self.back_button = self.button("One panel", lambda: view.one_panel(self.viewer), "Leave the side-by-side view.")
        self.table = self.rows.add(Table("comparison", height=190))
        self.legend = self.rows.add(Note())
        self.stale_note = self.footer.add(StaleNote(self.viewer, "Compare again.", self.table))
        self.footer.add_across(self.back_button, self.start_button)
        for name in METHODS:
            self._offer(name, {"method": name}, checked=True)
        self._offer_models()
        self._session.models_changed.connect(self._offer_models)

    def add_chosen(self) -> None:
        call = self.choice.arguments()
        if isinstance(call["method"], str) and call["method"] in METHODS:
            fields = METHODS[call["method"]].model_fields
            call = {key: value for key, value in call.items() if key not in fields or value != fields[key].default}
            self._offer(label_of(call), call, checked=True)
        else:
            self._offer(self.choice.name, call, checked=True)

    def chosen(self) -> dict[str, dict[str, Any]]:
        """The ticked methods, by label."""
        items = filter(None, map(self.methods.item, range(self.methods.count())))
        return {item.text(): self._calls[item.text()] for item in items if item.checkState() == Qt.CheckState.Checked}

    def start(self) -> None:
        if self.scan.value is None or (whole := scan_of(self.scan.value)) is None:
            raise PatError("Open or simulate a scan first.")
        arguments, methods = self.form.values(), self.chosen()
        recent, truth = self._session.choices.get(whole, Choices()), own_truth(whole)
        if self.truth.value is not None:
            from napari_pat.methods.calibration.auto import choose_default_grid

            truth = placed(self.truth.value, choose_default_grid(whole, recent.exclude, recent.speed))
        arguments |= {"exclude": recent.exclude, "grid": recent.grid, "calibration": recent.calibration}
        arguments["sound_speed"] = arguments["sound_speed"] or recent.speed
        if arguments["body_speed"] is None:
            arguments |= recent.two_speeds
        marks = self.regions.value
        regions = None if marks is None else labels_of(marks) if is_labels(marks) else regions_of(marks)
        # As layers of the scan, they are cut to the frame in view along with it.
        beside = {"truth": truth, "regions": regions}
        scan = whole.replace(layers={name: layer for name, layer in beside.items() if layer is not None})
        frame = 0
        if not arguments.pop("all_frames"):
            frame, wavelength = current_index(self.viewer, self.scan.value)
            scan = scan.select(frames=frame, wavelengths=slice(wavelength, wavelength + 1))
        choices = self._session.choices
        snapshot = Snapshot(
            self.viewer,
            self.scan.value,
            self.truth.value,
            marks,
            get_settings=lambda: repr(choices.get(whole, Choices())),
        )
        self.run(
            lambda: compare_steps(scan, methods, regions=scan.layers.get("regions"), **arguments),
            lambda found: self._done(found, whole, frame, snapshot),
            message="Comparing",
        )

    def _done(self, found: Comparison, scan: Scan, frame: int, snapshot: Snapshot) -> Iterator[None]:
        self.stale_note.track(snapshot)
        table = found.table.assign(frame=found.table["frame"] + frame)
        places = ["frame", "wavelength"] if len(table) > table["method"].nunique() else []
        # Without regions, the CNR says little that the scores against the truth do not.
        scores = [name for name in _SHOWN if name in table and (name != "cnr" or self.regions.value is not None)]
        shown = {_SHOWN[name][0]: table[name].map(_SHOWN[name][1].format, na_action="ignore") for name in scores}
        self.table.set(table, table[["method", *places]].rename(columns=str.capitalize).assign(**shown))
        # One scale for all panels, or a method that is too faint would look as good as the rest.
        shared = limits(sample_stacks(*(image.values for image in found.images.values())))
        if found.truth is not None and has_contrast(true := np.asarray(found.truth)):
            shared = float(np.nanmin(true)), float(np.nanmax(true))
        swing = symmetric_limits(sample_stacks(*(image.values for image in found.error_maps.values())))
        panels = {}
        for label, image in found.images.items():
            panels["compare", "image", label] = _panel(image, scan, shared)
            panels["compare", "error", label] = _panel(found.error_maps[label], scan, swing)
        if found.truth is not None:
            panels["compare", "truth", ""] = _panel(found.truth.replace(name="true image"), scan, shared)
        meaning = "the truth minus the image" if found.truth else "the unexplained signals, back-projected"
        self.legend.say(
            f"{get_scan_label(self.viewer, scan)}: images run from {shared[0]:.3g} to {shared[1]:.3g}. "
            f"Each map shows {meaning}, within ±{swing[1]:.3g}: red where the image is too low."
        )
        yield from side_by_side(self.viewer, panels, snapshot=snapshot)

    def _offer_models(self) -> None:
        for name, model in self._session.models.items():
            self._offer(f"model: {name}", {"method": model}, checked=False)

    def _offer(self, label: str, call: dict[str, Any], checked: bool) -> None:
        self._calls[label] = call
        if not (items := self.methods.findItems(label, Qt.MatchFlag.MatchExactly)):
            items = [QListWidgetItem(label, self.methods)]
            items[0].setCheckState(Qt.CheckState.Unchecked)
        if checked:
            items[0].setCheckState(Qt.CheckState.Checked)


def _panel(image: Image, scan: Scan, scale: tuple[float, float]) -> LayerData:
    if image.wavelengths and image.shape[1] < scan.signals.shape[1]:
        # One wavelength of many is shown at them all, so that it does not vanish with the slider.
        image = image.replace(wavelengths=None, name=f"{image.name} {image.wavelengths[0]:g} nm")
    return image_layer(image, scan, contrast_limits=scale)
