"""The values that calibration estimates from a scan's signals."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_pat.core.acquisition import CALIBRATED, Acquisition
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.medium import Medium
from napari_pat.core.resampling import resample

# An estimate whose confidence is lower is not applied.
MIN_CONFIDENCE = 0.5
_PER_CHANNEL = ("excluded_channels", "inverted_channels", "delays")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Calibration:
    """The result of `calibrate`. An attribute that is not listed in `estimated` holds the scan's own value.

    Attributes:
        sound_speed: In m/s. With a map or a second speed, it is the couplant's.
        phase: The detectors' phase shift in radians, from -π to π, in addition to their impulse response. It
            includes the polarity: π inverts the signals.
        band: The pass band as (low, high) in Hz, or None.
        blank_time: The end of the laser's pick-up, in seconds.
        field_of_view: A grid that covers the object, with pixels that suit the signals' band.
        excluded_channels: Indices of dead or otherwise faulty channels.
        inverted_channels: Indices of the channels whose sign is opposite to the majority's.
        impulse_response: A measured impulse response, shifted to the time zero that focuses the scan, or None.
        delays: The seconds by which each element is late, where a map finds the array distorted; else None.
        sound_speed_map: The map in m/s on its own coarse grid, or None.
        detector_count: The number of detectors that the channel indices refer to.
        estimated: The names of the attributes that were estimated with enough confidence to be applied.
        confidence: From 0 to 1, for each attribute that was examined. Estimates below 0.5 are not applied.
        focus_curve: The sound speeds that were tried and their focus scores, as two rows, or None.
    """

    sound_speed: float
    phase: float
    band: tuple[float, float] | None
    blank_time: float
    field_of_view: Grid
    excluded_channels: tuple[int, ...]
    inverted_channels: tuple[int, ...]
    impulse_response: NDArray[np.float64] | None = None
    delays: NDArray[np.float64] | None = None
    sound_speed_map: Image | None = None
    detector_count: int
    estimated: tuple[str, ...] = ()
    confidence: Mapping[str, float] = field(default_factory=dict)
    focus_curve: NDArray[np.float64] | None = None

    @cached_property
    def medium(self) -> Medium | None:
        """The map of sound speed on `field_of_view`, or None if no map was estimated."""
        return self.get_medium(self.field_of_view)

    def get_medium(self, grid: Grid) -> Medium | None:
        """Return the map of sound speed interpolated onto `grid`, or None if no map was estimated."""
        if (speeds := self.sound_speed_map) is None:
            return None
        return Medium(sound_speed=resample(speeds.values[0, 0].astype(float), speeds.grid, grid, order=1))

    def apply(self, acquisition: Acquisition) -> Acquisition:
        """Return `acquisition` with the estimated values in place of its own."""
        changes = {name: getattr(self, name) for name in self.estimated if name != "sound_speed_map"}
        if len(acquisition.detectors) != self.detector_count and any(
            np.size(changes.get(name, ())) for name in _PER_CHANNEL
        ):
            raise PatError(
                f"The calibration holds values for each of {self.detector_count} detectors, but the scan has "
                f"{len(acquisition.detectors)}. Calibrate this scan, or pass `exclude` in place of selecting detectors."
            )
        return acquisition.replace(**changes, sources=dict.fromkeys(changes, CALIBRATED)) if changes else acquisition

    def omit(self, *names: str) -> "Calibration":
        """Return a copy that does not apply the attributes `names`."""
        speeds = None if "sound_speed_map" in names else self.sound_speed_map
        return replace(
            self, estimated=tuple(name for name in self.estimated if name not in names), sound_speed_map=speeds
        )

    def layers(self) -> dict[str, Image]:
        """Return the map of sound speed, if there is one, for `pat.show`."""
        return {self.sound_speed_map.name: self.sound_speed_map} if self.sound_speed_map else {}

    def describe(self) -> str:
        """Return one sentence on the estimated values, and one on those that had too little evidence."""
        low, high = self.band or (0, 0)
        texts = {
            "sound_speed": f"sound speed {self.sound_speed:.1f} m/s",
            "sound_speed_map": "a map of sound speed",
            "phase": f"phase {round(math.degrees(self.phase))}°",
            "impulse_response": "the impulse response's time zero",
            "delays": "the elements' delays",
            "band": f"band {low / 1e6:.2g} to {high / 1e6:.2g} MHz",
            "blank_time": f"pick-up until {self.blank_time * 1e6:.2g} µs",
            "excluded_channels": f"{len(self.excluded_channels)} faulty channel(s)",
            "inverted_channels": f"{len(self.inverted_channels)} inverted channel(s)",
            "field_of_view": self.field_of_view.describe(),
        }
        estimates = [text for name, text in texts.items() if name in self.estimated and getattr(self, name) is not None]
        summary = f"Calibrated: {', '.join(estimates)}." if estimates else "Calibration changed nothing."
        weak = [name.replace("_", " ") for name, value in self.confidence.items() if value < MIN_CONFIDENCE]
        return summary + (f" The signals give too little evidence for: {', '.join(weak)}." if weak else "")

    def to_dict(self) -> dict[str, Any]:
        """Return plain data that JSON and TOML can hold, without `focus_curve`. `from_dict` is the inverse."""
        data = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "focus_curve"}
        data |= {"field_of_view": self.field_of_view.to_dict(), "summary": self.describe()}
        if speeds := self.sound_speed_map:
            data["sound_speed_map"] = {"grid": speeds.grid.to_dict(), "values": speeds.values[0, 0].tolist()}
        return {
            name: np.asarray(value).tolist() if isinstance(value, tuple | np.ndarray) else value
            for name, value in data.items()
            if value is not None
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Calibration":
        """Return the calibration that `to_dict` gave `data` for."""
        try:
            values: dict[str, Any] = {
                name: tuple(value) if isinstance(value, list) else value for name, value in data.items()
            }
            values = {"band": None} | values | {"field_of_view": Grid(**data["field_of_view"])}
            values.pop("summary", None)
            if speeds := data.get("sound_speed_map"):
                values["sound_speed_map"] = make_speed_image(speeds["values"], Grid(**speeds["grid"]))
            return cls(**values)
        except (KeyError, TypeError) as error:
            raise PatError(f"`calibration` is no result of Calibration.to_dict: {error}.") from None

    def __repr__(self) -> str:
        return f"Calibration({self.describe()})"


def make_speed_image(speeds: Any, grid: Grid) -> Image:
    """Return a map of sound speed in m/s as an image."""
    return Image(speeds, grid, name="sound speed (m/s)", provenance={"kind": "sound speed"})


def is_grid_calibrated(provenance: Mapping[str, Any]) -> bool:
    """Return whether a reconstruction's grid was fitted to its object, and so need not suit another scan."""
    calibration = provenance.get("calibration") or {}
    grid = provenance.get("arguments", {}).get("grid")
    return "field_of_view" in calibration.get("estimated", ()) and calibration["field_of_view"] == grid
