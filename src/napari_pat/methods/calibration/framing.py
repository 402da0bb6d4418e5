"""A field of view that fits the object, with pixels that fit the signals' band."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, label

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.grid import Grid
from napari_pat.core.progress import finish
from napari_pat.physics.backprojection import Backprojector
from napari_pat.physics.conditioning import Filters
from napari_pat.physics.response import frequency_limit
from napari_pat.physics.setup import Setup

Box = NDArray[np.float64]  # rows of the lowest and the highest coordinates

_SEARCH_PIXELS = {2: 128**2, 3: 32**3}
_MIN_MARGIN = {2: 12, 3: 4}  # wavelengths
_MIN_SIDE = {2: 128, 3: 40}  # pixels along a small or smooth object
_MAX_PIXELS = {2: 640**2, 3: 160**3}
_PIXELS_PER_WAVELENGTH = 2.5  # at the top frequency; a pixel's basis function passes little beyond that
_BACKGROUND_FACTOR = 6  # over the 20 % quantile of the smoothed power, which noise does not reach
_PEAK_FRACTION = 0.003  # of the power


@dataclass(frozen=True)
class ObjectMap:
    """Where the object lies: `weights` on `grid` that are zero outside it, a box around it, and a confidence."""

    grid: Grid
    weights: NDArray[np.float32]
    box: Box
    confidence: float

    def draw_points(self, count: int) -> NDArray[np.float64]:
        """Return seeded random (point, coordinate) positions, most of them where the object is bright."""
        rng, weights = np.random.default_rng(0), self.weights.ravel().astype(float)
        points = rng.choice(self.grid.points().reshape(-1, self.grid.ndim), count, p=weights / weights.sum())
        return np.asarray(points + self.grid.spacing * rng.uniform(-0.5, 0.5, points.shape))

    def draw_uniform_points(self, count: int) -> NDArray[np.float64]:
        """Return seeded random positions in and around the box, for measures that need all of the image's energy."""
        margin = 0.12 * np.ptp(self.box, axis=0).max()
        low, high = np.clip([self.box[0] - margin, self.box[1] + margin], *self.grid.bounds())
        return np.random.default_rng(0).uniform(low, high, (count, len(low)))


def locate_object(
    planes: NDArray[np.float32], acquisition: Acquisition, box: Box, region: Box, top: float
) -> ObjectMap:
    """Return what stands out in images of the (plane, detector, time) signals, whose band ends at `top` Hz.

    The search starts around `box` and stays within `region`. An image shows sources that single traces do not.
    """
    ndim, first_box, wavelength = box.shape[1], box, acquisition.sound_speed / top
    for _ in range(4):
        margin = max(0.25 * np.ptp(box, axis=0).max(), _MIN_MARGIN[ndim] * wavelength)
        search_box = np.clip([box[0] - margin, box[1] + margin], *region)
        grid = make_grid(search_box, wavelength / 2, _SEARCH_PIXELS[ndim])
        high = min(top, 0.9 * frequency_limit(grid.spacing, acquisition.sound_speed))
        setup = Setup(acquisition, grid, torch.device("cpu"), Filters(0.25 * high, high))
        envelopes = finish(Backprojector(setup, filtered=True).steps(torch.from_numpy(planes), envelope=True)).numpy()
        envelopes /= max(envelopes.max(), 1e-30)
        powers = gaussian_filter(np.square(envelopes), 4 / ndim, axes=range(1, 1 + ndim)) + 1e-12
        masks, contrasts = zip(*map(_segment_power, powers), strict=True)
        confidence = min(np.log10(max(contrasts)) / 2.2, 1)
        if not (mask := np.any(masks, axis=0)).any():
            return ObjectMap(grid, np.ones(grid.shape, np.float32), first_box, 0.0)
        points = grid.points()[mask]
        box = np.array([points.min(0), points.max(0)])
        is_cut = (np.abs(box - search_box) < 2 * grid.spacing) & (search_box != region)
        is_coarse = grid.spacing > wavelength and np.ptp(box, axis=0).max() < 0.5 * np.ptp(search_box, axis=0).max()
        if not is_coarse and not is_cut.any():
            break
    if confidence < 0.8:  # an object that fills the search leaves no background to stand out from
        box = np.array([np.minimum(box[0], first_box[0]), np.maximum(box[1], first_box[1])])
    weights = gaussian_filter(powers[0], 4 / ndim) ** 0.5 * (mask if confidence >= 0.8 else 1)
    return ObjectMap(grid, weights, box, float(confidence))


def _segment_power(power: NDArray[np.float32]) -> tuple[NDArray[np.bool_], float]:
    """Return the mask of the sources in a smoothed image of `power`, and its peak over its background."""
    peak = float(power.max())
    background = max(float(np.quantile(power, 0.2)), 1e-6 * peak)
    threshold = max(_BACKGROUND_FACTOR * background, _PEAK_FRACTION * peak)
    labels, count = label(power > threshold)
    peaks = np.zeros(count + 1, np.float32)
    np.maximum.at(peaks, labels.ravel(), power.ravel())
    is_source = peaks > 2 * threshold
    # Aliasing and the elements' own near field leave faint patches at the border.
    for axis in range(power.ndim):
        border = labels.take([0, -1], axis)
        is_source[border] &= peaks[border] > 0.1 * peak
    is_source[0] = False
    return is_source[labels], peak / background


def frame_object(box: Box, region: Box, wavelength: float, confidence: float) -> Grid:
    """Return a grid around `box` and within `region`, for signals whose shortest wavelength is `wavelength` metres.

    The lower the box's `confidence`, the more faint structure it may have missed, and the wider is the margin.
    """
    spacing = min(
        wavelength / _PIXELS_PER_WAVELENGTH, max(np.ptp(box, axis=0).max() / _MIN_SIDE[box.shape[1]], wavelength / 6)
    )
    margin = (0.04 + 1.5 * (1 - confidence)) * np.ptp(box, axis=0).max() + 4 * spacing
    return make_grid(np.clip([box[0] - margin, box[1] + margin], *region), spacing, _MAX_PIXELS[box.shape[1]])


def make_grid(box: Box, spacing: float, max_pixel_count: int) -> Grid:
    """Return a grid over `box` with pixels of `spacing`, or larger ones if they would exceed `max_pixel_count`."""
    sides = np.ptp(box, axis=0).clip(min=8 * spacing)
    spacing = min(float(f"{max(spacing, (sides.prod() / max_pixel_count) ** (1 / len(sides))):.2g}"), 0.01)
    center = np.round(box.mean(0) / spacing) * spacing
    return Grid((2 * np.ceil(sides / spacing / 2))[::-1].tolist(), spacing, center.round(9) + 0.0)
