"""The sound speed or the time offset that focuses a scan, whatever its detectors' phase.

Opposite elements see the same edges with opposite wave vectors. The product of their analytic images, without a
conjugate, has twice the detectors' phase and a modulus that peaks in focus. An array without opposite elements is
focused by the sparsity of its envelope. Both resist the collapse of a disc to a point, which misleads sharpness.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.field_of_view import default_grid
from napari_pat.core.geometry import in_space
from napari_pat.core.peaks import find_parabolic_peak
from napari_pat.core.progress import checkpoint
from napari_pat.methods.calibration.analytic import AnalyticTraces

Values = NDArray[np.float64]

_DETECTOR_COUNT = {2: 128, 3: 256}
WEAK_AGREEMENT = 0.45
_CHUNK_SIZE = 2**18  # detectors times points, which stay in the cache
_MIN_OPPOSED_FRACTION = 0.3
_MAX_PATH_WAVELENGTHS = 115  # past this many wavelengths, tissue has aberrated the wavefront


@dataclass(frozen=True)
class Peak:
    """The best value of a sweep, its confidence from 0 to 1, and the wide sweep as rows of values and scores."""

    value: float
    confidence: float
    curve: Values


def has_opposite_elements(acquisition: Acquisition, center: Values) -> bool:
    """Return whether enough elements face another one, through the point `center` and through the array's centre."""
    array_center = _get_array_center(acquisition)
    return all(_find_opposed(acquisition, point).mean() >= _MIN_OPPOSED_FRACTION for point in (center, array_center))


def _get_array_center(acquisition: Acquisition) -> Values:
    return np.array(default_grid(acquisition.replace(field_of_view=None)).center)


def _find_opposed(acquisition: Acquisition, center: Values) -> NDArray[np.bool_]:
    """Return a mask of the elements that face another one through the point `center`."""
    bearings = in_space(acquisition.detectors) - in_space(center[None])
    bearings /= np.linalg.norm(bearings, axis=1, keepdims=True).clip(min=1e-9)
    if acquisition.directions is not None and np.sum(in_space(acquisition.directions) * bearings) > 0:
        return np.zeros(len(bearings), bool)
    tree = KDTree(bearings)
    # The angular pitch is the tolerance, so that sparse rings qualify and half rings do not.
    tolerance = np.clip(0.8 * np.median(tree.query(bearings, [2])[0]), 0.05, 0.4)
    return np.asarray(tree.query(-bearings)[0] < tolerance)


