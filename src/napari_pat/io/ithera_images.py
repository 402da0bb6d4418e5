"""The images that an iThera scanner keeps beside a scan: reconstructions, unmixed maps and ultrasound."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.io.damage import optional
from napari_pat.io.ithera_header import MEASUREMENT, Header
from napari_pat.io.msot_frame import MsotFrame
from napari_pat.io.safe_xml import Element
from napari_pat.io.source import Source
from napari_pat.io.stored import Stored
from napari_pat.io.study import find_file


@dataclass(frozen=True)
class _Layout:
    """The pixels of one image. Old software stores the axes (+u, -v), and new software (+v, +u)."""

    shape: tuple[int, ...]
    spacing: float
    center: list[float] | None = None
    old: bool = False


@dataclass(frozen=True)
class VendorImages:
    """`offsets` and `ultrasound` hold, for each (frame, wavelength), its place in the `.bin` and in the `.us` file."""

    header: Header
    frame: MsotFrame
    frames: pd.DataFrame
    wavelengths: list[float]
    offsets: NDArray[np.intp]
    ultrasound: NDArray[np.intp]

    def all(self) -> list[Image]:
        """Reconstructions first. A frame that an image set does not cover is NaN."""
        images: list[Image] = []
        recons = {node.findtext("GUID"): node for node in self.header.root.iterfind("ReconNodes/*")}
        for node in recons.values():
            with optional(f"the scanner's reconstruction {_name(node)!r}", self.header.path):
                images.append(self._reconstruction(node))
        for node in self.header.root.iterfind("MspNodes/*"):
            with optional(f"the scanner's unmixed maps {_name(node)!r}", self.header.path):
                images += self._unmixed(node, recons[node.findtext("ReconGUID")])
        if (self.ultrasound >= 0).any() and (path := self.header.sibling(".us")):
            with optional("the ultrasound", path):
                images.append(self._ultrasound(path))
        return images

    def _reconstruction(self, node: Element) -> Image:
        index, count = self._coverage(node)
        array, grid = self._planes(self._file("RECONs", node), self._layout(node), count)
        settings = {tag: text for tag in ("Method", "TrimSpeedOfSound") if (text := node.findtext(tag))}
        image = self._image(array.gathered(index), grid, f"iThera {_name(node)}", kind="pressure", settings=settings)
        return image.replace(wavelengths=self.wavelengths)

    def _coverage(self, node: Element) -> tuple[NDArray[np.intp], int]:
        """The image of a reconstruction for each (frame, wavelength), or -1, and how many images it has."""
        entries = node.findall("ReconFrames/*")
        made_from = {
            int(x.text or -1): i for i, entry in enumerate(entries) for x in entry.iterfind("ScanFramesID/int")
        }
        index = [made_from.get(offset, -1) for offset in self.offsets.ravel().tolist()]
        return np.reshape(index, self.offsets.shape), len(entries)

    def _unmixed(self, node: Element, recon: Element) -> list[Image]:
        slices = node.findall("SlicesFrame/MspSliceFrame")
        covered = self._coverage(recon)[0].max(axis=1)
        # Shots that the scanner averaged share an image, and so a slice.
        sweeps, sweep = np.unique(covered[covered >= 0], return_inverse=True)
        if len(slices) != len(sweeps):
            raise PatError(f"it has {len(slices)} slices for {len(sweeps)} sweeps, so their frames are unknown.")
        places: dict[str, NDArray[np.intp]] = {}
        for row, entry in enumerate(slices):
            for part in entry.iterfind("ComponentList/MspSliceComponent"):
                column = places.setdefault(part.findtext("ComponName") or "", np.full(len(slices), -1))
                column[row] = self.header.number("IDOffset", within=part)
        count = 1 + max(int(column.max()) for column in places.values())
        array, grid = self._planes(self._file("MSPs", node), self._layout(recon), count)
        images = []
        for name, column in places.items():
            index = np.full((len(covered), 1), -1)
            index[covered >= 0, 0] = column[sweep]
            title = f"iThera {name} ({_name(node)})"
            images.append(self._image(array.gathered(index), grid, title, kind="concentration"))
        return images

    def _ultrasound(self, path: Path) -> Image:
        if (view := self.header.root.find(MEASUREMENT + "ULTRA-SOUND-FIELD-OF-VIEW")) is not None:
            layout = self._stated_layout(view)
        else:
            side = int(self.header.number(MEASUREMENT + "ULTRA-SOUND-RESOLUTION"))
            layout = _Layout((side, side), self.header.number(".//UltraSoundPixelSize"))
        count = path.stat().st_size // (4 * math.prod(layout.shape))
        array = Stored.binary(Source(path), "<f4", (count, *layout.shape))
        array, grid = self.frame.image(array, layout.spacing, layout.center)
        index = np.where(self.ultrasound < count, self.ultrasound, -1)
        image = self._image(array.gathered(index), grid, "ultrasound", kind="ultrasound")
        return image.replace(wavelengths=self.wavelengths)

    def _layout(self, node: Element) -> _Layout:
        if (view := node.find("{*}FIELD-OF-VIEW")) is not None:
            return self._stated_layout(view)
        side = int(self.header.number("Resolution", within=node))
        return _Layout((side, side), self.header.number("Roi", within=node) / side, old=True)

    def _stated_layout(self, view: Element) -> _Layout:
        counts, extents, center = (
            np.array([self.header.number(f"{{*}}{tag}/{{*}}{axis}", 0, view) for axis in "XYZ"])
            for tag in ("PixelCount", "Extents", "Center")
        )
        used = np.flatnonzero(counts > 1)
        pitches = extents[used] / counts[used]
        if not len(used) == len(self.frame.axes) == 2 or not np.allclose(pitches, pitches[0], rtol=0.01, atol=0):
            raise PatError("only planes of square pixels can be read.")
        middle = np.zeros(3)
        middle[list(self.frame.axes)] = center[used]
        return _Layout(tuple(int(n) for n in counts[used[::-1]]), pitches.mean(), middle.tolist())

    def _file(self, folder: str, node: Element) -> Path:
        # Found among the folder's entries, so a GUID cannot lead out of it.
        name = f"{node.findtext('GUID')}.bin"
        if (path := find_file(find_file(self.header.path.parent, folder), name)) is None:
            raise PatError(f"{folder}/{name} is missing.")
        return path

    def _planes(self, path: Path, layout: _Layout, count: int) -> tuple[Stored, Grid]:
        # The header does not reliably tell float32 from float64, but the file's size does.
        width = path.stat().st_size / (count * math.prod(layout.shape))
        if width not in (4, 8):
            raise PatError(f"{path.name} does not hold {count} images of {layout.shape} float32 or float64 pixels.")
        array = Stored.binary(Source(path), f"<f{width:g}", (count, *layout.shape))
        if layout.old:
            array = array.arranged([0, 2, 1]).flipped(1)
        return self.frame.image(array, layout.spacing, layout.center)

    def _image(self, values: Any, grid: Grid, name: str, **notes: Any) -> Image:
        provenance = {"imported": "iThera"} | notes
        return Image(values, grid, frames=self.frames, provenance=provenance, name=name, source=self.header.path)


def _name(node: Element) -> str:
    return node.findtext("Name") or "unnamed"
