"""The Measure widget."""

from typing import Any

import numpy as np
import pandas as pd
from magicgui.widgets import CheckBox, ComboBox, LineEdit

from napari_pat.analysis.measuring import STATISTICS
from napari_pat.analysis.motion import SteadySettings
from napari_pat.core.errors import PatError
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.plugin import from_layers as read
from napari_pat.plugin import view
from napari_pat.plugin.kit.choosers import choose_first, follow_newest
from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.form import Form
from napari_pat.plugin.kit.plot import Plot
from napari_pat.plugin.kit.rows import on_edit
from napari_pat.plugin.kit.stale_note import StaleNote
from napari_pat.plugin.kit.table import Table
from napari_pat.plugin.layers import MM, first_frame, labels_layer, regions_layer
from napari_pat.plugin.show import add
from napari_pat.plugin.viewer.staleness import Snapshot
from napari_pat.plugin.widgets.batch_recipe import RecipeButtons, tables_behind
from napari_pat.plugin.widgets.measure_plots import CursorSpectrum, draw_course
from napari_pat.plugin.widgets.measure_request import (
    Request,
    check_repeatable,
    list_unedited_maps,
    marked_regions,
    read_maps,
    stored_as,
)
from napari_pat.plugin.widgets.projection import ProjectionSection
from napari_pat.workflows.recipe_work import Tables


