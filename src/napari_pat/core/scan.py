"""Recorded or simulated signals."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.missing_planes import find_failed_pulses, mask_planes
from napari_pat.core.regions import Regions
from napari_pat.core.selection import by_index, by_wavelength
from napari_pat.core.stack import Indices, LazyStack, as_stack, frame_table, take

Layer = Image | Labels | Regions
# The layer of `simulate`, and that of the SIMPA and k-Wave readers.
GROUND_TRUTH_LAYERS = ("truth", "ground truth")


class Scan:
    """Signals as float32 (frame, wavelength, detector, time), with how they were recorded.

    Attributes:
        signals: Lazy when read from a file. Readers have divided them by each pulse's energy correction.
        frames: One row a frame: time, z, run, repetition.
        pulse_energy: In J, as (frame, wavelength), or None. It is a record: nothing divides by it again.
            The signals of a pulse with no energy, or under 1 % of its wavelength's median, are NaN.
        layers: Images, labels and regions that belong to the scan, by name.
        provenance: How it was made, as plain data. It goes into exports.
        source: The file it was read from, which is never overwritten. It stays out of exports.
        parent: For a selection, the scan with all frames and wavelengths of the same detectors. Calibration is
            estimated on it.
    """

    def __init__(
        self,
        signals: ArrayLike | LazyStack,
        acquisition: Acquisition,
        *,
        frames: pd.DataFrame | None = None,
        pulse_energy: ArrayLike | None = None,
        layers: Mapping[str, Layer] | None = None,
        provenance: Mapping[str, Any] | None = None,
        name: str = "scan",
        source: Path | None = None,
        parent: "Scan | None" = None,
    ):
        if not isinstance(acquisition, Acquisition):
            raise PatError(f"A scan needs a pat.Acquisition, not {type(acquisition).__name__}.")
        plane = (len(acquisition.detectors), acquisition.samples)
        self.signals = as_stack(signals, plane, "signals", "the acquisition's (detector, time)")
        lead = self.signals.shape[:2]
        if acquisition.wavelengths is not None and len(acquisition.wavelengths) != lead[1]:
            raise PatError(
                f"The acquisition names {len(acquisition.wavelengths)} wavelengths, but the signals hold {lead[1]}. "
                "The axes are (frame, wavelength, detector, time); for one frame, add an axis with signals[None]."
            )
        self.acquisition = acquisition
        self.frames = frame_table(frames, lead[0])
        self.pulse_energy = None if pulse_energy is None else np.asarray(pulse_energy, np.float64)
        if self.pulse_energy is not None and self.pulse_energy.shape != lead:
            raise PatError(f"Pulse energies are shaped (frame, wavelength), {lead}, not {self.pulse_energy.shape}.")
        if self.pulse_energy is not None:
            self.signals = mask_planes(self.signals, find_failed_pulses(self.pulse_energy))
        self.layers = dict(layers or {})
        self.provenance = dict(provenance or {})
        self.name = name
        self.source = source
        self.parent = parent

    @property
    def ground_truth(self) -> Image | None:
        """The initial pressure that the signals were simulated from, by napari-pat, SIMPA or k-Wave."""
        candidates = map(self.layers.get, GROUND_TRUTH_LAYERS)
        return next((layer for layer in candidates if isinstance(layer, Image)), None)

    def replace(self, **changes: Any) -> "Scan":
        """A copy with some of the constructor's arguments changed."""
        if changes.keys() & {"signals", "acquisition"}:
            changes.setdefault("parent", None)
        return Scan(**vars(self) | changes)

    def select(self, *, frames: Any = None, wavelengths: Any = None, detectors: Any = None) -> "Scan":
        """Some frames and detectors (by index) and wavelengths (in nm). Signals on disk stay there."""
        parent = self.parent or (None if frames is None and wavelengths is None else self)
        if parent and detectors is not None:
            parent = parent._select_lazily(None, None, detectors)
        selection = self._select_lazily(frames, wavelengths, detectors)
        signals = selection.signals if isinstance(self.signals, LazyStack) else selection.signals[:]
        return selection.replace(signals=signals, parent=parent)

    def _select_lazily(self, frames: Any, wavelengths: Any, detectors: Any) -> "Scan":
        frame_count, wavelength_count, detector_count, sample_count = self.signals.shape
        rows = by_index(frames, frame_count, "frames")
        columns = by_wavelength(wavelengths, self.acquisition.wavelengths, wavelength_count)
        channels = by_index(detectors, detector_count, "detectors")

        def read(some_rows: Indices, some_columns: Indices) -> NDArray[np.float32]:
            block = take(self.signals, rows[some_rows], columns[some_columns])
            return block if detectors is None else block[:, :, channels]

        return self.replace(
            signals=LazyStack(read, (len(rows), len(columns), len(channels), sample_count)),
            acquisition=self.acquisition.select(detectors=channels, wavelengths=columns),
            frames=self.frames.iloc[rows],
            pulse_energy=None if self.pulse_energy is None else self.pulse_energy[np.ix_(rows, columns)],
            layers={name: self._cut(layer, rows, columns) for name, layer in self.layers.items()},
        )

    def _cut(self, layer: Layer, rows: Indices, columns: Indices) -> Layer:
        """Keep a layer in step with the signals, on each axis that it shares with them."""
        if isinstance(layer, tuple):
            return tuple(
                region
                if region.frames is None
                else replace(region, frames=tuple(np.flatnonzero(np.isin(rows, region.frames)).tolist()))
                for region in layer
            )
        if len(layer.values) != len(self.signals):
            rows = np.arange(len(layer.values))
        if isinstance(layer, Labels):
            return Labels(layer.values[rows], layer.grid, classes=layer.classes, name=layer.name)
        if (layer.shape[1], layer.wavelengths) != (self.signals.shape[1], self.acquisition.wavelengths):
            columns = np.arange(layer.shape[1])
        stack = layer.values
        return layer.replace(
            values=LazyStack(
                lambda f, w: take(stack, rows[f], columns[w]), (len(rows), len(columns), *layer.grid.shape)
            ),
            wavelengths=layer.wavelengths and [layer.wavelengths[i] for i in columns],
            frames=layer.frames.iloc[rows],
        )

    def __repr__(self) -> str:
        return f"Scan({self.name!r}, shape={self.signals.shape}, {self.acquisition!r})"
