"""The choice of a detector array, for Simulate and for Import."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from magicgui.widgets import ComboBox
from qtpy.QtCore import Signal

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.array_shapes import Array
from napari_pat.core.arrays import ARRAYS, array
from napari_pat.io.draft import Incomplete
from napari_pat.io.positions import read_positions
from napari_pat.plugin.from_layers import is_scan, scan_of
from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.form import Form
from napari_pat.plugin.kit.rows import Rows

UNCHOSEN, POSITIONS, LIKE_SCAN = "choose…", "positions", "as in an open scan"
_HELP = "A scanner's preset, a shape with its sizes, a file of positions, or the array of an open scan."


class ArrayChoice(Rows):
    """A preset, a shape, positions from a file, or the scanner of an open scan. Each remembers its settings.

    For signals that are already `recorded`, nothing is chosen beforehand and only the array's sizes are asked.
    An array that is chosen with none of `fitting_counts` elements is given the first of them.
    """

    changed = Signal()

    def __init__(self, dock: Dock, *, recorded: bool = False):
        super().__init__()
        self._dock, self._recorded = dock, recorded
        self._forms: dict[str, Form] = {}
        self._offered: dict[str, Callable[[], Acquisition]] = {}
        self._positions: Any = None
        self.fitting_counts: list[int] = []
        self.choice = self.add(ComboBox(choices=self._choices), "Detector array", _HELP)
        self.scan = self.add(dock.picker(is_scan), "Scan", "The scan whose detectors and their response are taken.")
        self.file_button = self.add(
            dock.button("Open positions…", self._ask, "One row an element: x, y and optionally z, in m or mm."), "File"
        )
        self._show_settings()
        self.choice.changed.connect(self._chosen)
        self.scan.changed.connect(lambda: self.choice.value == LIKE_SCAN and self.changed.emit())

    @property
    def form(self) -> Form | None:
        """The settings of the chosen array, if it has any."""
        return self._forms.get(self.choice.value)

    def acquisition(self) -> Acquisition:
        name = self.choice.value
        if name == UNCHOSEN:
            raise Incomplete("Choose the detector array.")
        if name in self._offered:
            return self._offered[name]()
        if name == LIKE_SCAN:
            if self.scan.value is None or (scan := scan_of(self.scan.value)) is None:
                raise Incomplete("Open a scan first, or choose another array.")
            return scan.acquisition
        if name == POSITIONS and self._positions is None:
            raise Incomplete("Open a file of positions first.")
        positions = {"positions": self._positions} if name == POSITIONS else {}
        return array(name, **self._forms[name].values(), **positions)

    def offer(self, name: str, make: Callable[[], Acquisition] | None) -> None:
        """List and choose an array that came from elsewhere, or withdraw it, without emitting `changed`."""
        self._offered.pop(name, None)
        self._offered |= {name: make} if make else {}
        with self.choice.changed.blocked():
            before = self.choice.value
            self.choice.reset_choices()
            self.choice.value = name if make else before if before in self.choice.choices else self.choice.choices[0]
        self._show_settings()

    def open_positions(self, path: str | Path) -> None:
        self._positions = read_positions(path)
        self.file_button.text, self.file_button.tooltip = f"{len(self._positions)} positions", Path(path).name
        self.select(POSITIONS)
        self._chosen()

    def select(self, name: str) -> None:
        """Choose a listed array without emitting `changed`."""
        with self.choice.changed.blocked():
            self.choice.value = name
        self._show_settings()

    def _choices(self, _: Any) -> list[str]:
        return [UNCHOSEN] * self._recorded + [*self._offered, *ARRAYS, LIKE_SCAN]

    def _ask(self) -> None:
        if path := self._dock.ask_path("Open element positions", "Positions (*.csv *.txt *.mat *.npy);;All (*)"):
            self.open_positions(path)

    def _chosen(self) -> None:
        self._show_settings()
        form, counts = self.form, [str(count) for count in self.fitting_counts]
        if counts and form and "elements" in form.controls and form.controls["elements"].value not in counts:
            form.set({"elements": counts[0]})
        self.changed.emit()

    def _show_settings(self) -> None:
        name = self.choice.value
        if name in ARRAYS and name not in self._forms:
            self._forms[name] = self.add(self._new_form(name))
            self._forms[name].changed.connect(self.changed)
        for other, form in self._forms.items():
            self.show_row(form, other == name and bool(form.controls))
        self.show_row(self.scan, name == LIKE_SCAN)
        self.show_row(self.file_button, name == POSITIONS)
        self.choice.tooltip = ARRAYS[name].__doc__ if name in ARRAYS else _HELP

    def _new_form(self, name: str) -> Form:
        # Positions are not typed, so their form holds only what all arrays share.
        model = Array if name == POSITIONS else ARRAYS[name]
        if self._recorded:
            return Form(model, "the array", skip=Array.model_fields)
        sizes = [field for field in model.model_fields if field not in Array.model_fields]
        return Form(model, "the array", first=sizes or ["sampling_rate", "wave_model"], more="Array settings")
