"""The controls that display and export a volume's maximum projection."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from napari_pat.analysis.projection import Projection, project
from napari_pat.core.errors import PatError
from napari_pat.core.settings import Settings
from napari_pat.plugin.from_layers import current_index, image_of, scan_of
from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.form import Form
from napari_pat.plugin.kit.rows import Section
from napari_pat.plugin.layers import MM
from napari_pat.plugin.show import show_projection
from napari_pat.plugin.viewer.staleness import Snapshot


class _ProjectionSettings(Settings):
    axis: Literal["z", "y", "x"] = Field("z", title="Along", description="The axis to take the maximum along.")
    limits: tuple[float, ...] = Field(
        (),
        title="From, to (mm)",
        description="Project only the slices between two coordinates, with a comma between.",
        json_schema_extra={"empty": "all slices"},
    )
    is_depth_coloured: bool = Field(True, title="Colour by depth", description="Hue is the position of the maximum.")


class ProjectionSection(Section):
    """`get_layer` returns the volume's layer. `dock` runs the jobs."""

    def __init__(self, dock: Dock, get_layer: Callable[[], Any]):
        super().__init__("Projection", folded=False)
        self._dock, self._get_layer = dock, get_layer
        self.form = self.rows.add(Form(_ProjectionSettings, "the projection"))
        tooltip = "Write every plane as OME-TIFF, or the one in view as a PNG figure that is coloured by depth."
        self.rows.add_across(
            dock.button("Project", self.show_projection, "Show the maximum projection as a 2-D layer."),
            dock.button("Export…", self._prompt_for_path, tooltip),
        )

    def show_projection(self) -> None:
        layer, viewer, is_coloured = self._get_layer(), self._dock.viewer, self.form.values()["is_depth_coloured"]
        scan, snapshot = scan_of(layer), Snapshot(viewer, layer)
        self._dock.run(
            self._build_job(layer),
            lambda projection: show_projection(viewer, projection, scan, is_coloured, snapshot),
            message="Projecting",
        )

    def export(self, path: str | Path, overwrite: bool = False) -> None:
        layer = self._get_layer()
        compute_projection, index = self._build_job(layer), current_index(self._dock.viewer, layer)
        self._dock.run(
            lambda: compute_projection().save(path, *index, overwrite=overwrite),
            lambda _: self._dock.say(f"Saved the projection to {path}."),
            message="Saving the projection",
            locks=True,
        )

    def _prompt_for_path(self) -> None:
        settings = self.form.values()
        suffix, filters = (".png", "PNG (*.png)") if settings["is_depth_coloured"] else (".ome.tif", "OME-TIFF (*.tif)")
        name = f"{self._get_layer().name.replace('/', '-')} {settings['axis']} projection{suffix}"
        # The dialog has asked before it returns an existing file.
        if path := self._dock.ask_path("Export the projection", filters, save_as=name):
            self.export(path, overwrite=True)

    def _build_job(self, layer: Any) -> Callable[[], Projection]:
        image, settings = image_of(layer), self.form.values()
        if len(limits := settings["limits"]) not in (0, 2):
            raise PatError(f"From, to takes two numbers with a comma between, not {len(limits)}.")
        return lambda: project(image, settings["axis"], limits=(limits[0] / MM, limits[1] / MM) if limits else None)
