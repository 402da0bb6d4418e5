"""What every reconstruction method has. Methods import torch only when they run, so that forms and help are quick."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import Field, model_validator

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.field_of_view import default_grid
from napari_pat.core.grid import Grid
from napari_pat.core.progress import Steps
from napari_pat.core.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

    from napari_pat.physics.conditioning import Filters
    from napari_pat.physics.setup import Setup

_CUT: dict[str, Any] = {"unit": "Hz", "empty": "none"}


@dataclass(frozen=True)
class Solution:
    """(batch, *grid.shape) images and, from a method that fits, each one's relative data residual."""

    images: Tensor
    residual: Tensor | None = None


class Band(Settings):
    """The band-pass that is put on the signals."""

    low_cut: float | None = Field(
        None, ge=1e3, title="Low cut", description="Remove lower frequencies.", json_schema_extra=_CUT
    )
    high_cut: float | None = Field(
        None, ge=1e4, title="High cut", description="Remove higher frequencies.", json_schema_extra=_CUT
    )

    @model_validator(mode="after")
    def _band_is_open(self) -> Self:
        if self.low_cut and self.high_cut and self.low_cut >= self.high_cut:
            raise ValueError("the low cut must lie below the high cut")
        return self

    def filters(self) -> Filters:
        """The conditioning that these settings ask for."""
        from napari_pat.physics.conditioning import Filters

        return Filters(self.low_cut, self.high_cut)


class Method(Band):
    """A method's settings, and its computation."""

    live: ClassVar[bool] = False
    """Fast enough to follow a slider, and to be computed as frames are viewed."""
    full_wave: ClassVar[bool] = False
    """Simulates a Medium; other methods take only its travel times, along straight rays."""

    def covers_object(self) -> bool:
        """Whether it must run on a grid that covers the object, and then be cropped to a zoomed one."""
        return True

    def accepts_calibration(self) -> bool:
        """Return whether "auto" may change the acquisition. A network for one fixed array needs it as it is."""
        return True

    def choose_grid(self, acquisition: Acquisition, grid: Grid | None) -> Grid:
        """The result's grid, given the user's. A method that cannot serve this scan raises here."""
        return grid or default_grid(acquisition)

    def record(self) -> dict[str, Any]:
        """What the provenance needs beyond the settings."""
        return {}

    @abstractmethod
    def steps(self, signals: Tensor, setup: Setup) -> Steps[Solution]:
        """Reconstruct (batch, detector, time) signals, whose baseline and blanked start are zero.

        A step's preview, if it has one, returns the batch of images so far.
        """


class DirectMethod(Method):
    """A method that filters the signals, where others fit them. It undoes the impulse response."""

    deconvolve: bool = Field(True, title="Deconvolve", description="Undo the scan's impulse response, if it has one.")

    def filters(self) -> Filters:
        from napari_pat.physics.conditioning import Filters

        return Filters(self.low_cut, self.high_cut, self.deconvolve)
