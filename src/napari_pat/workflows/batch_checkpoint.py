"""The reconstructed blocks of an unfinished scan, from which an interrupted batch resumes."""

import json
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from napari_pat.core.files import atomic_write
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.paths import strip_directories
from napari_pat.io import description

Layers = Mapping[str, Image | Labels]
# In units of a scan's images. Checkpoints must leave enough disk space for the images and maps that are results.
_FREE_SPACE_FACTOR = 8


@dataclass(frozen=True)
class Checkpoints:
    """One file for each block, named after its first frame. `directory` is specific to the scan and the recipe."""

    directory: Path

    def save(self, start: int, frame_count: int, layers: Layers, state: Mapping[str, Any]) -> None:
        """Store the layers of the block that begins at frame `start` of `frame_count`, and the plain data `state`."""
        scan_bytes = frame_count * sum(4 * layer.values[0].size for layer in layers.values())
        self.directory.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(self.directory).free < _FREE_SPACE_FACTOR * scan_bytes:
            return
        header = description.dumps({"state": state, "layers": {name: _describe(x) for name, x in layers.items()}})
        # The archive's CRC detects a file that a power failure has truncated.
        with atomic_write(self.directory / f"{start}.npz", sync=False) as partial, partial.open("wb") as file:
            np.savez(file, *(np.asarray(layer.values) for layer in layers.values()), header=header)

    def load(self, frames: pd.DataFrame, source: Path | None) -> Iterator[tuple[Layers, dict[str, Any]]]:
        """Yield the layers and state of each block in order, up to the first that is missing or damaged."""
        start = 0
        while start < len(frames):
            try:
                with (self.directory / f"{start}.npz").open("rb") as file, np.load(file) as archive:
                    header = json.loads(str(archive["header"]))
                    arrays = [archive[f"arr_{index}"] for index in range(len(header["layers"]))]
            except (OSError, ValueError, KeyError, EOFError, BadZipFile):
                return
            rows = frames.iloc[start : start + len(arrays[0])]
            layers: dict[str, Image | Labels] = {}
            for (name, entry), values in zip(header["layers"].items(), arrays, strict=True):
                entry["grid"] = Grid(**entry["grid"])
                if "classes" in entry:
                    layers[name] = Labels(values, **entry)
                else:
                    layers[name] = Image(values, frames=rows, source=source, **entry)
            yield layers, header["state"]
            start += len(rows)

    def clear(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)


def _describe(layer: Image | Labels) -> dict[str, Any]:
    if isinstance(layer, Labels):
        return {"name": layer.name, "grid": layer.grid, "classes": layer.classes}
    provenance = strip_directories(layer.provenance)
    return {"name": layer.name, "grid": layer.grid, "wavelengths": layer.wavelengths, "provenance": provenance}