class Focuser:
    """Scores images of one plane at sample points, at any sound speed and time offset.

    Args:
        traces: (detector, time) signals of the working channels.
        points: (point, coordinate) positions in metres, in random order, at the acquisition's sound speed.
        top: The highest frequency of the signals, in Hz.
        is_opposed: Whether the array has opposite elements.
        is_aberrated: Use more detectors and a lower band, as aberration spoils the agreement at high frequencies first.
    """

    def __init__(
        self,
        traces: NDArray[np.float32],
        acquisition: Acquisition,
        points: Values,
        top: float,
        is_opposed: bool,
        is_aberrated: bool = False,
    ):
        ndim, self.is_opposed = points.shape[1], is_opposed
        # An element without an opposite would only add to the imaginary part.
        selected = np.arange(len(traces))
        if is_opposed and _find_opposed(acquisition, _get_array_center(acquisition)).mean() < 0.9:
            selected = selected[_find_opposed(acquisition, points.mean(0))]
        if len(selected) > (count := _DETECTOR_COUNT[ndim] * (1 + is_aberrated)):
            # A regular stride would follow the rows or the spiral of a 2-D array.
            stride = round(len(selected) / count)
            selected = selected[::stride] if ndim == 2 else np.random.default_rng(0).choice(selected, count, False)
        self._traces, self._acquisition = traces[selected], acquisition.select(detectors=selected)
        self._top, self._analytic = top, dict[tuple[float, float], AnalyticTraces]()
        self.sound_speed, self._frequency = acquisition.sound_speed, 0.3 if is_aberrated else 0.5

        positions = torch.tensor(in_space(self._acquisition.detectors) - in_space(points[:1]), dtype=torch.float32)
        targets = torch.tensor(in_space(points - points[0]), dtype=torch.float32)
        self._distances = torch.cdist(positions, targets).clamp_(min=1e-6)
        self.mean_distance = float(self._distances.mean())
        self._points = points
        self._body: tuple[Tensor, float] | None = None
        self._displacement, self._path_changes = np.zeros(ndim), None
        if not is_opposed:
            # At another speed a source appears displaced. Points that follow it sample the same features at each.
            offsets = targets[:, :ndim] - positions[:, None, :ndim]
            rays = (offsets / self._distances[..., None]).transpose(0, 1)
            shift = torch.linalg.solve(rays.mT @ rays + 1e-3 * len(positions) * torch.eye(ndim), offsets.sum(0))
            self._displacement = shift.mean(0).numpy().astype(float)
            self._path_changes = (rays @ shift[..., None])[..., 0].T.contiguous()
        # In a curved array, these weights give both ends of a chord the same amplitude.
        self._gain = (
            self._distances.clamp(min=0.1 * self.mean_distance).rsqrt() if acquisition.wave_model == "2d" else None
        )
        if self._acquisition.directions is not None:
            normals = torch.tensor(in_space(self._acquisition.directions), dtype=torch.float32)
            cosines = ((normals @ targets.T - (normals * positions).sum(1, keepdim=True)) / self._distances).clamp_(
                min=0
            )
            self._gain = cosines if self._gain is None else cosines * self._gain

    def set_body(self, outline: Values, speed: float) -> None:
        """Use the sound `speed` inside the polygon `outline`, so that the swept speed is the couplant's."""
        from napari_pat.methods.outline import measure_body_paths

        self._body = measure_body_paths(self._acquisition.detectors, outline, self._points), speed

    def estimate_displacement(self) -> Values:
        """Return the object's mean displacement in metres for a relative change of the sound speed of 1."""
        return self._displacement

    def measure_sparsity(self, speeds: Values) -> Values:
        """Return the sparsity of the envelope at each of `speeds`."""
        return np.array([_measure_sparsity(self._form_image(speed, 0, self._frequency, 1)) for speed in speeds])

    def polish_speed(self, speed: float) -> float:
        """Return the top of the broad peak of agreement around `speed`."""
        speeds = speed + self.sound_speed**2 / (self.mean_distance * self._top) * np.linspace(-1.2, 1.2, 5)
        return find_parabolic_peak(speeds, np.array([abs(self.measure_agreement(value)) for value in speeds]), 2)

    def refine_speed(self, speed: float, phase: float) -> float:
        """Return the speed near `speed` that focuses best if the detectors' phase is `phase` radians."""
        step = 0.05 * self.sound_speed**2 / (self.mean_distance * self._top)
        first, second = (self.measure_agreement(speed + change) for change in (0, step))
        # Near its peak, the agreement's angle is linear in the speed.
        shift = np.angle(first * np.exp(-2j * phase)) / np.angle(first * second.conjugate())
        return float(speed + step * np.clip(np.nan_to_num(shift), -12, 12))

    def find_speed(self, half_range: float) -> Peak:
        """Return the sound speed that focuses best, within `half_range` m/s of the acquisition's."""
        seconds_per_speed = self.mean_distance / self.sound_speed**2
        return self._search(lambda speed: (speed, 0.0), self.sound_speed, half_range, 1 / seconds_per_speed)

    def find_time_offset(self, half_range: float) -> Peak:
        """Return the delay of all traces, within ±`half_range` seconds, that focuses best at the given speed."""
        return self._search(lambda offset: (self.sound_speed, offset), 0.0, half_range, 1.0, is_final=True)

    def measure_agreement(self, speed: float, offset: float = 0.0) -> complex:
        """Return the correlation between opposite views. Its modulus is at most 1, and its angle twice the phase."""
        return _correlate_opposites(self._form_image(speed, offset, self._frequency, 1))

    def measure_third_moment(self, speed: float, offset: float = 0.0) -> complex:
        """Return the broadband image's normalised third moment. Absorbers are bright, so its angle is the phase."""
        image = self._form_image(speed, offset, 0.8, 0.1)
        power = image.abs().square()
        return complex((power * image).mean() / power.mean().clamp(min=1e-30) ** 1.5)

    def _search(
        self,
        decode: Callable[[float], tuple[float, float]],
        start: float,
        half_range: float,
        unit: float,
        is_final: bool = False,
    ) -> Peak:
        """Sweep a parameter that `decode` turns into (speed, offset), and of which `unit` delays echoes by 1 s."""

        def sweep(values: Values, *options: float) -> Values:
            images = (self._form_image(*decode(value), *options) for value in values)
            if self.is_opposed:
                return np.array([abs(_correlate_opposites(image)) for image in images])
            return np.array([_measure_sparsity(image) for image in images])

        period = unit / self._top
        if self.is_opposed:
            values = start + np.linspace(-half_range, half_range, 2 * int(np.clip(half_range / period, 6, 40)) + 1)
            scores = sweep(values, 0.25, 1, 0.25)
            step, options = max(period, values[1] - values[0]) * 0.5, (self._frequency, 1)
        else:
            self._frequency = min(1.1, _MAX_PATH_WAVELENGTHS * self.sound_speed / (self.mean_distance * self._top))
            values = start + np.linspace(-half_range, half_range, 15)
            scores = sweep(values, self._frequency, 1, 0.6)
            step, options = (values[1] - values[0]) * 0.5, (self._frequency, 1)
        best, confidence = find_parabolic_peak(values, scores), _rate_peak(scores, self.is_opposed)
        # A weak agreement is left to `polish_speed`, unless this search `is_final`.
        for half_count in (3,) if not self.is_opposed else (2, 1) if scores.max() > WEAK_AGREEMENT or is_final else ():
            near = best + step * np.arange(-half_count, half_count + 1)
            best, step = find_parabolic_peak(near, sweep(near, *options), 1 if self.is_opposed else 2), step / 2
        return Peak(float(best), confidence, np.array([values, scores]))

    def _form_image(
        self, speed: float, offset: float, frequency: float, exponent: float, fraction: float = 1
    ) -> Tensor:
        """Return the image at this `fraction` of the points, filtered around `frequency` times the top frequency."""
        checkpoint()
        if (key := (frequency, exponent)) not in self._analytic:
            self._analytic[key] = AnalyticTraces(self._traces, self._acquisition, frequency * self._top, exponent)
        point_count = round(fraction * self._distances.shape[1])
        change = speed / self.sound_speed - 1 - offset * speed / self.mean_distance
        image, row_count = torch.zeros(point_count, dtype=torch.complex64), max(1, _CHUNK_SIZE // point_count)
        for start in range(0, len(self._distances), row_count):
            chunk = np.s_[start : start + row_count, :point_count]
            paths = self._distances[chunk]
            if self._path_changes is not None:
                paths = torch.add(paths, self._path_changes[chunk], alpha=change)
            if self._body is not None:
                paths = torch.add(paths, self._body[0][chunk], alpha=speed / self._body[1] - 1)
            signals = torch.view_as_real(self._analytic[key].sample(paths, speed, offset, chunk[0]))
            if self._gain is not None:
                signals *= self._gain[chunk][..., None]
            image += torch.view_as_complex(signals.sum(0))
        return image


def _correlate_opposites(image: Tensor) -> complex:
    """Return the mean of `image`², which pairs each wave vector with its opposite, over the mean of its power."""
    amplitude = image.abs()
    # The compression keeps a few bright edges from deciding.
    image = image / (amplitude + 2 * amplitude.square().mean().sqrt()).clamp(min=1e-30)
    return complex(image.square().sum() / image.abs().square().sum().clamp(min=1e-30))


def _measure_sparsity(image: Tensor) -> float:
    power = image.abs().square()
    return -float((power / power.mean().clamp(min=1e-30) + 0.02).log().mean())


def _rate_peak(scores: Values, is_opposed: bool) -> float:
    """Return the confidence in the highest of a wide sweep's `scores`, from its prominence."""
    if scores.argmax() in (0, len(scores) - 1):
        return 0.0
    if is_opposed:
        return float(np.clip((scores.max() - np.quantile(scores, 0.25) - 0.03) / 0.16, 0, 1))
    distant_scores = scores[np.abs(np.arange(len(scores)) - scores.argmax()) > 2]
    return float(np.clip((scores.max() - distant_scores.max()) / 0.08, 0, 1))
