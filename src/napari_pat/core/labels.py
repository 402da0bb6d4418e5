"""Tissue classes, painted or recognised."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid

# Okabe and Ito's, which colour-blind readers can tell apart.
_COLOURS = ("#e69f00", "#56b4e9", "#009e73", "#f0e442", "#0072b2", "#d55e00", "#cc79a7", "#999999")
MODEL_LABELLED = "model-labelled"  # the `name` of labels that come, wholly or in part, from a model


def class_colour(number: int) -> str:
    """The colour of a class for which none is chosen."""
    return _COLOURS[(number - 1) % len(_COLOURS)]


class Labels:
    """A class number for each pixel, as (frame, *grid.shape), shared by all wavelengths. 0 is unlabelled.

    `classes` maps numbers to names.
    """

    def __init__(
        self, values: ArrayLike, grid: Grid, *, classes: Mapping[int, str] | None = None, name: str = "labels"
    ):
        numbers = np.asarray(values)
        if numbers.shape[-grid.ndim :] != grid.shape or numbers.ndim > grid.ndim + 1:
            raise PatError(
                f"The labels have the shape {numbers.shape}, but must be {grid.shape} or a stack of such frames."
            )
        if numbers.dtype.kind not in "biu" or numbers.min(initial=0) < 0:
            raise PatError("Labels must be integers from 0 upwards, with 0 for unlabelled pixels.")
        self.values = (numbers.astype(np.uint8) if numbers.dtype == bool else numbers).reshape(-1, *grid.shape)
        self.grid = grid
        self.classes = {int(number): str(label) for number, label in (classes or {}).items()}
        self.name = name

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Labels({self.name!r}, shape={self.values.shape}, classes={self.classes})"
