"""From labelled tissues to a scan: light, then sound through the same tissues. Importing this needs no torch."""

from collections.abc import Mapping
from dataclasses import asdict, astuple
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.medium import Medium
from napari_pat.core.memory import require_memory
from napari_pat.core.progress import Steps, blocking, within
from napari_pat.core.scan import Scan
from napari_pat.core.settings import Settings
from napari_pat.phantoms.tissues import TISSUES, Tissue
from napari_pat.physics.simulation import simulate_steps

if TYPE_CHECKING:
    from napari_pat.physics.light_sources import Source

_MIN_SCATTERING_RATIO = 10


class Lighting(Settings):
    """The laser, and how its light is traced."""

    source: Literal["surround", "top", "central"] = Field(
        "surround", title="Light", description="From all sides, as a beam from above, or from a fibre within."
    )
    solver: Literal["monte-carlo", "mcx", "diffusion"] = Field(
        "monte-carlo",
        title="Light solver",
        description="mcx needs an NVIDIA GPU. diffusion is quick, but only for a central source in a plane.",
    )
    exposure: float = Field(
        100.0, gt=0, description="Of surround and top light. 100 is 10 mJ/cm².", json_schema_extra={"unit": "J/m²"}
    )
    pulse_energy: float = Field(
        1e-3,
        gt=0,
        description="Of a central source; in a plane, for each metre along z.",
        json_schema_extra={"unit": "J"},
    )
    position: tuple[float, ...] | None = Field(
        None, description="Of a central source: x, y.", json_schema_extra={"unit": "m", "empty": "the middle"}
    )
    photons: int = Field(100_000, ge=1, description="Four times as many halve the light's noise.")
    reduced: bool = Field(
        True,
        title="Reduced scattering",
        description="Trace surround light at μs (1 − g) with g = 0: the same fluence, sooner.",
    )
    grueneisen: float = Field(0.2, gt=0, title="Grüneisen", description="Pressure over absorbed energy.")

    def light_source(self) -> "Source":
        from napari_pat.physics.light_sources import CentralSource, SurroundLight, TopLight

        if self.source == "central":
            return CentralSource(self.pulse_energy, self.position)
        return (TopLight if self.source == "top" else SurroundLight)(self.exposure)


def known_tissue(number: int, name: str) -> Tissue | None:
    """The built-in tissue that a class is named after. What is unlabelled is the water around the object."""
    return TISSUES.get("water" if number == 0 else " ".join(name.casefold().split()))


def simulate_tissues_steps(
    labels: Labels,
    acquisition: Acquisition,
    tissues: Mapping[int, Tissue] | None = None,
    *,
    light: Mapping[str, Any] | None = None,
    power: float = Medium.power,
    **arguments: Any,
) -> Steps[Scan]:
    """The scan of one frame of labels. Its layers are `truth`, in Pa, `fluence`, in J/m², and `labels`.

    `tissues` gives properties by label; a label that it lacks must be 0, or be named after one of `TISSUES`.
    `light` is a dict of `Lighting`'s settings, `power` is the attenuation's, and the rest goes to `simulate`.
    """
    lighting, grid = Lighting.checked(light or {}, "the light"), labels.grid
    if len(labels.values) > 1:
        raise PatError(f"The labels have {len(labels.values)} frames, each a medium of its own. Give one frame.")
    require_memory(120 * grid.size, "Simulating these tissues", "Use a coarser grid.")
    numbers, index = np.unique(labels.values[0], return_inverse=True)
    used = {number: _tissue(number, labels, tissues or {}) for number in numbers.tolist()}
    maps = np.array([astuple(tissue) for tissue in used.values()], float).T[:, index.reshape(grid.shape)]
    speed, density, attenuation = maps[3:]
    medium = Medium(speed, density, attenuation, power)
    shared = {name: arguments[name] for name in ("seed", "device") if name in arguments}
    fluence = yield from within(_fluence(grid, lighting, maps[:3], **shared), 0, 0.3)
    pressure = Image(lighting.grueneisen * maps[0] * fluence, grid, name=labels.name)
    scan = yield from within(simulate_steps(pressure, acquisition, medium=medium, **arguments), 0.3, 1)
    record = {"light": lighting.model_dump(), "tissues": {number: asdict(tissue) for number, tissue in used.items()}}
    return scan.replace(
        layers=scan.layers | {"fluence": Image(fluence, grid, name="fluence"), "labels": labels},
        provenance={"simulated": scan.provenance["simulated"] | record},
    )


simulate_tissues = blocking(simulate_tissues_steps)


def _tissue(number: int, labels: Labels, tissues: Mapping[int, Tissue]) -> Tissue:
    name = labels.classes.get(number, "")
    if (tissue := tissues.get(number) or known_tissue(number, name)) is None:
        named = f" ({name})" if name else ""
        raise PatError(f"Class {number}{named} has no tissue properties. Choose a tissue for it, or give its numbers.")
    return tissue


def _check_diffusive(
    absorption: NDArray[np.float64], reduced_scattering: NDArray[np.float64], fluence: NDArray[np.float64]
) -> None:
    """Raise unless most of the fluence lies where the diffusion approximation holds."""
    is_diffusive = reduced_scattering > _MIN_SCATTERING_RATIO * absorption
    if (fraction := (fluence * is_diffusive).sum() / fluence.sum()) < 0.5:
        raise PatError(
            f"Diffusion needs a reduced scattering of over {_MIN_SCATTERING_RATIO} times the absorption, but only "
            f"{fraction:.0%} of the light is in such tissue. Choose monte-carlo."
        )


def _fluence(
    grid: Grid, lighting: Lighting, maps: NDArray[np.float64], seed: int = 0, device: Any = None
) -> Steps[NDArray[np.float64]]:
    from napari_pat.physics.light import optical_maps, transport_steps
    from napari_pat.physics.light_diffusion import diffuse
    from napari_pat.physics.light_mcx import mcx_steps
    from napari_pat.physics.light_sources import CentralSource

    source, (absorption, scattering, anisotropy) = lighting.light_source(), optical_maps(grid, *maps)
    # Near a beam or a fibre the light is not yet diffuse, and reduced scattering would be up to 14 % off.
    if (lighting.reduced and lighting.source == "surround") or lighting.solver == "diffusion":
        scattering, anisotropy = scattering * (1 - anisotropy), np.zeros(())
    if lighting.solver == "diffusion":
        if not isinstance(source, CentralSource) or grid.ndim != 2:
            raise PatError("Diffusion holds only for a central source in a plane. Choose monte-carlo.")
        # The four pixels around the source share it.
        x, y = (
            (1 - abs(np.arange(n) + 0.5 - at)).clip(0)
            for n, at in zip(grid.shape[::-1], source.start(grid), strict=True)
        )
        energy = np.outer(y / y.sum(), x / x.sum()) * source.energy(grid)
        fluence = diffuse(absorption, scattering, energy, grid.spacing)
        _check_diffusive(absorption, scattering, fluence)
        return fluence
    job = (grid, source, absorption, scattering, anisotropy)
    if lighting.solver == "mcx":
        return (yield from mcx_steps(*job, photons=lighting.photons, seed=seed)).fluence
    return (yield from transport_steps(*job, photons=lighting.photons, seed=seed, device=device)).fluence
