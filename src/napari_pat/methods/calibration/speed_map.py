"""A map of sound speed from the signals of an array with opposite elements.

The two ends of a chord receive the same sources. Their beams along the chord agree only when one is shifted by the
chord's whole excess travel time, wherever the sources lie on it. That is a transmission measurement, so the map
follows as in computed tomography: it maximises the beams' correlation at the delays that its line integrals predict.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.spatial import ConvexHull
from torch import Tensor
from torch.nn.functional import interpolate
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.calibration import make_speed_image
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.progress import Progress, Steps, checkpoint, within
from napari_pat.methods.calibration.chords import Chords, correlate_beams, find_chords
from napari_pat.methods.calibration.focus import has_opposite_elements
from napari_pat.methods.calibration.framing import ObjectMap, make_grid
from napari_pat.methods.outline import find_outline
from napari_pat.physics.setup import Setup

_NODE_COUNT = 48  # along a side of the map
_LEVELS = (3, 6, 12, 24, _NODE_COUNT)  # of the pyramid whose sum is the map; it preconditions the fit
_ITERATIONS = 50
_SLOWNESS_STEP = 0.003
_SMOOTHNESS = 0.5
_SLOW_COST = 100.0
_COUPLANT_TOLERANCE = 6.0  # m/s
# An array that is not quite round lengthens the chords at some angles. Odd orders leave every chord as it is.
_DELAY_HARMONICS = (2, 4, 6)
_PATH_STEP = 3e-5  # m
_DISTORTION_COST = 0.01
_NEGLIGIBLE_DELAY = 0.03  # periods of the top frequency


@dataclass(frozen=True)
class SpeedMap:
    """The map, the speed in m/s outside it, the phase in radians, the elements' delays in seconds, and a confidence."""

    speeds: Image
    couplant_speed: float
    phase: float
    delays: NDArray[np.float64] | None
    confidence: float


def estimate_speed_map(
    traces: NDArray[np.float32],
    acquisition: Acquisition,
    object_map: ObjectMap,
    top: float,
    declared_speed: float | None,
) -> Steps[SpeedMap]:
    """Return the map for (detector, time) `traces` that `acquisition`'s single speed and phase focus roughly.

    The signals fix the couplant's speed only to a few m/s, so a `declared_speed` that is as near stands.
    """
    box = object_map.box
    if box.shape[1] == 3 or not has_opposite_elements(acquisition, box.mean(0)):
        raise PatError(
            "`sound_speed_map` needs a slice and elements on opposite sides of the object, over more than about 210°. "
            "Give `body_speed`, or a Medium, for this array."
        )
    image_grid = make_grid(
        box + 0.05 * np.outer([-1, 1], np.ptp(box, axis=0)), acquisition.sound_speed / top / 2, 200**2
    )
    outline = find_outline(torch.from_numpy(traces), Setup(acquisition, image_grid, torch.device("cpu")))
    spacing = 1.12 * np.ptp(outline, axis=0).max() / (_NODE_COUNT - 1)
    grid = Grid((_NODE_COUNT,) * 2, spacing, (outline.min(0) + outline.max(0)) / 2)
    chords = find_chords(acquisition, outline, grid)
    tables = yield from within(correlate_beams(traces, acquisition, chords, top), 0, 0.6)
    bearings = np.arctan2(*(acquisition.detectors[:, :2] - grid.center).T[::-1])
    # Stated delays are already in the beams, and stand.
    orders = _DELAY_HARMONICS if acquisition.delays is None else ()
    harmonics = np.exp(1j * np.outer(bearings, orders)).view(float)
    fit = _MapFit(chords, grid, outline, torch.tensor(harmonics, dtype=torch.float32), tables.lag_step)
    fit.initialize(tables.values[0])
    fit.optimize(tables.values[0].abs())
    for index, table in enumerate(tables.values):
        yield Progress(0.7 + 0.1 * index, "Fitting the map of sound speed")
        fit.optimize(table)
    couplant_speed = acquisition.sound_speed / (1 + fit.get_slowness()[0].item())
    if declared_speed is not None and abs(couplant_speed - declared_speed) < _COUPLANT_TOLERANCE:
        fit.fix_couplant(acquisition.sound_speed / declared_speed - 1)
        for table in tables.values[1:]:
            fit.optimize(table)
    with torch.no_grad():
        couplant, excess = (values.double().numpy() for values in fit.get_slowness())
        delays = fit.get_extra_paths().double().numpy() / acquisition.sound_speed
        agreement = complex(fit.correlate(tables.values[-1]))
    # The agreement fixes the phase up to π, and the single speed's estimate fixes the rest.
    rotation = np.sqrt(agreement)
    rotation *= np.sign((rotation * np.exp(-1j * (acquisition.phase or 0))).real) or 1
    speeds = (acquisition.sound_speed / (1 + couplant + excess)).round(1)
    return SpeedMap(
        speeds=make_speed_image(speeds, grid),
        couplant_speed=float(speeds[0, 0]),
        phase=round(float(np.angle(rotation)), 3),
        delays=delays.round(10) if delays.std() * top > _NEGLIGIBLE_DELAY else None,
        confidence=float(np.clip((abs(agreement) - 0.08) / 0.2, 0, 1)),
    )


