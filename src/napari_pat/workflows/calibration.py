"""Fit a ring's radius and its trigger delay to one of its scans.

Detectors on opposite sides hear each structure from both ends of a chord. With analytic signals, an image I holds
each spatial frequency k from one side only, so the sum of I² (not |I|²) pairs k with -k: it is large only where the
two sides put the structure in the same place. Its modulus ignores the detectors' phase and polarity. The chords
through the centre fix radius minus delay, and those off the centre, being shorter, tell the two apart.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # its fft loads on first use, which spares the Import widget a tenth of a second
from numpy.typing import NDArray

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError, warn
from napari_pat.core.geometry import fit_center
from napari_pat.core.peaks import find_parabolic_peak
from napari_pat.core.progress import Progress, Steps, blocking
from napari_pat.core.scan import Scan

_PIXELS = 112
_MAX_DETECTORS = 192
_MIN_COVERAGE = np.radians(200)
# The radius is searched within this share of the stated one.
_SPAN = 0.15
_ORIGIN = "fitted to the signals"


@dataclass(frozen=True)
class RingFit:
    """`agreement` runs from 0 for noise to 1 where opposite sides give the same image."""

    radius: float
    start_time: float
    agreement: float
    acquisition: Acquisition


def fit_ring_steps(scan: Scan, *, radius: bool = True, frame: int = 0, wavelength: int = 0) -> Steps[RingFit]:
    """Fit the start time and, unless `radius` is False, the radius, at the scan's sound speed.

    The array must cover over 200°. To show the radius, the object needs detail away from the centre, and one sound
    speed throughout.
    """
    ring = _Ring(scan.acquisition, scan.select(frames=[frame]).signals[0, wavelength])
    best, offset = ring.radius, ring.first_offset()
    width, spread = 1.4 * ring.radius, _SPAN * ring.radius
    contrasts = []
    for stage in range(3):
        ring.look_at(width)
        radii = best + spread * np.linspace(-1, 1, 7) if radius else np.array([best])
        scores = []
        for index, candidate in enumerate(radii):
            yield Progress((stage + index / len(radii)) / 3, "Fitting the ring")
            scores.append(ring.focus(candidate, offset, 6 if stage == 0 else 2))
        agreements, offsets = np.transpose(scores)
        best = find_parabolic_peak(radii, agreements)
        offset = float(np.interp(best, radii, offsets))
        width, spread = ring.object_width(best, offset), spread / 2
        contrasts.append(np.ptp(agreements) / (agreements.max() or 1))
    if radius and (abs(best / ring.radius - 1) >= _SPAN or max(contrasts) < 0.05):
        fit = yield from fit_ring_steps(scan, radius=False, frame=frame, wavelength=wavelength)
        warn(
            f"The signals show no radius within {_SPAN:.0%} of the stated one, so only the delay is fitted. "
            "Scan fine detail well off the centre, in plain water: an animal bends the sound."
        )
        return fit
    if (agreement := ring.agreement(best, offset)) < 0.15:
        raise PatError(
            "No radius and delay bring opposite detectors into agreement. "
            "Check the axes, the array, the sampling rate and the sound speed."
        )
    start = (best - offset) / scan.acquisition.sound_speed
    changes: dict[str, Any] = {"start_time": start}
    if radius:
        changes["detectors"] = with_radius(scan.acquisition.detectors, best)
    return RingFit(best, start, agreement, scan.acquisition.replace(sources=dict.fromkeys(changes, _ORIGIN), **changes))


fit_ring = blocking(fit_ring_steps)


def with_radius(detectors: NDArray[np.float64], radius: float) -> NDArray[np.float64]:
    """A ring's elements, moved out or in from its centre."""
    center, present = _circle(detectors)
    return center + (detectors - center) * radius / present


def _circle(points: NDArray[np.float64]) -> tuple[NDArray[np.float64], float]:
    center = fit_center(points)
    radii = np.linalg.norm(points - center, axis=1)
    if points.shape[1] != 2 or len(points) < 8 or np.ptp(radii) > 0.05 * radii.mean():
        raise PatError(
            "A radius needs 8 or more detectors on one circle in the image's plane. Choose a ring or an arc."
        )
    return center, float(radii.mean())


