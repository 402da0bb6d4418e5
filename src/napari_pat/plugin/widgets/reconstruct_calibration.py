"""The Reconstruct widget's choice of calibration."""

from typing import Any

from magicgui.widgets import CheckBox
from qtpy.QtCore import QSignalBlocker, Signal

from napari_pat.core.calibration import Calibration
from napari_pat.plugin.kit.rows import Note, Rows


class CalibrationControls(Rows):
    """Holds the `calibration` argument of `reconstruct`, and reports what was estimated."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.result: Calibration | None = None
        tooltip = "Estimate from the signals whatever the file does not state."
        self.automatic = self.add(CheckBox(value=True), "Automatic", tooltip)
        self.note = self.add(Note())
        self.automatic.changed.connect(lambda: self.changed.emit())

    @property
    def value(self) -> Calibration | str:
        """The result of Calibrate if there is one, or else "auto" or "none"."""
        return self.result or ("auto" if self.automatic.value else "none")

    def load(self, value: Any) -> None:
        """Take a `calibration` argument, without emitting `changed`."""
        if isinstance(value, dict):
            value = Calibration.from_dict(value)
        self.result = value if isinstance(value, Calibration) else None
        with QSignalBlocker(self):
            self.automatic.value = value != "none"
        self.automatic.enabled = self.result is None

    def show_summary(self, calibration: Calibration | None) -> None:
        """Show the estimates that the image in view was made with."""
        self.note.say(calibration.describe() if calibration else "")
        lines = (f"{name}: {value:.2f}" for name, value in (calibration.confidence if calibration else {}).items())
        self.note.setToolTip("\n".join(["Confidence", *lines]))
