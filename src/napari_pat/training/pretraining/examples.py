"""The distribution of pretraining examples, drawn on the CPU in worker processes."""

from dataclasses import dataclass

import numpy as np
import torch

from napari_pat.core.grid import Grid
from napari_pat.physics.arc import ArcOperator
from napari_pat.physics.fit import Fit
from napari_pat.physics.setup import Setup
from napari_pat.training.augmentation.model_mismatch import describe_scanner
from napari_pat.training.augmentation.phantom_mixture import draw_image
from napari_pat.training.augmentation.random_arrays import draw_acquisition, log_uniform

IMAGES_PER_SCANNER = 8
_SPACING = 1e-4  # m; results depend only on lengths in pixels


@dataclass(frozen=True)
class Regime:
    """One family of examples. All its batches have the same tensor shapes.

    Attributes:
        probability: The fraction of the steps that train on it.
        side: The images' side in pixels.
        scanner_count: Scanners in a batch, each with `IMAGES_PER_SCANNER` images.
        density: The range of the detector count over `side`.
        is_dense: Whether the network takes its shorter path for dense arrays.
        tissue_fraction, flaws, in_vivo: See `draw_image` and `simulate_traces`.
        image_count: New images that are drawn with each new scanner.
    """

    probability: float
    side: int
    scanner_count: int
    density: tuple[float, float]
    is_dense: bool
    tissue_fraction: float
    flaws: float
    in_vivo: float
    image_count: int

    def get_padded_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape to which each array of varying size is padded with zeros."""
        detectors, radii = round(self.side * self.density[1]), 8 * self.side
        coefficients = 2 * self.side + 32
        samples = 2 * coefficients
        return {
            "geometry": (detectors, 8),
            "angles": (1, detectors, 1),
            "detector_mask": (1, detectors, 1),
            "radius_taper": (1, 1, radii),
            "sample_taper": (1, 1, samples),
            "response": (radii, samples),
            "basis": (samples, coefficients),
            "filter": (radii, coefficients),
            "gain": (coefficients,),
        }


# The large images teach the scale of whole animals; the small ones give more scanners and images a step.
REGIMES = (
    Regime(0.58, 128, 4, (0.1, 0.5625), False, tissue_fraction=0.18, flaws=0.35, in_vivo=0.22, image_count=48),
    Regime(0.14, 128, 4, (0.4, 2.0), True, tissue_fraction=0.3, flaws=0.55, in_vivo=0.4, image_count=48),
    Regime(0.14, 256, 1, (0.06, 0.5625), False, tissue_fraction=0.6, flaws=0.7, in_vivo=0.6, image_count=12),
    Regime(0.14, 256, 1, (0.4, 2.0), True, tissue_fraction=0.6, flaws=0.7, in_vivo=0.6, image_count=12),
)


def draw_entry(regime: Regime, seed: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Draw a scanner that fits the regime's padded shapes, and images that any of its scanners can use."""
    rng, grid = np.random.default_rng(seed), Grid((regime.side, regime.side), _SPACING)
    shapes = regime.get_padded_shapes()
    while True:
        acquisition = draw_acquisition(grid, rng, log_uniform(rng, *regime.density))
        entry = encode_scanner(Fit(Setup(acquisition, grid, torch.device("cpu")), balanced=True))
        if all(np.less_equal(entry[name].shape, shape).all() for name, shape in shapes.items()):
            images = [draw_image(grid.shape, rng, regime.tissue_fraction) for _ in range(regime.image_count)]
            return entry | {"images": np.array(images, np.float16)}


def encode_scanner(fit: Fit) -> dict[str, np.ndarray]:
    """Return the arrays that describe `fit` to `BatchedFit` and `simulate_traces`."""
    setup = fit.setup
    geometry = setup.table.geometry.parameters
    arrays = {
        "geometry": geometry,
        "response": ArcOperator(setup.acquisition, setup.grid, setup.device).filter,
        "basis": np.pad(fit._basis, ((setup.window.start, 0), (0, 0))),
        "filter": fit.filter,
        "gain": fit.gain,
        "sensitivity": fit.sensitivity,
        "lipschitz": np.full((1, 1), fit.spread),
    }
    entry = {name: np.asarray(values).astype(np.float32) for name, values in arrays.items()}
    return entry | describe_scanner(setup) | {"detector_count": np.array(len(geometry), np.int32)}
