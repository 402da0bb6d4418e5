"""What the steps of a recipe are, and what they work on."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from pprint import pformat
from typing import Any, ClassVar

import pandas as pd

from napari_pat.analysis.measuring import IMAGE
from napari_pat.analysis.motion import numbered_frames
from napari_pat.analysis.unmixing import Maps
from napari_pat.core.calibration import Calibration
from napari_pat.core.errors import PatError, warn
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.progress import Steps
from napari_pat.core.scan import Layer, Scan
from napari_pat.core.settings import Settings
from napari_pat.core.stack import blocks
from napari_pat.workflows.batch_checkpoint import Checkpoints

# A recipe as plain data: each step's settings, under its name.
Tables = dict[str, dict[str, Any]]
RECOGNIZED_LAYERS = ("confidence", "labels")


@dataclass
class Block:
    """A few frames on their way through the steps. `layers` holds what is made of them, by name.

    `start` is the index of its first frame if it is computed from signals, and None if its image was loaded.
    """

    scan: Scan | None
    layers: dict[str, Image | Labels] = field(default_factory=dict)
    maps: Maps | None = None
    start: int | None = None

    @property
    def image(self) -> Image:
        image = self.layers[IMAGE]
        assert isinstance(image, Image)
        return image


class Work:
    """One scan on its way through a recipe.

    Attributes:
        scan: The signals, unless the file holds only an image.
        image: All frames' images, if they are on disk and need not be reconstructed.
        calibration: What was estimated from the whole scan, for every block of it.
        sound_speed: The speed in m/s that the step `autofocus` found.
        stored: The layers that came with the file.
        products: The names of the layers that the steps will make.
        facts: What goes in the scan's row of the status table.
        files: Closes the files that are being written, and keeps them only if all went well.
        planes: About how many planes a block holds.
        checkpoints: Where reconstructed blocks are stored until the scan is done.
        notices: The warnings so far, which a resumed run repeats.
    """

    def __init__(self, path: Path, folder: Path, device: str | None, checkpoints: Checkpoints):
        self.path, self.folder, self.device = path, folder, device
        self.scan: Scan | None = None
        self.image: Image | None = None
        self.calibration: Calibration | None = None
        self.sound_speed: float | None = None
        self.stored: Mapping[str, Layer] = {}
        self.products = [IMAGE]
        self.steps: dict[str, Step] = {}
        self._tables: list[pd.DataFrame] = []
        self.facts: dict[str, Any] = {}
        self.files = ExitStack()
        self.planes = 32
        self.checkpoints = checkpoints
        self.notices: list[str] = []

    @property
    def frames(self) -> pd.DataFrame:
        """The frames that come out."""
        return numbered_frames(self._input.frames)

    @property
    def wavelengths(self) -> tuple[float, ...] | None:
        source = self._input
        return source.wavelengths if isinstance(source, Image) else source.acquisition.wavelengths

    @property
    def _input(self) -> Scan | Image:
        source = self.image or self.scan
        assert source is not None
        return source

    def signals(self, step: str) -> Scan:
        """The scan, which the step of this name cannot do without."""
        if self.scan is None:
            raise PatError(f"The step {step!r} needs signals, but an image was read. Remove that step from the recipe.")
        return self.scan

    def add_rows(self, table: pd.DataFrame) -> None:
        """Keep some measurements. Small tables weigh far more than their rows, so those of a size are merged."""
        if len(table):
            self._tables.append(table)
        while len(self._tables) > 1 and len(self._tables[-2]) <= len(self._tables[-1]):
            self._tables[-2:] = [pd.concat(self._tables[-2:], ignore_index=True)]

    def table(self) -> pd.DataFrame:
        """All measurements so far."""
        return pd.concat(self._tables, ignore_index=True) if self._tables else pd.DataFrame()

    def blocks(self) -> Iterator[Block]:
        """Load the frames, a few at a time. Those that an interrupted run reconstructed come with their layers."""
        source, frames, start = self._input, self.frames, 0
        scan = self.scan and self.scan.replace(layers={})
        if isinstance(source, Image):
            for values in blocks(source.values, self.planes):
                table = frames.iloc[start : (start := start + len(values))]
                signals = scan and scan.select(frames=table["frame"].to_numpy())
                yield Block(signals, {IMAGE: source.replace(values=values, frames=table)})
            return
        assert scan is not None
        for layers, state in self.checkpoints.load(frames, scan.source):
            self.facts |= state["facts"]
            for message in state["notices"]:
                warn(message)
            rows = slice(start, start := start + len(layers[IMAGE].values))
            yield Block(scan.select(frames=rows).replace(frames=frames.iloc[rows]), dict(layers))
        for values in blocks(scan.select(frames=slice(start, None)).signals if start else scan.signals, self.planes):
            table = frames.iloc[start : start + len(values)]
            yield Block(scan.replace(signals=values, frames=table, pulse_energy=None), start=start)
            start += len(values)

    def save_checkpoint(self, block: Block) -> None:
        """Store what was computed from the signals of `block`, unless it is the last."""
        if block.start is not None and block.start + len(block.image.frames) < len(self._input.frames):
            layers = {name: layer for name, layer in block.layers.items() if name in (IMAGE, *RECOGNIZED_LAYERS)}
            self.checkpoints.save(
                block.start, len(self._input.frames), layers, {"facts": self.facts, "notices": self.notices}
            )


class Step:
    """One table of a recipe. Building it checks the table, and each scan gets a step of its own.

    `paths` names the settings that hold files. A step that is `implied` runs even if the recipe leaves it out.
    """

    name: ClassVar[str]
    model: ClassVar[type[Settings]]
    paths: ClassVar[tuple[str, ...]] = ()
    implied: ClassVar[bool] = False

    def __init__(self, table: Mapping[str, Any]):
        self.table = dict(table)
        self.settings: Any = self.model.checked(table, f"the step {self.name!r}")

    @classmethod
    def files(cls, table: Mapping[str, Any]) -> list[str]:
        """The keys of `table` that name files."""
        return [key for key in cls.paths if isinstance(table.get(key), str)]

    def effect(self) -> dict[str, Any]:
        """Every setting, as plain data. Two tables with the same effect give the same results."""
        return dict(self.settings.model_dump(mode="json"))

    def open(self, work: Work) -> None:
        """Check the step against the scan's header. It must be quick, as plans call it for every scan."""

    def prepare(self, work: Work) -> Steps[None]:
        """Do what needs the scan as a whole."""
        yield from ()

    def apply(self, work: Work, block: Block) -> Steps[None]:
        """Do the work on a few frames."""
        yield from ()

    def python(self, recipe: Tables) -> list[str]:
        """The lines of a script that do the same."""
        raise NotImplementedError


def call(target: str, function: str, *positional: str, **keywords: Any) -> str:
    """A line of Python. `positional` is code, and the keywords are plain values."""
    arguments = [*positional, *(f"{key}={literal(value)}" for key, value in keywords.items())]
    line = f"{target} = {function}({', '.join(arguments)})"
    return line if len(line) <= 100 else f"{target} = {function}(\n    " + ",\n    ".join(arguments) + ",\n)"


def literal(value: Any) -> str:
    """Plain data as Python, in which a user's text stays text."""
    if isinstance(value, str):
        return repr(value)
    return pformat(value, width=96, compact=True, sort_dicts=False).replace("\n", "\n    ")
