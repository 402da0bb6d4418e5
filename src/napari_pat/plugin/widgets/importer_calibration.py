"""Import's rows for a measured impulse response and for per-element delays or radii."""

from functools import partial
from pathlib import Path

from qtpy.QtCore import Qt, Signal

from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.rows import Rows

_FILTERS = "Tables and arrays (*.csv *.txt *.tsv *.dat *.mat *.npy *.npz *.h5 *.hdf5);;All (*)"
_ROWS = {
    "impulse_response": ("Response", "One measured pulse, with a time column or a variable fs. Its delay is removed."),
    "delays": ("Delays", "The time by which each channel is late, with its unit: s, us, ns or samples."),
    "radii": ("Radii", "Each element's distance from the centre of the ring or bowl."),
}


class CalibrationFiles(Rows):
    """The selected files, in `paths` by their keyword in `pat.read`."""

    changed = Signal()

    def __init__(self, dock: Dock):
        super().__init__()
        self.paths: dict[str, Path] = {}
        self._dock, self._buttons = dock, {}
        for name, (label, tooltip) in _ROWS.items():
            self._buttons[name] = dock.button("Open…", partial(self._prompt_for_file, name), tooltip)
            self._buttons[name].native.setMinimumWidth(1)
            clear_button = dock.button("✕", partial(self.set_path, name, None), "Do not use this file.")
            clear_button.max_width = 28
            self.add_across(self._buttons[name], clear_button, label=label, tooltip=tooltip)

    def set_path(self, name: str, path: str | Path | None) -> None:
        """Select the file for the keyword `name`, or none."""
        self.paths.pop(name, None)
        self.paths |= {name: Path(path)} if path else {}
        button = self._buttons[name].native
        text = button.fontMetrics().elidedText(Path(path).name if path else "Open…", Qt.TextElideMode.ElideMiddle, 140)
        button.setText(text.replace("&", "&&"))
        self.changed.emit()

    def _prompt_for_file(self, name: str) -> None:
        if path := self._dock.ask_path(f"Open the {name.replace('_', ' ')}", _FILTERS):
            self.set_path(name, path)
