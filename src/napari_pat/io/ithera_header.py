"""The XML header of an iThera MSOT scan. Tags recur with other meanings, so every path here is a full one."""

import math
from collections.abc import Callable, Mapping
from datetime import datetime, tzinfo
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from napari_pat.core import checks
from napari_pat.core.acquisition import MAX_DETECTORS
from napari_pat.core.errors import PatError
from napari_pat.io.safe_xml import Element, parse_xml
from napari_pat.io.study import find_file

HARDWARE = "HARDWARE-DESC/"
MEASUREMENT = "MEASUREMENT-DESC/"
MAX_HEADER_BYTES = 2**28
_DEFAULT_DELAY_STEP_NS = 200
_PULSE_TAGS = ("WAVELENGTH", "Z-POS", "RUN", "REPETITION", "TEMPERATURE", "POWER", "LASER-ENERGY")


class Header:
    """A parsed `.msot` file, with its namespace removed."""

    def __init__(self, path: Path):
        self.path = path
        self._rows: list[list[float]] = []
        self._stamps: list[int] = []
        # As a tree, each of a long scan's frames would take 8 kB.
        self.root = read_xml(path, {"DataModelScanFrame": self._add_pulse})
        if self.root.tag != "DataModelMsotProject":
            raise PatError(f"{path.name} is XML, but not the header of an iThera scan. Open a scan's own .msot file.")
        for part in self.root.iterfind("{Header_Schema}*"):
            for element in part.iter():
                element.tag = element.tag.removeprefix("{Header_Schema}")

    def number(self, place: str, default: float | None = None, within: Element | None = None) -> float:
        """The number at a path below the root, or below `within`."""
        text = ((self.root if within is None else within).findtext(place) or "").strip()
        if text:
            return checks.number(text, f"{place} of {self.path.name}")
        if default is None:
            raise PatError(f"{self.path.name} has no {place}, and a header without it is not supported.")
        return default

    def sibling(self, suffix: str) -> Path | None:
        """The file beside the header with its stem and this suffix, in any case."""
        return find_file(self.path.parent, self.path.stem + suffix)

    def geometry(self) -> NDArray[np.float64]:
        """Element positions as the file's (x, y, z) in metres, in channel order."""
        if elements := self.root.findall(HARDWARE + "FRAME-DESC/PROJECTION"):
            elements.sort(key=lambda element: int(element.get("number", 0)))
            values = [
                {
                    value.get("axis-ref", axis): value.text
                    for axis, value in zip("123", element.iter("VALUE"), strict=False)
                }
                for element in elements
            ]
            return np.array([[float(row.get(axis) or 0) for axis in "123"] for row in values])
        if (equal := self.root.find(HARDWARE + "FRAME-DESC/EQUAL")) is None:
            raise PatError(
                f"{self.path.name} has neither PROJECTION nor EQUAL in FRAME-DESC, so no detector positions."
            )
        start, step, end = (self.number(tag, within=equal) for tag in ("START", "STEP", "END"))
        count = checks.count(round((end - start) / step) + 1, "number of detectors", MAX_DETECTORS)
        angles = start + step * np.arange(count)
        radius = self.number("CONSTANT[@axis-ref='2']", within=equal)
        return radius * np.column_stack([np.cos(angles), np.sin(angles), np.zeros(count)])

    def get_start_time(self) -> float:
        """Return the seconds from the laser pulse to sample 0. The trigger delay counts steps, whose size is in ns."""
        step_count = self.number(HARDWARE + "DAQTriggerDelay", 0)
        return step_count * self.number(HARDWARE + "DAQTriggerDelayStepSize", _DEFAULT_DELAY_STEP_NS) / 1e9

    def get_utc_offset(self) -> tzinfo | None:
        """Return the time zone of the scanner's clock, if `CreationTime` has one."""
        try:
            return datetime.fromisoformat(self.root.findtext("CreationTime", "").strip()).tzinfo
        except ValueError:
            return None

    def wavelengths(self) -> list[float]:
        """The wavelengths of one sweep as it was planned, in nm."""
        return [float(item.text or 0) for item in self.root.iterfind(MEASUREMENT + "WAVELENGTHS/WAVELENGTH")]

    def pulses(self) -> pd.DataFrame:
        """One row a stored shot, in the file's order and units; NaN where a value is absent."""
        rows, stamps = self._rows, self._stamps
        if not rows:
            raise PatError(f"{self.path.name} lists no frames: the scan was stopped before its first pulse.")
        table = pd.DataFrame(rows, columns=[*_PULSE_TAGS, "offset", "ultrasound"])
        # Ticks of 100 ns lie above 2**53, so they are subtracted as integers.
        first = min(filter(None, stamps), default=0)
        table["time"] = [(stamp - first) / 1e7 if stamp else math.nan for stamp in stamps]
        table[["RUN", "REPETITION"]] = table[["RUN", "REPETITION"]].fillna(1).clip(lower=1).astype(int)
        table.attrs["ticks"] = first
        return table

    def _add_pulse(self, entry: Element) -> None:
        if (frame := entry.find("Frame")) is None:
            return
        texts = {child.tag.rpartition("}")[2]: child.text for child in frame}
        texts |= frame.attrib
        texts["POWER"] = texts.get("POWER") or texts.get("OverallCorrectionFactor")
        places = int(entry.findtext("IDOffset") or len(self._rows)), int(texts.get("ultraSound-frame-offset") or -1)
        self._rows.append([*(float(texts.get(tag) or math.nan) for tag in _PULSE_TAGS), *places])
        self._stamps.append(int(texts.get("timestamp") or 0))


def read_xml(path: Path, consume: Mapping[str, Callable[[Element], object]] | None = None) -> Element:
    """The root of one of a scan's XML files."""
    if path.stat().st_size > MAX_HEADER_BYTES:
        raise PatError(f"{path.name} is past the limit of {MAX_HEADER_BYTES >> 20} MB for a header. Is it one?")
    with path.open("rb") as file:
        return parse_xml(file, path.name, consume)
