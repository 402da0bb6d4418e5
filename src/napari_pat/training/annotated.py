"""Data sets of scans with painted labels."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from napari_pat.core.errors import PatError, warn
from napari_pat.core.field_of_view import default_grid
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.labels import MODEL_LABELLED, Labels
from napari_pat.core.missing_planes import is_missing_plane
from napari_pat.core.progress import Progress, Steps, finish, within
from napari_pat.core.resampling import resample, resample_labels
from napari_pat.core.scan import GROUND_TRUTH_LAYERS, Scan
from napari_pat.methods.backprojection import Backprojection
from napari_pat.methods.calibration.auto import choose_default_grid
from napari_pat.methods.plan import Batch, Plan
from napari_pat.methods.recognition import estimate_unstated_speed
from napari_pat.methods.reconstruction import reconstruct_steps
from napari_pat.methods.registry import METHODS
from napari_pat.nets.base import Examples
from napari_pat.nets.registry import MAX_CLASSES
from napari_pat.physics.conditioning import Filters
from napari_pat.training.dataset import Dataset, Example
from napari_pat.training.labelled import Labelled
from napari_pat.training.recorded import Recorded, check_one_array, draw_wavelength, shared_setup

_BACKGROUNDS = ("other", "background")
_CACHE_BYTES = 2**27


class Annotated(Labelled):
    """See `Dataset.labelled`. An example is a frame with labels in it; signals stay on disk until drawn."""

    grid: Grid

    def __init__(
        self,
        scans: list[Scan],
        labels: Sequence[Any],
        classes: Mapping[int, str],
        subjects: Sequence[str] | None,
        grid: Grid | None,
        target: str | None,
        augment: bool,
    ):
        check_one_array(scans)
        for given, what in ((labels, "sets of labels"), (scans if subjects is None else subjects, "subjects")):
            if len(given) != len(scans):
                raise PatError(f"There are {len(scans)} scans but {len(given)} {what}. Give one for each scan.")
        self._given, self._scans = (scans, grid, target), [_as_painted(scan) for scan in scans]
        self._target, self.augment = target, augment
        self._labels = [_checked(one, classes, scan, grid) for one, scan in zip(labels, scans, strict=True)]
        self._frames = [
            (which, int(frame))
            for which, one in enumerate(self._labels)
            for frame in (() if one is None else np.flatnonzero(one.values.any((1, 2))))
            if not all(is_missing_plane(scans[which].signals[frame, w]) for w in range(scans[which].signals.shape[1]))
        ]
        if not self._frames:
            raise PatError("No pixel of these scans is labelled. Paint some, or accept the filled ones.")
        first = self._frames[0][0]
        self.acquisition, self.grid = self._scans[first].acquisition, grid or self._labels[first].grid
        self._find_classes()
        # Two scans may share a name, and only a stated subject joins them.
        names = subjects or [scan.provenance.get("subject") or f"scan {i}" for i, scan in enumerate(scans)]
        self.subjects = [str(names[which]) for which, _ in self._frames]
        self._items, self.count = list(range(len(self._frames))), len(self._frames)
        self._sources = {which: self._source(scans[which]) for which, _ in self._frames}
        self._plans: dict[int, Plan] = {}
        self._made: dict[int, Image] = {}
        plane_bytes = 4 * len(self.acquisition.detectors) * self.acquisition.samples + 12 * self.grid.size
        self._load_example = lru_cache(_CACHE_BYTES // plane_bytes)(self._read_example)
        if lacking := len(scans) - len(self._sources):
            warn(f"{lacking} of the {len(scans)} scans have no labels, and teach no recognition.")

    def _find_classes(self) -> None:
        """Classes are matched by name. Their numbers stay, unless two scans disagree on one."""
        areas: Counter[str] = Counter()
        numbers: dict[str, int] = {}
        held = []
        for which, frame in self._frames:
            one = self._labels[which]
            present, counts = np.unique(one.values[frame], return_counts=True)
            areas.update({one.classes[n]: int(count) for n, count in zip(present, counts, strict=True) if n})
            held.append({one.classes[n]: int(n) for n in present if n})
            numbers |= {name: number for name, number in held[-1].items() if name not in numbers}
        if not 2 <= len(areas) <= MAX_CLASSES:
            raise PatError(
                f"Recognition needs 2 to {MAX_CLASSES} classes, but the labels hold {len(areas)}. Unpainted pixels "
                "are not background: paint some of that too, as a class named 'other'."
            )
        background = next((name for name in areas if name.casefold() in _BACKGROUNDS), areas.most_common(1)[0][0])
        order = sorted(numbers, key=lambda name: (name != background, numbers[name]))
        clash = len(set(numbers.values())) < len(numbers)
        self.classes = {place + 1 if clash else numbers[name]: name for place, name in enumerate(order)}
        # A few frames, or partly painted ones, cannot show that classes never meet.
        self.one_class = len(held) >= 50 and all(len(names.keys() - {background}) < 2 for names in held)

    def _source(self, scan: Scan) -> Image | str:
        """The image that the network is to make of a scan, or the method that gives it."""
        usual = self._target in (None, "truth")
        for name in (*GROUND_TRUTH_LAYERS, "image") if usual else (self._target,):
            image = scan.layers.get(name or "")
            if isinstance(image, Image) and image.shape[:2] == scan.signals.shape[:2]:
                return image
        if usual or self._target in METHODS:
            return "backprojection" if usual else str(self._target)
        raise PatError(
            f"The scan {scan.name} has no image {self._target!r} of all its frames and wavelengths. "
            f"Name one that it has, or a method: {', '.join(METHODS)}."
        )

    def _image_steps(self, item: int) -> Steps[Image]:
        which, frame = self._frames[item]
        if isinstance(source := self._sources[which], Image):
            return source.select(frames=[frame])
        if item not in self._made:
            scan = self._scans[which].select(frames=[frame])
            self._made[item] = yield from reconstruct_steps(scan, source, grid=self.grid, calibration=None)
        return self._made[item]

    def _plane(self, item: int) -> NDArray[np.int64]:
        """A frame's labels on the grid, by the nearest pixel, with the data set's numbers."""
        which, frame = self._frames[item]
        one, plane = self._labels[which], np.zeros(self.grid.shape, np.int64)
        values = resample_labels(one.values[frame], one.grid, self.grid)
        numbers = {name: number for number, name in self.classes.items()}
        for number, name in one.classes.items():
            plane[values == number] = numbers.get(name, 0) if number else 0
        return plane

    def __getitem__(self, index: int) -> Example:
        which, frame = self._frames[item := self._items[index]]
        labels = Labels(self._plane(item), self.grid, classes=self.classes)
        return Example(self._scans[which].select(frames=[frame]), finish(self._image_steps(item)), labels)

    def prepare(self) -> Steps[None]:
        for done, item in enumerate(self._items):
            yield Progress(done / len(self), "making the target images")
            if isinstance(self._sources[self._frames[item][0]], str):
                yield from within(self._image_steps(item), done / len(self), (done + 1) / len(self))

    def without_labels(self) -> Dataset:
        return Recorded(*self._given)

    def draw(self, size: int, rng: Generator, device: torch.device, filters: Filters, validation: bool) -> Examples:
        batches: list[Batch] = []
        truths, labels = [], []
        for item in self._pick(size, rng, validation):
            which, frame = self._frames[item]
            scan = self._scans[which]
            wavelength = draw_wavelength(scan, frame, rng) if scan.signals.shape[1] > 1 else 0
            assert wavelength is not None
            batch, truth, plane = self._load_example(item, wavelength)
            if not batches or shared_setup(batches[0].setup, batch.setup):
                batches.append(batch)
                truths.append(truth)
                labels.append(plane)
        examples = Examples(
            torch.cat([batch.signals for batch in batches]).to(device),
            replace(batches[0].setup, device=device, filters=filters),
            *(torch.from_numpy(np.stack(planes)).to(device) for planes in (truths, labels)),
        )
        return self._augment_examples(examples, rng, validation)

    def _read_example(self, item: int, wavelength: int) -> tuple[Batch, NDArray[np.float32], NDArray[np.int64]]:
        """Return one plane's conditioned signals, its target image and its labels."""
        which, frame = self._frames[item]
        if which not in self._plans:
            self._plans[which] = Plan(self._scans[which], Backprojection(), grid=self.grid, device="cpu")
        (batch,) = self._plans[which].batches(np.array([frame]), np.array([wavelength]))
        image = finish(self._image_steps(item))
        truth = np.nan_to_num(resample(image.values[0, wavelength], image.grid, self.grid)).clip(min=0)
        return batch, truth, self._plane(item)

    def summary(self) -> dict[str, Any]:
        digest = hashlib.sha256()
        for item in self._items:
            digest.update(self._plane(item).tobytes())
        simulated = all("simulated" in self._scans[which].provenance for which in self._sources)
        return {
            "trained_on": "simulations only" if simulated else "labelled scans",
            "frames": self.count,
            "subjects": len(set(self.subjects)),
            "model_labelled": any(self._labels[which].name == MODEL_LABELLED for which in self._sources),
            "has_holdout_subjects": self.has_holdout_subjects,
            "target": self._target,
            "augment": self.augment,
            "labels": digest.hexdigest()[:16],
        }


