"""What every network offers to the training loop and to reconstruction."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from napari_pat.backend.triton_guard import avoid_triton_clash
from napari_pat.core.progress import Steps, finish
from napari_pat.nets.registry import Architecture
from napari_pat.physics.setup import Setup


@dataclass(frozen=True)
class Examples:
    """(batch, detector, time) signals with their geometry and, where they are known, the true images.

    `labels` count a data set's classes from 0, with −1 for unlabelled pixels. `moves` are as a `Raster` takes them.
    """

    signals: Tensor
    setup: Setup
    truth: Tensor | None = None
    labels: Tensor | None = None
    moves: Tensor | None = None


class Network(nn.Module, ABC):
    """Signals to images. Whatever scale a network takes off its input, it puts back on its output."""

    def __init__(self, architecture: Architecture):
        super().__init__()
        avoid_triton_clash()
        self.architecture = architecture

    def forward(self, signals: Tensor, setup: Setup) -> Tensor:
        """(batch, *grid.shape) images from (batch, detector, time) signals."""
        return finish(self.steps(signals, setup))

    @abstractmethod
    def steps(self, signals: Tensor, setup: Setup, smoothness: float = 1.0) -> Steps[Tensor]:
        """`forward` as a job. A network that knows of noise takes it to be `smoothness` times what it finds."""

    @abstractmethod
    def loss(self, examples: Examples, fraction: float) -> Tensor:
        """What training minimises, when `fraction` of its budget is spent."""

    @abstractmethod
    def optimisers(self, fine_tuning: bool) -> list[torch.optim.Optimizer]:
        """The optimisers, at their peak rates."""

    def evaluate_labels(self, examples: Examples) -> tuple[Tensor, Tensor] | None:
        """Return the log error that picks the best weights, and the pixels' (true, predicted) confusion matrix.

        A network that labels no pixels returns None, and its image's error counts.
        """
        return None

    def rate(self, fraction: float) -> float:
        """The share of the peak rates when `fraction` of the budget is spent: a plateau, then a long straight fall."""
        return min(1, 0.01 + (1 - fraction) / 0.7)

    def precision(self, device: torch.device) -> AbstractContextManager[Any]:
        """For the layers, never the operator: bfloat16 while training, where the hardware makes it faster."""
        if device.type == "cuda":
            fast = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            fast = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        return torch.autocast(device.type, torch.bfloat16, enabled=self.training and fast)
