"""The plain settings of a simulation, for forms and flags."""

from typing import Any

from pydantic import Field

from napari_pat.core.medium import Medium
from napari_pat.core.settings import Settings
from napari_pat.physics.simulation import Solver


class SimulationSettings(Settings):
    """The noise, the solver, and the medium's numbers."""

    snr: float | None = Field(
        None,
        ge=-60,
        le=200,
        title="SNR",
        description="The peak signal over the noise's deviation.",
        json_schema_extra={"unit": "dB", "empty": "no noise"},
    )
    seed: int = Field(0, ge=0, description="The same seed gives the same phantom and the same noise.")
    attenuation: float = Field(
        0.0, ge=0, le=100, description="Soft tissue has about 0.5.", json_schema_extra={"unit": "dB/cm at 1 MHz"}
    )
    power: float = Field(1.5, ge=0, le=3, description="The exponent with which attenuation grows with frequency.")
    solver: Solver = Field("auto", description="auto is arc in a uniform medium, and kspace in any other.")
    courant: float | None = Field(
        None, ge=0.01, le=0.7, description="The most pixels that sound crosses in a wave solver's step."
    )

    def arguments(self, **maps: Any) -> dict[str, Any]:
        """Keyword arguments of `simulate`. Maps, named as in a Medium, take the place of its numbers."""
        medium = Medium(**self.model_dump(include={"attenuation", "power"}) | maps)
        return self.model_dump(exclude={"attenuation", "power"}) | {"medium": medium}
