"""IRR-Net (Sun, Ai, Sun and Hou 2023): from signals to an image, its class and a label for each pixel."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, cosine_similarity, cross_entropy, one_hot

from napari_pat.core.progress import Progress, Steps
from napari_pat.nets.base import Examples, Network
from napari_pat.nets.blocks import padded
from napari_pat.nets.irr_calibration import decide_labels
from napari_pat.nets.irr_layers import Head, Refiner, Unit, classifier, layers_of
from napari_pat.nets.muon import muon_and_adam
from napari_pat.nets.raster import Raster, still
from napari_pat.nets.registry import IRRSettings
from napari_pat.physics.fit import Fit, normalised, per_image
from napari_pat.physics.setup import Setup

_TINY = 1e-30


@dataclass(frozen=True)
class Prediction:
    """The network's output for a batch, on the image's grid.

    Attributes:
        pixel_probabilities: (batch, class, y, x). All zero where the array records nothing, and in a silent frame.
        image_probabilities: (batch, class).
        coherence: (batch,), the correlation between the images of the even and of the odd detectors. Noise gives 0.
        embedding: (batch, feature), statistics of the activations, which tell unfamiliar input.
    """

    images: Tensor
    pixel_probabilities: Tensor
    image_probabilities: Tensor
    coherence: Tensor
    embedding: Tensor


class _Measurement:
    """A batch's normalised data and its first image and gradient, which do not depend on the raster's moves."""

    def __init__(self, signals: Tensor, raster: Raster):
        self.fit = Fit.of(raster.setup, balanced=True)
        self.step_sizes = (raster.heard() / self.fit.sensitivity)[None]
        self.data, norm = normalised(self.fit.data(signals))
        self.adjoint = self.step_sizes * self.fit.adjoint(self.data)
        self.first_maps, factor = self.compute_maps(self.adjoint / _size(self.adjoint).clamp(min=_TINY))
        self.scale = (factor * norm).view(-1, 1, 1, 1)

    def compute_maps(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return `x` stacked with its normalised gradient, and the multiple of `x` that best fits the data."""
        # The misfit of the best multiple of the image, as the image's unit is the target's and not the data's.
        predicted = self.fit(x)
        factor = _fit_gain(predicted, self.data).detach()
        gradient = self.step_sizes * self.fit.adjoint(self.data - per_image(factor, self.data) * predicted)
        return torch.stack([x, gradient / _size(gradient).detach().clamp(min=_TINY)], 1), factor

    def compute_coherence(self) -> Tensor:
        """Return the correlation between the adjoint images of the even and of the odd detectors."""
        is_odd = torch.arange(self.data.shape[1], device=self.data.device)[:, None] % 2
        odd = self.step_sizes * self.fit.adjoint(self.data * is_odd)
        return cosine_similarity(odd.flatten(1), (self.adjoint - odd).flatten(1), eps=_TINY)


@dataclass(frozen=True)
class _Pass:
    """What the layers give, on their raster: both images over `scale`, and the scores of pixels and of images."""

    raster: Raster
    scale: Tensor
    coarse: Tensor
    image: Tensor
    pixels: Tensor
    whole: Tensor
    features: Tensor


