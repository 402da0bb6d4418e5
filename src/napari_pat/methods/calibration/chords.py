"""Chords between opposite parts of an array, and the correlation between the beams from their two ends."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn.functional import avg_pool1d

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.geometry import in_space
from napari_pat.core.grid import Grid
from napari_pat.core.progress import Progress, Steps
from napari_pat.methods.calibration.analytic import AnalyticTraces

_ANGLE_COUNT, _OFFSET_COUNT = 40, 32
_EDGE_FRACTION = 0.03
_HALF_APERTURE = np.radians(16)
_MAX_APERTURE_ELEMENTS = 26
_BAND_CENTERS = (0.3, 0.5, 0.7)  # of the top frequency
_LAG_UPSAMPLING = 8
_MAX_LAG = 0.04  # of a chord's length
_CHUNK = 96


@dataclass(frozen=True)
class Chords:
    """Straight lines through the map, in metres.

    Attributes:
        centers, directions: (chord, 2) the point nearest to the map's centre, and the unit vector along the line.
        lengths: (chord,) from one end's elements to the other's.
        channels, weights: (end, chord, element) the apertures at both ends.
        half_width: The beams run this far to either side of `centers`.
    """

    centers: Tensor
    directions: Tensor
    lengths: Tensor
    channels: Tensor
    weights: Tensor
    half_width: float

    def build_projector(self, grid: Grid) -> Tensor:
        """Return the (chord, node) matrix that integrates a bilinear map on the square `grid` along each chord."""
        side, step = grid.shape[0], grid.spacing / 2
        distances = torch.arange(-1.5 * side, 1.5 * side) * step
        points = self.centers[:, None] + distances[:, None] * self.directions[:, None]
        nodes = (points - torch.tensor(grid.bounds()[0], dtype=torch.float32)) / grid.spacing
        weights = (1 - (nodes[..., None] - torch.arange(side)).abs_()).clamp_(min=0)
        return (weights[:, :, 1].mT @ weights[:, :, 0]).flatten(1) * step


@dataclass(frozen=True)
class CorrelationTables:
    """For each band, from low to high, complex (chord, lag) correlations whose sum is 1 where all beams agree.

    Lag 0 is the middle column, and each further column is an excess path of `lag_step` metres.
    """

    values: list[Tensor]
    lag_step: float


def find_chords(acquisition: Acquisition, outline: NDArray[np.float64], grid: Grid) -> Chords:
    """Return the chords through the polygon `outline`, which `grid` covers, that have elements around both ends."""
    half_width = grid.spacing * (grid.shape[0] - 1) / 2
    angles = torch.arange(_ANGLE_COUNT).repeat_interleave(_OFFSET_COUNT) * torch.pi / _ANGLE_COUNT
    directions = torch.stack([angles.cos(), angles.sin()], 1)
    normals = torch.stack([-angles.sin(), angles.cos()], 1)
    # A beam along the body's edge receives only sound from farther in, so the outermost chords are omitted.
    low, high = (normals @ torch.tensor(outline - grid.center, dtype=torch.float32).T).aminmax(dim=1)
    offsets = torch.lerp(
        low, high, torch.linspace(_EDGE_FRACTION, 1 - _EDGE_FRACTION, _OFFSET_COUNT).repeat(_ANGLE_COUNT)
    )
    centers = torch.tensor(grid.center, dtype=torch.float32) + offsets[:, None] * normals
    detectors = torch.tensor(acquisition.detectors[:, :2], dtype=torch.float32)
    along = directions @ detectors.T - (directions * centers).sum(1, keepdim=True)
    lateral = normals @ detectors.T - (normals * centers).sum(1, keepdim=True)
    bearings = torch.atan2(lateral, torch.stack([along, -along]))

    angular_pitch = float(bearings[0, _OFFSET_COUNT // 2].sort().values.diff().median())
    aperture = max(_HALF_APERTURE, 2.5 * angular_pitch)
    count = min(int(2 * aperture / max(angular_pitch, 1e-4)) + 2, len(detectors))
    channels = bearings.abs().topk(count, largest=False).indices
    channels = channels.gather(2, bearings.gather(2, channels).argsort())[
        ..., :: -(-count // (2 * _MAX_APERTURE_ELEMENTS))
    ]
    bearings = bearings.gather(2, channels)
    weights = (bearings / aperture * torch.pi / 2).clamp(-torch.pi / 2, torch.pi / 2).cos().clamp(min=0)
    totals = weights.sum(2, keepdim=True)
    weights /= totals.clamp(min=1e-6)
    # A lopsided aperture, at an end of the array or beside a gap, looks along another line.
    is_complete = (totals[..., 0] > 0.5 * totals.max()) & ((weights * bearings).sum(2).abs() < 0.2 * aperture)
    selected = is_complete.all(0)
    lengths = (along.expand(2, -1, -1).gather(2, channels).abs() * weights).sum((0, 2))
    return Chords(
        centers[selected],
        directions[selected],
        lengths[selected],
        channels[:, selected],
        weights[:, selected],
        half_width,
    )


def correlate_beams(
    traces: NDArray[np.float32], acquisition: Acquisition, chords: Chords, top: float
) -> Steps[CorrelationTables]:
    """Return the correlation of each chord's two beams from (detector, time) `traces`, whose band ends at `top` Hz."""
    speed = acquisition.sound_speed
    step = max(speed / (1.5 * top), chords.half_width / 200)
    top = speed / (1.5 * step)
    sample_count = int(2 * chords.half_width / step)
    distances = (torch.arange(sample_count) - (sample_count - 1) / 2) * step
    analytic = AnalyticTraces(traces, acquisition, 0.8 * top, 0.7)
    detectors = torch.tensor(in_space(acquisition.detectors), dtype=torch.float32)
    beams = torch.empty(2, len(chords.lengths), sample_count, dtype=torch.complex64)
    for start in range(0, len(chords.lengths), _CHUNK):
        rows = slice(start, start + _CHUNK)
        channels = chords.channels[:, rows]
        offsets = detectors[channels] - torch.nn.functional.pad(chords.centers[rows, None], (0, 1))
        along = (offsets[..., :2] * chords.directions[rows, None]).sum(-1, keepdim=True)
        lateral_squared = (offsets.square().sum(-1, keepdim=True) - along.square()).clamp_(min=0)
        times = (along - distances).square_().add_(lateral_squared).sqrt_().div_(speed)
        signals = torch.view_as_real(analytic.sample_channels(channels[..., None], times)).flatten(3)
        beams[:, rows] = torch.view_as_complex((chords.weights[:, rows, None] @ signals).view(2, -1, sample_count, 2))
        yield Progress(0.9 * start / len(chords.lengths), "Measuring travel times")

    # The first end's time runs against `distances`. Its conjugate has positive wavenumbers, as the second end has.
    beams[0] = beams[0].conj()
    power = beams.abs().square()
    window = 2 * round(2 * speed / (0.5 * top) / step) + 1
    # Local gain control, so that the faint interior counts beside the bright skin.
    beams = beams / (avg_pool1d(power, window, 1, window // 2) + 0.5 * power.mean()).sqrt()
    lag_count = int(_MAX_LAG * float(chords.lengths.max()) / step) + 1
    length = next_fast_len(sample_count + lag_count)
    spectra = torch.fft.fft(beams * torch.sin(torch.linspace(0, torch.pi, sample_count)).clamp(0, 0.3), length)
    frequencies = torch.arange(length) * speed / (length * step)
    lags = torch.arange(-lag_count * _LAG_UPSAMPLING, lag_count * _LAG_UPSAMPLING + 1) * step / _LAG_UPSAMPLING
    angles = 2 * torch.pi / speed * frequencies[:, None] * lags
    cross_spectra, transform = spectra[0].conj() * spectra[1], torch.polar(torch.ones_like(angles), angles)
    power_spectra, tables = spectra.abs().square(), []
    for center in _BAND_CENTERS:
        relative = frequencies / (center * top)
        gain = relative.square() * torch.exp(-2 * relative.square()) * (frequencies < 1.4 * top)
        tables.append(cross_spectra * gain @ transform / (power_spectra @ gain).prod(0).sqrt().sum())
    return CorrelationTables(tables, step / _LAG_UPSAMPLING)
