"""How well classes are recognised: for whole images, and for their pixels."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class Scores:
    """Counts as (true class, found class), in the order of `classes`, whose first is the background.

    A ratio with nothing beneath it is NaN, and is left out of means.
    """

    classes: Mapping[int, str]
    images: NDArray[np.int64]
    pixels: NDArray[np.int64]

    @classmethod
    def of(cls, classes: Mapping[int, str], images: tuple[ArrayLike, ArrayLike], pixels: tuple = ((), ())) -> "Scores":
        """From pairs of true and found class numbers. Where the truth is 0, nothing counts."""

        def counted(true: ArrayLike, found: ArrayLike) -> NDArray[np.int64]:
            true, found = np.ravel(true), np.ravel(found)
            return np.array(
                [[np.count_nonzero(row == n) for n in classes] for row in (found[true == m] for m in classes)]
            )

        return cls(classes, counted(*images), counted(*pixels))

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(self.classes, self.images + other.images, self.pixels + other.pixels)

    def __str__(self) -> str:
        overall = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in self.summary().items())
        return f"{overall}\n\n{self.by_class().round(3).to_string()}\n\n{self.confusion().to_string()}"

    def confusion(self) -> pd.DataFrame:
        """How many images of each true class (rows) were taken for each class (columns)."""
        names = list(self.classes.values())
        return pd.DataFrame(self.images, pd.Index(names, name="true"), names)

    def by_class(self) -> pd.DataFrame:
        """Each class against all others. Dice is over the pixels of all images together."""
        right, true, found, total = np.diag(self.images), self.images.sum(1), self.images.sum(0), self.images.sum()
        rejected = total - true - found + right
        columns = {
            "images": true,
            "accuracy": _ratio(right + rejected, total),
            "sensitivity": _ratio(right, true),
            "specificity": _ratio(rejected, total - true),
            "f1": _ratio(2 * right, true + found),
            "dice": _ratio(2 * np.diag(self.pixels), self.pixels.sum(0) + self.pixels.sum(1)),
        }
        return pd.DataFrame(columns, pd.Index(list(self.classes.values()), name="class"))

    def summary(self) -> dict[str, float]:
        """Accuracy beside the majority class's rate, for all classes and for background against the rest.

        Sensitivity, specificity and `binary_f1` take all classes but the background as positive. `f1` is the mean
        over the classes, or `binary_f1` if there are only two. Dice is the mean without the background.
        """
        table, total = self.by_class(), self.images.sum()
        empty = float(_ratio(self.images[0].sum(), total))
        error_count = self.images[0, 1:].sum() + self.images[1:, 0].sum()
        binary_f1 = float(_ratio(2 * self.images[1:, 1:].sum(), 2 * self.images[1:, 1:].sum() + error_count))
        return {
            "images": int(total),
            "accuracy": float(_ratio(np.trace(self.images), total)),
            "majority": float(_ratio(self.images.sum(1).max(), total)),
            "binary_accuracy": float(table["accuracy"].iloc[0]),
            "binary_majority": max(empty, 1 - empty),
            "sensitivity": float(table["specificity"].iloc[0]),
            "specificity": float(table["sensitivity"].iloc[0]),
            "binary_f1": binary_f1,
            "f1": binary_f1 if len(self.classes) == 2 else float(table["f1"].mean()),
            "dice": float(table["dice"].iloc[1:].mean()),
        }


def image_class(labels: NDArray[np.integer], classes: Mapping[int, str]) -> int:
    """The class that covers most of an image. The background counts only where there is no other."""
    background, *others = classes
    areas = [np.count_nonzero(labels == number) for number in others]
    return others[int(np.argmax(areas))] if any(areas) else background


def threshold_dice(images: NDArray[np.floating], masks: NDArray[np.bool_], levels: int = 256) -> float:
    """The best Dice that any band of brightness reaches, with the same two thresholds for all images."""
    bins = (np.sqrt(images.clip(min=0) / images.max()) * (levels - 1)).astype(np.int32)
    inside, every = (np.r_[0, np.bincount(x.ravel(), minlength=levels).cumsum()] for x in (bins[masks], bins))
    overlap, size = (np.triu(counts - counts[:, None]) for counts in (inside, every))
    return float(np.nanmax(_ratio(2 * overlap, size + masks.sum())))


def _ratio(above: ArrayLike, below: ArrayLike) -> NDArray[np.float64]:
    return np.divide(above, np.where(np.equal(below, 0), np.nan, below))