class IRRNet(Network):
    """Class 0 is the background. `gain` is the target images' unit, which the first training batch fixes."""

    gain: Tensor

    def __init__(self, settings: IRRSettings):
        super().__init__(settings)
        self._settings, size = settings, settings.size
        self.one_class, self._downsampling = settings.one_class, settings.downsampling or 1
        self.units = nn.ModuleList(Unit(size) for _ in range(settings.units))
        self.unet = Refiner(4, size) if settings.unet else None
        width, layers = (self.unet or Unit).width, layers_of(size)
        self.segmenter = nn.Sequential(layers.conv(width, 32), Head(32, settings.classes, layers.fold, 3))
        self.classifier = classifier(1 + settings.classes, settings.classes, size)
        self.register_buffer("gain", torch.zeros(()))
        self.to(memory_format=torch.channels_last)

    def steps(self, signals: Tensor, setup: Setup, smoothness: float = 1.0) -> Steps[Tensor]:
        return self.restore_detail((yield from self.recognition_steps(signals, setup)).images, signals, setup)

    def recognition_steps(self, signals: Tensor, setup: Setup) -> Steps[Prediction]:
        """Predict for (batch, detector, time) `signals`. The images lack what `restore_detail` adds."""
        # The small network is quick enough to look twice, the second time in a mirror.
        mirrors = (1, -1) if self._settings.size == "small" else (1,)
        rasters = [self._create_raster(setup, still(len(signals), signals.device, mirror)) for mirror in mirrors]
        measurement = _Measurement(signals, rasters[0])
        has_signal = measurement.scale > 0
        outputs: list[tuple[Tensor, ...]] = []
        for raster in rasters:
            yield Progress(len(outputs) / len(mirrors), "running the network")
            result = self._pass(measurement, raster)
            maps = torch.cat([result.image * result.scale * self._gain(), result.pixels.softmax(1) * has_signal], 1)
            probabilities = result.whole.softmax(1) * has_signal[:, 0, 0]
            outputs.append((raster.restore(maps, setup.grid), probabilities, result.features.float().mean((2, 3))))
        maps, probabilities, embedding = (torch.stack(parts).mean(0) for parts in zip(*outputs, strict=True))
        coherence = measurement.compute_coherence()
        return Prediction(maps[:, 0].clamp(min=0), maps[:, 1:], probabilities, coherence, embedding)

    def restore_detail(self, images: Tensor, signals: Tensor, setup: Setup) -> Tensor:
        """Add the detail that downsampling removes: the high-passed adjoint image, scaled to fit the data."""
        if self._downsampling == 1:
            return images
        fit = Fit.of(setup, balanced=True)
        data, _ = normalised(fit.data(signals))
        adjoint = fit.adjoint(data) / fit.sensitivity
        detail = adjoint - _blur(_blur(adjoint[:, None], self._downsampling), self._downsampling)[:, 0]
        detail, (smooth, norm) = normalised(detail)[0], normalised(images)
        projections = fit(torch.cat([smooth, detail])).chunk(2)
        image_gain = _fit_gain(projections[0], data)
        detail_gain = _fit_gain(projections[1], data - per_image(image_gain, data) * projections[0])
        ratio = torch.where(image_gain > 0, detail_gain / image_gain, 0).clamp(0, 1)
        return (images + per_image(ratio * norm, detail) * detail).clamp(min=0)

    def _create_raster(self, setup: Setup, moves: Tensor) -> Raster:
        return Raster(setup, self._settings.size == "small" and self._downsampling == 1, moves, self._downsampling)

    def _pass(self, measurement: _Measurement, raster: Raster) -> _Pass:
        grid, (rows, columns) = raster.setup.grid, raster.position.shape[2:]
        first = maps = raster.sample(measurement.first_maps, grid)
        for index, unit in enumerate(self.units):
            with self.precision(first.device):
                update, features = unit(maps[:, :1], maps[:, 1:])
            coarse = maps[:, :1] + update[..., :rows, :columns]
            if index + 1 < len(self.units):
                maps = raster.sample(measurement.compute_maps(raster.restore(coarse, grid)[:, 0])[0], grid)
        with self.precision(first.device):
            image = coarse
            if self.unet:
                update, features = self.unet(torch.cat([coarse, first, 2 * raster.position - 1], 1))
                image = coarse + update[..., :rows, :columns]
            pixels = self.segmenter(features)[..., :rows, :columns]
            # Most pixels are background, and starting there spares the first steps.
            pixels = pixels + 3 * one_hot(torch.tensor(0), pixels.shape[1]).to(first.device)[:, None, None]
            found = pixels.softmax(1)
            whole = self.classifier(padded(torch.cat([image, 1 - found[:, :1], 4 * found[:, 1:]], 1), 32, 32))
        return _Pass(raster, measurement.scale, coarse, image, pixels, whole.float(), features)

    def loss(self, examples: Examples, fraction: float) -> Tensor:
        """The paper's sum: the DGD's squared error, the U-Net's, and the recognition's cross-entropy."""
        seen, truth, labels = self._taught(examples)
        truth = truth / seen.scale.clamp(min=_TINY) * (seen.scale > 0)
        is_empty = ~truth.flatten(1).any(1)
        if not self.gain and not is_empty.all():
            self.gain.copy_(_size(truth[~is_empty, 0]).mean())
        truth = truth / self._gain()
        # Relative errors, so that the sum does not depend on the unit of pressure.
        energy = truth.square().mean((1, 2, 3)) + 0.02 + is_empty
        total = sum(((x - truth).square().mean((1, 2, 3)) / energy).mean() for x in (seen.coarse, seen.image))
        if not self._settings.recognition or not (labels >= 0).any():
            return torch.as_tensor(total)
        masks = _create_masks(labels, self._settings.classes)
        # Rare classes weigh more, though not so much more that their outlines would grow.
        weights = masks.sum((0, 2, 3)).clamp(min=20) ** -0.3
        pixels = 3 * cross_entropy(seen.pixels, labels, weights, ignore_index=-1) + _dice_loss(seen.pixels, masks)
        return total + pixels + 0.5 * cross_entropy(seen.whole, find_image_class(labels, self._settings.classes))

    def evaluate_labels(self, examples: Examples) -> tuple[Tensor, Tensor] | None:
        """The error is the Dice loss plus the Brier score of the image's class, which rewards no overconfidence."""
        if not self._settings.recognition:
            return None
        result, _, labels = self._taught(examples)
        class_count, probabilities = self._settings.classes, result.whole.softmax(1)
        class_error = (
            (probabilities - one_hot(find_image_class(labels, class_count), class_count)).square().sum(1).mean()
        )
        indices, _ = decide_labels(result.pixels.softmax(1), probabilities, self.one_class)
        confusion = (labels * class_count + indices)[labels >= 0].bincount(minlength=class_count**2)
        error = _dice_loss(result.pixels, _create_masks(labels, class_count)) + class_error
        return (error + 0.05).log(), confusion.view(class_count, class_count)

    def _taught(self, examples: Examples) -> tuple[_Pass, Tensor, Tensor]:
        """A pass, with the true image and labels on its raster. −1 is unlabelled."""
        assert examples.truth is not None and examples.labels is not None
        signals, grid = examples.signals, examples.setup.grid
        moves = still(len(signals), signals.device) if examples.moves is None else examples.moves
        raster = self._create_raster(examples.setup, moves)
        labels = raster.sample(examples.labels[:, None] + 1.0, grid, "nearest")[:, 0].long() - 1
        truth = raster.sample(_blur(examples.truth[:, None], self._downsampling), grid)
        return self._pass(_Measurement(signals, raster), raster), truth, labels

    def _gain(self) -> Tensor:
        return torch.where(self.gain > 0, self.gain, 1)

    def optimisers(self, fine_tuning: bool) -> list[torch.optim.Optimizer]:
        share = 0.3 if fine_tuning else 1
        if self._settings.size == "paper":
            return [torch.optim.Adam(self.parameters(), 1e-3 * share)]
        inner = [layer.weight for layer in self.modules() if type(layer) is nn.Conv2d]
        return muon_and_adam(self, inner, (0.015 * share, 2e-3 * share), weight_decay=0.05)


