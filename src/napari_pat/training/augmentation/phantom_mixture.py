"""A mixture of all the procedural images, so that a network learns no single style."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter

from napari_pat.phantoms.from_image import superposed
from napari_pat.phantoms.registry import painter
from napari_pat.phantoms.vessels import vessels
from napari_pat.training.augmentation import textures
from napari_pat.training.augmentation.textures import REFERENCE_SIZE, Pixels, draw_field

_PHANTOM_WEIGHTS = {"vessels": 0.42, "superposed": 0.36, "organs": 0.14, "discs": 0.08}


def draw_image(shape: tuple[int, ...], rng: Generator, tissue_fraction: float = 0.22) -> Pixels:
    """Draw one (y, x) image with values from 0 to 1. It is a body section with probability `tissue_fraction`."""
    generators = list(_GENERATOR_WEIGHTS)
    generator = generators[rng.choice(len(generators), p=list(_GENERATOR_WEIGHTS.values()))]
    if rng.random() < tissue_fraction:
        generator = textures.draw_tissue
    # Small images are cropped from the reference size, so that their features keep their size in pixels.
    canvas = generator(max(*shape, REFERENCE_SIZE), rng).clip(min=0)
    bright_pixels = np.argwhere(canvas >= 0.2 * canvas.max())
    corner = bright_pixels[rng.integers(len(bright_pixels))] - rng.uniform(0.15, 0.85, 2) * shape
    top, left = np.clip(corner, 0, np.subtract(canvas.shape, shape)).astype(int)
    image = canvas[top : top + shape[0], left : left + shape[1]]
    return np.asarray(image / max(image.max(), 1e-3), np.float32)


def _draw_phantom(size: int, rng: Generator) -> Pixels:
    """Draw one of the registered phantoms, with random blur, illumination and background."""
    kind, shape = str(rng.choice(list(_PHANTOM_WEIGHTS), p=list(_PHANTOM_WEIGHTS.values()))), (size, size)
    if kind == "superposed":  # a new tree each time, or the network would memorise it
        image = superposed(shape, rng, vessels(shape, rng, trees=1), copies=4)
    else:
        image = painter(kind, shape)(rng)
    if kind == "organs":
        return image ** rng.uniform(0.35, 1.1)  # from a bright body to a dark one
    if rng.random() < 0.25:
        image = gaussian_filter(image, rng.uniform(0.4, 1.1))
    if rng.random() < 0.35:  # uneven light and oxygenation
        image = image * np.exp(rng.uniform(0.1, 0.5) * draw_field(size, rng, rng.uniform(1.5, 12)))
    if rng.random() < 0.25:  # fine, faint structure
        grain = draw_field(size, rng, rng.uniform(0.6, 2)) - rng.uniform(-0.5, 1.5)
        image = np.maximum(image, rng.uniform(0.01, 0.12) * image.max() * grain)
    if rng.random() < 0.1:  # tissue behind the vessels
        image = image + rng.uniform(0.1, 0.8) * painter("organs", shape)(rng)
    return image


_GENERATOR_WEIGHTS: dict[Callable[[int, Generator], Pixels], float] = {
    _draw_phantom: 0.55,
    textures.draw_dense_vessels: 0.24,
    textures.draw_dead_leaves: 0.06,
    textures.draw_lognormal: 0.06,
    textures.draw_calibration_target: 0.09,
}
