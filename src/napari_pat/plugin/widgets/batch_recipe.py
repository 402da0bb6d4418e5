"""Turn what was done in the viewer into a recipe, or into Python."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from qtpy.QtGui import QFontDatabase
from qtpy.QtWidgets import QDialog, QPlainTextEdit, QPushButton, QVBoxLayout

from napari_pat.analysis.unmixing import Maps
from napari_pat.core.acquisition import CALIBRATED
from napari_pat.core.errors import PatError, collect_notices
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.scan import Scan
from napari_pat.io.profile import Profile
from napari_pat.io.registry import read, write
from napari_pat.plugin import view
from napari_pat.plugin.from_layers import image_of, scan_of
from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.rows import Rows
from napari_pat.workflows.naming import unused_path
from napari_pat.workflows.recipe import Recipe, tables_of
from napari_pat.workflows.recipe_work import Tables

_LAYOUT = ("variable", "axes", "polarity")
_READ_VALUES = {"sampling_rate", "start_time", "sound_speed"}


def maps_of(layer: Any) -> Maps | None:
    """The unmixing that a layer shows one map of, if the Unmix widget made it."""
    maps: Maps | None = layer.metadata.get("maps")
    return maps


def tables_behind(layer: Any) -> Tables:
    """The steps that lead from a file to what a layer shows."""
    maps, scan = maps_of(layer), scan_of(layer)
    tables = tables_of(maps.image if maps else image_of(layer))
    if scan is None:
        tables.pop("reconstruct", None)  # the file is the image itself
    elif "reconstruct" not in tables:
        shown = maps.image if maps else layer.metadata["pat"]
        names = [name for name, one in scan.layers.items() if isinstance(one, Image) and one.values is shown.values]
        tables |= {"read": {"image": names[0]}} if names else {}
    return tables | ({"unmix": maps.settings.model_dump(exclude_defaults=True)} if maps else {})


class RecipeButtons(Rows):
    """`describe` gives the layer that was worked on, the steps, and any painted labels that they measure."""

    def __init__(self, dock: Dock, describe: Callable[[], tuple[Any, Tables, Labels | None]]):
        super().__init__()
        self._dock, self._describe = dock, describe
        self.add_across(
            dock.button("Save as recipe…", self._ask, "Keep these steps in a file, and open it in the Batch widget."),
            dock.button("Show as Python", self.show_python, "The same steps, to paste into the console."),
        )

    def save(self, path: str | Path) -> None:
        """Write the recipe, and beside it any labels and the scanner profile that the scan was read with."""
        layer, tables, labels = self._describe()
        path, scan = Path(path), scan_of(layer)
        Recipe(tables)  # so that a faulty one leaves no file

        if labels is not None:
            tables["measure"]["labels"] = write(unused_path(path.parent, f"{path.stem}-labels-", ".ome.tif"), labels)
        if scan and (overridden := _list_overrides(scan)):
            values = {name: getattr(scan.acquisition, name) for name in overridden & _READ_VALUES}
            if overridden - _READ_VALUES:
                file = unused_path(path.parent, f"{path.stem}-scanner-", ".toml")
                values["profile"] = write(file, Profile.from_scan(scan))
            tables["read"] = tables.get("read", {}) | values
        Recipe(tables).save(path)
        self._dock.say(f"Saved {path.name}.")

    def python(self) -> str:
        """A script that starts from the scan's file, or from the layer where no file describes itself."""
        layer, tables, labels = self._describe()
        scan, recipe, shown = scan_of(layer), Recipe(tables), f"viewer.layers[{layer.name!r}]"
        if scan is None:
            image = f"{shown}.metadata['maps'].image" if maps_of(layer) else f"from_layers.image_of({shown})"
            script = recipe.python(None, read=[f"image = {image}"], reconstruct=[])
        elif scan.source is None or _list_overrides(scan):
            later = recipe.steps()["read"].python(recipe.tables)[1:]
            script = recipe.python(None, read=[f"scan = from_layers.scan_of({shown})", *later])
        else:
            script = recipe.python(scan.source)
        if labels is not None:
            painted = f"\nregions = from_layers.labels_of(viewer.layers[{labels.name!r}])\n"
            script = script.replace("\nregions = None\n", painted)
        return "from napari_pat.plugin import from_layers\n" * ("= from_layers." in script) + script

    def show_python(self) -> None:
        script = self.python()
        dialog = QDialog(self)
        dialog.setWindowTitle("As Python")
        text, copy = QPlainTextEdit(), QPushButton("Copy")
        text.setPlainText(script)
        text.setReadOnly(True)
        text.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        copy.clicked.connect(text.selectAll)
        copy.clicked.connect(text.copy)
        column = QVBoxLayout(dialog)
        column.addWidget(text)
        column.addWidget(copy)
        dialog.finished.connect(dialog.deleteLater)
        dialog.resize(760, 460)
        dialog.show()

    def _ask(self) -> None:
        if path := self._dock.ask_path("Save the recipe", "Recipes (*.toml)", save_as="recipe.toml"):
            self.save(path)
            if view.has_window(self._dock.viewer):
                view.dock(self._dock.viewer, "Batch").recipe.value = path


def _list_overrides(scan: Scan) -> set[str]:
    """Return the settings of the step `read` that it takes to get `scan` from its file."""
    if scan.provenance.keys() >= set(_LAYOUT):  # a bare array
        return {"profile"}
    if scan.source is None:
        return set()
    try:
        with collect_notices():  # they were shown when the scan was opened
            recorded = read(scan.source).acquisition.to_dict()
    except PatError:  # the file has been moved, or does not describe itself
        return {"profile"}
    acquisition = scan.acquisition
    changed = {name for name, value in acquisition.to_dict().items() if value != recorded.get(name)}
    # Wavelengths and the field of view differ after a selection or a calibration, which `read` does not repeat.
    changed -= {"sources", "wavelengths", "couplant_transmission", "field_of_view"}
    return {
        name if name in _READ_VALUES and acquisition.source_of(name) != CALIBRATED else "profile" for name in changed
    }
