"""The few planes of a scan on which it is calibrated."""

import numpy as np
import torch
from numpy.typing import NDArray

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.missing_planes import is_missing_plane
from napari_pat.core.scan import Scan
from napari_pat.physics.channels import ChannelScreen
from napari_pat.physics.conditioning import remove_baseline

# Positions along the scan: the middle, both ends, and then replacements for missing planes.
_FRACTIONS = (0.5, 0, 1, 0.25, 0.75, *(np.arange(1, 33) * 0.618 % 1))


def read_probe_planes(scan: Scan, count: int) -> list[NDArray[np.float32]]:
    """Return up to `count` (detector, time) planes that hold signals, spread over the frames and the wavelengths."""
    frame_count, wavelength_count = scan.signals.shape[:2]
    plane_count = frame_count * wavelength_count
    planes = []
    for index in dict.fromkeys(round(fraction * (plane_count - 1)) for fraction in _FRACTIONS):
        plane = np.asarray(scan.signals[divmod(index, wavelength_count)])
        if not is_missing_plane(plane):
            planes.append(plane)
        if len(planes) == count:
            break
    return planes


def condition_planes(
    planes: list[NDArray[np.float32]], acquisition: Acquisition
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Return the planes without baseline and pick-up, each with a peak of 1, and a mask of the faulty channels.

    A channel is zero in each plane in which it is faulty, and in the mask if it is faulty in all of them.
    """
    traces = remove_baseline(torch.from_numpy(np.stack(planes)), acquisition)
    # Saturation is judged later, within the samples that the object's sound occupies.
    is_faulty = ChannelScreen(acquisition).find_level_faults(traces) > 0
    traces[torch.from_numpy(is_faulty)] = 0
    traces[:, list(acquisition.inverted_channels or ())] *= -1
    peaks = torch.maximum(traces.amax((1, 2), keepdim=True), -traces.amin((1, 2), keepdim=True))
    return traces.div_(peaks.clamp(min=1e-30)).numpy(), np.asarray(is_faulty.all(0))
