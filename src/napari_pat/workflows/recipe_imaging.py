"""The steps of a recipe that lead from a file to images."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
from pydantic import Field

from napari_pat.analysis.masks import Polygon
from napari_pat.analysis.measuring import IMAGE
from napari_pat.analysis.motion import SteadySettings, steady_steps
from napari_pat.core import checks
from napari_pat.core.errors import PatError
from napari_pat.core.field_of_view import default_grid
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.medium import Medium
from napari_pat.core.progress import Progress, Steps, within
from napari_pat.core.scan import Scan
from napari_pat.core.settings import Settings
from napari_pat.io.registry import read
from napari_pat.methods.registry import choose_method
from napari_pat.nets.model import SUFFIX
from napari_pat.workflows.recipe_work import Block, Step, Tables, Work, call, literal
from napari_pat.workflows.streaming import FileStream, read_ahead

# The most pixels in the images of one block of frames.
BLOCK_PIXELS = 2**23


class ReadSettings(Settings):
    profile: Path | None = Field(None, description="A scanner profile: a bare array's description, or a calibration.")
    detectors: Path | None = Field(None, description="A file of element positions.")
    impulse_response: Path | None = Field(None, description="A file with a measured impulse response.")
    delays: Path | None = Field(None, description="A file with each element's delay.")
    radii: Path | None = Field(None, description="A file with each element's distance from the array's centre.")
    sampling_rate: float | None = Field(None, description="In Hz. It wins over the file's and the profile's.")
    start_time: float | None = Field(None, description="In s. It wins over the file's and the profile's.")
    sound_speed: float | None = Field(None, description="In m/s. It wins over the file's and the profile's.")
    wavelengths: tuple[float, ...] | None = Field(None, description="In nm. They win over the file's and profile's.")
    image: str | None = Field(None, description="An image stored with the scan, to use in place of the signals.")


class Read(Step):
    name, model, implied = "read", ReadSettings, True
    paths = ("profile", "detectors", "impulse_response", "delays", "radii")

    def open(self, work: Work) -> None:
        found = read(work.path, **self.settings.model_dump(exclude={"image"}, exclude_none=True))
        if not isinstance(found, Scan | Image):
            raise PatError(f"{work.path.name} holds neither signals nor an image.")
        work.facts["name"] = found.name
        if isinstance(found, Image):
            work.image = found
            return
        work.stored = found.layers
        if self.settings.image is None:
            work.scan = found
            return
        images = {name: layer for name, layer in found.layers.items() if isinstance(layer, Image)}
        if self.settings.image not in images:
            raise PatError(f"The scan has no image {self.settings.image!r}. It has: {', '.join(images) or 'none'}.")
        work.image = images[self.settings.image]

    def python(self, recipe: Tables) -> list[str]:
        options = {key: value for key, value in self.table.items() if key != "image"}
        stored = [f"image = scan.layers[{self.settings.image!r}]"] if self.settings.image else []
        return [call("scan", "pat.read", "path", **options), *stored]


class SelectSettings(Settings):
    frames: tuple[int, ...] | None = Field(None, description="The frames to keep, numbered from 0.")
    wavelengths: tuple[float, ...] | None = Field(None, description="The wavelengths to keep, in nm.")
    detectors: tuple[int, ...] | None = Field(None, description="The detectors to keep, numbered from 0.")


class Select(Step):
    name, model = "select", SelectSettings

    def open(self, work: Work) -> None:
        work.scan = work.signals(self.name).select(**self.settings.model_dump())
        work.stored = work.scan.layers

    def python(self, recipe: Tables) -> list[str]:
        return [call("scan", "scan.select", **self.table)]


class GridSettings(Settings):
    shape: tuple[int, ...]
    spacing: float
    center: tuple[float, ...] | None = None


class AutofocusSettings(Settings):
    grid: GridSettings | None = Field(None, description="Where to focus; by default the scan's field of view.")


class Autofocus(Step):
    name, model = "autofocus", AutofocusSettings

    def open(self, work: Work) -> None:
        work.signals(self.name)

    def prepare(self, work: Work) -> Steps[None]:
        from napari_pat.methods.calibration.calibrate import autofocus

        yield Progress(0, "Focusing")
        shared = _get_focus_arguments(work.steps["reconstruct"].table)
        work.sound_speed = autofocus(work.signals(self.name), grid=_grid(self.settings.grid), **shared)

    def python(self, recipe: Tables) -> list[str]:
        shared = _get_focus_arguments(recipe.get("reconstruct", {}))
        return [call("speed", "pat.autofocus", "scan", *_grid_code(self.table), **shared)]


class CalibrateSettings(Settings):
    grid: GridSettings | None = Field(None, description="Where the object lies; by default it is found.")
    sound_speed_map: bool = Field(False, description="Also estimate a map of sound speed.")


class Calibrate(Step):
    name, model = "calibrate", CalibrateSettings

    def open(self, work: Work) -> None:
        work.signals(self.name)

    def prepare(self, work: Work) -> Steps[None]:
        from napari_pat.methods.calibration.calibrate import calibrate_steps

        shared = _get_focus_arguments(work.steps["reconstruct"].table)
        grid, with_map = _grid(self.settings.grid), self.settings.sound_speed_map
        work.calibration = yield from calibrate_steps(work.signals(self.name), grid, with_map, **shared)

    def python(self, recipe: Tables) -> list[str]:
        options = {key: value for key, value in self.table.items() if key != "grid"}
        options |= _get_focus_arguments(recipe.get("reconstruct", {}))
        return [call("calibration", "pat.calibrate", "scan", *_grid_code(self.table), **options)]


def _get_focus_arguments(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of the step `reconstruct` that change which sound speed focuses."""
    return {key: table[key] for key in ("exclude", "body_speed", "outline") if key in table}


