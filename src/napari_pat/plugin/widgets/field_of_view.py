"""The field of view: typed in mm, or drawn as a rectangle."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field
from qtpy.QtCore import QTimer, Signal

from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.settings import Settings
from napari_pat.plugin.from_layers import regions_of
from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.drawing import resume_drawing, start_drawing
from napari_pat.plugin.kit.form import Form
from napari_pat.plugin.kit.rows import Rows

_LENGTH: dict[str, Any] = {"unit": "m"}


class _Extent(Settings):
    size: tuple[Annotated[float, Field(gt=0, le=10)], ...] | None = Field(
        None, description="Along x, y and, for a volume, z. One number makes them equal.", json_schema_extra=_LENGTH
    )
    center: tuple[float, ...] | None = Field(
        None, title="Centre", description="x, y and z. y points down.", json_schema_extra=_LENGTH
    )
    spacing: float | None = Field(
        None, ge=1e-8, le=0.01, title="Pixel", description="The side of a pixel.", json_schema_extra=_LENGTH
    )


class FieldOfView(Rows):
    """Empty fields take the values of the scan's default grid, which they show in grey."""

    changed = Signal()

    def __init__(self, dock: Dock):
        super().__init__()
        self._dock = dock
        self.default = Grid((1, 1), 1e-4)
        self._drawing: Any = None
        self.form = self.add(Form(_Extent, "the field of view"))
        self.draw_button = dock.button("Draw a rectangle", self.draw, "Drag over the part to reconstruct.")
        self.reset_button = dock.button("Whole view", self.reset, "Go back to the scan's own field of view.")
        self.add_across(self.draw_button, self.reset_button)
        self.form.changed.connect(self.changed)

    def grid(self) -> Grid:
        extent, default = self.form.settings(), self.default
        size, spacing = extent.size or _size(default), extent.spacing or default.spacing
        if len(size) not in (1, default.ndim):
            raise PatError(f"The size of this field of view takes one number or {default.ndim}, with commas between.")
        if extent.center and len(extent.center) != default.ndim:
            raise PatError(f"The centre of this field of view takes {default.ndim} numbers, with commas between.")
        sides = np.broadcast_to(size, default.ndim)[::-1]
        return Grid([max(1, round(side / spacing)) for side in sides], spacing, extent.center or default.center)

    def chosen(self) -> Grid | None:
        """None while the fields are empty, which leaves the grid to the method: a trained model may have its own."""
        return self.grid() if any(self.form.values().values()) else None

    def load(self, default: Grid, chosen: Grid | None) -> None:
        """Turn to another scan, without emitting `changed`."""
        own = self.set_default(default)
        chosen = chosen or default
        given = {"size": _size(chosen), "center": chosen.center, "spacing": chosen.spacing}
        self.form.set({name: None if value == own[name] else value for name, value in given.items()})

    def set_default(self, default: Grid) -> dict[str, Any]:
        """Let the empty fields take the values of `default`, and return those by the fields' names."""
        self.default = default
        values: dict[str, Any] = {"size": _size(default), "center": default.center, "spacing": default.spacing}
        for name, value in values.items():
            hint = ", ".join(f"{number * 1e3:.4g}" for number in np.ravel(value))
            self.form.controls[name].native.setPlaceholderText(hint)
        return values

    def reset(self) -> None:
        self.load(self.default, None)
        self.changed.emit()

    def draw(self) -> None:
        viewer = self._dock.viewer
        # The layer is hidden and used again, as napari holds the window up for tenths of a second to remove one.
        if self._drawing in viewer.layers:
            self._drawing.data = []
            resume_drawing(viewer, self._drawing, "add_rectangle")
        else:
            self._drawing = start_drawing(viewer, "field of view", "add_rectangle")
            self._drawing.events.data.connect(self._drawn)
        self._dock.say("Drag a rectangle over the part to reconstruct.")

    def _drawn(self, event: Any) -> None:
        if event.action == "added":
            # napari is still inside its mouse handler, which needs the layer.
            QTimer.singleShot(0, self._dock.guarded(self._take_rectangle))

    def _take_rectangle(self) -> None:
        if shapes := regions_of(self._drawing):
            grid, corners = self.grid(), shapes[-1].vertices
            size, center = np.ptp(corners, axis=0), (corners.min(axis=0) + corners.max(axis=0)) / 2
            if size.min() < 4 * grid.spacing:
                raise PatError("The rectangle is under four pixels wide. Press, drag and let go to draw a larger one.")
            self._drawing.mode, self._drawing.visible = "pan_zoom", False
            self._dock.viewer.layers.selection.clear()
            self.form.set({"size": (*size.round(5), *_size(grid)[2:]), "center": (*center.round(5), *grid.center[2:])})
            self.changed.emit()


def _size(grid: Grid) -> tuple[float, ...]:
    return tuple(side * grid.spacing for side in grid.shape[::-1])
