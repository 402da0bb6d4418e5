"""The Simulate widget: an object, an array that is drawn as it is edited, and a medium give a scan."""

from typing import Any

import numpy as np
from qtpy.QtCore import QTimer

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.field_of_view import default_grid
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.medium import Medium
from napari_pat.core.scan import Scan
from napari_pat.physics.response import frequency_limit
from napari_pat.physics.simulation import simulate_steps
from napari_pat.physics.simulation_settings import SimulationSettings
from napari_pat.plugin import view
from napari_pat.plugin.from_layers import placed
from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.form import Form
from napari_pat.plugin.kit.rows import Note, Section
from napari_pat.plugin.layers import detectors_layer, image_layer, labels_layer
from napari_pat.plugin.show import add, find, put, show
from napari_pat.plugin.viewer.rendering import OBLIQUE_ANGLES
from napari_pat.plugin.widgets.array_choice import ArrayChoice
from napari_pat.plugin.widgets.field_of_view import FieldOfView
from napari_pat.plugin.widgets.simulate_medium import MediumChoice
from napari_pat.plugin.widgets.simulate_source import FROM_LAYER, PREVIEW, SourceChoice
from napari_pat.plugin.widgets.simulate_tissues import TissueChoice
from napari_pat.workflows.tissue_simulation import simulate_tissues_steps

_ARRAY = ("simulate", "array")


