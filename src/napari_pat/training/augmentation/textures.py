"""Procedural (size, size) images with the texture and dynamic range of tissue. Lengths are in pixels."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.fft import irfft2, rfft2
from scipy.ndimage import distance_transform_edt, gaussian_filter, map_coordinates

from napari_pat.phantoms.vessels import vessels
from napari_pat.training.augmentation.random_arrays import log_uniform

Pixels = NDArray[np.float32]
REFERENCE_SIZE = 128  # object counts are stated for this size, and scale with the area


def draw_field(size: int, rng: Generator, blur: float, exponent: float = 0.0) -> Pixels:
    """Draw a unit-variance Gaussian field whose amplitude spectrum falls as 1 / k**`exponent`, blurred by `blur`."""
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)).astype(np.float32)
    spectrum = np.exp(-2 * (np.pi * blur * frequency) ** 2) * (frequency + 0.008) ** -exponent
    spectrum[0, 0] = 0
    field: Pixels = irfft2(rfft2(rng.standard_normal((size, size), np.float32)) * spectrum, (size, size))
    return field / field.std()


def draw_dense_vessels(size: int, rng: Generator) -> Pixels:
    """Draw layers of warped vessel trees over capillaries and grain."""
    image = np.zeros((size, size), np.float32)
    for layer in range(rng.integers(1, 4)):
        tree = gaussian_filter(_warp_image(vessels((size, size), rng), rng, rng.uniform(0, 2.5)), rng.uniform(0.2, 0.9))
        image += tree * np.exp(rng.uniform(0.1, 0.5) * draw_field(size, rng, rng.uniform(2, 12))) * 0.5**layer
    image /= max(image.max(), 1e-3)
    if rng.random() < 0.7:
        image += log_uniform(rng, 0.03, 0.4) * _draw_ridges(size, rng)
    grain = draw_field(size, rng, rng.uniform(0.5, 1.8), rng.uniform(0, 0.8)) + rng.uniform(-1, 1.5)
    return image + log_uniform(rng, 0.005, 0.07) * grain.clip(min=0)


def draw_dead_leaves(size: int, rng: Generator, min_radius: float = 1.5) -> Pixels:
    """Draw occluding warped discs with a power-law distribution of radii."""
    image = np.full((size, size), rng.random() ** 2, np.float32)
    contrast = rng.uniform(1, 4)
    for radius in np.sort(min_radius / rng.uniform(min_radius / 50, 1, _draw_count(size, rng, 10, 90)))[::-1]:
        window, offsets = _get_window(size, rng.uniform(0, size, 2), radius)
        image[window] += np.clip(radius + 0.5 - abs(offsets), 0, 1) * (rng.random() ** contrast - image[window])
    return _warp_image(image, rng, rng.uniform(0, 4))


def draw_tissue(size: int, rng: Generator) -> Pixels:
    """Draw a body with a bright skin, textured organs, vessels in cross-section and fluence that decays with depth."""
    scale = size / REFERENCE_SIZE
    shift = rng.normal(0, scale * log_uniform(rng, 3, 45), 2)
    _, offsets = _get_window(size, size / 2 + shift, np.inf)
    level = np.hypot(*shift) + scale * rng.uniform(28, 60) - abs(offsets)
    level += scale * rng.uniform(0, 5) * draw_field(size, rng, 12 * scale)
    mask = np.clip(level + 0.5, 0, 1)
    depth = distance_transform_edt(mask > 0.5) if (mask <= 0.5).any() else level
    organs = gaussian_filter(draw_dead_leaves(size, rng, rng.uniform(2, 9)), rng.uniform(0.3, 2))
    organs += rng.uniform(0.05, 0.4)
    organs *= np.exp(rng.uniform(0.08, 0.45) * draw_field(size, rng, rng.uniform(0.4, 1.3), rng.uniform(0.3, 1.2)))
    image = organs / organs.mean() * log_uniform(rng, 0.05, 0.6)
    image += rng.uniform(0.3, 1) * _draw_points(size, rng, _draw_count(size, rng, 3, 70), 4)
    if rng.random() < 0.5:
        image += rng.uniform(0, 0.5) * _draw_ridges(size, rng)
    if rng.random() < 0.3:
        image += rng.uniform(0.2, 0.8) * vessels((size, size), rng)
    skin = np.exp(-0.5 * ((level - 1) / rng.uniform(0.5, 2)) ** 2 + 0.4 * draw_field(size, rng, rng.uniform(1, 6)))
    image = (image + 1.2 * rng.random() ** 2 * skin) * mask * np.exp(-depth / (scale * log_uniform(rng, 10, 250)))
    if rng.random() < 0.3:  # the couplant absorbs too
        image += rng.uniform(0, 0.3) * image.mean() * (1 - mask) * np.exp(0.3 * draw_field(size, rng, 20 * scale))
    return np.asarray(image, np.float32)


def draw_lognormal(size: int, rng: Generator) -> Pixels:
    """Draw a texture without edges."""
    image = np.exp(rng.uniform(0.3, 1) * draw_field(size, rng, rng.uniform(0.4, 2), rng.uniform(0.5, 1.5)))
    return np.asarray(image - np.quantile(image, rng.uniform(0, 0.7)) * (rng.random() < 0.6), np.float32)


def draw_calibration_target(size: int, rng: Generator) -> Pixels:
    """Draw the beads, rods and threads of a laboratory phantom."""
    image = _draw_points(size, rng, round(log_uniform(rng, 1, 40)), log_uniform(rng, 0.8, size / 9))
    for _ in range(rng.integers(0, 5) * (rng.random() < 0.5)):
        _, offsets = _get_window(size, rng.uniform(20, size - 20, 2), np.inf)
        rotated = offsets * np.exp(1j * rng.uniform(0, np.pi))
        lateral = log_uniform(rng, 0.4, 5) - abs(rotated.imag + rng.normal(0, 0.003) * rotated.real**2)
        axial = rng.uniform(8, size / 2) - abs(rotated.real)
        image[:] = np.maximum(image, rng.uniform(0.3, 1) * np.clip(np.minimum(lateral, axial) + 0.5, 0, 1))
    return image


def _draw_count(size: int, rng: Generator, low: int, high: int) -> int:
    return round(rng.uniform(low, high) * (size / REFERENCE_SIZE) ** 2)


def _get_window(
    size: int, center: NDArray[np.float64], radius: float
) -> tuple[tuple[slice, ...], NDArray[np.complex64]]:
    """Return the slices within `radius` of the (row, column) `center`, and their pixels' offsets as x + iy."""
    window = tuple(slice(int(max(c - radius - 1, 0)), int(min(c + radius + 2, size))) for c in center)
    y, x = (np.arange(axis.start, axis.stop) - c for axis, c in zip(window, center, strict=True))
    return window, (x + 1j * y[:, None]).astype(np.complex64)


