"""The operator and the data as fitted and learned methods see them."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from napari_pat.core.errors import PatError
from napari_pat.physics.arc_filter import ArcFilter
from napari_pat.physics.arc_table import ArcTable
from napari_pat.physics.operator import Operator
from napari_pat.physics.response import frequency_limit
from napari_pat.physics.setup import Setup

_MOST_LIFT = 12

T = TypeVar("T")


class Fit(Operator):
    """A, followed by the same window, baseline removal and band-pass that `data` puts on the signals.

    Its range is (batch, detector, coefficient): the orthonormal cosine transform of the samples that the
    grid can explain, up to the frequency that it can carry. White noise therefore stays white.

    `balanced` also lifts the low frequencies, which 3-D waves and real detectors weaken, so that a few
    gradient steps reach an image's large structures as well as its small ones.
    """

    def __init__(self, setup: Setup, balanced: bool = False, table: ArcTable | None = None):
        self.grid, self.setup, self.table = setup.grid, setup, table or setup.table
        acquisition, length = setup.acquisition, setup.window.stop - setup.window.start
        limit = frequency_limit(setup.grid.spacing, acquisition.sound_speed)
        frequencies = np.arange(length) * acquisition.sampling_rate / (2 * length)
        gain = setup.filters.gain(frequencies)
        # Coefficient 0 is the baseline, which says nothing of the image.
        kept = np.flatnonzero((frequencies > 0) & (frequencies < limit) & (gain > 0.01))
        if len(kept) < 2:
            raise PatError(
                f"Nothing is left to fit between the filters and the {limit / 1e6:.3g} MHz that these pixels carry. "
                "Widen the band or use smaller pixels."
            )
        self.frequencies, self.gain = frequencies[kept], gain[kept]
        # Reducing the integer phases first keeps them exact in float32.
        samples = torch.arange(1, 2 * length, 2, device=setup.device)
        phases = torch.outer(samples, torch.tensor(kept, device=setup.device)).remainder_(4 * length)
        self._basis = (phases * (np.pi / (2 * length))).cos_().mul_(self._tensor(np.sqrt(2 / length) * self.gain))
        self._used = self._tensor(setup.used)[:, None]
        self._filter = ArcFilter(acquisition, self.table, setup.window, self._basis, self._used)
        if self._filter.is_zero:
            raise PatError("No sound from the grid falls within the record. Check the field of view and the timing.")
        if balanced:
            lift = _balance(self.filter.square().mean(0).cpu().numpy() / self.gain**2, self.frequencies)
            self.gain = self.gain * lift
            self._basis *= self._tensor(lift)
            self._filter.scale_columns(self._tensor(lift))
        self._waves: Operator | None = None
        if setup.full_wave and setup.medium is not None:
            from napari_pat.physics.kspace import KSpaceOperator

            self._waves = KSpaceOperator(acquisition, setup.grid, setup.medium, setup.device)

    @classmethod
    def of(cls, setup: Setup, balanced: bool = False) -> "Fit":
        """The fit for `setup`, which is cached with its arc table."""
        if setup.full_wave:
            return cls(setup, balanced)
        key = (cls, setup.acquisition, setup.filters, setup.left_out, balanced)
        return setup.table.derived(key, lambda: cls(setup, balanced))

    def get_cached(self, key: Hashable, build: Callable[[], T]) -> T:
        """Return `build()`, cached under `key` and this fit unless the fit simulates waves."""
        return build() if self.setup.full_wave else self.table.derived((self, key), build)

    @property
    def filter(self) -> Tensor:
        """H as a (radius, coefficient) matrix."""
        return self._filter.matrix

    @cached_property
    def detector_ranks(self) -> Tensor:
        """For each detector, the number of detectors in use up to and including it."""
        return torch.tensor(self.setup.used.cumsum(), dtype=torch.int32, device=self.setup.device)

    @cached_property
    def squared_gains(self) -> Tensor:
        """The square of `gain`, on the device."""
        return self._tensor(self.gain**2)

    def data(self, signals: Tensor) -> Tensor:
        """Bring (batch, detector, time) signals into this operator's range."""
        return signals[..., self.setup.window] @ self._basis * self._used

    def signals(self, data: Tensor) -> Tensor:
        """The transpose of `data`: whole traces again, zero outside the window."""
        signals = data.new_zeros(*data.shape[:2], self.setup.acquisition.samples)
        signals[..., self.setup.window] = data * self._used @ self._basis.T
        return signals

    def misfit(self, images: Tensor, signals: Tensor) -> Tensor:
        """For each image, |Ax - y| / |y|."""
        data, norm = normalised(self.data(signals))
        return torch.linalg.vector_norm(data - self(images / per_image(norm.clamp(min=1e-30), images)), dim=(1, 2))

    def noise(self, residual: Tensor, above: float = 0.0) -> Tensor:
        """For each image, the deviation of the white noise that would leave this residual.

        `above` leaves out that share of the band, from its low end, where most of the signal is.
        """
        start = int(above * len(self.gain))
        count = self.setup.used.sum() * np.square(self.gain[start:]).sum()
        return torch.linalg.vector_norm(residual[..., start:], dim=(1, 2)) / float(np.sqrt(count))

    @cached_property
    def sensitivity(self) -> Tensor:
        """The diagonal of AᵀA: the squared signal that each pixel gives."""
        diagonal = self.table.spread(self._filter.compute_energies()[None])[0]
        # Pixels that no detector hears would otherwise take unbounded steps.
        return diagonal.clamp(min=0.05 * float(diagonal.mean()) or 1.0)

    @cached_property
    def spread(self) -> float:
        """The largest eigenvalue of AᵀA over its diagonal, by the Lanczos method; a little high, to be safe."""
        scale = self.sensitivity.rsqrt()
        # Waves and a constant, as either end of the spectrum can be the strongest.
        start = torch.randn(1, *self.grid.shape, generator=torch.Generator().manual_seed(0)) + 0.05
        vectors, products = [start.to(scale.device) / float(start.norm())], []
        for _ in range(7):
            products.append(scale * self._adjoint(self._forward(scale * vectors[-1])))
            rest = products[-1]
            for vector in vectors:
                rest = rest - (rest * vector).sum() * vector
            if rest.norm() <= 1e-4 * products[-1].norm():
                break
            vectors.append(rest / rest.norm())
        small = torch.cat(vectors[: len(products)]).flatten(1) @ torch.cat(products).flatten(1).T
        return 1.1 * max(float(torch.linalg.eigvalsh(small.cpu())[-1]), 1e-6)

    @cached_property
    def step(self) -> Tensor:
        """Each pixel's largest safe gradient step. Pixels near a detector get short ones, far pixels long ones."""
        return 1 / (self.spread * self.sensitivity)

    def _forward(self, x: Tensor) -> Tensor:
        if self._waves is not None:
            return self.data(self._waves(x))
        return self._filter(self.table.sum(x))

    def _adjoint(self, y: Tensor) -> Tensor:
        if self._waves is None:
            return self.table.spread(self._filter.adjoint(y))
        return self._waves.adjoint(self.signals(y))

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.setup.device)


def _balance(power: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Gains that flatten AᵀA below its peak. Arc sums fall as 1 / k, so its spectrum is |H|² / k."""
    spectrum = power / frequencies
    lift = spectrum.max() / np.maximum(spectrum, spectrum.max() / _MOST_LIFT)
    lift[spectrum.argmax() :] = 1
    return np.asarray(np.sqrt(lift))


def per_image(values: Tensor, like: Tensor) -> Tensor:
    """Shape one number an image so that it broadcasts over a batch."""
    return values.view(-1, *[1] * (like.ndim - 1))


def normalised(data: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's data at norm one, and the norms. Zero stays zero."""
    peak = data.abs().amax((1, 2)).clamp(min=torch.finfo(data.dtype).tiny)
    # Dividing by the peak first keeps the squares within float32, whatever the signals' unit.
    data = data / per_image(peak, data)
    norm = torch.linalg.vector_norm(data, dim=(1, 2))
    return data / per_image(norm.clamp(min=1), data), norm * peak
