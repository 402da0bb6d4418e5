"""A trained network with its description, and the one file that holds both."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError
from napari_pat.core.files import atomic_write
from napari_pat.core.grid import Grid
from napari_pat.nets.registry import architecture

if TYPE_CHECKING:
    import torch

    from napari_pat.nets.base import Network

SHIPPED = Path(__file__).parent / "weights" / "learned.safetensors"
ARTERY = SHIPPED.with_stem("artery")
SUFFIX = ".safetensors"
_KEY = "napari-pat"
Weights = dict[str, np.ndarray]


class Description(BaseModel):
    """The header of a model file. An acquisition and grid of None mean any 2-D array and grid."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    network: str
    architecture: dict[str, Any]
    acquisition: dict[str, Any] | None = None
    grid: dict[str, Any] | None = None
    conditioning: dict[str, float | None] = {"low_cut": None, "high_cut": None}
    classes: dict[int, str] = {}
    training: dict[str, Any] = {}


@dataclass(frozen=True, eq=False)
class Model:
    """A trained network, to pass to `reconstruct` or `recognize`. Its `description` says how it was made."""

    description: Description
    weights: Weights
    name: str = "model"
    path: Path | None = None

    @cached_property
    def acquisition(self) -> Acquisition | None:
        """The array that it was trained for; None for any."""
        return Acquisition.from_dict(self.description.acquisition) if self.description.acquisition else None

    @cached_property
    def grid(self) -> Grid | None:
        """The grid that it was trained for; None for any."""
        return Grid(**self.description.grid) if self.description.grid else None

    @cached_property
    def any_geometry(self) -> bool:
        """Whether its layers fit any grid. It may still have been trained for one array."""
        return architecture(self.description.network, self.description.architecture).any_geometry

    @cached_property
    def digest(self) -> str:
        """Tells these weights from any others, in a provenance."""
        return hashlib.sha256(save(self.weights)).hexdigest()[:16]

    def build(self) -> Network:
        """A new network with these weights, on the CPU."""
        import torch

        # Building draws initial weights, which must not disturb the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            network = architecture(self.description.network, self.description.architecture).build()
        try:
            network.load_state_dict({name: torch.tensor(values) for name, values in self.weights.items()})
        except RuntimeError as error:
            raise PatError(f"The model {self.name} is damaged: its weights do not fit its architecture.") from error
        return network

    def network(self, device: torch.device) -> Network:
        """The network, ready to reconstruct on `device`."""
        from napari_pat.physics.device import layout

        if device not in self._ready:
            network = self.build().to(device).to(memory_format=layout(device))
            self._ready[device] = network.eval().requires_grad_(False)
        return self._ready[device]

    @cached_property
    def _ready(self) -> dict[torch.device, Network]:
        return {}

    def save(self, path: str | Path, *, overwrite: bool = False) -> Path:
        """Write the model as one `.safetensors` file. A different model is replaced only with `overwrite`."""
        from napari_pat.io.overwriting import write_bytes

        path = Path(path).expanduser()
        check_model_name(path)
        write_bytes(path, _serialize(self.weights, self.description.model_dump_json()), overwrite=overwrite)
        return path

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {self.description.network}, for {self.acquisition or 'any 2-D array'})"


def check_model_name(path: Path) -> None:
    """Raise unless a model can be saved under this name."""
    if path.suffix.lower() != SUFFIX:
        raise PatError(f"A model is saved as {SUFFIX}, not as {path.name}.")


def load_model(path: str | Path | None = None) -> Model:
    """Read a model file; by default, the shipped network. Nothing in the file is executed."""
    path = Path(SHIPPED if path is None else path).expanduser().resolve()
    if not path.is_file():
        raise PatError(f"There is no model file {path}.")
    status = path.stat()
    return _load(path, (status.st_mtime_ns, status.st_size, status.st_ino))


def load_recogniser(model: Model | str | Path | None = None) -> Model:
    """A model that labels tissue, or its file; by default, the shipped one for arteries."""
    if not isinstance(model, Model | str | Path | None):
        raise PatError(f"Recognition needs a model or its file, not {type(model).__name__}.")
    model = model if isinstance(model, Model) else load_model(model or ARTERY)
    if not model.description.classes or not model.description.architecture.get("recognition"):
        raise PatError(f"The model {model.name} only reconstructs. Train an irr-net on labelled scans.")
    return model


@lru_cache(maxsize=4)
def _load(path: Path, stamp: tuple[int, ...]) -> Model:
    weights, header = read_tensors(path)
    try:
        model = Model(Description.model_validate_json(header), weights, path.stem, path)
        _ = model.acquisition, model.grid, model.any_geometry
    except (ValidationError, TypeError) as error:
        raise PatError(
            f"The description in {path.name} cannot be read. The file is damaged, or needs a newer napari-pat."
        ) from error
    return model


def write_tensors(path: Path, tensors: Weights, header: str) -> None:
    """Write arrays and a header, whole or not at all, with a checksum."""
    with atomic_write(path) as partial:
        partial.write_bytes(_serialize(tensors, header))


def _serialize(tensors: Weights, header: str) -> bytes:
    return save(tensors, {_KEY: header, "sha256": _checksum(tensors)})


def read_tensors(path: Path) -> tuple[Weights, str]:
    """The inverse of `write_tensors`."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if _KEY not in metadata:
                raise PatError(f"{path.name} is not a napari-pat model: it does not describe its network.")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a mapping)
    except (SafetensorError, OSError, TypeError) as error:
        raise PatError(f"{path.name} is damaged or is not a model file ({error}). Copy it again.") from error
    if metadata.get("sha256") != _checksum(tensors):
        raise PatError(f"{path.name} is damaged: its weights do not match their checksum. Copy it again.")
    return tensors, metadata[_KEY]


def _checksum(tensors: Weights) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()
