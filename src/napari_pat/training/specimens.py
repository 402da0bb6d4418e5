"""Data sets of simulated specimens."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from napari_pat.core import checks
from napari_pat.core.acquisition import Acquisition
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.progress import Progress, Steps
from napari_pat.core.scan import Scan
from napari_pat.nets.base import Examples
from napari_pat.physics.conditioning import Filters, remove_baseline
from napari_pat.physics.noise import add_noise
from napari_pat.physics.setup import Setup
from napari_pat.training.dataset import Example
from napari_pat.training.experiments import EXPERIMENTS
from napari_pat.training.labelled import TRAINING_SNR, Labelled
from napari_pat.training.run import snr_range

DEFAULT_COUNT, DEFAULT_SNR = 400, 30.0


class Specimens(Labelled):
    """See `Dataset.simulated`. Each specimen is a subject of its own. Augmenting also draws its noise afresh.

    With `varies_noise`, `snr` is that of the items alone, and augmented batches cover `TRAINING_SNR`.
    """

    acquisition: Acquisition
    grid: Grid

    def __init__(
        self, name: str, snr: Any, count: int | None, seed: int, settings: Mapping[str, Any], varies_noise: bool
    ):
        settings, self.varies_noise = dict(settings), varies_noise
        self.augment = bool(settings.pop("augment", True))
        self._name, self._experiment = name, EXPERIMENTS[name].checked(settings, f"the data set {name!r}")
        self.acquisition, self.grid = self._experiment.acquisition(), self._experiment.grid
        self.classes, self.one_class = self._experiment.named_classes(), True
        self.count = checks.count(DEFAULT_COUNT if count is None else count, "number of examples", 10**6)
        self._snr = snr_range(snr)
        self._seed = int(checks.number(seed, "seed", 0, 2**53))
        self._items = list(range(self.count))
        self.subjects = [f"{name} {self._seed}-{item}" for item in self._items]

    def __getitem__(self, index: int) -> Example:
        signals, image, labels = self._specimen(self._items[index], None, self._snr)
        truth = Image(image, self.grid, wavelengths=self.acquisition.wavelengths, name="truth")
        named = Labels(labels, self.grid, classes=self.classes)
        provenance = {"subject": self.subjects[index], "simulated": {"snr": self._snr, "seed": self._seed}}
        layers: dict[str, Any] = {"truth": truth, "labels": named}
        scan = Scan(signals, self.acquisition, layers=layers, provenance=provenance, name=self.subjects[index])
        return Example(scan, truth, named)

    def prepare(self) -> Steps[None]:
        missing = [item for item in self._items if not self._experiment.path(self._seed, item).exists()]
        for done, item in enumerate(missing):
            yield Progress(done / len(missing), f"simulating example {done + 1} of {len(missing)}")
            self._experiment.specimen(self._seed, item)

    def draw(self, size: int, rng: Generator, device: torch.device, filters: Filters, validation: bool) -> Examples:
        noise = rng if self.augment and not validation else None
        snr = None if self.augment and self.varies_noise else self._snr
        specimens = [self._specimen(item, noise, snr) for item in self._pick(size, rng, validation)]
        signals, images, labels = (torch.from_numpy(np.stack(x)).to(device) for x in zip(*specimens, strict=True))
        setup = Setup(self.acquisition, self.grid, device, filters)
        examples = Examples(remove_baseline(signals, self.acquisition), setup, images, labels)
        return self._augment_examples(examples, rng, validation)

    def summary(self) -> dict[str, Any]:
        return {
            "images": self._name,
            "trained_on": "simulations only",
            **self._experiment.model_dump(),
            "augment": self.augment,
            "snr": list(TRAINING_SNR) if self.augment and self.varies_noise else self._snr,
            "count": self.count,
            "seed": self._seed,
            "has_holdout_subjects": self.has_holdout_subjects,
            "examples": hashlib.sha256(str(self._items).encode()).hexdigest()[:16],
        }

    def _specimen(self, item: int, rng: Generator | None, snr_bounds: list[float] | None) -> tuple[NDArray[Any], ...]:
        signals, image, labels = self._experiment.specimen(self._seed, item)
        if snr_bounds is not None:
            rng = rng or np.random.default_rng([self._seed, item, 2])
            snr, generator = rng.uniform(snr_bounds[0], snr_bounds[-1]), torch.Generator()
            generator.manual_seed(int(rng.integers(2**62)))
            signals = add_noise(torch.from_numpy(signals)[None], snr, generator)[0].numpy()
        return signals, image, labels
