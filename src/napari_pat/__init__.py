"""Photoacoustic tomography in napari. Names load on first use, so importing this needs neither torch nor Qt."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

_HOMES = {
    "Acquisition": "core.acquisition",
    "Calibration": "core.calibration",
    "Grid": "core.grid",
    "Image": "core.image",
    "Labels": "core.labels",
    "Medium": "core.medium",
    "PatError": "core.errors",
    "PatWarning": "core.errors",
    "Region": "core.regions",
    "Scan": "core.scan",
    "array": "core.arrays",
    "read": "workflows.files",
    "write": "workflows.files",
    "simulate": "physics.simulation",
    "phantom": "phantoms.registry",
    "build_network": "nets.registry",
    "load_model": "nets.model",
    "reconstruct": "methods.reconstruction",
    "calibrate": "methods.calibration.calibrate",
    "autofocus": "methods.calibration.calibrate",
    "recognize": "methods.recognition",
    "estimate_uncertainty": "methods.uncertainty",
    "unmix": "analysis.unmixing",
    "measure": "analysis.measuring",
    "project": "analysis.projection",
    "steady": "analysis.motion",
    "Dataset": "training.dataset",
    "train": "training.loop",
    "score": "workflows.cross_validation",
    "cross_validate": "workflows.cross_validation",
    "evaluate": "workflows.evaluation",
    "compare": "workflows.comparison",
    "study": "workflows.studies.registry",
    "batch": "workflows.batch",
    "show": "plugin.show",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'napari_pat' has no attribute {name!r}")
    return getattr(import_module(f"napari_pat.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
