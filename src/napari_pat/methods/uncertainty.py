"""The per-pixel uncertainty of a learned image, by a jackknife over the detectors."""

from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np
from torch import Tensor

from napari_pat.core.errors import PatError
from napari_pat.core.image import Image
from napari_pat.core.progress import Steps, blocking, within
from napari_pat.core.scan import Scan
from napari_pat.methods.base import Solution
from napari_pat.methods.learned import Learned
from napari_pat.methods.reconstruction import reconstruct_steps
from napari_pat.methods.registry import Choice, choose_method
from napari_pat.methods.restoration import blur_images
from napari_pat.physics.setup import Setup

_FOLD_COUNT = 4
_SMOOTHING = 0.6  # pixels; four folds alone give a noisy variance


def estimate_uncertainty_steps(scan: Scan, method: Any = "learned", **arguments: Any) -> Steps[Image]:
    """Estimate the standard error of each pixel of `reconstruct(scan, method, **arguments)`, in that image's unit.

    The image is reconstructed again without each quarter of the detectors, so this takes about five times as long.
    Errors that all detectors share, such as those of a wrong sound speed, are not included.

    Args:
        method: "learned", or an `unrolled` model or its file.
    """
    parameters = signature(reconstruct_steps).parameters
    settings = {name: arguments.pop(name) for name in list(arguments) if name not in parameters}
    name, learned = choose_method(method, settings)
    if not isinstance(learned, Learned) or not learned.model.any_geometry:
        raise PatError(f"The method {name!r} has no uncertainty. Use 'learned' or an 'unrolled' model.")
    jackknife = _Jackknife.of(learned.model, learned.model_dump())
    image = yield from reconstruct_steps(scan, Choice(name, jackknife), **arguments)
    return image.replace(name=f"{image.name} uncertainty")


estimate_uncertainty = blocking(estimate_uncertainty_steps)


class _Jackknife(Learned):
    """A method whose image is the standard error of `Learned`'s."""

    def record(self) -> dict[str, Any]:
        return super().record() | {"kind": "uncertainty"}

    def steps(self, signals: Tensor, setup: Setup) -> Steps[Solution]:
        used = np.flatnonzero(setup.used)
        if len(used) < 2 * _FOLD_COUNT:
            raise PatError(f"The uncertainty needs at least {2 * _FOLD_COUNT} usable detectors, not {len(used)}.")
        subsets = [tuple(sorted([*setup.left_out, *used[k::_FOLD_COUNT].tolist()])) for k in range(_FOLD_COUNT)]
        run_count = _FOLD_COUNT + 1
        images = yield from within(self.solve_steps(signals, setup), 0, 1 / run_count)
        # Relative to the peak, so that the squares stay within float32.
        peak = images.amax((1, 2), keepdim=True).clamp(min=1e-30)
        variance = 0 * images
        for index, left_out in enumerate(subsets, 1):
            job = self.solve_steps(signals, replace(setup, left_out=left_out))
            subset_images = yield from within(job, index / run_count, (index + 1) / run_count)
            variance += ((subset_images - images) / peak).square() * (_FOLD_COUNT - 1) / _FOLD_COUNT
        return Solution(blur_images(variance, _SMOOTHING).sqrt() * peak)