def _warp_image(image: Pixels, rng: Generator, amplitude: float) -> Pixels:
    offsets = [amplitude * draw_field(len(image), rng, rng.uniform(5, 16)) for _ in range(2)]
    return np.asarray(map_coordinates(image, np.indices(image.shape) + offsets, order=1, mode="reflect"))


def _draw_points(size: int, rng: Generator, count: int, max_radius: float) -> Pixels:
    image = np.zeros((size, size), np.float32)
    for _ in range(count):
        radius, aspect = log_uniform(rng, 0.5, max_radius), log_uniform(rng, 1, 2.5)
        window, offsets = _get_window(size, rng.uniform(0, size, 2), (radius + 0.5) * aspect)
        rotated = offsets * np.exp(1j * rng.uniform(0, np.pi))
        coverage = np.clip(radius + 0.5 - np.hypot(rotated.real / aspect, rotated.imag), 0, 1)
        image[window] = np.maximum(image[window], log_uniform(rng, 0.12, 1) * coverage)
    return image


def _draw_ridges(size: int, rng: Generator) -> Pixels:
    """Draw the zero crossings of a smooth field, faded in and out: thin curves of varying contrast."""
    field = draw_field(size, rng, log_uniform(rng, 2, 10), rng.uniform(0, 0.8)) - rng.normal(0, 0.5)
    distance = abs(field) / (np.hypot(*np.gradient(field)) + 1e-4)
    contrast = np.clip(draw_field(size, rng, rng.uniform(4, 14)) + rng.uniform(-0.6, 0.8), 0, None)
    ridges: Pixels = np.exp(-0.5 * (distance / log_uniform(rng, 0.45, 1.3)) ** 2) * contrast
    return ridges / max(ridges.max(), 1e-3)
