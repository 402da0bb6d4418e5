"""Hsu's study, a row at a time. Each row leaves a model and its scores, which a later run takes up."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from napari_pat.analysis.metrics import best_gain
from napari_pat.core.errors import PatError
from napari_pat.core.files import atomic_write
from napari_pat.core.progress import Progress, Steps, within
from napari_pat.io.csv_export import write_csv
from napari_pat.methods.reconstruction import reconstruct, reconstruct_steps
from napari_pat.methods.registry import METHODS
from napari_pat.nets.model import SUFFIX, Model, load_model
from napari_pat.nets.registry import NETWORKS
from napari_pat.physics.device import Device, choose_device
from napari_pat.training.checkpoint import is_finished
from napari_pat.training.loop import train_steps
from napari_pat.workflows.evaluation import evaluate_steps, own_truth
from napari_pat.workflows.studies.figures import write_noise_plot, write_panels
from napari_pat.workflows.studies.hsu import HsuStudy
from napari_pat.workflows.studies.hsu_data import TEST_SETS, HsuData
from napari_pat.workflows.studies.hsu_rows import ROWS, Row
from napari_pat.workflows.studies.timing import timed

SCORES = ["psnr", "ssim", "ssim_luminance", "ssim_contrast", "ssim_structure"]
_FACTS = ["parameters", "discriminator_parameters", "examples", "training_seconds", "training_cpu_seconds", "model"]


class HsuRun:
    def __init__(self, study: HsuStudy, folder: Path, device: Device):
        self._study, self._folder, self._device, self._data = study, folder, choose_device(device), HsuData(study)

    def steps(self) -> Steps[pd.DataFrame]:
        to_do = [key for key in dict.fromkeys(self._study.rows or ROWS) if not self._scores(key).exists()]
        problems = {}
        for number, key in enumerate(to_do):
            row = ROWS[key]
            start, middle, stop = (number + np.array([0, 0.9 * (row.name not in METHODS), 1])) / len(to_do)
            try:
                method = yield from within(self._trained(key, row), start, middle, f"Training {row.label}")
                yield from within(self._score(key, row, method), middle, stop, f"Scoring {row.label}")
            except PatError as error:
                problems[key] = str(error)
        done = [key for key in ROWS if self._scores(key).exists()]
        if not done:
            raise PatError(next(iter(problems.values())))
        yield Progress(1, "Drawing the figures")
        return self._report(done, problems)

    def _scores(self, key: str) -> Path:
        return self._folder / "scores" / f"{key}.csv"

    def _trained(self, key: str, row: Row) -> Steps[Model | str]:
        if row.name in METHODS:
            return load_model() if row.name == "learned" else row.name
        path = self._folder / "models" / f"{key}{SUFFIX}"
        if is_finished(path):
            return load_model(path)
        shared = self._study.model_dump(include={"seed", "batch", *NETWORKS[row.name].model_fields})
        options: dict[str, Any] = shared | row.settings | {"epochs": self._data.epochs}
        return (yield from train_steps(row.name, self._data.training, out=path, device=self._device, **options))

    def _score(self, key: str, row: Row, method: Model | str) -> Steps[None]:
        """Write each image's scores, and each test set's first image. The scores go last, as they mark the row done."""
        cases = [(name, snr) for name in TEST_SETS for snr in (None, *dict.fromkeys(self._study.sweep))]
        arguments: dict[str, Any] = {"method": method, "grid": self._data.grid, "device": self._device}
        arguments["calibration"] = None  # the papers know their acquisition
        tables, examples = [], []
        for number, (name, snr) in enumerate(cases):
            start, middle, stop = (number + np.array([0, 0.8, 1])) / len(cases)
            scan = yield from within(self._data.scan_steps(name, snr, self._device), start, start)
            if not number:  # the set-up is not timed
                reconstruct(scan.select(frames=[0]), **arguments)
            with timed(spent := np.zeros(2)):
                image = yield from within(reconstruct_steps(scan, **arguments), start, middle)
            spent /= image.shape[0]
            table = yield from within(evaluate_steps(image, own_truth(scan), rescale=row.rescale), middle, stop)
            tables.append(
                table[["frame", *SCORES]].assign(test_set=name, snr=snr, seconds=spent[0], cpu_seconds=spent[1])
            )
            if snr is None:
                first = image.values[0, 0]
                examples.append(first * (best_gain(first, self._data.truth(name).values[0, 0]) if row.rescale else 1))
        with atomic_write(self._scores(key).with_suffix(".npy")) as partial, partial.open("wb") as file:
            np.save(file, np.stack(examples))
        write_csv(self._scores(key), pd.concat(tables).astype({"snr": float}).assign(**_facts(method)))

    def _report(self, done: list[str], problems: dict[str, str]) -> pd.DataFrame:
        saved = {key: self._saved(key) for key in done}
        scores = pd.concat([table.assign(row=key, label=ROWS[key].label) for key, (table, _) in saved.items()])
        results = _summary(
            scores[scores["snr"].isna()], ["test_set", "row", "label"], ["seconds", "cpu_seconds", *_FACTS]
        )
        published = np.array([ROWS[key].published or [np.nan] * 4 for key in results["row"]]).reshape(-1, 2, 2)
        which = results["test_set"].map(TEST_SETS.index)
        results[["paper_psnr", "paper_ssim"]] = published[results.index, which]
        results = results.sort_values("test_set", kind="stable").assign(problem="")
        failed = [{"row": key, "label": ROWS[key].label, "problem": text} for key, text in problems.items()]
        results = pd.concat([results, pd.DataFrame(failed)], ignore_index=True).astype(
            dict.fromkeys(_FACTS[:3], "Int64")
        )
        write_csv(self._folder / "results.csv", results)
        for index, name in enumerate(TEST_SETS):
            # From the worst to the best, as in the paper.
            order = results[results["test_set"] == name].sort_values("ssim")["row"]
            images = {ROWS[key].label: saved[key][1][index] for key in order}
            write_panels(self._folder, name.replace("_", "-"), images, self._data.truth(name).values[0, 0])
        if self._study.sweep:
            sweep = _summary(scores[scores["snr"].notna()], ["test_set", "row", "label", "snr"], [])
            write_csv(self._folder / "noise.csv", sweep)
            write_noise_plot(self._folder / "noise.png", sweep)
        return results

    def _saved(self, key: str) -> tuple[pd.DataFrame, np.ndarray]:
        path = self._scores(key)
        try:
            columns = [*SCORES, "test_set", "snr", "seconds", "cpu_seconds", *_FACTS]
            return pd.read_csv(path, usecols=columns, dtype={"model": str}), np.load(path.with_suffix(".npy"))
        except (OSError, ValueError, EOFError) as error:
            raise PatError(f"The scores of {key} are damaged. Delete {path}, and run the study again.") from error


def _facts(method: Model | str) -> dict[str, Any]:
    if isinstance(method, str):
        return dict.fromkeys(_FACTS, np.nan)
    sizes = {name: values.numel() for name, values in method.build().named_parameters()}
    judge = sum(size for name, size in sizes.items() if name.startswith("discriminator."))
    spent = (method.description.training.get(name) for name in ("examples", "seconds", "cpu_seconds"))
    return dict(zip(_FACTS, (sum(sizes.values()) - judge, judge or np.nan, *spent, method.digest), strict=True))


def _summary(scores: pd.DataFrame, by: list[str], constant: list[str]) -> pd.DataFrame:
    """Each score's mean and standard deviation over the images."""
    columns = {name + suffix: (name, how) for name in SCORES for suffix, how in (("", "mean"), ("_sd", "std"))}
    columns |= {name: (name, "first") for name in constant}
    return scores.groupby(by, sort=False).agg(images=("psnr", "size"), **columns).reset_index()
