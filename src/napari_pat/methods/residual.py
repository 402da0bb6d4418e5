"""Checks that need no ground truth: how well an image explains the signals."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_pat.core import checks
from napari_pat.core.errors import PatError
from napari_pat.core.image import Image
from napari_pat.core.medium import Medium
from napari_pat.core.progress import Progress, Steps, blocking, within
from napari_pat.core.scan import Scan
from napari_pat.methods.base import DirectMethod
from napari_pat.methods.model_based import ModelBased
from napari_pat.methods.plan import Batch, Plan
from napari_pat.methods.reconstruction import reconstruct_steps
from napari_pat.methods.registry import METHODS
from napari_pat.physics.backprojection import Backprojector
from napari_pat.physics.device import Device
from napari_pat.physics.fit import Fit, normalised, per_image
from napari_pat.physics.turns import in_turn


@in_turn
def data_residual_steps(
    scan: Scan, image: Image, device: Device = None, medium: Medium | None = None
) -> Steps[NDArray[np.float64]]:
    """|Ax - y| / |y| as (frame, wavelength), over the samples and the band that the image's grid can explain.

    0 is a perfect fit, and 1 is no better than an empty image.
    """
    result = np.full(image.shape[:2], np.nan)
    for where, batch, images in _planes(scan, image, device, medium):
        yield Progress(where[0] / len(result))
        result[where] = Fit.of(batch.setup).misfit(images, batch.signals).cpu().numpy()
    return result


@in_turn
def residual_image_steps(scan: Scan, image: Image, device: Device = None, medium: Medium | None = None) -> Steps[Image]:
    """The unexplained signals, back-projected: what `image` misses is positive, and what it invents negative."""
    values = np.full(image.shape, np.nan, np.float32)
    for where, batch, images in _planes(scan, image, device, medium):
        fit = Fit.of(batch.setup)
        unexplained = fit.signals(fit.data(batch.signals) - fit(images))
        job = Backprojector.of(batch.setup).steps(unexplained)
        values[where] = (yield from within(job, where[0] / len(values), (where[0] + 1) / len(values))).cpu().numpy()
    provenance = {"kind": "residual", "of": image.provenance}
    return image.replace(values=values, provenance=provenance, name=f"{image.name} residual")


@in_turn
def left_out_score_steps(
    scan: Scan, method: Any = "backprojection", *, keep: int = 4, **arguments: Any
) -> Steps[NDArray[np.float64]]:
    """Reconstruct from every `keep`-th detector, and correlate the other traces with their prediction.

    Further arguments go to `reconstruct`. The result is (frame, wavelength), and 1 at best.
    """
    total = len(scan.acquisition.detectors)
    if not checks.count(keep, "step between kept detectors", total) >= 2:
        raise PatError("To leave detectors out, keep every second one at most: `keep` must be 2 or more.")
    kept = np.arange(total) % keep == 0
    excluded = arguments.pop("exclude", ())
    seen, unseen = (np.union1d(excluded, np.flatnonzero(part)).astype(int) for part in (kept, ~kept))
    image = yield from within(reconstruct_steps(scan, method, exclude=unseen, **arguments), 0, 0.9)
    result = np.full(image.shape[:2], np.nan)
    for where, batch, images in _planes(scan, image, arguments.get("device"), arguments.get("medium"), exclude=seen):
        yield Progress(0.9 + 0.1 * where[0] / len(result))
        fit = Fit.of(batch.setup)
        predicted, measured = (normalised(traces)[0] for traces in (fit(images), fit.data(batch.signals)))
        result[where] = (predicted * measured).sum((1, 2)).cpu().numpy()
    return result


data_residual = blocking(data_residual_steps)
residual_image = blocking(residual_image_steps)
left_out_score = blocking(left_out_score_steps)


class _AsGiven(ModelBased):
    """Plans as a fit does, on the image's own grid."""

    def covers_object(self) -> bool:
        return False


def _planes(
    scan: Scan, image: Image, device: Device, medium: Medium | None, **changes: Any
) -> Iterator[tuple[Any, Batch, Tensor]]:
    """Each batch of signals with its images, under the conditions that the image's provenance records."""
    if image.shape[:2] != scan.signals.shape[:2]:
        raise PatError(
            f"The image has (frame, wavelength) axes of {image.shape[:2]}, but the scan has {scan.signals.shape[:2]}. "
            "Select the frames and wavelengths that the image was made from."
        )
    made = image.provenance.get("arguments", {})
    geometry = {name: made[name] for name in ("body_speed", "outline", "exclude") if name in made}
    geometry["calibration"] = image.provenance.get("calibration")
    method = _AsGiven(low_cut=made.get("low_cut"), high_cut=made.get("high_cut"))
    if image.provenance.get("medium") and medium is None:
        raise PatError("This image was made in a Medium, whose maps it does not keep. Give that medium again.")
    is_calibrated = "sound_speed" in (geometry["calibration"] or {}).get("estimated", ())
    speed = (made if medium is not None or is_calibrated else image.provenance).get("sound_speed")
    plan = Plan(scan, method, grid=image.grid, sound_speed=speed, medium=medium, device=device, **geometry | changes)
    direct = issubclass(METHODS.get(image.provenance.get("method", ""), object), DirectMethod)
    for frame in range(image.shape[0]):
        for batch in plan.batches(np.array([frame]), np.arange(image.shape[1])):
            images = torch.tensor(image.values[frame, batch.planes], device=batch.setup.device)
            yield (frame, batch.planes), batch, _best_scaled(images, batch) if direct else images


def _best_scaled(images: Tensor, batch: Batch) -> Tensor:
    """A direct method's gain depends on the array's coverage, and is not an error of its picture."""
    fit = Fit.of(batch.setup)
    predicted, norm = normalised(fit(images))
    return images * per_image((predicted * fit.data(batch.signals)).sum((1, 2)) / norm.clamp(min=1e-30), images)
