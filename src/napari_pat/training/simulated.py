"""Examples that are simulated as they are needed."""

import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from napari_pat.core import checks
from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError
from napari_pat.core.field_of_view import default_grid
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.scan import Scan
from napari_pat.nets.base import Examples
from napari_pat.phantoms.registry import painter
from napari_pat.physics.arc import ArcOperator, check_dimensions
from napari_pat.physics.conditioning import Filters, remove_baseline
from napari_pat.physics.noise import add_noise
from napari_pat.physics.setup import Setup
from napari_pat.training.augmentation.model_mismatch import Sampler, describe_scanner, simulate_traces
from napari_pat.training.augmentation.phantom_mixture import draw_image
from napari_pat.training.augmentation.random_arrays import draw_acquisition
from napari_pat.training.dataset import Dataset, Example, held_out
from napari_pat.training.run import snr_range

# Small images give more steps and more arrays a minute, and the network is local, so it carries over to large ones.
_RANDOM_GRID = Grid((64, 64), 100e-6)
_EMPTY = 0.015


class Simulated(Dataset):
    """See `Dataset.simulated`."""

    def __init__(
        self,
        images: str | Image,
        acquisition: Acquisition | None,
        grid: Grid | None,
        snr: float | tuple[float, float] | None,
        flaws: float | None,
        in_vivo: float,
        count: int | None,
        seed: int,
        phantom: Mapping[str, Any],
    ):
        self._images, self._phantom, self.acquisition = images, phantom, acquisition
        self.count = None if count is None else checks.count(count, "number of examples", 10**9)
        if isinstance(images, Image):
            if grid not in (None, images.grid):
                raise PatError("A stack of images brings its own grid. Leave `grid` out.")
            grid, planes = images.grid, images.shape[0] * images.shape[1]
            self.count = min(self.count or planes, planes)
        self._canvas = grid or (default_grid(acquisition) if acquisition else _RANDOM_GRID)
        self.grid = self._canvas if acquisition else None
        if self._canvas.ndim != 2:
            raise PatError("Networks train on 2-D images. Give a (y, x) grid and the wave model '2d' or 'slice'.")
        if acquisition:
            check_dimensions(acquisition, self._canvas)
        self._snr = snr_range(snr)
        self._flaws = checks.number((0 if acquisition else 0.3) if flaws is None else flaws, "share of flaws", 0, 1)
        self._in_vivo = checks.number(in_vivo, "share of examples as in vivo", 0, 1)
        self._seed = int(checks.number(seed, "seed", 0, 2**53))
        self._paint: Callable[[Generator], NDArray[np.float32]] = partial(draw_image, self._canvas.shape)
        if isinstance(images, str) and images != "varied":
            self._paint = painter(images, self._canvas.shape, **phantom)
        elif not isinstance(images, str | Image):
            raise PatError(
                f"A {type(images).__name__} cannot be simulated. Give a phantom's name or a stack of images."
            )
        elif phantom:
            raise PatError(f"{next(iter(phantom))!r} is a phantom's setting. Name the phantom, or leave that out.")

    def __getitem__(self, index: int) -> Example:
        if not 0 <= index < (self.count or np.inf):
            raise IndexError(f"There is no example {index}.")
        rng = np.random.default_rng([self._seed, index, 1])
        signals, setup, truth = self._simulate(self._image(index)[None], rng, torch.device("cpu"), Filters())
        acquisition = setup.acquisition.replace(field_of_view=setup.grid, wavelengths=None, couplant_transmission=None)
        return Example(Scan(signals, acquisition), Image(truth.numpy(), setup.grid, name="truth"))

    def draw(self, size: int, rng: Generator, device: torch.device, filters: Filters, validation: bool) -> Examples:
        count = self.count or 2**62
        split = count - held_out(count)
        indices = rng.integers(split % count, count, size) if validation else rng.integers(split, size=size)
        images = np.stack([self._image(index) for index in indices])
        if self.count and not validation:  # a finite set goes further when mirrored
            images = np.flip(images, tuple(1 + np.flatnonzero(rng.random(2) < 0.5))).copy()
        signals, setup, truth = self._simulate(images, rng, device, filters)
        if self._flaws and size > 1:
            # Loud noise alone must come out empty, or the network would find vessels in anything.
            for index in np.flatnonzero(rng.random(size - 1) < _EMPTY * (not validation)):
                signals[index], truth[index] = rng.normal(0, 2 * signals.std(), signals.shape[1:]), 0
        return Examples(remove_baseline(torch.from_numpy(signals).to(device), setup.acquisition), setup, truth)

    def summary(self) -> dict[str, Any]:
        settings = {name: value for name, value in self._phantom.items() if name != "source"}
        return {
            "images": self._images if isinstance(self._images, str) else f"the stack {self._images.name!r}",
            "phantom": settings | {"from_source_image": "source" in self._phantom},
            "first_image": hashlib.sha256(self._image(0).tobytes()).hexdigest()[:16],
            "arrays": "fixed" if self.acquisition else "random",
            "snr": self._snr,
            "flaws": self._flaws,
            "in_vivo": self._in_vivo,
            "count": self.count,
            "seed": self._seed,
        }

    def _image(self, index: int) -> NDArray[np.float32]:
        if not isinstance(self._images, Image):
            return self._paint(np.random.default_rng([self._seed, index]))
        image = self._images.values[divmod(int(index), self._images.shape[1])]
        if not np.isfinite(image).all():
            raise PatError(f"Image {index} of the stack has NaN or infinite values, so it cannot be simulated.")
        return np.maximum(image, 0)  # a pressure; what is negative in a reconstruction is an artefact

    def _simulate(
        self, images: NDArray[np.float32], rng: Generator, device: torch.device, filters: Filters
    ) -> tuple[NDArray[np.float32], Setup, torch.Tensor]:
        setup = Setup(self.acquisition or draw_acquisition(self._canvas, rng), self._canvas, device, filters)
        truth = torch.from_numpy(images).to(device)
        signals = self._compute_signals(truth, setup, rng)
        if self._snr is not None:
            # The lesser of two draws, as noisy scans have more to teach than clean ones.
            snr = rng.uniform(self._snr[0], self._snr[-1], (2, len(images))).min(axis=0)
            generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
            signals = add_noise(signals, signals.new_tensor(snr), generator)
        return signals.cpu().numpy(), setup, truth

    def _compute_signals(self, truth: torch.Tensor, setup: Setup, rng: Generator) -> torch.Tensor:
        operator = ArcOperator(setup.acquisition, setup.grid, setup.device)
        if not (self._flaws or self._in_vivo):
            return operator(truth)
        arcs = operator.table.sum(truth).contiguous()[None]
        scanner = {name: arcs.new_tensor(values[None]) for name, values in describe_scanner(setup).items()}
        sampler = Sampler(arcs, torch.Generator().manual_seed(int(rng.integers(2**62))))
        return simulate_traces(arcs, operator.filter[None], scanner, self._flaws, self._in_vivo, sampler).traces[0]
