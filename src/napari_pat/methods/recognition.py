"""`recognize`: from signals to an image with named tissue, in one step."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from napari_pat.core import checks
from napari_pat.core.errors import PatError, warn
from napari_pat.core.image import Image
from napari_pat.core.labels import MODEL_LABELLED, Labels
from napari_pat.core.memory import require_memory
from napari_pat.core.progress import Progress, Steps, blocking, finish
from napari_pat.core.scan import Scan
from napari_pat.methods.calibration.auto import get_auto_calibration
from napari_pat.methods.plan import Plan
from napari_pat.methods.reconstruction import image_of, provenance_of
from napari_pat.methods.registry import choose_method
from napari_pat.nets.irr import IRRNet, Prediction
from napari_pat.nets.irr_calibration import RecognitionCalibration, calibrate_confidence, decide_labels
from napari_pat.nets.model import Model, load_recogniser
from napari_pat.physics.device import Device, memory_errors
from napari_pat.physics.turns import in_turn

UNLABELLED = "unlabelled"  # the class in the table of a frame without labels


@dataclass(frozen=True)
class Recognition:
    """What a model found in a scan.

    Attributes:
        labels: As (frame, y, x). A pixel that the array does not hear is background, with a confidence of 0.
            A frame that is missing, or unlike the model's training data, is 0: unlabelled.
        confidence: The probability that each pixel's label is right.
        table: One row a frame: its `class` as a whole, that class's `number`, its `confidence`, the `reason` if it
            is unlabelled, and the area of each class, such as `liver (mm²)`.
    """

    image: Image
    labels: Labels
    confidence: Image
    table: pd.DataFrame

    @property
    def classes(self) -> dict[int, str]:
        """Number to name, the background first."""
        return self.labels.classes

    @property
    def caveat(self) -> str:
        """What a user should know of the model; empty if nothing."""
        model = self.image.provenance["model"]
        caveats = []
        if model["trained_on"] == "simulations only":
            caveats.append(f"The model {model['name']} was trained on simulations only.")
        if not model.get("calibrated"):
            caveats.append(f"The model {model['name']} is not calibrated, and labels any input. Train it again.")
        return " ".join(caveats)

    def layers(self) -> dict[str, Image | Labels]:
        return {"image": self.image, "confidence": self.confidence, "labels": self.labels}


@in_turn
def recognize_steps(
    scan: Scan, model: Model | str | Path | None = None, *, sound_speed: float | None = None, device: Device = None
) -> Steps[Recognition]:
    """Reconstruct every frame of a scan and label its tissue. A frame's wavelengths vote together.

    Args:
        model: A trained irr-net, or its file. By default the shipped one, which knows only simulated arteries.
    """
    model = load_recogniser(model)
    scan = estimate_unstated_speed(scan) if sound_speed is None else scan
    name, method = choose_method(model, {})
    plan, classes = Plan(scan, method, sound_speed=sound_speed, device=device), model.description.classes
    _check_wavelengths(model, scan)
    calibration = RecognitionCalibration.from_model(model)
    network = cast(IRRNet, model.network(plan.setup.device))
    frames, wavelengths = scan.signals.shape[:2]
    require_memory(4 * frames * (wavelengths + 2) * plan.grid.size, "This stack of images", "Select fewer frames.")
    images = np.full((frames, wavelengths, *plan.grid.shape), np.nan, np.float32)
    labels = np.zeros((frames, *plan.grid.shape), np.min_scalar_type(max(classes)))
    confidence, numbers, rows = np.zeros(labels.shape, np.float32), np.array(list(classes)), []
    area_columns = [f"{class_name} (mm²)" for class_name in classes.values()]
    for frame in range(frames):
        vote = _Vote(calibration)
        for wavelength in range(wavelengths):
            yield Progress((frame + wavelength / wavelengths) / frames, "recognising")
            with torch.no_grad(), memory_errors("Choose the device 'cpu', or a model of the small size."):
                # A missing plane is in no batch.
                for batch in plan.batches(np.array([frame]), np.array([wavelength])):
                    prediction = finish(network.recognition_steps(batch.signals, batch.setup))
                    image = network.restore_detail(prediction.images, batch.signals, batch.setup)
                    images[frame, wavelength] = image[0].cpu().numpy()
                    vote.add_plane(prediction)
        rows.append({"frame": frame, "class": UNLABELLED, "number": 0, "confidence": np.nan, "reason": vote.reason})
        if not vote.reason:
            indices, confidence[frame], index, frame_confidence = vote.decide_frame(network.one_class)
            labels[frame], number = numbers[indices], int(numbers[index])
            rows[-1] |= {"class": classes[number], "number": number, "confidence": frame_confidence}
            pixel_counts = np.bincount(indices[confidence[frame] > 0], minlength=len(classes))
            rows[-1] |= dict(zip(area_columns, pixel_counts * (1e3 * plan.grid.spacing) ** 2, strict=True))
    if unlabelled := [row for row in rows if row["reason"]]:
        first = unlabelled[0]
        warn(f"{len(unlabelled)} of {frames} frame(s) are left unlabelled. Frame {first['frame']}: {first['reason']}.")
    provenance = provenance_of(plan, name, sound_speed)
    provenance["left_out"] = {str(detector): fault for detector, fault in plan.left_out.items()}
    provenance["model"]["trained_on"] = model.description.training.get("data", {}).get("trained_on")
    provenance["model"]["calibrated"] = calibration is not None
    result = image_of(plan, images, provenance)
    about = {"kind": "confidence", "model": provenance["model"]}
    confidence_image = result.replace(values=confidence[:, None], wavelengths=None, provenance=about, name="confidence")
    table = pd.DataFrame(rows, columns=["frame", "class", "number", "confidence", "reason", *area_columns])
    named_labels = Labels(labels, plan.grid, classes=classes, name=MODEL_LABELLED)
    return Recognition(result, named_labels, confidence_image, table)


recognize = blocking(recognize_steps)


def estimate_unstated_speed(scan: Scan) -> Scan:
    """Return `scan` with the sound speed of its default reconstruction, so that labels lie on that image."""
    checks.check_type(scan, Scan)
    if not scan.acquisition.speed_is_guessed:
        return scan
    calibration = get_auto_calibration(scan)
    speed_only = calibration.omit(*set(calibration.estimated) - {"sound_speed"})
    return scan.replace(acquisition=speed_only.apply(scan.acquisition))


class _Vote:
    """The sum of one frame's predictions over its wavelengths. A plane outside the model's input range has no vote."""

    def __init__(self, calibration: RecognitionCalibration | None):
        self._calibration, self._count = calibration, 0
        self._pixel_sum = self._image_sum = torch.zeros(())
        self._coherence_sum = 0.0
        self._rejections: list[str] = []

    def add_plane(self, prediction: Prediction) -> None:
        coherence, embedding = float(prediction.coherence), prediction.embedding[0].cpu().numpy()
        if self._calibration and (reason := self._calibration.input_range.get_rejection_reason(coherence, embedding)):
            self._rejections.append(reason)
            return
        self._count += 1
        self._coherence_sum += coherence
        self._pixel_sum = self._pixel_sum + prediction.pixel_probabilities.cpu()
        self._image_sum = self._image_sum + prediction.image_probabilities.cpu()

    @property
    def reason(self) -> str:
        """Why the frame stays unlabelled, or an empty string. Half of its measured planes must have voted."""
        if len(self._rejections) > self._count:
            return self._rejections[0]
        return "" if self._count else "no measurement (its signals are NaN or constant, as after a failed laser pulse)"

    def decide_frame(self, one_class: bool) -> tuple[NDArray[np.int64], NDArray[np.float32], int, float]:
        """Return the pixels' class indices and confidence, then the frame's."""
        image_probabilities, coherence = self._image_sum / self._count, self._coherence_sum / self._count
        indices, confidence = decide_labels(self._pixel_sum / self._count, image_probabilities, one_class)
        frame_confidence, index = image_probabilities.max(1)
        if self._calibration:
            confidence = calibrate_confidence(confidence, indices, coherence, self._calibration.pixel_curves)
            frame_confidence = calibrate_confidence(frame_confidence, index, coherence, self._calibration.frame_curves)
        return indices[0].numpy(), confidence[0].numpy(), int(index), float(frame_confidence)


def _check_wavelengths(model: Model, scan: Scan) -> None:
    if model.acquisition is None:
        raise PatError(f"The model {model.name} is damaged: it does not say which array it was trained for.")
    trained, given = model.acquisition.wavelengths, scan.acquisition.wavelengths
    if trained and (new := [w for w in given or () if np.abs(np.subtract(trained, w)).min() > 5]):
        known = ", ".join(f"{w:g}" for w in trained)
        warn(f"The model {model.name} was trained at {known} nm. At {new[0]:g} nm, tissue may look different to it.")
