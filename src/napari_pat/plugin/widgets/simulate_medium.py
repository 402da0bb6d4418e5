"""The medium's maps: from image layers, or from a painted body."""

from typing import Any

import numpy as np
from pydantic import Field

from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.resampling import resample
from napari_pat.core.settings import Settings
from napari_pat.plugin.from_layers import current_index, is_image, is_labels, placed
from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.form import Form
from napari_pat.plugin.kit.rows import Rows
from napari_pat.plugin.widgets.simulate_source import is_picture

_MAPS = {
    "sound_speed": ("Speed map", "In m/s."),
    "density": ("Density map", "In kg/m³."),
    "attenuation": ("Attenuation map", "In dB/cm at 1 MHz."),
}


class _Body(Settings):
    sound_speed: float = Field(
        1580.0, title="Its speed", description="The sound speed in the body.", json_schema_extra={"unit": "m/s"}
    )
    density: float = Field(
        1050.0, title="Its density", description="Water has 1000.", json_schema_extra={"unit": "kg/m³"}
    )
    attenuation: float = Field(
        0.5,
        title="Its attenuation",
        description="Soft tissue has about 0.5.",
        json_schema_extra={"unit": "dB/cm at 1 MHz"},
    )


class MediumChoice(Rows):
    def __init__(self, dock: Dock):
        super().__init__()
        self._viewer = dock.viewer
        self.body = self.add(dock.picker(is_labels, none="none"), "Body", "What is painted there has other values.")
        self.inside = self.add(Form(_Body, "the body"))
        self.pickers = {
            name: self.add(dock.picker(lambda layer: is_image(layer) and is_picture(layer), none="none"), *words)
            for name, words in _MAPS.items()
        }
        self.show_row(self.inside, False)
        self.body.changed.connect(lambda: self.show_row(self.inside, self.body.value is not None))

    def maps(self, grid: Grid, **outside: float) -> dict[str, Any]:
        """The medium's properties on `grid`. `outside` holds those that neither a map nor the body sets."""
        found: dict[str, Any] = dict(outside)
        for name, picker in self.pickers.items():
            if picker.value is not None:
                found[name] = _resample_plane(self._read_plane(picker.value, grid), grid)
        if self.body.value is not None:
            body = self._read_plane(self.body.value, grid)
            share = _resample_plane(body.replace(values=np.asarray(body) > 0), grid)
            if not share.any():
                raise PatError(f"Nothing is painted on {body.name!r} within the image. Paint the body, or choose none.")
            found = {name: found[name] + share * (value - found[name]) for name, value in self.inside.values().items()}
        return found

    def _read_plane(self, layer: Any, grid: Grid) -> Image:
        """Return the plane of `layer` that is in view."""
        image = placed(layer, grid)
        frame, wavelength = np.minimum(current_index(self._viewer, layer), np.subtract(image.shape[:2], 1))
        return Image(image.values[frame, wavelength], image.grid, name=image.name)


def _resample_plane(image: Image, grid: Grid) -> np.ndarray:
    if image.grid.ndim != grid.ndim:
        raise PatError(f"The layer {image.name!r} is {image.grid.ndim}-D, but the simulated image is {grid.ndim}-D.")
    return resample(image.values[0, 0], image.grid, grid, order=1)
