"""Detector arrays by name: the presets of some scanners, and the shapes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.array_shapes import (
    Arc,
    Array,
    BandEdge,
    Catheter,
    Coverage,
    Directional,
    Elements,
    Hemisphere,
    Line,
    Plane,
    Positions,
    Radius,
    Rate,
    Ring,
    Samples,
    Speed,
    Waves,
    Width,
)
from napari_pat.core.errors import PatError
from napari_pat.core.geometry import find_plane_axes
from napari_pat.core.grid import Grid


class Hsu(Ring):
    """The sparse ring of Hsu, Guan and Chitnis (2021): 32 points, 4 mm from the centre, with 2-D waves."""

    elements: Elements = 32
    radius: Radius = 4e-3
    sampling_rate: Rate = 100e6
    samples: Samples = 768
    wave_model: Waves = "2d"

    def view(self) -> Grid:
        return Grid((128, 128), 50e-6)


class InVision256(Arc):
    """The small-animal arc of an iThera inVision 256. Its pass band is nominal."""

    elements: Elements = 256
    radius: Radius = 40.5e-3
    coverage: Coverage = 270.0
    samples: Samples = 2030
    band_low: BandEdge = 0.1e6
    band_high: BandEdge = 7e6

    def view(self) -> Grid:
        return Grid((333, 333), 75e-6)


class InVision128(InVision256):
    """The inVision's arc with 128 elements."""

    elements: Elements = 128


class Handheld(InVision256):
    """A clinical handheld arc, 125° wide. Its pass band is nominal."""

    radius: Radius = 40e-3
    coverage: Coverage = 125.0
    band_high: BandEdge = 6e6

    def view(self) -> Grid:
        return Grid((300, 300), 100e-6)


class LinearProbe(Line):
    """A linear ultrasound probe of 128 elements. Its pass band is nominal."""

    elements: Elements = 128
    sound_speed: Speed = 1540.0
    band_low: BandEdge = 1e6
    band_high: BandEdge = 7e6
    directional: Directional = True
    element_width: Width = 0.25e-3

    def view(self) -> Grid:
        return Grid((256, 384), 100e-6, (0, 13.3e-3))


ARRAYS: dict[str, type[Array]] = {
    "hsu": Hsu,
    "invision-128": InVision128,
    "invision-256": InVision256,
    "handheld": Handheld,
    "linear-probe": LinearProbe,
    "ring": Ring,
    "arc": Arc,
    "line": Line,
    "plane": Plane,
    "hemisphere": Hemisphere,
    "catheter": Catheter,
    "positions": Positions,
}


# The fields of an Acquisition that an array fills in, each with the settings that choose it.
_SETTINGS_BY_FIELD = {
    "sampling_rate": {"sampling_rate"},
    "samples": {"samples"},
    "band": {"band_low", "band_high"},
    "field_of_view": set(),
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PresetAcquisition(Acquisition):
    """An acquisition from `array`. `default_values` holds those that the user did not choose; it is never stored."""

    default_values: Mapping[str, Any]

    def uses_default(self, name: str) -> bool:
        """Return whether the field `name` has the array's default, which a file's own value replaces."""
        return name in self.default_values and self.default_values[name] == getattr(self, name)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_dict().items() if name != "default_values"}

    def _comparable(self) -> dict[str, Any]:
        return {name: value for name, value in super()._comparable().items() if name != "default_values"}


def array(name: str, **settings: Any) -> Acquisition:
    """The acquisition of a preset, such as "invision-256", or of a shape, such as "ring", with any settings changed."""
    if name not in ARRAYS:
        raise PatError(f"There is no array {name!r}. Choose from: {', '.join(ARRAYS)}.")
    values = dict(vars(ARRAYS[name].checked(settings, f"the array {name!r}").acquisition()))
    if ARRAYS[name] is Positions and "wave_model" not in settings and find_plane_axes(values["detectors"]) is None:
        values["wave_model"] = "3d"
    selected = {setting for setting, value in settings.items() if value is not None}
    defaults = {field: values[field] for field, names in _SETTINGS_BY_FIELD.items() if not names & selected}
    return PresetAcquisition(**values, default_values=defaults)
