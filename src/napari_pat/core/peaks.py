"""The position of a maximum between samples."""

import numpy as np
from numpy.typing import NDArray


def find_parabolic_peak(values: NDArray[np.float64], scores: NDArray[np.float64], half_width: int = 1) -> float:
    """Return the top of the parabola through the best score and `half_width` neighbours on each side.

    `values` are evenly spaced. A best score at either end is returned as it is.
    """
    best = int(scores.argmax())
    if best in (0, len(scores) - 1):
        return float(values[best])
    near, step = slice(max(best - half_width, 0), best + half_width + 1), values[1] - values[0]
    curvature, slope, _ = np.polyfit((values[near] - values[best]) / step, scores[near], 2)
    return float(values[best] + step * np.clip(-slope / (2 * min(curvature, -1e-30)), -1, 1))