class SimulateWidget(Dock):
    def __init__(self, napari_viewer: Any):
        super().__init__(napari_viewer)
        self._default: Grid | None = None
        self._simulating = False
        self.array = self.rows.add(ArrayChoice(self))
        self.source = self.rows.add(SourceChoice(self))
        self.tissues = self.rows.add(TissueChoice(self, lambda: self._describe()[1]))
        self.rows.show_row(self.tissues, False)
        self.form = self.rows.add(
            Form(SimulationSettings, "the simulation", first=["snr", "seed"], more="Attenuation and solver")
        )
        self.view = self.rows.section("Field of view").add(FieldOfView(self))
        self._uneven = self.rows.add(Section("Uneven medium"))
        self.medium = self._uneven.rows.add(MediumChoice(self))
        self.summary = self.footer.add(Note())
        self.paint_button = self.button("Paint", self.paint, "Add an empty layer on the field of view, to paint on.")
        self.start_button = self.button("Simulate", self.start, "Add the simulated scan to the viewer.", main=True)
        self.footer.add_across(self.paint_button, self.start_button)
        self.source.changed.connect(self._show_source)
        self.tissues.changed.connect(self.guarded(lambda: self.draw() if self.source.lit else None))
        for part in (self.array, self.source, self.form, self.view):
            part.changed.connect(self.guarded(self.draw))
        # Opening the widget must not cover what the user is looking at.
        QTimer.singleShot(0, self.guarded(lambda: self._describe() if len(self.viewer.layers) else self.draw()))

    def draw(self) -> None:
        """Show the array and the phantom as they are set now."""
        acquisition, grid = self._describe()
        old = find(self.viewer, _ARRAY)
        if old is not None and min(old.ndim, 3) != grid.ndim:
            # A layer is refilled only with data of its own dimension.
            self.viewer.dims.ndisplay = 2
            for layer in filter(None, (find(self.viewer, PREVIEW), old)):
                self.viewer.layers.remove(layer)
        view.one_panel(self.viewer)
        detectors = put(self.viewer, _ARRAY, detectors_layer(acquisition, name="array"))
        view.set_visible(detectors, True)
        self.viewer.layers.move(self.viewer.layers.index(detectors), len(self.viewer.layers))
        if grid.ndim == 3 and detectors is not old and self.viewer.dims.ndim in (3, 5):
            # One slice would show only a few of the detectors.
            self.viewer.dims.ndisplay, self.viewer.scene.camera.angles = 3, OBLIQUE_ANGLES
        simulating = self.busy and self._simulating
        if not self.source.drawn:
            if not simulating:
                self.runner.cancel()
            self._hide(find(self.viewer, PREVIEW))
            self._look(detectors, self._layer)
            return

        def shown(image: Image) -> None:
            if detectors not in self.viewer.layers:
                return
            layer = put(self.viewer, PREVIEW, image_layer(image, name="phantom", contrast_limits=(0, 1)))
            for other in self.viewer.layers:
                # Earlier results lie in the same place, on other grids.
                if isinstance(other.metadata.get("pat"), Image):
                    view.set_visible(other, other is layer)
            view.bring_forward(self.viewer, layer)
            self._look(detectors, layer)
            self.say("")

        make = self.source.maker(grid, self.form.settings().seed)
        if not simulating:
            self._simulating = False
            self.run(make, shown, message="Drawing", live=True)

    def paint(self) -> None:
        grid = self._describe()[1]
        self.viewer.dims.ndisplay = 2
        layer = add(self.viewer, labels_layer(Labels(np.zeros(grid.shape, np.uint8), grid, name="painting")))
        layer.mode, layer.brush_size = "paint", 3
        self.reset_choices()
        if self.source.lit:
            self.tissues.layer.value = layer
        else:
            self.source.layer.value, self.source.choice.value = layer, FROM_LAYER
        self.viewer.layers.selection.active = layer
        view.look_at(self.viewer, layer)
        self.say("Paint the object, then press Simulate.")

    def start(self) -> None:
        (acquisition, grid), settings = self._describe(), self.form.settings()
        self._simulating = True
        if self.source.lit:
            labels = self.tissues.labels(grid)
            job = (labels, acquisition, self.tissues.tissues(labels))
            given = settings.model_dump(exclude={"attenuation"}) | {"light": self.tissues.form.values()}
            self.run(lambda: simulate_tissues_steps(*job, **given), self._done, message="Simulating")
            return
        make = self.source.maker(grid, settings.seed)
        outside: dict[str, Any] = {"sound_speed": acquisition.sound_speed, "density": Medium.density}
        arguments = settings.arguments(**self.medium.maps(grid, **outside, attenuation=settings.attenuation))
        self.run(lambda: simulate_steps(make(), acquisition, **arguments), self._done, message="Simulating")

    @property
    def _layer(self) -> Any:
        """The layer that is simulated, if any."""
        return None if self.source.drawn else (self.tissues if self.source.lit else self.source).layer.value

    def _show_source(self) -> None:
        # Tissues bring their own medium.
        self.rows.show_row(self.tissues, self.source.lit)
        self.rows.show_row(self._uneven, not self.source.lit)
        self.form.controls["attenuation"].enabled = not self.source.lit

    def _describe(self) -> tuple[Acquisition, Grid]:
        """The array and the grid that are set now, which the note sums up."""
        acquisition = self.array.acquisition()
        default, before = default_grid(acquisition), self._default
        if default != before:
            # Only what the user typed outlasts a change of array; a 2-D view does not fit a volume.
            typed = self.view.form.values() if before and before.ndim == default.ndim else {}
            self.view.load(default, None)
            self.view.form.set(typed)
            self._default = default
        grid = self.view.grid()
        if self._layer is not None:
            grid = placed(self._layer, grid).grid
        self.summary.say(
            f"{len(acquisition.detectors)} detectors, {acquisition.samples} samples. "
            f"{grid.describe()}, "
            f"which carry up to {frequency_limit(grid.spacing, acquisition.sound_speed) / 1e6:.3g} MHz."
        )
        return acquisition, grid

    def _done(self, scan: Scan) -> None:
        view.one_panel(self.viewer)
        # They would cover the result.
        self._hide(find(self.viewer, PREVIEW), find(self.viewer, _ARRAY), self._layer)
        show(scan, self.viewer)
        if self.warning.text() and (frame := self.parentWidget()):
            frame.raise_()  # or the Reconstruct widget would cover the warning

    def _hide(self, *layers: Any) -> None:
        for layer in filter(None, layers):
            view.set_visible(layer, False)

    def _look(self, *layers: Any) -> None:
        view.fit(self.viewer, [layer for layer in layers if layer is not None and layer in self.viewer.layers])