def _as_painted(scan: Scan) -> Scan:
    """Labels lie where the tissue showed at the sound speed of the image that they were painted on."""
    speed = getattr(scan.layers.get("image"), "provenance", {}).get("sound_speed")
    return (
        scan.replace(acquisition=scan.acquisition.replace(sound_speed=speed))
        if speed
        else estimate_unstated_speed(scan)
    )


def _checked(labels: Any, classes: Mapping[int, str], scan: Scan, grid: Grid | None) -> Any:
    if labels is None:
        return None
    if not isinstance(labels, Labels):
        # A bare array lies on the grid that `reconstruct` fits or, if it has another shape, on the array's default.
        fitted = grid or choose_default_grid(scan)
        is_fitted = grid is not None or np.shape(labels)[-2:] == fitted.shape
        labels = Labels(labels, fitted if is_fitted else default_grid(scan.acquisition))
    labels = Labels(labels.values, labels.grid, classes={**classes, **labels.classes}, name=labels.name)
    if labels.grid.ndim != 2:
        raise PatError(f"Networks train on 2-D images, but the labels of {scan.name} are of a volume.")
    if len(labels.values) != len(scan.signals):
        raise PatError(
            f"The labels of {scan.name} have the shape {labels.values.shape}, but the scan has {len(scan.signals)} "
            "frame(s). Give one plane for each frame, with 0 where nothing is labelled."
        )
    if unnamed := [int(n) for n in np.unique(labels.values) if n and not labels.classes.get(int(n), "").strip()]:
        raise PatError(
            f"Class {unnamed[0]} in the labels of {scan.name} has no name. "
            f"Name it in Annotate, or with classes={{{unnamed[0]}: 'name'}}."
        )
    return labels
