"""The sound speed: a slider that says where its value came from, and a second speed for the body."""

from typing import Any

import numpy as np
from magicgui.widgets import CheckBox
from qtpy.QtCore import QSignalBlocker, Qt, Signal
from qtpy.QtWidgets import QDoubleSpinBox, QSlider

from napari_pat.core.acquisition import ASSUMED_SOUND_SPEED, CALIBRATED, Acquisition
from napari_pat.core.checks import SOUND_SPEED_RANGE
from napari_pat.core.errors import PatError
from napari_pat.core.regions import Region
from napari_pat.plugin.from_layers import is_shapes, regions_of
from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.drawing import start_drawing
from napari_pat.plugin.kit.rows import Note, Rows
from napari_pat.plugin.layers import MM, regions_layer
from napari_pat.plugin.show import add, find
from napari_pat.plugin.view import set_visible

BY_HAND = "set by hand"
_FOUND = "found outline"


class SpeedSlider(Rows):
    """A number with a slider beneath it. `source` is None while the value is the scan's own."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.source: str | None = None
        self._own = (ASSUMED_SOUND_SPEED, "")
        self._has_map = False
        self.box = self.add(_speed_box(), "Sound speed", "Drag until fine vessels are sharpest, or use Calibrate.")
        self.slider = self.add(QSlider(Qt.Orientation.Horizontal), tooltip=self.box.toolTip())
        # Room for the longer texts, so that the rows beneath do not jump during a drag.
        self.note = self.add(Note(lines=2))
        self.note.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.box.valueChanged.connect(self.choose)
        self.slider.valueChanged.connect(self.choose)
        self._show(ASSUMED_SOUND_SPEED, None)

    @property
    def value(self) -> float | None:
        """The argument of `reconstruct`."""
        return None if self.source is None else self._speed

    def load(self, acquisition: Acquisition, speed: float | None, source: str | None, has_map: bool = False) -> None:
        """Turn to another scan, without emitting `changed`. With `has_map`, its speed is the couplant's."""
        self._has_map = has_map
        self._own = (acquisition.sound_speed, acquisition.source_of("sound_speed"))
        self._show(speed or self._own[0], source if speed else None)

    def choose(self, speed: float, source: str | None = BY_HAND) -> None:
        self._show(float(speed), source)
        self.changed.emit()

    def _show(self, speed: float, source: str | None) -> None:
        self._speed, self.source = speed, source
        own, origin = self._own
        with QSignalBlocker(self.box), QSignalBlocker(self.slider):
            self.box.setValue(speed)
            if not self.slider.isSliderDown():
                self.slider.setRange(round(min(own - 100, speed)), round(max(own + 100, speed)))
            self.slider.setValue(round(speed))
        if self._has_map:
            text = f"{source}, so the map is not used." if source else "The couplant's. The body has a map of speeds."
        else:
            default_name = "calibrated speed" if origin == CALIBRATED else "scan's own"
            text = f"{source}.\nThe {default_name} is {own:.1f} m/s." if source else origin
        self.note.setText(text[:1].upper() + text[1:])


class BodySpeed(Rows):
    """A second sound speed, inside an outline that is drawn or found."""

    changed = Signal()

    def __init__(self, dock: Dock):
        super().__init__()
        self._viewer = dock.viewer
        self._watched: Any = None
        self.enabled = self.add(
            CheckBox(), "Use two", "The slider then sets the couplant's speed, outside the outline."
        )
        self.box = self.add(_speed_box(), "In the body", "The sound speed inside the outline.")
        self.outline = self.add(dock.picker(is_shapes, none="find it"), "Outline", "The last shape of a layer is used.")
        self.draw_button = self.add(dock.button("Draw the outline", self.draw, "Click around the body; Enter ends."))
        self.enabled.changed.connect(lambda: self.changed.emit())
        self.box.valueChanged.connect(self._edited)
        self.outline.changed.connect(self._watch)

    def arguments(self) -> dict[str, Any]:
        """The arguments of `reconstruct`."""
        if not self.enabled.value:
            return {}
        if (layer := self.outline.value) is None:
            return {"body_speed": self.box.value()}
        if not (shapes := regions_of(layer)):
            raise PatError(f"Draw the body's outline in the layer {layer.name!r}, or set Outline to 'find it'.")
        return {"body_speed": self.box.value(), "outline": shapes[-1].vertices}

    def load(self, speed: float | None, outline: Any) -> None:
        """Take up a speed, or None for no second one, and the outline's layer, without emitting `changed`."""
        with QSignalBlocker(self):
            self.enabled.value = speed is not None
            self.box.setValue(speed or ASSUMED_SOUND_SPEED)
            self.outline.value = outline if outline in self.outline.choices else None

    def layer_with(self, vertices: Any) -> Any:
        """A layer with the outline of a saved result, which is added unless it was saved too."""
        if vertices is None:
            return None
        corners = np.array(vertices)[:, ::-1] * MM
        for layer in filter(is_shapes, self._viewer.layers):
            if (
                layer.nshapes
                and layer.data[-1].shape == corners.shape
                and np.allclose(layer.data[-1], corners, 0, 1e-3)
            ):
                return layer
        return add(self._viewer, regions_layer((Region("", vertices),), name="outline"))

    def draw(self) -> None:
        self.load(self.box.value(), start_drawing(self._viewer, "outline", "add_polygon"))

    def show_found(self, vertices: Any) -> None:
        """Draw the outline that was found. Choosing its layer above makes it the user's, to edit."""
        layer = find(self._viewer, _FOUND)
        if layer is None and vertices is not None:
            image = self._viewer.layers.selection.active
            layer = add(self._viewer, regions_layer((Region("", vertices),), name=_FOUND))
            self._viewer.layers.selection.active = image
            layer.metadata["key"] = _FOUND
        if layer is not None:
            set_visible(layer, vertices is not None)
            if vertices is not None:
                layer.data = [np.array(vertices)[:, ::-1] * MM]
            layer.editable = False

    def _watch(self, layer: Any) -> None:
        if layer is self._watched:
            return
        if self._watched is not None:
            self._watched.events.data.disconnect(self._redrawn)
        self._watched = layer
        if layer is not None:
            layer.metadata.pop("key", None)
            layer.editable = True
            layer.events.data.connect(self._redrawn)
        self._edited()

    def _redrawn(self, event: Any) -> None:
        if event.action in ("added", "changed", "removed"):
            self._edited()

    def _edited(self) -> None:
        if self.enabled.value:
            self.changed.emit()


def _speed_box() -> QDoubleSpinBox:
    box = QDoubleSpinBox()
    box.setRange(*SOUND_SPEED_RANGE)
    box.setDecimals(1)
    box.setSuffix(" m/s")
    box.setValue(ASSUMED_SOUND_SPEED)
    box.setKeyboardTracking(False)
    box.setAlignment(Qt.AlignmentFlag.AlignCenter)
    return box
