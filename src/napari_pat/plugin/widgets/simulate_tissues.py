"""Tissues in light: a labels layer, a table of what each label is made of, and the laser."""

from collections.abc import Callable
from dataclasses import astuple
from typing import Any

import numpy as np
from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QComboBox, QTableWidget, QTableWidgetItem

from napari_pat.core import checks
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.labels import Labels
from napari_pat.phantoms.tissues import TISSUES, WAVELENGTH, Tissue
from napari_pat.plugin.from_layers import current_index, is_labels, placed, read_classes
from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.form import Form, typed_number
from napari_pat.plugin.kit.rows import Rows
from napari_pat.workflows.tissue_simulation import Lighting, known_tissue

# In the order of a Tissue's fields: the heading, its unit in the Tissue's, and the limits in that unit.
_PROPERTIES = (
    ("μa (1/cm)", 100, (0, 1e5)),
    ("μs (1/cm)", 100, (0, 1e4)),
    ("g", 1, (-0.999, 0.999)),
    ("Speed (m/s)", 1, checks.SOUND_SPEED_RANGE),
    ("Density (kg/m³)", 1, (0.5, 25_000)),
    ("dB/cm at 1 MHz", 1, (0, 100)),
)
_OWN = "own"
_MAX_LABELS = 256


class TissueChoice(Rows):
    """One column a label. What is typed for a class stays while the layer is painted on, or another is chosen."""

    changed = Signal()

    def __init__(self, dock: Dock, grid: Callable[[], Grid]):
        super().__init__()
        self._dock, self._grid = dock, grid
        self._columns: list[tuple[int, str]] = []
        self._remembered: dict[tuple[int, str], tuple[str, list[str]]] = {}
        self._watched: Any = None
        self._later = QTimer(self)
        self._later.setSingleShot(True)
        self._later.timeout.connect(dock.guarded(self.refresh))
        self.layer = self.add(dock.picker(is_labels, none="none"), "Labels", "The frame in view is simulated.")
        hint = f"Choose a tissue, or type its numbers. The built-in optics are for {WAVELENGTH:g} nm."
        self.table = self.add(QTableWidget(1 + len(_PROPERTIES), 0), tooltip=hint)
        self.table.setVerticalHeaderLabels(["Tissue", *(heading for heading, *_ in _PROPERTIES)])
        left, top = self.table.verticalHeader(), self.table.horizontalHeader()
        assert left is not None and top is not None
        left.setMinimumSectionSize(20)
        left.setDefaultSectionSize(23)
        top.setDefaultSectionSize(96)
        self.table.setFixedHeight(210)
        self.form = self.add(Form(Lighting, "the light", first=["source", "solver"], more="Light settings"))
        self.table.cellChanged.connect(self._typed)
        self.layer.changed.connect(dock.guarded(self._chosen))

    def labels(self, grid: Grid) -> Labels:
        """The frame in view. A layer in pixels is laid on `grid`."""
        if (layer := self.layer.value) is None:
            raise PatError("Choose the labels to simulate, or press Paint to draw some.")
        image = placed(layer, grid)
        frame = min(current_index(self._dock.viewer, layer)[0], len(image.values) - 1)
        names = read_classes(layer) if is_labels(layer) else None
        return Labels(image.values[frame].max(0).astype(np.int32), image.grid, classes=names, name=layer.name)

    def tissues(self, labels: Labels) -> dict[int, Tissue]:
        """The table's tissues for these labels, but for those whose column is empty."""
        self._list(labels)
        found = {}
        for column, (number, _) in enumerate(self._columns):
            if any(texts := self._texts(column)):
                values = []
                for text, (heading, unit, limits) in zip(texts, _PROPERTIES, strict=True):
                    name = f"{heading} of class {number}"
                    values.append(unit * checks.number(typed_number(text, name), name, *limits))
                found[number] = Tissue(*values)
        return found

    def refresh(self) -> None:
        if self.layer.value is not None:
            self._list(self.labels(self._grid()))

    def choose(self, column: int, name: str) -> None:
        """Fill a column with a built-in tissue."""
        if name in TISSUES:
            values = zip(astuple(TISSUES[name]), _PROPERTIES, strict=True)
            self._set(column, name, [f"{value / unit:g}" for value, (_, unit, _) in values])

    def _list(self, labels: Labels) -> None:
        if len(numbers := np.unique(labels.values).tolist()) > _MAX_LABELS:
            raise PatError(f"{labels.name} holds {len(numbers)} labels, past the limit of {_MAX_LABELS}. Merge some.")
        if (columns := [(number, labels.classes.get(number, "")) for number in numbers]) == self._columns:
            return
        self._remembered |= {key: (self._menu(i).currentText(), self._texts(i)) for i, key in enumerate(self._columns)}
        self._columns = columns
        self.table.setColumnCount(len(columns))
        self.table.setHorizontalHeaderLabels([f"{n} {name}".strip() if n else "unlabelled" for n, name in columns])
        for column, key in enumerate(columns):
            menu = QComboBox()
            menu.addItems([_OWN, *TISSUES])
            menu.currentTextChanged.connect(lambda name, column=column: self.choose(column, name))
            self.table.setCellWidget(0, column, menu)
            self._set(column, *self._remembered.get(key, (_OWN, [""] * len(_PROPERTIES))))
            if key not in self._remembered:
                self.choose(column, next((name for name, x in TISSUES.items() if x is known_tissue(*key)), _OWN))

    def _set(self, column: int, name: str, texts: list[str]) -> None:
        for part in (menu := self._menu(column), self.table):
            part.blockSignals(True)
        menu.setCurrentText(name)
        for row, text in enumerate(texts, 1):
            self.table.setItem(row, column, QTableWidgetItem(text))
        for part in (menu, self.table):
            part.blockSignals(False)

    def _texts(self, column: int) -> list[str]:
        cells = (self.table.item(row + 1, column) for row in range(len(_PROPERTIES)))
        return [cell.text().strip() if cell else "" for cell in cells]

    def _menu(self, column: int) -> Any:
        return self.table.cellWidget(0, column)

    def _typed(self, _: int, column: int) -> None:
        self._menu(column).setCurrentText(_OWN)

    def _chosen(self) -> None:
        if self._watched is not None:
            self._watched.events.paint.disconnect(self._painted)
        if (layer := self.layer.value) is not None:
            layer.events.paint.connect(self._painted)
        self._watched = layer
        self.refresh()
        self.changed.emit()

    def _painted(self) -> None:
        # The event comes before the pixels change.
        self._later.start(200)
