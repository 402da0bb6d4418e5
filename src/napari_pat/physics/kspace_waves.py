"""Pseudospectral leapfrog steps on a staggered grid (Tabei, Mast and Waag 2002), and their exact transpose.

    uᵢ ← aᵢ (aᵢ uᵢ − ∂ᵢp / ρ₀)        momentum, half a cell further along axis i
    rᵢ ← bᵢ² rᵢ + ∂ᵢuᵢ                mass, split by axis so that the border absorbs without an echo
    p  ← c² ρ + absorption            with the excess density ρ = −ρ₀ Σ bᵢ rᵢ

The derivatives carry no k-space correction, which is exact at one sound speed only. `kspace_traces` removes the time
step's dispersion at all speeds instead, and so each derivative needs only one-dimensional FFTs.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.fft import irfftn, rfftn

from napari_pat.core.errors import PatError
from napari_pat.core.progress import Progress, Steps
from napari_pat.physics.kspace_domain import Domain
from napari_pat.physics.kspace_probes import Probes
from napari_pat.physics.response import blob_spectrum


class Waves:
    """Steps a batch of fields on a domain's cells, and reads them at the probes."""

    def __init__(self, domain: Domain, probes: Probes, device: torch.device, dtype: torch.dtype):
        self.domain, self.device, self.dtype = domain, device, dtype
        self._dims = tuple(range(-domain.ndim, 0))
        axes, k, tensor = range(domain.ndim), domain.wavenumbers(), self.tensor
        # The multipliers hold the FFTs' normalisation, which saves a pass.
        self._blob = tensor(blob_spectrum(k, 1.0) / domain.size)
        self._gradient, self._divergence = [], []
        for axis, side in enumerate(domain.shape):
            line = domain.along(axis, 2 * np.pi * np.fft.rfftfreq(side))
            derivative = 1j * line * np.exp(0.5j * line) / side
            self._gradient.append(tensor(derivative))
            self._divergence.append(tensor(-derivative.conj()))
        self._keep_u = [tensor(domain.damping(i, 0.5) ** 2) for i in axes]
        self._push_u = [tensor(-domain.damping(i, 0.5) / domain.staggered_density(i)) for i in axes]
        self._keep_r = [tensor(domain.damping(i) ** 2) for i in axes]
        self._stiffness = [tensor(-domain.damping(i) * domain.density * domain.speed**2) for i in axes]
        terms = [] if domain.absorption is None else list(domain.absorption.iterate_terms(domain.dt))
        self._c2, self._density = tensor(domain.speed**2), tensor(domain.density)
        # Each is a list of (weight on the cells, filter).
        self._loss = [(tensor(-domain.speed * t.weight), tensor(t.loss_filter / domain.size)) for t in terms]
        self._dispersion = [
            (tensor(-(domain.speed**2) * t.weight), tensor(t.dispersion_filter / domain.size)) for t in terms
        ]
        self._index = torch.from_numpy(probes.index.reshape(1, -1)).to(device)
        self._weights = tensor(probes.weights)
        self._pause = int(np.clip(2**21 // max(domain.size, probes.index.size), 1, 64))
        # A CPU is fastest while the fields stay in its cache, and a GPU only when it is kept busy.
        self.batch = max(1, (2**15 if device.type == "cpu" else 2**24) // domain.size)

    def tensor(self, values: NDArray) -> Tensor:
        dtype = self.dtype.to_complex() if np.iscomplexobj(values) else self.dtype
        return torch.tensor(np.ascontiguousarray(values), dtype=dtype).to(self.device)

    def smoothed(self, field: Tensor) -> Tensor:
        """Each pixel as the band-limited blob that it stands for. This is its own transpose."""
        return _filtered(field, self._blob, self._dims)

    def forward(self, start: Tensor) -> Steps[Tensor]:
        """From the pressure at time zero, as (batch, *cells), to (batch, detector, channel × step)."""
        state, p, u, r = self._fields(len(start))
        p.copy_(start)
        for i, gradient in enumerate(self._gradient):
            r[i].copy_(p / (self._stiffness[i] * len(r)))
            u[i].copy_(-0.5 * self._push_u[i] * _filtered(p, gradient, [self._dims[i]]))
        index, traces = self._index.expand(len(start), -1), []
        for first in range(0, self.domain.steps, self._pause):
            taps = start.new_empty(min(self._pause, self.domain.steps - first), *index.shape)
            for step, heard in enumerate(taps, first):
                if step:
                    self._step(p, u, r)
                torch.gather(state, 1, index, out=heard)
            traces.append(torch.einsum("sbdt,dct->bdcs", taps.unflatten(2, (len(self._weights), -1)), self._weights))
            _check(traces[-1])
            yield Progress((first + len(taps)) / self.domain.steps)
        return torch.cat(traces, 3).flatten(2)

    def backward(self, traces: Tensor, preview: Callable[[Tensor], object] | None = None) -> Steps[Tensor]:
        """The transpose of `forward`: the traces are sent back from the probes, last step first."""
        state, p, u, r = self._fields(len(traces))
        index, sent = self._index.expand(len(traces), -1), traces.unflatten(2, (-1, self.domain.steps))
        for first in reversed(range(0, self.domain.steps, self._pause)):
            taps = torch.einsum("bdcs,dct->sbdt", sent[..., first : first + self._pause], self._weights).flatten(2)
            for step, heard in reversed(list(enumerate(taps, first))):
                state.scatter_add_(1, index, heard)
                if step:
                    self._step_back(p, u, r)
            _check(p.sum())
            wave = preview and partial(preview, r[0] / self._stiffness[0])
            yield Progress(1 - first / self.domain.steps, preview=wave)
        excess = sum(part / stiffness for part, stiffness in zip(r, self._stiffness, strict=True))
        return p + excess / len(r) + 0.5 * self._compute_divergence(u)

    def _fields(self, batch: int) -> tuple[Tensor, Tensor, list[Tensor], list[Tensor]]:
        """Zeros: the flat stack that the probes read, the pressure and velocities in it, and each rᵢ."""
        state = torch.zeros(batch, 1 + self.domain.ndim, *self.domain.shape, dtype=self.dtype, device=self.device)
        p, *u = state.unbind(1)
        return state.flatten(1), p, u, [torch.zeros_like(p) for _ in u]

    def _step(self, p: Tensor, u: list[Tensor], r: list[Tensor]) -> None:
        strains = []
        for i, dim in enumerate(self._dims):
            u[i].mul_(self._keep_u[i]).addcmul_(self._push_u[i], _filtered(p, self._gradient[i], [dim]))
            strains.append(_filtered(u[i], self._divergence[i], [dim]))
            torch.addcmul(strains[i], r[i], self._keep_r[i], out=r[i])
        torch.mul(r[0], self._stiffness[0], out=p)
        for part, stiffness in zip(r[1:], self._stiffness[1:], strict=True):
            p.addcmul_(part, stiffness)
        if self._loss:
            outflow = sum(strains[1:], strains[0]).mul_(self._density)
            for field, terms in ((p / self._c2, self._dispersion), (outflow, self._loss)):
                spectrum = rfftn(field, dim=self._dims)
                for weight, multiplier in terms:
                    p.addcmul_(weight, irfftn(spectrum * multiplier, dim=self._dims, norm="forward"))

    def _step_back(self, p: Tensor, u: list[Tensor], r: list[Tensor]) -> None:
        if self._loss:
            outflow = self._apply_transposed_terms(p, self._loss).mul_(self._density)
            p.addcdiv_(self._apply_transposed_terms(p, self._dispersion), self._c2)
        # The transpose of the divergence is minus the gradient, and the reverse.
        for i, dim in enumerate(self._dims):
            r[i].addcmul_(p, self._stiffness[i])
            u[i] -= _filtered(r[i] + outflow if self._loss else r[i], self._gradient[i], [dim])
            r[i] *= self._keep_r[i]
        torch.neg(self._compute_divergence(u), out=p)
        for velocity, keep in zip(u, self._keep_u, strict=True):
            velocity *= keep

    def _compute_divergence(self, u: list[Tensor]) -> Tensor:
        first, *others = (
            _filtered(u[i] * self._push_u[i], self._divergence[i], [dim]) for i, dim in enumerate(self._dims)
        )
        return sum(others, first)

    def _apply_transposed_terms(self, p: Tensor, terms: list[tuple[Tensor, Tensor]]) -> Tensor:
        first, *others = (rfftn(p * weight, dim=self._dims).mul_(multiplier) for weight, multiplier in terms)
        return irfftn(sum(others, first), dim=self._dims, norm="forward")


def _filtered(field: Tensor, multiplier: Tensor, dims: Sequence[int]) -> Tensor:
    return irfftn(rfftn(field, dim=dims).mul_(multiplier), dim=dims, norm="forward")


def _check(values: Tensor) -> None:
    if not values.isfinite().all():
        raise PatError("The wave simulation blew up. Give a smaller Courant number, or smooth the medium's maps.")
