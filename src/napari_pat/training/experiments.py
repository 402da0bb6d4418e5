"""The labelled experiments of Sun et al. (2023), simulated from tissue through light and sound, and cached on disk."""

import os
from abc import abstractmethod
from pathlib import Path
from typing import ClassVar, Literal
from zipfile import BadZipFile

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from platformdirs import user_cache_path
from pydantic import Field

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.arrays import array
from napari_pat.core.errors import collect_notices
from napari_pat.core.files import atomic_write
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.medium import Medium
from napari_pat.core.resampling import resample
from napari_pat.core.settings import Settings
from napari_pat.phantoms import arteries, cylinders
from napari_pat.phantoms.tissues import WAVELENGTH
from napari_pat.physics.light_diffusion import diffuse
from napari_pat.physics.simulation import simulate

Specimen = tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.uint8]]  # noiseless signals, image, labels
_VERSION = 2  # of what is drawn: a change leaves older caches unused


class Experiment(Settings):
    """A kind of specimen with the array that scans it."""

    grid: ClassVar[Grid]
    classes: ClassVar[dict[int, str]]

    binary: bool = Field(False, description="Call every lesion just 'lesion'.")

    @abstractmethod
    def acquisition(self) -> Acquisition: ...

    @abstractmethod
    def _simulate(self, seed: int, index: int, rng: Generator) -> Specimen: ...

    def named_classes(self) -> dict[int, str]:
        return {1: "other", 2: "lesion"} if self.binary and len(self.classes) > 2 else self.classes

    def path(self, seed: int, index: int) -> Path:
        """Where a specimen is cached: under NAPARI_PAT_CACHE, or else in the user's cache folder."""
        parts = [type(self).__name__.lower(), _VERSION, *self.model_dump(exclude={"binary"}).values(), seed]
        folder = Path(os.environ.get("NAPARI_PAT_CACHE") or user_cache_path("napari-pat"))
        return folder / "-".join(map(str, parts)) / f"{index}.npz"

    def specimen(self, seed: int, index: int) -> Specimen:
        """One specimen, simulated only if the cache lacks it."""
        path = self.path(seed, index)
        try:
            with path.open("rb") as file, np.load(file) as saved:
                signals, image, labels = saved["signals"], saved["image"], saved["labels"]
        except (OSError, ValueError, KeyError, EOFError, BadZipFile):
            signals, image, labels = self._simulate(seed, index, np.random.default_rng([seed, index]))
            signals, image = (x.astype(np.float16) for x in (signals / image.max(), image / image.max()))
            with atomic_write(path) as partial, partial.open("wb") as out:
                np.savez(out, signals=signals, image=image, labels=labels)
        return signals.astype(np.float32), image.astype(np.float32), np.minimum(labels, len(self.named_classes()))


class Arteries(Experiment):
    """Arteries seen from a catheter: light from its centre, and sound through the uneven, absorbing wall."""

    grid = arteries.GRID
    classes = arteries.CLASSES

    balanced: bool = Field(False, description="Draw the rare lesions more often than the paper does, for training.")
    light: Literal["diffusion", "monte-carlo"] = Field("diffusion", description="monte-carlo is far slower.")

    def acquisition(self) -> Acquisition:
        timing = {"sampling_rate": 12.5e6, "samples": 160, "band_low": 0.1e6, "band_high": 2.5e6}
        catheter = array("catheter", radius=arteries.CATHETER_RADIUS, sound_speed=1540, wave_model="2d", **timing)
        return catheter.replace(field_of_view=self.grid, wavelengths=(WAVELENGTH,))

    def number(self, seed: int, index: int) -> int:
        """A specimen's class. Every twenty hold the classes in exactly their shares."""
        deck = np.repeat(list(self.classes), (6, 3, 4, 4, 3) if self.balanced else (10, 3, 1, 2, 4))
        return int(np.random.default_rng([seed, index // len(deck), 1]).permutation(deck)[index % len(deck)])

    def fluence(self, artery: arteries.Artery, seed: int) -> NDArray[np.floating]:
        """In J/m², for 1 J a metre. Light varies slowly, so it is found on pixels twice as wide."""
        coarse = Grid([side // 2 for side in self.grid.shape], 2 * self.grid.spacing)
        absorption, scattering = _halved(artery.absorption), _halved(artery.scattering)
        if self.light == "monte-carlo":
            from napari_pat.physics.light import transport
            from napari_pat.physics.light_sources import CentralSource

            fluence = transport(coarse, CentralSource(), absorption, scattering, seed=seed).fluence
        else:
            source = np.linalg.norm(coarse.points(), axis=-1) < coarse.spacing
            fluence = diffuse(absorption, scattering, source / source.sum(), coarse.spacing)
        return resample(fluence, coarse, self.grid, order=1)

    def _simulate(self, seed: int, index: int, rng: Generator) -> Specimen:
        artery = arteries.artery(self.number(seed, index), rng)
        image = (artery.absorption * self.fluence(artery, int(rng.integers(2**62)))).astype(np.float32)
        # Sound from farther out arrives after the record has ended.
        heard = Grid((164, 164), self.grid.spacing)
        maps = (artery.medium.sound_speed, artery.medium.density, artery.medium.attenuation)
        speed, density, attenuation = (resample(np.asarray(values), self.grid, heard) for values in maps)
        pressure = Image(resample(image, self.grid, heard), heard)
        scan = simulate(pressure, self.acquisition(), medium=Medium(speed, density, attenuation), courant=0.52)
        return np.asarray(scan.signals)[0, 0], image, artery.labels


class Cylinders(Experiment):
    """Agar cylinders in an inVision 256, simulated on finer pixels than they are labelled on. A quarter are empty."""

    grid = Grid((128, 128), 200e-6)
    classes = cylinders.CLASSES

    def acquisition(self) -> Acquisition:
        return array("invision-256").replace(field_of_view=self.grid, wavelengths=(WAVELENGTH,))

    def _simulate(self, seed: int, index: int, rng: Generator) -> Specimen:
        fine, acquisition = Grid((256, 256), 100e-6), self.acquisition()
        absorption, scattering, embedded, rim = cylinders.cylinder(fine, index % 4, rng)
        fluence = diffuse(_halved(absorption), _halved(scattering), _halved(rim), self.grid.spacing)
        # Agar gives a pressure; the cold water around it gives next to none.
        image = absorption * resample(fluence, self.grid, fine, order=1) * scattering / scattering.max()
        with collect_notices():
            speed = acquisition.sound_speed + rng.uniform(-5, 5)
            scan = simulate(Image(image, fine), acquisition, sound_speed=speed)
        return np.asarray(scan.signals)[0, 0], _halved(image), 1 + (_halved(embedded) > 0.5).astype(np.uint8)


EXPERIMENTS: dict[str, type[Experiment]] = {"artery": Arteries, "cylinders": Cylinders}


def _halved(values: NDArray) -> NDArray:
    return values.reshape(len(values) // 2, 2, -1, 2).mean((1, 3))
