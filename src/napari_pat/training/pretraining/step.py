"""One optimiser step on freshly simulated data. It never waits for the host, so it can be one CUDA graph."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from napari_pat.core.progress import finish
from napari_pat.nets.unrolled import Unrolled
from napari_pat.training.augmentation.model_mismatch import (
    Sampler,
    compute_norm,
    simulate_traces,
)
from napari_pat.training.pretraining.batched_fit import BatchedFit
from napari_pat.training.pretraining.examples import IMAGES_PER_SCANNER, Regime
from napari_pat.training.pretraining.loss import compute_detail_loss, compute_image_loss

_BUFFER_CAPACITY = 48
_WARM_UP_STEPS = 3


class EntryBuffer:
    """A ring buffer of a regime's newest entries, on the device."""

    def __init__(self, regime: Regime, device: torch.device):
        self.regime, self.written_count = regime, 0
        self._tensors: dict[str, Tensor] = {}
        self._filled_count = torch.zeros((), device=device)

    def add_entry(self, entry: Mapping[str, np.ndarray]) -> None:
        padded_shapes, device = self.regime.get_padded_shapes(), self._filled_count.device
        for name, array in entry.items():
            values = torch.from_numpy(array)
            if name not in self._tensors:
                shape = padded_shapes.get(name, values.shape)
                self._tensors[name] = values.new_empty(_BUFFER_CAPACITY, *shape, device=device)
            slot = self._tensors[name][self.written_count % _BUFFER_CAPACITY].zero_()
            slot[tuple(map(slice, values.shape))].copy_(values)
        self.written_count += 1
        self._filled_count.fill_(min(self.written_count, _BUFFER_CAPACITY))

    def draw_scanners(self) -> dict[str, Tensor]:
        indices = self._draw_indices(self.regime.scanner_count)
        return {name: values[indices] for name, values in self._tensors.items() if name != "images"}

    def draw_images(self) -> Tensor:
        """Draw (batch, y, x) images, each randomly mirrored and transposed."""
        count, stored = self.regime.scanner_count * IMAGES_PER_SCANNER, self._tensors["images"]
        images = stored[self._draw_indices(count), torch.randint(stored.shape[1], (count,), device=stored.device)]
        for transform in (torch.fliplr, lambda values: values.flip(2), lambda values: values.mT):
            images = torch.where(torch.rand(count, 1, 1, device=stored.device) < 0.5, transform(images), images)
        return images.float().contiguous()

    def _draw_indices(self, count: int) -> Tensor:
        return (torch.rand(count, device=self._filled_count.device) * (self._filled_count - 0.01)).long()


def simulate_batch(buffer: EntryBuffer) -> tuple[BatchedFit, Tensor, Callable[[Tensor], Tensor], Tensor]:
    """Return an operator, noisy data with model mismatch, the loss of images, and the truth, of which 1 % is empty."""
    scanners, truth = buffer.draw_scanners(), buffer.draw_images()
    fit = BatchedFit(scanners, IMAGES_PER_SCANNER)
    arcs = fit.sum_arcs(truth)
    sampler = Sampler(arcs)
    regime = buffer.regime
    simulation = simulate_traces(arcs, scanners["response"], scanners, regime.flaws, regime.in_vivo, sampler)
    data, gain = simulation.traces @ scanners["basis"][:, None], scanners["gain"][:, None, None]
    noise = sampler.draw_normal(1, *data.shape[2:]) * scanners["detector_mask"] * (gain > 0)
    # The ratio of norms within the band, in dB. The lesser of two draws, as noisy scans have more to teach.
    snr = 40 * torch.minimum(sampler.draw_uniform(), sampler.draw_uniform()) + 20 * sampler.draw_mask(0.06)
    # Noise alone must give an empty image, or the network would find vessels in anything.
    has_object = sampler.draw_mask(0.99)
    noise_level = (
        compute_norm(data / gain.clamp(min=1e-3)) / compute_norm(noise) * (-math.log(10) / 20 * snr * has_object).exp()
    )
    data = data * has_object + noise * gain * noise_level
    truth = truth * has_object.flatten(0, 1)

    def compute_loss(images: Tensor) -> Tensor:
        detail_loss = compute_detail_loss(images, truth, simulation, scanners["nyquist"])
        return compute_image_loss(images, truth) + 0.8 * detail_loss

    return fit, data.flatten(0, 1), compute_loss, truth


class TrainingStep:
    """Call it to train `network` on one batch from `buffer`. `psnr` follows the batches' mean PSNR."""

    def __init__(self, network: Unrolled, optimizers: list[torch.optim.Optimizer], buffer: EntryBuffer):
        self._network, self._optimizers, self._buffer = network, optimizers, buffer
        device = next(network.parameters()).device
        self.psnr, self._typical_norm = torch.zeros((), device=device), torch.full((), 5.0, device=device)
        self._graph: torch.cuda.CUDAGraph | None = None
        if device.type == "cuda":
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(_WARM_UP_STEPS):
                    self._run_step()
            torch.cuda.synchronize()
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=stream):
                self._run_step()

    def __call__(self) -> None:
        if self._graph is None:
            self._run_step()
        else:
            self._graph.replay()

    def _run_step(self) -> None:
        with torch.no_grad():
            fit, data, compute_loss, truth = simulate_batch(self._buffer)
        self._network.zero_grad()
        detector_rank = torch.arange(data.shape[1], device=data.device)
        images = finish(self._network.solve(fit, data, detector_rank, self._buffer.regime.is_dense))
        compute_loss(images).backward()
        with torch.no_grad():
            squared_error = (images.clamp(min=0) - truth).square().mean((1, 2))
            self.psnr.lerp_((-10 * (squared_error + 2e-5).log10()).mean().nan_to_num(0, 0, 0), 0.01)
            gradients = [p.grad for p in self._network.parameters() if p.grad is not None]
            for gradient in gradients:
                gradient.nan_to_num_(0, 0, 0)
            norm = torch.stack(torch._foreach_norm(gradients)).norm()
            torch._foreach_mul_(gradients, (1.5 * self._typical_norm / (norm + 1e-9)).clamp(max=1))
            self._typical_norm.lerp_(torch.minimum(norm, 2 * self._typical_norm), 0.02)
        for optimizer in self._optimizers:
            optimizer.step()