class _MapFit:
    """The couplant's slowness, a smooth excess over it inside the body's outline, and the array's distortion.

    Without the outline, a faster couplant and a slower body would fit as well, and change the image's scale.
    """

    def __init__(self, chords: Chords, grid: Grid, outline: NDArray[np.float64], harmonics: Tensor, lag_step: float):
        self._projector = chords.build_projector(grid) / lag_step
        self._lengths = chords.lengths / lag_step
        self._harmonics = _PATH_STEP * harmonics
        self._chord_harmonics = (self._harmonics[chords.channels] * chords.weights[..., None]).sum((0, 2)) / lag_step
        edges = ConvexHull(outline).equations
        depth = -(grid.points() @ edges[:, :2].T + edges[:, 2]).max(-1) / grid.spacing
        self._mask = torch.tensor((depth + 0.5).clip(0, 1), dtype=torch.float32)
        self._levels = [torch.zeros(1, 1, size, size, requires_grad=True) for size in _LEVELS]
        self._couplant_change = torch.zeros((), requires_grad=True)
        self._amplitudes = torch.zeros(harmonics.shape[1], requires_grad=True)
        self._couplant = self._contrast = 0.0

    def get_extra_paths(self) -> Tensor:
        """Return how much farther each element lies than its position states, in metres."""
        return self._harmonics @ self._amplitudes

    def get_slowness(self) -> tuple[Tensor, Tensor]:
        """Return the couplant's slowness and the map's excess, both relative to the single speed's slowness."""
        couplant = self._couplant + 0.1 * _SLOWNESS_STEP * self._couplant_change
        return couplant, self._mask * self._get_contrast()

    def _get_contrast(self) -> Tensor:
        size = (_NODE_COUNT, _NODE_COUNT)
        levels = [interpolate(level, size, mode="bilinear", align_corners=True) for level in self._levels]
        return self._contrast + _SLOWNESS_STEP * torch.cat(levels).sum((0, 1))

    def correlate(self, table: Tensor) -> Tensor:
        """Return the sum over the chords of `table` (chord, lag) at the lags that the model predicts."""
        couplant, excess = self.get_slowness()
        lags = couplant * self._lengths + self._projector @ excess.flatten() + self._chord_harmonics @ self._amplitudes
        return _interpolate_table(table, lags)

    def initialize(self, table: Tensor) -> None:
        """Start from the best uniform body. From a uniform map, the fit would align the wrong edges."""
        envelope, contrasts = table.abs(), torch.arange(-0.09, 0.0301, 0.005)[:, None]
        weights, paths = envelope.amax(1), self._projector @ self._mask.flatten()
        # The single speed has fixed the mean delay, so only couplants near that balance need trying.
        couplants = -contrasts * (weights @ paths) / (weights @ self._lengths) + torch.linspace(-0.003, 0.003, 13)
        scores = _interpolate_table(envelope, couplants[..., None] * self._lengths + contrasts[..., None] * paths)
        row, column = divmod(int(scores.argmax()), scores.shape[1])
        self._couplant, self._contrast = float(couplants[row, column]), float(contrasts[row])

    def fix_couplant(self, slowness: float) -> None:
        """Hold the couplant's relative slowness at `slowness`, and let the body keep the mean delay."""
        with torch.no_grad():
            change = slowness - float(self.get_slowness()[0])
            self._contrast -= change * float(self._lengths.sum() / (self._projector @ self._mask.flatten()).sum())
        self._couplant, self._couplant_change = slowness, torch.zeros(())

    def optimize(self, table: Tensor) -> None:
        """Maximise the modulus of the summed `table`, less the penalties."""
        parameters = [*self._levels, self._couplant_change, self._amplitudes]
        parameters = [parameter for parameter in parameters if parameter.requires_grad]

        @torch.enable_grad()
        def evaluate_loss(vector: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            checkpoint()
            vector_to_parameters(torch.tensor(vector, dtype=torch.float32), parameters)
            contrast, agreement = self._get_contrast(), self.correlate(table)
            variation = (contrast.diff(dim=0)[:, 1:].square() + contrast.diff(dim=1)[1:].square() + 1e-6).sqrt().mean()
            loss = _SMOOTHNESS * variation + _DISTORTION_COST * self._amplitudes.abs().sum()
            if self._couplant_change.requires_grad:  # tissue is seldom slower than its couplant
                loss += _SLOW_COST * (self._mask * contrast.relu()).mean()
            loss -= agreement.abs()
            return loss.item(), parameters_to_vector(torch.autograd.grad(loss, parameters)).double().numpy()

        # torch.optim would import the compiler stack, which takes longer than this fit.
        start = parameters_to_vector(parameters).detach().double().numpy()
        evaluate_loss(minimize(evaluate_loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS}).x)


def _interpolate_table(table: Tensor, lags: Tensor) -> Tensor:
    """Return the sum over the chords of `table` (chord, lag), interpolated at (..., chord) `lags` from its centre."""
    positions = (lags + table.shape[1] // 2).clamp(0, table.shape[1] - 1.001)
    indices = positions.detach().long()
    fractions = positions - indices
    indices += torch.arange(len(table)) * table.shape[1]
    return (table.take(indices) * (1 - fractions) + table.take(indices + 1) * fractions).sum(-1)
