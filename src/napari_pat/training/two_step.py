"""The classifiers of the two-step methods, which see nothing but finished images."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, interpolate

from napari_pat.backend.triton_guard import avoid_triton_clash
from napari_pat.core.progress import Progress, Steps
from napari_pat.nets.raster import Raster, still
from napari_pat.physics.setup import Setup
from napari_pat.training.labelled import random_moves

Kind = Literal["googlenet", "alexnet", "resnet", "svm"]
Planes = NDArray[np.float32]
_SIDES = {"small": 64, "paper": 256, "svm": 32}
_SVM_COPIES = 5  # the paper's augmentation makes five of each image


class Classifier:
    """Learns each image's class, as a number from 0. It sees the part of the image that IRR-Net sees."""

    def __init__(self, kind: Kind, size: str, setup: Setup, classes: int, seed: int):
        self._kind, self._size, self._setup, self._classes, self._seed = kind, size, setup, classes, seed
        self._side = _SIDES["svm" if kind == "svm" else size]
        heard = Raster(setup, size == "small", still(1, setup.device)).setup.grid
        self._view = Setup(setup.acquisition, heard, setup.device)
        self._predict: Callable[[Tensor], int] | None = None

    def fit_steps(self, images: Planes, classes: NDArray[np.int64], epochs: float, batch: int) -> Steps[None]:
        """Learn from (image, y, x) planes, each turned and shifted at random."""
        rng = np.random.default_rng(self._seed)
        if self._kind == "svm":
            yield Progress(0)
            self._fit_svm(images, classes, rng)
            return
        device, steps = self._setup.device, max(1, round(epochs * len(images) / batch))
        # Initial weights and dropout follow the seed, and leave the caller's random numbers alone.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._seed)
            network = self._network().to(device).train()
        # AlexNet has no batch norm, and diverges at the paper's rate.
        optimiser = torch.optim.Adam(network.parameters(), 1e-4 if self._kind == "alexnet" else 1e-3, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda n: min((n + 1) / 10, 1 - n / steps))
        for step in range(steps):
            yield Progress(step / steps)
            picks = rng.integers(len(images), size=max(2, batch))
            with torch.enable_grad(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(int(rng.integers(2**62)))
                scores = network(self._seen(images[picks], rng).expand(-1, 3, -1, -1))
                optimiser.zero_grad()
                cross_entropy(scores, torch.from_numpy(classes[picks]).to(device)).backward()
            optimiser.step()
            schedule.step()
        network.eval().requires_grad_(False)
        self._predict = lambda x: int(network(x.expand(-1, 3, -1, -1)).argmax())

    def predict(self, image: Planes) -> int:
        assert self._predict is not None
        return self._predict(self._seen(image[None], None))

    def _fit_svm(self, images: Planes, classes: NDArray[np.int64], rng: np.random.Generator) -> None:
        from sklearn.dummy import DummyClassifier
        from sklearn.svm import SVC

        copies = [self._seen(image[None].repeat(_SVM_COPIES, 0), rng) for image in images]
        machine = SVC(C=10) if np.ptp(classes) else DummyClassifier()
        machine.fit(torch.cat(copies).flatten(1).cpu().numpy(), classes.repeat(_SVM_COPIES))
        self._predict = lambda x: int(machine.predict(x.flatten(1).cpu().numpy())[0])

    def _network(self) -> nn.Module:
        avoid_triton_clash()
        from torchvision import models

        if self._kind == "googlenet":
            return models.googlenet(num_classes=self._classes, aux_logits=False, init_weights=True)
        if self._kind == "resnet":
            return models.resnet50(num_classes=self._classes)
        network = models.alexnet(num_classes=self._classes)
        if self._size == "paper":  # the same as its adaptive pooling from 7 × 7 to 6 × 6, which MPS refuses
            network.avgpool = nn.AvgPool2d(2, 1)
        return network

    def _seen(self, images: Planes, rng: np.random.Generator | None) -> Tensor:
        device = self._setup.device
        moves = still(len(images), device) if rng is None else random_moves(len(images), rng, device)
        x = Raster(self._view, False, moves).sample(torch.from_numpy(images).to(device)[:, None], self._setup.grid)
        x = interpolate(x, (self._side, self._side), mode="bilinear", antialias=True)
        return x / x.square().mean((1, 2, 3), keepdim=True).sqrt().clamp(min=1e-30)
