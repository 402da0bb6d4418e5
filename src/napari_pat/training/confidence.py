"""The last stage of a recogniser's training: fit its confidence and its input range on held-out data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression, minimize
from scipy.special import chdtri, expit
from torch import Tensor

from napari_pat.core.progress import Progress, Steps, finish
from napari_pat.nets.base import Examples
from napari_pat.nets.irr import IRRNet, Prediction, find_image_class
from napari_pat.nets.irr_calibration import (
    Curve,
    InputRange,
    RecognitionCalibration,
    compute_logits,
    compute_noise_level,
    decide_labels,
)
from napari_pat.training.labelled import Labelled, select_holdout_pixels

_BATCH_SIZE = 4
_IDENTITY = (1.0, 0.0, 0.0)
_PIXELS_PER_BATCH = 2000  # a sample for each curve
# Draws of one frame differ only in their noise, and neighbouring pixels err together.
_INDEPENDENT_DRAWS, _INDEPENDENT_PIXELS = 4, 50
_COHERENCE_MARGIN, _DISTANCE_MARGIN = 0.6, 1.5
_TAIL_PROBABILITY = 1e-8
_NOISE_MARGIN = 0.75
_MAX_FALSE_DETECTION_RATE, _MIN_BACKGROUND_DRAWS = 0.05, 40


@dataclass(frozen=True)
class _Decisions:
    """Class indices with their raw confidence, their frame's coherence and their true values, as flat tensors."""

    indices: Tensor
    confidence: Tensor
    coherence: Tensor
    truth: Tensor