class MeasureWidget(Dock):
    """Statistics of regions over time, and the spectrum under the cursor."""

    def __init__(self, napari_viewer: Any):
        super().__init__(napari_viewer)
        rows = self.rows
        self.image = rows.add(self.picker(read.is_image), "Image", "Choosing one unmixed map measures them all.")
        follow_newest(self.viewer, self.image)
        marks = self.picker(lambda layer: read.is_shapes(layer) or read.is_labels(layer), none="Whole image")
        self.regions = rows.add(marks, "Regions", "Shapes or labels: drawn, painted, or stored with the scan.")
        draw = self.button("Draw", self.new_shapes, "Add a layer for polygons. A double click ends each.")
        paint = self.button("Paint", self.new_labels, "Add a layer to paint in. It holds for all frames.")
        rows.add_across(draw, paint, label="New regions")
        hint = "Type a name and press Enter. It goes to the selected shapes or else the last one, or the label in use."
        self.name = rows.add(LineEdit(), "Region's name", hint)
        self.name.native.setPlaceholderText("for the one just drawn")
        on_edit(self.name, self.guarded(self.rename))
        motion = rows.section("Motion")
        self.scored = motion.add(CheckBox(), "Score motion", "Compare each frame with its neighbours.")
        self.motion = motion.add(Form(SteadySettings, "motion"))
        self.motion.setEnabled(False)
        self.scored.changed.connect(lambda on: self.motion.setEnabled(on))
        self.spectrum = rows.section("Spectrum under the cursor").add(CursorSpectrum(self, self._spectral_layer))
        self.projection = rows.add(ProjectionSection(self, self._layer))
        self.image.changed.connect(self._update_projection)
        self._update_projection()
        self._add_results()
        self._chosen: list[Any] = []
        self.regions.native.activated.connect(self._regions_chosen)
        self.image.changed.connect(lambda: self._offer_regions())
        for picker in (self.image, self.regions):
            picker.changed.connect(self.stale_note.refresh)
        self._offer_regions()

    def _add_results(self) -> None:
        hint = "What to plot. ratio_of_sums is sO2 with each pixel weighted by its blood."
        self.statistic = self.rows.add(ComboBox(choices=[*STATISTICS, "ratio_of_sums", "motion"]), "Plot", hint)
        self.statistic.changed.connect(self.guarded(self._draw))
        self.plot = self.rows.add(Plot(140))
        self.table = self.rows.add(Table("measurements"), tooltip="Wavelengths are in nm, and time is in s.")
        self.table.view.setFixedHeight(150)
        self.stale_note = self.footer.add(StaleNote(self.viewer, "Measure again.", self.plot, self.table))
        self.recipe = self.footer.add(RecipeButtons(self, self._describe))
        self.footer.add(self.button("Measure", self.start, "Measure each region on every frame.", main=True))
        self.result = pd.DataFrame()
        self._measured: Any = None
        self._offer_result(False)

    def reset_choices(self, *_: Any) -> None:
        super().reset_choices()
        self._offer_regions()

    def new_shapes(self) -> None:
        self._adopt(regions_layer((), read.scan_of(self._layer())), "add_polygon")

    def new_labels(self) -> None:
        image = read.image_of(layer := self._layer())
        blank = Labels(np.zeros(image.grid.shape, np.uint8), image.grid, name="painted regions")
        self._adopt(labels_layer(blank, read.scan_of(layer) or image), "paint")

    def rename(self) -> None:
        layer, name = self.regions.value, self.name.value.strip()
        if read.is_shapes(layer) and layer.nshapes:
            names = np.array(layer.features.get("name", [""] * layer.nshapes), object)
            names[list(layer.selected_data) or -1] = name
            layer.features = layer.features.assign(name=names)
            # Otherwise the next shape would take this name too, and the two would be measured as one.
            layer.feature_defaults = {"name": "", **({"frames": ""} if "frames" in layer.features else {})}
            layer.refresh_text()
        elif read.is_labels(layer):
            classes = read.read_classes(layer) | {layer.selected_label: name or f"label {layer.selected_label}"}
            layer.features = {"index": list(classes), "class": list(classes.values())}
        else:
            raise PatError("Draw or paint a region first.")

    def start(self) -> None:
        layer = self._layer()
        maps, scan, marks = read_maps(layer), read.scan_of(layer), self.regions.value
        image = maps.image if maps else read.image_of(layer)
        motion = self.motion.values() if self.scored.value else None
        if motion is not None and "unmix" in image.provenance:
            raise PatError("Motion is scored before unmixing. Choose the image, or a map from the Unmix widget.")
        # Regions count the frames of the scan, of which the image may hold only some.
        if (first := first_frame(image, scan)) is not None and "frame" not in image.frames:
            image = image.replace(frames=image.frames.assign(frame=first + np.arange(len(image.frames))))
        regions = marked_regions(marks, layer, image)
        if marks is not None:
            view.set_visible(marks, True)  # so that the user sees what the numbers belong to
        request = Request(image, maps, regions, motion, read.grid_of(layer), list_unedited_maps(self.viewer, layer))
        tables = tables_behind(layer)
        snapshot = Snapshot(self.viewer, layer, marks, get_settings=lambda: (self.image.value, self.regions.value))
        self.run(request.steps, lambda table: self._done(layer, request, tables, table, snapshot), message="Measuring")

    def _done(self, layer: Any, request: Request, tables: Tables, table: pd.DataFrame, snapshot: Snapshot) -> None:
        self.result, self._measured = table, (layer, request, tables)
        self.stale_note.track(snapshot)
        size, power = ("area", 2) if "area" in table else ("volume", 3)
        shown = table.assign(**{f"{size}_mm{power}": table[size] * MM**power}, z_mm=table["z"] * MM)
        lead = shown.filter(["region", "frame", "quantity", "wavelength", "mean", "std", f"{size}_mm{power}"]).columns
        self.table.set(shown, [*lead, *shown.columns.drop([*lead, size, "z"])])
        self._offer_result(True)
        frames = table.drop_duplicates("frame")
        spoiled = frames["spoiled"].sum() if "spoiled" in frames else 0
        text = f"Measured {len(frames)} of {request.image.shape[0]} frames"
        text += f", {spoiled} of them spoiled." if spoiled else "."
        if len(frames) < request.image.shape[0] and request.motion is None:
            text += " The others have no region."
        self.say(text)
        self._draw()

    def _offer_result(self, there: bool) -> None:
        self.rows.show_row(self.statistic, there)
        self.footer.show_row(self.recipe, there)

    def _offer_regions(self) -> None:
        """Turn to the regions in view, or else the scan's own. What the user has chosen stays."""
        scan = None if self.image.value is None else read.scan_of(self.image.value)

        def suits(layer: Any) -> bool:
            return layer is not None and read.scan_of(layer) in (None, scan)

        if self.regions.value in self._chosen or suits(self.regions.value):
            return
        in_view = choose_first(self.regions, lambda layer: suits(layer) and layer.visible)
        if not in_view and not choose_first(self.regions, lambda layer: suits(layer) and read.scan_of(layer)):
            self.regions.value = None

    def _regions_chosen(self) -> None:
        self._chosen = [self.regions.value]

    def _draw(self) -> None:
        layer, request, _ = self._measured
        table = self.result
        if request.maps:
            table = table[table["quantity"] == layer.metadata["provenance"]["quantity"]]
        draw_course(self.plot, table, self.statistic.value, read.current_index(self.viewer, layer)[1])

    def _describe(self) -> tuple[Any, Tables, Labels | None]:
        layer, request, behind = self._measured
        check_repeatable(layer)
        regions = request.regions
        tables = behind | ({} if request.motion is None else {"steady": request.motion})
        if name := stored_as(regions, read.scan_of(layer)):
            return layer, tables | {"measure": {"stored": name}}, None
        if isinstance(regions, Labels):
            return layer, tables | {"measure": {}}, regions
        return layer, tables | {"measure": {"regions": regions}}, None

    def _layer(self) -> Any:
        if self.image.value is None:
            raise PatError("There is no image to measure. Open a scan, or reconstruct one.")
        return self.image.value

    def _update_projection(self) -> None:
        self.projection.setVisible(self.image.value is not None and self.image.value.ndim == 5)

    def _spectral_layer(self) -> tuple[Any, Image]:
        maps = read_maps(layer := self._layer())
        return layer, maps.image if maps else read.image_of(layer)

    def _adopt(self, layer_data: Any, mode: str) -> None:
        self.viewer.dims.ndisplay = 2
        layer = add(self.viewer, layer_data)
        layer.mode = mode
        self.reset_choices()
        self.regions.value = layer
