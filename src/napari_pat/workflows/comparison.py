"""Run several methods on one scan, and score them alike."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from napari_pat.analysis.error_map import error_map
from napari_pat.core import checks
from napari_pat.core.errors import PatError, warn
from napari_pat.core.image import Image
from napari_pat.core.progress import Steps, blocking, finish, within
from napari_pat.core.scan import Scan
from napari_pat.methods.registry import METHODS, choose_method
from napari_pat.workflows.evaluation import evaluate_steps, own_truth

HEADLINE = ("psnr", "ssim", "seconds", "residual", "left_out_score", "cnr")
_SHARED = ("grid", "sound_speed", "medium", "body_speed", "outline", "exclude", "calibration", "device")
# A run shorter than this, in seconds, may be mostly set-up that the next method gets for free; so it is repeated.
_QUICK = 0.5


@dataclass(frozen=True)
class Comparison:
    """What `compare` found.

    Attributes:
        table: One row for each method, frame and wavelength: `evaluate`'s columns, `seconds` an image, and `problem`,
            which says why a method could not run.
        images, error_maps: By the method's label. Without a truth, an error map is the residual, back-projected.
    """

    table: pd.DataFrame
    images: dict[str, Image]
    error_maps: dict[str, Image]
    truth: Image | None

    def summary(self) -> pd.DataFrame:
        """Each method's main scores, as means over its images."""
        columns = [name for name in HEADLINE if name in self.table]
        return self.table.groupby("method", sort=False)[columns].mean().reset_index()

    def layers(self) -> dict[str, Image]:
        """The images by name, for `pat.show`."""
        truth = {} if self.truth is None else {"truth": self.truth}
        return truth | self.images | {image.name: image for image in self.error_maps.values()}


def compare_steps(
    scan: Scan, methods: Any = None, truth: Any = None, *, keep: int | None = None, **arguments: Any
) -> Steps[Comparison]:
    """Reconstruct a scan with each method, and score the images.

    Args:
        methods: Names, trained models or their paths; by default all methods. An entry may also be a dict of
            `reconstruct`'s arguments, such as `{"method": "tv", "iterations": 30}`. A mapping gives them labels.
        truth: By default a simulated scan's own. Its grid is then the default grid.
        keep: As in `evaluate`: each method also runs on every `keep`-th detector, and predicts the rest.
        arguments: `regions`, `background`, `data_range` and `rescale` as in `evaluate`. The rest, such as `grid`,
            `sound_speed` and `device`, go to `reconstruct` for every method.
    """
    if not isinstance(scan, Scan):
        raise PatError(f"Methods are compared on a pat.Scan, not on {type(scan).__name__}.")
    scoring: dict[str, Any] = {
        name: arguments.pop(name) for name in ("regions", "background", "data_range", "rescale") if name in arguments
    }
    truth = own_truth(scan) if truth is None else truth
    if isinstance(truth, Image) and arguments.get("grid") is None:
        arguments["grid"] = truth.grid
    if keep is not None:
        checks.number(keep, "step between kept detectors", 2, len(scan.acquisition.detectors))
    calls = _calls(methods, arguments)

    tables, images, errors, problems = [], {}, {}, {}
    for number, (label, call) in enumerate(calls.items()):
        start, middle, stop = (number + np.array([0, 0.9 if keep is None else 0.5, 1])) / len(calls)
        try:
            image, seconds = yield from within(_timed(scan, call), start, middle, f"Running {label}")
        except PatError as error:
            problems[label] = str(error)
            tables.append(pd.DataFrame({"method": [label]}))
            continue
        images[label] = image.replace(name=label)
        scores = _scored(images[label], scan, truth, call, keep, scoring)
        table, errors[label] = yield from within(scores, middle, stop, f"Scoring {label}")
        table.insert(0, "method", label)
        tables.append(table.assign(seconds=seconds / len(table)))
    if not images:
        raise PatError(next(iter(problems.values())))
    for label, problem in problems.items():
        warn(f"{label} could not run. {problem}")
    if truth is not None and not isinstance(truth, Image):
        truth = Image(truth, next(iter(images.values())).grid)
    table = pd.concat(tables, ignore_index=True).astype({"frame": "Int64"})
    table["problem"] = [problems.get(label, "") for label in table["method"]]
    return Comparison(table, images, errors, truth)


compare = blocking(compare_steps)


def label_of(call: Mapping[str, Any]) -> str:
    """A short name for a method with its settings."""
    method = call["method"]
    name = Path(method).stem if isinstance(method, str | PathLike) else getattr(method, "name", "model")
    changed = ", ".join(
        f"{key}={value}" for key, value in call.items() if key != "method" and isinstance(value, str | Real)
    )
    return f"{name} ({changed})" if changed else name


def _timed(scan: Scan, call: dict[str, Any]) -> Steps[tuple[Image, float]]:
    from napari_pat.methods.reconstruction import reconstruct_steps

    # A lazy call only checks and calibrates. Calibration is cached for all methods, so it is not timed.
    lazy_call: dict[str, Any] = call | {"lazy": True}
    yield from reconstruct_steps(scan, **lazy_call)
    began = time.perf_counter()
    image = yield from reconstruct_steps(scan, **call)
    if time.perf_counter() - began < _QUICK:
        began = time.perf_counter()
        finish(reconstruct_steps(scan, **call))
    return image, time.perf_counter() - began


def _scored(
    image: Image, scan: Scan, truth: Any, call: dict[str, Any], keep: int | None, scoring: dict[str, Any]
) -> Steps[tuple[pd.DataFrame, Image]]:
    """One method's rows of the table, and its error map."""
    from napari_pat.methods.residual import left_out_score_steps, residual_image_steps

    device = call.get("device")
    table = yield from within(evaluate_steps(image, truth, scan=scan, device=device, **scoring), 0, 0.1)
    if keep is not None:
        try:
            score = yield from within(left_out_score_steps(scan, keep=keep, **call), 0.1, 0.9)
            table["left_out_score"] = score.ravel()
        except PatError as error:
            warn(f"{image.name} cannot be scored on detectors left out. {error}")
    if truth is not None:
        return table, error_map(image, truth, rescale=scoring.get("rescale", False))
    return table, (yield from within(residual_image_steps(scan, image, device, call.get("medium")), 0.9, 1))


def _calls(methods: Any, shared: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The arguments of `reconstruct` under each label, with every name and setting checked before anything runs."""
    methods = METHODS.keys() if methods is None else methods
    if (
        isinstance(methods, str)
        or not isinstance(methods, Iterable)
        or (isinstance(methods, Mapping) and "method" in methods)
    ):
        methods = [methods]
    calls: dict[str, dict[str, Any]] = {}
    for given, entry in methods.items() if isinstance(methods, Mapping) else ((None, entry) for entry in methods):
        own = {"method": given, **entry} if isinstance(entry, Mapping) else {"method": entry}
        call = shared | own
        choose_method(call["method"], {key: value for key, value in call.items() if key not in ("method", *_SHARED)})
        label = name = label_of(own) if given is None else str(given)
        while label in calls:
            label = f"{name} {len(calls) + 1}" if label == name else f"{label}'"
        calls[label] = call
    if not calls:
        raise PatError(f"Choose at least one method, such as {', '.join(METHODS)}.")
    return calls
