"""What labelled data sets share: subjects, folds, and the turns and shifts that stretch them."""

from copy import copy
from typing import Self

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from napari_pat.core import checks
from napari_pat.core.errors import PatError
from napari_pat.nets.base import Examples
from napari_pat.physics.conditioning import remove_baseline
from napari_pat.physics.noise import add_noise
from napari_pat.training.dataset import Dataset, held_out

_MOST_SHIFT = 0.1  # of the image's width, as in the paper
_FEWEST_TO_HOLD_OUT = 4
TRAINING_SNR = (6.0, 42.0)  # dB
_EMPTY_FRACTION = 0.03
_TILES_PER_SIDE, _TILE_PERIOD = 16, 11


class Labelled(Dataset):
    """Examples with a label for some or all of their pixels.

    Attributes:
        classes: Number to name, the background first.
        one_class: Whether no example holds two classes beside the background.
        subjects: Each example's animal, patient or phantom. No subject is ever on both sides of a split.
        augment: Whether training sees the examples turned, mirrored and shifted.
        varies_noise: Whether augmentation also adds noise across `TRAINING_SNR`, and frames of noise alone.
    """

    classes: dict[int, str]
    one_class: bool
    subjects: list[str]
    augment: bool
    varies_noise: bool = True
    _items: list[int]  # the examples that this set holds, of all that it was made from

    def subset(self, indices: NDArray[np.integer] | range) -> Self:
        """Some of the examples."""
        part = copy(self)
        part._items, part.subjects = [self._items[i] for i in indices], [self.subjects[i] for i in indices]
        part.count = len(part._items)
        return part

    def folds(self, count: int = 10, seed: int = 0) -> list[tuple[Self, Self]]:
        """`count` pairs of a training and a test set. Each subject is tested on once."""
        names, which = np.unique(self.subjects, return_inverse=True)
        if checks.count(count, "number of folds", 10**6) < 2:
            raise PatError("Cross-validation needs two folds or more.")
        if len(names) < count:
            raise PatError(
                f"{count} folds need as many subjects, but the data has {len(names)}. "
                "Use fewer folds, or label scans of more subjects."
            )
        fold = (np.random.default_rng(seed).permutation(len(names)) % count)[which]
        return [(self.subset(np.flatnonzero(fold != k)), self.subset(np.flatnonzero(fold == k))) for k in range(count)]

    @property
    def has_holdout_subjects(self) -> bool:
        """Whether there are enough subjects to exclude some from training. If not, tiles of each frame are."""
        return len(set(self.subjects)) >= _FEWEST_TO_HOLD_OUT

    def pool(self, validation: bool) -> list[int]:
        """The examples for validation, or the rest. Very few subjects are all trained on, and validate themselves."""
        if not self.has_holdout_subjects:
            return list(range(len(self)))
        names = list(dict.fromkeys(self.subjects))
        kept = set(names[len(names) - held_out(len(names)) :])
        return [index for index, name in enumerate(self.subjects) if (name in kept) == validation]

    def _pick(self, size: int, rng: Generator, validation: bool) -> list[int]:
        pool = self.pool(validation)
        return [self._items[pool[i]] for i in rng.choice(len(pool), size, replace=size > len(pool))]

    def _augment_examples(self, examples: Examples, rng: Generator, validation: bool) -> Examples:
        """Return `examples` with class indices for class numbers, −1 for unlabelled, and with their augmentation."""
        assert examples.labels is not None and examples.truth is not None
        signals, truth, device = examples.signals, examples.truth, examples.signals.device
        labels = torch.full_like(examples.labels, -1, dtype=torch.int16)
        for index, number in enumerate(self.classes):
            labels.masked_fill_(examples.labels == number, index)
        if not validation and not self.has_holdout_subjects:
            labels.masked_fill_(select_holdout_pixels(labels), -1)
        moves = random_moves(len(labels), rng, device) if self.augment and not validation else None
        if self.augment and self.varies_noise:
            snr = signals.new_tensor(rng.uniform(*TRAINING_SNR, len(signals)))
            noisy = add_noise(signals, snr, torch.Generator().manual_seed(int(rng.integers(2**62))))
            is_empty = signals.new_tensor(rng.random((len(signals), 1, 1)) < _EMPTY_FRACTION * (not validation)) > 0
            signals = remove_baseline(noisy - is_empty * signals, examples.setup.acquisition)
            truth, labels = truth * ~is_empty, labels * ~is_empty
        return Examples(signals, examples.setup, truth, labels, moves)


def select_holdout_pixels(labels: Tensor) -> Tensor:
    """Return a mask of scattered tiles of (batch, y, x) class indices, which training skips if it holds out no subject.

    A class with over a third of its pixels in those tiles, such as a small vessel, is not held out.
    """
    rows, columns = (torch.arange(side, device=labels.device) * _TILES_PER_SIDE // side for side in labels.shape[1:])
    in_tile = (rows[:, None] * 3 + columns) % _TILE_PERIOD == 0
    masks = []
    for plane in labels.long() + 1:
        counts = plane.flatten().bincount()
        masks.append(in_tile & (3 * plane[in_tile].bincount(minlength=len(counts)) <= counts)[plane])
    return torch.stack(masks)


def random_moves(count: int, rng: Generator, device: torch.device) -> Tensor:
    """The paper's augmentation, and mirroring, as a `Raster` takes them."""
    moves = rng.uniform(-1, 1, (count, 4)) * (np.pi, 1, _MOST_SHIFT, _MOST_SHIFT)
    moves[:, 1] = np.where(moves[:, 1] < 0, -1, 1)
    return torch.tensor(moves, dtype=torch.float32, device=device)
