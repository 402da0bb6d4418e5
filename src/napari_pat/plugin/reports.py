"""What the viewer and the command line say about a reconstruction."""

import numpy as np

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.image import Image
from napari_pat.core.progress import Report
from napari_pat.core.stack import reported

_DEVICES = {"cpu": "the CPU", "cuda": "the GPU (CUDA)", "mps": "the GPU (MPS)"}


def describe_result(image: Image, acquisition: Acquisition, seconds: float) -> str:
    """The grid, the time, the device, the detectors left out and the data residual."""
    made = image.provenance
    took = f"{seconds * 1e3:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
    text = f"{image.grid.describe()}, in {took} on {_DEVICES.get(made['device'], made['device'])}. "
    detectors, excluded = len(acquisition.detectors), acquisition.excluded_channels or ()
    left_out = sorted({*map(int, made["left_out"]), *made["arguments"].get("exclude", ()), *excluded})
    if left_out:
        named = ", ".join(map(str, left_out[:12])) + " and more" * (len(left_out) > 12)
        text += f"Used {detectors - len(left_out)} of {detectors} detectors, without {named}."
    else:
        text += f"Used all {detectors} detectors."
    if "residual" in made:
        low, high = (f"{pick(made['residual']):.2f}" for pick in (np.nanmin, np.nanmax))
        text += f" Data residual {low}." if low == high else f" Data residual {low} to {high}."
    return text


def watched(image: Image, report: Report) -> Image:
    """The same image, which reports the progress of writing it."""
    return image.replace(values=reported(image.values, report))
