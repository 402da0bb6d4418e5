"""Linear spectral unmixing: from images at several wavelengths to what absorbs in each pixel."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from napari_pat import __version__
from napari_pat.analysis.blood_floor import least_blood
from napari_pat.analysis.fluence import fluence_steps
from napari_pat.analysis.spectral_model import (
    RESIDUAL,
    SO2,
    TOTAL_HB,
    SpectralModel,
    UnmixSettings,
    couplant_transmission,
)
from napari_pat.core.errors import PatError, warn
from napari_pat.core.image import Image
from napari_pat.core.memory import require_memory
from napari_pat.core.progress import Progress, Steps, blocking, within
from napari_pat.core.stack import LazyStack, Stack, blocks, take
from napari_pat.physics.turns import in_turn

if TYPE_CHECKING:
    from napari_pat.analysis.spectral_fit import SpectralFit
    from napari_pat.physics.device import Device

_CACHED_BYTES = 2**28
_MAX_NOISE_GAIN = 1.5  # of a fit without the missing wavelengths, relative to the full fit


@dataclass(frozen=True, repr=False)
class Maps:
    """The result of `unmix`. Each map is an Image with one index on its wavelength axis.

    Attributes:
        concentrations: By absorber, in the image's unit times metres, so only relative to each other.
        residual: The share of each pixel's spectrum that the fit leaves unexplained, from 0 to 1.
        condition: The condition number of the spectra: by up to this factor, errors grow in the fit.
        image, settings: What was unmixed, and how.
    """

    concentrations: Mapping[str, Image]
    residual: Image
    condition: float
    haemoglobin: Mapping[str, Image]
    image: Image
    settings: UnmixSettings

    @property
    def so2(self) -> Image:
        """HbO2 / (HbO2 + Hb), and NaN where there is too little blood."""
        return self._of_blood(SO2)

    @property
    def total_hb(self) -> Image:
        """HbO2 + Hb, in the unit of the concentrations."""
        return self._of_blood(TOTAL_HB)

    def layers(self) -> dict[str, Image]:
        """Every map by name, with sO2 last, so that it lies on top."""
        return {RESIDUAL: self.residual, **self.concentrations, **self.haemoglobin}

    def _of_blood(self, name: str) -> Image:
        if not self.haemoglobin:
            raise PatError(f"There is no {name} unless both HbO2 and Hb are among the absorbers.")
        return self.haemoglobin[name]

    def __repr__(self) -> str:
        return f"Maps({', '.join(self.layers())}; shape={self.residual.shape})"


class Unmixer:
    """Unmixing, set up once for all images that share the grid and the wavelengths of `image`."""

    @in_turn
    def __init__(self, image: Image, settings: UnmixSettings, device: "Device" = None):
        from napari_pat.analysis.spectral_fit import SpectralFit
        from napari_pat.physics.device import choose_device

        self.settings, self.device = settings, choose_device(device)
        self.model = SpectralModel(settings, image.wavelengths)
        self.fit = SpectralFit(self.model.matrix, settings.nonnegative, self.device)
        transmission, self.couplant = couplant_transmission(image, settings, self.model.wavelengths)
        self.light = self.fit.matrix.new_tensor(transmission)[:, None]

    @classmethod
    @in_turn
    def prepare(cls, image: Image, settings: UnmixSettings, device: "Device" = None) -> "Steps[Unmixer]":
        """Set up, and trace the light if the settings ask for that."""
        self = cls(image, settings, device)
        if settings.fluence:
            fluence = yield from fluence_steps(settings.fluence, image.grid, self.model.wavelengths, self.device)
            self.light = self.light * self.light.new_tensor(fluence).flatten(1)
        return self

    def steps(self, image: Image) -> Steps[Maps]:
        """Unmix every frame."""
        shape = (len(self.model.quantities), image.shape[0], 1, *image.grid.shape)
        require_memory(4 * np.prod(shape, dtype=float), "Keeping every map", "Use lazy=True, or a batch.")
        values, done = np.empty(shape, np.float32), 0
        for block in blocks(image.values):
            for frame in block:
                values[:, done, 0] = self._unmix(frame[self.model.columns])
                done += 1
            yield Progress(done / image.shape[0], "Unmixing")
        return self._maps(image, list(values))

    def lazy(self, image: Image) -> Maps:
        """Maps that unmix a frame when it is indexed. Recent frames are kept, as each may cost a reconstruction."""

        @lru_cache(max(2, _CACHED_BYTES // (4 * len(self.model.quantities) * image.grid.size)))
        def frame(index: int) -> NDArray[np.float32]:
            return self._unmix(take(image.values, np.array([index]), self.model.columns)[0])

        def stack(row: int) -> LazyStack:
            return LazyStack.from_planes(lambda f, _: frame(f)[row], (image.shape[0], 1, *image.grid.shape))

        return self._maps(image, [stack(row) for row in range(len(self.model.quantities))])

    @in_turn
    def _unmix(self, frame: NDArray[np.float32]) -> NDArray[np.float32]:
        """From (wavelength, *grid) to (quantity, *grid). Frame by frame, the work stays in the processor's cache."""
        import torch

        spectra = torch.from_numpy(frame).to(self.device).flatten(1) / self.light
        if len(present := self._find_present_planes(frame)) == len(frame):
            c, residual = self.fit(spectra)
        elif (fit := self._build_partial_fit(present)) is not None:
            c, residual = fit(spectra[present])
        else:
            return np.full((len(self.model.quantities), *frame.shape[1:]), np.nan, np.float32)
        rows = [*c, residual]
        if SO2 in self.model.quantities:
            oxy, deoxy = (c[self.model.names.index(name)] for name in ("HbO2", "Hb"))
            total = oxy + deoxy
            least = least_blood(total.cpu().numpy().reshape(frame.shape[1:]), self.settings.threshold)
            rows += [total, oxy / torch.threshold(total, least, torch.nan)]
        return torch.stack(rows).cpu().numpy().reshape(-1, *frame.shape[1:])

    def _find_present_planes(self, frame: NDArray[np.float32]) -> list[int]:
        """Return the indices of the planes that hold a measurement.

        A plane is missing if it is all NaN, or all zero where every absorber absorbs and other planes have signal.
        """
        peaks = np.array([abs(plane.flat[plane.size // 2]) for plane in frame])
        for index in np.flatnonzero(~(peaks > 0)):
            peaks[index] = np.fmax.reduce(abs(frame[index]), axis=None)
        is_blank = (peaks == 0) & (peaks > 0).any() & (self.model.matrix > 0).all(axis=1)
        return np.flatnonzero(~np.isnan(peaks) & ~is_blank).tolist()

    def _build_partial_fit(self, present: list[int]) -> "SpectralFit | None":
        """Return the fit to the wavelength indices `present`, or None if it is less certain than the full fit."""
        from napari_pat.analysis.spectral_fit import SpectralFit

        missing = ", ".join(f"{value:g}" for value in np.delete(self.model.wavelengths, present))
        if len(np.unique(self.model.wavelengths[present])) > len(self.model.names):
            partial, full = (
                np.linalg.svdvals(matrix)[-1] for matrix in (self.model.scaled[present], self.model.scaled)
            )
            if partial * _MAX_NOISE_GAIN >= full:
                warn(f"Frames without a plane at {missing} nm are unmixed from their other wavelengths.")
                return SpectralFit(self.model.matrix[present], self.settings.nonnegative, self.device)
        warn(f"Frames without a plane at {missing} nm have too few wavelengths to unmix, so their maps are NaN.")
        return None

    def _maps(self, image: Image, stacks: list[Stack]) -> Maps:
        arguments = self.settings.model_dump(mode="json", exclude_defaults=True)
        if self.settings.spectra:
            arguments["spectra"] = self.settings.spectra.name
        provenance = {
            "unmix": arguments,
            "wavelengths": self.model.wavelengths.tolist(),
            "condition": self.model.condition,
            "couplant_correction": self.couplant,
            "fluence_correction": "Monte Carlo, uniform tissue" if self.settings.fluence else "none",
            "image": image.provenance,
            "version": __version__,
        }
        maps = {}
        for name, values in zip(self.model.quantities, stacks, strict=True):
            own = {"quantity": name, "kind": "so2" if name == SO2 else "map"}
            maps[name] = image.replace(values=values, wavelengths=None, name=name, provenance=own | provenance)
        concentrations = {name: maps.pop(name) for name in self.model.names}
        return Maps(concentrations, maps.pop(RESIDUAL), self.model.condition, maps, image, self.settings)


def unmix_steps(
    image: Image, absorbers: Any = None, *, device: "Device" = None, lazy: bool = False, **settings: Any
) -> Steps[Maps]:
    """Fit each pixel's spectrum with the spectra of `absorbers`, by default HbO2 and Hb.

    With `lazy`, a frame is unmixed when it is looked at. Further keywords are its settings.
    """
    if not isinstance(image, Image):
        raise PatError(f"Unmixing needs a pat.Image, not {type(image).__name__}. Reconstruct a scan first.")
    if absorbers is not None:
        settings["absorbers"] = [absorbers] if isinstance(absorbers, str) else absorbers
    chosen = UnmixSettings.checked(settings, "unmix")
    split = 0.5 * bool(chosen.fluence)
    unmixer = yield from within(Unmixer.prepare(image, chosen, device), 0, split)
    return unmixer.lazy(image) if lazy else (yield from within(unmixer.steps(image), split, 1))


unmix = blocking(unmix_steps)