class _Ring:
    """One frame on a ring. `offset` is how far sound travels from sample 0 until the centre is heard."""

    def __init__(self, acquisition: Acquisition, traces: NDArray[Any]):
        center, self.radius = _circle(acquisition.detectors)
        outwards = (acquisition.detectors - center) / self.radius
        angles = np.sort(np.arctan2(outwards[:, 1], outwards[:, 0]))
        if 2 * np.pi - np.diff(angles, append=angles[0] + 2 * np.pi).max() < _MIN_COVERAGE:
            raise PatError("The fit needs detectors that face each other, over more than 200°. Use Calibrate instead.")
        traces = np.nan_to_num(traces - np.median(traces, axis=1, keepdims=True), posinf=0, neginf=0)
        if acquisition.blank_time:
            traces[:, acquisition.times() < acquisition.blank_time] = 0
        loudness = traces.std(axis=1)
        working = np.flatnonzero((loudness > 0) & (loudness < 10 * np.median(loudness)))
        if len(working) < 8:
            raise PatError("This frame holds no signal to fit to. Choose another frame or variable.")
        kept = working[:: -(-len(working) // _MAX_DETECTORS)]
        # What all channels share is pick-up, or rings about the centre, which cannot show the radius.
        traces = traces[kept] - np.median(traces[working], axis=0)
        self.outwards, self.step = outwards[kept], acquisition.sound_speed / acquisition.sampling_rate
        self.length = scipy.fft.next_fast_len(2 * traces.shape[1])
        self.spectra = scipy.fft.rfft(traces, self.length)
        self.wavenumbers = 2 * np.pi * scipy.fft.rfftfreq(self.length, self.step)

    def first_offset(self) -> float:
        """Opposite traces mirror each other about the centre's arrival, so their convolution peaks at twice that."""
        facing = self.outwards @ self.outwards.T
        pairs = np.flatnonzero(facing.min(axis=1) < -0.97)
        spectra = self.spectra * self._filter(self.radius / 80)
        mirrored = scipy.fft.ifft((spectra[pairs] * spectra[facing.argmin(axis=1)[pairs]]).sum(axis=0), self.length)
        return float(np.abs(mirrored).argmax() * self.step / 2)

    def look_at(self, width: float) -> None:
        """Image a disc of this width about the centre, in the band that its pixels can carry."""
        self.pixel = max(width / _PIXELS, self.step)
        axis = np.arange(-width / 2, width / 2, self.pixel)
        points = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
        self.points = points[np.linalg.norm(points, axis=1) < width / 2].astype(np.float32)
        # Eight samples a pixel make the nearest one as good as an interpolation.
        count = scipy.fft.next_fast_len(round(8 * self.length * self.step / self.pixel))
        self.fine_step = self.length * self.step / count
        self.signals = scipy.fft.ifft(self.spectra * self._filter(self.pixel), count).astype(np.complex64)
        self.signals[:, [0, -1]] = 0
        self._distances: tuple[float, NDArray[np.float32]] | None = None

    def image(self, radius: float, offset: float) -> NDArray[np.complex64]:
        if self._distances is None or self._distances[0] != radius:
            x, y = (self.points.T[:, None] - (radius * self.outwards).astype(np.float32).T[:, :, None]) ** 2
            self._distances = radius, np.sqrt(x + y) / np.float32(self.fine_step)
        index = (self._distances[1] + np.float32((offset - radius) / self.fine_step + 0.5)).astype(np.int32)
        return np.sum([trace.take(places, mode="clip") for trace, places in zip(self.signals, index, strict=True)], 0)

    def agreement(self, radius: float, offset: float) -> float:
        image = self.image(radius, offset).astype(np.complex128)
        return float(abs(image @ image) / (np.vdot(image, image).real or 1))

    def focus(self, radius: float, offset: float, reach: int) -> tuple[float, float]:
        """The best agreement within `reach` half pixels of an offset, and where it lies."""
        offsets = offset + np.arange(-reach, reach + 1) * self.pixel / 2
        best = find_parabolic_peak(offsets, np.array([self.agreement(radius, candidate) for candidate in offsets]))
        return self.agreement(radius, best), best

    def object_width(self, radius: float, offset: float) -> float:
        """The disc about the centre that holds what is bright."""
        power = np.abs(self.image(radius, offset)) ** 2
        bright = np.linalg.norm(self.points[power >= 0.1 * power.max()], axis=1)
        return float(np.clip(2.2 * np.quantile(bright, 0.99), 0.2 * self.radius, 1.4 * self.radius))

    def _filter(self, pixel: float) -> NDArray[np.float64]:
        """A hump from 0 to the pixels' limit: low frequencies say little about position."""
        return np.sin(np.minimum(self.wavenumbers * pixel, np.pi)) ** 2
