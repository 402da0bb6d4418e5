"""The Unmix widget."""

from collections.abc import Iterator, Sequence
from typing import Any

from magicgui.widgets import CheckBox, ComboBox
from qtpy.QtWidgets import QGridLayout, QWidget

from napari_pat.analysis.fluence import Tissue
from napari_pat.analysis.spectra import ABSORBERS, read_spectra
from napari_pat.analysis.spectral_model import SO2, SpectralModel, UnmixSettings
from napari_pat.analysis.unmixing import Maps, unmix_steps
from napari_pat.core.errors import PatError
from napari_pat.core.image import Image
from napari_pat.core.progress import Progress, Steps
from napari_pat.plugin import view
from napari_pat.plugin.contrast import limits, sample_stacks
from napari_pat.plugin.from_layers import (
    current_index,
    image_of,
    is_image,
    is_shapes,
    read_content,
    regions_of,
    scan_of,
)
from napari_pat.plugin.kit.choosers import follow_newest
from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.form import Form
from napari_pat.plugin.kit.plot import Plot
from napari_pat.plugin.kit.rows import Note
from napari_pat.plugin.layers import image_layer
from napari_pat.plugin.show import find, put
from napari_pat.plugin.viewer.staleness import Snapshot, get_base_name, track_layer
from napari_pat.plugin.widgets.batch_recipe import RecipeButtons, maps_of, tables_behind
from napari_pat.plugin.widgets.measure_request import check_repeatable
from napari_pat.workflows.recipe_work import Tables

_NO_IMAGE = "Unmixing needs an image at two wavelengths or more. Open such a scan, and reconstruct it."


