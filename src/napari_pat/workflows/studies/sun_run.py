"""Train and score the rows of Sun's study."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from napari_pat.analysis.recognition_scores import Scores, image_class
from napari_pat.core.errors import PatError
from napari_pat.core.progress import Progress, Steps, within
from napari_pat.core.scan import Scan
from napari_pat.methods.recognition import recognize
from napari_pat.methods.reconstruction import reconstruct
from napari_pat.nets.model import SUFFIX, Model, load_model
from napari_pat.physics.device import Device, choose_device
from napari_pat.physics.setup import Setup
from napari_pat.training.checkpoint import is_finished
from napari_pat.training.dataset import Dataset
from napari_pat.training.labelled import Labelled
from napari_pat.training.loop import train_steps
from napari_pat.training.specimens import DEFAULT_SNR
from napari_pat.training.two_step import Classifier, Planes
from napari_pat.workflows.cross_validation import compared
from napari_pat.workflows.studies.sun import IMAGERS, ROWS, TIME_REVERSAL, Row, SunStudy
from napari_pat.workflows.studies.sun_report import Outcome, quality, report
from napari_pat.workflows.studies.timing import timed

_TIMES = ("seconds", "cpu_seconds")


class SunRun:
    def __init__(self, study: SunStudy, folder: Path, device: Device):
        self._study, self._folder, self._device = study, folder, choose_device(device)
        self._splits = _splits(study)
        # The images that rows share, with the seconds that each took, by (imager, fold, is it the test set).
        self._images: dict[tuple[str, int, bool], tuple[Planes, NDArray[np.float64]]] = {}

    def steps(self) -> Steps[DataFrame]:
        to_do = [key for key in dict.fromkeys(self._study.rows or ROWS) if not self._path(key).exists()]
        for data in self._splits[0] if to_do else ():
            yield from within(data.prepare(), 0, 0)
        problems = {}
        for number, key in enumerate(to_do):
            outcome, edges = Outcome(), (number + np.linspace(0, 1, len(self._splits) + 1)) / len(to_do)
            try:
                for fold in range(len(self._splits)):
                    job = self._fold(ROWS[key], fold, outcome)
                    yield from within(job, edges[fold], edges[fold + 1], ROWS[key].label)
                outcome.save(self._path(key))
            except PatError as error:
                problems[key] = str(error)
            wanted = {ROWS[later].images for later in to_do[number + 1 :]}
            self._images = {made: images for made, images in self._images.items() if made[0] in wanted}
        done = {key: self._path(key) for key in ROWS if self._path(key).exists()}
        if not done:
            raise PatError(next(iter(problems.values())))
        return report(self._folder, done, problems, self._splits[0][0].classes)

    def _path(self, key: str) -> Path:
        return self._folder / "scores" / f"{key}.npz"

    def _fold(self, row: Row, fold: int, outcome: Outcome) -> Steps[None]:
        training, test = self._splits[fold]
        method = yield from within(self._imager(row.images, fold), 0, 0.5)
        trained = [0, 0] if isinstance(method, str) else [method.description.training[k] for k in _TIMES]
        spent, classifier, numbers = np.array(trained, float), None, list(training.classes)
        if row.classifier:
            images, _ = yield from within(self._reconstructed(row.images, method, fold, False), 0.5, 0.6)
            classes = [numbers.index(image_class(_labels(training, i), training.classes)) for i in range(len(images))]
            assert training.acquisition and training.grid
            setup, study = Setup(training.acquisition, training.grid, self._device), self._study
            classifier = Classifier(row.classifier, study.size, setup, len(numbers), study.seed)
            with timed(spent):
                yield from within(classifier.fit_steps(images, np.array(classes), study.epochs, study.batch), 0.6, 0.8)
            images, each = yield from within(self._reconstructed(row.images, method, fold, True), 0.8, 0.9)
        outcome.training.append(spent)
        for index in range(len(test)):
            yield Progress(0.9 + 0.1 * index / len(test))
            example = test[index]
            assert example.labels and example.image
            if classifier:
                image, taken = images[index], each[index].copy()
                with timed(taken):
                    found = numbers[classifier.predict(image)]
                scores = Scores.of(test.classes, (image_class(example.labels.values, test.classes), found))
            else:
                with timed(taken := np.zeros(2)):
                    result = recognize(_first(example.scan), method, device=self._device)
                image, scores = result.image.values[0, 0], compared(result, example.labels)
            outcome.add(scores, quality(image, example.image, example.labels), taken)

    def _imager(self, name: str, fold: int) -> Steps[Model | str]:
        if name == TIME_REVERSAL:
            return name
        path = self._folder / "models" / f"{name}{f'-fold-{fold + 1}' * (len(self._splits) > 1)}{SUFFIX}"
        if is_finished(path):
            return load_model(path)
        training = self._splits[fold][0]
        training = training.subset(range(len(training)))
        training.augment = IMAGERS[name].augment
        options = self._study.model_dump(include={"seed", "batch", "epochs", "size"}) | IMAGERS[name].settings
        return (yield from train_steps("irr-net", training, out=path, device=self._device, **options))

    def _reconstructed(self, name: str, method: Any, fold: int, test: bool) -> Steps[tuple[Planes, NDArray[Any]]]:
        if (name, fold, test) not in self._images:
            data, planes = self._splits[fold][test], []
            spent = np.zeros((len(data), 2))
            for index, taken in enumerate(spent):
                yield Progress(index / len(data))
                scan = _first(data[index].scan)
                with timed(taken):
                    planes.append(
                        reconstruct(scan, method, grid=data.grid, calibration=None, device=self._device).values[0, 0]
                    )
            self._images[name, fold, test] = np.stack(planes), spent
        return self._images[name, fold, test]


def _splits(study: SunStudy) -> list[tuple[Labelled, Labelled]]:
    """Each fold's training and test set."""
    if study.scans:
        if not isinstance(data := Dataset.open(study.scans), Labelled):
            raise PatError(f"No scan in {study.scans} has labels. Annotate them first.")
        return data.folds(study.folds or 5, study.seed)

    def simulated(count: int, seed: int, balanced: bool) -> Any:
        shares: dict[str, Any] = {"balanced": balanced} if study.data == "artery" else {}
        return Dataset.simulated(study.data, snr=DEFAULT_SNR, count=count, seed=seed, binary=study.binary, **shares)

    if study.folds:
        return list(simulated(study.training_images, study.seed, False).folds(study.folds, study.seed))
    training = simulated(study.training_images, study.seed, study.balanced)
    return [(training, simulated(study.test_images, study.seed + 1, False))]


def _labels(data: Labelled, index: int) -> NDArray[np.integer]:
    labels = data[index].labels
    assert labels is not None
    return labels.values


def _first(scan: Scan) -> Scan:
    """Every method gets the same one wavelength."""
    return scan.replace(layers={}).select(wavelengths=slice(1))