def _size(images: Tensor) -> Tensor:
    return images.square().mean((1, 2), keepdim=True).sqrt()


def _fit_gain(predicted: Tensor, data: Tensor) -> Tensor:
    """Return each example's least-squares factor from `predicted` to `data`."""
    return (predicted * data).sum((1, 2)) / predicted.square().sum((1, 2)).clamp(min=_TINY)


def _blur(maps: Tensor, width: int) -> Tensor:
    """Average (batch, channel, y, x) `maps` over a box of `width` pixels, rounded up to an odd number."""
    radius = width // 2
    for kernel, padding in (((2 * radius + 1, 1), (radius, 0)), ((1, 2 * radius + 1), (0, radius))) if radius else ():
        maps = avg_pool2d(maps, kernel, 1, padding, count_include_pad=False)
    return maps


def _create_masks(labels: Tensor, class_count: int) -> Tensor:
    return (labels[:, None] == torch.arange(class_count, device=labels.device)[:, None, None]).float()


def find_image_class(labels: Tensor, class_count: int) -> Tensor:
    """Return the index of each image's largest class. The background counts only where there is no other."""
    areas = _create_masks(labels, class_count).sum((2, 3))
    areas[:, 0] = 0.5
    return areas.argmax(1)


def _dice_loss(scores: Tensor, masks: Tensor) -> Tensor:
    """One minus the soft Dice on labelled pixels: of each class that an image holds, and of all of them together."""
    found = scores.softmax(1) * masks.sum(1, keepdim=True)
    found, masks = (torch.cat([x[:, 1:].sum(1, keepdim=True), x[:, 1:]], 1) for x in (found, masks))
    areas = masks.sum((2, 3))
    dice = 2 * (found * masks).sum((2, 3)) / (found.sum((2, 3)) + areas + 1)
    return ((1 - dice) * (areas > 0)).sum() / (areas > 0).sum().clamp(min=1)
