"""Checks that the value types share."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_pat.core.errors import PatError

SOUND_SPEED_RANGE = (100.0, 10_000.0)


def number(value: Any, name: str, low: float = -math.inf, high: float = math.inf, unit: str = "") -> float:
    """Return `value` as a finite float within [low, high]."""
    try:
        result = float(value)
    except (TypeError, ValueError):
        raise PatError(f"The {name} must be a number, not {value!r}.") from None
    if not math.isfinite(result):
        raise PatError(f"The {name} must be a finite number, not {result}.")
    if not low <= result <= high:
        bounds = f"{low:g} and {high:g} {unit}".rstrip()
        raise PatError(f"The {name} is {result:g}, but must lie between {bounds}. Check its value and unit.")
    return result


def count(value: Any, name: str, high: int) -> int:
    """Return `value` as a whole number from 1 to `high`."""
    result = number(value, name, 1, high)
    if not result.is_integer():
        raise PatError(f"The {name} must be a whole number, not {result:g}.")
    return int(result)


def sound_speed(value: Any, name: str = "sound speed") -> float:
    """Return a plausible sound speed in m/s."""
    return number(value, name, *SOUND_SPEED_RANGE, unit="m/s")


def frozen_array(values: ArrayLike, name: str) -> NDArray[np.float64]:
    """Return a finite, read-only copy, so that later edits by the caller cannot reach it."""
    try:
        result = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError):
        raise PatError(f"The {name} must be an array of numbers.") from None
    if not np.isfinite(result).all():
        raise PatError(f"The {name} must be finite, but some values are NaN or infinite.")
    result.flags.writeable = False
    return result


def wavelengths(values: ArrayLike) -> tuple[float, ...]:
    """Return optical wavelengths in nm."""
    return tuple(number(value, "wavelength", 100, 20_000, "nm") for value in np.ravel(values))


def check_type(value: object, expected: type) -> None:
    """Raise unless `value` is an instance of the public class `expected`."""
    if not isinstance(value, expected):
        raise PatError(f"Expected a pat.{expected.__name__}, not {type(value).__name__}.")
