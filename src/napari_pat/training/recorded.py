"""Examples from scans, in memory or on disk."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from napari_pat.core.errors import PatError
from napari_pat.core.field_of_view import default_grid
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.missing_planes import is_missing_plane
from napari_pat.core.resampling import resample
from napari_pat.core.scan import Scan
from napari_pat.methods.backprojection import Backprojection
from napari_pat.methods.plan import Plan
from napari_pat.nets.base import Examples
from napari_pat.physics.conditioning import Filters
from napari_pat.physics.setup import Setup
from napari_pat.training.dataset import Dataset, Example, held_out


class Recorded(Dataset):
    """See `Dataset.of_scans`. An example is one frame; signals stay on disk until drawn.

    Whole scans are kept for validation, as frames of one animal are too alike. A single scan is split by frames.
    """

    def __init__(self, scans: list[Scan], grid: Grid | None, target: str | None):
        check_one_array(scans)
        self._scans, self._targets = scans, [_target(scan, target) for scan in scans]
        lacking = [scan.name for scan, image in zip(scans, self._targets, strict=True) if image is None]
        if lacking and (len(lacking) < len(scans) or target not in (None, "truth")):
            raise PatError(
                f"The scan {lacking[0]} has no image {target!r}. Give every scan one, or set the target to None."
            )
        self.acquisition = first = scans[0].acquisition
        self.grid = grid or (self._targets[0].grid if self._targets[0] else default_grid(first))
        if self.grid.ndim != 2:
            raise PatError("Networks train on 2-D images, but these scans are of volumes.")
        self._frames = [(index, frame) for index, scan in enumerate(scans) for frame in range(len(scan.signals))]
        self.count = len(self._frames)
        kept = sum(len(scan.signals) for scan in scans[len(scans) - held_out(len(scans)) :])
        self._split = self.count - (kept or held_out(self.count))
        self._plans: dict[int, Plan] = {}

    def __getitem__(self, index: int) -> Example:
        which, frame = self._frames[index]
        scan, target = self._scans[which].select(frames=[frame]), self._targets[which]
        labels = next((layer for layer in scan.layers.values() if isinstance(layer, Labels)), None)
        return Example(scan, target and target.select(frames=[frame]), labels)

    def draw(self, size: int, rng: Generator, device: torch.device, filters: Filters, validation: bool) -> Examples:
        pool = self._frames[self._split % len(self._frames) :] if validation else self._frames[: self._split]
        signals, truths, setup = [], [], None
        for which, frame, wavelength in islice(self._iterate_planes(pool, rng), size):
            if which not in self._plans:
                self._plans[which] = Plan(self._scans[which], Backprojection(), grid=self.grid, device="cpu")
            (batch,) = self._plans[which].batches(np.array([frame]), np.array([wavelength]))
            setup = setup or batch.setup
            if not shared_setup(setup, batch.setup):
                continue
            signals.append(batch.signals)
            if target := self._targets[which]:
                truths.append(resample(target.values[frame, wavelength], target.grid, setup.grid).clip(min=0))
        assert setup is not None
        truth = torch.tensor(np.stack(truths), device=device) if truths else None
        return Examples(torch.cat(signals).to(device), replace(setup, device=device, filters=filters), truth)

    def _iterate_planes(self, pool: list[tuple[int, int]], rng: Generator) -> Iterator[tuple[int, int, int]]:
        """Yield (scan index, frame, wavelength) for the frames of `pool` in random order, without missing planes."""
        is_empty = True
        for scan_index, frame in (pool[index] for index in rng.permutation(len(pool))):
            if (wavelength := draw_wavelength(self._scans[scan_index], frame, rng)) is not None:
                is_empty = False
                yield scan_index, frame, wavelength
        if is_empty and pool is self._frames:
            raise PatError("Every plane of these scans is missing: their signals are constant or NaN.")
        if is_empty:
            yield from self._iterate_planes(self._frames, rng)

    def summary(self) -> dict[str, Any]:
        return {
            "scans": len(self._scans),
            "frames": self.count,
            "teacher": "images" if self._targets[0] else "left-out detectors",
            "first_trace": hashlib.sha256(self._scans[0].signals[0, 0].tobytes()).hexdigest()[:16],
        }


def check_one_array(scans: list[Scan]) -> None:
    """Raise unless these are scans, all from one array."""
    if not scans or not all(isinstance(scan, Scan) for scan in scans):
        raise PatError("Training needs one scan or more, and nothing but scans: images alone have no signals.")
    first = scans[0].acquisition
    for scan in scans:
        other = scan.acquisition
        same = other.detectors.shape == first.detectors.shape and np.allclose(
            other.detectors, first.detectors, atol=1e-6
        )
        if not same or (other.sampling_rate, other.samples) != (first.sampling_rate, first.samples):
            raise PatError(f"The scans {scans[0].name} and {scan.name} are from different arrays. Train on one array.")


def draw_wavelength(scan: Scan, frame: int, rng: Generator) -> int | None:
    """Return a random wavelength index whose plane in `frame` is not missing, or None if all are."""
    candidates = list(range(scan.signals.shape[1]))
    while candidates:
        wavelength = candidates.pop(rng.integers(len(candidates)))
        if not is_missing_plane(scan.signals[frame, wavelength]):
            return wavelength
    return None


def shared_setup(one: Setup, other: Setup) -> bool:
    """One operator serves a batch, so frames with another sound speed, timing or faults wait for their own."""
    facts = ("sound_speed", "start_time", "blank_time", "wave_model", "band", "impulse_response", "phase", "delays")
    alike = (np.array_equal(getattr(one.acquisition, name), getattr(other.acquisition, name)) for name in facts)
    return one.left_out == other.left_out and all(alike)


def _target(scan: Scan, name: str | None) -> Image | None:
    image = (scan.ground_truth if name == "truth" else None) or scan.layers.get(name or "")
    if image is not None and (not isinstance(image, Image) or image.shape[:2] != scan.signals.shape[:2]):
        raise PatError(f"The layer {name!r} of {scan.name} must be an image of each of its frames and wavelengths.")
    return image
