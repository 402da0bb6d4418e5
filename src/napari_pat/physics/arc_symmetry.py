"""Reflections and rotations of the grid that map the array onto itself.

A detector records of an image what its counterpart records of the transformed image. The CPU kernel therefore locates
the pixels for one detector of each orbit, and processes the transformed images in the lanes of one SIMD vector.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_pat.physics.arc_geometry import RADII_PER_PIXEL, ArcGeometry

_TOLERANCE = 4e-4  # radius steps, on top of the rounding of the positions
# Detectors times pixels. Below this, transforming the images takes longer than it saves.
_MIN_PAIRS = 2**19


class Symmetry(NamedTuple):
    """Reverses x and y as flagged, then swaps them if `transpose` is set."""

    x_sign: int
    y_sign: int
    transpose: bool

    def get_view(self, image: NDArray[np.floating]) -> NDArray[np.floating]:
        """Return the view whose value at each pixel is that of `image` at the transformed pixel."""
        return (image.swapaxes(-1, -2) if self.transpose else image)[..., :: self.y_sign, :: self.x_sign]

    def transform_vectors(self, vectors: NDArray[np.float64]) -> NDArray[np.float64]:
        """Transform (N, 3) vectors from the grid's centre."""
        return (vectors * (self.x_sign, self.y_sign, 1))[:, [1, 0, 2] if self.transpose else [0, 1, 2]]


def find_symmetries(geometry: ArcGeometry) -> tuple[list[Symmetry], NDArray[np.intp]]:
    """Return the symmetries, the identity first, and the (orbit, symmetry) detector indices; -1 replaces a repeat."""
    parameters = geometry.parameters.numpy().astype(np.float64)
    detector_indices = np.arange(len(parameters))
    symmetries, permutations = [Symmetry(1, 1, False)], [detector_indices]
    if geometry.extra_paths is None and len(detector_indices) * np.prod(geometry.shape) >= _MIN_PAIRS:
        from scipy.spatial import KDTree

        tolerance = _TOLERANCE + 2 * np.finfo(np.float32).eps * np.abs(parameters[:, :3]).max()
        parameters[:, :3] -= RADII_PER_PIXEL * (np.array(geometry.volume_shape[::-1]) - 1) / 2
        parameters[:, 4:] *= RADII_PER_PIXEL
        positions, offsets, normals, biases = np.split(parameters, [3, 4, 7], axis=1)
        tree, transposes = KDTree(parameters), [False, True] if geometry.shape[-1] == geometry.shape[-2] else [False]
        for symmetry in [Symmetry(*flags) for flags in product((1, -1), (1, -1), transposes)][1:]:
            transformed = [symmetry.transform_vectors(positions), offsets, symmetry.transform_vectors(normals), biases]
            permutation = tree.query(np.hstack(transformed), distance_upper_bound=tolerance)[1]
            if np.array_equal(np.sort(permutation), detector_indices):
                symmetries.append(symmetry)
                permutations.append(permutation)
    # Listing each detector once keeps the operator exact even if rounding leaves the symmetries short of a group.
    orbits, listed = [], set()
    for orbit in np.transpose(permutations)[parameters[:, 4:].any(axis=1)].tolist():
        if orbit[0] not in listed:
            orbits.append([-1 if index in listed or index in orbit[:i] else index for i, index in enumerate(orbit)])
            listed.update(orbit)
    return symmetries, np.array(orbits, np.intp).reshape(-1, len(symmetries))
