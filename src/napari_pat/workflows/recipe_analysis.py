"""The steps of a recipe that lead from images to maps, numbers and files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from napari_pat.analysis.masks import Polygon
from napari_pat.analysis.measuring import IMAGE, Measurer, check_choice
from napari_pat.analysis.spectra import read_spectra, spectrum
from napari_pat.analysis.spectral_model import SpectralModel, UnmixSettings
from napari_pat.analysis.unmixing import Unmixer
from napari_pat.core.errors import PatError, warn
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.progress import Steps
from napari_pat.core.regions import Region, Regions
from napari_pat.core.settings import Settings
from napari_pat.io.registry import read
from napari_pat.nets.model import load_recogniser
from napari_pat.workflows.naming import file_name
from napari_pat.workflows.recipe_work import RECOGNIZED_LAYERS, Block, Step, Tables, Work, call, literal
from napari_pat.workflows.streaming import FileStream


class RecognizeSettings(Settings):
    model: Path | None = Field(None, description="A trained irr-net. By default, the one for simulated arteries.")
    sound_speed: float | None = Field(None, description="By default the one that the reconstruction uses.")


class Recognize(Step):
    """Its image stands, unless the recipe also has a reconstruction. Its labels are measured."""

    name, model, paths = "recognize", RecognizeSettings, ("model",)

    def __init__(self, table: Mapping[str, Any]):
        super().__init__(table)
        self.network = load_recogniser(self.settings.model)

    def effect(self) -> dict[str, Any]:
        return super().effect() | {"digest": self.network.digest}

    def open(self, work: Work) -> None:
        work.signals(self.name)
        work.products += RECOGNIZED_LAYERS

    def apply(self, work: Work, block: Block) -> Steps[None]:
        from napari_pat.methods.recognition import recognize_steps

        if IMAGE in block.layers:  # restored from a checkpoint
            return
        assert block.scan is not None
        reconstruct = work.steps["reconstruct"]
        speed = self.settings.sound_speed or work.sound_speed or reconstruct.settings.sound_speed
        if not speed and "calibrate" in work.steps and work.calibration:
            speed = work.calibration.sound_speed
        found = yield from recognize_steps(block.scan, self.network, sound_speed=speed, device=work.device)
        block.layers |= found.layers()
        if reconstruct.table:
            del block.layers[IMAGE]
        names = filter(None, work.facts.get("classes", "").split("; "))
        work.facts["classes"] = "; ".join(dict.fromkeys([*names, *found.table["class"]]))

    def python(self, recipe: Tables) -> list[str]:
        speed = self.settings.sound_speed or recipe.get("reconstruct", {}).get("sound_speed")
        code = ["sound_speed=speed"] * ("autofocus" in recipe and not speed)
        code += ["sound_speed=calibration.sound_speed"] * ("calibrate" in recipe and not speed)
        given = self.table | ({"sound_speed": speed} if speed else {})
        line = call("found", "pat.recognize", "scan", *code, **given)
        return [line] if recipe.get("reconstruct") else [line, "image = found.image"]


class Unmix(Step):
    name, model, paths = "unmix", UnmixSettings, ("spectra",)

    def __init__(self, table: Mapping[str, Any]):
        super().__init__(table)
        chosen = self.settings
        own = read_spectra(chosen.spectra, chosen.spectra_unit) if chosen.spectra else {}
        for name in chosen.absorbers:
            spectrum(name, own)
        if chosen.wavelengths:
            SpectralModel(chosen, chosen.wavelengths)
        self.unmixer: Unmixer | None = None

    def open(self, work: Work) -> None:
        work.products += SpectralModel(self.settings, work.wavelengths).quantities

    def apply(self, work: Work, block: Block) -> Steps[None]:
        self.unmixer = self.unmixer or (yield from Unmixer.prepare(block.image, self.settings, work.device))
        block.maps = maps = yield from self.unmixer.steps(block.image)
        block.layers |= maps.layers()
        work.facts |= {key: maps.residual.provenance[key] for key in ("couplant_correction", "fluence_correction")}

    def python(self, recipe: Tables) -> list[str]:
        return [call("maps", "pat.unmix", "image", **self.table)]


class RegionSettings(Settings):
    name: str
    vertices: Polygon
    frames: tuple[int, ...] | None = None


class MeasureSettings(Settings):
    """With no regions named, the labels that an earlier step made are measured, or else the whole image."""

    regions: tuple[RegionSettings, ...] = Field((), description="Polygons in metres.")
    labels: Path | None = Field(None, description="A file of labels.")
    stored: bool | str = Field(False, description="Each scan's own regions, or its regions or labels of this name.")
    quantities: tuple[str, ...] | None = Field(None, description="The maps to measure; all by default.")

    @field_validator("regions", mode="before")
    @classmethod
    def _by_name(cls, given: Any) -> Any:
        return [{"name": k, "vertices": v} for k, v in given.items()] if isinstance(given, Mapping) else given

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.regions, self.labels, self.stored))) > 1:
            raise ValueError("give only one of regions, labels and stored")
        return self


class Measure(Step):
    name, model, paths, implied = "measure", MeasureSettings, ("labels",), True

    def __init__(self, table: Mapping[str, Any]):
        super().__init__(table)
        self.regions: Regions | Labels | None = tuple(Region(**dict(one)) for one in self.settings.regions) or None
        if self.settings.labels:
            self.regions = read(self.settings.labels)
            if not isinstance(self.regions, Labels):
                raise PatError(f"{self.settings.labels.name} holds no labels. Save a labels layer as OME-TIFF.")
        self.measurer: Measurer | None = None

    def open(self, work: Work) -> None:
        maps = [name for name in work.products[1:] if name not in RECOGNIZED_LAYERS]
        check_choice(self.settings.quantities, maps if "unmix" in work.steps else [IMAGE])
        marked = {name: layer for name, layer in work.stored.items() if not isinstance(layer, Image)}
        if (name := self.settings.stored) is True:
            self.regions = tuple(one for layer in marked.values() if isinstance(layer, tuple) for one in layer)
        elif name:
            self.regions = marked.get(name)
        elif marked and self.regions is None:
            warn(f"The scan's own regions ({', '.join(marked)}) are measured only with `stored` under [measure].")
        if name and not self.regions:
            raise PatError(f"The scan lacks the regions to measure. It has: {', '.join(marked) or 'none'}.")
        if isinstance(self.regions, Labels) and len(self.regions.values) not in (1, len(work.frames)):
            raise PatError(f"The labels have {len(self.regions.values)} frames, but the scan has {len(work.frames)}.")

    def apply(self, work: Work, block: Block) -> Steps[None]:
        made = next((layer for layer in block.layers.values() if isinstance(layer, Labels)), None)
        if self.measurer is None or (made and not self.regions):
            self.measurer = Measurer(block.image, self.regions or made, self.settings.quantities)
        work.add_rows((yield from self.measurer.steps(block.maps or block.image)))

    def python(self, recipe: Tables) -> list[str]:
        chosen = self.settings
        if chosen.labels:
            regions = f"pat.read({self.table['labels']!r})"
        elif chosen.stored is True:
            regions = "[one for layer in scan.layers.values() if isinstance(layer, tuple) for one in layer]"
        elif chosen.stored:
            regions = f"scan.layers[{chosen.stored!r}]"
        else:
            plain = (one.model_dump(mode="json", exclude_none=True).values() for one in chosen.regions)
            listed = "".join(f"    pat.Region({', '.join(map(literal, values))}),\n" for values in plain)
            regions = f"[\n{listed}]" if listed else "found.labels" if "recognize" in recipe else "None"
        subject = "maps" if "unmix" in recipe else "image"
        options = chosen.model_dump(mode="json", include={"quantities"}, exclude_none=True)
        return [f"regions = {regions}", call("table", "pat.measure", subject, "regions", **options)]


class WriteSettings(Settings):
    layers: tuple[str, ...] | None = Field(None, description="The images to write as OME-TIFF; all by default.")


class Write(Step):
    name, model, implied = "write", WriteSettings, True

    def open(self, work: Work) -> None:
        self.files_by_layer = {name: file_name(name) for name in check_choice(self.settings.layers, work.products)}
        if len({name.casefold() for name in self.files_by_layer.values()}) < len(self.files_by_layer):
            raise PatError(f"Two of {', '.join(self.files_by_layer)} would share a file name. Rename a spectrum.")
        self.streams: dict[str, FileStream] = {}

    def apply(self, work: Work, block: Block) -> Steps[None]:
        for name, file in self.files_by_layer.items():
            if name not in self.streams:
                stream = FileStream(work.folder / f"{file}.ome.tif", block.layers[name], work.frames)
                self.streams[name] = work.files.enter_context(stream)
            self.streams[name].add(block.layers[name])
        yield from ()

    def python(self, recipe: Tables) -> list[str]:
        return []  # pasting a script must not write files