class MediumSettings(Settings):
    sound_speed: Any = None
    density: Any = 1000.0
    attenuation: Any = 0.0
    power: float = 1.5


class ReconstructSettings(Settings):
    """The arguments that all methods share. The rest of the table is the method's own settings."""

    method: str = "backprojection"
    grid: GridSettings | None = None
    sound_speed: float | None = None
    medium: MediumSettings | None = None
    body_speed: float | None = None
    outline: Polygon | None = None
    exclude: tuple[int, ...] = ()
    calibration: Literal["auto", "none"] | dict[str, Any] = "auto"


class Reconstruct(Step):
    name, model, implied = "reconstruct", ReconstructSettings, True

    def __init__(self, table: Mapping[str, Any]):
        super().__init__({key: value for key, value in table.items() if key in self.model.model_fields})
        own = {key: value for key, value in table.items() if key not in self.table}
        self.table, shared = dict(table), self.settings
        self.method = choose_method(shared.method, own)[1]
        for speed in {shared.sound_speed, shared.body_speed} - {None}:
            checks.sound_speed(speed)
        self.grid = _grid(shared.grid)
        self.arguments: dict[str, Any] = (
            dict(shared) | own | {"grid": self.grid, "medium": shared.medium and Medium(**dict(shared.medium))}
        )

    @classmethod
    def files(cls, table: Mapping[str, Any]) -> list[str]:
        method = table.get("method")
        return ["method"] if isinstance(method, str) and method.lower().endswith(SUFFIX) else []

    def effect(self) -> dict[str, Any]:
        return super().effect() | self.method.model_dump(mode="json") | self.method.record()

    def open(self, work: Work) -> None:
        if self.table or work.image is None:
            acquisition = work.signals(self.name).acquisition
            work.planes = min(work.planes, BLOCK_PIXELS // (self.grid or default_grid(acquisition)).size)

    def prepare(self, work: Work) -> Steps[None]:
        """Calibrate on the whole scan, as every block of frames must get the same values."""
        from napari_pat.methods.calibration.auto import resolve_calibration

        yield Progress(0, "Calibrating")
        is_needed = work.image is None and (self.table or "recognize" not in work.steps)
        is_accepted = self.settings.calibration != "auto" or self.method.accepts_calibration()
        if is_needed and is_accepted and work.scan and work.calibration is None:
            shared, speed = self.settings, work.sound_speed or self.settings.sound_speed
            medium = self.arguments["medium"]
            is_heterogeneous = shared.body_speed is not None or (medium is not None and not medium.uniform)
            work.calibration = resolve_calibration(
                shared.calibration, work.scan, shared.exclude, speed, is_heterogeneous
            )
        if work.calibration is not None:
            work.planes = min(work.planes, BLOCK_PIXELS // (self.grid or work.calibration.field_of_view).size)

    def apply(self, work: Work, block: Block) -> Steps[None]:
        from napari_pat.methods.reconstruction import reconstruct_steps

        if IMAGE in block.layers or block.scan is None:
            return
        arguments: dict[str, Any] = self.arguments | {"calibration": work.calibration, "device": work.device}
        arguments["sound_speed"] = work.sound_speed or self.settings.sound_speed
        image = block.layers[IMAGE] = yield from reconstruct_steps(block.scan, **arguments)
        if work.sound_speed:
            image.provenance["sound_speed_source"] = "found by autofocus"
        if work.calibration is not None and work.calibration.estimated:
            work.facts["calibration"] = image.provenance["calibration"]["summary"]
        work.facts["sound_speed"] = image.provenance["sound_speed"]
        # A file takes its provenance from the first block, so what differs between blocks goes to the status table.
        if (residual := image.provenance.pop("residual", None)) is not None:
            work.facts["worst_residual"] = float(
                np.fmax.reduce(np.ravel(residual), initial=work.facts.get("worst_residual", 0))
            )

    def python(self, recipe: Tables) -> list[str]:
        if "image" in recipe.get("read", {}) or ("recognize" in recipe and not self.table):
            return []
        plain = {key: value for key, value in self.table.items() if key not in ("grid", "medium")}
        code = _grid_code(self.table) + ["sound_speed=speed"] * ("autofocus" in recipe)
        code += ["calibration=calibration"] * ("calibrate" in recipe)
        if self.settings.medium:
            code.append(f"medium=pat.Medium(**{literal(self.table['medium'])})")
        return [call("image", "pat.reconstruct", "scan", *code, **plain)]


class Steady(Step):
    name, model = "steady", SteadySettings

    def prepare(self, work: Work) -> Steps[None]:
        image = work.image or (yield from within(self._spool(work), 0, 0.9))
        work.image = yield from within(steady_steps(image, **self.table), 0.9, 1)
        work.facts["spoiled_frames"] = len(work.image.provenance["spoiled_frames"])

    def _spool(self, work: Work) -> Steps[Image]:
        """Whether a frame stands out is known only once all are seen, so they wait on disk."""
        scratch = TemporaryDirectory(prefix=".frames-", dir=work.folder, ignore_cleanup_errors=True)
        path, frames, stream, done = Path(work.files.enter_context(scratch), "image.ome.tif"), work.frames, None, 0
        with closing(read_ahead(work.blocks())) as blocks, ExitStack() as files:
            for block in blocks:
                assert block.scan is not None
                start, done = done, done + len(block.scan.frames)
                yield from within(work.steps["reconstruct"].apply(work, block), start / len(frames), done / len(frames))
                stream = stream or files.enter_context(FileStream(path, block.image, frames))
                stream.add(block.image)
                work.save_checkpoint(block)
        spooled: Image = read(path)
        return spooled.replace(source=work.path)

    def python(self, recipe: Tables) -> list[str]:
        return [call("image", "pat.steady", "image", **self.table)]


def _grid(settings: GridSettings | None) -> Grid | None:
    return None if settings is None else Grid(**dict(settings))


def _grid_code(table: Mapping[str, Any]) -> list[str]:
    given = ", ".join(f"{key}={value!r}" for key, value in table.get("grid", {}).items())
    return [f"grid=pat.Grid({given})"] if given else []
