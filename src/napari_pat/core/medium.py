"""What the sound travels through."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_pat.core import checks
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid

Property = float | NDArray[np.float64]
_RANGES = {
    "sound_speed": (*checks.SOUND_SPEED_RANGE, "m/s"),
    "density": (0.5, 25_000.0, "kg/m³"),
    "attenuation": (0.0, 100.0, "dB/(MHz^power cm)"),
}


@dataclass(frozen=True, eq=False)
class Medium:
    """Acoustic properties: numbers, or maps on the image's grid that continue outwards by their edge values.

    Attributes:
        sound_speed: In m/s; None takes the acquisition's.
        density: In kg/m³.
        attenuation: In dB/(MHz^power cm).
        power: The exponent of the attenuation's power law.
    """

    sound_speed: Property | None = None
    density: Property = 1000.0
    attenuation: Property = 0.0
    power: float = 1.5

    def __post_init__(self) -> None:
        for name, limits in _RANGES.items():
            if name == "sound_speed" and self.sound_speed is None:
                continue
            label = f"medium's {name.replace('_', ' ')}"
            values = checks.frozen_array(getattr(self, name), label)
            if not values.size:
                raise PatError(f"The {label} is empty.")
            for extreme in (values.min(), values.max()):
                checks.number(extreme, label, *limits)
            object.__setattr__(self, name, values if values.ndim else float(values))
        object.__setattr__(self, "power", checks.number(self.power, "attenuation's power", 0, 3))

    @property
    def uniform(self) -> bool:
        """Whether sound travels at one speed everywhere, unabsorbed and unreflected."""
        varies = np.ptp(self.density) > 0 or (self.sound_speed is not None and np.ptp(self.sound_speed) > 0)
        return not (varies or np.any(self.attenuation))

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The shape of the maps, or None if every property is a number."""
        return next((np.shape(value) for name in _RANGES if np.ndim(value := getattr(self, name))), None)

    def check_fits(self, grid: Grid) -> None:
        """Raise unless every map lies on `grid`."""
        for name in _RANGES:
            if (shape := np.shape(getattr(self, name))) not in ((), grid.shape):
                raise PatError(
                    f"The medium's {name.replace('_', ' ')} map has the shape {shape}, but the grid's is {grid.shape}. "
                    "Give maps on the image's grid."
                )

    def summary(self) -> dict[str, Any]:
        """Plain data for a provenance: each number, or each map's range."""
        values = {name: getattr(self, name) for name in (*_RANGES, "power")}
        return {name: [float(v.min()), float(v.max())] if np.ndim(v) else v for name, v in values.items()}