class UnmixWidget(Dock):
    """Unmix an image, and show sO2 in colour over it."""

    def __init__(self, napari_viewer: Any):
        super().__init__(napari_viewer)
        self.image = self.rows.add(self.picker(_is_spectral), "Image", "An image at several wavelengths.")
        follow_newest(self.viewer, self.image)
        self._boxes = QGridLayout(self.rows.add(QWidget(), "Absorbers", "What to look for. sO2 needs HbO2 and Hb."))
        self._boxes.setContentsMargins(0, 0, 0, 0)
        self.absorbers: dict[str, CheckBox] = {}
        self.spectra: str | None = None
        self._offer(ABSORBERS, ("HbO2", "Hb"))
        hint = "A table of wavelengths in nm, then one column an absorber, such as 'my dye [1/cm]'."
        self.rows.add(self.button("Add spectra from CSV…", self._ask_spectra, hint), "")
        skip = ["absorbers", "spectra", "fluence"]
        self.form = self.rows.add(Form(UnmixSettings, "unmixing", first=["nonnegative", "threshold"], skip=skip))
        light = self.rows.section("Fluence correction")
        outlines = self.picker(is_shapes, none="No correction")
        self.body = light.add(outlines, "Body outline", "A shapes layer with one shape around the body.")
        self.tissue = light.add(Form(Tissue, "the fluence correction"))
        self.maps: Maps | None = None
        self.shown = self.rows.add(ComboBox(choices=lambda _: self._names()), "Show", "The map in view.")
        self.plot, self.summary = self.rows.add(Plot(150)), self.rows.add(Note())
        self.recipe = self.footer.add(RecipeButtons(self, self._describe))
        self.footer.add(self.button("Unmix", self.start, "Fit each pixel's spectrum, and show sO2.", main=True))
        self._anatomy: Any = None
        self._snapshot: Snapshot | None = None
        self.shown.changed.connect(self.guarded(self.show_map))
        self._offer_result(False)
        self.reset_choices()

    def reset_choices(self, *_: Any) -> None:
        super().reset_choices()
        if self.maps is None:
            self.summary.say("" if self.image.choices else _NO_IMAGE)

    def open_spectra(self, path: str) -> None:
        """Offer the absorbers of a CSV file, in place of those of any earlier one."""
        own = list(read_spectra(path, self.form.controls["spectra_unit"].value))
        self.spectra = path
        self._offer([*ABSORBERS, *own], [*self._ticked(), *own])

    def start(self) -> None:
        if (layer := self.image.value) is None:
            raise PatError(_NO_IMAGE)
        if not self._ticked():
            raise PatError("Tick at least one absorber.")
        image = image_of(layer)
        settings: dict[str, Any] = self.form.values() | {"absorbers": self._ticked(), "spectra": self.spectra}
        if self.body.value is not None:
            if len(outlines := regions_of(self.body.value, layer)) != 1:
                raise PatError(f"The body's outline is one shape, but {self.body.value.name!r} has {len(outlines)}.")
            settings["fluence"] = self.tissue.values() | {"outline": outlines[0].vertices.round(7).tolist()}
        frame = current_index(self.viewer, layer)[0]
        snapshot = Snapshot(self.viewer, layer, self.body.value)

        def work() -> Steps[tuple[Maps, SpectralModel]]:
            maps = yield from unmix_steps(image, lazy=True, **settings)
            # A new layer asks for the first frame and the one in view.
            for index in (0, frame):
                yield Progress(0.5)
                maps.residual.values[index]
            return maps, SpectralModel(maps.settings, image.wavelengths)

        self.run(work, lambda result: self._done(layer, snapshot, *result), message="Unmixing")

    def show_map(self) -> None:
        """Show the chosen map, and hide the others."""
        if (name := self.shown.value) is None:
            return
        view.one_panel(self.viewer)
        layer = find(self.viewer, ("unmix", id(self._anatomy), name)) or self._put(name)
        for other in self.viewer.layers:
            view.set_visible(other, other in (self._anatomy, layer) or (other.visible and not maps_of(other)))
        view.bring_forward(self.viewer, layer)
        self.viewer.layers.selection.active = layer

    def _put(self, name: str) -> Any:
        assert self.maps is not None
        image, anatomy = self.maps.layers()[name], self._anatomy
        style: dict[str, Any] = {"name": f"{name} of {get_base_name(anatomy)}"}
        if name == SO2:
            style["opacity"] = 0.6
        else:
            style |= {"colormap": "magma", "contrast_limits": (0, max(limits(sample_stacks(image.values))[1], 1e-30))}
        data, keywords, kind = image_layer(image, scan_of(anatomy) or self.maps.image, **style)
        keywords["metadata"]["maps"] = self.maps
        layer = put(self.viewer, ("unmix", id(anatomy), name), (data, keywords, kind))
        track_layer(self.viewer, layer, self._snapshot)
        return layer

    def _done(self, anatomy: Any, snapshot: Snapshot, maps: Maps, model: SpectralModel) -> Iterator[None]:
        before = self.shown.value
        self.maps, self._anatomy, self._snapshot = maps, anatomy, snapshot
        # Maps of the earlier settings must not pass for the new ones.
        for layer in list(self.viewer.layers):
            if (key := layer.metadata.get("key")) and key[:2] == ("unmix", id(anatomy)):
                if key[2] in maps.layers():
                    self._put(key[2])
                else:
                    self.viewer.layers.remove(layer)
        with self.shown.changed.blocked():
            self.shown.reset_choices()
            first = SO2 if maps.haemoglobin else next(iter(maps.concentrations))
            self.shown.value = before if before in maps.layers() else first
        self._offer_result(True)
        self.show_map()
        yield
        order = model.wavelengths.argsort()
        with self.plot.draw("wavelength (nm)", "absorption, scaled") as axes:
            for name, values in zip(model.names, model.scaled.T, strict=True):
                axes.plot(model.wavelengths[order], values[order], ".-", label=name)
            axes.legend(ncols=3)
        made = maps.residual.provenance
        self.summary.say(
            f"This fit can magnify errors {maps.condition:.3g} times.\n"
            f"Couplant correction: {made['couplant_correction']}.\nFluence correction: {made['fluence_correction']}."
        )

    def _describe(self) -> tuple[Any, Tables, None]:
        assert self.maps is not None
        layer = next((layer for layer in self.viewer.layers if maps_of(layer) is self.maps), None)
        if layer is None:
            raise PatError("The maps have been deleted. Unmix again.")
        check_repeatable(layer)
        return layer, tables_behind(layer), None

    def _names(self) -> list[str]:
        return list(self.maps.layers())[::-1] if self.maps else []

    def _ticked(self) -> list[str]:
        return [name for name, box in self.absorbers.items() if box.value]

    def _offer(self, names: Sequence[str], ticked: Sequence[str]) -> None:
        for box in self.absorbers.values():
            box.native.setParent(None)
        self.absorbers = {name: CheckBox(text=name.replace("&", "&&"), value=name in ticked) for name in names}
        for index, box in enumerate(self.absorbers.values()):
            self._boxes.addWidget(box.native, *divmod(index, 2))

    def _offer_result(self, there: bool) -> None:
        self.rows.show_row(self.shown, there)
        self.footer.show_row(self.recipe, there)

    def _ask_spectra(self) -> None:
        if path := self.ask_path("Open spectra", "Tables (*.csv *.txt *.tsv)"):
            self.open_spectra(path)


def _is_spectral(layer: Any) -> bool:
    if not is_image(layer) or not isinstance(layer.metadata.get("pat"), Image):
        return False
    return isinstance(image := read_content(layer), Image) and image.shape[1] > 1