def fit_calibration_steps(
    network: IRRNet, data: Labelled, draw_examples: Callable[[int, bool], Examples], example_count: int
) -> Steps[RecognitionCalibration]:
    """Fit a trained `network`'s calibration on about `example_count` held-out draws, and half as many others.

    `draw_examples(size, validation)` returns a new batch of `data` at each call.
    """
    batch_count = max(2, example_count // _BATCH_SIZE)
    holdout, training, frames, pixels = [], [], [], []
    for index in range(batch_count):
        yield Progress(index / batch_count, "calibrating the confidence")
        examples = draw_examples(_BATCH_SIZE, True)
        prediction = _predict(network, examples)
        assert examples.labels is not None
        holdout.append((prediction.coherence, prediction.embedding))
        confidence, indices = prediction.image_probabilities.max(1)
        truth = find_image_class(examples.labels, len(data.classes))
        frames.append(_Decisions(indices, confidence, prediction.coherence, truth))
        pixels += _sample_pixels(prediction, examples.labels, network.one_class, data.has_holdout_subjects)
        if index % 2:
            examples = draw_examples(_BATCH_SIZE, False)
            assert examples.truth is not None
            prediction, has_object = _predict(network, examples), examples.truth.flatten(1).any(1)
            training.append((prediction.coherence[has_object], prediction.embedding[has_object]))
    columns = [(batch.coherence, batch.indices, batch.truth) for batch in frames]
    coherence, predicted_indices, true_indices = _concatenate(columns)
    detection_limit = fit_detection_limit(coherence[true_indices == 0], predicted_indices[true_indices == 0] > 0)
    lowest_coherence = _COHERENCE_MARGIN * np.quantile(coherence, 0.01)
    min_coherence = float(min(max(lowest_coherence, detection_limit), np.median(coherence)))
    # Frames below the limit are never labelled, and would only widen the range.
    embeddings = [values[levels >= min_coherence] for levels, values in map(_concatenate, (training, holdout))]
    frame_count = len(data.pool(True))
    return RecognitionCalibration(
        input_range=_fit_input_range(embeddings[0], embeddings[1], min_coherence, len(set(data.subjects))),
        frame_curves=_fit_curves(frames, min_coherence, _INDEPENDENT_DRAWS * frame_count),
        pixel_curves=_fit_curves(pixels, min_coherence, _INDEPENDENT_PIXELS * frame_count),
    )


@torch.no_grad()
def _predict(network: IRRNet, examples: Examples) -> Prediction:
    return finish(network.eval().recognition_steps(examples.signals, examples.setup))


def _concatenate(batches: Sequence[tuple[Tensor, ...]]) -> list[NDArray[np.float64]]:
    return [torch.cat(parts).cpu().numpy().astype(np.float64) for parts in zip(*batches, strict=True)]


def _sample_pixels(prediction: Prediction, labels: Tensor, one_class: bool, is_holdout: bool) -> list[_Decisions]:
    """Return evenly spaced samples of the held-out pixels labelled as background, and of the others."""
    indices, confidence = decide_labels(prediction.pixel_probabilities, prediction.image_probabilities, one_class)
    is_usable = (labels >= 0) & (confidence > 0) & (is_holdout or select_holdout_pixels(labels))
    coherence, samples = prediction.coherence[:, None, None].expand_as(confidence), []
    for mask in (is_usable & (indices == 0), is_usable & (indices > 0)):
        stride = max(1, int(mask.sum()) // _PIXELS_PER_BATCH)
        samples.append(_Decisions(*(values[mask][::stride] for values in (indices, confidence, coherence, labels))))
    return samples


def _fit_curves(batches: list[_Decisions], min_coherence: float, sample_size: int) -> tuple[Curve, Curve]:
    columns = [
        (x.coherence, x.indices, x.truth, compute_logits(x.confidence), compute_noise_level(x.coherence))
        for x in batches
    ]
    table = np.stack(_concatenate(columns), 1)
    table = table[table[:, 0] >= min_coherence]
    predictors, is_right, is_background = table[:, 3:], table[:, 1] == table[:, 2], table[:, 1] == 0
    background, foreground = (
        fit_platt_curve(predictors[mask], is_right[mask], min(mask.sum(), sample_size * max(mask.mean(), 0.5)))
        if mask.any()
        else _IDENTITY
        for mask in (is_background, ~is_background)
    )
    return background, foreground


def fit_detection_limit(coherence: NDArray[np.float64], is_detection: NDArray[np.bool_]) -> float:
    """Return the coherence below which over 5 % of these background frames get another class, or else −1.

    `_NOISE_MARGIN` scales the noise at the limit. The limit never passes their median, as errors on cleaner frames
    than that are not due to noise.
    """
    if len(coherence) < _MIN_BACKGROUND_DRAWS:
        return -1.0
    order = np.argsort(-coherence)
    rates = isotonic_regression(is_detection[order].astype(float)).x
    is_unreliable = rates > _MAX_FALSE_DETECTION_RATE
    if not is_unreliable.any():
        return -1.0
    return float(min(1 - _NOISE_MARGIN * (1 - coherence[order][is_unreliable].max()), np.median(coherence)))


def fit_platt_curve(predictors: NDArray[np.floating], is_right: NDArray[np.bool_], sample_size: float) -> Curve:
    """Fit Platt scaling (1999) to rows of log-odds and noise level, worth `sample_size` independent decisions.

    Its smoothed targets keep a few right decisions from giving a confidence of 1.
    """
    weight = sample_size / len(predictors)
    right_count, wrong_count = weight * is_right.sum(), weight * (~is_right).sum()
    targets = np.where(is_right, (right_count + 1) / (right_count + 2), 1 / (wrong_count + 2))
    design = np.c_[predictors, np.ones(len(predictors))]

    def compute_loss(curve: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        scores, deviation = design @ curve, curve - _IDENTITY
        # The weak prior decides where all rows are alike.
        loss = weight * (np.logaddexp(0, scores) - targets * scores).sum() + 0.1 * deviation @ deviation
        return loss, weight * (expit(scores) - targets) @ design + 0.2 * deviation

    # Confidence rises with the log-odds, and never with the noise.
    bounds = [(0.1, None), (None, 0), (None, None)]
    slope, noise_weight, intercept = minimize(compute_loss, _IDENTITY, jac=True, bounds=bounds).x.tolist()
    return slope, noise_weight, intercept


def _fit_input_range(
    training: NDArray[np.float64], holdout: NDArray[np.float64], min_coherence: float, subject_count: int
) -> InputRange:
    """Return the Gaussian of the `training` embeddings, cut off beyond the `holdout` ones."""
    embedding = training if len(training) else holdout
    mean = embedding.mean(0)
    # Few subjects or draws show only part of the variation, so every direction gets a variance that falls with them.
    floor = np.square(embedding).mean() * 0.05 / min(subject_count, len(embedding)) + 1e-12
    variances, axes = np.linalg.eigh((embedding - mean).T @ (embedding - mean) / len(embedding))
    whitening = axes / np.sqrt(variances.clip(min=0) + floor)
    distance = np.quantile(np.linalg.norm((holdout - mean) @ whitening, axis=1), 0.99)
    return InputRange(
        min_coherence=min_coherence,
        mean=mean.tolist(),
        whitening=whitening.tolist(),
        # A few held-out subjects can all lie close by chance, so the Gaussian's own tail is the least limit.
        max_distance=max(_DISTANCE_MARGIN * distance, np.sqrt(chdtri(len(mean), _TAIL_PROBABILITY))),
    )
