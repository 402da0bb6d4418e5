"""One network with its optimisers: steps, validation, and the state that a checkpoint keeps."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from napari_pat.analysis.recognition_scores import Scores
from napari_pat.core.errors import PatError
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.progress import Steps, finish
from napari_pat.nets.base import Examples, Network
from napari_pat.nets.irr import IRRNet
from napari_pat.nets.irr_calibration import RecognitionCalibration, decide_labels
from napari_pat.nets.model import Model, Weights
from napari_pat.physics.conditioning import Filters
from napari_pat.physics.device import layout
from napari_pat.training.confidence import fit_calibration_steps
from napari_pat.training.dataset import Dataset
from napari_pat.training.labelled import Labelled
from napari_pat.training.left_out import left_out_loss

_VALIDATION_IMAGES, _VALIDATION_BATCHES = 48, 16
_WARM_UP = 20  # steps
# Calibration draws a fraction of the examples trained on, which costs about 4 % of the training.
_CALIBRATION_FRACTION, _MIN_CALIBRATION_EXAMPLES, _MAX_CALIBRATION_EXAMPLES = 1 / 25, 24, 2000


@dataclass(frozen=True)
class Validation:
    """A `score` in dB, higher being better, and one example's image. A recogniser adds its mean Dice and labels."""

    score: float
    image: Image
    dice: float | None = None
    labels: Labels | None = None


