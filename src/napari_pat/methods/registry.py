"""The reconstruction methods, by name."""

from pathlib import Path
from typing import Any, NamedTuple

from napari_pat.core.errors import PatError
from napari_pat.methods.backprojection import Backprojection
from napari_pat.methods.base import Method
from napari_pat.methods.learned import Learned
from napari_pat.methods.model_based import ModelBased
from napari_pat.methods.time_reversal import TimeReversal
from napari_pat.methods.tv import TV
from napari_pat.nets.model import SUFFIX, Model, load_model

METHODS: dict[str, type[Method]] = {
    "backprojection": Backprojection,
    "time-reversal": TimeReversal,
    "model-based": ModelBased,
    "tv": TV,
    "learned": Learned,
}


class Choice(NamedTuple):
    """The name that repeats a choice of method, and the method with its settings."""

    name: str
    method: Method


def choose_method(method: Any, settings: dict[str, Any]) -> Choice:
    """Resolve a name, a model or a model's path, and check `settings`. A `Choice` is already resolved."""
    if isinstance(method, Choice):
        return method
    if isinstance(method, Path) or (isinstance(method, str) and method.lower().endswith(SUFFIX)):
        method = load_model(method)
    if isinstance(method, Model):
        return Choice(str(method.path or method.name), Learned.of(method, settings))
    if not isinstance(method, str) or method not in METHODS:
        raise PatError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}, or give a trained model.")
    return Choice(method, METHODS[method].checked(settings, method))
