"""From IRR-Net's raw output to labels with a calibrated confidence, and the test for input unlike its training data."""

from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, ValidationError
from torch import Tensor

from napari_pat.core.errors import PatError
from napari_pat.nets.model import Model

CALIBRATION_KEY = "calibration"  # in a model's `description.training`
# Platt scaling's weights of the raw log-odds, of `compute_noise_level`, and of the constant.
Curve = tuple[float, float, float]
_NEGLIGIBLE_NOISE = 0.003


class InputRange(BaseModel):
    """The range of input that a model is valid for, in terms of a `Prediction`'s `coherence` and `embedding`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    min_coherence: float
    mean: list[float]
    whitening: list[list[float]]
    max_distance: float

    def compute_distance(self, embedding: ArrayLike) -> NDArray[np.float64]:
        """Return the Mahalanobis distance of (..., feature) `embedding` from the training data."""
        return np.asarray(np.linalg.norm((np.asarray(embedding) - self.mean) @ np.array(self.whitening), axis=-1))

    def get_rejection_reason(self, coherence: float, embedding: ArrayLike) -> str:
        """Return why a plane is out of range, or an empty string if it is in range."""
        if coherence < self.min_coherence:
            return f"too little signal above the noise (coherence {coherence:.3f}, minimum {self.min_coherence:.3f})"
        if (distance := float(self.compute_distance(embedding))) > self.max_distance:
            return f"unlike the training data (distance {distance:.1f}, maximum {self.max_distance:.1f})"
        return ""


class RecognitionCalibration(BaseModel):
    """What training fits on held-out data. Each pair of curves is for the background, then for the other classes."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    input_range: InputRange
    frame_curves: tuple[Curve, Curve]
    pixel_curves: tuple[Curve, Curve]

    @classmethod
    def from_model(cls, model: Model) -> Self | None:
        """Return the calibration of `model`, or None if it has none."""
        stored = model.description.training.get(CALIBRATION_KEY)
        try:
            return None if stored is None else cls.model_validate(stored)
        except ValidationError as error:
            raise PatError(f"The model {model.name} is damaged: its calibration cannot be read.") from error


def decide_labels(pixel_probabilities: Tensor, image_probabilities: Tensor, one_class: bool) -> tuple[Tensor, Tensor]:
    """Return each pixel's class index and its raw confidence, from (batch, class, y, x) and (batch, class)."""
    if not one_class:
        confidence, indices = pixel_probabilities.max(1)
        return indices, confidence.clamp(0, 1)
    # Where classes never meet, the pixels say where something is, and the whole image says what.
    background, foreground = pixel_probabilities[:, 0], pixel_probabilities[:, 1:].sum(1)
    image_confidence, image_index = image_probabilities[..., None, None].max(1)
    indices = (foreground > background) * image_index
    background = background + foreground * image_probabilities[:, 0, None, None]
    return indices, torch.where(indices > 0, foreground * image_confidence, background).clamp(0, 1)


def compute_logits(confidence: Tensor) -> Tensor:
    """Return the log-odds, limited to what float32 resolves."""
    return confidence.logit(1e-6)


def compute_noise_level(coherence: Tensor) -> Tensor:
    """Return the logarithm of the noise fraction, 1 − `coherence`, shifted to be 0 for clean signals."""
    return ((1 - coherence).clamp(min=0) / _NEGLIGIBLE_NOISE).log1p()


def calibrate_confidence(confidence: Tensor, indices: Tensor, coherence: float, curves: tuple[Curve, Curve]) -> Tensor:
    """Return the probability that each class index is right. A raw `confidence` of 0, for no data, stays 0."""
    slope, noise_weight, intercept = confidence.new_tensor(curves)[(indices > 0).long()].unbind(-1)
    noise_level = compute_noise_level(confidence.new_tensor(coherence))
    return (slope * compute_logits(confidence) + noise_weight * noise_level + intercept).sigmoid() * (confidence > 0)
