"""Score a model on labelled data, or a network by K-fold cross-validation."""

from pathlib import Path
from typing import Any

import numpy as np

from napari_pat.analysis.recognition_scores import Scores, image_class
from napari_pat.core.errors import PatError
from napari_pat.core.labels import Labels
from napari_pat.core.progress import Progress, Steps, blocking, finish, within
from napari_pat.methods.recognition import Recognition, recognize_steps
from napari_pat.nets.model import Model, load_recogniser
from napari_pat.nets.registry import architecture
from napari_pat.physics.device import Device
from napari_pat.training.dataset import Dataset
from napari_pat.training.labelled import Labelled
from napari_pat.training.loop import parent_of, train_steps
from napari_pat.training.run import Run


def score_steps(model: Model | str | Path | None, data: Dataset, *, device: Device = None) -> Steps[Scores]:
    """How well a model, or with None the shipped one, recognises labelled data. Classes are matched by name."""
    model, data, parts = load_recogniser(model), _labelled(data), []
    for index in range(len(data)):
        yield Progress(index / len(data), "scoring")
        example = data[index]
        assert example.labels is not None
        parts.append(compared(finish(recognize_steps(example.scan, model, device=device)), example.labels))
    return sum(parts[1:], parts[0])


score = blocking(score_steps)


def compared(found: Recognition, truth: Labels) -> Scores:
    """The scores of what was found in a scan, against labels on the same grid."""
    numbers = {name: number for number, name in found.classes.items()}
    if unknown := [name for name in truth.classes.values() if name not in numbers]:
        raise PatError(f"The model does not know the class {unknown[0]!r}. It knows: {', '.join(numbers)}.")
    if truth.grid != found.labels.grid:
        raise PatError("The labels lie on another grid than the model's. Give the data set the model's grid.")
    true = np.select([truth.values == n for n in truth.classes], [numbers[name] for name in truth.classes.values()])
    # An unlabelled frame counts as background, so that declining a lesion is a miss.
    background = next(iter(found.classes))
    frame_numbers, pixel_numbers = (np.where(x, x, background) for x in (found.table["number"], found.labels.values))
    true_classes = [image_class(plane, found.classes) for plane in true]
    return Scores.of(found.classes, (true_classes, frame_numbers), (true, pixel_numbers))


def cross_validate_steps(
    network: str | Path | Model, data: Dataset, *, folds: int = 10, **options: Any
) -> Steps[list[Scores]]:
    """Train once for each fold, and score on the subjects that were left out. `options` go to `train`."""
    parent = parent_of(network)
    if not (load_recogniser(parent) if parent else architecture(str(network), {}).recognises):
        raise PatError(f"Cross-validation scores recognition, and {network} only reconstructs. Use irr-net.")
    if "out" in options:
        raise PatError("Cross-validation keeps no model, so it takes no `out`. Use `train` for that.")
    run = Run.checked({name: options[name] for name in Run.model_fields if name in options}, "training")
    pairs, scores = _labelled(data).folds(folds, run.seed), []
    for index, (training, test) in enumerate(pairs):
        start, middle, stop = (index + np.array([0, 0.9, 1])) / len(pairs)
        model = yield from within(train_steps(network, training, **options), start, middle, f"fold {index + 1}")
        scores.append((yield from within(score_steps(model, test, device=options.get("device")), middle, stop)))
    return scores


cross_validate = blocking(cross_validate_steps)


def _labelled(data: Dataset) -> Labelled:
    if not isinstance(data, Labelled):
        raise PatError("Recognition is scored against labels, and this data has none. Give it annotated scans.")
    return data