class Trainer:
    """Every batch follows from the seed and the step's number, so a resumed run sees the same data."""

    def __init__(
        self, network: Network, data: Dataset, device: torch.device, filters: Filters, seed: int, fine_tuning: bool
    ):
        if data.acquisition is None and not network.architecture.any_geometry:
            raise PatError(
                "This network is trained for one array, but the data has another in each batch. "
                "Give the data set an acquisition, or train 'unrolled'."
            )
        self.network = network.to(device).to(memory_format=layout(device))
        self._data, self._device, self._filters, self._seed = data, device, filters, seed
        self._optimisers = network.optimisers(fine_tuning)
        self._peaks = [(group, group["lr"]) for optimiser in self._optimisers for group in optimiser.param_groups]
        self._validation: list[Examples] = []

    @property
    def validation_gap(self) -> int:
        """The fewest steps between validations, which keeps their cost under a tenth."""
        return 5 * len(self._validation)

    def step(self, number: int, size: int, fraction: float) -> float:
        """Train on one batch, and return its loss. A batch that is not finite changes nothing and returns NaN."""
        rng = np.random.default_rng([self._seed, number])
        examples = self._draw(size, rng, validation=False)
        rate = min((number + 1) / _WARM_UP, self.network.rate(fraction))
        for group, peak in self._peaks:
            group["lr"] = peak * rate
        self.network.train().zero_grad()
        with torch.enable_grad():
            if examples.truth is None:
                loss = left_out_loss(self.network, examples, number)[0]
            else:
                loss = self.network.loss(examples, fraction)
            loss.backward()
        if not torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0).isfinite():
            return math.nan
        for optimiser in self._optimisers:
            optimiser.step()
        return loss.item()

    @torch.no_grad()
    def validate(self, size: int) -> Validation:
        """Score the network on the validation examples.

        The score is PSNR or, without true images, how far the left-out traces stand above their prediction's error.
        """
        if not self._validation:
            rng, pixels = np.random.default_rng([self._seed, 0, 1]), 0
            # Large images cost more and average more, so fewer of them do.
            most = min(_VALIDATION_BATCHES, (self._data.count or math.inf) / (4 * size))
            # An image has only one class, however large it is.
            enough = math.inf if self.network.architecture.recognises else _VALIDATION_IMAGES * 96**2
            while pixels < enough and len(self._validation) < most:
                self._validation.append(self._draw(size, rng, validation=True))
                pixels += len(self._validation[-1].signals) * self._validation[-1].setup.grid.size
        self.network.eval()
        errors, confusions = [], []
        for number, examples in enumerate(self._validation):
            if examples.truth is None:
                error, images = left_out_loss(self.network, examples, number)
            elif (evaluation := self.network.evaluate_labels(examples)) is not None:
                error = evaluation[0]
                confusions.append(evaluation[1].cpu().numpy())
            else:
                images = self.network(examples.signals, examples.setup)
                relative = (images - examples.truth) / examples.truth.max().clamp(min=1e-30)
                error = (relative.square().mean((1, 2)) + 1e-6).log().mean()
            errors.append(float(error))
        score = -10 * float(np.mean(errors)) / math.log(10)
        if confusions:
            return self._preview_labels(score, np.sum(confusions, 0))
        return Validation(score, Image(images[0].cpu().numpy(), examples.setup.grid))

    def _preview_labels(self, score: float, confusion: np.ndarray) -> Validation:
        network, classes = cast(IRRNet, self.network), cast(Labelled, self._data).classes
        examples = self._validation[0]
        prediction = finish(network.recognition_steps(examples.signals[:1], examples.setup))
        indices, _ = decide_labels(prediction.pixel_probabilities, prediction.image_probabilities, network.one_class)
        labels = Labels(np.array(list(classes))[indices.cpu().numpy()], examples.setup.grid, classes=classes)
        dice = Scores(classes, np.zeros_like(confusion), confusion).summary()["dice"]
        image = Image(prediction.images[0].cpu().numpy(), examples.setup.grid)
        return Validation(score, image, dice if math.isfinite(dice) else None, labels)

    def calibrate_steps(self, model: Model, trained_count: int) -> Steps[RecognitionCalibration]:
        """Fit the calibration of a recogniser `model`, which has been trained on `trained_count` examples."""
        rng = np.random.default_rng([self._seed, 0, 2])
        count = np.clip(trained_count * _CALIBRATION_FRACTION, _MIN_CALIBRATION_EXAMPLES, _MAX_CALIBRATION_EXAMPLES)
        count = min(count, trained_count)
        network, data = cast(IRRNet, model.network(self._device)), cast(Labelled, self._data)
        return fit_calibration_steps(network, data, lambda size, holdout: self._draw(size, rng, holdout), int(count))

    def _draw(self, size: int, rng: np.random.Generator, validation: bool) -> Examples:
        examples = self._data.draw(size, rng, self._device, self._filters, validation)
        if examples.truth is None and not self.network.architecture.any_geometry:
            raise PatError(
                "This network learns from true images, and these scans have none. Train it on simulated data, "
                "or train 'unrolled', which also learns from left-out detectors."
            )
        return examples

    def weights(self) -> Weights:
        """A copy of the network's weights."""
        return {name: _array(values) for name, values in self.network.state_dict().items()}

    def state(self) -> Weights:
        """The weights and the optimisers' moments."""
        moments = {
            f"optimiser/{which}/{index}/{name}": _array(values)
            for which, optimiser in enumerate(self._optimisers)
            for index, state in optimiser.state_dict()["state"].items()
            for name, values in state.items()
        }
        return moments | {f"network/{name}": values for name, values in self.weights().items()}

    def restore(self, state: Weights) -> None:
        """The inverse of `state`."""
        self.network.load_state_dict({name: torch.tensor(x) for name, x in part(state, "network").items()})
        for which, optimiser in enumerate(self._optimisers):
            own = [parameter for group in optimiser.param_groups for parameter in group["params"]]
            for key, values in part(state, f"optimiser/{which}").items():
                index, name = key.split("/")
                parameter, saved = own[int(index)], torch.tensor(values)
                optimiser.state[parameter][name] = torch.empty_like(parameter).copy_(saved) if saved.ndim else saved


def part(state: Weights, prefix: str) -> Weights:
    """The arrays whose names begin with `prefix/`, without it."""
    return {name.removeprefix(f"{prefix}/"): x for name, x in state.items() if name.startswith(f"{prefix}/")}


def _array(values: Tensor) -> np.ndarray:
    return values.detach().cpu().numpy().copy(order="C")
